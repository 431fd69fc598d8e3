//! The editor, through which every change to a function goes, and the edits that passes share.

pub(crate) mod accumulators;
pub(crate) mod available;
pub(crate) mod control_flow;
pub(crate) mod dead_params;
mod edges;
mod editor;
pub(crate) mod load_group;
pub(crate) mod operands;
pub(crate) mod place;
pub(crate) mod ssa;
pub(crate) mod summing;
mod tidy;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Endianness, Function, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, types};

pub(crate) use self::edges::{change_edges, redirect_edges, replace_operand};
pub(crate) use self::editor::{Accepted, Editor, Pass, Scope, Setting};
use crate::analysis::bytes::ByteFacts;
use crate::analysis::trace::Tracer;
use crate::analysis::uses::Uses;

/// A cursor whose new instructions go before `before` and take the source location of `like`.
pub(crate) fn cursor(func: &mut Function, before: Inst, like: Inst) -> FuncCursor<'_> {
    let srcloc = func.srcloc(like);
    FuncCursor::new(func).at_inst(before).with_srcloc(srcloc)
}

/// An instruction that has only operands, and takes its type from the first.
pub(crate) fn operation(at: &mut FuncCursor, opcode: Opcode, operands: &[Value]) -> Value {
    let ty = at.func.dfg.value_type(operands[0]);
    let (inst, dfg) = match *operands {
        [only] => at.ins().Unary(opcode, ty, only),
        [left, right] => at.ins().Binary(opcode, ty, left, right),
        _ => at.ins().Ternary(opcode, ty, operands[0], operands[1], operands[2]),
    };
    dfg.first_result(inst)
}

/// The sum of one or more terms, each with whether it is subtracted.
pub(crate) fn sum(at: &mut FuncCursor, terms: impl IntoIterator<Item = (Value, bool)>) -> Value {
    let total = terms.into_iter().fold(None, |total, (term, negated)| {
        Some(match (total, negated) {
            (None, false) => term,
            (None, true) => at.ins().ineg(term),
            (Some(total), false) => at.ins().iadd(total, term),
            (Some(total), true) => at.ins().isub(total, term),
        })
    });
    total.expect("a sum has a term")
}

/// `value`'s low bytes as a `ty`, extended with zeros if there are too few.
pub(crate) fn convert(at: &mut FuncCursor, ty: Type, value: Value) -> Value {
    let from = at.func.dfg.value_type(value);
    let cast = |at: &mut FuncCursor, to: Type, value| match at.func.dfg.value_type(value) {
        from if from == to => value,
        from if from.lane_count() == to.lane_count() => at.ins().bitcast(to, MemFlagsData::new(), value),
        _ => at.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value),
    };
    if from.bits() == ty.bits() {
        return cast(at, ty, value);
    }
    let bits = cast(at, from.as_int(), value);
    let resized =
        if from.bits() > ty.bits() { at.ins().ireduce(ty.as_int(), bits) } else { at.ins().uextend(ty.as_int(), bits) };
    cast(at, ty, resized)
}

/// A value with the lowest byte of `byte` in each of its own.
pub(crate) fn repeated_byte(at: &mut FuncCursor, byte: Value, ty: Type) -> Value {
    let ones = u64::MAX / 0xff;
    match (crate::analysis::pattern::unsigned(&at.func.dfg, byte).map(|bits| bits as u8), ty.is_vector()) {
        (Some(byte), true) => vector_constant(at, [byte; 16]),
        (Some(byte), false) => constant(at, ty, ones * u64::from(byte)),
        (None, is_vector) => {
            let byte = convert(at, types::I8, byte);
            if is_vector {
                return at.ins().splat(ty, byte);
            }
            let (wide, ones) = (convert(at, ty, byte), constant(at, ty, ones));
            at.ins().imul(wide, ones)
        }
    }
}

pub(crate) fn vector_constant(at: &mut FuncCursor, bytes: [u8; 16]) -> Value {
    let constant = at.func.dfg.constants.insert(bytes[..].into());
    at.ins().vconst(types::I8X16, constant)
}

/// An integer of at most 64 bits, from the low bits of `bits`.
pub(crate) fn constant(at: &mut FuncCursor, ty: Type, bits: u64) -> Value {
    at.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64)
}

/// Makes every user of `inst`'s one result use `value`, and removes `inst`.
pub(crate) fn alias(func: &mut Function, inst: Inst, value: Value) {
    let result = func.dfg.first_result(inst);
    func.dfg.clear_results(inst);
    func.dfg.change_to_alias(result, value);
    func.layout.remove_inst(inst);
}

/// As `alias`, keeping `uses` up to date. The instructions numbered from `first_new` are those made for `value`.
pub(crate) fn replace(func: &mut Function, uses: &mut Uses, inst: Inst, value: Value, first_new: usize) {
    for new in insts_since(func, first_new) {
        uses.add(&func.dfg, new);
    }
    uses.transfer(func.dfg.first_result(inst), value);
    uses.remove(&func.dfg, inst);
    alias(func, inst, value);
}

/// The analyses that tracing bytes needs, kept up to date while a pass edits the function.
pub(crate) struct Known {
    pub uses: Uses,
    pub facts: ByteFacts,
}

impl Known {
    pub(crate) fn tracer<'a>(&'a self, func: &'a Function) -> Tracer<'a> {
        Tracer { dfg: &func.dfg, facts: &self.facts, uses: &self.uses }
    }

    /// Takes in the instructions numbered from `first_new`.
    pub(crate) fn add_since(&mut self, func: &Function, first_new: usize) {
        for inst in insts_since(func, first_new) {
            self.uses.add(&func.dfg, inst);
        }
        self.learn_since(func, first_new);
    }

    fn learn_since(&mut self, func: &Function, first_new: usize) {
        let results = insts_since(func, first_new).flat_map(|inst| func.dfg.inst_results(inst));
        for &result in results {
            self.facts.learn(&func.dfg, result);
        }
    }

    /// As the function of the same name.
    pub(crate) fn replace(&mut self, func: &mut Function, inst: Inst, value: Value, first_new: usize) {
        self.learn_since(func, first_new);
        replace(func, &mut self.uses, inst, value, first_new);
    }
}

/// The instructions made since the function had `count`.
pub(crate) fn insts_since(func: &Function, count: usize) -> impl Iterator<Item = Inst> + use<> {
    (count..func.dfg.num_insts()).map(Inst::new)
}

/// Whether `inst` was there when the function had `count` instructions.
pub(crate) fn is_older(inst: Inst, count: usize) -> bool {
    inst.index() < count
}
