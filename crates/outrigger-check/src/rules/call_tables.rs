//! A call through a copy of a constant table takes one whole entry of it, and has tested that entry's tag.

use super::Rules;
use crate::artifact::Function;
use crate::code::{Call, CallSite, Node};
use crate::facts::Kind;
use crate::machine::{Arithmetic, Operator};
use crate::report::{Checked, broken, require};

impl Rules<'_> {
    /// A function like each that the call can reach. `None` unless its target is `table - (entry >> 32)`, or just past
    /// that if it keeps its frame record.
    pub(super) fn callee_in_table(&self, call: &Call, site: &CallSite) -> Option<Checked<Function>> {
        let facts = self.facts;
        let operands = |value, operator| match facts.node(value) {
            Node::Binary(arithmetic, left, right) if arithmetic == Arithmetic { operator, bits: 64 } => {
                Some((left, right))
            }
            _ => None,
        };
        let mut target = call.target;
        if site.keeps_record {
            let skipped = Some(self.subject.artifact.settings.target.convention().record_code.len() as u64);
            let is_skipped = |added| facts.shape(added).as_number().constant() == skipped;
            target = match operands(target, Operator::Add)? {
                (entry, added) if is_skipped(added) => entry,
                (added, entry) if is_skipped(added) => entry,
                _ => return None,
            };
        }
        let (start, distance) = operands(target, Operator::Subtract)?;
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
            require(!site.keeps_record || table.all_start_with_record, "the callee may not expect a frame record")?;
            let tag = table.only_tag.or_else(|| facts.tested_tag(entry, call.block));
            let callee = table.callees.get(&tag.ok_or(broken("the callee's type has not been checked"))?);
            callee.copied().flatten().ok_or(broken("the table has entries with that tag which cannot be called so"))
        }))
    }
}
