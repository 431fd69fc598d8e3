//! Draws up one order for a block.
//!
//! We follow a guiding order with two departures. An instruction that would only fill a register waits until a user
//! needs it, and one that frees as many as it fills goes as soon as it can, since it may lead to one that frees more.

use super::dependences::Dependences;
use crate::analysis::block_graph::{BlockGraph, NodeId};

/// Caps the search for a twin, keeping it linear in the block.
const MAX_TWIN_READERS: usize = 8;

pub(super) fn schedule(graph: &BlockGraph, dependences: &Dependences, guide: &[NodeId]) -> Vec<NodeId> {
    let mut rank = vec![0; guide.len()];
    for (&id, position) in guide.iter().zip(0..) {
        rank[id as usize] = position;
    }
    let mut scheduler = Scheduler {
        graph,
        dependences,
        rank,
        terminator: graph.node_ids().end - 1,
        waiting_for: graph.node_ids().map(|id| dependences.before(id).len() as u32).collect(),
        unread: graph.regs.iter().map(|reg| reg.readers + u32::from(reg.live_out)).collect(),
        done: vec![false; guide.len()],
        order: Vec::with_capacity(guide.len()),
        pulled: Vec::new(),
        candidates: Vec::new(),
    };
    scheduler.candidates.extend(guide.iter().rev().filter(|&&id| dependences.before(id).is_empty()));
    scheduler.take_candidates();
    for &id in guide {
        if !scheduler.can_wait(id) {
            scheduler.pull(id);
        }
    }
    for &id in guide.iter() {
        scheduler.pull(id);
    }
    with_folded_instructions(graph, dependences, &scheduler.order)
}

struct Scheduler<'a> {
    graph: &'a BlockGraph,
    dependences: &'a Dependences,
    /// Each node's position in the guide.
    rank: Vec<u32>,
    terminator: NodeId,
    waiting_for: Vec<u32>,
    /// For each register, the readers still to come. Leaving the block counts as one.
    unread: Vec<u32>,
    done: Vec<bool>,
    order: Vec<NodeId>,
    pulled: Vec<NodeId>,
    /// Nodes that may have become worth taking early.
    candidates: Vec<NodeId>,
}

impl Scheduler<'_> {
    /// Registers filled less registers freed, were `id` to go now.
    fn growth(&self, id: NodeId) -> i32 {
        let graph = self.graph;
        let is_live = |reg| graph.reg(reg).def.is_none_or(|def| self.done[def as usize]);
        let filled = graph.node(id).defs.clone().filter(|&reg| self.unread[reg as usize] > 0);
        let freed = graph.reads(id).iter().copied().filter(|&reg| self.unread[reg as usize] == 1 && is_live(reg));
        let count = |reg| graph.reg(reg).count as i32;
        filled.map(count).sum::<i32>() - freed.map(count).sum::<i32>()
    }

    fn can_wait(&self, id: NodeId) -> bool {
        let node = self.graph.node(id);
        let has_one_reader = node.defs.clone().all(|reg| self.graph.reg(reg).readers <= 1);
        let is_leaf = node.has_effect || self.graph.reads(id).is_empty();
        !node.emitted || (!node.is_call && (has_one_reader || is_leaf) && self.growth(id) > 0)
    }

    fn goes_early(&self, id: NodeId) -> bool {
        let node = self.graph.node(id);
        if !node.emitted {
            return true;
        }
        let folds_last_load = self.order.last().is_some_and(|&last| node.foldable.contains(&Some(last)));
        let may_be_neutral = folds_last_load || !node.has_effect;
        !node.is_call && (self.growth(id) < i32::from(may_be_neutral) || (may_be_neutral && self.has_twin(id)))
    }

    /// Whether `id` and one other instruction that is ready are the last to read two values, as the halves of a
    /// butterfly are. Together they free as much as they fill.
    fn has_twin(&self, id: NodeId) -> bool {
        let &[a, b] = self.graph.reads(id) else { return false };
        let is_twin = |&other: &NodeId| {
            other != id
                && !self.done[other as usize]
                && self.waiting_for[other as usize] == 0
                && self.graph.reads(other).contains(&b)
        };
        let readers = self.dependences.readers(a);
        [a, b].iter().all(|&reg| self.unread[reg as usize] == 2)
            && readers.len() <= MAX_TWIN_READERS
            && readers.iter().any(is_twin)
    }

    /// Schedules `root`, after whatever it needs that is still to come. The terminator is left for the very end.
    fn pull(&mut self, root: NodeId) {
        self.pulled.push(root);
        while let Some(&id) = self.pulled.last() {
            if self.done[id as usize] {
                self.pulled.pop();
            } else if self.waiting_for[id as usize] > 0 {
                let start = self.pulled.len();
                self.pulled.extend(self.dependences.before(id).iter().filter(|&&earlier| !self.done[earlier as usize]));
                // The stack's top goes first: the guide's order, but a load that can fold goes last.
                let foldable = self.graph.node(id).foldable;
                self.pulled[start..].sort_unstable_by_key(|&earlier| {
                    std::cmp::Reverse((foldable.contains(&Some(earlier)), self.rank[earlier as usize]))
                });
            } else if id == self.terminator {
                self.pulled.pop();
            } else {
                self.take(id);
                self.take_candidates();
            }
        }
    }

    fn take_candidates(&mut self) {
        while let Some(id) = self.candidates.pop() {
            let ready = !self.done[id as usize] && self.waiting_for[id as usize] == 0 && id != self.terminator;
            if ready && self.goes_early(id) {
                self.take(id);
            }
        }
    }

    fn take(&mut self, id: NodeId) {
        self.done[id as usize] = true;
        if self.graph.node(id).emitted {
            self.order.push(id);
        }
        for &reg in self.graph.reads(id) {
            self.unread[reg as usize] -= 1;
            if self.unread[reg as usize] == 1 {
                self.candidates
                    .extend(self.dependences.readers(reg).iter().find(|&&reader| !self.done[reader as usize]));
            }
        }
        for &later in self.dependences.after(id).iter().rev() {
            self.waiting_for[later as usize] -= 1;
            if self.waiting_for[later as usize] == 0 {
                self.candidates.push(later);
            }
        }
    }
}

/// Completes an order of the emitted instructions. Each of the others goes just before its first user, where it does
/// the least harm should lowering emit it after all.
fn with_folded_instructions(graph: &BlockGraph, dependences: &Dependences, emitted: &[NodeId]) -> Vec<NodeId> {
    let mut order = Vec::with_capacity(graph.nodes.len());
    let mut placed = vec![false; graph.nodes.len()];
    let mut stack = Vec::new();
    for root in emitted.iter().copied().chain(graph.node_ids()) {
        stack.push((root, false));
        while let Some((id, operands_are_placed)) = stack.pop() {
            if placed[id as usize] {
                continue;
            } else if operands_are_placed {
                placed[id as usize] = true;
                order.push(id);
            } else {
                stack.push((id, true));
                let missing = dependences.before(id).iter().rev().filter(|&&earlier| !placed[earlier as usize]);
                stack.extend(missing.map(|&earlier| (earlier, false)));
            }
        }
    }
    order
}
