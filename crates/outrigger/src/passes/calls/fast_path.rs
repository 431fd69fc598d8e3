//! Cuts a callee down to its fast path, for inlining, where the rest is cold.
//!
//! ```text
//! check: brif x < 0, bad, good          brif x < 0, slow, good
//! bad:   ...; call throw; trap          slow cold: v1 = call check(x); return v1
//! good:  return x + 1                   good:  return x + 1
//! ```
//!
//! Safe because: nothing has been stored or called on any way to the cold code, so the whole function can start again.
//! That includes its checks of fuel and of the epoch. The cold code also keeps its frame in a backtrace.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, ExtFuncData, ExternalName, Function, InstBuilder, Opcode};

use super::insts;
use crate::analysis::effects::Effect;
use crate::analysis::frequency::cold_blocks;
use crate::analysis::pattern;
use crate::edit::control_flow;

/// `None` if the function has no such path, or nothing to leave out but traps. Its name must be the one that calls use.
pub(super) fn of(func: &Function) -> Option<Function> {
    let opcodes = || insts(func).map(|inst| func.dfg.insts[inst].opcode());
    if !opcodes().any(|opcode| opcode == Opcode::Trap) || !opcodes().any(Opcode::is_call) {
        return None;
    }
    let mut fast = func.clone();
    let flow = control_flow::remove_unreachable(&mut fast);
    let cold = cold_blocks(&fast, &flow);
    let exits = ways_out(&fast, &cold)?;

    let (slow, params) = (fast.dfg.make_block(), func.dfg.block_params(func.layout.entry_block()?));
    let signature = fast.import_signature(func.signature.clone());
    let name = ExternalName::User(fast.declare_imported_user_function(func.name.get_user()?.clone()));
    let whole = fast.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
    fast.layout.append_block(slow);
    fast.layout.set_cold(slow);
    let mut at = FuncCursor::new(&mut fast).at_bottom(slow);
    let call = at.ins().call(whole, params);
    let results = at.func.dfg.inst_results(call).to_vec();
    at.ins().return_(&results);
    for block in exits {
        let (branch, dfg) = (func.layout.last_inst(block)?, &mut fast.stencil.dfg);
        for edge in dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables) {
            if cold.contains(edge.block(&dfg.value_lists)) {
                edge.clear(&mut dfg.value_lists);
                edge.set_block(slow, &mut dfg.value_lists);
            }
        }
    }
    control_flow::remove_unreachable(&mut fast);
    let has_slots = insts(&fast).any(|inst| fast.dfg.insts[inst].stack_slot().is_some());
    if !has_slots {
        fast.sized_stack_slots.clear();
    }
    Some(fast)
}

/// The warm blocks that branch to cold ones. `None` if one of them may come after an effect.
fn ways_out(func: &Function, cold: &EntitySet<Block>) -> Option<Vec<Block>> {
    let has_effect = |&block: &Block| {
        func.layout.block_insts(block).any(|inst| match Effect::of(func, inst) {
            Effect::Store(_) => true,
            Effect::Barrier => !matches!(func.dfg.insts[inst].opcode(), Opcode::Jump | Opcode::Brif | Opcode::BrTable),
            _ => false,
        })
    };
    let warm = || func.layout.blocks().filter(|&block| !cold.contains(block));
    let (mut after_effect, mut pending) = (EntitySet::<Block>::new(), Vec::from_iter(warm().filter(has_effect)));
    while let Some(block) = pending.pop() {
        if after_effect.insert(block) {
            pending.extend(func.block_successors(block));
        }
    }
    let mut exits = Vec::new();
    for block in warm() {
        let edges = pattern::edges(&func.dfg, func.layout.last_inst(block)?);
        if edges.iter().any(|edge| cold.contains(edge.block(&func.dfg.value_lists))) {
            exits.push(Some(block).filter(|&block| !after_effect.contains(block))?);
        }
    }
    (!exits.is_empty()).then_some(exits)
}
