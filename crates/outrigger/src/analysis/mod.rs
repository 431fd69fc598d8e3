//! Read-only facts about a function, shared by the passes.

pub(crate) mod block_graph;
pub(crate) mod bytes;
pub(crate) mod census;
pub(crate) mod chain;
pub(crate) mod cone;
pub(crate) mod incoming;
pub(crate) mod loops;
pub(crate) mod lowering;
pub(crate) mod pressure;
pub(crate) mod selection;

// The backend tier needs these too, inside Cranelift.
pub(crate) use outrigger_backend::analysis::{address, effects, pattern, sequence, traps, uses};
