//! What each architecture is like, as Cranelift lowers for it. Passes ask this, and never which one it is.

use std::ops::RangeInclusive;

#[derive(Debug)]
pub(crate) struct Machine {
    /// An operation can read an operand from memory, or update memory in place.
    pub has_memory_operands: bool,
    /// Most operations overwrite their first operand.
    pub is_two_address: bool,
    /// An addition is an address computation, which can also scale and displace.
    pub adds_by_address: bool,
    /// An operation can shift, extend or multiply an operand at no cost, and an address can extend its index.
    pub has_modified_operands: bool,
    pub immediates: RangeInclusive<i64>,
    /// One instruction loads or stores two registers, and offsets are short enough to be worth sharing a base.
    pub has_access_pairs: bool,
    /// A store that faults may have written some of its bytes.
    pub stores_tear: bool,
    /// Absolute values, float minima and conversions from unsigned are quick in only one spelling.
    pub needs_x64_patterns: bool,
    /// One instruction adds neighbouring lanes. Without it, one multiplies 16-bit lanes and adds neighbours.
    pub adds_pairwise: bool,
    /// A shuffle takes its mask as an immediate or from memory, and not from a register.
    pub encodes_masks: bool,
    /// A division of 32 bits is quicker than one of 64 on the same numbers.
    pub divides_narrow_sooner: bool,
    /// One instruction gathers the top bits of a vector's lanes.
    pub gathers_top_bits: bool,
    /// How many integer registers a call leaves alone, under the usual calling conventions.
    pub callee_saved: u32,
}

pub(crate) static X64: Machine = Machine {
    has_memory_operands: true,
    is_two_address: true,
    adds_by_address: true,
    has_modified_operands: false,
    immediates: i32::MIN as i64..=i32::MAX as i64,
    has_access_pairs: false,
    stores_tear: false,
    needs_x64_patterns: true,
    adds_pairwise: false,
    encodes_masks: true,
    divides_narrow_sooner: true,
    gathers_top_bits: true,
    callee_saved: 5,
};

pub(crate) static AARCH64: Machine = Machine {
    has_memory_operands: false,
    is_two_address: false,
    adds_by_address: false,
    has_modified_operands: true,
    immediates: -4095..=4095,
    has_access_pairs: true,
    stores_tear: true,
    needs_x64_patterns: false,
    adds_pairwise: true,
    encodes_masks: false,
    divides_narrow_sooner: false,
    gathers_top_bits: false,
    callee_saved: 10,
};
