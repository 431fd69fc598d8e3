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

use cranelift_codegen::ir::Block;

use crate::analysis::index::Kinds;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::{Spoils, rewrites};

rewrites! {
    MARK_COLD: Order = "mark-cold", "moved code that can only end in a trap out of line";
    PLACE_BLOCKS: Order = "place-blocks", "placed blocks and aligned loops by how often they run";
}

pub(crate) const PASS: Pass =
    Pass { name: "layout", word: "layout", scope: Scope::Function, needs: Kinds::ALL, run, rewrites: REWRITES };

fn run(cx: &mut Editor) {
    let func = cx.func();
    if func.layout.entry_block() == func.layout.last_block() {
        return;
    }
    // Cranelift finds those that trap at once by itself.
    let doomed: Vec<Block> =
        func.layout.blocks().filter(|&block| cx.is_cold(block) && !func.is_effectively_cold(block)).collect();
    if !doomed.is_empty() && cx.decide_for_function(MARK_COLD) {
        cx.maintain(Spoils::Order, |func| doomed.into_iter().for_each(|block| func.layout.set_cold(block)));
    }
    if cx.target.backend.is_some() && cx.decide_for_function(PLACE_BLOCKS) {
        cx.hints.places = true;
        cx.hint_frequencies();
    }
}
