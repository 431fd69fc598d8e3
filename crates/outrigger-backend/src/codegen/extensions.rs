//! Removes zero extensions of registers that are extended already, before allocation.

use cranelift_codegen::ir::types;
use cranelift_codegen::machinst::{BlockIndex, CallType, MachTerminator, Reg, VCode};
use cranelift_codegen::ranges::Ranges;

use super::allocation::Code;
use super::regalloc2::{Function as _, Operand, OperandConstraint, OperandKind, RegClass, VReg};
use super::target::{MachineInst, UpperHalf};
use crate::extensions::{Upper, solve};

struct Extension {
    inst: usize,
    source: VReg,
    result: VReg,
    frequency: f32,
}

fn is_integer_result(operand: &Operand) -> bool {
    operand.kind() == OperandKind::Def
        && operand.class() == RegClass::Int
        && operand.as_fixed_nonallocatable().is_none()
}

impl<I: MachineInst> Code<'_, I> {
    /// `extended` are the registers that arrive so.
    pub(super) fn remove_extensions(&mut self, extended: &[Reg]) {
        let vcode = &mut self.vcode;
        let mut uppers = vec![Upper::Unknown; vcode.num_vregs()];
        let (mut copies, mut extensions) = (Vec::new(), Vec::new());
        for block in (0..vcode.num_blocks()).map(BlockIndex::new) {
            let frequency = self.frequencies[block.index()];
            for param in vcode.block_params(block) {
                uppers[param.vreg()] = Upper::Joined;
            }
            for index in vcode.block_ranges.get(block.index()) {
                let (inst, operands) = (&mut vcode.insts[index], &vcode.operands[vcode.operand_ranges.get(index)]);
                let mut results = operands.iter().filter(|operand| is_integer_result(operand));
                let is_narrow = |result: &Operand| vcode.vreg_types[result.vreg().vreg()] == types::I32;
                if block == vcode.entry && results.clone().any(is_narrow) {
                    inst.narrow_argument();
                }
                let upper = inst.upper_half();
                if upper != UpperHalf::Unknown {
                    let Some(result) = results.next().map(|result| result.vreg()) else { continue };
                    uppers[result.vreg()] = Upper::Zero;
                    if upper == UpperHalf::Extension
                        && let Some(source) = operands.iter().find(|operand| operand.kind() == OperandKind::Use)
                        && source.as_fixed_nonallocatable().is_none()
                    {
                        extensions.push(Extension { inst: index, source: source.vreg(), result, frequency });
                    }
                } else if inst.is_args()
                    || (inst.call_type() == CallType::Regular && inst.is_term() == MachTerminator::None)
                {
                    for result in results {
                        if matches!(result.constraint(), OperandConstraint::FixedReg(_)) && is_narrow(result) {
                            uppers[result.vreg().vreg()] = Upper::Extendable(frequency);
                        }
                    }
                }
            }
            for (edge, &target) in vcode.block_succs(block).iter().enumerate() {
                let passed = vcode.branch_blockparams(block, vcode.block_insns(block).last(), edge);
                for (operand, phi) in passed.iter().zip(vcode.block_params(target)) {
                    copies.push((operand.vreg() as u32, phi.vreg() as u32));
                }
            }
        }
        if extensions.is_empty() {
            return;
        }
        for &register in extended {
            uppers[VReg::from(register).vreg()] = Upper::Zero;
        }
        let reads = extensions.iter().map(|extension| (extension.source.vreg() as u32, extension.frequency));
        self.extended = solve(&mut uppers, copies, reads);
        extensions.retain(|extension| uppers[extension.source.vreg()] == Upper::Zero);
        bypass(vcode, &extensions);
    }
}

/// Makes the users of each extension read its source. They are in order, so a source is renamed before its result.
fn bypass<I: MachineInst>(vcode: &mut VCode<I>, extensions: &[Extension]) {
    let mut names: Vec<Option<VReg>> = vec![None; vcode.num_vregs()];
    for extension in extensions {
        names[extension.result.vreg()] = names[extension.source.vreg()].or(Some(extension.source));
        vcode.insts[extension.inst] = I::nothing();
    }
    let name = |register: VReg| names.get(register.vreg()).copied().flatten();
    for passed in &mut vcode.branch_block_args {
        *passed = name(*passed).unwrap_or(*passed);
    }
    let (mut ranges, mut kept) = (Ranges::with_capacity(vcode.insts.len()), 0);
    let mut removed = extensions.iter().peekable();
    for (inst, range) in vcode.operand_ranges.iter() {
        if removed.next_if(|extension| extension.inst == inst).is_none() {
            for index in range {
                let operand = vcode.operands[index];
                let renamed = |register| Operand::new(register, operand.constraint(), operand.kind(), operand.pos());
                vcode.operands[kept] = name(operand.vreg()).map_or(operand, renamed);
                kept += 1;
            }
        }
        ranges.push_end(kept);
    }
    vcode.operands.truncate(kept);
    vcode.operand_ranges = ranges;
}
