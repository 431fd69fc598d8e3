//! Pairs the like 128-bit operations of a loop, so that the backend tier does each two in one AVX2 instruction.
//!
//! ```text
//! s0 = s0 + load(p)                    s0:s1 = s0:s1 + load256(p)
//! s1 = s1 + load(p + 16)
//! ```
//!
//! It serves our own vector loops and those that were written with SIMD. `pairing` chooses the pairs, and `schedule` makes
//! neighbours of each two. The function means the same with the hint as without it.
//!
//! Safe because: no operation changes, and no effect passes one that it depends on. A wide load faults if either half
//! would, with the same code. Stores that may fault stay apart.
//! Pays when: the pairs save more than packing and splitting the other values costs, even in a loop of few turns.

mod pairing;
mod schedule;
mod sums;

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, Inst, Opcode};
use outrigger_backend::matcher::Matcher;
use outrigger_backend::wide_loops::WideLoop;

use self::pairing::{Body, Pairing};
use crate::analysis::effects::{Effect, is_removable};
use crate::analysis::index::Kinds;
use crate::analysis::loop_path::{CALL_IN_LOOP, LARGE_LOOP};
use crate::analysis::loops::{InnerLoop, MAX_PAIRED_LENGTH};
use crate::edit::control_flow::{edge_to, split_edge};
use crate::edit::{Editor, Pass, Scope};
use crate::model::refusals::{DEBUGGED, NO_GAIN};
use crate::model::rules::{Refusal, rewrites};

rewrites! {
    PAIR_VECTORS: ControlFlow = "pair-vectors", "did two like vector operations of a loop at a time, in 256 bits";
    HALVE_SUM: Values = "halve-sum", "regrouped a sum of vectors as two like halves, which can be paired";
}

pub(crate) const PASS: Pass = Pass {
    name: "revectorise",
    word: "revectorise",
    scope: Scope::UsedFunction,
    needs: Kinds::VECTORS,
    run,
    rewrites: REWRITES,
};

const SUMS: Kinds = Kinds::vectors(&[Opcode::Iadd]);

/// The pairs must save this share of a turn, since wide instructions have fewer ports on some cores.
const MIN_SAVED_SHARE: f64 = 0.12;

/// A loop that is not ours must have repaid its packing and splitting after this many turns.
const REPAYING_TURNS: f64 = 2.0;

fn run(cx: &mut Editor) {
    if !cx.target.has_wide_vectors() {
        return;
    }
    halve_sums(cx);
    let has_vectors = |block| cx.index.blocks[block].kinds.meets(&Kinds::VECTORS);
    let (loops, mut plans) = (cx.inner_loops(), Vec::new());
    for inner in loops.iter().filter(|inner| inner.blocks.len() == 1 && has_vectors(inner.header)) {
        match plan(cx, inner) {
            Ok(Some((pairing, order, saved))) => {
                let gain = saved * cx.target.cpu.issue_slot();
                plans.extend(
                    cx.accept(inner.latches[0], PAIR_VECTORS, gain).map(|token| (token, inner, pairing, order)),
                );
            }
            Ok(None) => {}
            Err(refusal) => cx.refuse(inner.latches[0], refusal),
        }
    }
    // One loop's exit may be the next one's entry, so all the exits are split first.
    let (mut split, mut exits) = (Vec::new(), HashMap::new());
    for (token, inner, mut pairing, order) in plans {
        let (latch, joining) = (inner.latches[0], joining_block(cx, inner));
        if let Some(block) = joining {
            pairing.add_joins(cx.func(), block);
        }
        let leave = cx.apply(token, |func| {
            schedule::apply(func, &pairing, &order);
            match joining {
                Some(block) => func.layout.last_inst(block).expect("it ends in a jump"),
                None => split_edge(func, latch, 1 - edge_to(func, latch, inner.header)),
            }
        });
        exits.insert(latch, leave);
        split.push((inner, pairing, leave));
    }
    for (inner, Pairing { values, stores, .. }, leave) in split {
        let (body, branch) = (inner.header, exits.get(&inner.entry).copied().unwrap_or(inner.entry));
        let enter = cx.maintain(PAIR_VECTORS.spoils, |func| split_edge(func, branch, edge_to(func, branch, body)));
        let [entry, exit] = [enter, leave].map(|jump| cx.func().layout.inst_block(jump).expect("it is in a block"));
        cx.hints.wide_loops.push(WideLoop { entry, body, exit, values, stores });
    }
}

/// The block after a twinned loop that only joins its accumulators, and so can be its exit.
fn joining_block(cx: &Editor, inner: &InnerLoop) -> Option<Block> {
    let func = cx.func();
    let block = func.block_successors(inner.header).find(|&next| next != inner.header && cx.twinned.contains(next))?;
    let is_plain = |inst| func.dfg.insts[inst].opcode() == Opcode::Jump || is_removable(&func.dfg, inst);
    let is_its_own = cx.flow.cfg.pred_iter(block).count() == 1 && func.dfg.num_block_params(block) == 0;
    (is_its_own && func.layout.block_insts(block).all(is_plain)).then_some(block)
}

fn halve_sums(cx: &mut Editor) {
    let (func, loops, mut plans) = (cx.func(), cx.inner_loops(), Vec::new());
    for inner in loops.iter().filter(|inner| inner.blocks.len() == 1 && func.dfg.values_labels.is_none()) {
        // Our own vector loops have an accumulator for each half.
        let is_theirs = !cx.long_loops.contains(inner.header);
        if is_theirs && cx.offers(inner.header, &SUMS) && can_pair(cx, inner) == Ok(true) {
            let uses = cx.uses();
            let body = Body::new(func, inner, &uses, &cx.cannot_fault);
            plans.extend(sums::plan(&body, Matcher { func, uses: &uses }));
        }
    }
    let revision = cx.revision();
    for plan in plans {
        let gain = plan.pairs.len() as f64 * cx.target.cpu.issue_slot();
        cx.rewrite(plan.root, HALVE_SUM, gain, |func| plan.apply(func));
    }
    if cx.revision() != revision {
        cx.tidy();
    }
}

fn can_pair(cx: &Editor, inner: &InnerLoop) -> Result<bool, Refusal> {
    let (func, block) = (cx.func(), inner.header);
    let goes_there = |branch: Inst| {
        let from = func.layout.inst_block(branch).expect("it is in a block");
        func.block_successors(from).filter(|&target| target == block).count()
    };
    let has_one_exit = func.dfg.insts[inner.latches[0]].opcode() == Opcode::Brif && goes_there(inner.latches[0]) == 1;
    if !has_one_exit || goes_there(inner.entry) != 1 || (cx.is_priced() && cx.is_cold(block)) {
        return Ok(false);
    }
    let is_barrier = |inst| inst != inner.latches[0] && matches!(Effect::of(func, inst), Effect::Barrier);
    if func.dfg.values_labels.is_some() {
        return Err(DEBUGGED);
    } else if cx.index.blocks[block].length > MAX_PAIRED_LENGTH {
        return Err(LARGE_LOOP);
    } else if func.layout.block_insts(block).any(is_barrier) {
        return Err(CALL_IN_LOOP);
    }
    Ok(true)
}

/// With the new order of the block, and the instructions that a turn saves.
fn plan(cx: &Editor, inner: &InnerLoop) -> Result<Option<(Pairing, Vec<Inst>, f64)>, Refusal> {
    if !can_pair(cx, inner)? {
        return Ok(None);
    }
    let (func, block, is_priced) = (cx.func(), inner.header, cx.is_priced());
    let uses = cx.uses();
    let body = Body::new(func, inner, &uses, &cx.cannot_fault);
    let Some((pairing, order)) = Pairing::best(&body, cx.twinned.contains(block), !is_priced) else {
        return Ok(None);
    };
    let (saved, setup) = pairing.savings(&body);
    let is_long = cx.long_loops.contains(block);
    if is_priced && (saved < MIN_SAVED_SHARE * body.size() || (!is_long && REPAYING_TURNS * saved < setup)) {
        return Err(NO_GAIN);
    }
    Ok(Some((pairing, order, saved)))
}
