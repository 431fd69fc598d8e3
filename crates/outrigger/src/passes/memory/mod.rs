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
mod load_group;
mod load_pairs;
mod loads;
mod place;
mod stores;

use cranelift_codegen::ir::{Block, Function};

pub(crate) use self::load_group::LoadGroup;
use crate::analysis::sequence::Sequence;
use crate::edit::Known;
use crate::pipeline::Cx;

pub(crate) fn merge(func: &mut Function, cx: &mut Cx) {
    let mut known = Known::compute(func, cx.domtree);
    let mut sequence = Sequence::default();
    for &block in cx.domtree.cfg_postorder() {
        sequence.build(func, block);
        loads::combine(func, cx, &mut known, &mut sequence, block);
        stores::merge(func, cx, &mut known, &mut sequence);
    }
}

/// The rewrites for aarch64's addressing. They come last, since they only pay where accesses finally stand.
pub(crate) fn pair_and_anchor(func: &mut Function, cx: &mut Cx) {
    if cx.target.is_x64() {
        return;
    }
    let mut sequence = Sequence::default();
    for block in func.layout.blocks().collect::<Vec<Block>>() {
        sequence.build(func, block);
        // The backend tier pairs every kind of register, once it knows what lowering has made of them.
        if cx.target.backend.is_none() {
            load_pairs::pair(func, cx, &mut sequence);
        }
        anchors::anchor(func, cx, &sequence);
    }
}
