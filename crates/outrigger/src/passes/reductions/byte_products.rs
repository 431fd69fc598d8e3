//! Sums the products of bytes without widening the bytes first. That is how quantised dot products are written.
//!
//! ```text
//! v1 = band v0, 15
//! v3 = dot (widen_low v1), (widen_low v2)         v3 = x86_pmaddubsw v2, v1
//! v4 = dot (widen_high v1), (widen_high v2)       v4 = shuffle v3, [0 4 1 5 2 6 3 7]
//! v5 = iadd v3, v4                                v5 = extadd_pairwise v4
//! ```
//!
//! Where the bytes are not known to be small, a sum of four neighbouring products is taken as that of the even bytes and
//! that of the odd ones, which needs no shuffle.
//!
//! Safe because: `pmaddubsw` is used only where the known bits of its factors show that it cannot saturate. Every other
//! step is exact.
//! Pays when: the target is x86_64, whose widenings are shuffles, and nothing else reads the products.

use std::collections::HashMap;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstBuilder, Opcode, Value, types};
use outrigger_backend::matcher::Matcher;

use crate::analysis::index::Kinds;
use crate::analysis::{pattern, sums};
use crate::edit::summing::{Summing, emit_step};
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;
use crate::model::selection::Backend;
use crate::model::shuffle;

rewrites! {
    BYTE_PRODUCTS: Values = "byte-products", "summed the products of bytes with `pmaddubsw` or `pmaddwd`";
}

pub(crate) const PASS: Pass = Pass {
    name: "byte-products",
    word: "reductions",
    scope: Scope::HotBlocks,
    needs: Kinds::vectors(&[Opcode::IaddPairwise]),
    run,
    rewrites: REWRITES,
};

/// How far up a vector's bytes are followed, to find the bits that they may have.
const MAX_DEPTH: u32 = 4;

/// Sixteen bytes that are multiplied.
#[derive(Clone, Copy)]
struct Factor {
    bytes: Value,
    signed: bool,
    /// Of eight of the bytes. It has left any loop in which they do not change.
    widening: Inst,
}

/// An `i32x4` that has the products of eight bytes, added in pairs.
#[derive(Clone, Copy)]
struct Half {
    factors: [Factor; 2],
    is_high: bool,
    /// Whether the products are taken in 16 bits and then added, and not by one `pmaddwd`.
    multiplies_first: bool,
}

/// The operands of a `pmaddubsw` that cannot saturate. One factor is `unsigned - bias`.
#[derive(Clone, Copy)]
struct Small {
    unsigned: Value,
    bias: u8,
    signed: Value,
    /// No sum of two products is further from zero.
    bound: u32,
}

/// What stands for one or two terms of a sum.
enum Plan {
    /// Each lane is the sum of four neighbouring products.
    Quads([Factor; 2]),
    /// A low half and its high half.
    BothHalves(Small),
    Alone(Half),
}

fn run(cx: &mut Editor) {
    if !cx.target.ssse3 {
        return;
    }
    // Cranelift itself makes `vpdpbusd` of one spelling.
    let has_vnni = matches!(cx.target.backend, Some(Backend::X64(features)) if features.vnni);
    let (mut known, mut seen, mut split) = (cx.known(), EntitySet::new(), HashMap::new());
    for root in cx.candidates(&const { Kinds::vectors(&[Opcode::Iadd, Opcode::IaddPairwise]) }).into_iter().rev() {
        let (func, dfg) = (cx.func(), &cx.func().dfg);
        let is_gone = func.layout.inst_block(root).is_none() || known.uses.is_dead(dfg, root);
        if is_gone || seen.contains(root) || dfg.ctrl_typevar(root) != types::I32X4 {
            continue;
        }
        let matcher = Matcher { func, uses: &known.uses };
        let mut rest = match dfg.insts[root].opcode() {
            Opcode::Iadd => sums::vector_terms(matcher, root, &mut seen),
            _ => vec![dfg.first_result(root)],
        };
        let plans = plan(matcher, root, &mut rest, has_vnni);
        if plans.is_empty() {
            continue;
        }
        // A plan saves at least an instruction for one half, and about four for two.
        let gain: f64 = plans.iter().map(|plan| if matches!(plan, Plan::Alone(_)) { 1.0 } else { 4.0 }).sum();
        cx.rewrite(root, BYTE_PRODUCTS, gain * cx.target.cpu.issue_slot(), |func| {
            let first_new = func.dfg.num_insts();
            rest.extend(emit(func, root, &plans, &mut split));
            let total = edit::sum(&mut edit::cursor(func, root, root), rest.iter().map(|&term| (term, false)));
            known.replace(func, root, total, first_new);
        });
    }
}

/// Takes the terms that it has plans for out of `terms`.
fn plan(m: Matcher, root: Inst, terms: &mut Vec<Value>, has_vnni: bool) -> Vec<Plan> {
    let is_ours = |term: Value| m.dfg().first_result(root) == term || m.is_private(term, root);
    let (mut plans, mut index) = (Vec::new(), 0);
    while index < terms.len() {
        let term = terms[index];
        let mut with_partner = None;
        for later in (index + 1..terms.len()).filter(|&later| is_ours(term) && is_ours(terms[later])) {
            let found = plan_two(m, [term, terms[later]]).or_else(|| plan_two(m, [terms[later], term]));
            if let Some(plan) = found {
                with_partner = Some((later, plan));
                break;
            }
        }
        if let Some((later, plan)) = with_partner {
            terms.remove(later);
            plans.push(plan);
        } else if is_ours(term)
            && let Some(plan) = plan_one(m, term, has_vnni)
        {
            plans.push(plan);
        } else {
            index += 1;
            continue;
        }
        terms.remove(index);
    }
    plans
}

fn plan_one(m: Matcher, term: Value, has_vnni: bool) -> Option<Plan> {
    let quads = m.operands(term, Opcode::IaddPairwise).and_then(|halves| whole_factors(m, halves));
    if let Some(factors) = quads {
        return (!has_vnni || factors[0].signed == factors[1].signed).then_some(Plan::Quads(factors));
    }
    let user = m.uses.sole_user(term).map(|user| m.dfg().insts[user].opcode());
    let half = Half::of(m, term).filter(|half| half.multiplies_first)?;
    (!has_vnni || user != Some(Opcode::IaddPairwise)).then_some(Plan::Alone(half))
}

fn plan_two(m: Matcher, terms: [Value; 2]) -> Option<Plan> {
    if let Some(factors) = whole_factors(m, terms) {
        return Small::of(m.dfg(), factors).map(Plan::BothHalves);
    }
    // Wasm has no pairwise addition of two vectors, so it adds their even lanes to their odd ones.
    let sources = |parity: usize| {
        let inst = pattern::def(m.dfg(), pattern::uncast(m.dfg(), terms[parity]))?;
        let is_meant = pattern::shuffle_mask(m.dfg(), inst)? == shuffle::lanes(4, |lane| 2 * lane + parity);
        is_meant.then(|| [0, 1].map(|side| pattern::uncast(m.dfg(), m.dfg().inst_args(inst)[side])))
    };
    let halves = sources(0).filter(|&halves| Some(halves) == sources(1))?;
    whole_factors(m, halves).map(Plan::Quads)
}

/// The two vectors whose low bytes `low` multiplies, and whose high bytes `high` does.
fn whole_factors(m: Matcher, [low, high]: [Value; 2]) -> Option<[Factor; 2]> {
    let (low, high) = (Half::of(m, low)?, Half::of(m, high)?);
    let is_same = |own: usize, other: usize| {
        let (own, other) = (low.factors[own], high.factors[other]);
        own.signed == other.signed && m.same(own.bytes, other.bytes)
    };
    let are_same = (is_same(0, 0) && is_same(1, 1)) || (is_same(0, 1) && is_same(1, 0));
    (are_same && !low.is_high && high.is_high).then_some(low.factors)
}

impl Half {
    fn of(m: Matcher, value: Value) -> Option<Self> {
        if m.ty(value) != types::I32X4 {
            return None;
        }
        let pair_sums = m.pair_sums(value);
        let words = match pair_sums {
            Some((products, _)) => m.operands(products, Opcode::Imul)?,
            None => m.both_products(m.operands(value, Opcode::IaddPairwise)?)?.0,
        };
        let factor = |words: Value| {
            let (bytes, half) = m.widening(words)?;
            let widening = pattern::def(m.dfg(), m.uncast(words)?)?;
            Some((Factor { bytes, signed: half.signed, widening }, half.high))
        };
        let ((a, is_high), (b, other)) = (factor(words[0])?, factor(words[1])?);
        // The product of two bytes fits 16 bits, which are signed if either byte is.
        let is_exact = match pair_sums {
            Some((_, signed)) => signed == (a.signed || b.signed),
            None => m.both_products(m.operands(value, Opcode::IaddPairwise)?)?.1 || !(a.signed || b.signed),
        };
        (is_exact && is_high == other).then_some(Self {
            factors: [a, b],
            is_high,
            multiplies_first: pair_sums.is_some(),
        })
    }
}

impl Small {
    fn of(dfg: &DataFlowGraph, [a, b]: [Factor; 2]) -> Option<Self> {
        let either_way = [[a, b], [b, a]].into_iter().filter_map(|[first, second]| Self::in_order(dfg, first, second));
        either_way.min_by_key(|small| small.bias)
    }

    /// With `first` as the unsigned operand.
    fn in_order(dfg: &DataFlowGraph, first: Factor, second: Factor) -> Option<Self> {
        let (unsigned, bias) = biased(dfg, first.bytes).filter(|_| first.signed).unwrap_or((first.bytes, 0));
        let most = u32::from(possible_bits(dfg, unsigned, MAX_DEPTH));
        let magnitude = match possible_bits(dfg, second.bytes, MAX_DEPTH) {
            bits @ 0..=127 => u32::from(bits),
            _ if second.signed => 128,
            _ => return None,
        };
        let bound = 2 * most.max(bias.into()) * magnitude;
        let is_exact = (!first.signed || most <= 127) && bound <= i16::MAX as u32;
        is_exact.then_some(Self { unsigned, bias, signed: second.bytes, bound })
    }

    /// An `i16x8` of the products, added in pairs.
    fn emit(&self, at: &mut FuncCursor) -> Value {
        let [signed, unsigned] = [self.signed, self.unsigned].map(|bytes| edit::convert(at, types::I8X16, bytes));
        let sums = at.ins().x86_pmaddubsw(signed, unsigned);
        if self.bias == 0 {
            return sums;
        }
        let bias = edit::vector_constant(at, [self.bias; 16]);
        let excess = at.ins().x86_pmaddubsw(signed, bias);
        at.ins().isub(sums, excess)
    }
}

/// `bytes` as another vector less a positive number in each byte.
fn biased(dfg: &DataFlowGraph, bytes: Value) -> Option<(Value, u8)> {
    let source = Some(pattern::uncast(dfg, bytes)).filter(|&source| dfg.value_type(source) == types::I8X16)?;
    let opcode = pattern::opcode(dfg, source).filter(|opcode| matches!(opcode, Opcode::Iadd | Opcode::Isub))?;
    let [vector, constant] = pattern::operands(dfg, source, opcode)?;
    let constant = pattern::vector_constant(dfg, constant).filter(|all| *all == [all[0]; 16])?[0];
    let bias = if opcode == Opcode::Isub { constant } else { constant.wrapping_neg() };
    (bias <= 127).then_some((vector, bias))
}

/// The bits that any byte of `vector` may have set.
fn possible_bits(dfg: &DataFlowGraph, vector: Value, depth: u32) -> u8 {
    if let Some(bytes) = pattern::vector_constant(dfg, vector) {
        return bytes.into_iter().fold(0, |all, byte| all | byte);
    }
    let source = pattern::uncast(dfg, vector);
    let Some(inst) = pattern::def(dfg, source).filter(|_| depth > 0) else { return u8::MAX };
    let operand = |index: usize| possible_bits(dfg, dfg.inst_args(inst)[index], depth - 1);
    match dfg.insts[inst].opcode() {
        Opcode::Band => operand(0) & operand(1),
        Opcode::Bor | Opcode::Bxor => operand(0) | operand(1),
        // A byte is one of the table's, or zero.
        Opcode::Swizzle => operand(0),
        Opcode::Ushr if dfg.value_type(source) == types::I8X16 => {
            pattern::shift(dfg, source, Opcode::Ushr).map_or(u8::MAX, |(_, amount)| operand(0) >> amount)
        }
        _ => u8::MAX,
    }
}

/// The terms that `plans` stand for. `split` has each factor's even and odd bytes as 16-bit lanes, by its widening.
fn emit(func: &mut Function, root: Inst, plans: &[Plan], split: &mut HashMap<Inst, [Value; 2]>) -> Vec<Value> {
    let mut terms = Vec::new();
    // Each with how far from zero its lanes can be. They are added in 16 bits while that cannot overflow.
    let mut narrow_sums: Vec<(Value, u32)> = Vec::new();
    for plan in plans {
        match *plan {
            Plan::Alone(Half { factors, .. }) => {
                let words = factors.map(|factor| func.dfg.first_result(factor.widening));
                terms.push(dot(&mut edit::cursor(func, root, root), words));
            }
            Plan::Quads(factors) => match Small::of(&func.dfg, factors) {
                Some(small) => {
                    let mut at = edit::cursor(func, root, root);
                    let pairs = small.emit(&mut at);
                    terms.push(emit_step(&mut at, Summing::PairSums { signed: true }, pairs));
                }
                None => {
                    let [a, b] = factors
                        .map(|factor| *split.entry(factor.widening).or_insert_with(|| even_and_odd(func, factor)));
                    let mut at = edit::cursor(func, root, root);
                    terms.extend([0, 1].map(|parity| dot(&mut at, [a[parity], b[parity]])));
                }
            },
            Plan::BothHalves(small) => {
                let mut at = edit::cursor(func, root, root);
                let pairs = small.emit(&mut at);
                match narrow_sums.last_mut() {
                    Some((sum, bound)) if *bound + small.bound <= i16::MAX as u32 => {
                        (*sum, *bound) = (at.ins().iadd(*sum, pairs), *bound + small.bound);
                    }
                    _ => narrow_sums.push((pairs, small.bound)),
                }
            }
        }
    }
    let mut at = edit::cursor(func, root, root);
    for (sum, _) in narrow_sums {
        let mask = at.func.dfg.immediates.push(shuffle::lanes(2, |lane| lane / 2 + lane % 2 * 4)[..].into());
        let bytes = edit::convert(&mut at, types::I8X16, sum);
        let interleaved = at.ins().shuffle(bytes, bytes, mask);
        let interleaved = edit::convert(&mut at, types::I16X8, interleaved);
        terms.push(emit_step(&mut at, Summing::PairSums { signed: true }, interleaved));
    }
    terms
}

fn even_and_odd(func: &mut Function, factor: Factor) -> [Value; 2] {
    let mut at = edit::cursor(func, factor.widening, factor.widening);
    let (words, eight) = (edit::convert(&mut at, types::I16X8, factor.bytes), edit::constant(&mut at, types::I32, 8));
    if factor.signed {
        let raised = at.ins().ishl(words, eight);
        return [raised, words].map(|words| at.ins().sshr(words, eight));
    }
    let low_bytes = edit::vector_constant(&mut at, std::array::from_fn(|byte| if byte % 2 == 0 { 0xff } else { 0 }));
    let low_bytes = edit::convert(&mut at, types::I16X8, low_bytes);
    [at.ins().band(words, low_bytes), at.ins().ushr(words, eight)]
}

/// `pmaddwd`.
fn dot(at: &mut FuncCursor, words: [Value; 2]) -> Value {
    let [low, high] = [false, true].map(|high| {
        let [a, b] = words.map(|vector| emit_step(at, Summing::Widen { signed: true, high }, vector));
        at.ins().imul(a, b)
    });
    emit_step(at, Summing::Dot16(high), low)
}
