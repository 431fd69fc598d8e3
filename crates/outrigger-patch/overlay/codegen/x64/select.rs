//! Joins the backend tier to the x64 backend. The terms that it calls are in `terms.isle`.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use cranelift_assembler_x64 as asm;

use super::X64Backend;
use super::inst::{Inst as MInst, regs};
use super::lower::isle::generated_code::{self as terms, ChainFlagsOp, MultiReg};
use crate::ir::Inst;
use crate::machinst::isle::IsleContext;
use crate::machinst::{InstOutput, Lower, ValueRegs};
use crate::outrigger::carry::Limb;
use crate::outrigger::x64::{Features, Selected, select};

/// `None` leaves the instruction to Cranelift's own rules.
pub fn lower(ctx: &mut Lower<MInst>, backend: &X64Backend, inst: Inst) -> Option<InstOutput> {
    ctx.outrigger_begin(inst);
    if let Some(output) =
        ctx.outrigger_lowered_early(inst).or_else(|| super::outrigger_scalars::lower(ctx, backend, inst))
    {
        return Some(output);
    }
    if let Some(Limb { subtracts, operands: [a, b], carry }) = ctx.outrigger_limb(inst) {
        let isle = &mut IsleContext { lower_ctx: ctx, backend };
        let operation = if subtracts { ChainFlagsOp::Sbb } else { ChainFlagsOp::Adc };
        let MultiReg::Three { b: sum, c: saved, .. } = terms::constructor_outrigger_limb(isle, &operation, a, b, carry)
        else {
            unreachable!("each of the three instructions has a result")
        };
        return Some([sum, saved].map(ValueRegs::one).into());
    }
    let (matcher, flags) = (ctx.outrigger_matcher()?, &backend.x64_flags);
    let vex_vnni = flags.has_avx() && flags.has_avx_vnni();
    let features = Features {
        avx512: flags.has_avx512f() && flags.has_avx512vl(),
        vnni: vex_vnni || (flags.has_avx512vnni() && flags.has_avx512vl()),
    };
    let Some(selected) = select(matcher, features, inst) else { return ctx.outrigger_loaded_lane(inst) };
    let isle = &mut IsleContext { lower_ctx: ctx, backend };
    let result = match selected {
        Selected::ByteSums(a, Some(b)) => terms::constructor_outrigger_psadbw(isle, a, b),
        Selected::ByteSums(a, None) => terms::constructor_outrigger_psadbw_zero(isle, a),
        Selected::Dot([sum, a, b]) => terms::constructor_outrigger_vpdpwssd(isle, vex_vnni, sum, a, b),
        Selected::Logic([a, b, c], table) => terms::constructor_outrigger_vpternlog(isle, a, b, c, table),
        Selected::Rotate32(a, amount) => terms::constructor_outrigger_vprold(isle, a, amount),
        Selected::Rotate64(a, amount) => terms::constructor_outrigger_vprolq(isle, a, amount),
    };
    Some(InstOutput::from_elem(ValueRegs::one(result.to_reg()), 1))
}

/// The pass over VCode.
pub fn after_lowering(ctx: &mut Lower<MInst>) {
    use asm::Inst::*;
    // Not `lea`, which may be emitted as `add`.
    let keeps_flags = |inst: &MInst| {
        matches!(
            inst,
            MInst::External {
                inst: movq_rm(_)
                    | movq_mr(_)
                    | movl_rm(_)
                    | movl_mr(_)
                    | movl_oi(_)
                    | movabsq_oi(_)
                    | movq_mi_sxl(_)
                    | mulxq_rvm(_)
            }
        )
    };
    let is_save = |inst: &MInst| matches!(inst, MInst::External { inst: setb_m(_) });
    ctx.outrigger_keep_flags(1, MInst::DummyUse { reg: regs::rsp() }, is_save, keeps_flags);
}
