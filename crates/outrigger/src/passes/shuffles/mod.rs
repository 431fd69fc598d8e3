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
mod recipe;
mod scalars;
mod search;
mod synthesis;

use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode};

use self::demand::Demand;
use self::search::Search;
use crate::analysis::bytes::{self, ByteFacts};
use crate::analysis::cone::Tracer;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::cost::shuffle::{INSTRUCTION, ShuffleCosts};
use crate::edit;
use crate::pipeline::Cx;
use crate::report::{Refusal, Rewrite};

/// Caps the sweeps. One more is made when a shuffle has moved below an operation, where its users may absorb it.
const MAX_SWEEPS: usize = 3;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    if !insts.any(|inst| is_root(&func.dfg, inst)) {
        return;
    }
    for _ in 0..MAX_SWEEPS {
        if !sweep(func, cx) {
            break;
        }
        cx.tidy(func);
    }
}

fn is_root(dfg: &DataFlowGraph, inst: Inst) -> bool {
    use Opcode::*;
    let opcode = dfg.insts[inst].opcode();
    let moves_bytes = matches!(
        opcode,
        Shuffle
            | Swizzle
            | X86Pshufb
            | Splat
            | Insertlane
            | Extractlane
            | ScalarToVector
            | UwidenLow
            | UwidenHigh
            | Bitselect
    );
    let vector = || if opcode == Extractlane { dfg.inst_args(inst)[0] } else { dfg.first_result(inst) };
    (moves_bytes || demand::is_lanewise(opcode)) && bytes::is_vector(dfg.value_type(vector()))
}

/// Whether another sweep could find more.
fn sweep(func: &mut Function, cx: &mut Cx) -> bool {
    let mut uses = Uses::compute(func);
    let mut facts = ByteFacts::compute(func, cx.domtree);
    let mut demand = Demand::new(func);
    let mut costs = ShuffleCosts::new(cx.target);
    let mut again = false;
    for &block in cx.domtree.cfg_postorder() {
        costs.hoists_constants = masks::hoists_from(cx, block);
        let mut next = func.layout.last_inst(block);
        // Instructions numbered from here are this sweep's. Only the last of a recipe is worth another look.
        let (first_new, mut revisit) = (func.dfg.num_insts(), None);
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            if uses.is_dead(&func.dfg, inst) {
                continue;
            }
            if is_root(&func.dfg, inst) && (edit::is_older(inst, first_new) || revisit == Some(inst)) {
                let root = func.dfg.first_result(inst);
                let tracer = Tracer { dfg: &func.dfg, facts: &facts, uses: &uses };
                let search = Search { tracer, costs: &costs, func, cx, block, root: inst };
                match search.plan(demand.of(&func.dfg, root)) {
                    Some(_) if demand.is_fused(root) => cx.refuse(func, inst, Refusal::Fused),
                    Some(plan)
                        if cx.accept(func, inst, plan.rewrite, f64::from(plan.gain) / f64::from(2 * INSTRUCTION)) =>
                    {
                        let before = func.dfg.num_insts();
                        let value = plan.recipe.emit_for(func, inst);
                        for new in edit::insts_since(func, before) {
                            facts.learn(&func.dfg, func.dfg.first_result(new));
                        }
                        demand.transfer(root, value);
                        next = func.layout.prev_inst(inst);
                        edit::replace(func, &mut uses, inst, value, before);
                        again |= plan.rewrite == Rewrite::SinkShuffle;
                        let last = pattern::def(&func.dfg, bytes::uncast(&func.dfg, value));
                        revisit = last.filter(|_| plan.was_cut_short && plan.gain > 0);
                        continue;
                    }
                    _ => {}
                }
            }
            demand.pass_to_operands(&func.dfg, inst);
        }
    }
    again
}
