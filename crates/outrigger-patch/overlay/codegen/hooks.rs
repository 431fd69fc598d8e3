//! What the target-independent hooks ask of a target.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;

use regalloc2::SpillSlot;

use super::{FrameLayout, MachInst, MachLabel, Reg, Writable};
use crate::ir::RelSourceLoc;

/// What an instruction leaves in the upper 32 bits of its integer result.
#[derive(Clone, Copy, PartialEq)]
pub enum UpperHalf {
    Unknown,
    Zero,
    /// Zero, and the rest is a copy of its one operand.
    Extension,
}

/// An instruction that has its registers.
pub struct Placed<I> {
    pub inst: I,
    /// `None` for what the allocator added.
    pub origin: Option<(regalloc2::Inst, RelSourceLoc)>,
}

pub struct Hooks<I: MachInst> {
    /// Whether this can run again anywhere, with any register for its result.
    pub is_constant: fn(&I) -> bool,
    /// Makes an operand that names a spill slot a memory operand. After `false` the instruction is not to be emitted,
    /// unless it is a call.
    pub fold_spill_slot: fn(&mut I, &dyn Fn(SpillSlot) -> Home<I>) -> bool,
    pub upper_half: fn(&I) -> UpperHalf,
    /// Clears a register's upper 32 bits.
    pub extension: fn(Writable<Reg>) -> I,
    /// An instruction with no operands and no code.
    pub nothing: fn() -> I,
    /// Narrows the load of a 32-bit argument from the stack, which would otherwise wait for the caller's store to retire.
    pub narrow_argument: fn(&mut I),
    /// The peepholes over a straight run of code.
    pub polish: fn(&mut [Placed<I>]),
    /// Whether arguments on the stack are found from the frame pointer, and so before the rest of the frame is made.
    pub finds_arguments_early: bool,
    /// A shorter way to save registers and make room, and to undo that and pop the frame pointer. The flag asks for
    /// unwind information.
    pub short_frame: fn(&FrameLayout, bool) -> Option<[Vec<I>; 2]>,
    /// How a jump refers to its label, if it has a shorter form.
    pub long_jump: Option<I::LabelUse>,
    pub tables: Option<Tables<I>>,
}

/// Where the value of a spill slot is.
pub enum Home<I> {
    /// At this offset among the frame's slots.
    Frame(i32),
    /// In the constant pool, from which this instruction loads it.
    Pool(I),
}

/// A jump table is emitted apart from its dispatch, so that copies of the dispatch can share it.
pub struct Tables<I: MachInst> {
    /// How an entry refers to its label. Each is 32 bits, counted from the table's start.
    pub entry: I::LabelUse,
    /// How a dispatch refers to its table, if that may not reach the end of the function.
    pub short_reference: Option<I::LabelUse>,
    pub is_dispatch: fn(&I) -> bool,
    /// A dispatch's table, with an entry for every index that it can be given.
    pub entries: fn(&I) -> Vec<MachLabel>,
    /// The instructions that jump through the table at this label, in place of a dispatch.
    pub redirect: fn(&I, MachLabel) -> [I; 4],
}

impl<I: MachInst> Hooks<I> {
    /// No function asks for the tier on a target that has only these.
    pub const NONE: Self = Self {
        is_constant: |_| false,
        fold_spill_slot: |_, _| false,
        upper_half: |_| UpperHalf::Unknown,
        extension: |_| unreachable!("the target has no backend tier"),
        nothing: || I::gen_nop(0),
        narrow_argument: |_| {},
        polish: |_| {},
        finds_arguments_early: false,
        short_frame: |_, _| None,
        long_jump: None,
        tables: None,
    };
}
