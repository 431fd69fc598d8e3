//! Mutated functions of real programs, under Wasmtime.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::WasmMutants, bytes));
