//! RustCrypto's BLAKE2b.

#![no_main]

use blake2::{Blake2b512, Digest};

corpus::main!(|run| {
    let mut data = run.noise(1 << 16);
    run.start();
    for _ in 0..100 {
        let digest = Blake2b512::digest(&data);
        data[..64].copy_from_slice(&digest);
    }
    run.mix_bytes(&data[..64]);
});
