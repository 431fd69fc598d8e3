//! How often each value is used, and by what.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Value};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::{SmallVec, smallvec};

use super::effects::is_removable;
use super::pattern;

/// Counts every operand, branch arguments included.
#[derive(Clone, Default)]
pub struct Uses(SecondaryMap<Value, (u32, PackedOption<Inst>)>);

impl Uses {
    /// Counts nothing yet.
    pub fn empty(dfg: &DataFlowGraph) -> Self {
        let mut counts = SecondaryMap::new();
        counts.resize(dfg.num_values());
        Self(counts)
    }

    pub fn compute(func: &Function) -> Self {
        let mut uses = Self::empty(&func.dfg);
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            uses.add(&func.dfg, inst);
        }
        uses
    }

    #[inline]
    pub fn count(&self, value: Value) -> u32 {
        self.0[value].0
    }

    /// The instruction that holds the value's only use. Only the counts survive `remove` and `transfer`.
    pub fn sole_user(&self, value: Value) -> Option<Inst> {
        self.0[value].1.expand().filter(|_| self.count(value) == 1)
    }

    pub fn is_dead(&self, dfg: &DataFlowGraph, inst: Inst) -> bool {
        dfg.inst_results(inst).iter().all(|&result| self.count(result) == 0) && is_removable(dfg, inst)
    }

    /// Counts the operands of a new instruction.
    pub fn add(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        pattern::for_each_operand(dfg, inst, |value| self.count_use(dfg.resolve_aliases(value), inst));
    }

    #[inline]
    pub fn count_use(&mut self, value: Value, user: Inst) {
        let entry = &mut self.0[value];
        *entry = (entry.0 + 1, user.into());
    }

    /// Stops counting the operands of `inst` alone.
    pub fn forget(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        pattern::for_each_operand(dfg, inst, |value| {
            let entry = &mut self.0[dfg.resolve_aliases(value)];
            *entry = (entry.0 - 1, None.into());
        });
    }

    /// Stops counting the operands of `inst`, and those of every instruction that this leaves dead.
    pub fn remove(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        let mut gone: SmallVec<[Inst; 8]> = smallvec![inst];
        while let Some(inst) = gone.pop() {
            for value in dfg.inst_values(inst).map(|value| dfg.resolve_aliases(value)) {
                self.0[value] = (self.0[value].0 - 1, None.into());
                gone.extend(pattern::def(dfg, value).filter(|&def| self.is_dead(dfg, def)));
            }
        }
    }

    pub fn transfer(&mut self, from: Value, to: Value) {
        self.0[to] = (self.0[to].0 + std::mem::take(&mut self.0[from]).0, None.into());
    }
}
