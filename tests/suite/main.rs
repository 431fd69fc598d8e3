//! The tests that need no Wasmtime. They are one program, so that Cranelift is linked once.

mod back_half;
mod backend_code;
mod chain_code;
mod embedding;
mod faults;
mod file_tests;
mod first_release;
mod generated;
mod kernels;
mod large_functions;
mod layers;
mod loop_spellings;
mod modules;
mod profiles;
mod proofs;
mod series;
mod shuffle_code;
mod spec;
mod unwinding;
mod vector_loops;
mod wasm_spellings;
mod wrapper;

use std::io::Write;

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use outrigger_exec::Machine;

fn function(text: &str) -> Function {
    cranelift_reader::parse_functions(text).unwrap_or_else(|error| panic!("{error}\n{text}")).remove(0)
}

fn has_backend() -> bool {
    outrigger::tiers().contains(&"backend")
}

/// Goes past the test harness, which would show it only if the test failed.
fn skip(what: std::fmt::Arguments) {
    _ = writeln!(std::io::stderr(), "skipped in {}: {what}", std::thread::current().name().unwrap_or("a test"));
}

/// Whether the checks that need the backend tier can be made. It says so if not.
fn can_check_backend() -> bool {
    if !has_backend() {
        skip(format_args!("what needs the backend tier, which `cargo xtask test-backend` has"));
    }
    has_backend()
}

/// Says so when code has to go unexecuted.
fn can_execute(machine: &Machine, isa: &OwnedTargetIsa) -> anyhow::Result<bool> {
    let missing = machine.missing_feature(&**isa)?;
    Ok(missing.inspect(|feature| skip(format_args!("1 execution, since this CPU lacks {feature}"))).is_none())
}

/// Many tests check less without the tier, so a build that should have it must not lose it unnoticed.
#[test]
fn the_tiers_are_those_that_were_asked_for() {
    assert_eq!(has_backend(), std::env::var("OUTRIGGER_TIERS").is_ok_and(|tiers| tiers == "backend"));
}
