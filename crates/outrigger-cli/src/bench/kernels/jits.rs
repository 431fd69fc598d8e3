//! Kernels written as the JITs of numeric, imaging, emulation and database programs write their code.

use cranelift_codegen::ir::types::{F32X4, F64, I8, I8X16, I32, I32X4, I64};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind, Type, Value};

use super::Body;

impl Body<'_> {
    fn cast(&mut self, ty: Type, value: Value) -> Value {
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn swizzle(&mut self, value: Value, byte: impl Fn(u8) -> u8) -> Value {
        let mask = self.builder.func.dfg.constants.insert((0..16).map(byte).collect());
        let mask = self.builder.ins().vconst(I8X16, mask);
        self.builder.ins().swizzle(value, mask)
    }
}

/// A Runge-Kutta step of two equations: weighted sums of stages, each kept in a stack slot. The numbers are small and
/// whole, so that `fast-math` and `contract` give the same result.
pub(super) fn stage_sums(body: &mut Body, state: &mut [Value]) {
    let flags = MemFlagsData::trusted();
    let seed = body.with_constant(Opcode::Band, state[0], 0xff);
    let start = body.builder.ins().fcvt_from_uint(F64, seed);
    let sums = [(); 2].map(|()| {
        let slot = body.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
        let sum = body.builder.ins().stack_addr(I64, slot, 0);
        body.builder.ins().store(flags, start, sum, 0);
        sum
    });
    for index in 0..14 {
        let (stage, sum) = (body.load(I8, 16 + index), sums[index % 2]);
        let (stage, weight) = (body.builder.ins().uextend(I32, stage), body.builder.ins().f64const((3 + index) as f64));
        let stage = body.builder.ins().fcvt_from_sint(F64, stage);
        let (term, so_far) = (body.binary(Opcode::Fmul, stage, weight), body.builder.ins().load(F64, flags, sum, 0));
        let next = body.binary(Opcode::Fadd, so_far, term);
        body.builder.ins().store(flags, next, sum, 0);
    }
    let [a, b] = sums.map(|sum| body.builder.ins().load(F64, flags, sum, 0));
    let both = body.binary(Opcode::Fadd, a, b);
    let bits = body.cast(I64, both);
    state[0] = body.with_constant(Opcode::Ushr, bits, 36);
}

/// Four pixels' channels, converted to floats and weighted.
pub(super) fn pixel_expression(body: &mut Body, state: &mut [Value]) {
    let (pixels, mask) = (body.load(I32X4, 1), body.builder.ins().iconst(I32, 0xff));
    let mask = body.builder.ins().splat(I32X4, mask);
    let weighted = [(0, 2.0), (8, 5.0), (16, 1.0)].map(|(shift, weight)| {
        let moved = body.with_constant(Opcode::Ushr, pixels, shift);
        let (channel, weight) = (body.binary(Opcode::Band, moved, mask), body.builder.ins().f32const(weight));
        let (channel, weight) =
            (body.builder.ins().fcvt_from_uint(F32X4, channel), body.builder.ins().splat(F32X4, weight));
        body.binary(Opcode::Fmul, channel, weight)
    });
    let luma = weighted.into_iter().reduce(|sum, term| body.binary(Opcode::Fadd, sum, term)).expect("there are three");
    let bits = body.cast(I32X4, luma);
    state[0] = body.binary(Opcode::Bxor, state[0], bits);
}

/// A big-endian guest's instructions, translated one at a time: each swaps its operands in and its result out.
pub(super) fn emulated_vector_unit(body: &mut Body, state: &mut [Value]) {
    for index in 0..4 {
        let loaded = body.load(I8X16, 1 + index);
        let guest = body.swizzle(loaded, |byte| byte ^ 3);
        let turned = body.swizzle(guest, |byte| (byte + 4) % 16);
        let register = body.swizzle(state[0], |byte| byte ^ 3);
        let mixed = body.binary(Opcode::Iadd, register, turned);
        state[0] = body.swizzle(mixed, |byte| byte ^ 3);
    }
}

/// `SUM(price * quantity)` over two vectors of rows, each reduced to a scalar as it is read.
pub(super) fn column_aggregate(body: &mut Body, state: &mut [Value]) {
    for batch in 1..3 {
        let (prices, quantities) = (body.load(I32X4, batch), body.load(I32X4, 16 + batch));
        let products = body.binary(Opcode::Imul, prices, quantities);
        for lane in 0..4 {
            let product = body.builder.ins().extractlane(products, lane);
            state[0] = body.binary(Opcode::Iadd, state[0], product);
        }
    }
}
