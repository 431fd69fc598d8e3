//! Loops that find the extreme of floats, among which are zeros of both signs and NaNs.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::REACH;
use super::control::arguments;
use super::writer::Writer;

impl Writer<'_, '_, '_> {
    /// Gives the bits of the result.
    pub(super) fn float_extreme(&mut self, count: Value) -> Value {
        use FloatCC::*;
        let (ty, unrolling) = (self.choices.pick(&[F32, F64]), self.choices.pick(&[1, 1, 2, 4]));
        let (bits, top) = (ty.as_int(), |high: u64| high << (ty.bits() - 16));
        let orders = [
            LessThan,
            LessThanOrEqual,
            GreaterThan,
            GreaterThanOrEqual,
            UnorderedOrLessThan,
            UnorderedOrGreaterThanOrEqual,
        ];
        let (condition, [is_swapped, takes_term]) =
            (self.choices.pick(&orders), [(); 2].map(|()| self.choices.one_in(2)));
        // These would give a NaN of any payload.
        let opcode = self.choices.one_in(6).then(|| self.choices.pick(&[Fmin, Fmax]));
        let kept = self.choices.pick(&[0x8000, 0xc000, 0x4100, 0xbfff, if opcode.is_some() { 0xbfff } else { 0xffff }]);
        let set = self.choices.pick(&[0, 0, 0x8000, if opcode.is_some() { 0 } else { 0x7e00 }]);
        let start = self.choices.pick(&[0, 0x8000, 0x4000, 0xc000, if opcode.is_some() { 0 } else { 0x7ffc }]);
        let [kept, set, start] = [kept, set, start].map(|high| self.constant(bits, top(high)));
        let (start, count, zero) = (self.cast(ty, start), self.resize(I64, count), self.constant(I64, 0));

        let ((header, [index, carried]), (body, []), (exit, [])) =
            (self.block_with([I64, ty]), self.block_with([]), self.block_with([]));
        self.builder.ins().jump(header, &arguments(&[zero, start]));
        self.builder.switch_to_block(header);
        let goes_on = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, count);
        self.builder.ins().brif(goes_on, body, &[], exit, &[]);
        self.builder.switch_to_block(body);
        let offset = self.shift(Ishl, index, ty.bytes().ilog2() as usize);
        let (pointer, mut extreme) = (self.binary(Iadd, self.pointers.memory, offset), carried);
        let flags = MemFlagsData::new().with_notrap().with_alias_region(self.pointers.regions[0]);
        for element in 0..unrolling {
            let loaded = self.builder.ins().load(bits, flags, pointer, REACH as i32 + element * ty.bytes() as i32);
            let masked = self.binary(Band, loaded, kept);
            let term = self.binary(Bor, masked, set);
            let term = self.cast(ty, term);
            let [left, right] = if is_swapped { [extreme, term] } else { [term, extreme] };
            extreme = match opcode {
                Some(opcode) => self.binary(opcode, left, right),
                None => {
                    let (holds, [a, b]) = (
                        self.builder.ins().fcmp(condition, left, right),
                        if takes_term { [term, extreme] } else { [extreme, term] },
                    );
                    self.builder.ins().select(holds, a, b)
                }
            };
        }
        let step = self.constant(I64, unrolling as u64);
        let next = self.binary(Iadd, index, step);
        self.builder.ins().jump(header, &arguments(&[next, extreme]));
        self.builder.switch_to_block(exit);
        self.cast(bits, carried)
    }
}
