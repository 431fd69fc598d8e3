//! What a vector loop costs, and so how often to unroll it and how many accumulators to give it.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, InstBuilder, InstructionData, Opcode, types};
use outrigger_backend::matcher::Matcher;
use outrigger_backend::rules::Rewrite;

use super::accumulators::Accumulator;
use super::lanewise::vector;
use super::long_lanes::PRODUCT_LENGTH;
use super::poll::MAX_UNPOLLED_TURNS;
use super::scalars::integer;
use super::vector_loop::{Unrolling, VectorLoop};
use super::vectors::Shared;
use crate::analysis::loops::MAX_PAIRED_LENGTH;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::model::Cycles;
use crate::model::selection::Backend;

/// Cap the groups of an unrolled turn and their instructions, and the accumulators of all reductions. Two that go together
/// count as one.
const MAX_GROUPS: i64 = 4;
const MAX_UNROLLED: f64 = 48.0;
const MAX_ACCUMULATORS: usize = 8;

/// Leaves room for the loop's own counting.
const MAX_LENGTH: f64 = (MAX_PAIRED_LENGTH - 64) as f64;

/// The most that a core issues, with loads, and the time that some take for the simplest.
const VECTORS_PER_CYCLE: f64 = 6.0;
const MIN_LATENCY: f64 = 2.0;

/// Of one group.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub machine_instructions: f64,
    /// In CLIF, of which `revectorise` takes only so much.
    length: f64,
}

impl VectorLoop<'_> {
    /// How often to unroll a loop whose groups cost so much.
    pub(super) fn unrolling(&self, cost: Cost) -> i64 {
        let together = self.lanes.together;
        let fits = |&factor: &i64| {
            let groups = factor * self.lanes.groups() / together;
            groups <= MAX_GROUPS
                && groups as f64 * cost.machine_instructions <= MAX_UNROLLED
                && (groups * together) as f64 * cost.length <= MAX_LENGTH
                && factor * self.lanes.turns() <= MAX_UNPOLLED_TURNS
        };
        let least = if self.lanes.groups() % together == 0 { 1 } else { together };
        [8, 4, 2].into_iter().find(fits).unwrap_or(least).max(least)
    }

    /// It is found by emitting a turn into a function of its own.
    pub(super) fn cost(&self, func: &Function) -> Cost {
        let mut scratch = Function::new();
        let blocks: [Block; 2] = std::array::from_fn(|_| scratch.dfg.make_block());
        for &block in blocks.iter() {
            scratch.layout.append_block(block);
        }
        let setup = FuncCursor::new(&mut scratch).at_bottom(blocks[0]).ins().jump(blocks[1], &[]);
        let mut shared = Shared::new(self, setup);
        let accumulators =
            Vec::from_iter(self.lanes.reductions.iter().map(|reduction| Accumulator::new(&shared, reduction)));
        let mut input = |ty| scratch.dfg.append_block_param(blocks[0], ty);
        shared.invariants = self.invariants().map(|(id, value)| (id, input(func.dfg.value_type(value)))).collect();
        shared.invariants.extend(self.bitmaps().map(|(id, _)| (id, input(types::I64))));
        let mut input = |ty| scratch.dfg.append_block_param(blocks[1], ty);
        let stepped = self.counted.streams.iter().map(|_| 64).chain(self.counters().map(|(_, form, _)| form.bits));
        let stepped = Vec::from_iter(stepped.map(|bits| input(integer(bits))));
        let carries = self.lanes.delays.iter().map(|delay| vector(shared.home(delay.node)));
        let totals = Vec::from_iter(accumulators.iter().map(|accumulator| accumulator.ty).chain(carries).map(input));
        self.turn((&mut scratch, blocks[1]), &mut shared, &accumulators, (&stepped, &totals), Unrolling::NONE);
        let groups = self.lanes.groups() as f64;
        let machine_instructions = (self.price_of_block(&scratch, blocks[1]) / groups).max(1.0);
        let length = scratch.layout.block_insts(blocks[1]).map(|inst| {
            let (dfg, opcode) = (&scratch.dfg, scratch.dfg.insts[inst].opcode());
            let is_long =
                opcode == Opcode::Imul && dfg.ctrl_typevar(inst) == types::I64X2 && !pattern::reads_widened(dfg, inst);
            if is_long && self.lanes.together > 1 { 1 + PRODUCT_LENGTH } else { 1 }
        });
        Cost { machine_instructions, length: length.sum::<usize>() as f64 / groups }
    }

    /// Without what only feeds an instruction that the backend tier selects.
    fn price_of_block(&self, func: &Function, block: Block) -> f64 {
        let (dfg, uses, mut total, mut taken_in) = (&func.dfg, Uses::compute(func), 0.0, HashMap::new());
        for inst in func.layout.block_insts(block).rev() {
            let is_taken_in = dfg.inst_results(inst).first().is_some_and(|result| taken_in.get(result) == Some(&true));
            let selected = match self.target.backend.filter(|_| !is_taken_in) {
                Some(backend @ Backend::X64(_)) => backend.select(Matcher { func, uses: &uses }, inst),
                _ => None,
            };
            for &operand in dfg.inst_args(inst) {
                *taken_in.entry(operand).or_insert(true) &= is_taken_in || selected.is_some();
            }
            let bits = dfg.ctrl_typevar(inst).lane_bits();
            total += match selected {
                Some((rewrite, sources)) => {
                    taken_in.extend(sources.iter().map(|&source| (source, false)));
                    if rewrite == Rewrite::HighHalves && dfg.value_type(sources[0]).lane_bits() == 32 {
                        5.0
                    } else {
                        1.0
                    }
                }
                None if is_taken_in => 0.0,
                None => self.price(func, dfg.insts[inst], bits),
            };
        }
        total
    }

    fn price(&self, func: &Function, data: InstructionData, bits: u32) -> f64 {
        use Opcode::*;
        let is_x64 = !self.target.machine.adds_pairwise;
        let is_widened = || {
            data.arguments(&func.dfg.value_lists)
                .iter()
                .all(|&value| pattern::opcode(&func.dfg, value).is_some_and(pattern::is_widening))
        };
        match data.opcode() {
            Bitcast | Iconst | Ireduce => 0.0,
            // With the widenings that lead to these, they are one instruction or two.
            IaddPairwise if is_widened() => -1.0,
            IaddPairwise => -4.0,
            Imul if bits == 64 && !is_widened() => 8.0,
            Sshr | Iabs if is_x64 && (bits == 64 || bits == 8) => 4.0,
            Ishl | Ushr if is_x64 && bits == 8 => 2.0,
            Icmp if is_x64 && data.cond_code().is_some_and(|code| code == code.unsigned()) => 2.0,
            Fmin | Fmax if is_x64 => 8.0,
            Popcnt | FcvtToSintSat if is_x64 => 6.0,
            Shuffle if is_x64 && self.lanes.has_fields => 2.0,
            Splat | Bitselect => 2.0,
            _ => 1.0,
        }
    }

    /// How many copies of each accumulator the groups take in turn, in a loop that is unrolled so often.
    pub(super) fn ways(&self, func: &Function, accumulators: &[Accumulator], unrolling: i64, max_ways: u32) -> usize {
        // An accumulator takes a term only when it has done with the last.
        let latencies = accumulators.iter().map(|it| it.latency(self.target));
        let latency = latencies.fold(Cycles::ZERO, Cycles::max).0;
        let (together, useful) = match self.lanes.has_twins(unrolling) {
            // No later pass shortens this loop's chains.
            true => (
                2,
                ((latency.max(MIN_LATENCY) * VECTORS_PER_CYCLE / self.cost(func).machine_instructions).ceil() as usize)
                    .next_power_of_two(),
            ),
            // Two loads start in a cycle.
            false => (1, (2.0 * latency) as usize),
        };
        let groups = (unrolling * self.lanes.groups()) as usize / together;
        let most = groups.min(max_ways as usize).min(MAX_ACCUMULATORS / accumulators.len().max(1));
        together * useful.min(most).max(1)
    }
}
