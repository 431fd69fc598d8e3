//! If-conversion, for a branch that a profile shows to go both ways.
//!
//! ```text
//! brif v0, block1, block2(v1)                  v2 = iadd v1, v3
//! block1: v2 = iadd v1, v3                     v4 = select v0, v2, v1
//!         jump block2(v2)                      jump block2(v4)
//! ```
//!
//! Safe because: the arms only compute, and cannot trap.
//! Pays when: the branch would often be mispredicted. Counts cannot show a pattern, so the arms must be very short.

use cranelift_codegen::ir::{Block, BlockArg, Function, Inst, InstBuilder, InstructionData, Opcode};

use super::BRANCH_TO_SELECT;
use crate::edit::{self, Editor, control_flow};
use crate::model::Cycles;

/// The rarer way must have this share of at least this many runs.
const MIN_SHARE: f32 = 0.25;
const MIN_RUNS: f32 = 200.0;

const MAX_INSTRUCTIONS: usize = 3;
const MAX_SELECTS: usize = 2;

/// A mispredicted branch, at the least share.
const GAIN: Cycles = Cycles(3.0);

struct Arm {
    insts: Vec<Inst>,
    join: Block,
    arguments: Vec<BlockArg>,
}

pub(super) fn run(cx: &mut Editor) {
    let is_even = |&branch: &Inst| match cx.measured.edges(cx.func(), branch).as_deref() {
        Some(&[a, b]) => cx.measured.total(branch).is_some() && a + b >= MIN_RUNS && a.min(b) >= MIN_SHARE * (a + b),
        _ => false,
    };
    for branch in Vec::from_iter(cx.measured.insts.keys().copied().filter(is_even)) {
        let InstructionData::Brif { arg: condition, .. } = cx.func().dfg.insts[branch] else { continue };
        let Some([taken, other]) = plan(cx, branch) else { continue };
        cx.rewrite(branch, BRANCH_TO_SELECT, GAIN, |func| {
            for &inst in taken.insts.iter().chain(&other.insts) {
                func.layout.remove_inst(inst);
                func.layout.insert_inst(inst, branch);
            }
            let mut at = edit::cursor(func, branch, branch);
            let chosen =
                taken.arguments.iter().zip(&other.arguments).map(|(&a, &b)| match a.as_value().zip(b.as_value()) {
                    Some((a, b)) if a != b => at.ins().select(condition, a, b).into(),
                    _ => a,
                });
            let chosen = Vec::from_iter(chosen);
            func.replace(branch).jump(taken.join, &chosen);
        });
    }
}

fn plan(cx: &Editor, branch: Inst) -> Option<[Arm; 2]> {
    let func = cx.func();
    func.layout.inst_block(branch)?;
    let [taken, other] = [0, 1].map(|position| {
        let (join, arguments) = control_flow::edge(func, branch, position);
        let is_private = cx.flow.cfg.pred_iter(join).map(|from| from.inst).eq([branch]) && arguments.is_empty();
        is_private.then(|| arm(func, join)).flatten().unwrap_or(Arm { insts: Vec::new(), join, arguments })
    });
    let mut differing = taken.arguments.iter().zip(&other.arguments).filter(|(a, b)| a != b);
    let is_word = |argument: &BlockArg| {
        argument
            .as_value()
            .is_some_and(|value| func.dfg.value_type(value).is_int() && func.dfg.value_type(value).bits() <= 64)
    };
    let is_short =
        taken.insts.len() + other.insts.len() <= MAX_INSTRUCTIONS && differing.clone().count() <= MAX_SELECTS;
    let [first, second] = [0, 1].map(|position| control_flow::edge(func, branch, position).0);
    (taken.join == other.join && first != second && is_short && differing.all(|(a, _)| is_word(a)))
        .then_some([taken, other])
}

fn arm(func: &Function, block: Block) -> Option<Arm> {
    use Opcode::*;
    let mut insts = Vec::from_iter(func.layout.block_insts(block).take(MAX_INSTRUCTIONS + 1));
    let jump = insts.pop().filter(|&last| func.dfg.insts[last].opcode() == Jump)?;
    let is_cheap = |&inst: &Inst| {
        matches!(
            func.dfg.insts[inst].opcode(),
            Iconst | Iadd | Isub | Ineg | Band | Bor | Bxor | Ishl | Ushr | Sshr | Uextend | Sextend | Ireduce
        )
    };
    let (join, arguments) = control_flow::edge(func, jump, 0);
    insts.iter().all(is_cheap).then_some(Arm { insts, join, arguments })
}
