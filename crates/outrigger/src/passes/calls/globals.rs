//! Drops the loads of a global whose value is known, across the calls that leave it as it was.
//!
//! ```text
//! store v2, context+sp           store v2, context+sp
//! call f                         call f
//! v3 = load context+sp           v3 = v2
//! ```
//!
//! Safe because: only this module's code reaches its own globals without a call that leaves it, and every store stays.
//! Pays when: the value is live anyway, as a frame's address is. So only one that this function has stored is used.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use super::{Caller, direct_callee, insts, metering};
use crate::analysis::pattern;
use crate::edit;
use crate::model::call_graph::global_bit;
use crate::model::module::{Facts, GLOBAL_BYTES, calls, name_of};
use crate::model::notes::EventKind;

/// Cap the globals that are followed, the sweeps for each, and the additions that are looked through.
const MAX_GLOBALS: usize = 2;
const MAX_SWEEPS: usize = 5;
const MAX_ADDITIONS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum Known {
    #[default]
    Unreached,
    /// The sum of these.
    Sum(Value, i32),
    Nothing,
}

struct Global<'a> {
    facts: &'a Facts,
    offset: i32,
    bit: u64,
    context: Value,
}

/// After inlining, which is what brings two frames into one function.
pub(crate) fn run(func: &mut Function, caller: &mut Caller) {
    let facts = caller.facts;
    // The host may run at any check of fuel or of the epoch.
    let is_possible = (caller.runs)("calls")
        && !caller.measured.never_ran()
        && !facts.runtime.is_debugged
        && !metering::is_metered(&facts.runtime);
    let Some((start, first)) = facts.runtime.globals.filter(|_| is_possible && !facts.runtime.mixes_modules) else {
        return;
    };
    let Some(entry) = func.layout.entry_block().filter(|_| !func.dfg.ext_funcs.is_empty()) else { return };
    let context = func.dfg.block_params(entry)[0];

    let (mut stored, mut offsets) = (Vec::new(), Vec::new());
    for inst in insts(func) {
        match access(func, inst, context) {
            Some((offset, Some(_))) if offset >= start && stored.len() < MAX_GLOBALS && !stored.contains(&offset) => {
                stored.push(offset)
            }
            Some((offset, None)) if stored.contains(&offset) && !offsets.contains(&offset) => offsets.push(offset),
            _ => {}
        }
    }
    let mut found = Vec::new();
    if !offsets.is_empty() {
        let cfg = ControlFlowGraph::with_function(func);
        for offset in offsets {
            let bit = global_bit(first + (offset - start) as u32 / GLOBAL_BYTES);
            found.extend(Global { facts, offset, bit, context }.known_loads(func, &cfg).unwrap_or_default());
        }
    }
    for (load, base, added) in found {
        (caller.before_edit)(func);
        caller.note(func, load, EventKind::KnownGlobal);
        let added = edit::constant(&mut edit::cursor(func, load, load), types::I32, u64::from(added as u32));
        func.replace(load).iadd(base, added);
    }
}

/// The offset in the context of a 32-bit access, and the value that it stores.
fn access(func: &Function, inst: Inst, context: Value) -> Option<(i32, Option<Value>)> {
    let (pointer, offset, stored, value) = match func.dfg.insts[inst] {
        InstructionData::Load { opcode: Opcode::Load, arg, offset, .. } => {
            (arg, offset, None, func.dfg.first_result(inst))
        }
        InstructionData::Store { opcode: Opcode::Store, args, offset, .. } => (args[1], offset, Some(args[0]), args[0]),
        _ => return None,
    };
    (func.dfg.value_type(value) == types::I32 && func.dfg.resolve_aliases(pointer) == context)
        .then_some((offset.into(), stored))
}

impl Global<'_> {
    /// Each load, with the value and the constant whose sum it gives. `None` if the sweeps do not settle.
    fn known_loads(&self, func: &Function, cfg: &ControlFlowGraph) -> Option<Vec<(Inst, Value, i32)>> {
        let mut at_exits = SecondaryMap::<Block, Known>::new();
        for _ in 0..MAX_SWEEPS {
            let (mut loads, mut has_changed) = (Vec::new(), false);
            let mut sums = SecondaryMap::<Value, Known>::new();
            for block in func.layout.blocks() {
                let mut known =
                    if Some(block) == func.layout.entry_block() { Known::Nothing } else { Known::Unreached };
                for from in cfg.pred_iter(block) {
                    known = match (known, at_exits[from.block]) {
                        (Known::Unreached, any) | (any, Known::Unreached) => any,
                        (one, other) => {
                            if one == other {
                                one
                            } else {
                                Known::Nothing
                            }
                        }
                    };
                }
                for inst in func.layout.block_insts(block) {
                    match (access(func, inst, self.context).filter(|own| own.0 == self.offset), known) {
                        (_, Known::Unreached) => {}
                        (Some((_, Some(stored))), _) => known = as_sum(func, &sums, stored),
                        (Some(_), Known::Sum(base, added)) => {
                            sums[func.dfg.first_result(inst)] = known;
                            loads.push((inst, base, added));
                        }
                        (None, _) if self.may_change(func, inst) => known = Known::Nothing,
                        _ => {}
                    }
                }
                has_changed |= std::mem::replace(&mut at_exits[block], known) != known;
            }
            if !has_changed {
                return Some(loads);
            }
        }
        None
    }

    fn may_change(&self, func: &Function, inst: Inst) -> bool {
        let (opcode, runtime) = (func.dfg.insts[inst].opcode(), &self.facts.runtime);
        if !opcode.is_call() {
            return matches!(opcode, Opcode::StackSwitch | Opcode::AtomicStore | Opcode::AtomicRmw | Opcode::AtomicCas);
        }
        if [&runtime.memory_copy, &runtime.memory_fill].iter().any(|name| calls(func, inst, name)) {
            return false;
        }
        // A callee that throws has not put it back.
        let name =
            direct_callee(func, inst).filter(|_| opcode == Opcode::Call).and_then(|callee| name_of(func, callee));
        let node = self.facts.wasm.as_ref().and_then(|wasm| Some(wasm.graph.node(wasm.position(name?)?)));
        node.is_none_or(|node| node.effects.changed_globals & self.bit != 0)
    }
}

/// `sums` has the loads that are known.
fn as_sum(func: &Function, sums: &SecondaryMap<Value, Known>, value: Value) -> Known {
    let (dfg, mut base, mut added) = (&func.dfg, func.dfg.resolve_aliases(value), 0i32);
    for _ in 0..MAX_ADDITIONS {
        let ([earlier, amount], sign) =
            match (pattern::operands(dfg, base, Opcode::Iadd), pattern::operands(dfg, base, Opcode::Isub)) {
                (Some(operands), _) => (operands, 1),
                (_, Some(operands)) => (operands, -1),
                _ => break,
            };
        let Some(amount) = pattern::unsigned(dfg, amount) else { break };
        (base, added) = (dfg.resolve_aliases(earlier), added.wrapping_add((amount as i32).wrapping_mul(sign)));
    }
    match sums[base] {
        Known::Sum(earlier, more) => Known::Sum(earlier, more.wrapping_add(added)),
        _ => Known::Sum(base, added),
    }
}
