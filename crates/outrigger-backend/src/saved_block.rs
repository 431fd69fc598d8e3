//! A block as it was before an edit that is to be undone.

use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Type, Value};
use smallvec::SmallVec;

pub(crate) struct SavedBlock {
    block: Block,
    params: Vec<Value>,
    insts: Vec<SavedInst>,
}

struct SavedInst {
    inst: Inst,
    data: InstructionData,
    controlling_type: Type,
    results: SmallVec<[Value; 2]>,
}

impl SavedBlock {
    /// The block must not end in a jump table or have a handler, which are kept outside its instructions.
    pub(crate) fn of(func: &mut Function, block: Block) -> Self {
        let (dfg, mut insts) = (&mut func.stencil.dfg, Vec::new());
        for inst in func.stencil.layout.block_insts(block) {
            let (data, controlling_type) = (dfg.insts[inst].deep_clone(&mut dfg.value_lists), dfg.ctrl_typevar(inst));
            insts.push(SavedInst { inst, data, controlling_type, results: dfg.inst_results(inst).into() });
        }
        Self { block, params: dfg.block_params(block).to_vec(), insts }
    }

    /// Instructions may have moved among these blocks, and their values may have been given other definitions there.
    pub(crate) fn restore(func: &mut Function, blocks: &[Self]) {
        for saved in blocks {
            func.dfg.detach_block_params(saved.block);
            while let Some(inst) = func.layout.first_inst(saved.block) {
                func.layout.remove_inst(inst);
                func.dfg.clear_results(inst);
            }
        }
        for saved in blocks {
            for &param in &saved.params {
                func.dfg.attach_block_param(saved.block, param);
            }
            for SavedInst { inst, data, controlling_type, results } in &saved.insts {
                func.dfg.insts[*inst] = *data;
                func.dfg.make_inst_results_reusing(*inst, *controlling_type, results.iter().copied().map(Some));
                func.layout.append_inst(*inst, saved.block);
            }
        }
    }
}
