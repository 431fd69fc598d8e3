//! Like statements on neighbouring elements, as transforms and colour conversions have them.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Type, Value};

use super::writer::Writer;

/// One value for each element.
type Row = Vec<Value>;

impl Writer<'_, '_, '_> {
    pub(super) fn like_stores(&mut self) {
        let (count, ty) = (self.choices.pick(&[4, 8, 16, 2, 5, 12]), self.choices.pick(&[I32, I32, I64, I16, I8]));
        let mut row = self.computed_row(ty, count);
        let mut bytes = self.choices.pick(&[4, 2, 1, 8]).min(ty.bytes() as usize).min(64 / count);
        if self.choices.one_in(6) {
            (row, bytes) = (self.float_row(count), 4);
        }
        let (place, bytes) = (self.place(true), 1 << bytes.ilog2());
        // That shows a linear memory to be writable.
        if self.choices.one_in(3) {
            let last = self.load(I8, place, count * bytes - 1);
            self.publish(last);
        }
        let mut order = Vec::from_iter(0..count);
        self.choices.permute(&mut order);
        let is_rough = self.choices.one_in(4);
        for index in order {
            let distance = if is_rough { self.roughly(index * bytes) } else { index * bytes };
            self.store(row[index], bytes, place, distance);
        }
    }

    pub(super) fn sum_of_like_terms(&mut self) -> Value {
        let (count, ty) = (self.choices.pick(&[8, 16, 11]), self.choices.pick(&[I32, I32, I64, I16, I8]));
        let (mut terms, mut total) = (self.computed_row(ty, count), self.value(ty));
        self.choices.permute(&mut terms);
        for term in terms {
            total = self.binary(Iadd, total, term);
        }
        total
    }

    fn computed_row(&mut self, ty: Type, count: usize) -> Row {
        let mut row = self.loaded_row(ty, count);
        for _ in 0..1 + self.choices.below(4) {
            row = self.step_of_row(ty, &row);
            if self.choices.one_in(16) {
                let shared = self.choices.pick(&row);
                self.publish(shared);
            }
        }
        row
    }

    fn loaded_row(&mut self, ty: Type, count: usize) -> Row {
        let bytes = 1 << self.choices.pick(&[1, 1, 2, 4, 8]).min(ty.bytes() as usize).min(64 / count).ilog2();
        let (may_trap, is_signed, is_rough) = (self.choices.one_in(2), self.choices.one_in(3), self.choices.one_in(6));
        let (place, mut row) = (self.place(may_trap), Row::new());
        for index in 0..count {
            let distance = if is_rough { self.roughly(index * bytes) } else { index * bytes };
            let is_signed = is_signed != (is_rough && self.choices.one_in(8));
            row.push(self.load_extended(ty, bytes, is_signed, place, distance));
        }
        row
    }

    fn other_row(&mut self, ty: Type, count: usize) -> Row {
        let small = |this: &mut Self| {
            let number: i64 = this.choices.pick(&[3, 1, 0, 255, -1, -128, 127, 256, 2217, -32768, 65535, 1 << 31]);
            this.constant(ty, number as u64)
        };
        match self.choices.below(6) {
            0 | 1 => self.loaded_row(ty, count),
            2 => vec![small(self); count],
            3 => (0..count).map(|_| small(self)).collect(),
            4 => vec![self.value(ty); count],
            _ => (0..count).map(|_| self.value(ty)).collect(),
        }
    }

    fn step_of_row(&mut self, ty: Type, row: &[Value]) -> Row {
        let mut next = Row::new();
        match self.choices.below(8) {
            0 | 1 => {
                let span = self.choices.pick(&[1, 2, 4, 8]);
                for (index, &own) in row.iter().enumerate() {
                    let partner = row.get(index ^ span).copied().unwrap_or(own);
                    next.push(self.binary(if index & span == 0 { Iadd } else { Isub }, partner, own));
                }
            }
            2 => {
                let (opcode, amount) =
                    (self.choices.pick(&[Sshr, Ushr, Ishl]), self.choices.pick(&[1, 4, 8, 15, 16, 31, 40]));
                next.extend(row.iter().map(|&own| self.shift(opcode, own, amount)));
            }
            3 => {
                let opcode = self.choices.pick(&[Iabs, Ineg, Bnot]);
                next.extend(row.iter().map(|&own| self.unary(opcode, own)));
            }
            4 => {
                let (others, condition) = (self.other_row(ty, row.len()), self.comparison());
                let form = self.choices.below(3);
                for (&own, other) in row.iter().zip(others) {
                    let (holds, negated) = (self.builder.ins().icmp(condition, own, other), self.unary(Ineg, own));
                    next.push(match form {
                        0 => self.resize(ty, holds),
                        1 => self.builder.ins().select(holds, own, other),
                        _ => self.builder.ins().select(holds, negated, other),
                    });
                }
            }
            _ => {
                let opcodes = [Isub, Imul, Iadd, Smin, Umin, Smax, Umax, Band, Bor, Bxor];
                let (mut others, opcode) = (self.other_row(ty, row.len()), self.choices.pick(&opcodes));
                if self.choices.one_in(4) {
                    self.choices.permute(&mut others);
                }
                next.extend(row.iter().zip(others).map(|(&own, other)| self.binary(opcode, own, other)));
            }
        }
        next
    }

    /// Whole numbers that are small enough for any rounding to give the same.
    fn float_row(&mut self, count: usize) -> Row {
        let (place, factor, mut row) = (self.place(true), self.value(F32), Row::new());
        let opcode = self.choices.pick(&[Fmul, Fadd]);
        for index in 0..count {
            let byte = self.load_extended(I32, 1, false, place, index);
            let float = self.builder.ins().fcvt_from_sint(F32, byte);
            row.push(self.binary(opcode, float, factor));
        }
        row
    }
}
