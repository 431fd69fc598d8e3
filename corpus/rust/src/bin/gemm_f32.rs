//! The product of two matrices of floats, by the SIMD kernel of the RTen inference engine.

#![no_main]

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

const SIZE: usize = 256;

corpus::main!(|run| {
    let left = Vec::from_iter(run.noise(SIZE * SIZE).into_iter().map(|byte| f32::from(byte) / 256.0));
    let right = Vec::from_iter(run.noise(SIZE * SIZE).into_iter().map(|byte| f32::from(byte) / 256.0));
    let (executor, mut product) = (GemmExecutor::<f32, f32, f32>::new(), vec![Default::default(); SIZE * SIZE]);
    run.start();
    for _ in 0..12 {
        let left = GemmInputA::Unpacked(NdTensorView::from_data([SIZE, SIZE], &left[..]));
        let right = GemmInputB::Unpacked(NdTensorView::from_data([SIZE, SIZE], &right[..]));
        executor.gemm(&mut product, left, right, GemmOptions::default()).expect("the shapes agree");
    }
    for element in product {
        run.mix(element.to_bits().into());
    }
});
