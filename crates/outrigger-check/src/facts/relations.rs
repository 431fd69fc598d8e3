//! Reads a condition, however it was computed, as relations between values.

use smallvec::SmallVec;

use super::Facts;
use super::edges::Outcome;
use crate::code::{Node, Value, ZERO};
use crate::machine::{Arithmetic, Comparison, Condition, Operator, mask};

/// How many operations are looked through.
const MAX_DEPTH: u32 = 12;
const MAX_RELATIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RelationKind {
    Equal,
    Below,
    /// Signed.
    Less,
    /// The sum does not fit.
    Carries,
}

/// Between the low bits of two values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Relation {
    pub kind: RelationKind,
    pub holds: bool,
    pub left: Value,
    pub right: Value,
    pub bits: u8,
}

/// Relations that all follow from a condition.
pub(crate) struct Implied {
    pub relations: SmallVec<[Relation; 2]>,
    /// Whether the condition follows from them too.
    pub is_exact: bool,
    steps: u32,
}

impl Implied {
    fn add(&mut self, relation: Relation) {
        if self.relations.len() < MAX_RELATIONS {
            self.relations.push(relation);
        } else {
            self.is_exact = false;
        }
    }

    fn take_step(&mut self) -> bool {
        self.steps += 1;
        self.is_exact &= self.steps <= 2 * MAX_DEPTH;
        self.steps <= 2 * MAX_DEPTH
    }
}

/// The number of bits, if those are the lowest.
fn low_mask(constant: Option<u64>, bits: u8) -> Option<u8> {
    let constant = constant? & mask(bits);
    (constant != 0 && constant & constant.wrapping_add(1) == 0).then(|| constant.count_ones() as u8)
}

fn meets(nzcv: u8, condition: Condition) -> Option<bool> {
    let [negative, zero, carry, overflow] = [8, 4, 2, 1].map(|flag| nzcv & flag != 0);
    Some(match condition {
        Condition::Equal => zero,
        Condition::Below => !carry,
        Condition::BelowOrEqual => !carry || zero,
        Condition::Less => negative != overflow,
        Condition::LessOrEqual => negative != overflow || zero,
        Condition::Negative => negative,
        Condition::Overflow => overflow,
        Condition::Parity => return None,
    })
}

impl Facts<'_> {
    pub(crate) fn implied_by(&self, (condition, is_set): Outcome) -> Implied {
        self.implied_by_bits(condition, 64, is_set)
    }

    /// `is_set` says whether any of the value's low bits is.
    pub(super) fn implied_by_bits(&self, value: Value, bits: u8, is_set: bool) -> Implied {
        let mut implied = Implied { relations: SmallVec::new(), is_exact: true, steps: 0 };
        self.test_bits(value, bits, is_set, &mut implied);
        implied
    }

    fn is_boolean(&self, value: Value, bits: u8) -> bool {
        let value = match self.node(value) {
            Node::Partial { from, bits: valid } if bits <= valid => from,
            _ => value,
        };
        self.shape(value).as_number().max <= 1
    }

    fn test_bits(&self, value: Value, bits: u8, is_set: bool, implied: &mut Implied) {
        let (ssa, plain) =
            (&self.code.ssa, Relation { kind: RelationKind::Equal, holds: !is_set, left: value, right: ZERO, bits });
        if !implied.take_step() {
            return;
        }
        match self.node(value) {
            Node::Constant(constant) if (constant & mask(bits) != 0) == is_set => {}
            Node::Test { flags, condition, holds } => self.test_flags(flags, condition, holds == is_set, implied),
            Node::Extend { from, bits: own, .. } => self.test_bits(from, bits.min(own), is_set, implied),
            Node::Partial { from, bits: valid } if bits <= valid => self.test_bits(from, bits, is_set, implied),
            Node::Binary(Arithmetic { operator: Operator::And, bits: own }, left, right) => {
                implied.add(plain);
                self.test_common_bits(left, right, bits.min(own), is_set, implied);
            }
            Node::Binary(Arithmetic { operator: Operator::Or, bits: own }, left, right) if !is_set => {
                self.test_bits(left, bits.min(own), false, implied);
                self.test_bits(right, bits.min(own), false, implied);
            }
            Node::Binary(Arithmetic { operator: Operator::Xor, .. }, left, right)
                if ssa.constant(right) == Some(1) && self.is_boolean(left, bits) =>
            {
                self.test_bits(left, bits, !is_set, implied)
            }
            Node::Select { condition, then, otherwise } => {
                let is_ruled_out =
                    |choice| ssa.constant(choice).is_some_and(|constant| (constant & mask(bits) != 0) != is_set);
                let chosen =
                    [(then, otherwise, true), (otherwise, then, false)].into_iter().find(|own| is_ruled_out(own.1));
                if let Some((choice, _, is_then)) = chosen {
                    self.test_bits(condition, 64, is_then, implied);
                    self.test_bits(choice, bits, is_set, implied);
                }
                if chosen.is_none() || !self.is_boolean(value, bits) {
                    implied.add(plain);
                }
            }
            _ => implied.add(plain),
        }
    }

    fn test_common_bits(&self, left: Value, right: Value, bits: u8, is_set: bool, implied: &mut Implied) {
        if left == right {
            self.test_bits(left, bits, is_set, implied);
        } else if let Some(bits) = low_mask(self.code.ssa.constant(right), bits) {
            self.test_bits(left, bits, is_set, implied);
        } else {
            implied.is_exact &= is_set && self.is_boolean(left, bits) && self.is_boolean(right, bits);
            if is_set {
                self.test_bits(left, bits, true, implied);
                self.test_bits(right, bits, true, implied);
            }
        }
    }

    fn test_flags(&self, flags: Value, condition: Condition, holds: bool, implied: &mut Implied) {
        let (comparison, bits, left, right) = match self.node(flags) {
            Node::Flags { comparison, bits, left, right } => (comparison, bits, left, right),
            Node::FlagsIf { condition: kept_if, flags, nzcv }
                if meets(nzcv, condition) == Some(!holds) && implied.take_step() =>
            {
                self.test_bits(kept_if, 64, true, implied);
                return self.test_flags(flags, condition, holds, implied);
            }
            _ => return implied.is_exact = false,
        };
        let (kind, holds, left, right) = match (comparison, condition) {
            (Comparison::And, Condition::Equal) => return self.test_common_bits(left, right, bits, !holds, implied),
            (Comparison::Subtract, Condition::Equal) if right == ZERO => {
                return self.test_bits(left, bits, !holds, implied);
            }
            (Comparison::Subtract, Condition::Equal) => (RelationKind::Equal, holds, left, right),
            (Comparison::Subtract, Condition::Below) => (RelationKind::Below, holds, left, right),
            (Comparison::Subtract, Condition::BelowOrEqual) => (RelationKind::Below, !holds, right, left),
            (Comparison::Subtract, Condition::Less) => (RelationKind::Less, holds, left, right),
            (Comparison::Subtract, Condition::LessOrEqual) => (RelationKind::Less, !holds, right, left),
            (Comparison::Add { below_is_carry }, Condition::Below) => {
                (RelationKind::Carries, holds == below_is_carry, left, right)
            }
            _ => return implied.is_exact = false,
        };
        implied.add(Relation { kind, holds, left, right, bits });
    }
}
