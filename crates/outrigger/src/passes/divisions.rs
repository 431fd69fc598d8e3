//! Divides once for a quotient and its remainder, and in 32 bits where the operands fit.
//!
//! ```text
//! v2 = udiv v0, v1                v2 = udiv v0, v1
//! v3 = urem v0, v1                v3 = v0 - v2 * v1
//! ```
//!
//! Safe because: a remainder traps only on zero, as its division does first. A division moves up to its remainder only past
//! what has no effect, unless it is unsigned and so has no other trap.
//! Pays when: always for the first. A narrow division is quicker on x86_64, and on some cores by enough to repay a test.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value, types};
use outrigger_ir::refusal::TRAP_ORDER;

use crate::analysis::effects::Effect;
use crate::analysis::index::Kinds;
use crate::analysis::{bits, pattern};
use crate::edit::{self, Editor, Pass, Scope, control_flow};
use crate::model::Cycles;
use crate::model::notes::Runs;
use crate::model::rules::rewrites;

rewrites! {
    SHARE_DIVISION: ControlFlow = "share-division", "got a remainder from the quotient of the same operands";
    NARROW_DIVISION: ControlFlow = "narrow-division", "divided in 32 bits, since the operands fit";
    BYPASS_DIVISION: ControlFlow = "bypass-division", "tested whether the operands fit 32 bits, where this CPU divides far sooner";
}

const DIVISIONS: Kinds = Kinds::any(&[Opcode::Udiv, Opcode::Sdiv, Opcode::Urem, Opcode::Srem]);

pub(crate) const PASS: Pass =
    Pass { name: "divisions", word: "idioms", scope: Scope::UsedFunction, needs: DIVISIONS, run, rewrites: REWRITES };

/// Caps the instructions that a signed division moves up past.
const MAX_DISTANCE: usize = 32;

const DIVISION: Cycles = Cycles(6.0);

fn run(cx: &mut Editor) {
    let (func, mut all) = (cx.func(), Vec::new());
    for &block in cx.flow.domtree.cfg_rpo().filter(|&&block| cx.index.blocks[block].kinds.meets(&DIVISIONS)) {
        all.extend(func.layout.block_insts(block).filter(|&inst| DIVISIONS.has(&func.dfg, inst)));
    }
    all.retain(|&inst| func.dfg.ctrl_typevar(inst).is_int() && func.dfg.ctrl_typevar(inst).bits() <= 64);

    // By signedness and operands, the latest of either kind.
    let mut latest = HashMap::<(bool, [Value; 2]), Inst>::new();
    for &inst in &all {
        let func = cx.func();
        let key = (is_signed(func, inst), operands(func, inst));
        let dominates = |&earlier: &Inst| cx.flow.domtree.dominates(earlier, inst, &func.layout);
        let Some(earlier) = latest.insert(key, inst).filter(dominates) else { continue };
        let (quotient, remainder) = match [earlier, inst].map(|own| is_quotient(func, own)) {
            [true, false] => (earlier, inst),
            [false, true] if can_move_up(func, inst, earlier) => (inst, earlier),
            [false, true] => {
                cx.refuse(inst, TRAP_ORDER);
                continue;
            }
            _ => continue,
        };
        if cx
            .rewrite(inst, SHARE_DIVISION, DIVISION, |func| share(func, quotient, remainder, quotient == inst))
            .is_some()
        {
            latest.insert(key, quotient);
        }
    }

    all.retain(|&inst| cx.target.machine.divides_narrow_sooner && DIVISIONS.has(&cx.func().dfg, inst));
    for inst in all {
        let func = cx.func();
        if func.dfg.ctrl_typevar(inst) != types::I64 {
            continue;
        }
        if operands(func, inst).iter().all(|&operand| bits::width(&func.dfg, operand) <= 32) {
            cx.rewrite(inst, NARROW_DIVISION, Cycles(1.0), |func| {
                let narrow = divide_narrow(&mut edit::cursor(func, inst, inst), inst);
                edit::alias(func, inst, narrow);
            });
        } else if cx.target.cpu.has_slow_wide_division() && func.dfg.values_labels.is_none() {
            let Some(test) = cx.rewrite(inst, BYPASS_DIVISION, DIVISION, |func| bypass(func, inst)) else { continue };
            let odds = Runs { total: None, ..Runs::of(cx.func(), test, [1.0, 8.0]) };
            cx.measured.insts.insert(test, odds);
        }
    }
}

fn is_signed(func: &Function, inst: Inst) -> bool {
    matches!(func.dfg.insts[inst].opcode(), Opcode::Sdiv | Opcode::Srem)
}

fn is_quotient(func: &Function, inst: Inst) -> bool {
    matches!(func.dfg.insts[inst].opcode(), Opcode::Sdiv | Opcode::Udiv)
}

fn operands(func: &Function, inst: Inst) -> [Value; 2] {
    let opcode = func.dfg.insts[inst].opcode();
    pattern::operands(&func.dfg, func.dfg.first_result(inst), opcode).expect("a division has two")
}

fn can_move_up(func: &Function, quotient: Inst, remainder: Inst) -> bool {
    let earlier = std::iter::successors(func.layout.prev_inst(quotient), |&inst| func.layout.prev_inst(inst));
    let can_pass = |inst: Inst| !is_signed(func, quotient) || matches!(Effect::of(func, inst), Effect::Pure);
    earlier.take(MAX_DISTANCE).find(|&inst| inst == remainder || !can_pass(inst)) == Some(remainder)
}

fn share(func: &mut Function, quotient: Inst, remainder: Inst, moves_up: bool) {
    if moves_up {
        func.layout.remove_inst(quotient);
        func.layout.insert_inst(quotient, remainder);
        // That is where a zero trapped.
        func.srclocs[quotient] = func.srclocs[remainder];
    }
    let ([dividend, divisor], whole) = (operands(func, remainder), func.dfg.first_result(quotient));
    let product = edit::cursor(func, remainder, remainder).ins().imul(whole, divisor);
    func.replace(remainder).isub(dividend, product);
}

/// What `inst` gives if its operands fit 32 bits, and so are not negative.
fn divide_narrow(at: &mut FuncCursor, inst: Inst) -> Value {
    let opcode = if is_quotient(at.func, inst) { Opcode::Udiv } else { Opcode::Urem };
    let halves = operands(at.func, inst).map(|operand| at.ins().ireduce(types::I32, operand));
    let result = edit::operation(at, opcode, &halves);
    at.ins().uextend(types::I64, result)
}

/// Gives the branch, whose first edge is to the wide division.
fn bypass(func: &mut Function, inst: Inst) -> Inst {
    let ([dividend, divisor], result) = (operands(func, inst), func.dfg.first_result(inst));
    let mut at = edit::cursor(func, inst, inst);
    let (either, half) = (at.ins().bor(dividend, divisor), at.ins().iconst(types::I64, 32));
    let upper = at.ins().ushr(either, half);
    let last = func.dfg.value_def(upper).unwrap_inst();
    let (join, wide) = (control_flow::split_after(func, inst), control_flow::split_after(func, last));
    let narrow = func.dfg.make_block();
    func.layout.insert_block(narrow, wide);
    let mut at = edit::cursor(func, inst, inst).at_bottom(narrow);
    let quick = divide_narrow(&mut at, inst);
    at.ins().jump(join, &[quick.into()]);

    let slow = func.dfg.replace_result(result, types::I64);
    func.dfg.attach_block_param(join, result);
    let [test, jump] = [last, inst].map(|own| func.layout.next_inst(own).expect("the block was split there"));
    func.replace(jump).jump(join, &[slow.into()]);
    func.replace(test).brif(upper, wide, &[], narrow, &[]);
    test
}
