//! A group's loads and stores.

use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value, types};

use super::graph::{Id, Op};
use super::model::StreamAccess;
use super::vectors::{Group, Shared, Vectors};
use super::{fields, filters, lanewise};
use crate::edit;
use crate::model::shuffle;

impl Group<'_, '_> {
    /// Gives the address of each vector that holds some of these results, and that vector.
    pub(super) fn stores(&mut self, results: &[(StreamAccess, Vectors)]) -> Vec<(StreamAccess, i32, Value)> {
        let (counted, lanes, mut stores) = (self.shared.counted, self.shared.lanes, Vec::new());
        for (place, vectors) in results {
            if !lanes.is_parted(counted, *place) {
                stores.extend(
                    vectors.iter().enumerate().map(|(index, &data)| (*place, self.offset(*place, 16 * index), data)),
                );
            } else if place.offset == 0 {
                let mut own = Vec::from_iter(results.iter().filter(|other| other.0.stream == place.stream));
                own.sort_by_key(|field| field.0.offset);
                for index in 0..vectors.len() * own.len() {
                    let parts = Vec::from_iter(own.iter().map(|field| field.1[index / own.len()]));
                    let data = fields::join(&mut self.at(), &parts, index % own.len(), place.bytes as usize);
                    stores.push((*place, self.offset(*place, 16 * index), data));
                }
            }
        }
        stores
    }

    /// From the stream's pointer.
    fn offset(&self, place: StreamAccess, further: usize) -> i32 {
        let stride = self.shared.counted.streams[place.stream].step.abs() / self.shared.lanes.elements;
        let Shared { counted, lanes, .. } = *self.shared;
        let lowest = if lanes.is_opposed(counted, place) { 1 - self.first - lanes.width() } else { self.first };
        (place.offset + lowest * stride) as i32 + further as i32
    }

    fn address(&mut self, place: StreamAccess, further: usize) -> (Value, i32) {
        self.srcloc = self.shared.srclocs.get(&place).copied().unwrap_or(self.srcloc);
        (self.pointers[place.stream], self.offset(place, further))
    }

    pub(super) fn load(&mut self, place: StreamAccess, ty: Type, count: usize) -> Vectors {
        let load = |this: &mut Self, place: StreamAccess, ty: Type, index: usize| {
            let (pointer, offset) = this.address(place, 16 * index);
            this.at().ins().load(ty, place.flags, pointer, offset)
        };
        let (counted, size) = (self.shared.counted, place.bytes as usize);
        if self.shared.lanes.is_opposed(counted, place) {
            let reversed = (0..count).rev().map(|index| {
                let loaded = load(self, place, types::I8X16, index);
                lanewise::shuffled(&mut self.at(), [loaded; 2], shuffle::lanes(size, |lane| 16 / size - 1 - lane), ty)
            });
            return reversed.collect();
        } else if !self.shared.lanes.is_parted(counted, place) {
            return (0..count).map(|index| load(self, place, ty, index)).collect();
        }
        let per_structure = (counted.streams[place.stream].step / self.shared.lanes.elements) as usize / size;
        if !self.structures.contains_key(&place.stream) {
            let whole = (0..count * per_structure)
                .map(|index| load(self, StreamAccess { offset: 0, ..place }, types::I8X16, index));
            let whole = whole.collect();
            self.structures.insert(place.stream, whole);
        }
        let (whole, at) = (self.structures[&place.stream].clone(), &mut self.at());
        let parts = whole.chunks(per_structure).map(|own| {
            let field = fields::part(at, own, place.offset as usize / size, size);
            edit::convert(at, ty, field)
        });
        parts.collect()
    }

    pub(super) fn filtered_load(&mut self, place: StreamAccess, filter: Id) -> Vectors {
        let (Shared { target, setup, spare, .. }, func) = (&mut *self.shared, &mut *self.func);
        let (target, spare) =
            (*target, *spare.get_or_insert_with(|| filters::spare(&mut edit::cursor(func, *setup, *setup))));
        let mut vectors = Vectors::new();
        for mask in self.node(filter, 8 * place.bytes) {
            let (pointer, offset) = self.address(place, 16 * vectors.len());
            vectors.push(filters::load(&mut self.at(), target, (place.flags, pointer, offset), mask, spare));
        }
        vectors
    }

    /// The access, if x64 can load the node straight into lanes of `bits`.
    pub(super) fn extensible_load(&self, id: Id, bits: u32) -> Option<StreamAccess> {
        let Shared { counted, graph, lanes, target, .. } = *self.shared;
        let Op::Load(place) = graph[graph.bare(id, bits / 2)].op else { return None };
        let doubles = 16 * place.bytes == bits && self.shared.home(id) == bits / 2;
        let is_in_order = !lanes.is_parted(counted, place) && !lanes.is_opposed(counted, place);
        (target.machine.has_memory_operands && doubles && is_in_order).then_some(place)
    }

    /// Extends eight bytes at a time. Twins take these in turns, so that each two loads can become one.
    pub(super) fn extending_loads(&mut self, place: StreamAccess, is_signed: bool) -> Vectors {
        use Opcode::*;
        let opcode = [[Uload8x8, Uload16x4, Uload32x2], [Sload8x8, Sload16x4, Sload32x2]][usize::from(is_signed)]
            [place.bytes.ilog2() as usize];
        let count = (16 * place.bytes / self.shared.lanes.narrowest) as i32;
        let loads = (0..count).map(|index| {
            let position = self.twin.map_or(index, |twin| 2 * index + twin as i32 * (1 - count));
            let (pointer, offset) = self.address(place, 0);
            let flags = self.func.dfg.mem_flags.insert(place.flags).expect("a function has room for its flags");
            let at = &mut self.at();
            let (load, dfg) = at.ins().Load(opcode, types::I64, flags, (offset + 8 * position).into(), pointer);
            dfg.first_result(load)
        });
        loads.collect()
    }
}
