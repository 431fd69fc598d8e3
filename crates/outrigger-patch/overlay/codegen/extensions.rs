//! The hook before allocation that removes zero extensions of registers which are extended already.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec;
use alloc::vec::Vec;

use regalloc2::{Function as _, Operand, OperandConstraint, OperandKind, RegClass, VReg};

use super::{VCode, VCodeInst};
use crate::ir::types;
use crate::machinst::outrigger_hooks::UpperHalf;
use crate::machinst::{BlockIndex, CallType, MachTerminator};
use crate::outrigger::extensions::{Upper, solve};
use crate::ranges::Ranges;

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

impl<I: VCodeInst> VCode<I> {
    pub(super) fn outrigger_remove_extensions(&mut self) {
        let mut uppers = vec![Upper::Unknown; self.num_vregs()];
        let (mut copies, mut extensions) = (Vec::new(), Vec::new());
        for block in (0..self.num_blocks()).map(BlockIndex::new) {
            let frequency = self.outrigger.frequencies[block.index()];
            self.block_params(block).iter().for_each(|param| uppers[param.vreg()] = Upper::Joined);
            for index in self.block_ranges.get(block.index()) {
                let (inst, operands) = (&mut self.insts[index], &self.operands[self.operand_ranges.get(index)]);
                let mut results = operands.iter().filter(|operand| is_integer_result(operand));
                let is_narrow = |result: &&Operand| self.vreg_types[result.vreg().vreg()] == types::I32;
                if block == self.entry && results.clone().any(|result| is_narrow(&result)) {
                    (I::OUTRIGGER.narrow_argument)(inst);
                }
                let upper = (I::OUTRIGGER.upper_half)(inst);
                if upper != UpperHalf::Unknown {
                    let Some(result) = results.next().map(|result| result.vreg()) else { continue };
                    uppers[result.vreg()] = Upper::Zero;
                    let source = operands.iter().find(|operand| operand.kind() == OperandKind::Use);
                    let source = source
                        .filter(|source| upper == UpperHalf::Extension && source.as_fixed_nonallocatable().is_none());
                    extensions.extend(source.map(|source| Extension {
                        inst: index,
                        source: source.vreg(),
                        result,
                        frequency,
                    }));
                } else if inst.is_args()
                    || (inst.call_type() == CallType::Regular && inst.is_term() == MachTerminator::None)
                {
                    let fixed = results.filter(|result| matches!(result.constraint(), OperandConstraint::FixedReg(_)));
                    fixed
                        .filter(is_narrow)
                        .for_each(|result| uppers[result.vreg().vreg()] = Upper::Extendable(frequency));
                }
            }
            for (edge, &target) in self.block_succs(block).iter().enumerate() {
                let passed = self.branch_blockparams(block, self.block_insns(block).last(), edge);
                let pairs = passed.iter().zip(self.block_params(target));
                copies.extend(pairs.map(|(operand, phi)| (operand.vreg() as u32, phi.vreg() as u32)));
            }
        }
        if extensions.is_empty() {
            return;
        }
        let reads = extensions.iter().map(|extension| (extension.source.vreg() as u32, extension.frequency));
        self.outrigger.extended = solve(&mut uppers, copies, reads);
        extensions.retain(|extension| uppers[extension.source.vreg()] == Upper::Zero);
        self.outrigger_bypass(&extensions);
    }

    /// Makes the users of each extension read its source. They are in order, so a source is renamed before its result.
    fn outrigger_bypass(&mut self, extensions: &[Extension]) {
        let mut names: Vec<Option<VReg>> = vec![None; self.num_vregs()];
        for extension in extensions {
            names[extension.result.vreg()] = names[extension.source.vreg()].or(Some(extension.source));
            self.insts[extension.inst] = (I::OUTRIGGER.nothing)();
        }
        let name = |register: VReg| names.get(register.vreg()).copied().flatten();
        self.branch_block_args.iter_mut().for_each(|passed| *passed = name(*passed).unwrap_or(*passed));
        let (mut ranges, mut kept) = (Ranges::with_capacity(self.insts.len()), 0);
        let mut removed = extensions.iter().peekable();
        for (inst, range) in self.operand_ranges.iter() {
            if removed.next_if(|extension| extension.inst == inst).is_none() {
                for index in range {
                    let operand = self.operands[index];
                    let renamed =
                        |register| Operand::new(register, operand.constraint(), operand.kind(), operand.pos());
                    self.operands[kept] = name(operand.vreg()).map_or(operand, renamed);
                    kept += 1;
                }
            }
            ranges.push_end(kept);
        }
        self.operands.truncate(kept);
        self.operand_ranges = ranges;
    }
}
