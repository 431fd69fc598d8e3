//! Sums a vector's lanes with the instructions that are made for it.
//!
//! ```text
//! v1 = shuffle v0, v0, [2 3 _ _]
//! v2 = iadd v0, v1                     v1 = iadd_pairwise v0, v0
//! v3 = shuffle v2, v2, [1 _ _ _]       v2 = iadd_pairwise v1, v1      ; addv
//! v4 = iadd v2, v3                     v5 = extractlane v2, 0
//! v5 = extractlane v4, 0
//! ```
//!
//! `lanes` finds which lanes a scalar is the sum of, however that is spelt. Their order is then free, so `recipe` may
//! group them as `psadbw`, `uaddlv`, `pmaddwd` or `udot` do.
//!
//! Safe because: each lane is added exactly once, and narrow lanes only where their sum cannot overflow.
//! Pays when: the recipe is shorter than the instructions that die.

mod lanes;
mod recipe;

use cranelift_codegen::ir::{Function, Inst, Opcode};

use self::lanes::Sum;
use self::recipe::Recipe;
use crate::analysis::pattern;
use crate::edit::{self, Known};
use crate::pipeline::Cx;
use crate::report::Rewrite;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let roots: Vec<Inst> = insts.filter(|&inst| may_end_a_sum(func, inst)).collect();
    if roots.is_empty() {
        return;
    }
    let mut known = Known::compute(func, cx.domtree);
    // A later root may take in an earlier one.
    for root in roots.into_iter().rev() {
        if known.uses.is_dead(&func.dfg, root) {
            continue;
        }
        let Some((recipe, gain)) = plan(func, cx, &known, root) else { continue };
        if cx.accept(func, root, Rewrite::RegroupSum, gain * cx.target.cpu.issue_slot()) {
            let first_new = func.dfg.num_insts();
            let value = recipe.emit(&mut edit::cursor(func, root, root));
            known.replace(func, root, value, first_new);
        }
    }
}

fn may_end_a_sum(func: &Function, inst: Inst) -> bool {
    let dfg = &func.dfg;
    let is_lane = |value| pattern::opcode(dfg, value) == Some(Opcode::Extractlane) && dfg.value_type(value).is_int();
    match dfg.insts[inst].opcode() {
        Opcode::Extractlane => is_lane(dfg.first_result(inst)),
        Opcode::Iadd => dfg.inst_args(inst).iter().copied().any(is_lane),
        _ => false,
    }
}

/// The best recipe at any depth, and the instructions that it saves.
fn plan(func: &Function, cx: &Cx, known: &Known, root: Inst) -> Option<(Recipe, f64)> {
    let mut sum = Sum::new(func, known, cx.target, root);
    let mut best: Option<(Recipe, f64)> = None;
    while sum.open_next() {
        if let Some(recipe) = sum.groups().and_then(|groups| Recipe::plan(sum.matcher, cx.target, sum.ty, groups)) {
            let gain = sum.opened_cost - recipe.cost;
            if best.as_ref().is_none_or(|(_, best)| gain > *best || cx.spec.stress) {
                best = Some((recipe, gain));
            }
        }
    }
    best
}
