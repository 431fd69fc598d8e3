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
use std::iter::successors;

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockArg, ExtFuncData, ExternalName, Function, Inst, InstBuilder, InstructionData, Opcode, UserExternalName,
    Value, types,
};

use super::{Caller, insts};
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::model::module::{Body, IndirectCall, Runtime, Wasm, calls};
use crate::model::notes::EventKind;
use crate::model::notes::Runs;

/// With a profile, the share of the program's work that a call's runs must make up.
const MIN_SHARE: f32 = 2e-6;

/// Wasmtime's code for one `call_indirect`.
struct Lookup {
    first: Inst,
    index: Value,
    call: Inst,
}

pub(super) fn run(func: &mut Function, caller: &mut Caller, wasm: &Wasm, body: &Body) {
    if body.indirect_calls.is_empty() {
        return;
    }
    func.dfg.resolve_all_aliases();
    let (uses, uses_profile) = (Uses::compute(func), (caller.runs)("profile"));
    let plans = insts(func).filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::CallIndirect).filter_map(|call| {
        let offset = func.srcloc(call).bits().wrapping_sub(body.range.start as u32);
        let rest = &body.indirect_calls[body.indirect_calls.partition_point(|target| target.offset < offset)..];
        let targets = &rest[..rest.partition_point(|target| target.offset == offset)];
        let is_hot = caller
            .measured
            .program_work
            .is_none_or(|work| caller.measured.total(call).unwrap_or(0.0) >= MIN_SHARE * work);
        targets.first().filter(|target| is_hot && (uses_profile || !target.is_from_profile))?;
        Some((plan(func, &uses, &caller.facts.runtime, call)?, targets))
    });
    for (lookup, targets) in Vec::from_iter(plans) {
        (caller.before_edit)(func);
        apply(func, caller, wasm, &lookup, targets);
    }
}

/// The code spans three blocks, of which the second initialises the slot and shows the index.
fn plan(func: &Function, uses: &Uses, runtime: &Runtime, call: Inst) -> Option<Lookup> {
    let (dfg, layout, last) = (&func.dfg, &func.layout, func.layout.inst_block(call)?);
    let lazy = layout.prev_block(last)?;
    let head = layout.prev_block(lazy)?;
    let initialise = layout.block_insts(lazy).find(|&inst| calls(func, inst, &runtime.lazy_table_entry))?;
    let [index] = pattern::operands(dfg, *dfg.inst_args(initialise).get(2)?, Opcode::Uextend)?;
    let is_part = |&inst: &Inst| {
        func.srcloc(inst) == func.srcloc(call)
            && !dfg.insts[inst].opcode().can_store()
            && dfg.user_stack_map_entries(inst).is_none()
    };
    let mut skipped = Vec::from_iter(layout.block_insts(head).rev().take_while(is_part));
    let first = *skipped.last()?;
    skipped.extend(layout.block_insts(lazy).chain(successors(Some(call), |&inst| layout.prev_inst(inst))));
    let has_shape = func.block_successors(head).eq([last, lazy]) && func.block_successors(lazy).eq([last]);

    // Nothing that is skipped may be needed after the call, or by it.
    let mut inside = HashMap::<Value, u32>::new();
    for value in skipped.iter().flat_map(|&inst| dfg.inst_values(inst)) {
        *inside.entry(value).or_default() += 1;
    }
    let results = skipped.iter().filter(|&&inst| inst != call).flat_map(|&inst| dfg.inst_results(inst));
    let mut made = results.chain(dfg.block_params(last));
    let passed = dfg.inst_args(call).get(2..).filter(|passed| !passed.is_empty())?;
    let is_private = made.all(|value| {
        uses.count(*value) == inside.get(value).copied().unwrap_or(0) && *value != index && !passed.contains(value)
    });
    (has_shape && is_private && skipped.iter().all(is_part) && dfg.value_type(index) == types::I32).then_some(Lookup {
        first,
        index,
        call,
    })
}

fn apply(
    func: &mut Function,
    caller: &mut Caller,
    wasm: &Wasm,
    &Lookup { first, index, call }: &Lookup,
    targets: &[IndirectCall],
) {
    let InstructionData::CallIndirect { sig_ref: signature, .. } = func.dfg.insts[call] else { return };
    let split = |func: &mut Function, before: Inst| -> (Block, Block) {
        let (block, rest) = (func.layout.inst_block(before).expect("it is in a block"), func.dfg.make_block());
        func.layout.split_block(rest, before);
        (block, rest)
    };
    let leave = |func: &mut Function, from: Block, call: Inst, join: Block| {
        let results = Vec::from_iter(func.dfg.inst_results(call).iter().copied().map(BlockArg::from));
        edit::cursor(func, call, call).at_bottom(from).ins().jump(join, &results);
    };
    let (last, join) = split(func, func.layout.next_inst(call).expect("a call is no terminator"));
    for result in func.dfg.inst_results(call).to_vec() {
        func.stencil.dfg.replace_result(result, func.stencil.dfg.value_type(result));
        func.dfg.attach_block_param(join, result);
    }
    leave(func, last, call, join);
    // The callee is of this instance, so its context is the caller's.
    let mut arguments = func.dfg.inst_args(call)[1..].to_vec();
    arguments[0] = arguments[1];
    let (runs, mut left) = (caller.measured.total(call), 1.0f32);
    for target in targets {
        let name = UserExternalName::new(wasm.first.namespace, wasm.first.index + target.callee);
        let name = ExternalName::User(func.declare_imported_user_function(name));
        let callee = func.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
        let ((test, other), direct) = (split(func, first), func.dfg.make_block());
        func.layout.insert_block(direct, other);
        let mut at = edit::cursor(func, call, call).at_bottom(test);
        let slot = edit::constant(&mut at, types::I32, target.slot.into());
        let is_slot = at.ins().icmp(IntCC::Equal, index, slot);
        let branch = at.ins().brif(is_slot, direct, &[], other, &[]);
        let made = at.at_bottom(direct).ins().call(callee, &arguments);
        leave(func, direct, made, join);
        left = (left - target.share).max(0.0);
        let odds = Runs::of(func, branch, [target.share, left].map(|share| share * runs.unwrap_or(100.0)));
        caller.measured.insts.insert(branch, Runs { total: runs.and(odds.total), ..odds });
        if let Some(runs) = runs {
            caller.measured.insts.insert(made, Runs::times(runs * target.share));
        }
        caller.note(func, made, EventKind::MadeDirect);
    }
}
