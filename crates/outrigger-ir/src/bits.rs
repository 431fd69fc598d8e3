//! Known bits: how many of an integer's top bits must be zero.

use cranelift_codegen::ir::{DataFlowGraph, Opcode, Value, ValueDef};

use super::effects::narrow_width;
use super::pattern;

/// Caps the instructions in a row that are looked through, and with that the recursion.
const MAX_DEPTH: u32 = 6;

/// The most bits that `value`, or any of its lanes, can need as an unsigned number.
pub fn width(dfg: &DataFlowGraph, value: Value) -> u32 {
    width_within(dfg, value, MAX_DEPTH, |_| true)
}

/// The same, from masks, shifts and extensions alone. The checker of artifacts can confirm that much.
pub fn width_by_masks(dfg: &DataFlowGraph, value: Value) -> u32 {
    use Opcode::*;
    let follows = |opcode| matches!(opcode, Uextend | Ireduce | Uload8 | Uload16 | Uload32 | Ushr | Ishl | Band);
    width_within(dfg, value, MAX_DEPTH, follows)
}

fn width_within(dfg: &DataFlowGraph, value: Value, depth: u32, follows: fn(Opcode) -> bool) -> u32 {
    use Opcode::*;
    let (full, source) = (dfg.value_type(value).lane_bits(), pattern::uncast(dfg, value));
    if let Some(bits) = pattern::unsigned(dfg, source) {
        return u64::BITS - bits.leading_zeros();
    } else if let Some(bytes) = pattern::vector_constant(dfg, source) {
        let lanes = bytes
            .chunks(full as usize / 8)
            .map(|lane| lane.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)));
        return u128::BITS - lanes.fold(0, |all, lane| all | lane).leading_zeros();
    }
    let ValueDef::Result(inst, result) = dfg.value_def(source) else { return full };
    if depth == 0 || dfg.value_type(source).lane_bits() != full || !follows(dfg.insts[inst].opcode()) {
        return full;
    }
    let operand = |index: usize| width_within(dfg, dfg.inst_args(inst)[index], depth - 1, follows);
    let bound = match dfg.insts[inst].opcode() {
        Icmp | Fcmp if dfg.value_type(source).is_int() => 1,
        UaddOverflow | UsubOverflow | UaddOverflowCin | UsubOverflowBin if result == 1 => 1,
        Uextend | Ireduce | UwidenLow | UwidenHigh | Splat => operand(0),
        opcode @ (Uload8 | Uload16 | Uload32) => narrow_width(opcode).map_or(full, |bytes| 8 * bytes),
        Uload8x8 | Uload16x4 | Uload32x2 => full / 2,
        Popcnt | Clz | Ctz => full.ilog2() + 1,
        Ushr => operand(0).saturating_sub(pattern::shift(dfg, source, Ushr).map_or(0, |(_, amount)| amount)),
        Ishl => pattern::shift(dfg, source, Ishl).map_or(full, |(_, amount)| operand(0) + amount),
        Band | Umin => operand(0).min(operand(1)),
        Bor | Bxor | Umax => operand(0).max(operand(1)),
        // It is at least as large as a number that is not negative.
        Smax if operand(0).min(operand(1)) < full => full - 1,
        _ => full,
    };
    bound.min(full)
}
