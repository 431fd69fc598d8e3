//! Whether one wide store leaves the same memory behind after a trap as the stores that it replaces.
//!
//! Of separate stores, those before the one that faults have landed. A wide store writes nothing on x64, and on Arm
//! it may write any of its bytes that are in bounds. So the merge is exact only if no store faults, or if the first
//! one does whenever any does.

use std::ops::Range;

use cranelift_codegen::ir::TrapCode;

use super::sequence::{Sequence, WINDOW};
use crate::effects::{Access, Effect};
use crate::refusal::PARTIAL_STORE;
use crate::refusal::Refusal;

/// No target protects memory in smaller pieces, so what lies between two writable bytes this close is writable.
const PAGE: i64 = 4096;

/// What the SPEC promises or waives, and what the target does.
#[derive(Clone, Copy)]
pub struct StoreRules {
    pub linear_memory: bool,
    pub relaxed_traps: bool,
    /// Whether a store that faults may have written some of its bytes.
    pub may_tear: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traps {
    /// The stores are `notrap`, or earlier accesses have shown their bytes to be writable.
    Never,
    /// The wide store traps exactly when the first would have.
    AsTheFirst,
    /// The same on Arm, where the first store stays so that the wide one never faults and cannot tear.
    FirstStays,
    /// `relaxed-traps` waives the question.
    Relaxed,
}

impl Traps {
    /// For the stores at `members`, which are in order and cover `bytes`.
    pub fn of(rules: StoreRules, sequence: &Sequence, members: &[usize], bytes: Range<i64>) -> Result<Self, Refusal> {
        let first = sequence.store(members[0]).expect("a member is a store");
        if first.trap.is_none() || is_writable(rules, sequence, members[0], first, &bytes) {
            Ok(Self::Never)
        } else if rules.relaxed_traps {
            Ok(Self::Relaxed)
        } else if !is_writable(rules, sequence, members[0] + 1, first, &bytes) {
            Err(PARTIAL_STORE)
        } else if !rules.may_tear {
            Ok(Self::AsTheFirst)
        } else {
            Ok(Self::FirstStays)
        }
    }

    /// Whether the first store, or one of the others, can still trap as it moves.
    pub fn remain(self, is_first: bool) -> bool {
        self == Self::Relaxed || (self == Self::AsTheFirst && is_first)
    }
}

/// Whether the store at `position` can still fault, after the accesses before it have not.
pub fn can_trap(rules: StoreRules, sequence: &Sequence, position: usize) -> bool {
    let is_safe = |store: &Access| {
        store.trap.is_none() || is_writable(rules, sequence, position, store, &(store.address.offset..store.end()))
    };
    !sequence.store(position).is_some_and(is_safe)
}

/// Whether the accesses before `position`, by not trapping, show that `bytes` on `store`'s base can be written.
fn is_writable(rules: StoreRules, sequence: &Sequence, position: usize, store: &Access, bytes: &Range<i64>) -> bool {
    // A linear memory is writable from its start to its end, and is never addressed below its start.
    let is_linear =
        |access: &Access| rules.linear_memory && access.flags.trap_code() == Some(TrapCode::HEAP_OUT_OF_BOUNDS);
    let (mut below, mut above) = (None, None);
    for entry in sequence.entries[position.saturating_sub(WINDOW)..position].iter().rev() {
        let witness = match &entry.effect {
            // A call may unmap or move the memory.
            Effect::Barrier => break,
            Effect::Store(access) => access,
            Effect::Load(access) if is_linear(access) && is_linear(store) => access,
            _ => continue,
        };
        if witness.address.base != store.address.base {
            continue;
        }
        if witness.end() >= bytes.end {
            if is_linear(witness) && is_linear(store) {
                return true;
            }
            above = Some(witness.address.offset.max(bytes.end - 1).min(above.unwrap_or(i64::MAX)));
        }
        if witness.address.offset <= bytes.start {
            below = below.max(Some((witness.end() - 1).min(bytes.start)));
        }
    }
    below.zip(above).is_some_and(|(below, above)| above - below < PAGE)
}
