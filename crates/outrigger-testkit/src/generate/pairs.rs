//! Pairs that are `(a, b)` in some order, pairs that only look so, and the operations that take them.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value};

use super::writer::Writer;

impl Writer<'_, '_, '_> {
    pub(super) fn pair(&mut self) -> Value {
        if self.choices.one_in(6) {
            return self.float_pair();
        }
        let ty = self.any_type();
        let (a, b) = (self.value(ty), self.value(ty));
        if self.choices.one_in(8) {
            // The consumer is inside a loop that may exchange the pair each time round.
            self.repeat([a, b], |writer, [x, y]| {
                let consumed = writer.consume([x, y]);
                writer.publish(consumed);
                let pair = writer.choices.pick(&[[x, y], [x, y], [a, b]]);
                writer.mirrored_or_not(pair)
            });
        }
        let pair = self.exchanged(ty, a, b);
        if self.choices.one_in(6) {
            self.values.push(pair[0]);
        }
        let pair = self.converted(pair);
        self.consume(pair)
    }

    /// The pair in either order, or rarely something that is not the pair.
    fn mirrored_or_not(&mut self, [a, b]: [Value; 2]) -> [Value; 2] {
        match self.choices.below(16) {
            15 => [a, a],
            14 => [self.value(self.type_of(a)), b],
            choice if choice % 2 == 0 => [b, a],
            _ => [a, b],
        }
    }

    fn exchanged(&mut self, ty: Type, a: Value, b: Value) -> [Value; 2] {
        let [c, d] = self.mirrored_or_not([a, b]);
        match self.choices.below(6) {
            0 if ty != I128 && ty.lane_type().is_int() => {
                use Opcode::*;
                let (low, high) = self.choices.pick(&[(Smin, Smax), (Umin, Umax), (Umax, Umin), (Smin, Umax)]);
                [self.binary(low, a, b), self.binary(high, c, d)]
            }
            1 | 2 => self.branch(ty, |writer| writer.mirrored_or_not([a, b])),
            3 if ty != I128 && ty.lane_type().is_int() => {
                // A mask of whole lanes, of whole narrower lanes, or of any bits.
                let mask_type = if ty.is_vector() { self.choices.pick(&[ty, ty, I8X16, I64X2]) } else { ty };
                let (code, x, y) = (self.comparison(), self.value(mask_type), self.value(mask_type));
                let mask =
                    if ty.is_vector() && !self.choices.one_in(4) { self.builder.ins().icmp(code, x, y) } else { x };
                let mask = self.cast(ty, mask);
                let other = if self.choices.one_in(3) { self.unary(Opcode::Bnot, mask) } else { mask };
                [self.builder.ins().bitselect(mask, a, b), self.builder.ins().bitselect(other, c, d)]
            }
            4 if ty.is_vector() && ty.lane_type().is_int() => {
                let (picks, size) = (self.choices.bits(), self.choices.pick(&[1, 2, 4, 8]));
                let mask = std::array::from_fn(|byte| byte as u8 + 16 * (picks >> (byte / size) & 1) as u8);
                [(a, b), (c, d)].map(|(left, right)| {
                    let blend = self.shuffle(left, right, mask);
                    self.cast(ty, blend)
                })
            }
            _ => {
                let (code, x, y) = (self.comparison(), self.value(I32), self.value(I32));
                let other_code = self.choices.pick(&[code, code, code.complement(), code.swap_args()]);
                let (condition, other) =
                    (self.builder.ins().icmp(code, x, y), self.builder.ins().icmp(other_code, x, y));
                [self.builder.ins().select(condition, a, b), self.builder.ins().select(other, c, d)]
            }
        }
    }

    fn converted(&mut self, pair: [Value; 2]) -> [Value; 2] {
        let ty = self.type_of(pair[0]);
        match self.choices.below(8) {
            6 if ty.is_vector() => {
                let other = self.choices.pick(&super::writer::VECTORS);
                pair.map(|half| self.cast(other, half))
            }
            7 if ty.is_vector() && ty != I64X2 => pair.map(|half| {
                let widening = if self.choices.one_in(8) { Opcode::UwidenHigh } else { Opcode::UwidenLow };
                self.unary(widening, half)
            }),
            6 | 7 if ty.bits() < 64 => pair.map(|half| match self.choices.one_in(8) {
                true => self.builder.ins().uextend(I64, half),
                false => self.builder.ins().sextend(I64, half),
            }),
            _ => pair,
        }
    }

    fn consume(&mut self, [x, y]: [Value; 2]) -> Value {
        let ty = self.type_of(x);
        let opcode = self.associative_operation(ty);
        match self.choices.below(10) {
            5 => self.binary(Opcode::Isub, x, y),
            6 if ty != I128 => {
                let code = self.choices.pick(&[IntCC::Equal, IntCC::NotEqual, IntCC::SignedLessThan]);
                self.builder.ins().icmp(code, x, y)
            }
            7 if ty == I8X16 || ty == I16X8 => {
                let opcode = self.choices.pick(&[Opcode::UaddSat, Opcode::SaddSat, Opcode::AvgRound, Opcode::UsubSat]);
                self.binary(opcode, x, y)
            }
            7 if ty == I32 || ty == I64 => {
                let opcode =
                    self.choices.pick(&[Opcode::Umulhi, Opcode::Smulhi, Opcode::UaddOverflow, Opcode::SmulOverflow]);
                self.binary(opcode, x, y)
            }
            8 | 9 => {
                // The two halves are apart in a chain, and one may be subtracted.
                let between = self.value(ty);
                let partial = self.either_order(opcode, x, between);
                let last = if opcode == Opcode::Iadd && self.choices.one_in(4) { Opcode::Isub } else { opcode };
                self.either_order(last, partial, y)
            }
            _ => self.binary(opcode, x, y),
        }
    }

    fn float_pair(&mut self) -> Value {
        let ty = self.choices.pick(&[F32, F64, F32X4]);
        let (a, b, c) = (self.small_float(ty), self.small_float(ty), self.small_float(ty));
        let [x, y] = match self.choices.one_in(3) {
            true => [self.binary(Opcode::Fmin, a, b), self.binary(Opcode::Fmax, b, a)],
            false => self.exchanged(ty, a, b),
        };
        let result = match self.choices.below(6) {
            0 => self.builder.ins().fma(x, y, c),
            1 => self.builder.ins().fma(c, x, y),
            2 => {
                let code = self.choices.pick(&[FloatCC::Equal, FloatCC::NotEqual, FloatCC::Ordered, FloatCC::LessThan]);
                return self.builder.ins().fcmp(code, x, y);
            }
            _ => {
                let opcode = self.choices.pick(&[Opcode::Fadd, Opcode::Fmul, Opcode::Fmin, Opcode::Fsub]);
                self.binary(opcode, x, y)
            }
        };
        self.builder.ins().fcvt_to_sint_sat(ty.as_int(), result)
    }
}
