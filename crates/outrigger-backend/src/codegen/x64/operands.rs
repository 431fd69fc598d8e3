//! What the register allocator asks of x64 instructions: which are constants, and which can read a spill slot.

use cranelift_codegen::isa::x64::args::{Gpr, SyntheticAmode, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, CraneliftRegisters};

use super::{MInst, asm};
use crate::codegen::regalloc2::SpillSlot;
use crate::codegen::target::Home;

macro_rules! is_one_of {
    ($inst:ident: $($form:ident)*) => { matches!($inst, $($form(_))|*) };
}
pub(super) use is_one_of;

/// The methods of a `RegisterVisitor` that looks only at memory operands.
macro_rules! ignore_registers {
    () => {
        ignore_registers!(read_gpr fixed_read_gpr: args::Gpr);
        ignore_registers!(read_write_gpr fixed_read_write_gpr: external::PairedGpr);
        ignore_registers!(write_gpr fixed_write_gpr: args::WritableGpr);
        ignore_registers!(read_xmm fixed_read_xmm: args::Xmm);
        ignore_registers!(read_write_xmm fixed_read_write_xmm: external::PairedXmm);
        ignore_registers!(write_xmm fixed_write_xmm: args::WritableXmm);
    };
    ($any:ident $fixed:ident: $module:ident::$register:ident) => {
        fn $any(&mut self, _: &mut cranelift_codegen::isa::x64::$module::$register) {}
        fn $fixed(&mut self, _: &mut cranelift_codegen::isa::x64::$module::$register, _: u8) {}
    };
}
pub(super) use ignore_registers;

/// Whether `inst` makes a constant from nothing and leaves the flags alone, and so can run again anywhere.
pub(super) fn is_constant(inst: &MInst) -> bool {
    use asm::Inst::*;
    let MInst::External { inst } = inst else { return matches!(inst, MInst::LoadExtName { offset: 0, .. }) };
    match inst {
        movl_oi(_) | movabsq_oi(_) => true,
        movq_mi_sxl(inst) => matches!(inst.rm64, asm::GprMem::Gpr(_)),
        _ => pool_address(inst).is_some(),
    }
}

/// Where `inst` loads a whole vector from, if that is the constant pool.
fn pool_address(inst: &AsmInst) -> Option<asm::Amode<Gpr>> {
    use asm::Inst::*;
    let source = match inst {
        vmovdqu_a(inst) => inst.xmm_m128,
        vmovups_a(inst) => inst.xmm_m128,
        vmovupd_a(inst) => inst.xmm_m128,
        movdqu_a(inst) => inst.xmm_m128,
        movups_a(inst) => inst.xmm_m128,
        movupd_a(inst) => inst.xmm_m128,
        _ => return None,
    };
    let asm::XmmMem::Mem(address) = source else { return None };
    matches!(address, asm::Amode::RipRelative { target: asm::DeferredTarget::Constant(_) }).then_some(address)
}

/// Makes an operand that names a spill slot a memory operand, if there is one and it can be.
pub(super) fn fold_spill_slot(inst: &mut MInst, home_of: &dyn Fn(SpillSlot) -> Home<MInst>) -> bool {
    let MInst::External { inst } = inst else { return false };
    let mut operands = Operands { home_of, has_folded: false };
    if reads_memory_alike(inst) {
        inst.visit(&mut operands);
    }
    operands.has_folded
}

/// These compute the same from memory as from a register, and need no alignment. `bt`, `insertps` and the moves between
/// vector lanes do not, and nor does any SSE instruction without VEX.
fn reads_memory_alike(inst: &AsmInst) -> bool {
    use asm::Inst::*;
    is_one_of! { inst:
        addl_rm addq_rm subl_rm subq_rm andl_rm andq_rm orl_rm orq_rm xorl_rm xorq_rm adcq_rm sbbq_rm
        imull_rm imulq_rm imull_rmi imulq_rmi_sxl imull_rmi_sxb imulq_rmi_sxb mulxq_rvm
        andnl_rvm andnq_rvm rorxl_rmi rorxq_rmi shlxl_rmv shlxq_rmv shrxl_rmv shrxq_rmv sarxl_rmv sarxq_rmv
        cmpl_rm cmpq_rm cmpl_mr cmpq_mr cmpl_mi cmpq_mi cmpl_mi_sxb cmpq_mi_sxb testl_mi testb_mi
        movl_rm movzbl_rm movzbq_rm movzwl_rm movzwq_rm movsbl_rm movswl_rm movslq_rm
        vpaddb_b vpaddw_b vpaddd_b vpaddq_b vpsubb_b vpsubw_b vpsubd_b vpsubq_b vpand_b vpor_b vpxor_b vpmulld_b vpmullw_b vpmaddwd_b
        vpmulhw_b vpmulhuw_b vpmulhrsw_b vpmuludq_b vpshufb_b vpminsw_b vpmaxsw_b vpminub_b vpmaxub_b vpminsd_b vpmaxsd_b
        vaddps_b vaddpd_b vaddss_b vaddsd_b vsubps_b vsubpd_b vsubss_b vsubsd_b vmulps_b vmulpd_b vmulss_b vmulsd_b
    }
}

struct Operands<'a> {
    home_of: &'a dyn Fn(SpillSlot) -> Home<MInst>,
    has_folded: bool,
}

impl Operands<'_> {
    fn address(&mut self, slot: SpillSlot) -> asm::Amode<Gpr> {
        self.has_folded = true;
        match (self.home_of)(slot) {
            Home::Frame(simm32) => SyntheticAmode::SlotOffset { simm32 }.into(),
            Home::Pool(MInst::External { inst }) if let Some(address) = pool_address(&inst) => address,
            Home::Pool(_) => unreachable!("every float constant is loaded from the pool"),
        }
    }
}

impl asm::RegisterVisitor<CraneliftRegisters> for Operands<'_> {
    fn read_gpr_mem(&mut self, operand: &mut asm::GprMem<Gpr, Gpr>) {
        if let asm::GprMem::Gpr(register) = *operand
            && let Some(slot) = register.to_reg().to_spillslot()
        {
            *operand = asm::GprMem::Mem(self.address(slot));
        }
    }

    fn read_xmm_mem(&mut self, operand: &mut asm::XmmMem<Xmm, Gpr>) {
        if let asm::XmmMem::Xmm(register) = *operand
            && let Some(slot) = register.to_reg().to_spillslot()
        {
            *operand = asm::XmmMem::Mem(self.address(slot));
        }
    }

    ignore_registers!();
}
