//! Builds the vector loops: one that is unrolled, and one that takes a vector at a time.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, InstBuilder, Value, types};

use super::accumulators::Accumulator;
use super::bitmaps::Bitmap;
use super::graph::{Graph, Id, Op};
use super::lanes::Lanes;
use super::model::Counted;
use super::overflow;
use super::prefix::{Join, Prefix, Stepped};
use super::recurrence::{Purpose, Reduction};
use super::vectors::{Group, Shared};
use crate::analysis::linear::Linear;
use crate::edit;
use crate::model::target::Target;

pub(super) struct VectorLoop<'a> {
    pub target: &'a Target,
    pub counted: &'a Counted<'a>,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
}

#[derive(Clone, Copy)]
pub(super) struct Unrolling {
    /// A turn has this many times the fewest groups.
    factor: i64,
    /// The copies of each accumulator, which the groups take in turn.
    ways: usize,
    has_twins: bool,
}

impl Unrolling {
    pub(super) const NONE: Self = Self { factor: 1, ways: 1, has_twins: false };
}

impl VectorLoop<'_> {
    pub(super) fn invariants(&self) -> impl Iterator<Item = (Id, Value)> {
        self.lanes
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Invariant(value) = self.graph[id].op { Some((id, value)) } else { None })
    }

    pub(super) fn bitmaps(&self) -> impl Iterator<Item = (Id, &Bitmap)> {
        self.lanes
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Bit(bitmap) = &self.graph[id].op { Some((id, bitmap)) } else { None })
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = (Id, &Linear, i64)> {
        self.lanes.nodes.iter().filter_map(|&id| match &self.graph[id].op {
            Op::Counter(form, step) => Some((id, form, *step)),
            Op::Bit(bitmap) => Some((id, &bitmap.counter, 1)),
            _ => None,
        })
    }

    /// Appends a turn. `totals` has each accumulator's ways, and then a carry for each delay.
    pub(super) fn turn(
        &self,
        (func, block): (&mut Function, Block),
        shared: &mut Shared,
        accumulators: &[Accumulator],
        (stepped, totals): (&[Value], &[Value]),
        Unrolling { factor, ways, has_twins }: Unrolling,
    ) -> Vec<Value> {
        let first_new = func.dfg.num_insts();
        let (lanes, (pointers, counters)) = (self.lanes, stepped.split_at(self.counted.streams.len()));
        let counters = &self.counters().map(|counter| counter.0).zip(counters.iter().copied()).collect();
        let (totals, carries) = totals.split_at(totals.len() - lanes.delays.len());
        shared.carries = carries.to_vec();
        let (mut totals, srcloc) =
            (totals.to_vec(), shared.srclocs.values().copied().min_by_key(|srcloc| srcloc.bits()).unwrap_or_default());
        let turn_elements = factor * lanes.groups() * lanes.width();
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
                for &id in lanes.idle_loads.iter().chain(lanes.delays.iter().map(|delay| &delay.node)) {
                    group.node(id, group.shared.home(id));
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
        totals.extend(shared.carries.iter().map(|&carry| func.dfg.resolve_aliases(carry)));
        totals
    }

    pub(super) fn apply(&self, prefix: &mut Prefix, unrolling: i64, max_ways: u32) {
        let (counted, least, mut stepped) = (self.counted, self.lanes.turns(), prefix.streams());
        stepped.extend(self.counters().map(|(_, form, step)| (prefix.form(form), step)));
        let mut invariants: HashMap<Id, Value> =
            self.bitmaps().map(|(id, bitmap)| (id, prefix.form(&bitmap.start))).collect();
        let bits = Vec::from_iter(self.bitmaps().map(|(_, bitmap)| prefix.form(&bitmap.counter)));
        let recorded = Vec::from_iter(self.lanes.reductions.iter().map(|reduction| first_recorded(prefix, reduction)));
        let turns = prefix.count(&self.lanes.limits, least, self.lanes.leaves_a_turn.into());
        for bit in bits {
            let at = &mut prefix.at();
            let [zero, mask] =
                [0, unrolling * least - 1].map(|bits| edit::constant(at, at.func.dfg.value_type(bit), bits as u64));
            let within_turn = at.ins().band(bit, mask);
            let is_aligned = at.ins().icmp(IntCC::Equal, within_turn, zero);
            prefix.guard(is_aligned);
        }
        invariants.extend(self.invariants().map(|(id, value)| (id, prefix.value(value))));
        let carries = Vec::from_iter(
            self.lanes.delays.iter().map(|delay| delay.first_carry(prefix, self.graph, self.lanes.narrowest)),
        );
        let mut shared = Shared::new(self, prefix.end_setup());
        shared.invariants = invariants;
        let placed = counted
            .accesses(prefix.func)
            .filter_map(|inst| Some((*counted.places.get(&inst)?, prefix.func.srcloc(inst))));
        shared.srclocs = placed.collect();
        let accumulators =
            Vec::from_iter(self.lanes.reductions.iter().map(|reduction| Accumulator::new(&shared, reduction)));
        let mut carried = Vec::new();
        for accumulator in &accumulators {
            let identity = accumulator.identity(prefix.func, &mut shared);
            carried.push(edit::convert(&mut prefix.at(), accumulator.ty, identity));
        }
        carried.extend(carries);

        if counted.streams.is_empty() {
            stepped.insert(0, (turns, -1));
        }
        let (origin, ways) = (stepped[0], self.ways(prefix.func, &accumulators, unrolling, max_ways));
        let main = Unrolling { factor: unrolling, ways, has_twins: self.lanes.has_twins(unrolling) };
        for unrolling in [main, Unrolling::NONE].into_iter().take(if unrolling > 1 { 2 } else { 1 }) {
            let mask = prefix.at().ins().iconst(types::I64, -(unrolling.factor * least));
            let whole = if unrolling.factor > 1 { prefix.at().ins().band(turns, mask) } else { turns };
            let end = prefix.advance(origin, whole);
            carried = self.repeat(prefix, (&mut shared, &accumulators), (&mut stepped, end), &carried, unrolling);
        }
        let turns = prefix.turns_made(origin, stepped[0].0, turns);
        self.resume(prefix, &accumulators, (&carried, &recorded), turns);
    }

    /// Makes one loop. `carried` has a total for each accumulator, and then a carry for each delay. Only totals that are
    /// still the identity may have several ways.
    fn repeat(
        &self,
        prefix: &mut Prefix,
        (shared, accumulators): (&mut Shared, &[Accumulator]),
        counted: (&mut [Stepped], Value),
        carried: &[Value],
        unrolling: Unrolling,
    ) -> Vec<Value> {
        let ((totals, carries), ways) = (carried.split_at(accumulators.len()), unrolling.ways);
        let mut firsts = Vec::from_iter(totals.iter().flat_map(|&total| std::iter::repeat_n(total, ways)));
        firsts.extend(carries);
        let body = |prefix: &mut Prefix, stepped: &[Value], totals: &[Value]| {
            // With no stream, the first only counts down.
            let stepped = &stepped[usize::from(self.counted.streams.is_empty())..];
            self.turn((prefix.func, prefix.block), shared, accumulators, (stepped, totals), unrolling)
        };
        let join = |at: &mut FuncCursor, lasts: &[Value]| {
            let (totals, carries) = lasts.split_at(ways * accumulators.len());
            let totals =
                accumulators.iter().zip(totals.chunks(ways)).map(|(accumulator, own)| accumulator.join_ways(at, own));
            totals.chain(carries.iter().copied()).collect()
        };
        let (each, join) = (unrolling.factor * self.lanes.turns(), (ways > 1).then_some(&join as &Join));
        prefix.repeat_and_join(counted, each, [&firsts, carried], body, join)
    }

    /// Makes scalars of what the loops have carried, for the original to go on with.
    fn resume(
        &self,
        prefix: &mut Prefix,
        accumulators: &[Accumulator],
        (carried, recorded): (&[Value], &[Option<Value>]),
        turns: Value,
    ) {
        let (lanes, mut results) = (self.lanes, HashMap::new());
        for (position, accumulator) in accumulators.iter().enumerate() {
            let index = accumulator.reduction.index;
            let start = match &lanes.cell {
                Some((cell, _)) if cell.index == index => cell.load(prefix),
                _ => prefix.starts[index],
            };
            let start = match lanes.constant_terms[position] {
                0 => start,
                each => prefix.advance((start, each * lanes.elements), turns),
            };
            let result = finish(prefix, accumulator, [start, carried[position]], recorded[position], turns);
            results.extend(result.map(|result| (index, result)));
        }
        if let Some((cell, held)) = &lanes.cell {
            cell.store(prefix, results[held]);
        }
        for (delay, &carry) in lanes.delays.iter().zip(&carried[accumulators.len()..]) {
            results.insert(delay.index, delay.finish(prefix, self.graph, carry));
        }
        prefix.resume(turns, &results);
    }
}

/// What a position or a choice would record in the first turn.
fn first_recorded(prefix: &mut Prefix, reduction: &Reduction) -> Option<Value> {
    match &reduction.purpose {
        Purpose::Position(position) => Some(prefix.form(&position.recorded.0)),
        Purpose::Choice(choice) => {
            let ty = prefix.func.dfg.value_type(prefix.starts[reduction.index]);
            Some(choice.first(prefix, ty))
        }
        _ => None,
    }
}

/// What the accumulator's parameter is after `turns`, if it says.
fn finish(
    prefix: &mut Prefix,
    accumulator: &Accumulator,
    [start, total]: [Value; 2],
    recorded: Option<Value>,
    turns: Value,
) -> Option<Value> {
    let reduction = accumulator.reduction;
    match &reduction.purpose {
        Purpose::Value => Some(accumulator.finish(&mut prefix.at(), total, start)),
        &Purpose::Magnitude { is_signed } => {
            let magnitude = accumulator.scalar(&mut prefix.at(), total, reduction.ty);
            let has_room = overflow::has_room(&mut prefix.at(), start, magnitude, turns, is_signed);
            prefix.guard(has_room);
            None
        }
        Purpose::Compared(replaces) => {
            let best = accumulator.scalar(&mut prefix.at(), total, reduction.ty);
            Some(replaces.finish(prefix, start, best))
        }
        Purpose::Absence => {
            let at = &mut prefix.at();
            let (found, zero) = (at.ins().vany_true(total), at.ins().iconst(types::I8, 0));
            let is_absent = at.ins().icmp(IntCC::Equal, found, zero);
            prefix.guard(is_absent);
            None
        }
        Purpose::Choice(choice) => {
            let key = accumulator.scalar(&mut prefix.at(), total, reduction.ty);
            Some(choice.decode(prefix, key, [recorded?, start]))
        }
        Purpose::Position(position) => {
            let (key, extreme) =
                (accumulator.scalar(&mut prefix.at(), total, types::I64), prefix.starts[position.extreme]);
            let (improves, distance) = position.decode(&mut prefix.at(), key, extreme);
            let found = prefix.advance((recorded?, position.recorded.1.signum()), distance);
            let at = &mut prefix.at();
            let found = edit::convert(at, at.func.dfg.value_type(start), found);
            Some(at.ins().select(improves, found, start))
        }
    }
}
