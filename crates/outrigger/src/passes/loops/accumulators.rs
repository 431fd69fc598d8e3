//! Splits an accumulator that holds its loop up into several, which take turns.
//!
//! ```text
//! block1(v1):                          block1(v1, v5):
//!     v2 = imul v1, v3                     v2 = imul v1, v3
//!     brif v0, block1(v2), block2          brif v0, block1(v5, v2), block2
//! block2:                              block2:
//!     return v2                            return (imul v2, v5)
//! ```
//!
//! Taking turns costs register moves, which take no time to execute. It does what unrolling would, with no second copy
//! of the loop, and leaves every trap, fuel check and epoch check where it was.
//!
//! Safe because: the operation is associative and commutative, and the accumulators together always hold the old one.
//! Floats need `fast-math`.
//! Pays when: the operation's latency is longer than the loop takes to issue.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, InstBuilder, Opcode, Type, Value, types};

use crate::analysis::{chain, pattern};
use crate::edit::accumulators::Accumulator;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::refusals::STRICT_FLOAT;
use crate::model::rules::rewrites;

/// With more, the moves cost what the latency did.
const MAX_WAYS: u32 = 4;

/// The iterations that the joining after the loop is taken to be spread over.
const ITERATIONS: f64 = 16.0;

/// Smaller gains are within the model's error.
const MIN_GAIN: Cycles = Cycles(0.6);

rewrites! {
    SPLIT_ACCUMULATOR: Values = "split-accumulator", "a loop takes turns among several accumulators, which are joined after it";
}

pub(crate) const PASS: Pass = Pass {
    name: "split-accumulators",
    word: "loops",
    scope: Scope::HotBlocks,
    needs: chain::LINKS,
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (func, loops, cpu) = (cx.func(), cx.inner_loops(), cx.target.cpu);
    let latency = |func: &Function, next| cpu.latency(&func.dfg, func.dfg.value_def(next).unwrap_inst());
    let is_slow = |next| {
        let ty = func.dfg.value_type(next);
        let is_plain = pattern::is_vector(ty) || matches!(ty, types::I32 | types::I64 | types::F32 | types::F64);
        is_plain && family(func, next).is_some() && latency(func, next) > Cycles(1.0)
    };
    let mut found = Accumulator::all(cx, &loops, is_slow);
    found.retain(|carried| {
        accumulates(func, carried) && !carried.inner.calls(func) && !cx.twinned.contains(carried.inner.header)
    });
    if found.is_empty() {
        return;
    }
    let lowering = cx.lowering();
    // A loop goes no faster until all its slow accumulators are split.
    for group in found.chunk_by(|a, b| a.inner.header == b.inner.header) {
        let func = cx.func();
        let emitted = group[0].inner.insts(func).filter(|&inst| lowering.is_emitted(inst)).count() as f64;
        let slowest = group.iter().map(|carried| latency(func, carried.next)).fold(Cycles::ZERO, Cycles::max);
        let time = |ways: u32| {
            let (ways, issue) = (f64::from(ways), (emitted + f64::from(ways) * group.len() as f64) * cpu.issue_slot());
            issue.max(slowest / ways) + (ways - 1.0) * slowest / ITERATIONS
        };
        let Some(ways) = (2..=MAX_WAYS.min(cx.options.max_width)).min_by(|&a, &b| time(a).total_cmp(&time(b))) else {
            continue;
        };
        for carried in group {
            let link = cx.func().dfg.value_def(carried.next).unwrap_inst();
            if chain::is_float(&cx.func().dfg, link) && !cx.options.fast_math {
                cx.refuse(link, STRICT_FLOAT);
            } else {
                cx.rewrite(link, SPLIT_ACCUMULATOR, slowest - time(ways) - MIN_GAIN, |func| apply(func, carried, ways));
            }
        }
    }
}

fn family(func: &Function, next: Value) -> Option<Opcode> {
    chain::family(&func.dfg, pattern::def(&func.dfg, next)?)
}

/// Whether the next value is the parameter with one term added or subtracted.
fn accumulates(func: &Function, carried: &Accumulator) -> bool {
    let link = func.dfg.value_def(carried.next).unwrap_inst();
    match (func.dfg.insts[link].opcode(), func.dfg.inst_args(link)) {
        (Opcode::Fma, args) => args[2] == carried.param,
        (Opcode::Isub | Opcode::Fsub, args) => args[0] == carried.param,
        (_, args) => args.contains(&carried.param),
    }
}

fn apply(func: &mut Function, carried: &Accumulator, ways: u32) {
    let (opcode, ty) = (family(func, carried.next).expect("it is a link"), func.dfg.value_type(carried.param));
    let entry = carried.inner.entry;
    let start = carried.start(func);
    let start = identity(&mut edit::cursor(func, entry, entry), opcode, ty).unwrap_or(start);
    let others: Vec<Value> = (1..ways).map(|_| carried.add_param(func, start)).collect();
    carried.pass_back(func, others[0], &[&others[1..], &[carried.next]].concat());
    carried
        .finish(func, |at, own| others.iter().fold(own, |total, &other| edit::operation(at, opcode, &[total, other])));
}

/// `None` for an operation that may as well take its start twice.
fn identity(at: &mut FuncCursor, opcode: Opcode, ty: Type) -> Option<Value> {
    let lane = ty.lane_type();
    let bits = match opcode {
        Opcode::Iadd | Opcode::Bxor => 0,
        Opcode::Imul => 1,
        Opcode::Fadd => 1 << (lane.bits() - 1),
        Opcode::Fmul if lane == types::F32 => 1f32.to_bits().into(),
        Opcode::Fmul => 1f64.to_bits(),
        _ => return None,
    };
    let integer = edit::constant(at, lane.as_int(), bits);
    let scalar = edit::convert(at, lane, integer);
    Some(if ty.is_vector() { at.ins().splat(ty, scalar) } else { scalar })
}
