//! Puts the operands of commutative operations in the order that suits x64, once a block's own order is settled.
//!
//! ```text
//! v2 = bxor v0, v1    ; v0 is used again, v1 is not      v2 = bxor v1, v0
//! ```
//!
//! Without AVX's three operands an instruction overwrites its first, which costs a copy unless that value dies there.
//! And of a vector operation's operands, only the second can be a load.

use cranelift_codegen::ir::{Block, InstructionData, Opcode, types};

use super::{FOLD_LOAD, OVERWRITE_DYING};
use crate::analysis::block_graph::{BlockGraph, NodeId};
use crate::analysis::lowering::register_of;
use crate::analysis::pattern::is_commutative;
use crate::edit::Editor;

pub(super) fn commute(cx: &mut Editor, graph: &BlockGraph, block: Block) {
    if !cx.target.machine.is_two_address {
        return;
    }
    let order: Vec<NodeId> = cx.func().layout.block_insts(block).filter_map(|inst| graph.node_id(inst)).collect();
    let mut unread: Vec<u32> = graph.regs.iter().map(|reg| reg.readers + u32::from(reg.live_out)).collect();
    let mut last_effect = None;
    for id in order {
        let (func, node) = (cx.func(), graph.node(id));
        for &reg in graph.reads(id).iter() {
            unread[reg as usize] -= 1;
        }
        if let InstructionData::Binary { opcode, args: [left, right] } = func.dfg.insts[node.inst]
            && is_commutative(opcode)
            && node.emitted
        {
            let ty = func.dfg.value_type(left);
            let folds = node.foldable.map(|load| load.is_some() && load == last_effect);
            let overwrites = match opcode {
                _ if ty.is_vector() => !cx.target.avx,
                // Scalar sums are `lea`, which has three operands.
                Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Imul => ty.is_int() && ty != types::I128,
                _ => false,
            };
            let is_read_later = |value| {
                let reg = graph.reg_id(register_of(&func.dfg, value)).filter(|reg| graph.reads(id).contains(reg))?;
                Some(unread[reg as usize] > 0)
            };
            let rewrite = match folds {
                [true, false] if ty.is_vector() => Some(FOLD_LOAD),
                [false, false] if overwrites && [left, right].map(is_read_later) == [Some(true), Some(false)] => {
                    Some(OVERWRITE_DYING)
                }
                _ => None,
            };
            if let Some(rewrite) = rewrite {
                let exchanged = InstructionData::Binary { opcode, args: [right, left] };
                cx.rewrite(node.inst, rewrite, cx.target.cpu.issue_slot(), |func| {
                    func.dfg.insts[node.inst] = exchanged
                });
            }
        }
        if node.has_effect {
            last_effect = Some(id);
        }
    }
}
