//! aarch64's answers to what the target-independent steps ask.

mod conventions;
mod extra;
mod pairing;
mod scalars;
mod select;
mod tables;

use cranelift_codegen::CodegenResult;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::isa::TargetIsa;
pub(super) use cranelift_codegen::isa::aarch64::AArch64Backend as Isa;
use cranelift_codegen::isa::aarch64::abi::{AArch64Callee, AArch64MachineDeps};
use cranelift_codegen::isa::aarch64::inst::AMode::Const;
use cranelift_codegen::isa::aarch64::inst::emit::EmitInfo;
use cranelift_codegen::isa::aarch64::inst::{Inst as MInst, LabelUse, OperandSize};
use cranelift_codegen::isa::aarch64::settings;
use cranelift_codegen::machinst::{ABIMachineSpec, InstOutput, MachLabel, Reg, SigSet, Writable};

use super::conventions::{PrivateRegisters, PublicEntry};
use super::lowering::Lowering;
use super::series::{Returned, zero_extended_bits};
use super::target::{CallParts, MachineInst, TailJump, Target, UpperHalf};

pub(super) fn like(isa: &dyn TargetIsa) -> Isa {
    let isa_flags = settings::Flags::new(isa.flags(), &super::copy_isa_flags(isa, settings::builder()));
    Isa::new_with_flags(isa.triple().clone(), isa.flags().clone(), isa_flags)
}

impl Target for Isa {
    fn callee(&self, func: &Function, sigs: &SigSet) -> CodegenResult<AArch64Callee> {
        AArch64Callee::new(func, self, &self.isa_flags, sigs)
    }

    fn public_entry(&self, entry: &PublicEntry) -> Vec<MInst> {
        conventions::public_entry(entry, self.isa_flags.use_bti())
    }

    fn emit_info(&self) -> EmitInfo {
        EmitInfo::new(self.flags.clone(), self.isa_flags.clone())
    }

    fn select(ctx: &mut Lowering<Self>, inst: Inst) -> Option<InstOutput> {
        scalars::lower(ctx, inst).or_else(|| select::lower(ctx, inst))
    }

    fn select_branch(ctx: &mut Lowering<Self>, branch: Inst, targets: &[MachLabel]) -> Option<()> {
        scalars::lower_branch(ctx, branch, targets)
    }

    fn run_passes(ctx: &mut Lowering<Self>) {
        pairing::pair_accesses(ctx);
        select::keep_carries_in_flags(ctx);
    }
}

impl MachineInst for MInst {
    const PRIVATE: PrivateRegisters = conventions::REGISTERS;
    const TABLE_ENTRY: LabelUse = LabelUse::PCRel32;
    const SHORT_TABLE_REFERENCE: Option<LabelUse> = Some(LabelUse::Adr21);

    fn nothing() -> Self {
        Self::Nop0
    }

    fn zero_extension(rd: Writable<Reg>) -> Self {
        zero_extend(rd, rd.to_reg(), 32)
    }

    fn is_constant(&self) -> bool {
        is_constant(self)
    }

    fn upper_half(&self) -> UpperHalf {
        upper_half(self)
    }

    fn call_parts(&mut self) -> Option<CallParts<'_>> {
        Some(match self {
            Self::Call { info } => CallParts::of(info),
            Self::CallInd { info } => CallParts::of(info),
            Self::ReturnCall { info } => CallParts { arguments: &mut info.uses, effects: None },
            Self::ReturnCallInd { info } => CallParts { arguments: &mut info.uses, effects: None },
            _ => return None,
        })
    }

    fn returned(&mut self) -> Option<&mut Returned> {
        if let Self::Rets { rets } = self { Some(rets) } else { None }
    }

    fn starts_with_record(abi: &AArch64Callee) -> bool {
        !abi.isa_flags.use_bti() && !abi.isa_flags.sign_return_address()
    }

    fn restore_link() -> Option<Self> {
        Some(conventions::restore_link())
    }

    fn tail_jump(&self) -> Option<TailJump<Self>> {
        conventions::tail_jump(self)
    }

    fn is_dispatch(&self) -> bool {
        matches!(self, Self::JTSequence { .. })
    }

    fn table_entries(&self) -> Vec<MachLabel> {
        tables::entries(self)
    }

    fn dispatch_through(&self, table: MachLabel) -> [Self; 4] {
        tables::dispatch_through(self, table)
    }
}

fn zero_extend(rd: Writable<Reg>, rn: Reg, from_bits: u8) -> MInst {
    AArch64MachineDeps::gen_extend(rd, rn, false, from_bits, 64)
}

fn is_constant(inst: &MInst) -> bool {
    matches!(
        inst,
        MInst::MovWide { .. }
            | MInst::LoadExtNameNear { .. }
            | MInst::VecDupImm { .. }
            | MInst::FpuMoveFPImm { .. }
            | MInst::ULoad64 { mem: Const { .. }, .. }
            | MInst::FpuLoad64 { mem: Const { .. }, .. }
            | MInst::FpuLoad128 { mem: Const { .. }, .. }
    )
}

fn upper_half(inst: &MInst) -> UpperHalf {
    use MInst::*;
    use OperandSize::Size32;
    match zero_extended_bits(inst) {
        Some(32) => return UpperHalf::Extension,
        Some(8 | 16) => return UpperHalf::Zero,
        _ => {}
    }
    match inst {
        ULoad8 { .. } | ULoad16 { .. } | ULoad32 { .. } => UpperHalf::Zero,
        AluRRR { size: Size32, .. }
        | AluRRImm12 { size: Size32, .. }
        | AluRRImmLogic { size: Size32, .. }
        | AluRRImmShift { size: Size32, .. }
        | AluRRRShift { size: Size32, .. }
        | MovWide { size: Size32, .. } => UpperHalf::Zero,
        _ => UpperHalf::Unknown,
    }
}
