//! Removes the branches whose way is known, and makes the others cheaper.
//!
//! ```text
//! brif x < 10, block1, block2
//! block1: brif x < 20, block3, block4          block1: jump block3
//! ```
//!
//! Safe because: a fact comes from a branch or a check that every path has passed. A Spectre guard has a comparison of its
//! own, which stays.

mod joins;
mod selects;
mod tables;
mod threading;

use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode};

use crate::analysis::conditions::{Condition, Facts};
use crate::analysis::index::Kinds;
use crate::edit::{Accepted, Editor, Pass, Scope, control_flow};
use crate::model::Cycles;
use crate::model::rules::rewrites;

rewrites! {
    IMPLIED_BRANCH: ControlFlow = "implied-branch", "an earlier test decides this branch";
    IMPLIED_CHECK: ControlFlow = "implied-check", "an earlier test shows that this check cannot trap";
    EXPOSE_CONSTANTS: ControlFlow = "expose-constants", "led the edges that pass a constant straight to its test";
    THREAD_JUMP: ControlFlow = "thread-jump", "sent an edge past a branch whose way it decides";
    TABLE_TO_COMPARES: ControlFlow = "table-to-compares", "made a small jump table a few comparisons";
    DOMINANT_CASE: ControlFlow = "dominant-case", "tested for a table's commonest case before the table";
    BRANCH_TO_SELECT: ControlFlow = "branch-to-select", "made a short branch that goes both ways a `select`";
}

pub(crate) const PASS: Pass = Pass {
    name: "branches",
    word: "branches",
    scope: Scope::UsedFunction,
    needs: Kinds::any(&[Opcode::Brif, Opcode::BrTable]).or(CHECKS),
    run,
    rewrites: REWRITES,
};

pub(crate) const JOINS: Pass = Pass { name: "joins", run: joins::run, rewrites: &[], ..PASS };
pub(crate) const SELECTS: Pass = Pass { name: "if-conversion", run: selects::run, rewrites: &[], ..PASS };

const CHECKS: Kinds = Kinds::any(&[Opcode::Trapz, Opcode::Trapnz]);

/// What a comparison and its branch cost.
const BRANCH_CYCLES: Cycles = Cycles(1.0);

fn run(cx: &mut Editor) {
    if cx.func().dfg.values_labels.is_some() {
        return;
    }
    let (facts, decided) = survey(cx);
    let threads = threading::plan(cx, &facts, &decided);
    let leaves = accept_all(cx, decided);
    // Threading goes first, since it names edges by their positions.
    let copies = threading::copy(cx, threads);
    let has_threads = !copies.is_empty();
    remove(cx, leaves);
    threading::finish(cx, copies);
    // A cast of a GC reference ends in a join. Once its failing edges have left, what it has tested is known below it.
    if cx.has_promoted_slots && has_threads {
        cx.tidy();
        let leaves = accept_all(cx, survey(cx).1);
        remove(cx, leaves);
    }
    tables::run(cx);
}

/// A branch with the position of the edge that it takes, or a check that passes.
type Decided = (Inst, Option<usize>);

fn accept_all(cx: &Editor, decided: Vec<Decided>) -> Vec<(Accepted, Decided)> {
    let mut accepted = Vec::new();
    for (inst, taken) in decided {
        let rewrite = if taken.is_some() { IMPLIED_BRANCH } else { IMPLIED_CHECK };
        accepted.extend(cx.accept(inst, rewrite, BRANCH_CYCLES).map(|token| (token, (inst, taken))));
    }
    accepted
}

fn remove(cx: &mut Editor, accepted: Vec<(Accepted, Decided)>) {
    for (token, (inst, taken)) in accepted {
        cx.apply(token, |func| match taken {
            Some(taken) => control_flow::fold(func, inst, taken),
            None => func.layout.remove_inst(inst),
        });
    }
}

/// The condition under which `branch` takes its edge at `position`.
fn condition_of_edge(func: &Function, branch: Inst, position: usize) -> Option<Condition> {
    let InstructionData::Brif { arg, .. } = func.dfg.insts[branch] else { return None };
    Condition::of(&func.dfg, arg).map(|condition| if position == 0 { condition } else { condition.negated() })
}

/// Gives the branches whose edge is known, and the checks that pass, in order.
fn survey(cx: &Editor) -> (Facts, Vec<Decided>) {
    let (func, flow, mut facts, mut decided) = (cx.func(), &cx.flow, Facts::default(), Vec::new());
    for &block in flow.domtree.cfg_rpo() {
        if let Some(dominator) = flow.domtree.idom(block) {
            facts.inherit(block, dominator);
            if let Some(fact) = facts_of_only_edge(cx, block) {
                facts.learn(block, fact);
            }
        }
        let has_checks = cx.index.blocks[block].kinds.meets(&CHECKS);
        for inst in func.layout.block_insts(block).take_while(|_| has_checks) {
            let InstructionData::CondTrap { opcode, arg, .. } = func.dfg.insts[inst] else { continue };
            let Some(condition) = Condition::of(&func.dfg, arg) else { continue };
            let passes = if opcode == Opcode::Trapz { condition } else { condition.negated() };
            match facts.decide(block, passes) {
                Some(true) => decided.push((inst, None)),
                _ => facts.learn(block, passes),
            }
        }
        let branch = func.layout.last_inst(block).expect("a block ends in a terminator");
        let holds = condition_of_edge(func, branch, 0)
            .and_then(|first| first.evaluate(&func.dfg).or_else(|| facts.decide(block, first)));
        if let Some(holds) = holds {
            decided.push((branch, Some(usize::from(!holds))));
        }
    }
    decided.sort_unstable();
    (facts, decided)
}

fn facts_of_only_edge(cx: &Editor, block: Block) -> Option<Condition> {
    let (func, mut predecessors) = (cx.func(), cx.flow.cfg.pred_iter(block));
    let (Some(only), None) = (predecessors.next(), predecessors.next()) else { return None };
    let InstructionData::Brif { blocks, .. } = func.dfg.insts[only.inst] else { return None };
    let [first, second] = blocks.map(|edge| edge.block(&func.dfg.value_lists) == block);
    condition_of_edge(func, only.inst, usize::from(second)).filter(|_| first != second)
}
