//! A reduction's vector accumulators: their lanes, what a group adds to them, and the scalar that they come to.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, InstBuilder, Opcode, Type, Value};

use super::compared_floats;
use super::graph::{Id, Op, Range, View};
use super::lanewise::{self, vector, vector_of};
use super::recurrence::{Contribution, Purpose, Reduction};
use super::scalars::{integer, resize};
use super::vectors::{Group, Shared, Vectors, bits_for};
use crate::edit::summing::{Summing, emit_step, join_lanes};
use crate::edit::{self, operation};
use crate::model::Cycles;
use crate::model::selection::Backend;
use crate::model::target::Target;

pub(super) struct Accumulator<'a> {
    pub reduction: &'a Reduction,
    pub ty: Type,
    pub opcode: Opcode,
    /// Of the terms.
    range: Range,
    /// The reduction's, but for flags that have given way to masks.
    terms: Vec<Contribution>,
    /// Whether the terms are flags, for which it joins their masks.
    takes_masks: bool,
}

impl<'a> Accumulator<'a> {
    pub(super) fn new(shared: &Shared, reduction: &'a Reduction) -> Self {
        let terms = reduction.terms.iter().map(|term| term.0);
        let (range, whole) =
            (shared.graph.joint_range(&Vec::from_iter(terms.clone())), reduction.view.bits.max(shared.lanes.narrowest));
        let ty = match reduction.op {
            Op::Float(_, lane) => vector_of(lane),
            Op::Add => vector(whole),
            Op::Mul => vector(whole.max(16)),
            // These stay within the range of their terms.
            _ => vector(terms.map(|id| shared.home(id)).fold(bits_for(range), u32::max).min(whole)),
        };
        let graph = shared.graph;
        let takes_masks = matches!(reduction.op, Op::And | Op::Or | Op::Xor)
            && reduction.terms.iter().all(|term| graph.mask_of(term.0).is_some());
        let terms = reduction.terms.iter().map(|&(id, is_negated)| match graph.mask_of(id) {
            // A count subtracts its mask, if that is as wide as the sum.
            Some(mask) if reduction.op == Op::Add && shared.home(mask) >= ty.lane_bits() => (mask, !is_negated),
            Some(mask) if takes_masks => (mask, is_negated),
            _ => (id, is_negated),
        });
        let opcode = reduction.opcode(range.fits(View { bits: ty.lane_bits(), is_signed: true }));
        Self { reduction, ty, opcode, range, terms: terms.collect(), takes_masks }
    }

    pub(super) fn latency(&self, target: &Target) -> Cycles {
        let steps = if lanewise::is_compared(self.opcode, self.ty) { 3.0 } else { 1.0 };
        steps * target.cpu.timing(self.opcode, self.ty).latency
    }

    pub(super) fn identity(&self, func: &mut Function, shared: &mut Shared) -> Value {
        let identity = match self.reduction.op {
            Op::Min => self.range.1,
            Op::Max => self.range.0,
            _ => self.reduction.identity(),
        };
        shared.constant(func, self.ty.lane_bits(), |_| identity)
    }

    /// Joins a group's terms to `total`.
    pub(super) fn add(&self, group: &mut Group, mut total: Value) -> Value {
        for is_negated in [false, true] {
            let terms = self.terms.iter().filter(|term| term.1 == is_negated);
            let vectors = Vec::from_iter(terms.flat_map(|&(id, _)| match self.reduction.op {
                Op::Add => partial_sums(group, id, self.ty.lane_bits()),
                _ => group.typed(id, self.ty),
            }));
            let at = &mut group.at();
            if let Purpose::Compared(_) = self.reduction.purpose {
                // A term may be a NaN, which a total never is.
                total = vectors
                    .into_iter()
                    .fold(total, |total, term| compared_floats::join(at, self.opcode, [total, term]));
                continue;
            }
            let inverse = if self.opcode == Opcode::Iadd { Opcode::Isub } else { Opcode::Fsub };
            if let Some(joined) = self.join(at, &vectors) {
                total = lanewise::binary(at, if is_negated { inverse } else { self.opcode }, [total, joined]);
            }
        }
        total
    }

    /// Joins the copies of an accumulator, so that twins stay neighbours until the last two.
    pub(super) fn join_ways(&self, at: &mut FuncCursor, ways: &[Value]) -> Value {
        let mut ways = ways.to_vec();
        while ways.len() > 1 {
            let upper = ways.split_off(ways.len().next_power_of_two() / 2);
            for (lower, upper) in ways.iter_mut().zip(upper) {
                *lower = operation(at, self.opcode, &[*lower, upper]);
            }
        }
        ways[0]
    }

    /// As a balanced tree.
    fn join(&self, at: &mut FuncCursor, vectors: &[Value]) -> Option<Value> {
        let mut queue =
            std::collections::VecDeque::from_iter(vectors.iter().map(|&value| edit::convert(at, self.ty, value)));
        loop {
            let first = queue.pop_front()?;
            let Some(second) = queue.pop_front() else { return Some(first) };
            queue.push_back(lanewise::binary(at, self.opcode, [first, second]));
        }
    }

    /// The terms that have gone into `total`, of which there is at least one, joined as a `ty`.
    pub(super) fn scalar(&self, at: &mut FuncCursor, total: Value, ty: Type) -> Value {
        let joined = join_lanes(at, self.opcode, total, self.ty.lane_count());
        let joined = at.ins().extractlane(joined, 0);
        let joined = if self.takes_masks { at.ins().ineg(joined) } else { joined };
        resize(at, joined, ty, self.range.0 < 0)
    }

    /// The parameter's value after those terms.
    pub(super) fn finish(&self, at: &mut FuncCursor, total: Value, start: Value) -> Value {
        let Reduction { ty, view, .. } = *self.reduction;
        let own = if ty.is_int() { integer(view.bits.max(8)) } else { ty };
        let operands = [edit::convert(at, own, start), self.scalar(at, total, own)];
        let mut result = operation(at, self.reduction.opcode(view.is_signed), &operands);
        if view.bits == 1 {
            let one = edit::constant(at, own, 1);
            result = at.ins().band(result, one);
        }
        resize(at, result, ty, view.is_signed)
    }
}

/// Vectors with lanes of `wanted` bits, whose sum is that of a group's elements.
fn partial_sums(group: &mut Group, id: Id, wanted: u32) -> Vectors {
    let (home, target) = (group.shared.home(id), group.shared.target);
    let (mut vectors, mut bits, mut range) = match dot_products(group, id, wanted) {
        Some((vectors, range)) => (vectors, 32, range),
        None if wanted > 8
            && let Some([word]) = group.shared.graph.operands(id, &Op::Popcount) =>
        {
            (group.byte_popcounts(word, group.shared.sources[&id]), 8, Range(0, 8))
        }
        None if home >= wanted.min(32) => return group.in_any_order([id], wanted)[0].clone(),
        None => (group.node(id, home), home, group.shared.graph[id].range),
    };
    if bits == 8 && wanted >= 32 && range.0 >= 0 && matches!(target.backend, Some(Backend::X64(_))) {
        let at = &mut group.at();
        return vectors.into_iter().map(|bytes| emit_step(at, Summing::ByteSums, bytes)).collect();
    }
    while bits < wanted {
        // `pmaddwd` takes its operands as signed, and `pmaddubsw` as unsigned.
        let signed = range.0 < 0 || (bits == 16 && range.fits(View { bits, is_signed: true }));
        vectors = match bits {
            32 => vectors.into_iter().flat_map(|value| group.halves(value, signed)).collect(),
            _ => vectors
                .into_iter()
                .map(|value| emit_step(&mut group.at(), Summing::PairSums { signed }, value))
                .collect(),
        };
        (bits, range) = (2 * bits, Range(2 * range.0, 2 * range.1));
    }
    vectors
}

/// Sums of neighbouring products in 32-bit lanes, as `pmaddwd` and `udot` make them, with their range.
fn dot_products(group: &mut Group, id: Id, wanted: u32) -> Option<(Vectors, Range)> {
    let (graph, shared) = (group.shared.graph, &*group.shared);
    let product = graph.bare(id, wanted);
    let factors: [Id; 2] = graph.operands(product, &Op::Mul).filter(|_| wanted >= 32)?;
    let (range, Range(least, most)) = (graph.joint_range(&factors), graph[product].range);
    let home = factors.into_iter().map(|factor| shared.home(factor)).fold(bits_for(range), u32::max);
    let (bits, signed, count) = match () {
        () if home == 8 && shared.target.machine.adds_pairwise => (8, range.0 < 0, 4),
        () if home <= 16 && range.fits(View { bits: 16, is_signed: true }) => (16, true, 2),
        () => return None,
    };
    let sums = Some(Range(count * least, count * most)).filter(|&sums| wanted == 32 || bits_for(sums) <= 32)?;
    let [left, right] = group.in_any_order(factors, bits);
    let at = &mut group.at();
    let vectors = left.into_iter().zip(right).map(|(left, right)| {
        let [low, high] = [false, true].map(|high| {
            let halves = [left, right].map(|factor| emit_step(at, Summing::Widen { signed, high }, factor));
            operation(at, Opcode::Imul, &halves)
        });
        emit_step(at, if bits == 8 { Summing::Dot8(high, signed) } else { Summing::Dot16(high) }, low)
    });
    Some((vectors.collect(), sums))
}
