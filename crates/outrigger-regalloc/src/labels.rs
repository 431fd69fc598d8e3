//! Where the values that have debug labels are. It follows the claims, moves and results through each block.

use std::collections::BTreeMap;

use regalloc2::{Allocation, Block, Edit, Function, Inst, InstPosition, OperandKind, RegClass};

use crate::api::Allocated;
use crate::program::{Program, Value};

/// A label's value is in `place` from the start of one instruction to the start of another, in the same block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LabelRange {
    pub label: u32,
    pub first: Inst,
    pub last: Inst,
    /// Whether it is still there after `last`, which then ends the block.
    pub outlasts: bool,
    pub place: Allocation,
}

struct Walk<'a> {
    program: &'a Program,
    /// Each label that a value has, from one instruction up to another.
    labels: Vec<(Value, Inst, Inst, u32)>,
    /// What each place holds, and since which instruction.
    holders: BTreeMap<Allocation, (Value, Inst)>,
    ranges: Vec<LabelRange>,
}

pub(crate) fn ranges(code: &impl Function, program: &Program, allocated: &Allocated) -> Vec<LabelRange> {
    let labels =
        code.debug_value_labels().iter().map(|&(register, from, to, label)| (program.name(register), from, to, label));
    let mut walk = Walk { program, labels: labels.collect(), holders: BTreeMap::new(), ranges: Vec::new() };
    walk.labels.sort_unstable();
    let (output, mut edits) = (&allocated.output, allocated.output.edits.iter().peekable());
    for block in (0..code.num_blocks()).map(Block::new).filter(|_| !code.debug_value_labels().is_empty()) {
        let (insts, starts) = (code.block_insns(block), &allocated.claim_starts[block.index()..]);
        for &(register, place) in &allocated.claims[starts[0] as usize..starts[1] as usize] {
            walk.write(place, Some(program.name(register)), insts.first());
        }
        for inst in insts.iter() {
            for position in [InstPosition::Before, InstPosition::After] {
                let next = if position == InstPosition::Before { inst } else { inst.next() };
                while let Some((_, Edit::Move { from, to })) =
                    edits.next_if(|(point, _)| (point.inst(), point.pos()) == (inst, position))
                {
                    walk.write(*to, walk.holders.get(from).map(|held| held.0), next);
                }
                if position == InstPosition::Before {
                    walk.execute(code, allocated, inst);
                }
            }
        }
        while let Some((place, held)) = walk.holders.pop_first() {
            walk.close(place, held, insts.last().next(), true);
        }
    }
    // The slots past the frame's stand for constants, which are nowhere.
    walk.ranges.retain(|range| range.place.as_stack().is_none_or(|slot| slot.index() < output.num_spillslots));
    walk.ranges
}

impl Walk<'_> {
    fn execute(&mut self, code: &impl Function, allocated: &Allocated, inst: Inst) {
        for register in code.inst_clobbers(inst).into_iter().filter(|register| register.class() != RegClass::Vector) {
            self.write(Allocation::reg(register), None, inst.next());
        }
        for (operand, &place) in code.inst_operands(inst).iter().zip(allocated.output.inst_allocs(inst)) {
            if operand.kind() == OperandKind::Def && operand.as_fixed_nonallocatable().is_none() {
                self.write(place, Some(self.program.name(operand.vreg())), inst.next());
            }
        }
    }

    fn labels_of(&self, value: Value) -> std::ops::Range<usize> {
        self.labels.partition_point(|label| label.0 < value)..self.labels.partition_point(|label| label.0 <= value)
    }

    /// `place` has `value` as `next` starts. Two slots that are in use never overlap in part.
    fn write(&mut self, place: Allocation, value: Option<Value>, next: Inst) {
        let old = match value.filter(|&value| !self.labels_of(value).is_empty()) {
            Some(value) => self.holders.insert(place, (value, next)),
            None => self.holders.remove(&place),
        };
        if let Some(held) = old {
            self.close(place, held, next, false);
        }
    }

    /// The value has been in `place` as each instruction from `since` up to `end` started.
    fn close(&mut self, place: Allocation, (value, since): (Value, Inst), end: Inst, ends_block: bool) {
        for index in self.labels_of(value) {
            let (_, from, to, label) = self.labels[index];
            let (first, past) = (from.max(since), to.min(end));
            if first < past {
                let outlasts = ends_block && past == end;
                self.ranges.push(LabelRange { label, first, last: past.prev(), outlasts, place });
            }
        }
    }
}
