//! aarch64's part of the private convention.

use cranelift_codegen::ir::{MemFlagsData, types};
use cranelift_codegen::isa::aarch64::abi::AArch64MachineDeps as Abi;
use cranelift_codegen::isa::aarch64::inst::{AMode, BranchTargetType};
use cranelift_codegen::machinst::{ABIMachineSpec, Reg, Writable};

use super::MInst;
use crate::codegen::conventions::{PrivateRegisters, PublicEntry};
use crate::codegen::regalloc2::{PReg, RegClass};
use crate::codegen::target::MachineInst;

const fn x(number: usize) -> PReg {
    PReg::new(number, RegClass::Int)
}

/// A prologue writes only `x16` and `x17`, which are never allocated. Since 0.138 an indirect tail call has its target in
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
