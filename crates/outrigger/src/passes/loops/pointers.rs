//! Carries a 32-bit index round a loop in 64 bits, on x64, so that it is not extended again in every iteration.
//!
//! ```text
//! block1(v1: i32):                     block1(v2: i64):
//!     v2 = uextend.i64 v1                  v1 = ireduce.i32 v2
//!     v3 = iadd v1, 4                      v3 = iadd v1, 4
//!     brif v0, block1(v3), block2          brif v0, block1(uextend.i64 v3), block2
//! ```
//!
//! Safe because: every edge passes the extension of what it passed before.
//! Pays when: what goes round comes from a 32-bit instruction, which has cleared the upper half already.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef, types};

use crate::analysis::index::Kinds;
use crate::analysis::loops::InnerLoop;
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

/// Caps the parameters of a header that is looked at, since each change rewrites its edges.
const MAX_PARAMS: usize = 32;

rewrites! {
    CARRY_EXTENDED: Values = "carry-extended", "carried an index round a loop already extended";
}

pub(crate) const PASS: Pass = Pass {
    name: "extend-indexes",
    word: "loops",
    scope: Scope::HotBlocks,
    needs: Kinds::words(&[Opcode::Uextend]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    if cx.target.machine.has_modified_operands {
        return;
    }
    let loops = cx.inner_loops();
    // All are planned first, since widening a parameter changes its edges.
    let mut plans: Vec<(&InnerLoop, usize, Vec<Inst>)> = Vec::new();
    for inner in loops.iter().filter(|inner| cx.func().dfg.num_block_params(inner.header) <= MAX_PARAMS) {
        let (func, incoming) = (cx.func(), cx.incoming());
        let mut extensions: Vec<(usize, Inst)> =
            inner.insts(func).filter_map(|inst| Some((extended(func, inner, inst)?, inst))).collect();
        extensions.sort_unstable();
        for group in extensions.chunk_by(|a, b| a.0 == b.0) {
            let param = func.dfg.block_params(inner.header)[group[0].0];
            let mut nexts = inner.latches.iter().flat_map(|&latch| incoming.passed_by(&func.dfg, latch, param));
            if nexts.all(|next| clears_upper_half(func, next)) {
                plans.push((inner, group[0].0, group.iter().map(|&(_, extension)| extension).collect()));
            }
        }
    }
    for (inner, index, extensions) in plans {
        cx.rewrite(extensions[0], CARRY_EXTENDED, cx.target.cpu.issue_slot(), |func| {
            let wide = widen(func, inner, index);
            for &extension in extensions.iter() {
                edit::alias(func, extension, wide);
            }
        });
    }
}

/// Which of the header's parameters `inst` extends from 32 bits to 64.
fn extended(func: &Function, inner: &InnerLoop, inst: Inst) -> Option<usize> {
    let InstructionData::Unary { opcode: Opcode::Uextend, arg } = func.dfg.insts[inst] else { return None };
    let ValueDef::Param(block, index) = func.dfg.value_def(arg) else { return None };
    let types = [arg, func.dfg.first_result(inst)].map(|value| func.dfg.value_type(value));
    (block == inner.header && types == [types::I32, types::I64]).then_some(index)
}

fn clears_upper_half(func: &Function, value: Value) -> bool {
    use Opcode::*;
    matches!(pattern::opcode(&func.dfg, value), Some(Iadd | Isub | Imul | Band | Bor | Bxor | Ishl | Ushr))
}

fn widen(func: &mut Function, inner: &InnerLoop, index: usize) -> Value {
    for &branch in inner.latches.iter().chain([&inner.entry]) {
        edit::change_edges(func, branch, |at, target, arguments| {
            if target == inner.header {
                arguments[index] = arguments[index].map_value(|narrow| at.ins().uextend(types::I64, narrow));
            }
        });
    }
    let narrow = func.dfg.block_params(inner.header)[index];
    let wide = func.dfg.replace_block_param(narrow, types::I64);
    FuncCursor::new(func).at_first_insertion_point(inner.header).ins().with_result(narrow).ireduce(types::I32, wide);
    wide
}
