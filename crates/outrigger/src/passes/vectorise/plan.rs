//! Chooses the new loop for a counted loop, if any pays: vectors, interleaved turns, or an unrolled or a plain copy.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Opcode, Value};

use super::counts::measured_turns;
use super::interleave::{self, Interleaved};
use super::lanes::Lanes;
use super::last_turn::{self, LastTurn, Readers};
use super::lift::Turn;
use super::model::Counted;
use super::narrow_steps::{NARROW_LOADS, NarrowSteps};
use super::recurrence::Purpose;
use super::refusals::{NO_VECTOR_FORM, SHORT_LOOP};
use super::unroll::Unrolled;
use super::vector_loop::VectorLoop;
use super::{INTERLEAVE_TURNS, LIFT_CHECKS, UNROLL_LOOP, UNROLL_STEPS, VECTORISE_LOOP, sandbox};
use crate::analysis::linear::Term;
use crate::analysis::loop_path::LARGE_LOOP;
use crate::analysis::loops::InnerLoop;
use crate::analysis::{bits, pattern};
use crate::edit::{Accepted, Editor, dead_params};
use crate::model::Cycles;
use crate::model::refusals::{COLD, DEBUGGED, NO_GAIN};
use crate::model::rules::{Refusal, Rewrite};

/// With fewer elements, the tests and the horizontal sum cost more than the vectors save.
const MIN_ELEMENTS: i64 = 12;

/// The instructions that run before a vector loop and after it. One that saves little in a turn needs more turns for
/// them, up to a cap.
const SETUP_SIZE: f64 = 40.0;
const MAX_LEAST_TURNS: f64 = 64.0;

/// A vector instruction counts as this many scalar ones, since fewer ports take it and the loop must repay its tests.
const VECTOR_WEIGHT: f64 = 1.8;

/// What is left of that where two groups go together, or where most of the instructions are scalar ones.
const WIDE_SHARE: f64 = 0.6;

/// The instructions that a turn is taken to lose if it waits for a comparison of its data, in a `select` that it carries or
/// in a branch round a load. Where nothing predicts that branch it loses ten times as many.
const WAITING: f64 = 4.0;

/// With a profile, a loop needs this share of the program's work. Without, one of wasm must turn this often in a call.
const MIN_SHARE: f32 = 2e-4;
const MIN_FREQUENCY: f32 = 1.0;

/// A function may grow by this many instructions, and by this share of its own.
const BUDGET: f64 = 1200.0;
const BUDGET_SHARE: f64 = 0.125;

/// The instructions of the tests ahead of a new loop.
const GUARD_SIZE: f64 = 50.0;

/// A loop whose count is not constant must be expected to have this many times the fewest turns that pay.
const MARGIN: f64 = 1.25;

pub(super) enum Body {
    Vectors { turn: Box<Turn>, lanes: Box<Lanes>, unrolling: i64 },
    Unrolled(Unrolled),
    Interleaved(Interleaved),
}

pub(super) struct Plan<'a> {
    pub counted: Counted<'a>,
    pub body: Body,
    pub last_turn: Option<LastTurn>,
    /// Loops with fewer turns are left to the original.
    pub least: i64,
}

struct Choice {
    rewrite: Rewrite,
    body: Body,
    least: i64,
    /// For each turn of the original.
    gain: Cycles,
    /// In instructions.
    growth: f64,
}

pub(super) struct Planner<'a, 'func> {
    cx: &'a Editor<'func>,
    /// Whether some loop of the function has vectors already.
    is_vectorised: bool,
    /// These take a walk of the function, and few loops need them.
    live: OnceCell<EntitySet<Value>>,
    readers: OnceCell<Readers>,
    /// The instructions that the function may still grow by.
    budget: f64,
}

impl<'a, 'func> Planner<'a, 'func> {
    pub(super) fn new(cx: &'a Editor<'func>, is_vectorised: bool) -> Self {
        let budget = BUDGET + BUDGET_SHARE * cx.source_insts as f64;
        Self { cx, is_vectorised, live: OnceCell::new(), readers: OnceCell::new(), budget }
    }

    fn is_live(&self, value: Value) -> bool {
        self.live.get_or_init(|| dead_params::live_values(self.cx.func())).contains(value)
    }

    pub(super) fn plan<'l>(&mut self, inner: &'l InnerLoop) -> Result<Option<(Accepted, Plan<'l>)>, Refusal> {
        let (cx, func, is_priced) = (self.cx, self.cx.func(), self.cx.is_priced());
        let length: u32 = inner.blocks.iter().map(|&block| cx.index.blocks[block].length).sum();
        let share = cx.measured.share(cx.frequencies().of(inner.header) * length as f32);
        if func.dfg.values_labels.is_some() {
            return Err(DEBUGGED);
        } else if cx.is_cold(inner.header) || (is_priced && share.is_some_and(|share| share < MIN_SHARE)) {
            return Err(COLD);
        }
        // A wasm toolchain has vectorised what it could, and has made any long copy a `memory.copy`.
        let expects_leftovers = is_priced && cx.options.linear_memory && share.is_none();
        let is_leftover =
            expects_leftovers && (self.is_vectorised || cx.frequencies().of(inner.header) < MIN_FREQUENCY);
        let may_take_steps = (cx.runs)("reductions")
            && inner.blocks.iter().any(|&block| cx.index.blocks[block].kinds.meets(&NARROW_LOADS));
        let may_pair = cx.can_pair_vectors()
            && func.dfg.block_params(inner.header).iter().any(|&param| func.dfg.value_type(param).is_vector());
        if is_leftover && !may_take_steps && !may_pair {
            return Err(SHORT_LOOP);
        }

        let counted = Counted::of(cx, inner, &|value| self.is_live(value))?;
        let can_copy = self.can_copy(&counted);
        let steps = (may_take_steps && can_copy).then(|| NarrowSteps::of(func, &counted)).flatten();
        let bound = most_turns(func, &counted);
        let turns = measured_turns(cx, inner).map_or(f64::MAX, |(turns, _)| turns.into()).min(bound.turns + 1.0);
        let simd = if may_pair && can_copy { self.for_pairing(&counted, steps.is_some())? } else { None };
        let choice = match simd {
            Some(choice) => choice,
            None if is_leftover && steps.is_none() => return Err(NO_VECTOR_FORM),
            None => {
                let turn = Turn::of(cx, &counted);
                let carries_nothing = turn.next.is_empty() && turn.cell.is_none();
                if carries_nothing && turn.stores.is_empty() {
                    return Ok(None);
                }
                let only_moves =
                    carries_nothing && turn.stores.iter().all(|store| turn.graph[store.1].operands.is_empty());
                if expects_leftovers && only_moves {
                    return Err(SHORT_LOOP);
                }
                self.vectors_or_unrolled(&counted, turn, steps, turns)?
            }
        };

        let Choice { rewrite, body, least, gain, growth } = choice;
        if growth + GUARD_SIZE > self.budget {
            return Err(LARGE_LOOP);
        }
        let last_turn = self.last_turn(&counted, &body);
        let margin = if last_turn.is_some() && bound.is_exact { 1.0 } else { MARGIN };
        if is_priced && turns < margin * least as f64 {
            return Err(SHORT_LOOP);
        }
        self.budget -= growth + GUARD_SIZE;
        Ok(cx
            .accept(inner.latches[0], rewrite, gain)
            .map(|accepted| (accepted, Plan { counted, body, last_turn, least })))
    }

    /// Whether a new loop may be made of copies of the turn's instructions.
    fn can_copy(&self, counted: &Counted) -> bool {
        // A branch on a sum's overflow is not copied.
        let has_only_traps = counted.checked_sums.iter().all(|&sum| self.cx.func().dfg.insts[sum].opcode().can_trap());
        // Clamps would cost a short loop a frame, and save a long one little.
        has_only_traps && (!self.cx.is_priced() || counted.streams.iter().all(|stream| stream.clamped_from.is_none()))
    }

    /// A loop that was written with SIMD, in a form that `revectorise` can widen.
    fn for_pairing(&self, counted: &Counted, takes_steps: bool) -> Result<Option<Choice>, Refusal> {
        let (cx, size) = (self.cx, counted.scalar_size(self.cx.func()).0);
        let (rewrite, body, factor) = if let Some(interleaved) = Interleaved::plan(cx, counted) {
            (INTERLEAVE_TURNS, Body::Interleaved(interleaved), interleave::TURNS)
        } else if let Some(copy) = Unrolled::as_one_block(cx.func(), counted).filter(|_| !takes_steps) {
            (LIFT_CHECKS, Body::Unrolled(copy), 1)
        } else {
            return Ok(None);
        };
        sandbox::check_spans(cx, counted, factor)?;
        let least = if self.cx.is_priced() { interleave::MIN_TURNS } else { factor };
        let gain = size / 2.0 * cx.target.cpu.issue_slot();
        // One copy of each loop at most doubles a function, so only further ones are charged.
        Ok(Some(Choice { rewrite, body, least, gain, growth: size * (factor - 1) as f64 }))
    }

    fn vectors_or_unrolled(
        &self,
        counted: &Counted,
        mut turn: Turn,
        steps: Option<NarrowSteps>,
        turns: f64,
    ) -> Result<Choice, Refusal> {
        let cx = self.cx;
        let lanes = match cx.target.has_wide_lanes() {
            true => Lanes::plan(cx, counted, &mut turn, &|value| self.is_live(value)),
            false => Err(NO_VECTOR_FORM),
        };
        let refusal = match lanes.and_then(|lanes| Ok((self.price_vectors(counted, &turn, &lanes, turns)?, lanes))) {
            Ok(((unrolling, gain, growth), lanes)) => {
                let repaying = (SETUP_SIZE * cx.target.cpu.issue_slot().0 / gain.0).min(MAX_LEAST_TURNS) as i64;
                let least =
                    lanes.turns().max(if cx.is_priced() { repaying.max(MIN_ELEMENTS / lanes.elements) } else { 1 });
                let body = Body::Vectors { turn: Box::new(turn), lanes: Box::new(lanes), unrolling };
                return Ok(Choice { rewrite: VECTORISE_LOOP, body, least, gain, growth });
            }
            Err(refusal) => refusal,
        };
        // Partial sums would overflow at other times.
        if !self.can_copy(counted) || turn.checked_sums.iter().any(|&(sum, _)| turn.graph[sum].carried != 0) {
            return Err(refusal);
        }
        let (rewrite, unrolled) = match steps {
            Some(steps) => (UNROLL_STEPS, Unrolled::of_steps(steps, &turn)),
            None => (UNROLL_LOOP, Unrolled::plan(cx, counted, &mut turn).ok_or(refusal)?),
        };
        sandbox::check_spans(cx, counted, unrolled.factor())?;
        let gain = unrolled.gain(cx, counted);
        if self.cx.is_priced() && gain <= Cycles::ZERO {
            return Err(refusal);
        } else if steps.is_none() {
            cx.refuse(counted.inner.latches[0], refusal);
        }
        let least = if self.cx.is_priced() { unrolled.least() } else { unrolled.factor() };
        let growth = counted.scalar_size(cx.func()).0 * unrolled.factor() as f64;
        Ok(Choice { rewrite, body: Body::Unrolled(unrolled), least, gain, growth })
    }

    /// How often to unroll the vector loop, its gain and its size.
    fn price_vectors(
        &self,
        counted: &Counted,
        turn: &Turn,
        lanes: &Lanes,
        turns: f64,
    ) -> Result<(i64, Cycles, f64), Refusal> {
        let (cx, func) = (self.cx, self.cx.func());
        let vector_loop = VectorLoop { target: cx.target, counted, graph: &turn.graph, lanes };
        let cost = vector_loop.cost(func);
        let (mut unrolling, cost) = (vector_loop.unrolling(cost), cost.machine_instructions);
        while unrolling > 1 && turns < (2 * unrolling * lanes.turns()) as f64 {
            unrolling /= 2;
        }
        sandbox::check_spans(cx, counted, unrolling * lanes.turns())?;
        let sharing = if lanes.together > 1 || !turn.filtered.is_empty() { WIDE_SHARE } else { 1.0 };
        let has_position = lanes.reductions.iter().any(|it| matches!(it.purpose, Purpose::Position(_)));
        let waits = !turn.filtered.is_empty() || (has_position && !counted.path.has_choices);
        let size = counted.scalar_size(func).0 + if waits { WAITING } else { 0.0 };
        let saved = size - VECTOR_WEIGHT * sharing * cost * lanes.groups() as f64 / lanes.turns() as f64;
        if self.cx.is_priced() && saved <= 0.0 {
            return Err(NO_GAIN);
        }
        let growth = cost * (lanes.groups() * (unrolling / lanes.together + 1)) as f64;
        Ok((unrolling, saved * cx.target.cpu.issue_slot(), growth))
    }

    fn last_turn(&self, counted: &Counted, body: &Body) -> Option<LastTurn> {
        let readers = || self.readers.get_or_init(|| last_turn::readers(self.cx));
        match body {
            Body::Vectors { lanes, .. } if lanes.leaves_a_turn => None,
            Body::Vectors { lanes, .. } => LastTurn::of(self.cx, counted, readers(), |position| {
                let mut own = lanes.reductions.iter().filter(|reduction| reduction.index == position);
                own.any(|reduction| !matches!(reduction.purpose, Purpose::Magnitude { .. }))
                    || lanes.delays.iter().any(|delay| delay.index == position)
            }),
            Body::Unrolled(_) | Body::Interleaved(_) => LastTurn::of(self.cx, counted, readers(), |_| true),
        }
    }
}

struct Bound {
    /// Those that go round.
    turns: f64,
    /// Whether it comes from constants alone.
    is_exact: bool,
}

/// From constants and known bits. That of the remainder of an unrolled loop is small.
fn most_turns(func: &Function, counted: &Counted) -> Bound {
    let (dfg, inner) = (&func.dfg, counted.inner);
    let start = |value| {
        let position = dfg.block_params(inner.header).iter().position(|&param| param == value);
        position.map_or(value, |position| inner.start(func, position))
    };
    let mut least = Bound { turns: f64::MAX, is_exact: false };
    'limits: for (distance, step) in counted.limits.iter().filter_map(|limit| limit.distance.as_ref()) {
        // Two terms cancel if a pointer runs to a constant distance from where it starts.
        let (mut most, mut unknown) = (distance.constant as f64, BTreeMap::new());
        for &(term, times) in &distance.terms {
            let Term::Value(value) = term else { continue 'limits };
            let (value, offset) = pattern::operands(dfg, start(value), Opcode::Iadd)
                .and_then(|addends| pattern::displaced(dfg, addends))
                .filter(|&(base, _)| {
                    distance.terms.iter().any(|other| matches!(other.0, Term::Value(own) if start(own) == base))
                })
                .unwrap_or((start(value), 0));
            most += times as f64 * f64::from(offset);
            match pattern::signed(dfg, value) {
                Some(known) => most += times as f64 * known as f64,
                None => *unknown.entry(value).or_insert(0) += i128::from(times),
            }
        }
        unknown.retain(|_, times| *times != 0);
        for (&value, &times) in &unknown {
            if times < 0 {
                continue 'limits;
            }
            most += times as f64 * (2f64.powi(bits::width(dfg, value) as i32) - 1.0);
        }
        if most >= 0.0 && most / (*step as f64) < least.turns {
            least = Bound { turns: most / *step as f64, is_exact: unknown.is_empty() };
        }
    }
    least
}
