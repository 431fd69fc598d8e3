//! The type of a function reference at a place, from the tests on the way there.

use std::cell::Cell;

use super::edges::Place;
use super::{Facts, Kind, Owner, Relation, RelationKind};
use crate::artifact::{Builtin, FuncField, FuncType};
use crate::code::{BlockId, Called, JUNK, Node, Value, ZERO};

/// How many joins, within each other, are taken path by path.
const MAX_DEPTH: u32 = 5;

/// A search for a test of one reference on every path. `shows` says what a relation tells of its type.
struct Search<'a, F> {
    facts: &'a Facts<'a>,
    shows: F,
    /// No test of the reference comes before this block.
    defined_in: BlockId,
}

impl Facts<'_> {
    /// `None` if it is no function reference. The search for tests is spared if its own type `suffices`.
    pub(crate) fn reference_type(
        &self,
        value: Value,
        place: Place,
        suffices: impl Fn(FuncType) -> bool,
    ) -> Option<FuncType> {
        let (declared, _) = self.as_reference(self.shape(value))?;
        Some(if suffices(declared) { declared } else { self.narrowed(value, place, &mut Vec::new()) })
    }

    pub(crate) fn is_type_loaded(&self, reference: Value) -> bool {
        self.type_loads.contains(&reference)
    }

    /// `open` has the phis whose types are being found.
    fn narrowed(&self, value: Value, place: Place, open: &mut Vec<Value>) -> FuncType {
        let declared = self.as_reference(self.shape(value)).map_or(FuncType::Any, |(ty, _)| ty);
        if declared == FuncType::Nothing {
            return declared;
        } else if let Some(tested) =
            self.search(value, |relation| self.type_shown(value, relation)).on_every_path(place)
        {
            return tested;
        } else if open.contains(&value) {
            return FuncType::Nothing;
        } else if open.len() >= MAX_DEPTH as usize || self.subject.budget.spend(8).is_err() {
            return declared;
        }
        let types = &self.subject.artifact.types;
        open.push(value);
        let found = match self.node(value) {
            Node::Phi { block, first } => {
                self.code.incoming(block, first).fold(FuncType::Nothing, |all, (from, operand)| {
                    if all == FuncType::Any {
                        all
                    } else {
                        types.join(all, self.narrowed(operand, self.edge(from, block), open))
                    }
                })
            }
            Node::Select { then, otherwise, .. } => {
                types.join(self.narrowed(then, place, open), self.narrowed(otherwise, place, open))
            }
            _ => declared,
        };
        open.pop();
        if types.is_subtype(found, declared) { found } else { declared }
    }

    pub(crate) fn is_tested_for_null(&self, value: Value, block: BlockId) -> bool {
        let is_not_null = Relation { kind: RelationKind::Equal, holds: false, left: value, right: ZERO, bits: 64 };
        self.search(value, |relation| (relation == is_not_null).then_some(FuncType::Any))
            .on_every_path(block.into())
            .is_some()
    }

    /// The tag that the lower half of `entry` has been found to be, on every path.
    pub(crate) fn tested_tag(&self, entry: Value, block: BlockId) -> Option<u32> {
        let is_entry = |value| match self.node(value) {
            Node::Extend { from, bits: 32, .. } | Node::Partial { from, bits: 32 } => from == entry,
            _ => value == entry,
        };
        let first = Cell::new(None);
        let shows = |Relation { kind, holds, left, right, bits }| {
            let tag = [(left, right), (right, left)].into_iter().find(|pair| is_entry(pair.0))?.1;
            let tag =
                self.code.ssa.constant(tag).filter(|_| (kind, holds, bits) == (RelationKind::Equal, true, 32))? as u32;
            first.set(first.get().or(Some(tag)));
            (first.get() == Some(tag)).then_some(FuncType::Any)
        };
        self.search(entry, shows).on_every_path(block.into()).and(first.get())
    }

    fn search<F>(&self, value: Value, shows: F) -> Search<'_, F> {
        Search { facts: self, shows, defined_in: self.block_of(value) }
    }

    fn type_shown(&self, reference: Value, Relation { kind, holds, left, right, bits }: Relation) -> Option<FuncType> {
        let compared = |own: Value, expected: Value| match (self.low_word(own), self.low_word(expected)) {
            (Kind::FuncField(Owner::Value(owner), FuncField::Type), Kind::TypeId(ty)) if owner == reference => {
                Some(FuncType::Concrete(ty))
            }
            _ => None,
        };
        match (kind, holds, self.node(left)) {
            (RelationKind::Equal, true, _) if (left, right, bits) == (reference, ZERO, 64) => Some(FuncType::Nothing),
            (RelationKind::Equal, true, _) if bits >= 32 => compared(left, right).or(compared(right, left)),
            (RelationKind::Equal, false, Node::Returned { call, .. }) if right == ZERO && bits <= 32 => {
                let call = &self.code.ssa.calls[call as usize];
                let [_, own, expected, _] = self.builtin_arguments(call);
                let is_test =
                    matches!(self.code.frames.calls[call.site as usize].called, Called::Builtin(Builtin::IsSubtype));
                compared(own, expected).filter(|_| is_test)
            }
            _ => None,
        }
    }

    /// The kind of a value of 32 bits, which may have been spilled as such.
    fn low_word(&self, value: Value) -> Kind {
        match self.node(value) {
            Node::Partial { from, bits: 32 } => self.shape(from).kind,
            _ => self.shape(value).kind,
        }
    }
}

impl<F: Fn(Relation) -> Option<FuncType>> Search<'_, F> {
    fn on_every_path(&self, place: Place) -> Option<FuncType> {
        self.between(self.defined_in, place, 0)
    }

    /// Of the paths from `top` down to `place`.
    fn between(&self, top: BlockId, Place { mut block, mut outcome }: Place, depth: u32) -> Option<FuncType> {
        let (facts, dominators) = (self.facts, &self.facts.code.dominators);
        loop {
            if let Some(found) = outcome.and_then(|(condition, is_set)| self.implied(condition, 64, is_set, depth)) {
                return Some(found);
            }
            if block == top || !dominators.dominates(top, block) || facts.subject.budget.spend(1).is_err() {
                return None;
            }
            outcome = facts.on_entering(block);
            let (predecessors, above) = (facts.code.graph.predecessors.of(block), dominators.parent(block));
            if predecessors.len() > 1 && depth < MAX_DEPTH && !facts.is_header(block) {
                let each = predecessors.iter().map(|&from| self.between(above, facts.edge(from, block), depth + 1));
                if let Some(found) = self.join(each) {
                    return Some(found);
                }
            }
            block = above;
        }
    }

    fn join(&self, mut each: impl Iterator<Item = Option<FuncType>>) -> Option<FuncType> {
        each.try_fold(FuncType::Nothing, |all, own| Some(self.facts.subject.artifact.types.join(all, own?)))
    }

    /// What follows from whether any of a value's low bits is set.
    fn implied(&self, value: Value, bits: u8, is_set: bool, depth: u32) -> Option<FuncType> {
        let facts = self.facts;
        facts.implied_by_bits(value, bits, is_set).relations.into_iter().find_map(|relation| {
            let Relation { kind: RelationKind::Equal, holds: is_zero, left, right: ZERO, bits } = relation else {
                return (self.shows)(relation);
            };
            match facts.node(left) {
                // A constant is left in a relation only if that is false, so this path is never taken.
                Node::Constant(_) => Some(FuncType::Nothing),
                // The result of a test that had several paths.
                Node::Phi { block, first }
                    if facts.shape(left).kind.is_number() && depth < MAX_DEPTH && !facts.is_header(block) =>
                {
                    self.join(facts.code.incoming(block, first).map(|(from, operand)| {
                        facts.subject.budget.spend(4).ok().filter(|()| operand != JUNK)?;
                        let by_value = self.implied(operand, bits, !is_zero, depth + 1);
                        by_value.or_else(|| self.between(self.defined_in, facts.edge(from, block), depth + 1))
                    }))
                }
                _ => (self.shows)(relation),
            }
        })
    }
}
