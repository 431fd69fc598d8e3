//! Merges neighbouring loads and stores, after LLVM's `SILoadStoreOptimizer` and its load and store combines.
//!
//! ```text
//! v1 = uload8.i32 p
//! v2 = uload8.i32 p+1
//! v3 = ishl v2, 8
//! v4 = bor v1, v3        v4 = uload16.i32 p
//! ```
//!
//! Later loads move up to the first of their group, and earlier stores move down to the last of theirs.
//!
//! Safe because: a merged access touches exactly the bytes that its members did, every move is put to
//! `Effect::hazard`, and `traps` shows that a trap leaves the same memory behind.
//! Pays when: the accesses and the shifts that die cost more than splitting and joining the wide value does.

mod anchors;
mod data;
mod load_pairs;
mod loads;
pub(crate) mod repeats;
pub(crate) mod split_loads;
mod stores;

use cranelift_codegen::ir::{Block, Opcode};

use crate::analysis::index::Kinds;
use crate::analysis::sequence::Sequence;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    MERGE_LOADS: Values = "merge-loads", "loaded a value whole in place of piece by piece";
    MERGE_LANE_LOADS: Values = "merge-lane-loads", "loaded a vector whole in place of lane by lane";
    BYTE_SWAP: Values = "byte-swap", "shifts, masks and rotates that reverse a value's bytes are one instruction";
    MERGE_CONSTANTS: Values = "merge-constants", "stored neighbouring constants together";
    MERGE_PIECES: Values = "merge-pieces", "stored a value whole in place of piece by piece";
    MERGE_COPY: Values = "merge-copy", "copied neighbouring bytes with one load and one store";
    PAIR_LOADS: Values = "pair-loads", "made two loads one `ldp`";
    PAIR_STORES: Values = "pair-stores", "made two stores one `stp`";
    SHARE_ANCHOR: Values = "share-anchor", "gave accesses with large offsets one address to share";
}

const ACCESSES: Kinds = {
    use Opcode::*;
    Kinds::any(&[Load, Uload8, Sload8, Uload16, Sload16, Uload32, Sload32, Store, Istore8, Istore16, Istore32])
        .or(Kinds::vectors(&[Uload8x8, Sload8x8, Uload16x4, Sload16x4, Uload32x2, Sload32x2]))
};

/// A byte swap has one of these.
const MOVES_BYTES: Kinds = Kinds::any(&[Opcode::Rotl, Opcode::Rotr, Opcode::Ushr]);

pub(crate) const MERGE: Pass = Pass {
    name: "merge-accesses",
    word: "memory",
    scope: Scope::HotBlocks,
    needs: ACCESSES.or(loads::JOINS),
    run: merge,
    rewrites: REWRITES,
};

/// The rewrites for aarch64's addressing. They come last, since they only pay where accesses finally stand.
pub(crate) const PAIR_AND_ANCHOR: Pass = Pass {
    name: "pair-and-anchor",
    word: "memory",
    scope: Scope::HotBlocks,
    needs: ACCESSES,
    run: pair_and_anchor,
    rewrites: REWRITES,
};

fn merge(cx: &mut Editor) {
    let has_stores = |cx: &Editor, block: Block| cx.index.blocks[block].stores > 1 && cx.offers(block, &ACCESSES);
    let may_join = |block| cx.offers(block, &loads::JOINS) && cx.offers(block, &ACCESSES.or(MOVES_BYTES));
    if !cx.flow.domtree.cfg_postorder().iter().any(|&block| may_join(block) || has_stores(cx, block)) {
        return;
    }
    let (flow, mut known, mut sequence) = (cx.flow.clone(), cx.known(), Sequence::default());
    for &block in flow.domtree.cfg_postorder() {
        let roots = if cx.offers(block, &loads::JOINS) { loads::roots(cx.func(), &known, block) } else { Vec::new() };
        if !roots.is_empty() || has_stores(cx, block) {
            sequence.build(cx.func(), block);
            loads::combine(cx, &mut known, &mut sequence, roots);
            stores::merge(cx, &mut known, &mut sequence);
        }
    }
}

fn pair_and_anchor(cx: &mut Editor) {
    if !cx.target.machine.has_access_pairs {
        return;
    }
    let mut sequence = Sequence::default();
    for block in cx.func().layout.blocks().filter(|&block| cx.offers(block, &ACCESSES)).collect::<Vec<Block>>() {
        sequence.build(cx.func(), block);
        // The backend tier pairs every kind of register, once it knows what lowering has made of them.
        if cx.target.backend.is_none() {
            load_pairs::pair(cx, &mut sequence);
        }
        anchors::anchor(cx, &sequence);
    }
}
