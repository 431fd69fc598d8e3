//! Makes the `ldp` and `stp` that `aarch64::pairing` has planned.

use cranelift_codegen::ir::{Inst, Value};
use cranelift_codegen::machinst::{Reg, Writable};
use outrigger_ir::traps::StoreRules;

use super::extra::Extra;
use super::{Isa, MInst};
use crate::aarch64::encode::Width;
use crate::aarch64::pairing::{self, Lowered, Plan};
use crate::codegen::lowering::Lowering;
use crate::hints::Hints;
use crate::rules::Rewrite;

pub(super) fn pair_accesses(ctx: &mut Lowering<Isa>) {
    let &Hints { pairs: true, linear_memory, relaxed_traps, .. } = ctx.hints else { return };
    for (first, plan) in pairing::plan(ctx.f, ctx, StoreRules { linear_memory, relaxed_traps, may_tear: true }) {
        let outcome = plan.map(|plan| apply(ctx, plan));
        ctx.state.remarks.push((first, outcome));
    }
}

fn apply(ctx: &mut Lowering<Isa>, Plan { pair, base, members, place }: Plan) -> Rewrite {
    let data = members.map(|member| moved(ctx, member).expect("a member has a width").1);
    let base = register(ctx, base).expect("the base has a register");
    let trap = ctx.memflags(place).and_then(|flags| flags.trap_code());
    for member in members {
        replace(ctx, member, MInst::Nop0);
    }
    replace(ctx, place, Extra::Pair { pair, data, base, trap }.into());
    if pair.stores() { Rewrite::PairStores } else { Rewrite::PairLoads }
}

/// Replaces the last machine instruction of `inst` in place, since stack maps and debug information are keyed by position.
fn replace(ctx: &mut Lowering<Isa>, inst: Inst, replacement: MInst) {
    let position = ctx.position_of(inst).expect("the instruction was lowered");
    ctx.lower.vcode.vcode.insts[position] = replacement;
}

/// The register of a value that something has read from one.
fn register(ctx: &Lowering<Isa>, value: Value) -> Option<Reg> {
    ctx.value_regs[value].only_reg().filter(|_| ctx.value_lowered_uses[value] > 0)
}

/// The register that a plain load or store moves.
fn moved(ctx: &Lowering<Isa>, access: Inst) -> Option<(Width, Writable<Reg>)> {
    let stored = Writable::from_reg;
    Some(match *ctx.vcode.vcode.insts.get(ctx.position_of(access)?)? {
        MInst::ULoad32 { rd, .. } => (Width::W, rd),
        MInst::ULoad64 { rd, .. } => (Width::X, rd),
        MInst::FpuLoad32 { rd, .. } => (Width::S, rd),
        MInst::FpuLoad64 { rd, .. } => (Width::D, rd),
        MInst::FpuLoad128 { rd, .. } => (Width::Q, rd),
        MInst::Store32 { rd, .. } => (Width::W, stored(rd)),
        MInst::Store64 { rd, .. } => (Width::X, stored(rd)),
        MInst::FpuStore32 { rd, .. } => (Width::S, stored(rd)),
        MInst::FpuStore64 { rd, .. } => (Width::D, stored(rd)),
        MInst::FpuStore128 { rd, .. } => (Width::Q, stored(rd)),
        _ => return None,
    })
}

impl Lowered for Lowering<'_, '_, Isa> {
    fn width(&self, access: Inst) -> Option<Width> {
        moved(self, access).map(|(width, _)| width)
    }

    fn has_register(&self, pointer: Value) -> bool {
        register(self, pointer).is_some()
    }
}
