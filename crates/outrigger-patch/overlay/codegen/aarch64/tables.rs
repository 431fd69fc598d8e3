//! aarch64's jump tables. Cranelift's clamp, jump and table are one instruction, and this takes them apart, so that the
//! clamp can be dropped and the jump copied.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::AArch64Backend;
use super::inst::{
    ALUOp, AMode, Cond, ExtendOp, Inst as MInst, LabelUse, MoveWideConst, MoveWideOp, OperandSize, writable_zero_reg,
    zero_reg,
};
use crate::ir::{MemFlagsData, Value, types};
use crate::machinst::outrigger_hooks::{Placed, Tables};
use crate::machinst::{Lower, MachLabel};

/// `adr` reaches a mebibyte, which is four times what this many instructions usually take.
const MAX_LENGTH: usize = 1 << 16;

pub const TABLES: Tables<MInst> = Tables { entry: LabelUse::PCRel32, max_length: MAX_LENGTH, entries, redirect };

/// The default comes first in `targets`.
pub fn lower(ctx: &mut Lower<MInst>, backend: &AArch64Backend, index: Value, targets: &[MachLabel]) -> Option<()> {
    ctx.outrigger.as_ref().filter(|state| state.hints.places)?;
    let (size, last) =
        (OperandSize::Size32, MoveWideConst::maybe_with_shift(u16::try_from(targets.len() - 1).ok()?, 0)?);
    let unclamped = ctx.outrigger_unclamped_table(index, targets);
    let [bound, clamped, rtmp1, rtmp2] = [(); 4].map(|()| ctx.alloc_tmp(types::I64).regs()[0]);
    let mut ridx = ctx.put_value_in_regs(index).regs()[0];
    let entries = unclamped.unwrap_or_else(|| {
        ctx.emit(MInst::MovWide { op: MoveWideOp::MovZ, rd: bound, imm: last, size });
        ctx.emit(MInst::AluRRR { alu_op: ALUOp::SubS, size, rd: writable_zero_reg(), rn: ridx, rm: bound.to_reg() });
        ctx.emit(MInst::CSel { rd: clamped, cond: Cond::Lo, rn: ridx, rm: bound.to_reg() });
        ridx = clamped.to_reg();
        targets[1..].to_vec()
    });
    if backend.flags.enable_table_access_spectre_mitigation() && backend.isa_flags.use_csdb() {
        ctx.emit(MInst::Csdb);
    }
    // These two serve Cranelift's own sequence, if that is what is emitted: room for it, and flags that say "in range".
    ctx.emit(MInst::EmitIsland { needed_space: 4 * (entries.len() as u32 + 16) });
    ctx.emit(MInst::AluRRR { alu_op: ALUOp::AddS, size, rd: writable_zero_reg(), rn: zero_reg(), rm: zero_reg() });
    ctx.emit(MInst::JTSequence { default: targets[0], targets: Box::new(entries), ridx, rtmp1, rtmp2 });
    Some(())
}

/// The position of the flags that `lower` sets. Only the allocator's moves come between them and the jump.
fn in_range(code: &[Placed<MInst>]) -> Option<usize> {
    let position = code[..code.len() - 1].iter().rposition(|placed| placed.origin.is_some())?;
    let is_ours = matches!(code[position].inst, MInst::AluRRR { alu_op: ALUOp::AddS, rn, .. } if rn == zero_reg());
    is_ours.then_some(position)
}

fn entries(code: &[Placed<MInst>]) -> Option<Vec<MachLabel>> {
    let MInst::JTSequence { targets, default, .. } = &code.last()?.inst else { return None };
    in_range(code).map(|_| targets.iter().chain([default]).copied().collect())
}

fn redirect(code: &mut Vec<Placed<MInst>>, label: MachLabel) {
    let (Some(flags), Some(Placed { inst: MInst::JTSequence { ridx, rtmp1, rtmp2, .. }, origin })) =
        (in_range(code), code.pop())
    else {
        unreachable!("it has entries")
    };
    code.remove(flags);
    let (table, mem) = (rtmp1.to_reg(), AMode::reg_plus_reg_scaled_extended(rtmp1.to_reg(), ridx, ExtendOp::UXTW));
    let insts = [
        MInst::LabelAddress { dst: rtmp1, label },
        MInst::SLoad32 { rd: rtmp2, mem, flags: MemFlagsData::trusted() },
        MInst::AluRRR { alu_op: ALUOp::Add, size: OperandSize::Size64, rd: rtmp1, rn: table, rm: rtmp2.to_reg() },
        MInst::IndirectBr { rn: table, targets: Vec::new() },
    ];
    code.extend(insts.map(|inst| Placed { inst, origin }));
}
