//! 2048-bit modular exponentiation, by Montgomery multiplication on 64-bit limbs.

#![no_main]

const LIMBS: usize = 32;

type Number = [u64; LIMBS];

struct Modulus {
    limbs: Number,
    /// `-1 / limbs[0]`, modulo 2^64.
    inverse: u64,
}

impl Modulus {
    fn new(limbs: Number) -> Self {
        let inverse = (0..6).fold(1u64, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(limbs[0].wrapping_mul(guess))));
        Self { limbs, inverse: inverse.wrapping_neg() }
    }

    /// `a * b / 2^2048`.
    fn multiply(&self, a: &Number, b: &Number) -> Number {
        let mut sum = [0; 2 * LIMBS];
        let mut overflow = false;
        for (index, &digit) in b.iter().enumerate() {
            let product = add_multiple(&mut sum[index..], a, digit);
            let factor = sum[index].wrapping_mul(self.inverse);
            let reduction = add_multiple(&mut sum[index..], &self.limbs, factor);
            (sum[index + LIMBS], overflow) = product.carrying_add(reduction, overflow);
        }
        let high: Number = sum[LIMBS..].try_into().unwrap();
        let (mut reduced, mut borrow) = (high, false);
        for (limb, &modulus) in reduced.iter_mut().zip(&self.limbs) {
            (*limb, borrow) = limb.borrowing_sub(modulus, borrow);
        }
        if borrow && !overflow { high } else { reduced }
    }
}

/// Adds `a * digit` to the start of `sum`, and gives the carry.
fn add_multiple(sum: &mut [u64], a: &Number, digit: u64) -> u64 {
    sum.iter_mut().zip(a).fold(0, |carry, (limb, &factor)| {
        let wide = u128::from(factor) * u128::from(digit) + u128::from(*limb) + u128::from(carry);
        *limb = wide as u64;
        (wide >> 64) as u64
    })
}

corpus::main!(|run| {
    let [mut modulus, mut base, exponent]: [Number; 3] = [(); 3].map(|()| std::array::from_fn(|_| run.random()));
    modulus[0] |= 1;
    modulus[LIMBS - 1] |= 1 << 63;
    base[LIMBS - 1] >>= 1;
    let modulus = Modulus::new(modulus);
    run.start();
    let mut power = base;
    for bit in (0..64 * LIMBS).rev() {
        power = modulus.multiply(&power, &power);
        if exponent[bit / 64] >> (bit % 64) & 1 == 1 {
            power = modulus.multiply(&power, &base);
        }
    }
    power.into_iter().for_each(|limb| run.mix(limb));
});
