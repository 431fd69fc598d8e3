//! Generated CLIF for aarch64, under qemu on any other host.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::Aarch64, bytes));
