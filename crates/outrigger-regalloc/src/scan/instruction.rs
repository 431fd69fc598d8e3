//! Meets one instruction's constraints. Every move goes before the instruction.

use regalloc2::{Inst, Operand, OperandConstraint, OperandKind, OperandPos};
use smallvec::SmallVec;

use super::Scan;
use crate::moves::Place;
use crate::program::{Event, NONE, Value};
use crate::registers::{Mask, Reg, bit, lowest, members, narrow, number};

#[derive(Clone, Copy)]
struct Request {
    /// Among the instruction's operands.
    index: usize,
    value: Value,
    constraint: OperandConstraint,
    is_late: bool,
    next_use: u32,
}

type Requests = SmallVec<[Request; 6]>;

/// The registers that are spoken for, as the instruction's operands are placed.
#[derive(Default)]
struct Claims {
    /// Where its first operand is in the function's list.
    start: usize,
    /// Clobbers and fixed results, and those of them that are written before the operands are read.
    written: Mask,
    written_early: Mask,
    /// Fixed operands.
    wanted: Mask,
    read: Mask,
    /// Read after results may have been written.
    read_late: Mask,
    results: Mask,
    reads_all_late: bool,
}

impl Scan<'_> {
    /// `None` if there are too few registers.
    pub(super) fn instruction(&mut self, operands: &[Operand], event: Option<&Event>) -> Option<()> {
        let start = self.program.operand_starts[self.inst as usize] as usize;
        let mut claims = Claims { start, ..Claims::default() };
        let (mut uses, mut defs, mut reuses) = (Requests::new(), Requests::new(), false);
        for (index, operand) in operands.iter().enumerate() {
            let (value, next_use) = (self.program.operands[start + index], self.ranges.next_uses[start + index]);
            let request = Request {
                index,
                value,
                constraint: operand.constraint(),
                is_late: operand.pos() == OperandPos::Late,
                next_use,
            };
            match (operand.kind(), request.constraint) {
                _ if value == NONE => continue,
                (OperandKind::Use, _) => {
                    let at = &mut self.values[value as usize];
                    (at.next_use, at.read_by) = (next_use, self.inst + 1);
                    uses.push(request);
                    continue;
                }
                (_, OperandConstraint::Reuse(_)) => reuses = true,
                (_, OperandConstraint::FixedReg(register)) if !request.is_late => {
                    claims.written_early |= bit(number(register))
                }
                _ => {}
            }
            defs.push(request);
        }
        if let Some(event) = event {
            (claims.written, claims.wanted) = (event.written, event.wanted);
            self.protect_survivors(&uses, &claims, event.is_call);
            self.place_fixed_uses(&uses, &mut claims)?;
        }
        let is_reused =
            |index: usize| reuses && defs.iter().any(|def| def.constraint == OperandConstraint::Reuse(index));
        // As in regalloc2, an instruction that overwrites an operand may write any result before it has read the others.
        claims.reads_all_late = reuses;
        self.place_other_uses(&uses, is_reused, &mut claims)?;
        for def in &defs {
            if let OperandConstraint::Reuse(input) = def.constraint {
                self.place_reusing(def, uses.iter().find(|request| request.index == input)?, &mut claims)?;
            }
        }
        for def in defs.iter().filter(|def| def.constraint == OperandConstraint::Reg && !def.is_late) {
            self.place_result(def, claims.read, &mut claims)?;
        }
        let dying = uses
            .iter()
            .filter(|request| request.next_use == NONE)
            .fold(0, |mask, request| mask | self.at(request.value).registers);
        self.release(dying | claims.written | claims.results);
        for def in defs.iter().filter(|def| def.constraint == OperandConstraint::Reg && def.is_late) {
            self.place_result(def, if claims.reads_all_late { claims.read } else { claims.read_late }, &mut claims)?;
        }
        for def in &defs {
            match def.constraint {
                OperandConstraint::FixedReg(register) => {
                    self.decisions.places[start + def.index] = Place::Register(number(register))
                }
                OperandConstraint::Any => self.decisions.places[start + def.index] = self.slot(def.value),
                _ => {}
            }
            self.define(def.value, self.decisions.places[start + def.index], def.next_use);
        }
        if let Some(event) = event {
            self.events = &self.events[1..];
            if event.is_call {
                self.find_next_call();
            }
        }
        Some(())
    }

    /// Gives each value that outlives the instruction a home that the instruction leaves alone: a register, or its slot.
    fn protect_survivors(&mut self, uses: &[Request], claims: &Claims, is_call: bool) {
        let in_place = uses.iter().fold(0, |mask, request| match request.constraint {
            OperandConstraint::FixedReg(register) => mask | self.at(request.value).registers & bit(number(register)),
            _ => mask,
        });
        let lost = claims.written | claims.wanted & !in_place;
        let is_at_risk = |at: &super::Whereabouts| at.next_use != NONE && at.registers & !lost == 0;
        let values = members(lost & self.occupied).map(|register| self.holder(register));
        let mut values: SmallVec<[Value; 16]> = values.filter(|&value| is_at_risk(self.at(value))).collect();
        // Those with a register of their own go first, and then those that are needed soonest.
        let is_homeless = |value| bit(self.hints[self.webs.of(value) as usize]) & !lost & !self.occupied == 0;
        values.sort_unstable_by_key(|&value| (is_homeless(value), self.at(value).next_use, value));
        values.dedup();
        for value in values {
            match self.refuge(value, !(claims.written | claims.wanted), is_call) {
                Some(register) => self.fetch(value, register),
                None => self.store(value),
            }
        }
    }

    /// Whether `register` holds the only copy of an operand that would otherwise have to be stored or reloaded.
    fn is_needed(&self, register: Reg) -> bool {
        let at = self.values.get(self.holder(register) as usize);
        at.is_some_and(|at| at.read_by == self.inst + 1 && at.registers == bit(register))
    }

    fn place_fixed_uses(&mut self, uses: &[Request], claims: &mut Claims) -> Option<()> {
        let fixed = |request: &Request| match request.constraint {
            OperandConstraint::FixedReg(register) => Some((*request, number(register))),
            _ => None,
        };
        let mut pending: SmallVec<[(Request, Reg); 8]> = uses.iter().filter_map(fixed).collect();
        while !pending.is_empty() {
            let is_clear = |&(request, register): &(Request, Reg)| {
                self.holder(register) == request.value || !self.is_needed(register)
            };
            // An operand that waits for its own register frees this one by going there.
            let is_idle =
                |&(_, register): &(Request, Reg)| pending.iter().all(|other| other.0.value != self.holder(register));
            let next = pending.iter().position(is_clear).or_else(|| pending.iter().position(is_idle));
            let (request, register) = pending.remove(next.unwrap_or(0));
            if self.holder(register) != request.value {
                if claims.read & bit(register) != 0 {
                    return None;
                }
                self.displace(register, claims);
                // What is reloaded for one call is likely to be wanted for the next.
                let home = bit(self.wish(request.value))
                    & self.program.kept_by_calls
                    & !(claims.wanted | claims.written | self.occupied);
                let at = self.at(request.value);
                if at.registers == 0 && home != 0 && at.next_use.saturating_sub(self.inst) < super::choice::FAR {
                    self.fetch(request.value, lowest(home));
                }
                self.fetch(request.value, register);
            }
            self.read(&request, register, claims);
        }
        Some(())
    }

    /// Empties `register`. A survivor in it is safe elsewhere already, but an operand may have to move.
    fn displace(&mut self, register: Reg, claims: &Claims) {
        if self.is_needed(register) {
            let value = self.holder(register);
            match self.free(self.class(value) & !(claims.wanted | claims.written_early)) {
                0 => self.store(value),
                free => self.fetch(value, lowest(narrow(free, [!self.unpaid(), !self.reserved]))),
            }
        }
        self.release(bit(register));
    }

    fn read(&mut self, request: &Request, register: Reg, claims: &mut Claims) {
        self.decisions.places[claims.start + request.index] = Place::Register(register);
        claims.read |= bit(register);
        claims.read_late |= if request.is_late { bit(register) } else { 0 };
    }

    /// An operand that is reused is only noted here if it is in a register, and placed with its result.
    fn place_other_uses(
        &mut self,
        uses: &[Request],
        is_reused: impl Fn(usize) -> bool,
        claims: &mut Claims,
    ) -> Option<()> {
        let allowed = |request: &Request, claims: &Claims| {
            !if request.is_late || claims.reads_all_late { claims.written } else { claims.written_early }
        };
        let mut missing = Requests::new();
        for request in uses.iter().filter(|request| !matches!(request.constraint, OperandConstraint::FixedReg(_))) {
            match self.at(request.value).registers & allowed(request, claims) {
                // Cranelift asks this only for what an unwinder reads, and that finds no register.
                _ if request.constraint == OperandConstraint::Any => {
                    self.store(request.value);
                    self.decisions.places[claims.start + request.index] = self.slot(request.value);
                }
                0 => missing.push(*request),
                held => self.read(request, lowest(narrow(held, [claims.read])), claims),
            }
        }
        let mut has_folded = false;
        for request in missing.iter().filter(|request| !is_reused(request.index)) {
            let (value, allowed) = (request.value, allowed(request, claims));
            let held = self.at(value).registers;
            let folds = held == 0
                && !has_folded
                && !request.is_late
                && (!self.program.is_constant(value) || self.program.facts(value).is_float)
                && !self.deserves_a_register(value, allowed & !claims.read)
                && missing.iter().all(|other| other.value != value || other.index == request.index)
                && (self.machine.can_fold)(Inst::new(self.inst as usize), request.index);
            if held & allowed != 0 {
                self.read(request, lowest(held & allowed), claims);
            } else if folds {
                has_folded = true;
                self.store(value);
                self.decisions.places[claims.start + request.index] = self.slot(value);
            } else {
                let register = self.take(value, allowed & !claims.read, claims)?;
                self.fetch(value, register);
                self.read(request, register, claims);
            }
        }
        Some(())
    }

    /// As `acquire`. What it evicts may be the refuge of a survivor, whose other copies are about to be lost.
    fn take(&mut self, value: Value, allowed: Mask, claims: &Claims) -> Option<Reg> {
        let (register, evicted) = self.acquire(value, allowed)?;
        let is_lost = |at: &super::Whereabouts| at.registers & !(claims.written | claims.results) == 0;
        if let Some(evicted) = evicted.filter(|&evicted| is_lost(self.at(evicted)) && self.at(evicted).next_use != NONE)
        {
            self.store(evicted);
        }
        Some(register)
    }

    /// Finds the register that `def` overwrites, and makes sure that `input` is in it and is not lost.
    fn place_reusing(&mut self, def: &Request, input: &Request, claims: &mut Claims) -> Option<()> {
        let value = input.value;
        let at = *self.at(value);
        let usable = !(claims.written | claims.results | claims.read_late);
        let (own, wish) = (at.registers & usable, bit(self.wish(def.value)));
        let others = usable & !claims.read & self.class(value);
        let register = if let OperandConstraint::FixedReg(register) = input.constraint {
            if at.next_use != NONE && at.registers & !(claims.written | claims.results | bit(number(register))) == 0 {
                self.store(value);
            }
            number(register)
        } else if own != 0
            && (at.next_use == NONE || (at.registers & !(claims.written | claims.results)).count_ones() > 1)
        {
            lowest(narrow(own, [wish, !bit(self.wish(value))]))
        } else if own != 0 && self.is_better_evicted(lowest(own), others) {
            self.store(value);
            lowest(own)
        } else if own & wish != 0 && self.free(others) != 0 {
            // The input moves out, and the result has the register that it wants.
            let refuge = self.choose(value, self.free(others));
            self.fetch(value, refuge);
            lowest(own)
        } else {
            if at.registers == 0 && self.free(others).count_ones() > 1 && self.deserves_a_register(value, others) {
                let home = self.choose(value, narrow(self.free(others), [!wish]));
                self.fetch(value, home);
                claims.read |= bit(home);
            }
            let register = self.take(def.value, others & !claims.read, claims)?;
            self.fetch(value, register);
            register
        };
        for index in [def.index, input.index] {
            self.decisions.places[claims.start + index] = Place::Register(register);
        }
        claims.read |= bit(register);
        claims.results |= bit(register);
        Some(())
    }

    /// Whether no register among `others` is free or more expendable than `register`.
    fn is_better_evicted(&self, register: Reg, others: Mask) -> bool {
        let is_dearer = |victim| self.expendability(victim) <= self.expendability(register);
        self.free(others) == 0 && self.victim(others).map_or(others == 0, is_dearer)
    }

    fn place_result(&mut self, def: &Request, read: Mask, claims: &mut Claims) -> Option<()> {
        let allowed = !(read | claims.written | claims.results);
        // A constant is made where it is first used, in the register that is wanted there.
        self.decisions.places[claims.start + def.index] = match self.program.is_constant(def.value) {
            true => self.slot(def.value),
            false => {
                let register = self.take(def.value, allowed, claims)?;
                claims.results |= bit(register);
                Place::Register(register)
            }
        };
        Some(())
    }
}
