//! Read-only facts about a function that both of Outrigger's tiers need. Not a stable interface.

pub mod address;
pub mod bits;
pub mod effects;
pub mod pattern;
pub mod refusal;
pub mod sequence;
pub mod traps;
pub mod uses;
pub mod warning;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
