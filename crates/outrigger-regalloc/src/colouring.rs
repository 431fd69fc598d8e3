//! Gives each web that crosses a block's boundary a register to prefer, by priority, so that the blocks agree on where
//! it is. Interference is judged only at boundaries, and the scan may overrule any of it.

use crate::program::{NONE, Program, Value};
use crate::ranges::Ranges;
use crate::registers::{Mask, NO_REG, Reg, Registers, bit, lowest, narrow};
use crate::table::Table;
use crate::webs::{Web, Webs};

/// The first use of a callee-saved register costs a save and a restore. Each counts as half a spill, since aarch64 does them
/// in pairs, and no result waits for them.
const SAVE_COST: f32 = 1.0;

pub(crate) struct Colours {
    /// By web.
    pub preferred: Table<Reg>,
    /// By boundary, the registers that the webs live there prefer.
    pub claimed: Table<Mask>,
    /// The callee-saved registers that some web prefers.
    pub paid: Mask,
}

struct Candidate {
    web: Web,
    members: std::ops::Range<usize>,
    weight: f32,
    /// The stores and reloads that a callee-saved register would spare it.
    benefit: f32,
}

impl Colours {
    pub(crate) fn choose(registers: &Registers, program: &Program, ranges: &Ranges, webs: &Webs) -> Self {
        let globals = (0..program.values.len() as Value).filter(|&value| ranges.is_global(value));
        let mut members: Table<(Web, Value)> = globals.map(|value| (webs.of(value), value)).collect();
        members.sort_unstable();
        let (mut candidates, mut start) = (Table::default(), 0);
        for group in members.chunk_by(|a, b| a.0 == b.0) {
            let weight: f32 = group.iter().map(|&(_, value)| program.facts(value).weight).sum();
            let calls: f32 = group.iter().map(|&(_, value)| ranges.values[value as usize].calls).sum();
            let benefit =
                if program.is_constant(group[0].0) { 0.5 * weight.min(calls) } else { weight.min(2.0 * calls) };
            candidates.push(Candidate { web: group[0].0, members: start..start + group.len(), weight, benefit });
            start += group.len();
        }
        let fixed_in = |block: &crate::program::BlockFacts| {
            let events = program.events[block.events.start as usize..block.events.end as usize].iter();
            events.filter(|event| !event.is_call).fold(0, |mask, event| mask | event.written | event.wanted)
        };
        let hazards: Table<Mask> = program.blocks.iter().map(fixed_in).collect();
        let paid = registers.callee_saved & registers.class(false) & program.clobbered;
        let mut this = Self {
            preferred: Table::filled(NO_REG, program.values.len()),
            claimed: Table::filled(0, 2 * hazards.len()),
            paid,
        };
        let homes = program.values.iter().fold(0, |mask, facts| mask | bit(facts.home));
        // The registers that calls keep go first to those that calls would cost the most.
        for crosses_calls in [true, false] {
            let key = |candidate: &Candidate| if crosses_calls { candidate.benefit } else { candidate.weight };
            candidates.sort_unstable_by_key(|candidate| (!key(candidate).to_bits(), candidate.web));
            for candidate in candidates.iter().take_while(|&candidate| !crosses_calls || candidate.benefit > 0.0) {
                if this.preferred[candidate.web as usize] != NO_REG {
                    continue;
                }
                let values = || members[candidate.members.clone()].iter().map(|&(_, value)| value);
                let boundaries = || {
                    let segments = values().flat_map(|value| ranges.segments(value));
                    segments.map(|segment| segment.first_boundary as usize..segment.last_boundary as usize + 1)
                };
                let (mut taken, mut disturbed) = (0, 0);
                for range in boundaries() {
                    taken |= this.claimed[range.clone()].iter().fold(0, |all, mask| all | mask);
                    disturbed |= hazards[range.start / 2..range.end.div_ceil(2)].iter().fold(0, |all, mask| all | mask);
                }
                let unpaid = registers.callee_saved & !this.paid;
                let mut free = registers.class(program.facts(candidate.web).is_float) & !taken;
                free &= if key(candidate) > SAVE_COST { !0 } else { !unpaid };
                let home = values().fold(0, |mask, value| mask | bit(program.facts(value).home));
                free &= if crosses_calls { program.kept_by_calls & !homes | home } else { !0 };
                if free == 0 {
                    continue;
                }
                let [partner, fixed] = this.affinities(program, ranges, webs, values()).map(bit);
                let choices =
                    narrow(free, [home, !homes, !unpaid, partner, !registers.callee_saved, fixed, !disturbed]);
                // Arguments and the scan's own temporaries take the lowest.
                let register = if crosses_calls { lowest(choices) } else { choices.ilog2() as Reg };
                for range in boundaries() {
                    for mask in this.claimed[range].iter_mut() {
                        *mask |= bit(register);
                    }
                }
                this.preferred[candidate.web as usize] = register;
                this.paid |= bit(register) & registers.callee_saved;
            }
        }
        this
    }

    /// The register of the web that these values are most often copied to or from, and the fixed register that they are
    /// most often wanted in.
    fn affinities(
        &self,
        program: &Program,
        ranges: &Ranges,
        webs: &Webs,
        values: impl Iterator<Item = Value>,
    ) -> [Reg; 2] {
        let (mut partner, mut fixed) = ((NO_REG, 0.0), (NO_REG, 0.0));
        for value in values {
            let heir = ranges.values[value as usize].heir;
            let inherits = (heir, program.blocks[program.facts(heir).block as usize].frequency);
            for (other, frequency) in
                [webs.partners[value as usize], inherits].into_iter().filter(|other| other.0 != NONE)
            {
                let register = self.preferred[webs.of(other) as usize];
                if register != NO_REG && frequency > partner.1 {
                    partner = (register, frequency);
                }
            }
            if program.facts(heir).fixed.1 > fixed.1 {
                fixed = program.facts(heir).fixed;
            }
        }
        [partner.0, fixed.0]
    }
}
