//! Read-only facts about a function that both of Outrigger's tiers need. Not a stable interface.

pub mod address;
pub mod bits;
pub mod effects;
pub mod flags;
pub mod pattern;
pub mod refusal;
pub mod sequence;
pub mod traps;
pub mod uses;
pub mod warning;

/// A package that is built for one series must not be given another.
const _: () = {
    let (linked, wanted) = (cranelift_codegen::VERSION.as_bytes(), env!("OUTRIGGER_SERIES").as_bytes());
    let mut index = 0;
    while index < wanted.len() {
        assert!(linked[index] == wanted[index], "this package of Outrigger is for another series of Cranelift");
        index += 1;
    }
};

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
