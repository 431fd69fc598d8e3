//! Vectorises straight-line code (SLP): like operations that end in neighbouring stores, or in one long sum.
//!
//! ```text
//! x0 = a[0] * k;  x1 = a[1] * k             v = load.f32x4 a
//! x2 = a[2] * k;  x3 = a[3] * k             w = fmul v, splat k
//! b[3] = x3;  b[2] = x2; ...                store w, b
//! ```
//!
//! `seeds` finds those ends, `region` lifts what only they use into the loop vectoriser's graph, and `packs` puts like nodes
//! of one depth side by side. The trees need not be isomorphic: shuffles join the packs, so butterflies are packed too.
//!
//! Safe because: each lane computes its node, and the accesses are merged under the rules of `memory`.
//! Pays when: the scalar instructions that die far outnumber the vector ones, shuffles and insertions included.

mod packs;
mod region;
mod seeds;
mod steps;

use std::rc::Rc;

use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, Value};

use self::packs::Packer;
use self::region::Region;
use self::seeds::{Seed, Stores, Sum};
use self::steps::{Steps, VectorId};
use super::graph::Range;
use super::lanewise::vector;
use super::scalars::resize;
use super::vectors::bits_for;
use crate::analysis::index::Kinds;
use crate::analysis::sequence::Sequence;
use crate::analysis::uses::Uses;
use crate::edit::summing::join_lanes;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::refusals::NO_GAIN;
use crate::model::rules::{Refusal, rewrites};
use crate::model::shuffle::{Cost, INSTRUCTION};

rewrites! {
    VECTORISE_STORES: Values = "vectorise-stores", "computed the values of neighbouring stores in the lanes of vectors";
    VECTORISE_SUM: Values = "vectorise-sum", "computed the terms of a sum in the lanes of vectors";
}

pub(crate) const PASS: Pass = Pass {
    name: "straight-line",
    word: "vectorise",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Iadd, Opcode::Store, Opcode::Istore8, Opcode::Istore16, Opcode::Istore32]),
    run,
    rewrites: REWRITES,
};

/// No shorter block has a seed that pays.
const MIN_BLOCK_LENGTH: u32 = 12;

/// Each rewrite lists its block's effects again.
const MAX_REWRITES_PER_BLOCK: usize = 32;

/// What a vector instruction is taken to cost, in scalar ones: fewer pipes run it, and most take longer.
const VECTOR_WEIGHT: f64 = 1.5;

/// What the plans for one block read.
struct Planner<'a, 'editor> {
    cx: &'a Editor<'editor>,
    uses: &'a Uses,
    sequence: &'a Sequence,
    block: Block,
}

struct Plan {
    steps: Steps,
    end: End,
    /// In instructions.
    gain: f64,
}

enum End {
    /// With a vector for each of their chunks.
    Stores(Stores, Vec<VectorId>),
    /// The lanes of `partial_sums` add up to all the terms but `scalars`.
    Sum { root: Inst, partial_sums: VectorId, bits: u32, is_signed: bool, scalars: Vec<Value> },
}

fn run(cx: &mut Editor) {
    if !cx.target.has_wide_lanes() {
        return;
    }
    let (flow, mut sequence, mut uses) = (cx.flow.clone(), Sequence::default(), cx.uses());
    for &block in flow.domtree.cfg_postorder() {
        if cx.index.blocks[block].length < MIN_BLOCK_LENGTH || !cx.offers(block, &PASS.needs) {
            continue;
        }
        let mut rewrites = 0;
        for seed in seeds::find(cx, block, &mut sequence) {
            let planner = Planner { cx, uses: &uses, sequence: &sequence, block };
            let (at, rewrite, planned) = match &seed {
                _ if rewrites == MAX_REWRITES_PER_BLOCK => break,
                Seed::Stores(stores) => (stores[0], VECTORISE_STORES, planner.plan_stores(stores)),
                // It has become part of a later seed's vectors.
                Seed::Sum(sum) if uses.is_dead(&cx.func().dfg, sum.root) => continue,
                Seed::Sum(sum) => (sum.root, VECTORISE_SUM, planner.plan_sum(sum)),
            };
            match planned {
                Ok(plan) => {
                    let gain = plan.gain * cx.target.cpu.issue_slot();
                    let edit = |func: &mut Function| plan.apply(func, Rc::make_mut(&mut uses), &mut sequence);
                    if cx.rewrite(at, rewrite, gain, edit).is_some() {
                        sequence.build(cx.func(), block);
                        rewrites += 1;
                    }
                }
                Err(refusal) => cx.refuse(at, refusal),
            }
        }
    }
}

impl Planner<'_, '_> {
    fn plan_stores(&self, insts: &[Inst]) -> Result<Plan, Refusal> {
        let stores = Stores::plan(self.cx, self.sequence, insts)?;
        let region = Region::lift(self, &stores.values)?;
        let mut packer = Packer::new(self, &region, &region.roots, stores.bits);
        let mut vectors = Vec::new();
        for chunk in &stores.chunks {
            vectors.push(packer.gather(&region.roots[chunk.members.clone()], stores.bits));
        }
        let removed = Vec::from_iter(stores.removed().map(|store| self.cx.func().dfg.inst_args(store)[0]));
        let ends = (removed.len() as Cost - vectors.len() as Cost) * INSTRUCTION;
        let (steps, scalar_cost) = packer.finish(&removed);
        self.price(steps, scalar_cost + ends, End::Stores(stores, vectors))
    }

    fn plan_sum(&self, sum: &Sum) -> Result<Plan, Refusal> {
        let mut region = Region::lift(self, &sum.terms)?;
        let (mut nodes, mut values, mut scalars, mut total) = (Vec::new(), Vec::new(), Vec::new(), Range(0, 0));
        for (&node, &value) in region.roots.iter().zip(&sum.terms) {
            if region.is_scalar(self, node) {
                scalars.push(value);
            } else {
                let Range(least, most) = region.graph[node].range;
                total = Range(total.0 + least, total.1 + most);
                nodes.push(node);
                values.push(value);
            }
        }
        if nodes.len() < seeds::MIN_TERMS / 2 {
            return Err(NO_GAIN);
        }
        let ty = self.cx.func().dfg.ctrl_typevar(sum.root);
        let (bits, zero) = (bits_for(total).min(ty.bits()).max(region::MIN_LANE_BITS), region.graph.constant(0));
        let mut packer = Packer::new(self, &region, &nodes, bits);
        let partial_sums = packer.add_up(&nodes, zero, bits);
        let additions = nodes.len() as Cost - 1;
        // A shuffle and an addition halve the lanes, and the last lane takes two more to move.
        let horizontal_sum = (2 * (128 / bits).ilog2() as Cost + 2) * INSTRUCTION;
        let (mut steps, scalar_cost) = packer.finish(&values);
        steps.cost += horizontal_sum;
        let end = End::Sum { root: sum.root, partial_sums, bits, is_signed: total.0 < 0, scalars };
        self.price(steps, scalar_cost + additions * INSTRUCTION, end)
    }

    fn price(&self, steps: Steps, scalar_cost: Cost, end: End) -> Result<Plan, Refusal> {
        let gain = (f64::from(scalar_cost) - VECTOR_WEIGHT * f64::from(steps.cost)) / f64::from(INSTRUCTION);
        match steps.unmerged_loads {
            Some(reason) if gain <= 0.0 && self.cx.is_priced() => Err(reason),
            _ => Ok(Plan { steps, end, gain }),
        }
    }
}

impl Plan {
    fn apply(&self, func: &mut Function, uses: &mut Uses, sequence: &mut Sequence) {
        let first_new = func.dfg.num_insts();
        let last = match &self.end {
            End::Stores(stores, _) => stores.last(),
            End::Sum { root, .. } => *root,
        };
        let emitted = self.steps.emit(func, sequence, last);
        let at = &mut edit::cursor(func, last, last);
        match &self.end {
            End::Stores(stores, vectors) => {
                stores.emit(at, &Vec::from_iter(vectors.iter().map(|&id| emitted.vectors[id])));
                for inst in edit::insts_since(func, first_new) {
                    uses.add(&func.dfg, inst);
                }
                for store in stores.removed() {
                    uses.remove(&func.dfg, store);
                    func.layout.remove_inst(store);
                }
            }
            End::Sum { root, partial_sums, bits, is_signed, scalars } => {
                let lanes = edit::convert(at, vector(*bits), emitted.vectors[*partial_sums]);
                let joined = join_lanes(at, Opcode::Iadd, lanes, 128 / bits);
                let (lane, ty) = (at.ins().extractlane(joined, 0), at.func.dfg.ctrl_typevar(*root));
                let of_vectors = resize(at, lane, ty, *is_signed);
                let total = edit::sum(at, scalars.iter().chain([&of_vectors]).map(|&term| (term, false)));
                edit::replace(func, uses, *root, total, first_new);
            }
        }
        for (group, wide_load) in emitted.loads {
            group.retire(func, uses, sequence, wide_load);
        }
    }
}
