//! Generated CLIF with any passes, CPU, limits and verdicts on profit.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::Options, bytes));
