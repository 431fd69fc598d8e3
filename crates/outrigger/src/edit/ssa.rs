//! Restores SSA form after blocks have been copied: a use of a block's value gets the copy that reaches it, through new
//! phis where several do. The work is that of the values' live ranges.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, Opcode, Value};

use super::control_flow::remove_unreachable;
use super::edges::change_edges;
use crate::analysis::flow::Flow;
use crate::analysis::pattern;
use crate::analysis::phis::{PhiPlacer, Source};

/// A block and its copies, each with its names for the block's parameters and results. The block itself is first.
pub(crate) struct Copies(Vec<(Block, Vec<Value>)>);

impl Copies {
    pub(crate) fn of(func: &Function, block: Block) -> Self {
        let results = func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_results(inst));
        Self(vec![(block, func.dfg.block_params(block).iter().chain(results).copied().collect())])
    }

    /// Where the second block stands for the first in just these values.
    pub(crate) fn of_values(blocks: [Block; 2], values: &[[Value; 2]]) -> Self {
        Self(Vec::from([0, 1].map(|side| (blocks[side], values.iter().map(|pair| pair[side]).collect()))))
    }

    pub(crate) fn add(&mut self, copy: Block, renamed: &HashMap<Value, Value>) {
        self.0.push((copy, self.0[0].1.iter().map(|value| renamed[value]).collect()));
    }
}

/// The function must have no aliases. Unreachable blocks are removed, and this gives the flow of the rest.
pub(crate) fn repair(func: &mut Function, groups: &[Copies]) -> Flow {
    let flow = remove_unreachable(func);
    // By value, its group and its position there.
    let mut owners = SecondaryMap::<Value, Option<(u32, u32)>>::new();
    for (copies, group) in groups.iter().zip(0..) {
        for (&value, position) in copies.0[0].1.iter().zip(0..) {
            owners[value] = Some((group, position));
        }
    }
    let mut readers: Vec<Vec<(Block, Inst)>> = vec![Vec::new(); groups.len()];
    for &block in flow.domtree.cfg_rpo() {
        for inst in func.layout.block_insts(block) {
            pattern::for_each_operand(&func.dfg, inst, |value| {
                let Some((group, _)) = owners[value].filter(|&(group, _)| groups[group as usize].0[0].0 != block)
                else {
                    return;
                };
                let own = &mut readers[group as usize];
                if own.last() != Some(&(block, inst)) {
                    own.push((block, inst));
                }
            });
        }
    }
    let mut repair = Repair { flow: &flow, placer: PhiPlacer::new(&flow), arguments: BTreeMap::new() };
    for ((copies, readers), group) in
        groups.iter().zip(&readers).zip(0..).filter(|((_, readers), _)| !readers.is_empty())
    {
        repair
            .group(func, copies, readers, |value| owners[value].filter(|owner| owner.0 == group).map(|owner| owner.1));
    }
    for (branch, passed) in repair.arguments {
        change_edges(func, branch, |_, target, arguments| arguments.extend(passed.get(&target).into_iter().flatten()));
    }
    flow
}

struct Repair<'a> {
    flow: &'a Flow,
    /// A definition is a position among the group's copies.
    placer: PhiPlacer<'a, usize>,
    /// What each branch must also pass to each target.
    arguments: BTreeMap<Inst, HashMap<Block, Vec<BlockArg>>>,
}

impl Repair<'_> {
    fn group(
        &mut self,
        func: &mut Function,
        Copies(copies): &Copies,
        readers: &[(Block, Inst)],
        position_of: impl Fn(Value) -> Option<u32>,
    ) {
        // A copy that reads its original's values comes after its own definitions of them.
        let defining: HashSet<Block> = copies.iter().map(|copy| copy.0).collect();
        let reading = readers.iter().map(|reader| reader.0).filter(|block| !defining.contains(block));
        let Ok(()) =
            self.placer.place(copies.iter().map(|copy| copy.0).zip(0..), reading, |_, _| Ok::<_, Infallible>(()));
        let (mut phis, mut unfilled) = (HashMap::<(Block, u32), Value>::new(), Vec::new());
        let placer = &self.placer;
        let mut value_in =
            |func: &mut Function, unfilled: &mut Vec<_>, block: Block, position: u32| match placer.leaving(block) {
                Some(Source::Definition(index)) => copies[index].1[position as usize],
                Some(Source::Phi(join)) => *phis.entry((join, position)).or_insert_with(|| {
                    unfilled.push((join, position));
                    let ty = func.dfg.value_type(copies[0].1[position as usize]);
                    func.dfg.append_block_param(join, ty)
                }),
                Some(Source::Undefined) | None => unreachable!("the block dominated every use of its values"),
            };
        for &(block, inst) in readers {
            change_edges(func, inst, |_, _, _| {});
            let mut operands = Vec::from_iter(func.dfg.inst_values(inst));
            for operand in &mut operands {
                let Some(position) = position_of(*operand) else { continue };
                *operand = match pattern::def(&func.dfg, *operand) {
                    // Through a phi it would take a register, and the checker of artifacts would lose track of the frame.
                    Some(address) if func.dfg.insts[address].opcode() == Opcode::StackAddr => {
                        let twin = func.dfg.clone_inst(address);
                        func.layout.insert_inst(twin, inst);
                        func.dfg.first_result(twin)
                    }
                    _ => value_in(func, &mut unfilled, block, position),
                };
            }
            func.dfg.overwrite_inst_values(inst, operands.into_iter());
        }
        // In the order that the parameters were made.
        let mut next = 0;
        while let Some(&(join, position)) = unfilled.get(next) {
            next += 1;
            for from in self.flow.cfg.pred_iter(join) {
                let value = value_in(func, &mut unfilled, from.block, position);
                self.arguments.entry(from.inst).or_default().entry(join).or_default().push(value.into());
            }
        }
    }
}
