//! Loops that accumulate, in a parameter or in a stack slot, and short scalar idioms.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value};

use super::writer::{VECTORS, Writer};

impl Writer<'_, '_, '_> {
    pub(super) fn accumulating_loop(&mut self) -> Value {
        let (vector, sums_lanes) = (self.choices.pick(&VECTORS), self.choices.one_in(2));
        let ty =
            if sums_lanes { vector.lane_type() } else { self.choices.pick(&[I32, I64, I32X4, I16X8, F32, F64, F32X4]) };
        let is_float = ty.lane_type().is_float();
        let opcode = match (sums_lanes, is_float) {
            (true, _) => self.reducing_operation(),
            (_, true) => self.choices.pick(&[Fadd, Fsub, Fmul, Fmin]),
            _ => self.choices.pick(&[Imul, Imul, Iadd, Isub, Umax, Bxor]),
        };
        let (first, visible, mut last) = ([self.value(ty), self.value(ty)], self.values.len(), None);
        let [next, other] = self.repeat(first, |this, [sum, other]| {
            // Mostly nothing else reads it.
            if !this.choices.one_in(8) {
                this.values.retain(|&value| value != sum);
            }
            let join = if this.choices.one_in(8) { this.reducing_operation() } else { opcode };
            let term = if sums_lanes { this.sum_of_lanes(vector, join) } else { this.value(ty) };
            let next = this.either_order(opcode, sum, term);
            if this.choices.one_in(8) {
                this.obstacle();
            }
            last = Some(sum);
            [next, if this.choices.one_in(8) { next } else { other }]
        });
        self.values.truncate(visible);
        let whole = |this: &mut Self, value| {
            if is_float { this.builder.ins().fcvt_to_sint_sat(ty.as_int(), value) } else { value }
        };
        for value in last.into_iter().chain([other]) {
            if self.choices.one_in(2) {
                let value = whole(self, value);
                self.publish(value);
            }
        }
        whole(self, next)
    }

    /// A loop that steps an index in 32 bits and extends it.
    pub(super) fn indexing_loop(&mut self) -> Value {
        let first = [self.value(I32), self.value(I32)];
        self.repeat(first, |this, [index, other]| {
            let step = this.value(I32);
            let next = this.binary(Iadd, index, step);
            let wide = this.resize(I64, index);
            this.publish(wide);
            [next, this.binary(Bxor, other, index)]
        })[1]
    }

    /// Variables in a stack slot, as a simple JIT keeps them.
    pub(super) fn variables(&mut self) -> Value {
        let (ty, flags) = (self.choices.pick(&[I32, I64, I8, I32X4]), MemFlagsData::trusted());
        let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 32, 4));
        let address = |this: &mut Self| {
            let offset = this.choices.pick(&[0, 16]);
            (this.builder.ins().stack_addr(I64, slot, offset), this.choices.pick(&[0, 16]) - offset)
        };
        let update = |this: &mut Self| {
            let ((pointer, offset), term) = (address(this), this.value(ty));
            let old = this.builder.ins().load(ty, flags, pointer, offset);
            let (new, (pointer, offset)) = (this.binary(Isub, term, old), address(this));
            match this.choices.below(16) {
                0 if ty == I64 => _ = this.builder.ins().istore8(flags, new, pointer, offset + 1),
                1 if ty == I64 => this.call_complement(pointer),
                _ => _ = this.builder.ins().store(flags, new, pointer, offset),
            }
            [old, term]
        };
        for offset in [0, 16] {
            let (value, pointer) = (self.value(ty), self.builder.ins().stack_addr(I64, slot, 0));
            self.builder.ins().store(flags, value, pointer, offset);
        }
        let first = self.branch(ty, update);
        self.repeat(first, |this, _| if this.choices.one_in(2) { this.branch(ty, update) } else { update(this) });
        update(self)[0]
    }

    pub(super) fn declare_locals(&mut self) {
        if self.choices.one_in(4) {
            let ty = self.choices.pick(&[I32, I64, I32X4]);
            let slot = self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 32, 4));
            for offset in [0, 16] {
                let (value, pointer) = (self.value(ty), self.builder.ins().stack_addr(I64, slot, offset));
                self.builder.ins().store(MemFlagsData::trusted(), value, pointer, 0);
            }
            self.locals = Some((slot, ty));
        }
    }

    /// Publishes one of the function's variables, and may change one.
    pub(super) fn touch_locals(&mut self) {
        let Some((slot, ty)) = self.locals else { return };
        let (pointer, flags) = (self.builder.ins().stack_addr(I64, slot, 0), MemFlagsData::trusted());
        let [from, to] = [(); 2].map(|()| self.choices.pick(&[0, 16]));
        let old = self.builder.ins().load(ty, flags, pointer, from);
        self.publish(old);
        if !self.choices.one_in(3) {
            let term = self.value(ty);
            let new = self.binary(Isub, term, old);
            self.builder.ins().store(flags, new, pointer, to);
        }
    }

    pub(super) fn idiom(&mut self) -> Value {
        let ty = self.choices.pick(&[I32, I64, I32X4]);
        let (value, top) = (self.value(ty), ty.lane_bits() as usize - 1);
        let float = if ty == I32X4 {
            F32X4
        } else if ty == I64 {
            F64
        } else {
            F32
        };
        let result = match self.choices.below(4) {
            0 => {
                let amount = top - usize::from(self.choices.one_in(8));
                let (sign, [inner, outer]) =
                    (self.shift(Sshr, value, amount), self.choices.pick(&[[Bxor, Isub], [Iadd, Bxor], [Bxor, Iadd]]));
                let mixed = self.either_order(inner, value, sign);
                return self.either_order(outer, mixed, sign);
            }
            1 => {
                let (amount, other, opcode) = (
                    self.choices.pick(&[0, 1, top + 1]),
                    self.value(ty),
                    self.choices.pick(&[Band, Umin, Smax, Bor, Smin]),
                );
                let shifted = self.shift(Ushr, value, amount);
                let bounded = self.either_order(opcode, shifted, other);
                self.builder.ins().fcvt_from_uint(float, bounded)
            }
            2 if !ty.is_vector() => {
                // Any bits, so that NaNs and both zeros turn up.
                let [a, b] =
                    [value, self.value(ty)].map(|bits| self.builder.ins().bitcast(float, MemFlagsData::new(), bits));
                let (is_greater, mut arms) = (self.builder.ins().fcmp(FloatCC::GreaterThan, a, b), [a, b]);
                self.choices.permute(&mut arms);
                self.builder.ins().select(is_greater, arms[0], arms[1])
            }
            _ => {
                let ([a, b, c], opcode) = ([(); 3].map(|()| self.small_float(float)), self.choices.pick(&[Fadd, Fsub]));
                let product = self.binary(Fmul, a, b);
                self.either_order(opcode, product, c)
            }
        };
        self.builder.ins().bitcast(ty, MemFlagsData::new(), result)
    }
}
