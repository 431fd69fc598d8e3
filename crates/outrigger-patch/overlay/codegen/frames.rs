//! The hook for frames: Cranelift's prologue and epilogue, in the pieces that shrink-wrapping needs.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;

use regalloc2::PReg;

use super::{ABIMachineSpec, Callee, FrameLayout, get_special_purpose_param_register};
use crate::ir::{ArgumentPurpose, Function};
use crate::isa::CallConv;
use crate::machinst::{FunctionCalls, MachInst, SigSet};

pub struct FrameCode<I> {
    /// Sets up the frame pointer.
    pub entry: Vec<I>,
    /// Describes that to an unwinder, for code that runs before `opening`.
    pub early_unwind: Vec<I>,
    /// Checks the stack, saves registers and makes room.
    pub opening: Vec<I>,
    pub epilogue: Vec<I>,
    pub frameless_epilogue: Vec<I>,
}

impl<M: ABIMachineSpec> Callee<M> {
    /// Whether the prologue has the usual shape: no other registers are saved, and no arguments are moved.
    pub fn outrigger_is_plain(&self, sigs: &SigSet) -> bool {
        matches!(self.call_conv, CallConv::SystemV | CallConv::Fast | CallConv::Tail)
            && self.tail_args_size.next_multiple_of(16) == self.stack_args_size(sigs)
    }

    /// The register that the stack check reads, and the one that it writes.
    pub fn outrigger_check_registers(&self, func: &Function, sigs: &SigSet) -> [Option<PReg>; 2] {
        let context = get_special_purpose_param_register(func, sigs, self.sig, ArgumentPurpose::VMContext);
        [context, Some(M::get_stacklimit_reg(self.call_conv))]
            .map(|register| self.stack_limit.as_ref().and(register?.to_real_reg()).map(PReg::from))
    }

    /// Whether part of the prologue can come late. A probe cannot, since it uses registers that the code before it is
    /// free to use. An empty part would gain nothing.
    pub fn outrigger_can_wrap(&self) -> bool {
        let layout = self.frame_layout();
        let bytes = layout.active_size() + layout.setup_area_size + (layout.tail_args_size - layout.incoming_args_size);
        let is_probed = self.flags.enable_probestack() && bytes >= 1 << self.flags.probestack_size_log2();
        let checks_stack = self.stack_limit.is_some() && layout.function_calls != FunctionCalls::None;
        !is_probed && (layout.active_size() > 0 || checks_stack)
    }

    /// With `shortens`, no tail call may undo the frame. With `may_drop`, nothing reads the frame pointer.
    pub fn outrigger_frame_code(&self, shortens: bool, may_drop: bool) -> FrameCode<M::I> {
        let (conv, flags, layout) = (self.call_conv, &self.flags, self.frame_layout());
        let bare = FrameLayout {
            clobber_size: 0,
            fixed_frame_storage_size: 0,
            outgoing_args_size: 0,
            clobbered_callee_saves: Vec::new(),
            ..*layout
        };
        let (mut entry, mut epilogue) = (self.gen_prologue().into_vec(), self.gen_epilogue().into_vec());
        let mut opening = entry.split_off(M::gen_prologue_frame_setup(conv, flags, &self.isa_flags, layout).len());
        let mut frameless_epilogue = epilogue[M::gen_clobber_restore(conv, flags, layout).len()..].to_vec();
        let short = |layout| (M::I::OUTRIGGER.short_frame)(layout, flags.unwind_info()).filter(|_| shortens);
        if let Some(([saves, restores], [_, leave])) = short(layout).zip(short(&bare)) {
            let returns = M::gen_return(conv, &self.isa_flags, layout);
            let is_unused =
                layout.active_size() + layout.incoming_args_size == 0 && layout.function_calls == FunctionCalls::None;
            if is_unused && may_drop && !flags.preserve_frame_pointers() {
                (entry, opening, epilogue) = (Vec::new(), Vec::new(), returns.into_vec());
            } else {
                opening.truncate(opening.len() - M::gen_clobber_save(conv, flags, layout).len());
                opening.extend(saves);
                [epilogue, frameless_epilogue] = [restores, leave].map(|first| [&first[..], &returns].concat());
            }
        }
        let early_unwind = M::gen_clobber_save(conv, flags, &bare).into_vec();
        FrameCode { entry, early_unwind, opening, epilogue, frameless_epilogue }
    }
}
