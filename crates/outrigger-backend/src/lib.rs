//! The logic of Outrigger's backend tier, and the analyses that it shares with the CLIF tier. Not a stable interface.
//!
//! These modules are compiled twice. As this crate they tell the CLIF passes what lowering will do, and ordinary tests
//! and lints see them. Copied into a patched `cranelift-codegen`, they are that lowering. So they use only the
//! standard library, `log`, `smallvec` and Cranelift's public IR.

#![no_std]

extern crate alloc;
extern crate std;

pub mod aarch64;
pub mod analysis;
pub mod carry;
pub mod extensions;
pub mod hints;
pub mod layout;
pub mod matcher;
pub mod rules;
pub mod scalar;
pub mod warning;
pub mod x64;

macro_rules! sources {
    ($($file:literal)*) => {
        &[$(($file, include_str!($file))),*]
    };
}

/// This crate's files, as `(path, text)`, for the patcher to write out and the library to hash.
pub static SOURCES: &[(&str, &str)] = sources!(
    "aarch64/encode.rs" "aarch64/mod.rs" "aarch64/pairing.rs" "aarch64/select.rs"
    "analysis/address.rs" "analysis/bits.rs" "analysis/effects.rs" "analysis/mod.rs" "analysis/pattern.rs"
    "analysis/sequence.rs" "analysis/traps.rs" "analysis/uses.rs" "carry.rs" "extensions.rs" "hints.rs"
    "layout/frames.rs" "layout/mod.rs" "layout/placement.rs" "layout/relaxation.rs" "layout/tails.rs" "lib.rs"
    "matcher.rs" "rules.rs" "scalar.rs" "warning.rs" "x64.rs"
);
