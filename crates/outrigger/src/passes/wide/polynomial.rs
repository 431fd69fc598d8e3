//! Integers as polynomials, in a form in which every spelling of a product comes out the same.
//!
//! The only operation besides sums and products is `floor(p / 2^k)`. The low bits of `p` are `p - 2^k floor(p / 2^k)`,
//! and the carry of a sum is its floor. Three identities bring a floor to its normal form:
//!
//! ```text
//! floor((p + 2^k q) / 2^k)            = floor(p / 2^k) + q
//! floor(2p / 2^k)                     = floor(p / 2^(k-1))
//! floor((floor(p / 2^j) + q) / 2^k)   = floor((p + 2^j q) / 2^(j+k))
//! ```
//!
//! With them the partial products and their carries cancel, and leave `floor(x y / 2^64)`. Every step is exact, and
//! one that would grow too large gives `None`.

use std::collections::HashMap;

use smallvec::{SmallVec, smallvec};

use super::factors::Field;

/// Caps a polynomial's terms, and the floors that are merged into one.
const MAX_TERMS: usize = 24;
const MAX_MERGES: usize = 4;

/// An unknown integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Atom(u32);

impl Atom {
    pub(super) const ONE: Self = Self(0);
}

/// Terms of degree at most two, sorted, with no zero coefficient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Polynomial(SmallVec<[([Atom; 2], i128); 4]>);

impl Polynomial {
    pub(super) fn term(mut atoms: [Atom; 2], coefficient: i128) -> Self {
        atoms.sort_unstable();
        Self(if coefficient == 0 { smallvec![] } else { smallvec![(atoms, coefficient)] })
    }

    pub(super) fn terms(&self) -> &[([Atom; 2], i128)] {
        &self.0
    }

    /// `self + factor * other`.
    pub(super) fn plus(mut self, other: &Self, factor: i128) -> Option<Self> {
        for &(atoms, coefficient) in &other.0 {
            let added = coefficient.checked_mul(factor)?;
            match self.0.binary_search_by_key(&atoms, |term| term.0) {
                Ok(index) => self.0[index].1 = self.0[index].1.checked_add(added)?,
                Err(index) => self.0.insert(index, (atoms, added)),
            }
        }
        self.0.retain(|term| term.1 != 0);
        (self.0.len() <= MAX_TERMS).then_some(self)
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let mut product = Self::default();
        for (&(left, a), &(right, b)) in self.0.iter().flat_map(|left| other.0.iter().map(move |right| (left, right))) {
            let atoms: SmallVec<[Atom; 4]> =
                [left, right].as_flattened().iter().copied().filter(|&atom| atom != Atom::ONE).collect();
            let atom = |index| atoms.get(index).copied().unwrap_or(Atom::ONE);
            product = (atoms.len() <= 2).then_some(product)?.plus(&Self::term([atom(0), atom(1)], a), b)?;
        }
        Some(product)
    }

    /// `(q, r)` such that this is `2^bits q + r`, with the coefficients of `r` from 0 to `2^bits - 1`.
    pub(super) fn divide(&self, bits: u32) -> (Self, Self) {
        let part = |take: &dyn Fn(i128) -> i128| {
            Self(
                self.0
                    .iter()
                    .map(|&(atoms, coefficient)| (atoms, take(coefficient)))
                    .filter(|term| term.1 != 0)
                    .collect(),
            )
        };
        (part(&|coefficient| coefficient >> bits), part(&|coefficient| coefficient & ((1 << bits) - 1)))
    }

    pub(super) fn trailing_zeros(&self) -> u32 {
        self.0.iter().map(|term| term.1.trailing_zeros()).min().unwrap_or(64)
    }
}

/// A polynomial, and the least and the greatest that it can be.
#[derive(Clone, Debug)]
pub(super) struct Number {
    pub polynomial: Polynomial,
    pub min: i128,
    pub max: i128,
}

impl Number {
    pub(super) fn constant(value: i128) -> Self {
        Self { polynomial: Polynomial::term([Atom::ONE; 2], value), min: value, max: value }
    }

    /// `self + factor * other`.
    pub(super) fn plus(&self, other: &Self, factor: i128) -> Option<Self> {
        let (a, b) = (other.min.checked_mul(factor)?, other.max.checked_mul(factor)?);
        let polynomial = self.polynomial.clone().plus(&other.polynomial, factor)?;
        Some(Self { polynomial, min: self.min.checked_add(a.min(b))?, max: self.max.checked_add(a.max(b))? })
    }

    pub(super) fn times(&self, other: &Self) -> Option<Self> {
        let corners = [(self.min, other.min), (self.min, other.max), (self.max, other.min), (self.max, other.max)];
        let corners: SmallVec<[i128; 4]> = corners.into_iter().map(|(a, b)| a.checked_mul(b)).collect::<Option<_>>()?;
        let (min, max) = (*corners.iter().min()?, *corners.iter().max()?);
        Some(Self { polynomial: self.polynomial.times(&other.polynomial)?, min, max })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Meaning {
    Field(Field),
    /// The polynomial over two to this power, rounded down.
    Floor(Polynomial, u32),
}

/// The atoms that have been met.
#[derive(Default)]
pub(super) struct Algebra {
    meanings: Vec<Meaning>,
    atoms: HashMap<Meaning, Atom>,
}

impl Algebra {
    fn atom(&mut self, meaning: Meaning) -> Polynomial {
        let atom = *self.atoms.entry(meaning).or_insert_with_key(|meaning| {
            self.meanings.push(meaning.clone());
            Atom(self.meanings.len() as u32)
        });
        Polynomial::term([Atom::ONE, atom], 1)
    }

    /// `None` for `Atom::ONE`.
    pub(super) fn meaning(&self, atom: Atom) -> Option<&Meaning> {
        self.meanings.get((atom.0 as usize).checked_sub(1)?)
    }

    pub(super) fn field(&mut self, field: Field) -> Number {
        Number { polynomial: self.atom(Meaning::Field(field)), min: 0, max: (1 << field.width) - 1 }
    }

    pub(super) fn floor(&mut self, number: &Number, bits: u32) -> Option<Number> {
        let (min, max) = (number.min >> bits, number.max >> bits);
        if min == max {
            return Some(Number::constant(min));
        }
        Some(Number { polynomial: self.exact_floor(number.polynomial.clone(), bits)?, min, max })
    }

    /// The high half of the product of two unsigned words, whose own bounds would not fit.
    pub(super) fn high_product(&mut self, a: &Number, b: &Number) -> Option<Number> {
        Some(Number {
            polynomial: self.exact_floor(a.polynomial.times(&b.polynomial)?, 64)?,
            min: 0,
            max: u64::MAX.into(),
        })
    }

    fn exact_floor(&mut self, mut dividend: Polynomial, mut bits: u32) -> Option<Polynomial> {
        let mut whole = Polynomial::default();
        for _ in 0..=MAX_MERGES {
            let (quotient, rest) = (bits < 126).then(|| dividend.divide(bits))?;
            whole = whole.plus(&quotient, 1)?;
            if rest.0.iter().all(|term| term.0 == [Atom::ONE; 2]) {
                return Some(whole);
            }
            let common = rest.trailing_zeros();
            (dividend, bits) = (rest.divide(common).0, bits - common);
            let inner =
                dividend.0.iter().enumerate().find_map(|(index, &term)| match (term, self.meaning(term.0[1])) {
                    (([Atom::ONE, _], 1), Some(Meaning::Floor(inner, inner_bits))) => {
                        Some((index, inner.clone(), *inner_bits))
                    }
                    _ => None,
                });
            let Some((index, inner, inner_bits)) = inner else {
                return whole.plus(&self.atom(Meaning::Floor(dividend, bits)), 1);
            };
            dividend.0.remove(index);
            (dividend, bits) = (inner.plus(&dividend, 1 << inner_bits)?, bits + inner_bits);
        }
        None
    }

    /// What a register of this width that holds `number` is, read as unsigned.
    pub(super) fn unsigned(&mut self, number: &Number, bits: u32) -> Option<Number> {
        if number.min >= 0 && number.max >> bits == 0 {
            return Some(number.clone());
        }
        let polynomial = number.polynomial.clone().plus(&self.floor(number, bits)?.polynomial, -1 << bits)?;
        Some(Number { polynomial, min: 0, max: (1 << bits) - 1 })
    }

    pub(super) fn signed(&mut self, number: &Number, bits: u32) -> Option<Number> {
        let limit = 1 << (bits - 1);
        if number.min >= -limit && number.max < limit {
            return Some(number.clone());
        }
        let unsigned = self.unsigned(number, bits)?;
        let sign = self.floor(&unsigned, bits - 1)?;
        Some(Number {
            polynomial: unsigned.polynomial.plus(&sign.polynomial, -1 << bits)?,
            min: -limit,
            max: limit - 1,
        })
    }
}
