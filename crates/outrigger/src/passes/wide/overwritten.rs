//! Drops a store whose bytes are written again before anything can read them or trap, as when two products return
//! through the same memory.
//!
//! Safe because: the store could move down to the later one, which faults exactly when it would have.

use super::DROP_STORE;
use crate::analysis::effects::Effect;
use crate::analysis::sequence::Sequence;
use crate::analysis::traps::can_trap;
use crate::edit::Editor;
use outrigger_ir::refusal::PARTIAL_STORE;

/// Caps how many effects later the second store may be.
const REACH: usize = 8;

pub(super) fn run(cx: &mut Editor, sequence: &mut Sequence) {
    let rules = cx.store_rules();
    // From the last, since a store may be what shows that those after it cannot trap.
    for position in (0..sequence.entries.len()).rev() {
        let Some(&store) = sequence.store(position) else { continue };
        let covers = |&later: &usize| {
            sequence.store(later).is_some_and(|other| {
                (other.address, other.bytes, other.flags) == (store.address, store.bytes, store.flags)
            })
        };
        let Some(later) = (position + 1..sequence.entries.len()).take(REACH).find(covers) else { continue };
        let proven = |position: usize| match sequence.entries[position].effect {
            Effect::Store(mut access) => {
                access.trap = access.trap.filter(|_| can_trap(rules, sequence, position));
                Effect::Store(access)
            }
            effect => effect,
        };
        let moved = proven(position);
        // Were either to tear, a trap would leave other bytes behind.
        let is_split = [position, later].iter().any(|&one| sequence.store(one).is_some_and(|one| one.is_split));
        let may_tear = (rules.may_tear || is_split) && matches!(moved, Effect::Store(access) if access.trap.is_some());
        let inst = sequence.entries[position].inst;
        match (position + 1..later).find_map(|passed| moved.hazard(&proven(passed))) {
            Some(refusal) => cx.refuse(inst, refusal),
            None if may_tear => cx.refuse(inst, PARTIAL_STORE),
            None => {
                cx.rewrite(inst, DROP_STORE, cx.target.cpu.issue_slot(), |func| {
                    func.layout.remove_inst(inst);
                    sequence.clear(position);
                });
            }
        }
    }
}
