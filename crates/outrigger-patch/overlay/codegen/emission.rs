//! The hooks for emission: where blocks go, and the constants and memory operands that our allocator asks for.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt::Write;

use regalloc2::{Allocation, Function as _, Inst, OperandKind, Output};
use smallvec::SmallVec;

use super::{VCode, VCodeInst};
use crate::machinst::{BlockIndex, CallType, MachBuffer, MachInstEmitState, MachLabel, MachTerminator, Reg};
use crate::outrigger::placement::{Node, place};
use crate::outrigger_regalloc::api::REMATERIALIZED_STRIDE;
use crate::settings::Flags;

/// Where x64 loops start.
const LOG2_LOOP_ALIGNMENT: u8 = 5;

/// Empty unless blocks are placed.
#[derive(Default)]
pub struct Layout {
    /// By block, the next whose label is bound with its own. The entry, which is never one, ends the list.
    also_binds: Vec<u32>,
    is_aligned: Vec<bool>,
    /// By block, whether its last instruction is a jump over nothing but padding.
    drops_jump: Vec<bool>,
}

impl<I: VCodeInst> VCode<I> {
    /// Replaces `order`, if the function asks for it.
    pub(super) fn outrigger_place(
        &self,
        regalloc: &Output,
        flags: &Flags,
        order: &mut SmallVec<[BlockIndex; 16]>,
    ) -> Layout {
        // Cranelift reports a graph of the machine code only for its own order.
        if self.outrigger.frequencies.is_empty() || flags.machine_code_cfg_info() {
            return Layout::default();
        }
        let last = |block: BlockIndex| self.block_insns(block).last();
        let is_branch = |block| {
            let inst = &self.insts[last(block).index()];
            inst.is_term() == MachTerminator::Branch && inst.call_type() == CallType::None
        };
        let is_jump = |block| {
            is_branch(block) && self.block_succs(block).len() == 1 && self.inst_operands(last(block)).is_empty()
        };
        let mut edits = regalloc.edits.iter().peekable();
        let nodes = self.outrigger.frequencies.iter().enumerate().map(|(index, &frequency)| {
            let block = BlockIndex::new(index);
            let moves = core::iter::from_fn(|| edits.next_if(|(point, _)| point.inst() <= last(block))).count();
            let landing = I::gen_block_start(
                self.block_order.is_indirect_branch_target(block),
                self.abi.is_forward_edge_cfi_enabled(),
            );
            Node {
                frequency,
                is_cold: self.block_order.is_cold(block),
                can_fall_through: self.block_succs(block).len() <= 2,
                is_empty: moves == 0 && self.block_insns(block).len() == 1 && is_jump(block) && landing.is_none(),
            }
        });
        let successors =
            |block: u32| self.block_succs(BlockIndex::new(block as usize)).iter().map(|successor| successor.raw_u32());
        let placement = place(&Vec::from_iter(nodes), successors);
        *order = placement.order.iter().map(|&block| BlockIndex::new(block as usize)).collect();

        let count = self.num_blocks();
        let mut layout =
            Layout { also_binds: vec![0; count], is_aligned: placement.is_aligned, drops_jump: vec![false; count] };
        for (block, &destination) in
            placement.destinations.iter().enumerate().filter(|&(block, &to)| block != to as usize)
        {
            layout.also_binds[block] = core::mem::replace(&mut layout.also_binds[destination as usize], block as u32);
        }
        if I::OUTRIGGER_ALIGNS_LOOPS {
            for pair in order.windows(2).filter(|pair| layout.is_aligned[pair[1].index()] && is_jump(pair[0])) {
                let target = placement.destinations[self.block_succs(pair[0])[0].index()];
                layout.drops_jump[pair[0].index()] = target == pair[1].raw_u32();
            }
        }
        layout
    }

    /// Just before the block's own label is bound.
    pub(super) fn outrigger_start_block(
        &self,
        layout: &Layout,
        block: BlockIndex,
        buffer: &mut MachBuffer<I>,
        state: &mut I::State,
        mut disasm: Option<&mut String>,
    ) {
        let Some(&first) = layout.also_binds.get(block.index()) else { return };
        if I::OUTRIGGER_ALIGNS_LOOPS && layout.is_aligned[block.index()] {
            buffer.optimize_branches(state.ctrl_plane_mut());
            buffer.set_log2_min_function_alignment(LOG2_LOOP_ALIGNMENT);
            let start = buffer.cur_offset().next_multiple_of(1 << LOG2_LOOP_ALIGNMENT);
            while buffer.cur_offset() < start {
                I::gen_nop((start - buffer.cur_offset()) as usize).emit(
                    buffer,
                    &self.emit_info,
                    &mut Default::default(),
                );
            }
        }
        for other in core::iter::successors(Some(first), |&other| Some(layout.also_binds[other as usize]))
            .take_while(|&other| other != 0)
        {
            buffer.bind_label(MachLabel::from_block(BlockIndex::new(other as usize)), state.ctrl_plane_mut());
            disasm.iter_mut().for_each(|text| writeln!(text, "block{other}:").expect("a string takes any text"));
        }
    }

    /// Whether `inst` is a jump that is not needed, or a constant that is made where it is used.
    pub(super) fn outrigger_omits(&self, layout: &Layout, regalloc: &Output, block: BlockIndex, inst: Inst) -> bool {
        let is_deferred = || match (self.inst_operands(inst), regalloc.inst_allocs(inst)) {
            ([operand], &[place]) => {
                operand.kind() == OperandKind::Def && self.outrigger_constant(regalloc, place).is_some()
            }
            _ => false,
        };
        (layout.drops_jump.get(block.index()) == Some(&true) && inst == self.block_insns(block).last())
            || (!self.outrigger.constants.is_empty() && is_deferred())
    }

    fn outrigger_constant(&self, regalloc: &Output, place: Allocation) -> Option<&I> {
        let past_frame = place.as_stack()?.index().checked_sub(regalloc.num_spillslots)?;
        self.outrigger.constants.get(past_frame / REMATERIALIZED_STRIDE)
    }

    /// What to emit in place of a reload, if `from` stands for a constant.
    pub(super) fn outrigger_rematerialize(&self, regalloc: &Output, from: regalloc2::SpillSlot, to: Reg) -> Option<I> {
        let mut inst = self.outrigger_constant(regalloc, Allocation::stack(from))?.clone();
        inst.get_operands(&mut |register: &mut Reg, _, _, _| *register = to);
        Some(inst)
    }

    /// Once `inst` has its registers, makes a spill slot that it reads a memory operand.
    pub(super) fn outrigger_fold(
        inst: &mut I,
        places: &[Allocation],
        abi: &crate::machinst::Callee<I::ABIMachineSpec>,
    ) {
        if places.iter().any(|place| place.is_stack()) {
            inst.outrigger_fold_spill_slot(&|slot| {
                i32::try_from(abi.get_spillslot_offset(slot)).expect("a frame is under 2 GiB")
            });
        }
    }
}
