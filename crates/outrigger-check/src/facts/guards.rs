//! Spectre guards: selects that put null in place of a pointer, or zero in place of a length or an index.

use super::edges::Outcome;
use super::{Facts, Kind};
use crate::code::{JUNK, Node, Value, ZERO};
use crate::machine::{Arithmetic, Comparison, Condition, Operator};

/// How many additions of what is not constant are looked through.
const MAX_ADDITIONS: usize = 16;

/// A select that gives zero, unless its other choice is at least `room` below `length`.
pub(super) struct Clamp {
    pub length: Value,
    room: u64,
}

impl Facts<'_> {
    /// It goes by no shape, so it can be asked while those are still being found.
    pub(super) fn clamp(&self, select: Node) -> Option<Clamp> {
        let Node::Select { condition, then, otherwise } = select else { return None };
        let (index, is_then) = match (then, otherwise) {
            (index, ZERO) => (index, true),
            (ZERO, index) => (index, false),
            _ => return None,
        };
        let Node::Test { flags, condition, holds } = self.node(condition) else { return None };
        let Node::Flags { comparison: Comparison::Subtract, bits: 64, left, right } = self.node(flags) else {
            return None;
        };
        let (bound, is_strict) = match (condition, holds == is_then) {
            (Condition::Below, true) if left == index => (right, true),
            (Condition::BelowOrEqual, true) if left == index => (right, false),
            (Condition::Below, false) if right == index => (left, false),
            (Condition::BelowOrEqual, false) if right == index => (left, true),
            _ => return None,
        };
        let (length, added) = self.without_constant(bound);
        let subtracted = u64::try_from(added.checked_neg()?).ok()?;
        Some(Clamp { length, room: subtracted + u64::from(is_strict) })
    }

    pub(super) fn kind_of_clamp(&self, select: Node) -> Option<Kind> {
        let Clamp { length, room } = self.clamp(select)?;
        let Kind::Length { region, generation: JUNK } = self.shape(length).kind else { return None };
        // Then the subtraction does not wrap, and zero has the room too.
        let has_room = room <= self.shape(length).range.min && room <= self.subject.instance.region(region).min_length;
        has_room.then_some(Kind::Index { region, room: room.try_into().ok()? })
    }

    /// For a select between some value and zero: that value, and the outcome that chooses it.
    pub(crate) fn guard(&self, value: Value) -> Option<(Value, Outcome)> {
        let Node::Select { condition, then, otherwise } = self.node(value) else { return None };
        let is_then = self.shape(otherwise).is_null();
        (is_then != self.shape(then).is_null())
            .then_some((if is_then { then } else { otherwise }, (condition, is_then)))
    }

    /// For a pointer whose guards keep it: a number and a constant whose sum is its offset, modulo 2^64.
    pub(super) fn index_and_constant(&self, mut pointer: Value) -> Option<(Value, i64)> {
        let (mut index, mut total) = (None, 0i64);
        for _ in 0..MAX_ADDITIONS {
            let (rest, constant) = self.without_constant(pointer);
            total = total.wrapping_add(constant);
            if let (Some(offset), false) = (self.shape(rest).range.constant(), self.shape(rest).may_be_null) {
                let (index, constant) = self.without_constant(index?);
                return Some((index, total.wrapping_add(constant).wrapping_add_unsigned(offset)));
            }
            pointer = match self.node(rest) {
                Node::Binary(Arithmetic { operator: Operator::Add, bits: 64 }, left, right) if index.is_none() => {
                    let (number, base) = if self.shape(left).kind.is_number() { (left, right) } else { (right, left) };
                    index = Some(number);
                    base
                }
                _ => self.guard(rest)?.0,
            };
        }
        None
    }

    /// Follows additions and induction variables back to where a pointer into a region comes from. Also gives the distance
    /// from there, if that is constant.
    pub(crate) fn origin(&self, mut pointer: Value) -> (Value, Option<i64>) {
        let mut distance = Some(0i64);
        for _ in 0..MAX_ADDITIONS {
            let (rest, constant) = self.without_constant(pointer);
            distance = distance.and_then(|distance| distance.checked_add(constant));
            pointer = match self.node(rest) {
                Node::Binary(_, left, right) => [left, right][usize::from(self.shape(left).kind.is_number())],
                _ => match self.induction(rest).and_then(|induction| induction.start) {
                    Some(start) => start,
                    None => return (rest, distance),
                },
            };
            distance = None;
        }
        (pointer, None)
    }
}
