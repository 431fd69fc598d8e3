//! Jump threading: an edge that decides the branch of the block it enters gets a copy of that block, without the branch.
//!
//! ```text
//! block1: jump block3(1)                       block1: jump block4
//! block3(v1): brif v1, block4, block5
//! ```
//!
//! Safe because: the copy does what the block does, and leaves by the edge that the block would have taken.
//! Pays when: the block is short. An edge into a loop is left alone unless it leaves at once, since it would give the loop
//! a second entry.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use outrigger_ir::refusal::TOO_FAR;

use super::{BRANCH_CYCLES, THREAD_JUMP, condition_of_edge};
use crate::analysis::conditions::{Condition, Facts};
use crate::analysis::pattern;
use crate::edit::control_flow::{self, can_copy};
use crate::edit::ssa::{self, Copies};
use crate::edit::{Accepted, Editor};
use crate::model::notes::Runs;
use crate::model::rules::Spoils;

/// Caps the instructions of a block that is copied, with its comparison and its branch.
pub(super) const MAX_LENGTH: u32 = 8;

/// Caps the work of restoring SSA form, in edges times values: this much for each instruction, and this much besides.
const REPAIR_PER_INST: usize = 8;
const FREE_REPAIR: usize = 1024;

pub(super) struct Thread {
    accepted: Accepted,
    block: Block,
    branch: Inst,
    position: usize,
    taken: usize,
}

/// Grouped by block. `decided` is sorted, and has the branches that are about to be folded.
pub(super) fn plan(cx: &Editor, facts: &Facts, decided: &[(Inst, Option<usize>)]) -> Vec<Thread> {
    let (func, flow, mut threads) = (cx.func(), &cx.flow, Vec::new());
    let (mut budget, below) =
        (FREE_REPAIR + REPAIR_PER_INST * func.dfg.num_insts(), std::cell::LazyCell::new(|| edges_below(cx)));
    let is_folded = |inst| decided.binary_search_by_key(&inst, |fold| fold.0).is_ok();
    for &block in flow.domtree.cfg_rpo().filter(|&&block| cx.index.blocks[block].length <= MAX_LENGTH) {
        let last = func.layout.last_inst(block).expect("a block ends in a terminator");
        let is_join = flow.cfg.pred_iter(block).nth(1).is_some();
        if !is_join || !matches!(func.dfg.insts[last].opcode(), Opcode::Brif | Opcode::BrTable) || is_folded(last) {
            continue;
        }
        let branches = flow
            .cfg
            .pred_iter(block)
            .filter(|from| matches!(func.dfg.insts[from.inst].opcode(), Opcode::Jump | Opcode::Brif));
        let mut found = Vec::new();
        for from in branches.filter(|from| !is_folded(from.inst)) {
            for (position, edge) in pattern::edges(&func.dfg, from.inst).iter().enumerate() {
                let way = (edge.block(&func.dfg.value_lists) == block)
                    .then(|| way_out(func, facts, last, (from.block, position)));
                let enters_loop = |&taken: &usize| {
                    let target = pattern::edges(&func.dfg, last)[taken].block(&func.dfg.value_lists);
                    flow.loops.is_loop_header(block).is_some_and(|own| {
                        flow.loops.is_in_loop(target, own) && !flow.loops.is_in_loop(from.block, own)
                    })
                };
                found.extend(
                    way.flatten().filter(|taken| !enters_loop(taken)).map(|taken| (from.inst, position, taken)),
                );
            }
        }
        if found.is_empty() || !func.layout.block_insts(block).all(|inst| can_copy(func, inst)) {
            continue;
        }
        let Some(left) = budget.checked_sub(read_elsewhere(cx, block) * below[block]) else {
            cx.refuse(last, TOO_FAR);
            continue;
        };
        budget = left;
        for (branch, position, taken) in found {
            threads.extend(cx.accept(branch, THREAD_JUMP, BRANCH_CYCLES).map(|accepted| Thread {
                accepted,
                block,
                branch,
                position,
                taken,
            }));
        }
    }
    threads
}

/// The edge that `last` takes when its block is entered by the edge of `from` at `position`.
fn way_out(func: &Function, facts: &Facts, last: Inst, (from, position): (Block, usize)) -> Option<usize> {
    let (dfg, block, branch) = (&func.dfg, func.layout.inst_block(last), func.layout.last_inst(from)?);
    let on_entry = |value: Value| match dfg.value_def(value) {
        ValueDef::Param(home, index) if Some(home) == block => {
            pattern::edges(dfg, branch)[position].args(&dfg.value_lists).nth(index)?.as_value()
        }
        _ => Some(value).filter(|_| pattern::home(func, value) != block),
    };
    if let InstructionData::BranchTable { arg, .. } = dfg.insts[last] {
        let index = pattern::unsigned(dfg, on_entry(arg)?)? as usize + 1;
        return Some(if index < pattern::edges(dfg, last).len() { index } else { 0 });
    }
    // A flag that is passed in may be a comparison's.
    let passed = dfg.inst_args(last).first().and_then(|&flag| Condition::of(dfg, on_entry(flag)?));
    let condition = passed.or_else(|| condition_of_edge(func, last, 0)?.map(on_entry))?;
    let by_edge = || condition_of_edge(func, branch, position)?.decides(condition);
    condition.evaluate(dfg).or_else(by_edge).or_else(|| facts.decide(from, condition)).map(|holds| usize::from(!holds))
}

/// How many of the block's values other blocks read.
fn read_elsewhere(cx: &Editor, block: Block) -> usize {
    let (func, uses) = (cx.func(), cx.uses());
    let mut operands = Vec::from_iter(func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_values(inst)));
    operands.sort_unstable();
    let here = |value: Value| {
        operands.partition_point(|&other| other <= value) - operands.partition_point(|&other| other < value)
    };
    let results = func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_results(inst));
    func.dfg
        .block_params(block)
        .iter()
        .chain(results)
        .filter(|&&value| uses.count(value) as usize > here(value))
        .count()
}

/// By block, the edges that leave the blocks which it dominates. Its values are live on no others.
fn edges_below(cx: &Editor) -> SecondaryMap<Block, usize> {
    let mut below = SecondaryMap::new();
    for &block in cx.flow.domtree.cfg_postorder() {
        below[block] += cx.frequencies().edges(block).len();
        if let Some(dominator) = cx.flow.domtree.idom(block) {
            below[dominator] += below[block];
        }
    }
    below
}

/// Gives each block with its copies.
pub(super) fn copy(cx: &mut Editor, threads: Vec<Thread>) -> Vec<(Copies, Vec<Block>)> {
    let (frequencies, mut groups, mut latest) = (cx.frequencies(), Vec::<(Copies, Vec<Block>)>::new(), None);
    for Thread { accepted, block, branch, position, taken } in threads {
        if latest.replace(block) != Some(block) {
            groups.push((Copies::of(cx.func(), block), Vec::new()));
        }
        let (copies, blocks) = groups.last_mut().expect("one was pushed");
        // What the profile counted on this edge no longer passes the branch.
        let (from, last) =
            (cx.func().layout.inst_block(branch).expect("it is in a block"), cx.func().layout.last_inst(block));
        let share = frequencies.of(from) * frequencies.edges(from)[position].1 * cx.measured.calls.unwrap_or(0.0);
        if let Some(Runs { total: Some(total), edges }) = last.and_then(|last| cx.measured.insts.get_mut(&last)) {
            let sum: f32 = edges.iter().map(|edge| edge.1).sum();
            if let Some(edge) = edges.get_mut(taken) {
                edge.1 = (edge.1 - share * sum / total.max(1.0)).max(0.0);
            }
            *total = (*total - share).max(0.0);
        }
        cx.apply(accepted, |func| {
            let (copy, renamed) = control_flow::duplicate(func, block, Some(taken));
            control_flow::redirect(func, branch, position, copy);
            copies.add(copy, &renamed);
            blocks.push(copy);
        });
    }
    groups
}

pub(super) fn finish(cx: &mut Editor, groups: Vec<(Copies, Vec<Block>)>) {
    let (copies, blocks): (Vec<Copies>, Vec<Vec<Block>>) = groups.into_iter().unzip();
    if copies.is_empty() {
        return;
    }
    cx.maintain(Spoils::ControlFlow, |func| {
        let flow = ssa::repair(func, &copies);
        for copy in blocks.into_iter().flatten() {
            control_flow::drop_parameters(func, &flow, copy);
        }
    });
}
