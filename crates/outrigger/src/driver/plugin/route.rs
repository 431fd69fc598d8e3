//! The two ISAs of a compilation: one for Cranelift's optimiser, and its twin for lowering.
//!
//! `Context::compile` always optimises first, so the twin has the e-graph switched off. Canonicalising NaNs is part of
//! the same step, and exactly one of the two ISAs asks for it.

use cranelift_codegen::CodegenResult;
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};

const NO_EGRAPH: (&str, &str) = ("opt_level", "none");
const NO_CANONICALIZATION: (&str, &str) = ("enable_nan_canonicalization", "false");

/// Who holds the ISA that lowers a function.
#[derive(Clone, Copy)]
pub(super) enum Lowerer {
    /// Nothing else is compiled with it. NaNs are canonicalised first, so that the e-graph can hoist the constants.
    Outrigger,
    /// It may be given any function, so it is the one that canonicalises. That gives the same bits, since neither the
    /// e-graph nor a pass removes arithmetic that makes a NaN.
    Embedder,
}

#[derive(Clone)]
pub(super) struct Route {
    pub optimizing: OwnedTargetIsa,
    pub lowering: OwnedTargetIsa,
}

#[derive(Clone)]
pub(super) struct Routes {
    outrigger: Route,
    embedder: Route,
}

impl Routes {
    pub(super) fn new(isa: &OwnedTargetIsa) -> CodegenResult<Self> {
        let outrigger = Route { optimizing: isa.clone(), lowering: with(&**isa, &[NO_EGRAPH, NO_CANONICALIZATION])? };
        let embedder = if isa.flags().enable_nan_canonicalization() {
            Route { optimizing: with(&**isa, &[NO_CANONICALIZATION])?, lowering: with(&**isa, &[NO_EGRAPH])? }
        } else {
            outrigger.clone()
        };
        Ok(Self { outrigger, embedder })
    }

    pub(super) fn of(&self, lowerer: Lowerer) -> &Route {
        match lowerer {
            Lowerer::Outrigger => &self.outrigger,
            Lowerer::Embedder => &self.embedder,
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
