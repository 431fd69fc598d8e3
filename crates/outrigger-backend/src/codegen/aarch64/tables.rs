//! aarch64's jump tables. Cranelift's clamp, jump and table are one instruction, and this takes them apart, so that the
//! clamp can be dropped and the jump copied.
//!
//! Here a `JTSequence` only carries the operands and the entries. Cranelift never emits it, since what that gives
//! differs between its releases.

use cranelift_codegen::ir::{MemFlagsData, Value, types};
use cranelift_codegen::isa::aarch64::inst::{
    ALUOp, AMode, Cond, ExtendOp, MoveWideConst, MoveWideOp, OperandSize, writable_zero_reg,
};
use cranelift_codegen::machinst::{MachLabel, Reg};

use super::{Isa, MInst};
use crate::codegen::emission;
use crate::codegen::lowering::Lowering;

/// Lowers every table of a function that we emit. The default comes first in `targets`.
pub(super) fn lower(ctx: &mut Lowering<Isa>, index: Value, targets: &[MachLabel]) -> Option<()> {
    if !emission::is_ours(ctx.f, ctx.hints, &ctx.isa.flags) {
        return None;
    }
    let (default, mut ridx) = (targets[0], ctx.read(index));
    let entries = ctx.unclamped_table(index, targets).unwrap_or_else(|| {
        let (size, last) = (OperandSize::Size32, constant(ctx, targets.len() as u32 - 1));
        let clamped = ctx.fresh(types::I64);
        ctx.emit(MInst::AluRRR { alu_op: ALUOp::SubS, size, rd: writable_zero_reg(), rn: ridx, rm: last });
        ctx.emit(MInst::CSel { rd: clamped, cond: Cond::Lo, rn: ridx, rm: last });
        ridx = clamped.to_reg();
        targets[1..].to_vec()
    });
    if ctx.isa.flags.enable_table_access_spectre_mitigation() && ctx.isa.isa_flags.use_csdb() {
        ctx.emit(MInst::Csdb);
    }
    let [rtmp1, rtmp2] = [(); 2].map(|()| ctx.fresh(types::I64));
    ctx.emit(MInst::JTSequence { default, targets: Box::new(entries), ridx, rtmp1, rtmp2 });
    Some(())
}

fn constant(ctx: &mut Lowering<Isa>, number: u32) -> Reg {
    let half = |shift: u8| MoveWideConst::maybe_with_shift((number >> shift) as u16, shift).expect("it is a half");
    let (size, low) = (OperandSize::Size32, ctx.fresh(types::I64));
    ctx.emit(MInst::MovWide { op: MoveWideOp::MovZ, rd: low, imm: half(0), size });
    if number <= u16::MAX.into() {
        return low.to_reg();
    }
    let whole = ctx.fresh(types::I64);
    ctx.emit(MInst::MovK { rd: whole, rn: low.to_reg(), imm: half(16), size });
    whole.to_reg()
}

/// `lower` clamps the index to the default, which follows the other entries.
pub(super) fn entries(dispatch: &MInst) -> Vec<MachLabel> {
    let MInst::JTSequence { targets, default, .. } = dispatch else { unreachable!("it is a dispatch") };
    targets.iter().chain([default]).copied().collect()
}

pub(super) fn dispatch_through(dispatch: &MInst, label: MachLabel) -> [MInst; 4] {
    let &MInst::JTSequence { ridx, rtmp1, rtmp2, .. } = dispatch else { unreachable!("it is a dispatch") };
    let (table, mem) = (rtmp1.to_reg(), AMode::reg_plus_reg_scaled_extended(rtmp1.to_reg(), ridx, ExtendOp::UXTW));
    [
        MInst::LabelAddress { dst: rtmp1, label },
        MInst::SLoad32 { rd: rtmp2, mem, flags: MemFlagsData::trusted() },
        MInst::AluRRR { alu_op: ALUOp::Add, size: OperandSize::Size64, rd: rtmp1, rn: table, rm: rtmp2.to_reg() },
        MInst::IndirectBr { rn: table, targets: Default::default() },
    ]
}
