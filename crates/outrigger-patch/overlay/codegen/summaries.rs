//! Describes VCode's blocks to the code that lays them out, before allocation and after it.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec;
use alloc::vec::Vec;

use regalloc2::{Allocation, Edit, Function as _, OperandKind, Output, PReg, PRegSet};

use super::{VCode, VCodeInst};
use crate::ir::{Function, Opcode};
use crate::machinst::{BlockIndex, CallType, MachTerminator};
use crate::outrigger::layout::{End, Graph, Summary, frames};

/// A longer block is likely to need the registers that a frame saves.
const MAX_FRAMELESS_LENGTH: usize = 48;

/// What only the CLIF says of a function's use of its frame.
pub struct FrameUse {
    /// By block, whether it takes an address on the stack. Any block that uses that address comes after it.
    addresses_stack: Vec<bool>,
    pub reads_frame_pointer: bool,
    /// What the stack check reads, and what it writes.
    check_registers: [Option<PReg>; 2],
}

impl<I: VCodeInst> VCode<I> {
    /// `None` if the frame must be left as it is.
    pub(super) fn outrigger_frame_use(&self, func: &Function) -> Option<FrameUse> {
        let check_registers = self.abi.outrigger_check_registers(func, &self.sigs);
        let mut found =
            FrameUse { addresses_stack: vec![false; self.num_blocks()], reads_frame_pointer: false, check_registers };
        found.addresses_stack[0] = self.abi.stack_args_size(&self.sigs) > 0 && !I::OUTRIGGER.finds_arguments_early;
        for (index, block) in self.block_order.lowered_order().iter().enumerate() {
            for inst in block.orig_block().into_iter().flat_map(|block| func.layout.block_insts(block)) {
                match func.dfg.insts[inst].opcode() {
                    Opcode::StackAddr | Opcode::DynamicStackAddr | Opcode::GetStackPointer => {
                        found.addresses_stack[index] = true
                    }
                    Opcode::GetFramePointer | Opcode::GetReturnAddress => found.reads_frame_pointer = true,
                    Opcode::StackSwitch => return None,
                    _ => {}
                }
            }
        }
        self.abi.outrigger_is_plain(&self.sigs).then_some(found)
    }

    /// `more` gives a block's further instructions, and whether those or its own need the frame.
    fn outrigger_graph(&self, mut more: impl FnMut(BlockIndex, End) -> (usize, bool)) -> Graph {
        let mut graph = Graph::default();
        for block in (0..self.num_blocks()).map(BlockIndex::new) {
            let (insts, successors) = (&self.insts[self.block_ranges.get(block.index())], self.block_succs(block));
            let (last, reads) = (&insts[insts.len() - 1], self.inst_operands(self.block_insns(block).last()));
            let end = match (last.is_term(), last.call_type(), successors.len()) {
                (MachTerminator::Ret, ..) => End::Return,
                (MachTerminator::Branch, CallType::None, 1) if reads.is_empty() => End::Jump,
                (MachTerminator::Branch, CallType::None, 2) => End::Branch,
                (MachTerminator::Branch, CallType::None, _) => End::Table,
                _ => End::Other,
            };
            let calls = insts.iter().any(|inst| inst.call_type() != CallType::None);
            let (added, needs_frame) = more(block, end);
            let addresses_stack =
                self.outrigger.frame_use.as_ref().is_none_or(|found| found.addresses_stack[block.index()]);
            let summary = Summary {
                frequency: self.outrigger.frequencies[block.index()],
                is_cold: self.block_order.is_cold(block),
                length: (insts.len() + added - usize::from(end == End::Jump)) as u32,
                end,
                calls,
                needs_frame: needs_frame || calls || addresses_stack,
            };
            graph.push(summary, successors.iter().map(|successor| successor.raw_u32()));
        }
        graph
    }

    /// The blocks that the allocator should keep from needing the frame, and the registers of the stack check.
    pub(super) fn outrigger_frameless_blocks(&self) -> (Vec<bool>, PRegSet) {
        let entry = &self.insts[self.block_ranges.get(0)];
        let is_hopeful = self.num_blocks() > 1 && entry.iter().all(|inst| inst.call_type() == CallType::None);
        let Some(found) = self.outrigger.frame_use.as_ref().filter(|_| is_hopeful) else { return Default::default() };
        let graph = self.outrigger_graph(|block, _| {
            let is_header = self.block_preds(block).iter().any(|&from| from >= block);
            (0, is_header || self.block_insns(block).len() > MAX_FRAMELESS_LENGTH)
        });
        let frames = frames::wrap(&graph).unwrap_or_default();
        let mut is_frameless: Vec<bool> = frames.iter().map(|frame| frame.is_absent()).collect();
        for (_, block) in frames.iter().zip(0..).filter(|(frame, _)| **frame == frames::Frame::AbsentWithCopy) {
            crate::outrigger::layout::tails::tail(&graph, block).for_each(|each| is_frameless[each as usize] = true);
        }
        (is_frameless, PRegSet::from_iter(found.check_registers.into_iter().flatten()))
    }

    pub(super) fn outrigger_allocated_graph(&self, regalloc: &Output) -> Graph {
        let saved = &self.abi.frame_layout().clobbered_callee_saves;
        let saved = PRegSet::from_iter(saved.iter().map(|register| PReg::from(register.to_reg())));
        let [context, scratch] = self.outrigger.frame_use.as_ref().map_or([None; 2], |found| found.check_registers);
        let (mut edits, mut entry_needs_frame) = (&regalloc.edits[..], self.outrigger.frame_use.is_none());
        self.outrigger_graph(|block, end| {
            let (insts, own);
            insts = self.block_insns(block);
            (own, edits) = edits.split_at(edits.iter().take_while(|(point, _)| point.inst() <= insts.last()).count());
            let is_in_frame = |place: Allocation| match place.as_reg() {
                Some(register) => saved.contains(register),
                None => place.is_stack() && self.outrigger_constant(regalloc, place).is_none(),
            };
            // After a return, no check is still to come.
            let spoils_check = |place: Allocation, is_argument: bool| {
                let register = place.as_reg().filter(|_| end != End::Return);
                register.is_some() && (register == scratch || (register == context && !is_argument))
            };
            let inst_needs_frame = |inst: regalloc2::Inst| {
                let mut operands = self.inst_operands(inst).iter().zip(regalloc.inst_allocs(inst));
                self.inst_clobbers(inst) != PRegSet::empty()
                    || operands.any(|(operand, &place)| {
                        let is_argument = self.insts[inst.index()].is_args();
                        is_in_frame(place) || (operand.kind() == OperandKind::Def && spoils_check(place, is_argument))
                    })
            };
            let move_needs_frame =
                |&(_, Edit::Move { from, to }): &_| is_in_frame(from) || is_in_frame(to) || spoils_check(to, false);
            let needs_frame =
                entry_needs_frame || own.iter().any(move_needs_frame) || insts.iter().any(inst_needs_frame);
            entry_needs_frame |= needs_frame && block == self.entry;
            (own.len() + usize::from(self.outrigger_landing(block).is_some()), needs_frame)
        })
    }

    /// What an indirect branch to `block` must land on.
    pub(super) fn outrigger_landing(&self, block: BlockIndex) -> Option<I> {
        let is_target = self.block_order.is_indirect_branch_target(block)
            || self.outrigger.table_defaults.binary_search(&block).is_ok();
        I::gen_block_start(is_target, self.abi.is_forward_edge_cfi_enabled())
    }
}
