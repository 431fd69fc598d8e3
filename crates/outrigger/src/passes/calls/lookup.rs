//! Finds the code with which Wasmtime looks up the target of an indirect call.

use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, SigRef, Value, types};

use super::insts;
use crate::analysis::pattern;
use crate::model::module::{Body, Runtime, calls};

/// It spans three blocks. The first loads the table's entry, the second initialises that, and the last checks its type.
pub(super) struct Lookup {
    pub call: Inst,
    /// Of the wasm instruction, in its body.
    pub offset: u32,
    pub index: Value,
    pub signature: SigRef,
    /// In order, up to the call. They may include some that prepare its arguments.
    pub insts: Vec<Inst>,
    pub branch: Inst,
    pub lazy: Block,
    pub last: Block,
}

pub(super) fn find_all(func: &Function, runtime: &Runtime, body: &Body) -> Vec<Lookup> {
    insts(func).filter_map(|call| find(func, runtime, body, call)).collect()
}

fn find(func: &Function, runtime: &Runtime, body: &Body, call: Inst) -> Option<Lookup> {
    let (dfg, layout) = (&func.dfg, &func.layout);
    let signature = match dfg.insts[call] {
        InstructionData::CallIndirect { sig_ref, .. } => sig_ref,
        InstructionData::TryCallIndirect { exception, .. } => dfg.exception_tables[exception].signature(),
        _ => return None,
    };
    let last = layout.inst_block(call)?;
    let lazy = layout.prev_block(last)?;
    let head = layout.prev_block(lazy)?;
    let initialise = layout.block_insts(lazy).find(|&inst| calls(func, inst, &runtime.lazy_table_entry))?;
    let [index] = pattern::operands(dfg, *dfg.inst_args(initialise).get(2)?, Opcode::Uextend)?;

    let is_part = |&inst: &Inst| func.srcloc(inst) == func.srcloc(call) && !dfg.insts[inst].opcode().can_store();
    let mut insts = Vec::from_iter(layout.block_insts(head).rev().take_while(is_part));
    let branch = *insts.first()?;
    insts.reverse();
    insts.extend(layout.block_insts(lazy).chain(layout.block_insts(last).take_while(|&inst| inst != call)));
    let has_shape = func.block_successors(head).eq([last, lazy]) && func.block_successors(lazy).eq([last]);
    let offset = func.srcloc(call).bits().wrapping_sub(body.range.start as u32);
    let is_whole = has_shape && insts.iter().all(is_part) && dfg.value_type(index) == types::I32;
    is_whole.then_some(Lookup { call, offset, index, signature, insts, branch, lazy, last })
}
