//! How often the old loop and the new ones turn, by a profile or by a guess.

use cranelift_codegen::ir::{Inst, Opcode};

use super::model::Counted;
use crate::analysis::loop_path::Step;
use crate::analysis::loops::InnerLoop;
use crate::edit::Editor;
use crate::model::notes::Runs;

/// The turns for each entry that a profile gives, and the entries.
pub(super) fn measured_turns(cx: &Editor, inner: &InnerLoop) -> Option<(f32, f32)> {
    let (frequencies, before) = (cx.frequencies(), cx.func().layout.inst_block(inner.entry)?);
    inner.blocks.iter().find_map(|&block| cx.measured.frequency(cx.func().layout.last_inst(block)?))?;
    let likelihood: f32 =
        frequencies.edges(before).iter().filter(|edge| edge.0 == inner.header).map(|edge| edge.1).sum();
    let entries = (frequencies.of(before) * likelihood).max(f32::MIN_POSITIVE);
    Some((frequencies.of(inner.header) / entries, entries * cx.measured.calls?))
}

/// Transfers the original loop's profile counts to the new loops.
pub(super) fn transfer_counts(
    cx: &mut Editor,
    inner: &InnerLoop,
    turns: Option<(f32, f32)>,
    guards: &[Inst],
    latches: &[(Inst, i64)],
) {
    const PASSES: [f32; 2] = [64.0, 1.0];
    for &guard in guards {
        let odds = Runs { total: None, ..Runs::of(cx.func(), guard, PASSES) };
        cx.measured.insts.insert(guard, odds);
    }
    let Some((mut left, entries)) = turns else { return };
    let all = left;
    for &(latch, each) in latches {
        let runs = Runs::of(cx.func(), latch, [entries * left / each as f32, entries]);
        cx.measured.insts.insert(latch, runs);
        left = left.min(each as f32 / 2.0);
    }
    for branch in Vec::from_iter(inner.blocks.iter().filter_map(|&block| cx.func().layout.last_inst(block))) {
        let total = cx.measured.insts.get_mut(&branch).and_then(|runs| runs.total.as_mut());
        if let Some(total) = total {
            *total *= left / all;
        }
    }
}

/// Without a profile, the way for few turns is taken to be the usual one, since only a long loop can repay a detour. And of
/// all the loops only the main one is long, and so worth aligning.
pub(super) fn guess_counts(cx: &mut Editor, counted: &Counted, length_test: Option<Inst>, latches: &[(Inst, i64)]) {
    const LONG_TO_SHORT: [f32; 2] = [4.0, 5.0];
    const MAIN_TURNS: f32 = 63.0;
    const LEFT_TURNS: f32 = 2.0;
    let func = cx.func();
    let mut odds = Vec::from_iter(length_test.map(|test| (test, LONG_TO_SHORT)));
    odds.extend(latches.iter().zip([MAIN_TURNS, LEFT_TURNS]).map(|(latch, turns)| (latch.0, [turns, 1.0])));
    for &step in &counted.path.steps {
        if let Step::Test { inst, holds, .. } = step
            && Some(inst) == counted.counting_test
        {
            odds.push((inst, if holds { [LEFT_TURNS, 1.0] } else { [1.0, LEFT_TURNS] }));
        }
    }
    let runs = Vec::from_iter(
        odds.into_iter().map(|(branch, odds)| (branch, Runs { total: None, ..Runs::of(func, branch, odds) })),
    );
    cx.measured.insts.extend(runs);
}

/// Makes the branch that skips a loop with no turns unlikely. The new loop splits the flow through the original, which
/// would otherwise be laid out of line.
pub(super) fn expect_entry(cx: &mut Editor, inner: &InnerLoop) {
    const ODDS: f32 = 4.0;
    let func = cx.func();
    let Some(preheader) = func.layout.inst_block(inner.entry) else { return };
    let mut predecessors = cx.flow.cfg.pred_iter(preheader);
    let (Some(from), None) = (predecessors.next(), predecessors.next()) else { return };
    let is_guard =
        func.dfg.insts[inner.entry].opcode() == Opcode::Jump && func.dfg.insts[from.inst].opcode() == Opcode::Brif;
    if is_guard && !cx.measured.insts.contains_key(&from.inst) {
        let odds = func.block_successors(from.block).map(|target| if target == preheader { ODDS } else { 1.0 });
        let runs = Runs { total: None, ..Runs::of(func, from.inst, odds) };
        cx.measured.insts.insert(from.inst, runs);
    }
}
