//! What each edge passes for each block parameter: the operands of the phis.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, Value, ValueDef};

use super::pattern;

/// Built in one walk, so that a branch table is not read again for each of its targets.
pub(crate) struct Incoming {
    blocks: SecondaryMap<Block, Edges>,
    /// For each block with parameters, the branch of each edge into it.
    branches: Vec<Option<Inst>>,
    /// For each such block and each of its edges, a row of arguments. `None` is a result or a payload of a `try_call`.
    arguments: Vec<Option<Value>>,
}

#[derive(Clone, Copy, Default)]
struct Edges {
    count: u32,
    first_branch: u32,
    first_argument: u32,
    params: u32,
}

impl Incoming {
    pub(crate) fn compute(func: &Function) -> Self {
        let dfg = &func.dfg;
        let edges = || {
            let branches = func.layout.blocks().filter_map(|block| func.layout.last_inst(block));
            let edges = branches.flat_map(|branch| pattern::edges(dfg, branch).iter().map(move |edge| (branch, edge)));
            edges.filter(|(_, edge)| edge.len(&dfg.value_lists) > 0)
        };
        let mut blocks = SecondaryMap::<Block, Edges>::with_capacity(dfg.num_blocks());
        for (_, edge) in edges() {
            blocks[edge.block(&dfg.value_lists)].count += 1;
        }
        let (mut first_branch, mut first_argument) = (0, 0);
        for (block, edges) in blocks.iter_mut().filter(|(_, edges)| edges.count > 0) {
            let (count, params) = (edges.count, dfg.num_block_params(block) as u32);
            *edges = Edges { count: 0, first_branch, first_argument, params };
            (first_branch, first_argument) = (first_branch + count, first_argument + count * params);
        }
        let (mut branches, mut arguments) = (vec![None; first_branch as usize], vec![None; first_argument as usize]);
        for (branch, edge) in edges() {
            let edges = &mut blocks[edge.block(&dfg.value_lists)];
            branches[(edges.first_branch + edges.count) as usize] = Some(branch);
            let row = &mut arguments[(edges.first_argument + edges.count * edges.params) as usize..];
            for (cell, argument) in row.iter_mut().zip(edge.args(&dfg.value_lists)) {
                *cell = argument.as_value();
            }
            edges.count += 1;
        }
        Self { blocks, branches, arguments }
    }

    /// The branch and the argument of each edge, for a block parameter. Any other value has none, and nor has a
    /// parameter of the function.
    pub(crate) fn of<'a>(
        &'a self,
        dfg: &'a DataFlowGraph,
        param: Value,
    ) -> impl ExactSizeIterator<Item = (Inst, Option<Value>)> + Clone + 'a {
        let (edges, index) = match dfg.value_def(param) {
            ValueDef::Param(block, index) => (self.blocks[block], index as u32),
            _ => (Edges::default(), 0),
        };
        (0..edges.count).map(move |edge| {
            let argument = self.arguments[(edges.first_argument + edge * edges.params + index) as usize];
            let branch = self.branches[(edges.first_branch + edge) as usize].expect("every edge was filled in");
            (branch, argument.map(|argument| dfg.resolve_aliases(argument)))
        })
    }

    /// What `branch` passes for `param`, on each of its edges there.
    pub(crate) fn passed_by<'a>(
        &'a self,
        dfg: &'a DataFlowGraph,
        branch: Inst,
        param: Value,
    ) -> impl Iterator<Item = Value> + 'a {
        self.of(dfg, param).filter(move |&(from, _)| from == branch).filter_map(|(_, argument)| argument)
    }
}

/// Whether some parameter is given one value by every edge that does not pass it back to itself. In a reducible graph, no
/// phi is redundant unless one is. The function must have no aliases.
pub(crate) fn has_trivial_phi(func: &Function) -> bool {
    #[derive(Clone, Copy, Default, PartialEq)]
    enum Passed {
        #[default]
        Nothing,
        One(Value),
        Several,
    }
    let (dfg, mut passed, mut trivial) = (&func.dfg, SecondaryMap::<Value, Passed>::new(), 0);
    for branch in func.layout.blocks().filter_map(|block| func.layout.last_inst(block)) {
        for edge in pattern::edges(dfg, branch) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (&param, argument) in params.iter().zip(edge.args(&dfg.value_lists)) {
                let (before, value) = (passed[param], argument.as_value());
                let after = match (before, value) {
                    (_, Some(value)) if value == param => before,
                    (Passed::Nothing, Some(value)) => Passed::One(value),
                    (Passed::One(first), Some(value)) if value == first => before,
                    _ => Passed::Several,
                };
                trivial += i32::from(matches!(after, Passed::One(_))) - i32::from(matches!(before, Passed::One(_)));
                passed[param] = after;
            }
        }
    }
    trivial > 0
}
