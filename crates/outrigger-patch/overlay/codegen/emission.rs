//! The hook for emission: gives each block its registers and its part of the frame, and writes it where it was placed.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt::Write;

use regalloc2::{Allocation, Edit, Function as _, Inst, InstOrEdit, OperandKind, Output};

use super::{VCode, VCodeInst};
use crate::machinst::abi::outrigger_frames::FrameCode;
use crate::machinst::outrigger_hooks::{Home, Placed};
use crate::machinst::{
    BlockIndex, CallType, MachBuffer, MachInstEmitState, MachLabel, MachTerminator, RealReg, Reg, Writable,
};
use crate::outrigger::layout::frames::{self, Frame};
use crate::outrigger::layout::placement::{Placement, place};
use crate::outrigger::layout::tails;
use crate::outrigger_regalloc::api::REMATERIALIZED_STRIDE;

/// Where machine code goes.
pub struct Sink<'a, I: VCodeInst> {
    pub buffer: &'a mut MachBuffer<I>,
    pub state: &'a mut I::State,
    pub listing: Option<&'a mut String>,
}

impl<I: VCodeInst> Sink<'_, I> {
    fn line(&mut self, text: impl FnOnce(&I::State) -> String) {
        if let Some(listing) = &mut self.listing {
            writeln!(listing, "{}", text(self.state)).expect("a string takes any text");
        }
    }

    fn put(&mut self, inst: &I, info: &I::Info) {
        if !inst.is_args() {
            self.line(|state| alloc::format!("  {}", inst.pretty_print_inst(&mut state.clone())));
        }
        inst.emit(self.buffer, info, self.state);
        // A branch or a constant is about to be out of reach.
        if self.buffer.island_needed(I::worst_case_size() + I::worst_case_island_growth()) {
            let shore = self.buffer.get_label();
            I::gen_jump(shore).emit(self.buffer, info, self.state);
            self.buffer.emit_island(0, self.state.ctrl_plane_mut());
            self.buffer.bind_label(shore, self.state.ctrl_plane_mut());
        }
    }

    fn start_block(&mut self, block: u32) {
        self.buffer.bind_label(MachLabel::from_block(index(block)), self.state.ctrl_plane_mut());
        self.line(|_| alloc::format!("block{block}:"));
    }
}

fn index(block: u32) -> BlockIndex {
    BlockIndex::new(block as usize)
}

fn added<I>(inst: I) -> Placed<I> {
    Placed { inst, origin: None }
}

impl<I: VCodeInst> VCode<I> {
    /// Emits the whole function if it asks for that, and says whether it did. `order` is Cranelift's.
    pub(super) fn outrigger_emit(&mut self, regalloc: &Output, order: &[BlockIndex], mut sink: Sink<I>) -> bool {
        if self.outrigger.frequencies.is_empty() {
            return false;
        }
        let (graph, places) = (self.outrigger_allocated_graph(regalloc), self.outrigger.places);
        let frames = self.abi.outrigger_can_wrap().then(|| frames::wrap(&graph)).flatten().unwrap_or_default();
        let frame = |block: u32| frames.get(block as usize).copied().unwrap_or(Frame::Present);
        let mut copies: Vec<bool> = graph.blocks().map(|block| frame(block) == Frame::AbsentWithCopy).collect();
        let length = self.insts.len() + regalloc.edits.len() + self.block_succs.len();
        let shared = I::OUTRIGGER.tables.filter(|tables| places && length <= tables.max_length);
        let placement = if places {
            tails::choose(&graph, shared.is_some(), &mut copies);
            place(&graph, &frames, &copies)
        } else {
            let mut order: Vec<u32> = order.iter().map(|block| block.raw_u32()).collect();
            order.sort_by_key(|&block| !frame(block).is_absent());
            Placement { order, destinations: graph.blocks().collect(), is_aligned: Vec::new() }
        };
        // By block, the next whose label is bound with its own. The entry, which is never one, ends the list.
        let mut also_binds = vec![0; copies.len()];
        for (&destination, block) in placement.destinations.iter().zip(0..).filter(|&(&to, block)| to != block) {
            also_binds[block as usize] = core::mem::replace(&mut also_binds[destination as usize], block);
        }

        let ends_in_tail_call =
            |block| self.insts[self.block_insns(index(block)).last().index()].is_term() == MachTerminator::RetCall;
        let frame_use = self.outrigger.frame_use.as_ref().filter(|_| !graph.blocks().any(ends_in_tail_call));
        let frame_code = self
            .abi
            .outrigger_frame_code(frame_use.is_some(), frame_use.is_some_and(|found| !found.reads_frame_pointer));
        let first = if frames.is_empty() { &frame_code.opening } else { &frame_code.early_unwind };
        let mut code: Vec<Placed<I>> = frame_code.entry.iter().chain(first).cloned().map(added).collect();
        self.outrigger_write(&mut code, &mut sink);

        let (mut tables, mut is_frameless) = (BTreeMap::new(), !frames.is_empty());
        for &block in &placement.order {
            // An unwinder takes all that follows to have saved its registers.
            if core::mem::replace(&mut is_frameless, frame(block).is_absent()) && !is_frameless {
                sink.buffer.outrigger_flush_traps(sink.state.ctrl_plane_mut());
            }
            sink.state.on_new_block();
            let others =
                core::iter::successors(Some(also_binds[block as usize]), |&other| Some(also_binds[other as usize]));
            others.take_while(|&other| other != 0).chain([block]).for_each(|each| sink.start_block(each));
            code.extend(self.outrigger_landing(index(block)).map(added));
            if frame(block) == Frame::Opens {
                code.extend(frame_code.opening.iter().cloned().map(added));
                self.outrigger_write(&mut code, &mut sink);
            }
            let mut last = block;
            for each in tails::tail(&graph, block).take(if copies[block as usize] { usize::MAX } else { 1 }) {
                code.truncate(code.len() - usize::from(each != block));
                self.outrigger_gather(regalloc, index(each), &frame_code, is_frameless, &mut code);
                last = each;
            }
            if let Some((shared, entries)) = shared.as_ref().and_then(|it| Some((it, (it.entries)(&code)?))) {
                let (label, ..) =
                    tables.entry(last).or_insert_with(|| (sink.buffer.get_label(), entries, shared.entry));
                (shared.redirect)(&mut code, *label);
            }
            if self.outrigger.peepholes {
                (I::OUTRIGGER.polish)(&mut code);
            }
            self.outrigger_write(&mut code, &mut sink);
        }
        let ctrl_plane = sink.state.ctrl_plane_mut();
        if let Some(jump) = I::OUTRIGGER.long_jump.filter(|_| places) {
            let loops = placement.order.iter().filter(|&&block| placement.is_aligned[block as usize]);
            sink.buffer.outrigger_relax(jump, loops.map(|&block| MachLabel::from_block(index(block))), ctrl_plane);
        }
        for (label, entries, kind) in tables.into_values() {
            sink.buffer.outrigger_put_table(label, &entries, kind, ctrl_plane);
        }
        true
    }

    /// Appends a block's instructions with their registers, and the allocator's moves.
    fn outrigger_gather(
        &mut self,
        regalloc: &Output,
        block: BlockIndex,
        frame_code: &FrameCode<I>,
        is_frameless: bool,
        code: &mut Vec<Placed<I>>,
    ) {
        let mut calls = Vec::new();
        for step in regalloc.block_insts_and_edits(self, block) {
            let at = match step {
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    code.push(added(self.outrigger_move(regalloc, from, to)));
                    continue;
                }
                InstOrEdit::Inst(at) => at,
            };
            let (inst, origin) = (&self.insts[at.index()], Some((at, self.srclocs[at.index()])));
            let (operands, places) = (self.inst_operands(at), regalloc.inst_allocs(at));
            if inst.is_term() == MachTerminator::Ret {
                let epilogue = if is_frameless { &frame_code.frameless_epilogue } else { &frame_code.epilogue };
                code.extend(epilogue.iter().map(|inst| Placed { inst: inst.clone(), origin }));
                continue;
            } else if inst.call_type() != CallType::None {
                // It is costly to clone, and its block is never copied.
                calls.push((code.len(), at));
                code.push(Placed { inst: (I::OUTRIGGER.nothing)(), origin });
            } else if !matches!((operands, places), ([only], &[place]) if only.kind() == OperandKind::Def && self.outrigger_constant(regalloc, place).is_some())
            {
                code.push(Placed { inst: self.outrigger_assign(regalloc, inst.clone(), places), origin });
            }
            if inst.is_args() || inst.call_type() == CallType::Regular {
                for (operand, place) in
                    operands.iter().zip(places).filter(|(operand, _)| operand.kind() == OperandKind::Def)
                {
                    let is_extended = self.outrigger.extended.binary_search(&(operand.vreg().vreg() as u32)).is_ok();
                    let register =
                        place.as_reg().filter(|_| is_extended).map(|register| Writable::from_reg(register.into()));
                    code.extend(register.map(I::OUTRIGGER.extension).map(added));
                }
            }
        }
        for (position, at) in calls {
            let call = core::mem::replace(&mut self.insts[at.index()], (I::OUTRIGGER.nothing)());
            code[position].inst = self.outrigger_assign(regalloc, call, regalloc.inst_allocs(at));
        }
    }

    fn outrigger_assign(&self, regalloc: &Output, mut inst: I, places: &[Allocation]) -> I {
        let mut rest = places.iter();
        inst.get_operands(&mut |register: &mut Reg, _, _, _| {
            let place = rest.next().expect("every operand has a place");
            *register = place.as_reg().map(Reg::from).or(place.as_stack().map(Reg::from)).unwrap_or(*register);
        });
        if places.iter().any(|place| place.is_stack()) {
            let home_of = |slot| match self.outrigger_constant(regalloc, Allocation::stack(slot)) {
                Some(load) => Home::Pool(load.clone()),
                None => Home::Frame(self.abi.get_spillslot_offset(slot).try_into().expect("a frame is under 2 GiB")),
            };
            (I::OUTRIGGER.fold_spill_slot)(&mut inst, &home_of);
        }
        inst
    }

    fn outrigger_move(&self, regalloc: &Output, from: Allocation, to: Allocation) -> I {
        let slot = |place: Allocation| place.as_stack().expect("no move goes from one slot to another");
        let Some(register) = to.as_reg() else {
            return self.abi.gen_spill(slot(to), from.as_reg().expect("no move goes from one slot to another").into());
        };
        match (from.as_reg(), self.outrigger_constant(regalloc, from)) {
            (Some(from), _) => {
                I::gen_move(Writable::from_reg(register.into()), from.into(), I::canonical_type_for_rc(from.class()))
            }
            (None, Some(constant)) => self.outrigger_assign(regalloc, constant.clone(), &[to]),
            (None, None) => self.abi.gen_reload(Writable::from_reg(RealReg::from(register)), slot(from)),
        }
    }

    /// The instruction that `place` stands for, if it is a slot past the frame's.
    pub(super) fn outrigger_constant(&self, regalloc: &Output, place: Allocation) -> Option<&I> {
        let past_frame = place.as_stack()?.index().checked_sub(regalloc.num_spillslots)?;
        self.outrigger.constants.get(past_frame / REMATERIALIZED_STRIDE)
    }

    /// Empties `code` into the sink.
    fn outrigger_write(&mut self, code: &mut Vec<Placed<I>>, sink: &mut Sink<I>) {
        let mut location = Default::default();
        sink.buffer.start_srcloc(location);
        for Placed { inst, origin } in code.drain(..) {
            if let Some((_, new)) = origin.filter(|&(_, new)| new != location) {
                sink.buffer.end_srcloc();
                location = sink.buffer.start_srcloc(new).1;
            }
            if inst.is_safepoint() {
                let backwards = |(at, _): (Inst, _)| super::BackwardsInsnIndex::new(self.insts.len() - 1 - at.index());
                let map = origin.map(backwards).and_then(|at| self.user_stack_maps.remove(&at));
                map.iter().for_each(|map| sink.line(|_| alloc::format!("  ; {map:?}")));
                sink.state.pre_safepoint(map);
            }
            sink.put(&inst, &self.emit_info);
        }
        sink.buffer.end_srcloc();
    }
}
