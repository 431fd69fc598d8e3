//! Vectorises counted loops, and unrolls those that cannot be when that shortens the chain they carry.
//!
//! ```text
//!                                  turns = (n - i) & -16
//!                                  for turns / 16:  v = v + widen(load.i8x16 a + i); i += 16
//!                                  s += sum of v's lanes
//! while i < n: s += a[i++]         while i < n: s += a[i++]
//! ```
//!
//! The original loop is never changed. A new one ahead of it takes over only turns that are sure to go the usual way, so
//! every early exit, failing check, refuelling and trapping store still happens in the original, in the same turn.
//!
//! Safe because: the limits bound those turns, no index wraps in them, and the new loop touches the bytes that they would.
//! Pays when: a group of elements takes far fewer instructions than its turns, and the loop is not known to be short.

mod accesses;
mod accumulators;
mod bit_operations;
mod bitmaps;
mod carried;
mod cells;
mod choices;
mod compared_floats;
mod costs;
mod counts;
mod delays;
mod divisions;
mod fields;
mod filters;
mod graph;
mod interleave;
mod lanes;
mod lanewise;
mod last_turn;
mod lift;
mod long_lanes;
mod model;
mod narrow_steps;
mod operations;
mod overflow;
mod overlaps;
mod plan;
mod poll;
mod positions;
mod prefix;
mod products;
mod recurrence;
pub(crate) mod refusals;
mod resizing;
mod sandbox;
mod scalars;
mod selects;
mod shapes;
pub(crate) mod straight;
mod unroll;
mod vector_loop;
mod vectors;

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, Opcode};

use self::counts::{expect_entry, guess_counts, measured_turns, transfer_counts};
use self::last_turn::NewlyRead;
use self::plan::{Body, Plan, Planner};
use self::prefix::Prefix;
use self::vector_loop::VectorLoop;
use crate::analysis::index::Kinds;
use crate::analysis::loop_path::IRREGULAR_LOOP;
use crate::analysis::loops::InnerLoop;
use crate::edit::{Editor, Pass, Scope, dead_params, insts_since};
use crate::model::rules::{Spoils, rewrites};

rewrites! {
    VECTORISE_LOOP: ControlFlow = "vectorise-loop", "a vector loop does most of this loop's turns";
    UNROLL_LOOP: ControlFlow = "unroll-loop", "an unrolled loop with a shorter chain does most of this loop's turns";
    INTERLEAVE_TURNS: ControlFlow = "interleave-turns", "gave a SIMD loop's turns their own accumulators, so that two can go at a time";
    LIFT_CHECKS: ControlFlow = "lift-checks", "a copy of one block, with no branch for fuel or epochs, does most of this SIMD loop's turns";
    UNROLL_STEPS: ControlFlow = "unroll-steps", "unrolled a loop that takes four bytes a step, so that its steps can join";
}

pub(crate) const PASS: Pass = Pass {
    name: "vectorise",
    word: "vectorise",
    scope: Scope::UsedFunction,
    needs: Kinds::any(&[Opcode::Brif]),
    run,
    rewrites: REWRITES,
};

/// Without loads and stores, which `memory.copy` and `memory.fill` become too.
const VECTOR_ARITHMETIC: Kinds = {
    use Opcode::*;
    Kinds::vectors(&[
        Iadd, Isub, Imul, Fadd, Fmul, Band, Bor, Bxor, Icmp, Smin, Smax, Umin, Umax, Shuffle, UwidenLow, SwidenLow,
    ])
};

fn run(cx: &mut Editor) {
    let frequencies = cx.frequencies();
    let all = cx.inner_loops();
    report_irregular(cx, &all);
    let mut loops = Vec::from_iter(all.iter());
    loops.sort_by(|a, b| frequencies.of(b.header).total_cmp(&frequencies.of(a.header)));
    let has_vectors = |block| cx.index.blocks[block].kinds.meets(&VECTOR_ARITHMETIC);
    let is_vectorised = loops.iter().any(|inner| inner.blocks.iter().copied().any(has_vectors));
    let mut planner = Planner::new(cx, is_vectorised);
    // All are planned first, since one loop's exit may be the next one's entry.
    let mut plans = Vec::new();
    for inner in loops {
        match planner.plan(inner) {
            Ok(plan) => plans.extend(plan),
            Err(refusal) => cx.refuse(inner.latches[0], refusal),
        }
    }
    if plans.is_empty() {
        return;
    }
    let (target, max_ways, mut exits) = (cx.target, cx.options.max_width, Vec::new());
    // A loop's new code may read what an earlier loop's result was computed from, so that loop must know of it first.
    let positions: HashMap<Block, usize> = cx.flow.domtree.cfg_postorder().iter().copied().zip(0..).collect();
    plans.sort_by_key(|(_, plan)| positions[&plan.counted.inner.header]);
    let mut newly_read = NewlyRead::new();
    for (accepted, Plan { counted, body, last_turn, least }) in plans {
        let last_turn = last_turn.filter(|last_turn| last_turn.knows_all(&newly_read, &counted));
        let (turns, first_new) = (measured_turns(cx, counted.inner), cx.func().dfg.num_insts());
        let (checks, length_test, guards, latches, exit) = cx.apply(accepted, |func| {
            let mut prefix = Prefix::begin(func, &counted, last_turn.as_ref(), least);
            let checks = prefix.block;
            match &body {
                Body::Vectors { turn, lanes, unrolling } => {
                    VectorLoop { target, counted: &counted, graph: &turn.graph, lanes }.apply(
                        &mut prefix,
                        *unrolling,
                        max_ways,
                    )
                }
                Body::Unrolled(unrolled) => unrolled.apply(&mut prefix, &counted),
                Body::Interleaved(interleaved) => interleaved.apply(&mut prefix, &counted),
            }
            (checks, prefix.length_test, prefix.guards, prefix.latches, prefix.exit)
        });
        last_turn::note_reads(cx, first_new, &mut newly_read);
        exits.extend(last_turn.zip(exit));
        cx.detours.insert(checks);
        let main_loop = cx.func().layout.inst_block(latches[0].0);
        if !matches!(&body, Body::Unrolled(unrolled) if unrolled.factor() > 1) {
            cx.long_loops.extend(main_loop);
        }
        if matches!(&body, Body::Vectors { lanes, unrolling, .. } if lanes.has_twins(*unrolling)) {
            let blocks = Vec::from_iter(main_loop.into_iter().flat_map(|body| cx.func().block_successors(body)));
            cx.twinned.extend(blocks);
        }
        if matches!(&body, Body::Vectors { lanes, .. } if !lanes.stores.is_empty()) {
            cx.cannot_fault.extend(insts_since(cx.func(), first_new));
        }
        transfer_counts(cx, counted.inner, turns, &guards, &latches);
        if turns.is_none() {
            expect_entry(cx, counted.inner);
            guess_counts(cx, &counted, length_test, &latches);
        }
    }
    if !exits.is_empty() {
        cx.maintain(Spoils::ControlFlow, |func| last_turn::join_exits(func, &exits));
    }
    cx.maintain(Spoils::ControlFlow, dead_params::remove);
}

/// The innermost loops that are not even candidates.
fn report_irregular(cx: &Editor, candidates: &[InnerLoop]) {
    let mut wants_remarks = false;
    cx.with_remarks(|_| wants_remarks = true);
    if wants_remarks {
        let loops = &cx.flow.loops;
        let others: std::collections::HashSet<_> = loops
            .loops()
            .filter_map(|each| loops.loop_parent(each))
            .chain(candidates.iter().map(|inner| inner.id))
            .collect();
        let branches = loops
            .loops()
            .filter(|each| !others.contains(each))
            .filter_map(|each| cx.func().layout.last_inst(loops.loop_header(each)));
        for branch in branches {
            cx.refuse(branch, IRREGULAR_LOOP);
        }
    }
}
