//! Carries a field that a loop updates, such as a wasm global or the shadow stack pointer, round the loop in a register.
//!
//! ```text
//!                                    v0 = load notrap vmctx+96
//! block1:                            block1(v1):
//!     v1 = load notrap vmctx+96
//!     v2 = iadd v1, v9                   v2 = iadd v1, v9
//!     store notrap v2, vmctx+96          store notrap v2, vmctx+96
//!     brif v8, block1, block2            brif v8, block1(v2), block2
//! ```
//!
//! Safe because: the stores stay, so a trap or an exit sees the same memory, and nothing else in the loop can write to the
//! field. A field that is only read stays in memory: it may be a flag that another thread sets, as the epoch is. The
//! first load is on the edge into the loop, so a run that skips the loop does not read the field.
//! Pays when: always, since the value no longer waits for its own store.

use cranelift_codegen::ir::{ArgumentPurpose, BlockArg, Function, Inst, InstructionData, Opcode};
use outrigger_ir::refusal::{BARRIER, MAY_ALIAS};

use crate::analysis::effects::{Access, Effect};
use crate::analysis::index::Kinds;
use crate::analysis::loops::InnerLoop;
use crate::edit::control_flow::add_preheader;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::rules::{Refusal, Spoils, rewrites};

rewrites! {
    CARRY_FIELD: Values = "carry-field", "kept a field that a loop updates in a register, and only stored it";
}

pub(crate) const PASS: Pass = Pass {
    name: "carry-fields",
    word: "loops",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Store]),
    run,
    rewrites: REWRITES,
};

/// Caps the fields of one loop, since each takes a register and a walk.
const MAX_FIELDS: usize = 3;

const FORWARDING_CYCLES: Cycles = Cycles(2.0);

fn run(cx: &mut Editor) {
    let Some(context) = cx.func().special_param(ArgumentPurpose::VMContext) else { return };
    for mut inner in cx.inner_loops().iter().cloned() {
        let func = cx.func();
        let is_field = |&inst: &Inst| match func.dfg.insts[inst] {
            InstructionData::Load { opcode: Opcode::Load, arg, flags, .. } => {
                arg == context && func.dfg.mem_flags[flags].notrap() && !func.dfg.mem_flags[flags].readonly()
            }
            _ => false,
        };
        for load in Vec::from_iter(func.layout.block_insts(inner.header).filter(is_field).take(MAX_FIELDS)) {
            match plan(cx, &inner, load) {
                Ok(Some(store)) => {
                    let Some(accepted) = cx.accept(load, CARRY_FIELD, FORWARDING_CYCLES) else { continue };
                    if cx.func().dfg.insts[inner.entry].opcode() != Opcode::Jump {
                        let (entry, header) = (inner.entry, inner.header);
                        inner.entry = cx.maintain(Spoils::ControlFlow, |func| add_preheader(func, entry, header));
                    }
                    cx.apply(accepted, |func| apply(func, &inner, load, store));
                }
                Ok(None) => {}
                Err(refusal) => cx.refuse(load, refusal),
            }
        }
    }
}

/// The last store of the field, which comes between the load and every way back. An inlined frame makes an earlier one.
fn plan(cx: &Editor, inner: &InnerLoop, load: Inst) -> Result<Option<Inst>, Refusal> {
    let func = cx.func();
    let Effect::Load(field) = Effect::of(func, load) else { return Ok(None) };
    let is_its_store = |&inst: &Inst| match Effect::of(func, inst) {
        Effect::Store(Access { address, flags, .. }) => {
            let is_whole = func.dfg.insts[inst].opcode() == Opcode::Store
                && func.dfg.ctrl_typevar(inst) == func.dfg.ctrl_typevar(load);
            is_whole && address == field.address && flags == field.flags
        }
        _ => false,
    };
    let precedes = |a: Inst, b: Inst| cx.flow.domtree.dominates(a, b, &func.layout);
    let store = inner.insts(func).filter(is_its_store).last();
    let Some(store) =
        store.filter(|&store| precedes(load, store) && inner.latches.iter().all(|&latch| precedes(store, latch)))
    else {
        return Ok(None);
    };
    // A check before the load may be what makes it safe.
    let mut earlier = func.layout.block_insts(inner.header).take_while(|&inst| inst != load);
    if earlier.any(|inst| matches!(Effect::of(func, inst), Effect::Trap)) {
        return Err(BARRIER);
    }
    let is_overwritten = |inst| is_its_store(&inst) && precedes(load, inst) && precedes(inst, store);
    let is_branch = |inst| matches!(func.dfg.insts[inst].opcode(), Opcode::Jump | Opcode::Brif);
    for inst in inner.insts(func).filter(|&inst| inst != store && !is_overwritten(inst) && !is_branch(inst)) {
        match Effect::of(func, inst) {
            Effect::Barrier => return Err(BARRIER),
            effect @ Effect::Store(_) if effect.hazard(&Effect::Load(field)) == Some(MAY_ALIAS) => {
                return Err(MAY_ALIAS);
            }
            _ => {}
        }
    }
    Ok(Some(store))
}

fn apply(func: &mut Function, inner: &InnerLoop, load: Inst, store: Inst) {
    let (early, loaded, stored) =
        (func.dfg.clone_inst(load), func.dfg.first_result(load), func.dfg.inst_args(store)[0]);
    func.layout.insert_inst(early, inner.entry);
    func.layout.remove_inst(load);
    func.dfg.clear_results(load);
    func.dfg.attach_block_param(inner.header, loaded);
    let first = func.dfg.first_result(early);
    for (&branch, value) in inner.latches.iter().map(|latch| (latch, stored)).chain([(&inner.entry, first)]) {
        edit::change_edges(func, branch, |_, target, arguments| {
            if target == inner.header {
                arguments.push(BlockArg::from(value));
            }
        });
    }
}
