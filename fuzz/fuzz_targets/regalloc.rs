//! The register allocator, against its own checker and regalloc2's.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::Regalloc, bytes));
