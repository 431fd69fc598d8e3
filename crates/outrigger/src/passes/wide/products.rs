//! Finds the halves of 64 by 64-bit products that are summed from partial products.
//!
//! ```text
//! ll = xl * yl
//! t  = xh * yl + (ll >> 32)
//! u  = xl * yh + (t & 0xffffffff)
//! hi = xh * yh + (t >> 32) + (u >> 32)       hi = umulhi x, y
//! lo = u << 32 | ll & 0xffffffff             lo = imul x, y
//! ```
//!
//! No order of instructions is looked for. `evaluate` gives each value that depends on a partial product as a
//! polynomial, and a value is rewritten if nothing is left in that but halves of products and plain addends.
//!
//! Safe because: the polynomial equals the value modulo 2^64, and is emitted term for term.
//! Pays when: a high half is found, since one multiplication replaces at least two and their carries.

use std::collections::{HashMap, HashSet};

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};

use super::evaluate::{Addend, Evaluator, Operand, Sum};
use super::factors::{Field, Halves};
use super::{PRODUCTS, WIDE_PRODUCT};
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{self, Editor};

/// The instructions that a half saves, about.
const SAVED: f64 = 6.0;

pub(super) fn run(cx: &mut Editor) {
    let func = cx.func();
    let insts = || cx.flow.domtree.cfg_rpo().flat_map(|&block| func.layout.block_insts(block));
    let is = |inst, opcode| func.dfg.insts[inst].opcode() == opcode && func.dfg.ctrl_typevar(inst) == types::I64;
    let blocks = cx.flow.domtree.cfg_rpo().filter(|&&block| cx.offers(block, &PRODUCTS.needs));
    let products: Vec<Inst> = blocks
        .flat_map(|&block| func.layout.block_insts(block))
        .filter(|&inst| is(inst, Opcode::Imul) || is(inst, Opcode::Umulhi))
        .collect();
    let halves = Halves::find(func, &products);
    if halves.is_empty() && !products.iter().any(|&inst| is(inst, Opcode::Umulhi)) {
        return;
    }
    let mut evaluator = Evaluator::new(&func.dfg, halves);
    let roots: Vec<(Inst, Sum)> = insts().filter_map(|inst| Some((inst, evaluator.evaluate(inst)?))).collect();
    let factors = |sum: &Sum, high| Vec::from_iter(sum.iter().filter_map(|(term, _)| term.factors(high)));
    let with_high: HashSet<[Operand; 2]> = roots.iter().flat_map(|(_, sum)| factors(sum, true)).collect();

    let (mut uses, mut fields) = (Uses::clone(&cx.uses()), HashMap::new());
    // A later root may take in an earlier one.
    for (root, sum) in roots.into_iter().rev() {
        let is_wide = factors(&sum, false).iter().all(|factors| with_high.contains(factors));
        if is_wide && !uses.is_dead(&cx.func().dfg, root) {
            cx.rewrite(root, WIDE_PRODUCT, SAVED * cx.target.cpu.issue_slot(), |func| {
                let first_new = func.dfg.num_insts();
                let value = emit(&mut edit::cursor(func, root, root), &sum, &mut fields);
                edit::replace(func, &mut uses, root, value, first_new);
            });
        }
    }
}

/// The fields that have been made in each block, so that both halves of a product have the same operands.
type Fields = HashMap<(Field, Block), Value>;

fn emit(at: &mut FuncCursor, sum: &Sum, fields: &mut Fields) -> Value {
    let mut terms = Vec::new();
    for &(term, negated) in sum {
        let mut operand = |operand| match operand {
            Operand::Constant(bits) => edit::constant(at, types::I64, bits),
            Operand::Field(field) => emit_field(at, field, fields),
        };
        let value = match term {
            Addend::Plain(only) => operand(only),
            Addend::Product(opcode, factors) => {
                let factors = factors.map(operand);
                edit::operation(at, opcode, &factors)
            }
        };
        terms.push((value, negated));
    }
    edit::sum(at, terms)
}

/// As early in the block as its source allows.
fn emit_field(at: &mut FuncCursor, field: Field, fields: &mut Fields) -> Value {
    let (block, position) = (at.current_block().expect("the cursor is in a block"), at.position());
    *fields.entry((field, block)).or_insert_with(|| {
        match pattern::def(&at.func.dfg, field.source).filter(|&def| at.func.layout.inst_block(def) == Some(block)) {
            Some(def) => at.goto_after_inst(def),
            None => at.goto_first_inst(block),
        }
        let bits = at.func.dfg.value_type(field.source).bits();
        let mut value = edit::convert(at, types::I64, field.source);
        let steps = [
            (field.shift > 0, Opcode::Ushr, field.shift.into()),
            (field.shift + field.width < bits, Opcode::Band, u64::MAX >> (64 - field.width)),
        ];
        for (_, opcode, operand) in steps.into_iter().filter(|step| step.0) {
            let operand = edit::constant(at, types::I64, operand);
            value = edit::operation(at, opcode, &[value, operand]);
        }
        at.set_position(position);
        value
    })
}
