//! How often each value is used, and by what.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;

/// Counts every operand, branch arguments included.
pub(crate) struct Uses(SecondaryMap<Value, (u32, PackedOption<Inst>)>);

impl Uses {
    pub(crate) fn compute(func: &Function) -> Self {
        let mut uses = Self(SecondaryMap::with_capacity(func.dfg.num_values()));
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            for value in func.dfg.inst_values(inst) {
                uses.0[value] = (uses.0[value].0 + 1, inst.into());
            }
        }
        uses
    }

    pub(crate) fn count(&self, value: Value) -> u32 {
        self.0[value].0
    }

    /// The instruction that holds the value's only use.
    pub(crate) fn sole_user(&self, value: Value) -> Option<Inst> {
        self.0[value].1.expand().filter(|_| self.count(value) == 1)
    }
}
