//! One walk through the blocks that keeps track of what each register holds.
//!
//! Each loop nest is walked twice, so that a header can start as its back edges ended the first time. That brings the
//! reloads of what a loop keeps in registers out in front of it.

mod choice;
mod entry;
mod instruction;

use std::ops::Range;

use regalloc2::{Block, Function, Inst};

use self::entry::Votes;
use crate::api::{Analyses, Declined, Machine};
use crate::colouring::Colours;
use crate::liveness::Liveness;
use crate::moves::{Move, Place, When};
use crate::program::{Event, NONE, Origin, Program, Value};
use crate::ranges::Ranges;
use crate::registers::{COUNT, Mask, Reg, Registers, bit, lowest, members};
use crate::table::Table;
use crate::webs::Webs;

#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub value: Value,
    pub register: Reg,
    /// Whether its slot holds it too.
    pub is_stored: bool,
}

/// What storing a web would cost each way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spilling {
    /// Whether anything reads its slot, or an instruction writes it.
    pub has_slot: bool,
    pub on_eviction: f32,
    pub at_definition: f32,
}

impl Spilling {
    #[inline]
    pub(crate) fn is_at_definition(&self) -> bool {
        self.has_slot && self.at_definition <= self.on_eviction
    }
}

/// What the scan decides. A live value that is in no register is in its slot.
pub(crate) struct Decisions {
    /// By operand.
    pub places: Table<Place>,
    pub moves: Table<Move>,
    /// By web.
    pub spilling: Table<Spilling>,
    /// The callee-saved registers that are used.
    pub paid: Mask,
    held: Table<Held>,
    /// By block, ranges of `held`.
    entries: Table<Range<u32>>,
    exits: Table<Option<Range<u32>>>,
}

impl Decisions {
    pub(crate) fn at_entry(&self, block: Block) -> &[Held] {
        self.slice(&self.entries[block.index()])
    }

    /// `None` until the block has been walked.
    pub(crate) fn at_exit(&self, block: Block) -> Option<&[Held]> {
        self.exits[block.index()].as_ref().map(|range| self.slice(range))
    }

    fn slice(&self, range: &Range<u32>) -> &[Held] {
        &self.held[range.start as usize..range.end as usize]
    }
}

#[derive(Clone, Copy, Default)]
struct Whereabouts {
    registers: Mask,
    next_use: u32,
    /// The last instruction that was seen to read it, counted from 1.
    read_by: u32,
    /// The last block that it was seen to be live into, counted from 1.
    live_into: u32,
    is_stored: bool,
}

/// How a web stood before the first walk of a loop nest changed it.
struct Undo {
    web: usize,
    spilling: Spilling,
    hint: Reg,
}

pub(crate) struct Scan<'a> {
    machine: Machine<'a>,
    registers: &'a Registers,
    program: &'a Program,
    liveness: &'a Liveness,
    ranges: &'a Ranges,
    webs: &'a Webs,
    colours: &'a Colours,
    decisions: Decisions,
    /// By web: its colour, or where a loop around this place has it, or else where it was first put.
    hints: Table<Reg>,
    /// By web, whether a first walk would have stored it at each definition. Evicting it then costs no store.
    is_always_stored: Table<bool>,
    is_first_walk: bool,
    undo_log: Table<Undo>,
    values: Table<Whereabouts>,
    holders: [Value; COUNT],
    occupied: Mask,
    /// The headers of the loops around this place, the innermost last.
    loops: Table<Block>,
    /// The registers that values of other blocks are expected in.
    reserved: Mask,
    /// The registers whose use would force this block to have a frame. It is empty if the block has one already.
    shunned: Mask,
    votes: Votes,
    inst: u32,
    block_end: u32,
    frequency: f32,
    /// The block's events, from this instruction's on.
    events: &'a [Event],
    next_call: u32,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(machine: Machine<'a>, analyses: Analyses<'a>, colours: &'a Colours) -> Self {
        let Analyses { registers, program, liveness, ranges, webs } = analyses;
        let (values, blocks) = (program.values.len(), program.blocks.len());
        let decisions = Decisions {
            places: Table::filled(Place::Fixed, program.operands.len()),
            moves: Table::default(),
            spilling: Table::filled(Spilling::default(), values),
            paid: colours.paid,
            held: Table::default(),
            entries: Table::filled(0..0, blocks),
            exits: Table::filled(None, blocks),
        };
        Self {
            machine,
            registers,
            program,
            liveness,
            ranges,
            webs,
            colours,
            decisions,
            hints: colours.preferred.iter().copied().collect(),
            is_always_stored: Table::filled(false, values),
            is_first_walk: false,
            undo_log: Table::default(),
            values: Table::filled(Whereabouts::default(), values),
            holders: [NONE; COUNT],
            occupied: 0,
            loops: Table::default(),
            reserved: 0,
            shunned: 0,
            votes: Votes::new(values),
            inst: 0,
            block_end: 0,
            frequency: 1.0,
            events: &[],
            next_call: NONE,
        }
    }

    pub(crate) fn run(mut self, code: &impl Function) -> Result<Decisions, Declined> {
        let blocks = &self.program.blocks;
        let mut start = 0;
        while start < blocks.len() {
            // One block, or a header with every loop that overlaps its own.
            let (mut end, mut next) = (start + 1, start);
            while next < end {
                end = end.max(blocks[next].last_latch.map_or(0, |latch| latch as usize + 1));
                next += 1;
            }
            if blocks[start].last_latch.is_some() && !self.machine.is_cold {
                self.walk_and_undo(code, start..end)?;
            }
            self.walk(code, start..end)?;
            start = end;
        }
        Ok(self.decisions)
    }

    /// The first walk of a loop nest. It leaves what the registers held as each block ended.
    fn walk_and_undo(&mut self, code: &impl Function, nest: Range<usize>) -> Result<(), Declined> {
        self.leave_loops(Block::new(nest.start));
        let moves = self.decisions.moves.len();
        self.is_first_walk = true;
        self.walk(code, nest)?;
        self.is_first_walk = false;
        for undo in self.undo_log.iter() {
            self.is_always_stored[undo.web] = self.decisions.spilling[undo.web].is_at_definition();
        }
        while let Some(Undo { web, spilling, hint }) = self.undo_log.pop() {
            (self.decisions.spilling[web], self.hints[web]) = (spilling, hint);
        }
        self.decisions.moves.truncate(moves);
        self.loops.clear();
        Ok(())
    }

    fn walk(&mut self, code: &impl Function, blocks: Range<usize>) -> Result<(), Declined> {
        let program = self.program;
        for index in blocks {
            let facts = &program.blocks[index];
            (self.inst, self.block_end, self.frequency) = (facts.insts.start, facts.insts.end, facts.frequency);
            self.events = &program.events[facts.events.start as usize..facts.events.end as usize];
            self.shunned = if facts.is_frameless { self.registers.of_frame } else { 0 };
            self.find_next_call();
            self.enter(code, Block::new(index));
            self.decisions.entries[index] = self.snapshot();
            for inst in facts.insts.clone() {
                self.inst = inst;
                let event = self.events.first().filter(|event| event.inst == inst);
                let operands = code.inst_operands(Inst::new(inst as usize));
                if inst + 1 == facts.insts.end && !self.machine.handlers.is_empty() {
                    self.store_for_handlers(code, Block::new(index));
                }
                if !operands.is_empty() || event.is_some() {
                    self.instruction(operands, event).ok_or(Declined::Unsupported("more operands than registers"))?;
                }
            }
            self.decisions.exits[index] = Some(self.snapshot());
        }
        Ok(())
    }

    /// The values stay in their registers too, for the path on which nothing is thrown.
    fn store_for_handlers(&mut self, code: &impl Function, block: Block) {
        let (machine, liveness) = (self.machine, self.liveness);
        for &handler in code.block_succs(block).iter().filter(|&&successor| machine.is_handler(successor)) {
            for live in liveness.live_in(handler) {
                if self.at(live.value).registers != 0 {
                    self.store(live.value);
                }
            }
        }
    }

    fn find_next_call(&mut self) {
        self.next_call = self.events.iter().find(|event| event.is_call).map_or(NONE, |event| event.inst);
    }

    fn snapshot(&mut self) -> Range<u32> {
        let start = self.decisions.held.len() as u32;
        for register in members(self.occupied) {
            let value = self.holders[usize::from(register)];
            self.decisions.held.push(Held { value, register, is_stored: self.values[value as usize].is_stored });
        }
        start..self.decisions.held.len() as u32
    }

    fn at(&self, value: Value) -> &Whereabouts {
        &self.values[value as usize]
    }

    fn holder(&self, register: Reg) -> Value {
        self.holders[usize::from(register)]
    }

    fn spilling(&mut self, value: Value) -> &mut Spilling {
        let web = self.web_to_change(value);
        &mut self.decisions.spilling[web]
    }

    fn set_hint(&mut self, value: Value, register: Reg) {
        let web = self.web_to_change(value);
        self.hints[web] = register;
    }

    fn web_to_change(&mut self, value: Value) -> usize {
        let web = self.webs.of(value) as usize;
        if self.is_first_walk {
            self.undo_log.push(Undo { web, spilling: self.decisions.spilling[web], hint: self.hints[web] });
        }
        web
    }

    /// Notes that `register`, which was free, holds `value`.
    fn put(&mut self, register: Reg, value: Value) {
        debug_assert_eq!(self.occupied & bit(register), 0);
        self.holders[usize::from(register)] = value;
        self.values[value as usize].registers |= bit(register);
        self.occupied |= bit(register);
        self.decisions.paid |= bit(register) & self.registers.callee_saved;
    }

    /// Forgets what these registers hold.
    fn release(&mut self, registers: Mask) {
        for register in members(registers & self.occupied) {
            let value = std::mem::replace(&mut self.holders[usize::from(register)], NONE);
            self.values[value as usize].registers &= !bit(register);
        }
        self.occupied &= !registers;
    }

    fn emit(&mut self, value: Value, from: Place, to: Place, when: When) {
        let is_float = self.program.facts(value).is_float;
        self.decisions.moves.push(Move { inst: self.inst, from, to, when, is_float });
    }

    /// Makes sure that the slot of `value` holds it.
    fn store(&mut self, value: Value) {
        if !std::mem::replace(&mut self.values[value as usize].is_stored, true) {
            self.spilling(value).on_eviction += self.frequency;
            let from = Place::Register(lowest(self.at(value).registers));
            self.emit(value, from, Place::Slot(self.webs.of(value)), When::StoredOnEviction);
        }
    }

    /// Frees `register`, first storing its value if no other holds that.
    fn evict(&mut self, register: Reg) {
        let value = self.holder(register);
        if self.at(value).registers == bit(register) {
            self.store(value);
        }
        self.release(bit(register));
    }

    /// The slot of `value`, for something to read.
    fn slot(&mut self, value: Value) -> Place {
        self.spilling(value).has_slot = true;
        Place::Slot(self.webs.of(value))
    }

    /// Copies, reloads or rematerialises `value` into `register`, which is free.
    fn fetch(&mut self, value: Value, register: Reg) {
        let from = match self.at(value).registers {
            0 => self.slot(value),
            held => Place::Register(lowest(held)),
        };
        self.emit(value, from, Place::Register(register), When::Always);
        self.put(register, value);
    }

    /// Notes that the instruction leaves `value` in `place`.
    fn define(&mut self, value: Value, place: Place, next_use: u32) {
        let origin = self.program.facts(value).origin;
        let is_stored = matches!(origin, Origin::Constant(_)) || matches!(place, Place::Slot(_));
        self.values[value as usize] = Whereabouts { next_use, is_stored, ..Whereabouts::default() };
        let Place::Register(register) = place else { return };
        self.decisions.paid |= bit(register) & self.registers.callee_saved;
        if next_use != NONE {
            self.put(register, value);
            self.spilling(value).at_definition +=
                if origin == Origin::Terminator || self.shunned != 0 { f32::INFINITY } else { self.frequency };
        }
    }
}
