//! What the library asks of a patched Cranelift. These inherent items shadow the fallbacks that it has as a trait.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;

use crate::Context;
use crate::isa::TargetIsa;
use crate::machinst::outrigger_lowering::Remark;

impl Context {
    /// A hash of Outrigger's backend tier.
    #[doc(hidden)]
    pub const OUTRIGGER_BACKEND: Option<&str> = Some(include_str!("hash"));

    /// What Outrigger's passes over VCode would do to the function, found by lowering it.
    #[doc(hidden)]
    pub fn outrigger_remarks(&self, isa: &dyn TargetIsa) -> Vec<Remark> {
        match isa.name() {
            #[cfg(feature = "arm64")]
            "aarch64" => crate::isa::aarch64::outrigger::remarks(&self.func, &self.domtree, isa).unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}
