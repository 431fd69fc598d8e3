//! Gives neighbouring turns of a SIMD loop their own accumulators, so that `revectorise` can do two turns at a time.
//!
//! ```text
//! s = s + dot(a[i], b[i])          s0 = s0 + dot(a[i], b[i]);  s1 = s1 + dot(a[i+1], b[i+1])
//! ```
//!
//! Safe because: the loop only loads, every load is copied, and integer lanes may be joined in any order.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Type, Value};

use super::model::Counted;
use super::prefix::Prefix;
use super::scalars;
use super::unroll::copy_turn;
use crate::analysis::effects::Effect;
use crate::analysis::pattern;
use crate::edit::{self, Editor};

/// The turns of the original in one of the new loop.
pub(super) const TURNS: i64 = 4;

/// Of 128 bits, in the new loop.
const MAX_ACCUMULATORS: usize = 8;

/// With fewer turns, the tests and the joining cost more than the wide turns save.
pub(super) const MIN_TURNS: i64 = 12;

/// Caps the instructions of a turn.
const MAX_SIZE: f64 = 24.0;

/// A parameter of the header that is joined with a term in each turn, and that nothing else in the loop reads.
struct Accumulator {
    position: usize,
    opcode: Opcode,
    lanes: Type,
}

pub(super) struct Interleaved {
    accumulators: Vec<Accumulator>,
}

impl Interleaved {
    pub(super) fn plan(cx: &Editor, counted: &Counted) -> Option<Self> {
        let (func, dfg, path) = (cx.func(), &cx.func().dfg, &counted.path);
        let is_one_vector_a_turn = |inst| {
            let place = counted.places.get(&inst).filter(|_| dfg.insts[inst].opcode().can_load())?;
            Some(
                pattern::is_vector(dfg.value_type(dfg.first_result(inst)))
                    && counted.streams[place.stream].step == place.bytes.into(),
            )
        };
        let is_plain = !path.has_choices
            && !counted.streams.is_empty()
            && counted.checks.is_empty()
            && counted.scalar_size(func).0 <= MAX_SIZE
            && counted.accesses(func).all(|inst| is_one_vector_a_turn(inst) == Some(true))
            && path.computations().all(|inst| matches!(Effect::of(func, inst), Effect::Pure | Effect::Load(_)));
        let params = dfg.block_params(counted.inner.header).iter().enumerate();
        let carried = params.filter(|&(_, &param)| counted.evolution.counter(param).is_none());
        let accumulators: Vec<_> =
            carried.map(|(position, _)| Accumulator::of(func, counted, position)).collect::<Option<_>>()?;
        (is_plain && (1..=MAX_ACCUMULATORS / 2).contains(&accumulators.len())).then_some(Self { accumulators })
    }

    pub(super) fn apply(&self, prefix: &mut Prefix, counted: &Counted) {
        let params = prefix.func.dfg.block_params(counted.inner.header).to_vec();
        let (mut stepped, mut counters) = (prefix.streams(), Vec::new());
        for (&param, &start) in params.iter().zip(&prefix.starts) {
            if let Some(step) = counted.evolution.counter(param) {
                counters.push((param, stepped.len(), step));
                stepped.push((start, step));
            }
        }
        let turns = prefix.count(&[], TURNS, 0);
        let (origin, end) = (stepped[0], prefix.advance(stepped[0], turns));
        let (ways, mut firsts) = ((MAX_ACCUMULATORS / self.accumulators.len()).min(TURNS as usize) & !1, Vec::new());
        for accumulator in &self.accumulators {
            let start = prefix.starts[accumulator.position];
            firsts.push(start);
            firsts.extend(std::iter::repeat_n(accumulator.neutral(prefix, start), ways - 1));
        }
        let lasts = prefix.repeat((&mut stepped, end), TURNS, &firsts, |prefix, stepped, carried| {
            let mut totals = carried.to_vec();
            for turn in 0..TURNS {
                let (way, mut renamed) = (turn as usize % ways, HashMap::new());
                for (accumulator, own) in self.accumulators.iter().zip(totals.chunks(ways)) {
                    renamed.insert(params[accumulator.position], own[way]);
                }
                for &(param, index, step) in &counters {
                    renamed.insert(param, scalars::offset(&mut prefix.at(), stepped[index], step.wrapping_mul(turn)));
                }
                copy_turn(prefix, counted, (stepped, turn), &[], &mut renamed);
                for (accumulator, own) in self.accumulators.iter().zip(totals.chunks_mut(ways)) {
                    own[way] =
                        renamed[&counted.path.arguments(prefix.func, counted.path.end(), accumulator.position)[0]];
                }
            }
            totals
        });
        let mut results = HashMap::new();
        for (&Accumulator { position, opcode, lanes }, own) in self.accumulators.iter().zip(lasts.chunks(ways)) {
            let at = &mut prefix.at();
            let mut total = edit::convert(at, lanes, own[0]);
            for &other in &own[1..] {
                let other = edit::convert(at, lanes, other);
                total = edit::operation(at, opcode, &[total, other]);
            }
            results.insert(position, edit::convert(at, at.func.dfg.value_type(own[0]), total));
        }
        let turns = prefix.turns_made(origin, stepped[0].0, turns);
        prefix.resume(turns, &results);
    }
}

impl Accumulator {
    fn of(func: &Function, counted: &Counted, position: usize) -> Option<Self> {
        use Opcode::*;
        let (dfg, path) = (&func.dfg, &counted.path);
        let param = dfg.block_params(counted.inner.header)[position];
        // From the parameter to its next value, each has one user in the turn.
        let (mut link, mut join, mut chain) = (param, None, HashSet::from([param]));
        for inst in path.computations() {
            let reads = dfg.inst_args(inst).iter().map(|&operand| path.resolve(operand));
            let links = Vec::from_iter(reads.filter(|operand| chain.contains(operand)));
            if links.is_empty() {
                continue;
            } else if links != [link] {
                return None;
            }
            let result = *dfg.inst_results(inst).first()?;
            match dfg.insts[inst] {
                _ if pattern::uncast(dfg, result) != result => {}
                InstructionData::Binary {
                    opcode: opcode @ (Iadd | Band | Bor | Bxor | Smin | Smax | Umin | Umax),
                    ..
                } => {
                    let own = (opcode, dfg.value_type(result));
                    if *join.get_or_insert(own) != own {
                        return None;
                    }
                }
                _ => return None,
            }
            link = result;
            chain.insert(link);
        }
        let (opcode, lanes) = join.filter(|own| pattern::is_vector(own.1) && own.1.lane_type().is_int())?;
        let is_carried =
            pattern::is_vector(dfg.value_type(param)) && path.arguments(func, path.end(), position)[..] == [link];
        // Another parameter would depend on the order of the terms.
        let is_shared = (0..dfg.num_block_params(counted.inner.header)).any(|other| {
            other != position && path.arguments(func, path.end(), other).iter().any(|own| chain.contains(own))
        });
        (is_carried && !is_shared).then_some(Self { position, opcode, lanes })
    }

    /// What the further accumulators start from. Joining `start` twice does no harm, unless it is added.
    fn neutral(&self, prefix: &mut Prefix, start: Value) -> Value {
        if !matches!(self.opcode, Opcode::Iadd | Opcode::Bxor) {
            return start;
        }
        let (ty, zeros) = (prefix.func.dfg.value_type(start), prefix.func.dfg.constants.insert([0; 16][..].into()));
        prefix.at().ins().vconst(ty, zeros)
    }
}
