//! A jump through a table adds one of the table's own entries to its address.

use super::Rules;
use crate::code::{Access, BlockId, Exit, Learnt, Node, Value, ZERO};
use crate::facts::{Linear, Prover};
use crate::machine::{Arithmetic, Operator};
use crate::report::{Checked, broken, require};

impl Rules<'_> {
    /// Gives whether a table has turned out longer than was thought.
    pub(super) fn check_jumps(&mut self, learnt: &mut Learnt) -> bool {
        let mut has_learnt = false;
        for (block, id) in self.facts.code.graph.blocks.iter().zip(0..) {
            let Exit::Table { table, entries, .. } = block.exit else { continue };
            match self.entries_needed(id, table, entries) {
                Ok(needed) if needed > entries => {
                    learnt.table_entries.insert(block.exit_address, needed);
                    has_learnt = true;
                }
                checked => self.note(checked.map(drop), id, block.exit_address),
            }
        }
        has_learnt
    }

    fn entries_needed(&self, block: BlockId, table: u32, entries: u32) -> Checked<u32> {
        let facts = self.facts;
        let offset = self
            .offset_of_entry(facts.code.ssa.exits[block as usize], table)
            .ok_or(broken("the jump is not to an entry of a table"))?;
        // No branch counts, since speculation would take the jump all the same.
        let suffice = |entries: u32| {
            let mut prover = Prover::new(facts, None, block);
            prover.proves_any(&[Linear::constant(4 * i64::from(entries) - 4).minus(&prover.sums.of(offset, 64))])
        };
        if suffice(entries) {
            return Ok(entries);
        }
        // No more would fit in the function.
        let (mut too_few, mut enough) = (entries, (self.subject.function.end - table) / 4);
        require(suffice(enough), "the jump table's index is not bounded")?;
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            *(if suffice(middle) { &mut enough } else { &mut too_few }) = middle;
        }
        Ok(enough)
    }

    /// The offset, if `target` is `table + sign_extend(load(table + offset))`.
    fn offset_of_entry(&self, target: Value, table: u32) -> Option<Value> {
        let (facts, start) = (self.facts, Node::Code(table.into()));
        let beyond_start = |sum: Value| match facts.node(sum) {
            Node::Binary(Arithmetic { operator: Operator::Add, bits: 64 }, left, right) => {
                [(left, right), (right, left)]
                    .into_iter()
                    .find(|&(own, _)| facts.node(own) == start)
                    .map(|(_, other)| other)
            }
            _ => None,
        };
        let Node::Extend { from: entry, bits: 32, is_signed: true } = facts.node(beyond_start(target)?) else {
            return None;
        };
        let Node::Load(access) = facts.node(entry) else { return None };
        let access = &facts.code.ssa.accesses[access as usize];
        if (access.offset, access.bytes) != (0, 4) {
            return None;
        }
        if facts.node(access.base) == start {
            return Some(ZERO);
        }
        let is_of_an_entry =
            |&offset: &Value| facts.shape(offset).kind.is_number() && facts.shape(offset).range.zeros >= 2;
        beyond_start(access.base).filter(is_of_an_entry)
    }

    /// Whether the load is that of the entry for a jump, which has been checked with it.
    pub(super) fn reads_jump_table(&self, access: &Access) -> bool {
        let (facts, block) = (self.facts, access.block);
        let Exit::Table { table, .. } = facts.code.graph.block(block).exit else { return false };
        let target = facts.code.ssa.exits[block as usize];
        let Node::Binary(_, left, right) = facts.node(target) else { return false };
        let is_entry = |value| match facts.node(value) {
            Node::Extend { from, .. } => {
                matches!(facts.node(from), Node::Load(own) if std::ptr::eq(&facts.code.ssa.accesses[own as usize], access))
            }
            _ => false,
        };
        (is_entry(left) || is_entry(right)) && self.offset_of_entry(target, table).is_some()
    }
}
