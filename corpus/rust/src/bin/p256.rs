//! Point doubling in P-256's field, with fiat-crypto's arithmetic on 64-bit limbs.

#![no_main]

use fiat_crypto::p256_64::{
    fiat_p256_add, fiat_p256_montgomery_domain_field_element as Element, fiat_p256_mul, fiat_p256_square, fiat_p256_sub,
};

fn apply(operation: fn(&mut Element, &Element, &Element), a: Element, b: Element) -> Element {
    let mut result = Element([0; 4]);
    operation(&mut result, &a, &b);
    result
}

/// In Jacobian coordinates.
fn double([x, y, z]: [Element; 3]) -> [Element; 3] {
    let [add, subtract, multiply] =
        [fiat_p256_add, fiat_p256_sub, fiat_p256_mul].map(|operation| move |a, b| apply(operation, a, b));
    let square = |a| apply(|result, a, _| fiat_p256_square(result, a), a, a);
    let twice = |a| add(a, a);
    let (yy, zz) = (square(y), square(z));
    let third = multiply(subtract(x, zz), add(x, zz));
    let (slope, s) = (add(twice(third), third), twice(twice(multiply(x, yy))));
    let next_x = subtract(square(slope), twice(s));
    [next_x, subtract(multiply(slope, subtract(s, next_x)), twice(square(twice(yy)))), twice(multiply(y, z))]
}

corpus::main!(|run| {
    let mut point = [(); 3].map(|()| Element([run.random(), run.random(), run.random(), run.random() >> 1]));
    run.start();
    for _ in 0..15_000 {
        point = double(point);
    }
    point.into_iter().flat_map(|element| element.0).for_each(|limb| run.mix(limb));
});
