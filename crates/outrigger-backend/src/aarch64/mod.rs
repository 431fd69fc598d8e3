//! The aarch64 instructions that Cranelift lacks.

pub mod encode;
pub mod pairing;
pub mod select;
