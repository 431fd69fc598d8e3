//! The hooks for block order and for register allocation.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec;
use alloc::vec::Vec;

use regalloc2::{Algorithm, Inst, PRegSet, RegAllocError, RegallocOptions, SpillSlot};

use super::{VCode, VCodeInst};
use crate::dominator_tree::DominatorTree;
use crate::entity::EntitySet;
use crate::ir::{Block, Function};
use crate::machinst::{BlockIndex, LoweredBlock, Reg};
use crate::outrigger::hints::Hints;
use crate::outrigger::warning::warn;
use crate::outrigger_regalloc::api::{Declined, Machine, allocate};
use crate::outrigger_regalloc::second_opinion;

/// What emission needs to know of the hints and of the allocation.
pub struct State<I> {
    /// By block. Empty unless blocks are to be placed.
    pub frequencies: Vec<f32>,
    /// Whether the allocation is ours. Only then may an operand be in a slot, or a slot stand for a constant.
    pub is_allocated: bool,
    /// The instruction that each slot past the frame's stands for.
    pub constants: Vec<I>,
}

impl<I> Default for State<I> {
    fn default() -> Self {
        Self { frequencies: Vec::new(), is_allocated: false, constants: Vec::new() }
    }
}

/// The hinted order, if it has every reachable block once and after its dominator. Lowering needs no more than that.
pub fn block_order(func: &Function, domtree: &DominatorTree) -> Vec<Block> {
    let hinted: Vec<Block> = Hints::of(func).blocks.iter().map(|hint| hint.block).collect();
    let mut seen = EntitySet::new();
    let mut fits = |&block: &Block| {
        domtree.is_reachable(block)
            && domtree.idom(block).is_none_or(|above| seen.contains(above))
            && seen.insert(block)
    };
    if hinted.len() == domtree.cfg_postorder().len() && hinted.iter().all(&mut fits) {
        return hinted;
    }
    if !hinted.is_empty() {
        warn(format_args!("the blocks of {} changed after Outrigger ran, so they keep Cranelift's order", func.name));
    }
    domtree.cfg_rpo().copied().collect()
}

impl<I: VCodeInst> VCode<I> {
    /// In place of `regalloc2::run_with_ctx`, which it calls for any function that our allocator does not take.
    pub fn outrigger_allocate(
        &mut self,
        func: &Function,
        options: &RegallocOptions,
        checks: bool,
        ctx: &mut regalloc2::Ctx,
    ) -> Result<(), RegAllocError> {
        let hints = Hints::of(func);
        // Value labels get their ranges only from regalloc2, and in the order of lowering.
        if (hints.allocates || hints.places) && self.debug_value_labels.is_empty() {
            let frequencies = self.outrigger_frequencies(&hints);
            // Whoever chose the single-pass allocator wants it.
            if hints.allocates && matches!(options.algorithm, Algorithm::Ion) {
                match self.outrigger_try_allocator(&frequencies, hints.verifies || checks, ctx) {
                    Ok(()) => {}
                    Err(Declined::TooLive) => {
                        log::info!("{} has too many long live ranges for Outrigger's allocator", func.name)
                    }
                    Err(problem) if hints.verifies => panic!("Outrigger's register allocator failed: {problem:?}"),
                    Err(problem) => {
                        warn(format_args!("{} was left to regalloc2; please report this. {problem:?}", func.name))
                    }
                }
            }
            self.outrigger.frequencies = if hints.places { frequencies } else { Vec::new() };
        }
        if !self.outrigger.is_allocated {
            regalloc2::run_with_ctx(self, self.abi.machine_env(), options, ctx)?;
        }
        Ok(())
    }

    fn outrigger_frequencies(&self, hints: &Hints) -> Vec<f32> {
        let mut frequencies = vec![1.0; self.num_blocks()];
        for hint in hints.blocks.iter() {
            let Some(block) = self.block_order.lowered_index_for_block(hint.block) else { continue };
            frequencies[block.index()] = hint.frequency;
            for (edge, successor) in
                self.block_order.succ_indices(block).1.iter().map(|&successor| BlockIndex::index(successor)).enumerate()
            {
                if matches!(self.block_order.lowered_order()[successor], LoweredBlock::CriticalEdge { .. }) {
                    frequencies[successor] = hint.edge_frequency(edge);
                }
            }
        }
        frequencies
    }

    fn outrigger_try_allocator(
        &mut self,
        frequencies: &[f32],
        asks_regalloc2: bool,
        ctx: &mut regalloc2::Ctx,
    ) -> Result<(), Declined> {
        let env = self.abi.machine_env();
        let mut callee_saved = PRegSet::empty();
        env.non_preferred_regs_by_class.iter().for_each(|&registers| callee_saved.union_from(registers));
        let can_fold = |inst: Inst, operand: usize| {
            let (mut trial, mut index) = (self.insts[inst.index()].clone(), 0);
            trial.get_operands(&mut |register: &mut Reg, _, _, _| {
                if index == operand {
                    *register = SpillSlot::new(0).into();
                }
                index += 1;
            });
            trial.outrigger_fold_spill_slot(&|_| 0)
        };
        let can_rematerialize = |inst: Inst| self.insts[inst.index()].outrigger_is_constant();
        let machine =
            Machine { env, callee_saved, frequencies, can_rematerialize: &can_rematerialize, can_fold: &can_fold };
        let allocated = allocate(self, machine)?;
        if asks_regalloc2 {
            second_opinion::check(self, env, &allocated)
                .unwrap_or_else(|errors| panic!("regalloc2 rejects Outrigger's allocation: {errors:?}"));
        }
        self.outrigger.constants =
            allocated.rematerialized.iter().map(|inst| self.insts[inst.index()].clone()).collect();
        self.outrigger.is_allocated = true;
        ctx.output = allocated.output;
        Ok(())
    }
}
