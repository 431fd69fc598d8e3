//! The passes. Each declares its rewrites and its rows of the pipeline, and imports no other.

pub(crate) mod alignment;
pub(crate) mod backend;
pub(crate) mod bitmasks;
pub(crate) mod bounds_checks;
pub(crate) mod branches;
pub(crate) mod bulk;
pub(crate) mod calls;
pub(crate) mod chains;
pub(crate) mod counters;
pub(crate) mod divisions;
pub(crate) mod halves;
pub(crate) mod idioms;
pub(crate) mod layout;
pub(crate) mod loops;
pub(crate) mod memory;
pub(crate) mod nans;
pub(crate) mod order;
pub(crate) mod pairs;
pub(crate) mod reductions;
pub(crate) mod revectorise;
pub(crate) mod short_ranges;
pub(crate) mod shuffles;
pub(crate) mod slots;
pub(crate) mod straighten;
pub(crate) mod vectorise;
pub(crate) mod wide;
