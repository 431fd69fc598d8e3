//! Loads and stores through pointers that overlap, trap or cannot, spelt as JITs and as Wasmtime spell them.

use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{
    AliasRegion, AliasRegionData, AtomicRmwOp, Endianness, InstBuilder, MemFlagsData, Opcode, StackSlot, StackSlotData,
    StackSlotKind, TrapCode, Type, Value,
};
use cranelift_frontend::FunctionBuilder;

use super::writer::{SCALARS, VECTORS, Writer};
use super::{Choices, REACH, RESULTS};

const SLOT_BYTES: i32 = 128;

pub(super) struct Pointers {
    pub memory: Value,
    /// These may point outside the memory, at each other, and at what the safe pointer does.
    wild: [Value; 2],
    index: Value,
    slot: Option<StackSlot>,
    /// For everything but the results, and for the results.
    pub regions: [Option<AliasRegion>; 2],
    published: usize,
}

impl Pointers {
    pub(super) fn new(builder: &mut FunctionBuilder, params: &[Value], choices: &mut Choices) -> Self {
        let with_regions = choices.one_in(2);
        let slot = choices.one_in(5).then(|| {
            let data = StackSlotData::new(StackSlotKind::ExplicitSlot, SLOT_BYTES as u32, 4);
            let slot = builder.create_sized_stack_slot(data);
            let address = builder.ins().stack_addr(I64, slot, 0);
            for offset in (0..SLOT_BYTES).step_by(8) {
                builder.ins().store(MemFlagsData::trusted(), params[4], address, offset);
            }
            slot
        });
        let regions = [(0, "heap"), (1, "results")].map(|(user_id, name)| {
            with_regions
                .then(|| builder.func.dfg.alias_regions.insert(AliasRegionData { user_id, description: name.into() }))
        });
        let wild = [params[1], params[2]].map(|offset| builder.ins().iadd(params[0], offset));
        Self { memory: params[0], wild, index: params[3], slot, regions, published: 0 }
    }
}

/// A place to access a few neighbouring bytes at.
#[derive(Clone, Copy)]
pub(super) struct Place {
    kind: PlaceKind,
    offset: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum PlaceKind {
    Safe,
    Slot(StackSlot),
    Wild(usize),
    /// `memory + uextend(index) + offset`.
    Heap,
    /// `memory + uextend(index + offset)`, where the sum may wrap.
    WrappingHeap,
}

impl Writer<'_, '_, '_> {
    pub(super) fn place(&mut self, may_trap: bool) -> Place {
        use PlaceKind::*;
        let kinds =
            [Safe, Safe, self.pointers.slot.map_or(Safe, Slot), Wild(0), Wild(0), Wild(1), Heap, Heap, WrappingHeap];
        let kind = self.choices.pick(&kinds[..if may_trap { kinds.len() } else { 3 }]);
        let far = if !matches!(kind, Slot(_)) && self.choices.one_in(8) { 600 } else { 0 };
        Place { kind, offset: far + self.choices.pick(&[0, 0, 8, 16, 1, 4, 7, 24]) }
    }

    /// The flags, the pointer and the offset of an access `distance` bytes into `place`.
    pub(super) fn locate(&mut self, place: Place, distance: usize) -> (MemFlagsData, Value, i32) {
        let mut offset = place.offset + distance as i32;
        let mut flags = MemFlagsData::new().with_alias_region(self.pointers.regions[0]);
        let pointer = match place.kind {
            PlaceKind::Safe => {
                offset += REACH as i32;
                self.pointers.memory
            }
            PlaceKind::Slot(slot) => self.builder.ins().stack_addr(I64, slot, 0),
            PlaceKind::Wild(which) => self.pointers.wild[which],
            PlaceKind::Heap | PlaceKind::WrappingHeap => {
                let mut index = self.pointers.index;
                if place.kind == PlaceKind::WrappingHeap {
                    let step = self.constant(I32, std::mem::take(&mut offset) as u64);
                    index = self.binary(Opcode::Iadd, index, step);
                }
                flags.set_endianness(Endianness::Little);
                let index = self.resize(I64, index);
                self.binary(Opcode::Iadd, self.pointers.memory, index)
            }
        };
        if matches!(place.kind, PlaceKind::Safe | PlaceKind::Slot(_)) {
            flags.set_notrap();
        } else if self.choices.one_in(16) {
            flags = flags.with_trap_code(Some(TrapCode::unwrap_user(self.choices.pick(&[9, 10]))));
        }
        if self.choices.one_in(2) {
            let offset = self.constant(I64, offset as u64);
            return (flags, self.binary(Opcode::Iadd, pointer, offset), 0);
        }
        (flags, pointer, offset)
    }

    pub(super) fn load(&mut self, ty: Type, place: Place, distance: usize) -> Value {
        let (flags, pointer, offset) = self.locate(place, distance);
        let as_wasm_does = ty.is_vector() && self.choices.one_in(2);
        let loaded = self.builder.ins().load(if as_wasm_does { I8X16 } else { ty }, flags, pointer, offset);
        self.cast(ty, loaded)
    }

    /// Loads `bytes` bytes and extends them to `ty`, with zeros unless `signed`.
    pub(super) fn load_extended(
        &mut self,
        ty: Type,
        bytes: usize,
        signed: bool,
        place: Place,
        distance: usize,
    ) -> Value {
        if bytes == ty.bytes() as usize || (!signed && self.choices.one_in(3)) {
            let loaded = self.load(Type::int_with_byte_size(bytes as u16).expect("a power of two"), place, distance);
            return self.resize(ty, loaded);
        }
        let (flags, pointer, offset) = self.locate(place, distance);
        let at = self.builder.ins();
        match (bytes, signed) {
            (1, false) => at.uload8(ty, flags, pointer, offset),
            (1, true) => at.sload8(ty, flags, pointer, offset),
            (2, false) => at.uload16(ty, flags, pointer, offset),
            (2, true) => at.sload16(ty, flags, pointer, offset),
            (_, false) => at.uload32(flags, pointer, offset),
            (_, true) => at.sload32(flags, pointer, offset),
        }
    }

    /// Stores each pair as an inlined routine does, through a pointer that is summed in 32 bits, and loads them back
    /// as its caller does. The frame may lie so that the sums wrap, and the loads trap.
    pub(super) fn through_a_frame(&mut self, pairs: &[[Value; 2]]) -> Vec<[Value; 2]> {
        let (below, index) = (self.choices.pick(&[0, 0, 16, 48]), self.pointers.index);
        let at = |this: &mut Self, step: i64| {
            let step = this.constant(I32, (step - below) as u64);
            let index = this.binary(Opcode::Iadd, index, step);
            let index = this.resize(I64, index);
            this.binary(Opcode::Iadd, this.pointers.memory, index)
        };
        let flags = MemFlagsData::new().with_alias_region(self.pointers.regions[0]).with_endianness(Endianness::Little);
        let mut slots: Vec<usize> =
            (0..pairs.len()).map(|slot| if self.choices.one_in(6) { 0 } else { 16 * slot }).collect();
        self.choices.permute(&mut slots);
        for (&[low, high], &slot) in pairs.iter().zip(&slots) {
            let slot = self.roughly(slot);
            let pointer = at(self, slot as i64);
            let mut halves = [(high, 8), (low, 0)];
            self.choices.permute(&mut halves);
            halves.into_iter().for_each(|(half, offset)| _ = self.builder.ins().store(flags, half, pointer, offset));
            if self.choices.one_in(8) {
                self.obstacle();
            }
        }
        let frame = at(self, 0);
        slots
            .into_iter()
            .map(|slot| [0, 8].map(|half| self.builder.ins().load(I64, flags, frame, slot as i32 + half)))
            .collect()
    }

    /// Whole registers, loaded from neighbouring places or stored to them, which aarch64 can do in pairs.
    pub(super) fn neighbours(&mut self) {
        let (ty, place) = (self.choices.pick(&[I32, I64, F32, F64, I32X4]), self.place(true));
        let mut distances: Vec<usize> =
            (0..2 + self.choices.below(4)).map(|index| index * ty.bytes() as usize).collect();
        self.choices.permute(&mut distances);
        let mut loaded = Vec::new();
        let stored: Vec<Value> = distances.iter().map(|_| self.value(ty)).collect();
        // Loading first shows a linear memory to be writable.
        let (loads, stores) = self.choices.pick(&[(true, false), (false, true), (true, true)]);
        for (is_load, is_due) in [(true, loads), (false, stores)] {
            for (&distance, &value) in distances.iter().zip(&stored).filter(|_| is_due) {
                match is_load {
                    true => loaded.push(self.load(ty, place, distance)),
                    false => self.store(value, ty.bytes() as usize, place, distance),
                }
                if self.choices.one_in(10) {
                    self.obstacle();
                }
            }
        }
        for value in loaded {
            self.publish(value);
        }
    }

    /// Stores the low `bytes` bytes of `value`.
    pub(super) fn store(&mut self, value: Value, bytes: usize, place: Place, distance: usize) {
        let (flags, pointer, offset) = self.locate(place, distance);
        let ty = self.type_of(value);
        match bytes {
            _ if bytes == ty.bytes() as usize => self.builder.ins().store(flags, value, pointer, offset),
            _ if ty == I128 || self.choices.one_in(3) => {
                let piece = self.resize(Type::int_with_byte_size(bytes as u16).expect("a power of two"), value);
                self.builder.ins().store(flags, piece, pointer, offset)
            }
            1 => self.builder.ins().istore8(flags, value, pointer, offset),
            2 => self.builder.ins().istore16(flags, value, pointer, offset),
            _ => self.builder.ins().istore32(flags, value, pointer, offset),
        };
    }

    pub(super) fn plain_load(&mut self, ty: Type) -> Value {
        let may_trap = self.choices.one_in(6);
        let (place, distance) = (self.place(may_trap), self.choices.below(9) * ty.bytes().min(8) as usize);
        self.load(ty, place, distance)
    }

    pub(super) fn plain_store(&mut self) {
        let (ty, place, distance) = (self.any_type(), self.place(true), self.choices.below(16));
        let value = self.value(ty);
        self.store(value, ty.bytes() as usize, place, distance);
    }

    /// An aligned word among the bytes that the other accesses use.
    pub(super) fn shared_address(&mut self) -> Value {
        let offset = REACH + 8 * self.choices.below(4);
        let offset = self.constant(I64, offset as u64);
        self.binary(Opcode::Iadd, self.pointers.memory, offset)
    }

    pub(super) fn atomic_operation(&mut self) {
        let (address, operand) = (self.shared_address(), self.value(I64));
        let flags = MemFlagsData::trusted().with_alias_region(self.pointers.regions[0]);
        match self.choices.below(3) {
            0 => _ = self.builder.ins().fence(),
            1 => _ = self.builder.ins().atomic_store(flags, operand, address),
            _ => self.values.push(self.builder.ins().atomic_rmw(I64, flags, AtomicRmwOp::Add, address, operand)),
        }
    }

    /// Stores a value where the oracle will compare it.
    pub(super) fn publish(&mut self, value: Value) {
        let flags = MemFlagsData::new().with_notrap().with_alias_region(self.pointers.regions[1]);
        let offset = RESULTS.start + self.pointers.published % RESULTS.len();
        self.pointers.published += 16;
        self.builder.ins().store(flags, value, self.pointers.memory, offset as i32);
    }

    /// Reads the results' memory, this many words past what has been published.
    pub(super) fn published_word(&mut self, index: usize) -> Value {
        let flags = MemFlagsData::new().with_notrap().with_alias_region(self.pointers.regions[1]);
        let offset = RESULTS.start + (self.pointers.published + 8 * index) % RESULTS.len();
        self.builder.ins().load(I64, flags, self.pointers.memory, offset as i32)
    }

    pub(super) fn publish_slot(&mut self) {
        let Some(slot) = self.pointers.slot else { return };
        for distance in (0..SLOT_BYTES as usize).step_by(16) {
            let bytes = self.load(I8X16, Place { kind: PlaceKind::Slot(slot), offset: 0 }, distance);
            self.publish(bytes);
        }
    }

    /// Now and then puts an obstacle in the way, and now and then gives a number that is slightly wrong.
    pub(super) fn roughly(&mut self, right: usize) -> usize {
        if self.choices.one_in(12) {
            self.obstacle();
        }
        if self.choices.one_in(40) { right + self.choices.pick(&[1, 8]) } else { right }
    }

    /// A scalar put together from narrower loads in either byte order, or a vector from loads of its lanes.
    pub(super) fn assembled_load(&mut self) -> Value {
        let place = self.place(true);
        if self.choices.one_in(4) {
            let ty = self.choices.pick(&VECTORS);
            return self.loaded_lanes(ty, place);
        }
        if self.choices.one_in(8) {
            let word = self.value(I32);
            return self.byte_swap_as_clang_does(word);
        }
        let ty = self.choices.pick(&SCALARS[1..]);
        let size = self.choices.pick(&[1, 1, 2, 4]).min(ty.bytes() as usize / 2);
        let count = (ty.bytes() as usize / size).min(self.choices.pick(&[8, 8, 4, 3, 2]));
        let (big_endian, join) =
            (self.choices.one_in(2), self.choices.pick(&[Opcode::Bor, Opcode::Bor, Opcode::Iadd, Opcode::Bxor]));
        let mut pieces: Vec<usize> = (0..count).collect();
        self.choices.permute(&mut pieces);
        let mut whole = self.choices.one_in(8).then(|| self.value(ty));
        for piece in pieces {
            let (distance, signed) = (self.roughly(piece * size), self.choices.one_in(24));
            let loaded = self.load_extended(ty, size, signed, place, distance);
            if self.choices.one_in(24) {
                self.values.push(loaded);
            }
            let amount = self.roughly(8 * size * if big_endian { count - 1 - piece } else { piece });
            let placed = if amount == 0 { loaded } else { self.shift(Opcode::Ishl, loaded, amount) };
            whole = Some(whole.map_or(placed, |whole| self.either_order(join, whole, placed)));
        }
        let whole = whole.expect("there are at least two pieces");
        if ty == I32 && self.choices.one_in(4) { self.byte_swap_as_clang_does(whole) } else { whole }
    }

    pub(super) fn loaded_lanes(&mut self, ty: Type, place: Place) -> Value {
        let mut lanes: Vec<usize> = (0..ty.lane_count() as usize).collect();
        self.choices.permute(&mut lanes);
        lanes.into_iter().fold(self.value(ty), |vector, lane| {
            let distance = self.roughly(lane * ty.lane_type().bytes() as usize);
            let scalar = self.load(ty.lane_type(), place, distance);
            self.builder.ins().insertlane(vector, scalar, lane as u8)
        })
    }

    fn byte_swap_as_clang_does(&mut self, word: Value) -> Value {
        let mask = self.choices.pick(&[0x00ff_00ff, 0x00ff_00ff, 0x00ff_00fe, 0xff00_ff00]);
        let mask = self.constant(I32, mask);
        let even = self.binary(Opcode::Band, word, mask);
        let even = self.shift(Opcode::Rotr, even, 8);
        let odd = self.shift(Opcode::Rotr, word, 24);
        let odd = self.binary(Opcode::Band, odd, mask);
        self.either_order(Opcode::Bor, even, odd)
    }

    /// Neighbouring stores of constants, of one value's pieces or lanes, of loaded neighbours, or of anything.
    pub(super) fn store_run(&mut self) {
        let (place, source_place) = (self.place(true), self.place(true));
        let (kind, size) = (self.choices.below(6), self.choices.pick(&[1, 1, 2, 4, 8]));
        let piece_type = Type::int_with_byte_size(size as u16).expect("a power of two");
        let whole_type = match kind {
            2 => self.choices.pick(&[I64, I64, I32, I128]),
            _ => piece_type.by(16 / size as u32).expect("a vector of 16 bytes"),
        };
        let whole_type = if whole_type.bytes() as usize <= size { I128 } else { whole_type };
        let count = (whole_type.bytes() as usize / size).min(self.choices.pick(&[16, 8, 4, 3, 2]));
        let (whole, big_endian) = (self.value(whole_type), self.choices.one_in(2));
        let mut pieces: Vec<usize> = (0..count).collect();
        self.choices.permute(&mut pieces);
        let copied: Vec<Value> = (0..if kind == 4 { count } else { 0 })
            .map(|piece| self.load(piece_type, source_place, piece * size))
            .collect();
        if self.choices.one_in(3) {
            // An earlier store shows that the run's last byte can be written.
            let value = self.value(piece_type);
            self.store(value, size, place, count * size);
        }
        for piece in pieces {
            let position = if big_endian { count - 1 - piece } else { piece };
            let value = match kind {
                0 => self.constant(piece_type, 0),
                1 => {
                    let (ty, bits) = (self.choices.pick(&[piece_type, I64]), self.choices.bits());
                    self.constant(ty, bits)
                }
                2 => {
                    let (opcode, amount) =
                        (self.choices.pick(&[Opcode::Ushr, Opcode::Sshr]), self.roughly(8 * size * position));
                    if amount == 0 { whole } else { self.shift(opcode, whole, amount) }
                }
                3 => self.builder.ins().extractlane(whole, position as u8),
                4 => copied[piece],
                _ if self.choices.one_in(2) => self.load(piece_type, source_place, piece * size),
                _ => self.value(piece_type),
            };
            let distance = self.roughly(piece * size);
            self.store(value, size, place, distance);
        }
    }
}
