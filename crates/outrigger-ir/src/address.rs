//! Addresses as `base + index + constant`, whichever way the function spells them.
//!
//! Only 64-bit additions are opened. `uextend(p + 4)` may wrap where `uextend(p) + 4` does not, so a narrower sum is
//! an index of its own. So is the result of `select_spectre_guard`: what it guards must not be reached around it.

use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, StackSlot, Value, types};
use smallvec::{SmallVec, smallvec};

use super::pattern;

/// Caps the additions opened for one address, keeping the analysis linear in the function.
const MAX_ADDITIONS: usize = 6;

/// Caps the constant additions that are taken off a pointer.
const MAX_PEELED: usize = 4;

/// One variable part of an address. Equal parts have equal values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Slot(StackSlot),
    Value(Value),
    /// Without the e-graph each access extends its index anew.
    Extended(Value),
    /// A constant pointer loaded from `value + offset`, such as Wasmtime's heap base, which each access loads anew.
    Loaded(Value, i32),
    None,
}

/// Everything of an address but its constant. Two addresses on one base are a known distance apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Base(pub [Part; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    /// Within 2^62 of zero, so that sums and differences of offsets cannot overflow.
    pub offset: i64,
}

impl Address {
    pub fn of(func: &Function, pointer: Value, offset: i32) -> Self {
        let pointer = func.dfg.resolve_aliases(pointer);
        Self::decompose(func, pointer, offset)
            .unwrap_or(Self { base: Base([Part::Value(pointer), Part::None, Part::None]), offset: offset.into() })
    }

    fn decompose(func: &Function, pointer: Value, offset: i32) -> Option<Self> {
        let dfg = &func.dfg;
        if dfg.value_type(pointer) != types::I64 {
            return None;
        }
        let mut offset = i64::from(offset);
        let mut parts = [Part::None; 3];
        let mut free_parts = parts.iter_mut();
        let mut additions = 0..MAX_ADDITIONS;
        let mut pending: SmallVec<[Value; 8]> = smallvec![pointer];
        while let Some(value) = pending.pop() {
            if let Some(constant) = pattern::signed(dfg, value) {
                offset = offset.checked_add(constant)?;
                continue;
            }
            let part = match pattern::def(dfg, value).map(|inst| dfg.insts[inst]) {
                Some(InstructionData::Binary { opcode: Opcode::Iadd, args }) if additions.next().is_some() => {
                    pending.extend(args.map(|arg| dfg.resolve_aliases(arg)));
                    continue;
                }
                Some(InstructionData::StackAddr { stack_slot, offset: within, .. }) => {
                    offset = offset.checked_add(within.into())?;
                    Part::Slot(stack_slot)
                }
                Some(InstructionData::Unary { opcode: Opcode::Uextend, arg }) => {
                    Part::Extended(dfg.resolve_aliases(arg))
                }
                Some(InstructionData::Load { opcode: Opcode::Load, arg, flags, offset })
                    if super::effects::is_constant_memory(dfg.mem_flags[flags])
                        && dfg.mem_flags[flags].explicit_endianness().is_none() =>
                {
                    Part::Loaded(dfg.resolve_aliases(arg), offset.into())
                }
                _ => Part::Value(value),
            };
            *free_parts.next()? = part;
        }
        parts.sort_unstable();
        (offset.unsigned_abs() < 1 << 62).then_some(Self { base: Base(parts), offset })
    }

    /// The stack slot that holds all `bytes` bytes at this address.
    pub fn slot(&self, func: &Function, bytes: u32) -> Option<StackSlot> {
        let Base([Part::Slot(slot), Part::None, _]) = self.base else { return None };
        let size = i64::from(func.sized_stack_slots[slot].size);
        (self.offset >= 0 && self.offset + i64::from(bytes) <= size).then_some(slot)
    }
}

/// A load's or a store's pointer without the small constants that were added to it, and the offset from there.
pub fn peel(func: &Function, inst: Inst) -> (Value, i64) {
    let dfg = &func.dfg;
    let pointer = dfg.resolve_aliases(*dfg.inst_args(inst).last().expect("an access has a pointer"));
    let written = (pointer, i64::from(dfg.insts[inst].load_store_offset().expect("an access has an offset")));
    let inner = |&(pointer, offset): &(Value, i64)| {
        let (rest, constant) = pattern::displaced(dfg, pattern::operands(dfg, pointer, Opcode::Iadd)?)?;
        Some((rest, offset + i64::from(constant)))
    };
    std::iter::successors(Some(written), inner).take(MAX_PEELED + 1).last().unwrap_or(written)
}
