//! Live ranges, and the next use after each operand, from one backward walk.

use regalloc2::{Block, Function, Inst, OperandConstraint, OperandKind, OperandPos};

use crate::liveness::{LiveSet, Liveness};
use crate::program::{NONE, Program, Value};
use crate::table::Table;

/// A stretch of a live range that reaches the start or the end of a block.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    /// Instruction i reads at position 2i and writes at 2i + 1. The end is not included.
    pub from: u32,
    pub to: u32,
    /// Block b starts at boundary 2b and ends at 2b + 1. Both ends are included.
    pub first_boundary: u32,
    pub last_boundary: u32,
    /// The value's next segment.
    next: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct LiveRange {
    /// The first position, and the one past the last.
    pub from: u32,
    pub to: u32,
    /// How often it lives across a call.
    pub calls: f32,
    /// The result that overwrites it where it dies, or the last of a run of such results. Otherwise itself.
    pub heir: Value,
    first_segment: u32,
}

pub(crate) struct Ranges {
    pub values: Table<LiveRange>,
    segments: Table<Segment>,
    /// For each operand, the instruction that next uses its value, or `NONE`. Past its block's end that is an estimate.
    pub next_uses: Table<u32>,
}

/// What the walk knows of a value that is live at its position.
#[derive(Clone, Copy)]
struct Open {
    next_use: u32,
    to: u32,
    /// The block's calls that come after `to`.
    later_calls: u32,
}

const CLOSED: Open = Open { next_use: NONE, to: 0, later_calls: 0 };

impl Ranges {
    pub(crate) fn compute(code: &impl Function, program: &Program, liveness: &Liveness) -> Self {
        let empty = |heir| LiveRange { from: NONE, to: 0, calls: 0.0, heir, first_segment: NONE };
        let values = (0..program.values.len() as u32).map(empty).collect();
        let mut this =
            Self { values, segments: Table::default(), next_uses: Table::filled(NONE, program.operands.len()) };
        let (mut open, mut set) = (Table::filled(CLOSED, program.values.len()), LiveSet::new(program));
        for (index, facts) in program.blocks.iter().enumerate().rev() {
            let (block, end) = (Block::new(index), facts.insts.end);
            liveness.live_out(code, program, block, &mut set);
            for live in set.entries.iter() {
                open[live.value as usize] = Open { next_use: end + live.distance, to: 2 * end + 1, later_calls: 0 };
            }
            let events = &program.events[facts.events.start as usize..facts.events.end as usize];
            let (mut calls, mut passed) = (events.iter().rev().filter(|event| event.is_call).peekable(), 0);
            for inst in facts.insts.clone().rev() {
                let (start, operands) =
                    (program.operand_starts[inst as usize] as usize, code.inst_operands(Inst::new(inst as usize)));
                let values = &program.operands[start..start + operands.len()];
                let allocated = || operands.iter().zip(values).enumerate().filter(|(_, (_, value))| **value != NONE);
                for (index, (_, &value)) in allocated() {
                    this.next_uses[start + index] = open[value as usize].next_use;
                }
                for (_, (operand, &value)) in allocated().filter(|(_, (operand, _))| operand.kind() == OperandKind::Def)
                {
                    let dead = Open { to: 2 * inst + 2, later_calls: passed, ..CLOSED };
                    let range = std::mem::replace(&mut open[value as usize], CLOSED);
                    let range = if range.next_use == NONE { dead } else { range };
                    let from = 2 * inst + u32::from(operand.pos() == OperandPos::Late);
                    this.close(program, value, index, from, false, range, passed);
                    if let OperandConstraint::Reuse(input) = operand.constraint()
                        && open.get(values[input] as usize).is_some_and(|input| input.next_use == NONE)
                    {
                        this.values[values[input] as usize].heir = this.values[value as usize].heir;
                    }
                }
                passed += u32::from(calls.next_if(|call| call.inst == inst).is_some());
                for (_, (operand, &value)) in allocated().filter(|(_, (operand, _))| operand.kind() == OperandKind::Use)
                {
                    let (range, to) =
                        (&mut open[value as usize], 2 * inst + 1 + u32::from(operand.pos() == OperandPos::Late));
                    let later_calls = if range.next_use == NONE { passed } else { range.later_calls };
                    *range = Open { next_use: inst, to: range.to.max(to), later_calls };
                }
            }
            for live in liveness.live_in(block) {
                let range = std::mem::replace(&mut open[live.value as usize], CLOSED);
                this.close(program, live.value, index, 2 * facts.insts.start, true, range, passed);
            }
        }
        this
    }

    /// Records that `value` lives from `from`, in a block that has `calls` calls after that.
    #[expect(clippy::too_many_arguments, reason = "they are the walk's state")]
    #[inline]
    fn close(
        &mut self,
        program: &Program,
        value: Value,
        block: usize,
        from: u32,
        enters: bool,
        open: Open,
        calls: u32,
    ) {
        let (facts, range) = (&program.blocks[block], &mut self.values[value as usize]);
        let (leaves, to) = (open.to > 2 * facts.insts.end, open.to.min(2 * facts.insts.end));
        (range.from, range.to) = (range.from.min(from), range.to.max(to));
        range.calls += facts.frequency * (calls - open.later_calls) as f32;
        if !enters && !leaves {
            return;
        }
        let [first_boundary, last_boundary] = [!enters, leaves].map(|is_end| 2 * block as u32 + u32::from(is_end));
        match self.segments.get_mut(range.first_segment as usize) {
            Some(next) if leaves && next.first_boundary == last_boundary + 1 => {
                (next.from, next.first_boundary) = (from, first_boundary)
            }
            _ => {
                let next = std::mem::replace(&mut range.first_segment, self.segments.len() as u32);
                self.segments.push(Segment { from, to, first_boundary, last_boundary, next });
            }
        }
    }

    /// None for a value that stays within a block.
    pub(crate) fn segments(&self, value: Value) -> impl Iterator<Item = &Segment> {
        let first = self.segments.get(self.values[value as usize].first_segment as usize);
        std::iter::successors(first, |segment| self.segments.get(segment.next as usize))
    }

    pub(crate) fn is_global(&self, value: Value) -> bool {
        self.values[value as usize].first_segment != NONE
    }
}
