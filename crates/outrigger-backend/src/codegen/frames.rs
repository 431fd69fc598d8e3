//! Cranelift's prologue and epilogue, in the pieces that shrink-wrapping needs.

use cranelift_codegen::ir::{ArgumentPurpose, Function};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::machinst::{
    ABIMachineSpec, Callee, FrameLayout, FunctionCalls, MachInst, SigSet, get_special_purpose_param_register,
};

use super::regalloc2::PReg;
use super::series;
use super::target::MachineInst;

pub(super) struct FrameCode<I> {
    /// Sets up the frame pointer, after the public entry if there is one.
    pub entry: Vec<I>,
    /// Describes that to an unwinder, for code that runs before `opening`.
    pub early_unwind: Vec<I>,
    /// Checks the stack, saves registers and makes room.
    pub opening: Vec<I>,
    pub closing: Closing<I>,
    pub frameless_closing: Closing<I>,
}

pub(super) struct Closing<I> {
    pub epilogue: Vec<I>,
    /// Undoes all but the frame record.
    pub before_tail_jump: Vec<I>,
}

/// Whether the prologue has the usual shape: no other registers are saved, and no arguments are moved.
pub(super) fn is_plain<M: ABIMachineSpec>(abi: &Callee<M>, sigs: &SigSet) -> bool {
    matches!(abi.call_conv, CallConv::SystemV | CallConv::Fast | CallConv::Tail)
        && abi.tail_args_size.next_multiple_of(16) == abi.stack_args_size(sigs)
}

/// The register that the stack check reads, and the one that it writes.
pub(super) fn check_registers<M: ABIMachineSpec>(abi: &Callee<M>, func: &Function, sigs: &SigSet) -> [Option<PReg>; 2] {
    if abi.stack_limit.is_none() {
        return [None; 2];
    }
    let context = get_special_purpose_param_register(func, sigs, abi.sig, ArgumentPurpose::VMContext);
    [context, Some(M::get_stacklimit_reg(abi.call_conv))].map(|register| register?.to_real_reg().map(PReg::from))
}

/// All that the function adds to the stack.
pub(super) fn frame_bytes(layout: &FrameLayout) -> u32 {
    layout.active_size() + layout.setup_area_size + (layout.tail_args_size - layout.incoming_args_size)
}

pub(super) fn is_probed<M: ABIMachineSpec>(abi: &Callee<M>) -> bool {
    abi.flags.enable_probestack() && frame_bytes(abi.frame_layout()) >= 1 << abi.flags.probestack_size_log2()
}

/// Whether part of the prologue can come late. A probe cannot, since it uses registers that the code before it is free
/// to use. Nor can a stack check that precedes the frame pointer. An empty part would gain nothing.
pub(super) fn can_wrap<M: ABIMachineSpec>(abi: &Callee<M>) -> bool {
    let layout = abi.frame_layout();
    let checks_stack = abi.stack_limit.is_some() && layout.function_calls != FunctionCalls::None;
    !is_probed(abi) && !series::checks_stack_first(abi) && (layout.active_size() > 0 || checks_stack)
}

impl<I: MachineInst> FrameCode<I> {
    /// With `shortens`, no tail call of Cranelift's may undo the frame. With `may_drop`, nothing reads the frame pointer.
    pub(super) fn new(abi: &Callee<I::ABIMachineSpec>, shortens: bool, may_drop: bool) -> Self {
        type M<I> = <I as MachInst>::ABIMachineSpec;
        let (conv, flags, layout) = (abi.call_conv, &abi.flags, abi.frame_layout());
        let bare = FrameLayout {
            clobber_size: 0,
            fixed_frame_storage_size: 0,
            outgoing_args_size: 0,
            clobbered_callee_saves: Vec::new(),
            ..*layout
        };
        let (mut entry, mut epilogue) = (abi.gen_prologue().into_vec(), abi.gen_epilogue().into_vec());
        let frame_setup = M::<I>::gen_prologue_frame_setup(conv, flags, &abi.isa_flags, layout);
        let mut opening = entry.split_off(abi.prologue.before.len() + frame_setup.len());
        let mut restores = M::<I>::gen_clobber_restore(conv, flags, layout).into_vec();
        let mut frameless_epilogue = epilogue[restores.len()..].to_vec();
        if shortens && let Some(short) = I::short_frame(layout, flags.unwind_info()) {
            let returns = M::<I>::gen_return(conv, &abi.isa_flags, layout);
            let is_unused =
                layout.active_size() + layout.incoming_args_size == 0 && layout.function_calls == FunctionCalls::None;
            if is_unused && may_drop && !flags.preserve_frame_pointers() {
                (entry, opening, epilogue) = (abi.prologue.before.clone(), Vec::new(), returns.into_vec());
            } else {
                opening.truncate(opening.len() - M::<I>::gen_clobber_save(conv, flags, layout).len());
                opening.extend(short.saves);
                restores = short.restores;
                frameless_epilogue = [short.pop_record].into_iter().chain(returns).collect();
                epilogue = [&restores[..], &frameless_epilogue].concat();
            }
        }
        if layout.function_calls == FunctionCalls::Regular {
            restores.extend(I::restore_link());
        }
        Self {
            entry,
            early_unwind: M::<I>::gen_clobber_save(conv, flags, &bare).into_vec(),
            opening,
            closing: Closing { epilogue, before_tail_jump: restores },
            frameless_closing: Closing { epilogue: frameless_epilogue, before_tail_jump: Vec::new() },
        }
    }
}
