//! Where a search for like operations starts: a run of stores of computed values, or a sum of many terms.

use std::ops::Range;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, Value, types};
use smallvec::SmallVec;

use crate::analysis::effects::Access;
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::analysis::traps::Traps;
use crate::analysis::uses::Uses;
use crate::edit::place::MergedAddress;
use crate::edit::{self, Editor};
use crate::model::rules::Refusal;
use crate::passes::vectorise::operations::lane_bits;

/// Fewer do not pay for a horizontal sum.
pub(super) const MIN_TERMS: usize = 8;

/// Fewer do not pay either, unless they fill a vector.
const MIN_STORES: usize = 4;

pub(super) enum Seed {
    /// By address. They are of one width, and leave no gap.
    Stores(Vec<Inst>),
    Sum(Sum),
}

pub(super) struct Sum {
    pub root: Inst,
    pub terms: Vec<Value>,
}

/// Users come before what they use. If there is any seed, `sequence` is left with the block's effects.
pub(super) fn find(cx: &Editor, block: Block, sequence: &mut Sequence) -> Vec<Seed> {
    let (func, has_stores, mut seeds) = (cx.func(), cx.index.blocks[block].stores > 1, Vec::new());
    if has_stores {
        sequence.build(func, block);
        for window in sequence.windows() {
            seeds.extend(runs_of_stores(func, block, sequence, window).into_iter().map(Seed::Stores));
        }
    }
    for inst in func.layout.block_insts(block).rev() {
        seeds.extend(sum_at(func, &cx.index.uses, block, inst).map(Seed::Sum));
    }
    if !has_stores && !seeds.is_empty() {
        sequence.build(func, block);
    }
    seeds
}

fn runs_of_stores(func: &Function, block: Block, sequence: &Sequence, window: Range<usize>) -> Vec<Vec<Inst>> {
    let is_computed = |value: Value| {
        let is_arithmetic = |inst| !func.dfg.insts[inst].opcode().can_load() && !func.dfg.inst_args(inst).is_empty();
        lane_bits(&func.dfg, value).is_some()
            && pattern::home(func, value) == Some(block)
            && pattern::def(&func.dfg, value).is_some_and(is_arithmetic)
    };
    let mut stores: Vec<(&Access, Inst)> = Vec::new();
    for position in window {
        let inst = sequence.entries[position].inst;
        if let Some(store) = sequence.store(position).filter(|_| is_computed(func.dfg.inst_args(inst)[0])) {
            stores.push((store, inst));
        }
    }
    stores.sort_by_key(|(store, _)| (store.address.base, store.address.offset));
    let mut runs = Vec::new();
    for run in stores.chunk_by(|(low, _), (high, _)| low.is_followed_by(high)) {
        let bytes = run[0].0.bytes as usize;
        // What is left over after the last whole vector must be worth a store of half of one, or of a quarter.
        let (whole, rest) = (run.len() - run.len() % (16 / bytes), run.len() % (16 / bytes));
        let length = if rest >= MIN_STORES { whole + (1 << rest.ilog2()) } else { whole };
        if length > 0 {
            runs.push(run[..length].iter().map(|&(_, inst)| inst).collect());
        }
    }
    runs
}

fn sum_at(func: &Function, uses: &Uses, block: Block, root: Inst) -> Option<Sum> {
    let dfg = &func.dfg;
    let is_addition =
        |inst: Inst| dfg.insts[inst].opcode() == Opcode::Iadd && func.layout.inst_block(inst) == Some(block);
    if !is_addition(root) || uses.sole_user(dfg.first_result(root)).is_some_and(is_addition) {
        return None;
    }
    lane_bits(dfg, dfg.first_result(root))?;
    let (mut terms, mut pending) = (SmallVec::<[Value; MIN_TERMS]>::new(), SmallVec::<[Inst; MIN_TERMS]>::new());
    pending.push(root);
    while let Some(addition) = pending.pop() {
        for &operand in dfg.inst_args(addition) {
            match pattern::def(dfg, operand).filter(|&inst| is_addition(inst) && uses.count(operand) == 1) {
                Some(inner) => pending.push(inner),
                None => terms.push(operand),
            }
        }
    }
    (terms.len() >= MIN_TERMS).then(|| Sum { root, terms: terms.into_vec() })
}

/// A run of stores that may all be made, a vector at a time, where the last of them is.
pub(super) struct Stores {
    /// What they store, by address.
    pub values: Vec<Value>,
    pub bits: u32,
    /// In the order to store them.
    pub chunks: Vec<Chunk>,
    /// In program order.
    insts: Vec<Inst>,
    traps: Traps,
}

pub(super) struct Chunk {
    /// Of the values.
    pub members: Range<usize>,
    place: MergedAddress,
}

impl Stores {
    pub(super) fn plan(cx: &Editor, sequence: &Sequence, run: &[Inst]) -> Result<Self, Refusal> {
        let func = cx.func();
        let by_address = Vec::from_iter(run.iter().map(|&inst| sequence.position(inst).expect("it is in the block")));
        let access = |position: usize| sequence.store(position).expect("it is a store");
        let (accesses, mut positions) = (Vec::from_iter(by_address.iter().copied().map(access)), by_address.clone());
        positions.sort_unstable();
        let (first, last) = (positions[0], positions[positions.len() - 1]);
        let bytes = accesses[0].address.offset..accesses[accesses.len() - 1].end();
        let traps = Traps::of(cx.store_rules(), sequence, &positions, bytes)?;
        sequence.check_sink(&positions, |position| traps.remain(position == first))?;

        let (per_vector, mut chunks) = (16 / accesses[0].bytes as usize, Vec::new());
        for start in (0..run.len()).step_by(per_vector) {
            let offset = accesses[start].address.offset;
            let place = MergedAddress::new(func, sequence.entries[last].inst, access(last), &accesses, offset)?;
            chunks.push(Chunk { members: start..run.len().min(start + per_vector), place });
        }
        // If any store faults the first does, and then nothing may have been written.
        chunks.sort_by_key(|chunk| !by_address[chunk.members.clone()].contains(&first));
        Ok(Self {
            values: run.iter().map(|&inst| func.dfg.inst_args(inst)[0]).collect(),
            bits: 8 * accesses[0].bytes,
            chunks,
            insts: positions.into_iter().map(|position| sequence.entries[position].inst).collect(),
            traps,
        })
    }

    pub(super) fn last(&self) -> Inst {
        self.insts[self.insts.len() - 1]
    }

    pub(super) fn removed(&self) -> impl Iterator<Item = Inst> {
        self.insts[usize::from(self.traps == Traps::FirstStays)..].iter().copied()
    }

    /// `vectors` has one for each chunk.
    pub(super) fn emit(&self, at: &mut FuncCursor, vectors: &[Value]) {
        for (Chunk { members, place }, &vector) in self.chunks.iter().zip(vectors) {
            let data = match members.len() as u32 * self.bits {
                128 => vector,
                bits => {
                    // A float needs no move to another kind of register.
                    let lanes = edit::convert(at, if bits == 64 { types::F64X2 } else { types::F32X4 }, vector);
                    at.ins().extractlane(lanes, 0)
                }
            };
            at.ins().store(place.flags, data, place.pointer, place.offset);
        }
    }
}
