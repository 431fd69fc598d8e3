//! Read-only facts about a function. The editor computes each when a pass first asks, and drops it when it is spoilt.

pub(crate) mod block_graph;
pub(crate) mod block_order;
pub(crate) mod bytes;
pub(crate) mod chain;
pub(crate) mod conditions;
pub(crate) mod evolution;
pub(crate) mod flow;
pub(crate) mod frequency;
pub(crate) mod hot_blocks;
pub(crate) mod incoming;
pub(crate) mod index;
pub(crate) mod induction;
pub(crate) mod linear;
pub(crate) mod loop_path;
pub(crate) mod loops;
pub(crate) mod lowering;
pub(crate) mod measured;
pub(crate) mod numbering;
pub(crate) mod phis;
pub(crate) mod pressure;
pub(crate) mod sums;
pub(crate) mod trace;
pub(crate) mod writes;

// The backend tier needs these too.
pub(crate) use outrigger_ir::{address, bits, effects, pattern, sequence, traps, uses};
