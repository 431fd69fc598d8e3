//! Takes both halves of a product from one multiplication.
//!
//! ```text
//! v2 = umulhi v0, v1      v4 = imul (uextend.i128 v0), (uextend.i128 v1)
//! v3 = imul v1, v0        v3, v2 = isplit v4
//! ```

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, types};
use smallvec::SmallVec;

use super::{JOIN_HALVES, Word};
use crate::edit::{self, Editor};

pub(super) fn run(cx: &mut Editor, block: Block) {
    let func = cx.func();
    let (mut groups, mut numbers) = (Vec::<SmallVec<[Inst; 2]>>::new(), HashMap::new());
    for inst in func.layout.block_insts(block) {
        if let InstructionData::Binary { opcode: Opcode::Imul | Opcode::Umulhi | Opcode::Smulhi, args } =
            func.dfg.insts[inst]
            && func.dfg.ctrl_typevar(inst) == types::I64
        {
            let mut factors = args.map(|arg| Word::of(&func.dfg, arg));
            factors.sort_unstable();
            let number = *numbers.entry(factors).or_insert(groups.len());
            groups.resize_with(groups.len().max(number + 1), SmallVec::new);
            groups[number].push(inst);
        }
    }
    for mut group in groups {
        let opcode = |inst: Inst| cx.func().dfg.insts[inst].opcode();
        let Some(high) = group.iter().map(|&inst| opcode(inst)).find(|&opcode| opcode != Opcode::Imul) else {
            continue;
        };
        group.retain(|inst| [Opcode::Imul, high].contains(&opcode(*inst)));
        if group.len() > 1 {
            cx.rewrite(group[0], JOIN_HALVES, cx.target.cpu.issue_slot(), |func| apply(func, &group, high));
        }
    }
}

fn apply(func: &mut Function, group: &[Inst], high: Opcode) {
    let factors = [0, 1].map(|index| func.dfg.inst_args(group[0])[index]);
    let mut at = edit::cursor(func, group[0], group[0]);
    let [a, b] = factors.map(|factor| match high {
        Opcode::Smulhi => at.ins().sextend(types::I128, factor),
        _ => at.ins().uextend(types::I128, factor),
    });
    let product = at.ins().imul(a, b);
    let halves = at.ins().isplit(product);
    for &inst in group {
        edit::alias(func, inst, if func.dfg.insts[inst].opcode() == high { halves.1 } else { halves.0 });
    }
}
