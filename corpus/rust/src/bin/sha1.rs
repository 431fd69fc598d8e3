//! RustCrypto's SHA-1.

#![no_main]

use sha1::{Digest, Sha1};

corpus::main!(|run| {
    let mut data = run.noise(1 << 16);
    run.start();
    for _ in 0..100 {
        let digest = Sha1::digest(&data);
        data[..20].copy_from_slice(&digest);
    }
    run.mix_bytes(&data[..20]);
});
