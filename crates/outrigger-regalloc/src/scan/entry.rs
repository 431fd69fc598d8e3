//! What the registers hold as a block starts.
//!
//! A block with one predecessor goes on from there. At a join the edges vote, each with its frequency, and those that
//! lose pay with moves. So a rare call costs the hot path nothing.

use regalloc2::{Block, Function};

use super::choice::FAR;
use super::{Held, Scan};
use crate::program::{Facts, Live, NONE, Origin, Value, arguments, is_join};
use crate::registers::{Mask, NO_REG, Reg, bit, members};
use crate::table::Table;

#[derive(Clone, Copy)]
struct Ballot {
    live: Live,
    /// The frequency of the edges on which a register costs no reload, and of those on which the slot costs a store.
    present: f32,
    unstored: f32,
    /// The register that leads, and by how much, as in Boyer and Moore's majority vote.
    register: Reg,
    lead: f32,
}

impl Ballot {
    fn vote(&mut self, register: Reg, weight: f32) {
        self.lead += if register == self.register { weight } else { -weight };
        if self.lead < 0.0 {
            (self.register, self.lead) = (register, -self.lead);
        }
    }
}

pub(super) struct Votes {
    ballots: Vec<Ballot>,
    /// By value: its place among the join's live values, and among what the edge's registers hold.
    positions: Table<u32>,
    held: Table<u32>,
    phis: Table<u32>,
}

impl Votes {
    pub(super) fn new(values: usize) -> Self {
        Self {
            ballots: Vec::new(),
            positions: Table::filled(NONE, values),
            held: Table::filled(NONE, values),
            phis: Table::default(),
        }
    }
}

impl Scan<'_> {
    pub(super) fn enter(&mut self, code: &impl Function, block: Block) {
        self.release(!0);
        let stamp = block.index() as u32 + 1;
        for live in self.liveness.live_in(block) {
            let at = &mut self.values[live.value as usize];
            (at.next_use, at.live_into, at.is_stored) = (self.inst + live.distance, stamp, true);
        }
        self.leave_loops(block);
        self.reserved = self.colours.claimed[2 * block.index() + 1] | self.loop_registers();
        if is_join(code, block) {
            self.count_votes(code, block);
            self.elect(code, block);
        } else if let Some(exit) =
            code.block_preds(block).first().and_then(|only| self.decisions.exits[only.index()].clone())
        {
            let (is_handler, from) = (self.machine.is_handler(block), code.block_preds(block)[0].index() as u32);
            for index in exit {
                let Held { value, register, is_stored } = self.decisions.held[index as usize];
                let facts = self.program.facts(value);
                let is_lost = is_handler && (facts.origin, facts.block) != (Origin::Terminator, from);
                if self.at(value).live_into == stamp && !is_lost {
                    self.put(register, value);
                    self.values[value as usize].is_stored = is_stored;
                }
            }
        }
        if self.program.blocks[block.index()].last_latch.is_some() {
            self.loops.push(block);
            self.reserved |= self.occupied;
            for register in members(self.occupied) {
                self.set_hint(self.holder(register), register);
            }
        }
    }

    /// After a loop, values should go back to where the one around it has them.
    pub(super) fn leave_loops(&mut self, block: Block) {
        let blocks = &self.program.blocks;
        let has_ended = |header: &mut Block| blocks[header.index()].last_latch < Some(block.index() as u32);
        while let Some(ended) = self.loops.pop_if(has_ended) {
            for index in self.decisions.entries[ended.index()].clone() {
                let Held { value, register, .. } = self.decisions.held[index as usize];
                let colour = self.colours.preferred[self.webs.of(value) as usize];
                self.set_hint(value, if colour == NO_REG { register } else { colour });
            }
            let Some(outer) = self.loops.last() else { continue };
            for index in self.decisions.entries[outer.index()].clone() {
                let Held { value, register, .. } = self.decisions.held[index as usize];
                self.set_hint(value, register);
            }
        }
    }

    fn loop_registers(&self) -> Mask {
        let held = self.loops.last().map_or(&[][..], |&header| self.decisions.at_entry(header));
        held.iter().fold(0, |mask, held| mask | bit(held.register))
    }

    fn count_votes(&mut self, code: &impl Function, join: Block) {
        let (program, Votes { ballots, positions, held, phis }) = (self.program, &mut self.votes);
        ballots.clear();
        phis.clear();
        for (&live, position) in self.liveness.live_in(join).iter().zip(0..) {
            ballots.push(Ballot { live, present: 0.0, unstored: 0.0, register: NO_REG, lead: 0.0 });
            positions[live.value as usize] = position;
            if program.is_phi_of(live.value, join) {
                phis.push(position);
            }
        }
        for &predecessor in code.block_preds(join) {
            let weight = program.blocks[predecessor.index()].frequency;
            let Some(exit) = self.decisions.at_exit(predecessor) else { continue };
            let count = |ballot: &mut Ballot, held: &Held, shares_slot: bool| {
                ballot.present += weight;
                ballot.unstored += if held.is_stored && shares_slot { 0.0 } else { weight };
                ballot.vote(held.register, weight);
            };
            // Of two copies, the one in the preferred register speaks for the value.
            for (one, index) in exit.iter().zip(0..) {
                let known = exit.get(held[one.value as usize] as usize).filter(|known| known.value == one.value);
                if known.is_none() || one.register == self.hints[self.webs.of(one.value) as usize] {
                    held[one.value as usize] = index;
                }
            }
            for (one, index) in exit.iter().zip(0..) {
                let ballot = ballots
                    .get_mut(positions[one.value as usize] as usize)
                    .filter(|ballot| ballot.live.value == one.value);
                if let Some(ballot) =
                    ballot.filter(|_| held[one.value as usize] == index && !program.is_phi_of(one.value, join))
                {
                    count(ballot, one, true);
                }
            }
            let passed = if phis.is_empty() { &[] } else { arguments(code, predecessor) };
            for &position in phis.iter() {
                let ballot = &mut ballots[position as usize];
                let source = program.source(ballot.live.value, join, passed);
                let shares_slot = self.webs.of(source) == self.webs.of(ballot.live.value);
                match exit.get(held[source as usize] as usize).filter(|held| held.value == source) {
                    Some(held) => count(ballot, held, shares_slot),
                    // It must pass through a register on its way to another slot anyway.
                    None if !shares_slot => {
                        (ballot.present, ballot.unstored) = (ballot.present + weight, ballot.unstored + weight)
                    }
                    None => {}
                }
            }
        }
    }

    fn elect(&mut self, code: &impl Function, join: Block) {
        let known = code.block_preds(join).iter().filter(|&&from| self.decisions.at_exit(from).is_some());
        let total: f32 = known.clone().map(|from| self.program.blocks[from.index()].frequency).sum();
        // The back edges have not been walked yet, and will put things where they are hinted.
        let is_guess = known.count() < code.block_preds(join).len();
        let mut ballots = std::mem::take(&mut self.votes.ballots);
        ballots.retain(|ballot| {
            let (absent, Live { value, distance, chance }) = (1.0 - ballot.present / total, ballot.live);
            let survives_calls = bit(ballot.register) & self.program.kept_by_calls != 0 && distance < FAR;
            let store =
                if self.is_always_stored[self.webs.of(value) as usize] { 0.0 } else { 0.5 * ballot.unstored / total };
            let is_carried = is_guess && chance > 0.5 && self.program.is_phi_of(value, join);
            is_carried
                || (ballot.present > 0.0
                    && absent
                        <= 0.01
                            + store
                            + if survives_calls { chance.max(0.5) } else { chance * ballot.present / total })
        });
        ballots.sort_unstable_by_key(|ballot| (!ballot.lead.to_bits(), ballot.live.distance, ballot.live.value));
        for round in 0..3 {
            for ballot in &ballots {
                let value = ballot.live.value;
                let hint = self.hints[self.webs.of(value) as usize];
                let Facts { home, .. } = *self.program.facts(value);
                let choices = match (home, is_guess) {
                    (NO_REG, true) => [hint, ballot.register],
                    (NO_REG, false) => [ballot.register, hint],
                    _ => [home, ballot.register],
                };
                let wanted = choices.get(round).copied();
                let register = match wanted {
                    _ if self.at(value).registers != 0 => None,
                    Some(wanted) => (bit(wanted) & !(self.occupied | self.shunned & !bit(home)) != 0).then_some(wanted),
                    None => self.make_room(value),
                };
                if let Some(register) = register {
                    self.put(register, value);
                    self.values[value as usize].is_stored = ballot.unstored < 0.3 * total
                        && !(is_guess && self.program.is_phi_of(value, join))
                        || self.program.is_constant(value);
                }
            }
        }
        self.votes.ballots = ballots;
    }

    /// Any register for a value whose own choices are taken, unless every holder is needed sooner.
    fn make_room(&mut self, value: Value) -> Option<Reg> {
        let free = self.free(self.class(value));
        if free != 0 {
            return Some(self.choose(value, free));
        }
        let victim = self
            .victim(self.class(value))
            .filter(|&victim| self.at(self.holder(victim)).next_use > self.at(value).next_use)?;
        // The edges will store it.
        let evicted = self.holder(victim);
        self.values[evicted as usize].is_stored = true;
        self.release(bit(victim));
        Some(victim)
    }
}
