//! The vector idioms that the backend tier has instructions for, and sums of lanes. Now and then one is not quite so.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value};

use super::writer::{VECTORS, Writer};

/// Whether it is signed, and whether it takes the high half.
type Half = [bool; 2];

impl Writer<'_, '_, '_> {
    pub(super) fn vector_idiom(&mut self) -> Value {
        let ty = self.choices.pick(&VECTORS);
        match self.choices.below(8) {
            7 => {
                let [a, b] = [(); 2].map(|()| self.low_halves());
                self.binary(Imul, a, b)
            }
            0 => self.logic(ty),
            6 => self.under_a_mask(ty),
            1 => self.funnel(ty),
            2 | 3 => {
                let join = self.reducing_operation();
                self.sum_of_lanes(ty, join)
            }
            _ => (0..1 + self.choices.below(9)).fold(self.vector_term(ty), |sum, _| {
                let (term, opcode) = (self.vector_term(ty), self.choices.pick(&[Iadd, Iadd, Iadd, Isub]));
                let link = self.either_order(opcode, sum, term);
                self.through_a_local(link)
            }),
        }
    }

    /// Lanes of 64 bits, whose high halves are mostly zero.
    fn low_halves(&mut self) -> Value {
        let (mut lanes, amounts) = (self.value(I64X2), [32, 32, 32, 31, 33]);
        if self.choices.one_in(3) {
            let mask: u64 = self.choices.pick(&[0xffff_ffff, 0xffff_ffff, 0x1_ffff_ffff, 0xffff]);
            let mask = self.builder.func.dfg.constants.insert(mask.to_le_bytes().repeat(2).into());
            let mask = self.builder.ins().vconst(I64X2, mask);
            return self.either_order(Band, lanes, mask);
        }
        for opcode in [Ishl, Ushr].into_iter().skip(self.choices.below(2)) {
            let amount = self.choices.pick(&amounts);
            lanes = self.shift(opcode, lanes, amount);
        }
        self.through_a_local(lanes)
    }

    fn under_a_mask(&mut self, ty: Type) -> Value {
        let ([a, b, chosen, other], code) = ([(); 4].map(|()| self.value(ty)), self.comparison());
        let mask = self.builder.ins().icmp(code, a, b);
        let mask = self.through_a_local(mask);
        if self.choices.one_in(3) {
            return self.builder.ins().bitselect(mask, chosen, other);
        }
        let (term, lanes) = (self.either_order(Band, mask, chosen), self.choices.pick(&[ty, ty, I32X4, I64X2]));
        let [term, sum] = [term, other].map(|vector| self.cast(lanes, vector));
        if self.choices.one_in(3) { term } else { self.either_order(Iadd, sum, term) }
    }

    /// As wasm casts a vector that it keeps in a local.
    fn through_a_local(&mut self, value: Value) -> Value {
        let (ty, kept_as) = (self.type_of(value), self.choices.pick(&VECTORS));
        let kept = if self.choices.one_in(4) { self.cast(kept_as, value) } else { value };
        if self.choices.one_in(16) {
            self.values.push(kept);
        }
        self.cast(ty, kept)
    }

    /// The same vector, but for a planted error.
    fn mostly(&mut self, value: Value) -> Value {
        if self.choices.one_in(16) { self.value(self.type_of(value)) } else { value }
    }

    fn half(&mut self) -> Half {
        [self.choices.one_in(2), self.choices.one_in(2)]
    }

    fn widen(&mut self, value: Value, half: Half) -> Value {
        let [signed, high] = half.map(|choice| usize::from(choice ^ self.choices.one_in(40)));
        let wide = self.unary([[UwidenLow, UwidenHigh], [SwidenLow, SwidenHigh]][signed][high], value);
        self.through_a_local(wide)
    }

    fn vector(&mut self, ty: Type) -> Value {
        if !self.choices.one_in(5) {
            return self.value(ty);
        }
        let whole = self.choices.pick(&[I64X2, I32X4]);
        let lane = self.plain_load(whole.lane_type());
        let vector = self.builder.ins().scalar_to_vector(whole, lane);
        self.cast(ty, vector)
    }

    fn vector_term(&mut self, ty: Type) -> Value {
        let half = self.half();
        let term = match (self.choices.below(11), ty.split_lanes().filter(|_| ty != I8X16)) {
            (0, _) if ty != I8X16 || !self.is_x64 => {
                let (a, b) = (self.vector(ty), self.vector(ty));
                self.binary(Imul, a, b)
            }
            (1, _) => self.difference(ty),
            (2, _) => {
                let (operand, amount) = (self.vector(ty), self.choices.below(70));
                self.shift(if half[0] { Sshr } else { Ushr }, operand, amount)
            }
            (3, Some(narrow)) => {
                let operand = if self.choices.one_in(3) { self.vector(narrow) } else { self.difference(narrow) };
                self.widen(operand, half)
            }
            (4, Some(narrow)) => {
                let operands = [self.vector(narrow), self.vector(narrow)];
                let difference = self.long(Isub, operands, half);
                self.unary(Iabs, difference)
            }
            (5 | 6, Some(narrow)) => {
                let (operands, opcode) =
                    ([self.vector(narrow), self.vector(narrow)], self.choices.pick(&[Imul, Imul, Iadd, Isub]));
                self.long(opcode, operands, half)
            }
            (7 | 8, Some(narrow)) if ty != I64X2 => {
                let operand = if narrow == I16X8 && self.choices.one_in(2) {
                    let bytes = self.difference(I8X16);
                    self.pair_sums(bytes, half[0])
                } else {
                    self.vector(narrow)
                };
                self.pair_sums(operand, half[0])
            }
            (9 | 10, _) if ty == I32X4 => self.dot(half[0]),
            _ => self.vector(ty),
        };
        self.through_a_local(term)
    }

    fn long(&mut self, opcode: Opcode, operands: [Value; 2], half: Half) -> Value {
        let [a, b] = operands.map(|operand| self.widen(operand, half));
        self.binary(opcode, a, b)
    }

    fn pair_sums(&mut self, vector: Value, signed: bool) -> Value {
        let again = self.mostly(vector);
        let (low, high) = (self.widen(vector, [signed, false]), self.widen(again, [signed, true]));
        self.binary(IaddPairwise, low, high)
    }

    /// Of bytes or of halfwords, summed in the order of the instructions or in another.
    fn dot(&mut self, signed: bool) -> Value {
        let narrow = self.choices.pick(&[I8X16, I16X8]);
        let [a, b] = [self.vector(narrow), self.vector(narrow)];
        let [low, high] = [false, true].map(|high| {
            let b = self.mostly(b);
            let products = self.long(Imul, [a, b], [signed, high]);
            if narrow == I8X16 { self.pair_sums(products, signed) } else { products }
        });
        let join = self.choices.pick(&[IaddPairwise, Iadd]);
        self.binary(join, low, high)
    }

    fn difference(&mut self, ty: Type) -> Value {
        let (a, b) = (self.vector(ty), self.vector(ty));
        let other = self.mostly(b);
        let [larger, smaller] = match self.choices.below(8) {
            0 | 1 if ty.lane_bits() <= 16 => {
                let (up, down) = (self.binary(UsubSat, a, b), self.either_order(UsubSat, other, a));
                return self.join_in_any_lanes(Bor, up, down);
            }
            2 | 3 => [Smax, Smin],
            4 => self.choices.pick(&[[Umin, Umax], [Smax, Umin]]),
            _ => [Umax, Umin],
        };
        let (larger, smaller) = (self.binary(larger, a, b), self.either_order(smaller, a, other));
        let difference = self.binary(Isub, larger, smaller);
        self.through_a_local(difference)
    }

    fn funnel(&mut self, ty: Type) -> Value {
        let (value, width) = (self.vector(ty), ty.lane_bits() as usize);
        let (other, up, error) = (self.mostly(value), self.choices.below(width), usize::from(self.choices.one_in(8)));
        let (down, join) = (self.choices.pick(&[Ushr, Ushr, Ushr, Sshr]), self.choices.pick(&[Bor, Bxor, Iadd]));
        let (raised, lowered) = (self.shift(Ishl, value, up), self.shift(down, other, width - up + error));
        self.join_in_any_lanes(join, raised, lowered)
    }

    /// Wasm does every bitwise operation on bytes.
    fn join_in_any_lanes(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let ty = self.type_of(a);
        let lanes = self.choices.pick(&[ty, ty, I8X16, I64X2]);
        let (a, b) = (self.cast(lanes, a), self.cast(lanes, b));
        let joined = self.either_order(opcode, a, b);
        self.cast(ty, joined)
    }

    fn logic(&mut self, ty: Type) -> Value {
        let mut values: Vec<Value> = (0..2 + self.choices.below(3)).map(|_| self.vector(ty)).collect();
        for _ in 0..2 + self.choices.below(6) {
            let (last, a, b) = (values[values.len() - 1], self.choices.pick(&values), self.choices.pick(&values));
            let next = match self.choices.pick(&[Band, Bor, Bxor, Bnot, Bitselect]) {
                Bnot => self.unary(Bnot, last),
                Bitselect => self.builder.ins().bitselect(a, last, b),
                opcode => self.either_order(opcode, last, a),
            };
            values.push(self.through_a_local(next));
        }
        values[values.len() - 1]
    }

    pub(super) fn reducing_operation(&mut self) -> Opcode {
        self.choices.pick(&[Iadd, Iadd, Iadd, Iadd, Umin, Smax])
    }

    /// By shuffles and additions, by pairwise additions or by extracts.
    pub(super) fn sum_of_lanes(&mut self, ty: Type, join: Opcode) -> Value {
        let mut vector = self.vector_term(ty);
        if self.choices.one_in(3) {
            let other = self.vector_term(ty);
            vector = self.binary(join, vector, other);
        }
        self.join_lanes(vector, join)
    }

    pub(super) fn join_lanes(&mut self, mut vector: Value, join: Opcode) -> Value {
        let ty = self.type_of(vector);
        let (size, mut count) = (ty.lane_type().bytes() as usize, ty.lane_count() as usize);
        let spelling = self.choices.below(3);
        while count > 1 && (spelling < 2 || count > 4) {
            count /= 2;
            vector = if spelling == 1 && ty != I64X2 {
                let again = self.mostly(vector);
                self.binary(IaddPairwise, vector, again)
            } else {
                let distance = count * size + usize::from(self.choices.one_in(20));
                let mask: Vec<u8> =
                    (0..16).map(|byte| if byte < distance { byte + distance } else { byte % size } as u8).collect();
                let (bytes, mask) = (self.cast(I8X16, vector), self.builder.func.dfg.immediates.push(mask.into()));
                let moved = self.builder.ins().shuffle(bytes, bytes, mask);
                let moved = self.cast(ty, moved);
                self.either_order(join, vector, moved)
            };
        }
        let lanes: Vec<Value> = (0..count as u8).map(|lane| self.builder.ins().extractlane(vector, lane)).collect();
        lanes.into_iter().reduce(|sum, lane| self.either_order(join, sum, lane)).expect("there is a lane")
    }
}
