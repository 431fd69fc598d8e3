//! The hooks on machine code that has been emitted: x64's short jumps and aligned loops, traps and tables.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;

use cranelift_control::ControlPlane;
use smallvec::SmallVec;

use super::{MachBuffer, MachLabel, UNKNOWN_LABEL_OFFSET};
use crate::machinst::VCodeInst;
use crate::outrigger::layout::relaxation::{Change, Jump, LOOP_ALIGNMENT, Relaxed};

const LONG_JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
/// These two have the condition in their low four bits. The long one follows an escape byte.
const LONG_BRANCH: u8 = 0x80;
const SHORT_BRANCH: u8 = 0x70;

impl<I: VCodeInst> MachBuffer<I> {
    /// Emits the traps that branches so far go to. Nothing may fall through to here.
    pub(crate) fn outrigger_flush_traps(&mut self, ctrl_plane: &mut ControlPlane) {
        if !self.pending_traps.is_empty() {
            self.optimize_branches(ctrl_plane);
            self.latest_branches.clear();
        }
        for trap in core::mem::take(&mut self.pending_traps) {
            self.bind_label(trap.label, ctrl_plane);
            self.start_srcloc(trap.loc.unwrap_or_default());
            self.add_trap(trap.code);
            self.put_data(I::TRAP_OPCODE);
            self.end_srcloc();
        }
    }

    /// Keeps the branches so far from being removed, so that a record at this offset stays inside the code.
    pub(crate) fn outrigger_keep_branches(&mut self) {
        self.latest_branches.clear();
    }

    /// Panics, while the function can still be compiled again, on records that whoever reads them would reject.
    pub(crate) fn outrigger_check_records(&mut self, ctrl_plane: &mut ControlPlane) {
        self.optimize_branches(ctrl_plane);
        let check = |what: &str, offsets: &mut dyn Iterator<Item = u32>| {
            assert!(offsets.chain([self.cur_offset()]).is_sorted(), "{what} are out of order, or past the code");
        };
        check("unwind steps", &mut self.unwind_info.iter().map(|step| step.0));
        check("traps", &mut self.traps.iter().map(|trap| trap.offset));
        check("call sites", &mut self.call_sites.iter().map(|site| site.ret_addr));
        check("stack maps", &mut self.user_stack_maps.iter().map(|map| map.0));
        check("source locations", &mut self.srclocs.iter().flat_map(|range| [range.start, range.end]));
    }

    /// Gives its offset. Nothing may fall through to here, and no island may be due before its end.
    pub(crate) fn outrigger_put_table(
        &mut self,
        label: MachLabel,
        entries: &[MachLabel],
        kind: I::LabelUse,
        ctrl_plane: &mut ControlPlane,
    ) -> u32 {
        self.align_to(4);
        self.bind_label(label, ctrl_plane);
        let start = self.cur_offset();
        for (&target, position) in entries.iter().zip(0..) {
            self.use_label_at_offset(self.cur_offset(), target, kind);
            self.put4(4 * position);
        }
        start
    }

    /// For x64, once all code is emitted, with no island. Jumps refer to labels as `kind`, and so do operands that are relative to the
    /// instruction pointer, whose displacement follows a ModRM byte that is none of the jumps' opcodes.
    pub(crate) fn outrigger_relax(
        &mut self,
        kind: I::LabelUse,
        loops: impl Iterator<Item = MachLabel>,
        ctrl_plane: &mut ControlPlane,
    ) {
        self.optimize_branches(ctrl_plane);
        self.outrigger_flush_traps(ctrl_plane);
        self.latest_branches.clear();
        let jumps = self.pending_fixup_records.iter().filter(|fixup| fixup.kind == kind).filter_map(|fixup| {
            let length = match self.data[fixup.offset as usize - 1] {
                LONG_JUMP => 5,
                opcode if opcode & 0xf0 == LONG_BRANCH => 6,
                _ => return None,
            };
            Some(Jump { start: fixup.offset + 4 - length, length, target: self.resolve_label_offset(fixup.label) })
        });
        let loops: Vec<u32> = loops.map(|label| self.resolve_label_offset(label)).collect();
        let relaxed = Relaxed::plan(&Vec::from_iter(jumps), &loops);
        if !loops.is_empty() {
            self.set_log2_min_function_alignment(LOOP_ALIGNMENT.ilog2() as u8);
        }

        let (mut data, mut copied, mut resolved) = (SmallVec::with_capacity(self.data.len()), 0, Vec::new());
        for (at, change) in relaxed.changes() {
            data.extend_from_slice(&self.data[copied..at as usize]);
            copied = at as usize;
            match change {
                Change::Padding(bytes) => data.extend(crate::outrigger::layout::relaxation::no_ops(bytes)),
                Change::Short(Jump { length, target, .. }) => {
                    let opcode = if length == 5 { SHORT_JUMP } else { SHORT_BRANCH | self.data[copied + 1] & 0x0f };
                    let distance = i64::from(relaxed.start(target)) - (data.len() as i64 + 2);
                    data.extend([opcode, i8::try_from(distance).expect("the jump was planned to reach") as u8]);
                    copied += length as usize;
                    resolved.push(at + length - 4);
                }
            }
        }
        data.extend_from_slice(&self.data[copied..]);
        self.data = data;
        self.pending_fixup_records.retain(|fixup| resolved.binary_search(&fixup.offset).is_err());
        self.outrigger_move_records(&relaxed);
    }

    /// Every field that holds an offset. A function with debug tags is not relaxed.
    fn outrigger_move_records(&mut self, relaxed: &Relaxed) {
        let starts = (self.pending_fixup_records.iter_mut().map(|fixup| &mut fixup.offset))
            .chain(self.label_offsets.iter_mut().filter(|offset| **offset != UNKNOWN_LABEL_OFFSET))
            .chain(self.relocs.iter_mut().map(|reloc| &mut reloc.offset))
            .chain(self.traps.iter_mut().map(|trap| &mut trap.offset));
        starts.for_each(|offset| *offset = relaxed.start(*offset));
        let ends = (self.call_sites.iter_mut().map(|site| &mut site.ret_addr))
            .chain(self.patchable_call_sites.iter_mut().map(|site| &mut site.ret_addr))
            .chain(self.user_stack_maps.iter_mut().map(|map| &mut map.0))
            .chain(self.unwind_info.iter_mut().map(|step| &mut step.0));
        ends.for_each(|offset| *offset = relaxed.end(*offset));
        self.srclocs
            .iter_mut()
            .for_each(|range| (range.start, range.end) = (relaxed.start(range.start), relaxed.end(range.end)));
        self.labels_at_tail.clear();
        self.labels_at_tail_off = self.cur_offset();
    }
}
