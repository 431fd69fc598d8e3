//! Steps a counter after the last instruction that reads its old value, so that the two share a register.
//!
//! ```text
//! v2 = iadd v1, 32       v3 = load v1
//! v3 = load v1           v2 = iadd v1, 32
//! ```
//!
//! Otherwise the way back needs a move, and with it a second branch.
//!
//! Safe because: the step is pure, and still comes before its own users.

use cranelift_codegen::ir::{Function, Inst, Opcode};

use crate::analysis::index::Kinds;
use crate::analysis::induction::Induction;
use crate::analysis::loops::InnerLoop;
use crate::analysis::lowering::Lowering;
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
    for inner in InnerLoop::all(cx.func(), &cx.flow) {
        let Some((latch, inductions)) = Induction::all(cx.func(), &cx.flow, &cx.incoming(), inner.id) else { continue };
        for induction in inductions.into_iter().take(MAX_COUNTERS) {
            let Some(place) = plan(cx.func(), &cx.lowering(), latch, &induction) else { continue };
            cx.rewrite(induction.update, DELAY_STEP, 2.0 * cx.target.cpu.issue_slot(), |func| {
                func.layout.remove_inst(induction.update);
                func.layout.insert_inst(induction.update, place);
            });
        }
    }
}

/// The instruction after the last that reads the old value, if the step can wait until there.
fn plan(
    func: &Function,
    lowering: &Lowering,
    latch: Inst,
    &Induction { param, update, .. }: &Induction,
) -> Option<Inst> {
    let next = Some(func.dfg.first_result(update))
        .filter(|_| func.layout.inst_block(update) == func.layout.inst_block(latch))?;
    let later = || std::iter::successors(func.layout.next_inst(update), |&inst| func.layout.next_inst(inst));
    let reader = later().filter(|&inst| lowering.reads(inst).contains(&param)).last()?;
    let mut passed = later().take_while(|&inst| func.layout.pp_cmp(inst, reader).is_le());
    func.layout.next_inst(reader).filter(|_| !passed.any(|inst| func.dfg.inst_values(inst).any(|value| value == next)))
}
