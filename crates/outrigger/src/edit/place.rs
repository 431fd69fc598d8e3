//! The address and the flags of a merged access.

use cranelift_codegen::ir::{Endianness, Function, Inst, MemFlags, MemFlagsData, Value};
use outrigger_ir::refusal::{OUT_OF_RANGE, UNLIKE_FLAGS};

use crate::analysis::address::peel;
use crate::analysis::effects::Access;
use crate::model::rules::Refusal;

/// An access's flags without `aligned`, which says nothing of a wider access.
fn widened(flags: MemFlagsData) -> MemFlagsData {
    outrigger_ir::flags::unaligned(flags).with_endianness(Endianness::Little)
}

/// Where a merged access goes, spelt with the pointer of the member whose place it takes.
#[derive(Clone, Copy)]
pub(crate) struct MergedAddress {
    pub flags: MemFlagsData,
    pub pointer: Value,
    pub offset: i32,
}

impl MergedAddress {
    /// `start` is an offset from the members' common base.
    pub(crate) fn new(
        func: &Function,
        inst: Inst,
        own: &Access,
        members: &[&Access],
        start: i64,
    ) -> Result<Self, Refusal> {
        let flags = widened(own.flags);
        if members.iter().any(|member| widened(member.flags) != flags) {
            return Err(UNLIKE_FLAGS);
        }
        // Cranelift numbers a function's flags in 16 bits, and panics when they run out.
        let has_room = !func.dfg.mem_flags.is_valid(MemFlags::from_u32(u32::from(u16::MAX) - 16));
        let (pointer, offset) = peel(func, inst);
        // A pair's second half is 8 bytes on, which Cranelift has been known to add without a check.
        let offset =
            i32::try_from(offset + (start - own.address.offset)).ok().filter(|offset| offset.checked_add(16).is_some());
        match offset {
            Some(offset) if has_room => Ok(Self { flags, pointer, offset }),
            _ => Err(OUT_OF_RANGE),
        }
    }
}
