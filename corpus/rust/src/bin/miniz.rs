//! DEFLATE by miniz_oxide, there and back.

#![no_main]

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;

corpus::main!(|run| {
    let letters = if run.has_second_input() { 4 } else { 26 };
    let words: Vec<Vec<u8>> =
        (0..512).map(|index| run.noise(3 + index % 7).iter().map(|byte| b'a' + byte % letters).collect()).collect();
    let text: Vec<u8> =
        (0..40_000).flat_map(|_| &words[(run.random() % 512) as usize >> (run.random() % 4)]).copied().collect();
    run.start();
    let packed = compress_to_vec(&text, 4);
    for _ in 0..8 {
        assert!(decompress_to_vec(&packed).unwrap() == text);
    }
    run.mix_bytes(&packed);
});
