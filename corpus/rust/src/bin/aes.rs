//! RustCrypto's bit-sliced AES-128.

#![no_main]

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128, Block};

corpus::main!(|run| {
    let (cipher, mut data) = (Aes128::new_from_slice(&run.noise(16)).unwrap(), run.noise(1 << 16));
    run.start();
    for _ in 0..16 {
        cipher.encrypt_blocks(Block::slice_as_chunks_mut(&mut data).0);
    }
    run.mix_bytes(&data);
});
