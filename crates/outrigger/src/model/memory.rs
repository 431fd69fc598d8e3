//! What accesses, their addresses and their constants cost, in instructions.

use crate::model::target::Target;

/// There are fewer ports for these than for arithmetic.
pub(crate) const LOAD: f64 = 1.5;
pub(crate) const STORE: f64 = 2.0;

/// Making a constant that is to be stored.
pub(crate) fn stored_constant(target: &Target, bits: u64, bytes: u32) -> f64 {
    if target.is_x64() {
        return if bytes < 8 || i32::try_from(bits as i64).is_ok() { 0.0 } else { 1.0 };
    }
    // One `movz` or `movn`, and a `movk` for each further halfword that differs from the background.
    let differing =
        |background| (0..bytes.div_ceil(2)).filter(|half| (bits >> (16 * half)) as u16 != background).count();
    differing(0).min(differing(u16::MAX)).max(1) as f64
}

/// What an aarch64 access adds a constant offset to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pointer {
    Register,
    /// Lowering folds the sum into the access unless the offset is a positive multiple of the access's size.
    Sum,
}

/// How an aarch64 access encodes its offset.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Single {
        bytes: u32,
    },
    /// `ldp` or `stp` of two X registers.
    Pair,
}

/// The instructions that aarch64 needs for an offset, besides the access.
pub(crate) fn offset(target: &Target, pointer: Pointer, encoding: Encoding, offset: i64) -> f64 {
    let fits = match encoding {
        Encoding::Pair => offset % 8 == 0 && (-512..=504).contains(&offset),
        Encoding::Single { bytes } => {
            let is_scaled = offset % i64::from(bytes) == 0 && (0..4096).contains(&(offset / i64::from(bytes)));
            is_scaled || (pointer == Pointer::Register && (-256..256).contains(&offset))
        }
    };
    match (fits, pointer, encoding) {
        (true, ..) => 0.0,
        (false, Pointer::Register, Encoding::Single { .. }) => stored_constant(target, offset as u64, 8),
        _ => addition(target, offset),
    }
}

/// Adding a constant to a register on aarch64.
pub(crate) fn addition(target: &Target, amount: i64) -> f64 {
    let size = amount.unsigned_abs();
    let is_immediate = size < 1 << 12 || (size.is_multiple_of(1 << 12) && size < 1 << 24);
    1.0 + if is_immediate { 0.0 } else { stored_constant(target, amount as u64, 8) }
}
