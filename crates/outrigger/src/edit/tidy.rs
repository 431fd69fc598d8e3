//! The one walk between passes: it resolves aliases, removes dead code and indexes what is left.

use std::rc::Rc;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstructionData, Value};
use outrigger_ir::flags::are_known;

use crate::analysis::index::{Contents, Index, Kinds};
use crate::analysis::pattern;
use crate::analysis::uses::Uses;

/// With `drops_loads`, a load that cannot trap is dead once nothing uses it. Cranelift would keep it.
pub(super) fn tidy(func: &mut Function, domtree: &DominatorTree, drops_loads: bool) -> Index {
    let (mut uses, mut kinds) = (Uses::empty(&func.dfg), Kinds::default());
    let mut blocks = SecondaryMap::with_capacity(func.dfg.num_blocks());
    // Users come before their operands in this walk, so one sweep is enough.
    for &block in domtree.cfg_postorder() {
        let (mut next, mut contents) = (func.layout.last_inst(block), Contents::default());
        while let Some(inst) = next {
            next = func.layout.prev_inst(inst);
            let dfg = &func.dfg;
            if uses.is_dead(dfg, inst) || (drops_loads && is_unused_load(dfg, &uses, inst)) {
                func.layout.remove_inst(inst);
                continue;
            }
            let mut has_alias = false;
            pattern::for_each_operand(dfg, inst, |value| match dfg.value_is_real(value) {
                true => uses.count_use(value, inst),
                false => has_alias = true,
            });
            if has_alias {
                let mut operands: Vec<Value> = dfg.inst_values(inst).collect();
                for operand in operands.iter_mut() {
                    let real = shorten_aliases(&mut func.dfg, *operand);
                    if std::mem::replace(operand, real) != real {
                        uses.count_use(real, inst);
                    }
                }
                func.dfg.overwrite_inst_values(inst, operands.into_iter());
            }
            contents.kinds.add(&func.dfg, inst);
            contents.length += 1;
            contents.stores += u32::from(func.dfg.insts[inst].opcode().can_store());
        }
        (blocks[block], kinds) = (contents, kinds.or(contents.kinds));
    }
    Index { uses: Rc::new(uses), blocks, kinds }
}

fn is_unused_load(dfg: &DataFlowGraph, uses: &Uses, inst: Inst) -> bool {
    let InstructionData::Load { flags, .. } = dfg.insts[inst] else { return false };
    uses.count(dfg.first_result(inst)) == 0 && dfg.mem_flags[flags].notrap() && are_known(dfg.mem_flags[flags])
}

/// Resolves `value` with path compression, so that a long chain of aliases is followed only once.
fn shorten_aliases(dfg: &mut DataFlowGraph, mut value: Value) -> Value {
    let real = dfg.resolve_aliases(value);
    while let Some(next) = dfg.value_alias_dest_for_serialization(value).filter(|&next| next != real) {
        dfg.change_to_alias(std::mem::replace(&mut value, next), real);
    }
    real
}
