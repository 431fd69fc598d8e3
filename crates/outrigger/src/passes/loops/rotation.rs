//! Rotates a loop that tests at its top: the latch gets a copy of the test, and the header becomes a guard.
//!
//! ```text
//! block1(v1): brif v1 < n, block2, block3          block1: brif 0 < n, block2(0), block3
//! block2: ...; jump block1(v2)                     block2(v1): ...; brif v2 < n, block2(v2), block3
//! ```
//!
//! Safe because: the copy does just what the jump would have led to.
//! Pays when: the header is short. Each turn saves a jump, and the other passes find a loop of one block.

use cranelift_codegen::ir::{Block, Inst, Opcode};

use crate::analysis::index::Kinds;
use crate::analysis::loop_path::{CALL_IN_LOOP, LARGE_LOOP};
use crate::analysis::loops::InnerLoop;
use crate::edit::ssa::{self, Copies};
use crate::edit::{Editor, Pass, Scope, control_flow};
use crate::model::Cycles;
use crate::model::notes::Runs;
use crate::model::rules::{Refusal, Spoils, rewrites};

rewrites! {
    ROTATE_LOOP: ControlFlow = "rotate-loop", "moved a loop's test to its bottom, and left a copy as its guard";
}

const TESTS: Kinds = Kinds::any(&[Opcode::Brif]);

pub(crate) const PASS: Pass =
    Pass { name: "rotate-loops", word: "loops", scope: Scope::HotBlocks, needs: TESTS, run, rewrites: REWRITES };

/// Caps the instructions of a header, with its comparison and its branch.
const MAX_LENGTH: u32 = 8;

/// Caps the loops of one function, since restoring SSA form may visit all of it for each.
const MAX_LOOPS: usize = 64;

const JUMP_CYCLES: Cycles = Cycles(1.0);

fn run(cx: &mut Editor) {
    // A wasm toolchain has rotated what it could.
    let is_done = cx.options.linear_memory && cx.is_priced();
    if is_done || cx.func().dfg.values_labels.is_some() {
        return;
    }
    let loops = cx.inner_loops();
    let plans = loops.iter().filter_map(|inner| {
        let (test, jump) = top_test(cx, inner)?;
        plan(cx, inner.header).map_err(|refusal| cx.refuse(test, refusal)).ok()?;
        Some((cx.accept(test, ROTATE_LOOP, JUMP_CYCLES)?, inner.header, test, jump))
    });
    let (mut groups, mut rotated) = (Vec::new(), Vec::new());
    for (leave, header, test, jump) in Vec::from_iter(plans.take(MAX_LOOPS)) {
        let (latch, copy) = cx.apply(leave, |func| {
            let mut copies = Copies::of(func, header);
            let (copy, renamed) = control_flow::duplicate(func, header, None);
            control_flow::redirect(func, jump, 0, copy);
            copies.add(copy, &renamed);
            groups.push(copies);
            (func.layout.inst_block(jump).expect("it is in a block"), copy)
        });
        weigh(cx, [header, latch, copy], test);
        rotated.push([header, latch, copy]);
    }
    if !rotated.is_empty() {
        cx.maintain(Spoils::ControlFlow, |func| {
            let flow = ssa::repair(func, &groups);
            for &[header, _, copy] in &rotated {
                for block in [header, copy] {
                    control_flow::drop_parameters(func, &flow, block);
                }
            }
            for [_, latch, copy] in rotated {
                control_flow::join(func, latch, copy);
            }
        });
    }
}

/// The header's branch out of the loop and the one jump back, if the loop has work to do between them.
fn top_test(cx: &Editor, inner: &InnerLoop) -> Option<(Inst, Inst)> {
    let (func, &[jump]) = (cx.func(), &inner.latches[..]) else { return None };
    let (test, latch) = (func.layout.last_inst(inner.header)?, func.layout.inst_block(jump)?);
    let leaves = func.block_successors(inner.header).any(|target| !inner.contains(&cx.flow, target));
    let is_jump = func.dfg.insts[jump].opcode() == Opcode::Jump && cx.index.blocks[latch].length > 1;
    (cx.offers(inner.header, &TESTS) && leaves && is_jump).then_some((test, jump))
}

fn plan(cx: &Editor, header: Block) -> Result<(), Refusal> {
    if cx.index.blocks[header].length > MAX_LENGTH {
        return Err(LARGE_LOOP);
    }
    let can_copy = cx.func().layout.block_insts(header).all(|inst| control_flow::can_copy(cx.func(), inst));
    can_copy.then_some(()).ok_or(CALL_IN_LOOP)
}

/// The guard goes each way as the test did. What a profile counted of the later turns goes to the copy.
fn weigh(cx: &mut Editor, [header, latch, copy]: [Block; 3], test: Inst) {
    let frequencies = cx.frequencies();
    let percentages = frequencies.edges(header).iter().map(|edge| 100.0 * edge.1);
    let odds = Runs { total: None, ..Runs::of(cx.func(), test, percentages) };
    let counted = cx.measured.insts.insert(test, odds);
    if let Some((counted, branch)) = counted.zip(cx.func().layout.last_inst(copy)) {
        let total = counted.total.map(|total| total * frequencies.of(latch) / frequencies.of(header));
        cx.measured.insts.insert(branch, Runs { total, ..counted });
    }
}
