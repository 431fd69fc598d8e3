//! Pairs neighbouring loads and stores, after LLVM's `AArch64LoadStoreOptimizer`.
//!
//! ```text
//! ldr q0, [x0, #16]      ldp q0, q1, [x0, #16]
//! add x1, x1, x2         add x1, x1, x2
//! ldr q1, [x0, #32]
//! ```
//!
//! It runs over VCode, before register allocation. Lowering keeps a block's effects in order, so each machine access is
//! judged by the CLIF instruction that it came from, with the same analyses as the memory pass. A second load moves up
//! and a first store moves down, so every register is defined where it is needed.
//!
//! Safe because: every move is put to `Effect::hazard`, a pair touches only its members' bytes, and stores are paired
//! only where none can fault.
//! Pays when: the pair's address is in a register already, and its offset fits.

use cranelift_codegen::ir::{Function, Inst, Value};
use outrigger_ir::address::peel;
use outrigger_ir::effects::Access;
use outrigger_ir::refusal::Refusal;
use outrigger_ir::refusal::{OUT_OF_RANGE, PARTIAL_STORE, UNLIKE_FLAGS};
use outrigger_ir::sequence::Sequence;
use outrigger_ir::traps::{StoreRules, Traps};

use super::encode::{Pair, Width};

/// Caps how many effects an access moves past, and so how much longer it holds a register.
const REACH: usize = 6;

/// What lowering made of the function.
pub trait Lowered {
    /// The register that `access` moves, if it became one plain load or store.
    fn width(&self, access: Inst) -> Option<Width>;

    /// Whether `pointer` is computed, and not only folded into its users.
    fn has_register(&self, pointer: Value) -> bool;
}

pub struct Plan {
    pub pair: Pair,
    pub base: Value,
    /// The accesses of the lower address and of the higher.
    pub members: [Inst; 2],
    /// The member whose place the pair takes.
    pub place: Inst,
}

/// The pairs to make and those refused, each with its first member.
pub fn plan(func: &Function, lowered: &impl Lowered, rules: StoreRules) -> Vec<(Inst, Result<Plan, Refusal>)> {
    let (mut plans, mut sequence, mut is_taken) = (Vec::new(), Sequence::default(), Vec::new());
    for block in func.layout.blocks() {
        sequence.build(func, block);
        is_taken.clear();
        is_taken.resize(sequence.entries.len(), false);
        for first in 0..sequence.entries.len() {
            let member = |position: usize| Member::at(&sequence, lowered, position).filter(|_| !is_taken[position]);
            let Some(one) = member(first) else { continue };
            let mut later = (first + 1..sequence.entries.len()).take(REACH).filter_map(member);
            let Some(other) = later.find(|other| one.is_beside(other)) else { continue };
            let plan = plan_pair(func, lowered, rules, &sequence, [one, other]);
            if plan.is_ok() {
                is_taken[other.position] = true;
                sequence.merge(if one.stores { [other.position, first] } else { [first, other.position] });
            }
            plans.push((one.inst, plan));
        }
    }
    plans
}

#[derive(Clone, Copy)]
struct Member {
    position: usize,
    inst: Inst,
    access: Access,
    stores: bool,
    width: Width,
}

impl Member {
    fn at(sequence: &Sequence, lowered: &impl Lowered, position: usize) -> Option<Self> {
        let (inst, store) = (sequence.entries[position].inst, sequence.store(position));
        let access = *store.or(sequence.load(position))?;
        let width = lowered.width(inst).filter(|width| width.bytes() == i64::from(access.bytes))?;
        Some(Self { position, inst, access, stores: store.is_some(), width })
    }

    fn is_beside(&self, other: &Self) -> bool {
        let (one, two) = (self.access.address, other.access.address);
        (self.stores, self.width, one.base) == (other.stores, other.width, two.base)
            && (one.offset - two.offset).abs() == self.width.bytes()
    }
}

fn plan_pair(
    func: &Function,
    lowered: &impl Lowered,
    rules: StoreRules,
    sequence: &Sequence,
    [first, second]: [Member; 2],
) -> Result<Plan, Refusal> {
    let (one, other) = (first.access.flags, second.access.flags);
    if (one.trap_code(), one.alias_region(), one.readonly())
        != (other.trap_code(), other.alias_region(), other.readonly())
    {
        return Err(UNLIKE_FLAGS);
    }
    let [low, high] =
        if first.access.address.offset < second.access.address.offset { [first, second] } else { [second, first] };
    let (start, positions) = (low.access.address.offset, [first.position, second.position]);
    if first.stores {
        let traps = Traps::of(rules, sequence, &positions, start..high.access.end())?;
        if !matches!(traps, Traps::Never | Traps::Relaxed) {
            return Err(PARTIAL_STORE);
        }
        sequence.check_sink(&positions, |_| traps.remain(false))?;
    } else {
        sequence.check_hoist(&positions)?;
    }
    // The second load's pointer may not exist yet where the first is.
    let pointers = [first, second].into_iter().take(1 + usize::from(first.stores));
    let mut addresses = pointers.filter_map(|member| {
        let (base, offset) = peel(func, member.inst);
        let pair = Pair::new(first.stores, first.width, offset + (start - member.access.address.offset))?;
        lowered.has_register(base).then_some((pair, base))
    });
    let (pair, base) = addresses.next().ok_or(OUT_OF_RANGE)?;
    Ok(Plan { pair, base, members: [low.inst, high.inst], place: if first.stores { second.inst } else { first.inst } })
}
