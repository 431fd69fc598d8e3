//! Folds symmetric pairs, after InstCombine's `matchSymmetricPair`.
//!
//! ```text
//! v3 = select v2, v0, v1
//! v4 = select v2, v1, v0
//! v5 = imul v3, v4            v5 = imul v0, v1
//! ```
//!
//! A commutative operation on two values that are `(a, b)` in some order takes `a` and `b` directly.
//!
//! Safe because: `consumers` says in what units an operation's operands may be exchanged, `origin` says in what units
//! the pair was, and the fold is made only when the second are whole numbers of the first.
//! Pays when: the pair's instructions die or leave the critical path, and few conversions have to be made again.

mod consumers;
mod dead_params;
mod exchange;
mod origin;

use cranelift_codegen::ir::{Function, Value};

use self::consumers::{Consumer, Operand};
use self::exchange::NanLanes;
use self::origin::{Origin, Origins};
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::cost::Cycles;
use crate::edit;
use crate::pipeline::Cx;
use crate::report::{Refusal, Rewrite};

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let consumers = consumers::find(func, cx);
    if consumers.is_empty() {
        return;
    }
    let uses = Uses::compute(func);
    let mut origins = Origins::default();
    let mut freed_params = false;
    for consumer in consumers {
        let at = consumer.operands[1].inst;
        // A fold changes the inner values of a chain, though never its result.
        if consumer.operands[0].inst != at && func.dfg.values_labels.is_some() {
            continue;
        }
        let halves = consumer.operands.map(|operand| operand.value(func));
        let origin = match origins.find(func, cx, halves).map(|found| plan(&consumer, found?)) {
            Some(Ok(origin)) => origin,
            Some(Err(refusal)) => {
                cx.refuse(func, at, refusal);
                continue;
            }
            None => continue,
        };
        let rewrite = match (consumer.operands[0].inst == at, origin.through_params) {
            (false, _) => Rewrite::PairInChain,
            (true, true) => Rewrite::PairOfParams,
            (true, false) => Rewrite::FoldPair,
        };
        if cx.accept(func, at, rewrite, gain(func, cx, &uses, halves, &origin)) {
            freed_params |= origin.through_params;
            consumer
                .operands
                .into_iter()
                .zip(origin.halves)
                .for_each(|(operand, half)| apply(func, operand, half, &origin));
        }
    }
    if freed_params {
        dead_params::remove(func);
    }
}

fn plan(consumer: &Consumer, origin: Origin) -> Result<Origin, Refusal> {
    if origin.unit.bits < consumer.unit_bits {
        Err(Refusal::SplitLanes)
    } else if ![NanLanes::None, consumer.nan_lanes].contains(&origin.unit.nan_lanes) {
        Err(Refusal::NanOrder)
    } else {
        Ok(origin)
    }
}

fn gain(func: &Function, cx: &Cx, uses: &Uses, halves: [Value; 2], origin: &Origin) -> Cycles {
    let (dfg, cpu) = (&func.dfg, cx.target.cpu);
    // Conversions are made again, and those that have other users stay too.
    let is_kept = |half: &&Value| uses.count(**half) > 1 && pattern::def(dfg, **half).is_some();
    let real_conversions = origin.conversions.iter().filter(|&&inst| cpu.latency(dfg, inst) > 0.0).count();
    let added = (halves.iter().filter(is_kept).count() * real_conversions) as f64;
    // Whatever exchanged the pair took a cycle at least, and the consumer no longer waits for it.
    1.0 - added * 0.5
}

fn apply(func: &mut Function, operand: Operand, half: Value, origin: &Origin) {
    let mut at = edit::cursor(func, operand.inst, operand.inst);
    let mut value = edit::convert(&mut at, origin.ty, half);
    for &conversion in origin.conversions.iter().rev() {
        let copy = at.func.dfg.clone_inst(conversion);
        at.func.dfg.inst_args_mut(copy)[0] = value;
        at.func.layout.insert_inst(copy, operand.inst);
        at.func.srclocs[copy] = at.func.srclocs[operand.inst];
        value = at.func.dfg.first_result(copy);
    }
    func.dfg.inst_args_mut(operand.inst)[operand.index] = value;
}
