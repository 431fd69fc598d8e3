//! What stands for `codegen` when Cranelift is not patched: a tier that cannot be made.

use std::sync::Arc;

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CodegenResult, CompiledCode, Context};

use crate::calls::{CallHints, Reference};
use crate::hints::Hints;
use crate::{Holder, Remark};

pub enum Tier {}

impl Tier {
    pub fn new(_: &dyn TargetIsa) -> Option<Self> {
        None
    }

    pub fn hand_over(self: &Arc<Self>, _: &mut Context, _: Hints, _: Holder) {
        match **self {}
    }

    pub fn withdraw(_: &mut Context) {}

    pub fn take_references(_: &mut CompiledCode, _: impl FnMut(Reference) -> bool) {}

    pub fn private_entry(&self, _: &Function, _: &CallHints) -> CodegenResult<u32> {
        match *self {}
    }

    pub fn remarks(&self, _: &Context, _: &Hints) -> Vec<Remark> {
        match *self {}
    }
}
