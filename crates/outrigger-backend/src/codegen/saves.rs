//! Leaves out the saves and the stack check that a function's callers have made needless, and tells them what it clobbers.

use cranelift_codegen::CodegenResult;
use cranelift_codegen::machinst::{
    ABIMachineSpec, CallType, FunctionCalls, InsnIndex, MachTerminator, VCode, Writable,
};

use super::allocation::Code;
use super::conventions::{homes, integers, mask_of};
use super::frames::{frame_bytes, is_probed};
use super::regalloc2::{Output, PReg, PRegSet, RegClass};
use super::target::MachineInst;
use crate::calls::{Clobbers, LEAF_FRAME_BYTES};

/// For Cranelift's emitter, has the prologue save what a callee clobbers against its signature's convention. Cranelift does not
/// look at the clobbers of an aarch64 call, so these go on the function's last instruction.
pub(super) fn add_clobbers_of_callees<I: MachineInst>(vcode: &mut VCode<I>) {
    let clobbered = integers(all_clobbers(vcode));
    let last = vcode.insts.iter().rposition(|inst| inst.is_included_in_clobbers()).expect("not all are plain calls");
    vcode.clobbers.entry(InsnIndex::new(last)).or_default().union_from(clobbered);
}

fn all_clobbers<I: MachineInst>(vcode: &VCode<I>) -> PRegSet {
    vcode.clobbers.values().fold(PRegSet::empty(), |all, &clobbers| all | clobbers)
}

impl<I: MachineInst> Code<'_, I> {
    pub(super) fn lay_out_frame(&mut self, regalloc: &Output) -> CodegenResult<()> {
        let (written, function_calls) = self.vcode.compute_clobbers_and_function_calls(regalloc);
        let written = PRegSet::from_iter(written.iter().map(|register| PReg::from(register.to_reg())));
        let mut to_save = written;
        if self.hints.calls.is_some() {
            to_save.union_from(integers(all_clobbers(&self.vcode)));
        }
        if self.never_returns() {
            to_save = PRegSet::empty();
        } else if self.leaves_saves_to_callers() {
            // They take every vector register to be clobbered, and so would not save one for their own callers.
            to_save = to_save.into_iter().filter(|register| register.class() != RegClass::Int).collect();
        }
        let to_save = to_save.into_iter().map(|register| Writable::from_reg(register.into())).collect();
        let vcode = &mut self.vcode;
        vcode.abi.compute_frame_layout(&vcode.sigs, regalloc.num_spillslots, to_save, function_calls)?;
        if self.can_skip_stack_check() {
            self.vcode.abi.stack_limit = None;
            if let Some(found) = &mut self.frame_use {
                found.check_registers = [None; 2];
            }
        }
        if let Some(told) = &self.hints.clobbers.own {
            told.get_or_init(|| self.clobbers(written));
        }
        Ok(())
    }

    /// In a wasm module, where an exception restores no register either.
    fn never_returns(&self) -> bool {
        let leaves = |inst: &I| matches!(inst.is_term(), MachTerminator::Ret | MachTerminator::RetCall);
        self.hints.calls.is_some() && !self.vcode.insts.iter().any(leaves)
    }

    fn leaves_saves_to_callers(&self) -> bool {
        let Some(calls) = &self.hints.calls else { return false };
        let tells_every_caller =
            self.hints.clobbers.own.is_some() && calls.own.is_some_and(|own| !own.has_public_entry);
        // With a path that needs no saves, the callers would pay more often than this function does.
        tells_every_caller && !self.has_frameless_path
    }

    fn can_skip_stack_check(&self) -> bool {
        let Some(calls) = self.hints.calls.as_ref().filter(|calls| calls.prologue_checks_stack) else { return false };
        let layout = self.vcode.abi.frame_layout();
        if layout.function_calls != FunctionCalls::Regular {
            return frame_bytes(layout) <= LEAF_FRAME_BYTES;
        }
        frame_bytes(layout) + layout.setup_area_size + calls.stack_reserve()
            <= calls.own.map_or(0, |own| own.stack_allowance)
    }

    fn clobbers(&self, written: PRegSet) -> Clobbers {
        if self.never_returns() {
            return 0;
        }
        let (abi, layout) = (&self.vcode.abi, self.vcode.abi.frame_layout());
        let mut clobbers = written | all_clobbers(&self.vcode);
        if abi.stack_limit.is_some() {
            clobbers.union_from(I::PRIVATE.scratch.iter().copied().collect());
        }
        // A probe, a tail call and some instructions of a `try_call` write registers without saying so.
        let is_opaque = |inst: &I| inst.call_type() != CallType::None && inst.is_term() != MachTerminator::None;
        if is_probed(abi) || self.vcode.insts.iter().any(is_opaque) {
            clobbers.union_from(I::ABIMachineSpec::get_regs_clobbered_by_call(abi.call_conv, false));
        }
        // Only the lower half of a vector register is saved.
        let saved = integers(layout.clobbered_callee_saves.iter().map(|saved| PReg::from(saved.to_reg())).collect());
        let homes = self.hints.calls.as_ref().map_or(PRegSet::empty(), homes::<I>);
        mask_of(clobbers) & !mask_of(saved | homes)
    }
}
