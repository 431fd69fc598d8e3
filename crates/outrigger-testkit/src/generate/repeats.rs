//! Work that is done twice, or in every turn of a loop, and that once would serve for.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, TrapCode, Type, Value};

use super::writer::{SCALARS, VECTORS, Writer};

const EDGE_FLOATS: [f64; 10] =
    [0.0, -0.0, 1.0, -1.0, 255.0, 2147483648.0, -2147483904.0, 4294967296.0, f64::INFINITY, f64::NAN];

impl Writer<'_, '_, '_> {
    pub(super) fn repeated_work(&mut self) -> Value {
        match self.choices.below(8) {
            0 | 1 => self.quotient_and_remainder(),
            2 => self.clamped_float(),
            3 => self.float_recurrence(),
            4 => self.tested_bitmask(),
            5 => self.repeated_access(),
            _ => self.loop_with_invariants(),
        }
    }

    fn quotient_and_remainder(&mut self) -> Value {
        let ty = self.choices.pick(&[I64, I64, I32, I32, I16, I8]);
        let [dividend, divisor] = [(); 2].map(|()| {
            let own = self.choices.pick(&[ty, ty, I32, I8]);
            let own = self.value(own);
            self.resize(ty, own)
        });
        let mut opcodes = self.choices.pick(&[[Udiv, Urem], [Sdiv, Srem], [Sdiv, Srem], [Udiv, Srem]]);
        self.choices.permute(&mut opcodes);
        let first = self.binary(opcodes[0], dividend, divisor);
        match self.choices.below(4) {
            0 => self.obstacle(),
            1 => self.control_flow(),
            _ => {}
        }
        let second = self.binary(opcodes[1], dividend, divisor);
        self.publish(first);
        second
    }

    fn edge_float(&mut self, ty: Type) -> Value {
        let number = self.choices.pick(&EDGE_FLOATS);
        if ty == F32 { self.builder.ins().f32const(number as f32) } else { self.builder.ins().f64const(number) }
    }

    /// Any bits, so that NaNs and both zeros turn up.
    fn any_float(&mut self, ty: Type) -> Value {
        let bits = self.value(ty.as_int());
        self.cast(ty, bits)
    }

    /// The bits of `value`. Those of a NaN count only where they are canonical.
    fn float_bits(&mut self, mut value: Value) -> Value {
        let ty = self.type_of(value);
        if !self.has_exact_floats {
            let (is_nan, zero) =
                (self.builder.ins().fcmp(FloatCC::Unordered, value, value), self.constant(ty.as_int(), 7));
            let other = self.cast(ty, zero);
            value = self.builder.ins().select(is_nan, other, value);
        }
        self.builder.ins().bitcast(ty.as_int(), MemFlagsData::new(), value)
    }

    fn clamped_float(&mut self) -> Value {
        let ty = self.choices.pick(&[F32, F64]);
        let mut value = if self.choices.one_in(3) { self.small_float(ty) } else { self.any_float(ty) };
        for _ in 0..self.choices.below(3) {
            let (opcode, bound) = (self.choices.pick(&[Fmin, Fmax]), self.edge_float(ty));
            value = self.either_order(opcode, value, bound);
        }
        let whole = self.choices.pick(&[I32, I32, I64]);
        match self.choices.below(3) {
            0 => self.builder.ins().fcvt_to_sint_sat(whole, value),
            1 => self.builder.ins().fcvt_to_uint_sat(whole, value),
            _ => self.float_bits(value),
        }
    }

    /// Floats that are carried round a loop, and whose bits are seen in it, after it, or never.
    fn float_recurrence(&mut self) -> Value {
        let ty = self.choices.pick(&[F32, F64]);
        // `fast-math` may give anything for what is no small number.
        let operand = |this: &mut Self| match this.choices.below(3) {
            0 if this.has_exact_floats => this.edge_float(ty),
            1 if this.has_exact_floats => this.any_float(ty),
            0 => this.builder.ins().f32const(3.0),
            _ => this.small_float(ty),
        };
        let operand = |this: &mut Self| {
            let own = operand(this);
            if this.type_of(own) == ty { own } else { this.builder.ins().fpromote(ty, own) }
        };
        let (first, visible) = ([operand(self), operand(self)], self.values.len());
        let last = self.repeat(first, |this, [sum, other]| {
            let (a, b) = (operand(this), operand(this));
            let (product, opcode) = (this.binary(Fmul, a, b), this.choices.pick(&[Fadd, Fsub, Fmax]));
            let next = this.either_order(opcode, sum, product);
            if this.has_exact_floats && this.choices.one_in(4) {
                let seen = this.choices.pick(&[sum, product, next, other]);
                let seen = if this.choices.one_in(2) { this.unary(Fneg, seen) } else { seen };
                let bits = this.float_bits(seen);
                this.publish(bits);
            }
            [next, this.choices.pick(&[other, sum, product, a])]
        });
        self.values.truncate(visible);
        let [sum, other] = last.map(|value| match self.has_exact_floats {
            true => self.float_bits(value),
            false => self.builder.ins().fcvt_to_sint_sat(ty.as_int(), value),
        });
        self.publish(other);
        sum
    }

    fn tested_bitmask(&mut self) -> Value {
        let (ty, mask_type) = (self.choices.pick(&VECTORS), self.choices.pick(&[I32, I32, I16, I64]));
        let mut lanes = self.value(ty);
        if !self.choices.one_in(3) {
            let compared = self.choices.pick(&VECTORS);
            let (a, b, code) = (self.value(compared), self.value(compared), self.comparison());
            let holds = self.builder.ins().icmp(code, a, b);
            lanes = self.cast(ty, holds);
        }
        let (mask, zero) = (self.builder.ins().vhigh_bits(mask_type, lanes), self.constant(mask_type, 0));
        let code = self.choices.pick(&[IntCC::NotEqual, IntCC::Equal, IntCC::SignedGreaterThan]);
        let test = if self.choices.one_in(2) { mask } else { self.builder.ins().icmp(code, mask, zero) };
        let ((found, []), (join, [result])) = (self.block_with([]), self.block_with([mask_type]));
        let otherwise = self.choices.pick(&[zero, zero, mask]);
        self.builder.ins().brif(test, found, &[], join, &[otherwise.into()]);
        self.builder.switch_to_block(found);
        let first = self.unary(Ctz, mask);
        self.builder.ins().jump(join, &[first.into()]);
        self.builder.switch_to_block(join);
        result
    }

    fn repeated_access(&mut self) -> Value {
        let (ty, place) = (self.choices.pick(&SCALARS), self.place(true));
        let first = self.load(ty, place, 0);
        for _ in 0..1 + self.choices.below(3) {
            let (data, distance) = (self.value(ty), self.choices.pick(&[8, 16, 8, 0, 1, 4]));
            let (flags, pointer, offset) = self.locate(place, distance);
            self.builder.ins().store(flags, data, pointer, offset);
        }
        if self.choices.one_in(4) {
            self.obstacle();
        }
        self.publish(first);
        self.branch(ty, |this| [0, 8].map(|distance| this.load(ty, place, distance)))[0]
    }

    fn loop_with_invariants(&mut self) -> Value {
        let (ty, place) = (self.choices.pick(&[I64, I32]), self.place(true));
        let (first, checked) = ([self.value(ty), self.value(ty)], self.value(I8));
        let last = self.repeat(first, |this, [sum, other]| {
            let mut next = sum;
            for _ in 0..1 + this.choices.below(4) {
                let term = match this.choices.below(8) {
                    0..3 => this.load(ty, place, 0),
                    3 => this.constant(ty, 0x9e37_79b9_7f4a_7c15),
                    4 => {
                        let (distance, term) = (this.choices.pick(&[8, 8, 0, 4]), this.binary(Bxor, next, other));
                        let (flags, pointer, offset) = this.locate(place, distance);
                        this.builder.ins().store(flags, term, pointer, offset);
                        term
                    }
                    5 => {
                        this.builder.ins().trapz(checked, TrapCode::unwrap_user(8));
                        other
                    }
                    6 => {
                        this.obstacle();
                        other
                    }
                    _ => this.branch(ty, |this| [this.load(ty, place, 8), other])[0],
                };
                let opcode = this.choices.pick(&[Imul, Bxor, Isub]);
                next = this.binary(opcode, term, next);
            }
            [next, sum]
        });
        self.publish(last[1]);
        last[0]
    }
}
