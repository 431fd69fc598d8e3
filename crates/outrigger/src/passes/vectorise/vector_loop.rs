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
use super::prefix::{Join, Prefix};
use super::recurrence::Purpose;
use super::vectors::{Group, Shared, bits_for};
use crate::analysis::linear::Linear;
use crate::edit;
use crate::model::target::Target;

pub(super) struct VectorLoop<'a> {
    pub target: &'a Target,
    pub counted: &'a Counted<'a>,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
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

    /// Appends `factor` times the fewest groups. `totals` has the same number for each accumulator, which the groups take
    /// in turn, and then a carry for each delay.
    pub(super) fn turn(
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
        let (totals, carries) = totals.split_at(totals.len() - lanes.delays.len());
        shared.carries = carries.to_vec();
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
        let recorded = self.lanes.reductions.iter().map(|reduction| match &reduction.purpose {
            Purpose::Position(position) => Some(prefix.form(&position.recorded.0)),
            Purpose::Choice(choice) => {
                let ty = prefix.func.dfg.value_type(prefix.starts[reduction.index]);
                Some(choice.first(prefix, ty))
            }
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
        let mut carries = Vec::from_iter(self.lanes.delays.iter().map(|delay| {
            delay.first_carry(prefix, self.graph, bits_for(self.graph[delay.node].range).max(self.lanes.narrowest))
        }));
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

        // With no stream to step, it counts down.
        let counts = usize::from(counted.streams.is_empty());
        stepped.splice(..0, std::iter::repeat_n((turns, -1), counts));
        let origin = stepped[0];
        for factor in [unrolling, 1].into_iter().take(if unrolling > 1 { 2 } else { 1 }) {
            let mask = prefix.at().ins().iconst(types::I64, -(factor * least));
            let whole = if factor > 1 { prefix.at().ins().band(turns, mask) } else { turns };
            let end = prefix.advance(origin, whole);
            // Only the first loop has several, and so all start from the identity.
            let ways = if factor == unrolling { self.ways(prefix.func, &accumulators, factor, max_ways) } else { 1 };
            let has_twins = factor == unrolling && self.lanes.has_twins(factor);
            let firsts = Vec::from_iter(
                totals.iter().flat_map(|&total| std::iter::repeat_n(total, ways)).chain(carries.iter().copied()),
            );
            totals.append(&mut carries);
            let body = |prefix: &mut Prefix, stepped: &[Value], totals: &[Value]| {
                self.turn(
                    (prefix.func, prefix.block),
                    &mut shared,
                    &accumulators,
                    (&stepped[counts..], totals),
                    (factor, has_twins),
                )
            };
            let join = |at: &mut FuncCursor, lasts: &[Value]| {
                let (sums, carries) = lasts.split_at(ways * accumulators.len());
                let sums =
                    accumulators.iter().zip(sums.chunks(ways)).map(|(accumulator, own)| accumulator.join_ways(at, own));
                sums.chain(carries.iter().copied()).collect()
            };
            let join = (ways > 1).then_some(&join as &Join);
            totals = prefix.repeat_and_join((&mut stepped, end), factor * least, [&firsts, &totals], body, join);
            carries = totals.split_off(accumulators.len());
        }
        let turns = prefix.turns_made(origin, stepped[0].0, turns);
        let (mut results, mut starts) = (HashMap::new(), prefix.starts.clone());
        starts.extend(
            self.lanes.cell.as_ref().filter(|(cell, held)| *held == cell.index).map(|(cell, _)| cell.load(prefix)),
        );
        for (reduction, &each) in self.lanes.reductions.iter().zip(&self.lanes.constant_terms).filter(|own| *own.1 != 0)
        {
            starts[reduction.index] = prefix.advance((starts[reduction.index], each * self.lanes.elements), turns);
        }
        for ((accumulator, total), recorded) in accumulators.iter().zip(totals).zip(recorded) {
            results.extend(
                finish(prefix, accumulator, [starts[accumulator.reduction.index], total], recorded, turns)
                    .map(|value| (accumulator.reduction.index, value)),
            );
        }
        if let Some((cell, held)) = &self.lanes.cell {
            cell.store(prefix, results[held]);
        }
        for (delay, carry) in self.lanes.delays.iter().zip(carries) {
            results.insert(delay.index, delay.finish(prefix, self.graph, carry));
        }
        prefix.resume(turns, &results);
    }
}

/// What the accumulator's parameter is after `turns`, if it says. `recorded` is what a position or a choice would
/// record in the first turn.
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
            let guard = prefix.go_on_if(has_room);
            prefix.guards.push(guard);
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
