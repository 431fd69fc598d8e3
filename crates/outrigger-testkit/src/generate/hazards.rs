//! Accesses whose safety rests on something else: an earlier check, their alignment, or their being one instruction.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::*;

use super::writer::Writer;

impl Writer<'_, '_, '_> {
    /// A load that may trap, and then `notrap` loads of its bytes, as after a null check.
    pub(super) fn guarded_load(&mut self) -> Value {
        let (place, disguise) = (self.place(true), self.values[0]);
        let (flags, pointer, offset) = self.locate(place, 0);
        let check = self.builder.ins().load(I64, flags, pointer, offset);
        let mut total = self.value(I64);
        for _ in 0..1 + self.choices.below(3) {
            match self.choices.below(4) {
                0 | 1 => self.publish(total),
                2 => self.obstacle(),
                _ => {}
            }
            // No optimiser can tell that this is the same address.
            let (moved, [low, high]) = (self.binary(Isub, pointer, disguise), [0xff, !0xff]);
            let parts = [low, high].map(|mask| self.constant(I64, mask)).map(|mask| self.binary(Band, disguise, mask));
            let same = parts.into_iter().fold(moved, |sum, part| self.binary(Iadd, sum, part));
            let guarded = self.builder.ins().load(I64, flags.with_notrap(), same, offset);
            total = self.either_order(Isub, total, guarded);
            // Loads that would fold if they came later give the scheduler a reason to move the others.
            let others: Vec<Value> = (0..self.choices.below(3)).map(|index| self.published_word(index + 1)).collect();
            total = others.into_iter().fold(total, |total, other| self.binary(Isub, total, other));
        }
        if self.choices.one_in(2) { self.binary(Bxor, total, check) } else { total }
    }

    /// Two stores to the same bytes, beside a product. One that lowering splits may trap when it is half done.
    pub(super) fn overwritten_store(&mut self) -> Value {
        let (place, types) =
            (self.place(true), self.choices.pick(&[[I128, I128], [I128, I8X16], [I8X16, I128], [I64, I64]]));
        for value in types.map(|ty| self.value(ty)) {
            let distance = self.roughly(0);
            self.store(value, self.type_of(value).bytes() as usize, place, distance);
        }
        let (a, b) = (self.value(I64), self.value(I64));
        self.binary(Umulhi, a, b)
    }

    /// Compares a vector that is loaded lane by lane, from an address of any alignment.
    pub(super) fn float_comparison(&mut self) -> Value {
        let (ty, place) = (self.choices.pick(&[F64X2, F32X4]), self.place(true));
        let mut operands = [self.value(ty), self.loaded_lanes(ty, place)];
        self.choices.permute(&mut operands);
        let condition =
            self.choices.pick(&[FloatCC::Equal, FloatCC::LessThan, FloatCC::GreaterThan, FloatCC::Unordered]);
        self.builder.ins().fcmp(condition, operands[0], operands[1])
    }

    pub(super) fn read_modify_write(&mut self) {
        let (ty, place) = (self.choices.pick(&[I32, I64, I8, I16]), self.place(true));
        let (operand, opcode) = (self.value(ty), self.choices.pick(&[Iadd, Isub, Band, Bor, Bxor]));
        let (flags, pointer, offset) = self.locate(place, 0);
        let old = self.builder.ins().load(ty, flags, pointer, offset);
        let new = self.either_order(opcode, old, operand);
        self.builder.ins().store(flags, new, pointer, offset);
    }
}
