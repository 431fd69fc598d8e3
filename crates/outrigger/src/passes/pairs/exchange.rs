//! Pairs of instructions that between them give back their two operands, in some order.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, InstructionData, Opcode, Type, Value};

use crate::analysis::bytes::{self, Byte, ByteFacts, uncast};
use crate::analysis::pattern;
use crate::model::refusals::SPECTRE_GUARD;
use crate::model::rules::Refusal;

/// How a pair may have been exchanged.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    /// Each aligned run of this many bits was exchanged as one.
    pub bits: u32,
    pub nan_lanes: NanLanes,
}

/// `fmin` and `fmax` both give a NaN if either operand is one, which only a consumer with the same lanes forgives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NanLanes {
    None,
    Of(Type),
    /// It happened in lanes of two sizes, so that no consumer can.
    Mixed,
}

impl Unit {
    pub(super) const WHOLE: Self = Self { bits: 128, nan_lanes: NanLanes::None };

    fn of(bits: u32) -> Self {
        Self { bits, nan_lanes: NanLanes::None }
    }

    pub(super) fn and(self, other: Self) -> Self {
        let bits = self.bits.min(other.bits);
        let nan_lanes = match (self.nan_lanes, other.nan_lanes) {
            (NanLanes::None, lanes) | (lanes, NanLanes::None) => lanes,
            (one, other) => {
                if one == other {
                    one
                } else {
                    NanLanes::Mixed
                }
            }
        };
        Self { bits, nan_lanes }
    }
}

/// What `x` and `y` were made from, with any casts removed. `Some(Err(_))` is a pair that must stay.
pub(super) fn exchanged(dfg: &DataFlowGraph, [x, y]: [Value; 2]) -> Option<Result<([Value; 2], Unit), Refusal>> {
    use Opcode::*;
    let (first, second) = (pattern::def(dfg, x)?, pattern::def(dfg, y)?);
    let last_two = |inst| dfg.inst_args(inst).last_chunk::<2>().map(|args| args.map(|arg| uncast(dfg, arg)));
    let ([a, b], others) = (last_two(first)?, last_two(second)?);
    let is_mirrored = others == [b, a];
    if !is_mirrored && others != [a, b] {
        return None;
    }
    let (ty, selector) = (dfg.value_type(x), |inst| dfg.inst_args(inst)[0]);
    let lanes = (ty == dfg.value_type(y)).then(|| Unit::of(ty.lane_bits()));
    let unit = match (dfg.insts[first].opcode(), dfg.insts[second].opcode()) {
        (Smin, Smax) | (Smax, Smin) | (Umin, Umax) | (Umax, Umin) => lanes?,
        (Fmin, Fmax) | (Fmax, Fmin) => Unit { nan_lanes: NanLanes::Of(ty), ..lanes? },
        (Select, Select) => (agree(dfg, [first, second].map(|inst| truth(dfg, selector(inst))))? == is_mirrored)
            .then_some(Unit::WHOLE)?,
        (Bitselect, Bitselect) => {
            let masks = [first, second].map(|inst| mask(dfg, selector(inst)));
            // A scalar comparison gives 0 or 1, so the opposite comparison is not the opposite mask.
            match agree(dfg, masks).filter(|_| ty.is_vector() || masks[0].0 == masks[1].0) {
                Some(agree) if agree == is_mirrored => Unit::of(uniform_bits(dfg, masks[0].0)),
                _ => blended(dfg, [x, y], [a, b])?,
            }
        }
        // It takes each lane by that lane's top bit, or each byte by its own.
        (Blendv, Blendv) if is_mirrored && uncast(dfg, selector(first)) == uncast(dfg, selector(second)) => {
            lanes.map(|_| Unit::of(uniform_bits(dfg, uncast(dfg, selector(first)))))?
        }
        (Shuffle, Shuffle) => blended(dfg, [x, y], [a, b])?,
        (SelectSpectreGuard, SelectSpectreGuard) => return Some(Err(SPECTRE_GUARD)),
        _ => return None,
    };
    Some(Ok(([a, b], unit)))
}

/// A condition or a mask, and whether it is inverted.
type Selector = (Value, bool);

/// Caps the negations and extensions seen through on a selector.
const MAX_WRAPPERS: usize = 4;

fn unwrap(value: Value, step: impl Fn(Value) -> Option<Selector>) -> Selector {
    let inner = |&(value, inverted): &Selector| step(value).map(|(inner, inverts)| (inner, inverted ^ inverts));
    std::iter::successors(Some((value, false)), inner)
        .take(MAX_WRAPPERS + 1)
        .last()
        .expect("the sequence starts with the value")
}

/// A `select`'s condition, of which only being zero or not matters.
fn truth(dfg: &DataFlowGraph, condition: Value) -> Selector {
    unwrap(condition, |value| match dfg.insts[pattern::def(dfg, value)?] {
        InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Sextend, arg } => Some((arg, false)),
        InstructionData::IntCompare { cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [tested, zero], .. } => {
            (pattern::unsigned(dfg, zero) == Some(0)).then_some((tested, cond == IntCC::Equal))
        }
        InstructionData::Binary { opcode: Opcode::Bxor, args: [flag, one] } => {
            let compared = pattern::operands(dfg, flag, Opcode::Uextend).map_or(flag, |[narrow]| narrow);
            let is_zero_or_one = matches!(pattern::opcode(dfg, compared), Some(Opcode::Icmp | Opcode::Fcmp));
            (is_zero_or_one && pattern::unsigned(dfg, one) == Some(1)).then_some((flag, true))
        }
        _ => None,
    })
}

/// A `bitselect`'s mask, of which every bit matters.
fn mask(dfg: &DataFlowGraph, mask: Value) -> Selector {
    unwrap(uncast(dfg, mask), |value| {
        pattern::operands(dfg, value, Opcode::Bnot).map(|[inner]| (uncast(dfg, inner), true))
    })
}

/// Whether two selectors always choose alike, or always the opposite. `None` if neither is known.
fn agree(dfg: &DataFlowGraph, [(p, p_inverted), (q, q_inverted)]: [Selector; 2]) -> Option<bool> {
    fn compare<Code: CondCode + PartialEq>(
        one: (Code, [Value; 2]),
        (code, [a, b]): (Code, [Value; 2]),
    ) -> Option<bool> {
        let spellings = [(code, [a, b]), (code.swap_args(), [b, a])];
        let is = |code: Code| spellings.contains(&(code, one.1));
        if is(one.0) { Some(true) } else { is(one.0.complement()).then_some(false) }
    }
    let definitions = || Some((dfg.insts[pattern::def(dfg, p)?], dfg.insts[pattern::def(dfg, q)?]));
    let alike = match definitions() {
        _ if p == q => true,
        Some((
            InstructionData::IntCompare { cond, args, .. },
            InstructionData::IntCompare { cond: other, args: others, .. },
        )) => compare((cond, args), (other, others))?,
        Some((
            InstructionData::FloatCompare { cond, args, .. },
            InstructionData::FloatCompare { cond: other, args: others, .. },
        )) => compare((cond, args), (other, others))?,
        _ => return None,
    };
    Some(alike ^ p_inverted ^ q_inverted)
}

/// The size of the aligned runs of `mask` that are known to be all ones or all zeros.
fn uniform_bits(dfg: &DataFlowGraph, mask: Value) -> u32 {
    let ty = dfg.value_type(mask);
    let spreads_sign = pattern::shift(dfg, mask, Opcode::Sshr).is_some_and(|(_, amount)| amount == ty.lane_bits() - 1);
    match (pattern::opcode(dfg, mask), bytes::vector_constant(dfg, mask)) {
        (Some(Opcode::Icmp | Opcode::Fcmp), _) if ty.is_vector() => ty.lane_bits(),
        (Some(Opcode::Bmask), _) => ty.lane_bits(),
        (_, Some(bytes)) if bytes.iter().all(|&byte| byte == 0 || byte == 0xff) => uniform_runs(bytes),
        _ if spreads_sign => ty.lane_bits(),
        _ => 1,
    }
}

fn uniform_runs<T: PartialEq>(bytes: [T; 16]) -> u32 {
    let is_uniform = |&size: &usize| bytes.chunks(size).all(|run| run.iter().all(|byte| *byte == run[0]));
    8 * [16, 8, 4, 2].into_iter().find(is_uniform).unwrap_or(1) as u32
}

/// Two blends with constant masks, where each takes the bytes that the other leaves.
fn blended(dfg: &DataFlowGraph, blends: [Value; 2], [a, b]: [Value; 2]) -> Option<Unit> {
    let [x, y] = blends
        .map(|blend| ByteFacts::default().origins(dfg, blend).filter(|_| bytes::is_vector(dfg.value_type(blend))));
    let (x, y) = (x?, y?);
    let from = |byte: Byte, position: usize| match byte {
        Byte::Of(source, index) if usize::from(index) == position => Some(uncast(dfg, source)),
        _ => None,
    };
    let taken: [_; 16] = std::array::from_fn(|position| [from(x[position], position), from(y[position], position)]);
    taken
        .iter()
        .all(|pair| *pair == [Some(a), Some(b)] || *pair == [Some(b), Some(a)])
        .then(|| Unit::of(uniform_runs(taken)))
}
