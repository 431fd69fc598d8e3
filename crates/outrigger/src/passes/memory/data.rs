//! A wide value that some traced bytes could be had from in one piece: a constant, part of one value, or one load.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Type, Value, types};
use smallvec::SmallVec;

use crate::analysis::bytes::{self, Byte};
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::analysis::trace::{Cone, Tracer};
use crate::analysis::uses::Uses;
use crate::edit;
use crate::edit::load_group::LoadGroup;
use crate::model::memory::{self as cost, LOAD};
use crate::model::rules::Refusal;
use crate::model::target::Target;

/// Caps the instructions traced through for one merge: enough for sixteen pieces, each loaded, shifted and joined.
const MAX_STEPS: usize = 64;

pub(super) struct Data {
    pub source: Source,
    pub bytes: u32,
    pub reversed: bool,
}

pub(super) enum Source {
    Constant([u8; 16]),
    /// The bytes of a value, from this one up.
    Piece(Value, u32),
    Loads(LoadGroup),
}

pub(super) struct Found {
    pub data: Data,
    /// The instructions that die, less those that making the data takes.
    pub gain: f64,
}

/// Traces `cone` back, and gives the best way to get the bytes in `range` that any step of the way offers.
/// `Err(None)` means that they are nowhere side by side.
pub(super) fn find(
    func: &Function,
    tracer: Tracer,
    target: &Target,
    sequence: &Sequence,
    mut cone: Cone,
    range: std::ops::Range<usize>,
) -> Result<Found, Option<Refusal>> {
    let mut best: Result<Found, Option<Refusal>> = Err(None);
    for _ in 0..MAX_STEPS {
        match recognise(func, sequence, &cone.bytes[range.clone()]) {
            Some(Ok(data)) => {
                let gain = freed(tracer, target, &cone, &data) - data.cost(func, target);
                if !best.as_ref().is_ok_and(|best| best.gain >= gain) {
                    best = Ok(Found { data, gain });
                }
            }
            Some(Err(refusal)) => best = best.or(Err(Some(refusal))),
            None => {}
        }
        // A vector that stays anyway leads to nothing that could die.
        if !cone.advance(tracer, |cone, source| !tracer.dfg.value_type(source).is_vector() || cone.owns(tracer, source))
        {
            break;
        }
    }
    best
}

fn freed(tracer: Tracer, target: &Target, cone: &Cone, data: &Data) -> f64 {
    let dfg = tracer.dfg;
    let price = |&inst: &Inst| match dfg.insts[inst].opcode() {
        Opcode::Iconst => {
            let value = dfg.first_result(inst);
            cost::stored_constant(target, pattern::unsigned(dfg, value).unwrap_or(0), dfg.value_type(value).bytes())
        }
        Opcode::Bitcast | Opcode::Ireduce | Opcode::Uextend | Opcode::Isplit | Opcode::Iconcat => 0.0,
        opcode => f64::from(!opcode.can_load()),
    };
    let dying_loads =
        cone.sources().into_iter().filter(|&load| matches!(data.source, Source::Loads(_)) && cone.owns(tracer, load));
    cone.dying.iter().map(price).sum::<f64>() + dying_loads.count() as f64 * LOAD
}

/// The lowest of `positions`, and whether they run down to it rather than up from it.
fn run(positions: impl Iterator<Item = Option<i64>>) -> Option<(i64, bool)> {
    let positions: SmallVec<[i64; 16]> = positions.collect::<Option<_>>()?;
    let steps_by = |step| positions.windows(2).all(|pair| pair[1] - pair[0] == step);
    if steps_by(1) {
        Some((positions[0], false))
    } else {
        (steps_by(-1) && positions.len() <= 8).then(|| (positions[positions.len() - 1], true))
    }
}

fn recognise(func: &Function, sequence: &Sequence, wanted: &[Byte]) -> Option<Result<Data, Refusal>> {
    let (dfg, size) = (&func.dfg, wanted.len() as u32);
    let data = |source, reversed| Data { source, bytes: size, reversed };
    let Some(first) = wanted[0].source() else {
        let mut constant = [0; 16];
        for (bits, byte) in constant.iter_mut().zip(wanted) {
            *bits = if let Byte::Const(bits) = *byte { bits } else { return None };
        }
        return Some(Ok(data(Source::Constant(constant), false)));
    };
    if wanted.iter().all(|byte| byte.source() == Some(first)) {
        let (start, reversed) =
            run(wanted.iter().map(|byte| if let Byte::Of(_, index) = *byte { Some(index.into()) } else { None }))?;
        let ty = dfg.value_type(first);
        // x64 stores an `i128` in two halves, and a vector gives up only whole lanes.
        let can_take = if ty.is_vector() {
            bytes::is_vector(ty) && (start as u32).is_multiple_of(size)
        } else {
            size <= 8 && ty != types::F128
        };
        return can_take.then(|| Ok(data(Source::Piece(first, start as u32), reversed)));
    }

    let load_of = |byte: &Byte| {
        let Byte::Of(value, index) = *byte else { return None };
        let position = sequence.position(pattern::def(dfg, value)?)?;
        // The bytes of a load that widens each lane are not those of memory.
        let is_plain = !dfg.value_type(value).is_vector() || pattern::opcode(dfg, value) == Some(Opcode::Load);
        sequence
            .load(position)
            .filter(|load| is_plain && u32::from(index) < load.bytes)
            .map(|load| (position, load, index))
    };
    let base = load_of(&wanted[0])?.1.address.base;
    let address = |byte| {
        load_of(byte)
            .filter(|(_, load, _)| load.address.base == base)
            .map(|(_, load, index)| load.address.offset + i64::from(index))
    };
    let (start, reversed) = run(wanted.iter().map(address))?;
    let members = wanted.iter().filter_map(load_of).map(|(position, ..)| position).collect();
    LoadGroup::plan(func, sequence, members, start..start + i64::from(size))
        .map(|group| group.map(|group| data(Source::Loads(group), reversed)))
}

impl Data {
    fn cost(&self, func: &Function, target: &Target) -> f64 {
        let making = match self.source {
            Source::Constant(bytes) if self.bytes == 16 => {
                if bytes == [0; 16] {
                    1.0
                } else {
                    LOAD
                }
            }
            Source::Constant(bytes) => cost::stored_constant(target, u128::from_le_bytes(bytes) as u64, self.bytes),
            Source::Piece(value, start) => {
                f64::from(start > 0 || (self.bytes < 16 && !func.dfg.value_type(value).is_int()))
            }
            Source::Loads(_) => LOAD,
        };
        making + f64::from(self.reversed)
    }

    /// Writes what makes the data before `user`, but any load where its group says. The result's low bytes are the
    /// data, and any others are zero.
    pub(super) fn emit(&self, func: &mut Function, sequence: &Sequence, user: Inst, extend_to: Type) -> Value {
        let ty = if self.bytes == 16 {
            types::I8X16
        } else {
            Type::int_with_byte_size(self.bytes as u16).expect("a power of two")
        };
        let value = match self.source {
            Source::Constant(bytes) if self.bytes == 16 => {
                edit::vector_constant(&mut edit::cursor(func, user, user), bytes)
            }
            Source::Constant(bytes) => {
                edit::constant(&mut edit::cursor(func, user, user), ty, u128::from_le_bytes(bytes) as u64)
            }
            Source::Piece(value, start) => piece(&mut edit::cursor(func, user, user), value, start, ty),
            Source::Loads(ref group) if self.bytes == 16 => {
                group.emit(func, sequence, if extend_to.is_vector() { extend_to } else { ty }, ty)
            }
            Source::Loads(ref group) => group.emit(func, sequence, ty, if self.reversed { ty } else { extend_to }),
        };
        if self.reversed { edit::cursor(func, user, user).ins().bswap(value) } else { value }
    }

    /// Removes the narrow loads that have died. `emit` made the instruction numbered `first_new`.
    pub(super) fn retire(&self, func: &mut Function, uses: &mut Uses, sequence: &mut Sequence, first_new: usize) {
        if let Source::Loads(group) = &self.source {
            let wide = edit::insts_since(func, first_new).next().expect("the wide load is made first");
            group.retire(func, uses, sequence, wide);
        }
    }
}

fn piece(at: &mut FuncCursor, value: Value, start: u32, ty: Type) -> Value {
    let from = at.func.dfg.value_type(value);
    if ty.is_vector() {
        return value;
    }
    if from.is_vector() {
        let lanes = edit::convert(at, ty.by(16 / ty.bytes()).expect("a vector of 16 bytes"), value);
        return at.ins().extractlane(lanes, (start / ty.bytes()) as u8);
    }
    let mut bits = edit::convert(at, from.as_int(), value);
    if start > 0 {
        let amount = edit::constant(at, types::I32, u64::from(8 * start));
        bits = at.ins().ushr(bits, amount);
    }
    edit::convert(at, ty, bits)
}
