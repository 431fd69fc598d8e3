//! What a profile says of one function's branches and calls.
//!
//! It is attached to the function before Cranelift's optimiser and read back after it. That may replace a branch but keeps
//! its block, so on the way a branch goes by its block. Whatever does not fit is ignored: it can only cost speed.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{Block, Function, Inst};
use outrigger_backend::hints::{attach_bytes, attached_bytes};
use smallvec::SmallVec;

use super::pattern;

const TAG: [u8; 4] = *b"runs";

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

#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    /// `None` if only the odds are known.
    pub total: Option<f32>,
    /// In the branch's order. It may be empty.
    pub edges: SmallVec<[(Block, f32); 2]>,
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
}

impl Measured {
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
        let now = pattern::edges(&func.dfg, branch);
        let recorded = &self.insts.get(&branch).filter(|runs| runs.edges.len() == now.len())?.edges;
        let mut counts: SmallVec<[f32; 2]> = recorded.iter().map(|edge| edge.1).collect();
        if let [(first, _), (second, _)] = recorded[..]
            && (now[0].block(&func.dfg.value_lists), now[1].block(&func.dfg.value_lists)) == (second, first)
            && first != second
        {
            counts.reverse();
        }
        Some(counts)
    }

    pub(crate) fn attach(&self, func: &mut Function) {
        if self.calls.is_none() && self.insts.is_empty() {
            return;
        }
        let number = |number: Option<f32>| number.unwrap_or(f32::NAN).to_bits();
        let mut words = vec![number(self.calls), number(self.program_work)];
        for (&inst, runs) in self.insts.iter().filter(|&(&inst, _)| func.dfg.insts[inst].opcode().is_terminator()) {
            let Some(block) = func.layout.inst_block(inst) else { continue };
            words.extend([block.as_u32(), number(runs.total), runs.edges.len() as u32]);
            words.extend(runs.edges.iter().flat_map(|&(target, count)| [target.as_u32(), count.to_bits()]));
        }
        attach_bytes(func, TAG, &Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes)));
    }

    pub(crate) fn attached_to(func: &Function) -> Self {
        let mut words =
            attached_bytes(func, TAG).unwrap_or_default().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let number =
            |word: u32| Some(f32::from_bits(word)).filter(|&number| number >= 0.0).map(|number| number.min(MAX_COUNT));
        let (calls, program_work) = (words.next().and_then(number), words.next().and_then(number));
        let records = std::iter::from_fn(|| {
            let (block, total, count) = (Block::with_number(words.next()?)?, number(words.next()?), words.next()?);
            let edges = (0..count).map(|_| Some((Block::with_number(words.next()?)?, number(words.next()?)?)));
            Some((block, Runs { total, edges: edges.collect::<Option<_>>()? }))
        });
        let insts = records.filter_map(|(block, runs)| Some((func.layout.last_inst(block)?, runs))).collect();
        Self { calls, program_work, insts }
    }
}
