//! Which instructions of a block must stay before which.
//!
//! Stores, traps and barriers keep their order among themselves. Loads move between them as `Effect::hazard` allows,
//! except that those that can trap keep their order too, so that a trap reports the same source location.

use cranelift_codegen::ir::{Function, Opcode};

use crate::analysis::block_graph::{BlockGraph, NodeId};
use crate::analysis::effects::Effect;
use crate::analysis::pattern;

/// Caps how many stores and traps a load may pass, keeping the graph linear in the block.
const MAX_PASSED: usize = 8;

/// A list of nodes for each of a run of keys.
pub(super) struct Lists {
    starts: Vec<u32>,
    nodes: Vec<NodeId>,
}

impl Lists {
    /// Groups `(key, node)` pairs by key, keeping their order.
    pub(super) fn group(keys: usize, pairs: impl Iterator<Item = (u32, NodeId)> + Clone) -> Self {
        let mut starts = vec![0; keys + 2];
        for (key, _) in pairs.clone() {
            starts[key as usize + 2] += 1;
        }
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut nodes = vec![0; starts[keys + 1] as usize];
        for (key, node) in pairs {
            nodes[starts[key as usize + 1] as usize] = node;
            starts[key as usize + 1] += 1;
        }
        Self { starts, nodes }
    }

    pub(super) fn get(&self, key: u32) -> &[NodeId] {
        &self.nodes[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}

pub(super) struct Dependences {
    before: Lists,
    after: Lists,
    readers: Lists,
}

impl Dependences {
    pub(super) fn compute(func: &Function, graph: &BlockGraph) -> Self {
        let mut effects = EffectOrder { edges: Vec::with_capacity(3 * graph.nodes.len()), ..Default::default() };
        let mut last_check = None;
        for id in graph.node_ids() {
            let inst = graph.node(id).inst;
            pattern::for_each_operand(&func.dfg, inst, |value| {
                let operand = pattern::def(&func.dfg, value).and_then(|def| graph.node_id(def));
                if let Some(operand) = operand {
                    effects.edges.push((operand, id));
                }
            });
            let effect = Effect::of(func, inst);
            // The checker of the sandbox finds what a Spectre guard selects from the checks above it.
            if matches!(effect, Effect::Trap) {
                last_check = Some(id);
            } else if func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard {
                effects.edges.extend(last_check.map(|check| (check, id)));
            }
            effects.add(id, effect);
        }
        let (edges, nodes) = (effects.edges.iter(), graph.nodes.len());
        let reads = graph.node_ids().flat_map(|id| graph.reads(id).iter().map(move |&reg| (reg, id)));
        Self {
            before: Lists::group(nodes, edges.clone().map(|&(earlier, later)| (later, earlier))),
            after: Lists::group(nodes, edges.copied()),
            readers: Lists::group(graph.regs.len(), reads),
        }
    }

    /// The nodes that must directly precede `id`. One may be listed twice, and then lists `id` twice in `after`.
    pub(super) fn before(&self, id: NodeId) -> &[NodeId] {
        self.before.get(id)
    }

    pub(super) fn after(&self, id: NodeId) -> &[NodeId] {
        self.after.get(id)
    }

    pub(super) fn readers(&self, reg: u32) -> &[NodeId] {
        self.readers.get(reg)
    }
}

#[derive(Default)]
struct EffectOrder {
    /// `(earlier, later)`.
    edges: Vec<(NodeId, NodeId)>,
    /// Effects that each follow the one before, so that following one is following all before it.
    fixed: Vec<(NodeId, Effect)>,
    /// Loads that no fixed effect follows yet, with the length that `fixed` had at each.
    reorderable: Vec<(NodeId, Effect, usize)>,
    /// The last reorderable load that can trap.
    trapping: Option<(NodeId, Effect)>,
    /// The last load that can trap, reorderable or not. It may be the null check of any `notrap` load after it.
    guard: Option<(NodeId, Effect)>,
}

impl EffectOrder {
    fn add(&mut self, id: NodeId, effect: Effect) {
        match effect {
            Effect::Pure => {}
            // A load that may not pass the reorderable loads ends their run, and nothing passes it in turn.
            Effect::Load(_) if self.trapping.is_some_and(|(_, load)| load.hazard(&effect).is_some()) => {
                self.add_fixed(id, Effect::Trap);
            }
            Effect::Load(access) => {
                let mut nearest_first = self.fixed.iter().rev().enumerate();
                let obstacle =
                    nearest_first.find(|(passed, (_, fixed))| *passed == MAX_PASSED || fixed.hazard(&effect).is_some());
                if let Some((_, &(fixed, _))) = obstacle {
                    self.edges.push((fixed, id));
                }
                self.reorderable.push((id, effect, self.fixed.len()));
                let guard = self.guard.filter(|(_, guard)| guard.hazard(&effect).is_some());
                if let Some((guard, _)) = guard {
                    self.edges.push((guard, id));
                }
                if access.trap.is_some() {
                    if let Some((load, _)) = self.trapping {
                        self.edges.push((load, id));
                    }
                    self.trapping = Some((id, effect));
                }
            }
            _ => self.add_fixed(id, effect),
        }
        if matches!(effect, Effect::Load(access) if access.trap.is_some()) {
            self.guard = Some((id, effect));
        }
    }

    fn add_fixed(&mut self, id: NodeId, effect: Effect) {
        if let Some(&(previous, _)) = self.fixed.last() {
            self.edges.push((previous, id));
        }
        self.reorderable.retain(|(load, load_effect, since)| {
            let passes = self.fixed.len() - since < MAX_PASSED && load_effect.hazard(&effect).is_none();
            if !passes {
                self.edges.push((*load, id));
            }
            passes
        });
        // No load that can trap passes a fixed effect.
        self.trapping = None;
        self.fixed.push((id, effect));
    }
}
