//! x64's answers to the target-independent hooks.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec;
use alloc::vec::Vec;

use asm::Inst::*;
use cranelift_assembler_x64 as asm;
use regalloc2::RegClass;

use super::inst::args::{Amode, Gpr};
use super::inst::external::{AsmInst, PairedGpr};
use super::inst::{Inst as MInst, LabelUse};
use super::outrigger_operands::{fold_spill_slot, is_constant, is_one_of};
use super::outrigger_scalars::make;
use crate::isa::unwind::UnwindInst;
use crate::machinst::outrigger_hooks::{Hooks, Tables, UpperHalf};
use crate::machinst::{FrameLayout, MachLabel, Writable};

pub const HOOKS: Hooks<MInst> = Hooks {
    is_constant,
    fold_spill_slot,
    upper_half,
    extension: |register| MInst::External { inst: make!(movl_rm(register, register)) },
    nothing: || MInst::Args { args: Vec::new() },
    narrow_argument,
    polish: super::outrigger_peepholes::polish,
    finds_arguments_early: true,
    short_frame,
    long_jump: Some(LabelUse::JmpRel32),
    tables: Some(Tables {
        entry: LabelUse::PCRel32,
        short_reference: None,
        is_dispatch: |inst| matches!(inst, MInst::JmpTableSeq { .. }),
        entries,
        redirect,
    }),
};

/// Whatever writes a 32-bit register clears the rest of it. Left out are shifts by `cl` and bit scans, which may not write.
fn upper_half(inst: &MInst) -> UpperHalf {
    let MInst::External { inst } = inst else { return UpperHalf::Unknown };
    let is_zero = is_one_of! { inst:
        movl_rm movl_oi movzbl_rm movzbq_rm movzwl_rm movzwq_rm movsbl_rm movswl_rm leal_rm
        addl_rm addl_mi addl_mi_sxb subl_rm subl_mi subl_mi_sxb adcl_mi_sxb sbbl_mi_sxb imull_rm imull_rmi imull_rmi_sxb
        andl_rm andl_mi andl_mi_sxb orl_rm orl_mi orl_mi_sxb xorl_rm xorl_mi xorl_mi_sxb andnl_rvm negl_m notl_m
        shlxl_rmv shrxl_rmv sarxl_rmv rorxl_rmi bzhil_rmv lzcntl_rm popcntl_rm bswapl_o
        cmoval_rm cmovael_rm cmovbl_rm cmovbel_rm cmovel_rm cmovgl_rm cmovgel_rm cmovll_rm cmovlel_rm cmovnel_rm
    };
    let shifts = |amount: asm::Imm8| !amount.value().is_multiple_of(32);
    match inst {
        movl_rm(inst) if !inst.rm32.is_memory() => UpperHalf::Extension,
        shll_m1(_) | shrl_m1(_) | sarl_m1(_) => UpperHalf::Zero,
        shll_mi(inst) if shifts(inst.imm8) => UpperHalf::Zero,
        shrl_mi(inst) if shifts(inst.imm8) => UpperHalf::Zero,
        sarl_mi(inst) if shifts(inst.imm8) => UpperHalf::Zero,
        _ if is_zero => UpperHalf::Zero,
        _ => UpperHalf::Unknown,
    }
}

fn narrow_argument(inst: &mut MInst) {
    if let MInst::External { inst } = inst
        && let movq_rm(load) = inst
        && let asm::GprMem::Mem(asm::Amode::ImmReg { base: Gpr::RBP, .. }) = load.rm64
    {
        *inst = make!(movl_rm(*load.r64.as_ref(), load.rm64));
    }
}

/// Pushes and pops, where Cranelift has moves. They fill the saves' area from its top.
fn short_frame(layout: &FrameLayout, unwinds: bool) -> Option<[Vec<MInst>; 2]> {
    let saved = layout.clobbered_callee_saves.iter().map(|register| register.to_reg());
    if saved.clone().any(|register| register.class() != RegClass::Int) {
        return None;
    }
    let (external, unwind) =
        (|inst: AsmInst| MInst::External { inst }, |inst| unwinds.then_some(MInst::Unwind { inst }));
    let (offset_upward_to_caller_sp, offset_downward_to_clobbers) = (layout.setup_area_size, layout.clobber_size);
    let mut saves =
        Vec::from_iter(unwind(UnwindInst::DefineNewFrame { offset_upward_to_caller_sp, offset_downward_to_clobbers }));
    let mut restores = vec![external(make!(popq_o(Writable::from_reg(Gpr::RBP))))];
    for (reg, count) in saved.clone().zip(1..) {
        let register = Gpr::unwrap_new(reg.into());
        saves.push(external(make!(pushq_o(register))));
        saves.extend(unwind(UnwindInst::SaveReg { clobber_offset: layout.clobber_size - 8 * count, reg }));
        restores.push(external(make!(popq_o(Writable::from_reg(register)))));
    }
    let rest = i32::try_from(layout.active_size() - 8 * saved.len() as u32).ok()?;
    if rest > 0 {
        saves.push(MInst::subq_mi(Writable::from_reg(Gpr::RSP.to_reg()), rest));
        restores.push(MInst::addq_mi(Writable::from_reg(Gpr::RSP.to_reg()), rest));
    }
    restores.reverse();
    Some([saves, restores])
}

/// Cranelift clamps the index to the default, which follows the other entries.
fn entries(dispatch: &MInst) -> Vec<MachLabel> {
    let MInst::JmpTableSeq { targets, default_target, .. } = dispatch else { unreachable!("it is a dispatch") };
    targets.iter().chain([default_target]).copied().collect()
}

fn redirect(dispatch: &MInst, table: MachLabel) -> [MInst; 4] {
    let &MInst::JmpTableSeq { idx, tmp1, tmp2, .. } = dispatch else { unreachable!("it is a dispatch") };
    let (start, offset) = (tmp1.map(Gpr::unwrap_new), tmp2.map(Gpr::unwrap_new));
    let insts = [
        make!(leaq_rm(start, Amode::rip_relative(table))),
        make!(movslq_rm(offset, Amode::imm_reg_reg_shift(0, start.to_reg(), Gpr::unwrap_new(idx), 2))),
        make!(addq_rm(PairedGpr::from(start), offset.to_reg())),
        make!(jmpq_m(start.to_reg())),
    ];
    insts.map(|inst| MInst::External { inst })
}
