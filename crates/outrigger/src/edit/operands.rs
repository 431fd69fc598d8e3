//! The places where values are read, and how to give one of them another value that is computed just there.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Block, Function, Inst, Value};

use super::control_flow::split_edge;
use super::{change_edges, cursor};
use crate::analysis::pattern;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operand {
    /// At this index among the instruction's own.
    Plain(Inst, usize),
    /// Of the branch's edge at the first position, at the second.
    Argument(Inst, usize, usize),
}

impl Operand {
    /// Shows `visit` each that `inst` has, with its value.
    pub(crate) fn each(func: &Function, inst: Inst, mut visit: impl FnMut(Self, Value)) {
        for (index, &value) in func.dfg.inst_args(inst).iter().enumerate() {
            visit(Self::Plain(inst, index), value);
        }
        for (position, edge) in pattern::edges(&func.dfg, inst).iter().enumerate() {
            for (index, argument) in edge.args(&func.dfg.value_lists).enumerate() {
                argument.as_value().inspect(|&value| visit(Self::Argument(inst, position, index), value));
            }
        }
    }

    /// The block whose parameter it becomes, or else that of its instruction.
    pub(crate) fn block(self, func: &Function) -> Block {
        match self {
            Self::Plain(inst, _) => func.layout.inst_block(inst).expect("it is in a block"),
            Self::Argument(branch, position, _) => {
                pattern::edges(&func.dfg, branch)[position].block(&func.dfg.value_lists)
            }
        }
    }

    pub(crate) fn parameter(self, func: &Function) -> Option<Value> {
        let Self::Argument(.., index) = self else { return None };
        Some(func.dfg.block_params(self.block(func))[index])
    }

    /// `make` is given the old value, before the instruction.
    pub(crate) fn replace(self, func: &mut Function, make: impl FnOnce(&mut FuncCursor, Value) -> Value) {
        match self {
            Self::Plain(inst, index) => {
                let old = func.dfg.inst_args(inst)[index];
                let new = make(&mut cursor(func, inst, inst), old);
                func.dfg.inst_args_mut(inst)[index] = new;
            }
            Self::Argument(branch, position, index) => {
                let (mut positions, mut make) = (0.., Some(make));
                change_edges(func, branch, |at, _, arguments| {
                    if let Some(make) = make.take_if(|_| positions.next() == Some(position)) {
                        arguments[index] = make(at, arguments[index].as_value().expect("it is a value")).into();
                    }
                });
            }
        }
    }
}

/// Gives each argument among `operands` an edge of its own to be computed on, where its branch has others. Those of one edge
/// must be neighbours. It spoils control flow, and moves every argument of such an edge.
pub(crate) fn on_own_edges<'a>(func: &mut Function, operands: impl Iterator<Item = &'a mut Operand>) {
    let mut latest: Option<((Inst, usize), Inst)> = None;
    for operand in operands {
        let Operand::Argument(branch, position, index) = *operand else { continue };
        if pattern::edges(&func.dfg, branch).len() == 1 || func.dfg.insts[branch].exception_table().is_some() {
            continue;
        }
        latest.take_if(|(edge, _)| *edge != (branch, position));
        let (_, jump) = *latest.get_or_insert_with(|| ((branch, position), split_edge(func, branch, position)));
        *operand = Operand::Argument(jump, 0, index);
    }
}
