//! Arithmetic on 128 bits and more, as compilers spell it for a machine with no wide multiplication and no carry flag.
//!
//! Each step makes the next one's input: `products` finds the halves of products, `join` makes them one
//! multiplication, `forward` brings them past the memory that a routine returned them in, and `carries` sums them.
//! `routines` is for a caller that can see the functions that are called.

mod carries;
mod carry;
mod evaluate;
mod factors;
mod forward;
mod hoist;
mod join;
mod overwritten;
mod polynomial;
mod products;
pub(crate) mod routines;
mod shifts;

use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Opcode, Value, types};

use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::pipeline::Cx;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    if cx.census.products {
        multiply(func, cx);
    }
    if cx.census.carries {
        carries::run(func, cx);
    }
}

fn multiply(func: &mut Function, cx: &mut Cx) {
    shifts::run(func, cx);
    cx.tidy(func);
    products::run(func, cx);
    cx.tidy(func);
    let mut sequence = Sequence::default();
    for block in func.layout.blocks().filter(|&block| has_product(func, block)).collect::<Vec<_>>() {
        join::run(func, cx, block);
        forward::run(func, cx, block);
        sequence.build(func, block);
        overwritten::run(func, cx, &mut sequence);
    }
    cx.tidy(func);
}

/// Only the step that a routine needs before it is inlined.
pub(crate) fn find_products(func: &mut Function, cx: &mut Cx) {
    products::run(func, cx);
}

fn has_product(func: &Function, block: Block) -> bool {
    func.layout.block_insts(block).any(|inst| match func.dfg.insts[inst].opcode() {
        Opcode::Umulhi | Opcode::Smulhi => func.dfg.ctrl_typevar(inst) == types::I64,
        Opcode::Imul => func.dfg.ctrl_typevar(inst) == types::I128,
        _ => false,
    })
}

/// A 64-bit value, where equal constants are equal however often they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Word {
    Value(Value),
    Constant(u64),
}

impl Word {
    fn of(dfg: &DataFlowGraph, value: Value) -> Self {
        pattern::unsigned(dfg, value).map_or(Self::Value(dfg.resolve_aliases(value)), Self::Constant)
    }
}
