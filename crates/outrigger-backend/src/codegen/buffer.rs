//! Works on machine code that has been emitted: traps, tables, and x64's short jumps and aligned loops.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::machinst::{MachBuffer, MachLabel, UNKNOWN_LABEL_OFFSET};
use smallvec::SmallVec;

use super::target::MachineInst;
use crate::layout::relaxation::{Change, Jump, Relaxed, no_ops};

const LONG_JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
/// These two have the condition in their low four bits. The long one follows an escape byte.
const LONG_BRANCH: u8 = 0x80;
const SHORT_BRANCH: u8 = 0x70;

/// Emits the traps that branches so far go to. Nothing may fall through to here.
pub(super) fn flush_traps<I: MachineInst>(buffer: &mut MachBuffer<I>, ctrl_plane: &mut ControlPlane) {
    if !buffer.pending_traps.is_empty() {
        buffer.optimize_branches(ctrl_plane);
        keep_branches(buffer);
    }
    for trap in std::mem::take(&mut buffer.pending_traps) {
        buffer.bind_label(trap.label, ctrl_plane);
        buffer.start_srcloc(trap.loc.unwrap_or_default());
        buffer.add_trap(trap.code);
        buffer.put_data(I::TRAP_OPCODE);
        buffer.end_srcloc();
    }
}

/// Keeps the branches so far from being removed, so that a record at this offset stays inside the code.
pub(super) fn keep_branches<I: MachineInst>(buffer: &mut MachBuffer<I>) {
    buffer.latest_branches.clear();
}

/// Panics, while the function can still be compiled again, on records that whoever reads them would reject.
pub(super) fn check_records<I: MachineInst>(buffer: &MachBuffer<I>) {
    fn check(what: &str, offsets: impl Iterator<Item = u32>, end: u32) {
        assert!(offsets.chain([end]).is_sorted(), "{what} are out of order, or past the code");
    }
    let end = buffer.cur_offset();
    check("unwind steps", buffer.unwind_info.iter().map(|step| step.0), end);
    check("traps", buffer.traps.iter().map(|trap| trap.offset), end);
    check("call sites", buffer.call_sites.iter().map(|site| site.ret_addr), end);
    check("stack maps", buffer.user_stack_maps.iter().map(|map| map.0), end);
    check("source locations", buffer.srclocs.iter().flat_map(|range| [range.start, range.end]), end);
}

/// Gives its offset. Nothing may fall through to here, and no island may be due before its end.
pub(super) fn put_table<I: MachineInst>(
    buffer: &mut MachBuffer<I>,
    label: MachLabel,
    entries: &[MachLabel],
    ctrl_plane: &mut ControlPlane,
) -> u32 {
    buffer.align_to(4);
    buffer.bind_label(label, ctrl_plane);
    let start = buffer.cur_offset();
    for (&target, position) in entries.iter().zip(0..) {
        buffer.use_label_at_offset(buffer.cur_offset(), target, I::TABLE_ENTRY);
        buffer.put4(4 * position);
    }
    start
}

/// For x64, once all code is emitted, with no island. Jumps refer to labels as `kind`, and so do operands that are relative
/// to the instruction pointer, whose displacement follows a ModRM byte that is none of the jumps' opcodes.
pub(super) fn relax<I: MachineInst>(
    buffer: &mut MachBuffer<I>,
    kind: I::LabelUse,
    loops: &[MachLabel],
    ctrl_plane: &mut ControlPlane,
) -> Relaxed {
    buffer.optimize_branches(ctrl_plane);
    flush_traps(buffer, ctrl_plane);
    keep_branches(buffer);
    let mut jumps = Vec::new();
    for fixup in buffer.pending_fixup_records.iter().filter(|fixup| fixup.kind == kind) {
        let length = match buffer.data[fixup.offset as usize - 1] {
            LONG_JUMP => 5,
            opcode if opcode & 0xf0 == LONG_BRANCH => 6,
            _ => continue,
        };
        jumps.push(Jump { start: fixup.offset + 4 - length, length, target: buffer.resolve_label_offset(fixup.label) });
    }
    let loops: Vec<u32> = loops.iter().map(|&label| buffer.resolve_label_offset(label)).collect();
    let relaxed = Relaxed::plan(&jumps, &loops);
    buffer.set_log2_min_function_alignment(relaxed.alignment.ilog2() as u8);

    let (mut data, mut copied, mut resolved) = (SmallVec::with_capacity(buffer.data.len()), 0, Vec::new());
    for (at, change) in relaxed.changes() {
        data.extend_from_slice(&buffer.data[copied..at as usize]);
        copied = at as usize;
        match change {
            Change::Padding(bytes) => data.extend(no_ops(bytes)),
            Change::Short(Jump { length, target, .. }) => {
                let opcode = if length == 5 { SHORT_JUMP } else { SHORT_BRANCH | buffer.data[copied + 1] & 0x0f };
                let distance = i64::from(relaxed.start(target)) - (data.len() as i64 + 2);
                data.extend([opcode, i8::try_from(distance).expect("the jump was planned to reach") as u8]);
                copied += length as usize;
                resolved.push(at + length - 4);
            }
        }
    }
    data.extend_from_slice(&buffer.data[copied..]);
    buffer.data = data;
    buffer.pending_fixup_records.retain(|fixup| resolved.binary_search(&fixup.offset).is_err());
    move_records(buffer, &relaxed);
    relaxed
}

/// Every field that holds an offset. A function with debug tags is not relaxed.
fn move_records<I: MachineInst>(buffer: &mut MachBuffer<I>, relaxed: &Relaxed) {
    for fixup in &mut buffer.pending_fixup_records {
        fixup.offset = relaxed.start(fixup.offset);
    }
    for offset in buffer.label_offsets.iter_mut().filter(|offset| **offset != UNKNOWN_LABEL_OFFSET) {
        *offset = relaxed.start(*offset);
    }
    for reloc in &mut buffer.relocs {
        reloc.offset = relaxed.start(reloc.offset);
    }
    for trap in &mut buffer.traps {
        trap.offset = relaxed.start(trap.offset);
    }
    for site in &mut buffer.call_sites {
        site.ret_addr = relaxed.end(site.ret_addr);
    }
    for site in &mut buffer.patchable_call_sites {
        site.ret_addr = relaxed.end(site.ret_addr);
    }
    for (offset, ..) in &mut buffer.user_stack_maps {
        *offset = relaxed.end(*offset);
    }
    for (offset, _) in &mut buffer.unwind_info {
        *offset = relaxed.end(*offset);
    }
    for range in &mut buffer.srclocs {
        (range.start, range.end) = (relaxed.start(range.start), relaxed.end(range.end));
    }
    buffer.labels_at_tail.clear();
    buffer.labels_at_tail_off = buffer.cur_offset();
}
