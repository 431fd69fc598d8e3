//! Changes to blocks and edges. A rewrite that makes one spoils `ControlFlow`, and the editor then finds the dominators,
//! the loops and the frequencies anew.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, InstBuilder, Opcode, Value};
use cranelift_codegen::loop_analysis::LoopAnalysis;

use super::edges::{change_edges, redirect_edges};
use crate::analysis::flow::Flow;
use crate::analysis::pattern;

/// Ends the block of `inst` after it, with a jump to a new block that has the rest, and gives that.
pub(crate) fn split_after(func: &mut Function, inst: Inst) -> Block {
    let (block, rest) = (func.layout.inst_block(inst).expect("it is in a block"), func.dfg.make_block());
    let next = func.layout.next_inst(inst).expect("it is no terminator");
    func.layout.split_block(rest, next);
    if func.layout.is_cold(block) {
        func.layout.set_cold(rest);
    }
    FuncCursor::new(func).at_bottom(block).ins().jump(rest, &[]);
    rest
}

/// Appends `next`, which has no parameters, to `block`, whose jump is the only way there.
pub(crate) fn join(func: &mut Function, block: Block, next: Block) {
    let jump = func.layout.last_inst(block).expect("the block ends in a jump");
    func.layout.remove_inst(jump);
    while let Some(inst) = func.layout.first_inst(next) {
        func.layout.remove_inst(inst);
        func.layout.append_inst(inst, block);
    }
    func.layout.remove_block(next);
}

/// Whether a second copy of `inst` would mean the same. Nothing else may refer to it.
pub(crate) fn can_copy(func: &Function, inst: Inst) -> bool {
    let opcode = func.dfg.insts[inst].opcode();
    let is_ordinary = !opcode.is_call() && (!opcode.other_side_effects() || opcode.is_terminator());
    is_ordinary && opcode != Opcode::GetExceptionHandlerAddress && !func.debug_tags.has(inst)
}

/// Appends copies of `insts` to `block`, with their operands as `renamed` says, and adds their results to that.
pub(crate) fn append_copies(
    func: &mut Function,
    insts: &[Inst],
    block: Block,
    mut renamed: HashMap<Value, Value>,
) -> HashMap<Value, Value> {
    for &inst in insts {
        let twin = func.dfg.clone_inst(inst);
        func.layout.append_inst(twin, block);
        func.srclocs[twin] = func.srclocs[inst];
        change_edges(func, twin, |_, _, _| {});
        for entry in func.dfg.user_stack_map_entries(inst).unwrap_or_default().to_vec() {
            func.dfg.append_user_stack_map_entry(twin, entry);
        }
        func.dfg.map_inst_values(twin, |used| renamed.get(&used).copied().unwrap_or(used));
        renamed.extend(func.dfg.inst_results(inst).iter().copied().zip(func.dfg.inst_results(twin).iter().copied()));
    }
    renamed
}

/// Makes a copy of `block` that nothing reaches yet, and gives it with its names for the block's values. With `taken`, it
/// ends in a jump along that edge. If other blocks read those values, `ssa::repair` must follow.
pub(crate) fn duplicate(func: &mut Function, block: Block, taken: Option<usize>) -> (Block, HashMap<Value, Value>) {
    let (copy, mut insts) = (func.dfg.make_block(), Vec::from_iter(func.layout.block_insts(block)));
    func.layout.insert_block_after(copy, block);
    if func.layout.is_cold(block) {
        func.layout.set_cold(copy);
    }
    let own = func.dfg.block_params(block).to_vec();
    let new_param = |param| (param, func.stencil.dfg.append_block_param(copy, func.stencil.dfg.value_type(param)));
    let params = own.into_iter().map(new_param).collect();
    let last = taken.and_then(|_| insts.pop());
    let renamed = append_copies(func, &insts, copy, params);
    if let Some((last, taken)) = last.zip(taken) {
        let (target, mut arguments) = edge(func, last, taken);
        for argument in arguments.iter_mut() {
            *argument = argument.map_value(|value| renamed.get(&value).copied().unwrap_or(value));
        }
        super::cursor(func, last, last).at_bottom(copy).ins().jump(target, &arguments);
    }
    (copy, renamed)
}

/// If one `jump` or `brif` edge is the only way into `block`, makes its parameters aliases of what that passes.
pub(crate) fn drop_parameters(func: &mut Function, flow: &Flow, block: Block) {
    let mut predecessors = flow.cfg.pred_iter(block);
    let (Some(only), None) = (predecessors.next(), predecessors.next()) else { return };
    if func.block_successors(only.block).filter(|&target| target == block).count() > 1 {
        return;
    }
    let params = func.dfg.block_params(block).to_vec();
    func.dfg.detach_block_params(block);
    change_edges(func, only.inst, |at, target, arguments| {
        let passed = if target == block { std::mem::take(arguments) } else { Vec::new() };
        for (&param, argument) in params.iter().zip(passed) {
            at.func.dfg.change_to_alias(param, argument.as_value().expect("it is no `try_call`"));
        }
    });
}

/// Where an edge of `branch` goes, and what it passes.
pub(crate) fn edge(func: &Function, branch: Inst, position: usize) -> (Block, Vec<BlockArg>) {
    let (edge, lists) = (pattern::edges(&func.dfg, branch)[position], &func.dfg.value_lists);
    (edge.block(lists), edge.args(lists).collect())
}

/// Sends one edge of `branch` to `block`, with the same arguments.
pub(crate) fn redirect(func: &mut Function, branch: Inst, position: usize, block: Block) {
    let mut positions = 0..;
    redirect_edges(func, branch, |_, target, _| {
        *target = if positions.next() == Some(position) { block } else { *target }
    });
}

/// Puts a new block on the edges from `branch` to `header`, and gives the jump that ends it.
pub(crate) fn add_preheader(func: &mut Function, branch: Inst, header: Block) -> Inst {
    let (preheader, mut arguments) = (func.dfg.make_block(), Vec::new());
    func.layout.insert_block(preheader, header);
    for param in func.dfg.block_params(header).to_vec() {
        let ty = func.dfg.value_type(param);
        arguments.push(BlockArg::from(func.dfg.append_block_param(preheader, ty)));
    }
    redirect_edges(func, branch, |_, target, _| {
        if *target == header {
            *target = preheader;
        }
    });
    super::cursor(func, branch, branch).at_bottom(preheader).ins().jump(header, &arguments)
}

/// Puts a new block on one edge of a `jump`, a `brif` or a `br_table`, and gives the jump that ends it.
pub(crate) fn split_edge(func: &mut Function, branch: Inst, position: usize) -> Inst {
    let (from, block) = (func.layout.inst_block(branch).expect("it is in a block"), func.dfg.make_block());
    let ((target, arguments), mut positions) = (edge(func, branch, position), 0..);
    func.layout.insert_block_after(block, from);
    redirect_edges(func, branch, |_, target, arguments| {
        if positions.next() == Some(position) {
            (*target, *arguments) = (block, Vec::new());
        }
    });
    super::cursor(func, branch, branch).at_bottom(block).ins().jump(target, &arguments)
}

/// The position of the first edge of `branch` that goes to `target`.
pub(crate) fn edge_to(func: &Function, branch: Inst, target: Block) -> usize {
    let mut edges = pattern::edges(&func.dfg, branch).iter();
    edges.position(|edge| edge.block(&func.dfg.value_lists) == target).expect("the branch goes there")
}

/// Makes `branch` a jump along one of its edges.
pub(crate) fn fold(func: &mut Function, branch: Inst, taken: usize) {
    let (target, arguments) = edge(func, branch, taken);
    func.replace(branch).jump(target, &arguments);
}

pub(crate) fn remove_block(func: &mut Function, block: Block) {
    while let Some(inst) = func.layout.first_inst(block) {
        func.layout.remove_inst(inst);
    }
    func.layout.remove_block(block);
}

/// Removes the blocks that nothing reaches, and gives the flow of the rest.
pub(crate) fn remove_unreachable(func: &mut Function) -> Flow {
    let mut flow = Flow { cfg: ControlFlowGraph::new(), domtree: DominatorTree::new(), loops: LoopAnalysis::new() };
    refresh(func, &mut flow);
    flow
}

/// The same, into the tables of an earlier flow.
pub(super) fn refresh(func: &mut Function, flow: &mut Flow) {
    flow.cfg.compute(func);
    flow.domtree.compute(func, &flow.cfg);
    let unreachable: Vec<Block> = func.layout.blocks().filter(|&block| !flow.domtree.is_reachable(block)).collect();
    if !unreachable.is_empty() {
        for block in unreachable {
            remove_block(func, block);
        }
        // They had no place in the dominator tree, so only the graph changes.
        flow.cfg.compute(func);
    }
    flow.find_loops(func);
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;
    use cranelift_codegen::settings::{self, Flags};

    use super::*;
    use crate::edit::ssa;

    const TEXT: &str = "function %f(i32, i64) -> i32 {
        block0(v0: i32, v1: i64):
            brif v0, block1(v0), block4
        block1(v2: i32):
            v3 = load.i32 v1
            v4 = band v2, v3
            brif v4, block2, block3
        block2:
            jump block1(v3)
        block3:
            return v4
        block4:
            return v0
        }";

    /// Gives the first edge of block `from` a copy of block 1, and gives every block's successors and the number of loops.
    fn edited(from: usize, taken: Option<usize>) -> (Vec<Vec<usize>>, usize) {
        let mut func = cranelift_reader::parse_functions(TEXT).unwrap().remove(0);
        let (test, branch) = (Block::new(1), func.layout.last_inst(Block::new(from)).unwrap());
        let mut copies = ssa::Copies::of(&func, test);
        let (copy, renamed) = duplicate(&mut func, test, taken);
        copies.add(copy, &renamed);
        redirect(&mut func, branch, 0, copy);
        ssa::repair(&mut func, &[copies]);
        cranelift_codegen::verify_function(&func, &Flags::new(settings::builder())).unwrap();
        let successors = func.layout.blocks().map(|block| func.block_successors(block).map(Block::index).collect());
        (successors.collect(), Flow::compute(&func).loops.loops().count())
    }

    #[test]
    fn threading_the_back_edge_ends_the_loop() {
        assert_eq!(edited(2, Some(1)), (vec![vec![1, 4], vec![2, 3], vec![3], vec![5], vec![], vec![]], 0));
    }

    #[test]
    fn a_rotated_loop_tests_at_its_latch() {
        assert_eq!(edited(2, None), (vec![vec![1, 4], vec![2, 3], vec![2, 3], vec![5], vec![], vec![]], 1));
    }
}
