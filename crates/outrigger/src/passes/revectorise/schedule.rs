//! Orders a block so that the two instructions of each pair are neighbours.

use std::collections::HashMap;

use cranelift_codegen::ir::{Function, Inst};

use super::pairing::{Body, Pairing};
use crate::analysis::effects::Effect;
use crate::analysis::pattern;

/// By position in the block, the positions that must come earlier.
pub(super) struct Dependences {
    earlier: Vec<Vec<usize>>,
    positions: HashMap<Inst, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    /// What it depends on is being placed.
    Open,
    Placed,
}

impl Dependences {
    pub(super) fn of(body: &Body) -> Self {
        let (dfg, positions) = (&body.func.dfg, HashMap::from_iter(body.insts.iter().copied().zip(0..)));
        let (mut earlier, mut effects) = (Vec::new(), Vec::<(usize, Effect)>::new());
        for (position, &inst) in body.insts.iter().enumerate() {
            let operands =
                dfg.inst_args(inst).iter().filter_map(|&operand| positions.get(&pattern::def(dfg, operand)?));
            let mut own = Vec::from_iter(operands.copied());
            let mut effect = Effect::of(body.func, inst);
            if let Effect::Load(access) | Effect::Store(access) = &mut effect {
                access.trap.take_if(|_| body.cannot_fault.contains(inst));
            }
            if !matches!(effect, Effect::Pure) {
                own.extend(effects.iter().filter(|other| other.1.hazard(&effect).is_some()).map(|other| other.0));
                effects.push((position, effect));
            }
            earlier.push(own);
        }
        Self { earlier, positions }
    }

    /// Each pair goes where its first member was, after all that either needs. `None` if a pair needs itself.
    pub(super) fn order(&self, body: &Body, pairing: &Pairing) -> Option<Vec<Inst>> {
        let dfg = &body.func.dfg;
        let results =
            pairing.values.iter().filter_map(|pair| Some([pattern::def(dfg, pair[0])?, pattern::def(dfg, pair[1])?]));
        let mut members = Vec::from_iter((0..body.insts.len()).map(|position| [position; 2]));
        for pair in results.chain(pairing.stores.iter().copied()) {
            let pair = pair.map(|inst| self.positions[&inst]);
            (members[pair[0]], members[pair[1]]) = (pair, pair);
        }

        // A pair goes by its low member.
        let (mut states, mut order) = (vec![State::Waiting; members.len()], Vec::new());
        // A load waits for what needs it, and can then become its operand.
        let mut pending = Vec::from_iter(members.iter().rev().map(|pair| (pair[0], false)));
        pending.sort_by_key(|&(position, _)| !body.is_load(body.insts[position]));
        while let Some((low, is_ready)) = pending.pop() {
            let high = members[low][1];
            match states[low] {
                _ if is_ready => {
                    states[low] = State::Placed;
                    order.extend([low, high].iter().take(1 + usize::from(low != high)).map(|&own| body.insts[own]));
                }
                State::Placed => {}
                State::Open => return None,
                State::Waiting => {
                    states[low] = State::Open;
                    pending.push((low, true));
                    let needed = self.earlier[low].iter().chain(&self.earlier[high]);
                    pending.extend(needed.rev().map(|&position| (members[position][0], false)));
                }
            }
        }
        Some(order)
    }
}

pub(super) fn apply(func: &mut Function, pairing: &Pairing, order: &[Inst]) {
    for &inst in &pairing.commuted {
        func.dfg.inst_args_mut(inst).reverse();
    }
    let block = func.layout.inst_block(order[0]).expect("it is in the loop");
    let branch = func.layout.last_inst(block).expect("a block ends in a terminator");
    for &inst in order {
        func.layout.remove_inst(inst);
        func.layout.insert_inst(inst, branch);
    }
}
