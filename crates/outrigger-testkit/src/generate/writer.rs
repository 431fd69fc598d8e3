//! The state of a function being generated, and the plain values that patterns are built from.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{
    AbiParam, Endianness, Function, InstBuilder, MemFlagsData, Opcode, Signature, StackSlot, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::memory::Pointers;
use super::{Choices, exits, real};

pub(super) const SCALARS: [Type; 4] = [I8, I16, I32, I64];
pub(super) const VECTORS: [Type; 4] = [I8X16, I16X8, I32X4, I64X2];

pub(super) struct Writer<'a, 'data, 'func> {
    pub choices: Choices<'a, 'data>,
    pub builder: FunctionBuilder<'func>,
    /// The values that dominate the current position.
    pub values: Vec<Value>,
    pub pointers: Pointers,
    /// The functions that are called, by the name `%calleeN`.
    pub callees: Vec<Function>,
    /// A slot of variables that any statement may read or change.
    pub locals: Option<(StackSlot, Type)>,
    pub isa: &'a dyn TargetIsa,
    pub is_x64: bool,
    /// Whether floats must give the same bits off and on, NaNs too.
    pub has_exact_floats: bool,
    /// Statements that may still be written.
    pub budget: usize,
}

impl<'a> Writer<'a, '_, '_> {
    /// `%generated`, and then the functions that it calls.
    pub(super) fn functions(
        mut choices: Choices<'a, '_>,
        isa: &'a dyn TargetIsa,
        is_exact: bool,
        is_bare: bool,
    ) -> Vec<Function> {
        let mut signature = Signature::new(isa.default_call_conv());
        signature.params = [I64, I64, I64, I32, I64, I64].map(AbiParam::new).into();
        signature.returns.push(AbiParam::new(I64));
        let mut func = Function::with_name_signature(UserFuncName::testcase("generated"), signature);
        if choices.one_in(3) {
            exits::check_stack(&mut func);
        }
        let mut context = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut func, &mut context);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let params = builder.block_params(entry).to_vec();
        let pointers = Pointers::new(&mut builder, &params, &mut choices);
        // Most faults show in a statement or two, and those are the cheapest to try.
        let budget = choices.pick(&[1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 6, 12]);
        let mut writer = Writer {
            choices,
            builder,
            values: params[4..].to_vec(),
            pointers,
            callees: Vec::new(),
            locals: None,
            isa,
            is_x64: isa.name() == "x64",
            has_exact_floats: is_exact && isa.flags().enable_nan_canonicalization(),
            budget,
        };
        if is_bare {
            writer.bare_calls();
        } else {
            writer.body();
        }
        writer.builder.seal_all_blocks();
        writer.builder.finalize(isa.frontend_config());
        let callees = writer.callees;
        real::inline_donors(func, callees)
    }

    fn body(&mut self) {
        let mut held = Vec::new();
        for _ in 0..self.choices.pick(&[0, 0, 0, 0, 0, 1, 1, 2]) {
            held.extend(self.early_return());
        }
        self.declare_locals();
        while self.budget > 0 {
            self.statement();
        }
        for value in held {
            self.publish(value);
        }
        self.publish_slot();
        self.touch_locals();
        let result = self.value(I64);
        self.builder.ins().return_(&[result]);
    }

    pub(super) fn statement(&mut self) {
        self.budget = self.budget.saturating_sub(1);
        self.touch_locals();
        let result = match self.choices.below(88) {
            0..=2 => self.integer_chain(),
            3 if self.choices.one_in(2) => self.computed_in_two_widths(),
            3 => self.float_chain(),
            4..=6 => self.shuffle_tree(),
            7 | 8 => self.pair(),
            9 | 10 => self.assembled_load(),
            11..=13 => return self.store_run(),
            14 => return self.control_flow(),
            15 => return self.obstacle(),
            16 => return self.neighbours(),
            17..=20 => self.vector_idiom(),
            21..=25 => self.wide_arithmetic(),
            26..=28 => self.accumulating_loop(),
            29 => self.indexing_loop(),
            30 => self.variables(),
            31 | 32 => self.sum_of_steps(),
            33 | 34 => self.idiom(),
            35..=38 => self.graph(),
            39 | 40 => return self.any_call(),
            41 => self.crowded(),
            42 => self.guarded_load(),
            43 => self.overwritten_store(),
            44 => self.float_comparison(),
            45 => return self.read_modify_write(),
            46 => self.sum_with_known_zeros(),
            47..=54 | 66..=69 => self.array_loop(),
            70..=76 => self.repeated_work(),
            77..=79 => self.simd_loop(),
            80 | 81 => self.byte_products(),
            82..=84 => return self.like_stores(),
            85 | 86 => self.sum_of_like_terms(),
            87 => self.checked_join(),
            55 | 56 => self.repeated_test(),
            57 => self.loop_of_steps(),
            58 if self.choices.one_in(2) => self.widened_halves(),
            58 => self.broadcast_lanes(),
            59..=62 => self.state_machines(2),
            _ => return self.real_function(),
        };
        self.values.push(result);
        if self.budget > 0 && self.choices.one_in(6) {
            // The e-graph sinks the whole pattern past this, to its first use.
            self.control_flow();
        }
        if !self.choices.one_in(8) {
            self.publish(result);
        }
    }

    pub(super) fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    pub(super) fn any_type(&mut self) -> Type {
        self.choices.pick(&[I32, I64, I32X4, I8, I16, I128, I8X16, I16X8, I64X2])
    }

    /// An earlier value of this type, a constant, or a newly loaded one.
    pub(super) fn value(&mut self, ty: Type) -> Value {
        if ty.lane_type().is_float() {
            return self.small_float(ty);
        }
        let known: Vec<Value> = self.values.iter().copied().filter(|&value| self.type_of(value) == ty).collect();
        match self.choices.below(8) {
            0..=3 if !known.is_empty() => self.choices.pick(&known),
            7 => {
                let bits =
                    [0, 1, u64::MAX, 255].get(self.choices.below(8)).copied().unwrap_or_else(|| self.choices.bits());
                self.constant(ty, bits)
            }
            choice => {
                let loaded = self.plain_load(ty);
                if choice < 5 {
                    self.values.push(loaded);
                }
                loaded
            }
        }
    }

    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Value {
        if ty.is_vector() {
            let bytes = [bits.to_le_bytes(), bits.rotate_left(8).to_le_bytes()].concat();
            self.vector_constant(ty, &bytes)
        } else if ty == I128 {
            let half = self.constant(I64, bits);
            self.builder.ins().iconcat(half, half)
        } else {
            self.builder.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64)
        }
    }

    pub(super) fn vector_constant(&mut self, ty: Type, bytes: &[u8]) -> Value {
        let constant = self.builder.func.dfg.constants.insert(bytes.into());
        self.builder.ins().vconst(ty, constant)
    }

    pub(super) fn unary(&mut self, opcode: Opcode, operand: Value) -> Value {
        let ty = self.type_of(operand);
        let (inst, dfg) = self.builder.ins().Unary(opcode, ty, operand);
        dfg.first_result(inst)
    }

    pub(super) fn binary(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        let ty = self.type_of(left);
        let (inst, dfg) = self.builder.ins().Binary(opcode, ty, left, right);
        dfg.first_result(inst)
    }

    pub(super) fn either_order(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        if self.choices.one_in(2) { self.binary(opcode, b, a) } else { self.binary(opcode, a, b) }
    }

    pub(super) fn shift(&mut self, opcode: Opcode, operand: Value, amount: usize) -> Value {
        let amount = self.constant(I32, amount as u64);
        self.binary(opcode, operand, amount)
    }

    pub(super) fn cast(&mut self, ty: Type, value: Value) -> Value {
        let little = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(value) == ty { value } else { self.builder.ins().bitcast(ty, little, value) }
    }

    /// Zero-extends or truncates a scalar.
    pub(super) fn resize(&mut self, ty: Type, value: Value) -> Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less => self.builder.ins().uextend(ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.builder.ins().ireduce(ty, value),
        }
    }

    pub(super) fn comparison(&mut self) -> IntCC {
        self.choices.pick(&[
            IntCC::UnsignedLessThan,
            IntCC::SignedGreaterThan,
            IntCC::Equal,
            IntCC::SignedLessThanOrEqual,
        ])
    }

    pub(super) fn condition(&mut self) -> Value {
        let (code, a, b) = (self.comparison(), self.value(I32), self.value(I32));
        self.builder.ins().icmp(code, a, b)
    }

    /// An associative, commutative operation that both targets can do on `ty`.
    pub(super) fn associative_operation(&mut self, ty: Type) -> Opcode {
        use Opcode::*;
        match self.choices.pick(&[Iadd, Iadd, Iadd, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax]) {
            Imul if ty == I8X16 && self.is_x64 => Iadd,
            Smin | Smax | Umin | Umax if ty == I128 => Bxor,
            opcode => opcode,
        }
    }
}
