//! Generated CLIF with `on` against `off`, natively and in Cranelift's interpreter.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::Clif, bytes));
