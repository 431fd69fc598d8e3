//! Edits that every pass needs.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Type, Value};

use crate::analysis::effects::is_removable;

/// A cursor whose new instructions go before `before` and take the source location of `like`.
pub(crate) fn cursor(func: &mut Function, before: Inst, like: Inst) -> FuncCursor<'_> {
    let srcloc = func.srcloc(like);
    FuncCursor::new(func).at_inst(before).with_srcloc(srcloc)
}

pub(crate) fn binary(at: &mut FuncCursor, opcode: Opcode, left: Value, right: Value) -> Value {
    let ty = at.func.dfg.value_type(left);
    let (inst, dfg) = at.ins().Binary(opcode, ty, left, right);
    dfg.first_result(inst)
}

/// An integer of at most 64 bits, from the low bits of `bits`.
pub(crate) fn constant(at: &mut FuncCursor, ty: Type, bits: u64) -> Value {
    at.ins().iconst(ty, (bits & u64::MAX >> (64 - ty.bits())) as i64)
}

/// Makes every user of `inst`'s one result use `value`, and removes `inst`.
pub(crate) fn replace(func: &mut Function, inst: Inst, value: Value) {
    let result = func.dfg.first_result(inst);
    func.dfg.clear_results(inst);
    func.dfg.change_to_alias(result, value);
    func.layout.remove_inst(inst);
}

/// Removes the instructions that have no effect and no user.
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
                dfg.inst_values(inst).for_each(|value| _ = used.insert(value));
            }
        }
    }
}
