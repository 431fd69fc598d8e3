//! What the backend tier will select, asked of the very code that a patched Cranelift runs.

use cranelift_codegen::ir::{Inst, Value};
use outrigger_backend::aarch64::encode::Operation;
use outrigger_backend::matcher::Matcher;
use outrigger_backend::{aarch64, x64};
use smallvec::SmallVec;

use crate::model::Accumulating;
use outrigger_backend::rules::Rewrite;

/// The backend tier for one target, with the features that its flags promise.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    X64(x64::Features),
    Aarch64(aarch64::select::Features),
}

pub(crate) type Sources = SmallVec<[Value; 3]>;

impl Backend {
    /// The registers that our instruction for `inst` reads, if there is one.
    pub(crate) fn select(self, matcher: Matcher, inst: Inst) -> Option<(Rewrite, Sources)> {
        match self {
            Self::X64(features) => x64::select(matcher, features, inst).map(|found| (found.rewrite(), found.sources())),
            Self::Aarch64(features) => aarch64::select::select(matcher, features, inst)
                .map(|found| (found.rewrite(), found.accumulator.into_iter().chain(found.sources).collect())),
        }
    }

    /// What `link` would read in place of `term`, if it can compute that while adding or subtracting it.
    pub(crate) fn fuse(
        self,
        matcher: Matcher,
        link: Inst,
        term: Value,
        subtracts: bool,
    ) -> Option<(Accumulating, Sources)> {
        let (accumulator, sources) = match self {
            Self::X64(features) => {
                (Accumulating::Product, x64::term(matcher, features, link, term).filter(|_| !subtracts)?)
            }
            Self::Aarch64(features) => {
                let found = aarch64::select::term(matcher, features, link, term, subtracts)?;
                let accumulator = match found.vector.operation {
                    Operation::Addw | Operation::Subw => Accumulating::Plain,
                    Operation::Mla | Operation::Mls | Operation::Mlal | Operation::Mlsl => Accumulating::Product,
                    _ => Accumulating::Other,
                };
                (accumulator, found.sources)
            }
        };
        Some((accumulator, sources.into_iter().collect()))
    }
}
