//! What the target-independent steps ask of a target.

use cranelift_codegen::CodegenResult;
use cranelift_codegen::binemit::{Addend, Reloc};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{ExternalName, Function, Inst, RelSourceLoc};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::machinst::{
    CallArgList, CallInfo, CallRetList, Callee, FrameLayout, InstOutput, LowerBackend, MachInst, MachInstEmit,
    MachLabel, Reg, SigSet, VCodeInst, Writable,
};

use super::conventions::{PrivateRegisters, PublicEntry};
use super::lowering::Lowering;
use super::regalloc2::{self, PRegSet, SpillSlot};
use super::series::Returned;

pub(super) type Abi<T> = Callee<<<T as LowerBackend>::MInst as MachInst>::ABIMachineSpec>;

/// One of Cranelift's ISAs, with our rules of selection.
pub(super) trait Target: TargetIsa + LowerBackend<MInst: MachineInst> + Sized {
    fn callee(&self, func: &Function, sigs: &SigSet) -> CodegenResult<Abi<Self>>;

    /// The instructions that turn a call by the signature's convention into a private one.
    fn public_entry(&self, entry: &PublicEntry) -> Vec<Self::MInst>;

    fn emit_info(&self) -> <Self::MInst as MachInstEmit>::Info;

    /// `None` leaves the instruction to Cranelift's own rules.
    fn select(ctx: &mut Lowering<Self>, inst: Inst) -> Option<InstOutput>;

    fn select_branch(ctx: &mut Lowering<Self>, branch: Inst, targets: &[MachLabel]) -> Option<()>;

    /// The ISA that lowers the instructions of a wide loop, if the target has those.
    fn for_wide_loops(&self) -> Option<Self> {
        None
    }

    /// The passes over VCode, before it is sealed.
    fn run_passes(ctx: &mut Lowering<Self>);
}

/// What an instruction leaves in the upper 32 bits of its integer result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UpperHalf {
    Unknown,
    Zero,
    /// Zero, and the rest is a copy of its one operand.
    Extension,
}

/// How an instruction is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(patched_x64), expect(dead_code, reason = "only x64 has wide loops"))]
pub(super) enum Encoding {
    #[default]
    Usual,
    /// For 256 bits.
    Wide,
    /// In its place, the upper halves of all vector registers are cleared.
    Cleared,
    /// It only has the operands of what is emitted in its place.
    Masked(Masked),
}

/// An instruction of AVX-512 that writes a mask register, or runs under one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Masked {
    pub operation: MaskOperation,
    /// Whether its lanes have 64 bits, and not 32.
    pub has_quadwords: bool,
    pub is_wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(patched_x64), expect(dead_code, reason = "only x64 has masks"))]
pub(super) enum MaskOperation {
    Compare(IntCC),
    Add,
    Blend { zeroes: bool },
}

/// An instruction that has its registers.
pub(super) struct Placed<I> {
    pub inst: I,
    pub encoding: Encoding,
    /// `None` for what the allocator added.
    pub origin: Option<(regalloc2::Inst, RelSourceLoc)>,
}

/// Where the value of a spill slot is.
#[cfg_attr(not(patched_x64), expect(dead_code, reason = "only x64 has memory operands"))]
pub(super) enum Home<I> {
    /// At this offset among the frame's slots.
    Frame(i32),
    /// In the constant pool, from which this instruction loads it.
    Pool(I),
}

/// A shorter way to save registers and make room, to undo that, and to pop the frame pointer.
pub(super) struct ShortFrame<I> {
    pub saves: Vec<I>,
    pub restores: Vec<I>,
    pub pop_record: I,
}

/// The jump of a tail call that leaves its frame record to its callee, and so enters that past the code which makes one.
pub(super) enum TailJump<I> {
    /// `code` has the relocation in its last four bytes.
    Direct {
        code: &'static [u8],
        kind: Reloc,
        callee: ExternalName,
        addend: Addend,
    },
    Indirect([I; 2]),
}

/// What the allocator is told of a call.
pub(super) struct CallParts<'a> {
    /// Those that are passed in registers.
    pub arguments: &'a mut CallArgList,
    /// Its results and its clobbers. A tail call has neither.
    pub effects: Option<(&'a CallRetList, &'a mut PRegSet)>,
}

impl<'a> CallParts<'a> {
    pub(super) fn of<Destination>(info: &'a mut CallInfo<Destination>) -> Self {
        Self { arguments: &mut info.uses, effects: Some((&info.defs, &mut info.clobbers)) }
    }
}

pub(super) trait MachineInst: VCodeInst {
    const PRIVATE: PrivateRegisters;

    /// Whether arguments on the stack are found from the frame pointer, and so before the rest of the frame is made.
    const FINDS_ARGUMENTS_EARLY: bool = false;

    /// How a jump refers to its label, if it has a shorter form.
    const LONG_JUMP: Option<Self::LabelUse> = None;

    /// How a jump table's entry refers to its label. Each is 32 bits, counted from the table's start.
    const TABLE_ENTRY: Self::LabelUse;

    /// How a dispatch refers to its table, if that may not reach the end of the function.
    const SHORT_TABLE_REFERENCE: Option<Self::LabelUse> = None;

    /// The code that ends a wide loop.
    const CLEAR_UPPER_HALVES: &[u8] = &[];

    /// An instruction with no operands and no code.
    fn nothing() -> Self;

    /// Clears a register's upper 32 bits.
    fn zero_extension(register: Writable<Reg>) -> Self;

    /// Whether this can run again anywhere, with any register for its result.
    fn is_constant(&self) -> bool;

    fn upper_half(&self) -> UpperHalf;

    fn call_parts(&mut self) -> Option<CallParts<'_>>;

    /// What a return leaves in registers.
    fn returned(&mut self) -> Option<&mut Returned>;

    /// Keeps an instruction of the prologue off the registers of a private function's arguments.
    fn keep_private_arguments(&mut self) {}

    /// Makes an operand that names a spill slot a memory operand. After `false` the instruction is not to be emitted,
    /// unless it is a call.
    fn fold_spill_slot(&mut self, _home_of: &dyn Fn(SpillSlot) -> Home<Self>) -> bool {
        false
    }

    /// For a copy, a spill or a reload where wide values are live.
    fn widen_move(&mut self) -> Encoding {
        Encoding::Usual
    }

    /// Makes an instruction that has been emitted `Encoding::Wide`.
    fn widen_encoding(_bytes: &mut [u8]) {}

    /// The bytes and the text of an instruction that is `Encoding::Masked`.
    fn encode_masked(&self, _masked: Masked) -> (Vec<u8>, String) {
        unreachable!("the target has no masks")
    }

    /// Narrows the load of a 32-bit argument from the stack, which would otherwise wait for the caller's store to retire.
    fn narrow_argument(&mut self) {}

    /// The peepholes over a straight run of code.
    fn run_peepholes(_code: &mut [Placed<Self>]) {}

    fn short_frame(_layout: &FrameLayout, _has_unwind_info: bool) -> Option<ShortFrame<Self>> {
        None
    }

    /// Whether a function starts with the code that makes its frame record, and with nothing else.
    fn starts_with_record(_abi: &Callee<Self::ABIMachineSpec>) -> bool {
        true
    }

    /// What a tail call that leaves that record in place must do, if the function may have made a call.
    fn restore_link() -> Option<Self> {
        None
    }

    /// `None` unless this is a tail call.
    fn tail_jump(&self) -> Option<TailJump<Self>>;

    /// Whether this jumps through a table. That is emitted apart, so that copies of the dispatch can share it.
    fn is_dispatch(&self) -> bool;

    /// A dispatch's table, with an entry for every index that it can be given.
    fn table_entries(&self) -> Vec<MachLabel>;

    /// The instructions that jump through the table at this label, in place of a dispatch.
    fn dispatch_through(&self, table: MachLabel) -> [Self; 4];
}
