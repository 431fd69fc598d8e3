//! Folds shuffles of shuffles, after LLVM's `DAGCombiner::visitVECTOR_SHUFFLE`.
//!
//! ```text
//! v2 = shuffle v0, v1, [a0 a1 b0 b1]
//! v3 = shuffle v2, v2, [a0 a2 a1 a3]      v3 = shuffle v0, v1, [a0 b0 a1 b1]
//! ```
//!
//! There is one mechanism in place of LLVM's rules. For each instruction that moves bytes, `search` traces the bytes
//! that are read back through the instructions before it, and at each step `synthesis` finds the cheapest way to get
//! them from there. Users are visited before their operands, so `demand` knows which bytes are read.
//!
//! Safe because: a recipe gives exactly the demanded bytes, and reads only values that the root was computed from.
//! Pays when: the recipe costs less than the instructions that die, or the same and is shallower.

mod demand;
pub(crate) mod masks;
mod one_step;
mod operations;
mod products;
mod recipe;
mod scalars;
mod search;
mod synthesis;

use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode, Value};

use self::demand::Demand;
use self::search::{Plan, Search};
use crate::analysis::bytes;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Accepted, Editor, Known, Pass, Scope};
use crate::model::Cycles;
use crate::model::refusals::FUSED;
use crate::model::rules::rewrites;
use crate::model::shuffle::{INSTRUCTION, ShuffleCosts};

/// Caps the sweeps. One more is made when a shuffle has moved below an operation, where its users may absorb it.
const MAX_SWEEPS: usize = 3;

/// Caps a function's thorough searches. One costs as much as compiling ten instructions, so the rest are quick.
const MAX_THOROUGH: usize = 320;

rewrites! {
    FOLD_SHUFFLES: Values = "fold-shuffles", "got a vector's bytes from further back, or with cheaper instructions";
    REMOVE_SHUFFLE: Values = "remove-shuffle", "the bytes that are read were already in place";
    EXTRACT_FROM_SOURCE: Values = "extract-from-source", "took a lane from where it was shuffled or inserted from";
    SHUFFLE_THROUGH_OPERATION: Values = "shuffle-through-operation", "moved a shuffle to an operation's operands, where it folds";
    HIGH_PRODUCTS: Values = "high-products", "took the high halves of products without widening and gathering them";
    SINK_SHUFFLE: Values = "sink-shuffle", "shuffled an operation's result in place of both its operands";
}

/// Without one of these, there is no byte to move.
const MOVERS: Kinds = {
    use Opcode::*;
    Kinds::vectors(&[Shuffle, Swizzle, X86Pshufb, Bitselect, UwidenLow, UwidenHigh, Splat, Insertlane, Extractlane])
        .or(Kinds::vectors(&[ScalarToVector, Ishl, Ushr, Sshr, Band, Bor, Bxor, Iadd]))
};

pub(crate) const PASS: Pass =
    Pass { name: "fold-shuffles", word: "shuffles", scope: Scope::HotBlocks, needs: MOVERS, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    let mut searches = 0;
    for _ in 0..MAX_SWEEPS {
        if !sweep(cx, &mut searches) {
            break;
        }
        cx.tidy();
    }
}

fn is_root(dfg: &DataFlowGraph, inst: Inst) -> bool {
    use Opcode::*;
    let opcode = dfg.insts[inst].opcode();
    let moves_bytes = matches!(opcode, Shuffle | Swizzle | X86Pshufb | Bitselect | UwidenLow | UwidenHigh)
        || matches!(opcode, Splat | Insertlane | Extractlane | ScalarToVector);
    let vector = || if opcode == Extractlane { dfg.inst_args(inst)[0] } else { dfg.first_result(inst) };
    (moves_bytes || demand::is_lanewise(opcode)) && bytes::is_vector(dfg.value_type(vector()))
}

/// Whether another sweep could find more.
fn sweep(cx: &mut Editor, searches: &mut usize) -> bool {
    let (flow, mut known, mut demand) = (cx.flow.clone(), cx.known(), Demand::new(cx.func()));
    let mut costs = ShuffleCosts::new(cx.target);
    let mut again = false;
    for &block in flow.domtree.cfg_postorder() {
        let (sharing, is_offered) = (masks::Sharing::forecast(cx.func(), cx, block), cx.offers(block, &Kinds::VECTORS));
        let mut next = cx.func().layout.last_inst(block);
        // Instructions numbered from here are this sweep's. Only the last of a recipe is worth another look.
        let (first_new, mut revisit) = (cx.func().dfg.num_insts(), None);
        while let Some(inst) = next {
            let (func, dfg) = (cx.func(), &cx.func().dfg);
            next = func.layout.prev_inst(inst);
            if known.uses.is_dead(dfg, inst) {
                continue;
            }
            let is_due = is_offered && is_root(dfg, inst) && (edit::is_older(inst, first_new) || revisit == Some(inst));
            costs.shares_constants = is_due && sharing.covers(dfg, inst);
            *searches += usize::from(is_due && !demand::is_lanewise(dfg.insts[inst].opcode()));
            let search = Search {
                tracer: known.tracer(func),
                costs: &costs,
                func,
                cx,
                block,
                root: inst,
                is_thorough: *searches <= MAX_THOROUGH,
            };
            let Some((accepted, plan)) = is_due.then(|| decide(search, &demand)).flatten() else {
                demand.pass_to_operands(dfg, inst);
                continue;
            };
            let (value, last) = cx.apply(accepted, |func| apply(func, &mut known, &mut demand, inst, &plan));
            let dfg = &cx.func().dfg;
            next = last;
            again |= plan.rewrite == SINK_SHUFFLE;
            revisit = pattern::def(dfg, bytes::uncast(dfg, value)).filter(|_| plan.was_cut_short && plan.gain > 0);
        }
    }
    again
}

/// The plan for the search's root, if it has one that is accepted.
fn decide(search: Search, demand: &Demand) -> Option<(Accepted, Plan)> {
    let Search { cx, root, func, .. } = search;
    let value = func.dfg.first_result(root);
    let plan = search.plan(demand.of(&func.dfg, value))?;
    if demand.is_fused(value) {
        cx.refuse(root, FUSED);
        return None;
    }
    // Most cores run about two shuffles a cycle.
    cx.accept(root, plan.rewrite, Cycles(f64::from(plan.gain) / f64::from(2 * INSTRUCTION)))
        .map(|accepted| (accepted, plan))
}

/// Gives the value that replaces `root`'s, and the instruction that is now last before its place.
fn apply(
    func: &mut Function,
    known: &mut Known,
    demand: &mut Demand,
    root: Inst,
    plan: &Plan,
) -> (Value, Option<Inst>) {
    let first_new = func.dfg.num_insts();
    let value = plan.recipe.emit_for(func, root);
    demand.transfer(func.dfg.first_result(root), value);
    let last = func.layout.prev_inst(root);
    known.replace(func, root, value, first_new);
    (value, last)
}
