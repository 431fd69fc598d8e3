//! Inlines the small routines that compilers call for a wide product, such as `__multi3`, whatever their names.
//!
//! A routine is optimised first, so that it is sized by what is left of it and its product is found once, with no
//! caller's arithmetic mixed in. The caller's e-graph then folds away the high halves that are zero.
//!
//! Safe because: a routine is one block with no call and no frame, so only its place in a backtrace is lost.

use std::borrow::Cow;
use std::collections::HashMap;

use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{FuncRef, Function, Inst, InstructionData, Opcode, SourceLoc, Value};
use cranelift_codegen::{CodegenResult, Context};

use crate::analysis::effects::Effect;
use crate::analysis::index::WIDE_PRODUCTS;
use crate::edit;

/// Caps the instructions that one call becomes. Bounds checks can double those of the arithmetic.
const MAX_INSTRUCTIONS: usize = 48;

/// Caps the calls that are inlined into one function. A 1,024-bit product, written out in full, makes 256.
const MAX_CALLS: usize = 256;

/// Whether an optimised function is worth inlining. Its halves must not have been joined: the e-graph cannot see
/// through `isplit`.
pub(crate) fn is_routine(func: &Function) -> bool {
    let mut blocks = func.layout.blocks();
    let (Some(block), None) = (blocks.next(), blocks.next()) else { return false };
    let is_plain =
        |inst| func.dfg.insts[inst].opcode() == Opcode::Return || !matches!(Effect::of(func, inst), Effect::Barrier);
    func.layout.block_insts(block).any(|inst| WIDE_PRODUCTS.has(&func.dfg, inst))
        && func.sized_stack_slots.is_empty()
        && func.dynamic_stack_slots.is_empty()
        && func.layout.block_insts(block).nth(MAX_INSTRUCTIONS).is_none()
        && func.layout.block_insts(block).all(is_plain)
}

/// Inlines the chosen calls.
struct Inliner<'a>(HashMap<Inst, &'a Function>);

impl Inline for Inliner<'_> {
    fn inline(&mut self, _: &Function, call: Inst, _: Opcode, _: FuncRef, _: &[Value]) -> InlineCommand<'_> {
        match self.0.get(&call) {
            Some(routine) => InlineCommand::Inline { callee: Cow::Borrowed(routine), visit_callee: false },
            None => InlineCommand::KeepCall,
        }
    }
}

/// `routines` must be sorted.
pub(crate) fn inline(ctx: &mut Context, routines: &[(FuncRef, &Function)]) -> CodegenResult<()> {
    let func = &mut ctx.func;
    let calls = func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).filter_map(|inst| {
        let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = func.dfg.insts[inst] else { return None };
        Some((inst, routines[routines.binary_search_by_key(&func_ref, |routine| routine.0).ok()?].1))
    });
    let calls: Vec<(Inst, &Function)> = calls.take(MAX_CALLS).collect();
    // Cranelift moves all that follows a call to a new block. Splitting from the end first leaves it one jump to move.
    calls.iter().rev().for_each(|&(call, _)| edit::control_flow::split_after(func, call));
    let own = func.dfg.num_insts();
    ctx.inline(Inliner(calls.into_iter().collect()))?;
    // A body follows the jump that its call became. A trap in it is reported at the call.
    let (func, mut call) = (&mut ctx.func, SourceLoc::default());
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).collect::<Vec<_>>() {
        if edit::is_older(inst, own) {
            call = func.srcloc(inst);
        } else if !call.is_default() {
            func.set_srcloc(inst, call);
        }
    }
    Ok(())
}
