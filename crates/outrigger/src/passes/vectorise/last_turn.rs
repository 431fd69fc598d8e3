//! Lets a new loop take over the turn that leaves, too.
//!
//! ```text
//! for 15 / 16:  v += load(a + i)                 for 16 / 16:  v += load(a + i)
//! do  s += a[i++]  while i < 16                  if i < 16:  do  s += a[i++]  while i < 16
//! ```
//!
//! Otherwise a count that is a whole number of vectors leaves a vector's worth of turns to the original, and the short
//! inner loop of a nest leaves all of them.
//!
//! Safe because: the counting test is the last thing that a turn does, so the turn after the usual ones is whole whichever
//! way it goes. The new code then makes that test, and knows every value that is read after the loop.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Value};
use cranelift_codegen::loop_analysis::Loop;

use super::model::Counted;
use crate::analysis::effects::Effect;
use crate::analysis::linear::Linear;
use crate::analysis::loop_path::Step;
use crate::analysis::pattern;
use crate::edit::control_flow::split_edge;
use crate::edit::ssa::{self, Copies};
use crate::edit::{self, Editor};

/// Caps the values that are read after the loop.
const MAX_LIVE_OUT: usize = 8;

/// What a value is in the last turn that the new loop makes.
#[derive(Clone)]
pub(super) enum Source {
    /// What the header's parameter at this position would be in the next.
    Next(usize),
    Invariant(Value),
    /// What it would be in a turn before the first, and its step.
    Affine(Linear, i64),
}

pub(super) struct LastTurn {
    test: Inst,
    /// Whether the loop goes on if the test's condition holds.
    pub holds: bool,
    /// Without one, the condition is the first of `sources`. With one, it compares the first two.
    pub comparison: Option<IntCC>,
    /// The test's operands, and then those of `live_out`.
    pub sources: Vec<Source>,
    pub live_out: Vec<Value>,
}

/// By innermost loop, each of its values that a block outside it reads, with that block.
pub(super) type Readers = HashMap<Loop, BTreeSet<(Value, Block)>>;

pub(super) fn readers(cx: &Editor) -> Readers {
    let (func, loops, mut readers) = (cx.func(), &cx.flow.loops, Readers::new());
    for block in func.layout.blocks() {
        for inst in func.layout.block_insts(block) {
            pattern::for_each_operand(&func.dfg, inst, |value| {
                if let Some(own) = pattern::home(func, value).and_then(|home| loops.innermost_loop(home))
                    && loops.innermost_loop(block) != Some(own)
                {
                    readers.entry(own).or_default().insert((value, block));
                }
            });
        }
    }
    readers
}

/// By innermost loop, its values that the new code of other loops reads.
pub(super) type NewlyRead = HashMap<Loop, BTreeSet<Value>>;

/// Takes in the instructions numbered from `first_new`.
pub(super) fn note_reads(cx: &Editor, first_new: usize, newly_read: &mut NewlyRead) {
    let func = cx.func();
    for inst in edit::insts_since(func, first_new) {
        pattern::for_each_operand(&func.dfg, inst, |value| {
            if let Some(own) = pattern::home(func, value).and_then(|home| cx.flow.loops.innermost_loop(home)) {
                newly_read.entry(own).or_default().insert(value);
            }
        });
    }
}

impl LastTurn {
    /// Whether the way round the original loop would give later code all that it reads.
    pub(super) fn knows_all(&self, newly_read: &NewlyRead, counted: &Counted) -> bool {
        newly_read.get(&counted.inner.id).into_iter().flatten().all(|value| self.live_out.contains(value))
    }

    /// `is_computed` says whether the new loop finds the parameter at a position, if that is no counter.
    pub(super) fn of(
        cx: &Editor,
        counted: &Counted,
        readers: &Readers,
        is_computed: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let (func, dfg, path) = (cx.func(), &cx.func().dfg, &counted.path);
        let has_effect = |step: &&Step| match **step {
            Step::Compute { inst, .. } => !matches!(Effect::of(func, inst), Effect::Pure),
            _ => true,
        };
        let &Step::Test { inst: test, condition, holds } = path.steps.iter().rfind(has_effect)? else { return None };
        if Some(test) != counted.counting_test {
            return None;
        }
        let source = |value: Value| {
            let value = path.resolve(value);
            for (position, &param) in dfg.block_params(counted.inner.header).iter().enumerate() {
                let is_known = counted.evolution.counter(param).is_some() || is_computed(position);
                if is_known && path.arguments(func, path.end(), position)[..] == [value] {
                    return Some(Source::Next(position));
                }
            }
            let ty = dfg.value_type(value);
            match counted.evolution.affine(func, value) {
                Some((form, step)) if ty.is_int() && form.bits == ty.bits() => {
                    Some(Source::Affine(form.offset(step.wrapping_neg()), step))
                }
                _ => counted.evolution.is_invariant(value).then_some(Source::Invariant(value)),
            }
        };
        let condition = path.resolve(condition);
        let (comparison, mut values) = match pattern::comparison(dfg, condition) {
            Some((code, operands)) => (Some(code), operands.to_vec()),
            None => (None, vec![condition]),
        };
        let live_out = live_out(cx, counted, readers, (test, usize::from(holds)));
        if live_out.len() > MAX_LIVE_OUT {
            return None;
        }
        values.extend(&live_out);
        let sources = values.into_iter().map(source).collect::<Option<_>>()?;
        Some(Self { test, holds, comparison, sources, live_out })
    }
}

/// The loop's values that may be read after it has left by that edge of `test`.
fn live_out(cx: &Editor, counted: &Counted, readers: &Readers, (test, position): (Inst, usize)) -> Vec<Value> {
    let (func, flow, inner) = (cx.func(), &*cx.flow, counted.inner);
    let edge = pattern::edges(&func.dfg, test)[position];
    let is_other_exit = |&block: &Block| {
        block != edge.block(&func.dfg.value_lists)
            && !inner.contains(flow, block)
            && flow.cfg.pred_iter(block).all(|from| inner.contains(flow, from.block))
    };
    let successors = inner.blocks.iter().flat_map(|&block| func.block_successors(block));
    let other_exits = Vec::from_iter(successors.filter(is_other_exit));
    let mut values = BTreeSet::from_iter(edge.args(&func.dfg.value_lists).filter_map(|argument| argument.as_value()));
    values.retain(|&value| inner.defines(func, flow, value));
    for &(value, reader) in readers.get(&inner.id).into_iter().flatten() {
        if flow.domtree.is_reachable(reader)
            && !other_exits.iter().any(|&exit| flow.domtree.block_dominates(exit, reader))
        {
            values.insert(value);
        }
    }
    values.into_iter().collect()
}

/// Joins each way out of a new loop to that of its original. A block has no instruction yet, and its parameters stand for
/// `live_out`. One loop's exit may be the next one's entry, so this comes after all of them are made.
pub(super) fn join_exits(func: &mut Function, exits: &[(LastTurn, Block)]) {
    let mut groups = Vec::new();
    for (last_turn, block) in exits {
        let leave = split_edge(func, last_turn.test, usize::from(last_turn.holds));
        let exit = func.layout.inst_block(leave).expect("it is in a block");
        edit::cursor(func, leave, leave).at_bottom(*block).ins().jump(exit, &[]);
        let mut by_home = BTreeMap::<Block, Vec<[Value; 2]>>::new();
        for (&value, &param) in last_turn.live_out.iter().zip(func.dfg.block_params(*block)) {
            by_home.entry(pattern::home(func, value).expect("it is in the loop")).or_default().push([value, param]);
        }
        groups.extend(by_home.into_iter().map(|(home, values)| Copies::of_values([home, *block], &values)));
    }
    func.dfg.resolve_all_aliases();
    ssa::repair(func, &groups);
}
