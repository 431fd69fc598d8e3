//! Keeps the likely path straight, and cold code out of it.
//!
//! ```text
//! block0: brif v0, block1, block2         block0: brif v0, block1, block2
//! block1: call fn0()                      block1 cold: call fn0()
//!         jump block3                             jump block3
//! block3: trap user1                      block3 cold: trap user1
//! ```
//!
//! Any Cranelift emits cold blocks last. One with the backend tier is also given every block's frequency, by which
//! `outrigger_backend::layout` chains blocks and aligns loops once registers are allocated.
//!
//! Safe because: no instruction and no edge changes.
//! Pays when: the estimates are right about which way branches go.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Block;

use crate::analysis::index::Kinds;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::{Spoils, rewrites};

rewrites! {
    MARK_COLD: Order = "mark-cold", "moved code out of line that can only end in a trap, or that a short loop skips";
    PLACE_BLOCKS: Order = "place-blocks", "placed blocks and aligned loops by how often they run";
}

pub(crate) const PASS: Pass =
    Pass { name: "layout", word: "layout", scope: Scope::Function, needs: Kinds::ALL, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    let func = cx.func();
    if func.layout.entry_block() == func.layout.last_block() {
        return;
    }
    // The backend tier places them by their frequencies.
    let mut detours = if cx.target.backend.is_none() { cx.detours.clone() } else { EntitySet::new() };
    for &block in cx.flow.domtree.cfg_rpo() {
        if cx.flow.domtree.idom(block).is_some_and(|above| detours.contains(above)) {
            detours.insert(block);
        }
    }
    // Cranelift finds those that trap at once by itself.
    let goes_last = |&block: &Block| (cx.is_cold(block) || detours.contains(block)) && !func.is_effectively_cold(block);
    let last: Vec<Block> = func.layout.blocks().filter(goes_last).collect();
    if !last.is_empty() && cx.decide_for_function(MARK_COLD) {
        cx.maintain(Spoils::Order, |func| last.into_iter().for_each(|block| func.layout.set_cold(block)));
    }
    if cx.target.backend.is_some() && cx.decide_for_function(PLACE_BLOCKS) {
        cx.hints.places = true;
        cx.hint_frequencies();
    }
}
