//! Follows two values back, through conversions, exchanges and block parameters, to the pair that they stand for.

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, DataFlowGraph, Endianness, Function, Inst, Opcode, Type, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

use super::exchange::{NanLanes, Unit, exchanged};
use super::{NAN_ORDER, SPLIT_LANES, UNEVEN_EDGES};
use crate::analysis::bytes::uncast;
use crate::analysis::incoming::Incoming;
use crate::analysis::pattern;
use crate::edit::Editor;
use crate::model::rules::Refusal;

/// Caps the conversions, one of another, that a pair is seen through.
pub(super) const MAX_CONVERSIONS: usize = 4;

/// Caps the distinct pairs that one search meets. Every edge of a block that it meets is checked.
const MAX_PAIRS: usize = 8;

type Pair = [Value; 2];

pub(super) struct Origin {
    pub halves: Pair,
    /// The type that the halves must be cast to, and then the conversions to make, outermost first.
    pub ty: Type,
    pub conversions: SmallVec<[Inst; 2]>,
    /// In terms of the converted values.
    pub unit: Unit,
    pub through_params: bool,
}

/// The conversion that gives `value`, and its operand. Each works lane by lane, or else moves no bit.
pub(super) fn strip_conversion(dfg: &DataFlowGraph, value: Value) -> Option<(Inst, Value)> {
    use Opcode::*;
    let inst = pattern::def(dfg, value)?;
    let data = dfg.insts[inst];
    let converts = match data.opcode() {
        Bitcast => data.memflags_data(dfg)?.explicit_endianness() != Some(Endianness::Big),
        opcode => matches!(opcode, Uextend | Sextend | Ireduce) || pattern::is_widening(opcode),
    };
    converts.then(|| (inst, dfg.inst_args(inst)[0]))
}

/// What one step back from a pair leads to.
#[derive(Clone)]
struct Hop {
    pairs: SmallVec<[Pair; 2]>,
    unit: Unit,
    /// The block whose parameters the pair are.
    block: Option<Block>,
}

/// Remembers each pair of parameters, so that a block's edges are read once however many consumers it has.
#[derive(Default)]
pub(super) struct Origins(HashMap<Pair, Option<Hop>>);

impl Origins {
    /// `None` if the values are no pair.
    pub(super) fn find(&mut self, func: &Function, cx: &Editor, mut pair: Pair) -> Option<Result<Origin, Refusal>> {
        let dfg = &func.dfg;
        let mut conversions = SmallVec::<[Inst; 2]>::new();
        while let [Some((first, x)), Some((second, y))] = pair.map(|half| strip_conversion(dfg, half))
            && dfg.insts[first].opcode() == dfg.insts[second].opcode()
            && dfg.value_type(x) == dfg.value_type(y)
            && conversions.len() < MAX_CONVERSIONS
        {
            conversions.push(first);
            pair = [x, y];
        }
        let ty = dfg.value_type(pair[0]);
        let start = ordered(dfg, pair);
        if let Some(Err(refusal)) = exchanged(dfg, start) {
            return Some(Err(refusal));
        }
        let (met, steps) = self.explore(func, cx, start);
        // The pair that is furthest back is tried first.
        let found = met.iter().skip(1).rev().find_map(|&candidate| leads_only_to(func, cx, &met, &steps, candidate));
        let Some((halves, mut unit, through_params)) = found else {
            let is_mirrored_somewhere = steps[0].as_ref().is_some_and(|step| step.block.is_some())
                && is_partly_mirrored(func, &cx.incoming(), start);
            return is_mirrored_somewhere.then_some(Err(UNEVEN_EDGES));
        };
        for &conversion in conversions.iter().rev() {
            let (from, to) =
                (dfg.value_type(dfg.inst_args(conversion)[0]), dfg.value_type(dfg.first_result(conversion)));
            if dfg.insts[conversion].opcode() != Opcode::Bitcast {
                if unit.bits < from.lane_bits() {
                    return Some(Err(SPLIT_LANES));
                } else if unit.nan_lanes != NanLanes::None {
                    return Some(Err(NAN_ORDER));
                }
                unit.bits = if unit.bits >= from.bits() { Unit::WHOLE.bits } else { to.lane_bits() };
            }
        }
        Some(Ok(Origin { halves, ty, conversions, unit, through_params }))
    }

    /// The pairs that `start` leads back to, nearest first, and the step back from each.
    fn explore(
        &mut self,
        func: &Function,
        cx: &Editor,
        start: Pair,
    ) -> (SmallVec<[Pair; MAX_PAIRS]>, SmallVec<[Option<Hop>; 4]>) {
        let (mut met, mut steps): (SmallVec<[Pair; MAX_PAIRS]>, SmallVec<[Option<Hop>; 4]>) =
            (smallvec![start], SmallVec::new());
        while let Some(&pair) = met.get(steps.len()) {
            let step = match exchanged(&func.dfg, pair) {
                Some(Ok((inner, unit))) => Some(Hop { pairs: smallvec![ordered(&func.dfg, inner)], unit, block: None }),
                _ => self.0.entry(pair).or_insert_with(|| step_over_edges(func, &cx.incoming(), pair)).clone(),
            };
            let unmet: SmallVec<[Pair; 2]> =
                step.iter().flat_map(|step| &step.pairs).copied().filter(|pair| !met.contains(pair)).collect();
            let fits = met.len() + unmet.len() <= MAX_PAIRS;
            met.extend(unmet.into_iter().filter(|_| fits));
            steps.push(step.filter(|_| fits));
        }
        (met, steps)
    }
}

fn ordered(dfg: &DataFlowGraph, pair: Pair) -> Pair {
    let [a, b] = pair.map(|half| uncast(dfg, half));
    [a.min(b), a.max(b)]
}

/// Whether every way back from the first of `met` ends at `origin`, or else goes round a loop.
fn leads_only_to(
    func: &Function,
    cx: &Editor,
    met: &[Pair],
    steps: &[Option<Hop>],
    origin: Pair,
) -> Option<(Pair, Unit, bool)> {
    let (mut reached, mut next): (SmallVec<[Pair; MAX_PAIRS]>, _) = (smallvec![met[0]], 0);
    let (mut unit, mut through_params) = (Unit::WHOLE, false);
    while let Some(&pair) = reached.get(next) {
        next += 1;
        if pair == origin {
            continue;
        }
        let step = steps[met.iter().position(|&known| known == pair)?].as_ref()?;
        // A value made inside the loop would be this iteration's, while the parameters hold an earlier one's.
        if step.block.is_some_and(|block| !origin.iter().all(|&half| is_made_before(func, cx, half, block))) {
            return None;
        }
        (unit, through_params) = (unit.and(step.unit), through_params || step.block.is_some());
        let unreached: SmallVec<[Pair; 2]> =
            step.pairs.iter().copied().filter(|pair| !reached.contains(pair)).collect();
        reached.extend(unreached);
    }
    reached.contains(&origin).then_some((origin, unit, through_params))
}

fn is_made_before(func: &Function, cx: &Editor, value: Value, block: Block) -> bool {
    let home = pattern::home(func, value);
    home.is_some_and(|home| home != block && cx.flow.domtree.block_dominates(home, block))
}

/// What each edge into their block passes for two parameters. A `try_call` may pass what is not a value.
fn passed<'a>(
    func: &'a Function,
    incoming: &'a Incoming,
    [x, y]: Pair,
) -> Option<(Block, impl Iterator<Item = Option<Pair>> + 'a)> {
    let dfg = &func.dfg;
    let (ValueDef::Param(block, _), ValueDef::Param(other, _)) = (dfg.value_def(x), dfg.value_def(y)) else {
        return None;
    };
    let pairs = incoming.of(dfg, x).zip(incoming.of(dfg, y)).map(|((_, a), (_, b))| Some([a?, b?]));
    (block == other && Some(block) != func.layout.entry_block()).then_some((block, pairs))
}

fn step_over_edges(func: &Function, incoming: &Incoming, pair: Pair) -> Option<Hop> {
    let (block, edges) = passed(func, incoming, pair)?;
    let mut pairs = SmallVec::new();
    for edge in edges {
        let pair = ordered(&func.dfg, edge?);
        if !pairs.contains(&pair) {
            (pairs.len() < MAX_PAIRS).then(|| pairs.push(pair))?;
        }
    }
    Some(Hop { pairs, unit: Unit::WHOLE, block: Some(block) })
}

/// Whether two of the first few edges mirror each other, so that a reader might expect a fold.
fn is_partly_mirrored(func: &Function, incoming: &Incoming, pair: Pair) -> bool {
    let edges: SmallVec<[Pair; MAX_PAIRS]> =
        passed(func, incoming, pair).into_iter().flat_map(|(_, edges)| edges.take(MAX_PAIRS).flatten()).collect();
    edges.iter().any(|&[a, b]| a != b && edges.contains(&[b, a]))
}
