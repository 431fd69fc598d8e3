//! The vector code of a plan, which is priced before any of it is written.

use std::collections::HashMap;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Type, Value, types};
use smallvec::SmallVec;

use crate::analysis::sequence::Sequence;
use crate::edit;
use crate::edit::load_group::LoadGroup;
use crate::edit::summing::{Summing, emit_step};
use crate::model::rules::Refusal;
use crate::model::shuffle::{Cost, INSTRUCTION, Mask, ShuffleCosts};
use crate::passes::vectorise::graph::Op;
use crate::passes::vectorise::lanewise::{self, vector, vector_of};
use crate::passes::vectorise::scalars::{integer, resize};

/// The position of the step that makes it.
pub(super) type VectorId = usize;

/// Where a lane starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub vector: VectorId,
    pub byte: usize,
}

/// `is_signed` says how a scalar or a lane is extended, or how an operation reads its lanes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Step {
    /// Into the low bytes.
    Load {
        group: usize,
        bytes: usize,
    },
    Constant([u8; 16]),
    Splat {
        value: Value,
        bits: u32,
        is_signed: bool,
    },
    Insert {
        vector: VectorId,
        lane: u8,
        value: Value,
        bits: u32,
        is_signed: bool,
    },
    Shuffle([VectorId; 2], Mask),
    /// The low half.
    Widen {
        vector: VectorId,
        from: u32,
        is_signed: bool,
    },
    Operation {
        op: Op,
        bits: u32,
        is_signed: bool,
        operands: SmallVec<[VectorId; 3]>,
    },
}

#[derive(Default)]
pub(super) struct Steps {
    steps: Vec<Step>,
    known: HashMap<Step, VectorId>,
    groups: Vec<LoadGroup>,
    pub cost: Cost,
    /// Why some neighbouring loads stay apart.
    pub unmerged_loads: Option<Refusal>,
}

pub(super) struct Emitted<'a> {
    /// By step.
    pub vectors: Vec<Value>,
    /// Each with the load that has replaced it.
    pub loads: Vec<(&'a LoadGroup, Inst)>,
}

impl Steps {
    /// Equal steps are one.
    pub(super) fn add(&mut self, costs: &ShuffleCosts, step: Step) -> VectorId {
        *self.known.entry(step).or_insert_with_key(|step| {
            self.cost += step.cost(costs);
            self.steps.push(step.clone());
            self.steps.len() - 1
        })
    }

    pub(super) fn load(&mut self, costs: &ShuffleCosts, group: LoadGroup, bytes: usize) -> VectorId {
        self.groups.push(group);
        self.add(costs, Step::Load { group: self.groups.len() - 1, bytes })
    }

    /// A vector whose lanes of `size` bytes come from these places. `None` if there is no place.
    pub(super) fn pick(&mut self, costs: &ShuffleCosts, places: &[Option<Place>], size: usize) -> Option<VectorId> {
        let mut sources = SmallVec::<[VectorId; 4]>::new();
        for place in places.iter().flatten() {
            if !sources.contains(&place.vector) {
                sources.push(place.vector);
            }
        }
        // The bytes that `source` gives, as indices into a shuffle's operand that starts at `start`.
        let take = |wanted: &mut [Option<u8>; 16], source: VectorId, start: usize| {
            for (lane, place) in places.iter().enumerate() {
                if let Some(place) = place.filter(|place| place.vector == source) {
                    for byte in 0..size {
                        wanted[lane * size + byte] = Some((start + place.byte + byte) as u8);
                    }
                }
            }
        };
        let (mut picked, mut wanted) = (*sources.first()?, [None; 16]);
        take(&mut wanted, picked, 0);
        if sources.len() == 1 && !fits(&IDENTITY, &wanted) {
            picked = self.add(costs, Step::Shuffle([picked; 2], complete(costs, &wanted)));
        }
        for &source in &sources[1..] {
            take(&mut wanted, source, 16);
            picked = self.add(costs, Step::Shuffle([picked, source], complete(costs, &wanted)));
            wanted = std::array::from_fn(|byte| wanted[byte].map(|_| byte as u8));
        }
        Some(picked)
    }

    /// Loads take the place of their first members, and all else goes before `last`.
    pub(super) fn emit(&self, func: &mut Function, sequence: &Sequence, last: Inst) -> Emitted<'_> {
        let mut emitted = Emitted { vectors: Vec::new(), loads: Vec::new() };
        for step in &self.steps {
            let vector = match *step {
                Step::Load { group, bytes } => {
                    let group = &self.groups[group];
                    let ty = [types::F32, types::F64, types::I8X16][bytes.ilog2() as usize - 2];
                    let (loaded, first) = (group.emit(func, sequence, ty, ty), sequence.entries[group.members[0]].inst);
                    emitted.loads.push((group, func.dfg.value_def(loaded).unwrap_inst()));
                    let mut at = edit::cursor(func, first, first);
                    if ty.is_vector() { loaded } else { at.ins().scalar_to_vector(vector_of(ty), loaded) }
                }
                _ => step.emit(&mut edit::cursor(func, last, last), &emitted.vectors),
            };
            emitted.vectors.push(vector);
        }
        emitted
    }
}

const IDENTITY: Mask = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

fn fits(mask: &Mask, wanted: &[Option<u8>; 16]) -> bool {
    mask.iter().zip(wanted).all(|(&own, wanted)| wanted.is_none_or(|wanted| own == wanted))
}

/// Fills in the bytes that do not matter, so that the shuffle is one instruction if it can be.
fn complete(costs: &ShuffleCosts, wanted: &[Option<u8>; 16]) -> Mask {
    match costs.listed.iter().find(|mask| fits(mask, wanted)) {
        Some(&listed) => listed,
        None => std::array::from_fn(|byte| wanted[byte].unwrap_or(byte as u8)),
    }
}

impl Step {
    fn cost(&self, costs: &ShuffleCosts) -> Cost {
        match *self {
            Self::Load { .. } | Self::Widen { .. } => INSTRUCTION,
            Self::Constant(bytes) => costs.constant(&bytes),
            Self::Splat { bits, .. } => costs.operation(Opcode::Splat, vector(bits)),
            Self::Insert { bits, .. } => costs.operation(Opcode::Insertlane, vector(bits)),
            Self::Shuffle([a, b], mask) => costs.shuffle(&mask, a == b),
            Self::Operation { ref op, bits, ref operands, .. } => {
                let instructions = match op {
                    // Both targets piece these together.
                    Op::Mul if bits == 64 => 8,
                    Op::Min | Op::Max | Op::Distance | Op::Shr(_) | Op::Compare(_) if bits == 64 => 4,
                    Op::Float(Opcode::Fmin | Opcode::Fmax, _) => 4,
                    Op::Distance if operands.len() == 2 => 3,
                    Op::Mul if bits == 32 => 2,
                    Op::Select | Op::Compare(_) => 2,
                    _ => 1,
                };
                instructions * INSTRUCTION
            }
        }
    }

    fn emit(&self, at: &mut FuncCursor, vectors: &[Value]) -> Value {
        match *self {
            Self::Load { .. } => unreachable!("it has a place of its own"),
            Self::Constant(bytes) => edit::vector_constant(at, bytes),
            Self::Splat { value, bits, is_signed } => {
                let (lane, ty) = as_lane(at, value, bits, is_signed);
                at.ins().splat(ty, lane)
            }
            Self::Insert { vector, lane, value, bits, is_signed } => {
                let (scalar, ty) = as_lane(at, value, bits, is_signed);
                let lanes = edit::convert(at, ty, vectors[vector]);
                at.ins().insertlane(lanes, scalar, lane)
            }
            Self::Shuffle([a, b], mask) => {
                let first = edit::convert(at, types::I8X16, vectors[a]);
                let second = if a == b { first } else { edit::convert(at, types::I8X16, vectors[b]) };
                let mask = at.func.dfg.immediates.push(mask[..].into());
                at.ins().shuffle(first, second, mask)
            }
            Self::Widen { vector: narrow, from, is_signed } => {
                let lanes = edit::convert(at, vector(from), vectors[narrow]);
                emit_step(at, Summing::Widen { signed: is_signed, high: false }, lanes)
            }
            Self::Operation { ref op, bits, is_signed, ref operands } => {
                let ty = lanewise::operand_type(op, bits);
                let values =
                    SmallVec::<[Value; 3]>::from_iter(operands.iter().map(|&id| edit::convert(at, ty, vectors[id])));
                lanewise::emit(at, op, is_signed, &values)
            }
        }
    }
}

/// Also gives the type of its vector. A float stays one, and so stays in its register.
fn as_lane(at: &mut FuncCursor, value: Value, bits: u32, is_signed: bool) -> (Value, Type) {
    let ty = at.func.dfg.value_type(value);
    let lane = if ty.bits() == bits { ty } else { integer(bits) };
    (resize(at, value, lane, is_signed), vector_of(lane))
}
