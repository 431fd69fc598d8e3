//! Regroups a sum whose terms can be paired, so that its two sides are alike and only their results are split.
//!
//! ```text
//! ((s + f(p)) + f(p + 16)) + g(q) + g(q + 16)          s + ((f(p) + g(q)) + (f(p + 16) + g(q + 16)))
//! ```

use std::collections::HashMap;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};
use outrigger_backend::matcher::Matcher;

use super::pairing::{Body, Pairing};
use crate::analysis::pattern;
use crate::analysis::sums::vector_terms;
use crate::edit;

/// Caps the terms of one sum. Each is tried with each other.
const MAX_TERMS: usize = 17;

pub(super) struct Regrouped {
    pub root: Inst,
    pub pairs: Vec<[Value; 2]>,
    rest: Vec<Value>,
}

/// The sums of a loop that gain, from the last to the first.
pub(super) fn plan(body: &Body, matcher: Matcher) -> Vec<Regrouped> {
    let (dfg, mut seen, mut plans) = (matcher.dfg(), EntitySet::new(), Vec::new());
    for &root in body.insts.iter().rev() {
        if dfg.insts[root].opcode() != Opcode::Iadd || !dfg.ctrl_typevar(root).is_vector() || seen.contains(root) {
            continue;
        }
        let mut left = vector_terms(matcher, root, &mut seen);
        if !(3..=MAX_TERMS).contains(&left.len()) {
            continue;
        }
        let (mut pairs, mut rest) = (Vec::new(), Vec::new());
        while !left.is_empty() {
            let term = left.remove(0);
            let mut both_ways = left.iter().flat_map(|&other| [[term, other], [other, term]]).enumerate();
            match both_ways.find(|&(_, pair)| Pairing::pays_alone(body, pair)) {
                Some((number, pair)) => {
                    left.remove(number / 2);
                    pairs.push(pair);
                }
                None => rest.push(term),
            }
        }
        if !pairs.is_empty() {
            plans.push(Regrouped { root, pairs, rest });
        }
    }
    plans
}

impl Regrouped {
    /// The root's operands become the two sides. What they were is left for dead.
    pub(super) fn apply(&self, func: &mut Function) {
        let block = func.layout.inst_block(self.root).expect("it is in the loop");
        let mut positions: HashMap<Inst, usize> = func.layout.block_insts(block).zip(0..).collect();
        // Each addition follows its later operand, so that no term waits in a register for the others.
        let mut add = |func: &mut Function, a: Value, b: Value| {
            let definitions = [a, b].into_iter().filter_map(|operand| pattern::def(&func.dfg, operand));
            let later = definitions.filter_map(|inst| Some((*positions.get(&inst)?, inst))).max();
            let (position, before) = match later {
                Some((position, inst)) => (position, func.layout.next_inst(inst).expect("the root follows it")),
                None => (positions[&self.root], self.root),
            };
            let sum = edit::operation(&mut edit::cursor(func, before, self.root), Opcode::Iadd, &[a, b]);
            positions.insert(func.dfg.value_def(sum).unwrap_inst(), position);
            sum
        };
        let mut operands = self.pairs[0];
        for pair in &self.pairs[1..] {
            operands = [0, 1].map(|side| add(func, operands[side], pair[side]));
        }
        for &term in &self.rest {
            operands = [term, edit::operation(&mut edit::cursor(func, self.root, self.root), Opcode::Iadd, &operands)];
        }
        func.dfg.inst_args_mut(self.root).copy_from_slice(&operands);
    }
}
