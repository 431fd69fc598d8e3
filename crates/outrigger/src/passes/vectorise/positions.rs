//! The index of a minimum or a maximum.
//!
//! ```text
//! if a[i] < least: least = a[i]; at = i          key = min(key, a[i] << 32 | turn)
//! ```
//!
//! The turn's number breaks ties, upwards or downwards as the comparison keeps the first of equals or the last.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};

use super::graph::{Graph, Id, Op, Range, View};
use super::model::Limit;
use super::recurrence::{Purpose, Reduction};
use super::scalars::{integer, resize};
use crate::analysis::linear::Linear;
use crate::edit;

const TURN_BITS: u32 = 32;
const LAST_TURN: i64 = (1 << TURN_BITS) - 1;

#[derive(Clone)]
pub(super) struct Position {
    /// The parameter that holds the extreme, and how it is read.
    pub extreme: usize,
    view: View,
    /// A term replaces the extreme if it compares so with it, as signed 64-bit numbers.
    improves: IntCC,
    counts_down: bool,
    /// What is recorded then, and what a turn adds to it.
    pub recorded: (Linear, i64),
}

/// The limit under which a turn's number fits its part of the key.
pub(super) fn limit() -> Limit {
    Limit { first: None, distance: Some((Linear::constant(LAST_TURN, 64), 1)) }
}

/// The reduction of keys for the parameter at `index`, if it records a counter whenever one of `extremes` changes. Each
/// of those comes with its next value.
pub(super) fn reduction(
    graph: &mut Graph,
    (index, next): (usize, Id),
    extremes: &[(&Reduction, Id)],
) -> Option<Reduction> {
    let [mask, a, b] = graph.operands(next, &Op::Select)?;
    let [less, more] = graph.operands(mask, &Op::Compare(IntCC::SignedLessThan))?;
    // It records if `left < right`, or else if `left <= right`.
    let is_strict = graph[b].op == Op::Carried(index);
    let (recorded, kept, left, right) = if is_strict { (a, b, less, more) } else { (b, a, more, less) };
    let Op::Counter(form, step) = graph[recorded].op.clone() else { return None };
    let is_min = graph[left].carried == 0;
    let (term, op) = if is_min { (left, Op::Min) } else { (right, Op::Max) };
    let is_its = |&&(extreme, next): &&(&Reduction, Id)| {
        let sides = graph.operands(graph.bare(next, extreme.view.bits), &op);
        sides == Some([left.min(right), left.max(right)]) && extreme.terms == [(term, false)]
    };
    let &(extreme, _) = extremes.iter().find(is_its).filter(|_| graph[kept].op == Op::Carried(index))?;
    if extreme.view.bits > 64 - TURN_BITS {
        return None;
    }

    let counts_down = is_min != is_strict;
    let (first, direction) = if counts_down { (LAST_TURN, -1) } else { (0, 1) };
    let turn = graph.node(Op::Counter(Linear::constant(first, 64), direction), &[]);
    graph.nodes[turn].range = Range::unsigned(TURN_BITS);
    let raised = graph.node(Op::Shl(TURN_BITS), &[term]);
    let key = graph.node(Op::Add, &[raised, turn]);
    let improves = match (is_min, is_strict) {
        (true, true) => IntCC::SignedLessThan,
        (true, false) => IntCC::SignedLessThanOrEqual,
        (false, true) => IntCC::SignedGreaterThan,
        (false, false) => IntCC::SignedGreaterThanOrEqual,
    };
    let position =
        Position { extreme: extreme.index, view: extreme.view, improves, counts_down, recorded: (form, step) };
    let (view, purpose) = (View { bits: 64, is_signed: extreme.view.is_signed }, Purpose::Position(position));
    Some(Reduction { index, ty: types::I64, op, terms: vec![(key, false)], view, purpose })
}

impl Position {
    /// From the best key: whether it improves on the extreme that the loop started with, and its turn.
    pub(super) fn decode(&self, at: &mut FuncCursor, key: Value, start: Value) -> (Value, Value) {
        let (shift, mask) = (at.ins().iconst(types::I64, i64::from(TURN_BITS)), at.ins().iconst(types::I64, LAST_TURN));
        let best = if self.view.is_signed { at.ins().sshr(key, shift) } else { at.ins().ushr(key, shift) };
        let start = edit::convert(at, integer(self.view.bits), start);
        let start = resize(at, start, types::I64, self.view.is_signed);
        let counted = if self.counts_down { at.ins().bnot(key) } else { key };
        (at.ins().icmp(self.improves, best, start), at.ins().band(counted, mask))
    }
}
