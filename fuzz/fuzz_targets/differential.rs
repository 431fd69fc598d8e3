//! Generated CLIF, with the passes off and on, natively and under qemu.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| outrigger_testkit::oracle::fuzz(bytes));
