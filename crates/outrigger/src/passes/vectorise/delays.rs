//! First-order recurrences: a parameter that holds what the turn before has computed from its own elements.
//!
//! ```text
//! s += a[i] != before;  before = a[i]          before = [carry[3], v[0], v[1], v[2]];  s += v != before;  carry = v
//! ```

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstBuilder, Value};

use super::graph::{Graph, Id, Op, Range, View};
use super::lanewise::{self, vector};
use super::model::{Counted, StreamAccess};
use super::operations::lane_bits;
use super::prefix::Prefix;
use super::scalars::{self, integer, resize};
use super::vectors::{Group, Vectors, bits_for};
use crate::analysis::pattern;
use crate::edit;
use crate::model::shuffle;

#[derive(Clone, Copy)]
pub(super) struct Delay {
    /// Of the parameter.
    pub index: usize,
    /// `Op::Previous`, and the node that it follows.
    pub node: Id,
    pub source: Id,
}

/// The range of the parameter at `index` as a delay of `next`. It takes in a constant start, such as -1 before bytes.
pub(super) fn range(
    func: &Function,
    counted: &Counted,
    graph: &mut Graph,
    (index, next): (usize, Id),
) -> Option<Range> {
    let start = counted.inner.start(func, index);
    let bits = lane_bits(&func.dfg, start)?;
    let source = graph.exact(next, View { bits, is_signed: graph[next].range.0 < 0 });
    let own = graph[source].range;
    let with_start = pattern::signed(&func.dfg, start).map(|start| own.union(Range(start.into(), start.into())));
    Some(with_start.filter(|range| range.fits(View { bits, is_signed: true })).unwrap_or(own))
}

/// `root` as it is so many elements further on, if it has only loads and what no turn changes.
fn moved(graph: &mut Graph, root: Id, elements: i64) -> Option<Id> {
    graph.rebuilt(root, |graph, id| match graph[id].op {
        Op::Load(place) => {
            Some(graph.node(
                Op::Load(StreamAccess { offset: place.offset + elements * i64::from(place.bytes), ..place }),
                &[],
            ))
        }
        Op::Constant(_) | Op::Invariant(_) => Some(id),
        _ => None,
    })
}

/// `root` with loads from the turn before in place of the delays, in a loop that takes so many elements in a turn.
pub(super) fn undelayed(graph: &mut Graph, delays: &[Delay], root: Id, elements: i64) -> Option<Id> {
    graph.rebuilt(root, |graph, id| match delays.iter().find(|delay| delay.node == id) {
        Some(delay) => moved(graph, delay.source, -elements),
        None => Some(id),
    })
}

impl Delay {
    /// The source for a turn's first element, if it is now for the last of so many.
    pub(super) fn rolled_up(&self, graph: &mut Graph, elements: i64) -> Option<Id> {
        let first = moved(graph, self.source, 1 - elements)?;
        let is_in_an_earlier_turn = |id: Id| matches!(graph[id].op, Op::Load(place) if place.offset < 0);
        (!graph.reach([first]).into_iter().any(is_in_an_earlier_turn)).then_some(first)
    }

    /// Goes on only if the parameter starts in its range, and gives a vector with that in its last lane.
    pub(super) fn first_carry(&self, prefix: &mut Prefix, graph: &Graph, narrowest: u32) -> Value {
        let (Range(least, most), start) = (graph[self.node].range, prefix.starts[self.index]);
        let ty = prefix.func.dfg.value_type(start).as_int();
        let start = edit::convert(&mut prefix.at(), ty, start);
        let is_known =
            pattern::signed(&prefix.func.dfg, start).is_some_and(|known| (least..=most).contains(&known.into()));
        if !is_known && most - least < Range::unsigned(ty.bits()).1 {
            let at = &mut prefix.at();
            let (above_least, span) =
                (scalars::offset(at, start, -least as i64), edit::constant(at, ty, (most - least) as u64));
            let is_in_range = at.ins().icmp(IntCC::UnsignedLessThanOrEqual, above_least, span);
            prefix.guard(is_in_range);
        }
        let (at, lane_bits) = (&mut prefix.at(), bits_for(graph[self.node].range).max(narrowest));
        let lane = resize(at, start, integer(lane_bits), least < 0);
        at.ins().splat(vector(lane_bits), lane)
    }

    /// What the parameter is after the turns that left this carry.
    pub(super) fn finish(&self, prefix: &mut Prefix, graph: &Graph, carry: Value) -> Value {
        let [ty, lanes] = [prefix.starts[self.index], carry].map(|value| prefix.func.dfg.value_type(value));
        let at = &mut prefix.at();
        let last = at.ins().extractlane(carry, lanes.lane_count() as u8 - 1);
        resize(at, last, ty, graph[self.node].range.0 < 0)
    }
}

impl Group<'_, '_> {
    /// Each group must ask for this once, in order.
    pub(super) fn delayed(&mut self, node: Id, bits: u32) -> Vectors {
        let delays = &self.shared.lanes.delays;
        let position = delays.iter().position(|delay| delay.node == node).expect("the plan has each that is read");
        let mask = shuffle::lanes(bits as usize / 8, |lane| lane + 128 / bits as usize - 1);
        let shifted = self.node(delays[position].source, bits).into_iter().map(|current| {
            let before = std::mem::replace(&mut self.shared.carries[position], current);
            lanewise::shuffled(&mut self.at(), [before, current], mask, vector(bits))
        });
        shifted.collect()
    }
}
