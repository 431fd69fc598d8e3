//! The innermost loops that have one way in, with their blocks and their edges.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use cranelift_codegen::loop_analysis::Loop;

use super::flow::Flow;
use super::pattern;
use crate::model::RegClass;
use crate::model::target::Target;

/// Caps a loop's blocks. A longer one is rarely held up by what it carries.
const MAX_BLOCKS: usize = 32;

/// Caps the instructions of a loop whose vectors are paired, since some of that work is quadratic.
pub(crate) const MAX_PAIRED_LENGTH: u32 = 600;

#[derive(Clone)]
pub(crate) struct InnerLoop {
    pub id: Loop,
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
    pub(crate) fn all(func: &Function, flow: &Flow) -> Vec<Self> {
        if flow.loops.loops().next().is_none() {
            return Vec::new();
        }
        let (mut blocks, mut is_outer) = (SecondaryMap::<Loop, Vec<Block>>::new(), SecondaryMap::<Loop, bool>::new());
        for outer in flow.loops.loops().filter_map(|inner| flow.loops.loop_parent(inner)) {
            is_outer[outer] = true;
        }
        for &block in flow.domtree.cfg_rpo() {
            if let Some(id) = flow.loops.innermost_loop(block) {
                blocks[id].push(block);
            }
        }
        let found = flow.loops.loops().filter(|&id| !is_outer[id]).filter_map(|id| {
            let (header, blocks) = (flow.loops.loop_header(id), std::mem::take(&mut blocks[id]));
            let is_inside = |&inst: &Inst| {
                func.layout.inst_block(inst).and_then(|block| flow.loops.innermost_loop(block)) == Some(id)
            };
            let (latches, entries): (Vec<Inst>, Vec<Inst>) =
                flow.cfg.pred_iter(header).map(|edge| edge.inst).partition(is_inside);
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

    /// What the entry passes for the header's parameter at `index`, unless that is a call's own result.
    pub(crate) fn passed_in(&self, func: &Function, index: usize) -> Option<Value> {
        let lists = &func.dfg.value_lists;
        let entry = pattern::edges(&func.dfg, self.entry).iter().find(|edge| edge.block(lists) == self.header)?;
        entry.args(lists).nth(index)?.as_value()
    }

    /// What that parameter is on entry.
    pub(crate) fn start(&self, func: &Function, index: usize) -> Value {
        self.passed_in(func, index).unwrap_or(func.dfg.block_params(self.header)[index])
    }

    pub(crate) fn contains(&self, flow: &Flow, block: Block) -> bool {
        flow.loops.innermost_loop(block) == Some(self.id)
    }

    pub(crate) fn defines(&self, func: &Function, flow: &Flow, value: Value) -> bool {
        pattern::home(func, value).is_some_and(|block| self.contains(flow, block))
    }

    /// Whether `block` runs no more often than the loop is entered: it is in no loop, or in one around this.
    pub(crate) fn is_around(&self, flow: &Flow, block: Block) -> bool {
        flow.loops
            .innermost_loop(block)
            .is_none_or(|other| other != self.id && flow.loops.is_child_loop(self.id, other))
    }

    pub(crate) fn insts<'a>(&'a self, func: &'a Function) -> impl Iterator<Item = Inst> + 'a {
        self.blocks.iter().flat_map(|&block| func.layout.block_insts(block))
    }

    /// About how many registers of a class are not needed for what it carries, what it reads from outside, and a few
    /// temporaries.
    pub(crate) fn free_registers(&self, func: &Function, flow: &Flow, target: &Target, class: RegClass) -> i32 {
        const TEMPORARIES: i32 = 3;
        let mut held = func.dfg.block_params(self.header).to_vec();
        for inst in self.insts(func) {
            let is_held =
                |&value: &Value| !self.defines(func, flow, value) && pattern::signed(&func.dfg, value).is_none();
            held.extend(func.dfg.inst_args(inst).iter().copied().filter(is_held));
        }
        held.retain(|&value| RegClass::of(func.dfg.value_type(value)) == class);
        held.sort_unstable();
        held.dedup();
        target.registers(class) as i32 - held.len() as i32 - TEMPORARIES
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
