//! Phis of one block that belong together: a pointer and its index, an index and the end that is checked for it, or a pointer
//! and the generation that it is good for.

use foldhash::HashSet;

use super::{Facts, Kind, Shape};
use crate::code::{BlockId, Node, Value, ZERO};
use crate::machine::{Arithmetic, Operator};

/// How many of a block's phis are tried.
const MAX_CANDIDATES: usize = 64;

impl Facts<'_> {
    /// Each with where its operands start.
    fn phis_of(&self, block: BlockId) -> impl Iterator<Item = (Value, u32)> {
        let ssa = &self.code.ssa;
        let candidates = (ssa.first_values[block as usize]..ssa.nodes.len() as Value).take(MAX_CANDIDATES);
        candidates.filter_map(move |value| match self.node(value) {
            Node::Phi { block: own, first } if own == block => Some((value, first)),
            _ => None,
        })
    }

    /// For a phi of pointers into a region that has moved on some paths, if each is up to date on its own path.
    pub(super) fn across_generations(&self, block: BlockId, first: u32) -> Option<Shape> {
        let shapes = self.code.incoming(block, first).map(|(_, pointer)| *self.shape(pointer));
        let Kind::Region { region, .. } = shapes.clone().next()?.kind else { return None };
        let is_current = |(shape, (_, generation)): (Shape, _)| shape.kind == Kind::Region { region, generation };
        self.subject.budget.spend(MAX_CANDIDATES).ok()?;
        let (generation, _) =
            self.phis_of(block).find(|&(_, own)| shapes.clone().zip(self.code.incoming(block, own)).all(is_current))?;
        let may_be_null = shapes.clone().any(|shape| shape.may_be_null);
        let range = shapes.map(|shape| shape.range).reduce(|all, own| all.join(own))?;
        Some(Shape { kind: Kind::Region { region, generation }, range, may_be_null })
    }

    /// For a phi of pointers into a region, the phi of the same block whose low bits always equal its offset, and how many
    /// those are. Duplicating the code before a join leaves such pairs.
    pub(super) fn index_beside(&self, pointer: Value) -> Option<(Value, u8)> {
        let Node::Phi { block, .. } = self.node(pointer) else { return None };
        let bits = if self.shape(pointer).range.max <= u32::MAX.into() { 32 } else { 64 };
        let mut indices = self.phis_of(block).map(|(index, _)| index);
        let index =
            indices.find(|&index| self.shape(index).kind.is_number() && self.is_offset_of(pointer, index, bits))?;
        Some((index, bits))
    }

    /// The other phis of the block that always equal the low 32 bits of `index` and a constant, each with that constant.
    pub(super) fn ends_beside(&self, index: Value, block: BlockId) -> impl Iterator<Item = (Value, i64)> {
        let others = self.phis_of(block).filter(move |&(end, _)| end != index && self.shape(end).kind.is_number());
        others.filter_map(move |(end, _)| Some((end, self.fixed_distance(end, index)?)))
    }

    /// Whether every pair of values that reaches two phis of one block `is_related`, through any other such pairs of phis.
    /// A pair that is met again is related by induction. `strip` is applied to each second value first.
    fn all_pairs(
        &self,
        phis: [Value; 2],
        strip: impl Fn(Value) -> Value,
        mut is_related: impl FnMut(Value, Value) -> bool,
    ) -> bool {
        let (mut pending, mut seen) = (vec![phis], HashSet::default());
        while let Some([left, right]) = pending.pop() {
            let right = strip(right);
            match (self.node(left), self.node(right)) {
                _ if self.subject.budget.spend(1).is_err() => return false,
                _ if is_related(left, right) => {}
                (Node::Phi { block, first }, Node::Phi { block: other, first: other_first }) if block == other => {
                    if seen.insert([left, right]) {
                        let pairs = self.code.incoming(block, first).zip(self.code.incoming(block, other_first));
                        pending.extend(pairs.map(|((_, left), (_, right))| [left, right]));
                    }
                }
                _ => return false,
            }
        }
        true
    }

    fn fixed_distance(&self, end: Value, index: Value) -> Option<i64> {
        let mut distance = None;
        let is_at_distance = |end: Value, index: Value| {
            let (rest, constant) = self.without_constant(end);
            let is_index = match self.node(rest) {
                Node::Extend { from, bits: 32, is_signed: false } if from == index => true,
                _ => rest == index && self.is_narrow(index),
            };
            is_index && (0..1 << 32).contains(&constant) && *distance.get_or_insert(constant) == constant
        };
        if self.all_pairs([end, index], |index| index, is_at_distance) { distance } else { None }
    }

    /// Whether the two have the same low bits.
    fn is_offset_of(&self, pointer: Value, index: Value, bits: u8) -> bool {
        let unextended = |value: Value| match self.node(value) {
            Node::Extend { from, bits: own, .. } | Node::Partial { from, bits: own } if own >= bits => from,
            _ => value,
        };
        let is_base = |value: Value| {
            let shape = self.shape(value);
            matches!(shape.kind, Kind::Region { .. }) && shape.range.max == 0 && !shape.may_be_null
        };
        self.all_pairs([pointer, index], unextended, |pointer, index| match self.node(pointer) {
            _ if is_base(pointer) && index == ZERO => true,
            Node::Binary(Arithmetic { operator: Operator::Add, bits: 64 }, left, right) => {
                (is_base(left) && unextended(right) == index) || (is_base(right) && unextended(left) == index)
            }
            _ => false,
        })
    }
}
