//! aarch64's part of the private convention.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{MemFlagsData, types};
use cranelift_codegen::isa::aarch64::abi::AArch64MachineDeps as Abi;
use cranelift_codegen::isa::aarch64::inst::{ALUOp, AMode, BranchTargetType, Imm12, OperandSize};
use cranelift_codegen::machinst::{ABIMachineSpec, Reg, Writable};

use super::MInst;
use crate::codegen::conventions::{PrivateRegisters, PublicEntry};
use crate::codegen::regalloc2::{PReg, RegClass};
use crate::codegen::target::{MachineInst, TailJump};

const fn x(number: usize) -> PReg {
    PReg::new(number, RegClass::Int)
}

const LINK: PReg = x(30);

/// A prologue writes only `x16` and `x17`, which are never allocated. Since 0.139 an indirect tail call has its target in
/// `x9`, so that comes last: no private tail call has so many arguments.
pub(super) const REGISTERS: PrivateRegisters = PrivateRegisters {
    context: x(15),
    base: x(14),
    arguments: &[x(8), x(10), x(11), x(12), x(13), x(9)],
    scratch: &[],
};

fn writable(register: PReg) -> Writable<Reg> {
    Writable::from_reg(register.into())
}

pub(super) fn public_entry(entry: &PublicEntry, has_landing_pad: bool) -> Vec<MInst> {
    let mut insts = Vec::from_iter(has_landing_pad.then_some(MInst::Bti { targets: BranchTargetType::C }));
    insts.push(Abi::gen_move(writable(REGISTERS.context), entry.context.into(), types::I64));
    if let Some(base) = entry.base {
        let mut pointer = entry.context;
        for offset in base.definition.into_iter().chain([base.offset]) {
            insts.push(Abi::gen_load_base_offset(writable(REGISTERS.base), pointer.into(), offset, types::I64));
            pointer = REGISTERS.base;
        }
    }
    insts.extend(entry.narrow.iter().map(|&narrow| MInst::zero_extension(writable(narrow))));
    for (&(register, ty), word) in entry.unstacked.iter().zip(0..) {
        insts.push(MInst::gen_load(writable(register), AMode::SPOffset { off: 8 * word }, ty, MemFlagsData::trusted()));
    }
    insts.extend(Abi::gen_sp_reg_adjust(entry.popped));
    insts
}

/// The callee may return without loading the link register, so that must be as the record has it.
pub(super) fn restore_link() -> MInst {
    MInst::gen_load(writable(LINK), AMode::SPOffset { off: 8 }, types::I64, MemFlagsData::trusted())
}

pub(super) fn tail_jump(inst: &MInst) -> Option<TailJump<MInst>> {
    /// Of `stp x29, x30` and `mov x29, sp`.
    const RECORD_CODE_BYTES: u16 = 8;
    const JUMP: &[u8] = &0x1400_0000u32.to_le_bytes();
    match inst {
        MInst::ReturnCall { info } => {
            let addend = RECORD_CODE_BYTES.into();
            Some(TailJump::Direct { code: JUMP, kind: Reloc::Arm64Call, callee: info.dest.clone(), addend })
        }
        MInst::ReturnCallInd { info } => {
            let (rn, imm12) = (info.dest, Imm12 { bits: RECORD_CODE_BYTES, shift12: false });
            let skip = MInst::AluRRImm12 {
                alu_op: ALUOp::Add,
                size: OperandSize::Size64,
                rd: Writable::from_reg(rn),
                rn,
                imm12,
            };
            Some(TailJump::Indirect([skip, MInst::IndirectBr { rn, targets: Default::default() }]))
        }
        _ => None,
    }
}
