//! The scalar code that only a seed uses, as a graph, and the lanes that each of its nodes needs.

use std::collections::HashMap;

use cranelift_codegen::ir::{Inst, Opcode, Value};

use super::Planner;
use crate::analysis::effects::{Access, is_removable};
use crate::analysis::{bits, pattern};
use crate::model::rules::Refusal;
use crate::model::shuffle::{Cost, INSTRUCTION};
use crate::passes::vectorise::graph::{Graph, Id, Op, Range, View};
use crate::passes::vectorise::operations::{is_signed, lane_bits};
use crate::passes::vectorise::refusals::LARGE_EXPRESSION;
use crate::passes::vectorise::vectors::bits_for;

/// Caps the instructions of a region. The second limit is that of `small-limits`.
const MAX_INSTS: usize = 512;
const SMALL_MAX_INSTS: usize = 48;

/// x86_64 can neither multiply nor shift bytes.
pub(super) const MIN_LANE_BITS: u32 = 16;

/// Its leaves are constants, and `Op::Invariant` for a load or for any other value that stays scalar.
pub(super) struct Region {
    pub graph: Graph,
    pub roots: Vec<Id>,
}

impl Region {
    pub(super) fn lift(planner: &Planner, roots: &[Value]) -> Result<Self, Refusal> {
        let dfg = &planner.cx.func().dfg;
        let insts = planner.dying(roots, |_| false).ok_or(LARGE_EXPRESSION)?;
        let (mut graph, mut nodes) = (Graph::default(), HashMap::<Value, Id>::new());
        let node_of = |graph: &mut Graph, nodes: &HashMap<Value, Id>, value: Value| {
            let value = dfg.resolve_aliases(value);
            nodes.get(&value).copied().unwrap_or_else(|| leaf(graph, planner, value))
        };
        for &inst in insts.iter().rev().filter(|&&inst| !dfg.insts[inst].opcode().can_load()) {
            let operands = Vec::from_iter(dfg.inst_args(inst).iter().map(|&value| node_of(&mut graph, &nodes, value)));
            if let Some(node) = graph.operation(dfg, planner.cx.target, inst, &operands) {
                nodes.insert(dfg.first_result(inst), node);
            }
        }
        let roots = roots.iter().map(|&value| node_of(&mut graph, &nodes, value)).collect();
        Ok(Self { graph, roots })
    }

    /// Whether it is a leaf that no wider load can give.
    pub(super) fn is_scalar(&self, planner: &Planner, node: Id) -> bool {
        match self.graph[node].op {
            Op::Invariant(value) => planner.load(value).is_none(),
            Op::Constant(_) => true,
            _ => false,
        }
    }

    /// By node, the width of its lane, or 0 if `roots` do not need it. A node in a narrower lane than its user's is exact.
    pub(super) fn lane_widths(&self, roots: &[Id], root_bits: u32) -> Vec<u32> {
        let graph = &self.graph;
        let (mut demanded, mut widths) = (vec![0; graph.nodes.len()], vec![0; graph.nodes.len()]);
        for &root in roots {
            demanded[root] = root_bits;
        }
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            let exact = bits_for(node.range);
            widths[id] = match node.op {
                _ if demanded[id] == 0 => continue,
                Op::Constant(_) | Op::Invariant(_) => exact,
                Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits(),
                _ if node.op.needs_whole_operands() => {
                    exact.max(bits_for(graph.joint_range(&node.operands))).max(MIN_LANE_BITS)
                }
                Op::Wrap(view) => view.bits.min(demanded[id]),
                _ => exact.min(demanded[id]).max(MIN_LANE_BITS),
            };
            for &operand in &node.operands {
                demanded[operand] = demanded[operand].max(widths[id]);
            }
        }
        widths
    }
}

fn leaf(graph: &mut Graph, planner: &Planner, value: Value) -> Id {
    let dfg = &planner.cx.func().dfg;
    if let Some(number) =
        pattern::signed(dfg, value).map(i128::from).or(pattern::float_bits(dfg, value).map(i128::from))
    {
        return graph.constant(number);
    }
    let id = graph.node(Op::Invariant(value), &[]);
    if let Some(width) = lane_bits(dfg, value) {
        graph.nodes[id].range = match planner.load(value) {
            Some((_, load)) => {
                Range::of(View { bits: 8 * load.bytes, is_signed: pattern::opcode(dfg, value).is_some_and(is_signed) })
            }
            None => Range::unsigned(bits::width(dfg, value).min(width)),
        };
    }
    id
}

impl Planner<'_, '_> {
    /// The load of this block that gives `value`, with its position among the effects.
    pub(super) fn load(&self, value: Value) -> Option<(usize, &Access)> {
        let position = self.sequence.position(pattern::def(&self.cx.func().dfg, value)?)?;
        Some((position, self.sequence.load(position)?))
    }

    /// The block's instructions that nothing would use if each of `roots` lost one use, users first. It goes no further
    /// than a load, or a value that `stays`. `None` if there are too many.
    fn dying(&self, roots: &[Value], stays: impl Fn(Value) -> bool) -> Option<Vec<Inst>> {
        let (func, mut lost_uses) = (self.cx.func(), HashMap::<Value, u32>::new());
        let max_insts = if self.cx.options.small_limits { SMALL_MAX_INSTS } else { MAX_INSTS };
        let (mut insts, mut pending) = (Vec::new(), roots.to_vec());
        while let Some(value) = pending.pop() {
            let value = func.dfg.resolve_aliases(value);
            let lost = lost_uses.entry(value).or_default();
            *lost += 1;
            if *lost < self.uses.count(value) || stays(value) || pattern::home(func, value) != Some(self.block) {
                continue;
            }
            let Some(inst) = pattern::def(&func.dfg, value) else { continue };
            if self.load(value).is_some() {
                insts.push(inst);
            } else if is_removable(&func.dfg, inst) && func.dfg.inst_results(inst).len() == 1 {
                insts.push(inst);
                pending.extend(func.dfg.inst_args(inst));
            }
            if insts.len() > max_insts {
                return None;
            }
        }
        Some(insts)
    }

    /// What those instructions cost.
    pub(super) fn cost_of_dying(&self, roots: &[Value], stays: impl Fn(Value) -> bool) -> Cost {
        use Opcode::*;
        let (dfg, machine, mut cost) = (&self.cx.func().dfg, self.cx.target.machine, 0);
        for inst in self.dying(roots, stays).unwrap_or_default() {
            cost += match dfg.insts[inst].opcode() {
                Iconst | F32const | F64const | Ireduce | Bitcast => 0,
                Uextend | Sextend if self.load(dfg.inst_args(inst)[0]).is_some() => 0,
                // It is an operand of its user, or half of a pair.
                Load if machine.has_memory_operands || machine.has_access_pairs => INSTRUCTION / 2,
                Iabs | Smin | Smax | Umin | Umax => 2 * INSTRUCTION,
                _ => INSTRUCTION,
            };
        }
        cost
    }
}
