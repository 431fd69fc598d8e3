//! One block as the register allocator will see it: numbered instructions that read and define numbered registers.

use std::ops::Range;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};

use super::flow::Flow;
use super::lowering::Lowering;
use super::pattern::is_commutative;
use crate::model::target::Target;
use crate::model::{Cycles, RegClass, register_count};

/// An instruction's position in the block's present order.
pub(crate) type NodeId = u32;
pub(crate) type RegId = u32;

pub(crate) struct Node {
    pub inst: Inst,
    /// False for an instruction that lowering folds into its users. It reads and defines nothing.
    pub emitted: bool,
    pub is_call: bool,
    /// Whether it keeps an earlier load from folding into a later instruction.
    pub has_effect: bool,
    /// The loads that it could take as a memory operand.
    pub foldable: [Option<NodeId>; 2],
    pub latency: Cycles,
    pub defs: Range<RegId>,
    reads: Range<u32>,
}

/// A value that needs a register somewhere in the block.
pub(crate) struct Reg {
    pub value: Value,
    pub class: RegClass,
    /// Two for an `i128`.
    pub count: u32,
    /// `None` for a value that is live on entry.
    pub def: Option<NodeId>,
    pub readers: u32,
    pub last_reader: Option<NodeId>,
    pub live_out: bool,
}

/// Reused from block to block, so that building one costs only the block's own size.
#[derive(Default)]
pub(crate) struct BlockGraph {
    pub nodes: Vec<Node>,
    pub regs: Vec<Reg>,
    read_list: Vec<RegId>,
    // Entries of other blocks go stale, so each lookup checks what it finds.
    node_ids: SecondaryMap<Inst, NodeId>,
    reg_ids: SecondaryMap<Value, RegId>,
}

impl BlockGraph {
    pub(crate) fn build(&mut self, func: &Function, flow: &Flow, target: &Target, lowering: &Lowering, block: Block) {
        self.nodes.clear();
        self.regs.clear();
        self.read_list.clear();
        let dfg = &func.dfg;
        let new_reg = |value, def| {
            let ty = dfg.value_type(value);
            let live_out = lowering.outlives(func, &flow.loops, value, block);
            Reg {
                value,
                class: RegClass::of(ty),
                count: register_count(ty),
                def,
                readers: 0,
                last_reader: None,
                live_out,
            }
        };
        for (inst, id) in func.layout.block_insts(block).zip(0..) {
            let first_read = self.read_list.len() as u32;
            for &value in lowering.reads(inst) {
                let reg_id = self.reg_id(value).unwrap_or_else(|| self.add_reg(new_reg(value, None)));
                let reg = &mut self.regs[reg_id as usize];
                if reg.last_reader.replace(id) != Some(id) {
                    reg.readers += 1;
                    self.read_list.push(reg_id);
                }
            }
            let (emitted, first_def) = (lowering.is_emitted(inst), self.regs.len() as RegId);
            for &result in dfg.inst_results(inst).iter().filter(|_| emitted) {
                self.add_reg(new_reg(result, Some(id)));
            }
            let opcode = dfg.insts[inst].opcode();
            let foldable = memory_operands(func, inst).map(|operand| {
                let load = operand.filter(|&operand| lowering.is_foldable_load(dfg, target, operand))?;
                self.node_id(dfg.value_def(load).inst()?)
            });
            self.node_ids[inst] = id;
            self.nodes.push(Node {
                inst,
                emitted,
                is_call: opcode.is_call(),
                has_effect: opcode.can_load() || opcode.can_store() || opcode.can_trap() || opcode.is_call(),
                foldable,
                latency: target.cpu.latency(dfg, inst),
                defs: first_def..self.regs.len() as RegId,
                reads: first_read..self.read_list.len() as u32,
            });
        }
    }

    fn add_reg(&mut self, reg: Reg) -> RegId {
        let id = self.regs.len() as RegId;
        self.reg_ids[reg.value] = id;
        self.regs.push(reg);
        id
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub(crate) fn reg(&self, id: RegId) -> &Reg {
        &self.regs[id as usize]
    }

    pub(crate) fn node_ids(&self) -> Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// The distinct registers that a node reads.
    pub(crate) fn reads(&self, id: NodeId) -> &[RegId] {
        let Range { start, end } = self.node(id).reads;
        &self.read_list[start as usize..end as usize]
    }

    /// `None` for an instruction of another block.
    pub(crate) fn node_id(&self, inst: Inst) -> Option<NodeId> {
        Some(self.node_ids[inst]).filter(|&id| self.nodes.get(id as usize).is_some_and(|node| node.inst == inst))
    }

    pub(crate) fn reg_id(&self, value: Value) -> Option<RegId> {
        Some(self.reg_ids[value]).filter(|&id| self.regs.get(id as usize).is_some_and(|reg| reg.value == value))
    }
}

/// The operands that x64 could read from memory, after exchanging them if need be.
fn memory_operands(func: &Function, inst: Inst) -> [Option<Value>; 2] {
    use Opcode::*;
    match (func.dfg.insts[inst].opcode(), func.dfg.inst_args(inst)) {
        (opcode, &[left, right]) if is_commutative(opcode) || matches!(opcode, Fadd | Fmul) => {
            [Some(left), Some(right)]
        }
        (Isub | Fsub | Fdiv | UsubSat | SsubSat, &[_, right]) => [None, Some(right)],
        (Uextend | Sextend | Splat | ScalarToVector, &[operand]) => [None, Some(operand)],
        _ => [None, None],
    }
}
