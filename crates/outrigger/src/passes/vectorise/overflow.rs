//! Sums that are checked for overflow.
//!
//! The vector loop adds without checks, and also joins the magnitudes of the terms. If those show that some partial sum
//! might have overflowed, its work is thrown away, and the original loop starts from the beginning and takes any trap.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, Value, ValueDef, types};

use super::graph::{Graph, Id, Op, View};
use super::recurrence::{Purpose, Reduction};
use crate::analysis::pattern;
use crate::edit;

/// The addition, if a turn goes on unless that overflows, and otherwise traps, at once or at the end of `way_out`.
pub(super) fn checked_sum(func: &Function, condition: Value, holds: bool, way_out: Option<Block>) -> Option<Inst> {
    let flag = pattern::operands(&func.dfg, condition, Opcode::Uextend).map_or(condition, |[narrow]| narrow);
    let ValueDef::Result(sum, 1) = func.dfg.value_def(flag) else { return None };
    let traps =
        |block: Block| func.layout.last_inst(block).is_some_and(|last| func.dfg.insts[last].opcode() == Opcode::Trap);
    let is_sum = matches!(func.dfg.insts[sum].opcode(), Opcode::SaddOverflow | Opcode::UaddOverflow);
    (is_sum && !holds && way_out.is_none_or(traps)).then_some(sum)
}

/// The reduction whose result is at least the magnitude of each term, if `sum` adds one to what `of` carries.
pub(super) fn magnitudes(graph: &mut Graph, of: &Reduction, sum: Id, is_signed: bool) -> Option<Reduction> {
    let [a, b] = graph.operands(sum, &Op::Add)?;
    let (_, term) = [(a, b), (b, a)].into_iter().find(|&(own, _)| graph[own].op == Op::Carried(of.index))?;
    let view = View { bits: of.ty.bits(), is_signed };
    let mut magnitude = graph.exact(term, view);
    if is_signed {
        // Its highest bit is the first that differs from the sign.
        let doubled = graph.node(Op::Shl(1), &[magnitude]);
        magnitude = graph.node(Op::Xor, &[magnitude, doubled]);
    }
    let (terms, purpose) = (vec![(magnitude, false)], Purpose::Magnitude { is_signed });
    Some(Reduction { index: of.index, ty: of.ty, op: Op::Or, terms, view: View { is_signed: false, ..view }, purpose })
}

/// Whether `start` can take `turns` terms of that magnitude without overflow.
pub(super) fn has_room(at: &mut FuncCursor, start: Value, magnitude: Value, turns: Value, is_signed: bool) -> Value {
    let ty = at.func.dfg.value_type(start);
    let room = if is_signed {
        let [top, most] =
            [u64::from(ty.bits() - 1), u64::MAX >> (65 - ty.bits())].map(|bits| edit::constant(at, ty, bits));
        let sign = at.ins().sshr(start, top);
        let distance_from_zero = at.ins().bxor(start, sign);
        at.ins().isub(most, distance_from_zero)
    } else {
        at.ins().bnot(start)
    };
    let [room, magnitude] = [room, magnitude].map(|narrow| edit::convert(at, types::I64, narrow));
    let (low, high) = (at.ins().imul(magnitude, turns), at.ins().umulhi(magnitude, turns));
    let (fits, never) = (at.ins().icmp(IntCC::UnsignedLessThanOrEqual, low, room), at.ins().iconst(types::I8, 0));
    at.ins().select(high, never, fits)
}
