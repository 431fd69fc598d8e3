//! Spares some of Wasmtime's explicit bounds checks, which a memory has if it is memory64 or lacks a 4 GiB reservation.

mod check;
mod neighbours;
mod passed;

use cranelift_codegen::ir::Opcode;

use crate::analysis::index::Kinds;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    SHARE_CHECK: ControlFlow = "share-bounds-check", "let an earlier bounds check serve for this access too";
    PASSED_CHECK: ControlFlow = "passed-bounds-check", "dropped the bounds check of an index that has passed one as strict";
    SMALL_INDEX: ControlFlow = "small-index", "dropped the bounds check of an index too small to leave the memory's first size";
}

const COMPARISONS: Kinds = Kinds::words(&[Opcode::Icmp]);

/// The instructions of a check.
const CHECK: f64 = 3.0;

pub(crate) const NEIGHBOURS: Pass = Pass {
    name: "neighbouring-checks",
    word: "memory",
    scope: Scope::UsedFunction,
    needs: COMPARISONS,
    run: neighbours::run,
    rewrites: REWRITES,
};

pub(crate) const PASSED: Pass = Pass { name: "passed-checks", run: passed::run, rewrites: &[], ..NEIGHBOURS };

fn may_have_checks(cx: &Editor) -> bool {
    let may_check = cx.runtime.sandbox.is_some_and(|sandbox| !sandbox.guards_memories || !cx.options.memory32);
    may_check && cx.runtime.memory_fields.is_some() && cx.func().dfg.values_labels.is_none()
}
