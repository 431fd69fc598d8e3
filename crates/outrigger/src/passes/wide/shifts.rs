//! Shifts an `i128` by a constant in halves. Cranelift lowers it as a shift by any amount, with a dozen instructions.
//!
//! ```text
//!                       v1, v2 = isplit v0
//! v5 = ushr v0, 44      v3 = bor (ushr v1, 44), (ishl v2, 20)     ; shld or extr
//!                       v5 = iconcat v3, (ushr v2, 44)
//! ```

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value, types};

use super::{SHIFTS, WIDE_SHIFT};
use crate::analysis::pattern;
use crate::edit::{self, Editor};

/// The instructions that it saves, about.
const SAVED: f64 = 10.0;

pub(super) fn run(cx: &mut Editor) {
    for inst in cx.candidates(&SHIFTS.needs) {
        let (dfg, opcode) = (&cx.func().dfg, cx.func().dfg.insts[inst].opcode());
        let Some((operand, amount @ 1..)) = pattern::shift(dfg, dfg.first_result(inst), opcode) else { continue };
        cx.rewrite(inst, WIDE_SHIFT, SAVED * cx.target.cpu.issue_slot(), |func| {
            let value = emit(&mut edit::cursor(func, inst, inst), opcode, operand, amount);
            edit::alias(func, inst, value);
        });
    }
}

fn emit(at: &mut FuncCursor, opcode: Opcode, operand: Value, amount: u32) -> Value {
    let (low, high) = at.ins().isplit(operand);
    let shift = |at: &mut FuncCursor, opcode, half, by: u32| {
        let amount = edit::constant(at, types::I64, by.into());
        if by == 0 { half } else { edit::operation(at, opcode, &[half, amount]) }
    };
    // Bits leave one half and enter the other.
    let left = if opcode == Opcode::Ishl { low } else { high };
    let (entered, left) = if amount < 64 {
        let up = if opcode == Opcode::Ishl { amount } else { 64 - amount };
        let (raised, lowered) = (shift(at, Opcode::Ishl, high, up), shift(at, Opcode::Ushr, low, 64 - up));
        (at.ins().bor(raised, lowered), shift(at, opcode, left, amount))
    } else {
        let filler =
            if opcode == Opcode::Sshr { shift(at, opcode, left, 63) } else { edit::constant(at, types::I64, 0) };
        (shift(at, opcode, left, amount - 64), filler)
    };
    if opcode == Opcode::Ishl { at.ins().iconcat(left, entered) } else { at.ins().iconcat(entered, left) }
}
