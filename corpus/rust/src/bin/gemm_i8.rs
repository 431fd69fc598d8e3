//! The product of two matrices of bytes, by the SIMD kernel of the RTen inference engine.

#![no_main]

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

const SIZE: usize = 256;

corpus::main!(|run| {
    let left = run.noise(SIZE * SIZE);
    let right = Vec::from_iter(run.noise(SIZE * SIZE).into_iter().map(|byte| byte.cast_signed() / 2));
    let (executor, mut product) = (GemmExecutor::<u8, i8, i32>::new(), vec![Default::default(); SIZE * SIZE]);
    run.start();
    for _ in 0..12 {
        let left = GemmInputA::Unpacked(NdTensorView::from_data([SIZE, SIZE], &left[..]));
        let right = GemmInputB::Unpacked(NdTensorView::from_data([SIZE, SIZE], &right[..]));
        executor.gemm(&mut product, left, right, GemmOptions::default()).expect("the shapes agree");
    }
    for element in product {
        run.mix(element.cast_unsigned().into());
    }
});
