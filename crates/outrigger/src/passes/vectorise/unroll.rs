//! Unrolls a loop that cannot be vectorised, so that the chain which it carries is one link for several turns.
//!
//! ```text
//! h = h * 31 + a[i]          h = h * 31^4 + (((a[i] * 31 + a[i+1]) * 31 + a[i+2]) * 31 + a[i+3])
//! ```
//!
//! It also unrolls a loop of `narrow_steps`, whose chain it leaves as it is. And it copies one turn of a SIMD loop that
//! branches for fuel or epochs, since only a loop of one block can be widened.
//!
//! Safe because: every access and every check that the limits do not decide is copied in order, and nothing reads the
//! chain between its links.

use std::collections::HashMap;

use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use super::graph::Op;
use super::lift::Turn;
use super::model::Counted;
use super::narrow_steps::NarrowSteps;
use super::prefix::{self, Prefix, Stepped};
use super::recurrence::{Multiplier, Reduction};
use super::scalars;
use crate::analysis::loop_path::Step;
use crate::edit::{self, Editor};
use crate::model::Cycles;

const FACTOR: i64 = 4;

/// With fewer turns, the tests cost more than the shorter chain saves.
const MIN_TURNS: i64 = 12;

/// Caps the instructions of a turn.
const MAX_SIZE: f64 = 24.0;

/// The unrolled loop must take at most this share of the time.
const MAX_SHARE: f64 = 0.8;

/// How the work of several turns, begun from an identity, is joined to what the loop carries.
enum Link {
    Reduction(Box<Reduction>),
    Polynomial(Multiplier),
}

pub(super) struct Unrolled {
    /// By position, each parameter of the header that is no counter, and how its chain is split if it can be.
    carried: Vec<(usize, Option<Link>)>,
    steps: Option<NarrowSteps>,
    factor: i64,
}

impl Unrolled {
    pub(super) fn of_steps(steps: NarrowSteps, turn: &Turn) -> Self {
        let carried = turn.next.iter().map(|&(index, _)| (index, None)).collect();
        Self { carried, steps: Some(steps), factor: steps.unrolling() }
    }

    /// If the loop has several blocks but no choice among them, and carries vectors that could be paired.
    pub(super) fn as_one_block(func: &Function, counted: &Counted) -> Option<Self> {
        let (params, mut carried) = (func.dfg.block_params(counted.inner.header), Vec::new());
        for (index, &param) in params.iter().enumerate() {
            if counted.evolution.counter(param).is_none() {
                carried.push((index, None));
            }
        }
        let can_gain = counted.inner.blocks.len() > 1
            && !counted.path.has_choices
            && params.iter().filter(|&&param| func.dfg.value_type(param).is_vector()).count() >= 2;
        can_gain.then_some(Self { carried, steps: None, factor: 1 })
    }

    pub(super) fn factor(&self) -> i64 {
        self.factor
    }

    /// The fewest turns that repay the tests.
    pub(super) fn least(&self) -> i64 {
        self.steps.map_or(MIN_TURNS, NarrowSteps::unrolling)
    }

    pub(super) fn plan(cx: &Editor, counted: &Counted, turn: &mut Turn) -> Option<Self> {
        let (func, graph) = (cx.func(), &mut turn.graph);
        let carried = turn.next.iter().map(|&(index, next)| {
            let ty = func.dfg.value_type(func.dfg.block_params(counted.inner.header)[index]);
            let others = turn
                .next
                .iter()
                .filter(|other| other.0 != index)
                .fold(turn.observed, |all, other| all | graph[other.1].carried);
            let is_allowed =
                |it: &Reduction| it.view.bits == ty.bits() && (cx.options.fast_math || !matches!(it.op, Op::Float(..)));
            let link = Reduction::of(graph, index, next, ty)
                .filter(is_allowed)
                .map(|reduction| Link::Reduction(reduction.into()));
            let link = link.or_else(|| Multiplier::of(graph, index, next, ty).map(Link::Polynomial));
            (index, link.filter(|_| others >> index & 1 == 0))
        });
        let carried = Vec::from_iter(carried);
        // The other passes do more for a loop that has vectors already.
        let is_scalar = |inst| func.dfg.inst_args(inst).iter().all(|&value| !func.dfg.value_type(value).is_vector());
        let is_plain = counted.path.computations().all(is_scalar)
            && turn.cell.is_none()
            && !counted.path.has_choices
            && counted.scalar_size(func).0 <= MAX_SIZE;
        (is_plain && carried.iter().any(|own| own.1.is_some())).then_some(Self { carried, steps: None, factor: FACTOR })
    }

    /// For each turn of the original.
    pub(super) fn gain(&self, cx: &Editor, counted: &Counted) -> Cycles {
        let (func, cpu, (size, overhead)) = (cx.func(), cx.target.cpu, counted.scalar_size(cx.func()));
        if let Some(steps) = self.steps {
            return steps.saved() * cpu.issue_slot();
        }
        let shared = (counted.streams.len() + 1 + 2 * self.carried.len()) as f64 / FACTOR as f64;
        let unrolled = size - overhead + counted.counters_in_addresses(func) as f64 + shared;
        // A turn ends in a taken branch, of which there is one in a cycle.
        let (mut before, mut after) = ((size * cpu.issue_slot()).max(Cycles(1.0)), unrolled * cpu.issue_slot());
        let multiplications = counted.path.computations().filter(|&inst| {
            func.dfg.insts[inst].opcode() == Opcode::Imul
                && counted.evolution.form(func, func.dfg.first_result(inst)).is_none()
        });
        after = after.max(Cycles(multiplications.count() as f64 / cpu.timing(Opcode::Imul, types::I64).per_cycle));
        for (index, link) in &self.carried {
            let latency = latency(cx, counted, *index);
            (before, after) =
                (before.max(latency), after.max(if link.is_some() { latency / FACTOR as f64 } else { latency }));
        }
        MAX_SHARE * before - after
    }

    pub(super) fn apply(&self, prefix: &mut Prefix, counted: &Counted) {
        let params = prefix.func.dfg.block_params(counted.inner.header).to_vec();
        let counters = params
            .iter()
            .zip(prefix.starts.clone())
            .filter_map(|(&param, start)| Some((param, (start, counted.evolution.counter(param)?))));
        let counters: Vec<(Value, Stepped)> = counters.collect();
        let mut stepped = prefix.streams();
        let (factor, turns) = (self.factor(), prefix.count(&[], self.factor(), 0));
        if stepped.is_empty() {
            stepped.push((turns, -1));
        }
        let (origin, end, first_counter) = (stepped[0], prefix.advance(stepped[0], turns), stepped.len());
        stepped.extend(counters.iter().map(|counter| counter.1));
        let starts = Vec::from_iter(self.carried.iter().map(|own| prefix.starts[own.0]));
        let powers = Vec::from_iter(self.carried.iter().zip(&starts).map(|((_, link), &start)| match link {
            Some(Link::Polynomial(multiplier)) => Some(power(prefix, *multiplier, start)),
            _ => None,
        }));
        let lasts = prefix.repeat((&mut stepped, end), factor, &starts, |prefix, stepped, carried| {
            let identities = Vec::from_iter(
                self.carried
                    .iter()
                    .zip(carried)
                    .map(|((_, link), &param)| link.as_ref().map(|link| link.identity(prefix, param))),
            );
            let mut values = Vec::from_iter(
                identities.iter().zip(carried).map(|(identity, &param)| identity.map_or(param, |identity| identity.0)),
            );
            for turn in 0..factor {
                let mut renamed: HashMap<Value, Value> =
                    self.carried.iter().map(|own| params[own.0]).zip(values).collect();
                for (&(param, (_, step)), &value) in counters.iter().zip(&stepped[first_counter..]) {
                    renamed.insert(param, scalars::offset(&mut prefix.at(), value, step.wrapping_mul(turn)));
                }
                copy_turn(
                    prefix,
                    counted,
                    (stepped, turn),
                    &Vec::from_iter(identities.iter().flatten().copied()),
                    &mut renamed,
                );
                let next =
                    self.carried.iter().map(|own| counted.path.arguments(prefix.func, counted.path.end(), own.0)[0]);
                values = next.map(|next| renamed.get(&next).copied().unwrap_or(next)).collect();
            }
            let at = &mut prefix.at();
            let joined = self.carried.iter().zip(carried).zip(values).zip(&powers).map(
                |((((_, link), &param), value), power)| match link {
                    Some(link) => {
                        let old = power.map_or(param, |power| at.ins().imul(param, power));
                        edit::operation(at, link.opcode(), &[old, value])
                    }
                    None => value,
                },
            );
            joined.collect()
        });
        let turns = prefix.turns_made(origin, stepped[0].0, turns);
        prefix.resume(turns, &self.carried.iter().map(|own| own.0).zip(lasts).collect());
    }
}

impl Link {
    fn opcode(&self) -> Opcode {
        if let Self::Reduction(reduction) = self { reduction.opcode(reduction.view.is_signed) } else { Opcode::Iadd }
    }

    /// A constant of `param`'s type, and the operation that it leaves alone.
    fn identity(&self, prefix: &mut Prefix, param: Value) -> (Value, Opcode) {
        let (ty, at) = (prefix.func.dfg.value_type(param), &mut prefix.at());
        let bits = edit::constant(
            at,
            ty.as_int(),
            if let Self::Reduction(reduction) = self { reduction.identity() as u64 } else { 0 },
        );
        (edit::convert(at, ty, bits), self.opcode())
    }
}

/// What `FACTOR` turns multiply by, in the type of `like`.
fn power(prefix: &mut Prefix, Multiplier { constant, invariant }: Multiplier, like: Value) -> Value {
    let (ty, invariant) =
        (prefix.func.dfg.value_type(like), invariant.map(|(value, power)| (prefix.value(value), power)));
    let at = &mut prefix.at();
    let constant = edit::constant(at, ty, constant.wrapping_pow(FACTOR as u32) as u64);
    let Some((value, power)) = invariant else { return constant };
    let value = edit::convert(at, ty, value);
    let once = (1..power).fold(value, |product, _| at.ins().imul(product, value));
    let all = (0..FACTOR.ilog2()).fold(once, |product, _| at.ins().imul(product, product));
    at.ins().imul(all, constant)
}

/// `pointers` are where the streams were, `turn` turns before.
pub(super) fn copy_turn(
    prefix: &mut Prefix,
    counted: &Counted,
    (pointers, turn): (&[Value], i64),
    identities: &[(Value, Opcode)],
    renamed: &mut HashMap<Value, Value>,
) {
    for &step in &counted.path.steps {
        let inst = match step {
            Step::Compute { inst, .. } if counted.poll.as_ref().is_some_and(|poll| poll.load == inst) => continue,
            Step::Compute { inst, .. } => inst,
            Step::Test { inst, .. } if counted.checks.contains(&inst) => inst,
            _ => continue,
        };
        let twin = prefix::copy(prefix.func, counted, inst, prefix.block, renamed);
        if let Some(place) = counted.places.get(&inst) {
            let (InstructionData::Load { arg: pointer, offset, .. }
            | InstructionData::Store { args: [_, pointer], offset, .. }) = &mut prefix.func.dfg.insts[twin]
            else {
                unreachable!("only an access has a place");
            };
            (*pointer, *offset) =
                (pointers[place.stream], ((place.offset + turn * counted.streams[place.stream].step) as i32).into());
        }
        if let Some(same) = simplified(prefix.func, twin, identities) {
            renamed.insert(prefix.func.dfg.first_result(inst), same);
        }
    }
}

/// The operand that `inst` gives, if the other is an identity or it multiplies a zero. No e-graph comes after us.
fn simplified(func: &Function, inst: Inst, identities: &[(Value, Opcode)]) -> Option<Value> {
    let InstructionData::Binary { opcode, args: [a, b] } = func.dfg.insts[inst] else { return None };
    identities.iter().find_map(|&(identity, own)| match opcode {
        _ if a != identity && b != identity => None,
        _ if opcode == own => Some(if a == identity { b } else { a }),
        Opcode::Imul if own == Opcode::Iadd => Some(identity),
        Opcode::Ishl if own == Opcode::Iadd && a == identity => Some(identity),
        Opcode::Isub if own == Opcode::Iadd && b == identity => Some(a),
        _ => None,
    })
}

/// From a parameter of the header to its next value.
fn latency(cx: &Editor, counted: &Counted, index: usize) -> Cycles {
    let (func, path) = (cx.func(), &counted.path);
    let mut ready = HashMap::from([(func.dfg.block_params(counted.inner.header)[index], Cycles::ZERO)]);
    for inst in path.computations() {
        let operands =
            func.dfg.inst_args(inst).iter().filter_map(|&operand| ready.get(&path.resolve(operand)).copied());
        if let Some(start) = operands.reduce(Cycles::max) {
            ready.extend(
                func.dfg
                    .inst_results(inst)
                    .iter()
                    .map(|&result| (result, start + cx.target.cpu.latency(&func.dfg, inst))),
            );
        }
    }
    ready.get(&path.arguments(func, path.end(), index)[0]).copied().unwrap_or_default()
}
