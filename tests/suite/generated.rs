//! The bodies of the fuzz targets, on fixed seeds.

use anyhow::Result;
use outrigger_testkit::fuzz::{Fuzzer, Target};

use crate::has_backend;

const SEEDS: u64 = 3000;

/// Those that both targets make. If one stops firing, the generator no longer tests it.
const REWRITES: [&str; 53] = [
    "delay-canonical-nans",
    "share-division",
    "reuse-access",
    "peel-loop",
    "hoist-load",
    "hoist-constant",
    "vectorise-loop",
    "vectorise-stores",
    "vectorise-sum",
    "unroll-loop",
    "unroll-steps",
    "rotate-loop",
    "implied-branch",
    "implied-check",
    "expose-constants",
    "thread-jump",
    "table-to-compares",
    "branch-to-select",
    "dominant-case",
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

const X64: [&str; 12] = [
    "byte-products",
    "float-clamp",
    "narrow-division",
    "bypass-division",
    "fold-load",
    "extending-load",
    "overwrite-dying",
    "high-products",
    "absolute",
    "from-signed",
    "float-extreme",
    "carry-extended",
];
const AARCH64: [&str; 4] = ["test-lanes", "pair-loads", "pair-stores", "share-anchor"];
const BACKEND: [&str; 16] = [
    "lift-checks",
    "halve-sum",
    "interleave-turns",
    "pair-vectors",
    "broadcast-load",
    "wrap-frame",
    "peepholes",
    "place-blocks",
    "allocate-registers",
    "load-vector",
    "carry-limb",
    "accumulate",
    "absolute-difference",
    "widen",
    "sum-lanes",
    "rotate",
];

fn check(target: Target, own_rewrites: &[&str]) -> Result<()> {
    let mut fuzzer = Fuzzer::default();
    fuzzer.check_seeds(target, 0..SEEDS)?;
    for rewrite in REWRITES.iter().chain(own_rewrites) {
        assert!(fuzzer.rules().contains_key(rewrite), "{rewrite} never fired");
    }
    assert!(fuzzer.oracles.iter().all(|oracle| oracle.traps > 500 && oracle.returns > 500));
    Ok(())
}

/// With the tier in, the seeds go to it: the others turn it off, and would only repeat what they do without it.
#[test]
fn options() -> Result<()> {
    match has_backend() {
        true => check(Target::Backend, &[&X64[..], &AARCH64, &BACKEND].concat()),
        false => check(Target::Options, if cfg!(target_arch = "x86_64") { &X64 } else { &AARCH64 }),
    }
}

#[test]
fn aarch64() -> Result<()> {
    check(Target::Aarch64, &AARCH64)
}

#[test]
fn the_interpreter_agrees() -> Result<()> {
    let mut fuzzer = Fuzzer::default();
    fuzzer.check_seeds(Target::Clif, 0..1200)?;
    assert!(fuzzer.interpreted > 50, "only {} cases were interpreted", fuzzer.interpreted);
    Ok(())
}

#[test]
fn parsers() -> Result<()> {
    for (target, seed) in
        [Target::Spec, Target::RunLines].into_iter().flat_map(|target| (0..2000).map(move |seed| (target, seed)))
    {
        let (mut bytes, mut random) = (target.seed(seed), fastrand::Rng::with_seed(seed));
        for _ in 0..seed % 4 {
            let index = random.usize(..bytes.len());
            bytes[index] = random.u8(..);
        }
        Fuzzer::default().check(target, &bytes)?;
    }
    Ok(())
}

#[test]
fn any_bytes_give_a_case() -> Result<()> {
    [&[][..], &[0], &[0xff; 300]].into_iter().try_for_each(|bytes| Fuzzer::default().check(Target::Backend, bytes))
}

#[test]
fn a_replayed_file_shows_its_difference() -> Result<()> {
    let file = |spec| {
        format!(
            "; --passes {spec}\n; seed 1\ntarget aarch64\nfunction %f(i64, i64, i64, i32, i64, i64) -> f64 system_v {{
            block0(v0: i64, v1: i64, v2: i64, v3: i32, v4: i64, v5: i64):
                v6 = fcvt_from_sint.f64 v4
                v7 = fmul v6, v6
                v8 = fneg v7
                v9 = fcvt_from_uint.f64 v4
                v10 = fmul v6, v9
                v11 = fadd v10, v8
                return v11
            }}"
        )
    };
    Fuzzer::default().replay("exact", &file("on"))?;
    let error = Fuzzer::default().replay("fused", &file("on+contract")).unwrap_err();
    assert!(format!("{error:#}").contains("off gives"), "{error:#}");
    Ok(())
}
