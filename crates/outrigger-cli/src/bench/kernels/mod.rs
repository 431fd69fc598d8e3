//! The built-in kernels. Each is the body of a loop that carries some values round and reads a small buffer.

mod arrays;
mod jits;

use cranelift_codegen::ir::types::{I8, I8X16, I32, I32X4, I64};
use cranelift_codegen::ir::{
    AbiParam, BlockArg, Function, InstBuilder, MemFlagsData, Opcode, Signature, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

pub(super) const DATA_BYTES: usize = arrays::BYTES;
const ITERATIONS: u64 = 50_000;

pub(super) struct Kernel {
    pub name: &'static str,
    /// The type and the number of the carried values.
    state: (Type, usize),
    step: fn(&mut Body, &mut [Value]),
}

pub(super) fn all() -> impl Iterator<Item = &'static Kernel> {
    KERNELS.iter().chain(arrays::KERNELS)
}

const KERNELS: &[Kernel] = &[
    Kernel { name: "sum of 16 loads", state: (I64, 1), step: |body, state| chain(body, state, Opcode::Iadd, 16, 16) },
    Kernel { name: "vector add chain", state: (I32X4, 1), step: |body, state| chain(body, state, Opcode::Iadd, 8, 32) },
    Kernel {
        name: "vector multiply chain",
        state: (I32X4, 1),
        step: |body, state| chain(body, state, Opcode::Imul, 32, 32),
    },
    Kernel {
        name: "scalar multiply chain",
        state: (I64, 1),
        step: |body, state| chain(body, state, Opcode::Imul, 32, 32),
    },
    Kernel { name: "16 multiply-adds", state: (I32X4, 1), step: multiply_adds },
    Kernel { name: "chacha double round", state: (I32, 16), step: chacha_double_round },
    Kernel { name: "little-endian words", state: (I32, 1), step: |body, state| assembled_words(body, state, false) },
    Kernel { name: "big-endian words", state: (I32, 1), step: |body, state| assembled_words(body, state, true) },
    Kernel { name: "big-endian doublewords", state: (I64, 1), step: |body, state| assembled_words(body, state, true) },
    Kernel { name: "shuffle tower", state: (I8X16, 2), step: shuffle_tower },
    Kernel { name: "sorted pair products", state: (I64, 1), step: sorted_pair_products },
    Kernel { name: "ODE solver's sums", state: (I64, 1), step: jits::stage_sums },
    Kernel { name: "pixel expression", state: (I32X4, 1), step: jits::pixel_expression },
    Kernel { name: "emulated vector unit", state: (I8X16, 1), step: jits::emulated_vector_unit },
    Kernel { name: "column aggregate", state: (I32, 1), step: jits::column_aggregate },
];

struct Body<'a> {
    builder: FunctionBuilder<'a>,
    data: Value,
}

impl Body<'_> {
    /// The `index`th value of type `ty` in the buffer.
    fn load(&mut self, ty: Type, index: usize) -> Value {
        self.builder.ins().load(ty, MemFlagsData::new().with_notrap(), self.data, Self::offset(ty, index))
    }

    fn store(&mut self, value: Value, index: usize) {
        let offset = Self::offset(self.type_of(value), index);
        self.builder.ins().store(MemFlagsData::new().with_notrap(), value, self.data, offset);
    }

    fn offset(ty: Type, index: usize) -> i32 {
        assert!((index + 1) * ty.bytes() as usize <= DATA_BYTES, "a kernel reaches past its buffer");
        index as i32 * ty.bytes() as i32
    }

    fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    fn binary(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        let ty = self.type_of(left);
        let (inst, dfg) = self.builder.ins().Binary(opcode, ty, left, right);
        dfg.first_result(inst)
    }

    fn with_constant(&mut self, opcode: Opcode, left: Value, right: i64) -> Value {
        let ty = self.type_of(left).lane_type();
        let right = self.builder.ins().iconst(ty, right);
        self.binary(opcode, left, right)
    }
}

impl Kernel {
    /// How many make one timed run.
    pub(super) fn iterations(&self) -> u64 {
        if arrays::KERNELS.iter().any(|other| other.name == self.name) { arrays::ITERATIONS } else { ITERATIONS }
    }

    /// `fn(data: *mut u8, iterations: u64)`, which takes the state from the start of the buffer and leaves it there.
    pub(super) fn function(&self, isa: &dyn TargetIsa) -> Function {
        let mut signature = Signature::new(isa.default_call_conv());
        signature.params = vec![AbiParam::new(I64); 2];
        let mut func = Function::with_name_signature(UserFuncName::default(), signature);
        let mut context = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut func, &mut context);
        let [entry, repeat, exit] = [(); 3].map(|()| builder.create_block());
        let [data, iterations] = [(); 2].map(|()| builder.append_block_param(entry, I64));
        let mut body = Body { builder, data };
        let (ty, count) = self.state;
        let arguments = |counter, state: &[Value]| {
            Vec::from_iter([counter].iter().chain(state).map(|&value| BlockArg::Value(value)))
        };

        body.builder.switch_to_block(entry);
        let first: Vec<Value> = (0..count).map(|index| body.load(ty, index)).collect();
        body.builder.ins().jump(repeat, &arguments(iterations, &first));

        let remaining = body.builder.append_block_param(repeat, I64);
        let mut state: Vec<Value> = (0..count).map(|_| body.builder.append_block_param(repeat, ty)).collect();
        body.builder.switch_to_block(repeat);
        (self.step)(&mut body, &mut state);
        let remaining = body.with_constant(Opcode::Isub, remaining, 1);
        body.builder.ins().brif(remaining, repeat, &arguments(remaining, &state), exit, &[]);

        body.builder.switch_to_block(exit);
        for (index, &value) in state.iter().enumerate() {
            body.store(value, index);
        }
        body.builder.ins().return_(&[]);
        body.builder.seal_all_blocks();
        body.builder.finalize(isa.frontend_config());
        func
    }
}

/// A serial chain of `terms` terms, drawn in turn from `loads` loaded values.
fn chain(body: &mut Body, state: &mut [Value], opcode: Opcode, loads: usize, terms: usize) {
    let ty = body.type_of(state[0]);
    let mut loaded = Vec::new();
    for term in 0..terms {
        if term < loads {
            loaded.push(body.load(ty, term));
        }
        state[0] = body.binary(opcode, state[0], loaded[term % loads]);
    }
}

fn multiply_adds(body: &mut Body, state: &mut [Value]) {
    for index in 0..16 {
        let (a, b) = (body.load(I32X4, index), body.load(I32X4, 16 + index));
        let product = body.binary(Opcode::Imul, a, b);
        state[0] = body.binary(Opcode::Iadd, state[0], product);
    }
}

/// Sixteen live words: more than x86_64 has registers for.
fn chacha_double_round(body: &mut Body, x: &mut [Value]) {
    for diagonal in 0..2 {
        for column in 0..4 {
            let [a, b, c, d] = std::array::from_fn(|row| 4 * row + (column + row * diagonal) % 4);
            for (sum, addend, mixed, rotation) in [(a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)] {
                x[sum] = body.binary(Opcode::Iadd, x[sum], x[addend]);
                x[mixed] = body.binary(Opcode::Bxor, x[mixed], x[sum]);
                x[mixed] = body.with_constant(Opcode::Rotl, x[mixed], rotation);
            }
        }
    }
}

/// Eight words, each put together from its bytes.
fn assembled_words(body: &mut Body, state: &mut [Value], big_endian: bool) {
    let ty = body.type_of(state[0]);
    let size = ty.bytes() as usize;
    for word in 0..8 {
        let mut whole = None;
        for index in 0..size {
            let byte = body.load(I8, word * size + index);
            let byte = body.builder.ins().uextend(ty, byte);
            let byte =
                body.with_constant(Opcode::Ishl, byte, 8 * if big_endian { size - 1 - index } else { index } as i64);
            whole = Some(whole.map_or(byte, |whole| body.binary(Opcode::Bor, whole, byte)));
        }
        state[0] = body.binary(Opcode::Iadd, state[0], whole.expect("a word has bytes"));
    }
}

/// Each shuffle takes the one before and the second vector.
fn shuffle_tower(body: &mut Body, state: &mut [Value]) {
    for lanes in [[0, 4, 1, 5], [2, 0, 3, 1], [3, 6, 1, 0], [1, 0, 3, 2], [2, 3, 7, 0], [3, 1, 0, 2]] {
        let mask: Vec<u8> = lanes.into_iter().flat_map(|lane| 4 * lane..4 * lane + 4).collect();
        let mask = body.builder.func.dfg.immediates.push(mask.into());
        state[0] = body.builder.ins().shuffle(state[0], state[1], mask);
    }
    state[1] = body.binary(Opcode::Iadd, state[0], state[1]);
}

fn sorted_pair_products(body: &mut Body, state: &mut [Value]) {
    for index in 0..4 {
        let other = body.load(I64, index);
        let (low, high) = (body.binary(Opcode::Umin, state[0], other), body.binary(Opcode::Umax, state[0], other));
        state[0] = body.binary(Opcode::Imul, low, high);
    }
}
