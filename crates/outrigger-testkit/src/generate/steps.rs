//! Sums of bytes, of their differences and of their products, four bytes a step as clang writes them.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::writer::Writer;

impl Writer<'_, '_, '_> {
    pub(super) fn sum_of_steps(&mut self) -> Value {
        let first = [self.value(I32X4), self.value(I32X4)];
        let total = if self.choices.one_in(2) {
            self.repeat(first, |this, [sum, other]| {
                // Mostly no lane is read but in the full sum.
                if !this.choices.one_in(8) {
                    this.values.retain(|&value| value != sum);
                }
                [this.add_steps(sum, 6), other]
            })[0]
        } else {
            self.add_steps(first[0], 6)
        };
        if self.choices.one_in(8) {
            self.publish(total);
        }
        self.join_lanes(total, Iadd)
    }

    /// The full sum also takes bytes that are zero only as long as each step stays in its own lane.
    pub(super) fn sum_with_known_zeros(&mut self) -> Value {
        let (start, amount) = (self.value(I32X4), self.choices.pick(&[16, 24, 8]));
        let start = self.shift(Ishl, start, amount);
        let total = self.add_steps(start, 2);
        let join = self.choices.pick(&[Bor, Bxor]);
        let mixed = self.either_order(join, total, start);
        let (bytes, byte) = (self.cast(I8X16, mixed), self.choices.pick(&[1, 1, 2, 0]));
        (0..4).fold(self.constant(I32, 0), |sum, lane| {
            let extra = self.choices.one_in(2).then(|| self.builder.ins().extractlane(bytes, 4 * lane + byte));
            let terms = [extra.map(|extra| self.resize(I32, extra)), Some(self.builder.ins().extractlane(total, lane))];
            terms.into_iter().flatten().fold(sum, |sum, term| self.binary(Iadd, sum, term))
        })
    }

    fn add_steps(&mut self, mut sum: Value, most: usize) -> Value {
        let (places, kind) = ([self.place(true), self.place(true)], self.choices.below(3));
        let signed = [self.choices.one_in(2), self.choices.one_in(2)];
        let mut distances: Vec<usize> = (0..1 + self.choices.below(most)).map(|step| self.roughly(4 * step)).collect();
        self.choices.permute(&mut distances);
        for distance in distances {
            let quad = |this: &mut Self, side: usize| {
                let word = this.load(I32, places[side], distance);
                let vector = this.builder.ins().scalar_to_vector(I32X4, word);
                this.cast(I8X16, vector)
            };
            let a = quad(self, 0);
            let term = match kind {
                0 => self.widen_twice(a, signed[0]),
                1 => {
                    let (b, extremes) = (quad(self, 1), if signed[0] { [Smax, Smin] } else { [Umax, Umin] });
                    let [larger, smaller] = extremes.map(|opcode| self.either_order(opcode, a, b));
                    let difference = self.binary(Isub, larger, smaller);
                    self.widen_twice(difference, false)
                }
                _ => {
                    let b = quad(self, 1);
                    let (a, b) = (self.widen_twice(a, signed[0]), self.widen_twice(b, signed[1]));
                    self.binary(Imul, a, b)
                }
            };
            sum = self.either_order(Iadd, sum, term);
            if self.choices.one_in(12) {
                self.obstacle();
            }
        }
        sum
    }

    fn widen_twice(&mut self, bytes: Value, signed: bool) -> Value {
        (0..2).fold(bytes, |narrow, _| {
            let usual = if signed { SwidenLow } else { UwidenLow };
            let opcode =
                if self.choices.one_in(24) { self.choices.pick(&[SwidenLow, UwidenLow, UwidenHigh]) } else { usual };
            self.unary(opcode, narrow)
        })
    }
}
