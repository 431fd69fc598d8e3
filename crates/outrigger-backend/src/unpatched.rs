//! What stands for `codegen` when Cranelift is not patched: a tier that cannot be made.

use std::sync::Arc;

use cranelift_codegen::Context;
use cranelift_codegen::isa::TargetIsa;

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

    pub fn remarks(&self, _: &Context, _: &Hints) -> Vec<Remark> {
        match *self {}
    }
}
