//! What differs between the series of Cranelift that the tier supports: 0.135, 0.138 and 0.139.

#[cfg(all(cranelift_136, not(cranelift_138)))]
compile_error!("the backend tier does not support this series of Cranelift");

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::ir::{Function, UserStackMap, Value};
use cranelift_codegen::machinst::{
    ABIMachineSpec, BlockLoweringOrder, Callee, CompiledCodeStencil, EmitResult, Lower, MachBuffer, MachInstEmitState,
    VCodeConstants, VCodeInst, ValueUseState,
};
use cranelift_codegen::settings::Flags;

#[cfg(not(cranelift_138))]
pub(super) use cranelift_codegen::FinalizedRelocTarget as RelocTarget;
#[cfg(cranelift_138)]
pub(super) use cranelift_codegen::machinst::RelocTarget;

/// What a return leaves in registers.
#[cfg(not(cranelift_139))]
pub(super) type Returned = Vec<cranelift_codegen::machinst::RetPair>;
#[cfg(cranelift_139)]
pub(super) type Returned = Box<[cranelift_codegen::machinst::RetPair]>;

/// Lowers blocks in `order`'s reverse postorder. 0.139 would regroup them by the loops that it is given, so it gets none.
pub(super) fn lowering_order(func: &Function, order: &DominatorTree, chaos: &mut ControlPlane) -> BlockLoweringOrder {
    #[cfg(not(cranelift_139))]
    return BlockLoweringOrder::new(func, order, chaos);
    #[cfg(cranelift_139)]
    return BlockLoweringOrder::new(func, order, &cranelift_codegen::loop_analysis::LoopAnalysis::new(), chaos);
}

/// Whether the second result of an instruction has one user, which is being lowered.
pub(super) fn is_flag_private<I: VCodeInst>(lower: &Lower<I>, flag: Value, count: impl FnOnce() -> u32) -> bool {
    if cfg!(cranelift_138) {
        // These series add up the uses of all results on the first.
        count() == 1
    } else {
        lower.value_ir_uses[flag] == ValueUseState::Once
    }
}

/// Whether the prologue checks the stack before it sets up the frame pointer.
pub(super) fn checks_stack_first<M: ABIMachineSpec>(_abi: &Callee<M>) -> bool {
    #[cfg(not(cranelift_139))]
    return false;
    #[cfg(cranelift_139)]
    return _abi.stack_limit_handler.is_some();
}

pub(super) fn before_safepoint<I: VCodeInst>(state: &mut I::State, map: Option<UserStackMap>) {
    #[cfg(not(cranelift_139))]
    state.pre_safepoint(map);
    #[cfg(cranelift_139)]
    state.stack_map_emitter().pre_safepoint(map);
}

#[cfg(not(cranelift_139))]
pub(super) fn stencil(emitted: EmitResult) -> CompiledCodeStencil {
    let EmitResult { buffer, bb_offsets: bb_starts, bb_edges, disasm: vcode, value_labels_ranges } = emitted;
    #[cfg(not(cranelift_138))]
    return CompiledCodeStencil { buffer, vcode, value_labels_ranges, bb_starts, bb_edges };
    #[cfg(cranelift_138)]
    return CompiledCodeStencil(cranelift_codegen::CompiledCode {
        buffer,
        vcode,
        value_labels_ranges,
        bb_starts,
        bb_edges,
    });
}

#[cfg(cranelift_139)]
pub(super) fn stencil(emitted: EmitResult) -> CompiledCodeStencil {
    let EmitResult { buffer, constants, bb_offsets: bb_starts, bb_edges, disasm: vcode, value_labels_ranges } = emitted;
    let code = cranelift_codegen::CompiledCode { buffer, constants, vcode, value_labels_ranges, bb_starts, bb_edges };
    CompiledCodeStencil(code)
}

#[cfg(patched_aarch64)]
pub(super) use self::aarch64::*;

/// Since 0.138, an extension is a 32-bit move or a bitfield move, and no longer an instruction of its own.
#[cfg(patched_aarch64)]
mod aarch64 {
    use cranelift_codegen::isa::aarch64::inst::Inst;
    #[cfg(cranelift_138)]
    use cranelift_codegen::isa::aarch64::inst::{BfmOp, OperandSize::Size32};

    pub(crate) fn is_extension(inst: &Inst) -> bool {
        #[cfg(not(cranelift_138))]
        return matches!(inst, Inst::Extend { .. });
        #[cfg(cranelift_138)]
        return matches!(inst, Inst::Mov { size: Size32, .. } | Inst::BitfieldMove { .. });
    }

    /// How many low bits the instruction keeps, if it clears all the others.
    pub(crate) fn zero_extended_bits(inst: &Inst) -> Option<u8> {
        match inst {
            #[cfg(not(cranelift_138))]
            Inst::Extend { signed: false, from_bits, .. } => Some(*from_bits),
            #[cfg(cranelift_138)]
            Inst::Mov { size: Size32, .. } => Some(32),
            #[cfg(cranelift_138)]
            Inst::BitfieldMove { bfm_op: BfmOp::UBfm, immr, imms, .. } if immr.value() == 0 => Some(imms.value() + 1),
            _ => None,
        }
    }
}

#[cfg(not(cranelift_139))]
pub(super) use self::one_section::*;
#[cfg(cranelift_139)]
pub(super) use self::two_sections::*;

/// Constants follow the code.
#[cfg(not(cranelift_139))]
mod one_section {
    use super::*;

    pub(crate) type Buffers<'a, I> = &'a mut MachBuffer<I>;

    pub(crate) fn emit<I: VCodeInst>(inst: &I, buffers: &mut Buffers<I>, info: &I::Info, state: &mut I::State) {
        inst.emit(buffers, info, state);
    }

    /// For an instruction that has no constant.
    pub(crate) fn emit_alone<I: VCodeInst>(inst: &I, text: &mut MachBuffer<I>, info: &I::Info, state: &mut I::State) {
        inst.emit(text, info, state);
    }

    /// The offsets in the code that only these buffers know.
    pub(crate) fn constant_references<'a, I: VCodeInst>(_: &'a mut Buffers<I>) -> impl Iterator<Item = &'a mut u32> {
        std::iter::empty()
    }

    /// `write` emits the code, and gives its listing.
    pub(crate) fn fill<I: VCodeInst>(
        mut text: MachBuffer<I>,
        constants: &VCodeConstants,
        _: &Flags,
        ctrl_plane: &mut ControlPlane,
        write: impl FnOnce(&mut Buffers<I>, &mut ControlPlane) -> Option<String>,
    ) -> EmitResult {
        text.register_constants(constants);
        let disasm = write(&mut &mut text, ctrl_plane);
        let buffer = text.finish(constants, ctrl_plane);
        EmitResult { buffer, disasm, bb_offsets: vec![], bb_edges: vec![], value_labels_ranges: Default::default() }
    }
}

/// Under `separate_constant_pool`, constants have a buffer of their own.
#[cfg(cranelift_139)]
mod two_sections {
    use cranelift_codegen::machinst::{MachBuffers, MachConstantsFinalized};

    use super::*;

    pub(crate) type Buffers<'a, I> = MachBuffers<'a, I>;

    pub(crate) fn emit<I: VCodeInst>(inst: &I, buffers: &mut Buffers<I>, info: &I::Info, state: &mut I::State) {
        inst.emit(buffers, info, state);
        // Only debug tags need it, and a function with those is not ours to emit.
        *state.post_call_debug_tag_offset_mut() = None;
    }

    /// For an instruction that has no constant.
    pub(crate) fn emit_alone<I: VCodeInst>(inst: &I, text: &mut MachBuffer<I>, info: &I::Info, state: &mut I::State) {
        inst.emit(&mut MachBuffers::new(text, None), info, state);
    }

    /// The offsets in the code that only these buffers know.
    pub(crate) fn constant_references<'a, I: VCodeInst>(
        buffers: &'a mut Buffers<I>,
    ) -> impl Iterator<Item = &'a mut u32> {
        buffers.refs.iter_mut().map(|reference| &mut reference.offset)
    }

    /// `write` emits the code, and gives its listing.
    pub(crate) fn fill<I: VCodeInst>(
        mut text: MachBuffer<I>,
        constants: &VCodeConstants,
        flags: &Flags,
        ctrl_plane: &mut ControlPlane,
        write: impl FnOnce(&mut Buffers<I>, &mut ControlPlane) -> Option<String>,
    ) -> EmitResult {
        let mut pool = flags.separate_constant_pool().then(MachBuffer::new);
        pool.as_mut().unwrap_or(&mut text).register_constants(constants);
        let mut buffers = MachBuffers::new(&mut text, pool.as_mut());
        let disasm = write(&mut buffers, ctrl_plane);
        let (offsets, refs) = buffers.finish(ctrl_plane);
        let pool = match pool {
            Some(pool) if !refs.is_empty() => {
                Some(MachConstantsFinalized { buffer: pool.finish(constants, ctrl_plane), offsets, refs })
            }
            _ => None,
        };
        EmitResult {
            buffer: text.finish(constants, ctrl_plane),
            constants: pool,
            disasm,
            bb_offsets: vec![],
            bb_edges: vec![],
            value_labels_ranges: Default::default(),
        }
    }
}
