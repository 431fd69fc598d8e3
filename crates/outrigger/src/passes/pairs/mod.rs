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
mod exchange;
mod origin;

use cranelift_codegen::ir::{Function, Value};
use outrigger_ir::refusals;

use self::consumers::{Consumer, Operand};
use self::exchange::NanLanes;
use self::origin::{Origin, Origins};
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::Cycles;
use crate::model::rules::{Rewrite, Spoils, rewrites};

rewrites! {
    FOLD_PAIR: Values = "fold-pair", "gave a commutative operation the pair that its operands were exchanged from";
    PAIR_OF_PARAMS: Values = "pair-of-params", "two block parameters hold the same pair on every edge";
    PAIR_IN_CHAIN: Values = "pair-in-chain", "two terms of a chain are a pair in some order";
}

refusals! {
    SPLIT_LANES = "split-lanes", "the pair may be exchanged in pieces smaller than the operation's lanes";
    NAN_ORDER = "nan-order", "a minimum and a maximum are not the pair when one is a NaN, and this user could tell";
    UNEVEN_EDGES = "uneven-edges", "some edge passes the parameters other values";
}

pub(crate) const PASS: Pass = Pass {
    name: "pairs",
    word: "pairs",
    scope: Scope::HotBlocks,
    needs: consumers::COMMUTING,
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let (consumers, may_have_chains) = consumers::direct(cx);
    let (mut origins, mut freed_params) = (Origins::default(), false);
    // All are planned before any is applied: a minimum is a consumer too, and folding it would hide its own pair.
    let plans: Vec<_> = consumers.into_iter().filter_map(|consumer| plan(cx, &mut origins, consumer)).collect();
    for (consumer, origin) in plans {
        let rewrite = if origin.through_params { PAIR_OF_PARAMS } else { FOLD_PAIR };
        freed_params |= fold(cx, rewrite, &consumer, &origin) && origin.through_params;
    }
    // These change the inner values of a chain, which a debugger could be showing.
    if may_have_chains && cx.func().dfg.values_labels.is_none() {
        // The folds so far may have cut links out of chains.
        cx.tidy();
        for consumer in consumers::in_chains(cx) {
            if let Some((consumer, origin)) = plan(cx, &mut origins, consumer) {
                freed_params |= fold(cx, PAIR_IN_CHAIN, &consumer, &origin) && origin.through_params;
            }
        }
    }
    if freed_params {
        cx.maintain(Spoils::Values, edit::dead_params::remove);
    }
}

fn plan(cx: &Editor, origins: &mut Origins, consumer: Consumer) -> Option<(Consumer, Origin)> {
    let refusal = match origins.find(cx.func(), cx, consumer.operands.map(|operand| operand.value(cx.func())))? {
        Ok(origin) if origin.unit.bits < consumer.unit_bits => SPLIT_LANES,
        Ok(origin) if ![NanLanes::None, consumer.nan_lanes].contains(&origin.unit.nan_lanes) => NAN_ORDER,
        Ok(origin) => return Some((consumer, origin)),
        Err(refusal) => refusal,
    };
    cx.refuse(consumer.operands[1].inst, refusal);
    None
}

/// Whether the fold was made.
fn fold(cx: &mut Editor, rewrite: Rewrite, consumer: &Consumer, origin: &Origin) -> bool {
    let gain = gain(cx.func(), cx, &cx.uses(), consumer.operands.map(|operand| operand.value(cx.func())), origin);
    let halves = consumer.operands.into_iter().zip(origin.halves);
    cx.rewrite(consumer.operands[1].inst, rewrite, gain, |func| {
        for (operand, half) in halves {
            apply(func, operand, half, origin);
        }
    })
    .is_some()
}

fn gain(func: &Function, cx: &Editor, uses: &Uses, halves: [Value; 2], origin: &Origin) -> Cycles {
    let (dfg, cpu) = (&func.dfg, cx.target.cpu);
    // Conversions are made again, and those that have other users stay too.
    let is_kept = |half: &&Value| uses.count(**half) > 1 && pattern::def(dfg, **half).is_some();
    let real_conversions = origin.conversions.iter().filter(|&&inst| cpu.latency(dfg, inst) > Cycles::ZERO).count();
    let added = (halves.iter().filter(is_kept).count() * real_conversions) as f64;
    // Whatever exchanged the pair took a cycle at least, and the consumer no longer waits for it.
    Cycles(1.0 - added * 0.5)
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
