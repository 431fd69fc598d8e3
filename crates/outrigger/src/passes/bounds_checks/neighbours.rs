//! Lets one of Wasmtime's explicit bounds checks serve for neighbouring accesses.
//!
//! ```text
//! if p > length - 4: trap; a = load p          if p > length - 8: trap; a = load p
//! if p > length - 8: trap; b = load p+4        b = load p+4
//! ```
//!
//! Safe because: a check goes only for an earlier one that is as strict. That is made stricter only if nothing could be
//! seen between the two, and both trap alike. An access that takes another's guard stays near enough to null to be caught.
//! Pays when: always.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, TrapCode};
use outrigger_ir::refusal::TRAP_ORDER;

use super::check::Check;
use super::{CHECK, COMPARISONS, SHARE_CHECK};
use crate::analysis::address::Address;
use crate::analysis::effects::Effect;
use crate::analysis::pattern;
use crate::edit::{self, Editor};

/// Caps the earlier checks that are remembered.
const MAX_KNOWN: usize = 8;

/// Wasmtime takes a fault for a trap only in these first bytes of the address space.
const NEAR_NULL_BYTES: i64 = 32;

#[derive(Clone, Copy)]
struct Passed {
    check: Check,
    /// Whether nothing that could be seen has happened since, and every path goes on.
    is_fresh: bool,
}

struct Plan {
    earlier: Check,
    later: Check,
}

pub(super) fn run(cx: &mut Editor) {
    if !super::may_have_checks(cx) {
        return;
    }
    let (func, mut at_end, mut plans) = (cx.func(), SecondaryMap::<Block, Vec<Passed>>::new(), Vec::new());
    for &block in cx.flow.domtree.cfg_rpo().filter(|&&block| !cx.is_cold(block)) {
        let mut predecessors = cx.flow.cfg.pred_iter(block);
        let mut known = match (predecessors.next(), predecessors.next()) {
            (Some(only), None) => at_end[only.block].clone(),
            _ => Vec::new(),
        };
        if known.is_empty() && !cx.index.blocks[block].kinds.meets(&COMPARISONS) {
            continue;
        }
        for inst in func.layout.block_insts(block) {
            if let Some(check) = Check::at(cx, inst).filter(|check| has_own_guard(cx, check)) {
                visit(cx, check, &mut known, &mut plans);
            } else if can_be_seen(func, inst) {
                known.iter_mut().for_each(|earlier| earlier.is_fresh = false);
            }
        }
        at_end[block] = known;
    }
    for (token, plan) in plans {
        cx.apply(token, |func| apply(func, &plan));
    }
}

/// A load that a check has passed cannot fault, or does so with the same code.
fn can_be_seen(func: &Function, inst: Inst) -> bool {
    match Effect::of(func, inst) {
        Effect::Pure => false,
        Effect::Load(access) => access.trap.is_some_and(|code| code != TrapCode::HEAP_OUT_OF_BOUNDS),
        _ => func.dfg.insts[inst].opcode() != Opcode::Jump,
    }
}

/// Whether its guard, if it has one, gives the very address of this access and of no other.
fn has_own_guard(cx: &Editor, check: &Check) -> bool {
    let (func, Some(guard)) = (cx.func(), check.guard) else { return true };
    cx.index.uses.count(func.dfg.first_result(guard)) == 1
        && func.layout.inst_block(guard) == func.layout.inst_block(check.inst)
        && func.dfg.insts[check.inst].load_store_offset() == Some(0)
}

fn visit(cx: &Editor, later: Check, known: &mut Vec<Passed>, plans: &mut Vec<(edit::Accepted, Plan)>) {
    let func = cx.func();
    let is_alike = |Passed { check: earlier, .. }: &&mut Passed| {
        (earlier.index, earlier.length) == (later.index, later.length) && can_share_guard(func, earlier, &later)
    };
    let mut is_shared = false;
    if let Some(Passed { check: earlier, is_fresh }) = known.iter_mut().rev().find(is_alike) {
        if later.bytes > earlier.bytes && !(*is_fresh && trap_alike(func, earlier.inst, later.inst)) {
            cx.refuse(later.inst, TRAP_ORDER);
        } else if let Some(token) = cx.accept(later.inst, SHARE_CHECK, CHECK * cx.target.cpu.issue_slot()) {
            plans.push((token, Plan { earlier: *earlier, later }));
            (earlier.bytes, is_shared) = (earlier.bytes.max(later.bytes), true);
        }
    }
    let stores = func.dfg.insts[later.inst].opcode().can_store();
    for earlier in known.iter_mut() {
        earlier.is_fresh &= !stores && trap_alike(func, earlier.check.inst, later.inst);
    }
    if !is_shared {
        known.drain(..(known.len() + 1).saturating_sub(MAX_KNOWN));
        known.push(Passed { check: later, is_fresh: !stores });
    }
}

/// How far the later guarded address is past the earlier.
fn distance(func: &Function, guards: [Inst; 2]) -> Option<i64> {
    let [earlier, later] = guards.map(|guard| Address::of(func, func.dfg.inst_args(guard)[2], 0));
    (earlier.base == later.base).then(|| later.offset - earlier.offset)
}

fn can_share_guard(func: &Function, earlier: &Check, later: &Check) -> bool {
    match (earlier.guard, later.guard, Effect::of(func, later.inst)) {
        (None, None, _) => true,
        (Some(first), Some(second), Effect::Load(access) | Effect::Store(access)) => distance(func, [first, second])
            .is_some_and(|by| (0..=NEAR_NULL_BYTES - i64::from(access.bytes)).contains(&by)),
        _ => false,
    }
}

/// Whether a failure of either does the same, but for its source location.
fn trap_alike(func: &Function, a: Inst, b: Inst) -> bool {
    let dfg = &func.dfg;
    let (Some(a), Some(b)) = (pattern::edges(dfg, a).first(), pattern::edges(dfg, b).first()) else {
        return [a, b].iter().all(|&inst| pattern::edges(dfg, inst).is_empty());
    };
    let steps = |block: Block| {
        let effects = func.layout.block_insts(block).filter(|&inst| dfg.insts[inst].opcode() != Opcode::Iconst);
        effects.map(|inst| {
            let operands = dfg.inst_args(inst).iter().map(|&value| pattern::unsigned(dfg, value).ok_or(value));
            let callee =
                if let InstructionData::Call { func_ref, .. } = dfg.insts[inst] { Some(func_ref) } else { None };
            let is_known = callee.is_some() || dfg.insts[inst].opcode() == Opcode::Trap;
            (callee, dfg.insts[inst].trap_code(), Vec::from_iter(operands), Some(inst).filter(|_| !is_known))
        })
    };
    steps(a.block(&dfg.value_lists)).eq(steps(b.block(&dfg.value_lists)))
}

fn apply(func: &mut Function, Plan { earlier, later }: &Plan) {
    if later.bytes > earlier.bytes {
        let reader = earlier.guard.unwrap_or(earlier.inst);
        let at = &mut edit::cursor(func, reader, reader);
        let bytes = edit::constant(at, at.func.dfg.value_type(later.length), later.bytes);
        let bound = at.ins().isub(later.length, bytes);
        func.dfg.inst_args_mut(reader)[0] = at.ins().icmp(IntCC::UnsignedGreaterThan, later.index, bound);
    }
    if let Some(guards) = earlier.guard.zip(later.guard) {
        let (by, shared) = (distance(func, guards.into()).expect("they are near"), func.dfg.first_result(guards.0));
        if let InstructionData::Load { arg: pointer, offset, .. }
        | InstructionData::Store { args: [_, pointer], offset, .. } = &mut func.dfg.insts[later.inst]
        {
            (*pointer, *offset) = (shared, (by as i32).into());
        }
    } else {
        later.remove(func);
    }
}
