//! The passes. Each rewrite is planned without touching the function, priced, and only then applied.

pub(crate) mod backend;
pub(crate) mod chains;
pub(crate) mod counters;
pub(crate) mod halves;
pub(crate) mod idioms;
pub(crate) mod loops;
pub(crate) mod memory;
pub(crate) mod order;
pub(crate) mod pairs;
pub(crate) mod reductions;
pub(crate) mod shuffles;
pub(crate) mod slots;
pub(crate) mod wide;
