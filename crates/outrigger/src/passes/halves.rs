//! Takes the low half of a 64-bit result in place of computing it again in 32 bits.
//!
//! ```text
//! v4 = imul v2, v3    ; v2 = uextend v0, v3 = uextend v1
//! v5 = imul v0, v1                                          v5 = ireduce.i32 v4
//! ```
//!
//! The e-graph narrows the whole expression under an `ireduce`, even when the wide one is needed as well. So every sum
//! of products whose carry is also taken, as in Poly1305, is computed twice, and both copies compete for registers.
//!
//! Safe because: the low half of each of these operations depends only on the low halves of its operands.
//! Pays when: always. The wide result is computed in the same block anyway, and narrowing it is free.

use std::collections::HashMap;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstBuilder, Opcode, Value, types};
use cranelift_codegen::packed_option::PackedOption;
use outrigger_ir::refusal::TOO_FAR;

use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::available::Missing;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

/// Caps the instructions moved up to make one wide result available.
const MAX_HOISTED: usize = 8;

/// Names the low 32 bits of a value. Equal names mean equal bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Low {
    Of(Value),
    Const(u32),
}

/// The instructions of a block that compute one low half.
#[derive(Default)]
struct Copies {
    first: PackedOption<Value>,
    wide: Option<Inst>,
}

rewrites! {
    REUSE_WIDE: Values = "reuse-wide", "took the low half of a 64-bit result in place of computing it again";
}

const NARROWABLE: &[Opcode] =
    &[Opcode::Iadd, Opcode::Isub, Opcode::Imul, Opcode::Band, Opcode::Bor, Opcode::Bxor, Opcode::Ishl];

pub(crate) const PASS: Pass = Pass {
    name: "halves",
    word: "halves",
    scope: Scope::HotBlocks,
    needs: Kinds::words(NARROWABLE),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    // The first value that was seen to have each value's low half.
    let mut leaders: SecondaryMap<Value, PackedOption<Value>> = SecondaryMap::new();
    let has_both =
        |&block: &Block| cx.offers(block, &PASS.needs) && cx.offers(block, &const { Kinds::narrow(NARROWABLE) });
    for block in cx.func().layout.blocks().filter(has_both).collect::<Vec<_>>() {
        for (narrow, wide) in duplicates(cx.func(), block, &mut leaders) {
            let wide = cx.func().dfg.first_result(wide);
            let Some(missing) = Missing::movable(cx.func(), wide, narrow, MAX_HOISTED) else {
                cx.refuse(narrow, TOO_FAR);
                continue;
            };
            cx.rewrite(narrow, REUSE_WIDE, cx.target.cpu.issue_slot(), |func| {
                missing.move_before(func, narrow);
                func.replace(narrow).ireduce(types::I32, wide);
            });
        }
    }
}

fn is_narrowable(dfg: &DataFlowGraph, inst: Inst) -> bool {
    use Opcode::*;
    match dfg.insts[inst].opcode() {
        // A shift's amount is taken modulo the width, which differs.
        Ishl => pattern::unsigned(dfg, dfg.inst_args(inst)[1]).is_some_and(|amount| amount < 32),
        opcode => matches!(opcode, Iadd | Isub | Imul | Band | Bor | Bxor),
    }
}

/// Each 32-bit instruction of `block` that has a 64-bit twin there, with that twin.
fn duplicates(
    func: &Function,
    block: Block,
    leaders: &mut SecondaryMap<Value, PackedOption<Value>>,
) -> Vec<(Inst, Inst)> {
    let dfg = &func.dfg;
    let candidates = || func.layout.block_insts(block).filter(|&inst| is_narrowable(dfg, inst));
    let width = |inst| dfg.value_type(dfg.first_result(inst));
    // Every address is a 64-bit sum, so those alone are no reason to look.
    let is_arithmetic = |inst| {
        dfg.insts[inst].opcode() != Opcode::Iadd
            || dfg.inst_args(inst).iter().all(|&arg| pattern::opcode(dfg, arg) == Some(Opcode::Uextend))
    };
    if !candidates().any(|inst| width(inst) == types::I64 && is_arithmetic(inst))
        || !candidates().any(|inst| width(inst) == types::I32)
    {
        return Vec::new();
    }
    let mut copies: HashMap<(Opcode, [Low; 2]), Copies> = HashMap::new();
    let mut narrow = Vec::new();
    for inst in candidates().filter(|&inst| matches!(width(inst), types::I32 | types::I64)) {
        let (opcode, result) = (dfg.insts[inst].opcode(), dfg.first_result(inst));
        let mut operands = [0, 1].map(|index| low(dfg, leaders, dfg.inst_args(inst)[index]));
        if pattern::is_commutative(opcode) {
            operands.sort_unstable();
        }
        let known = copies.entry((opcode, operands)).or_default();
        known.first = known.first.expand().or(Some(result)).into();
        leaders[result] = known.first;
        match width(inst) {
            types::I64 => known.wide = known.wide.or(Some(inst)),
            _ => narrow.push((inst, (opcode, operands))),
        }
    }
    narrow.into_iter().filter_map(|(inst, key)| Some((inst, copies[&key].wide?))).collect()
}

fn low(dfg: &DataFlowGraph, leaders: &SecondaryMap<Value, PackedOption<Value>>, value: Value) -> Low {
    let resized = |&value: &Value| {
        let [operand] = [Opcode::Uextend, Opcode::Sextend, Opcode::Ireduce]
            .into_iter()
            .find_map(|opcode| pattern::operands(dfg, value, opcode))?;
        (dfg.value_type(operand).bits().min(dfg.value_type(value).bits()) >= 32).then_some(operand)
    };
    let value = std::iter::successors(Some(value), resized).take(3).last().unwrap_or(value);
    pattern::unsigned(dfg, value)
        .map_or(Low::Of(leaders[value].expand().unwrap_or(value)), |bits| Low::Const(bits as u32))
}
