//! Changes what a branch passes, and where to.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Inst, InstructionData, Value};

use super::cursor;
use crate::analysis::pattern;

/// Changes the arguments on each edge of a branch. `change` is told where the edge goes, and may add instructions
/// before the branch.
pub(crate) fn change_edges(
    func: &mut Function,
    branch: Inst,
    mut change: impl FnMut(&mut FuncCursor, Block, &mut Vec<BlockArg>),
) {
    redirect_edges(func, branch, |at, target, arguments| change(at, *target, arguments));
}

/// As `change_edges`, and may send an edge elsewhere.
///
/// Lists of arguments and tables are never changed in place: a branch that Cranelift has folded still shares them with
/// the one that replaced it, and an embedder may give two branches one table.
pub(crate) fn redirect_edges(
    func: &mut Function,
    branch: Inst,
    mut change: impl FnMut(&mut FuncCursor, &mut Block, &mut Vec<BlockArg>),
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
        let mut target = edge.block(&dfg.value_lists);
        arguments.extend(edge.args(&dfg.value_lists).map(|argument| argument.map_value(|v| dfg.resolve_aliases(v))));
        change(&mut cursor(func, branch, branch), &mut target, &mut arguments);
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
