//! Short sequences that have a cheaper spelling.
//!
//! ```text
//! v1 = sshr v0, 31
//! v2 = bxor v0, v1
//! v3 = isub v2, v1                v3 = iabs v0
//!
//! v1 = band v0, 255               v1 = band v0, 255
//! v2 = fcvt_from_uint v1          v2 = fcvt_from_sint v1
//! ```
//!
//! Safe because: each pair gives the same bits, except that a fused multiply-add rounds once, and so needs `contract`.
//! Pays when: the target has the shorter form.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC};
use cranelift_codegen::ir::{
    DataFlowGraph, Function, Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef, types,
};

use crate::analysis::bits;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

enum Plan {
    Absolute(Value),
    FromSigned(Value),
    /// The comparison is turned round.
    Extreme(FloatCC, [Value; 2]),
    /// `fmin` or `fmax` of a value and a constant, and the zero to add if the result needs one.
    Clamp {
        value: Value,
        constant: Value,
        zero: Option<f32>,
    },
    /// The factors and the addend, and whether the product and the addend are negated.
    Fuse([Value; 3], [bool; 2]),
}

rewrites! {
    ABSOLUTE: Values = "absolute", "a value joined twice with its sign is its absolute value";
    FROM_SIGNED: Values = "from-signed", "converted from unsigned as from signed, since the top bit is zero";
    FLOAT_EXTREME: Values = "float-extreme", "turned a comparison round, so that it and its `select` are one instruction";
    FLOAT_CLAMP: Values = "float-clamp", "took a minimum or a maximum with a constant without branches";
    CONTRACT: Values = "contract", "fused a float multiplication and an addition";
}

const FLOAT_SUMS: Kinds = Kinds::any(&[Opcode::Fadd, Opcode::Fsub]);

/// Every other idiom has one of these, and ends in one of those.
const SIGNS: Kinds = Kinds::any(&[Opcode::Sshr, Opcode::FcvtFromUint, Opcode::Fcmp, Opcode::Fmin, Opcode::Fmax]);
const ROOTS: Kinds =
    Kinds::any(&[Opcode::Isub, Opcode::Bxor, Opcode::FcvtFromUint, Opcode::Select, Opcode::Fmin, Opcode::Fmax]);

pub(crate) const PASS: Pass = Pass {
    name: "idioms",
    word: "idioms",
    scope: Scope::HotBlocks,
    needs: SIGNS.or(FLOAT_SUMS),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (func, uses) = (cx.func(), (cx.options.contract && cx.target.fma).then(|| cx.uses()));
    let insts = cx.candidates(&if uses.is_some() { ROOTS.or(FLOAT_SUMS) } else { ROOTS }).into_iter();
    let plans: Vec<(Inst, Plan)> =
        insts.filter_map(|inst| Some((inst, plan(func, cx, uses.as_deref(), inst)?))).collect();
    let carried = if uses.is_some() { carried_floats(func, cx) } else { EntitySet::new() };
    for (inst, plan) in plans {
        let (rewrite, saved) = match plan {
            Plan::Absolute(_) => (ABSOLUTE, 1.0),
            Plan::FromSigned(value) => {
                (FROM_SIGNED, if cx.func().dfg.value_type(value).bits() > 32 { 7.0 } else { 1.0 })
            }
            // A loop seldom finds a new extreme, so the branch is predicted, where `maxss` would make each turn wait.
            Plan::Extreme(_, sides) if sides.iter().any(|&side| is_running_extreme(cx, side)) => (FLOAT_EXTREME, 0.0),
            Plan::Extreme(..) => (FLOAT_EXTREME, 2.0),
            Plan::Clamp { .. } => (FLOAT_CLAMP, 2.0),
            // The loop would wait for the whole multiply-add, where it waited only for the addition. Under `fast-math`
            // its accumulator is split instead.
            Plan::Fuse([a, b, addend], _)
                if !cx.options.fast_math
                    && [a, b, addend].map(|value| carried.contains(value)) == [false, false, true] =>
            {
                (CONTRACT, 1.0 - f64::from(cx.target.cpu.issue_width))
            }
            Plan::Fuse(..) => (CONTRACT, 1.0),
        };
        cx.rewrite(inst, rewrite, saved * cx.target.cpu.issue_slot(), |func| apply(func, inst, plan));
    }
}

/// Whether `value` is what a loop carries, or is chosen from that, as in a loop that has been unrolled.
fn is_running_extreme(cx: &Editor, value: Value) -> bool {
    const MAX_CHOICES: usize = 16;
    let (dfg, mut pending) = (&cx.func().dfg, vec![value]);
    for _ in 0..MAX_CHOICES {
        let Some(value) = pending.pop() else { break };
        match dfg.value_def(value) {
            ValueDef::Param(block, _) if cx.flow.loops.is_loop_header(block).is_some() => return true,
            _ => pending.extend(pattern::operands(dfg, value, Opcode::Select).iter().flat_map(|&[_, a, b]| [a, b])),
        }
    }
    false
}

/// The floats that depend on what a loop carries round, within that loop.
fn carried_floats(func: &Function, cx: &Editor) -> EntitySet<Value> {
    let (dfg, mut carried) = (&func.dfg, EntitySet::new());
    for &block in cx.flow.domtree.cfg_rpo() {
        let Some(home) = cx.flow.loops.innermost_loop(block) else { continue };
        // Wasm carries a vector of floats as bytes.
        carried.extend(dfg.block_params(block).iter().copied().filter(|&param| !dfg.value_type(param).is_int()));
        for inst in func.layout.block_insts(block) {
            let is_inside =
                |value| pattern::home(func, value).is_some_and(|from| cx.flow.loops.innermost_loop(from) == Some(home));
            if dfg.inst_args(inst).iter().any(|&arg| carried.contains(arg) && is_inside(arg)) {
                carried.extend(dfg.inst_results(inst).iter().copied());
            }
        }
    }
    carried
}

fn plan(func: &Function, cx: &Editor, uses: Option<&Uses>, inst: Inst) -> Option<Plan> {
    use Opcode::*;
    let (dfg, needs_x64_patterns) = (&func.dfg, cx.target.machine.needs_x64_patterns);
    match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
        (Isub, &[left, right]) if needs_x64_patterns => absolute(dfg, left, right, Bxor),
        (Bxor, &[left, right]) if needs_x64_patterns => {
            absolute(dfg, left, right, Iadd).or(absolute(dfg, right, left, Iadd))
        }
        (FcvtFromUint, &[value]) if needs_x64_patterns => {
            let is_lowered = matches!(dfg.value_type(value), types::I32 | types::I64 | types::I32X4);
            (is_lowered && bits::width(dfg, value) < dfg.value_type(value).lane_bits())
                .then_some(Plan::FromSigned(value))
        }
        // Cranelift makes `minss` and `maxss` only of `lt`.
        (Select, &[condition, a, b]) if needs_x64_patterns => match dfg.insts[pattern::def(dfg, condition)?] {
            InstructionData::FloatCompare { cond: cond @ FloatCC::GreaterThan, args: [x, y], .. }
                if [x, y] == [a, b] || [x, y] == [b, a] =>
            {
                Some(Plan::Extreme(cond.swap_args(), [y, x]))
            }
            _ => None,
        },
        (opcode @ (Fmin | Fmax), &[a, b]) if needs_x64_patterns => {
            clamp(dfg, opcode, a, b).or(clamp(dfg, opcode, b, a))
        }
        (opcode @ (Fadd | Fsub), &[left, right]) => {
            let is_lowered = matches!(dfg.value_type(left), types::F32 | types::F64 | types::F32X4 | types::F64X2);
            let factors = |product| {
                let is_own = uses?.count(product) == 1 && pattern::home(func, product) == func.layout.inst_block(inst);
                pattern::operands(dfg, product, Fmul).filter(|_| is_own && is_lowered)
            };
            let subtracts = opcode == Fsub;
            let on_the_right = factors(right).map(|[a, b]| Plan::Fuse([a, b, left], [subtracts, false]));
            on_the_right.or(factors(left).map(|[a, b]| Plan::Fuse([a, b, right], [false, subtracts])))
        }
        _ => None,
    }
}

/// `minss` and `maxss` give their second operand if either is a NaN, or if both are zeros. Adding a zero makes that NaN
/// quiet, and the maximum of two zeros positive.
fn clamp(dfg: &DataFlowGraph, opcode: Opcode, value: Value, constant: Value) -> Option<Plan> {
    use Opcode::*;
    let bits = pattern::float_bits(dfg, constant)?;
    let number =
        if dfg.value_type(constant) == types::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    let is_quiet =
        matches!(pattern::opcode(dfg, value), Some(Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax | Sqrt | FcvtFromSint));
    let zero = match (opcode, number == 0.0, number.is_sign_negative()) {
        _ if number.is_nan() => return None,
        (Fmin, true, true) => return None,
        (Fmax, true, false) => Some(0.0),
        _ => (!is_quiet).then_some(-0.0),
    };
    Some(Plan::Clamp { value, constant, zero })
}

/// `x`, if `mixed` is `x` joined with its `sign` by `opcode`.
fn absolute(dfg: &DataFlowGraph, mixed: Value, sign: Value, opcode: Opcode) -> Option<Plan> {
    let ty = Some(dfg.value_type(sign)).filter(|ty| matches!(*ty, types::I32 | types::I64))?;
    let (value, _) = pattern::shift(dfg, sign, Opcode::Sshr).filter(|&(_, amount)| amount == ty.bits() - 1)?;
    let operands = pattern::operands(dfg, mixed, opcode)?;
    (operands == [value, sign] || operands == [sign, value]).then_some(Plan::Absolute(value))
}

fn apply(func: &mut Function, inst: Inst, plan: Plan) {
    let ty = func.dfg.value_type(func.dfg.first_result(inst));
    let mut at = edit::cursor(func, inst, inst);
    match plan {
        Plan::Absolute(value) => _ = func.replace(inst).iabs(value),
        Plan::FromSigned(value) => _ = func.replace(inst).fcvt_from_sint(ty, value),
        Plan::Extreme(condition, [x, y]) => func.dfg.inst_args_mut(inst)[0] = at.ins().fcmp(condition, x, y),
        Plan::Clamp { value, constant, zero } => {
            let [less, more] =
                if at.func.dfg.insts[inst].opcode() == Opcode::Fmin { [constant, value] } else { [value, constant] };
            let is_beyond = at.ins().fcmp(FloatCC::LessThan, less, more);
            let mut chosen = at.ins().select(is_beyond, constant, value);
            if let Some(zero) = zero {
                let zero = if ty == types::F32 { at.ins().f32const(zero) } else { at.ins().f64const(f64::from(zero)) };
                chosen = at.ins().fadd(chosen, zero);
            }
            edit::alias(func, inst, chosen);
        }
        Plan::Fuse([a, b, addend], negated) => {
            let [a, addend] = [(a, negated[0]), (addend, negated[1])]
                .map(|(value, negated)| if negated { at.ins().fneg(value) } else { value });
            func.replace(inst).fma(a, b, addend);
        }
    }
}
