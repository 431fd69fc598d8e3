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
        let is_current = |(shape, (_, generation)): (Shape, _)| {
            shape.kind == Kind::Region { region, generation } && !shape.may_be_null
        };
        self.subject.budget.spend(MAX_CANDIDATES).ok()?;
        let (generation, _) =
            self.phis_of(block).find(|&(_, own)| shapes.clone().zip(self.code.incoming(block, own)).all(is_current))?;
        let range = shapes.map(|shape| shape.range).reduce(|all, own| all.join(own))?;
        Some(Shape { kind: Kind::Region { region, generation }, range, may_be_null: false })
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

    /// A pair of phis that is met again has it by induction.
    fn fixed_distance(&self, end: Value, index: Value) -> Option<i64> {
        let (mut pending, mut seen, mut distance) = (vec![(end, index)], HashSet::default(), None);
        while let Some((end, index)) = pending.pop() {
            self.subject.budget.spend(1).ok()?;
            let (rest, constant) = self.without_constant(end);
            let is_index = match self.node(rest) {
                Node::Extend { from, bits: 32, is_signed: false } if from == index => true,
                _ => rest == index && self.is_narrow(index),
            };
            match (self.node(end), self.node(index)) {
                _ if is_index && (0..1 << 32).contains(&constant) && *distance.get_or_insert(constant) == constant => {}
                (Node::Phi { block, first }, Node::Phi { block: other, first: other_first }) if block == other => {
                    if seen.insert((end, index)) {
                        let pairs = self.code.incoming(block, first).zip(self.code.incoming(block, other_first));
                        pending.extend(pairs.map(|((_, end), (_, index))| (end, index)));
                    }
                }
                _ => return None,
            }
        }
        distance
    }

    /// Whether the two have the same low bits. A pair of phis that is met again has them by induction.
    fn is_offset_of(&self, pointer: Value, index: Value, bits: u8) -> bool {
        let unextended = |value: Value| match self.node(value) {
            Node::Extend { from, bits: own, .. } | Node::Partial { from, bits: own } if own >= bits => from,
            _ => value,
        };
        let is_base = |value: Value| {
            let shape = self.shape(value);
            matches!(shape.kind, Kind::Region { .. }) && shape.range.max == 0 && !shape.may_be_null
        };
        let (mut pending, mut seen) = (vec![(pointer, index)], HashSet::default());
        while let Some((pointer, index)) = pending.pop() {
            let index = unextended(index);
            match (self.node(pointer), self.node(index)) {
                _ if self.subject.budget.spend(1).is_err() => return false,
                _ if is_base(pointer) && index == ZERO => {}
                (Node::Binary(Arithmetic { operator: Operator::Add, bits: 64 }, left, right), _)
                    if (is_base(left) && unextended(right) == index)
                        || (is_base(right) && unextended(left) == index) => {}
                (Node::Phi { block, first }, Node::Phi { block: other, first: other_first }) if block == other => {
                    if seen.insert((pointer, index)) {
                        let pairs = self.code.incoming(block, first).zip(self.code.incoming(block, other_first));
                        pending.extend(pairs.map(|((_, pointer), (_, index))| (pointer, index)));
                    }
                }
                _ => return false,
            }
        }
        true
    }
}
