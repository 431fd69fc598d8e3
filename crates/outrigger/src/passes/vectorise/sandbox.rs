//! Keeps a new loop inside Wasmtime's sandbox, also when its last branch is mispredicted.
//!
//! Where guard regions are ample, a pointer that steps upwards runs into one. Any other stream is an index into the memory,
//! which each turn clamps. The limits keep every real turn in bounds, so only speculation ever meets the clamp.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, TrapCode, Value, types};

use super::model::{Counted, Limit, Stream};
use super::refusals::UNGUARDED;
use super::scalars;
use crate::analysis::effects::is_constant_memory;
use crate::analysis::linear::{Linear, Term};
use crate::analysis::pattern;
use crate::edit::Editor;
use crate::model::notes::MemoryField;
use crate::model::rules::Refusal;

/// Decides which streams are clamped, and adds their limits.
pub(super) fn keep_inside(cx: &Editor, counted: &mut Counted) -> Result<(), Refusal> {
    let Some(sandbox) = cx.runtime.sandbox else { return Ok(()) };
    if !counted.bitmaps.is_empty() {
        return Err(UNGUARDED);
    }
    // One that the loop has loaded already takes no second register.
    let mut tested =
        counted.limits.iter().flat_map(|limit| &limit.first).flat_map(|(_, sides)| sides).flat_map(|side| &side.terms);
    let is_length = |term: Term| matches!(term, Term::Value(value) if cx.runtime.memory_field(cx.func(), value) == Some(MemoryField::Length));
    let loaded = tested.find_map(|&(term, _)| is_length(term).then_some(term));
    counted.memory_length = loaded.or(cx.runtime.memory_fields.map(|[_, length]| Term::Field(length)));
    for index in 0..counted.streams.len() {
        let stream = &counted.streams[index];
        let mut codes =
            counted.places.values().filter(|place| place.stream == index).map(|place| place.flags.trap_code());
        let is_in_memory = codes.all(|code| code == Some(TrapCode::HEAP_OUT_OF_BOUNDS));
        let has_guards = if is_in_memory {
            sandbox.guards_memories
        } else {
            sandbox.guards_gc_heap && is_in_gc_heap(cx.func(), counted, stream)
        };
        if has_guards && stream.step > 0 && counted.evolution.guards.is_empty() {
            continue;
        }
        let is_base = |&&(term, times): &&(Term, i64)| {
            times == 1
                && match term {
                    Term::Field(offset) => cx.runtime.memory_fields.is_some_and(|[base, _]| offset == base),
                    Term::Value(value) => cx.runtime.memory_field(cx.func(), value) == Some(MemoryField::Base),
                    Term::Extended(_) => false,
                }
        };
        let &(base, _) = stream.start.terms.iter().find(is_base).filter(|_| is_in_memory).ok_or(UNGUARDED)?;
        counted.streams[index].clamped_from = Some(base);
        let limits = within_memory(cx, counted, &counted.streams[index]).ok_or(UNGUARDED)?;
        counted.limits.extend(limits);
    }
    Ok(())
}

/// Only the GC heap is addressed by an unscaled 32-bit index from a base that is not the context's own.
pub(super) fn is_in_gc_heap(func: &Function, counted: &Counted, stream: &Stream) -> bool {
    let constant_load = |value: Value| match func.dfg.insts[pattern::def(&func.dfg, value)?] {
        InstructionData::Load { arg, flags, .. } if is_constant_memory(func.dfg.mem_flags[flags]) => Some(arg),
        _ => None,
    };
    let [(Term::Value(base), 1), (Term::Extended(position), 1)] = stream.start.terms[..] else { return false };
    let index = &counted.evolution.extensions[position];
    (index.base.bits, index.is_signed) == (32, false) && constant_load(base).and_then(constant_load).is_some()
}

/// The limits under which no access of `stream` leaves the module's only memory.
pub(super) fn within_memory(cx: &Editor, counted: &Counted, stream: &Stream) -> Option<Vec<Limit>> {
    let [base, length] =
        [Term::Field(cx.runtime.memory_fields?[0]), counted.memory_length?].map(|term| Linear::term(term, 64));
    let first = stream.start.clone().plus(-1, &stream.clamped_from.map_or(base, |term| Linear::term(term, 64)));
    let is_inside = |index: &Linear| Some((IntCC::UnsignedLessThanOrEqual, [index.clone(), length.clone()]));
    // Going up, each turn accounts for one step's worth of bytes.
    let beyond = if stream.step > 0 { (stream.extent - stream.step).max(0) } else { stream.extent };
    let past = first.clone().offset(beyond);
    let room = if stream.step > 0 { length.clone().plus(-1, &past) } else { first.clone() };
    let mut limits = vec![Limit { first: is_inside(&past), distance: Some((room, stream.step.unsigned_abs())) }];
    if beyond > 0 {
        limits.push(Limit { first: is_inside(&first), distance: None });
    }
    Some(limits)
}

/// The lowest offset from the stream's place that so many turns touch, and how many bytes from there.
fn span(stream: &Stream, turns: i64) -> (i64, i64) {
    let distance = (turns - 1) * stream.step;
    (distance.min(0), distance.abs() + stream.extent)
}

/// A clamp subtracts a span from the memory's length, which must not wrap.
pub(super) fn check_spans(cx: &Editor, counted: &Counted, turns: i64) -> Result<(), Refusal> {
    let least = cx.runtime.sandbox.map_or(0, |sandbox| i64::from(sandbox.min_memory_bytes));
    let fits = |stream: &Stream| stream.clamped_from.is_none() || span(stream, turns).1 <= least;
    if counted.streams.iter().all(fits) { Ok(()) } else { Err(UNGUARDED) }
}

/// The last index at which so many turns fit the memory.
pub(super) fn last_index(at: &mut FuncCursor, stream: &Stream, turns: i64, length: Value) -> Value {
    let bytes = at.ins().iconst(types::I64, span(stream, turns).1);
    at.ins().isub(length, bytes)
}

/// The pointer for a stream that is at `index`.
pub(super) fn clamp(at: &mut FuncCursor, stream: &Stream, turns: i64, index: Value, [base, last]: [Value; 2]) -> Value {
    let (below, _) = span(stream, turns);
    let lowest = scalars::offset(at, index, below);
    let is_beyond = at.ins().icmp(IntCC::UnsignedGreaterThan, lowest, last);
    let clamped = at.ins().select_spectre_guard(is_beyond, last, lowest);
    let pointer = at.ins().iadd(base, clamped);
    scalars::offset(at, pointer, -below)
}
