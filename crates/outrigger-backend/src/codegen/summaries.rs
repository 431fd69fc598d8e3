//! Describes VCode's blocks to the code that lays them out, before allocation and after it.

use cranelift_codegen::ir::{Function, Opcode};
use cranelift_codegen::machinst::{BlockIndex, CallType, MachTerminator, VCode};

use super::allocation::Code;
use super::regalloc2::{self, Allocation, Edit, Function as _, OperandKind, Output, PReg, PRegSet};
use super::target::MachineInst;
use crate::layout::frames::{self, Frame};
use crate::layout::{End, Graph, Summary, tails};

/// A longer block is likely to need the registers that a frame saves.
const MAX_FRAMELESS_LENGTH: usize = 48;

/// What only the CLIF says of a function's use of its frame.
pub(super) struct FrameUse {
    /// By block, whether it takes an address on the stack. Any block that uses that address comes after it.
    addresses_stack: Vec<bool>,
    pub reads_frame_pointer: bool,
    /// What the stack check reads, and what it writes.
    pub check_registers: [Option<PReg>; 2],
}

impl FrameUse {
    /// `None` if the frame must be left as it is.
    pub(super) fn of<I: MachineInst>(vcode: &VCode<I>, func: &Function) -> Option<Self> {
        if !super::frames::is_plain(&vcode.abi, &vcode.sigs) {
            return None;
        }
        let mut found = Self {
            addresses_stack: vec![false; vcode.num_blocks()],
            reads_frame_pointer: false,
            check_registers: super::frames::check_registers(&vcode.abi, func, &vcode.sigs),
        };
        found.addresses_stack[0] = vcode.abi.stack_args_size(&vcode.sigs) > 0 && !I::FINDS_ARGUMENTS_EARLY;
        for (index, lowered) in vcode.block_order.lowered_order().iter().enumerate() {
            let Some(block) = lowered.orig_block() else { continue };
            for inst in func.layout.block_insts(block) {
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
        Some(found)
    }
}

impl<I: MachineInst> Code<'_, I> {
    /// Whether tail calls leave the frame record to their callees. Those of a private function have private callees, and no
    /// arguments on the stack.
    pub(super) fn has_tail_jumps(&self) -> bool {
        let (abi, is_private) = (&self.vcode.abi, self.hints.calls.as_ref().is_some_and(|calls| calls.own.is_some()));
        is_private && self.frame_use.is_some() && abi.flags.preserve_frame_pointers() && I::starts_with_record(abi)
    }

    /// Whether `inst` needs the frame, and has records that a copy of it would lack.
    fn is_call_or_safepoint(&self, inst: &I) -> bool {
        match inst.call_type() {
            CallType::None => inst.is_safepoint(),
            CallType::TailCall => !self.has_tail_jumps(),
            CallType::Regular => true,
        }
    }

    /// `more` gives a block's further instructions, and whether those or its own need the frame.
    fn graph(&self, mut more: impl FnMut(BlockIndex, End) -> (usize, bool)) -> Graph {
        let (vcode, mut graph) = (&self.vcode, Graph::default());
        for block in (0..vcode.num_blocks()).map(BlockIndex::new) {
            let (insts, successors) = (&vcode.insts[vcode.block_ranges.get(block.index())], vcode.block_succs(block));
            let (last, reads) = (&insts[insts.len() - 1], vcode.inst_operands(vcode.block_insns(block).last()));
            let end = match (last.is_term(), last.call_type(), successors.len()) {
                (MachTerminator::Ret, ..) => End::Return,
                (MachTerminator::RetCall, ..) if self.has_tail_jumps() => End::Return,
                (MachTerminator::Branch, CallType::None, 1) if reads.is_empty() => End::Jump,
                (MachTerminator::Branch, CallType::None, 2) => End::Branch,
                (MachTerminator::Branch, CallType::None, _) => End::Table,
                _ => End::Other,
            };
            let calls = insts.iter().any(|inst| self.is_call_or_safepoint(inst));
            let (added, needs_frame) = more(block, end);
            let addresses_stack = self.frame_use.as_ref().is_none_or(|found| found.addresses_stack[block.index()]);
            let summary = Summary {
                frequency: self.frequencies[block.index()],
                is_cold: vcode.block_order.is_cold(block),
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
    pub(super) fn frameless_blocks(&self) -> (Vec<bool>, PRegSet) {
        let (vcode, Some(found)) = (&self.vcode, &self.frame_use) else { return Default::default() };
        if vcode.num_blocks() == 1
            || vcode.insts[vcode.block_ranges.get(0)].iter().any(|inst| self.is_call_or_safepoint(inst))
        {
            return Default::default();
        }
        let graph = self.graph(|block, _| {
            let is_header = vcode.block_preds(block).iter().any(|&from| from >= block);
            (0, is_header || vcode.block_insns(block).len() > MAX_FRAMELESS_LENGTH)
        });
        let frames = frames::wrap(&graph).unwrap_or_default();
        let mut is_frameless: Vec<bool> = frames.iter().map(|frame| frame.is_absent()).collect();
        for (&frame, block) in frames.iter().zip(0..) {
            if frame == Frame::AbsentWithCopy {
                for copied in tails::tail(&graph, block) {
                    is_frameless[copied as usize] = true;
                }
            }
        }
        (is_frameless, PRegSet::from_iter(found.check_registers.into_iter().flatten()))
    }

    pub(super) fn allocated_graph(&self, regalloc: &Output) -> Graph {
        let vcode = &self.vcode;
        let saved = &vcode.abi.frame_layout().clobbered_callee_saves;
        let saved = PRegSet::from_iter(saved.iter().map(|register| PReg::from(register.to_reg())));
        let [context, scratch] = self.frame_use.as_ref().map_or([None; 2], |found| found.check_registers);
        let (mut edits, mut entry_needs_frame) = (&regalloc.edits[..], self.frame_use.is_none());
        self.graph(|block, end| {
            let insts = vcode.block_insns(block);
            let (own, later) = edits.split_at(edits.iter().take_while(|edit| edit.0.inst() <= insts.last()).count());
            edits = later;
            let is_in_frame = |place: Allocation| match place.as_reg() {
                Some(register) => saved.contains(register),
                None => place.is_stack() && self.constant_at(regalloc, place).is_none(),
            };
            // After a return, no check is still to come.
            let spoils_check = |place: Allocation, is_argument: bool| {
                let register = place.as_reg().filter(|_| end != End::Return);
                register.is_some() && (register == scratch || (register == context && !is_argument))
            };
            let inst_needs_frame = |inst: regalloc2::Inst| {
                let mut operands = vcode.inst_operands(inst).iter().zip(regalloc.inst_allocs(inst));
                vcode.inst_clobbers(inst) != PRegSet::empty()
                    || operands.any(|(operand, &place)| {
                        let is_argument = vcode.insts[inst.index()].is_args();
                        is_in_frame(place) || (operand.kind() == OperandKind::Def && spoils_check(place, is_argument))
                    })
            };
            let move_needs_frame =
                |&(_, Edit::Move { from, to }): &_| is_in_frame(from) || is_in_frame(to) || spoils_check(to, false);
            let needs_frame =
                entry_needs_frame || own.iter().any(move_needs_frame) || insts.iter().any(inst_needs_frame);
            entry_needs_frame |= needs_frame && block == vcode.entry;
            (own.len() + usize::from(self.landing_pad(block).is_some()), needs_frame)
        })
    }

    /// What an indirect branch to `block` must land on.
    pub(super) fn landing_pad(&self, block: BlockIndex) -> Option<I> {
        if !self.vcode.abi.is_forward_edge_cfi_enabled() {
            return None;
        }
        let is_target = self.vcode.block_order.is_indirect_branch_target(block)
            || self.table_defaults.binary_search(&block).is_ok();
        I::gen_block_start(is_target, true)
    }
}
