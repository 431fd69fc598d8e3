//! What an instruction does besides giving results, and the one answer to "may this move past that".

use cranelift_codegen::ir::{
    DataFlowGraph, Function, Inst, InstructionData, MemFlagsData, Opcode, StackSlot, TrapCode, Type, types,
};

use super::address::Address;
use super::flags::are_known;
use crate::refusal::Refusal;
use crate::refusal::{BARRIER, MAY_ALIAS, TRAP_ORDER};

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Pure,
    Load(Access),
    Store(Access),
    /// May trap and touches no memory. Later accesses may rely on it as their bounds check.
    Trap,
    /// Calls, safepoints, atomics, fences, sequence points, branches, whatever reads the machine's state, and any access or
    /// other effect that is unknown here.
    Barrier,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: Address,
    pub bytes: u32,
    pub flags: MemFlagsData,
    /// How the access can trap. A pass that proves it cannot may clear this.
    pub trap: Option<TrapCode>,
    /// Whether lowering makes it two accesses, of which the second may fault after the first is done.
    pub is_split: bool,
    slot: Option<StackSlot>,
}

impl Effect {
    pub fn of(func: &Function, inst: Inst) -> Self {
        let dfg = &func.dfg;
        let access = |pointer, offset: i32, flags, ty: Type, opcode| {
            let flags: MemFlagsData = dfg.mem_flags[flags];
            let (address, bytes) = (Address::of(func, pointer, offset), narrow_width(opcode).unwrap_or(ty.bytes()));
            // Dynamic vectors have no size here.
            (bytes > 0 && are_known(flags)).then(|| Access {
                address,
                bytes,
                flags,
                trap: flags.trap_code(),
                is_split: ty == types::I128 && bytes == 16,
                slot: address.slot(func, bytes),
            })
        };
        match dfg.insts[inst] {
            InstructionData::Load { opcode, arg, flags, offset } if is_plain_access(opcode) => {
                let ty = dfg.value_type(dfg.first_result(inst));
                access(arg, offset.into(), flags, ty, opcode).map_or(Self::Barrier, Self::Load)
            }
            InstructionData::Store { opcode, args: [data, pointer], flags, offset } if is_plain_access(opcode) => {
                access(pointer, offset.into(), flags, dfg.value_type(data), opcode).map_or(Self::Barrier, Self::Store)
            }
            data if is_barrier(data.opcode()) => Self::Barrier,
            data if is_check(data.opcode()) => Self::Trap,
            data if data.opcode().can_trap() => Self::Barrier,
            _ => Self::Pure,
        }
    }

    /// Why `later` may not run before `self`, which now precedes it.
    pub fn hazard(&self, later: &Self) -> Option<Refusal> {
        let (first, second) = match (self, later) {
            (Self::Pure, _) | (_, Self::Pure) => return None,
            (Self::Barrier, _) | (_, Self::Barrier) => return Some(BARRIER),
            (Self::Trap, _) | (_, Self::Trap) => return Some(TRAP_ORDER),
            (Self::Load(first) | Self::Store(first), Self::Load(second) | Self::Store(second)) => (first, second),
        };
        let (first_stores, second_stores) = (matches!(self, Self::Store(_)), matches!(later, Self::Store(_)));
        if (first_stores || second_stores) && first.may_overlap(second) {
            return Some(MAY_ALIAS);
        }
        let safe = match (first.trap, second.trap) {
            (None, None) => true,
            (None, Some(_)) => !first_stores,
            // A `notrap` access may be safe only because the one before it did not trap, as after a null check.
            (Some(_), None) => !second_stores && second.flags.can_move(),
            (Some(one), Some(other)) => one == other && !first_stores && !second_stores,
        };
        (!safe).then_some(TRAP_ORDER)
    }
}

impl Access {
    pub fn end(&self) -> i64 {
        self.address.offset + i64::from(self.bytes)
    }

    /// Whether `next` is as wide, and starts where this ends.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        self.address.base == next.address.base && self.bytes == next.bytes && self.end() == next.address.offset
    }

    /// Takes in a neighbour with the same trap code, alias region and `readonly`.
    pub fn extend(&mut self, other: &Self) {
        self.address.offset = self.address.offset.min(other.address.offset);
        self.bytes += other.bytes;
        self.slot = self.slot.filter(|_| self.slot == other.slot);
        self.flags = if self.flags.can_move() { other.flags } else { self.flags };
    }

    fn may_overlap(&self, other: &Self) -> bool {
        if self.address.base == other.address.base {
            return self.address.offset < other.end() && other.address.offset < self.end();
        }
        let in_two_regions = self.flags.alias_region().zip(other.flags.alias_region()).is_some_and(|(a, b)| a != b);
        let in_two_slots = self.slot.zip(other.slot).is_some_and(|(a, b)| a != b);
        !(in_two_regions || in_two_slots || is_constant_memory(self.flags) || is_constant_memory(other.flags))
    }
}

/// The bytes that an extending load or a truncating store touches.
pub fn narrow_width(opcode: Opcode) -> Option<u32> {
    use Opcode::*;
    match opcode {
        Uload8 | Sload8 | Istore8 => Some(1),
        Uload16 | Sload16 | Istore16 => Some(2),
        Uload32 | Sload32 | Istore32 => Some(4),
        Uload8x8 | Sload8x8 | Uload16x4 | Sload16x4 | Uload32x2 | Sload32x2 => Some(8),
        _ => None,
    }
}

fn is_plain_access(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Load | Opcode::Store) || narrow_width(opcode).is_some()
}

/// Whether all that it does besides giving results is to trap.
fn is_check(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Trapz | Trapnz | Udiv | Sdiv | Urem | Srem | UaddOverflowTrap | FcvtToUint | FcvtToSint)
}

fn is_barrier(opcode: Opcode) -> bool {
    use Opcode::*;
    opcode.is_call()
        || opcode.is_terminator()
        || opcode.is_branch()
        || opcode.other_side_effects()
        || opcode.can_load()
        || opcode.can_store()
        || matches!(
            opcode,
            TlsValue | GetFramePointer | GetStackPointer | GetReturnAddress | GetExceptionHandlerAddress
        )
}

/// Whether a load with these flags gives the same value wherever it runs.
pub fn is_constant_memory(flags: MemFlagsData) -> bool {
    flags.readonly() && flags.notrap() && flags.can_move() && are_known(flags)
}

/// Whether `inst` may go once nothing uses its results. Like Cranelift, we keep every load that could matter.
pub fn is_removable(dfg: &DataFlowGraph, inst: Inst) -> bool {
    match dfg.insts[inst] {
        InstructionData::Load { flags, .. } => is_constant_memory(dfg.mem_flags[flags]),
        data => !is_barrier(data.opcode()) && !data.opcode().can_trap(),
    }
}
