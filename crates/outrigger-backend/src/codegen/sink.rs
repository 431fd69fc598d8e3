//! Where machine code goes: keeps branches, constants and jump tables within reach of what refers to them.

use std::collections::BTreeMap;
use std::fmt::Write;

use cranelift_codegen::machinst::{BlockIndex, MachInstEmitState, MachInstLabelUse, MachLabel};

use super::buffer;
use super::labels::Mark;
use super::series::{self, Buffers};
use super::target::{Encoding, MachineInst, Placed, TailJump};

/// Under `small-limits`, a table is out of reach from this far, and there is an island after this many bytes.
const SMALL_REACH: u32 = 256;
const SMALL_ISLAND_SPACING: u32 = 200;

pub(super) struct Sink<'a, 'buffers, I: MachineInst> {
    pub buffer: &'a mut Buffers<'buffers, I>,
    pub state: I::State,
    pub listing: Option<String>,
    /// With their offsets, if they are wanted.
    pub marks: Option<Vec<(Mark, u32)>>,
    info: &'a I::Info,
    small_limits: bool,
    /// Where the latest island ends, if there has been one.
    island_end: Option<u32>,
    /// By the block that ends in its dispatch, the latest copy of each jump table.
    tables: BTreeMap<u32, Table>,
}

struct Table {
    label: MachLabel,
    place: TablePlace,
}

enum TablePlace {
    At(u32),
    /// These entries are still to be emitted.
    AfterFunction(Vec<MachLabel>),
}

pub(super) fn label_of(block: u32) -> MachLabel {
    MachLabel::from_block(BlockIndex::new(block as usize))
}

impl<'a, 'buffers, I: MachineInst> Sink<'a, 'buffers, I> {
    pub(super) fn new(
        buffer: &'a mut Buffers<'buffers, I>,
        state: I::State,
        info: &'a I::Info,
        wants_listing: bool,
        small_limits: bool,
    ) -> Self {
        let listing = wants_listing.then(String::new);
        Self { buffer, state, listing, marks: None, info, small_limits, island_end: None, tables: BTreeMap::new() }
    }

    pub(super) fn line(&mut self, text: impl FnOnce(&I::State) -> String) {
        if let Some(listing) = &mut self.listing {
            writeln!(listing, "{}", text(&self.state)).expect("a string takes any text");
        }
    }

    pub(super) fn put(&mut self, inst: &I, encoding: Encoding) {
        self.put_without_island(inst, encoding);
        self.make_room(0);
    }

    fn put_without_island(&mut self, inst: &I, encoding: Encoding) {
        if encoding == Encoding::Cleared {
            self.line(|_| "  vzeroupper".into());
            return self.buffer.put_data(I::CLEAR_UPPER_HALVES);
        } else if let Encoding::Masked(masked) = encoding {
            let (bytes, text) = inst.encode_masked(masked);
            self.line(|_| format!("  {text}"));
            return self.buffer.put_data(&bytes);
        }
        if self.listing.is_some() && !inst.is_args() {
            let registers = if encoding == Encoding::Wide { "%ymm" } else { "%xmm" };
            self.line(|state| format!("  {}", inst.pretty_print_inst(&mut state.clone()).replace("%xmm", registers)));
        }
        let start = self.buffer.cur_offset() as usize;
        series::emit(inst, self.buffer, self.info, &mut self.state);
        if encoding == Encoding::Wide {
            I::widen_encoding(&mut self.buffer.data[start..]);
        }
    }

    /// Notes that something starts here, if value labels need to know.
    pub(super) fn mark(&mut self, mark: Mark) {
        let Some(marks) = &mut self.marks else { return };
        let offset = self.buffer.cur_offset();
        // Binding a label may have removed the jumps before it.
        for earlier in marks.iter_mut().rev().take_while(|earlier| earlier.1 > offset) {
            earlier.1 = offset;
        }
        marks.push((mark, offset));
    }

    /// Emits an island if a branch or a constant would be out of reach after `bytes` and one more instruction.
    fn make_room(&mut self, bytes: u32) {
        let since_island = self.buffer.cur_offset().saturating_sub(self.island_end.unwrap_or(0));
        if self.buffer.island_needed(bytes + I::worst_case_size() + I::worst_case_island_growth())
            || (self.small_limits && since_island > SMALL_ISLAND_SPACING)
        {
            let after_island = self.buffer.get_label();
            series::emit(&I::gen_jump(after_island), self.buffer, self.info, &mut self.state);
            self.buffer.emit_island(bytes, self.state.ctrl_plane_mut());
            self.buffer.bind_label(after_island, self.state.ctrl_plane_mut());
            self.island_end = Some(self.buffer.cur_offset());
        }
    }

    pub(super) fn start_block(&mut self, block: u32) {
        self.buffer.bind_label(label_of(block), self.state.ctrl_plane_mut());
        self.mark(Mark::Block);
        self.line(|_| format!("block{block}:"));
    }

    pub(super) fn put_tail_jump(&mut self, jump: TailJump<I>) {
        match jump {
            TailJump::Direct { code, kind, callee, addend } => {
                self.line(|_| format!("  jump past the frame record of {callee:?}"));
                self.buffer.put_data(code);
                let field = self.buffer.cur_offset() - 4;
                self.buffer.add_reloc_at_offset(field, kind, &callee, addend);
                self.make_room(0);
            }
            TailJump::Indirect(insts) => {
                for inst in &insts {
                    self.put(inst, Encoding::Usual);
                }
            }
        }
    }

    /// Emits a copy of the dispatch that ends `block`. Where a reference may not reach the end of the function, the
    /// table follows the first copy, and again the first that is out of its reach.
    pub(super) fn put_dispatch(&mut self, block: u32, dispatch: &Placed<I>) {
        let dispatch_bytes = 4 * I::worst_case_size();
        self.buffer.start_srcloc(dispatch.origin.map(|(_, location)| location).unwrap_or_default());
        self.make_room(dispatch_bytes);
        if let Some(label) = self.table_in_reach(block, dispatch_bytes) {
            self.put_jump_through(&dispatch.inst, label);
        } else {
            let (label, entries) = (self.buffer.get_label(), dispatch.inst.table_entries());
            let place = if I::SHORT_TABLE_REFERENCE.is_some() {
                self.make_room(dispatch_bytes + 4 * entries.len() as u32);
                self.put_jump_through(&dispatch.inst, label);
                TablePlace::At(buffer::put_table(self.buffer, label, &entries, self.state.ctrl_plane_mut()))
            } else {
                self.put_jump_through(&dispatch.inst, label);
                TablePlace::AfterFunction(entries)
            };
            self.tables.insert(block, Table { label, place });
        }
        self.make_room(0);
        self.buffer.end_srcloc();
    }

    fn table_in_reach(&self, block: u32, dispatch_bytes: u32) -> Option<MachLabel> {
        let table = self.tables.get(&block)?;
        if let (&TablePlace::At(offset), Some(reference)) = (&table.place, I::SHORT_TABLE_REFERENCE) {
            let reach = if self.small_limits { SMALL_REACH } else { reference.max_neg_range() };
            if self.buffer.cur_offset() + dispatch_bytes - offset > reach {
                return None;
            }
        }
        Some(table.label)
    }

    fn put_jump_through(&mut self, dispatch: &I, table: MachLabel) {
        for inst in dispatch.dispatch_through(table) {
            self.put_without_island(&inst, Encoding::Usual);
        }
    }

    /// Shortens jumps and aligns `loops`, if there are those, and emits the tables that go after the function.
    pub(super) fn finish(&mut self, loops: Option<&[MachLabel]>) {
        self.buffer.optimize_branches(self.state.ctrl_plane_mut());
        self.mark(Mark::Block);
        let ctrl_plane = self.state.ctrl_plane_mut();
        // An island has resolved some jumps, whose targets could then not move.
        if let (Some(jump), Some(loops), None) = (I::LONG_JUMP, loops, self.island_end) {
            let relaxed = buffer::relax(self.buffer, jump, loops, ctrl_plane);
            for offset in series::constant_references(self.buffer) {
                *offset = relaxed.start(*offset);
            }
            for (_, offset) in self.marks.iter_mut().flatten() {
                *offset = relaxed.start(*offset);
            }
        }
        for Table { label, place } in std::mem::take(&mut self.tables).into_values() {
            if let TablePlace::AfterFunction(entries) = place {
                buffer::put_table(self.buffer, label, &entries, ctrl_plane);
            }
        }
        self.buffer.optimize_branches(ctrl_plane);
        buffer::check_records(self.buffer);
    }
}
