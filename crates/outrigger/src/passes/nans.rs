//! Canonicalises a NaN only where its bits can be seen.
//!
//! ```text
//! loop: s = canonical(s + canonical(a * b))          loop: s = s + a * b
//! return s                                           return canonical(s)
//! ```
//!
//! Safe because: arithmetic on any NaN gives a NaN, which is canonicalised in its turn, and neither a comparison nor a
//! conversion to an integer tells one NaN from another.
//! Pays when: always, since what is left runs no more often than before.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, types};

use crate::analysis::incoming::Incoming;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::operands::{Operand, on_own_edges};
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::refusals::DEBUGGED;
use crate::model::rules::rewrites;

rewrites! {
    DELAY_CANONICAL: ControlFlow = "delay-canonical-nans", "canonicalised NaNs only where their bits can be seen";
}

pub(crate) const PASS: Pass = Pass {
    name: "nans",
    word: "nans",
    scope: Scope::UsedFunction,
    needs: Kinds::any(&[Opcode::Fcmp]),
    run,
    rewrites: REWRITES,
};

/// The instructions of one canonicalisation.
const SEQUENCE: f64 = 4.0;

/// How a value is read, through casts and phis.
#[derive(Clone, Copy, Default, PartialEq)]
enum Read {
    #[default]
    Never,
    /// Only as floats of this type, by what does not tell NaNs apart.
    Blindly(Type),
    Exactly,
}

impl Read {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Never, any) | (any, Self::Never) => any,
            _ if self == other => self,
            _ => Self::Exactly,
        }
    }

    fn of(dfg: &DataFlowGraph, user: Inst, value: Value) -> Self {
        use Opcode::*;
        match dfg.insts[user].opcode() {
            Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax | Sqrt | Ceil | Floor | Trunc | Nearest | Fpromote
            | Fdemote | Fcmp | FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => {
                Self::Blindly(dfg.value_type(value))
            }
            _ => Self::Exactly,
        }
    }
}

fn canonical_bits(ty: Type) -> Option<u64> {
    match ty.lane_type() {
        types::F32 => Some(Ieee32::NAN.bits().into()),
        types::F64 => Some(Ieee64::NAN.bits()),
        _ => None,
    }
}

/// The bits of each lane of a constant that is read as a `ty`. Of a vector that stands for a scalar, only the first counts.
fn constant_lanes(dfg: &DataFlowGraph, value: Value, ty: Type) -> Option<Vec<u64>> {
    if let Some(bytes) = pattern::vector_constant(dfg, value) {
        let lanes = bytes.chunks(ty.lane_bits() as usize / 8).take(ty.lane_count() as usize);
        return Some(lanes.map(|lane| lane.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))).collect());
    }
    let scalar = match dfg.insts[pattern::def(dfg, pattern::uncast(dfg, value))?] {
        InstructionData::Unary { opcode: Opcode::Splat, arg } => arg,
        InstructionData::Unary { opcode: Opcode::ScalarToVector, arg } if !ty.is_vector() => arg,
        _ => value,
    };
    pattern::float_bits(dfg, scalar).filter(|_| dfg.value_type(scalar) == ty.lane_type()).map(|bits| vec![bits])
}

/// The value that `value` is the canonical form of, in any of Cranelift's three spellings.
fn raw_form(dfg: &DataFlowGraph, value: Value) -> Option<Value> {
    let (chosen, is_in_lane) = match dfg.insts[pattern::def(dfg, value)?] {
        InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm: 0 } => (arg, true),
        _ => (value, false),
    };
    let [mask, nan, other] = pattern::operands(
        dfg,
        chosen,
        if dfg.value_type(chosen).is_vector() { Opcode::Bitselect } else { Opcode::Select },
    )?;
    let InstructionData::FloatCompare { cond: FloatCC::Unordered, args, .. } =
        dfg.insts[pattern::def(dfg, pattern::uncast(dfg, mask))?]
    else {
        return None;
    };
    let raw = if is_in_lane { pattern::operands::<1>(dfg, other, Opcode::ScalarToVector)?[0] } else { other };
    let ty = dfg.value_type(raw);
    let is_canonical = constant_lanes(dfg, nan, ty)?.into_iter().all(|lane| Some(lane) == canonical_bits(ty));
    (is_canonical && args == [other; 2]).then_some(raw)
}

fn canonicalise(at: &mut FuncCursor, value: Value, ty: Type) -> Value {
    let (own_type, raw) = (at.func.dfg.value_type(value), edit::convert(at, ty, value));
    let nan =
        if ty.lane_type() == types::F32 { at.ins().f32const(Ieee32::NAN) } else { at.ins().f64const(Ieee64::NAN) };
    let is_nan = at.ins().fcmp(FloatCC::Unordered, raw, raw);
    if !ty.is_vector() {
        return at.ins().select(is_nan, nan, raw);
    }
    let (mask, nans) = (edit::convert(at, ty, is_nan), at.ins().splat(ty, nan));
    let chosen = at.ins().bitselect(mask, nans, raw);
    edit::convert(at, own_type, chosen)
}

/// Each operand but those of casts, with the value behind its casts.
fn float_operands(func: &Function) -> Vec<(Operand, Value, Value)> {
    let (dfg, mut all) = (&func.dfg, Vec::new());
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        if dfg.inst_results(inst).first().is_none_or(|&result| pattern::uncast(dfg, result) == result) {
            Operand::each(func, inst, |operand, value| {
                if !dfg.value_type(value).is_int() {
                    all.push((operand, value, pattern::uncast(dfg, value)));
                }
            });
        }
    }
    all
}

fn run(cx: &mut Editor) {
    if !cx.target.canonicalises_nans {
        return;
    }
    let (func, incoming) = (cx.func(), cx.incoming());
    let (dfg, operands) = (&func.dfg, float_operands(func));
    let mut raws = SecondaryMap::<Value, Option<Value>>::new();
    for &(.., source) in &operands {
        raws[source] = raw_form(dfg, source);
    }
    let Some(first) = raws.iter().find_map(|(value, raw)| raw.and_then(|_| pattern::def(dfg, value))) else { return };
    if dfg.values_labels.is_some() {
        return cx.refuse(first, DEBUGGED);
    }
    let is_after_its_loop = |operand: Operand, source: Value| {
        let home = pattern::home(func, source).and_then(|block| cx.flow.loops.innermost_loop(block));
        home.is_some_and(|home| !cx.flow.loops.is_in_loop(operand.block(func), home))
    };
    let reads = find_reads(func, &incoming, &operands);
    let raw_phis = find_raw_phis(func, &incoming, &operands, &raws, is_after_its_loop);

    // What gets a raw value, and what gets a canonicalisation of its own.
    let (mut blind, mut seeing) = (Vec::new(), Vec::new());
    for &(operand, value, source) in &operands {
        let Some(ty) = raws[source].map(|raw| dfg.value_type(raw)).or(raw_phis[source]) else { continue };
        let is_blind = match (operand, operand.parameter(func)) {
            (Operand::Plain(user, _), _) => Read::of(dfg, user, value) == Read::Blindly(ty),
            (_, param) => param.is_some_and(|param| {
                raw_phis[param] == Some(ty) || reads[param].join(Read::Blindly(ty)) != Read::Exactly
            }),
        };
        let is_moved = !is_blind && (raws[source].is_none() || is_after_its_loop(operand, source));
        blind.extend(raws[source].filter(|_| is_blind || is_moved).map(|raw| (operand, raw)));
        seeing.extend(is_moved.then_some((operand, ty)));
    }
    if blind.is_empty() {
        return;
    }
    cx.rewrite(first, DELAY_CANONICAL, SEQUENCE * cx.target.cpu.issue_slot(), |func| {
        for (operand, raw) in blind {
            operand.replace(func, |at, old| edit::convert(at, at.func.dfg.value_type(old), raw));
        }
        on_own_edges(func, seeing.iter_mut().map(|own| &mut own.0));
        for (operand, ty) in seeing {
            operand.replace(func, |at, raw| canonicalise(at, raw, ty));
        }
    });
}

fn find_reads(func: &Function, incoming: &Incoming, operands: &[(Operand, Value, Value)]) -> SecondaryMap<Value, Read> {
    let (dfg, mut reads, mut pending) = (&func.dfg, SecondaryMap::<Value, Read>::new(), Vec::new());
    for &(operand, value, source) in operands {
        if let Operand::Plain(user, _) = operand {
            pending.push((source, Read::of(dfg, user, value)));
        }
    }
    while let Some((value, read)) = pending.pop() {
        let joined = reads[value].join(read);
        if std::mem::replace(&mut reads[value], joined) != joined {
            let arguments = incoming.of(dfg, value).filter_map(|(_, argument)| argument);
            pending.extend(arguments.map(|argument| (pattern::uncast(dfg, argument), joined)));
        }
    }
    reads
}

/// The phis that only ever hold canonical floats of one type, and whose bits are seen only after their loops. They may
/// hold raw ones, if those places canonicalise.
fn find_raw_phis(
    func: &Function,
    incoming: &Incoming,
    operands: &[(Operand, Value, Value)],
    raws: &SecondaryMap<Value, Option<Value>>,
    is_after_its_loop: impl Fn(Operand, Value) -> bool,
) -> SecondaryMap<Value, Option<Type>> {
    let (dfg, mut phis) = (&func.dfg, SecondaryMap::<Value, Option<Type>>::new());
    for &(operand, _, source) in operands {
        if let (Some(param), Some(raw)) = (operand.parameter(func), raws[source]) {
            phis[param] = Some(dfg.value_type(raw));
        }
    }
    let has_no_nan = |value: Value, ty: Type| {
        let is_nan = |bits: u64| {
            if ty.lane_bits() == 32 { f32::from_bits(bits as u32).is_nan() } else { f64::from_bits(bits).is_nan() }
        };
        constant_lanes(dfg, value, ty).is_some_and(|lanes| !lanes.into_iter().any(is_nan))
    };
    let (mut spoilt, mut passed_to) = (Vec::new(), SecondaryMap::<Value, Vec<Value>>::new());
    for (param, ty) in phis.iter().filter_map(|(param, ty)| Some((param, (*ty)?))) {
        for (_, argument) in incoming.of(dfg, param) {
            match argument.map(|argument| pattern::uncast(dfg, argument)) {
                Some(source) if phis[source] == Some(ty) => passed_to[source].push(param),
                Some(source) if raws[source].is_some_and(|raw| dfg.value_type(raw) == ty) || has_no_nan(source, ty) => {
                }
                _ => spoilt.push(param),
            }
        }
    }
    for &(operand, value, source) in operands {
        let Some(ty) = phis[source] else { continue };
        let is_blind = match operand {
            Operand::Plain(user, _) => Read::of(dfg, user, value) == Read::Blindly(ty),
            Operand::Argument(..) => operand.parameter(func).is_some_and(|param| phis[param] == Some(ty)),
        };
        if !is_blind && !is_after_its_loop(operand, source) {
            spoilt.push(source);
        }
    }
    while let Some(param) = spoilt.pop() {
        if phis[param].take().is_some() {
            spoilt.append(&mut passed_to[param]);
        }
    }
    phis
}
