//! The usual way round an innermost loop, as a list of steps. A branch out of the loop or into cold code is a test that a
//! usual turn passes, and any other branch is a choice between values.

use std::collections::HashMap;

use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use outrigger_ir::refusals;
use smallvec::SmallVec;

use super::effects::Effect;
use super::flow::Flow;
use super::loops::InnerLoop;
use super::pattern;
use crate::model::rules::Refusal;

refusals! {
    pub(crate) UNCOUNTED = "uncounted", "no test of a counter against a fixed bound decides the loop's end, or its data can end it sooner";
    pub(crate) CALL_IN_LOOP = "call-in-loop", "the loop calls, or has an atomic or a fence; inline the call or mark its block cold";
    pub(crate) IRREGULAR_LOOP = "irregular-loop", "the loop has a jump table, a second way in, or over 32 blocks";
    pub(crate) LARGE_LOOP = "large-loop", "the loop is too large to copy, or its function has used its budget for growth";
}

/// Cap a turn's instructions and the values that it carries. Some of the work on a loop is quadratic in them.
const MAX_STEPS: usize = 320;
const MAX_SIMD_STEPS: usize = 600;
pub(crate) const MAX_CARRIED: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Compute {
        inst: Inst,
        is_conditional: bool,
    },
    /// A branch or a conditional trap that lets the turn go on if `condition` is as `holds` says.
    Test {
        inst: Inst,
        condition: Value,
        holds: bool,
    },
    /// A parameter of a block that several usual edges reach, with the block's position.
    Merge {
        param: Value,
        position: usize,
    },
}

pub(crate) struct LoopPath {
    /// Each comes after its predecessors. The header comes first, and again last.
    blocks: Vec<Block>,
    pub steps: Vec<Step>,
    /// The parameters of blocks that one usual edge reaches.
    aliases: HashMap<Value, Value>,
    pub has_choices: bool,
}

impl LoopPath {
    pub(crate) fn of(
        func: &Function,
        flow: &Flow,
        inner: &InnerLoop,
        is_cold: impl Fn(Block) -> bool,
    ) -> Result<Self, Refusal> {
        let dfg = &func.dfg;
        let mut this = Self { blocks: Vec::new(), steps: Vec::new(), aliases: HashMap::new(), has_choices: false };
        let mut pending: Vec<Block> = vec![inner.header];
        let carries_vectors = dfg.block_params(inner.header).iter().any(|&param| dfg.value_type(param).is_vector());
        let max_steps = if carries_vectors { MAX_SIMD_STEPS } else { MAX_STEPS };
        for &block in &inner.blocks {
            let before = pending.len();
            pending.retain(|&target| target != block);
            let (entries, is_conditional, position) = (before - pending.len(), !pending.is_empty(), this.blocks.len());
            if entries == 0 {
                continue;
            }
            if dfg.num_block_params(block) > MAX_CARRIED {
                return Err(LARGE_LOOP);
            }
            this.blocks.push(block);
            for (index, &param) in dfg.block_params(block).iter().enumerate().filter(|_| position > 0) {
                match this.arguments(func, position, index)[..] {
                    [only] => _ = this.aliases.insert(param, only),
                    _ => this.steps.push(Step::Merge { param, position }),
                }
            }
            for inst in func.layout.block_insts(block) {
                let step = match dfg.insts[inst] {
                    InstructionData::Jump { .. } | InstructionData::Brif { .. } => {
                        let targets = func.block_successors(block);
                        let usual: SmallVec<[_; 2]> =
                            targets.map(|to| (inner.contains(flow, to) && !is_cold(to)).then_some(to)).collect();
                        pending.extend(usual.iter().flatten());
                        match usual[..] {
                            [None] | [None, None] => return Err(IRREGULAR_LOOP),
                            [Some(_), None] | [None, Some(_)] if is_conditional => return Err(UNCOUNTED),
                            [first, second] if first.is_none() || second.is_none() => {
                                Step::Test { inst, condition: dfg.inst_args(inst)[0], holds: first.is_some() }
                            }
                            _ => {
                                this.has_choices |= usual.len() > 1;
                                continue;
                            }
                        }
                    }
                    InstructionData::CondTrap { opcode, arg, .. } if !is_conditional => {
                        Step::Test { inst, condition: arg, holds: opcode == Opcode::Trapz }
                    }
                    data if data.opcode().is_terminator() => return Err(IRREGULAR_LOOP),
                    _ if matches!(Effect::of(func, inst), Effect::Barrier) => return Err(CALL_IN_LOOP),
                    _ => Step::Compute { inst, is_conditional },
                };
                this.steps.push(step);
                if this.steps.len() > max_steps {
                    return Err(LARGE_LOOP);
                }
            }
        }
        this.blocks.push(inner.header);
        // Any other edge that is left closes a cycle with two ways in.
        if pending.iter().all(|&target| target == inner.header) { Ok(this) } else { Err(IRREGULAR_LOOP) }
    }

    pub(crate) fn resolve(&self, value: Value) -> Value {
        self.aliases.get(&value).copied().unwrap_or(value)
    }

    /// The position of the header as the end of a turn.
    pub(crate) fn end(&self) -> usize {
        self.blocks.len() - 1
    }

    /// What each usual edge passes for a parameter of the block at `position`.
    pub(crate) fn arguments(&self, func: &Function, position: usize, index: usize) -> SmallVec<[Value; 2]> {
        let edges = self.blocks[..position].iter().flat_map(|&block| edges(func, block, index));
        edges
            .filter(|edge| edge.0 == self.blocks[position])
            .filter_map(|edge| edge.1)
            .map(|value| self.resolve(value))
            .collect()
    }

    /// That parameter as a tree of choices. `choose` takes a condition, and the trees for when it holds and when not.
    pub(crate) fn merge<S, T: Copy + PartialEq>(
        &self,
        (func, state): (&Function, &mut S),
        (position, index): (usize, usize),
        leaf: impl Fn(&mut S, Value) -> T,
        choose: impl Fn(&mut S, Value, T, T) -> T,
    ) -> T {
        let mut trees = HashMap::new();
        for &block in self.blocks[..position].iter().rev() {
            let mut ways = SmallVec::<[T; 2]>::new();
            for (target, argument) in edges(func, block, index) {
                ways.extend(match target == self.blocks[position] {
                    true => argument.map(|value| leaf(state, self.resolve(value))),
                    false => trees.get(&target).copied(),
                });
            }
            let condition = || self.resolve(func.dfg.inst_args(last(func, block))[0]);
            match ways[..] {
                [first, second] if first != second => trees.insert(block, choose(state, condition(), first, second)),
                [only, ..] => trees.insert(block, only),
                [] => None,
            };
        }
        trees[&self.blocks[0]]
    }

    /// Whether a turn comes to any of `blocks`, as such a tree with the leaves `yes` and `no`.
    pub(crate) fn reaches<S, T: Copy + PartialEq>(
        &self,
        (func, state): (&Function, &mut S),
        blocks: &[Block],
        [yes, no]: [T; 2],
        choose: impl Fn(&mut S, Value, T, T) -> T,
    ) -> T {
        let (usual, mut trees) = (&self.blocks[1..], HashMap::new());
        for &earlier in self.blocks[..self.end()].iter().rev() {
            let targets = func.block_successors(earlier).filter(|target| usual.contains(target));
            let ways = SmallVec::<[T; 2]>::from_iter(targets.map(|target| trees.get(&target).copied().unwrap_or(no)));
            let condition = || self.resolve(func.dfg.inst_args(last(func, earlier))[0]);
            let tree = match ways[..] {
                _ if blocks.contains(&earlier) => yes,
                [first, second] if first != second => choose(state, condition(), first, second),
                _ => ways[0],
            };
            trees.insert(earlier, tree);
        }
        trees[&self.blocks[0]]
    }

    /// The instructions that are neither branches nor tests.
    pub(crate) fn computations(&self) -> impl Iterator<Item = Inst> {
        self.steps.iter().filter_map(|step| if let Step::Compute { inst, .. } = *step { Some(inst) } else { None })
    }
}

fn last(func: &Function, block: Block) -> Inst {
    func.layout.last_inst(block).expect("a block ends in a terminator")
}

/// Where each edge of `block` goes, with its argument at `index` if it has so many.
fn edges(func: &Function, block: Block, index: usize) -> impl Iterator<Item = (Block, Option<Value>)> {
    let lists = &func.dfg.value_lists;
    let edges = pattern::edges(&func.dfg, last(func, block)).iter();
    edges.map(move |edge| (edge.block(lists), edge.args(lists).nth(index).and_then(|argument| argument.as_value())))
}
