//! Which functions of a module call which, and what a call can do.
//!
//! The first nodes are the functions. The rest are classes: each stands for the slots of a constant table that have one
//! type, and calls the functions in them.

#![cfg_attr(not(feature = "wasm"), allow(dead_code, reason = "only a wasm module has a call graph"))]

/// How many values a signature has of each kind. Vectors count as floats, and references as integers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arity {
    pub integers: usize,
    pub floats: usize,
    pub results: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Effects {
    pub can_throw: bool,
    /// Whether it may write anything but globals.
    pub writes_memory: bool,
    pub grows_memory: bool,
    /// The `global_bit`s of those that may differ once it has returned.
    pub changed_globals: u64,
}

/// The later globals share the last bit.
pub(crate) fn global_bit(index: u32) -> u64 {
    1 << index.min(u64::BITS - 1)
}

impl Effects {
    /// Of code outside the module, which may call back into it.
    pub(crate) const UNKNOWN: Self =
        Self { can_throw: true, writes_memory: true, grows_memory: true, changed_globals: !0 };

    fn with(self, other: Self) -> Self {
        Self {
            can_throw: self.can_throw || other.can_throw,
            writes_memory: self.writes_memory || other.writes_memory,
            grows_memory: self.grows_memory || other.grows_memory,
            changed_globals: self.changed_globals | other.changed_globals,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub arity: Arity,
    /// With those of its callees, once it is in a graph.
    pub effects: Effects,
    /// Tail calls included. In a graph they are sorted, and none comes twice.
    pub callees: Vec<u32>,
    pub tail_callees: Vec<u32>,
    pub has_unknown_call: bool,
    pub has_unknown_tail_call: bool,
    /// How many places call it. A slot of the table counts as one.
    pub call_sites: u32,
    /// For a class, how many slots have a function of the module.
    pub slots: u32,
    /// Every cycle of calls has such a node.
    pub closes_cycle: bool,
}

impl Node {
    /// `None` for a callee that is not known.
    pub(crate) fn add_call(&mut self, callee: Option<u32>, is_tail: bool) {
        let Some(callee) = callee else {
            self.effects = Effects::UNKNOWN;
            self.has_unknown_call = true;
            self.has_unknown_tail_call |= is_tail;
            return;
        };
        self.callees.push(callee);
        if is_tail {
            self.tail_callees.push(callee);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct CallGraph {
    pub nodes: Vec<Node>,
    pub functions: usize,
    /// A node comes after its callees, but for those that close a cycle.
    pub postorder: Vec<u32>,
}

impl CallGraph {
    pub(crate) fn new(nodes: Vec<Node>, functions: usize) -> Self {
        let mut this = Self { nodes, functions, postorder: Vec::new() };
        for index in 0..this.nodes.len() {
            let mut callees = std::mem::take(&mut this.nodes[index].callees);
            for &callee in &callees {
                this.nodes[callee as usize].call_sites += 1;
            }
            callees.sort_unstable();
            callees.dedup();
            this.nodes[index].callees = callees;
        }
        this.search();
        this.propagate_effects();
        this
    }

    pub(crate) fn node(&self, index: u32) -> &Node {
        &self.nodes[index as usize]
    }

    pub(crate) fn calls_itself(&self, index: u32) -> bool {
        self.node(index).callees.binary_search(&index).is_ok()
    }

    /// A depth-first search, which gives the postorder and the targets of back edges.
    fn search(&mut self) {
        let (mut is_seen, mut is_open) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut path: Vec<(usize, usize)> = Vec::new();
        for root in 0..self.nodes.len() {
            if !is_seen[root] {
                path.push((root, 0));
            }
            while let Some((node, next)) = path.pop() {
                (is_seen[node], is_open[node]) = (true, true);
                let Some(&callee) = self.nodes[node].callees.get(next) else {
                    is_open[node] = false;
                    self.postorder.push(node as u32);
                    continue;
                };
                path.push((node, next + 1));
                if is_open[callee as usize] {
                    self.nodes[callee as usize].closes_cycle = true;
                } else if !is_seen[callee as usize] {
                    path.push((callee as usize, 0));
                }
            }
        }
    }

    /// A node's effects grow at most once for each of their bits, so this is linear.
    fn propagate_effects(&mut self) {
        let mut callers = vec![Vec::new(); self.nodes.len()];
        for (node, index) in self.nodes.iter().zip(0u32..) {
            for &callee in &node.callees {
                callers[callee as usize].push(index);
            }
        }
        let mut pending = Vec::from_iter(self.postorder.iter().rev().copied());
        while let Some(callee) = pending.pop() {
            let added = self.node(callee).effects;
            for &caller in &callers[callee as usize] {
                let effects = &mut self.nodes[caller as usize].effects;
                if effects.with(added) != *effects {
                    *effects = effects.with(added);
                    pending.push(caller);
                }
            }
        }
    }
}

/// Each function is its callees. `UNKNOWN` stands for one outside the module, and `TAIL` is added for a tail call.
#[cfg(test)]
pub(crate) mod sketch {
    use super::*;

    pub(crate) const UNKNOWN: u32 = 99;
    pub(crate) const TAIL: u32 = 100;

    pub(crate) fn nodes(functions: &[&[u32]]) -> Vec<Node> {
        let mut nodes = Vec::new();
        for callees in functions {
            let mut node = Node::default();
            for callee in *callees {
                node.add_call(Some(callee % TAIL).filter(|&callee| callee != UNKNOWN), *callee >= TAIL);
            }
            nodes.push(node);
        }
        nodes
    }
}

#[cfg(test)]
mod tests {
    use super::sketch::*;
    use super::*;

    #[test]
    fn effects_reach_every_caller_and_no_callee() {
        let mut nodes = nodes(&[&[1], &[2, 3], &[1], &[], &[UNKNOWN, 3]]);
        nodes[2].effects.changed_globals = global_bit(5);
        let effects = Vec::from_iter(CallGraph::new(nodes, 5).nodes.iter().map(|node| node.effects));
        let writes = Effects { changed_globals: global_bit(5), ..Effects::default() };
        assert_eq!(effects, [writes, writes, writes, Effects::default(), Effects::UNKNOWN]);
    }

    #[test]
    fn each_cycle_is_closed_once() {
        let graph = CallGraph::new(nodes(&[&[1, 3, 3], &[2], &[1], &[3]]), 4);
        assert_eq!(Vec::from_iter(graph.nodes.iter().map(|node| node.closes_cycle)), [false, true, false, true]);
        assert_eq!((graph.postorder, graph.nodes[3].call_sites), (vec![2, 1, 3, 0], 3));
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        const LENGTH: usize = 200_000;
        let mut nodes = Vec::from_iter((1..LENGTH as u32).map(|next| Node { callees: vec![next], ..Node::default() }));
        nodes.push(Node { effects: Effects::UNKNOWN, ..Node::default() });
        assert!(CallGraph::new(nodes, LENGTH).nodes[0].effects.can_throw);
    }
}
