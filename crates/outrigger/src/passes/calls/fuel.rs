//! Lets a run of calls to routines be inlined without their fuel checks, behind one test that there is fuel for them all.
//!
//! ```text
//! store fuel; call mul; ...; store fuel; call mul; ...
//!
//! store fuel; brif fuel < -total, merged, original
//! merged:        call mul; ...; store fuel; call mul; ...      ; to be inlined
//! original cold: call mul; ...; store fuel; call mul; ...
//! ```
//!
//! Safe because: Wasmtime counts fuel up towards zero, by constants here, so no check in the merged code would have
//! fired. Every store of the count stays, so a trap sees the same fuel.

use std::collections::HashMap;
use std::iter::successors;

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use super::insts;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{self, control_flow};

/// Caps the instructions between a call and the store of the fuel before it, or the load after it.
const NEAR: usize = 4;

/// Caps one charge, so that no sum of them overflows.
const MAX_CHARGE: i64 = 1 << 32;

/// What a routine adds to the fuel, and the offset of the field that holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    amount: i64,
    offset: i32,
}

/// `value` as an earlier one and what was added to that.
fn added(dfg: &DataFlowGraph, mut value: Value) -> (Value, i64) {
    let mut total = 0;
    for _ in 0..NEAR {
        let Some([earlier, amount]) = pattern::operands(dfg, value, Opcode::Iadd) else { break };
        let Some(amount @ 0..MAX_CHARGE) = pattern::signed(dfg, amount) else { break };
        (value, total) = (earlier, total + amount);
    }
    (dfg.resolve_aliases(value), total)
}

/// The word that `inst` loads or stores without trapping, and its offset.
fn field(func: &Function, inst: Inst, wanted: Opcode) -> Option<(Value, i32)> {
    let (dfg, data) = (&func.dfg, func.dfg.insts[inst]);
    let value = match data {
        InstructionData::Load { .. } => dfg.first_result(inst),
        InstructionData::Store { args: [value, _], .. } => value,
        _ => return None,
    };
    let flags = data.memflags_data(dfg).filter(|flags| flags.notrap() && !flags.readonly());
    (data.opcode() == wanted && flags.is_some() && dfg.value_type(value) == types::I64)
        .then_some((value, data.load_store_offset()?))
}

impl Charge {
    /// A function loads the fuel first, and stores it last.
    pub(super) fn of(routine: &Function) -> Option<Self> {
        let (loaded, offset) = insts(routine).find_map(|inst| field(routine, inst, Opcode::Load))?;
        let (stored, same) = insts(routine).filter_map(|inst| field(routine, inst, Opcode::Store)).last()?;
        let (from, amount) = added(&routine.dfg, stored);
        (from == loaded && offset == same).then_some(Self { amount, offset })
    }
}

struct Run {
    calls: Vec<Inst>,
    /// The fuel at the first call, and the most that is added to it before any check.
    fuel: Value,
    total: i64,
    /// It is copied from the first call up to this, which is another call or the terminator.
    end: Inst,
}

/// `calls` are in layout order. Gives those that now need no check, each with the call that it is a copy of.
pub(super) fn version(func: &mut Function, calls: &[(Inst, Charge)]) -> Vec<(Inst, Inst)> {
    func.dfg.resolve_all_aliases();
    let (mut runs, mut reloaded) = (Vec::<Run>::new(), None);
    for &(call, Charge { amount, offset }) in calls {
        let beside = |step: fn(&Function, Inst) -> Option<Inst>, opcode| {
            let mut near = successors(step(func, call), |&inst| step(func, inst)).take(NEAR);
            near.find_map(|inst| field(func, inst, opcode)).filter(|field| field.1 == offset).map(|field| field.0)
        };
        let Some(fuel) = beside(|func, inst| func.layout.prev_inst(inst), Opcode::Store) else { continue };
        let is_end = |&inst: &Inst| func.dfg.insts[inst].opcode().is_call() || func.layout.next_inst(inst).is_none();
        let end = successors(func.layout.next_inst(call), |&inst| func.layout.next_inst(inst)).find(is_end);
        let (end, (from, between)) = (end.expect("a block ends in a terminator"), added(&func.dfg, fuel));
        match runs.last_mut().filter(|run| run.end == call && Some(from) == reloaded) {
            Some(run) => {
                run.calls.push(call);
                (run.total, run.end) = (run.total + between + amount, end);
            }
            None => runs.push(Run { calls: vec![call], fuel, total: amount, end }),
        }
        reloaded = beside(|func, inst| func.layout.next_inst(inst), Opcode::Load);
    }
    // From the last, so that no instruction moves to a new block twice.
    let mut uses = Uses::compute(func);
    runs.iter().rev().flat_map(|run| apply(func, &mut uses, run)).collect()
}

fn apply(func: &mut Function, uses: &mut Uses, run: &Run) -> Vec<(Inst, Inst)> {
    let first = run.calls[0];
    let originals = Vec::from_iter(
        successors(Some(first), |&inst| func.layout.next_inst(inst)).take_while(|&inst| inst != run.end),
    );
    let mut inside = HashMap::<Value, u32>::new();
    for &value in originals.iter().flat_map(|&inst| func.dfg.inst_args(inst)) {
        *inside.entry(value).or_default() += 1;
    }
    let results = originals.iter().flat_map(|&inst| func.dfg.inst_results(inst)).copied();
    let live_out = Vec::from_iter(results.filter(|value| uses.count(*value) > inside.get(value).copied().unwrap_or(0)));

    let (block, [merged, original, rest]) =
        (func.layout.inst_block(first).expect("it is in a block"), [(); 3].map(|()| func.dfg.make_block()));
    func.layout.split_block(rest, run.end);
    let mut copies = Vec::new();
    for copy in [merged, original] {
        func.layout.insert_block(copy, rest);
        let renamed = control_flow::append_copies(func, &originals, copy, HashMap::new());
        let passed = Vec::from_iter(live_out.iter().map(|value| renamed[value].into()));
        edit::cursor(func, first, first).at_bottom(copy).ins().jump(rest, &passed);
        let twins = func.layout.block_insts(copy).zip(originals.iter().copied());
        copies.extend(twins.filter(|&(twin, _)| copy == merged && func.dfg.insts[twin].opcode().is_call()));
    }
    func.layout.set_cold(original);
    let mut at = edit::cursor(func, first, first).at_bottom(block);
    let limit = at.ins().iconst(types::I64, -run.total);
    let is_enough = at.ins().icmp(IntCC::SignedLessThan, run.fuel, limit);
    at.ins().brif(is_enough, merged, &[], original, &[]);
    uses.count_use(run.fuel, first);
    for inst in originals {
        func.layout.remove_inst(inst);
        func.dfg.clear_results(inst);
    }
    for value in live_out {
        func.dfg.attach_block_param(rest, value);
    }
    copies
}
