//! Joins the steps of four bytes that clang's loops take, where only the sum of the lanes matters.
//!
//! ```text
//! v1 = widen(widen(load32 p))
//! v2 = widen(widen(load32 p+4))        v1 = load64 p
//! v3 = iadd acc, v1                    v2 = psadbw v1, 0
//! v4 = iadd v3, v2                     v4 = iadd acc, v2
//! ```
//!
//! A step is four bytes, the absolute differences of two such, or their products.
//!
//! Safe because: `summed` shows that no lane is read but in the full sum, and loads merge by the memory pass's rules.
//! Pays when: the widenings and loads that die outnumber the instructions that sum the bytes.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value, types};
use outrigger_backend::matcher::Matcher;
use smallvec::{SmallVec, smallvec};

use super::summed;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::analysis::sums::{self, is_private};
use crate::edit::load_group::LoadGroup;
use crate::edit::summing::{Summing, emit_step};
use crate::edit::{self, Accepted, Editor, Known, Pass, Scope};
use crate::model::rules::{Refusal, rewrites};
use crate::model::selection::Backend;
use crate::model::target::Target;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bytes { signed: bool },
    Differences { signed: bool },
    Products { signed: [bool; 2] },
}

struct Step {
    term: Value,
    kind: Kind,
    /// Each operand's vector, and the position of its load.
    operands: SmallVec<[(Value, usize); 2]>,
}

/// One, two or four steps.
struct Joined<'a> {
    steps: SmallVec<[&'a Step; 4]>,
    /// For each operand. None for a single step.
    loads: SmallVec<[LoadGroup; 2]>,
}

rewrites! {
    JOIN_STEPS: Values = "join-steps", "under a full sum, took neighbouring steps of four bytes as one vector";
}

pub(crate) const PASS: Pass = Pass {
    name: "join-steps",
    word: "reductions",
    scope: Scope::HotBlocks,
    needs: Kinds::vectors(&[Opcode::ScalarToVector]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    // This changes the lanes of partial sums, which a debugger could be showing.
    if cx.func().dfg.values_labels.is_some() || !cx.index.kinds.meets(&const { Kinds::vectors(&[Opcode::Extractlane]) })
    {
        return;
    }
    let (flow, target, mut known) = (cx.flow.clone(), cx.target, cx.known());
    let additions = summed::additions(cx.func(), cx, &known);
    let (mut sequence, mut seen) = (Sequence::default(), EntitySet::new());
    for &block in flow.domtree.cfg_postorder().iter().filter(|_| !additions.is_empty()) {
        let roots: Vec<Inst> =
            cx.func().layout.block_insts(block).rev().filter(|&inst| additions.contains(inst)).collect();
        if !roots.is_empty() {
            sequence.build(cx.func(), block);
        }
        for root in roots {
            if seen.contains(root) {
                continue;
            }
            let matcher = Matcher { func: cx.func(), uses: &known.uses };
            let mut terms = sums::vector_terms(matcher, root, &mut seen);
            let steps: Vec<Step> =
                terms.iter().filter_map(|&term| Step::of(matcher, &sequence, root, term, &mut seen)).collect();
            let (mut accepted, joined): (Vec<Accepted>, Vec<Joined>) =
                plan(cx.func(), cx, &sequence, root, &steps).into_iter().unzip();
            if let Some(accepted) = accepted.pop() {
                cx.apply(accepted, |func| apply(func, target, &mut known, &mut sequence, root, &mut terms, &joined));
            }
        }
    }
}

impl Step {
    /// A load belongs to at most one step, so each is added to `seen`.
    fn of(matcher: Matcher, sequence: &Sequence, root: Inst, term: Value, seen: &mut EntitySet<Inst>) -> Option<Self> {
        // Four bytes as four words, and whether they were taken as signed.
        let widened = |words: Value| {
            let (halves, outer) = matcher.widening(words)?;
            let (bytes, inner) = matcher.widening(halves)?;
            (!outer.high && !inner.high && (outer.signed || !inner.signed)).then_some((bytes, inner.signed))
        };
        let (kind, vectors): (Kind, SmallVec<[Value; 2]>) = match matcher.operands(term, Opcode::Imul) {
            Some([a, b]) => {
                let (a, b) = (widened(a)?, widened(b)?);
                (Kind::Products { signed: [a.1, b.1] }, smallvec![a.0, b.0])
            }
            None => match widened(term).map(|(bytes, signed)| (bytes, signed, matcher.difference(bytes)))? {
                (_, false, Some((operands, signed))) => (Kind::Differences { signed }, operands.into()),
                (bytes, signed, _) => (Kind::Bytes { signed }, smallvec![bytes]),
            },
        };
        let operands = vectors.into_iter().map(|vector| {
            let dfg = matcher.dfg();
            let [word] = pattern::operands(dfg, pattern::uncast(dfg, vector), Opcode::ScalarToVector)?;
            let load = pattern::def(dfg, word).filter(|&load| dfg.insts[load].opcode() == Opcode::Load)?;
            let position = sequence.position(load)?;
            (sequence.load(position)?.bytes == 4 && seen.insert(load)).then_some((vector, position))
        });
        let operands = operands.collect::<Option<_>>()?;
        is_private(matcher, term, root).then_some(Self { term, kind, operands })
    }

    fn follows(&self, other: &Self, sequence: &Sequence) -> bool {
        let mut loads = self
            .operands
            .iter()
            .zip(&other.operands)
            .map(|(own, other)| sequence.load(own.1).zip(sequence.load(other.1)));
        self.kind == other.kind
            && loads.all(|loads| {
                loads.is_some_and(|(own, other)| {
                    own.address.base == other.address.base && own.address.offset == other.end()
                })
            })
    }
}

fn plan<'a>(
    func: &Function,
    cx: &Editor,
    sequence: &Sequence,
    root: Inst,
    steps: &'a [Step],
) -> Vec<(Accepted, Joined<'a>)> {
    let mut left: Vec<&Step> = steps.iter().collect();
    left.sort_by_key(|step| sequence.load(step.operands[0].1).map(|load| load.address.offset));
    let mut joined = Vec::new();
    while let Some(&first) = left.first() {
        let next = |last: &&Step| left.iter().copied().find(|step| step.follows(last, sequence));
        let run: SmallVec<[&Step; 4]> = std::iter::successors(Some(first), next).take(4).collect();
        let mut sizes = [4, 2].into_iter().filter(|&size| size <= run.len());
        let merged = sizes.find_map(|size| match merge(func, sequence, &run[..size])? {
            Ok(loads) => Some(Joined { steps: run[..size].into(), loads }),
            Err(refusal) => {
                cx.refuse(root, refusal);
                None
            }
        });
        let group = merged.unwrap_or(Joined { steps: smallvec![first], loads: smallvec![] });
        left.retain(|step| group.steps.iter().all(|taken| taken.term != step.term));
        let gain = gain(cx.target, first.kind, group.steps.len()) * cx.target.cpu.issue_slot();
        joined.extend(cx.accept(root, JOIN_STEPS, gain).map(|accepted| (accepted, group)));
    }
    joined
}

fn merge(func: &Function, sequence: &Sequence, steps: &[&Step]) -> Option<Result<SmallVec<[LoadGroup; 2]>, Refusal>> {
    let groups = (0..steps[0].operands.len()).map(|side| {
        let start = sequence.load(steps[0].operands[side].1)?.address.offset;
        let members = steps.iter().map(|step| step.operands[side].1).collect();
        LoadGroup::plan(func, sequence, members, start..start + 4 * steps.len() as i64)
    });
    groups.collect()
}

fn has_psadbw(target: &Target) -> bool {
    matches!(target.backend, Some(Backend::X64(_)))
}

/// In instructions.
fn gain(target: &Target, kind: Kind, steps: usize) -> f64 {
    let difference = if matches!(target.backend, Some(Backend::Aarch64(_))) { 1 } else { 3 };
    let has_dot = matches!(target.backend, Some(Backend::Aarch64(features)) if features.dotprod);
    let (loads, before, after) = match kind {
        Kind::Bytes { signed } => (1, 2, if has_psadbw(target) && !signed { 1 } else { 2 }),
        Kind::Differences { signed: false } if has_psadbw(target) => (2, difference + 2, 1),
        Kind::Differences { .. } => (2, difference + 2, difference + 2),
        Kind::Products { .. } if !target.machine.adds_pairwise => (2, 5, if steps == 4 { 7 } else { 3 }),
        Kind::Products { signed: [a, b] } => (2, 3, if has_dot && a == b { 1 } else { 5 }),
    };
    (steps * (loads + before + 1)) as f64 - (loads + after + 1) as f64
}

fn apply(
    func: &mut Function,
    target: &Target,
    known: &mut Known,
    sequence: &mut Sequence,
    root: Inst,
    terms: &mut Vec<Value>,
    joined: &[Joined],
) {
    let (first_new, mut merged) = (func.dfg.num_insts(), Vec::new());
    for Joined { steps, loads } in joined {
        let mut operands: SmallVec<[Value; 2]> = steps[0].operands.iter().map(|operand| operand.0).collect();
        for (operand, group) in operands.iter_mut().zip(loads) {
            let ty = if steps.len() == 4 { types::I8X16 } else { types::I64 };
            *operand = group.emit(func, sequence, ty, ty);
            merged.push((group, func.dfg.value_def(*operand).unwrap_inst()));
            if steps.len() == 2 {
                *operand = edit::cursor(func, root, root).ins().scalar_to_vector(types::I64X2, *operand);
            }
        }
        let sum = emit(&mut edit::cursor(func, root, root), target, steps[0].kind, &operands, steps.len());
        terms.retain(|&term| steps[1..].iter().all(|step| step.term != term));
        for term in terms.iter_mut().filter(|term| **term == steps[0].term) {
            *term = sum;
        }
    }
    let total = edit::sum(&mut edit::cursor(func, root, root), terms.iter().map(|&term| (term, false)));
    known.replace(func, root, total, first_new);
    for (group, wide) in merged {
        group.retire(func, &mut known.uses, sequence, wide);
    }
}

/// An `i32x4` with the sum of `steps` steps. The operands' other bytes are zero.
fn emit(at: &mut FuncCursor, target: &Target, kind: Kind, operands: &[Value], steps: usize) -> Value {
    let operands: SmallVec<[Value; 2]> =
        operands.iter().map(|&vector| edit::convert(at, types::I8X16, vector)).collect();
    let widen = |at: &mut FuncCursor, vector, signed, high| emit_step(at, Summing::Widen { signed, high }, vector);
    let (bytes, signed) = match kind {
        Kind::Bytes { signed } => (operands[0], signed),
        Kind::Differences { signed } => {
            let extremes = if signed { [Opcode::Smax, Opcode::Smin] } else { [Opcode::Umax, Opcode::Umin] };
            let [larger, smaller] = extremes.map(|opcode| edit::operation(at, opcode, &operands));
            (at.ins().isub(larger, smaller), false)
        }
        Kind::Products { signed } => {
            let factors = |at: &mut FuncCursor, high| [0, 1].map(|side| widen(at, operands[side], signed[side], high));
            if target.machine.adds_pairwise {
                // The product of two bytes fits 16 bits, which are signed if either byte is.
                let [low, high] = [false, true].map(|high| factors(at, high)).map(|[a, b]| at.ins().imul(a, b));
                return emit_step(at, Summing::Dot8(high, signed[0] || signed[1]), low);
            }
            let dot = |at: &mut FuncCursor, high| {
                let halves = factors(at, high);
                let [low, high] = [false, true].map(|high| {
                    let [a, b] = halves.map(|half| widen(at, half, true, high));
                    at.ins().imul(a, b)
                });
                emit_step(at, Summing::Dot16(high), low)
            };
            let (low, high) = (dot(at, false), (steps == 4).then(|| dot(at, true)));
            return high.map_or(low, |high| at.ins().iadd(low, high));
        }
    };
    if has_psadbw(target) && !signed {
        let sums = emit_step(at, Summing::ByteSums, bytes);
        return edit::convert(at, types::I32X4, sums);
    }
    (0..2).fold(bytes, |narrow, _| emit_step(at, Summing::PairSums { signed }, narrow))
}
