//! Rewrites of what innermost loops carry round.

pub(crate) mod accumulators;
pub(crate) mod constants;
pub(crate) mod fields;
pub(crate) mod invariants;
pub(crate) mod pointers;
pub(crate) mod rotation;
pub(crate) mod steps;
