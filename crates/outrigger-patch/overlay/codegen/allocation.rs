//! The hooks for block order and for register allocation.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec;
use alloc::vec::Vec;

use regalloc2::{Algorithm, Inst, PRegSet, RegAllocError, RegallocOptions, SpillSlot};

use super::outrigger_summaries::FrameUse;
use super::{VCode, VCodeInst};
use crate::dominator_tree::DominatorTree;
use crate::entity::EntitySet;
use crate::ir::{Block, Function, Opcode};
use crate::machinst::outrigger_hooks::Home;
use crate::machinst::{BlockIndex, LoweredBlock, Reg};
use crate::outrigger::hints::Hints;
use crate::outrigger::warning::warn;
use crate::outrigger_regalloc::api::{Declined, Machine, allocate};
use crate::outrigger_regalloc::second_opinion;
use crate::settings::Flags;

/// What emission needs to know of the hints and of the allocation.
pub struct State<I> {
    /// By block. Empty if Cranelift is to emit the function by itself.
    pub frequencies: Vec<f32>,
    pub places: bool,
    pub peepholes: bool,
    pub small_limits: bool,
    /// The defaults of jump tables, in order. They are reached through the table, but Cranelift gives them no landing pad.
    pub table_defaults: Vec<BlockIndex>,
    /// `None` if the frame stays as Cranelift makes it.
    pub frame_use: Option<FrameUse>,
    /// The arguments and results of calls that are extended as they arrive, in order.
    pub extended: Vec<u32>,
    /// Whether the allocation is ours. Only then may an operand be in a slot, or a slot stand for a constant.
    pub is_allocated: bool,
    /// The instruction that each slot past the frame's stands for.
    pub constants: Vec<I>,
}

impl<I> Default for State<I> {
    fn default() -> Self {
        Self {
            frequencies: Vec::new(),
            places: false,
            peepholes: false,
            small_limits: false,
            table_defaults: Vec::new(),
            frame_use: None,
            extended: Vec::new(),
            is_allocated: false,
            constants: Vec::new(),
        }
    }
}

/// Whether Cranelift must allocate and emit the function, whatever its hints say. Only its emitter pads blocks and
/// records the graph and debug tags, and only regalloc2 gives value labels their ranges.
pub fn needs_stock_emitter(func: &Function, flags: &Flags) -> bool {
    func.dfg.values_labels.is_some()
        || !func.debug_tags.is_empty()
        || flags.machine_code_cfg_info()
        || flags.bb_padding_log2_minus_one() > 0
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
        flags: &Flags,
        ctx: &mut regalloc2::Ctx,
    ) -> Result<(), RegAllocError> {
        let hints = Hints::of(func);
        if hints.changes_emission() && !needs_stock_emitter(func, flags) {
            let Hints { places, peepholes, small_limits, .. } = hints;
            self.outrigger = State {
                frequencies: self.outrigger_frequencies(&hints),
                places,
                peepholes,
                small_limits,
                table_defaults: self.outrigger_table_defaults(func),
                frame_use: if hints.wraps_frame { self.outrigger_frame_use(func) } else { None },
                ..State::default()
            };
            if peepholes {
                self.outrigger_remove_extensions();
            }
            // Whoever chose the single-pass allocator wants it.
            if hints.allocates && matches!(options.algorithm, Algorithm::Ion) {
                match self.outrigger_try_allocator(hints.verifies || flags.regalloc_checker(), ctx) {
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
        }
        if !self.outrigger.is_allocated {
            regalloc2::run_with_ctx(self, self.abi.machine_env(), options, ctx)?;
        }
        Ok(())
    }

    fn outrigger_table_defaults(&self, func: &Function) -> Vec<BlockIndex> {
        let mut defaults = Vec::new();
        if self.abi.is_forward_edge_cfi_enabled() {
            for block in (0..self.num_blocks()).map(BlockIndex::new) {
                let (branch, successors) = self.block_order.succ_indices(block);
                if branch.is_some_and(|branch| func.dfg.insts[branch].opcode() == Opcode::BrTable) {
                    defaults.push(successors[0]);
                }
            }
        }
        defaults.sort_unstable();
        defaults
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

    fn outrigger_try_allocator(&mut self, asks_regalloc2: bool, ctx: &mut regalloc2::Ctx) -> Result<(), Declined> {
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
            (I::OUTRIGGER.fold_spill_slot)(&mut trial, &|_| Home::Frame(0))
        };
        let can_rematerialize = |inst: Inst| (I::OUTRIGGER.is_constant)(&self.insts[inst.index()]);
        let (frameless, check_registers) = self.outrigger_frameless_blocks();
        let machine = Machine {
            env,
            callee_saved,
            frequencies: &self.outrigger.frequencies,
            frameless: (&frameless, check_registers),
            can_rematerialize: &can_rematerialize,
            can_fold: &can_fold,
            small_limits: self.outrigger.small_limits,
        };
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
