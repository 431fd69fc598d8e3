//! Tests a vector for a set lane, where only that is wanted of its bitmask.
//!
//! ```text
//! loop: m = vhigh_bits v; brif m, found, loop          loop: brif vany_true v, found, loop
//! found: ctz m                                         found: ctz (vhigh_bits v)
//! ```
//!
//! Safe because: a mask is zero exactly if no lane is negative.
//! Pays when: the target takes several instructions to gather the bits, and all that reads them runs less often.

use std::collections::BTreeMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::operands::{Operand, on_own_edges};
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    TEST_LANES: ControlFlow = "test-lanes", "tested for any set lane, and gathered the bitmask only where it is read";
}

const MASKS: Kinds = Kinds::any(&[Opcode::VhighBits]);

pub(crate) const PASS: Pass =
    Pass { name: "bitmasks", word: "idioms", scope: Scope::HotBlocks, needs: MASKS, run, rewrites: REWRITES };

/// The instructions that gather the bits, and those that test for a lane.
const GATHERING: f64 = 8.0;
const TESTING: f64 = 3.0;

fn run(cx: &mut Editor) {
    if cx.target.machine.gathers_top_bits {
        return;
    }
    let (func, frequencies) = (cx.func(), cx.frequencies());
    let masks = cx.candidates(&MASKS).into_iter().map(|inst| (func.dfg.first_result(inst), Vec::new()));
    let mut readers = BTreeMap::<Value, Vec<Operand>>::from_iter(masks);
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        Operand::each(func, inst, |operand, value| {
            readers.get_mut(&value).into_iter().for_each(|own| own.push(operand))
        });
    }
    let frequency = |inst: Inst| func.layout.inst_block(inst).map_or(0.0, |block| frequencies.of(block));
    let runs = |&operand: &Operand| match operand {
        Operand::Plain(user, _) => frequency(user),
        Operand::Argument(branch, position, _) => {
            frequency(branch) * func.layout.inst_block(branch).map_or(1.0, |block| frequencies.edges(block)[position].1)
        }
    };
    let (mut tests, mut others, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
    for (mask, operands) in readers {
        let (own_tests, own_others): (Vec<_>, Vec<_>) = operands.into_iter().partition(|&it| is_test(func, it));
        let gather = func.dfg.value_def(mask).unwrap_inst();
        let share = f64::from(own_others.iter().map(runs).sum::<f32>() / frequency(gather));
        let gain = (GATHERING * (1.0 - share) - TESTING) * cx.target.cpu.issue_slot();
        if !own_tests.is_empty()
            && let Some(token) = cx.accept(gather, TEST_LANES, gain)
        {
            tests.extend(own_tests.into_iter().map(|operand| (operand, gather)));
            others.extend(own_others.into_iter().map(|operand| (operand, gather)));
            tokens.push(token);
        }
    }
    // Two masks may be passed on one edge, so all are done at once.
    let Some(token) = tokens.pop() else { return };
    others.sort_by_key(|own| own.0);
    cx.apply(token, |func| apply(func, tests, others));
}

fn is_test(func: &Function, operand: Operand) -> bool {
    let Operand::Plain(user, 0) = operand else { return false };
    match func.dfg.insts[user] {
        InstructionData::IntCompare { cond: IntCC::Equal | IntCC::NotEqual, args: [_, other], .. } => {
            pattern::unsigned(&func.dfg, other) == Some(0)
        }
        data => matches!(data.opcode(), Opcode::Brif | Opcode::Select),
    }
}

/// Each operand comes with the instruction that gathers it.
fn apply(func: &mut Function, tests: Vec<(Operand, Inst)>, mut others: Vec<(Operand, Inst)>) {
    for (operand, gather) in tests {
        operand.replace(func, |at, mask| {
            let mut lanes = at.func.dfg.inst_args(gather)[0];
            let (ty, source) = (at.func.dfg.value_type(lanes), pattern::uncast(&at.func.dfg, lanes));
            let is_comparison = matches!(pattern::opcode(&at.func.dfg, source), Some(Opcode::Icmp | Opcode::Fcmp));
            // A comparison fills each of its lanes, and so any narrower ones.
            if !is_comparison || at.func.dfg.value_type(source).lane_bits() < ty.lane_bits() {
                let (top, bits) =
                    (at.ins().iconst(types::I32, i64::from(ty.lane_bits() - 1)), edit::convert(at, ty.as_int(), lanes));
                lanes = at.ins().sshr(bits, top);
            }
            let is_any = at.ins().vany_true(lanes);
            let is_compared =
                matches!(operand, Operand::Plain(user, _) if at.func.dfg.insts[user].opcode() == Opcode::Icmp);
            if is_compared { edit::convert(at, at.func.dfg.value_type(mask), is_any) } else { is_any }
        });
    }
    on_own_edges(func, others.iter_mut().map(|own| &mut own.0));
    for (operand, gather) in others {
        operand.replace(func, |at, mask| {
            let (ty, lanes) = (at.func.dfg.value_type(mask), at.func.dfg.inst_args(gather)[0]);
            at.ins().vhigh_bits(ty, lanes)
        });
    }
}
