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
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit;
use crate::pipeline::Cx;
use crate::report::Rewrite;

/// Caps the instructions that are looked through to find a value's top bit.
const MAX_STEPS: usize = 8;

enum Plan {
    Absolute(Value),
    FromSigned(Value),
    /// The comparison is turned round.
    Extreme(FloatCC, [Value; 2]),
    /// The factors and the addend, and whether the product and the addend are negated.
    Fuse([Value; 3], [bool; 2]),
}

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let uses = (cx.spec.contract && cx.target.fma).then(|| Uses::compute(func));
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let plans: Vec<(Inst, Plan)> =
        insts.filter_map(|inst| Some((inst, plan(func, cx, uses.as_ref(), inst)?))).collect();
    let carried = if uses.is_some() { carried_floats(func, cx) } else { EntitySet::new() };
    for (inst, plan) in plans {
        let (rewrite, saved) = match plan {
            Plan::Absolute(_) => (Rewrite::Absolute, 1.0),
            Plan::FromSigned(value) => {
                (Rewrite::FromSigned, if func.dfg.value_type(value).bits() > 32 { 7.0 } else { 1.0 })
            }
            Plan::Extreme(..) => (Rewrite::FloatExtreme, 2.0),
            // The loop would wait for the whole multiply-add, where it waited only for the addition. Under `fast-math`
            // its accumulator is split instead.
            Plan::Fuse([a, b, addend], _)
                if !cx.spec.fast_math
                    && [a, b, addend].map(|value| carried.contains(value)) == [false, false, true] =>
            {
                (Rewrite::Contract, 1.0 - f64::from(cx.target.cpu.issue_width))
            }
            Plan::Fuse(..) => (Rewrite::Contract, 1.0),
        };
        if cx.accept(func, inst, rewrite, saved * cx.target.cpu.issue_slot()) {
            apply(func, inst, plan);
        }
    }
}

/// The floats that depend on what a loop carries round, within that loop.
fn carried_floats(func: &Function, cx: &Cx) -> EntitySet<Value> {
    let (dfg, mut carried) = (&func.dfg, EntitySet::new());
    for &block in cx.domtree.cfg_rpo() {
        let Some(home) = cx.loops.innermost_loop(block) else { continue };
        // Wasm carries a vector of floats as bytes.
        carried.extend(dfg.block_params(block).iter().copied().filter(|&param| !dfg.value_type(param).is_int()));
        for inst in func.layout.block_insts(block) {
            let is_inside =
                |value| pattern::home(func, value).is_some_and(|from| cx.loops.innermost_loop(from) == Some(home));
            if dfg.inst_args(inst).iter().any(|&arg| carried.contains(arg) && is_inside(arg)) {
                carried.extend(dfg.inst_results(inst).iter().copied());
            }
        }
    }
    carried
}

fn plan(func: &Function, cx: &Cx, uses: Option<&Uses>, inst: Inst) -> Option<Plan> {
    use Opcode::*;
    let (dfg, x64) = (&func.dfg, cx.target.is_x64());
    match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
        (Isub, &[left, right]) if x64 => absolute(dfg, left, right, Bxor),
        (Bxor, &[left, right]) if x64 => absolute(dfg, left, right, Iadd).or(absolute(dfg, right, left, Iadd)),
        (FcvtFromUint, &[value]) if x64 => {
            let is_lowered = matches!(dfg.value_type(value), types::I32 | types::I64 | types::I32X4);
            (is_lowered && is_natural(dfg, value)).then_some(Plan::FromSigned(value))
        }
        // Cranelift makes `minss` and `maxss` only of `lt`.
        (Select, &[condition, a, b]) if x64 => match dfg.insts[pattern::def(dfg, condition)?] {
            InstructionData::FloatCompare { cond: cond @ FloatCC::GreaterThan, args: [x, y], .. }
                if [x, y] == [a, b] || [x, y] == [b, a] =>
            {
                Some(Plan::Extreme(cond.swap_args(), [y, x]))
            }
            _ => None,
        },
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

/// `x`, if `mixed` is `x` joined with its `sign` by `opcode`.
fn absolute(dfg: &DataFlowGraph, mixed: Value, sign: Value, opcode: Opcode) -> Option<Plan> {
    let ty = Some(dfg.value_type(sign)).filter(|ty| matches!(*ty, types::I32 | types::I64))?;
    let (value, _) = pattern::shift(dfg, sign, Opcode::Sshr).filter(|&(_, amount)| amount == ty.bits() - 1)?;
    let operands = pattern::operands(dfg, mixed, opcode)?;
    (operands == [value, sign] || operands == [sign, value]).then_some(Plan::Absolute(value))
}

/// Whether the top bit of each lane is known to be zero.
fn is_natural(dfg: &DataFlowGraph, value: Value) -> bool {
    use Opcode::*;
    let lane_bytes = dfg.value_type(value).lane_type().bytes() as usize;
    // It is enough that one of these is.
    let mut pending = vec![value];
    for _ in 0..MAX_STEPS {
        let Some(value) = pending.pop() else { break };
        if let Some(bytes) = pattern::vector_constant(dfg, value) {
            if bytes.chunks(lane_bytes).all(|lane| lane[lane_bytes - 1] < 0x80) {
                return true;
            }
            continue;
        }
        let source = pattern::uncast(dfg, value);
        let Some(inst) =
            pattern::def(dfg, source).filter(|_| dfg.value_type(source).lane_type().bytes() as usize == lane_bytes)
        else {
            continue;
        };
        match dfg.insts[inst].opcode() {
            Uextend | UwidenLow | UwidenHigh | Uload8 | Uload16 | Uload32 | Uload16x4 | Popcnt | Clz | Ctz => {
                return true;
            }
            Iconst if pattern::signed(dfg, source) >= Some(0) => return true,
            Ushr if pattern::shift(dfg, source, Ushr).is_some_and(|(_, amount)| amount > 0) => return true,
            Band | Umin | Smax | Splat => pending.extend(dfg.inst_args(inst)),
            _ => {}
        }
    }
    false
}

fn apply(func: &mut Function, inst: Inst, plan: Plan) {
    let ty = func.dfg.value_type(func.dfg.first_result(inst));
    let mut at = edit::cursor(func, inst, inst);
    match plan {
        Plan::Absolute(value) => _ = func.replace(inst).iabs(value),
        Plan::FromSigned(value) => _ = func.replace(inst).fcvt_from_sint(ty, value),
        Plan::Extreme(condition, [x, y]) => func.dfg.inst_args_mut(inst)[0] = at.ins().fcmp(condition, x, y),
        Plan::Fuse([a, b, addend], negated) => {
            let [a, addend] = [(a, negated[0]), (addend, negated[1])]
                .map(|(value, negated)| if negated { at.ins().fneg(value) } else { value });
            func.replace(inst).fma(a, b, addend);
        }
    }
}
