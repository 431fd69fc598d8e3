//! The vector instructions for a node of the graph, whose operands are already in lanes of one width.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value, types};

use super::graph::Op;
use super::scalars::integer;
use crate::analysis::pattern;
use crate::edit::{self, operation};
use crate::model::shuffle;

pub(super) fn vector(lane_bits: u32) -> Type {
    vector_of(integer(lane_bits))
}

pub(super) fn vector_of(lane: Type) -> Type {
    lane.by(128 / lane.bits()).expect("it is a lane's type")
}

/// The type of the operands of `op`, in lanes of that width.
pub(super) fn operand_type(op: &Op, lane_bits: u32) -> Type {
    match *op {
        Op::Float(opcode, lane) if opcode != Opcode::FcvtFromSint => vector_of(lane),
        Op::FloatCompare(_, lane) => vector_of(lane),
        _ => vector(lane_bits),
    }
}

/// `is_signed` says how the lanes hold the operands. A distance with one operand is that from zero.
pub(super) fn emit(at: &mut FuncCursor, op: &Op, is_signed: bool, operands: &[Value]) -> Value {
    use Opcode::*;
    let [least, most] = if is_signed { [Smin, Smax] } else { [Umin, Umax] };
    let opcode = match *op {
        Op::Add => Iadd,
        Op::Sub => Isub,
        Op::Mul => Imul,
        Op::And => Band,
        Op::Or => Bor,
        Op::Xor => Bxor,
        Op::Select => Bitselect,
        Op::Min => least,
        Op::Max => most,
        Op::Shl(by) => return shift(at, Ishl, operands[0], by),
        Op::Shr(by) => return shift(at, if is_signed { Sshr } else { Ushr }, operands[0], by),
        Op::Distance if operands.len() == 1 => Iabs,
        Op::Distance => {
            let extremes = [most, least].map(|opcode| binary(at, opcode, [operands[0], operands[1]]));
            return operation(at, Isub, &extremes);
        }
        Op::Compare(condition) => {
            return at.ins().icmp(if is_signed { condition } else { condition.unsigned() }, operands[0], operands[1]);
        }
        Op::FloatCompare(condition, _) => return at.ins().fcmp(condition, operands[0], operands[1]),
        Op::Float(FcvtFromSint, lane) => return at.ins().fcvt_from_sint(vector_of(lane), operands[0]),
        Op::Float(FcvtToSintSat, _) => return at.ins().fcvt_to_sint_sat(types::I32X4, operands[0]),
        Op::Float(opcode, _) => opcode,
        _ => unreachable!("it is no arithmetic"),
    };
    match *operands {
        [a, b] => binary(at, opcode, [a, b]),
        _ => operation(at, opcode, operands),
    }
}

/// Whether it is a minimum or a maximum that neither target has an instruction for.
pub(super) fn is_compared(opcode: Opcode, ty: Type) -> bool {
    matches!(opcode, Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax) && ty.lane_bits() == 64
}

pub(super) fn binary(at: &mut FuncCursor, opcode: Opcode, [a, b]: [Value; 2]) -> Value {
    if !is_compared(opcode, at.func.dfg.value_type(a)) {
        // Only the second can be a memory operand.
        let is_load = |value| pattern::opcode(&at.func.dfg, value) == Some(Opcode::Load);
        let operands = if pattern::is_commutative(opcode) && is_load(a) && !is_load(b) { [b, a] } else { [a, b] };
        return operation(at, opcode, &operands);
    }
    // x64 blends this spelling in one instruction, and Cranelift's own in three.
    let is_signed = matches!(opcode, Opcode::Smin | Opcode::Smax);
    let is_less = at.ins().icmp(if is_signed { IntCC::SignedLessThan } else { IntCC::UnsignedLessThan }, a, b);
    let (if_less, otherwise) = if matches!(opcode, Opcode::Smin | Opcode::Umin) { (a, b) } else { (b, a) };
    at.ins().bitselect(is_less, if_less, otherwise)
}

/// Lanes twice as wide, with these as their low halves and their high halves.
pub(super) fn interleaved(at: &mut FuncCursor, halves: [Value; 2]) -> [Value; 2] {
    let ty = at.func.dfg.value_type(halves[0]);
    let (size, count) = (ty.lane_type().bytes() as usize, ty.lane_count() as usize);
    [0, count / 2].map(|first| {
        let mask = shuffle::lanes(size, |lane| first + lane / 2 + lane % 2 * count);
        shuffled(at, halves, mask, vector(2 * ty.lane_bits()))
    })
}

pub(super) fn shuffled(at: &mut FuncCursor, operands: [Value; 2], mask: [u8; 16], ty: Type) -> Value {
    // Lowering tells a shuffle of one vector only by its operands being the same.
    let a = edit::convert(at, types::I8X16, operands[0]);
    let b = if operands[1] == operands[0] { a } else { edit::convert(at, types::I8X16, operands[1]) };
    let mask = at.func.dfg.immediates.push(mask[..].into());
    let bytes = at.ins().shuffle(a, b, mask);
    edit::convert(at, ty, bytes)
}

/// As on unbounded integers: a shift by the lane's width or more is not taken modulo that.
pub(super) fn shift(at: &mut FuncCursor, opcode: Opcode, mut value: Value, by: u32) -> Value {
    let most = at.func.dfg.value_type(value).lane_bits() - 1;
    for by in [by.min(most), u32::from(by > most)] {
        if by > 0 {
            let amount = edit::constant(at, types::I32, by.into());
            value = operation(at, opcode, &[value, amount]);
        }
    }
    value
}
