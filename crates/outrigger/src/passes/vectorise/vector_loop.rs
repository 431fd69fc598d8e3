//! Prices and builds the vector loops: one that is unrolled, and one that takes a vector at a time.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, InstBuilder, InstructionData, Opcode, Value, types};

use super::accumulators::Accumulator;
use super::graph::{Graph, Id, Op};
use super::lanes::Lanes;
use super::model::Counted;
use super::prefix::{Prefix, Stepped, integer};
use super::vectors::{Group, Shared};
use crate::analysis::linear::Linear;
use crate::analysis::pattern;
use crate::edit;
use crate::model::Cycles;
use crate::model::target::Target;

/// Cap the groups of an unrolled turn and their instructions, and the accumulators of all reductions.
const MAX_GROUPS: i64 = 4;
const MAX_UNROLLED: f64 = 48.0;
const MAX_ACCUMULATORS: usize = 8;

pub(super) struct VectorLoop<'a> {
    pub target: &'a Target,
    pub counted: &'a Counted<'a>,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
}

impl VectorLoop<'_> {
    /// The groups in `Lanes::turns` turns of the original.
    pub(super) fn groups(&self) -> i64 {
        self.lanes.turns() * self.lanes.elements / self.lanes.width()
    }

    /// How often to unroll a loop whose groups cost so much.
    pub(super) fn unrolling(&self, cost: f64) -> i64 {
        let fits = |&factor: &i64| {
            factor * self.groups() <= MAX_GROUPS && (factor * self.groups()) as f64 * cost <= MAX_UNROLLED
        };
        [4, 2].into_iter().find(fits).unwrap_or(1)
    }

    /// The machine instructions of one group, found by emitting it into a function of its own.
    pub(super) fn cost(&self, func: &Function) -> f64 {
        let mut scratch = Function::new();
        let blocks: [Block; 2] = std::array::from_fn(|_| scratch.dfg.make_block());
        for &block in blocks.iter() {
            scratch.layout.append_block(block);
        }
        let setup = FuncCursor::new(&mut scratch).at_bottom(blocks[0]).ins().jump(blocks[1], &[]);
        let mut shared = Shared::new(self.target, self.graph, self.lanes, setup);
        let accumulators =
            Vec::from_iter(self.lanes.reductions.iter().map(|reduction| Accumulator::new(&shared, reduction)));
        let mut input = |ty| scratch.dfg.append_block_param(blocks[0], ty);
        shared.invariants = self.invariants().map(|(id, value)| (id, input(func.dfg.value_type(value)))).collect();
        let stepped = self.counted.streams.iter().map(|_| 64).chain(self.counters().map(|(_, form, _)| form.bits));
        let stepped = Vec::from_iter(stepped.map(|bits| input(integer(bits))));
        let totals = Vec::from_iter(accumulators.iter().map(|accumulator| input(accumulator.ty)));
        self.turn((&mut scratch, blocks[1]), &mut shared, &accumulators, (&stepped, &totals), 1);
        scratch
            .layout
            .block_insts(blocks[1])
            .map(|inst| self.price(&scratch, scratch.dfg.insts[inst], scratch.dfg.ctrl_typevar(inst).lane_bits()))
            .sum()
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
            Smin | Smax | Umin | Umax if bits == 64 => 3.0,
            Sshr | Iabs if is_x64 && (bits == 64 || bits == 8) => 4.0,
            Ishl | Ushr if is_x64 && bits == 8 => 2.0,
            Icmp if is_x64 && data.cond_code().is_some_and(|code| code == code.unsigned()) => 2.0,
            Fmin | Fmax if is_x64 => 8.0,
            Splat | Bitselect => 2.0,
            _ => 1.0,
        }
    }

    fn invariants(&self) -> impl Iterator<Item = (Id, Value)> {
        self.lanes
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Invariant(value) = self.graph[id].op { Some((id, value)) } else { None })
    }

    fn counters(&self) -> impl Iterator<Item = (Id, &Linear, i64)> {
        self.lanes.nodes.iter().filter_map(|&id| {
            if let Op::Counter(form, step) = &self.graph[id].op { Some((id, form, *step)) } else { None }
        })
    }

    /// Appends `groups` groups. `totals` has the same number for each accumulator, which the groups take in turn.
    fn turn(
        &self,
        (func, block): (&mut Function, Block),
        shared: &mut Shared,
        accumulators: &[Accumulator],
        (stepped, totals): (&[Value], &[Value]),
        groups: i64,
    ) -> Vec<Value> {
        let (pointers, counters) = stepped.split_at(self.counted.streams.len());
        let counters = &self.counters().map(|counter| counter.0).zip(counters.iter().copied()).collect();
        let (mut totals, srcloc) =
            (totals.to_vec(), shared.srclocs.values().copied().min_by_key(|srcloc| srcloc.bits()).unwrap_or_default());
        let ways = totals.len() / accumulators.len().max(1);
        for index in 0..groups {
            let mut group = Group {
                func,
                shared,
                block,
                srcloc,
                pointers,
                counters,
                first: index * self.lanes.width(),
                made: HashMap::new(),
            };
            for (position, accumulator) in accumulators.iter().enumerate() {
                let total = &mut totals[position * ways + index as usize % ways];
                *total = accumulator.add(&mut group, *total);
            }
            let stores = self.lanes.stores.iter().map(|&(inst, id)| (self.counted.places[&inst], id));
            let stores = Vec::from_iter(stores.map(|(place, id)| (place, group.node(id, 8 * place.bytes))));
            for (place, vectors) in stores {
                group.store(place, &vectors);
            }
        }
        totals
    }

    pub(super) fn apply(&self, prefix: &mut Prefix, unrolling: i64, max_ways: u32) {
        let (counted, least) = (self.counted, self.lanes.turns());
        let forms = counted
            .streams
            .iter()
            .map(|stream| (&stream.start, stream.step))
            .chain(self.counters().map(|(_, form, step)| (form, step)));
        let mut stepped: Vec<Stepped> = forms.map(|(form, step)| (prefix.form(form), step)).collect();
        let turns = prefix.count(&self.lanes.limits, least);
        let invariants = self.invariants().map(|(id, value)| (id, prefix.value(value))).collect();
        let mut shared = Shared::new(self.target, self.graph, self.lanes, prefix.end_setup());
        shared.invariants = invariants;
        shared.srclocs =
            counted.accesses(prefix.func).map(|inst| (counted.places[&inst], prefix.func.srcloc(inst))).collect();
        let accumulators =
            Vec::from_iter(self.lanes.reductions.iter().map(|reduction| Accumulator::new(&shared, reduction)));
        let mut totals = Vec::new();
        for accumulator in &accumulators {
            let identity = accumulator.identity(prefix.func, &mut shared);
            totals.push(edit::convert(&mut prefix.at(), accumulator.ty, identity));
        }
        let origin = stepped[0];
        for factor in [unrolling, 1].into_iter().take(if unrolling > 1 { 2 } else { 1 }) {
            let mask = prefix.at().ins().iconst(types::I64, -(factor * least));
            let whole = if factor > 1 { prefix.at().ins().band(turns, mask) } else { turns };
            let (end, groups) = (prefix.advance(origin, whole), factor * self.groups());
            // Two loads start in a cycle, and an accumulator takes a term only when it has done with the last.
            let latency = accumulators
                .iter()
                .map(|it| self.target.cpu.timing(it.opcode, it.ty).latency)
                .fold(Cycles::ZERO, Cycles::max);
            let ways = [
                (2.0 * latency.0) as usize,
                groups as usize,
                max_ways as usize,
                MAX_ACCUMULATORS / totals.len().max(1),
            ]
            .into_iter()
            .min()
            .unwrap_or(1)
            .max(1);
            // Only the first loop has several, and so all start from the identity.
            let ways = if factor == unrolling { ways } else { 1 };
            let firsts = Vec::from_iter(totals.iter().flat_map(|&total| std::iter::repeat_n(total, ways)));
            let lasts = prefix.repeat((&mut stepped, end), factor * least, &firsts, |prefix, stepped, totals| {
                self.turn((prefix.func, prefix.block), &mut shared, &accumulators, (stepped, totals), groups)
            });
            totals = accumulators
                .iter()
                .zip(lasts.chunks(ways))
                .filter_map(|(accumulator, own)| accumulator.join(&mut prefix.at(), own))
                .collect();
        }
        let results = accumulators.iter().zip(totals).map(|(accumulator, total)| {
            let (index, start) = (accumulator.reduction.index, prefix.starts[accumulator.reduction.index]);
            (index, accumulator.finish(&mut prefix.at(), total, start))
        });
        let results = results.collect();
        prefix.resume(turns, &results);
    }
}
