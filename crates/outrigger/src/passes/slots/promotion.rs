//! Plans the promotion of one field: which store or phi each load reads.

use std::collections::HashMap;

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, ExternalName, Function, Inst, InstructionData, Opcode, Type};
use outrigger_ir::refusal::TOO_FAR;

use super::RETURNS_TWICE;
use super::fields::Field;
use crate::analysis::flow::Flow;
use crate::analysis::phis::{PhiPlacer, Source};
use crate::model::rules::Refusal;

/// Caps the edges that all the live ranges cross: this many for each instruction, and this many besides. The register
/// allocator pays for each too.
const EDGES_PER_INST: usize = 1;
const FREE_EDGES: usize = 4096;

/// A definition is a store.
pub(super) type Definition = Source<Inst>;

pub(super) struct Promotion {
    pub ty: Type,
    /// What each load reads, and each store itself.
    pub accesses: Vec<(Inst, Definition)>,
    pub phis: Vec<Block>,
    /// What the field holds at the end of each block that matters.
    pub leaving: HashMap<Block, Definition>,
    pub may_be_unwritten: bool,
}

pub(super) struct Planner<'a> {
    func: &'a Function,
    phis: PhiPlacer<'a, Inst>,
    /// The calls in its block before each instruction.
    calls_before: SecondaryMap<Inst, u32>,
    calls_in: SecondaryMap<Block, u32>,
    /// The blocks that can be entered after a call.
    after_a_call: EntitySet<Block>,
    /// How many edges go from one block to another. A table may have many.
    edges: HashMap<(Block, Block), usize>,
    budget: usize,
}

/// CLIF does not say which callees are like `setjmp`, so any may be but Cranelift's own.
fn may_return_twice(func: &Function, inst: Inst) -> bool {
    match func.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } => {
            !matches!(func.dfg.ext_funcs[func_ref].name, ExternalName::LibCall(_))
        }
        data => data.opcode().is_call(),
    }
}

impl<'a> Planner<'a> {
    pub(super) fn new(func: &'a Function, flow: &'a Flow, calls_return_once: bool) -> Self {
        let (calls_before, calls_in, after_a_call, edges) = Default::default();
        let budget = FREE_EDGES + EDGES_PER_INST * func.dfg.num_insts();
        let mut this = Self { func, phis: PhiPlacer::new(flow), calls_before, calls_in, after_a_call, edges, budget };
        let mut pending = Vec::new();
        for &block in flow.domtree.cfg_rpo() {
            for inst in func.layout.block_insts(block) {
                this.calls_before[inst] = this.calls_in[block];
                this.calls_in[block] += u32::from(!calls_return_once && may_return_twice(func, inst));
            }
            for successor in func.block_successors(block) {
                *this.edges.entry((block, successor)).or_default() += 1;
            }
            if this.calls_in[block] > 0 {
                pending.push(block);
            }
        }
        while let Some(block) = pending.pop() {
            pending.extend(flow.cfg.succ_iter(block).filter(|&successor| this.after_a_call.insert(successor)));
        }
        this
    }

    pub(super) fn plan(&mut self, Field { ty, accesses }: Field) -> Result<Promotion, Refusal> {
        let func = self.func;
        let (mut last_stores, mut exposed) = (HashMap::<Block, Inst>::new(), Vec::new());
        let (mut lives_across_a_call, mut is_stored_after_a_call) = (false, false);
        let mut local = Vec::with_capacity(accesses.len());
        for inst in accesses {
            let block = func.layout.inst_block(inst).expect("an access is in a block");
            if func.dfg.insts[inst].opcode() == Opcode::Store {
                is_stored_after_a_call |= self.calls_before[inst] > 0 || self.after_a_call.contains(block);
                last_stores.insert(block, inst);
            }
            let store = last_stores.get(&block).copied();
            lives_across_a_call |= self.calls_before[inst] > store.map_or(0, |store| self.calls_before[store]);
            if store.is_none() {
                exposed.push(block);
            }
            local.push((inst, block, store));
        }
        let last_definitions = last_stores.iter().map(|(&block, &store)| (block, store));
        self.phis.place(last_definitions, exposed.into_iter(), |from, to| {
            self.budget = self.budget.checked_sub(self.edges[&(from, to)]).ok_or(TOO_FAR)?;
            let calls_before_store = last_stores.get(&from).map_or(0, |&store| self.calls_before[store]);
            lives_across_a_call |= self.calls_in[from] > calls_before_store;
            Ok(())
        })?;
        // After a second return the field must hold its latest value, and a register would hold an earlier one.
        if lives_across_a_call && is_stored_after_a_call {
            return Err(RETURNS_TWICE);
        }
        let (placer, live_in) = (&self.phis, self.phis.live_in());
        let reads = |(inst, block, store): (Inst, Block, Option<Inst>)| {
            (inst, store.map(Source::Definition).or(placer.entering(block)).expect("the field is live into the block"))
        };
        let mattering = live_in.iter().chain(last_stores.keys());
        Ok(Promotion {
            ty,
            accesses: local.into_iter().map(reads).collect(),
            phis: live_in.iter().copied().filter(|&block| placer.entering(block) == Some(Source::Phi(block))).collect(),
            leaving: mattering.filter_map(|&block| Some((block, placer.leaving(block)?))).collect(),
            may_be_unwritten: live_in.first().copied() == func.layout.entry_block(),
        })
    }
}
