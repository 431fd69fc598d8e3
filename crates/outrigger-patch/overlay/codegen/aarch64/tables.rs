//! aarch64's jump tables. Cranelift's clamp, jump and table are one instruction, and this takes them apart, so that the
//! clamp can be dropped and the jump copied.
//!
//! Here a `JTSequence` only carries the operands and the entries. Cranelift never emits it, since what that gives
//! differs between its releases.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::AArch64Backend;
use super::inst::{
    ALUOp, AMode, Cond, ExtendOp, Inst as MInst, LabelUse, MoveWideConst, MoveWideOp, OperandSize, writable_zero_reg,
};
use crate::ir::{MemFlagsData, Value, types};
use crate::machinst::outrigger_allocation::needs_stock_emitter;
use crate::machinst::outrigger_hooks::Tables;
use crate::machinst::{Lower, MachLabel, Reg};

pub const TABLES: Tables<MInst> = Tables {
    entry: LabelUse::PCRel32,
    short_reference: Some(LabelUse::Adr21),
    is_dispatch: |inst| matches!(inst, MInst::JTSequence { .. }),
    entries,
    redirect,
};

/// Lowers every table of a function that we emit. The default comes first in `targets`.
pub fn lower(ctx: &mut Lower<MInst>, backend: &AArch64Backend, index: Value, targets: &[MachLabel]) -> Option<()> {
    if !ctx.outrigger.as_ref()?.hints.changes_emission() || needs_stock_emitter(ctx.f, &backend.flags) {
        return None;
    }
    let (default, mut ridx) = (targets[0], ctx.put_value_in_regs(index).regs()[0]);
    let entries = ctx.outrigger_unclamped_table(index, targets).unwrap_or_else(|| {
        let (size, last) = (OperandSize::Size32, constant(ctx, targets.len() as u32 - 1));
        let clamped = ctx.alloc_tmp(types::I64).regs()[0];
        ctx.emit(MInst::AluRRR { alu_op: ALUOp::SubS, size, rd: writable_zero_reg(), rn: ridx, rm: last });
        ctx.emit(MInst::CSel { rd: clamped, cond: Cond::Lo, rn: ridx, rm: last });
        ridx = clamped.to_reg();
        targets[1..].to_vec()
    });
    if backend.flags.enable_table_access_spectre_mitigation() && backend.isa_flags.use_csdb() {
        ctx.emit(MInst::Csdb);
    }
    let [rtmp1, rtmp2] = [(); 2].map(|()| ctx.alloc_tmp(types::I64).regs()[0]);
    ctx.emit(MInst::JTSequence { default, targets: Box::new(entries), ridx, rtmp1, rtmp2 });
    Some(())
}

fn constant(ctx: &mut Lower<MInst>, number: u32) -> Reg {
    let half = |shift: u8| MoveWideConst::maybe_with_shift((number >> shift) as u16, shift).expect("it is a half");
    let (size, low) = (OperandSize::Size32, ctx.alloc_tmp(types::I64).regs()[0]);
    ctx.emit(MInst::MovWide { op: MoveWideOp::MovZ, rd: low, imm: half(0), size });
    if number <= u16::MAX.into() {
        return low.to_reg();
    }
    let whole = ctx.alloc_tmp(types::I64).regs()[0];
    ctx.emit(MInst::MovK { rd: whole, rn: low.to_reg(), imm: half(16), size });
    whole.to_reg()
}

/// `lower` clamps the index to the default, which follows the other entries.
fn entries(dispatch: &MInst) -> Vec<MachLabel> {
    let MInst::JTSequence { targets, default, .. } = dispatch else { unreachable!("it is a dispatch") };
    targets.iter().chain([default]).copied().collect()
}

fn redirect(dispatch: &MInst, label: MachLabel) -> [MInst; 4] {
    let &MInst::JTSequence { ridx, rtmp1, rtmp2, .. } = dispatch else { unreachable!("it is a dispatch") };
    let (table, mem) = (rtmp1.to_reg(), AMode::reg_plus_reg_scaled_extended(rtmp1.to_reg(), ridx, ExtendOp::UXTW));
    [
        MInst::LabelAddress { dst: rtmp1, label },
        MInst::SLoad32 { rd: rtmp2, mem, flags: MemFlagsData::trusted() },
        MInst::AluRRR { alu_op: ALUOp::Add, size: OperandSize::Size64, rd: rtmp1, rn: table, rm: rtmp2.to_reg() },
        MInst::IndirectBr { rn: table, targets: Vec::new() },
    ]
}
