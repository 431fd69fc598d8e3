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

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;

use crate::analysis::index::Kinds;
use crate::analysis::induction::{Induction, constant_added};
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

#[derive(Clone, Copy)]
struct Counter {
    next: Value,
    step: u64,
    /// The loop's only block that branches back, which also computes `next`.
    latch: Block,
    home: Loop,
}

rewrites! {
    USE_NEXT_COUNT: Values = "use-next-count", "read a loop counter's next value, so that the counter need not outlive it";
}

pub(crate) const PASS: Pass = Pass {
    name: "counters",
    word: "counters",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Iadd, Opcode::Isub]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (func, uses) = (cx.func(), cx.uses());
    let mut counters: SecondaryMap<Value, Option<Counter>> = SecondaryMap::new();
    let found: Vec<(Value, Counter)> = cx.flow.loops.loops().flat_map(|home| find(cx, home)).collect();
    if found.is_empty() {
        return;
    }
    for (param, counter) in found {
        counters[param] = Some(counter);
    }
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
        cx.rewrite(inst, USE_NEXT_COUNT, 2.0 * cx.target.cpu.issue_slot(), |func| apply(func, inst, param, &counter));
    }
}

/// The induction variables that a loop's latch steps by a constant.
fn find(cx: &Editor, home: Loop) -> Vec<(Value, Counter)> {
    let func = cx.func();
    let Some((branch, inductions)) = Induction::all(func, &cx.flow, &cx.incoming(), home) else { return Vec::new() };
    // A second edge back may pass something else. That is harmless: `next` is the counter plus the step regardless.
    let counters = inductions.into_iter().filter_map(|induction| {
        let latch =
            func.layout.inst_block(induction.update).filter(|&block| Some(block) == func.layout.inst_block(branch))?;
        Some((induction.param, Counter { next: induction.next, step: induction.step(&func.dfg)?, latch, home }))
    });
    counters.collect()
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
fn is_after(cx: &Editor, block: Block, counter: &Counter) -> bool {
    // The loop right after this one would pay for the subtraction in every iteration.
    let is_outside = cx
        .flow
        .loops
        .innermost_loop(block)
        .is_none_or(|other| other != counter.home && cx.flow.loops.is_child_loop(counter.home, other));
    is_outside && cx.flow.domtree.block_dominates(counter.latch, block)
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
    let added = constant_added(&func.dfg, inst, param);
    let mut at = edit::cursor(func, inst, inst);
    let distance = edit::constant(&mut at, ty, added.unwrap_or(0).wrapping_sub(step));
    let value = if pattern::unsigned(&at.func.dfg, distance) == Some(0) { next } else { at.ins().iadd(next, distance) };
    match added {
        Some(_) => edit::alias(func, inst, value),
        None => edit::replace_operand(func, inst, param, value),
    }
}
