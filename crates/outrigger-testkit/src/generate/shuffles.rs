//! Trees of everything that moves bytes within and between vectors.

use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};

use super::writer::{VECTORS, Writer};

/// Every mask without a parameter that either backend lowers to one instruction, and some of each that has one.
pub fn special_masks() -> Vec<[u8; 16]> {
    let lanes = |size: usize, lane: &dyn Fn(usize) -> usize| {
        std::array::from_fn(|byte| (lane(byte / size) * size + byte % size) as u8)
    };
    let mut masks: Vec<[u8; 16]> = Vec::new();
    for size in [1, 2, 4, 8] {
        let count = 16 / size;
        for half in 0..2 {
            masks.push(lanes(size, &|lane| lane / 2 + half * count / 2 + lane % 2 * count)); // zip, punpck
            masks.push(lanes(size, &|lane| 2 * lane + half)); // uzp
            masks.push(lanes(size, &|lane| lane / 2 * 2 + half + lane % 2 * count)); // trn
            masks.push(lanes(size, &|_| half * (count - 1))); // dup
        }
        masks.extend(
            [2, 4, 8]
                .into_iter()
                .filter(|&group| group > size)
                .map(|group| lanes(size, &|lane| lane ^ (group / size - 1))),
        ); // rev
    }
    masks.extend((0..=16).map(|shift| lanes(1, &|byte| byte + shift))); // ext, palignr
    let dwords = [[3, 2, 1, 0], [1, 2, 3, 0], [6, 7, 4, 4], [0, 2, 5, 7], [7, 4, 2, 1]]; // pshufd, shufps
    masks.extend(dwords.map(|picks| lanes(4, &|lane| picks[lane])));
    let words = [
        [3, 1, 0, 0, 4, 5, 6, 7], // pshuflw
        [10, 11, 9, 8, 12, 13, 14, 15],
        [0, 1, 2, 3, 7, 4, 6, 5], // pshufhw
        [8, 9, 10, 11, 13, 13, 12, 15],
        [0, 9, 2, 11, 4, 13, 6, 15], // pblendw
        [8, 9, 2, 3, 4, 5, 14, 7],
    ];
    masks.extend(words.map(|picks| lanes(2, &|lane| picks[lane])));
    masks.sort_unstable();
    masks.dedup();
    masks
}

impl Writer<'_, '_, '_> {
    pub(super) fn shuffle_tree(&mut self) -> Value {
        let mut nodes: Vec<Value> = (0..1 + self.choices.below(4)).map(|_| self.value(I8X16)).collect();
        for _ in 0..1 + self.choices.below(10) {
            let recent = nodes[nodes.len() - 1];
            let (a, b) =
                (if self.choices.one_in(4) { self.choices.pick(&nodes) } else { recent }, self.choices.pick(&nodes));
            let node = self.byte_movement(a, b);
            nodes.push(self.cast(I8X16, node));
            if self.choices.one_in(10) {
                self.values.push(node);
            }
        }
        let ty = self.choices.pick(&VECTORS);
        let root = self.cast(ty, nodes[nodes.len() - 1]);
        // Most of these read only some of the root's bytes.
        match self.choices.below(8) {
            5 => self.any_lane(root),
            6 if ty != I64X2 => {
                let widening = self.choices.pick(&[Opcode::SwidenLow, Opcode::SwidenHigh]);
                self.unary(widening, root)
            }
            7 => {
                let (opcode, other) = (self.associative_operation(ty), self.value(ty));
                let combined = self.binary(opcode, root, other);
                self.any_lane(combined)
            }
            _ => root,
        }
    }

    fn any_lane(&mut self, vector: Value) -> Value {
        let lane = self.choices.below(self.type_of(vector).lane_count() as usize);
        self.builder.ins().extractlane(vector, lane as u8)
    }

    pub(super) fn shuffle(&mut self, a: Value, b: Value, mask: [u8; 16]) -> Value {
        let (a, b) = (self.cast(I8X16, a), self.cast(I8X16, b));
        let mask = self.builder.func.dfg.immediates.push(mask[..].into());
        self.builder.ins().shuffle(a, b, mask)
    }

    /// Each lane of a loaded vector fills a vector, as in a product of matrices. Or a loaded scalar does.
    pub(super) fn broadcast_lanes(&mut self) -> Value {
        let (ty, place) = (self.choices.pick(&[I32X4, I32X4, I64X2, I16X8, I8X16]), self.place(true));
        let (size, is_whole) = (ty.lane_bits() as usize / 8, !self.choices.one_in(3));
        let (whole, mut sum) = (is_whole.then(|| self.load(ty, place, 0)), self.value(ty));
        let mut offsets = Vec::from_iter((0..16).step_by(size).take(4).filter(|_| !self.choices.one_in(8)));
        self.choices.permute(&mut offsets);
        for offset in offsets {
            let filled = match whole {
                Some(whole) => self.shuffle(whole, whole, std::array::from_fn(|byte| (offset + byte % size) as u8)),
                None => {
                    let lane = self.load(ty.lane_type(), place, offset);
                    self.builder.ins().splat(ty, lane)
                }
            };
            if self.choices.one_in(8) {
                self.obstacle();
            }
            let (filled, other) = (self.cast(ty, filled), self.choices.one_in(4).then(|| self.value(ty)));
            let term = other.map_or(filled, |other| self.binary(Opcode::Isub, filled, other));
            let opcode = self.choices.pick(&[Opcode::Iadd, Opcode::Isub]);
            sum = self.binary(opcode, term, sum);
            if self.choices.one_in(8) {
                self.publish(filled);
            }
        }
        sum
    }

    pub(super) fn widened_halves(&mut self) -> Value {
        use Opcode::*;
        let (ty, place) = (self.choices.pick(&[I8X16, I16X8, I32X4]), self.place(true));
        let whole = self.load(ty, place, 0);
        let [first, second] =
            self.choices.pick(&[[SwidenLow, SwidenHigh], [SwidenHigh, UwidenLow], [SwidenHigh, UwidenHigh]]);
        let first = self.unary(first, whole);
        if self.choices.one_in(3) {
            self.publish(first);
        } else if self.choices.one_in(4) {
            self.obstacle();
        }
        let second = self.unary(second, whole);
        self.binary(Isub, first, second)
    }

    fn mask(&mut self) -> [u8; 16] {
        if self.choices.one_in(2) {
            return self.choices.pick(&special_masks());
        }
        let size = self.choices.pick(&[4, 8, 2, 1]);
        let lanes = self.choices.pick(&[32, 16]) / size;
        let picks: Vec<usize> = (0..16 / size).map(|_| self.choices.below(lanes)).collect();
        std::array::from_fn(|byte| (picks[byte / size] * size + byte % size) as u8)
    }

    /// Wasm's spelling of `pmulhw`, now and then with a widening, a constant or a mask that makes it something else.
    fn high_products(&mut self, a: Value, b: Value) -> Value {
        let (a, b, by_constant) = (self.cast(I16X8, a), self.cast(I16X8, b), self.choices.one_in(2));
        let [low, high] = [Opcode::SwidenLow, Opcode::SwidenHigh].map(|widening| {
            let other_widening = if self.choices.one_in(10) {
                self.choices.pick(&[Opcode::UwidenLow, Opcode::SwidenHigh])
            } else {
                widening
            };
            let lanes =
                [(); 4].map(|()| i32::from(self.choices.bits() as i16) * if self.choices.one_in(40) { 3 } else { 1 });
            let factor = if by_constant {
                self.vector_constant(I32X4, lanes.map(i32::to_le_bytes).as_flattened())
            } else {
                self.unary(other_widening, b)
            };
            let narrow = self.choices.pick(&[I16X8, I16X8, I16X8, I16X8, I8X16]);
            let a = self.cast(narrow, a);
            let widened = self.unary(widening, a);
            let widened = self.cast(I8X16, widened);
            let widened = self.cast(I32X4, widened);
            self.either_order(Opcode::Imul, widened, factor)
        });
        let half = if self.choices.one_in(8) { 0 } else { 2 };
        self.shuffle(low, high, std::array::from_fn(|byte| (byte / 2 * 4 + half + byte % 2) as u8))
    }

    fn byte_movement(&mut self, bytes: Value, other_bytes: Value) -> Value {
        let ty = self.choices.pick(&VECTORS);
        let (a, b) = (self.cast(ty, bytes), self.cast(ty, other_bytes));
        let lane_bits = ty.lane_bits() as usize;
        let scalar = |writer: &mut Self| {
            if writer.choices.one_in(3) { writer.value(ty.lane_type()) } else { writer.any_lane(b) }
        };
        match self.choices.below(20) {
            7 => self.high_products(bytes, other_bytes),
            8 => {
                // Indices of 16 and up give zero, though `pshufb` alone would not for those below 128.
                let mask = self.mask().map(|index| if index < 28 { index } else { index.wrapping_mul(5) });
                let mask = self.vector_constant(I8X16, &mask);
                self.builder.ins().swizzle(bytes, mask)
            }
            9 => {
                let scalar = scalar(self);
                self.builder.ins().splat(ty, scalar)
            }
            10 | 11 => (0..1 + self.choices.below(4)).fold(a, |vector, _| {
                let (scalar, lane) = (scalar(self), self.choices.below(ty.lane_count() as usize));
                self.builder.ins().insertlane(vector, scalar, lane as u8)
            }),
            12 if lane_bits >= 32 => {
                let scalar = scalar(self);
                self.builder.ins().scalar_to_vector(ty, scalar)
            }
            13 if ty != I64X2 => {
                let widening = self.choices.pick(&[Opcode::UwidenLow, Opcode::UwidenHigh, Opcode::SwidenLow]);
                self.unary(widening, a)
            }
            14 => {
                let mask = self.mask().map(|index| [0xff, 0][usize::from(index / 16)] ^ u8::from(index == 31));
                let mask = self.vector_constant(ty, &mask);
                match self.choices.pick(&[Opcode::Band, Opcode::Bor, Opcode::Bitselect]) {
                    Opcode::Bitselect => self.builder.ins().bitselect(mask, a, b),
                    opcode => self.either_order(opcode, a, mask),
                }
            }
            15 => {
                let (opcode, amount) =
                    (self.choices.pick(&[Opcode::Ishl, Opcode::Ushr, Opcode::Sshr]), 4 * self.choices.below(20));
                self.shift(opcode, a, amount)
            }
            16 => {
                let amount = 8 * self.choices.below(lane_bits / 8);
                let low = self.choices.pick(&[a, a, b]);
                let (high, low) =
                    (self.shift(Opcode::Ishl, a, amount), self.shift(Opcode::Ushr, low, lane_bits - amount));
                let join = self.choices.pick(&[Opcode::Bor, Opcode::Bxor, Opcode::Iadd]);
                self.either_order(join, high, low)
            }
            17..=19 => {
                let (opcode, mask) = (self.associative_operation(ty), self.mask());
                let [a, b] = [a, b].map(|operand| {
                    let moved = if self.choices.one_in(4) { operand } else { self.shuffle(operand, operand, mask) };
                    self.cast(ty, moved)
                });
                let opcode = if self.choices.one_in(4) { Opcode::Isub } else { opcode };
                self.binary(opcode, a, b)
            }
            choice => {
                let mask = self.mask();
                self.shuffle(a, if choice == 0 { a } else { b }, mask)
            }
        }
    }
}
