//! Uses what the call graph says of how a call can end.
//!
//! ```text
//! try_call twice(v1), block1(ret0), [handlers]        v2 = call twice(v1)
//!                                                     jump block1(v2)
//! ```
//!
//! Safe because: neither the callee nor anything that it calls throws or leaves the module.
//! Pays always: a handler finds no register as it was, so a `try_call` spills all that its handlers need.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{BlockArg, FuncRef, Function, Inst, InstBuilder, InstructionData};

use super::Caller;
use crate::edit;
use crate::model::module::{Wasm, name_of};
use crate::model::notes::EventKind;

pub(super) fn run(func: &mut Function, caller: &mut Caller, wasm: &Wasm) {
    if func.dfg.exception_tables.is_empty() {
        return;
    }
    // At the end of an epoch the host runs, and may throw.
    let is_harmless = |func: &Function, callee: FuncRef| {
        let position = name_of(func, callee).and_then(|name| wasm.position(name));
        caller.facts.runtime.new_epoch.is_none() && position.is_some_and(|own| !wasm.graph.node(own).effects.can_throw)
    };
    let mut plans = Vec::new();
    for call in func.layout.blocks().filter_map(|block| func.layout.last_inst(block)) {
        if let InstructionData::TryCall { func_ref, .. } = func.dfg.insts[call]
            && is_harmless(func, func_ref)
        {
            plans.push((call, func_ref));
        }
    }
    for &(call, callee) in &plans {
        (caller.before_edit)(func);
        let plain = drop_handlers(func, call, callee);
        if let Some(runs) = caller.measured.insts.remove(&call) {
            caller.measured.insts.insert(plain, runs);
        }
        caller.note(func, plain, EventKind::MadePlain);
    }
    if !plans.is_empty() {
        edit::control_flow::remove_unreachable(func);
    }
}

fn drop_handlers(func: &mut Function, call: Inst, callee: FuncRef) -> Inst {
    let handlers = func.dfg.insts[call].exception_table().expect("it is a `try_call`");
    let (normal, arguments) = (*func.dfg.exception_tables[handlers].normal_return(), func.dfg.inst_args(call).to_vec());
    let mut at = edit::cursor(func, call, call);
    let plain = at.ins().call(callee, &arguments);
    let dfg = &mut at.func.dfg;
    for entry in dfg.user_stack_map_entries(call).unwrap_or_default().to_vec() {
        dfg.append_user_stack_map_entry(plain, entry);
    }
    let passed = Vec::from_iter(normal.args(&dfg.value_lists).map(|argument| match argument {
        BlockArg::TryCallRet(position) => dfg.inst_results(plain)[position as usize].into(),
        other => other,
    }));
    let target = normal.block(&dfg.value_lists);
    at.remove_inst();
    at.ins().jump(target, &passed);
    plain
}

/// Marks the blocks that call a function which never returns. Most compilers follow such a call with a trap, but not all.
pub(super) fn mark_dead_ends_cold(func: &mut Function, wasm: &Wasm) {
    let never_returns = |func: &Function, callee| {
        name_of(func, callee).and_then(|name| wasm.body(name)).is_some_and(|body| !body.can_return)
    };
    if !func.dfg.ext_funcs.keys().any(|callee| never_returns(func, callee)) {
        return;
    }
    for block in Vec::from_iter(func.layout.blocks().skip(1)) {
        let is_dead_end = |inst: Inst| match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
                never_returns(func, func_ref)
            }
            _ => false,
        };
        if func.layout.block_insts(block).any(is_dead_end) {
            func.layout.set_cold(block);
        }
    }
}
