//! Calls the likely target of a `call_indirect` directly.
//!
//! ```text
//! check index; load the entry;           brif index == 7, direct, other
//! check its type; call_indirect          direct: call f
//!                                        other:  check index; load the entry; check its type; call_indirect
//! ```
//!
//! Safe because: that slot always holds that function, whose type is the call's, so none of the checks could fail. All
//! that is skipped is the slot's lazy initialisation, which nothing can see.
//! Pays when: the test is usually right. The callee can then be inlined too.

use std::collections::HashMap;

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockArg, ExtFuncData, ExternalName, Function, Inst, InstBuilder, Opcode, UserExternalName, Value, types,
};

use super::Caller;
use super::lookup::Lookup;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::model::module::{Body, IndirectCall, Wasm};
use crate::model::notes::{EventKind, Runs};

/// With a profile, the share of the program's work that a call's runs must make up.
const MIN_SHARE: f32 = 2e-6;

/// The lookups stay valid, on the path that the tests leave.
pub(super) fn run(func: &mut Function, caller: &mut Caller, wasm: &Wasm, body: &Body, lookups: &[Lookup]) {
    if body.indirect_calls.is_empty() {
        return;
    }
    let (uses, uses_profile) = (Uses::compute(func), (caller.runs)("profile"));
    let mut plans = Vec::new();
    for lookup in lookups {
        let rest = &body.indirect_calls[body.indirect_calls.partition_point(|target| target.offset < lookup.offset)..];
        let targets = &rest[..rest.partition_point(|target| target.offset == lookup.offset)];
        let runs = caller.measured.total(lookup.call).unwrap_or(0.0);
        let is_hot = caller.measured.program_work.is_none_or(|work| runs >= MIN_SHARE * work);
        let is_known = targets.first().is_some_and(|target| uses_profile || !target.is_from_profile);
        // The call graph does not know the callees of a table that can grow, so it may have given them another convention.
        let is_private =
            |name: Option<&UserExternalName>| name.and_then(|name| caller.facts.convention(name)).is_some();
        let differs =
            |target: &IndirectCall| is_private(Some(&wasm.name(target.callee))) != is_private(func.name.get_user());
        if func.dfg.insts[lookup.call].opcode().is_return() && targets.iter().any(differs) {
            continue;
        }
        if is_hot && is_known && can_be_skipped(func, &uses, lookup) {
            plans.push((lookup, targets));
        }
    }
    for (lookup, targets) in plans {
        (caller.before_edit)(func);
        apply(func, caller, wasm, lookup, targets);
    }
}

/// Nothing of the lookup may be needed after the call, or by it.
fn can_be_skipped(func: &Function, uses: &Uses, lookup: &Lookup) -> bool {
    let (dfg, with_call) = (&func.dfg, || lookup.insts.iter().copied().chain([lookup.call]));
    let mut inside = HashMap::<Value, u32>::new();
    for value in lookup.insts.iter().flat_map(|&inst| dfg.inst_values(inst)) {
        *inside.entry(value).or_default() += 1;
    }
    // The target and the callee's context.
    for &value in dfg.inst_args(lookup.call).iter().take(2) {
        *inside.entry(value).or_default() += 1;
    }
    let mut made = lookup.insts.iter().flat_map(|&inst| dfg.inst_results(inst)).chain(dfg.block_params(lookup.last));
    with_call().all(|inst| dfg.user_stack_map_entries(inst).is_none())
        && made.all(|value| uses.count(*value) == inside.get(value).copied().unwrap_or(0) && *value != lookup.index)
}

fn split_before(func: &mut Function, inst: Inst) -> (Block, Block) {
    let (block, rest) = (func.layout.inst_block(inst).expect("it is in a block"), func.dfg.make_block());
    func.layout.split_block(rest, inst);
    (block, rest)
}

fn jump_with_results(func: &mut Function, from: Block, call: Inst, join: Block) {
    let results = Vec::from_iter(func.dfg.inst_results(call).iter().copied().map(BlockArg::from));
    edit::cursor(func, call, call).at_bottom(from).ins().jump(join, &results);
}

/// Moves what follows a plain call to a block of its own, whose parameters are the results.
fn make_join(func: &mut Function, call: Inst) -> Block {
    let (last, join) = split_before(func, func.layout.next_inst(call).expect("a plain call is no terminator"));
    for result in func.dfg.inst_results(call).to_vec() {
        func.stencil.dfg.replace_result(result, func.stencil.dfg.value_type(result));
        func.dfg.attach_block_param(join, result);
    }
    jump_with_results(func, last, call, join);
    join
}

fn apply(func: &mut Function, caller: &mut Caller, wasm: &Wasm, lookup: &Lookup, targets: &[IndirectCall]) {
    let &Lookup { call, index, signature, .. } = lookup;
    let join = (func.dfg.insts[call].opcode() == Opcode::CallIndirect).then(|| make_join(func, call));
    // The callee is of this instance, so its context is the caller's.
    let mut arguments = func.dfg.inst_args(call)[1..].to_vec();
    arguments[0] = arguments[1];
    let (runs, mut left) = (caller.measured.total(call), 1.0f32);
    for target in targets {
        let name = ExternalName::User(func.declare_imported_user_function(wasm.name(target.callee)));
        let callee = func.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
        let ((test, other), direct) = (split_before(func, lookup.insts[0]), func.dfg.make_block());
        func.layout.insert_block(direct, other);
        let mut at = edit::cursor(func, call, call).at_bottom(test);
        let slot = edit::constant(&mut at, types::I32, target.slot.into());
        let is_slot = at.ins().icmp(IntCC::Equal, index, slot);
        let branch = at.ins().brif(is_slot, direct, &[], other, &[]);
        at.goto_bottom(direct);
        let made = if let Some(join) = join {
            let made = at.ins().call(callee, &arguments);
            jump_with_results(func, direct, made, join);
            made
        } else if let Some(handlers) = at.func.dfg.insts[call].exception_table() {
            let dfg = &mut at.func.stencil.dfg;
            let handlers = dfg.exception_tables.push(dfg.exception_tables[handlers].deep_clone(&mut dfg.value_lists));
            at.ins().try_call(callee, &arguments, handlers)
        } else {
            at.ins().return_call(callee, &arguments)
        };
        left = (left - target.share).max(0.0);
        let odds = Runs::of(func, branch, [target.share, left].map(|share| share * runs.unwrap_or(100.0)));
        caller.measured.insts.insert(branch, Runs { total: runs.and(odds.total), ..odds });
        if let Some(runs) = runs {
            caller.measured.insts.insert(made, Runs::times(runs * target.share));
        }
        caller.note(func, made, EventKind::MadeDirect);
    }
}
