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
use crate::machinst::outrigger_hooks::{Home, Placed, Tables};
use crate::machinst::{
    BlockIndex, CallType, MachBuffer, MachInstEmitState, MachInstLabelUse, MachLabel, MachTerminator, RealReg, Reg,
    Writable,
};
use crate::outrigger::layout::frames::{self, Frame};
use crate::outrigger::layout::placement::{Placement, place};
use crate::outrigger::layout::tails;
use crate::outrigger_regalloc::api::REMATERIALIZED_STRIDE;

/// Under `small-limits`, a table is out of reach from this far, and there is an island after this many bytes.
const SMALL_REACH: u32 = 256;
const SMALL_ISLAND_SPACING: u32 = 200;

/// Where machine code goes.
pub struct Sink<'a, I: VCodeInst> {
    buffer: &'a mut MachBuffer<I>,
    state: &'a mut I::State,
    listing: Option<&'a mut String>,
    small_limits: bool,
    /// Where the latest island ends, if there has been one.
    island_end: Option<u32>,
    /// By the block that ends in its dispatch, the latest copy of each jump table.
    tables: BTreeMap<u32, Table>,
}

struct Table {
    label: MachLabel,
    /// Where it has been emitted, or else the entries that go after the function.
    place: Result<u32, Vec<MachLabel>>,
}

impl<'a, I: VCodeInst> Sink<'a, I> {
    pub fn new(buffer: &'a mut MachBuffer<I>, state: &'a mut I::State, listing: Option<&'a mut String>) -> Self {
        Self { buffer, state, listing, small_limits: false, island_end: None, tables: BTreeMap::new() }
    }

    fn line(&mut self, text: impl FnOnce(&I::State) -> String) {
        if let Some(listing) = &mut self.listing {
            writeln!(listing, "{}", text(self.state)).expect("a string takes any text");
        }
    }

    fn put(&mut self, inst: &I, info: &I::Info) {
        self.put_without_island(inst, info);
        self.make_room(0, info);
    }

    fn put_without_island(&mut self, inst: &I, info: &I::Info) {
        if !inst.is_args() {
            self.line(|state| alloc::format!("  {}", inst.pretty_print_inst(&mut state.clone())));
        }
        inst.emit(self.buffer, info, self.state);
    }

    /// Emits an island if a branch or a constant would be out of reach after `bytes` and one more instruction.
    fn make_room(&mut self, bytes: u32, info: &I::Info) {
        let since_island = self.buffer.cur_offset().saturating_sub(self.island_end.unwrap_or(0));
        if self.buffer.island_needed(bytes + I::worst_case_size() + I::worst_case_island_growth())
            || (self.small_limits && since_island > SMALL_ISLAND_SPACING)
        {
            let shore = self.buffer.get_label();
            I::gen_jump(shore).emit(self.buffer, info, self.state);
            self.buffer.emit_island(bytes, self.state.ctrl_plane_mut());
            self.buffer.bind_label(shore, self.state.ctrl_plane_mut());
            self.island_end = Some(self.buffer.cur_offset());
        }
    }

    fn start_block(&mut self, block: u32) {
        self.buffer.bind_label(MachLabel::from_block(index(block)), self.state.ctrl_plane_mut());
        self.line(|_| alloc::format!("block{block}:"));
    }

    /// Emits a copy of the dispatch that ends `block`. Where a reference may not reach the end of the function, the
    /// table follows the first copy, and again the first that is out of its reach.
    fn put_dispatch(&mut self, tables: &Tables<I>, block: u32, dispatch: &Placed<I>, info: &I::Info) {
        let dispatch_bytes = 4 * I::worst_case_size();
        self.buffer.start_srcloc(dispatch.origin.map(|(_, location)| location).unwrap_or_default());
        self.make_room(dispatch_bytes, info);
        let is_in_reach = |table: &&Table| match (&table.place, tables.short_reference) {
            (&Ok(offset), Some(reference)) => {
                let reach = if self.small_limits { SMALL_REACH } else { reference.max_neg_range() };
                self.buffer.cur_offset() + dispatch_bytes - offset <= reach
            }
            _ => true,
        };
        let (label, mut new_entries) = match self.tables.get(&block).filter(is_in_reach) {
            Some(table) => (table.label, None),
            None => (self.buffer.get_label(), Some((tables.entries)(&dispatch.inst))),
        };
        if tables.short_reference.is_none() {
            self.tables.extend(new_entries.take().map(|entries| (block, Table { label, place: Err(entries) })));
        } else if let Some(entries) = &new_entries {
            self.make_room(dispatch_bytes + 4 * entries.len() as u32, info);
        }
        (tables.redirect)(&dispatch.inst, label).iter().for_each(|inst| self.put_without_island(inst, info));
        if let Some(entries) = new_entries {
            let offset = self.buffer.outrigger_put_table(label, &entries, tables.entry, self.state.ctrl_plane_mut());
            self.tables.insert(block, Table { label, place: Ok(offset) });
        }
        self.make_room(0, info);
        self.buffer.end_srcloc();
    }

    /// Shortens jumps and aligns `loops`, and emits the tables that go after the function.
    fn finish(&mut self, loops: Option<impl Iterator<Item = MachLabel>>) {
        let ctrl_plane = self.state.ctrl_plane_mut();
        // An island has resolved some jumps, whose targets could then not move.
        if let (Some(jump), Some(loops), None) = (I::OUTRIGGER.long_jump, loops, self.island_end) {
            self.buffer.outrigger_relax(jump, loops, ctrl_plane);
        }
        for Table { label, place } in core::mem::take(&mut self.tables).into_values() {
            if let (Err(entries), Some(tables)) = (place, &I::OUTRIGGER.tables) {
                self.buffer.outrigger_put_table(label, &entries, tables.entry, ctrl_plane);
            }
        }
        self.buffer.outrigger_check_records(ctrl_plane);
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
        sink.small_limits = self.outrigger.small_limits;
        let placement = if places {
            tails::choose(&graph, &mut copies);
            place(&graph, &frames, &copies)
        } else {
            let mut order: Vec<u32> = order.iter().map(|block| block.raw_u32()).collect();
            order.sort_by_key(|&block| !frame(block).is_absent());
            Placement { order, destinations: graph.blocks().collect(), is_aligned: Vec::new() }
        };
        // A linked list for each block, of the empty blocks whose labels are bound with its own. Zero ends a list, since
        // the entry block is never dropped.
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

        let mut is_frameless = !frames.is_empty();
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
                sink.buffer.outrigger_keep_branches();
                code.extend(frame_code.opening.iter().cloned().map(added));
                self.outrigger_write(&mut code, &mut sink);
            }
            let mut last = block;
            for each in tails::tail(&graph, block).take(if copies[block as usize] { usize::MAX } else { 1 }) {
                code.truncate(code.len() - usize::from(each != block));
                self.outrigger_gather(regalloc, index(each), &frame_code, is_frameless, &mut code);
                last = each;
            }
            let tables = I::OUTRIGGER.tables.expect("a target that has the tier has tables");
            let dispatch = code.pop_if(|placed| (tables.is_dispatch)(&placed.inst));
            if self.outrigger.peepholes {
                (I::OUTRIGGER.polish)(&mut code);
            }
            self.outrigger_write(&mut code, &mut sink);
            if let Some(dispatch) = dispatch {
                sink.put_dispatch(&tables, last, &dispatch, &self.emit_info);
            }
        }
        let loops = placement.order.iter().filter(|&&block| placement.is_aligned.get(block as usize) == Some(&true));
        sink.finish(places.then(|| loops.map(|&block| MachLabel::from_block(index(block)))));
        assert!(self.user_stack_maps.is_empty(), "a stack map was not emitted");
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
