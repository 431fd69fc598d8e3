//! Inlines the small routines that compilers call for a wide product, such as `__multi3`, whatever their names.
//!
//! A routine is optimised first, so that it is sized by what is left of it and its product is found once, with no
//! caller's arithmetic mixed in. The caller's e-graph then folds away the high halves that are zero.
//!
//! Safe because: a routine is one block with no call and no frame, so only its place in a backtrace is lost.

use std::borrow::Cow;

use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{FuncRef, Function, Inst, Opcode, SourceLoc, Value};
use cranelift_codegen::{CodegenResult, Context};

use crate::analysis::effects::Effect;
use crate::edit;

/// Caps the instructions that one call becomes. Bounds checks can double those of the arithmetic.
const MAX_INSTRUCTIONS: usize = 48;

/// Whether an optimised function is worth inlining. Its halves must not have been joined: the e-graph cannot see
/// through `isplit`.
pub(crate) fn is_routine(func: &Function) -> bool {
    let mut blocks = func.layout.blocks();
    let (Some(block), None) = (blocks.next(), blocks.next()) else { return false };
    let is_plain =
        |inst| func.dfg.insts[inst].opcode() == Opcode::Return || !matches!(Effect::of(func, inst), Effect::Barrier);
    super::has_product(func, block)
        && func.sized_stack_slots.is_empty()
        && func.dynamic_stack_slots.is_empty()
        && func.layout.block_insts(block).nth(MAX_INSTRUCTIONS).is_none()
        && func.layout.block_insts(block).all(is_plain)
}

struct Routines<'a>(&'a [(FuncRef, &'a Function)]);

impl Inline for Routines<'_> {
    fn inline(&mut self, _: &Function, _: Inst, opcode: Opcode, callee: FuncRef, _: &[Value]) -> InlineCommand<'_> {
        match self.0.binary_search_by_key(&callee, |routine| routine.0) {
            Ok(index) if opcode == Opcode::Call => {
                InlineCommand::Inline { callee: Cow::Borrowed(self.0[index].1), visit_callee: false }
            }
            _ => InlineCommand::KeepCall,
        }
    }
}

/// `routines` must be sorted.
pub(crate) fn inline(ctx: &mut Context, routines: &[(FuncRef, &Function)]) -> CodegenResult<()> {
    let own = ctx.func.dfg.num_insts();
    ctx.inline(Routines(routines))?;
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
