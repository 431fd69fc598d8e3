//! Writes a chain out in its new shape. The old links lose their user, and go with the dead code.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, InstBuilder, Opcode, Value};

use super::shape::Shape;
use crate::analysis::block_graph::BlockGraph;
use crate::analysis::chain::{Chain, Item, Operand, inverse};
use crate::analysis::pattern;
use crate::edit;
use crate::edit::available::Missing;

#[derive(Clone, Copy)]
struct Signed {
    operand: Operand,
    negated: bool,
}

pub(super) fn emit(func: &mut Function, graph: &BlockGraph, chain: &Chain, shape: &Shape) {
    let mut partials: Vec<Signed> = Vec::with_capacity(shape.merges.len());
    for (merge, old_link) in shape.merges.iter().zip(&chain.links) {
        let operands = merge.operands.map(|item| match item {
            Item::Partial(partial) => partials[partial as usize],
            Item::Term(term) => {
                let leaf = chain.terms[term as usize];
                Signed { operand: leaf.operand, negated: leaf.negated }
            }
        });
        let mut at = edit::cursor(func, graph.node(merge.slot).inst, old_link.inst);
        partials.push(combine(&mut at, chain, operands));
    }
    // The chain's first term is positive, and a sum with one positive operand is too.
    let Some(Signed { operand: Operand::Value(sum), negated: false }) = partials.pop() else {
        unreachable!("the whole chain is a positive value")
    };
    // The root keeps its value and its place, since later chains have been found in terms of them.
    let last = func.dfg.value_def(sum).unwrap_inst();
    func.dfg.insts[chain.root] = func.dfg.insts[last];
    func.layout.remove_inst(last);
}

/// Ends with the instruction that gives the result.
fn combine(at: &mut FuncCursor, chain: &Chain, [left, right]: [Signed; 2]) -> Signed {
    let (left, right) = if left.negated && !right.negated { (right, left) } else { (left, right) };
    let subtracts = left.negated != right.negated;
    let opcode = inverse(chain.opcode).filter(|_| subtracts).unwrap_or(chain.opcode);
    let accumulator = value(at, left.operand);
    let result = match right.operand {
        Operand::Product(a, b) if !subtracts => at.ins().fma(a, b, accumulator),
        operand => {
            let term = value(at, operand);
            match fold(at, opcode, accumulator, term) {
                Some(bits) => edit::constant(at, chain.ty, bits),
                None => edit::operation(at, opcode, &[accumulator, term]),
            }
        }
    };
    Signed { operand: Operand::Value(result), negated: left.negated }
}

fn value(at: &mut FuncCursor, operand: Operand) -> Value {
    match operand {
        Operand::Value(value) => available(at, value),
        // An accumulator starts with the plain product, where the rest of its terms use `fma`.
        Operand::Product(a, b) => at.ins().fmul(a, b),
    }
}

/// A constant or an absorbed term may be defined further down, though the registers that it reads never are. What is
/// missing of it is copied to the cursor.
fn available(at: &mut FuncCursor, value: Value) -> Value {
    let here = at.current_inst().expect("the cursor is at a slot");
    Missing::find(at.func, value, here).copy_before(at.func, here).unwrap_or(value)
}

fn fold(at: &FuncCursor, opcode: Opcode, left: Value, right: Value) -> Option<u64> {
    let dfg = &at.func.dfg;
    let (a, b) = (pattern::unsigned(dfg, left)?, pattern::unsigned(dfg, right)?);
    let (signed_a, signed_b) = (pattern::signed(dfg, left)?, pattern::signed(dfg, right)?);
    Some(match opcode {
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Imul => a.wrapping_mul(b),
        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Umin => a.min(b),
        Opcode::Umax => a.max(b),
        Opcode::Smin => signed_a.min(signed_b) as u64,
        Opcode::Smax => signed_a.max(signed_b) as u64,
        _ => return None,
    })
}
