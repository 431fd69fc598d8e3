//! aarch64's answers to the target-independent hooks.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use super::inst::AMode::Const;
use super::inst::{Inst as MInst, OperandSize};
use crate::machinst::outrigger_hooks::{Hooks, UpperHalf};

pub const HOOKS: Hooks<MInst> = Hooks {
    is_constant,
    upper_half,
    extension: |rd| MInst::Extend { rd, rn: rd.to_reg(), signed: false, from_bits: 32, to_bits: 64 },
    nothing: || MInst::Nop0,
    tables: Some(super::outrigger_tables::TABLES),
    ..Hooks::NONE
};

fn is_constant(inst: &MInst) -> bool {
    matches!(
        inst,
        MInst::MovWide { .. }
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
    match inst {
        Extend { signed: false, from_bits: 32, to_bits: 64, .. } => UpperHalf::Extension,
        Extend { signed: false, from_bits: 8 | 16, .. } | ULoad8 { .. } | ULoad16 { .. } | ULoad32 { .. } => {
            UpperHalf::Zero
        }
        AluRRR { size: Size32, .. }
        | AluRRImm12 { size: Size32, .. }
        | AluRRImmLogic { size: Size32, .. }
        | AluRRImmShift { size: Size32, .. }
        | AluRRRShift { size: Size32, .. }
        | MovWide { size: Size32, .. } => UpperHalf::Zero,
        _ => UpperHalf::Unknown,
    }
}
