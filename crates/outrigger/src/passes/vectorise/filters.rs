//! A column that is read only where another passes a filter.
//!
//! ```text
//! if a[i] < bound: s += b[i]          for each lane: x[lane] = load(a[i + lane] < bound ? &b[i + lane] : &spare)
//! ```
//!
//! A lane that fails the filter reads a spare stack slot, so no byte is touched that the original did not, and no branch
//! depends on the data.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Value, types};

use super::scalars;
use crate::edit;
use crate::model::target::Target;

/// Narrower elements are too many to a vector.
pub(super) const MIN_BYTES: u32 = 4;

/// The address of a vector's worth of bytes that any lane may read.
pub(super) fn spare(at: &mut FuncCursor) -> Value {
    let slot = at.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 16, 3));
    at.ins().stack_addr(types::I64, slot, 0)
}

/// The vector at `address`, in the lanes that `mask` has set. The others may have any value.
pub(super) fn load(
    at: &mut FuncCursor,
    target: &Target,
    (flags, pointer, offset): (MemFlagsData, Value, i32),
    mask: Value,
    spare: Value,
) -> Value {
    let (ty, address) = (at.func.dfg.value_type(mask), scalars::offset(at, pointer, offset.into()));
    let bitmask = target.machine.gathers_top_bits.then(|| at.ins().vhigh_bits(types::I32, mask));
    let mut vector = mask;
    for lane in 0..ty.lane_count() as u8 {
        let passes = match bitmask {
            Some(bitmask) => {
                let bit = edit::constant(at, types::I32, 1 << lane);
                at.ins().band(bitmask, bit)
            }
            None => at.ins().extractlane(mask, lane),
        };
        let chosen = at.ins().select(passes, address, spare);
        let element = at.ins().load(ty.lane_type(), flags, chosen, i32::from(lane) * ty.lane_type().bytes() as i32);
        vector =
            if lane == 0 { at.ins().scalar_to_vector(ty, element) } else { at.ins().insertlane(vector, element, lane) };
    }
    vector
}
