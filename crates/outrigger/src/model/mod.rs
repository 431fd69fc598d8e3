//! The bottom layer: what the targets are like and what instructions cost on them, and the terms in which the passes are
//! configured and report. A wrong cost may lose speed, never correctness.

pub(crate) mod call_graph;
pub(crate) mod conventions;
pub(crate) mod cpus;
mod cycles;
mod host;
mod machine;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod notes;
pub(crate) mod options;
pub(crate) mod refusals;
pub(crate) mod report;
pub(crate) mod rules;
pub(crate) mod selection;
pub(crate) mod shuffle;
pub(crate) mod target;
pub(crate) mod tier;
pub(crate) mod timing;
#[cfg(feature = "wasm")]
pub(crate) mod wasm;

use cranelift_codegen::ir::{Type, types};

pub(crate) use self::cycles::Cycles;
use crate::model::target::Arch;

#[derive(Debug)]
pub(crate) struct Cpu {
    pub name: &'static str,
    pub arch: Arch,
    /// Instructions that enter the back end per cycle.
    pub issue_width: u32,
    /// How many waiting instructions the core can look past.
    pub window: usize,
    /// What Cranelift can allocate, by `RegClass`.
    pub registers: [u32; 2],
    /// By `Unit`.
    timings: [Timing; Unit::COUNT],
    /// Latency from the accumulator of a scalar multiply-add, which may arrive later than its factors.
    pub madd_forwarding: Cycles,
    /// The same for a float multiply-add.
    pub fma_forwarding: Cycles,
    /// The same for the backend tier's `Accumulating::Product` and `Accumulating::Other`.
    vector_forwarding: [Cycles; 2],
}

/// The kinds of vector instruction that compute a term and add it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accumulating {
    /// As quick as an addition: `uaddw`.
    Plain,
    /// `mla`, `umlal` and `vpdpwssd`.
    Product,
    /// `uabal`, `uadalp`, `usra` and `udot`.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub latency: Cycles,
    /// How many such instructions can start in one cycle.
    pub per_cycle: f64,
}

/// Instructions that cost about the same. The order is that of the tables' columns.
#[derive(Clone, Copy)]
enum Unit {
    IntAlu,
    IntMul,
    Load,
    VectorLoad,
    VectorAlu,
    VectorMul16,
    VectorMul32,
    FloatAdd,
    FloatMul,
    Fma,
    /// Between a vector and a general register.
    Transfer,
    Divide,
}

impl Unit {
    const COUNT: usize = Self::Divide as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegClass {
    Int,
    /// Floats and vectors share these on both targets.
    Vector,
}

impl RegClass {
    pub(crate) const ALL: [Self; 2] = [Self::Int, Self::Vector];

    pub(crate) fn of(ty: Type) -> Self {
        if ty.is_int() { Self::Int } else { Self::Vector }
    }
}

/// How many registers a value of this type fills.
pub(crate) fn register_count(ty: Type) -> u32 {
    if ty == types::I128 { 2 } else { 1 }
}
