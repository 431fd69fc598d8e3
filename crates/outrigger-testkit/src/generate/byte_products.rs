//! Sums of the products of bytes, as quantised dot products and matrix kernels write them in wasm.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::writer::Writer;

impl Writer<'_, '_, '_> {
    pub(super) fn byte_products(&mut self) -> Value {
        let (mut sum, form) = (self.value(I32X4), self.choices.below(4));
        for _ in 0..self.choices.pick(&[1, 1, 2, 5]) {
            let factors = [(); 2].map(|()| (self.factor(), !self.choices.one_in(3)));
            let multiplies_first = self.choices.one_in(2);
            let [low, high] = [false, true].map(|high| self.half_of_products(factors, high, multiplies_first));
            let terms = match form {
                0 => vec![self.binary(IaddPairwise, low, high)],
                1 => Vec::from([0, 1].map(|parity| self.every_other_lane([low, high], parity))),
                _ => vec![low, high],
            };
            for term in terms {
                sum = self.either_order(Iadd, sum, term);
            }
        }
        sum
    }

    /// Often with few bits, on either side of what `pmaddubsw` can take, and often at an extreme.
    fn factor(&mut self) -> Value {
        let mut bytes = self.value(I8X16);
        if self.choices.one_in(2) {
            let (extreme, zero) = (self.choices.pick(&[0x80, 0xff, 0x7f]), self.repeated_byte(0));
            let (extreme, is_negative) = (self.repeated_byte(extreme), self.builder.ins().smin(bytes, zero));
            bytes = self.binary(Umax, is_negative, extreme);
        }
        for _ in 0..self.choices.below(3) {
            bytes = match self.choices.below(5) {
                0 => {
                    let amount = self.choices.pick(&[1, 2, 4]);
                    self.shift(Ushr, bytes, amount)
                }
                step => {
                    let byte = self.choices.pick(&[3, 8, 15, 63, 64, 127, 128, 0xf8]);
                    let constant = self.repeated_byte(byte);
                    let opcode = if step < 3 { Band } else { self.choices.pick(&[Isub, Iadd, Bor]) };
                    self.binary(opcode, bytes, constant)
                }
            };
        }
        bytes
    }

    fn repeated_byte(&mut self, byte: u8) -> Value {
        let constant = self.builder.func.dfg.constants.insert([byte; 16][..].into());
        self.builder.ins().vconst(I8X16, constant)
    }

    fn half_of_products(&mut self, factors: [(Value, bool); 2], high: bool, multiplies_first: bool) -> Value {
        let words = factors.map(|(bytes, signed)| self.widen_nearly(bytes, signed, high));
        let [low, high] = if multiplies_first {
            let products = self.either_order(Imul, words[0], words[1]);
            let signed = (factors[0].1 || factors[1].1) != self.choices.one_in(8);
            [false, true].map(|high| self.widen_nearly(products, signed, high))
        } else {
            let signed = !self.choices.one_in(8);
            [false, true].map(|high| {
                let [a, b] = words.map(|own| self.widen_nearly(own, signed, high));
                self.binary(Imul, a, b)
            })
        };
        self.binary(IaddPairwise, low, high)
    }

    /// Now and then it is another widening than the one asked for.
    fn widen_nearly(&mut self, vector: Value, signed: bool, high: bool) -> Value {
        let [signed, high] = [signed, high].map(|meant| usize::from(meant != self.choices.one_in(100)));
        self.unary([[UwidenLow, UwidenHigh], [SwidenLow, SwidenHigh]][signed][high], vector)
    }

    fn every_other_lane(&mut self, halves: [Value; 2], parity: usize) -> Value {
        let mask: [u8; 16] = std::array::from_fn(|byte| (byte / 4 * 8 + parity * 4 + byte % 4) as u8);
        let ([low, high], mask) =
            (halves.map(|half| self.cast(I8X16, half)), self.builder.func.dfg.immediates.push(mask[..].into()));
        let lanes = self.builder.ins().shuffle(low, high, mask);
        self.cast(I32X4, lanes)
    }
}
