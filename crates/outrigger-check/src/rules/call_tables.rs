//! A call through a copy of a constant table takes one whole entry of it, and has tested that entry's tag.

use super::Rules;
use crate::artifact::Function;
use crate::code::{Call, Node};
use crate::facts::Kind;
use crate::machine::{Arithmetic, Operator};
use crate::report::{Checked, broken, require};

impl Rules<'_> {
    /// A function like each that the call can reach. `None` unless its target is `table - (entry >> 32)`.
    pub(super) fn callee_in_table(&self, call: &Call) -> Option<Checked<Function>> {
        let facts = self.facts;
        let operands = |value, operator| match facts.node(value) {
            Node::Binary(arithmetic, left, right) if arithmetic == Arithmetic { operator, bits: 64 } => {
                Some((left, right))
            }
            _ => None,
        };
        let (start, distance) = operands(call.target, Operator::Subtract)?;
        let start = Some(facts.shape(start)).filter(|start| start.kind == Kind::Code)?;
        let table = self.subject.artifact.call_table_at(start.range.constant()?)?;
        let (entry, shift) = operands(distance, Operator::ShiftRight)?;
        let (Node::Load(access), Some(32)) = (facts.node(entry), facts.shape(shift).as_number().constant()) else {
            return None;
        };

        // No branch counts for its range, so that holds under speculation too.
        let access = &facts.code.ssa.accesses[access as usize];
        let address = facts.shape(access.base);
        let [first, last] = [address.range.min, address.range.max]
            .map(|own| i128::from(own) + i128::from(access.offset) - i128::from(table.address));
        let is_whole = address.kind == Kind::Code && access.bytes == 8 && address.range.zeros >= 3 && first % 8 == 0;
        let is_inside =
            require(is_whole && first >= 0 && last < table.bytes.into(), "the entry may be outside the table");
        Some(is_inside.and_then(|()| {
            let tag = table.only_tag.or_else(|| facts.tested_tag(entry, call.block));
            let callee = table.callees.get(&tag.ok_or(broken("the callee's type has not been checked"))?);
            callee.copied().flatten().ok_or(broken("the table has entries with that tag which cannot be called so"))
        }))
    }
}
