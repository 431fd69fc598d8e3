//! Steps a counter after the last instruction that reads its old value, so that the two share a register.
//!
//! ```text
//! v2 = iadd v1, 32       v3 = load v1
//! v3 = load v1           v2 = iadd v1, 32
//! ```
//!
//! Otherwise the way back needs a move, and with it a second branch.
//!
//! Safe because: the step is pure, and still comes before its own users.

use cranelift_codegen::ir::Function;

use crate::analysis::loops::{InnerLoop, passed, step};
use crate::analysis::lowering::Lowering;
use crate::pipeline::Cx;
use crate::report::Rewrite;

/// Caps the counters of one loop, since the block is read once for each.
const MAX_COUNTERS: usize = 8;
const MAX_PARAMS: usize = 64;

pub(crate) fn run(func: &mut Function, cx: &mut Cx) {
    let loops = InnerLoop::all(func, cx);
    if !loops.is_empty() {
        let (lowering, was_untidy) = (cx.take_lowering(func), cx.is_untidy);
        loops.iter().for_each(|inner| delay(func, cx, &lowering, inner));
        (cx.lowering, cx.is_untidy) = (Some(lowering), was_untidy);
    }
}

fn delay(func: &mut Function, cx: &mut Cx, lowering: &Lowering, inner: &InnerLoop) {
    let &[latch] = &inner.latches[..] else { return };
    let params = func.dfg.block_params(inner.header).iter().enumerate().take(MAX_PARAMS);
    let steps = params.filter_map(|(index, &param)| {
        Some((param, step(func, param, passed(func, latch, inner.header, index).next()?)?.0))
    });
    for (param, step) in steps.take(MAX_COUNTERS).collect::<Vec<_>>() {
        let next = func.dfg.first_result(step);
        let later = || std::iter::successors(func.layout.next_inst(step), |&inst| func.layout.next_inst(inst));
        let Some(reader) = later().filter(|&inst| lowering.reads(inst).contains(&param)).last() else { continue };
        let is_needed = later()
            .take_while(|&inst| func.layout.pp_cmp(inst, reader).is_le())
            .any(|inst| func.dfg.inst_values(inst).any(|value| value == next));
        if let Some(place) = func
            .layout
            .next_inst(reader)
            .filter(|_| !is_needed && func.layout.inst_block(step) == func.layout.inst_block(latch))
            && cx.accept(func, step, Rewrite::DelayStep, 2.0 * cx.target.cpu.issue_slot())
        {
            func.layout.remove_inst(step);
            func.layout.insert_inst(step, place);
        }
    }
}
