//! The bodies of the fuzz targets that need Wasmtime, on fixed seeds.

use anyhow::Result;
use outrigger_testkit::fuzz::{Fuzzer, Target};

fn check(target: Target, rewrites: &[&str]) -> Result<()> {
    let mut fuzzer = Fuzzer::default();
    fuzzer
        .check_seeds(target, 0..if matches!(target, Target::WasmPatterns | Target::WasmCalls) { 400 } else { 150 })?;
    assert_eq!(fuzzer.skipped, 0, "Wasmtime died with Outrigger off");
    rewrites.iter().for_each(|rewrite| {
        assert!(fuzzer.rules().contains_key(rewrite), "{rewrite} never fired: {:?}", fuzzer.rules())
    });
    Ok(())
}

#[test]
#[ignore = "needs Wasmtime"]
fn patterns() -> Result<()> {
    check(
        Target::WasmPatterns,
        &[
            "split-chain",
            "merge-loads",
            "merge-pieces",
            "fold-shuffles",
            "fold-pair",
            "forward-store",
            "join-steps",
            "inline-call",
            "inline-product",
            "direct-call",
            "inline-fill",
            "short-ranges",
            "carry-field",
            "vectorise-loop",
            "vectorise-stores",
            "vectorise-sum",
            "unroll-steps",
            "thread-jump",
            "from-array-start",
            "known-subtype",
            "peel-loop",
            "passed-bounds-check",
        ],
    )
}

/// With async hosts, two instances, calls between them, and native unwinding.
#[test]
#[ignore = "needs Wasmtime"]
fn call_graphs() -> Result<()> {
    check(Target::WasmCalls, &["inline-call", "direct-call", "plain-call", "known-global", "reload-pointer"])
}

#[test]
#[ignore = "needs Wasmtime"]
fn smith() -> Result<()> {
    check(Target::WasmSmith, &["reorder-block", "fold-shuffles"])
}

#[test]
#[ignore = "needs Wasmtime"]
fn mutants() -> Result<()> {
    check(Target::WasmMutants, &["reorder-block"])
}
