//! A function, in the forms in which it is inlined.

use cranelift_codegen::ir::{Function, Inst, Opcode};

use super::{Caller, fuel, insts, metering};
use crate::analysis::effects::{Effect, is_constant_memory};
use crate::analysis::index::WIDE_PRODUCTS;
use crate::analysis::measured::Measured;
use crate::model::module::{Facts, Runtime};

/// Caps the instructions of a routine, once it is optimised. Bounds checks can double those of the arithmetic.
const MAX_ROUTINE: usize = 56;

#[derive(Debug)]
pub(crate) struct Callee {
    pub(super) body: Function,
    /// Without the checks at its entry, if it has any.
    pub(super) unchecked: Option<Function>,
    /// Of both forms, unless it is a routine.
    pub(super) measured: Measured,
    /// About the machine instructions that it becomes.
    pub(super) size: usize,
    pub(super) is_leaf: bool,
    /// A 128-bit product such as `__multi3`, whatever its name. It is optimised first, so that its product is found once,
    /// with no caller's arithmetic mixed in. The caller's e-graph then folds away the high halves that are zero.
    pub(super) is_routine: bool,
    pub(super) fuel: Option<fuel::Charge>,
}

impl Callee {
    /// `optimize` finds the products in a function.
    pub(crate) fn new(
        mut body: Function,
        facts: &Facts,
        runs: &dyn Fn(&str) -> bool,
        optimize: impl Fn(Function) -> Option<Function>,
    ) -> Option<Self> {
        let (runtime, measured) = (&facts.runtime, Caller::new(&mut body, facts, runs).measured);
        // Inlining would copy what is attached, and the caller would take it for its own.
        let masks = body.dfg.immediates.values_mut();
        masks.filter(|mask| mask.len() != 16 || mask.as_slice()[0] >= 32).for_each(|mask| *mask = [0; 16][..].into());
        if !can_be_inlined(&body, facts) {
            return None;
        }
        let unchecked = metering::is_metered(runtime).then(|| {
            let mut copy = body.clone();
            metering::remove_entry_checks(&mut copy, runtime);
            copy
        });
        let plainest = unchecked.as_ref().unwrap_or(&body);
        let is_call =
            |inst| body.dfg.insts[inst].opcode().is_call() && !metering::is_part_of_check(&body, runtime, inst);
        let (is_leaf, size) = (!insts(&body).any(is_call), size(plainest, runtime));
        let products =
            insts(&body).filter(|&inst| matches!(body.dfg.insts[inst].opcode(), Opcode::Imul | Opcode::Umulhi)).count();
        let may_be_routine = is_leaf && runs("wide") && products >= 2 && size <= 4 * MAX_ROUTINE;
        let Some(routine) = may_be_routine.then(|| optimize(plainest.clone())).flatten().filter(is_routine) else {
            return Some(Self { body, unchecked, measured, size, is_leaf, is_routine: false, fuel: None });
        };
        let fuel = runtime.out_of_gas.as_ref().and_then(|_| fuel::Charge::of(&routine));
        let (body, unchecked) = if unchecked.is_some() { (optimize(body)?, Some(routine)) } else { (routine, None) };
        Some(Self { body, unchecked, measured: Measured::default(), size, is_leaf, is_routine: true, fuel })
    }
}

/// Its halves must not have been joined: the e-graph cannot see through `isplit`.
fn is_routine(func: &Function) -> bool {
    func.layout.entry_block() == func.layout.last_block()
        && insts(func).any(|inst| WIDE_PRODUCTS.has(&func.dfg, inst))
        && insts(func).nth(MAX_ROUTINE).is_none()
}

/// Nothing in it may depend on having a frame of its own.
fn can_be_inlined(func: &Function, facts: &Facts) -> bool {
    use Opcode::*;
    let is_movable = |inst: Inst| {
        let data = func.dfg.insts[inst];
        let is_plain = match data.opcode() {
            Jump | Brif | BrTable | Return | Trap | Call | CallIndirect => true,
            _ => !matches!(Effect::of(func, inst), Effect::Barrier),
        };
        // These flags speak of one call of one function. A wasm translator's hold for the whole instance.
        let has_local_flags = data.memflags_data(&func.dfg).is_some_and(|flags| flags.readonly() || flags.can_move());
        is_plain && func.dfg.user_stack_map_entries(inst).is_none() && (facts.wasm.is_some() || !has_local_flags)
    };
    func.sized_stack_slots.is_empty()
        && func.dynamic_stack_slots.is_empty()
        && func.debug_tags.is_empty()
        && (facts.wasm.is_some() || !has_regions(func))
        && insts(func).all(is_movable)
}

/// Only in wasm do two functions' regions surely mean the same.
pub(super) fn has_regions(func: &Function) -> bool {
    insts(func)
        .any(|inst| func.dfg.insts[inst].memflags_data(&func.dfg).is_some_and(|flags| flags.alias_region().is_some()))
}

fn size(func: &Function, runtime: &Runtime) -> usize {
    let warm = func.layout.blocks().filter(|&block| !func.layout.is_cold(block));
    let halves = warm.flat_map(|block| func.layout.block_insts(block)).map(|inst| {
        let data = func.dfg.insts[inst];
        match data.opcode() {
            Opcode::Iconst | Opcode::Uextend | Opcode::Jump | Opcode::Return | Opcode::Bitcast => 0,
            _ if data.memflags_data(&func.dfg).is_some_and(is_constant_memory) => 0,
            _ if metering::is_part_of_check(func, runtime, inst) => 0,
            Opcode::Call | Opcode::CallIndirect => 2 * func.dfg.inst_args(inst).len() + 2,
            Opcode::BrTable => 8 + crate::analysis::pattern::edges(&func.dfg, inst).len(),
            // Most become part of an address.
            Opcode::Iadd => 1,
            _ => 2,
        }
    });
    halves.sum::<usize>().div_ceil(2)
}
