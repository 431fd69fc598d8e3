//! Calls through a table that nothing can change by way of a copy in the code, which has no `VMFuncRef`s.
//!
//! ```text
//! clamp the index; load the entry;            trapnz index >= length
//! untag it, or initialise it;                 entry = load table + 8 * (index & mask)
//! load its type, and the one expected;        brif entry.low == class, call, trap
//! compare; load its code and its context;     call_indirect table - entry.high
//! call_indirect
//! ```
//!
//! Safe because: the copy has each slot's function for good, and the traps are the original's, in its order. The mask keeps
//! speculation inside the copy. The linker writes that, and each entry leads to a private entry.
//! Pays always. A private function's tail call cannot do without it.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    ExceptionTableData, ExtFuncData, ExternalName, Function, Inst, InstBuilder, InstructionData, SigRef, TrapCode,
    UserExternalName, Value, types,
};

use super::lookup::Lookup;
use crate::analysis::bits;
use crate::analysis::uses::Uses;
use crate::edit::{self, control_flow};
use crate::model::module::{Body, Facts, TableEntry, Wasm};

/// What the code calls the copy. Wasmtime has no such namespace.
pub(crate) const NAME: UserExternalName = UserExternalName { namespace: u32::MAX, index: 0 };

/// The lower half of an entry. No call expects that of another kind of entry.
pub(crate) fn tag(wasm: &Wasm, entry: TableEntry) -> u32 {
    match entry {
        TableEntry::Null => 0,
        TableEntry::Function { class, .. } => 1 + class - wasm.bodies.len() as u32,
        TableEntry::Other => u32::MAX,
    }
}

struct Traps {
    out_of_bounds: TrapCode,
    null: TrapCode,
    wrong_type: TrapCode,
}

/// Adds the signatures of the new calls to `signatures`, and gives those calls.
pub(super) fn run(
    func: &mut Function,
    facts: &Facts,
    body: &Body,
    lookups: &[Lookup],
    signatures: &mut EntitySet<SigRef>,
) -> Vec<Inst> {
    let (Some(wasm), Some(plan), mut made) = (&facts.wasm, &facts.plan, Vec::new()) else { return Vec::new() };
    let (uses, mut removed_uses) = (Uses::compute(func), SecondaryMap::new());
    for lookup in lookups {
        let Ok(position) = body.table_calls.binary_search_by_key(&lookup.offset, |call| call.0) else { continue };
        let class = body.table_calls[position].1;
        if plan.conventions[class as usize].is_some()
            && let Some(traps) = traps(func, lookup)
        {
            let old_operands = [0, 1].map(|position| func.dfg.inst_args(lookup.call)[position]);
            signatures.insert(apply(func, wasm, lookup, class, &traps));
            remove(func, lookup, old_operands, &uses, &mut removed_uses);
            made.push(lookup.call);
        }
    }
    made
}

fn traps(func: &Function, lookup: &Lookup) -> Option<Traps> {
    let mut codes = Vec::new();
    for &inst in &lookup.insts {
        let data = &func.dfg.insts[inst];
        // The flags of a vector argument's `bitcast` have a code too.
        let of_load = data.memflags_trap_code(&func.dfg).filter(|_| data.opcode().can_load());
        codes.extend(data.trap_code().or(of_load));
    }
    let &[out_of_bounds, null, wrong_type] = &codes[..] else { return None };
    Some(Traps { out_of_bounds, null, wrong_type })
}

fn apply(func: &mut Function, wasm: &Wasm, lookup: &Lookup, class: u32, traps: &Traps) -> SigRef {
    let (&Lookup { call, index, last, .. }, length) = (lookup, wasm.table.len() as u64);
    let same = func.dfg.signatures[lookup.signature].clone();
    let signature = func.import_signature(same);
    let name = ExternalName::User(func.declare_imported_user_function(NAME));
    let copy = func.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });

    let mut at = edit::cursor(func, call, call);
    let [end, mask] = [length, length.next_power_of_two() - 1].map(|bits| edit::constant(&mut at, types::I32, bits));
    if 1 << bits::width_by_masks(&at.func.dfg, index) > length {
        let is_outside = at.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, index, end);
        at.ins().trapnz(is_outside, traps.out_of_bounds);
    }
    let [three, half] = [3, 32].map(|bits| edit::constant(&mut at, types::I64, bits));
    let (slot, table) = (at.ins().band(index, mask), at.ins().func_addr(types::I64, copy));
    let slot = at.ins().uextend(types::I64, slot);
    let offset = at.ins().ishl(slot, three);
    let address = at.ins().iadd(table, offset);
    let entry = at.ins().load(types::I64, outrigger_ir::flags::constant(false), address, 0);

    // Then every index that the mask leaves has a function of the right type.
    let is_uniform = length.is_power_of_two() && u64::from(wasm.graph.node(class).slots) == length;
    if !is_uniform {
        let own_tag = tag(wasm, TableEntry::Function { class, body: 0 });
        let (found, wanted) =
            (at.ins().ireduce(types::I32, entry), edit::constant(&mut at, types::I32, own_tag.into()));
        let matches = at.ins().icmp(IntCC::Equal, found, wanted);
        let [calling, trapping] = [(); 2].map(|()| at.func.dfg.make_block());
        at.func.layout.split_block(calling, call);
        at.func.layout.insert_block(trapping, calling);
        at.func.layout.set_cold(trapping);
        at.goto_bottom(last);
        at.ins().brif(matches, calling, &[], trapping, &[]);
        at.goto_bottom(trapping);
        at.ins().trapz(found, traps.null);
        at.ins().trap(traps.wrong_type);
        at.goto_inst(call);
    }
    let distance = at.ins().ushr(entry, half);
    let target = at.ins().isub(table, distance);

    let operands = func.dfg.inst_args_mut(call);
    (operands[0], operands[1]) = (target, operands[2]);
    let dfg = &mut func.stencil.dfg;
    if let InstructionData::CallIndirect { sig_ref, .. } = &mut dfg.insts[call] {
        *sig_ref = signature;
    } else if let Some(handlers) = dfg.insts[call].exception_table() {
        let handlers = &mut dfg.exception_tables[handlers];
        *handlers = ExceptionTableData::new(signature, *handlers.normal_return(), Vec::from_iter(handlers.items()));
    }
    signature
}

/// Takes out all of the lookup that nothing else reads. Cranelift would keep its loads.
fn remove(
    func: &mut Function,
    lookup: &Lookup,
    dropped: [Value; 2],
    uses: &Uses,
    removed: &mut SecondaryMap<Value, u32>,
) {
    for value in dropped {
        removed[value] += 1;
    }
    let head = func.layout.inst_block(lookup.branch).expect("it is in a block");
    for &inst in lookup.insts.iter().rev() {
        if func.dfg.inst_results(inst).iter().all(|&result| uses.count(result) == removed[result]) {
            for value in func.dfg.inst_values(inst) {
                removed[value] += 1;
            }
            func.layout.remove_inst(inst);
        }
    }
    control_flow::remove_block(func, lookup.lazy);
    func.dfg.detach_block_params(lookup.last);
    edit::cursor(func, lookup.call, lookup.call).at_bottom(head).ins().jump(lookup.last, &[]);
}
