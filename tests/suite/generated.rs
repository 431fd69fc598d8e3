//! The body of the `differential` fuzz target, on fixed seeds.

use anyhow::Result;
use outrigger_exec::Machine;
use outrigger_testkit::oracle::Oracle;

use crate::has_backend;

const SEEDS: u64 = 1000;

/// Those that both targets make. If one stops firing, the generator no longer tests it.
const REWRITES: [&str; 34] = [
    "split-chain",
    "reorder-chain",
    "reorder-block",
    "hoist-to-operands",
    "reuse-wide",
    "use-next-count",
    "fold-shuffles",
    "remove-shuffle",
    "extract-from-source",
    "shuffle-through-operation",
    "sink-shuffle",
    "share-mask",
    "fold-pair",
    "pair-of-params",
    "pair-in-chain",
    "merge-loads",
    "merge-lane-loads",
    "byte-swap",
    "merge-constants",
    "merge-pieces",
    "merge-copy",
    "regroup-sum",
    "join-steps",
    "sink-reduction",
    "split-accumulator",
    "delay-step",
    "promote-slot",
    "contract",
    "wide-product",
    "join-halves",
    "forward-store",
    "drop-store",
    "wide-sum",
    "wide-shift",
];

fn check(machine: Machine, own_rewrites: &[&str], backend_rewrites: &[&str]) -> Result<()> {
    let mut oracle = Oracle::start(machine)?;
    (0..SEEDS).try_for_each(|seed| oracle.check_seed(seed))?;
    for rewrite in REWRITES.iter().chain(own_rewrites).chain(backend_rewrites.iter().filter(|_| has_backend())) {
        assert!(oracle.rules.contains_key(rewrite), "{rewrite} never fired");
    }
    assert!(oracle.traps > 500 && oracle.returns > 500, "{} traps, {} returns", oracle.traps, oracle.returns);
    Ok(())
}

#[test]
fn x86_64() -> Result<()> {
    check(
        "x86_64".parse()?,
        &[
            "fold-load",
            "overwrite-dying",
            "high-products",
            "absolute",
            "from-signed",
            "float-extreme",
            "carry-extended",
        ],
        &["load-vector", "carry-limb", "sum-lanes"],
    )
}

#[test]
fn aarch64() -> Result<()> {
    check(
        "aarch64".parse()?,
        &["pair-loads", "pair-stores", "share-anchor"],
        &["load-vector", "carry-limb", "accumulate", "absolute-difference", "widen", "sum-lanes", "rotate"],
    )
}

#[test]
fn the_fuzz_target_accepts_any_bytes() {
    [&[][..], &[0], &[0xff; 300]].into_iter().for_each(outrigger_testkit::oracle::fuzz);
}
