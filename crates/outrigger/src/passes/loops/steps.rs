//! Steps a counter after the last instruction that reads its old value, so that the two share a register.
//!
//! ```text
//! v2 = iadd v1, 32       v3 = load v1
//! v3 = load v1           v2 = iadd v1, 32
//! ```
//!
//! Otherwise the way back needs a move, and with it a second branch. The step goes just before its first user, so that a
//! test for zero can use its flags.
//!
//! Safe because: the step is pure, and still comes before its own users.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use crate::analysis::effects::is_removable;
use crate::analysis::index::Kinds;
use crate::analysis::induction::Induction;
use crate::analysis::pattern;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

/// Caps the counters of one loop, since the block is read once for each.
const MAX_COUNTERS: usize = 8;

const MAX_MOVED: usize = 4;

rewrites! {
    DELAY_STEP: Order = "delay-step", "stepped a counter after the last use of its old value";
}

pub(crate) const PASS: Pass = Pass {
    name: "delay-steps",
    word: "loops",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Iadd, Opcode::Isub]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    for inner in cx.inner_loops().iter() {
        let Some((latch, mut inductions)) = Induction::all(cx.func(), &cx.flow, &cx.incoming(), inner.id) else {
            continue;
        };
        // The one that the latch tests for zero goes last, so that nothing changes its flags.
        inductions.sort_by_key(|it| cx.func().dfg.inst_args(latch) == cx.func().dfg.inst_results(it.update));
        for induction in inductions.into_iter().take(MAX_COUNTERS) {
            let Some((moved, place)) = plan(cx, latch, &induction) else { continue };
            cx.rewrite(induction.update, DELAY_STEP, 2.0 * cx.target.cpu.issue_slot(), |func| {
                for inst in moved {
                    func.layout.remove_inst(inst);
                    func.layout.insert_inst(inst, place);
                }
            });
        }
    }
}

/// The step with what lowering folds into later instructions, such as its comparison, and the first of those
/// instructions, if waiting until there gains anything.
fn plan(cx: &Editor, latch: Inst, &Induction { param, update, .. }: &Induction) -> Option<(Vec<Inst>, Inst)> {
    let (func, dfg, lowering) = (cx.func(), &cx.func().dfg, cx.lowering());
    if func.layout.inst_block(update) != func.layout.inst_block(latch) {
        return None;
    }
    let reads_old = |inst: Inst| lowering.reads(inst).contains(&param);
    // A load that becomes an operand reads its address only then.
    let takes_loads = cx.target.machine.has_memory_operands && cx.target.backend.is_some() && (cx.runs)("peephole");
    let is_old_load = |&operand: &Value| {
        let load = pattern::def(dfg, operand).filter(|&load| dfg.insts[load].opcode() == Opcode::Load);
        takes_loads && cx.index.uses.count(operand) == 1 && load.is_some_and(reads_old)
    };
    let (mut moved, mut has_passed, mut gains) = (vec![update], false, false);
    for inst in std::iter::successors(func.layout.next_inst(update), |&inst| func.layout.next_inst(inst)) {
        if !dfg.inst_values(inst).any(|value| pattern::def(dfg, value).is_some_and(|own| moved.contains(&own))) {
            (has_passed, gains) = (true, gains || reads_old(inst) || dfg.inst_args(inst).iter().any(is_old_load));
        } else if !lowering.is_emitted(inst) && is_removable(dfg, inst) && moved.len() < MAX_MOVED {
            moved.push(inst);
        } else {
            // Only the backend tier's peepholes use its flags.
            let is_tested = cx.target.backend.is_some()
                && matches!(dfg.insts[inst], InstructionData::Brif { arg, .. } if arg == dfg.first_result(update));
            return (gains || (is_tested && has_passed)).then_some((moved, inst));
        }
    }
    None
}
