//! x64's answers to what the target-independent steps ask.

mod conventions;
mod floats;
mod invariants;
mod masks;
mod operands;
mod peepholes;
mod scalars;
mod select;
mod ymm;

use asm::Inst::*;
use cranelift_codegen::CodegenResult;
use cranelift_codegen::doors::cranelift_assembler_x64 as asm;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInst;
pub(super) use cranelift_codegen::isa::x64::X64Backend as Isa;
use cranelift_codegen::isa::x64::abi::X64Callee;
use cranelift_codegen::isa::x64::args::{Amode, Gpr};
use cranelift_codegen::isa::x64::external::{AsmInst, PairedGpr};
use cranelift_codegen::isa::x64::inst::LabelUse;
use cranelift_codegen::isa::x64::{EmitInfo, Inst as MInst, settings};
use cranelift_codegen::machinst::{FrameLayout, FunctionCalls, InstOutput, MachLabel, Reg, SigSet, Writable};

use self::operands::is_one_of;
use self::scalars::make;
use super::conventions::{PrivateRegisters, PublicEntry};
use super::lowering::Lowering;
use super::regalloc2::{RegClass, SpillSlot};
use super::series::Returned;
use super::target::{CallParts, Encoding, Home, MachineInst, Masked, Placed, ShortFrame, TailJump, Target, UpperHalf};
use crate::wide_loops::Role;

pub(super) fn like(isa: &dyn TargetIsa) -> Isa {
    let x64_flags = settings::Flags::new(isa.flags(), &super::copy_isa_flags(isa, settings::builder()));
    Isa { triple: isa.triple().clone(), flags: isa.flags().clone(), x64_flags }
}

impl Target for Isa {
    fn callee(&self, func: &Function, sigs: &SigSet) -> CodegenResult<X64Callee> {
        X64Callee::new(func, self, &self.x64_flags, sigs)
    }

    fn public_entry(&self, entry: &PublicEntry) -> Vec<MInst> {
        conventions::public_entry(entry)
    }

    fn emit_info(&self) -> EmitInfo {
        EmitInfo::new(self.flags.clone(), self.x64_flags.clone())
    }

    fn select(ctx: &mut Lowering<Self>, inst: Inst) -> Option<InstOutput> {
        match ctx.role(inst) {
            Role::Plain => {
                scalars::lower(ctx, inst).or_else(|| floats::lower(ctx, inst)).or_else(|| select::lower(ctx, inst))
            }
            role => Some(ymm::lower(ctx, inst, role).expect("Cranelift lowers the 128-bit form")),
        }
    }

    fn select_branch(ctx: &mut Lowering<Self>, branch: Inst, targets: &[MachLabel]) -> Option<()> {
        match ctx.role(branch) {
            Role::Enter => invariants::enter(ctx, branch, targets[0]),
            Role::Leave => ymm::leave(ctx, targets[0]),
            _ => return scalars::lower_branch(ctx, branch, targets),
        }
        Some(())
    }

    fn for_wide_loops(&self) -> Option<Self> {
        Some(ymm::without_evex(self))
    }

    fn run_passes(ctx: &mut Lowering<Self>) {
        select::keep_carries_in_flags(ctx);
    }
}

impl MachineInst for MInst {
    const PRIVATE: PrivateRegisters = conventions::REGISTERS;
    const FINDS_ARGUMENTS_EARLY: bool = true;
    const LONG_JUMP: Option<LabelUse> = Some(LabelUse::JmpRel32);
    const TABLE_ENTRY: LabelUse = LabelUse::PCRel32;
    const CLEAR_UPPER_HALVES: &[u8] = &crate::trap_exit::VZEROUPPER;

    fn nothing() -> Self {
        Self::Args { args: Default::default() }
    }

    fn zero_extension(register: Writable<Reg>) -> Self {
        Self::External { inst: make!(movl_rm(register, register)) }
    }

    fn is_constant(&self) -> bool {
        operands::is_constant(self)
    }

    fn upper_half(&self) -> UpperHalf {
        upper_half(self)
    }

    fn call_parts(&mut self) -> Option<CallParts<'_>> {
        Some(match self {
            Self::CallKnown { info } => CallParts::of(info),
            Self::CallUnknown { info } => CallParts::of(info),
            Self::ReturnCallKnown { info } => CallParts { arguments: &mut info.uses, effects: None },
            Self::ReturnCallUnknown { info } => CallParts { arguments: &mut info.uses, effects: None },
            _ => return None,
        })
    }

    fn returned(&mut self) -> Option<&mut Returned> {
        if let Self::Rets { rets } = self { Some(rets) } else { None }
    }

    fn keep_private_arguments(&mut self) {
        conventions::keep_private_arguments(self);
    }

    fn fold_spill_slot(&mut self, home_of: &dyn Fn(SpillSlot) -> Home<Self>) -> bool {
        operands::fold_spill_slot(self, home_of)
    }

    fn widen_move(&mut self) -> Encoding {
        ymm::widen_move(self)
    }

    fn widen_encoding(bytes: &mut [u8]) {
        ymm::widen_encoding(bytes);
    }

    fn encode_masked(&self, masked: Masked) -> (Vec<u8>, String) {
        masks::encode(self, masked)
    }

    fn narrow_argument(&mut self) {
        if let Self::External { inst } = self
            && let movq_rm(load) = inst
            && let asm::GprMem::Mem(asm::Amode::ImmReg { base: Gpr::RBP, .. }) = load.rm64
        {
            *inst = make!(movl_rm(*load.r64.as_ref(), load.rm64));
        }
    }

    fn run_peepholes(code: &mut [Placed<Self>]) {
        peepholes::run(code);
    }

    fn short_frame(layout: &FrameLayout, has_unwind_info: bool) -> Option<ShortFrame<Self>> {
        pushes_and_pops(layout, has_unwind_info)
    }

    fn tail_jump(&self) -> Option<TailJump<Self>> {
        conventions::tail_jump(self)
    }

    fn is_dispatch(&self) -> bool {
        matches!(self, Self::JmpTableSeq { .. })
    }

    /// Cranelift clamps the index to the default, which follows the other entries.
    fn table_entries(&self) -> Vec<MachLabel> {
        let Self::JmpTableSeq { targets, default_target, .. } = self else { unreachable!("it is a dispatch") };
        targets.iter().chain([default_target]).copied().collect()
    }

    fn dispatch_through(&self, table: MachLabel) -> [Self; 4] {
        let &Self::JmpTableSeq { idx, tmp1, tmp2, .. } = self else { unreachable!("it is a dispatch") };
        let (start, offset) = (tmp1.map(Gpr::unwrap_new), tmp2.map(Gpr::unwrap_new));
        let insts = [
            make!(leaq_rm(start, Amode::rip_relative(table))),
            make!(movslq_rm(offset, Amode::imm_reg_reg_shift(0, start.to_reg(), Gpr::unwrap_new(idx), 2))),
            make!(addq_rm(PairedGpr::from(start), offset.to_reg())),
            make!(jmpq_m(start.to_reg())),
        ];
        insts.map(|inst| Self::External { inst })
    }
}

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

/// Cranelift has moves. The pushes fill the saves' area from its top.
fn pushes_and_pops(layout: &FrameLayout, has_unwind_info: bool) -> Option<ShortFrame<MInst>> {
    let saved = layout.clobbered_callee_saves.iter().map(|register| register.to_reg());
    if saved.clone().any(|register| register.class() != RegClass::Int) {
        return None;
    }
    let external = |inst: AsmInst| MInst::External { inst };
    let (mut saves, mut restores) = (Vec::new(), Vec::new());
    if has_unwind_info {
        let (offset_upward_to_caller_sp, offset_downward_to_clobbers) = (layout.setup_area_size, layout.clobber_size);
        let inst = UnwindInst::DefineNewFrame { offset_upward_to_caller_sp, offset_downward_to_clobbers };
        saves.push(MInst::Unwind { inst });
    }
    for (reg, count) in saved.clone().zip(1..) {
        let register = Gpr::unwrap_new(reg.into());
        saves.push(external(make!(pushq_o(register))));
        if has_unwind_info {
            let inst = UnwindInst::SaveReg { clobber_offset: layout.clobber_size - 8 * count, reg };
            saves.push(MInst::Unwind { inst });
        }
        restores.push(external(make!(popq_o(Writable::from_reg(register)))));
    }
    let rest = i32::try_from(layout.active_size() - 8 * saved.len() as u32).ok()?;
    // Only a call needs the stack aligned.
    let is_padding = layout.active_size() == layout.clobber_size && layout.function_calls != FunctionCalls::Regular;
    if rest > 0 && !is_padding {
        saves.push(MInst::subq_mi(Writable::from_reg(Gpr::RSP.to_reg()), rest));
        restores.push(MInst::addq_mi(Writable::from_reg(Gpr::RSP.to_reg()), rest));
    }
    restores.reverse();
    Some(ShortFrame { saves, restores, pop_record: external(make!(popq_o(Writable::from_reg(Gpr::RBP)))) })
}
