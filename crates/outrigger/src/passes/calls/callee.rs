//! A function, in the forms in which it is inlined.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Function, Inst, Opcode, SigRef};

use super::{Caller, fast_path, fuel, insts, metering};
use crate::analysis::effects::{Effect, is_constant_memory};
use crate::analysis::index::WIDE_PRODUCTS;
use crate::analysis::measured::Measured;
use crate::analysis::pattern;
use crate::model::module::{Facts, Runtime};
use crate::model::notes::BlockCounts;
use crate::model::options::Options;

/// Caps the instructions of a routine, once it is optimised. Bounds checks can double those of the arithmetic.
const MAX_ROUTINE: usize = 56;

/// What becomes no machine code still takes time to compile. So past this much bulk, a callee's size is at least one
/// instruction for so much. Ordinary code has about 7.
const FREE_BULK: usize = 64;
const BULK_PER_INSTRUCTION: usize = 12;

#[derive(Debug)]
pub(crate) struct Callee {
    pub(super) body: Function,
    /// Without the checks at its entry, if it has any.
    pub(super) unchecked: Option<Function>,
    /// The profile, which fits either body. A routine has none.
    pub(super) measured: Measured,
    /// About the machine instructions that it becomes.
    pub(super) size: usize,
    /// All that inlining copies: blocks, instructions, values, operands and edges, whether hot or cold.
    pub(super) bulk: usize,
    pub(super) is_leaf: bool,
    /// Whether it makes a call outside its cold code.
    pub(super) has_warm_call: bool,
    pub(super) table_calls: EntitySet<SigRef>,
    /// A 128-bit product such as `__multi3`, whatever its name. It is optimised first, so that its product is found once,
    /// with no caller's arithmetic mixed in. The caller's e-graph then folds away the high halves that are zero.
    pub(super) is_routine: bool,
    pub(super) fuel: Option<fuel::Charge>,
    has_float_arithmetic: bool,
    has_trapping_access: bool,
}

impl Callee {
    /// `optimize` finds the products in a function.
    pub(crate) fn new(
        mut body: Function,
        facts: &Facts,
        counts: &BlockCounts,
        runs: &dyn Fn(&str) -> bool,
        optimize: impl Fn(Function) -> Option<Function>,
    ) -> Option<Self> {
        let (runtime, Caller { measured, table_calls, .. }) =
            (&facts.runtime, Caller::new(&mut body, facts, counts, runs, &|_| {}));
        let fast_path = facts.wasm.as_ref().and_then(|_| fast_path::of(&body));
        let is_whole = fast_path.is_none();
        let body = fast_path.unwrap_or(body);
        if !can_be_inlined(&body, facts) {
            return None;
        }
        // A fast path's checks are part of its way out.
        let unchecked = (is_whole && metering::is_metered(runtime)).then(|| {
            let mut copy = body.clone();
            metering::remove_entry_checks(&mut copy, runtime);
            copy
        });
        let plainest = unchecked.as_ref().unwrap_or(&body);
        let is_call =
            |inst| body.dfg.insts[inst].opcode().is_call() && !metering::is_part_of_check(&body, runtime, inst);
        let is_leaf = !insts(&body).any(is_call);
        let is_warm = |&inst: &Inst| body.layout.inst_block(inst).is_some_and(|block| !body.layout.is_cold(block));
        let has_warm_call = insts(&body).filter(is_warm).any(is_call);
        let size = size(plainest, runtime).max(bulk(plainest).saturating_sub(FREE_BULK) / BULK_PER_INSTRUCTION);
        let products =
            insts(&body).filter(|&inst| matches!(body.dfg.insts[inst].opcode(), Opcode::Imul | Opcode::Umulhi)).count();
        let may_be_routine = is_leaf && runs("wide") && products >= 2 && size <= 4 * MAX_ROUTINE;
        let routine = if may_be_routine { optimize(plainest.clone()).filter(is_routine) } else { None };
        let is_routine = routine.is_some();
        let fuel = routine.as_ref().filter(|_| runtime.out_of_gas.is_some()).and_then(fuel::Charge::of);
        let (body, unchecked, measured) = match (routine, unchecked) {
            (None, unchecked) => (body, unchecked, measured),
            (Some(routine), None) => (routine, None, Measured::default()),
            (Some(routine), Some(_)) => (optimize(body)?, Some(routine), Measured::default()),
        };
        let has_float_arithmetic = insts(&body).any(|inst| is_float_arithmetic(&body, inst));
        let has_trapping_access = insts(&body).any(|inst| is_trapping_access(&body, inst));
        Some(Self {
            bulk: bulk(&body),
            has_float_arithmetic,
            has_trapping_access,
            body,
            unchecked,
            measured,
            size,
            is_leaf,
            has_warm_call,
            table_calls,
            is_routine,
            fuel,
        })
    }

    /// Whether it means the same under a caller's options as under its own.
    pub(crate) fn means_the_same(&self, own: &Options, callers: &Options) -> bool {
        let of_floats = |it: &Options| (it.fast_math, it.contract);
        let of_traps = |it: &Options| (it.relaxed_traps, it.linear_memory, it.memory32);
        (!self.has_float_arithmetic || of_floats(own) == of_floats(callers))
            && (!self.has_trapping_access || of_traps(own) == of_traps(callers))
    }
}

fn is_float_arithmetic(func: &Function, inst: Inst) -> bool {
    use Opcode::*;
    matches!(func.dfg.insts[inst].opcode(), Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax)
}

fn is_trapping_access(func: &Function, inst: Inst) -> bool {
    func.dfg.insts[inst].memflags_trap_code(&func.dfg).is_some()
}

/// Its halves must not have been joined: the e-graph cannot see through `isplit`.
fn is_routine(func: &Function) -> bool {
    func.layout.entry_block() == func.layout.last_block()
        && insts(func).any(|inst| WIDE_PRODUCTS.has(&func.dfg, inst))
        && insts(func).nth(MAX_ROUTINE).is_none()
}

/// Nothing in it may depend on having a frame of its own. One that cannot return is what a backtrace is read for.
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
    // A call copies a structure that is passed by value, and inlining would not.
    let is_copied = |param: &AbiParam| matches!(param.purpose, ArgumentPurpose::StructArgument(_));
    !func.signature.params.iter().any(is_copied)
        && func.sized_stack_slots.is_empty()
        && func.dynamic_stack_slots.is_empty()
        && func.debug_tags.is_empty()
        && (facts.wasm.is_some() || !has_regions(func))
        && insts(func).any(|inst| func.dfg.insts[inst].opcode() == Return)
        && insts(func).all(is_movable)
}

/// Only in wasm do two functions' regions surely mean the same.
pub(super) fn has_regions(func: &Function) -> bool {
    insts(func)
        .any(|inst| func.dfg.insts[inst].memflags_data(&func.dfg).is_some_and(|flags| flags.alias_region().is_some()))
}

fn bulk(func: &Function) -> usize {
    let (dfg, mut total) = (&func.dfg, 0);
    for block in func.layout.blocks() {
        total += 1 + dfg.num_block_params(block);
        for inst in func.layout.block_insts(block) {
            total += 1 + dfg.inst_results(inst).len() + dfg.inst_values(inst).count() + pattern::edges(dfg, inst).len();
        }
    }
    total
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
            Opcode::BrTable => 8 + pattern::edges(&func.dfg, inst).len(),
            // Most become part of an address.
            Opcode::Iadd => 1,
            _ => 2,
        }
    });
    halves.sum::<usize>().div_ceil(2)
}
