//! Changes to blocks and edges. A rewrite that makes one spoils `ControlFlow`, and the editor then finds the dominators,
//! the loops and the frequencies anew.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, Value};
use smallvec::SmallVec;

use super::edges::{change_edges, redirect_edges};
use crate::analysis::flow::Flow;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;

/// Ends the block of `inst` after it, with a jump to a new block that has the rest.
pub(crate) fn split_after(func: &mut Function, inst: Inst) {
    let (block, rest) = (func.layout.inst_block(inst).expect("it is in a block"), func.dfg.make_block());
    let next = func.layout.next_inst(inst).expect("it is no terminator");
    func.layout.split_block(rest, next);
    if func.layout.is_cold(block) {
        func.layout.set_cold(rest);
    }
    FuncCursor::new(func).at_bottom(block).ins().jump(rest, &[]);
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

/// A block that can be copied with no new phi: what it defines is read only within it or passed on its edges.
#[derive(Clone, Copy)]
pub(crate) struct Copyable(Block);

#[cfg_attr(not(test), expect(dead_code, reason = "no pass copies blocks"))]
impl Copyable {
    /// `None` too for more than `limit` instructions, or for any that something else refers to.
    pub(crate) fn check(func: &Function, uses: &Uses, block: Block, limit: usize) -> Option<Self> {
        let dfg = &func.dfg;
        let insts: SmallVec<[Inst; 8]> = func.layout.block_insts(block).take(limit + 1).collect();
        let is_plain = |&inst: &Inst| {
            let opcode = dfg.insts[inst].opcode();
            let is_ordinary = !opcode.is_call() && (!opcode.other_side_effects() || opcode.is_terminator());
            is_ordinary && opcode != Opcode::GetExceptionHandlerAddress && !func.debug_tags.has(inst)
        };
        if insts.len() > limit || !insts.iter().all(is_plain) || func.layout.entry_block() == Some(block) {
            return None;
        }
        let defined = dfg.block_params(block).iter().chain(insts.iter().flat_map(|&inst| dfg.inst_results(inst)));
        let mut read_here = 0;
        for &inst in &insts {
            pattern::for_each_operand(dfg, inst, |value| {
                read_here += u32::from(pattern::home(func, value) == Some(block))
            });
        }
        (defined.map(|&value| uses.count(value)).sum::<u32>() == read_here).then_some(Self(block))
    }

    /// Gives the edges of `branch` that come here a copy of their own, and gives that. After a jump the copy simply
    /// follows in the same block.
    pub(crate) fn duplicate(self, func: &mut Function, branch: Inst) -> Block {
        let (Self(block), from) = (self, func.layout.inst_block(branch).expect("the branch is in a block"));
        let params = func.dfg.block_params(block).to_vec();
        let insts: SmallVec<[Inst; 8]> = func.layout.block_insts(block).collect();
        let (copy, mut renamed): (Block, Vec<(Value, Value)>) = if func.dfg.insts[branch].opcode() == Opcode::Jump {
            let passed = Vec::from_iter(func.dfg.inst_values(branch));
            func.layout.remove_inst(branch);
            (from, params.into_iter().zip(passed).collect())
        } else {
            let copy = func.dfg.make_block();
            func.layout.insert_block_after(copy, from);
            redirect_edges(func, branch, |_, target, _| *target = if *target == block { copy } else { *target });
            let mut new_param =
                |param| (param, func.stencil.dfg.append_block_param(copy, func.stencil.dfg.value_type(param)));
            (copy, params.into_iter().map(&mut new_param).collect())
        };
        for inst in insts {
            let twin = func.dfg.clone_inst(inst);
            func.layout.append_inst(twin, copy);
            func.srclocs[twin] = func.srclocs[inst];
            change_edges(func, twin, |_, _, _| {});
            func.dfg.map_inst_values(twin, |used| {
                renamed.iter().find(|(old, _)| *old == used).map_or(used, |(_, new)| *new)
            });
            renamed
                .extend(func.dfg.inst_results(inst).iter().copied().zip(func.dfg.inst_results(twin).iter().copied()));
        }
        copy
    }

    /// As `duplicate`, where those edges are known to go on along the block's edge number `taken`.
    pub(crate) fn thread(self, func: &mut Function, branch: Inst, taken: usize) {
        let copy = self.duplicate(func, branch);
        let last = func.layout.last_inst(copy).expect("a block ends in a terminator");
        let (edge, lists) = (pattern::edges(&func.dfg, last)[taken], &func.dfg.value_lists);
        let (target, arguments) = (edge.block(lists), Vec::from_iter(edge.args(lists)));
        func.replace(last).jump(target, &arguments);
    }

    /// Rotates the loop whose test this block is: `latch` gets its own copy, and so goes straight back to the body.
    pub(crate) fn rotate(self, func: &mut Function, latch: Inst) {
        self.duplicate(func, latch);
    }
}

/// Whether there was any.
pub(super) fn remove_unreachable(func: &mut Function, flow: &Flow) -> bool {
    let unreachable: Vec<Block> = func.layout.blocks().filter(|&block| !flow.domtree.is_reachable(block)).collect();
    for &block in &unreachable {
        while let Some(inst) = func.layout.first_inst(block) {
            func.layout.remove_inst(inst);
        }
        func.layout.remove_block(block);
    }
    !unreachable.is_empty()
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;
    use cranelift_codegen::settings::{self, Flags};

    use super::*;

    const TEXT: &str = "function %f(i32, i64) {
        block0(v0: i32, v1: i64):
            brif v0, block1(v0), block3
        block1(v2: i32):
            v3 = load.i32 v1
            v4 = band v2, v3
            brif v4, block2, block3
        block2:
            v5 = iconst.i32 0
            jump block1(v5)
        block3:
            return
        }";

    /// Edits block 1 for the branch of `from`, and gives every block's successors and the number of loops.
    fn edited(from: usize, edit: fn(Copyable, &mut Function, Inst)) -> (Vec<Vec<usize>>, usize) {
        let mut func = cranelift_reader::parse_functions(TEXT).unwrap().remove(0);
        let test = Copyable::check(&func, &Uses::compute(&func), Block::new(1), 3).unwrap();
        let branch = func.layout.last_inst(Block::new(from)).unwrap();
        edit(test, &mut func, branch);
        cranelift_codegen::verify_function(&func, &Flags::new(settings::builder())).unwrap();
        let successors = func.layout.blocks().map(|block| func.block_successors(block).map(Block::index).collect());
        (successors.collect(), Flow::compute(&func).loops.loops().count())
    }

    #[test]
    fn a_branch_gets_its_own_copy() {
        let (successors, _) = edited(0, |test, func, branch| _ = test.duplicate(func, branch));
        assert_eq!(successors, [&[4, 3][..], &[2, 3], &[2, 3], &[1], &[]]);
    }

    #[test]
    fn threading_the_back_edge_ends_the_loop() {
        assert_eq!(
            edited(2, |test, func, branch| test.thread(func, branch, 1)),
            (vec![vec![1, 3], vec![2, 3], vec![3], vec![]], 0)
        );
    }

    #[test]
    fn a_rotated_loop_tests_at_its_latch() {
        assert_eq!(edited(2, Copyable::rotate), (vec![vec![1, 3], vec![2, 3], vec![2, 3], vec![]], 1));
    }

    #[test]
    fn a_block_is_not_copied_if_it_is_long_or_read_from_elsewhere() {
        for (text, limit) in [(TEXT.into(), 2), (TEXT.replace("block1(v5)", "block1(v3)"), 3)] {
            let func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
            assert!(Copyable::check(&func, &Uses::compute(&func), Block::new(1), limit).is_none());
        }
    }
}
