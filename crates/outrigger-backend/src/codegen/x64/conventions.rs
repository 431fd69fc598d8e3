//! x64's part of the private convention.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::types;
use cranelift_codegen::isa::x64::args::{Amode, Gpr, WritableGpr};
use cranelift_codegen::isa::x64::external::AsmInst;
use cranelift_codegen::machinst::Writable;

use super::asm::gpr::enc;
use super::scalars::make;
use super::{MInst, asm};
use crate::codegen::conventions::{PrivateRegisters, PublicEntry};
use crate::codegen::regalloc2::{PReg, RegClass};
use crate::codegen::target::TailJump;

const fn register(number: u8) -> PReg {
    PReg::new(number as usize, RegClass::Int)
}

/// The stack check and an indirect tail call use it, so no argument does.
const SCRATCH: PReg = register(enc::R10);

pub(super) const REGISTERS: PrivateRegisters = PrivateRegisters {
    context: register(enc::RDI),
    base: register(enc::RSI),
    arguments: &[register(enc::RAX), register(enc::R11)],
    scratch: &[SCRATCH],
};

fn writable(register: PReg) -> WritableGpr {
    Writable::from_reg(Gpr::unwrap_new(register.into()))
}

/// The return address is where the stack pointer is after every instruction, so an unwinder can start anywhere.
pub(super) fn public_entry(entry: &PublicEntry) -> Vec<MInst> {
    assert_eq!(entry.context, REGISTERS.context);
    let (mut insts, on_stack) = (Vec::<AsmInst>::new(), |offset| Amode::imm_reg(offset, Gpr::RSP.to_reg()));
    if let Some(base) = entry.base {
        let mut pointer = entry.context;
        for offset in base.definition.into_iter().chain([base.offset]) {
            insts.push(make!(movq_rm(writable(REGISTERS.base), Amode::imm_reg(offset, pointer.into()))));
            pointer = REGISTERS.base;
        }
    }
    for &narrow in &entry.narrow {
        insts.push(make!(movl_rm(writable(narrow), writable(narrow).to_reg())));
    }
    for (&(register, ty), word) in entry.unstacked.iter().zip(1..) {
        insts.push(make!(ty == types::I32 => movl_rm | movq_rm(writable(register), on_stack(8 * word))));
    }
    // The checker tells the two entries apart by their addresses.
    if insts.is_empty() {
        insts.push(make!(nop_1b()));
    }
    if entry.popped == 0 {
        return insts.into_iter().map(|inst| MInst::External { inst }).collect();
    }
    insts.push(make!(movq_rm(writable(SCRATCH), on_stack(0))));
    insts.push(make!(movq_mr(on_stack(entry.popped), writable(SCRATCH).to_reg())));
    let pop = MInst::addq_mi(Writable::from_reg(Gpr::RSP.to_reg()), entry.popped);
    insts.into_iter().map(|inst| MInst::External { inst }).chain([pop]).collect()
}

/// Cranelift's loop of probes counts in `r11`.
pub(super) fn keep_private_arguments(inst: &mut MInst) {
    if let MInst::StackProbeLoop { tmp, .. } = inst {
        *tmp = Writable::from_reg(SCRATCH.into());
    }
}

pub(super) fn tail_jump(inst: &MInst) -> Option<TailJump<MInst>> {
    /// Of `push rbp` and `mov rbp, rsp`.
    const RECORD_CODE_BYTES: i32 = 4;
    const JUMP: &[u8] = &[0xe9, 0, 0, 0, 0];
    match inst {
        MInst::ReturnCallKnown { info } => {
            let addend = i64::from(RECORD_CODE_BYTES) - 4;
            Some(TailJump::Direct { code: JUMP, kind: Reloc::X86CallPCRel4, callee: info.dest.clone(), addend })
        }
        MInst::ReturnCallUnknown { info } => {
            let jump = MInst::External { inst: make!(jmpq_m(Gpr::unwrap_new(info.dest))) };
            Some(TailJump::Indirect([MInst::addq_mi(Writable::from_reg(info.dest), RECORD_CODE_BYTES), jump]))
        }
        _ => None,
    }
}
