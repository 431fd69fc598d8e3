//! Removes hot moves from a finished allocation, by exchanging two registers throughout a Kempe chain.
//!
//! ```text
//! loop: rdi = ...; rbx = ...                  loop: rbx = ...; rdi = ...
//!       r10 = rbx; rbx = rdi; rdi = r10
//! ```
//!
//! The scan chooses a register knowing only what came before. This sees both ends of each move.

mod segments;

use regalloc2::{Allocation, Edit, Function};

use self::segments::{Graph, Node};
use crate::api::{Allocated, Analyses};
use crate::moves::{Move, Place};
use crate::program::NONE;
use crate::registers::{Reg, bit, physical};
use crate::table::Table;

/// A function is left alone unless its moves on edges run this often in a call.
const MIN_EDGE_MOVES: f32 = 16.0;

/// A move is tried if it runs at least this share of the times that the hottest does.
const MIN_SHARE: f32 = 1.0 / 64.0;

/// Cap the segments that are looked at: for each one of the function, and for one chain.
const STEPS_PER_SEGMENT: usize = 16;
const MAX_CHAIN_STEPS: usize = 1 << 14;

/// One exchange can make way for another.
const ROUNDS: usize = 2;

pub(crate) fn is_worthwhile(analyses: Analyses, edges: &[Move]) -> bool {
    let blocks = &analyses.program.blocks;
    let copies = edges.iter().filter(|one| matches!((one.from, one.to), (Place::Register(_), Place::Register(_))));
    let frequency = |one: &Move| blocks[blocks.partition_point(|block| block.insts.end <= one.inst)].frequency;
    copies.map(frequency).sum::<f32>() >= MIN_EDGE_MOVES
}

pub(crate) fn run(code: &impl Function, analyses: Analyses, allocated: &mut Allocated) {
    let graph = Graph::build(code, analyses, allocated);
    let hottest = graph.moves.iter().map(|one| one.frequency).fold(0.0, f32::max);
    let mut hot = Table::from_iter(graph.moves.iter().copied().filter(|one| one.frequency >= MIN_SHARE * hottest));
    hot.sort_by(|a, b| b.frequency.total_cmp(&a.frequency));
    let steps = MAX_CHAIN_STEPS + STEPS_PER_SEGMENT * graph.segments.len();
    let mut search = Search {
        in_chain: Table::filled(NONE, graph.segments.len()),
        graph,
        chain: Table::default(),
        number: 0,
        steps,
    };
    for _ in 0..ROUNDS {
        let mut has_changed = false;
        for one in hot.iter() {
            let [from, to] = one.ends.map(|segment| search.graph.node(segment));
            if search.graph.colours[from as usize] != search.graph.colours[to as usize] {
                has_changed |= search.exchange(to, from) || search.exchange(from, to);
            }
        }
        if !has_changed {
            break;
        }
    }
    rewrite(&search.graph, allocated);
}

struct Search {
    graph: Graph,
    chain: Table<Node>,
    /// By node, the number of the last chain that it was in.
    in_chain: Table<u32>,
    number: u32,
    steps: usize,
}

impl Search {
    /// Gives `node` the register of `partner`, if that is possible and fewer moves then run.
    fn exchange(&mut self, node: Node, partner: Node) -> bool {
        let pair = [node, partner].map(|own| self.graph.colours[own as usize]);
        if self.find_chain(node, partner, pair).is_none() || self.gain(pair) <= 0.0 {
            return false;
        }
        for &member in self.chain.iter() {
            self.graph.colours[member as usize] ^= pair[0] ^ pair[1];
        }
        true
    }

    /// The nodes that must exchange the two registers if `first` does.
    fn find_chain(&mut self, first: Node, partner: Node, [a, b]: [Reg; 2]) -> Option<()> {
        let (graph, least_steps) = (&self.graph, self.steps.saturating_sub(MAX_CHAIN_STEPS));
        self.number += 1;
        self.chain.clear();
        self.chain.push(first);
        self.in_chain[first as usize] = self.number;
        let mut next = 0;
        while let Some(&node) = self.chain.get(next) {
            next += 1;
            let wanted = graph.colours[node as usize] ^ a ^ b;
            if graph.forbidden[node as usize] & bit(wanted) != 0 {
                return None;
            }
            for segment in graph.segments_of(node) {
                let neighbours = graph.in_block(segment.block);
                self.steps = self.steps.checked_sub(neighbours.len()).filter(|&left| left >= least_steps)?;
                for other in neighbours.iter().filter(|other| other.overlaps(segment)) {
                    if graph.colours[other.node as usize] != wanted || self.in_chain[other.node as usize] == self.number
                    {
                        continue;
                    } else if other.node == partner {
                        return None;
                    }
                    self.in_chain[other.node as usize] = self.number;
                    self.chain.push(other.node);
                }
            }
        }
        Some(())
    }

    /// How many fewer moves would run after the chain's exchange.
    fn gain(&self, [a, b]: [Reg; 2]) -> f32 {
        let (graph, mut gain) = (&self.graph, 0.0);
        for &node in self.chain.iter() {
            let old = graph.colours[node as usize];
            for (other, frequency) in graph.partners(node).filter(|own| self.in_chain[own.0 as usize] != self.number) {
                let theirs = graph.colours[other as usize];
                if theirs == old {
                    gain -= frequency;
                } else if theirs == old ^ a ^ b {
                    gain += frequency;
                }
            }
        }
        gain
    }
}

fn rewrite(graph: &Graph, allocated: &mut Allocated) {
    let recolour = |place: &mut Allocation, segment: u32| {
        if segment != NONE {
            *place = Allocation::reg(physical(graph.colours[graph.node(segment) as usize]));
        }
    };
    for (place, &segment) in allocated.output.allocs.iter_mut().zip(graph.of_operands.iter()) {
        recolour(place, segment);
    }
    for ((_, place), &segment) in allocated.claims.iter_mut().zip(graph.of_claims.iter()) {
        recolour(place, segment);
    }
    for ((_, Edit::Move { from, to }), ends) in allocated.output.edits.iter_mut().zip(graph.of_edits.iter()) {
        recolour(from, ends[0]);
        recolour(to, ends[1]);
    }
    allocated.output.edits.retain(|(_, Edit::Move { from, to })| from != to);
}
