//! Orders each block so that values die early and loads fold into their users.
//!
//! ```text
//! v1 = load p        v1 = load p
//! v2 = load p+8      v4 = iadd v0, v1
//! v3 = load p+16     v2 = load p+8
//! v4 = iadd v0, v1   v5 = iadd v4, v2
//! v5 = iadd v4, v2   v3 = load p+16
//! v6 = iadd v5, v3   v6 = iadd v5, v3
//! ```
//!
//! The e-graph leaves effects in place and puts every pure instruction just before its first use, which gives the
//! order on the left. We draw up two other orders, estimate each, and take the best if it beats the present one.
//!
//! Safe because: every order respects `dependences`. Only `hoist` moves anything between blocks.
//! Pays when: the present order spills, or keeps a load from folding.

mod commute;
mod dependences;
mod estimate;
pub(crate) mod fold_loads;
pub(crate) mod hoist;
mod schedule;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function};
use outrigger_ir::refusals;

use self::dependences::Dependences;
use self::estimate::Estimator;
use crate::analysis::block_graph::{BlockGraph, NodeId};
use crate::analysis::index::Kinds;
use crate::analysis::pressure::live_counts;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::{Refusal, rewrites};
use crate::model::{Cycles, RegClass};

/// With fewer instructions than this, no order spills or keeps a load from folding.
const MIN_BLOCK_LENGTH: u32 = 3;

rewrites! {
    REORDER_BLOCK: Order = "reorder-block", "reordered a block to keep fewer values live";
    OVERWRITE_DYING: Order = "overwrite-dying", "exchanged two operands, so that the one that is overwritten needs no copy";
    FOLD_LOAD: Order = "fold-load", "let a load fold into the instruction that uses it";
}

refusals! {
    ORDER_IS_BEST = "order-is-best", "the block spills, but no order that was tried does better";
}

pub(crate) const PASS: Pass =
    Pass { name: "schedule", word: "order", scope: Scope::HotBlocks, needs: Kinds::ALL, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    let is_long = |&block: &Block| cx.index.blocks[block].length >= MIN_BLOCK_LENGTH && cx.offers(block, &Kinds::ALL);
    let mut blocks: Vec<Block> = cx.func().layout.blocks().filter(is_long).collect();
    blocks.retain(|&block| cx.settle(block));
    let mut graph = BlockGraph::default();
    for block in blocks {
        graph.build(cx.func(), &cx.flow, cx.target, &cx.lowering(), block);
        let terminator = graph.nodes.last().expect("a block ends in a terminator").inst;
        match plan(cx.func(), cx, &graph) {
            Ok(Some((order, gain))) => {
                _ = cx.rewrite(terminator, REORDER_BLOCK, gain, |func| apply(func, &graph, block, &order))
            }
            Ok(None) => {}
            Err(refusal) => cx.refuse(terminator, refusal),
        }
        commute::commute(cx, &graph, block);
    }
}

/// A better order and its gain, or `None` if the present one leaves nothing to gain.
fn plan(func: &Function, cx: &Editor, graph: &BlockGraph) -> Result<Option<(Vec<NodeId>, Cycles)>, Refusal> {
    let present: Vec<NodeId> = graph.node_ids().collect();
    let is_crowded = |class| {
        let limit = estimate::registers(cx.target, class) as usize;
        graph.regs.len() > limit && live_counts(graph, class).iter().any(|&live| live as usize > limit)
    };
    let has_calls = graph.nodes.iter().any(|node| node.is_call);
    let crowded = RegClass::ALL.into_iter().any(is_crowded);
    if !crowded && !has_calls && estimate::missed_folds(graph, &present) == 0 && !cx.options.stress {
        return Ok(None);
    }
    let mut estimator = Estimator::new(graph, cx.target);
    let before = estimator.estimate(&present);
    if before.spills == 0 && before.missed_folds == 0 && !cx.options.stress {
        return Ok(None);
    }

    let dependences = Dependences::compute(func, graph);
    let source = source_order(graph, &dependences, cx.source_insts);
    let candidates = [&source, &present].into_iter().map(|guide| {
        let order = schedule::schedule(graph, &dependences, guide);
        let cycles = estimator.estimate(&order).cycles;
        (order, before.cycles - cycles)
    });
    match candidates.reduce(|best, next| if next.1 > best.1 { next } else { best }) {
        Some((order, gain)) if gain > Cycles::ZERO || cx.options.stress => Ok(Some((order, gain))),
        _ if before.spills > 0 => Err(ORDER_IS_BEST),
        _ => Ok(None),
    }
}

/// The order in which the embedder wrote the instructions, which a programmer or a compiler chose with care.
/// An instruction that was made since goes right after its operands.
fn source_order(graph: &BlockGraph, dependences: &Dependences, source_insts: usize) -> Vec<NodeId> {
    let mut keys = vec![0; graph.nodes.len()];
    for id in graph.node_ids() {
        let written = Some(graph.node(id).inst.index()).filter(|&index| index < source_insts);
        let after = dependences.before(id).iter().map(|&earlier| keys[earlier as usize]);
        keys[id as usize] = after.chain(written).max().unwrap_or(0);
    }
    let mut order: Vec<NodeId> = graph.node_ids().collect();
    order.sort_by_key(|&id| keys[id as usize]);
    order
}

fn apply(func: &mut Function, graph: &BlockGraph, block: Block, order: &[NodeId]) {
    for node in &graph.nodes {
        func.layout.remove_inst(node.inst);
    }
    for &id in order {
        func.layout.append_inst(graph.node(id).inst, block);
    }
}
