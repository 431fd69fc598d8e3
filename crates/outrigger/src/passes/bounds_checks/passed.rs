//! Drops the bounds check of an index that has passed one already, in any dominator and before any number of calls.
//!
//! ```text
//! a = load (p > length - 16 ? null : base + p + 12)       a = load (p > length - 16 ? null : base + p + 12)
//! call f                                                  q = p > length - 16 ? 0 : p
//! b = load (p > length - 8 ? null : base + p + 4)         call f
//!                                                         b = load base + q + 4
//! ```
//!
//! Safe because: a memory never shrinks, and the first access traps unless `q` is `p`. A Spectre guard goes only for that
//! clamp, or for known bits, and both hold under speculation.
//! Pays when: the later access runs often enough to pay for the clamp.

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};
use smallvec::SmallVec;

use super::check::Check;
use super::{CHECK, COMPARISONS, PASSED_CHECK, SMALL_INDEX};
use crate::analysis::effects::Effect;
use crate::analysis::index::Kinds;
use crate::analysis::{bits, pattern};
use crate::edit::{self, Editor};
use crate::model::notes::MemoryField;

/// Caps the checks that are remembered for one index.
const MAX_PASSED: usize = 4;

/// Caps the terms of an address.
const MAX_TERMS: usize = 4;

/// The instructions of a clamp.
const CLAMP: f64 = 2.0;

const GUARDS: Kinds = Kinds::words(&[Opcode::SelectSpectreGuard]);

/// An access whose guard keeps `base + index + offset`, counting the access's own offset.
#[derive(Clone, Copy)]
struct Guarded {
    base: Value,
    offset: i32,
    bytes: u32,
}

struct Passed {
    check: Check,
    /// The first block that only the paths which pass it reach.
    block: Block,
    is_clamped: bool,
}

enum Plan {
    Remove,
    Unguard(Guarded),
    /// With the earlier guard.
    Clamp(Guarded, Inst),
}

pub(super) fn run(cx: &mut Editor) {
    if !super::may_have_checks(cx) {
        return;
    }
    let (func, mut passed, mut plans) = (cx.func(), HashMap::<Value, SmallVec<[Passed; 1]>>::new(), Vec::new());
    let (frequencies, slot) = (cx.frequencies(), cx.target.cpu.issue_slot());
    let has_checks = |block: Block| !cx.is_cold(block) && cx.index.blocks[block].kinds.meets(&COMPARISONS.or(GUARDS));
    for &block in cx.flow.domtree.cfg_rpo().filter(|&&block| has_checks(block)) {
        for check in func.layout.block_insts(block).filter_map(|inst| Check::at(cx, inst)) {
            let guarded = guarded_access(cx, &check);
            if check.guard.is_some() != guarded.is_some() {
                continue;
            }
            if is_small(cx, &check, guarded)
                && let Some(token) = cx.accept(check.inst, SMALL_INDEX, CHECK * slot)
            {
                plans.push((token, check, guarded.map_or(Plan::Remove, Plan::Unguard)));
                continue;
            }
            let known = passed.entry(check.index).or_default();
            let serves = |earlier: &&mut Passed| {
                cx.flow.domtree.block_dominates(earlier.block, block) && is_as_strict(&earlier.check, &check)
            };
            if let Some(earlier) = known.iter_mut().find(serves) {
                let needs_clamp = guarded.is_some() && !earlier.is_clamped;
                let clamp = if needs_clamp {
                    CLAMP * f64::from(frequencies.of(earlier.block) / frequencies.of(block))
                } else {
                    0.0
                };
                // The length need not be loaded, nor the address formed in a register.
                if let Some(token) = cx.accept(check.inst, PASSED_CHECK, (2.0 * CHECK - clamp) * slot) {
                    let plan =
                        guarded.zip(earlier.check.guard).map_or(Plan::Remove, |(own, guard)| Plan::Clamp(own, guard));
                    plans.push((token, check, plan));
                    earlier.is_clamped = true;
                    continue;
                }
            }
            if let Some(block) = block_after(cx, &check, block) {
                known.drain(..(known.len() + 1).saturating_sub(MAX_PASSED));
                known.push(Passed { check, block, is_clamped: false });
            }
        }
    }
    let (mut clamps, mut pointers) = (HashMap::new(), HashMap::new());
    for (token, check, plan) in plans {
        cx.apply(token, |func| match plan {
            Plan::Remove => check.remove(func),
            Plan::Unguard(access) => redirect(func, check.inst, access, check.index, &mut pointers),
            Plan::Clamp(access, guard) => {
                let index = *clamps.entry(guard).or_insert_with(|| clamp(func, guard, check.index));
                redirect(func, check.inst, access, index, &mut pointers);
            }
        });
    }
}

fn is_as_strict(earlier: &Check, later: &Check) -> bool {
    // Wasmtime leaves an access's bytes unchecked only if the memory has guard pages, which then catch a single byte too.
    // A bulk operation that is empty touches no such page.
    let covers = later.bytes <= earlier.bytes || (later.bytes == 1 && !may_be_bulk(earlier));
    covers && earlier.guard.is_some() == later.guard.is_some() && !may_be_bulk(later)
}

/// The check of a bulk operation has no bytes. It stays, since the checker of artifacts needs it for the guards that follow.
fn may_be_bulk(check: &Check) -> bool {
    check.guard.is_none() && check.bytes == 0
}

fn is_small(cx: &Editor, check: &Check, guarded: Option<Guarded>) -> bool {
    let (width, least) =
        (bits::width_by_masks(&cx.func().dfg, check.index), cx.runtime.sandbox.map(|it| it.min_memory_bytes));
    let reach = guarded.map_or(check.bytes, |access| access.offset as u64 + u64::from(access.bytes));
    width < u32::BITS && (1 << width) - 1 + reach <= least.unwrap_or(0).into() && !may_be_bulk(check)
}

fn block_after(cx: &Editor, check: &Check, block: Block) -> Option<Block> {
    let dfg = &cx.func().dfg;
    let Some(edge) = pattern::edges(dfg, check.inst).get(1) else { return Some(block) };
    Some(edge.block(&dfg.value_lists)).filter(|&next| cx.flow.cfg.pred_iter(next).nth(1).is_none())
}

fn guarded_access(cx: &Editor, check: &Check) -> Option<Guarded> {
    let (func, dfg) = (cx.func(), &cx.func().dfg);
    let mut pending = SmallVec::<[Value; MAX_TERMS]>::from_elem(dfg.inst_args(check.guard?)[2], 1);
    let (Effect::Load(access) | Effect::Store(access)) = Effect::of(func, check.inst) else { return None };
    let (mut base, mut indices, mut offset) = (None, 0, dfg.insts[check.inst].load_store_offset()?);
    for _ in 0..2 * MAX_TERMS {
        let Some(term) = pending.pop() else { break };
        if term == check.index {
            indices += 1;
        } else if let Some(constant) = pattern::signed(dfg, term) {
            offset = offset.checked_add(constant.try_into().ok()?)?;
        } else if cx.runtime.memory_field(func, term) == Some(MemoryField::Base) && base.is_none() {
            base = Some(term);
        } else {
            pending.extend(pattern::operands::<2>(dfg, term, Opcode::Iadd)?);
        }
    }
    let is_plain = pending.is_empty() && indices == 1 && offset >= 0 && access.trap.is_some();
    Some(Guarded { base: base?, offset, bytes: access.bytes }).filter(|_| is_plain)
}

/// The index, or zero where `guard` gives null.
fn clamp(func: &mut Function, guard: Inst, index: Value) -> Value {
    let &[condition, zero, _] = func.dfg.inst_args(guard) else { unreachable!("it is a select") };
    let next = func.layout.next_inst(guard).expect("a block ends in a terminator");
    debug_assert_eq!(func.dfg.value_type(index), types::I64);
    edit::cursor(func, next, guard).ins().select_spectre_guard(condition, zero, index)
}

/// `pointers` has the sums that have been made, by block.
fn redirect(
    func: &mut Function,
    inst: Inst,
    access: Guarded,
    index: Value,
    pointers: &mut HashMap<(Option<Block>, Value, Value), Value>,
) {
    let key = (func.layout.inst_block(inst), access.base, index);
    let sum = *pointers.entry(key).or_insert_with(|| edit::cursor(func, inst, inst).ins().iadd(access.base, index));
    if let InstructionData::Load { arg: pointer, offset, .. }
    | InstructionData::Store { args: [_, pointer], offset, .. } = &mut func.dfg.insts[inst]
    {
        (*pointer, *offset) = (sum, access.offset.into());
    }
}
