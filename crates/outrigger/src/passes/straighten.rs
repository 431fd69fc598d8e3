//! Joins each block to the one before it, where a jump from there is the only way in.
//!
//! The passes work a block at a time, and wasm ends a block at every `end`. The e-graph then puts the loads on one side
//! of such a jump and all that uses them on the other.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Opcode};

use crate::analysis::index::Kinds;
use crate::edit::{Editor, Pass, Scope, control_flow};
use crate::model::rules::Spoils;

pub(crate) const PASS: Pass =
    Pass { name: "join-blocks", word: "", scope: Scope::Function, needs: Kinds::ALL, run, rewrites: &[] };

fn run(cx: &mut Editor) {
    let (func, cfg) = (cx.func(), &cx.flow.cfg);
    // Cranelift gives a label a range that runs backwards if it removes jumps just before the last instruction.
    if func.dfg.values_labels.is_some() {
        return;
    }
    let blocks: Vec<Block> = func.layout.blocks().collect();
    let continues = |func: &Function, block: Block| {
        let mut predecessors = cfg.pred_iter(block);
        let (Some(only), None) = (predecessors.next(), predecessors.next()) else { return false };
        let terminator = func.layout.last_inst(block).map(|inst| func.dfg.insts[inst].opcode());
        func.dfg.insts[only.inst].opcode() == Opcode::Jump
            && func.dfg.num_block_params(block) == 0
            && func.layout.is_cold(block) == func.layout.is_cold(only.block)
            // `get_exception_handler_address` names a `try_call` by its block.
            && !matches!(terminator, Some(Opcode::TryCall | Opcode::TryCallIndirect))
    };
    let mut is_joined = EntitySet::new();
    is_joined.extend(blocks[1..].iter().copied().filter(|&block| continues(func, block)));
    if is_joined.is_empty() {
        return;
    }
    // Each run is joined from its head, so that no instruction moves twice.
    cx.maintain(Spoils::ControlFlow, |func| {
        let successor = |func: &Function, block| func.block_successors(block).next();
        for &head in blocks.iter().filter(|&&block| !is_joined.contains(block)) {
            while let Some(next) = successor(func, head).filter(|&next| is_joined.contains(next)) {
                control_flow::join(func, head, next);
            }
        }
    });
}
