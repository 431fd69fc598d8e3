//! Rebalances accumulation chains, after LLVM's machine combiner.
//!
//! ```text
//! v5 = imul v0, v1      v5 = imul v0, v1
//! v6 = imul v5, v2      v6 = imul v2, v3
//! v7 = imul v6, v3      v7 = imul v5, v6
//! ```
//!
//! A chain is a tree of one associative operation whose inner results have no other user. Its terms are dealt to
//! parallel accumulators by when each is ready, and what a loop carries round is added last.
//!
//! Safe because: the operations are associative and commutative, subtraction is tracked as a sign, each term is used
//! exactly once, and only the root's value is kept. Floats need `fast-math`.
//! Pays when: the root is ready sooner and the accumulators fit in free registers, or fewer terms wait in spill slots.

mod emit;
mod fused;
mod registers;
mod shape;
mod timeline;

use self::registers::Registers;
use self::shape::{Pricing, Shape};
use self::timeline::Timeline;
use crate::analysis::block_graph::BlockGraph;
use crate::analysis::chain::{self, Links};
use crate::edit::{Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::refusals::{FUSED, NO_GAIN, STRICT_FLOAT, WOULD_SPILL};
use crate::model::rules::{Refusal, rewrites};
use outrigger_ir::refusals;

/// Smaller gains are within the model's error, and any change disturbs register allocation.
const MIN_GAIN: Cycles = Cycles(0.4);

struct Plan {
    shape: Shape,
    gain: Cycles,
}

rewrites! {
    SPLIT_CHAIN: Block = "split-chain", "split a chain into parallel accumulators";
    REORDER_CHAIN: Block = "reorder-chain", "took a chain's terms in a better order";
}

refusals! {
    SHORT_CHAIN = "short-chain", "the chain is shallower than `min-depth`";
}

pub(crate) const PASS: Pass =
    Pass { name: "chains", word: "chains", scope: Scope::HotBlocks, needs: chain::LINKS, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    let links = find_links(cx);
    if !links.has_chains() {
        return;
    }
    let (flow, lowering) = (cx.flow.clone(), cx.lowering());
    let (mut timeline, mut graph) = (Timeline::new(cx.func()), BlockGraph::default());
    for &block in flow.domtree.cfg_rpo() {
        let func = cx.func();
        timeline.enter(func, cx, block);
        if !links.has_chains_in(block) {
            for inst in func.layout.block_insts(block) {
                timeline.advance(func, cx, &lowering, inst);
            }
            continue;
        }
        graph.build(func, &flow, cx.target, &lowering, block);
        let mut registers = Registers::new(&graph, cx.target);
        for node in &graph.nodes {
            let func = cx.func();
            timeline.advance(func, cx, &lowering, node.inst);
            let Some(chain) = links.chain_at(func, node.inst) else { continue };
            let terms = shape::terms(func, cx, &chain, &graph, &lowering, &timeline);
            let pricing = Pricing::new(cx, &chain, &terms, &graph, &timeline);
            let present = pricing.present();
            match plan(cx, &pricing, &present, &registers) {
                Ok(Plan { shape, gain }) => {
                    cx.rewrite(chain.root, if shape.lanes > 1 { SPLIT_CHAIN } else { REORDER_CHAIN }, gain, |func| {
                        registers.update(&chain, &terms, &present, &shape);
                        timeline.set_ready(func.dfg.first_result(chain.root), shape.ready);
                        emit::emit(func, &graph, &chain, &shape);
                    });
                }
                Err(refusal) => cx.refuse(chain.root, refusal),
            }
        }
    }
}

fn find_links(cx: &Editor) -> Links {
    let (func, dfg, uses) = (cx.func(), &cx.func().dfg, cx.uses());
    let mut addresses = None;
    Links::find(func, &uses, &cx.candidates(&chain::LINKS), |user, link| {
        if chain::is_float(dfg, user) && !cx.options.fast_math {
            // One remark for the chain, at its root.
            let next = uses.sole_user(dfg.first_result(user));
            if next.is_none_or(|next| chain::family(dfg, next) != chain::family(dfg, user)) {
                cx.refuse(user, STRICT_FLOAT);
            }
            return false;
        }
        let addresses = addresses.get_or_insert_with(|| fused::addresses(func));
        let is_fused = [user, link].iter().any(|&inst| fused::is_fused(func, cx.target, &uses, addresses, inst));
        if is_fused {
            cx.refuse(user, FUSED);
        }
        !is_fused
    })
}

fn plan(cx: &Editor, pricing: &Pricing, present: &Shape, registers: &Registers) -> Result<Plan, Refusal> {
    let Pricing { chain, terms, .. } = *pricing;
    if chain.depth < cx.options.min_depth {
        return Err(SHORT_CHAIN);
    }
    let is_crowded = registers.is_crowded(chain, terms, present);
    let mut best: Option<Plan> = None;
    let mut refusal = NO_GAIN;
    for shape in pricing.candidates(cx.options.max_width) {
        let to_beat = best.as_ref().map_or(Cycles::ZERO, |best| best.gain) + MIN_GAIN;
        let speed_gain = present.cost - shape.cost;
        if cx.options.stress {
            // The chain's length picks among the shapes, so that tests meet them all.
            if best.is_none() || shape.lanes as usize <= chain.terms.len() % 9 {
                best = Some(Plan { shape, gain: speed_gain });
            }
        } else if speed_gain > to_beat || is_crowded {
            match registers.relief(chain, terms, present, &shape) {
                Some(relief) if speed_gain + relief > to_beat => best = Some(Plan { shape, gain: speed_gain + relief }),
                None if speed_gain > to_beat => refusal = WOULD_SPILL,
                _ => {}
            }
        }
    }
    best.ok_or(refusal)
}
