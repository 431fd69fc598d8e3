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

use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

use crate::analysis::index::Kinds;
use crate::analysis::induction::Induction;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

/// Caps the counters of one loop, since the block is read once for each.
const MAX_COUNTERS: usize = 8;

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
            let Some(place) = plan(cx, latch, &induction) else { continue };
            cx.rewrite(induction.update, DELAY_STEP, 2.0 * cx.target.cpu.issue_slot(), |func| {
                func.layout.remove_inst(induction.update);
                func.layout.insert_inst(induction.update, place);
            });
        }
    }
}

/// The step's first user, if waiting until there gains anything.
fn plan(cx: &Editor, latch: Inst, &Induction { param, update, .. }: &Induction) -> Option<Inst> {
    let (func, lowering) = (cx.func(), cx.lowering());
    let next = Some(func.dfg.first_result(update))
        .filter(|_| func.layout.inst_block(update) == func.layout.inst_block(latch))?;
    let later = || std::iter::successors(func.layout.next_inst(update), |&inst| func.layout.next_inst(inst));
    let place = later().find(|&inst| func.dfg.inst_values(inst).any(|value| value == next))?;
    // Only the backend tier's peepholes use its flags.
    let is_tested = cx.target.backend.is_some()
        && matches!(func.dfg.insts[place], InstructionData::Brif { arg, .. } if arg == next);
    let mut passed = later().take_while(|&inst| inst != place);
    passed.any(|inst| is_tested || lowering.reads(inst).contains(&param)).then_some(place)
}
