//! Loops over arrays, with the test at the top and one element in a turn, as a query engine or a numeric language writes them.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{BlockArg, InstBuilder, MemFlagsData, Opcode, Type, Value};

use super::{Body, Kernel};

/// Three arrays of this many words fit the first-level cache. They follow a line that has the state.
const ELEMENTS: i64 = 2048;
pub(super) const BYTES: usize = 64 + 3 * 4 * ELEMENTS as usize;
pub(super) const ITERATIONS: u64 = 400;

const fn kernel(name: &'static str, step: fn(&mut Body, &mut [Value])) -> Kernel {
    Kernel { name, state: (I32, 1), step }
}

pub(super) const KERNELS: &[Kernel] = &[
    kernel("sum of u8", |body, state| reduce(body, state, Opcode::Iadd, |body, at| body.element(I8, false, 0, at))),
    kernel("sum of i16", |body, state| reduce(body, state, Opcode::Iadd, |body, at| body.element(I16, true, 0, at))),
    kernel("sum of i32", |body, state| reduce(body, state, Opcode::Iadd, |body, at| body.element(I32, true, 0, at))),
    kernel("dot product of u8", |body, state| dot_product(body, state, I8, false)),
    kernel("dot product of i16", |body, state| dot_product(body, state, I16, true)),
    kernel("dot product of i32", |body, state| dot_product(body, state, I32, true)),
    kernel("minimum of u8", |body, state| reduce(body, state, Opcode::Umin, |body, at| body.element(I8, false, 0, at))),
    kernel("minimum of i16", |body, state| {
        reduce(body, state, Opcode::Smin, |body, at| body.element(I16, true, 0, at))
    }),
    kernel("minimum of i32", |body, state| {
        reduce(body, state, Opcode::Smin, |body, at| body.element(I32, true, 0, at))
    }),
    kernel("count of u8", |body, state| count(body, state, I8, false)),
    kernel("count of i32", |body, state| count(body, state, I32, true)),
    kernel("differences of u8", |body, state| differences(body, state, I8, false)),
    kernel("differences of i16", |body, state| differences(body, state, I16, true)),
    kernel("map of i32", map),
    kernel("polynomial hash", hash),
];

impl Body<'_> {
    fn address(&mut self, ty: Type, array: i64, index: Value) -> (Value, i32) {
        let offset = self.with_constant(Opcode::Imul, index, ty.bytes().into());
        (self.binary(Opcode::Iadd, self.data, offset), (64 + 4 * ELEMENTS * array) as i32)
    }

    /// Extended to 32 bits.
    fn element(&mut self, ty: Type, is_signed: bool, array: i64, index: Value) -> Value {
        let (pointer, offset) = self.address(ty, array, index);
        let loaded = self.builder.ins().load(ty, MemFlagsData::trusted(), pointer, offset);
        match (ty, is_signed) {
            (I32, _) => loaded,
            (_, true) => self.builder.ins().sextend(I32, loaded),
            (_, false) => self.builder.ins().uextend(I32, loaded),
        }
    }

    /// `turn` takes the carried value and the index.
    fn for_each(&mut self, carried: &mut Value, turn: impl FnOnce(&mut Self, Value, Value) -> Value) {
        // Every byte of the data is odd, so this is a length that the compiler cannot know.
        let byte = self.load(I8, 63);
        let one = self.with_constant(Opcode::Band, byte, 1);
        let one = self.builder.ins().uextend(I64, one);
        let (length, zero) = (self.with_constant(Opcode::Imul, one, ELEMENTS), self.builder.ins().iconst(I64, 0));
        let [header, body, exit] = [(); 3].map(|()| self.builder.create_block());
        let [index, value] = [I64, I32].map(|ty| self.builder.append_block_param(header, ty));
        self.builder.ins().jump(header, &[zero, *carried].map(BlockArg::from));
        self.builder.switch_to_block(header);
        let goes_on = self.builder.ins().icmp(IntCC::SignedLessThan, index, length);
        self.builder.ins().brif(goes_on, body, &[], exit, &[]);
        self.builder.switch_to_block(body);
        let next = turn(self, value, index);
        let index = self.with_constant(Opcode::Iadd, index, 1);
        self.builder.ins().jump(header, &[index, next].map(BlockArg::from));
        self.builder.switch_to_block(exit);
        *carried = value;
    }
}

fn reduce(body: &mut Body, state: &mut [Value], opcode: Opcode, term: impl FnOnce(&mut Body, Value) -> Value) {
    body.for_each(&mut state[0], |body, total, index| {
        let term = term(body, index);
        body.binary(opcode, total, term)
    });
}

fn dot_product(body: &mut Body, state: &mut [Value], ty: Type, is_signed: bool) {
    reduce(body, state, Opcode::Iadd, |body, index| {
        let [a, b] = [0, 1].map(|array| body.element(ty, is_signed, array, index));
        body.binary(Opcode::Imul, a, b)
    });
}

fn count(body: &mut Body, state: &mut [Value], ty: Type, is_signed: bool) {
    reduce(body, state, Opcode::Iadd, |body, index| {
        let (element, bound) = (body.element(ty, is_signed, 0, index), body.builder.ins().iconst(I32, 100));
        let is_above = body.builder.ins().icmp(IntCC::SignedGreaterThan, element, bound);
        body.builder.ins().uextend(I32, is_above)
    });
}

fn differences(body: &mut Body, state: &mut [Value], ty: Type, is_signed: bool) {
    reduce(body, state, Opcode::Iadd, |body, index| {
        let [a, b] = [0, 1].map(|array| body.element(ty, is_signed, array, index));
        let difference = body.binary(Opcode::Isub, a, b);
        body.builder.ins().iabs(difference)
    });
}

fn map(body: &mut Body, state: &mut [Value]) {
    body.for_each(&mut state[0], |body, unchanged, index| {
        let [a, b] = [0, 1].map(|array| body.element(I32, true, array, index));
        let (sum, (pointer, offset)) = (body.binary(Opcode::Iadd, a, b), body.address(I32, 2, index));
        body.builder.ins().store(MemFlagsData::trusted(), sum, pointer, offset);
        unchanged
    });
}

fn hash(body: &mut Body, state: &mut [Value]) {
    body.for_each(&mut state[0], |body, hash, index| {
        let (scaled, byte) = (body.with_constant(Opcode::Imul, hash, 31), body.element(I8, false, 0, index));
        body.binary(Opcode::Iadd, scaled, byte)
    });
}
