//! Joins each block to the one before it, where a jump from there is the only way in.
//!
//! The passes work a block at a time, and wasm ends a block at every `end`. The e-graph then puts the loads on one side
//! of such a jump and all that uses them on the other. This comes before the editor, so that it spoils no analysis of ours.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Opcode};

use crate::edit::control_flow;

/// Keeps `cfg` true, and says whether anything changed. `before_edit` is as the editor's.
pub(crate) fn run(func: &mut Function, cfg: &mut ControlFlowGraph, before_edit: &dyn Fn(&Function)) -> bool {
    // Cranelift gives a label a range that runs backwards if it removes jumps just before the last instruction.
    if func.dfg.values_labels.is_some() {
        return false;
    }
    let mut is_joined = EntitySet::new();
    is_joined.extend(func.layout.blocks().skip(1).filter(|&block| continues_its_predecessor(func, cfg, block)));
    if is_joined.is_empty() {
        return false;
    }
    before_edit(func);
    // Each run is joined from its head, so that no instruction moves twice.
    let mut next_head = func.layout.entry_block();
    while let Some(head) = next_head {
        while let Some(next) =
            only_successor(func, head).filter(|&next| !is_joined.contains(head) && is_joined.contains(next))
        {
            control_flow::join(func, head, next);
        }
        next_head = func.layout.next_block(head);
    }
    cfg.compute(func);
    true
}

fn only_successor(func: &Function, block: Block) -> Option<Block> {
    let is_jump = func.dfg.insts[func.layout.last_inst(block)?].opcode() == Opcode::Jump;
    if is_jump { func.block_successors(block).next() } else { None }
}

fn continues_its_predecessor(func: &Function, cfg: &ControlFlowGraph, block: Block) -> bool {
    if func.dfg.num_block_params(block) > 0 {
        return false;
    }
    let mut predecessors = cfg.pred_iter(block);
    let (Some(only), None) = (predecessors.next(), predecessors.next()) else { return false };
    let terminator = func.layout.last_inst(block).map(|inst| func.dfg.insts[inst].opcode());
    func.dfg.insts[only.inst].opcode() == Opcode::Jump
        && func.layout.is_cold(block) == func.layout.is_cold(only.block)
        // `get_exception_handler_address` names a `try_call` by its block.
        && !matches!(terminator, Some(Opcode::TryCall | Opcode::TryCallIndirect))
}
