//! What a profile says of one function's branches and calls.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{Block, Function, Inst};
use smallvec::SmallVec;

use super::pattern;
use crate::model::notes::{BlockCounts, Runs};

/// Counts are kept below this, so that their sums and products stay finite.
const MAX_COUNT: f32 = 1e15;

#[derive(Clone, Debug, Default)]
pub(crate) struct Measured {
    /// How often the function was called. `None` if nothing says.
    pub calls: Option<f32>,
    /// The instructions that the whole program executed, if every branch that ran was counted.
    pub program_work: Option<f32>,
    /// Branches, and the calls that are still to be considered for inlining.
    pub insts: BTreeMap<Inst, Runs>,
}

impl Runs {
    pub(crate) fn times(total: f32) -> Self {
        Self { total: Some(total), edges: SmallVec::new() }
    }

    /// A branch whose edges ran as often as `counts` says.
    pub(crate) fn of(func: &Function, branch: Inst, counts: impl IntoIterator<Item = f32>) -> Self {
        let targets = pattern::edges(&func.dfg, branch).iter().map(|edge| edge.block(&func.dfg.value_lists));
        let edges: SmallVec<[(Block, f32); 2]> =
            targets.zip(counts.into_iter().map(|count| count.min(MAX_COUNT))).collect();
        Self { total: Some(edges.iter().map(|edge| edge.1).sum()), edges }
    }

    /// Whether `branch` has the same two targets, the other way round.
    fn is_inverted(&self, func: &Function, branch: Inst) -> bool {
        let (&[(first, _), (second, _)], [one, other]) = (&self.edges[..], pattern::edges(&func.dfg, branch)) else {
            return false;
        };
        first != second && (one.block(&func.dfg.value_lists), other.block(&func.dfg.value_lists)) == (second, first)
    }
}

impl Measured {
    /// As if a profile had shown that it never ran.
    pub(crate) fn of_cold_function() -> Self {
        Self { calls: Some(0.0), program_work: Some(1.0), ..Self::default() }
    }

    pub(crate) fn never_ran(&self) -> bool {
        self.program_work.is_some() && self.calls == Some(0.0)
    }

    pub(crate) fn total(&self, inst: Inst) -> Option<f32> {
        self.insts.get(&inst)?.total
    }

    /// How often `inst` ran for one call.
    pub(crate) fn frequency(&self, inst: Inst) -> Option<f32> {
        Some(self.total(inst).filter(|&total| total > 0.0)? / self.calls.filter(|&calls| calls > 0.0)?)
    }

    /// The share of the program's work that is one instruction which runs `frequency` times for a call.
    pub(crate) fn share(&self, frequency: f32) -> Option<f32> {
        Some(frequency * self.calls? / self.program_work?.max(1.0))
    }

    /// The count of each edge of `branch`.
    pub(crate) fn edges(&self, func: &Function, branch: Inst) -> Option<SmallVec<[f32; 2]>> {
        let runs =
            self.insts.get(&branch).filter(|runs| runs.edges.len() == pattern::edges(&func.dfg, branch).len())?;
        let mut counts: SmallVec<[f32; 2]> = runs.edges.iter().map(|edge| edge.1).collect();
        if runs.is_inverted(func, branch) {
            counts.reverse();
        }
        Some(counts)
    }

    /// In the form that outlasts Cranelift's optimiser.
    pub(crate) fn by_block(&self, func: &Function) -> BlockCounts {
        let mut counts = BlockCounts { calls: self.calls, program_work: self.program_work, branches: Vec::new() };
        for (&inst, runs) in &self.insts {
            if func.dfg.insts[inst].opcode().is_terminator()
                && let Some(block) = func.layout.inst_block(inst)
            {
                counts.branches.push((block, runs.clone()));
            }
        }
        counts
    }

    /// Whatever does not fit the function is ignored: it can only cost speed.
    pub(crate) fn from_blocks(counts: &BlockCounts, func: &Function) -> Self {
        let sane = |count: Option<f32>| count.filter(|&count| count >= 0.0).map(|count| count.min(MAX_COUNT));
        let mut this = Self { calls: sane(counts.calls), program_work: sane(counts.program_work), ..Self::default() };
        for (block, runs) in &counts.branches {
            let edges = runs.edges.iter().map(|&(target, count)| Some((target, sane(Some(count))?))).collect();
            if let (Some(branch), Some(edges)) = (func.layout.last_inst(*block), edges) {
                let mut runs = Runs { total: sane(runs.total), edges };
                // The optimiser may have inverted the branch. That can be told only until a pass redirects an edge.
                if runs.is_inverted(func, branch) {
                    runs.edges.reverse();
                }
                this.insts.insert(branch, runs);
            }
        }
        this
    }
}
