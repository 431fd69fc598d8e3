//! Read-only facts about a function, shared by the passes.

pub(crate) mod address;
pub(crate) mod block_graph;
pub(crate) mod bytes;
pub(crate) mod chain;
pub(crate) mod cone;
pub(crate) mod effects;
pub(crate) mod lowering;
pub(crate) mod pattern;
pub(crate) mod pressure;
pub(crate) mod uses;
