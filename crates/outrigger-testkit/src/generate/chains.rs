//! Accumulation chains of every operation, shape and kind of term.

use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value};

use super::writer::Writer;

impl Writer<'_, '_, '_> {
    pub(super) fn integer_chain(&mut self) -> Value {
        let ty = self.any_type();
        let opcode = self.associative_operation(ty);
        let length = self.choices.pick(&[3, 4, 5, 8, 9, 17, 40]);
        // Terms that are all made first keep many values live.
        let ahead = if self.choices.one_in(3) { length } else { 0 };
        let mut early: Vec<Value> = (0..ahead).map(|_| self.term(ty)).collect();
        self.choices.permute(&mut early);
        let mut open = vec![self.value(ty)];
        for _ in 1..length {
            open.push(early.pop().unwrap_or_else(|| self.term(ty)));
            while open.len() > 1 && !self.choices.one_in(6) {
                self.link(opcode, &mut open);
            }
            if self.choices.one_in(24) {
                self.obstacle();
            }
        }
        while open.len() > 1 {
            self.link(opcode, &mut open);
        }
        open[0]
    }

    /// Joins the last two values. Now and then the link is not quite one, or has a second user.
    fn link(&mut self, opcode: Opcode, open: &mut Vec<Value>) {
        let (right, left) = (open.remove(open.len() - 1), open.remove(open.len() - 1));
        let ty = self.type_of(left);
        let opcode = match self.choices.below(32) {
            24..=29 if opcode == Opcode::Iadd => Opcode::Isub,
            30 if ty == I8X16 || ty == I16X8 => {
                self.choices.pick(&[Opcode::UaddSat, Opcode::SaddSat, Opcode::AvgRound])
            }
            31 => self.associative_operation(ty),
            _ => opcode,
        };
        let link = self.either_order(opcode, left, right);
        if self.choices.one_in(20) {
            self.values.push(link);
        }
        open.push(link);
    }

    fn term(&mut self, ty: Type) -> Value {
        let narrow = ty.split_lanes().filter(|_| ty.is_vector());
        match (self.choices.below(12), narrow) {
            (6, _) if ty != I8X16 => {
                let (a, b) = (self.value(ty), self.value(ty));
                self.binary(Opcode::Imul, a, b)
            }
            (7, _) if ty != I128 => self.absolute_difference(ty),
            (8, Some(narrow)) => {
                let operand =
                    if self.choices.one_in(2) { self.absolute_difference(narrow) } else { self.value(narrow) };
                let widening =
                    self.choices.pick(&[Opcode::UwidenLow, Opcode::UwidenHigh, Opcode::SwidenLow, Opcode::SwidenHigh]);
                self.unary(widening, operand)
            }
            (9, _) => {
                let (operand, amount) = (self.value(ty), self.choices.below(5));
                self.shift(Opcode::Ishl, operand, amount)
            }
            (10, _) if ty == I32X4 => self.dot_product(),
            _ => self.value(ty),
        }
    }

    fn absolute_difference(&mut self, ty: Type) -> Value {
        let (a, b) = (self.value(ty), self.value(ty));
        let (high, low) = (self.binary(Opcode::Umax, a, b), self.binary(Opcode::Umin, a, b));
        self.binary(Opcode::Isub, high, low)
    }

    /// Wasm's `i32x4.dot_i16x8_s`.
    fn dot_product(&mut self) -> Value {
        let (a, b) = (self.value(I16X8), self.value(I16X8));
        let [low, high] = [Opcode::SwidenLow, Opcode::SwidenHigh].map(|widening| {
            let (a, b) = (self.unary(widening, a), self.unary(widening, b));
            self.binary(Opcode::Imul, a, b)
        });
        self.binary(Opcode::IaddPairwise, low, high)
    }

    /// One expression in 64 bits and in 32, in either order, as the e-graph leaves it. Now and then they differ.
    pub(super) fn computed_in_two_widths(&mut self) -> Value {
        use Opcode::*;
        let inputs: Vec<Value> = (0..3 + self.choices.below(3)).map(|_| self.value(I32)).collect();
        let steps: Vec<(Opcode, usize)> = inputs
            .iter()
            .map(|_| (self.choices.pick(&[Imul, Iadd, Isub, Bxor, Ishl, Ushr]), self.choices.below(40)))
            .collect();
        let mut types = [I64, I32];
        self.choices.permute(&mut types);
        let [first, second] = types.map(|ty| {
            let start = self.resize(ty, inputs[0]);
            inputs.iter().zip(&steps).skip(1).fold(start, |so_far, (&input, &(opcode, amount))| {
                let operand = if ty == I64 && self.choices.one_in(3) {
                    self.builder.ins().sextend(ty, input)
                } else {
                    self.resize(ty, input)
                };
                match opcode {
                    Ishl | Ushr => self.shift(opcode, so_far, amount),
                    _ if self.choices.one_in(6) => self.binary(opcode, operand, so_far),
                    _ => self.binary(opcode, so_far, operand),
                }
            })
        });
        self.publish(first);
        second
    }

    /// On small whole numbers, so that every association gives the same result and `fast-math` can be checked exactly.
    pub(super) fn float_chain(&mut self) -> Value {
        let ty = self.choices.pick(&[F32, F64, F32X4]);
        let family = self.choices.pick(&[Opcode::Fadd, Opcode::Fadd, Opcode::Fmul, Opcode::Fmin]);
        let mut sum = self.small_float(ty);
        for _ in 0..2 + self.choices.below(if family == Opcode::Fmul { 6 } else { 20 }) {
            let term = self.small_float(ty);
            sum = match self.choices.below(6) {
                3 if family == Opcode::Fadd => self.either_order(Opcode::Fsub, sum, term),
                4 | 5 if family == Opcode::Fadd => {
                    let factor = self.small_float(ty);
                    self.builder.ins().fma(term, factor, sum)
                }
                _ => self.either_order(family, sum, term),
            };
        }
        self.builder.ins().fcvt_to_sint_sat(ty.as_int(), sum)
    }

    /// From -4 to 3.
    pub(super) fn small_float(&mut self, ty: Type) -> Value {
        let whole = self.value(ty.as_int());
        let small = self.shift(Opcode::Sshr, whole, ty.lane_bits() as usize - 3);
        self.builder.ins().fcvt_from_sint(ty, small)
    }
}
