//! Sums of multiples of unknowns, in true integers. Any step that would overflow gives `None`.

use smallvec::{SmallVec, smallvec};

use crate::code::{BlockId, JUNK, Value};

const MAX_TERMS: usize = 8;

/// An unknown that is not negative. Those that are defined later sort later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Atom {
    pub value: Value,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// The length that the region in question has now.
    RegionLength,
    /// The turns that the loop with this header has completed. The value is the header's first.
    Turns(BlockId),
    /// This many of the value's lowest bits. For a pointer, all 64 stand for its offset.
    Bits(u8),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Linear {
    pub constant: i128,
    /// Sorted, and none is zero times.
    pub terms: SmallVec<[(Atom, i64); 4]>,
}

impl Atom {
    pub(crate) const REGION_LENGTH: Self = Self { value: JUNK, part: Part::RegionLength };
}

impl From<Atom> for Linear {
    fn from(atom: Atom) -> Self {
        Self { constant: 0, terms: smallvec![(atom, 1)] }
    }
}

impl Linear {
    pub(crate) fn constant(constant: impl Into<i128>) -> Self {
        Self { constant: constant.into(), terms: SmallVec::new() }
    }

    pub(crate) fn region_length() -> Self {
        Atom::REGION_LENGTH.into()
    }

    pub(crate) fn times_of(&self, atom: Atom) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    pub(crate) fn plus(mut self, constant: impl Into<i128>) -> Option<Self> {
        self.constant = self.constant.checked_add(constant.into())?;
        Some(self)
    }

    /// `self + times * other`.
    pub(crate) fn add(mut self, times: i64, other: &Self) -> Option<Self> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(times.into())?)?;
        for &(atom, own) in &other.terms {
            let added = own.checked_mul(times)?;
            match self.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(index) => self.terms[index].1 = self.terms[index].1.checked_add(added)?,
                Err(index) => self.terms.insert(index, (atom, added)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        (self.terms.len() <= MAX_TERMS && self.terms.iter().all(|term| term.1 != i64::MIN)).then_some(self)
    }

    pub(crate) fn times(&self, times: i64) -> Option<Self> {
        Self::default().add(times, self)
    }

    pub(crate) fn minus(&self, other: &Self) -> Option<Self> {
        self.clone().add(-1, other)
    }

    pub(super) fn replace(&self, atom: Atom, by: &Self) -> Option<Self> {
        let times = self.times_of(atom);
        self.clone().add(-times, &atom.into())?.add(times, by)
    }

    /// A sum without `atom` that, if it and `fact` are not negative, shows that this is not. `None` if the fact bounds
    /// the atom on the wrong side.
    pub(super) fn eliminate(&self, atom: Atom, fact: &Self) -> Option<Self> {
        let (own, facts) = (self.times_of(atom), fact.times_of(atom));
        if own.signum() != facts.signum() {
            return None;
        }
        let (mut divisor, mut rest) = (own.abs(), facts.abs());
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // An integer above -1 is not negative.
        let scale = facts.abs() / divisor;
        self.times(scale)?.add(-own.abs() / divisor, fact)?.plus(scale - 1)
    }
}
