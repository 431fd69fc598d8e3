//! Replaces a jump table by comparisons where few will do, and tests for a dominant case ahead of the others.
//!
//! ```text
//! br_table v0, block1, [block2, block2, block1, block3]          brif v0 <= 1, block2, block4
//!                                                                block4: brif v0 == 3, block3, block1
//! ```
//!
//! Safe because: each index goes where it did, with the same arguments.
//! Pays when: the comparisons cost less than the clamp, the load and the indirect jump, which is harder to predict too.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, types};

use super::{DOMINANT_CASE, TABLE_TO_COMPARES};
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Editor, control_flow};
use crate::model::Cycles;
use crate::model::notes::Runs;

const TABLES: Kinds = Kinds::any(&[Opcode::BrTable]);

const MAX_COMPARES: usize = 4;

/// A case is tested for first if it has this share of the runs that get as far.
const DOMINANT: f32 = 0.5;
const MAX_DOMINANT: usize = 2;

const TABLE_CYCLES: Cycles = Cycles(2.0);

/// Neighbouring entries that go the same way, by their positions among the edges.
#[derive(Clone, Copy)]
struct Case {
    first: usize,
    last: usize,
    weight: f32,
}

pub(super) fn run(cx: &mut Editor) {
    if !cx.index.kinds.meets(&TABLES) {
        return;
    }
    let (func, frequencies) = (cx.func(), cx.frequencies());
    let tables = func.layout.blocks().filter_map(|block| Some((block, func.layout.last_inst(block)?)));
    for (block, table) in Vec::from_iter(tables.filter(|&(_, last)| TABLES.has(&func.dfg, last))) {
        let counts = cx.measured.edges(cx.func(), table).filter(|counts| counts.iter().any(|&count| count > 0.0));
        let estimates = || frequencies.edges(block).iter().map(|edge| edge.1).collect();
        let mut weights: Vec<f32> = counts.as_ref().map_or_else(estimates, |counts| counts.to_vec());
        let mut cases = cases(cx.func(), table, &weights);
        let (all, mut left) = (cases.len(), weights.iter().sum::<f32>());
        let (total, scale) = (cx.measured.total(table), left);
        if all > MAX_COMPARES {
            let is_dominant = |case: &&Case| {
                let rest = left;
                left -= case.weight;
                counts.is_some() && case.weight > 0.0 && case.weight >= DOMINANT * rest
            };
            cases.truncate(cases.iter().take(MAX_DOMINANT).take_while(is_dominant).count());
        }
        let rewrite = if cases.len() == all { TABLE_TO_COMPARES } else { DOMINANT_CASE };
        if cases.is_empty() && all > 0 {
            continue;
        }
        let Some(accepted) = cx.accept(table, rewrite, TABLE_CYCLES) else { continue };
        let tests = cx.apply(accepted, |func| Vec::from_iter(cases.iter().map(|case| test_first(func, table, case))));
        let mut left = scale;
        let record = |cx: &mut Editor, branch: Inst, weights: &[f32]| {
            let runs =
                Runs::of(cx.func(), branch, weights.iter().map(|weight| weight / scale * total.unwrap_or(100.0)));
            cx.measured.insts.insert(branch, Runs { total: total.and(runs.total), ..runs });
        };
        for (case, test) in cases.iter().zip(tests) {
            left = (left - case.weight).max(0.0);
            weights[case.first..=case.last].fill(0.0);
            record(cx, test, &[case.weight, left]);
        }
        record(cx, table, &weights);
        if cases.len() == all {
            cx.maintain(TABLE_TO_COMPARES.spoils, |func| control_flow::fold(func, table, 0));
        }
    }
}

/// The likeliest first. The default's are left out.
fn cases(func: &Function, table: Inst, weights: &[f32]) -> Vec<Case> {
    let (edges, lists) = (pattern::edges(&func.dfg, table), &func.dfg.value_lists);
    let is_same = |a: usize, b: usize| {
        edges[a].block(lists) == edges[b].block(lists) && edges[a].args(lists).eq(edges[b].args(lists))
    };
    let mut cases: Vec<Case> = Vec::new();
    for position in (1..edges.len()).filter(|&position| !is_same(0, position)) {
        match cases.last_mut().filter(|case| case.last + 1 == position && is_same(case.last, position)) {
            Some(case) => (case.last, case.weight) = (position, case.weight + weights[position]),
            None => cases.push(Case { first: position, last: position, weight: weights[position] }),
        }
    }
    cases.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    cases
}

/// Gives the new branch.
fn test_first(func: &mut Function, table: Inst, case: &Case) -> Inst {
    let (block, rest) = (func.layout.inst_block(table).expect("it is in a block"), func.dfg.make_block());
    func.layout.split_block(rest, table);
    let (index, (target, arguments)) = (func.dfg.inst_args(table)[0], control_flow::edge(func, table, case.first));
    let mut at = edit::cursor(func, table, table).at_bottom(block);
    let (first, span) = (case.first as u64 - 1, (case.last - case.first) as u64);
    let (code, tested, bound) = match (first, span) {
        (_, 0) => (IntCC::Equal, index, first),
        (0, _) => (IntCC::UnsignedLessThanOrEqual, index, span),
        _ => {
            let back = edit::constant(&mut at, types::I32, first.wrapping_neg());
            (IntCC::UnsignedLessThanOrEqual, at.ins().iadd(index, back), span)
        }
    };
    let bound = edit::constant(&mut at, types::I32, bound);
    let is_case = at.ins().icmp(code, tested, bound);
    at.ins().brif(is_case, target, &arguments, rest, &[])
}
