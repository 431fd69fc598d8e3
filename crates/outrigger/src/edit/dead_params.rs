//! Removes the block parameters that nothing needs, even those that a loop passes back to themselves.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, ExceptionTableItem, Function, Inst, Value, ValueDef};

use crate::analysis::effects::is_removable;
use crate::analysis::incoming::Incoming;
use crate::analysis::pattern;
use crate::edit;

pub(crate) fn remove(func: &mut Function) {
    let insts: Vec<Inst> = func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect();
    let live = live_values(func);
    let dfg = &mut func.stencil.dfg;
    let mut kept: SecondaryMap<Block, Vec<bool>> = SecondaryMap::new();
    for block in func.stencil.layout.blocks().skip(1) {
        let params = dfg.block_params(block).to_vec();
        if params.iter().any(|&param| !live.contains(param)) {
            kept[block] = params.iter().map(|&param| live.contains(param)).collect();
            dfg.detach_block_params(block);
            for param in params.into_iter().filter(|&param| live.contains(param)) {
                dfg.attach_block_param(block, param);
            }
        }
    }
    for inst in insts {
        let dfg = &func.dfg;
        if pattern::edges(dfg, inst).iter().any(|edge| !kept[edge.block(&dfg.value_lists)].is_empty()) {
            edit::change_edges(func, inst, |_, target, arguments| {
                let mut is_kept = kept[target].iter();
                arguments.retain(|_| is_kept.next() != Some(&false));
            });
        }
    }
}

/// The values that some effect depends on. An argument is needed only if its parameter is.
pub(crate) fn live_values(func: &Function) -> EntitySet<Value> {
    let dfg = &func.dfg;
    let (incoming, mut pending) = (Incoming::compute(func), Vec::<Value>::new());
    let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    for inst in insts.filter(|&inst| !is_removable(dfg, inst)) {
        pending.extend(dfg.inst_args(inst));
        let handlers =
            dfg.insts[inst].exception_table().into_iter().flat_map(|table| dfg.exception_tables[table].items());
        pending.extend(
            handlers.filter_map(|item| if let ExceptionTableItem::Context(value) = item { Some(value) } else { None }),
        );
    }
    let mut live = EntitySet::with_capacity(dfg.num_values());
    while let Some(value) = pending.pop() {
        match dfg.value_def(value) {
            _ if !live.insert(value) => {}
            ValueDef::Param(..) => pending.extend(incoming.of(dfg, value).filter_map(|(_, argument)| argument)),
            def => pending
                .extend(def.inst().filter(|&inst| is_removable(dfg, inst)).map_or(&[][..], |inst| dfg.inst_args(inst))),
        }
    }
    live
}
