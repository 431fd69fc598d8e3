//! Hands a function to the backend tier, if Cranelift has been patched with it.
//!
//! ```text
//! v1 = load.i64 v0                    v3 = load.f64 v0
//! v2 = scalar_to_vector.i64x2 v1      v4 = scalar_to_vector.f64x2 v3     ; no instruction
//!                                     v2 = bitcast.i64x2 v4
//! ```
//!
//! The tier's own work is in `outrigger-backend`. Here loads are spelt as it wants them, and the function is marked.
//!
//! Safe because: a float load moves the same bytes, in the same place, and changes no bit of them.
//! Pays when: the load has no other user.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, types};
use cranelift_codegen::isa::TargetIsa;
use outrigger_backend::marks::Mark;

use crate::analysis::lowering::Lowering;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::pipeline::Cx;
use crate::report::{Outcome, Refusal, Rewrite};
use crate::target::Target;
use crate::{Report, edit, tier};

pub(crate) fn load_vectors(func: &mut Function, cx: &mut Cx) {
    if cx.target.backend.is_none() || !cx.census.vectors {
        return;
    }
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let found: Vec<(Inst, Inst)> = insts.filter_map(|inst| Some((inst, loaded_integer(func, inst)?))).collect();
    if found.is_empty() {
        return;
    }
    let uses = Uses::compute(func);
    for (inst, load) in found {
        let (integer, ty) = (func.dfg.first_result(load), func.dfg.value_type(func.dfg.first_result(inst)));
        if uses.count(integer) == 1 && cx.accept(func, load, Rewrite::LoadVector, cx.target.cpu.issue_slot()) {
            let floats = if ty == types::I32X4 { types::F32X4 } else { types::F64X2 };
            let float = func.dfg.replace_result(integer, floats.lane_type());
            let mut at = edit::cursor(func, inst, inst);
            let vector = at.ins().scalar_to_vector(floats, float);
            let value = edit::convert(&mut at, ty, vector);
            edit::alias(func, inst, value);
        }
    }
}

/// The 32- or 64-bit load that `inst` makes a vector of.
fn loaded_integer(func: &Function, inst: Inst) -> Option<Inst> {
    let InstructionData::Unary { opcode: Opcode::ScalarToVector, arg } = func.dfg.insts[inst] else { return None };
    let is_wanted = matches!(func.dfg.value_type(func.dfg.first_result(inst)), types::I32X4 | types::I64X2);
    pattern::def(&func.dfg, arg).filter(|&load| is_wanted && func.dfg.insts[load].opcode() == Opcode::Load)
}

pub(crate) fn mark(func: &mut Function, cx: &mut Cx) {
    if cx.target.backend.is_none() || !cx.take_step() {
        return;
    }
    let marks = [
        (Mark::Backend, true),
        (Mark::Pairs, cx.spec.runs("memory")),
        (Mark::LinearMemory, cx.spec.linear_memory),
        (Mark::RelaxedTraps, cx.spec.relaxed_traps),
    ];
    marks.into_iter().filter(|(_, is_due)| *is_due).for_each(|(mark, _)| mark.set(func));
}

/// Adds what lowering will do to the report. Each rewrite saves at least an instruction.
pub(crate) fn foretell(ctx: &mut Context, isa: &dyn TargetIsa, target: &Target, report: &mut Report) {
    let Some(backend) = target.backend.filter(|_| Mark::Backend.is_set(&ctx.func)) else { return };
    ctx.func.dfg.resolve_all_aliases();
    let (func, gain) = (&ctx.func, target.cpu.issue_slot());
    let lowering = Lowering::compute(func, &ctx.domtree, target);
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    for inst in insts.filter(|&inst| lowering.is_emitted(inst)) {
        if let Some((rewrite, _)) = lowering.matcher(func).and_then(|matcher| backend.select(matcher, inst)) {
            report.add(func, "backend", inst, Outcome::Rewrote(rewrite, gain));
        }
    }
    for (inst, name) in tier::vcode_remarks(ctx, isa) {
        // A Cranelift that another release has patched may know other rules.
        let outcome = match name {
            Ok(name) => Rewrite::named(name).map(|rewrite| Outcome::Rewrote(rewrite, gain)),
            Err(name) => Refusal::named(name).map(Outcome::Refused),
        };
        outcome.into_iter().for_each(|outcome| report.add(func, "backend", inst, outcome));
    }
}
