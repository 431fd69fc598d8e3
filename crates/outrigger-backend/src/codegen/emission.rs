//! Gives each block its registers and its part of the frame, and writes it where it was placed. This is in place of
//! `VCode::emit`.

use std::mem;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::machinst::{
    BackwardsInsnIndex, BlockIndex, CallType, EmitResult, MachBuffer, MachInstEmitState, MachLabel, MachTerminator,
    RealReg, Reg, Writable,
};
use cranelift_codegen::settings::Flags;
use cranelift_codegen::{CodegenResult, timing};

use super::allocation::Code;
use super::frames::{Closing, FrameCode, can_wrap};
use super::labels::Mark;
use super::regalloc2::{Allocation, Edit, Function as _, Inst, OperandKind, Output, ProgPoint};
use super::sink::{Sink, label_of};
use super::target::{Encoding, Home, MachineInst, Placed};
use super::{buffer, series};
use crate::hints::Hints;
use crate::layout::frames::{self, Frame};
use crate::layout::placement::{Placement, place};
use crate::layout::{Graph, tails};

const USUAL_BLOCK_LENGTH: usize = 64;

/// Whether we allocate and emit the function. Only Cranelift's emitter pads blocks and records the graph and debug tags.
pub(super) fn is_ours(func: &Function, hints: &Hints, flags: &Flags) -> bool {
    hints.changes_emission()
        // We read only our own allocator's ranges of value labels.
        && (func.dfg.values_labels.is_none() || hints.allocates)
        && func.debug_tags.is_empty()
        && !flags.machine_code_cfg_info()
        && flags.bb_padding_log2_minus_one() == 0
}

fn index(block: u32) -> BlockIndex {
    BlockIndex::new(block as usize)
}

fn added<I>(inst: I) -> Placed<I> {
    Placed { inst, encoding: Encoding::Usual, origin: None }
}

/// Where each block goes, and what it has of the frame.
struct Layout {
    graph: Graph,
    /// By block. It is empty if the frame is made at the entry.
    frames: Vec<Frame>,
    /// By block, whether it ends in a copy of the blocks that it jumps to.
    has_copy: Vec<bool>,
    /// By block, whether another ends in a copy of it.
    is_shared: Vec<bool>,
    /// As `Code::wide_blocks`.
    is_wide: Vec<bool>,
    placement: Placement,
}

impl Layout {
    fn frame(&self, block: u32) -> Frame {
        self.frames.get(block as usize).copied().unwrap_or(Frame::Present)
    }

    /// A linked list for each block, of the empty blocks whose labels are bound with its own. Zero ends a list, since the
    /// entry block is never dropped.
    fn merged_labels(&self) -> Vec<u32> {
        let mut next = vec![0; self.has_copy.len()];
        for (&destination, block) in self.placement.destinations.iter().zip(0..) {
            if destination != block {
                next[block as usize] = mem::replace(&mut next[destination as usize], block);
            }
        }
        next
    }

    fn aligned_loops(&self) -> Vec<MachLabel> {
        let Placement { order, is_aligned, .. } = &self.placement;
        order.iter().filter(|&&block| is_aligned[block as usize]).map(|&block| label_of(block)).collect()
    }
}

impl<I: MachineInst> Code<'_, I> {
    /// `info` is the VCode's own.
    pub(super) fn emit(
        mut self,
        regalloc: &Output,
        info: &I::Info,
        wants_listing: bool,
        flags: &Flags,
        ctrl_plane: &mut ControlPlane,
    ) -> CodegenResult<EmitResult> {
        let _timer = timing::vcode_emit();
        self.lay_out_frame(regalloc)?;
        let vcode = &mut self.vcode;
        let mut text = MachBuffer::new();
        text.set_log2_min_function_alignment(vcode.log2_min_function_alignment);
        text.reserve_labels_for_blocks(vcode.num_blocks());
        text.set_frame_layout(vcode.abi.frame_slot_metadata());
        let constants = mem::take(&mut vcode.constants);
        let mut marks = Vec::new();
        let mut emitted = series::fill(text, &constants, flags, ctrl_plane, |buffers, ctrl_plane| {
            let state = I::State::new(&self.vcode.abi, mem::take(ctrl_plane));
            let mut sink = Sink::new(buffers, state, info, wants_listing, self.hints.small_limits);
            sink.marks = (!self.label_ranges.is_empty()).then(Vec::new);
            self.emit_blocks(regalloc, &mut sink);
            *ctrl_plane = sink.state.take_ctrl_plane();
            marks = sink.marks.unwrap_or_default();
            sink.listing
        });
        emitted.value_labels_ranges = self.value_label_ranges(&marks);
        Ok(emitted)
    }

    fn lay_out(&self, regalloc: &Output) -> Layout {
        let graph = self.allocated_graph(regalloc);
        let frames = if can_wrap(&self.vcode.abi) { frames::wrap(&graph).unwrap_or_default() } else { Vec::new() };
        let frame = |block: u32| frames.get(block as usize).copied().unwrap_or(Frame::Present);
        let mut has_copy: Vec<bool> = graph.blocks().map(|block| frame(block) == Frame::AbsentWithCopy).collect();
        let placement = if self.hints.places {
            tails::choose(&graph, &mut has_copy);
            place(&graph, &frames, &has_copy)
        } else {
            let mut order: Vec<u32> = graph.blocks().collect();
            order.sort_by_key(|&block| (!frame(block).is_absent(), graph[block].is_cold));
            Placement { order, destinations: graph.blocks().collect(), is_aligned: Vec::new() }
        };
        let mut is_shared = vec![false; has_copy.len()];
        for block in graph.blocks().filter(|&block| has_copy[block as usize]) {
            for copied in tails::tail(&graph, block).skip(1) {
                is_shared[copied as usize] = true;
            }
        }
        Layout { graph, frames, has_copy, is_shared, is_wide: self.wide_blocks(), placement }
    }

    fn frame_code(&self) -> FrameCode<I> {
        let vcode = &self.vcode;
        let ends_in_tail_call = |block| {
            vcode.insts[vcode.block_insns(BlockIndex::new(block)).last().index()].is_term() == MachTerminator::RetCall
        };
        match &self.frame_use {
            Some(found) if self.has_tail_jumps() || !(0..vcode.num_blocks()).any(ends_in_tail_call) => {
                FrameCode::new(&vcode.abi, true, !found.reads_frame_pointer)
            }
            _ => FrameCode::new(&vcode.abi, false, false),
        }
    }

    fn emit_blocks(&mut self, regalloc: &Output, sink: &mut Sink<I>) {
        let (layout, frame_code) = (self.lay_out(regalloc), self.frame_code());
        // The stack map of such a poll is at its start, and relaxation knows only those that follow a call.
        let polls = |inst: &I| inst.is_safepoint() && inst.call_type() == CallType::None;
        let has_mapped_poll = !self.vcode.user_stack_maps.is_empty() && self.vcode.insts.iter().any(polls);

        let mut is_frameless = !layout.frames.is_empty();
        let first = if is_frameless { &frame_code.early_unwind } else { &frame_code.opening };
        let mut code = Vec::with_capacity(USUAL_BLOCK_LENGTH);
        code.extend(frame_code.entry.iter().chain(first).cloned().map(added));
        self.write(&mut code, sink);

        let merged_labels = layout.merged_labels();
        for &block in &layout.placement.order {
            // An unwinder takes all that follows to have saved its registers.
            if is_frameless && !layout.frame(block).is_absent() {
                buffer::flush_traps(sink.buffer, sink.state.ctrl_plane_mut());
            }
            is_frameless = layout.frame(block).is_absent();
            sink.state.on_new_block();
            let mut merged = merged_labels[block as usize];
            while merged != 0 {
                sink.start_block(merged);
                merged = merged_labels[merged as usize];
            }
            sink.start_block(block);
            if let Some(landing_pad) = self.landing_pad(index(block)) {
                code.push(added(landing_pad));
            }
            if layout.frame(block) == Frame::Opens {
                buffer::keep_branches(sink.buffer);
                code.extend(frame_code.opening.iter().cloned().map(added));
                self.write(&mut code, sink);
            }

            let closing = if is_frameless { &frame_code.frameless_closing } else { &frame_code.closing };
            self.gather(regalloc, &layout, block, closing, &mut code);
            let mut last = block;
            if layout.has_copy[block as usize] {
                for copied in tails::tail(&layout.graph, block).skip(1) {
                    // The copy takes the place of the jump to it.
                    code.pop();
                    self.gather(regalloc, &layout, copied, closing, &mut code);
                    last = copied;
                }
            }
            let dispatch = code.pop_if(|placed| placed.inst.is_dispatch());
            let tail_jump = code.last().filter(|_| self.has_tail_jumps()).and_then(|last| last.inst.tail_jump());
            if tail_jump.is_some() {
                code.pop();
            }
            if self.hints.peepholes {
                I::run_peepholes(&mut code);
            }
            self.write(&mut code, sink);
            if let Some(dispatch) = dispatch {
                sink.put_dispatch(last, &dispatch);
            } else if let Some(jump) = tail_jump {
                sink.put_tail_jump(jump);
            }
        }
        let loops = (self.hints.places && !has_mapped_poll).then(|| layout.aligned_loops());
        sink.finish(loops.as_deref());
        assert!(self.vcode.user_stack_maps.is_empty(), "a stack map was not emitted");
    }

    /// Appends a block's instructions with their registers, and the allocator's moves. Unless the block is shared with a
    /// copy, they are moved out of the VCode.
    fn gather(
        &mut self,
        regalloc: &Output,
        layout: &Layout,
        block: u32,
        closing: &Closing<I>,
        code: &mut Vec<Placed<I>>,
    ) {
        let (insts, is_shared) = (self.vcode.block_insns(index(block)), layout.is_shared[block as usize]);
        let mut has_wide_values = layout.is_wide.get(block as usize) == Some(&true);
        let first_edit = regalloc.edits.partition_point(|(point, _)| point.inst() < insts.first());
        let mut edits = regalloc.edits[first_edit..].iter().peekable();
        for at in insts.iter() {
            while let Some(&(_, Edit::Move { from, to })) = edits.next_if(|edit| edit.0 == ProgPoint::before(at)) {
                code.push(self.move_between(regalloc, from, to, has_wide_values));
            }
            let (inst, origin) = (&self.vcode.insts[at.index()], Some((at, self.vcode.srclocs[at.index()])));
            if at == insts.last() && inst.is_term() == MachTerminator::Ret {
                code.extend(closing.epilogue.iter().map(|inst| Placed { origin, ..added(inst.clone()) }));
            } else if !self.is_only_rematerialized(regalloc, at) {
                if at == insts.last() && inst.is_term() == MachTerminator::RetCall && self.has_tail_jumps() {
                    code.extend(closing.before_tail_jump.iter().map(|inst| Placed { origin, ..added(inst.clone()) }));
                }
                let has_extended_results =
                    !self.extended.is_empty() && (inst.is_args() || inst.call_type() == CallType::Regular);
                let mut inst = if is_shared {
                    inst.clone()
                } else {
                    mem::replace(&mut self.vcode.insts[at.index()], I::nothing())
                };
                self.assign(regalloc, &mut inst, regalloc.inst_allocs(at));
                code.push(Placed { inst, encoding: self.encoding(at), origin });
                has_wide_values &= self.encoding(at) != Encoding::Cleared;
                if has_extended_results {
                    self.extend_results(regalloc, at, code);
                }
            }
            while let Some(&(_, Edit::Move { from, to })) = edits.next_if(|edit| edit.0 == ProgPoint::after(at)) {
                code.push(self.move_between(regalloc, from, to, has_wide_values));
            }
        }
    }

    /// Whether `inst` is a constant that is made only where it is used.
    fn is_only_rematerialized(&self, regalloc: &Output, inst: Inst) -> bool {
        let ([only], &[place]) = (self.vcode.inst_operands(inst), regalloc.inst_allocs(inst)) else { return false };
        only.kind() == OperandKind::Def && self.constant_at(regalloc, place).is_some()
    }

    fn extend_results(&self, regalloc: &Output, inst: Inst, code: &mut Vec<Placed<I>>) {
        for (operand, place) in self.vcode.inst_operands(inst).iter().zip(regalloc.inst_allocs(inst)) {
            if operand.kind() == OperandKind::Def
                && self.extended.binary_search(&(operand.vreg().vreg() as u32)).is_ok()
                && let Some(register) = place.as_reg()
            {
                code.push(added(I::zero_extension(Writable::from_reg(register.into()))));
            }
        }
    }

    fn assign(&self, regalloc: &Output, inst: &mut I, places: &[Allocation]) {
        let mut rest = places.iter();
        inst.get_operands(&mut |register: &mut Reg, _, _, _| {
            let place = rest.next().expect("every operand has a place");
            *register = place.as_reg().map(Reg::from).or(place.as_stack().map(Reg::from)).unwrap_or(*register);
        });
        if places.iter().any(|place| place.is_stack()) {
            inst.fold_spill_slot(&|slot| match self.constant_at(regalloc, Allocation::stack(slot)) {
                Some((load, _)) => Home::Pool(load.clone()),
                None => {
                    Home::Frame(self.vcode.abi.get_spillslot_offset(slot).try_into().expect("a frame is under 2 GiB"))
                }
            });
        }
    }

    fn move_between(&self, regalloc: &Output, from: Allocation, to: Allocation, has_wide_values: bool) -> Placed<I> {
        if let Some((constant, encoding)) = self.constant_at(regalloc, from) {
            let mut inst = constant.clone();
            self.assign(regalloc, &mut inst, &[to]);
            return Placed { inst, encoding: *encoding, origin: None };
        }
        let (abi, slot) = (&self.vcode.abi, |place: Allocation| place.as_stack().expect("it is in no register"));
        let mut inst = match (from.as_reg(), to.as_reg()) {
            (Some(from), Some(to)) => {
                I::gen_move(Writable::from_reg(to.into()), from.into(), I::canonical_type_for_rc(from.class()))
            }
            (Some(register), None) => abi.gen_spill(slot(to), register.into()),
            (None, Some(register)) => abi.gen_reload(Writable::from_reg(RealReg::from(register)), slot(from)),
            (None, None) => unreachable!("no move goes from one slot to another"),
        };
        let encoding = if has_wide_values { inst.widen_move() } else { Encoding::Usual };
        Placed { inst, encoding, origin: None }
    }

    /// Empties `code` into the sink.
    fn write(&mut self, code: &mut Vec<Placed<I>>, sink: &mut Sink<I>) {
        let mut location = Default::default();
        sink.buffer.start_srcloc(location);
        for Placed { inst, encoding, origin } in code.drain(..) {
            if let Some((_, new)) = origin
                && new != location
            {
                sink.buffer.end_srcloc();
                sink.buffer.start_srcloc(new);
                location = new;
            }
            if inst.is_safepoint() {
                let backwards = |at: Inst| BackwardsInsnIndex::new(self.vcode.insts.len() - 1 - at.index());
                let key = origin.map(|(at, _)| backwards(at));
                let map = key.and_then(|key| self.vcode.user_stack_maps.remove(&key));
                if let Some(map) = &map {
                    sink.line(|_| format!("  ; {map:?}"));
                }
                series::before_safepoint::<I>(&mut sink.state, map);
            }
            if let Some((at, _)) = origin {
                sink.mark(Mark::Inst(at));
            }
            sink.put(&inst, encoding);
        }
        sink.buffer.end_srcloc();
    }
}
