//! Wasmtime's checks of fuel and of the epoch. Each is a branch to a block that calls the runtime, and comes back.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};

use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::model::module::{Runtime, calls};

pub(super) fn is_metered(runtime: &Runtime) -> bool {
    runtime.out_of_gas.is_some() || runtime.new_epoch.is_some()
}

pub(super) fn is_part_of_check(func: &Function, runtime: &Runtime, inst: Inst) -> bool {
    calls(func, inst, &runtime.out_of_gas) || calls(func, inst, &runtime.new_epoch)
}

/// Wasmtime marks only the epoch's.
pub(super) fn mark_refuelling_cold(func: &mut Function, runtime: &Runtime) {
    let blocks = func.layout.blocks().take_while(|_| runtime.out_of_gas.is_some());
    let refuels =
        |&block: &Block| func.layout.block_insts(block).take(4).any(|inst| calls(func, inst, &runtime.out_of_gas));
    for block in Vec::from_iter(blocks.filter(refuels)) {
        func.layout.set_cold(block);
    }
}

/// If `block` ends in a check, the block that makes its call. The check in a loop first reloads the deadline.
fn slow_path(func: &Function, runtime: &Runtime, block: Block) -> Option<Block> {
    let first_edge = |block| match func.dfg.insts[func.layout.last_inst(block)?] {
        InstructionData::Brif { blocks, .. } => Some(blocks[0].block(&func.dfg.value_lists)),
        _ => None,
    };
    let makes_call =
        |&block: &Block| func.layout.block_insts(block).take(4).any(|inst| is_part_of_check(func, runtime, inst));
    let next = first_edge(block)?;
    Some(next)
        .filter(makes_call)
        .or_else(|| first_edge(next).filter(|slow| func.layout.is_cold(next) && makes_call(slow)))
}

/// Takes out the checks at a function's entry, but not its counting of fuel.
pub(super) fn remove_entry_checks(func: &mut Function, runtime: &Runtime) {
    let (mut next, mut blocks) = (func.layout.entry_block(), Vec::new());
    for _ in runtime.out_of_gas.iter().chain(&runtime.new_epoch) {
        let Some((block, slow)) = next.and_then(|block| Some((block, slow_path(func, runtime, block)?))) else { break };
        let branch = func.layout.last_inst(block).expect("it ends in a check");
        let (passed, lists) = (pattern::edges(&func.dfg, branch)[1], &func.dfg.value_lists);
        let (target, arguments) = (passed.block(lists), Vec::from_iter(passed.args(lists)));
        func.replace(branch).jump(target, &arguments);
        crate::edit::control_flow::remove_block(func, slow);
        blocks.push(block);
        next = Some(target);
    }
    // Cranelift keeps a load that nothing uses. Only what leaves the layout stops counting as a use.
    let (uses, mut removed) = (Uses::compute(func), SecondaryMap::<Value, u32>::new());
    for inst in Vec::from_iter(blocks.into_iter().rev().flat_map(|block| func.layout.block_insts(block).rev())) {
        let (data, dfg) = (func.dfg.insts[inst], &func.dfg);
        let is_plain = data.opcode() == Opcode::Icmp || data.memflags_data(dfg).is_some_and(|flags| flags.notrap());
        if is_plain && matches!(dfg.inst_results(inst), &[result] if uses.count(result) == removed[result]) {
            for &value in dfg.inst_args(inst).iter() {
                removed[dfg.resolve_aliases(value)] += 1;
            }
            func.layout.remove_inst(inst);
        }
    }
}

/// Visits every call but the checks' own, with whether an epoch check has come before it on every path, with no call or
/// back edge in between. `visit` says whether that will hold after the call too.
pub(super) fn visit_calls(func: &Function, runtime: &Runtime, mut visit: impl FnMut(Block, Inst, bool) -> bool) {
    let polls = runtime.new_epoch.is_some();
    let (mut unseen, mut is_stale) = (SecondaryMap::<Block, u32>::new(), SecondaryMap::<Block, bool>::new());
    let blocks = func.layout.blocks().take_while(|_| polls);
    for target in blocks.flat_map(|block| func.block_successors(block)) {
        unseen[target] += 1;
    }
    for block in func.layout.blocks() {
        let mut is_fresh = polls && unseen[block] == 0 && !is_stale[block] && func.layout.prev_block(block).is_some();
        for inst in func.layout.block_insts(block).filter(|&inst| func.dfg.insts[inst].opcode().is_call()) {
            is_fresh = calls(func, inst, &runtime.new_epoch)
                || calls(func, inst, &runtime.out_of_gas) && is_fresh
                || !is_part_of_check(func, runtime, inst) && visit(block, inst, is_fresh);
        }
        if polls {
            let slow = slow_path(func, runtime, block);
            is_fresh |= slow
                .is_some_and(|slow| func.layout.block_insts(slow).any(|inst| calls(func, inst, &runtime.new_epoch)));
            for target in func.block_successors(block) {
                unseen[target] -= 1;
                is_stale[target] |= !is_fresh;
            }
        }
    }
}
