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
use crate::analysis::pattern;
use crate::cost::shuffle::{INSTRUCTION, ShuffleCosts};
use crate::edit::{self, Known};
use crate::pipeline::Cx;
use crate::report::{Refusal, Rewrite};

/// Caps the sweeps. One more is made when a shuffle has moved below an operation, where its users may absorb it.
const MAX_SWEEPS: usize = 3;

/// Caps a function's thorough searches. One costs as much as compiling ten instructions, so the rest are quick.
const MAX_THOROUGH: usize = 512;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    if !insts.any(|inst| is_root(&func.dfg, inst)) {
        return;
    }
    let mut searches = 0;
    for _ in 0..MAX_SWEEPS {
        if !sweep(func, cx, &mut searches) {
            break;
        }
        cx.tidy(func);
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
fn sweep(func: &mut Function, cx: &mut Cx, searches: &mut usize) -> bool {
    let mut known = Known::compute(func, cx.domtree);
    let mut demand = Demand::new(func);
    let mut costs = ShuffleCosts::new(cx.target);
    let mut again = false;
    for &block in cx.domtree.cfg_postorder() {
        let sharing = masks::Sharing::forecast(func, cx, block);
        let mut next = func.layout.last_inst(block);
        // Instructions numbered from here are this sweep's. Only the last of a recipe is worth another look.
        let (first_new, mut revisit) = (func.dfg.num_insts(), None);
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            if known.uses.is_dead(&func.dfg, inst) {
                continue;
            }
            let is_due = is_root(&func.dfg, inst) && (edit::is_older(inst, first_new) || revisit == Some(inst));
            costs.shares_constants = is_due && sharing.covers(&func.dfg, inst);
            *searches += usize::from(is_due && !demand::is_lanewise(func.dfg.insts[inst].opcode()));
            let is_thorough = *searches <= MAX_THOROUGH;
            let Some(plan) = is_due.then(|| decide(func, cx, &known, &costs, &demand, inst, is_thorough)).flatten()
            else {
                demand.pass_to_operands(&func.dfg, inst);
                continue;
            };
            let (value, last) = apply(func, &mut known, &mut demand, inst, &plan);
            next = last;
            again |= plan.rewrite == Rewrite::SinkShuffle;
            revisit = pattern::def(&func.dfg, bytes::uncast(&func.dfg, value))
                .filter(|_| plan.was_cut_short && plan.gain > 0);
        }
    }
    again
}

/// The plan for `root`, if it has one that is accepted.
fn decide(
    func: &Function,
    cx: &mut Cx,
    known: &Known,
    costs: &ShuffleCosts,
    demand: &Demand,
    root: Inst,
    is_thorough: bool,
) -> Option<Plan> {
    let (value, block) = (func.dfg.first_result(root), func.layout.inst_block(root)?);
    let plan = Search { tracer: known.tracer(func), costs, func, cx, block, root, is_thorough }
        .plan(demand.of(&func.dfg, value))?;
    if demand.is_fused(value) {
        cx.refuse(func, root, Refusal::Fused);
        return None;
    }
    // Most cores run about two shuffles a cycle.
    cx.accept(func, root, plan.rewrite, f64::from(plan.gain) / f64::from(2 * INSTRUCTION)).then_some(plan)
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
