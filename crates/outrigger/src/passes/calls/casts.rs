//! Decides a cast by the module's own subtypes before it asks the runtime.
//!
//! ```text
//! v3 = call is_subtype(actual, id of $shape)          v3 = actual == id of $disc ? 1 : call is_subtype(...)
//! ```
//!
//! Safe because: equal ids are of one type, and the module has declared it a subtype. Any other still gets the call.
//! Pays when: the type has few subtypes. Wasmtime itself compares only with the type that is asked for.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, types};

use super::{Caller, insts};
use crate::analysis::address::Part;
use crate::analysis::effects::Effect;
use crate::analysis::pattern;
use crate::edit::{self, control_flow};
use crate::model::module::calls;
use crate::model::notes::EventKind;

const ID_BYTES: i64 = 4;

pub(super) fn run(func: &mut Function, caller: &mut Caller) {
    let runtime = &caller.facts.runtime;
    if !func.params.user_named_funcs().values().any(|name| Some(name) == runtime.subtype_test.as_ref()) {
        return;
    }
    for call in Vec::from_iter(insts(func).filter(|&inst| calls(func, inst, &runtime.subtype_test))) {
        (caller.before_edit)(func);
        let call = without_stack_map(func, call);
        let Some((load, position)) = expected_type(func, call) else { continue };
        let Some(subtypes) = runtime.subtypes.get(position as usize).filter(|list| !list.is_empty()) else { continue };
        caller.note(func, call, EventKind::KnownSubtype);
        apply(func, call, load, subtypes.iter().map(|&subtype| ID_BYTES * (i64::from(subtype) - position)));
    }
}

/// The runtime collects nothing in this call, so the references round it can stay in registers.
fn without_stack_map(func: &mut Function, call: Inst) -> Inst {
    if func.dfg.user_stack_map_entries(call).is_none() {
        return call;
    }
    let twin = func.dfg.clone_inst(call);
    func.layout.insert_inst(twin, call);
    func.srclocs[twin] = func.srclocs[call];
    edit::alias(func, call, func.dfg.first_result(twin));
    twin
}

/// The load of the id that `call` asks for, and its position in the array of ids.
fn expected_type(func: &Function, call: Inst) -> Option<(Inst, i64)> {
    let load = pattern::def(&func.dfg, *func.dfg.inst_args(call).get(2)?)?;
    let Effect::Load(access) = Effect::of(func, load) else { return None };
    let is_in_array = matches!(access.address.base.0, [Part::Loaded(..), Part::None, _]);
    (is_in_array && func.dfg.insts[load].opcode() == Opcode::Load).then_some((load, access.address.offset / ID_BYTES))
}

/// `distances` are from the id that `load` reads to those of its subtypes.
fn apply(func: &mut Function, call: Inst, load: Inst, distances: impl Iterator<Item = i64>) {
    let (actual, result) = (func.dfg.inst_args(call)[1], func.dfg.first_result(call));
    let join = control_flow::split_after(func, call);
    let answer = func.dfg.replace_result(result, types::I32);
    func.dfg.attach_block_param(join, result);
    let jump = func.layout.next_inst(call).expect("the block was split there");
    func.replace(jump).jump(join, &[answer.into()]);
    for distance in distances {
        let id = func.dfg.clone_inst(load);
        if let InstructionData::Load { offset, .. } = &mut func.dfg.insts[id] {
            *offset = offset.try_add_i64(distance).expect("a module has at most a million types");
        }
        func.layout.insert_inst(id, call);
        let (id, mut at) = (func.dfg.first_result(id), edit::cursor(func, call, call));
        let (is_same, yes) = (at.ins().icmp(IntCC::Equal, actual, id), at.ins().iconst(types::I32, 1));
        let last = at.func.dfg.value_def(yes).unwrap_inst();
        let rest = control_flow::split_after(func, last);
        let jump = func.layout.next_inst(last).expect("the block was split there");
        func.replace(jump).brif(is_same, join, &[yes.into()], rest, &[]);
    }
    let asking = func.layout.inst_block(call).expect("it is in a block");
    func.layout.set_cold(asking);
}
