//! Which register a value gets, and which value gives one up. Only speed depends on these.

use super::Scan;
use crate::program::{NONE, Value};
use crate::registers::{Mask, NO_REG, Reg, bit, lowest, members, narrow};

/// Caps the instructions with fixed registers that are looked ahead to.
const LOOKAHEAD: usize = 4;

/// In code that runs less often than this, a store and a reload cost less than saving one more register. It is just
/// under a half, so that each side of an even branch does save one.
const WORTH_A_SAVE: f32 = 0.475;

/// The same for a value that lives across a call.
const WORTH_A_SAVE_AT_A_CALL: f32 = 0.75;

/// A next use that is further off than this is behind an unlikely edge, or a long way away.
pub(super) const FAR: u32 = 1000;

impl Scan<'_> {
    pub(super) fn class(&self, value: Value) -> Mask {
        self.registers.class(self.program.facts(value).is_float)
    }

    pub(super) fn unpaid(&self) -> Mask {
        self.registers.callee_saved & !self.decisions.paid
    }

    /// Those of `allowed` that are free, and worth using here.
    pub(super) fn free(&self, allowed: Mask) -> Mask {
        allowed & !(self.occupied | self.shunned) & if self.frequency < WORTH_A_SAVE { !self.unpaid() } else { !0 }
    }

    /// The registers that coming instructions of this block take while `value` lives, and those that its last use does.
    fn hazards(&self, value: Value) -> [Mask; 2] {
        let last_use = ((self.ranges.values[value as usize].to.max(1) - 1) / 2).min(self.block_end);
        let mut masks = [0; 2];
        for event in self.events.iter().skip_while(|event| event.inst <= self.inst).take(LOOKAHEAD) {
            match event.inst.cmp(&last_use) {
                std::cmp::Ordering::Less => masks[0] |= event.written | event.wanted,
                std::cmp::Ordering::Equal => masks[1] |= event.wanted,
                std::cmp::Ordering::Greater => break,
            }
        }
        masks
    }

    /// The register that would spare `value` a copy later, if any is known.
    pub(super) fn wish(&self, value: Value) -> Reg {
        let hint = |value| self.hints[self.webs.of(value) as usize];
        let heir = self.ranges.values[value as usize].heir;
        let partner = Some(self.webs.partners[heir as usize].0).filter(|&partner| partner != NONE);
        match [hint(value), hint(heir), partner.map_or(NO_REG, hint)] {
            [NO_REG, NO_REG, NO_REG] => self.program.facts(heir).fixed.0,
            hints => hints.into_iter().find(|&hint| hint != NO_REG).unwrap_or(NO_REG),
        }
    }

    /// The best of `free`, which is not empty.
    pub(super) fn choose(&mut self, value: Value, free: Mask) -> Reg {
        let web = self.webs.of(value) as usize;
        if free & bit(self.hints[web]) != 0 {
            return self.hints[web];
        }
        let [lived_through, at_the_end] = self.hazards(value);
        let wished = bit(self.wish(value)) & !lived_through;
        let is_worth_a_save = self.frequency > WORTH_A_SAVE_AT_A_CALL && self.ranges.values[value as usize].calls > 0.0;
        let costless = if is_worth_a_save { !0 } else { !self.unpaid() };
        let preferences = [
            wished,
            costless,
            !self.reserved,
            !lived_through,
            !self.unpaid(),
            !at_the_end,
            !self.registers.callee_saved,
        ];
        let register = lowest(narrow(free, preferences));
        if self.hints[web] == NO_REG && self.ranges.is_global(value) {
            self.set_hint(value, register);
        }
        register
    }

    /// How little would be lost by evicting what `register` holds. This is Belady's rule, weighed by the store.
    pub(super) fn expendability(&self, register: Reg) -> u64 {
        let value = self.holder(register);
        let at = self.at(value);
        if at.registers.count_ones() > 1 || at.next_use == NONE {
            return u64::MAX;
        }
        // The call would take the register anyway.
        let is_doomed = at.next_use > self.next_call && bit(register) & self.program.kept_by_calls == 0;
        let distance = u64::from(at.next_use.saturating_sub(self.inst)) + if is_doomed { u64::from(FAR) } else { 1 };
        distance * self.cheapness(value)
    }

    pub(super) fn cheapness(&self, value: Value) -> u64 {
        match self.at(value).is_stored || self.is_always_stored[self.webs.of(value) as usize] {
            _ if self.program.is_constant(value) => 4,
            true => 3,
            false => 2,
        }
    }

    pub(super) fn victim(&self, allowed: Mask) -> Option<Reg> {
        members(allowed & self.occupied).max_by_key(|&register| self.expendability(register))
    }

    /// A free register among `allowed`, and the value that was evicted for it. `None` if none is allowed.
    pub(super) fn acquire(&mut self, value: Value, allowed: Mask) -> Option<(Reg, Option<Value>)> {
        let allowed = allowed & self.class(value);
        match (self.free(allowed), allowed & self.occupied) {
            // A store would need the frame too.
            (0, taken) if allowed & self.shunned & !taken != 0 => Some((self.choose(value, allowed & !taken), None)),
            (0, 0) => (allowed != 0).then(|| (self.choose(value, allowed), None)),
            (0, _) => {
                let victim = self.victim(allowed)?;
                let evicted = self.holder(victim);
                self.evict(victim);
                Some((victim, Some(evicted)))
            }
            (free, _) => Some((self.choose(value, free), None)),
        }
    }

    /// Whether `value`, which is in its slot, is needed again soon enough to deserve one of `allowed`.
    pub(super) fn deserves_a_register(&self, value: Value, allowed: Mask) -> bool {
        let (next_use, allowed) = (self.at(value).next_use, allowed & self.class(value));
        let free = self.free(allowed);
        match next_use.checked_sub(self.inst).filter(|&distance| distance < FAR) {
            None => false,
            _ if next_use > self.next_call => free & bit(self.wish(value)) & self.program.kept_by_calls != 0,
            _ if free != 0 => true,
            // Reading it from memory now is free, and an eviction is not.
            Some(distance) => {
                self.victim(allowed).is_some_and(|victim| self.expendability(victim) > 12 * (u64::from(distance) + 4))
            }
        }
    }

    /// A free register among `allowed` for `value` to wait in, if that beats its slot.
    pub(super) fn refuge(&mut self, value: Value, allowed: Mask, is_call: bool) -> Option<Reg> {
        let (at, hint) = (*self.at(value), bit(self.hints[self.webs.of(value) as usize]));
        let allowed = allowed & self.class(value) & !self.shunned;
        if allowed & hint & !self.occupied != 0 {
            return Some(lowest(hint));
        }
        let is_worth_a_save = self.frequency > WORTH_A_SAVE_AT_A_CALL || (!is_call && self.frequency >= WORTH_A_SAVE);
        let free = allowed & !self.occupied & if is_worth_a_save { !0 } else { !self.unpaid() };
        let is_far = at.next_use.saturating_sub(self.inst) > FAR && self.cheapness(value) > 2;
        (free != 0 && !is_far && !self.program.is_constant(value)).then(|| self.choose(value, free))
    }
}
