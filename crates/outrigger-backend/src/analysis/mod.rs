//! Read-only facts about a function that both tiers need.

pub mod address;
pub mod bits;
pub mod effects;
pub mod pattern;
pub mod sequence;
pub mod traps;
pub mod uses;
