//! A block's effects in order, and the moves that may be made among them.

use std::ops::Range;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Endianness, Function, Inst};

use crate::effects::{Access, Effect};
use crate::refusal::Refusal;
use crate::refusal::{TOO_FAR, WOULD_STALL};

/// Caps how many effects apart the members of a group may be, keeping the pass linear in the block.
pub const WINDOW: usize = 64;

/// How many effects back a store may be and still not have reached the cache.
const RECENT: usize = 32;

#[derive(Clone, Copy)]
pub struct Entry {
    pub inst: Inst,
    /// `Pure` once the instruction has been merged away.
    pub effect: Effect,
}

#[derive(Default)]
pub struct Sequence {
    pub entries: Vec<Entry>,
    // Entries of other blocks go stale, so each lookup checks what it finds.
    positions: SecondaryMap<Inst, u32>,
}

impl Sequence {
    pub fn build(&mut self, func: &Function, block: Block) {
        self.entries.clear();
        for inst in func.layout.block_insts(block) {
            let effect = Effect::of(func, inst);
            if !matches!(effect, Effect::Pure) {
                self.positions[inst] = self.entries.len() as u32;
                self.entries.push(Entry { inst, effect });
            }
        }
    }

    pub fn position(&self, inst: Inst) -> Option<usize> {
        Some(self.positions[inst] as usize)
            .filter(|&position| self.entries.get(position).is_some_and(|entry| entry.inst == inst))
    }

    /// `None` for what is not a little-endian load.
    pub fn load(&self, position: usize) -> Option<&Access> {
        if let Effect::Load(access) = &self.entries[position].effect {
            Some(access).filter(|access| is_little(access))
        } else {
            None
        }
    }

    pub fn store(&self, position: usize) -> Option<&Access> {
        if let Effect::Store(access) = &self.entries[position].effect {
            Some(access).filter(|access| is_little(access))
        } else {
            None
        }
    }

    pub fn set(&mut self, func: &Function, position: usize, inst: Inst) {
        self.positions[inst] = position as u32;
        self.entries[position] = Entry { inst, effect: Effect::of(func, inst) };
    }

    pub fn clear(&mut self, position: usize) {
        self.entries[position].effect = Effect::Pure;
    }

    /// Makes the access at `kept` cover its neighbour at `gone` as well.
    pub fn merge(&mut self, [kept, gone]: [usize; 2]) {
        let (Effect::Load(other) | Effect::Store(other)) = self.entries[gone].effect else { return };
        if let Effect::Load(access) | Effect::Store(access) = &mut self.entries[kept].effect {
            access.extend(&other);
        }
        self.clear(gone);
    }

    /// Runs of at most `WINDOW` entries with no call or other barrier among them.
    pub fn windows(&self) -> Vec<Range<usize>> {
        let (mut windows, mut start) = (Vec::new(), 0);
        for (position, entry) in self.entries.iter().enumerate() {
            let is_barrier = matches!(entry.effect, Effect::Barrier);
            if is_barrier || position - start == WINDOW {
                if position > start + 1 {
                    windows.push(start..position);
                }
                start = position + usize::from(is_barrier);
            }
        }
        windows
    }

    /// Checks that the loads at `members`, which are in order, may all move up to the first of them.
    pub fn check_hoist(&self, members: &[usize]) -> Result<(), Refusal> {
        let (first, last) = (members[0], members[members.len() - 1]);
        if last - first > WINDOW {
            return Err(TOO_FAR);
        }
        for passed in (first..last).filter(|position| !members.contains(position)) {
            let mut movers = members.iter().filter(|&&member| member > passed);
            movers.try_for_each(|&member| {
                self.entries[passed].effect.hazard(&self.entries[member].effect).map_or(Ok(()), Err)
            })?;
        }
        Ok(())
    }

    /// Checks that the stores at `members`, which are in order, may all move down to the last of them.
    /// `can_trap` says which of them still can.
    pub fn check_sink(&self, members: &[usize], can_trap: impl Fn(usize) -> bool) -> Result<(), Refusal> {
        for &member in members {
            let mut access = *self.store(member).expect("a member is a store");
            access.trap = access.trap.filter(|_| can_trap(member));
            let mut passed = (member..members[members.len() - 1]).filter(|position| !members.contains(position));
            passed.try_for_each(|position| {
                Effect::Store(access).hazard(&self.entries[position].effect).map_or(Ok(()), Err)
            })?;
        }
        Ok(())
    }

    /// Whether a call comes shortly before `position`.
    pub fn follows_a_call(&self, func: &Function, position: usize) -> bool {
        self.entries[position.saturating_sub(RECENT)..position]
            .iter()
            .any(|entry| func.dfg.insts[entry.inst].opcode().is_call())
    }

    /// Refuses a load of `bytes`, on the base of the access at `position`, that would wait for a narrower store just
    /// before it: a core forwards only from one store that holds every byte.
    pub fn check_forwarding(&self, position: usize, bytes: Range<i64>) -> Result<(), Refusal> {
        let base = self.load(position).map(|load| load.address.base);
        let recent = (position.saturating_sub(RECENT)..position).rev().filter_map(|earlier| self.store(earlier));
        let mut overlapping = recent.filter(|store| {
            Some(store.address.base) == base && store.address.offset < bytes.end && bytes.start < store.end()
        });
        match overlapping.next() {
            Some(store) if store.address.offset > bytes.start || store.end() < bytes.end => Err(WOULD_STALL),
            _ => Ok(()),
        }
    }
}

fn is_little(access: &Access) -> bool {
    access.flags.explicit_endianness() != Some(Endianness::Big)
}
