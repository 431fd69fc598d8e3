//! Ranges of unsigned numbers, and what arithmetic does to them.

use crate::machine::{Arithmetic, Operator, mask};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub min: u64,
    pub max: u64,
    /// How many of the lowest bits are zero.
    pub zeros: u8,
}

/// The least `2^n - 1` that is no smaller.
pub(super) fn all_ones(value: u64) -> u64 {
    u64::MAX.checked_shr(value.leading_zeros()).unwrap_or(0)
}

impl Range {
    pub(crate) const ANY: Self = Self::of_bits(64);

    pub(crate) const fn of_bits(bits: u8) -> Self {
        Self { min: 0, max: mask(bits), zeros: 0 }
    }

    pub(crate) const fn exactly(value: u64) -> Self {
        Self { min: value, max: value, zeros: value.trailing_zeros() as u8 }
    }

    pub(crate) fn constant(self) -> Option<u64> {
        (self.min == self.max).then_some(self.min)
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max), zeros: self.zeros.min(other.zeros) }
    }

    /// Of the low bits of the integers from `min` to `max`.
    fn wrapped(min: i128, max: i128, zeros: u8, bits: u8) -> Self {
        if min >> bits == max >> bits {
            Self { min: min as u64 & mask(bits), max: max as u64 & mask(bits), zeros }
        } else {
            Self { zeros, ..Self::of_bits(bits) }
        }
    }

    pub(crate) fn low_bits(self, bits: u8) -> Self {
        Self::wrapped(self.min.into(), self.max.into(), self.zeros, bits)
    }

    pub(super) fn apply(Arithmetic { operator, bits }: Arithmetic, left: Self, right: Self) -> Self {
        let (left, right, any) = (left.low_bits(bits), right.low_bits(bits), Self::of_bits(bits));
        let [left_min, left_max, right_min, right_max] = [left.min, left.max, right.min, right.max].map(i128::from);
        let (zeros, amount) = (left.zeros.min(right.zeros), right.constant().map(|amount| amount % u64::from(bits)));
        match (operator, amount) {
            (Operator::Add, _) => Self::wrapped(left_min + right_min, left_max + right_max, zeros, bits),
            (Operator::Subtract, _) => Self::wrapped(left_min - right_max, left_max - right_min, zeros, bits),
            (Operator::Multiply, _) => {
                let zeros = (left.zeros + right.zeros).min(64);
                match left.max.checked_mul(right.max).filter(|&max| max <= any.max) {
                    Some(max) => Self { min: left.min * right.min, max, zeros },
                    None => Self { zeros, ..any },
                }
            }
            (Operator::MultiplyHigh, _) => {
                Self { max: Arithmetic { operator, bits }.apply(left.max, right.max), ..any }
            }
            (Operator::ShiftLeft, Some(amount)) => {
                Self::apply(Arithmetic { operator: Operator::Multiply, bits }, left, Self::exactly(1 << amount))
            }
            (Operator::ShiftLeft, None) => any,
            (Operator::ShiftRight, Some(amount)) => Self { min: left.min >> amount, max: left.max >> amount, zeros: 0 },
            (Operator::ShiftRight, None) => Self { max: left.max, ..any },
            (Operator::And, _)
                if let Some(kept) = right.constant()
                    && (kept | kept.wrapping_sub(1)) & any.max == any.max =>
            {
                // It rounds down to a multiple.
                Self { min: left.min & kept, max: left.max & kept, zeros: left.zeros.max(right.zeros) }
            }
            (Operator::And, _) => Self { min: 0, max: left.max.min(right.max), zeros: left.zeros.max(right.zeros) },
            (Operator::Or | Operator::Xor, _) => {
                let max = all_ones(left.max | right.max).min(left.max.saturating_add(right.max));
                Self { min: if operator == Operator::Or { left.min.max(right.min) } else { 0 }, max, zeros }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Operator::*;
    use super::*;

    #[test]
    fn every_result_is_in_the_range_of_results() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut near_an_edge = || {
            let edge = [0, 1 << 31, 1 << 32, 1 << 63, random.u64(..)][random.usize(..5)];
            edge.wrapping_add_signed(random.i64(-40..40)) << [0, 0, 3][random.usize(..3)]
        };
        for round in 0..20_000 {
            let values = [(); 4].map(|()| near_an_edge());
            let [left, right] =
                [0, 2].map(|first| Range::exactly(values[first]).join(Range::exactly(values[first + round % 2])));
            for operator in [Add, Subtract, Multiply, MultiplyHigh, And, Or, Xor, ShiftLeft, ShiftRight] {
                for arithmetic in [32, 64].map(|bits| Arithmetic { operator, bits }) {
                    let (range, result) =
                        (Range::apply(arithmetic, left, right), arithmetic.apply(values[0], values[2]));
                    let is_inside =
                        (range.min..=range.max).contains(&result) && result.trailing_zeros() >= range.zeros.into();
                    assert!(is_inside, "{arithmetic:?} {values:x?} {range:x?}");
                }
            }
        }
    }
}
