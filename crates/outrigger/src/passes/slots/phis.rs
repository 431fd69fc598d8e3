//! Pruned SSA for one field: which store or phi each load reads. The work is that of the field's live range.

use std::collections::HashMap;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, ExternalName, Function, Inst, InstructionData, Opcode, Type};
use outrigger_ir::refusal::TOO_FAR;

use super::RETURNS_TWICE;
use super::fields::Field;
use crate::model::rules::Refusal;

/// Caps the edges that all the live ranges cross: this many for each instruction, and this many besides. The register
/// allocator pays for each too.
const EDGES_PER_INST: usize = 1;
const FREE_EDGES: usize = 4096;

/// Caps the sweeps that find the phis. Each level of a loop nest may need one.
const MAX_SWEEPS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Definition {
    Unwritten,
    Store(Inst),
    Phi(Block),
}

pub(super) struct Promotion {
    pub ty: Type,
    /// What each load reads, and each store itself.
    pub accesses: Vec<(Inst, Definition)>,
    pub phis: Vec<Block>,
    /// What the field holds at the end of each block that matters.
    pub leaving: HashMap<Block, Definition>,
    pub may_be_unwritten: bool,
}

pub(super) struct Placer<'a> {
    func: &'a Function,
    cfg: &'a ControlFlowGraph,
    /// Blocks in reverse postorder.
    rank: SecondaryMap<Block, u32>,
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

impl<'a> Placer<'a> {
    pub(super) fn new(func: &'a Function, cfg: &'a ControlFlowGraph, domtree: &DominatorTree) -> Self {
        let (rank, calls_before, calls_in, after_a_call, edges) = Default::default();
        let budget = FREE_EDGES + EDGES_PER_INST * func.dfg.num_insts();
        let mut this = Self { func, cfg, rank, calls_before, calls_in, after_a_call, edges, budget };
        let mut pending = Vec::new();
        for (&block, rank) in domtree.cfg_rpo().zip(0..) {
            this.rank[block] = rank;
            for inst in func.layout.block_insts(block) {
                this.calls_before[inst] = this.calls_in[block];
                this.calls_in[block] += u32::from(may_return_twice(func, inst));
            }
            for successor in func.block_successors(block) {
                *this.edges.entry((block, successor)).or_default() += 1;
            }
            if this.calls_in[block] > 0 {
                pending.push(block);
            }
        }
        while let Some(block) = pending.pop() {
            pending.extend(cfg.succ_iter(block).filter(|&successor| this.after_a_call.insert(successor)));
        }
        this
    }

    pub(super) fn place(&mut self, Field { ty, accesses }: Field) -> Result<Promotion, Refusal> {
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
        let live_in = self.live_in(exposed, &last_stores, &mut lives_across_a_call)?;
        // After a second return the field must hold its latest value, and a register would hold an earlier one.
        if lives_across_a_call && is_stored_after_a_call {
            return Err(RETURNS_TWICE);
        }
        let mut leaving: HashMap<Block, Definition> =
            last_stores.iter().map(|(&block, &store)| (block, Definition::Store(store))).collect();
        let entering = self.propagate(&live_in, &last_stores, &mut leaving)?;
        let reads = |(inst, block, store): (Inst, Block, Option<Inst>)| {
            (inst, store.map_or_else(|| entering[&block], Definition::Store))
        };
        Ok(Promotion {
            ty,
            accesses: local.into_iter().map(reads).collect(),
            phis: live_in.iter().copied().filter(|&block| entering[&block] == Definition::Phi(block)).collect(),
            leaving,
            may_be_unwritten: live_in.first().copied() == func.layout.entry_block(),
        })
    }

    /// The blocks that the field is live into, in reverse postorder.
    fn live_in(
        &mut self,
        mut blocks: Vec<Block>,
        last_stores: &HashMap<Block, Inst>,
        lives_across_a_call: &mut bool,
    ) -> Result<Vec<Block>, Refusal> {
        blocks.dedup();
        let mut seen: std::collections::HashSet<Block> = blocks.iter().copied().collect();
        let mut next = 0;
        while let Some(&block) = blocks.get(next) {
            next += 1;
            for predecessor in self.cfg.pred_iter(block) {
                let edges = self.edges[&(predecessor.block, block)];
                self.budget = self.budget.checked_sub(edges).ok_or(TOO_FAR)?;
                let store = last_stores.get(&predecessor.block);
                *lives_across_a_call |=
                    self.calls_in[predecessor.block] > store.map_or(0, |&store| self.calls_before[store]);
                if store.is_none() && seen.insert(predecessor.block) {
                    blocks.push(predecessor.block);
                }
            }
        }
        blocks.sort_unstable_by_key(|&block| self.rank[block]);
        Ok(blocks)
    }

    /// What each block is entered with. Edges that are not known yet are taken to agree, until a sweep changes nothing.
    fn propagate(
        &self,
        live_in: &[Block],
        last_stores: &HashMap<Block, Inst>,
        leaving: &mut HashMap<Block, Definition>,
    ) -> Result<HashMap<Block, Definition>, Refusal> {
        let mut entering = HashMap::with_capacity(live_in.len());
        for _ in 0..MAX_SWEEPS {
            let mut has_changed = false;
            for &block in live_in {
                let passed = self.cfg.pred_iter(block).filter_map(|from| leaving.get(&from.block).copied());
                let mut others = passed.filter(|&definition| definition != Definition::Phi(block));
                let first = others.next().unwrap_or(Definition::Unwritten);
                let definition = if others.all(|other| other == first) { first } else { Definition::Phi(block) };
                has_changed |= entering.insert(block, definition) != Some(definition);
                if !last_stores.contains_key(&block) {
                    leaving.insert(block, definition);
                }
            }
            if !has_changed {
                return Ok(entering);
            }
        }
        Err(TOO_FAR)
    }
}
