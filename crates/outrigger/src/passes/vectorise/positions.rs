//! The index of a minimum or a maximum.
//!
//! ```text
//! if a[i] < least: least = a[i]; at = i          key = min(key, a[i] << 32 | i - first)
//! ```
//!
//! The index breaks ties, upwards or downwards as the comparison keeps the first of equals or the last.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};

use super::graph::{Graph, Id, Op, Range, View};
use super::model::Limit;
use super::recurrence::{Purpose, Reduction};
use super::scalars::{integer, resize};
use crate::analysis::linear::Linear;
use crate::edit;

/// Of the distance of a counter from its first value.
const DISTANCE_BITS: u32 = 32;
const MAX_DISTANCE: i64 = (1 << DISTANCE_BITS) - 1;

/// Caps what a turn adds to a counter that is recorded.
const MAX_STEP: u64 = 1 << 16;

#[derive(Clone)]
pub(super) struct Position {
    /// The parameter that holds the extreme, and how it is read.
    pub extreme: usize,
    view: View,
    /// A term replaces the extreme if it compares so with it, as signed 64-bit numbers.
    improves: IntCC,
    counts_down: bool,
    /// The earliest that a turn may record then, and what a turn adds to it.
    pub recorded: (Linear, i64),
}

/// The limit under which the distance of a counter with this step fits its bits.
pub(super) fn limit(step: i64) -> Limit {
    Limit { first: None, distance: Some((Linear::constant(MAX_DISTANCE, 64), step.unsigned_abs())) }
}

/// How far the counter `later` is past `first`, if that is less than a turn takes them, and how far a turn does.
pub(super) fn distance_within_turn(graph: &Graph, first: Id, later: Id) -> Option<(i64, i64)> {
    let (Op::Counter(earliest, _), Op::Counter(form, step)) = (&graph[first].op, &graph[later].op) else { return None };
    let stride = Some(step.unsigned_abs()).filter(|stride| (1..=MAX_STEP).contains(stride))? as i64;
    let distance = form.distance_from(earliest)?.checked_mul(step.signum())?;
    (0..stride).contains(&distance).then_some((distance, stride))
}

/// One comparison of a term with the extreme so far.
struct Update {
    term: Id,
    before: Id,
    recorded: Id,
    is_min: bool,
    is_strict: bool,
}

/// Those of a turn, from its last. An unrolled loop has several.
fn updates(graph: &Graph, (index, next): (usize, Id)) -> Option<Vec<Update>> {
    let (mut link, mut updates) = (next, Vec::new());
    while graph[link].op != Op::Carried(index) {
        let [mask, a, b] = graph.operands(link, &Op::Select)?;
        let [less, more] = graph.operands(mask, &Op::Compare(IntCC::SignedLessThan))?;
        // It records if `left < right`, or else if `left <= right`.
        let is_strict = graph[a].carried == 0;
        let (recorded, kept, left, right) = if is_strict { (a, b, less, more) } else { (b, a, more, less) };
        let is_min = graph[left].carried == 0;
        let (term, before) = if is_min { (left, right) } else { (right, left) };
        updates.push(Update { term, before, recorded, is_min, is_strict });
        link = kept;
    }
    Some(updates)
}

/// The reduction of keys for the parameter at `index`, if it records a counter whenever one of `extremes` changes. Each
/// of those comes with its next value.
pub(super) fn reduction(
    graph: &mut Graph,
    (index, next): (usize, Id),
    extremes: &[(&Reduction, Id)],
) -> Option<Reduction> {
    let updates = updates(graph, (index, next))?;
    let &Update { recorded: first, is_min, is_strict, .. } = updates.last()?;
    let op = if is_min { Op::Min } else { Op::Max };
    let is_its = |&&(extreme, mut after): &&(&Reduction, Id)| {
        for &Update { term, before, .. } in &updates {
            if graph.operands(graph.bare(after, extreme.view.bits), &op) != Some([term.min(before), term.max(before)]) {
                return false;
            }
            after = before;
        }
        graph[graph.bare(after, extreme.view.bits)].op == Op::Carried(extreme.index)
    };
    let &(extreme, _) = extremes.iter().find(is_its).filter(|own| own.0.view.bits <= 64 - DISTANCE_BITS)?;

    let (counts_down, mut terms, mut latest) = (is_min != is_strict, Vec::new(), -1);
    for update in updates.iter().rev() {
        let (distance, stride) = distance_within_turn(graph, first, update.recorded)?;
        if (update.is_min, update.is_strict) != (is_min, is_strict)
            || distance <= std::mem::replace(&mut latest, distance)
        {
            return None;
        }
        let (start, step) = if counts_down { (MAX_DISTANCE - distance, -stride) } else { (distance, stride) };
        let tie_breaker = graph.node(Op::Counter(Linear::constant(start, 64), step), &[]);
        graph.nodes[tie_breaker].range = Range::unsigned(DISTANCE_BITS);
        let raised = graph.node(Op::Shl(DISTANCE_BITS), &[update.term]);
        terms.push((graph.node(Op::Add, &[raised, tie_breaker]), false));
    }
    let improves = match (is_min, is_strict) {
        (true, true) => IntCC::SignedLessThan,
        (true, false) => IntCC::SignedLessThanOrEqual,
        (false, true) => IntCC::SignedGreaterThan,
        (false, false) => IntCC::SignedGreaterThanOrEqual,
    };
    let Op::Counter(form, step) = graph[first].op.clone() else { return None };
    let position =
        Position { extreme: extreme.index, view: extreme.view, improves, counts_down, recorded: (form, step) };
    let (view, purpose) = (View { bits: 64, is_signed: extreme.view.is_signed }, Purpose::Position(position));
    Some(Reduction { index, ty: types::I64, op, terms, view, purpose })
}

impl Position {
    /// From the best key: whether it improves on the extreme that the loop started with, and its counter's distance.
    pub(super) fn decode(&self, at: &mut FuncCursor, key: Value, start: Value) -> (Value, Value) {
        let (shift, mask) =
            (at.ins().iconst(types::I64, i64::from(DISTANCE_BITS)), at.ins().iconst(types::I64, MAX_DISTANCE));
        let best = if self.view.is_signed { at.ins().sshr(key, shift) } else { at.ins().ushr(key, shift) };
        let start = edit::convert(at, integer(self.view.bits), start);
        let start = resize(at, start, types::I64, self.view.is_signed);
        let counted = if self.counts_down { at.ins().bnot(key) } else { key };
        (at.ins().icmp(self.improves, best, start), at.ins().band(counted, mask))
    }
}
