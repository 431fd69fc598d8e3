//! Products. Solvers cannot reason about a 64-bit multiplier's gates, so at `Precision::Limbs` every product is
//! written out in products of 32-bit limbs, and what is left to prove is additions.

use crate::terms::{Precision, Term, Terms, ones};

const LIMB: u32 = 32;

impl Terms {
    /// The low half of the product.
    pub(crate) fn multiply(&mut self, a: Term, b: Term) -> Term {
        self.has_products = true;
        if self.precision != Precision::Limbs {
            return self.binary("mul", a, b);
        }
        let bits = self.bits(a);
        let [a, b] = [a, b].map(|factor| {
            let whole = self.resize(false, factor, bits.max(LIMB));
            self.split(whole, LIMB)
        });
        let mut total = self.constant(bits, 0);
        for (i, j) in (0..a.len()).flat_map(|i| (0..a.len() - i).map(move |j| (i, j))) {
            let (product, zero) = (self.limb_product(a[i], b[j]), self.constant(LIMB, 0));
            let placed = self.concat(&[vec![zero; i + j], vec![product]].concat());
            let term = self.resize(false, placed, bits);
            total = self.binary("add", total, term);
        }
        total
    }

    pub(crate) fn high_product(&mut self, signed: bool, a: Term, b: Term) -> Term {
        let bits = self.bits(a);
        let [wide_a, wide_b] = [a, b].map(|factor| self.resize(false, factor, 2 * bits));
        let product = self.multiply(wide_a, wide_b);
        let high = self.extract(product, bits, bits);
        [(a, b), (b, a)].into_iter().filter(|_| signed).fold(high, |high, (factor, other)| {
            let (is_negative, zero) = (self.extract(factor, bits - 1, 1), self.like(other, 0));
            let excess = self.select(is_negative, other, zero);
            self.binary("sub", high, excess)
        })
    }

    /// A function of which the true product is one instance: it commutes, is bounded, and is right for 0 and all ones.
    fn limb_product(&mut self, a: Term, b: Term) -> Term {
        self.is_loose = true;
        let zero = self.constant(2 * LIMB, 0);
        if [a, b].iter().any(|&limb| self.constant_of(limb) == Some(0)) {
            return zero;
        }
        let [small, large] = self.sorted(false, a, b);
        let (any, most) = (self.function("limb product", &[small, large], 2 * LIMB), self.like(zero, ones(LIMB).pow(2)));
        let [bounded, _] = self.sorted(false, any, most);
        let (none, all) = (self.like(small, 0), self.like(large, ones(LIMB)));
        let (raised, level) = (self.concat(&[none, small]), self.concat(&[small, none]));
        let (by_all, is_by_all, is_by_none) = (self.binary("sub", raised, level), self.equal(large, all), self.equal(small, none));
        let product = self.select(is_by_all, by_all, bounded);
        self.select(is_by_none, zero, product)
    }
}
