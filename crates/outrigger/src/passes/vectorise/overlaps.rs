//! The tests under which no store of a vector loop overtakes an access that it overlaps.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, MemFlagsData};

use super::graph::{Graph, Op};
use super::lanes::Lanes;
use super::model::{Counted, Limit, StreamAccess};
use super::refusals::OVERLAPS;
use crate::analysis::linear::Linear;
use crate::model::rules::Refusal;

const MAX_OVERLAP_TESTS: usize = 12;

fn are_apart(a: MemFlagsData, b: MemFlagsData) -> bool {
    a.alias_region().zip(b.alias_region()).is_some_and(|(a, b)| a != b)
}

impl Lanes {
    /// The vector loop does the loads of the groups that go together before their stores, and keeps those in order.
    pub(super) fn keep_order(
        &mut self,
        func: &Function,
        counted: &Counted,
        graph: &Graph,
        accesses: &[(Inst, StreamAccess)],
    ) -> Result<(), Refusal> {
        let loads = self
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Load(place) = graph[id].op { Some((place, true)) } else { None });
        let (mut others, mut tests) = (Vec::from_iter(loads), Vec::new());
        let stride = |place: StreamAccess| counted.streams[place.stream].step.abs();
        // Where an access starts from, in the direction of the loop.
        let front = |place: StreamAccess| match self.direction {
            _ if self.is_parted(counted, place) => counted.streams[place.stream].start.clone(),
            1 => counted.start_of(place),
            _ => counted.start_of(place).offset(stride(place)).times(-1),
        };
        for store in self.stores.iter().map(|store| counted.places[&store.0]) {
            let is_apart = |flags: MemFlagsData| are_apart(store.flags, flags);
            if !counted.bitmaps.values().all(|bitmap| is_apart(bitmap.flags)) {
                return Err(OVERLAPS);
            }
            for &(other, is_load) in &others {
                let are_parted = [store, other].map(|place| self.is_parted(counted, place));
                if is_apart(other.flags) || (are_parted[0] && store.stream == other.stream) {
                    continue;
                }
                if self.is_opposed(counted, other) {
                    return Err(OVERLAPS);
                }
                let (stored, accessed) = (front(store), front(other));
                let (known_distance, ahead) = (stored.distance_from(&accessed), stored.plus(-1, &accessed));
                if store.bytes != other.bytes || are_parted.contains(&true) {
                    if known_distance == Some(0) {
                        return Err(OVERLAPS);
                    }
                    // Neither may reach where the other starts.
                    for (gap, place) in [(ahead.times(-1), store), (ahead, other)] {
                        tests.push(Limit { first: None, distance: Some((gap, stride(place).unsigned_abs())) });
                    }
                    continue;
                }
                let bytes = self.together * self.turns() * stride(store);
                let may_be_behind = is_load && self.loads_first(func, accesses, other, store);
                let nearest = if may_be_behind { 1 } else { 1 - bytes };
                let (from_nearest, unsafe_span) = (ahead.offset(-nearest), bytes - nearest);
                match known_distance.map(|distance| distance.wrapping_sub(nearest)) {
                    Some(distance) if (0..unsafe_span).contains(&distance) => return Err(OVERLAPS),
                    Some(_) => {}
                    None => {
                        let sides = [from_nearest, Linear::constant(unsafe_span, 64)];
                        tests.push(Limit { first: Some((IntCC::UnsignedGreaterThanOrEqual, sides)), distance: None });
                    }
                }
            }
            others.push((store, false));
        }
        if let Some((cell, _)) = &self.cell {
            for (index, stream) in counted.streams.iter().enumerate() {
                if accesses.iter().any(|(_, place)| place.stream == index && !are_apart(place.flags, cell.flags)) {
                    tests.push(cell.limit(stream));
                }
            }
        }
        let mut distinct = Vec::new();
        for test in tests {
            if !distinct.contains(&test) {
                distinct.push(test);
            }
            if distinct.len() > MAX_OVERLAP_TESTS {
                return Err(OVERLAPS);
            }
        }
        self.limits.extend(distinct);
        Ok(())
    }

    /// Whether the original stores no element before it has loaded that one and all before it.
    fn loads_first(
        &self,
        func: &Function,
        accesses: &[(Inst, StreamAccess)],
        load: StreamAccess,
        store: StreamAccess,
    ) -> bool {
        let element = |first: StreamAccess, (inst, place): (Inst, StreamAccess), stores: bool| {
            let is_alike = StreamAccess { offset: first.offset, ..place } == first
                && func.dfg.insts[inst].opcode().can_store() == stores;
            Some((place.offset - first.offset).div_euclid(first.bytes.into()))
                .filter(|element| is_alike && (0..self.elements).contains(element))
                .map(|element| if self.direction > 0 { element } else { self.elements - 1 - element })
        };
        let mut highest_stored = -1;
        accesses.iter().all(|&access| {
            highest_stored = element(store, access, true).map_or(highest_stored, |stored| stored.max(highest_stored));
            element(load, access, false).is_none_or(|loaded| loaded > highest_stored)
        })
    }
}
