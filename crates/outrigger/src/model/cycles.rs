//! The unit of every cost and gain.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};

/// Clock cycles of the modelled CPU. A count of instructions becomes this by `Cpu::issue_slot`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Cycles(pub f64);

impl Cycles {
    pub(crate) const ZERO: Self = Self(0.0);

    pub(crate) fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    pub(crate) fn total_cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl Add for Cycles {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Cycles {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Cycles {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<f64> for Cycles {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self(self.0 * times)
    }
}

impl Mul<Cycles> for f64 {
    type Output = Cycles;

    fn mul(self, cycles: Cycles) -> Cycles {
        cycles * self
    }
}

impl Div<f64> for Cycles {
    type Output = Self;

    fn div(self, parts: f64) -> Self {
        Self(self.0 / parts)
    }
}

impl Sum for Cycles {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        Self(all.map(|cycles| cycles.0).sum())
    }
}
