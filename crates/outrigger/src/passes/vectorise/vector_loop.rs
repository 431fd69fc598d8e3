//! Prices and builds the vector loops: one that is unrolled, and one that takes a vector at a time.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, InstBuilder, InstructionData, Opcode, Value, types};
use outrigger_backend::matcher::Matcher;
use outrigger_backend::rules::Rewrite;

use super::accumulators::Accumulator;
use super::bitmaps::Bitmap;
use super::graph::{Graph, Id, Op};
use super::lanes::Lanes;
use super::model::Counted;
use super::overflow;
use super::poll::MAX_UNPOLLED_TURNS;
use super::prefix::{Join, Prefix};
use super::recurrence::Purpose;
use super::scalars::integer;
use super::vectors::{Group, Shared};
use crate::analysis::linear::Linear;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::model::Cycles;
use crate::model::selection::Backend;
use crate::model::target::Target;

/// Cap the groups of an unrolled turn and their instructions, and the accumulators of all reductions. Two that go together
/// count as one.
const MAX_GROUPS: i64 = 4;
const MAX_UNROLLED: f64 = 48.0;
const MAX_ACCUMULATORS: usize = 8;

/// The most that a core issues, with loads, and the time that some take for the simplest.
const VECTORS_PER_CYCLE: f64 = 6.0;
const MIN_LATENCY: f64 = 2.0;

pub(super) struct VectorLoop<'a> {
    pub target: &'a Target,
    pub counted: &'a Counted<'a>,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
}

impl VectorLoop<'_> {
    /// How often to unroll a loop whose groups cost so much.
    pub(super) fn unrolling(&self, cost: f64) -> i64 {
        let together = self.lanes.together;
        let fits = |&factor: &i64| {
            let groups = factor * self.lanes.groups() / together;
            groups <= MAX_GROUPS
                && groups as f64 * cost <= MAX_UNROLLED
                && factor * self.lanes.turns() <= MAX_UNPOLLED_TURNS
        };
        let least = if self.lanes.groups() % together == 0 { 1 } else { together };
        [8, 4, 2].into_iter().find(fits).unwrap_or(least).max(least)
    }

    /// The machine instructions of one group, found by emitting it into a function of its own.
    pub(super) fn cost(&self, func: &Function) -> f64 {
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
        let totals = Vec::from_iter(accumulators.iter().map(|accumulator| input(accumulator.ty)));
        self.turn((&mut scratch, blocks[1]), &mut shared, &accumulators, (&stepped, &totals), (1, false));
        self.price_of_block(&scratch, blocks[1]) / self.lanes.groups() as f64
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

    fn invariants(&self) -> impl Iterator<Item = (Id, Value)> {
        self.lanes
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Invariant(value) = self.graph[id].op { Some((id, value)) } else { None })
    }

    fn bitmaps(&self) -> impl Iterator<Item = (Id, &Bitmap)> {
        self.lanes
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Bit(bitmap) = &self.graph[id].op { Some((id, bitmap)) } else { None })
    }

    fn counters(&self) -> impl Iterator<Item = (Id, &Linear, i64)> {
        self.lanes.nodes.iter().filter_map(|&id| match &self.graph[id].op {
            Op::Counter(form, step) => Some((id, form, *step)),
            Op::Bit(bitmap) => Some((id, &bitmap.counter, 1)),
            _ => None,
        })
    }

    /// Appends `factor` times the fewest groups. `totals` has the same number for each accumulator, which the groups take
    /// in turn.
    fn turn(
        &self,
        (func, block): (&mut Function, Block),
        shared: &mut Shared,
        accumulators: &[Accumulator],
        (stepped, totals): (&[Value], &[Value]),
        (factor, has_twins): (i64, bool),
    ) -> Vec<Value> {
        let first_new = func.dfg.num_insts();
        let (lanes, (pointers, counters)) = (self.lanes, stepped.split_at(self.counted.streams.len()));
        let counters = &self.counters().map(|counter| counter.0).zip(counters.iter().copied()).collect();
        let (mut totals, srcloc) =
            (totals.to_vec(), shared.srclocs.values().copied().min_by_key(|srcloc| srcloc.bits()).unwrap_or_default());
        let (ways, turn_elements) =
            (totals.len() / accumulators.len().max(1), factor * self.lanes.groups() * lanes.width());
        let lowest = if lanes.direction > 0 { 0 } else { lanes.elements - turn_elements };
        let indices = Vec::from_iter(0..factor * self.lanes.groups());
        let mut batches = Vec::from_iter(indices.chunks(lanes.together as usize));
        if lanes.direction < 0 {
            batches.reverse();
        }
        for batch in batches {
            let mut stores = Vec::new();
            for &index in batch {
                let (first, (made, structures)) = (lowest + index * lanes.width(), Default::default());
                let twin = has_twins.then_some(index % 2);
                let mut group = Group {
                    func,
                    shared,
                    block,
                    srcloc,
                    pointers,
                    counters,
                    first,
                    twin,
                    turn_elements,
                    structures,
                    made,
                };
                for (position, accumulator) in accumulators.iter().enumerate() {
                    let total = &mut totals[position * ways + index as usize % ways];
                    *total = accumulator.add(&mut group, *total);
                }
                for &load in &lanes.idle_loads {
                    group.node(load, group.shared.home(load));
                }
                let results = lanes.stores.iter().map(|&(inst, id)| (self.counted.places[&inst], id));
                let results = Vec::from_iter(results.map(|(place, id)| (place, group.node(id, 8 * place.bytes))));
                stores.extend(group.stores(&results));
            }
            // Those of one array are neighbours, and the arrays keep their order.
            let firsts = Vec::from_iter(stores.iter().map(|store| store.0));
            stores.sort_by_key(|store| firsts.iter().position(|&place| place == store.0));
            for (place, offset, data) in stores {
                let mut at = FuncCursor::new(func)
                    .at_bottom(block)
                    .with_srcloc(shared.srclocs.get(&place).copied().unwrap_or(srcloc));
                at.ins().store(place.flags, data, pointers[place.stream], offset);
            }
        }
        shared.hoist_invariants(func, block, first_new);
        totals
    }

    /// How many copies of each accumulator the groups take in turn, in a loop that is unrolled so often.
    fn ways(&self, func: &Function, accumulators: &[Accumulator], unrolling: i64, max_ways: u32) -> usize {
        // An accumulator takes a term only when it has done with the last.
        let latencies = accumulators.iter().map(|it| it.latency(self.target));
        let latency = latencies.fold(Cycles::ZERO, Cycles::max).0;
        let (together, useful) = match self.lanes.has_twins(unrolling) {
            // No later pass shortens this loop's chains.
            true => (
                2,
                ((latency.max(MIN_LATENCY) * VECTORS_PER_CYCLE / self.cost(func)).ceil() as usize).next_power_of_two(),
            ),
            // Two loads start in a cycle.
            false => (1, (2.0 * latency) as usize),
        };
        let groups = (unrolling * self.lanes.groups()) as usize / together;
        let most = groups.min(max_ways as usize).min(MAX_ACCUMULATORS / accumulators.len().max(1));
        together * useful.min(most).max(1)
    }

    pub(super) fn apply(&self, prefix: &mut Prefix, unrolling: i64, max_ways: u32) {
        let (counted, least, mut stepped) = (self.counted, self.lanes.turns(), prefix.streams());
        stepped.extend(self.counters().map(|(_, form, step)| (prefix.form(form), step)));
        let mut invariants: HashMap<Id, Value> =
            self.bitmaps().map(|(id, bitmap)| (id, prefix.form(&bitmap.start))).collect();
        let bits = Vec::from_iter(self.bitmaps().map(|(_, bitmap)| prefix.form(&bitmap.counter)));
        let recorded = self.lanes.reductions.iter().map(|reduction| match &reduction.purpose {
            Purpose::Position(position) => Some(prefix.form(&position.recorded.0)),
            _ => None,
        });
        let recorded = Vec::from_iter(recorded);
        let turns = prefix.count(&self.lanes.limits, least, self.lanes.leaves_a_turn.into());
        for bit in bits {
            let at = &mut prefix.at();
            let [zero, mask] =
                [0, unrolling * least - 1].map(|bits| edit::constant(at, at.func.dfg.value_type(bit), bits as u64));
            let within_turn = at.ins().band(bit, mask);
            let is_aligned = at.ins().icmp(IntCC::Equal, within_turn, zero);
            let guard = prefix.go_on_if(is_aligned);
            prefix.guards.push(guard);
        }
        invariants.extend(self.invariants().map(|(id, value)| (id, prefix.value(value))));
        let mut shared = Shared::new(self, prefix.end_setup());
        shared.invariants = invariants;
        let placed = counted
            .accesses(prefix.func)
            .filter_map(|inst| Some((*counted.places.get(&inst)?, prefix.func.srcloc(inst))));
        shared.srclocs = placed.collect();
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
            let end = prefix.advance(origin, whole);
            // Only the first loop has several, and so all start from the identity.
            let ways = if factor == unrolling { self.ways(prefix.func, &accumulators, factor, max_ways) } else { 1 };
            let has_twins = factor == unrolling && self.lanes.has_twins(factor);
            let firsts = Vec::from_iter(totals.iter().flat_map(|&total| std::iter::repeat_n(total, ways)));
            let body = |prefix: &mut Prefix, stepped: &[Value], totals: &[Value]| {
                self.turn(
                    (prefix.func, prefix.block),
                    &mut shared,
                    &accumulators,
                    (stepped, totals),
                    (factor, has_twins),
                )
            };
            let join = |at: &mut FuncCursor, lasts: &[Value]| {
                accumulators
                    .iter()
                    .zip(lasts.chunks(ways))
                    .map(|(accumulator, own)| accumulator.join_ways(at, own))
                    .collect()
            };
            let join = (ways > 1).then_some(&join as &Join);
            totals = prefix.repeat_and_join((&mut stepped, end), factor * least, [&firsts, &totals], body, join);
        }
        let turns = prefix.turns_made(origin, stepped[0].0, turns);
        let mut results = HashMap::new();
        for ((accumulator, total), recorded) in accumulators.iter().zip(totals).zip(recorded) {
            results.extend(
                finish(prefix, accumulator, total, recorded, turns).map(|value| (accumulator.reduction.index, value)),
            );
        }
        prefix.resume(turns, &results);
    }
}

/// What the accumulator's parameter is after `turns`, if it says. `recorded` is a position's counter in the first turn.
fn finish(
    prefix: &mut Prefix,
    accumulator: &Accumulator,
    total: Value,
    recorded: Option<Value>,
    turns: Value,
) -> Option<Value> {
    let (reduction, start) = (accumulator.reduction, prefix.starts[accumulator.reduction.index]);
    match &reduction.purpose {
        Purpose::Value => Some(accumulator.finish(&mut prefix.at(), total, start)),
        &Purpose::Magnitude { is_signed } => {
            let magnitude = accumulator.scalar(&mut prefix.at(), total, reduction.ty);
            let has_room = overflow::has_room(&mut prefix.at(), start, magnitude, turns, is_signed);
            let guard = prefix.go_on_if(has_room);
            prefix.guards.push(guard);
            None
        }
        Purpose::Position(position) => {
            let (key, extreme) =
                (accumulator.scalar(&mut prefix.at(), total, types::I64), prefix.starts[position.extreme]);
            let (improves, turn) = position.decode(&mut prefix.at(), key, extreme);
            let found = prefix.advance((recorded?, position.recorded.1), turn);
            let at = &mut prefix.at();
            let found = edit::convert(at, at.func.dfg.value_type(start), found);
            Some(at.ins().select(improves, found, start))
        }
    }
}
