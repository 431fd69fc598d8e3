//! The conditions that hold on the way to a block.

use super::Facts;
use crate::code::{BlockId, Exit, Value};

/// A value, and whether it is not zero.
pub(crate) type Outcome = (Value, bool);

/// Within a block, or on one way out of it.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub block: BlockId,
    pub outcome: Option<Outcome>,
}

impl From<BlockId> for Place {
    fn from(block: BlockId) -> Self {
        Self { block, outcome: None }
    }
}

impl Facts<'_> {
    pub(crate) fn edge(&self, from: BlockId, to: BlockId) -> Place {
        let outcome = match (self.code.graph.block(from).exit, self.code.graph.successors.of(from)) {
            (Exit::Branch(_), &[taken, not_taken]) if taken != not_taken => {
                Some((self.code.ssa.exits[from as usize], to == taken))
            }
            _ => None,
        };
        Place { block: from, outcome }
    }

    /// A jump over traps or constants cuts a block in two. Gives the second half, or else the block itself.
    pub(super) fn past_island(&self, block: BlockId) -> BlockId {
        match *self.code.graph.successors.of(block) {
            [next] if self.code.graph.predecessors.of(next).len() == 1 => next,
            _ => block,
        }
    }

    /// For a block that ends in a check, where it goes on if that does not trap, and what then holds.
    pub(super) fn unless_trapped(&self, block: BlockId) -> Option<(BlockId, Outcome)> {
        let graph = &self.code.graph;
        match *graph.successors.of(block) {
            [trap, passed] | [passed, trap] if graph.only_traps(trap) => {
                Some((passed, self.edge(block, passed).outcome?))
            }
            _ => None,
        }
    }

    pub(super) fn block_of(&self, value: Value) -> BlockId {
        let (order, firsts) = (&self.code.dominators.order, &self.code.ssa.first_values);
        order[order.partition_point(|&block| firsts[block as usize] <= value).saturating_sub(1)]
    }

    /// A block and those that dominate it, from the nearest, each with what holds on entering it.
    pub(super) fn branches_above(&self, block: BlockId) -> impl Iterator<Item = (BlockId, Option<Outcome>)> {
        let above =
            std::iter::successors(Some(block), |&block| (block != 0).then(|| self.code.dominators.parent(block)));
        above.map(|block| (block, self.on_entering(block)))
    }

    /// What holds throughout the blocks that `block` dominates, because there is one way in to them.
    pub(super) fn on_entering(&self, block: BlockId) -> Option<Outcome> {
        let mut ways_in =
            self.code.graph.predecessors.of(block).iter().filter(|&&from| !self.code.dominators.dominates(block, from));
        let only = *ways_in.next().filter(|_| ways_in.next().is_none())?;
        self.edge(only, block).outcome
    }
}
