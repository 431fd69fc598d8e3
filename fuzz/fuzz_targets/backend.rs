//! Generated CLIF on both targets, with the backend tier.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::Backend, bytes));
