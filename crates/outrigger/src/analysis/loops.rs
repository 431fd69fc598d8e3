//! The innermost loops that have one way in, with their blocks and their edges.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;

use super::lowering::register_of;
use super::pattern;
use crate::pipeline::Cx;

/// Caps a loop's blocks. A longer one is rarely held up by what it carries.
const MAX_BLOCKS: usize = 32;

pub(crate) struct InnerLoop {
    id: Loop,
    pub header: Block,
    /// In reverse postorder.
    pub blocks: Vec<Block>,
    /// The branch that enters it.
    pub entry: Inst,
    /// The branches that go back to the header.
    pub latches: Vec<Inst>,
}

impl InnerLoop {
    /// Only those whose header is reached by `jump` and `brif` alone, so that every edge has its own arguments.
    pub(crate) fn all(func: &Function, cx: &Cx) -> Vec<Self> {
        let (mut blocks, mut is_outer) = (SecondaryMap::<Loop, Vec<Block>>::new(), SecondaryMap::<Loop, bool>::new());
        cx.loops.loops().filter_map(|inner| cx.loops.loop_parent(inner)).for_each(|outer| is_outer[outer] = true);
        for &block in cx.domtree.cfg_rpo() {
            cx.loops.innermost_loop(block).into_iter().for_each(|id| blocks[id].push(block));
        }
        let found = cx.loops.loops().filter(|&id| !is_outer[id]).filter_map(|id| {
            let (header, blocks) = (cx.loops.loop_header(id), std::mem::take(&mut blocks[id]));
            let is_inside = |&inst: &Inst| {
                func.layout.inst_block(inst).and_then(|block| cx.loops.innermost_loop(block)) == Some(id)
            };
            let (latches, entries): (Vec<Inst>, Vec<Inst>) =
                cx.cfg.pred_iter(header).map(|edge| edge.inst).partition(is_inside);
            let is_plain = |&inst: &Inst| matches!(func.dfg.insts[inst].opcode(), Opcode::Jump | Opcode::Brif);
            let &[entry] = &entries[..] else { return None };
            (blocks.len() <= MAX_BLOCKS && latches.iter().chain(&entries).all(is_plain)).then_some(Self {
                id,
                header,
                blocks,
                entry,
                latches,
            })
        });
        found.collect()
    }

    pub(crate) fn contains(&self, cx: &Cx, block: Block) -> bool {
        cx.loops.innermost_loop(block) == Some(self.id)
    }

    pub(crate) fn defines(&self, func: &Function, cx: &Cx, value: Value) -> bool {
        pattern::home(func, value).is_some_and(|block| self.contains(cx, block))
    }

    /// Whether `block` runs no more often than the loop is entered: it is in no loop, or in one around this.
    pub(crate) fn is_around(&self, cx: &Cx, block: Block) -> bool {
        cx.loops.innermost_loop(block).is_none_or(|other| other != self.id && cx.loops.is_child_loop(self.id, other))
    }

    pub(crate) fn insts<'a>(&'a self, func: &'a Function) -> impl Iterator<Item = Inst> + 'a {
        self.blocks.iter().flat_map(|&block| func.layout.block_insts(block))
    }

    /// Whether it calls on its usual path.
    pub(crate) fn calls(&self, func: &Function) -> bool {
        let mut usual = self
            .blocks
            .iter()
            .filter(|&&block| !func.layout.is_cold(block))
            .flat_map(|&block| func.layout.block_insts(block));
        usual.any(|inst| func.dfg.insts[inst].opcode().is_call())
    }
}

/// What `branch` passes for the parameter of `target` at `index`, on each of its edges there.
pub(crate) fn passed(func: &Function, branch: Inst, target: Block, index: usize) -> impl Iterator<Item = Value> + '_ {
    let dfg = &func.dfg;
    let edges = dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    let edges = edges.iter().filter(move |edge| edge.block(&dfg.value_lists) == target);
    edges.filter_map(move |edge| Some(dfg.resolve_aliases(edge.args(&dfg.value_lists).nth(index)?.as_value()?)))
}

/// The addition or subtraction that makes `next` of `param`, perhaps in fewer bits, and its other operand.
pub(crate) fn step(func: &Function, param: Value, next: Value) -> Option<(Inst, Value)> {
    let dfg = &func.dfg;
    let sum = pattern::operands(dfg, next, Opcode::Uextend).map_or(next, |[narrow]| narrow);
    let [a, b] = pattern::operands(dfg, sum, Opcode::Iadd).or(pattern::operands(dfg, sum, Opcode::Isub))?;
    let (_, amount) = [(a, b), (b, a)].into_iter().find(|&(own, _)| register_of(dfg, own) == param)?;
    Some((pattern::def(dfg, sum)?, amount))
}
