//! Which of our instructions computes a CLIF instruction together with the ones that feed it.
//!
//! ```text
//! v3 = umax v1, v2
//! v4 = umin v1, v2
//! v5 = isub v3, v4
//! v6 = uwiden_low v5
//! v7 = iadd v0, v6        uabal v0.8h, v1.8b, v2.8b
//! ```
//!
//! Safe because: each idiom is the instruction's definition, lane for lane. What it covers stays in the function, and
//! is lowered too if anything else uses it.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use outrigger_ir::pattern;

use super::encode::{Operation, Vector};
use crate::matcher::{Half, Matcher};
use crate::rules::Rewrite;

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub dotprod: bool,
}

#[derive(Clone, Copy)]
pub struct Selected {
    pub vector: Vector,
    /// For an operation that accumulates, `None` stands for zero.
    pub accumulator: Option<Value>,
    /// With one source, both are the same.
    pub sources: [Value; 2],
}

impl Selected {
    fn new(operation: Operation, sources: [Value; 2], lane_bits: u32, Half { signed, high }: Half) -> Option<Self> {
        let vector = Vector { operation, lane_bits: lane_bits as u8, signed, high, shift: 0 };
        operation.takes(lane_bits).then_some(Self { vector, accumulator: None, sources })
    }

    fn shifting(operation: Operation, source: Value, lane_bits: u32, signed: bool, shift: u32) -> Option<Self> {
        let this = Self::new(operation, [source; 2], lane_bits, whole(signed))?;
        Some(Self { vector: Vector { shift: shift as u8, ..this.vector }, ..this })
    }

    /// Adds the term to `accumulator`.
    fn onto(self, accumulator: Value) -> Self {
        match self.vector.operation.accumulates() {
            true => Self { accumulator: Some(accumulator), ..self },
            false => Self { sources: [accumulator, self.sources[1]], ..self },
        }
    }

    pub fn rewrite(&self) -> Rewrite {
        use Operation::*;
        match self.vector.operation {
            Abd | Abdl => Rewrite::AbsoluteDifference,
            Aba | Abal | Mla | Mls | Mlal | Mlsl | Adalp | Dot | Sra => Rewrite::Accumulate,
            Addl | Subl | Addw | Subw => Rewrite::Widen,
            Addv | Addlv => Rewrite::SumLanes,
            Sri => Rewrite::Rotate,
        }
    }
}

fn whole(signed: bool) -> Half {
    Half { signed, high: false }
}

pub fn select(m: Matcher, features: Features, inst: Inst) -> Option<Selected> {
    let data = m.dfg().insts[inst];
    let &[result] = m.dfg().inst_results(inst) else { return None };
    // Cranelift would fold the extraction into an extension, and so pass us by.
    let extended = matches!(data.opcode(), Opcode::Uextend | Opcode::Sextend) && m.ty(result).bits() <= 64;
    let lane = if extended { pattern::def(m.dfg(), m.dfg().inst_args(inst)[0])? } else { inst };
    if let InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm: 0 } = m.dfg().insts[lane] {
        return sum_of_lanes(m, arg);
    }
    let ty = Some(m.ty(result)).filter(|&ty| pattern::is_vector(ty))?;
    let narrow = ty.lane_bits() / 2;
    let plain = || {
        if let Some((raised, [_, low], up)) = m.funnel(result) {
            let bits = m.ty(raised).lane_bits();
            return Some(Selected::shifting(Operation::Sri, low, bits, false, bits - up)?.onto(raised));
        }
        let ((sources, signed), lanes) = m.difference_in_any_lanes(result)?;
        Selected::new(Operation::Abd, sources, lanes.lane_bits(), whole(signed))
    };
    match data.opcode() {
        Opcode::Iadd | Opcode::Isub => plain().or_else(|| sum(m, features, inst, result)),
        Opcode::Bor | Opcode::Bxor => plain(),
        Opcode::UwidenLow | Opcode::UwidenHigh | Opcode::Iabs => {
            let (sources, half) = m.long_difference(result)?;
            Selected::new(Operation::Abdl, sources, narrow, half)
        }
        Opcode::IaddPairwise => dot(m, features, result),
        _ => None,
    }
}

/// An addition or a subtraction that does the work of one operand, or widens both.
fn sum(m: Matcher, features: Features, inst: Inst, result: Value) -> Option<Selected> {
    let opcode = m.dfg().insts[inst].opcode();
    let ([left, right], subtracts) = (m.operands(result, opcode)?, opcode == Opcode::Isub);
    // Cranelift makes `usdot` of such a tree.
    if m.quad_sums(left).is_some() && dot(m, features, left).is_none() {
        return None;
    }
    let fused = |accumulator, value| Some(term(m, features, inst, value, subtracts)?.onto(accumulator));
    let choices = [fused(left, right), if subtracts { None } else { fused(right, left) }].into_iter().flatten();
    let long = || {
        let (sources, half) = m.widened(result, opcode)?;
        Selected::new(
            if subtracts { Operation::Subl } else { Operation::Addl },
            sources,
            m.ty(result).lane_bits() / 2,
            half,
        )
    };
    choices.clone().find(|choice| choice.accumulator.is_some()).or_else(long).or(choices.clone().next())
}

/// The instruction that computes `value` while `user` adds or subtracts it, still without its accumulator.
pub fn term(m: Matcher, features: Features, user: Inst, value: Value, subtracts: bool) -> Option<Selected> {
    use Operation::*;
    let (bits, narrow) = (m.ty(value).lane_bits(), m.ty(value).lane_bits() / 2);
    if !pattern::is_vector(m.ty(value)) || !m.is_private(value, user) {
        return None;
    }
    let either = |adding, subtracting| if subtracts { subtracting } else { adding };
    let only_added = || {
        if let Some((sources, half)) = m.long_difference(value) {
            Selected::new(Abal, sources, narrow, half)
        } else if let Some((sources, signed)) = m.difference(value) {
            Selected::new(Aba, sources, bits, whole(signed))
        } else if let Some((source, signed)) = m.pair_sums(value) {
            Selected::new(Adalp, [source; 2], narrow, whole(signed))
        } else if let Some((source, amount)) = m.shift(value, Opcode::Ushr) {
            Selected::shifting(Sra, source, bits, false, amount)
        } else if let Some((source, amount)) = m.shift(value, Opcode::Sshr) {
            Selected::shifting(Sra, source, bits, true, amount)
        } else {
            dot(m, features, value)
        }
    };
    if !subtracts && let Some(selected) = only_added() {
        Some(selected)
    } else if let Some((sources, half)) = m.widened(value, Opcode::Imul) {
        Selected::new(either(Mlal, Mlsl), sources, narrow, half)
    } else if let Some(sources) = m.operands(value, Opcode::Imul) {
        Selected::new(either(Mla, Mls), sources, bits, whole(false))
    } else {
        let (source, half) = m.widening(value)?;
        Selected::new(either(Addw, Subw), [source; 2], narrow, half)
    }
}

fn dot(m: Matcher, features: Features, value: Value) -> Option<Selected> {
    let (products, summed_signed) = m.quad_sums(value).filter(|_| features.dotprod)?;
    let (sources, signed) = m.both_products(products).filter(|&(_, signed)| signed == summed_signed)?;
    Selected::new(Operation::Dot, sources, 8, whole(signed))
}

/// The sum of all lanes, if `ladder` has added neighbours until that is in its first.
fn sum_of_lanes(m: Matcher, ladder: Value) -> Option<Selected> {
    let ty = Some(m.ty(ladder)).filter(|&ty| pattern::is_vector(ty))?;
    let step = |value| m.operands(value, Opcode::IaddPairwise).filter(|&[a, b]| m.same(a, b)).map(|[a, _]| a);
    let source = (0..ty.lane_count().ilog2()).try_fold(ladder, |value, _| step(value))?;
    match m.pair_sums(source) {
        Some((narrow, signed)) => Selected::new(Operation::Addlv, [narrow; 2], ty.lane_bits() / 2, whole(signed)),
        None => Selected::new(Operation::Addv, [source; 2], ty.lane_bits(), whole(false)),
    }
}
