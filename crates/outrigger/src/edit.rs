//! Edits that every pass needs.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, DataFlowGraph, Endianness, Function, Inst, InstBuilder, InstructionData, MemFlagsData,
    Opcode, Type, Value, types,
};

use crate::analysis::bytes::ByteFacts;
use crate::analysis::cone::Tracer;
use crate::analysis::effects::is_removable;
use crate::analysis::pattern;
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

pub(crate) fn vector_constant(at: &mut FuncCursor, bytes: [u8; 16]) -> Value {
    let constant = at.func.dfg.constants.insert(bytes[..].into());
    at.ins().vconst(types::I8X16, constant)
}

/// An integer of at most 64 bits, from the low bits of `bits`.
pub(crate) fn constant(at: &mut FuncCursor, ty: Type, bits: u64) -> Value {
    at.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64)
}

/// Changes the arguments on each edge of a branch. `change` is told where the edge goes, and may add instructions
/// before the branch.
///
/// Lists of arguments and tables are never changed in place: a branch that Cranelift has folded still shares them with
/// the one that replaced it, and an embedder may give two branches one table.
pub(crate) fn change_edges(
    func: &mut Function,
    branch: Inst,
    mut change: impl FnMut(&mut FuncCursor, Block, &mut Vec<BlockArg>),
) {
    let dfg = &mut func.stencil.dfg;
    match &mut dfg.insts[branch] {
        InstructionData::BranchTable { table, .. } => *table = dfg.jump_tables.push(dfg.jump_tables[*table].clone()),
        InstructionData::TryCall { exception, .. } | InstructionData::TryCallIndirect { exception, .. } => {
            *exception = dfg.exception_tables.push(dfg.exception_tables[*exception].clone());
        }
        _ => {}
    }
    let mut arguments = Vec::new();
    for index in 0..pattern::edges(&func.dfg, branch).len() {
        let dfg = &func.dfg;
        let edge = pattern::edges(dfg, branch)[index];
        let target = edge.block(&dfg.value_lists);
        arguments.extend(edge.args(&dfg.value_lists).map(|argument| argument.map_value(|v| dfg.resolve_aliases(v))));
        change(&mut cursor(func, branch, branch), target, &mut arguments);
        let dfg = &mut func.dfg;
        let edge = BlockCall::new(target, arguments.drain(..), &mut dfg.value_lists);
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)[index] = edge;
    }
}

/// Makes `inst` alone read `new` in place of `old`.
pub(crate) fn replace_operand(func: &mut Function, inst: Inst, old: Value, new: Value) {
    // The edges get lists of their own first.
    change_edges(func, inst, |_, _, _| {});
    func.dfg.map_inst_values(inst, |value| if value == old { new } else { value });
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
    insts_since(func, first_new).for_each(|new| uses.add(&func.dfg, new));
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
    pub(crate) fn compute(func: &Function, domtree: &DominatorTree) -> Self {
        Self { uses: Uses::compute(func), facts: ByteFacts::compute(func, domtree) }
    }

    pub(crate) fn tracer<'a>(&'a self, func: &'a Function) -> Tracer<'a> {
        Tracer { dfg: &func.dfg, facts: &self.facts, uses: &self.uses }
    }

    /// Takes in the instructions numbered from `first_new`.
    pub(crate) fn add_since(&mut self, func: &Function, first_new: usize) {
        insts_since(func, first_new).for_each(|inst| self.uses.add(&func.dfg, inst));
        self.learn_since(func, first_new);
    }

    fn learn_since(&mut self, func: &Function, first_new: usize) {
        let results = insts_since(func, first_new).flat_map(|inst| func.dfg.inst_results(inst));
        results.for_each(|&result| self.facts.learn(&func.dfg, result));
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

/// Removes the instructions that have no effect and no user, and resolves the aliases among the others' operands.
pub(crate) fn remove_dead_code(func: &mut Function, domtree: &DominatorTree) {
    let mut used = EntitySet::with_capacity(func.dfg.num_values());
    // Users come before their operands in this walk, so one sweep is enough.
    for &block in domtree.cfg_postorder() {
        let mut next = func.layout.last_inst(block);
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            let dfg = &func.dfg;
            if dfg.inst_results(inst).iter().all(|&result| !used.contains(result)) && is_removable(dfg, inst) {
                func.layout.remove_inst(inst);
            } else {
                let mut has_alias = false;
                pattern::for_each_operand(dfg, inst, |value| match dfg.value_is_real(value) {
                    true => _ = used.insert(value),
                    false => has_alias = true,
                });
                if has_alias {
                    let mut operands: Vec<Value> = dfg.inst_values(inst).collect();
                    operands.iter_mut().for_each(|value| *value = shorten_aliases(&mut func.dfg, *value));
                    used.extend(operands.iter().copied());
                    func.dfg.overwrite_inst_values(inst, operands.into_iter());
                }
            }
        }
    }
}

/// Resolves `value` with path compression, so that a long chain of aliases is followed only once.
fn shorten_aliases(dfg: &mut DataFlowGraph, mut value: Value) -> Value {
    let real = dfg.resolve_aliases(value);
    while let Some(next) = dfg.value_alias_dest_for_serialization(value).filter(|&next| next != real) {
        dfg.change_to_alias(std::mem::replace(&mut value, next), real);
    }
    real
}
