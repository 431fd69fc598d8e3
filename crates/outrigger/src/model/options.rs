//! The words of a SPEC that passes read.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub min_depth: u32,
    pub max_width: u32,
    pub fast_math: bool,
    pub contract: bool,
    pub relaxed_traps: bool,
    pub linear_memory: bool,
    pub memory32: bool,
    pub check: bool,
    pub verify: bool,
    pub stress: bool,
    pub small_limits: bool,
    pub chaos: u32,
}

impl Options {
    pub(crate) const DEFAULT: Self = Self {
        min_depth: 3,
        max_width: 8,
        fast_math: false,
        contract: false,
        relaxed_traps: false,
        linear_memory: false,
        memory32: false,
        check: false,
        verify: false,
        stress: false,
        small_limits: false,
        chaos: 0,
    };
}
