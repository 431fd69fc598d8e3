//! Sums a vector's lanes with the instructions that are made for it.
//!
//! ```text
//! v1 = shuffle v0, v0, [2 3 _ _]
//! v2 = iadd v0, v1                     v1 = iadd_pairwise v0, v0
//! v3 = shuffle v2, v2, [1 _ _ _]       v2 = iadd_pairwise v1, v1      ; addv
//! v4 = iadd v2, v3                     v5 = extractlane v2, 0
//! v5 = extractlane v4, 0
//! ```
//!
//! `lanes` finds which lanes a scalar is the sum of, however that is spelt. Their order is then free, so `recipe` may
//! group them as `psadbw`, `uaddlv`, `pmaddwd` or `udot` do. Sums that are added together become one, and a sum that a
//! loop accumulates is taken once, after it. Minima and maxima go likewise.
//!
//! Safe because: each lane is added exactly once, and narrow lanes only where their sum cannot overflow.
//! Pays when: the recipe is shorter than the instructions that die.

pub(crate) mod byte_products;
mod lanes;
mod recipe;
pub(crate) mod steps;
mod summed;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value};
use smallvec::SmallVec;

use self::lanes::Sum;
use self::recipe::Recipe;
use crate::analysis::chain;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::accumulators::Accumulator;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

/// What a search this long has opened in vain is not searched again, so that a long sum is read once.
const LONG_SEARCH: usize = 24;

rewrites! {
    REGROUP_SUM: Values = "regroup-sum", "summed a vector's lanes in the groups that the target has instructions for";
    SINK_REDUCTION: Values = "sink-reduction", "a loop accumulates a vector, whose lanes are joined after it";
}

pub(crate) const PASS: Pass = Pass {
    name: "regroup-sums",
    word: "reductions",
    scope: Scope::HotBlocks,
    needs: Kinds::vectors(&[Opcode::Extractlane]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (func, mut roots) = (cx.func(), cx.candidates(&chain::LINKS.or(PASS.needs)));
    roots.retain(|&inst| joined_by(func, inst).is_some());
    if roots.is_empty() {
        return;
    }
    let (mut known, loops, revision) = (cx.known(), cx.inner_loops(), cx.revision());
    let is_sum = |next| pattern::def(&func.dfg, next).is_some_and(|inst| joined_by(func, inst).is_some());
    for carried in Accumulator::all(cx, &loops, is_sum) {
        let (func, root) = (cx.func(), cx.func().dfg.value_def(carried.next).unwrap_inst());
        let sum = joined_by(func, root).map(|opcode| Sum::new(known.tracer(func), func, cx.target, root, opcode));
        let planned = sum.and_then(|mut sum| plan(cx, &mut sum, Some(carried.param)));
        if let Some(plan) = planned {
            cx.rewrite(root, SINK_REDUCTION, plan.gain * cx.target.cpu.issue_slot(), |func| {
                sink(func, &carried, &plan.recipe)
            });
        }
    }
    if cx.revision() != revision {
        cx.tidy();
        known = cx.known();
    }
    let mut searched = EntitySet::new();
    // A later root may take in an earlier one.
    for root in roots.into_iter().rev() {
        let func = cx.func();
        if func.layout.inst_block(root).is_none() || known.uses.is_dead(&func.dfg, root) || searched.contains(root) {
            continue;
        }
        let Some(opcode) = joined_by(func, root) else { continue };
        let mut sum = Sum::new(known.tracer(func), func, cx.target, root, opcode);
        let found = plan(cx, &mut sum, None);
        if found.as_ref().is_none_or(|plan| plan.gain <= 0.0) && sum.opened.len() >= LONG_SEARCH {
            searched.extend(sum.opened.iter().copied());
        }
        drop(sum);
        let Some(Plan { recipe, scalars, gain }) = found else { continue };
        cx.rewrite(root, REGROUP_SUM, gain * cx.target.cpu.issue_slot(), |func| {
            let first_new = func.dfg.num_insts();
            let mut at = edit::cursor(func, root, root);
            let vector = recipe.emit_vector(&mut at);
            let lanes = recipe.emit_scalar(&mut at, vector);
            let value =
                scalars.into_iter().fold(lanes, |total, term| edit::operation(&mut at, recipe.opcode, &[term, total]));
            known.replace(func, root, value, first_new);
        });
    }
}

/// The loop adds to a vector, and the scalar only waits for it to end.
fn sink(func: &mut Function, carried: &Accumulator, recipe: &Recipe) {
    let (entry, root) = (carried.inner.entry, func.dfg.value_def(carried.next).unwrap_inst());
    let start = carried.start(func);
    let mut at = edit::cursor(func, entry, entry);
    // A minimum or a maximum may as well take its start twice.
    let first = if recipe.opcode == Opcode::Iadd {
        edit::vector_constant(&mut at, [0; 16])
    } else {
        at.ins().splat(recipe.lanes, start)
    };
    let first = edit::convert(&mut at, recipe.lanes, first);
    let before = carried.add_param(func, first);
    let mut at = edit::cursor(func, root, root);
    let term = recipe.emit_vector(&mut at);
    let after = edit::operation(&mut at, recipe.opcode, &[before, term]);
    carried.pass_back(func, carried.param, &[after]);
    carried.finish(func, |at, old| {
        let lanes = recipe.emit_scalar(at, if old == carried.next { after } else { before });
        edit::operation(at, recipe.opcode, &[carried.param, lanes])
    });
}

/// The operation whose result over some lanes `inst` may be.
fn joined_by(func: &Function, inst: Inst) -> Option<Opcode> {
    use Opcode::*;
    let dfg = &func.dfg;
    let is_extreme = |opcode: &Opcode| matches!(opcode, Smin | Smax | Umin | Umax);
    let is_lane = |value| pattern::opcode(dfg, value) == Some(Extractlane) && dfg.value_type(value).is_int();
    match dfg.insts[inst].opcode() {
        Extractlane if is_lane(dfg.first_result(inst)) => {
            Some(pattern::opcode(dfg, pattern::uncast(dfg, dfg.inst_args(inst)[0])).filter(is_extreme).unwrap_or(Iadd))
        }
        opcode if opcode == Iadd || is_extreme(&opcode) => {
            // A balanced tree over sixteen lanes is four deep.
            let below = |&value: &Value| pattern::operands::<2>(dfg, value, opcode).map(|operands| operands[0]);
            let holds_lane = |&operand: &Value| std::iter::successors(Some(operand), below).take(4).any(is_lane);
            dfg.inst_args(inst).iter().any(holds_lane).then_some(opcode)
        }
        _ => None,
    }
}

struct Plan {
    recipe: Recipe,
    /// Still to be added.
    scalars: SmallVec<[Value; 2]>,
    /// In instructions.
    gain: f64,
}

/// The best at any depth. With an `accumulator`, that must be the only scalar.
fn plan(cx: &Editor, sum: &mut Sum, accumulator: Option<Value>) -> Option<Plan> {
    let mut best: Option<Plan> = None;
    while sum.open_next() {
        let scalars = sum.scalars();
        let is_alone = accumulator.is_none_or(|only| scalars[..] == [only]);
        if is_alone && let Some(recipe) = Recipe::plan(sum, cx.target, accumulator.is_some()) {
            let gain = sum.opened_cost - recipe.cost - if accumulator.is_some() { 0.0 } else { scalars.len() as f64 };
            if best.as_ref().is_none_or(|best| gain > best.gain || cx.options.stress) {
                best = Some(Plan { recipe, scalars, gain });
            }
        }
    }
    best
}
