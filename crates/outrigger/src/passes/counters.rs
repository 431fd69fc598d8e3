//! Lets a loop's counter die when its next value is made, so that the two can share a register.
//!
//! ```text
//! block1(v1):                      block1(v1):
//!     v2 = iadd v1, 4                  v2 = iadd v1, 4
//!     brif v0, block1(v2), block2      brif v0, block1(v2), block2
//! block2:                          block2:
//!     v3 = iadd v1, 4                  return v2
//!     return v3
//! ```
//!
//! The e-graph computes `v1 + 4` again in every block that uses it, and turns `v2 == 0` into `v1 == -4`. Either keeps
//! `v1` alive beside `v2`, which costs a register, and a copy and a jump in every iteration.
//!
//! Safe because: wherever the next value's definition dominates, the counter is that value less the step.
//! Pays when: the loop goes round at least once, since at most one instruction is added, after it.

use std::cell::LazyCell;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;

use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::pipeline::Cx;
use crate::report::Rewrite;

#[derive(Clone, Copy)]
struct Counter {
    next: Value,
    step: u64,
    /// The loop's only block that branches back, which also computes `next`.
    latch: Block,
    home: Loop,
}

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let mut counters: SecondaryMap<Value, Option<Counter>> = SecondaryMap::new();
    let found: Vec<(Value, Counter)> = cx.loops.loops().flat_map(|home| find(func, cx, home)).collect();
    if found.is_empty() {
        return;
    }
    found.into_iter().for_each(|(param, counter)| counters[param] = Some(counter));
    let uses = LazyCell::new(|| Uses::compute(func));
    let mut late_uses = Vec::new();
    for block in func.layout.blocks() {
        for inst in func.layout.block_insts(block) {
            let is_tested = || uses.sole_user(func.dfg.first_result(inst)) == func.layout.last_inst(block);
            pattern::for_each_operand(&func.dfg, inst, |value| {
                let is_late = |counter: &Counter| match block == counter.latch {
                    true => equality(func, inst).is_some() && is_tested(),
                    false => is_after(cx, block, counter),
                };
                late_uses.extend(counters[value].filter(is_late).map(|counter| (inst, value, counter)));
            });
        }
    }
    late_uses.dedup_by_key(|(inst, param, _)| (*inst, *param));
    for (inst, param, counter) in late_uses {
        if cx.accept(func, inst, Rewrite::UseNextCount, 2.0 * cx.target.cpu.issue_slot()) {
            apply(func, inst, param, &counter);
        }
    }
}

/// The parameters of a loop's header that it steps by a constant.
fn find(func: &Function, cx: &Cx, home: Loop) -> Vec<(Value, Counter)> {
    let (dfg, header) = (&func.dfg, cx.loops.loop_header(home));
    let mut latches =
        cx.cfg.pred_iter(header).filter(|predecessor| cx.domtree.block_dominates(header, predecessor.block));
    let (Some(latch), None) = (latches.next(), latches.next()) else { return Vec::new() };
    let edges = dfg.insts[latch.inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    let arguments = edges
        .iter()
        .find(|edge| edge.block(&dfg.value_lists) == header)
        .into_iter()
        .flat_map(|edge| edge.args(&dfg.value_lists));
    // A second edge back may pass something else. That is harmless: `next` is the counter plus the step regardless.
    let counters = dfg.block_params(header).iter().zip(arguments).filter_map(|(&param, argument)| {
        let next = argument.as_value()?;
        let step = step_from(
            func,
            pattern::def(dfg, next).filter(|&inst| func.layout.inst_block(inst) == Some(latch.block))?,
            param,
        )?;
        Some((param, Counter { next, step, latch: latch.block, home }))
    });
    counters.collect()
}

/// The constant that `inst` adds to `param`.
fn step_from(func: &Function, inst: Inst, param: Value) -> Option<u64> {
    match func.dfg.insts[inst] {
        InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } if a == param => pattern::unsigned(&func.dfg, b),
        InstructionData::Binary { opcode: Opcode::Isub, args: [a, b] } if a == param => {
            pattern::unsigned(&func.dfg, b).map(u64::wrapping_neg)
        }
        _ => None,
    }
}

/// A comparison for equality with a constant, which holds just as well with a step added to both sides.
fn equality(func: &Function, inst: Inst) -> Option<(IntCC, u64)> {
    let InstructionData::IntCompare { cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [_, other], .. } =
        func.dfg.insts[inst]
    else {
        return None;
    };
    Some((cond, pattern::unsigned(&func.dfg, other)?))
}

/// Whether `block` comes after the loop, by way of its latch.
fn is_after(cx: &Cx, block: Block, counter: &Counter) -> bool {
    // The loop right after this one would pay for the subtraction in every iteration.
    let is_outside = cx
        .loops
        .innermost_loop(block)
        .is_none_or(|other| other != counter.home && cx.loops.is_child_loop(counter.home, other));
    is_outside && cx.domtree.block_dominates(counter.latch, block)
}

fn apply(func: &mut Function, inst: Inst, param: Value, &Counter { next, step, latch, .. }: &Counter) {
    let ty = func.dfg.value_type(param);
    if func.layout.inst_block(inst) == Some(latch) {
        let branch = func.layout.last_inst(latch).expect("a block ends in a terminator");
        func.layout.remove_inst(inst);
        func.layout.insert_inst(inst, branch);
    }
    if let Some((cond, limit)) = equality(func, inst) {
        let limit = edit::constant(&mut edit::cursor(func, inst, inst), ty, limit.wrapping_add(step));
        func.replace(inst).icmp(cond, next, limit);
        return;
    }
    let added = step_from(func, inst, param);
    let mut at = edit::cursor(func, inst, inst);
    let distance = edit::constant(&mut at, ty, added.unwrap_or(0).wrapping_sub(step));
    let value = if pattern::unsigned(&at.func.dfg, distance) == Some(0) { next } else { at.ins().iadd(next, distance) };
    match added {
        Some(_) => edit::alias(func, inst, value),
        None => edit::replace_operand(func, inst, param, value),
    }
}
