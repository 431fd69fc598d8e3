//! A block's effects in order, and the moves that may be made among them.

use std::ops::Range;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Endianness, Function, Inst, MemFlags, MemFlagsData, Opcode, Value};

use crate::analysis::effects::{Access, Effect};
use crate::analysis::pattern;
use crate::report::Refusal;

/// Caps how many effects apart the members of a group may be, keeping the pass linear in the block.
pub(super) const WINDOW: usize = 64;

/// How many effects back a store may be and still not have reached the cache.
const RECENT: usize = 32;

/// Caps the constant additions that are taken off a pointer.
const MAX_PEELED: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub inst: Inst,
    /// `Pure` once the instruction has been merged away.
    pub effect: Effect,
}

#[derive(Default)]
pub(super) struct Sequence {
    pub entries: Vec<Entry>,
    // Entries of other blocks go stale, so each lookup checks what it finds.
    positions: SecondaryMap<Inst, u32>,
}

impl Sequence {
    pub(super) fn build(&mut self, func: &Function, block: Block) {
        self.entries.clear();
        for inst in func.layout.block_insts(block) {
            let effect = Effect::of(func, inst);
            if !matches!(effect, Effect::Pure) {
                self.positions[inst] = self.entries.len() as u32;
                self.entries.push(Entry { inst, effect });
            }
        }
    }

    pub(super) fn position(&self, inst: Inst) -> Option<usize> {
        Some(self.positions[inst] as usize)
            .filter(|&position| self.entries.get(position).is_some_and(|entry| entry.inst == inst))
    }

    /// `None` for what is not a little-endian load.
    pub(super) fn load(&self, position: usize) -> Option<&Access> {
        if let Effect::Load(access) = &self.entries[position].effect {
            Some(access).filter(|access| is_little(access))
        } else {
            None
        }
    }

    pub(super) fn store(&self, position: usize) -> Option<&Access> {
        if let Effect::Store(access) = &self.entries[position].effect {
            Some(access).filter(|access| is_little(access))
        } else {
            None
        }
    }

    pub(super) fn set(&mut self, func: &Function, position: usize, inst: Inst) {
        self.positions[inst] = position as u32;
        self.entries[position] = Entry { inst, effect: Effect::of(func, inst) };
    }

    pub(super) fn clear(&mut self, position: usize) {
        self.entries[position].effect = Effect::Pure;
    }

    /// Runs of at most `WINDOW` entries with no call or other barrier among them.
    pub(super) fn windows(&self) -> Vec<Range<usize>> {
        let (mut windows, mut start) = (Vec::new(), 0);
        for (position, entry) in self.entries.iter().enumerate() {
            let is_barrier = matches!(entry.effect, Effect::Barrier);
            if is_barrier || position - start == WINDOW {
                windows.extend((position > start + 1).then_some(start..position));
                start = position + usize::from(is_barrier);
            }
        }
        windows
    }

    /// Checks that the loads at `members`, which are in order, may all move up to the first of them.
    pub(super) fn check_hoist(&self, members: &[usize]) -> Result<(), Refusal> {
        let (first, last) = (members[0], members[members.len() - 1]);
        if last - first > WINDOW {
            return Err(Refusal::TooFar);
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
    pub(super) fn check_sink(&self, members: &[usize], can_trap: impl Fn(usize) -> bool) -> Result<(), Refusal> {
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
    pub(super) fn follows_a_call(&self, func: &Function, position: usize) -> bool {
        self.entries[position.saturating_sub(RECENT)..position]
            .iter()
            .any(|entry| func.dfg.insts[entry.inst].opcode().is_call())
    }

    /// Refuses a load of `bytes`, on the base of the access at `position`, that would wait for a narrower store just
    /// before it: a core forwards only from one store that holds every byte.
    pub(super) fn check_forwarding(&self, position: usize, bytes: Range<i64>) -> Result<(), Refusal> {
        let base = self.load(position).map(|load| load.address.base);
        let recent = (position.saturating_sub(RECENT)..position).rev().filter_map(|earlier| self.store(earlier));
        let mut overlapping = recent.filter(|store| {
            Some(store.address.base) == base && store.address.offset < bytes.end && bytes.start < store.end()
        });
        match overlapping.next() {
            Some(store) if store.address.offset > bytes.start || store.end() < bytes.end => Err(Refusal::WouldStall),
            _ => Ok(()),
        }
    }
}

fn is_little(access: &Access) -> bool {
    access.flags.explicit_endianness() != Some(Endianness::Big)
}

/// An access's flags without `aligned`, which says nothing of a wider access.
fn widened(flags: MemFlagsData) -> MemFlagsData {
    let mut wide = MemFlagsData::new().with_trap_code(flags.trap_code()).with_alias_region(flags.alias_region());
    wide.set_endianness(Endianness::Little);
    if flags.readonly() {
        wide.set_readonly();
    }
    if flags.can_move() {
        wide.set_can_move();
    }
    wide
}

/// Where a merged access goes, spelt with the pointer of the member whose place it takes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub flags: MemFlagsData,
    pub pointer: Value,
    pub offset: i32,
}

impl Place {
    /// `start` is an offset from the members' common base.
    pub(super) fn new(
        func: &Function,
        inst: Inst,
        own: &Access,
        members: &[&Access],
        start: i64,
    ) -> Result<Self, Refusal> {
        let flags = widened(own.flags);
        if members.iter().any(|member| widened(member.flags) != flags) {
            return Err(Refusal::UnlikeFlags);
        }
        // Cranelift numbers a function's flags in 16 bits, and panics when they run out.
        let has_room = !func.dfg.mem_flags.is_valid(MemFlags::from_u32(u32::from(u16::MAX) - 16));
        let (pointer, offset) = peel(func, inst);
        // A pair's second half is 8 bytes on, which Cranelift has been known to add without a check.
        let offset =
            i32::try_from(offset + (start - own.address.offset)).ok().filter(|offset| offset.checked_add(16).is_some());
        match offset {
            Some(offset) if has_room => Ok(Self { flags, pointer, offset }),
            _ => Err(Refusal::OutOfRange),
        }
    }
}

/// A load's or a store's pointer without the small constants that were added to it, and the offset from there.
pub(super) fn peel(func: &Function, inst: Inst) -> (Value, i64) {
    let dfg = &func.dfg;
    let pointer = dfg.resolve_aliases(*dfg.inst_args(inst).last().expect("an access has a pointer"));
    let written = (pointer, i64::from(dfg.insts[inst].load_store_offset().expect("an access has an offset")));
    let inner = |&(pointer, offset): &(Value, i64)| {
        let [a, b] = pattern::operands(dfg, pointer, Opcode::Iadd)?;
        let small = |value| i32::try_from(pattern::signed(dfg, value)?).ok().map(i64::from);
        small(b).map(|constant| (a, offset + constant)).or_else(|| Some((b, offset + small(a)?)))
    };
    std::iter::successors(Some(written), inner).take(MAX_PEELED + 1).last().unwrap_or(written)
}
