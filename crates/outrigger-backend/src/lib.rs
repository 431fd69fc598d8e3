//! Outrigger's backend tier: instruction selection, block order, register allocation, frames and emission. Not a stable
//! interface.
//!
//! `codegen` drives Cranelift's back half, and is built only on a Cranelift that `outrigger patch` has opened. The other
//! modules make its decisions from public types alone, so the CLIF passes can ask them what lowering will do.

pub mod aarch64;
pub mod calls;
pub mod carry;
#[cfg(patched)]
mod codegen;
pub mod extensions;
pub mod hints;
pub mod layout;
pub mod matcher;
pub mod rules;
mod saved_block;
pub mod scalar;
pub mod trap_exit;
#[cfg(not(patched))]
mod unpatched;
pub mod wide_loops;
pub mod x64;

use cranelift_codegen::ir::Inst;

#[cfg(patched)]
pub use self::codegen::Tier;
#[cfg(not(patched))]
pub use self::unpatched::Tier;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));

pub const IS_PATCHED: bool = cfg!(patched);

/// Covers the crates that this one is built on too.
pub const TIER_HASH: [u64; 3] = [SOURCE_HASH, outrigger_ir::SOURCE_HASH, outrigger_regalloc::SOURCE_HASH];

/// What a pass over VCode did at an instruction, or why it did not.
pub type Remark = (Inst, Result<rules::Rewrite, outrigger_ir::refusal::Refusal>);

/// Who has the context between the passes and lowering.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    /// Nothing else touches it.
    Outrigger,
    /// It may change the function or the ISA, after which the hints would be untrue.
    Embedder,
}
