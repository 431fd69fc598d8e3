//! The loops of `kernels.c`, with iterators.

#![no_std]

macro_rules! fold {
    ($($name:ident: $ty:ty = $start:expr, $step:expr;)*) => {$(
        /// # Safety
        /// Both arrays have `n` elements.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(a: *const $ty, b: *const $ty, _: *mut i32, n: usize) -> i32 {
            let [a, b] = [a, b].map(|array| unsafe { core::slice::from_raw_parts(array, n) });
            let step: fn(_, $ty, $ty) -> _ = $step;
            i32::from(a.iter().zip(b).fold($start, |total, (&a, &b)| step(total, a, b)))
        }
    )*};
}

fold! {
    sum_of_u8: u8 = 0, |s: i32, a, _| s.wrapping_add(a.into());
    sum_of_i16: i16 = 0, |s: i32, a, _| s.wrapping_add(a.into());
    sum_of_i32: i32 = 0, |s: i32, a, _| s.wrapping_add(a);
    dot_product_of_u8: u8 = 0, |s: i32, a, b| s.wrapping_add(i32::from(a) * i32::from(b));
    dot_product_of_i16: i16 = 0, |s: i32, a, b| s.wrapping_add(i32::from(a) * i32::from(b));
    dot_product_of_i32: i32 = 0, |s: i32, a, b| s.wrapping_add(a.wrapping_mul(b));
    minimum_of_u8: u8 = u8::MAX, |s: u8, a, _| s.min(a);
    minimum_of_i16: i16 = i16::MAX, |s: i16, a, _| s.min(a);
    minimum_of_i32: i32 = i32::MAX, |s: i32, a, _| s.min(a);
    count_of_u8: u8 = 0, |s: i32, a, _| s + i32::from(a > 100);
    count_of_i32: i32 = 0, |s: i32, a, _| s + i32::from(a > 100);
    differences_of_u8: u8 = 0, |s: i32, a, b| s.wrapping_add(a.abs_diff(b).into());
    differences_of_i16: i16 = 0, |s: i32, a, b| s.wrapping_add(a.abs_diff(b).into());
    polynomial_hash: u8 = 0, |s: i32, a, _| s.wrapping_mul(31).wrapping_add(a.into());
}

/// # Safety
/// The arrays have `n` elements, and the third overlaps neither of the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn map_of_i32(a: *const i32, b: *const i32, c: *mut i32, n: usize) -> i32 {
    let [a, b] = [a, b].map(|array| unsafe { core::slice::from_raw_parts(array, n) });
    let c = unsafe { core::slice::from_raw_parts_mut(c, n) };
    c.iter_mut().zip(a).zip(b).for_each(|((c, a), b)| *c = a.wrapping_add(*b));
    0
}
