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
//! every exit, failing check, refuelling and trapping store still happens in the original, in the same turn.
//!
//! Safe because: the limits bound those turns, no index wraps in them, and the new loop touches the bytes that they would.
//! Pays when: a group of elements takes far fewer instructions than its turns, and the loop is not known to be short.

mod accumulators;
mod bitmaps;
mod fields;
mod filters;
mod graph;
mod interleave;
mod lanes;
mod lift;
mod model;
mod narrow_steps;
mod overflow;
mod poll;
mod positions;
mod prefix;
mod recurrence;
pub(crate) mod refusals;
mod sandbox;
mod unroll;
mod vector_loop;
mod vectors;

use std::cell::LazyCell;

use cranelift_codegen::ir::{Function, Inst, Opcode};

use self::interleave::Interleaved;
use self::lanes::{Lanes, Liveness};
use self::lift::Turn;
use self::model::Counted;
use self::narrow_steps::{NARROW_LOADS, NarrowSteps};
use self::prefix::Prefix;
use self::recurrence::Purpose;
use self::refusals::{NO_VECTOR_FORM, SHORT_LOOP};
use self::unroll::Unrolled;
use self::vector_loop::VectorLoop;
use crate::analysis::index::Kinds;
use crate::analysis::linear::Term;
use crate::analysis::loop_path::{IRREGULAR_LOOP, LARGE_LOOP};
use crate::analysis::loops::InnerLoop;
use crate::analysis::{bits, pattern};
use crate::edit::{Accepted, Editor, Pass, Scope, dead_params, insts_since};
use crate::model::Cycles;
use crate::model::notes::Runs;
use crate::model::refusals::{COLD, DEBUGGED, NO_GAIN};
use crate::model::rules::{Refusal, Rewrite, Spoils, rewrites};

rewrites! {
    VECTORISE_LOOP: ControlFlow = "vectorise-loop", "a vector loop does most of this loop's turns";
    UNROLL_LOOP: ControlFlow = "unroll-loop", "an unrolled loop with a shorter chain does most of this loop's turns";
    INTERLEAVE_TURNS: ControlFlow = "interleave-turns", "gave a SIMD loop's turns their own accumulators, so that two can go at a time";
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

/// With fewer elements, the tests and the horizontal sum cost more than the vectors save.
const MIN_ELEMENTS: i64 = 12;

/// A vector instruction counts as this many scalar ones, since fewer ports take it and the loop must repay its tests.
const VECTOR_WEIGHT: f64 = 1.8;

/// What is left of that where two groups go together, or where most of the instructions are scalar ones.
const WIDE_SHARE: f64 = 0.6;

/// The instructions that a turn is taken to lose if it waits for a comparison of its data, in a `select` that it carries or
/// in a branch round a load. Where nothing predicts that branch it loses ten times as many.
const WAITING: f64 = 4.0;

/// A function may grow by this many instructions, and by this share of its own.
const BUDGET: f64 = 1200.0;
const BUDGET_SHARE: f64 = 0.125;
const GUARD_SIZE: f64 = 50.0;

/// With a profile, a loop needs this share of the program's work. Without, one of wasm must turn this often in a call.
const MIN_SHARE: f32 = 2e-4;
const MIN_FREQUENCY: f32 = 1.0;

/// Without loads and stores, which `memory.copy` and `memory.fill` become too.
const VECTOR_ARITHMETIC: Kinds = {
    use Opcode::*;
    Kinds::vectors(&[
        Iadd, Isub, Imul, Fadd, Fmul, Band, Bor, Bxor, Icmp, Smin, Smax, Umin, Umax, Shuffle, UwidenLow, SwidenLow,
    ])
};

enum Body {
    Vectors { turn: Box<Turn>, lanes: Lanes, unrolling: i64 },
    Unrolled(Unrolled),
    Interleaved(Interleaved),
}

struct Plan<'a> {
    counted: Counted<'a>,
    body: Body,
    /// Loops with fewer turns are left to the original.
    least: i64,
}

fn run(cx: &mut Editor) {
    let (func, frequencies) = (cx.func(), cx.frequencies());
    let all = cx.inner_loops();
    report_irregular(cx, &all);
    let mut loops = Vec::from_iter(all.iter());
    loops.sort_by(|a, b| frequencies.of(b.header).total_cmp(&frequencies.of(a.header)));
    let has_vectors = |block| cx.index.blocks[block].kinds.meets(&VECTOR_ARITHMETIC);
    let is_vectorised = loops.iter().any(|inner| inner.blocks.iter().copied().any(has_vectors));
    let mut budget = BUDGET + BUDGET_SHARE * cx.source_insts as f64;
    let live = LazyCell::new(|| dead_params::live_values(func));
    // All are planned first, since one loop's exit may be the next one's entry.
    let plans = loops.iter().filter_map(|inner| {
        plan(cx, inner, is_vectorised, &|value| live.contains(value), &mut budget).unwrap_or_else(|refusal| {
            cx.refuse(inner.latches[0], refusal);
            None
        })
    });
    let (plans, target, max_ways) = (Vec::from_iter(plans), cx.target, cx.options.max_width);
    let revision = cx.revision();
    for (accepted, Plan { counted, body, least }) in plans {
        let (turns, first_new) = (measured_turns(cx, counted.inner), cx.func().dfg.num_insts());
        let (checks, guards, latches) = cx.apply(accepted, |func| {
            let mut prefix = Prefix::begin(func, &counted, least);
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
            (checks, prefix.guards, prefix.latches)
        });
        cx.detours.insert(checks);
        if !matches!(body, Body::Unrolled(_)) {
            cx.long_loops.extend(cx.func().layout.inst_block(latches[0].0));
        }
        if matches!(&body, Body::Vectors { lanes, .. } if !lanes.stores.is_empty()) {
            cx.cannot_fault.extend(insts_since(cx.func(), first_new));
        }
        transfer_counts(cx, counted.inner, turns, &guards, &latches);
    }
    if cx.revision() != revision {
        cx.maintain(Spoils::ControlFlow, dead_params::remove);
    }
}

/// In a function that `is_vectorised`, some loop has vectors already.
fn plan<'a>(
    cx: &Editor,
    inner: &'a InnerLoop,
    is_vectorised: bool,
    is_live: &Liveness,
    budget: &mut f64,
) -> Result<Option<(Accepted, Plan<'a>)>, Refusal> {
    let (func, latch, is_priced) = (cx.func(), inner.latches[0], !cx.options.stress && cx.options.chaos == 0);
    let length: u32 = inner.blocks.iter().map(|&block| cx.index.blocks[block].length).sum();
    let share = cx.measured.share(cx.frequencies().of(inner.header) * length as f32);
    if func.dfg.values_labels.is_some() {
        return Err(DEBUGGED);
    } else if cx.is_cold(inner.header) || (is_priced && share.is_some_and(|share| share < MIN_SHARE)) {
        return Err(COLD);
    }
    // A wasm toolchain has vectorised what it could, and has made any long copy a `memory.copy`.
    let expects_leftovers = is_priced && cx.options.linear_memory && share.is_none();
    let may_take_steps =
        (cx.runs)("reductions") && inner.blocks.iter().any(|&block| cx.index.blocks[block].kinds.meets(&NARROW_LOADS));
    let is_leftover = expects_leftovers && (is_vectorised || cx.frequencies().of(inner.header) < MIN_FREQUENCY);
    let may_interleave = cx.can_pair_vectors()
        && func.dfg.block_params(inner.header).iter().any(|&param| func.dfg.value_type(param).is_vector());
    if is_leftover && !may_take_steps && !may_interleave {
        return Err(SHORT_LOOP);
    }
    let counted = Counted::of(cx, inner, is_live)?;
    // An unrolled loop does not copy such a check.
    let can_unroll = counted.checked_sums.iter().all(|&sum| func.dfg.insts[sum].opcode().can_trap())
        // Its clamps would cost a short loop a frame, and save a long one little.
        && (!is_priced || counted.streams.iter().all(|stream| stream.clamped_from.is_none()));
    let steps = (may_take_steps && can_unroll).then(|| NarrowSteps::of(func, &counted)).flatten();
    let (size, turns) = (
        counted.scalar_size(func).0,
        measured_turns(cx, inner).map_or(f64::MAX, |(turns, _)| turns.into()).min(most_turns(func, &counted)),
    );
    let mut accept = |plan: Plan<'a>, rewrite: Rewrite, gain: Cycles, growth: f64| {
        if is_priced && turns < 1.25 * plan.least as f64 {
            return Err(SHORT_LOOP);
        } else if growth + GUARD_SIZE > *budget {
            return Err(LARGE_LOOP);
        }
        *budget -= growth + GUARD_SIZE;
        Ok(cx.accept(latch, rewrite, gain).map(|accepted| (accepted, plan)))
    };
    if may_interleave
        && can_unroll
        && let Some(interleaved) = Interleaved::plan(cx, &counted)
    {
        sandbox::check_spans(cx, &counted, interleave::TURNS)?;
        let least = if is_priced { interleave::MIN_TURNS } else { interleave::TURNS };
        let plan = Plan { counted, body: Body::Interleaved(interleaved), least };
        return accept(
            plan,
            INTERLEAVE_TURNS,
            size / 2.0 * cx.target.cpu.issue_slot(),
            size * interleave::TURNS as f64,
        );
    } else if is_leftover && steps.is_none() {
        return Err(NO_VECTOR_FORM);
    }
    let mut turn = Turn::of(cx, &counted);
    if turn.next.is_empty() && turn.stores.is_empty() {
        return Ok(None);
    }
    let only_moves = turn.next.is_empty() && turn.stores.iter().all(|store| turn.graph[store.1].operands.is_empty());
    if expects_leftovers && only_moves {
        return Err(SHORT_LOOP);
    }
    let vectors =
        if cx.target.has_wide_lanes() { Lanes::plan(cx, &counted, &mut turn, is_live) } else { Err(NO_VECTOR_FORM) };
    let vectors = vectors.and_then(|lanes| {
        let it = VectorLoop { target: cx.target, counted: &counted, graph: &turn.graph, lanes: &lanes };
        let (cost, least) =
            (it.cost(func).max(1.0), lanes.turns().max(if is_priced { MIN_ELEMENTS / lanes.elements } else { 1 }));
        let mut unrolling = it.unrolling(cost);
        while unrolling > 1 && turns < (2 * unrolling * lanes.turns()) as f64 {
            unrolling /= 2;
        }
        sandbox::check_spans(cx, &counted, unrolling * lanes.turns())?;
        let sharing = if lanes.together > 1 || !turn.filtered.is_empty() { WIDE_SHARE } else { 1.0 };
        let has_position = lanes.reductions.iter().any(|it| matches!(it.purpose, Purpose::Position(_)));
        let waits = !turn.filtered.is_empty() || (has_position && !counted.path.has_choices);
        let size = if waits { size + WAITING } else { size };
        let saved = size - VECTOR_WEIGHT * sharing * cost * it.groups() as f64 / lanes.turns() as f64;
        let growth = cost * (it.groups() * (unrolling / lanes.together + 1)) as f64;
        if saved > 0.0 || !is_priced {
            Ok((lanes, unrolling, least, saved * cx.target.cpu.issue_slot(), growth))
        } else {
            Err(NO_GAIN)
        }
    });
    let (rewrite, body, least, gain, growth) = match vectors {
        Ok((lanes, unrolling, least, gain, growth)) => {
            (VECTORISE_LOOP, Body::Vectors { turn: Box::new(turn), lanes, unrolling }, least, gain, growth)
        }
        // Partial sums would overflow at other times.
        Err(refusal) if turn.checked_sums.iter().any(|&(sum, _)| turn.graph[sum].carried != 0) => return Err(refusal),
        Err(refusal) => {
            let of_steps = steps.map(|steps| Unrolled::of_steps(steps, &turn));
            let unrolled =
                of_steps.or_else(|| Unrolled::plan(cx, &counted, &mut turn)).filter(|_| can_unroll).ok_or(refusal)?;
            sandbox::check_spans(cx, &counted, unrolled.factor())?;
            let gain =
                Some(unrolled.gain(cx, &counted)).filter(|&gain| gain > Cycles::ZERO || !is_priced).ok_or(refusal)?;
            let (factor, least) = (unrolled.factor(), if is_priced { unrolled.least() } else { unrolled.factor() });
            if steps.is_none() {
                cx.refuse(latch, refusal);
            }
            (steps.map_or(UNROLL_LOOP, |_| UNROLL_STEPS), Body::Unrolled(unrolled), least, gain, size * factor as f64)
        }
    };
    accept(Plan { counted, body, least }, rewrite, gain, growth)
}

/// A bound on the turns, from constants and known bits. That of the remainder of an unrolled loop is small.
fn most_turns(func: &Function, counted: &Counted) -> f64 {
    let (dfg, inner) = (&func.dfg, counted.inner);
    let entry = pattern::edges(dfg, inner.entry).iter().find(|edge| edge.block(&dfg.value_lists) == inner.header);
    let start = |value| {
        let position = dfg.block_params(inner.header).iter().position(|&param| param == value);
        position
            .zip(entry)
            .and_then(|(position, edge)| edge.args(&dfg.value_lists).nth(position)?.as_value())
            .unwrap_or(value)
    };
    let bounds = counted.limits.iter().filter_map(|limit| {
        let (distance, step) = limit.distance.as_ref()?;
        let most = distance.terms.iter().try_fold(distance.constant as f64, |most, &(term, times)| {
            let Term::Value(value) = term else { return None };
            let unknown = || (times > 0).then(|| 2f64.powi(bits::width(dfg, start(value)) as i32) - 1.0);
            Some(most + times as f64 * pattern::signed(dfg, start(value)).map(|known| known as f64).or_else(unknown)?)
        });
        most.filter(|&most| most >= 0.0).map(|most| most / *step as f64)
    });
    bounds.fold(f64::MAX, f64::min)
}

/// The turns for each entry that a profile gives, and the entries.
fn measured_turns(cx: &Editor, inner: &InnerLoop) -> Option<(f32, f32)> {
    let (frequencies, before) = (cx.frequencies(), cx.func().layout.inst_block(inner.entry)?);
    inner.blocks.iter().find_map(|&block| cx.measured.frequency(cx.func().layout.last_inst(block)?))?;
    let likelihood: f32 =
        frequencies.edges(before).iter().filter(|edge| edge.0 == inner.header).map(|edge| edge.1).sum();
    let entries = (frequencies.of(before) * likelihood).max(f32::MIN_POSITIVE);
    Some((frequencies.of(inner.header) / entries, entries * cx.measured.calls?))
}

/// Transfers the original loop's profile counts to the new loop.
fn transfer_counts(
    cx: &mut Editor,
    inner: &InnerLoop,
    turns: Option<(f32, f32)>,
    guards: &[Inst],
    latches: &[(Inst, i64)],
) {
    const PASSES: [f32; 2] = [64.0, 1.0];
    for &guard in guards {
        let odds = Runs { total: None, ..Runs::of(cx.func(), guard, PASSES) };
        cx.measured.insts.insert(guard, odds);
    }
    let Some((mut left, entries)) = turns else { return };
    let all = left;
    for &(latch, each) in latches {
        let runs = Runs::of(cx.func(), latch, [entries * left / each as f32, entries]);
        cx.measured.insts.insert(latch, runs);
        left = left.min(each as f32 / 2.0);
    }
    for branch in Vec::from_iter(inner.blocks.iter().filter_map(|&block| cx.func().layout.last_inst(block))) {
        let total = cx.measured.insts.get_mut(&branch).and_then(|runs| runs.total.as_mut());
        if let Some(total) = total {
            *total *= left / all;
        }
    }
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
