//! Inlines small functions, those with one caller, routines for wide products and, with a profile, whatever is hot.
//!
//! ```text
//! v2 = call get(v1)          v2 = load.i32 v1+8
//! ```
//!
//! Safe because: a callee has no frame of its own, so only its place in a backtrace is lost. It brings its checks of fuel
//! and of the epoch with it, except where `fuel` or an earlier check of the epoch serves for them.
//! Pays when: the call costs as much as the body, or runs often enough to be worth the growth.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, Opcode, SigRef, UserExternalName, Value};
use cranelift_codegen::{CodegenResult, Context};

use super::{Callee, Caller, blocks_in_loops, callee, direct_callee, fuel, insts, metering};
use crate::analysis::measured::Measured;
use crate::analysis::pattern;
use crate::edit;
use crate::model::module::{Body, Facts, HINTED_CALLS, Wasm, name_of};
use crate::model::notes::EventKind;
use crate::model::notes::Runs;

/// The size of a callee that is inlined anywhere, and in a loop.
const TINY: usize = 10;
const SMALL: usize = 32;

/// The same for one that has no other caller.
const ONLY_CALLER: [usize; 2] = [30, 120];

/// A function of this size is inlined into itself, once.
const RECURSIVE: usize = 48;

/// What each constant argument adds to those, since part of the callee may then fold away.
const PER_CONSTANT: usize = 4;
const MAX_CONSTANTS: usize = 4;

/// With a profile, a callee may have one instruction for each such share of the program's work that its calls make up.
const SHARE_PER_INSTRUCTION: f32 = 1e-6;
const MAX_HOT: usize = 500;

/// A hint makes a call hot if it runs this often for one call of the caller.
const HOT_HINT: f32 = 8.0;
const MAX_HINTED: usize = 100;

/// A caller may grow by half its size and this much, or with a profile by its size and this much.
const FREE_GROWTH: usize = 100;
const FREE_HOT_GROWTH: usize = 1500;

/// A false profile can call everything hot. So the callers of a module share this much free growth, and one
/// instruction more for so many bytes of its code.
const FREE_MODULE_GROWTH: usize = 30_000;
const BYTES_PER_GROWTH: usize = 2;

/// Cap the bulk that one caller takes in, and the values that it has by itself. Together they keep it well inside
/// Cranelift's limits of 2^16 memory flags and 2^21 virtual registers.
const MAX_BULK: usize = 1 << 17;
const MAX_CALLER_VALUES: usize = 1 << 19;

/// In a larger caller, regalloc2 adds more spill code for an inlined body than the call cost.
const MAX_CALLER_FOR_REGALLOC2: usize = 500;

/// Caps the calls to routines in one caller. A 1,024-bit product, written out in full, makes 256.
const MAX_ROUTINES: usize = 256;

/// Caps how deep calls are followed.
const MAX_ROUNDS: usize = 3;

/// A wasm body has at most about this many bytes for each instruction of its size, and this many besides.
const BYTES_PER_INSTRUCTION: usize = 6;
const FREE_BYTES: usize = 12;

/// Gives the callee of this name, if it may be inlined and passes the test.
pub(crate) type Callees<'a> = &'a dyn Fn(&UserExternalName, &dyn Fn(&Callee) -> bool) -> Option<Arc<Callee>>;

#[derive(Clone)]
struct Choice {
    callee: Arc<Callee>,
    /// Whether it keeps the checks of the epoch and of fuel at its entry.
    needs_check: bool,
}

impl Choice {
    fn body(&self) -> &Function {
        self.callee.unchecked.as_ref().filter(|_| !self.needs_check).unwrap_or(&self.callee.body)
    }
}

struct Budget {
    growth: usize,
    routines: usize,
    bulk: usize,
}

pub(crate) fn inline(
    ctx: &mut Context,
    caller: &mut Caller,
    callees: Callees,
    has_allocator: bool,
) -> CodegenResult<()> {
    let Caller { facts, runs, .. } = *caller;
    let is_possible = !ctx.func.dfg.ext_funcs.is_empty()
        && ctx.func.dfg.num_values() <= MAX_CALLER_VALUES
        && !facts.runtime.is_debugged
        && ctx.func.dfg.values_labels.is_none()
        && (facts.wasm.is_some() || !callee::has_regions(&ctx.func));
    if !is_possible || caller.measured.never_ran() || !(runs("inline") || runs("wide")) {
        return Ok(());
    }
    let size = ctx.func.dfg.num_insts() / 2;
    let growth = match caller.measured.calls {
        Some(_) => size + free_hot_growth(facts),
        None if size > MAX_CALLER_FOR_REGALLOC2 && !has_allocator => 0,
        None => size / 2 + FREE_GROWTH,
    };
    let (mut budget, mut first_new) = (Budget { growth, routines: MAX_ROUTINES, bulk: MAX_BULK }, 0);
    for _ in 0..MAX_ROUNDS {
        let mut chosen = choose(&ctx.func, caller, callees, first_new, &mut budget);
        if chosen.is_empty() {
            break;
        }
        (caller.before_edit)(&ctx.func);
        first_new = ctx.func.dfg.num_insts();
        if facts.runtime.out_of_gas.is_some() {
            chosen = spare_fuel_checks(&mut ctx.func, chosen);
        }
        let has_more = chosen.iter().any(|(_, choice)| choice.callee.has_warm_call);
        apply(ctx, caller, chosen)?;
        if !has_more {
            break;
        }
    }
    Ok(())
}

/// Whether a wasm function is called, and is short enough to be considered at any call.
pub(crate) fn is_small_callee(wasm: &Wasm, name: &UserExternalName) -> bool {
    let (Some(position), Some(body)) = (wasm.position(name), wasm.body(name)) else { return false };
    body.can_return && wasm.graph.node(position).call_sites > 0 && may_fit(body, TINY)
}

fn may_fit(body: &Body, size: usize) -> bool {
    size > 0 && body.warm_bytes <= BYTES_PER_INSTRUCTION * size + FREE_BYTES
}

fn free_hot_growth(facts: &Facts) -> usize {
    let Some(wasm) = &facts.wasm else { return FREE_HOT_GROWTH };
    let shared = FREE_MODULE_GROWTH + wasm.code_bytes / BYTES_PER_GROWTH;
    (shared / wasm.profiled_callers.max(1)).clamp(FREE_GROWTH, FREE_HOT_GROWTH)
}

/// The largest callee that a call is worth. Another input may take a hot function to calls that the training did not make.
fn limit(measured: &Measured, call: Inst, is_in_hot_function: bool, estimate: impl FnOnce() -> usize) -> usize {
    match (measured.total(call), measured.program_work) {
        (Some(runs), Some(work)) => {
            let earned = ((runs / work.max(1.0) / SHARE_PER_INSTRUCTION) as usize).clamp(TINY, MAX_HOT);
            if is_in_hot_function { earned.max(estimate()) } else { earned }
        }
        (None, Some(_)) if !is_in_hot_function => 0,
        (Some(runs), None) if runs >= HOT_HINT * measured.calls.unwrap_or(HINTED_CALLS as f32) => MAX_HINTED,
        _ => estimate(),
    }
}

/// The same with no profile. `is_original` unless the call has come with another callee.
fn estimate(
    func: &Function,
    facts: &Facts,
    call: Inst,
    name: &UserExternalName,
    is_in_loop: bool,
    is_original: bool,
) -> usize {
    let mut size = if is_in_loop { SMALL } else { TINY };
    if let Some(wasm) = &facts.wasm
        && let Some(callee) = wasm.position(name)
    {
        if wasm.graph.calls_itself(callee) {
            return if is_original && func.name.get_user() == Some(name) { RECURSIVE } else { 0 };
        } else if is_original && wasm.graph.node(callee).call_sites == 1 {
            size = ONLY_CALLER[usize::from(is_in_loop)].max(size);
        }
    }
    let constants =
        func.dfg.inst_args(call).iter().filter(|&&argument| pattern::unsigned(&func.dfg, argument).is_some());
    size + PER_CONSTANT * constants.take(MAX_CONSTANTS).count()
}

/// In layout order. Only instructions numbered from `first_new` are considered.
fn choose(
    func: &Function,
    caller: &Caller,
    callees: Callees,
    first_new: usize,
    budget: &mut Budget,
) -> Vec<(Inst, Choice)> {
    let Caller { facts, runs, measured, .. } = caller;
    let (in_loops, mut wanted) = (std::cell::LazyCell::new(|| blocks_in_loops(func)), Vec::new());
    let is_hot = facts.wasm.as_ref().is_some_and(|wasm| {
        func.name.get_user().and_then(|name| wasm.body(name)).is_some_and(|body| wasm.is_hot(body))
    });
    let (inlines, has_routines) = (runs("inline"), runs("wide"));
    for call in insts(func).filter(|&inst| !edit::is_older(inst, first_new)) {
        let opcode = func.dfg.insts[call].opcode();
        let Some(func_ref) = direct_callee(func, call).filter(|_| !opcode.is_return()) else { continue };
        let (Some(name), Some(block)) = (name_of(func, func_ref), func.layout.inst_block(call)) else { continue };
        let body = facts.wasm.as_ref().map(|wasm| wasm.body(name));
        if body.is_some_and(|body| body.is_none_or(|body| !body.can_return)) || func.layout.is_cold(block) {
            continue;
        }
        let by_estimate = || estimate(func, facts, call, name, in_loops.contains(block), first_new == 0);
        let size = if inlines { limit(measured, call, is_hot, by_estimate) } else { 0 };
        let may_be_routine = has_routines && opcode == Opcode::Call;
        let is_promising =
            body.flatten().is_none_or(|body| (body.may_be_routine && may_be_routine) || may_fit(body, size));
        let data = &func.dfg.ext_funcs[func_ref];
        let fits = |callee: &Callee| {
            let is_same = func.dfg.signatures[data.signature] == callee.body.signature && !data.patchable;
            let is_small = if callee.is_routine { may_be_routine } else { size > 0 && callee.size <= size };
            is_same && is_small && func.dfg.user_stack_map_entries(call).is_none()
        };
        if is_promising && let Some(callee) = callees(name, &fits) {
            wanted.push((call, size, callee));
        }
    }
    // The budget goes first to the calls that are worth most for their size.
    wanted.sort_by_key(|(_, limit, callee)| 64 * callee.size / limit.max(&1));
    let mut chosen = HashMap::new();
    for (call, _, callee) in wanted {
        let (left, cost) =
            if callee.is_routine { (&mut budget.routines, 1) } else { (&mut budget.growth, callee.size.max(1)) };
        if cost <= *left && callee.bulk <= budget.bulk {
            *left -= cost;
            budget.bulk -= callee.bulk;
            chosen.insert(call, callee);
        }
    }
    let mut choices = Vec::new();
    if !chosen.is_empty() {
        metering::visit_calls(func, &facts.runtime, |_, call, is_fresh| {
            let Some(callee) = chosen.remove(&call) else { return false };
            let (is_leaf, needs_check) = (callee.is_leaf, facts.runtime.new_epoch.is_some() && !is_fresh);
            choices.push((call, Choice { callee, needs_check }));
            is_leaf
        });
    }
    choices
}

/// Every callee keeps its check of the fuel, but for the routines that `fuel` can test for together.
fn spare_fuel_checks(func: &mut Function, chosen: Vec<(Inst, Choice)>) -> Vec<(Inst, Choice)> {
    let routines =
        chosen.iter().filter_map(|(call, choice)| Some((*call, choice.callee.fuel.filter(|_| !choice.needs_check)?)));
    let routines = Vec::from_iter(routines);
    let copies = if routines.is_empty() { Vec::new() } else { fuel::version(func, &routines) };
    let copies: HashMap<Inst, Inst> = copies.into_iter().map(|(copy, original)| (original, copy)).collect();
    let with_check = |(call, choice): (Inst, Choice)| match copies.get(&call) {
        Some(&copy) => (copy, choice),
        None => (call, Choice { needs_check: true, ..choice }),
    };
    chosen.into_iter().map(with_check).collect()
}

/// A call that was inlined, and the numbers that Cranelift added to its callee's entities.
struct Inlined {
    call: Inst,
    first_block: u32,
    first_inst: u32,
    first_signature: u32,
}

struct Inliner<'a> {
    chosen: &'a BTreeMap<Inst, Choice>,
    done: Vec<Inlined>,
}

impl Inline for Inliner<'_> {
    fn inline(&mut self, caller: &Function, call: Inst, _: Opcode, _: FuncRef, _: &[Value]) -> InlineCommand<'_> {
        let (Some(choice), dfg) = (self.chosen.get(&call), &caller.dfg) else { return InlineCommand::KeepCall };
        let [first_block, first_inst, first_signature] =
            [dfg.num_blocks(), dfg.num_insts(), dfg.signatures.len()].map(|count| count as u32);
        self.done.push(Inlined { call, first_block, first_inst, first_signature });
        InlineCommand::Inline { callee: Cow::Borrowed(choice.body()), visit_callee: false }
    }
}

fn apply(ctx: &mut Context, caller: &mut Caller, chosen: Vec<(Inst, Choice)>) -> CodegenResult<()> {
    // Cranelift moves all that follows a call to a new block. Splitting from the end first leaves it one jump to move.
    for &(call, ref choice) in chosen.iter().rev() {
        let kind = if choice.callee.is_routine { EventKind::InlinedProduct } else { EventKind::Inlined };
        caller.note(&ctx.func, call, kind);
        if ctx.func.layout.next_inst(call).is_some() {
            edit::control_flow::split_after(&mut ctx.func, call);
        }
    }
    let chosen = BTreeMap::from_iter(chosen);
    let mut inliner = Inliner { chosen: &chosen, done: Vec::new() };
    ctx.inline(&mut inliner)?;
    let (func, mut end) = (&mut ctx.func, None);
    for inlined in inliner.done.iter().rev() {
        let (choice, srcloc) = (&chosen[&inlined.call], func.srcloc(inlined.call));
        let copies = inlined.first_inst..end.replace(inlined.first_inst).unwrap_or(func.dfg.num_insts() as u32);
        // A trap in the body is reported at the call.
        for copy in copies.filter(|_| !srcloc.is_default()) {
            func.set_srcloc(Inst::from_u32(copy), srcloc);
        }
        for signature in choice.callee.table_calls.iter() {
            caller.table_calls.insert(SigRef::from_u32(inlined.first_signature + signature.as_u32()));
        }
        copy_counts(func, &mut caller.measured, inlined, choice);
    }
    Ok(())
}

/// Scales the callee's profile to this call's share of it.
fn copy_counts(func: &Function, measured: &mut Measured, inlined: &Inlined, choice: &Choice) {
    let (body, own) = (choice.body(), &choice.callee.measured);
    let scale = measured.total(inlined.call).zip(own.calls.filter(|&calls| calls > 0.0)).map(|(here, all)| here / all);
    let moved = |block: Block| Block::from_u32(inlined.first_block + block.as_u32());
    for block in body.layout.blocks().filter(|_| !own.insts.is_empty()) {
        for (inst, copy) in body.layout.block_insts(block).zip(func.layout.block_insts(moved(block))) {
            if let Some(Runs { total, edges }) = own.insts.get(&inst) {
                let edges = edges.iter().map(|&(target, count)| (moved(target), count)).collect();
                measured
                    .insts
                    .insert(copy, Runs { total: total.zip(scale).map(|(total, scale)| total * scale), edges });
            }
        }
    }
}
