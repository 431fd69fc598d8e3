//! Turns the allocator's ranges of value labels into ranges of machine code.

use cranelift_codegen::ir::ValueLabel;
use cranelift_codegen::{LabelValueLoc, ValueLabelsRanges, ValueLocRange};

use super::allocation::Code;
use super::regalloc2::{Allocation, Inst};
use super::target::MachineInst;

/// What starts at some offset in the code.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// Or the end of the last.
    Block,
    /// After the moves that come before it.
    Inst(Inst),
}

impl<I: MachineInst> Code<'_, I> {
    /// `marks` are in the order of the code. Of a block that was copied, only one copy gets its ranges.
    pub(super) fn value_label_ranges(&self, marks: &[(Mark, u32)]) -> ValueLabelsRanges {
        // By instruction, its mark. One that has no code of its own has none.
        let mut positions = vec![None; if marks.is_empty() { 0 } else { self.vcode.insts.len() }];
        for (position, &(mark, _)) in marks.iter().enumerate() {
            // An epilogue has many marks, and restores registers after the first.
            if let Mark::Inst(inst) = mark {
                positions[inst.index()].get_or_insert(position);
            }
        }
        let mut all = ValueLabelsRanges::default();
        for range in &self.label_ranges {
            let mut emitted = positions[range.first.index()..=range.last.index()].iter().flatten();
            let Some(&first) = emitted.next() else { continue };
            let last = emitted.next_back().copied().unwrap_or(first);
            // A jump is left out where a copy takes its place, so the two may be in different copies.
            if marks.get(first..=last).is_none_or(|between| between.iter().any(|mark| mark.0 == Mark::Block)) {
                continue;
            }
            let (next, next_start) = marks[last + 1];
            let is_whole = range.outlasts && next == Mark::Block && marks[last].0 == Mark::Inst(range.last);
            let end = if is_whole { next_start } else { next_start.min(marks[last].1 + 1) };
            let own = ValueLocRange { loc: self.location(range.place), start: marks[first].1, end };
            all.entry(ValueLabel::from_u32(range.label)).or_default().push(own);
        }
        for ranges in all.values_mut() {
            *ranges = apart(std::mem::take(ranges));
        }
        all
    }

    fn location(&self, place: Allocation) -> LabelValueLoc {
        let (abi, Some(slot)) = (&self.vcode.abi, place.as_stack()) else {
            return LabelValueLoc::Reg(place.as_reg().expect("it is in no slot").into());
        };
        // On both targets the canonical frame address is the caller's stack pointer.
        LabelValueLoc::CFAOffset(abi.get_spillslot_offset(slot) - i64::from(abi.slot_base_to_caller_sp_offset()))
    }
}

/// In order, with one location for each offset, and with neighbours joined.
fn apart(mut ranges: Vec<ValueLocRange>) -> Vec<ValueLocRange> {
    ranges.sort_by_key(|range| (range.start, !range.end));
    let mut kept: Vec<ValueLocRange> = Vec::new();
    for range in ranges {
        let start = range.start.max(kept.last().map_or(0, |last| last.end));
        match kept.last_mut() {
            _ if start >= range.end => {}
            Some(last) if last.end == start && last.loc == range.loc => last.end = range.end,
            _ => kept.push(ValueLocRange { start, ..range }),
        }
    }
    kept
}
