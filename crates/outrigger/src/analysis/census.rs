//! What kinds of instruction a function has, so that most functions skip most passes without being read again.

use cranelift_codegen::ir::{Function, Opcode, types};

/// Taken before the passes run. Only speed depends on it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub vectors: bool,
    /// Multiplications of 64 bits, or anything of 128.
    pub products: bool,
    /// Comparisons of 64-bit integers, or instructions that take a carry.
    pub carries: bool,
}

impl Census {
    pub(crate) fn of(func: &Function) -> Self {
        let (dfg, mut census) = (&func.dfg, Self::default());
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            let Some(ty) = dfg.inst_results(inst).first().map(|&result| dfg.value_type(result)) else { continue };
            census.vectors |= ty.is_vector();
            census.products |= ty == types::I128;
            match dfg.insts[inst].opcode() {
                Opcode::Extractlane => census.vectors = true,
                Opcode::Imul | Opcode::Umulhi | Opcode::Smulhi => census.products |= ty == types::I64,
                Opcode::Icmp => census.carries |= dfg.ctrl_typevar(inst) == types::I64,
                Opcode::UaddOverflowCin | Opcode::UsubOverflowBin => census.carries = true,
                _ => {}
            }
        }
        census
    }
}
