//! The two ISAs of a compilation: one for Cranelift's optimiser, and its twin for lowering.
//!
//! `Context::compile` optimises first unless the backend tier takes over, so the twin has the e-graph switched off.
//! Canonicalising NaNs is part of the same step, and must happen once.

use std::sync::Arc;

use cranelift_codegen::CodegenResult;
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use outrigger_backend::{Holder, Tier};

const NO_EGRAPH: (&str, &str) = ("opt_level", "none");
const NO_CANONICALIZATION: (&str, &str) = ("enable_nan_canonicalization", "false");

#[derive(Clone)]
pub(super) struct Route {
    pub optimizing: OwnedTargetIsa,
    pub lowering: OwnedTargetIsa,
    /// For `lowering`.
    pub tier: Option<Arc<Tier>>,
}

#[derive(Clone)]
pub(super) struct Routes {
    /// Nothing else is compiled with its twin. NaNs are canonicalised first, so that the e-graph can hoist the constants.
    outrigger: Route,
    /// Its twin may be given any function, and so canonicalises. Where that is the only time, it gives the same bits,
    /// since neither the e-graph nor a pass removes arithmetic that makes a NaN.
    embedder: Route,
}

impl Routes {
    pub(super) fn new(isa: &OwnedTargetIsa, has_tier: bool) -> CodegenResult<Self> {
        let route = |optimizing: OwnedTargetIsa, lowering: OwnedTargetIsa| {
            let tier = if has_tier { Tier::new(&*lowering).map(Arc::new) } else { None };
            Route { optimizing, lowering, tier }
        };
        let outrigger = route(isa.clone(), with(&**isa, &[NO_EGRAPH, NO_CANONICALIZATION])?);
        let embedder = if isa.flags().enable_nan_canonicalization() {
            let optimizing = if has_tier { isa.clone() } else { with(&**isa, &[NO_CANONICALIZATION])? };
            route(optimizing, with(&**isa, &[NO_EGRAPH])?)
        } else {
            outrigger.clone()
        };
        Ok(Self { outrigger, embedder })
    }

    pub(super) fn of(&self, holder: Holder) -> &Route {
        match holder {
            Holder::Outrigger => &self.outrigger,
            Holder::Embedder => &self.embedder,
        }
    }
}

/// `isa` with some settings changed.
fn with(isa: &dyn TargetIsa, changes: &[(&str, &str)]) -> CodegenResult<OwnedTargetIsa> {
    const LISTED: &str = "Cranelift accepts the settings that it lists";
    let mut flags = settings::builder();
    for flag in isa.flags().iter() {
        flags.set(flag.name, &flag.value_string()).expect(LISTED);
    }
    for (name, value) in changes {
        flags.set(name, value).expect(LISTED);
    }
    isa::Builder::from_target_isa(isa).finish(settings::Flags::new(flags))
}
