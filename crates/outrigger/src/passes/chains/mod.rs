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

use cranelift_codegen::ir::Function;

use self::registers::Registers;
use self::shape::{Pricing, Shape};
use self::timeline::Timeline;
use crate::analysis::block_graph::BlockGraph;
use crate::analysis::chain::{self, Links};
use crate::analysis::uses::Uses;
use crate::cost::Cycles;
use crate::pipeline::Cx;
use crate::report::{Refusal, Rewrite};

/// Smaller gains are within the model's error, and any change disturbs register allocation.
const MIN_GAIN: Cycles = 0.4;

struct Plan {
    shape: Shape,
    gain: Cycles,
}

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let links = find_links(func, cx);
    if !links.has_chains() {
        return;
    }
    let mut lowering = cx.take_lowering(func);
    let mut changed = Vec::new();
    let mut timeline = Timeline::new(func);
    let mut graph = BlockGraph::default();
    for &block in cx.domtree.cfg_rpo() {
        timeline.enter(func, cx, block);
        if !links.has_chains_in(block) {
            func.layout.block_insts(block).for_each(|inst| timeline.advance(func, cx, &lowering, inst));
            continue;
        }
        graph.build(func, cx, &lowering, block);
        let mut registers = Registers::new(&graph, cx.target);
        for node in &graph.nodes {
            timeline.advance(func, cx, &lowering, node.inst);
            let Some(chain) = links.chain_at(func, node.inst) else { continue };
            let terms = shape::terms(func, cx, &chain, &graph, &lowering, &timeline);
            let pricing = Pricing::new(cx, &chain, &terms, &graph, &timeline);
            let present = pricing.present();
            match plan(cx, &pricing, &present, &registers) {
                Ok(Plan { shape, gain }) => {
                    let rewrite = if shape.lanes > 1 { Rewrite::SplitChain } else { Rewrite::ReorderChain };
                    if cx.accept(func, chain.root, rewrite, gain) {
                        registers.update(&chain, &terms, &present, &shape);
                        timeline.set_ready(func.dfg.first_result(chain.root), shape.ready);
                        emit::emit(func, &graph, &chain, &shape);
                        changed.push(block);
                    }
                }
                Err(refusal) => cx.refuse(func, chain.root, refusal),
            }
        }
    }
    changed.dedup();
    cx.tidy(func);
    for block in changed {
        lowering.refresh(func, cx.target, block);
        cx.ordered.remove(block);
    }
    cx.lowering = Some(lowering);
}

fn find_links(func: &Function, cx: &mut Cx) -> Links {
    let (dfg, uses) = (&func.dfg, Uses::compute(func));
    let mut addresses = None;
    Links::find(func, &uses, |user, link| {
        if chain::is_float(dfg, user) && !cx.spec.fast_math {
            // One remark for the chain, at its root.
            let next = uses.sole_user(dfg.first_result(user));
            if next.is_none_or(|next| chain::family(dfg, next) != chain::family(dfg, user)) {
                cx.refuse(func, user, Refusal::StrictFloat);
            }
            return false;
        }
        let addresses = addresses.get_or_insert_with(|| fused::addresses(func));
        let is_fused = [user, link].iter().any(|&inst| fused::is_fused(func, cx.target, &uses, addresses, inst));
        if is_fused {
            cx.refuse(func, user, Refusal::Fused);
        }
        !is_fused
    })
}

fn plan(cx: &Cx, pricing: &Pricing, present: &Shape, registers: &Registers) -> Result<Plan, Refusal> {
    let Pricing { chain, terms, .. } = *pricing;
    if chain.depth < cx.spec.min_depth {
        return Err(Refusal::ShortChain);
    }
    let is_crowded = registers.is_crowded(chain, terms, present);
    let mut best: Option<Plan> = None;
    let mut refusal = Refusal::NoGain;
    for shape in pricing.candidates(cx.spec.max_width) {
        let to_beat = best.as_ref().map_or(0.0, |best| best.gain) + MIN_GAIN;
        let speed_gain = present.cost - shape.cost;
        if cx.spec.stress {
            // The chain's length picks among the shapes, so that tests meet them all.
            if best.is_none() || shape.lanes as usize <= chain.terms.len() % 9 {
                best = Some(Plan { shape, gain: speed_gain });
            }
        } else if speed_gain > to_beat || is_crowded {
            match registers.relief(chain, terms, present, &shape) {
                Some(relief) if speed_gain + relief > to_beat => best = Some(Plan { shape, gain: speed_gain + relief }),
                None if speed_gain > to_beat => refusal = Refusal::WouldSpill,
                _ => {}
            }
        }
    }
    best.ok_or(refusal)
}
