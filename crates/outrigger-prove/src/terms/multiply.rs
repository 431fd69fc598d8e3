//! Products. Solvers cannot reason about a 64-bit multiplier's gates, so at `Precision::Numbers` every product is
//! written out in products of 32-bit limbs, and what is left to prove is additions.

use super::{Binary, Node, Precision, Term, Terms, ones};

const LIMB: u32 = 32;

impl Terms {
    /// The low half of the product.
    pub(crate) fn multiply(&mut self, a: Term, b: Term) -> Term {
        if self.precision == Precision::Commuting {
            let factors = self.sorted(false, a, b);
            return self.function("product", &factors, self.bits(a));
        } else if self.precision != Precision::Numbers {
            return self.binary(Binary::Mul, a, b);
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
            total = self.binary(Binary::Add, total, term);
        }
        total
    }

    pub(crate) fn high_product(&mut self, signed: bool, a: Term, b: Term) -> Term {
        let bits = self.bits(a);
        if self.precision == Precision::Commuting {
            let factors = self.sorted(false, a, b);
            return self.function(&format!("high product {signed}"), &factors, bits);
        }
        let [wide_a, wide_b] = [a, b].map(|factor| self.resize(false, factor, 2 * bits));
        let product = self.multiply(wide_a, wide_b);
        let high = self.extract(product, bits, bits);
        [(a, b), (b, a)].into_iter().filter(|_| signed).fold(high, |high, (factor, other)| {
            let (is_negative, zero) = (self.extract(factor, bits - 1, 1), self.like(other, 0));
            let excess = self.select(is_negative, other, zero);
            self.binary(Binary::Sub, high, excess)
        })
    }

    /// Exact for a limb that is all zeros or all ones. Otherwise any number that is not too large, and the same one for
    /// the same two terms, of which the true product is an instance.
    fn limb_product(&mut self, a: Term, b: Term) -> Term {
        let (zero, none) = (self.constant(2 * LIMB, 0), self.constant(LIMB, 0));
        for (mask, other) in [(a, b), (b, a)] {
            let uniform = self.constant_of(mask).filter(|&bits| bits == 0 || bits == ones(LIMB));
            let copied = if let Node::Copies(bit) = *self.node(mask) { Some(bit) } else { None };
            if let Some(bit) = uniform.map(|bits| self.constant(1, bits)).or(copied) {
                let (raised, level) = (self.concat(&[none, other]), self.concat(&[other, none]));
                let product = self.binary(Binary::Sub, raised, level);
                return self.select(bit, product, zero);
            }
        }
        let (any, most) = (
            self.function(&format!("{} times {}", a.min(b), a.max(b)), &[], 2 * LIMB),
            self.may_set(a) * self.may_set(b),
        );
        let most = self.like(zero, most);
        self.sorted(false, any, most)[0]
    }
}
