//! Induction variables: values that gain a constant in each turn of a loop.

use foldhash::HashMap;

use super::Facts;
use crate::code::{BlockId, Node, Value};
use crate::machine::{Arithmetic, Operator};

const MAX_ADDITIONS: usize = 8;

/// No core has so many turns of a loop in flight, past one that faults or that should have been the last.
pub(super) const SPECULATED_TURNS: u64 = 512;

pub(super) struct Induction {
    pub header: BlockId,
    /// The only block that goes back to the header.
    pub latch: BlockId,
    /// `None` if it depends on the way in.
    pub start: Option<Value>,
    pub step: i64,
}

impl Facts<'_> {
    pub(crate) fn is_header(&self, block: BlockId) -> bool {
        self.code.graph.predecessors.of(block).iter().any(|&from| self.code.dominators.goes_back(from, block))
    }

    /// A value as another and a constant, modulo 2^64.
    pub(crate) fn without_constant(&self, mut value: Value) -> (Value, i64) {
        let mut total = 0i64;
        for _ in 0..MAX_ADDITIONS {
            let Node::Binary(Arithmetic { operator, bits: 64 }, left, right) = self.node(value) else { break };
            let (rest, constant) = match (self.code.ssa.constant(left), operator, self.code.ssa.constant(right)) {
                (_, Operator::Add, Some(constant)) => (left, constant),
                (Some(constant), Operator::Add, _) => (right, constant),
                (_, Operator::Subtract, Some(constant)) => (left, constant.wrapping_neg()),
                _ => break,
            };
            (value, total) = (rest, total.wrapping_add(constant as i64));
        }
        (value, total)
    }

    pub(super) fn induction(&self, phi: Value) -> Option<Induction> {
        const MAX_PREDECESSORS: usize = 8;
        let Node::Phi { block: header, first } = self.node(phi) else { return None };
        let (incoming, dominators) = (self.code.incoming(header, first), &self.code.dominators);
        if self.code.graph.predecessors.of(header).len() > MAX_PREDECESSORS {
            return None;
        }
        let mut back = incoming.clone().filter(|&(from, _)| dominators.goes_back(from, header));
        let (latch, next) =
            back.next().filter(|&(latch, _)| back.next().is_none() && dominators.dominates(header, latch))?;
        let mut starts = incoming.filter(|&(from, _)| from != latch).map(|(_, start)| start);
        let start = starts.next().filter(|&first| starts.all(|start| start == first));
        let (stepped, step) = self.without_constant(next);
        (stepped == phi && step != 0 && step.unsigned_abs() < 1 << 32).then_some(Induction {
            header,
            latch,
            start,
            step,
        })
    }

    /// For an induction variable, what it starts from.
    pub(crate) fn first_in_loop(&self, pointer: Value) -> Option<Value> {
        self.induction(self.without_constant(pointer).0)?.start
    }

    /// For a pointer that steps down from a start that needs no guard: the offsets that speculation can give it, if its own
    /// turns are in bounds.
    pub(crate) fn speculated_while_descending(&self, pointer: Value) -> Option<(i128, i128)> {
        let (phi, distance) = self.without_constant(pointer);
        let Induction { start: Some(start), step: step @ ..0, .. } = self.induction(phi)? else { return None };
        let start = Some(self.shape(start)).filter(|start| start.kind == self.shape(phi).kind && !start.may_be_null)?;
        let lowest = i128::from(step) * i128::from(SPECULATED_TURNS) + i128::from(distance.min(0));
        Some((lowest, i128::from(start.range.max) + i128::from(distance)))
    }

    /// The ascending induction variables that an access is made through in every turn, each with its step and with how far
    /// past it that access ends.
    pub(super) fn stepping_pointers(&self) -> HashMap<Value, (u64, i64)> {
        let mut found = HashMap::default();
        for access in &self.code.ssa.accesses {
            let (pointer, distance) = self.without_constant(access.base);
            if let Some(Induction { header, latch, step: step @ 1.., .. }) = self.induction(pointer)
                && self.code.dominators.dominates(header, access.block)
                && self.code.dominators.dominates(access.block, latch)
                && let Ok(distance) = i32::try_from(distance)
            {
                found.insert(
                    pointer,
                    (step as u64, i64::from(distance) + i64::from(access.offset) + i64::from(access.bytes)),
                );
            }
        }
        found
    }
}
