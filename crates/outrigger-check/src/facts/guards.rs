//! Spectre guards: selects that put null in place of a pointer, or zero in place of a length.

use super::Facts;
use super::edges::Outcome;
use crate::code::{Node, Value};

/// How many additions of what is not constant are looked through.
const MAX_ADDITIONS: usize = 16;

impl Facts<'_> {
    /// For a select between some value and zero: that value, and the outcome that chooses it.
    pub(crate) fn guard(&self, value: Value) -> Option<(Value, Outcome)> {
        let Node::Select { condition, then, otherwise } = self.node(value) else { return None };
        let is_then = self.shape(otherwise).is_null();
        (is_then != self.shape(then).is_null())
            .then_some((if is_then { then } else { otherwise }, (condition, is_then)))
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
