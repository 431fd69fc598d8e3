//! The public interface, and the pipeline behind it.

mod checks;
pub(crate) mod counts;
mod envelope;
pub(crate) mod error;
mod hand_over;
pub(crate) mod label;
pub(crate) mod pipeline;
pub(crate) mod plugin;
pub(crate) mod spec;
