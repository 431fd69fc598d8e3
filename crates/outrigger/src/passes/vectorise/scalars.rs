//! Scalar arithmetic with constants, in its cheapest spelling. No e-graph runs after the passes.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Type, Value, types};

use crate::edit;

pub(super) fn integer(bits: u32) -> Type {
    Type::int(bits as u16).expect("it is the width of a lane")
}

pub(super) fn resize(at: &mut FuncCursor, value: Value, ty: Type, is_signed: bool) -> Value {
    if is_signed && at.func.dfg.value_type(value).bits() < ty.bits() {
        at.ins().sextend(ty, value)
    } else {
        edit::convert(at, ty, value)
    }
}

pub(super) fn offset(at: &mut FuncCursor, value: Value, by: i64) -> Value {
    if by == 0 {
        return value;
    }
    let by = edit::constant(at, at.func.dfg.value_type(value), by as u64);
    at.ins().iadd(value, by)
}

pub(super) fn scaled(at: &mut FuncCursor, value: Value, by: i64) -> Value {
    let ty = at.func.dfg.value_type(value);
    if by == 1 {
        value
    } else if by.count_ones() == 1 && by.trailing_zeros() < ty.bits() {
        let amount = edit::constant(at, ty, by.trailing_zeros().into());
        at.ins().ishl(value, amount)
    } else {
        let by = edit::constant(at, ty, by as u64);
        at.ins().imul(value, by)
    }
}

/// At most `distance / step`, and at most one less.
pub(super) fn quotient(at: &mut FuncCursor, distance: Value, step: u64) -> Value {
    match step {
        1 => distance,
        _ if step.is_power_of_two() => {
            let amount = edit::constant(at, types::I64, step.ilog2().into());
            at.ins().ushr(distance, amount)
        }
        _ => {
            let inverse = edit::constant(at, types::I64, u64::MAX / step);
            at.ins().umulhi(distance, inverse)
        }
    }
}
