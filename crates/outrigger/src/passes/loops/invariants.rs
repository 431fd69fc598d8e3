//! Takes the loads and the checks that a loop does not change out of it.
//!
//! ```text
//! loop: trapz array; n = load array+16          trapz array; n = load array+16; ...the first turn...
//!       ...                                     loop: ...
//! ```
//!
//! A load that can run anywhere, as of a memory's base or length, moves in front of the loop. For any other, and for a
//! check, the first turn is peeled, and the later turns use what it has found.
//!
//! Safe because: nothing in the loop may write what is loaded, and every trap still happens where it first did. A load that
//! decides a branch stays unless its memory is known, since it may be a flag that another thread sets.
//! Pays when: the values get registers.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::ir::{ArgumentPurpose, Block, Function, Inst, InstructionData, Opcode, Value};

use crate::analysis::address::{Base, Part};
use crate::analysis::effects::{Access, Effect};
use crate::analysis::index::Kinds;
use crate::analysis::loop_path::LARGE_LOOP;
use crate::analysis::loops::InnerLoop;
use crate::analysis::numbering::Numbers;
use crate::analysis::pattern;
use crate::analysis::writes::Writes;
use crate::edit::ssa::{self, Copies};
use crate::edit::{self, Editor, Pass, Scope, control_flow};
use crate::model::RegClass;
use crate::model::refusals::WOULD_SPILL;
use crate::model::rules::{Refusal, Spoils, rewrites};

rewrites! {
    HOIST_LOAD: ControlFlow = "hoist-load", "loaded what a loop does not change once, before it";
    PEEL_LOOP: ControlFlow = "peel-loop", "peeled a loop's first turn, so that the others need not repeat its loads and checks";
}

pub(crate) const PASS: Pass = Pass {
    name: "invariants",
    word: "loops",
    scope: Scope::UsedFunction,
    needs: Kinds::any(&[Opcode::Load, Opcode::Trapz, Opcode::Trapnz]),
    run,
    rewrites: REWRITES,
};

/// Cap the instructions of a loop that is peeled, those of all that are in one function, and a loop's stores and calls.
const MAX_PEELED: u32 = 96;
const BUDGET: u32 = 1000;
const MAX_WRITES: usize = 32;

/// Peeling must save one instruction in this many of a turn.
const MAX_DILUTION: u32 = 16;

/// A loop that passes would not visit is peeled only to be rid of this many checks, as one over a GC array has.
const MANY_CHECKS: usize = 3;

/// Of the registers that a call clobbers, those that a loop needs anyway and never saves: temporaries, the context and the base.
const NOT_SAVED: i32 = 5;

/// In order.
struct Plan {
    insts: Vec<Inst>,
    peels: bool,
    /// Cranelift computes a limit, or loads a base, in each block that needs it. One of those serves before the loop.
    numbers: Numbers,
}

fn run(cx: &mut Editor) {
    if !cx.target.may_hoist || cx.func().dfg.values_labels.is_some() {
        return;
    }
    let (loops, mut budget, mut plans) = (cx.inner_loops(), BUDGET, Vec::new());
    for inner in loops.iter().filter(|inner| !cx.is_cold(inner.header)) {
        match plan(cx, inner, &mut budget) {
            Ok(Some(plan)) => {
                let (rewrite, saved) = (if plan.peels { PEEL_LOOP } else { HOIST_LOAD }, plan.insts.len() as f64);
                let token = cx.accept(inner.latches[0], rewrite, saved * cx.target.cpu.issue_slot());
                plans.extend(token.map(|token| (token, inner, plan)));
            }
            Ok(None) => {}
            Err(refusal) => cx.refuse(inner.latches[0], refusal),
        }
    }
    // One loop's exit may be the next one's entry, which is then copied. So all are entered by their copies first.
    let (mut groups, mut peeled) = (Vec::new(), Vec::new());
    for (token, inner, plan) in plans {
        cx.apply(token, |func| match plan.peels {
            true => peeled.push((inner, plan, control_flow::add_preheader(func, inner.entry, inner.header))),
            false => {
                for inst in plan.insts {
                    let result = func.dfg.first_result(inst);
                    if plan.numbers.of(result) == result {
                        func.layout.remove_inst(inst);
                        func.layout.insert_inst(inst, inner.entry);
                    } else {
                        edit::alias(func, inst, plan.numbers.of(result));
                    }
                }
            }
        });
    }
    if !peeled.is_empty() {
        cx.maintain(Spoils::ControlFlow, |func| {
            for (inner, plan, entry) in peeled {
                groups.extend(peel(func, inner, &plan.insts, entry));
            }
            func.dfg.resolve_all_aliases();
            ssa::repair(func, &groups);
        });
    }
}

fn plan(cx: &Editor, inner: &InnerLoop, budget: &mut u32) -> Result<Option<Plan>, Refusal> {
    let (func, mut writes) = (cx.func(), Vec::new());
    for inst in inner.insts(func) {
        match Writes::of(func, cx.notes, inst) {
            Writes::Nothing => {}
            Writes::Anything => return Ok(None),
            _ if writes.len() == MAX_WRITES => return Ok(None),
            some => writes.push(some),
        }
    }
    let calls = writes.iter().any(|some| matches!(some, Writes::ByCall(_)));
    let search = Search { cx, inner, writes };
    let (movable, peelable) = (search.invariants(false), search.invariants(true));
    let has_effect = |&&inst: &&Inst| !matches!(Effect::of(func, inst), Effect::Pure);
    let length: u32 = inner.blocks.iter().map(|&block| cx.index.blocks[block].length).sum();
    let more = peelable.iter().filter(has_effect).filter(|inst| !movable.contains(inst)).count() as u32;
    let checks = peelable.iter().filter(|&&inst| matches!(Effect::of(func, inst), Effect::Trap)).count();
    let is_hot = cx.offers(inner.header, &Kinds::ALL) || checks >= MANY_CHECKS;
    let is_worth_peeling = more > 0 && (cx.options.stress || (more * MAX_DILUTION >= length && is_hot));
    let peels = is_worth_peeling && length <= MAX_PEELED.min(*budget);
    let insts = if peels { peelable } else { movable };
    if insts.is_empty() {
        return if is_worth_peeling { Err(LARGE_LOOP) } else { Ok(None) };
    }

    let (mut numbers, mut firsts) = (Numbers::default(), HashMap::new());
    for &inst in insts.iter().filter(|_| !peels) {
        if let Some(key) = numbers.key(&func.dfg, inst) {
            numbers.equate(&func.dfg, inst, *firsts.entry(key).or_insert(inst));
        }
    }
    let staying = inner.insts(func).filter(|inst| !insts.contains(inst));
    let read: HashSet<Value> =
        staying.flat_map(|inst| func.dfg.inst_values(inst)).map(|value| numbers.of(value)).collect();
    for class in [RegClass::Int, RegClass::Vector] {
        let is_held = |&&value: &&Value| {
            RegClass::of(func.dfg.value_type(value)) == class && pattern::signed(&func.dfg, value).is_none()
        };
        let gained = insts
            .iter()
            .flat_map(|&inst| func.dfg.inst_results(inst))
            .filter(is_held)
            .filter(|value| read.contains(value));
        let operands = insts.iter().flat_map(|&inst| func.dfg.inst_args(inst)).filter(is_held);
        let freed: HashSet<_> =
            operands.filter(|&&value| !read.contains(&value) && !inner.defines(func, &cx.flow, value)).collect();
        let added = gained.count() as i32 - freed.len() as i32;
        let free = inner.free_registers(func, &cx.flow, cx.target, class);
        let lost_to_calls = (cx.target.registers(class) - cx.target.callee_saved(class)) as i32 - NOT_SAVED;
        if added > (free - if calls { lost_to_calls } else { 0 }).max(0) && !cx.options.stress {
            return Err(WOULD_SPILL);
        }
    }
    *budget -= if peels { length } else { 0 };
    Ok(Some(Plan { insts, peels, numbers }))
}

struct Search<'a, 'func> {
    cx: &'a Editor<'func>,
    inner: &'a InnerLoop,
    writes: Vec<Writes>,
}

impl Search<'_, '_> {
    /// The invariant loads and checks, with what is computed from them and the constants that this needs.
    fn invariants(&self, peels: bool) -> Vec<Inst> {
        let (func, flow, inner) = (self.cx.func(), &self.cx.flow, self.inner);
        if peels && inner.latches.len() > 1 {
            return Vec::new();
        }
        // By value, whether it depends on a load.
        let (mut known, mut found) = (HashMap::<Value, bool>::new(), Vec::new());
        let is_on_every_turn = |block: Block| flow.domtree.dominates(block, inner.latches[0], &func.layout);
        for &block in inner.blocks.iter().filter(|&&block| !peels || is_on_every_turn(block)) {
            for inst in func.layout.block_insts(block) {
                let operands = func.dfg.inst_args(inst);
                if operands.iter().any(|operand| !known.contains_key(operand) && inner.defines(func, flow, *operand)) {
                    continue;
                }
                let is_wanted = match Effect::of(func, inst) {
                    Effect::Pure => operands.iter().any(|operand| known.get(operand) == Some(&true)),
                    Effect::Load(access)
                        if self.is_unchanged(inst, &access) && (peels || self.can_run_anywhere(&access)) =>
                    {
                        true
                    }
                    Effect::Trap if peels => true,
                    Effect::Barrier if peels && only_way_on(func, inner, inst).is_some() => true,
                    _ => continue,
                };
                known.extend(func.dfg.inst_results(inst).iter().map(|&result| (result, is_wanted)));
                found.push((inst, is_wanted));
            }
        }
        let (mut needed, mut insts) = (HashSet::new(), Vec::new());
        for (inst, is_wanted) in found.into_iter().rev() {
            if is_wanted || func.dfg.inst_results(inst).iter().any(|result| needed.contains(result)) {
                needed.extend(func.dfg.inst_args(inst).iter().copied());
                insts.push(inst);
            }
        }
        insts.reverse();
        insts
    }

    /// A stack slot, or a field of Wasmtime's context or of a structure that this points to.
    fn can_run_anywhere(&self, access: &Access) -> bool {
        let (func, is_wasmtime) = (self.cx.func(), self.cx.runtime.sandbox.is_some());
        let context = func.special_param(ArgumentPurpose::VMContext).filter(|_| is_wasmtime);
        let is_field = matches!(access.address.base, Base([Part::Value(base) | Part::Loaded(base, _), Part::None, _]) if Some(base) == context);
        access.trap.is_none() && (is_field || access.address.slot(func, access.bytes).is_some())
    }

    fn is_unchanged(&self, load: Inst, access: &Access) -> bool {
        if access.flags.readonly() {
            return true;
        }
        let is_written = self.writes.iter().any(|some| some.may_change(self.cx.func(), self.cx.notes, access));
        !is_written && (self.can_run_anywhere(access) || !self.may_decide_a_branch(load))
    }

    fn may_decide_a_branch(&self, load: Inst) -> bool {
        let dfg = &self.cx.func().dfg;
        let mut reached: HashSet<Value> = dfg.inst_results(load).iter().copied().collect();
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for inst in self.inner.insts(self.cx.func()) {
                let is_reached = dfg.inst_args(inst).iter().any(|operand| reached.contains(operand));
                if is_reached && matches!(dfg.insts[inst].opcode(), Opcode::Brif | Opcode::Trapz | Opcode::Trapnz) {
                    return true;
                }
                reached.extend(dfg.inst_results(inst).iter().filter(|_| is_reached));
                for edge in pattern::edges(dfg, inst) {
                    for (argument, &param) in
                        edge.args(&dfg.value_lists).zip(dfg.block_params(edge.block(&dfg.value_lists)))
                    {
                        has_grown |=
                            argument.as_value().is_some_and(|value| reached.contains(&value)) && reached.insert(param);
                    }
                }
            }
        }
        false
    }
}

/// The edge that stays in the loop, if `inst` is a `brif` whose other edge leaves it.
fn only_way_on(func: &Function, inner: &InnerLoop, inst: Inst) -> Option<usize> {
    let InstructionData::Brif { blocks, .. } = func.dfg.insts[inst] else { return None };
    let [first, second] = blocks.map(|edge| inner.blocks.contains(&edge.block(&func.dfg.value_lists)));
    (first != second && inst != inner.latches[0]).then_some(usize::from(second))
}

/// `entry` is the jump into the loop. SSA form must be repaired afterwards, once aliases are resolved.
fn peel(func: &mut Function, inner: &InnerLoop, invariants: &[Inst], entry: Inst) -> Vec<Copies> {
    let copies = Vec::from_iter(inner.blocks.iter().map(|&block| control_flow::duplicate(func, block, None)));
    let position = |block: Block| inner.blocks.iter().position(|&own| own == block);
    for &(copy, _) in &copies {
        let branch = func.layout.last_inst(copy).expect("a block ends in a terminator");
        edit::redirect_edges(func, branch, |_, target, _| {
            if let Some(position @ 1..) = position(*target) {
                *target = copies[position].0;
            }
        });
    }
    control_flow::redirect(func, entry, 0, copies[0].0);
    for &inst in invariants {
        if let Some(edge) = only_way_on(func, inner, inst) {
            control_flow::fold(func, inst, edge);
            continue;
        }
        let home = func.layout.inst_block(inst).and_then(position).expect("it is in the loop");
        let results = func.dfg.inst_results(inst).to_vec();
        func.dfg.clear_results(inst);
        func.layout.remove_inst(inst);
        for result in results {
            func.dfg.change_to_alias(result, copies[home].1[&result]);
        }
    }
    let group = |(&block, (copy, renamed)): (&Block, &(Block, HashMap<Value, Value>))| {
        let mut group = Copies::of(func, block);
        group.add(*copy, renamed);
        group
    };
    inner.blocks.iter().zip(&copies).map(group).collect()
}
