//! The cheapest way to sum groups of lanes on each target.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value, types};
use outrigger_backend::matcher::Matcher;
use smallvec::{SmallVec, smallvec};

use super::lanes::{Group, Sum};
use crate::edit;
use crate::edit::summing::{Summing, emit_step, join_lanes};
use crate::model::selection::Backend;
use crate::model::target::Target;

struct Part {
    vector: Value,
    ty: Type,
    steps: SmallVec<[Summing; 3]>,
}

pub(super) struct Recipe {
    parts: SmallVec<[Part; 4]>,
    /// The lanes in which the parts are added, which may be narrower than the result if nothing can overflow them.
    pub lanes: Type,
    /// How many lanes of that sum matter.
    lane_count: u32,
    /// Whether it is extended as signed.
    signed: bool,
    pub opcode: Opcode,
    result: Type,
    by_pairs: bool,
    /// In machine instructions.
    pub cost: f64,
}

fn vector_of(lane_bytes: u32) -> Type {
    [types::I8X16, types::I16X8, types::I32X4, types::I64X2][lane_bytes.ilog2() as usize]
}

impl Recipe {
    /// `accumulates` asks for a vector that more can be added to before its lanes are summed.
    pub(super) fn plan(sum: &Sum, target: &Target, accumulates: bool) -> Option<Self> {
        let (matcher, opcode, result, mut groups) = (sum.matcher, sum.opcode, sum.ty, sum.groups()?);
        let first = *groups.first().filter(|_| result.bytes() <= 8)?;
        let has_psadbw = matches!(target.backend, Some(Backend::X64(_)));
        let is_bytes = |group: &Group| group.lane_bytes == 1 && !group.signed && result.bytes() > 1;
        let by_psadbw = has_psadbw && groups.iter().all(is_bytes);
        let lane_bytes = match groups.len() {
            _ if by_psadbw => 8,
            // One vector's lanes cannot overflow lanes twice as wide.
            1 if !accumulates => result.bytes().min(2 * first.lane_bytes),
            _ => result.bytes(),
        };
        let lanes = vector_of(lane_bytes);
        let by_pairs = opcode == Opcode::Iadd
            && target.machine.adds_pairwise
            && (lane_bytes == 4 || (lane_bytes < 4 && target.backend.is_some()));
        let (parts, lane_count, signed) = (smallvec![], lanes.lane_count(), groups.len() == 1 && first.signed);
        let mut this = Self { parts, lanes, lane_count, signed, opcode, result, by_pairs, cost: groups.len() as f64 };
        // `psadbw` keeps the halves apart, so the high one need not be cleared.
        if by_psadbw && groups.iter().all(|group| group.half == Some(false)) {
            this.lane_count = 1;
            for group in groups.iter_mut() {
                group.half = None;
            }
        }
        while let Some(group) = groups.pop() {
            let part = this.part(matcher, target, group, &mut groups, has_psadbw && is_bytes(&group))?;
            this.parts.push(part);
        }
        let halvings = f64::from(this.lane_count.ilog2());
        this.cost += if accumulates {
            0.0
        } else if by_pairs {
            1.0
        } else {
            2.0 * halvings
        };
        Some(this)
    }

    /// Brings a group to `self.lanes`, perhaps together with one of the `others`.
    fn part(
        &mut self,
        matcher: Matcher,
        target: &Target,
        Group { mut vector, mut lane_bytes, signed, half }: Group,
        others: &mut SmallVec<[Group; 4]>,
        has_psadbw: bool,
    ) -> Option<Part> {
        let (ty, wanted) = (vector_of(lane_bytes), self.lanes.lane_type().bytes());
        let mut steps: SmallVec<[Summing; 3]> = smallvec![];
        let has_dot = matches!(target.backend, Some(Backend::Aarch64(features)) if features.dotprod);
        let products = others.iter().enumerate().find_map(|(index, other)| {
            let are_whole = self.opcode == Opcode::Iadd
                && (half, other.half) == (None, None)
                && matcher.ty(other.vector) == ty
                && (lane_bytes, signed) == (other.lane_bytes, other.signed);
            let mut orders = [[vector, other.vector], [other.vector, vector]]
                .into_iter()
                .filter(|_| are_whole && matcher.ty(vector) == ty);
            orders.find_map(|halves| Some((index, halves, matcher.both_products(halves)?.1)))
        });
        match (products, half) {
            (Some((index, [low, high], is_signed)), _)
                if wanted == 4
                    && ((lane_bytes == 4 && is_signed && !target.machine.adds_pairwise)
                        || (lane_bytes == 2 && is_signed == signed && has_dot)) =>
            {
                others.remove(index);
                steps.push(if lane_bytes == 4 { Summing::Dot16(high) } else { Summing::Dot8(high, signed) });
                // It takes in both multiplications, and the sum of the two groups.
                (vector, lane_bytes, self.cost) = (low, 4, self.cost - 3.0);
            }
            (_, None) if has_psadbw => {
                steps.push(Summing::ByteSums);
                lane_bytes = wanted;
                self.cost -= if matches!(matcher.difference(vector), Some((_, false))) { 3.0 } else { 0.0 };
            }
            (_, Some(high)) if lane_bytes < wanted => {
                steps.push(Summing::Widen { signed, high });
                lane_bytes *= 2;
            }
            (_, Some(_)) => return None,
            (_, None) => {}
        }
        let doublings = (wanted / lane_bytes).ilog2() as usize;
        // CLIF has no pairwise addition of 64-bit lanes.
        if doublings > 0 && wanted == 8 {
            return None;
        }
        steps.extend(std::iter::repeat_n(Summing::PairSums { signed }, doublings));
        // `uaddlv` does the last doubling.
        let is_free = doublings > 0 && self.by_pairs && target.backend.is_some();
        self.cost += steps.len() as f64 - f64::from(is_free);
        Some(Part { vector, ty, steps })
    }

    /// A vector whose lanes have the sum.
    pub(super) fn emit_vector(&self, at: &mut FuncCursor) -> Value {
        let mut total = None;
        for part in &self.parts {
            let start = edit::convert(at, part.ty, part.vector);
            let stepped = part.steps.iter().fold(start, |vector, &step| emit_step(at, step, vector));
            let vector = edit::convert(at, self.lanes, stepped);
            total = Some(total.map_or(vector, |total| edit::operation(at, self.opcode, &[total, vector])));
        }
        total.expect("a recipe has a part")
    }

    pub(super) fn emit_scalar(&self, at: &mut FuncCursor, vector: Value) -> Value {
        let total = match self.by_pairs {
            true => (0..self.lane_count.ilog2()).fold(vector, |total, _| at.ins().iadd_pairwise(total, total)),
            false => join_lanes(at, self.opcode, vector, self.lane_count),
        };
        let scalar = at.ins().extractlane(total, 0);
        match self.signed && self.result.bits() > self.lanes.lane_bits() {
            true => at.ins().sextend(self.result, scalar),
            false => edit::convert(at, self.result, scalar),
        }
    }
}
