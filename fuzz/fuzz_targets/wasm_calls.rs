//! Whole call graphs, under the Wasmtime that `OUTRIGGER_WASMTIME` names.

#![no_main]

use outrigger_testkit::fuzz::{Target, run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Target::WasmCalls, bytes));
