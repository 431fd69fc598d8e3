//! How often each block and each edge runs for one call: from a profile, or estimated after Ball and Larus, and Wu and Larus.

use std::cell::LazyCell;
use std::ops::Range;

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, InstructionData, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;

use super::flow::Flow;
use super::incoming::Incoming;
use super::index::{Index, Kinds};
use super::induction::trip_count;
use super::measured::Measured;
use super::pattern;

// An edge's weight is the product of those that apply to it. An ordinary edge has 1.
const TO_COLD_CODE: f32 = 1e-4;
const TO_A_HANDLER: f32 = 1e-3;
const OUT_OF_A_LOOP: f32 = 1.0 / 12.0;
const TO_A_CALL: f32 = 0.2;
const ON_EQUALITY: f32 = 0.4;
const TO_A_DEFAULT: f32 = 0.25;

/// Caps the turns that a loop is taken to make, and the levels of a nest that are solved exactly.
const MAX_TURNS: f32 = 64.0;
const MAX_LEVELS: u32 = 5;

/// The estimate counts as this many runs beside those of a profile, so that no edge is impossible.
const PRIOR_RUNS: f32 = 0.25;

pub(super) const CALLS: Kinds = Kinds::any(&[Opcode::Call, Opcode::CallIndirect]);

#[derive(Default)]
pub(crate) struct Frequencies {
    blocks: SecondaryMap<Block, (f32, Range<u32>)>,
    /// Each block's edges in its branch's order, with how likely each is.
    edges: Vec<(Block, f32)>,
}

/// The blocks that are marked cold, or that can only reach those and traps.
pub(crate) fn cold_blocks(func: &Function, flow: &Flow) -> EntitySet<Block> {
    let mut cold = EntitySet::with_capacity(func.dfg.num_blocks());
    for &block in flow.domtree.cfg_postorder() {
        let last = func.layout.last_inst(block).expect("a block ends in a terminator");
        let edges = pattern::edges(&func.dfg, last);
        let is_doomed = match edges {
            [] => func.dfg.insts[last].opcode() == Opcode::Trap,
            _ => edges.iter().all(|edge| cold.contains(edge.block(&func.dfg.value_lists))),
        };
        if func.layout.is_cold(block) || is_doomed {
            cold.insert(block);
        }
    }
    // A function that never returns, such as one that ends by calling `exit`, still has work to do.
    if func.layout.entry_block().is_some_and(|entry| cold.contains(entry)) {
        cold.clear();
        cold.extend(func.layout.blocks().filter(|&block| func.layout.is_cold(block)));
    }
    cold
}

/// The weight of the edge on which `condition` is as `holds` says.
fn by_condition(dfg: &DataFlowGraph, condition: Value, holds: bool) -> f32 {
    // A test for zero goes either way as often.
    let compared =
        pattern::comparison(dfg, condition).filter(|&(_, [_, right])| pattern::unsigned(dfg, right) != Some(0));
    if compared.is_some_and(|(code, _)| code == if holds { IntCC::Equal } else { IntCC::NotEqual }) {
        ON_EQUALITY
    } else {
        1.0
    }
}

fn normalise(edges: &mut [(Block, f32)]) {
    let total: f32 = edges.iter().map(|edge| edge.1).sum();
    for edge in edges.iter_mut() {
        edge.1 /= total;
    }
}

/// A table's gaps all go to one place, which is no likelier for that. `counts` is all zeros before and after.
fn share_among_duplicates(edges: &mut [(Block, f32)], counts: &mut SecondaryMap<Block, f32>) {
    for edge in edges.iter() {
        counts[edge.0] += 1.0;
    }
    for edge in edges.iter_mut() {
        edge.1 /= counts[edge.0];
    }
    for edge in edges.iter() {
        counts[edge.0] = 0.0;
    }
}

impl Frequencies {
    pub(crate) fn estimate(
        func: &Function,
        flow: &Flow,
        index: &Index,
        cold: &EntitySet<Block>,
        measured: &Measured,
    ) -> Self {
        let (dfg, loops) = (&func.dfg, &flow.loops);
        let mut this = Self { blocks: SecondaryMap::with_capacity(dfg.num_blocks()), edges: Vec::new() };
        let incoming = LazyCell::new(|| Incoming::compute(func));
        let mut leaving = SecondaryMap::<Loop, f32>::with_default(OUT_OF_A_LOOP);
        for each in loops.loops() {
            if let Some(count) = trip_count(func, flow, &incoming, each) {
                leaving[each] = 1.0 / (count as f32 - 1.0).clamp(0.1, MAX_TURNS);
            }
        }
        let (mut anchors, mut duplicates) = (Vec::new(), SecondaryMap::new());
        for &block in flow.domtree.cfg_postorder() {
            let (branch, start) =
                (func.layout.last_inst(block).expect("a block ends in a terminator"), this.edges.len());
            let (edges, home, level) =
                (pattern::edges(dfg, branch), loops.innermost_loop(block), loops.loop_level(block).level());
            for (position, target) in edges.iter().map(|edge| edge.block(&dfg.value_lists)).enumerate() {
                let by_branch = match dfg.insts[branch] {
                    InstructionData::Brif { arg, .. } => by_condition(dfg, arg, position == 0),
                    InstructionData::BranchTable { .. } if position == 0 => TO_A_DEFAULT,
                    data if data.exception_table().is_some() && position + 1 < edges.len() => TO_A_HANDLER,
                    _ => 1.0,
                };
                let is_exit = loops.innermost_loop(target) != home && loops.loop_level(target).level() <= level;
                let calls = || index.blocks[target].kinds.meets(&CALLS) && flow.cfg.pred_iter(target).nth(1).is_none();
                let weight = match home {
                    _ if edges.len() == 1 => 1.0,
                    _ if cold.contains(target) => TO_COLD_CODE,
                    Some(home) if is_exit => leaving[home] * by_branch,
                    _ if calls() => TO_A_CALL * by_branch,
                    _ => by_branch,
                };
                this.edges.push((target, weight));
            }
            let own = &mut this.edges[start..];
            if own.len() > 2 {
                share_among_duplicates(own, &mut duplicates);
            }
            normalise(own);
            if let Some(counts) = measured.edges(func, branch) {
                // For a table it counts as much as all the runs: another input takes an interpreter to other handlers.
                let prior = PRIOR_RUNS + if own.len() > 2 { counts.iter().sum() } else { 0.0 };
                for (edge, count) in own.iter_mut().zip(counts) {
                    edge.1 = count + prior * edge.1;
                }
                normalise(own);
            }
            if let Some(frequency) = measured.frequency(branch) {
                anchors.push((block, frequency));
            }
            this.blocks[block].1 = start as u32..this.edges.len() as u32;
        }
        this.propagate(flow, anchors);
        this
    }

    /// Each sweep measures what share of a header's runs come back to it, and so settles one more level of a nest. Where a
    /// profile gives frequencies as `anchors`, the blocks between them only add up what enters them.
    fn propagate(&mut self, flow: &Flow, anchors: Vec<(Block, f32)>) {
        #[derive(Clone, Default)]
        struct State {
            position: u32,
            anchor: Option<f32>,
            /// For each entry.
            turns: f32,
            /// Forwards and backwards, and backwards in the sweep before.
            entered: [f32; 2],
            came_back: f32,
        }
        let order = || flow.domtree.cfg_rpo().copied();
        let levels = flow.loops.loops().map(|each| flow.loops.loop_level(flow.loops.loop_header(each)).level());
        let mut state = SecondaryMap::<Block, State>::with_capacity(self.blocks.capacity());
        for (block, position) in order().zip(0..) {
            state[block] = State { position, turns: 1.0, ..State::default() };
        }
        for &(block, frequency) in anchors.iter() {
            state[block].anchor = Some(frequency);
        }
        let is_measured = anchors.len() > 1;
        for _ in 0..=(levels.max().unwrap_or(0) as u32).clamp(is_measured.into(), MAX_LEVELS) {
            for entry in order().take(1) {
                state[entry].entered[0] = 1.0;
            }
            for block in order() {
                let State { position, anchor, turns, entered: [entered, _], came_back } = state[block];
                let estimate = if is_measured { entered + came_back } else { entered * turns };
                let frequency = anchor.unwrap_or(estimate).clamp(1e-9, 1e9);
                self.blocks[block].0 = frequency;
                for &(target, likelihood) in self.edges(block) {
                    let other = &mut state[target];
                    other.entered[usize::from(other.position <= position)] += frequency * likelihood;
                }
            }
            for block in order() {
                let State { turns, entered, came_back, .. } = &mut state[block];
                *came_back = std::mem::take(entered)[1];
                *turns = 1.0 / (1.0 - *came_back / self.blocks[block].0).max(1.0 / MAX_TURNS);
            }
        }
    }

    pub(crate) fn of(&self, block: Block) -> f32 {
        self.blocks[block].0
    }

    /// Where each edge of `block` goes, and how likely it is.
    pub(crate) fn edges(&self, block: Block) -> &[(Block, f32)] {
        let range = &self.blocks[block].1;
        &self.edges[range.start as usize..range.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;

    use super::*;

    #[test]
    fn a_nest_multiplies_and_what_enters_it_leaves() {
        let text = "function %f(i32, i32) {
            block0(v0: i32, v1: i32):
                v2 = iconst.i32 0
                jump block1(v2)
            block1(v3: i32):
                jump block2
            block2:
                v4 = icmp slt v0, v1
                brif v4, block2, block3
            block3:
                brif v0, block4, block6
            block4:
                v5 = iconst.i32 1
                v6 = iadd v3, v5
                v7 = iconst.i32 5
                v8 = icmp ult v6, v7
                brif v8, block1(v6), block5
            block5:
                return
            block6:
                trap user1
            }";
        let func = cranelift_reader::parse_functions(text).unwrap().remove(0);
        let flow = Flow::compute(&func);
        let frequencies =
            Frequencies::estimate(&func, &flow, &Index::default(), &cold_blocks(&func, &flow), &Measured::default());
        let rounded = (0..7).map(|block| frequencies.of(Block::new(block)).round());
        assert_eq!(Vec::from_iter(rounded), [1.0, 5.0, 65.0, 5.0, 5.0, 1.0, 0.0]);
    }
}
