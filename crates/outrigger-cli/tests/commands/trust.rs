//! `prove` and `bisect`.

use crate::{Folder, PRODUCT};

/// `contract` rounds once, which the second of three functions can tell, and only in the second of its two sums.
const ROUNDING: &str = "test run
target aarch64

function %before(f64) -> f64 {
block0(v0: f64):
    v1 = fmul v0, v0
    v2 = fadd v1, v0
    return v2
}
; run: %before(0x2.0) == 0x6.0

function %culprit(f64, f64, f64) -> f64, f64 {
block0(v0: f64, v1: f64, v2: f64):
    v3 = fmul v2, v2
    v4 = fadd v3, v2
    v5 = fmul v0, v0
    v6 = fadd v5, v1
    return v4, v6
}
; run: %culprit(0x1.00000004p0, -0x1.00000008p0, 0x2.0) == [0x6.0, 0.0]

function %later(f64) -> f64 {
block0(v0: f64):
    v1 = fmul v0, v0
    v2 = fsub v1, v0
    return v2
}
";

fn bisect(passes: &str, command: &str) -> String {
    format!("bisect FILE --target aarch64 --passes {passes} -- {command}")
        .replace("SELF", env!("CARGO_BIN_EXE_outrigger"))
}

#[test]
fn bisect_names_the_function_and_the_one_rewrite() {
    let folder = Folder::with(ROUNDING);
    let found = folder.succeeds(&bisect("contract", "SELF run FILE --target aarch64 --passes {}"));
    assert!(found.starts_with("function: %culprit, at line 12\nstep 2: idioms: v6: contract"), "{found}");
    assert!(
        found.ends_with("good: on+contract+stop-after=%culprit@1\nbad:  on+contract+stop-after=%culprit@2\n"),
        "{found}"
    );
    assert!(
        folder
            .succeeds("opt FILE --target aarch64 --report --passes contract+stop-after=%culprit@1")
            .contains("refused withheld")
    );
}

#[test]
fn a_cut_after_an_instruction_that_only_the_tier_lowers_still_compiles() {
    let folder = Folder::with(include_str!("../../../../tests/backend/limbs.clif"));
    let first = include_str!("../../../../tests/backend/limbs.clif").split("function ").nth(1).unwrap();
    for step in 0..6 {
        folder.succeeds(&format!("run FILE --passes verify+stop-after={}@{step}", first.split('(').next().unwrap()));
    }
}

#[test]
fn bisect_refuses_a_command_that_cannot_tell() {
    let folder = Folder::with(ROUNDING);
    assert!(folder.fails(&bisect("on", "false")).contains("fails even with Outrigger off"));
    assert!(folder.fails(&bisect("on", "true")).contains("succeeds with `on` too"));
    assert!(folder.fails(&bisect("on", "./missing")).contains("cannot run ./missing"));
}

#[test]
fn prove_counts_unknown_apart_from_proved() {
    let folder = Folder::with(PRODUCT);
    assert_eq!(
        folder.succeeds("prove FILE"),
        "%product: chains (split-chain): proved\n%power: unchanged\n1 proved, 0 refuted, 0 unknown\n"
    );
    assert!(folder.fails("prove FILE --z3 ./missing").contains("install z3"));
    let floats = Folder::with(ROUNDING).outrigger("prove FILE --target aarch64 --passes contract");
    assert_eq!(floats.status.code(), Some(3));
    assert!(String::from_utf8(floats.stdout).unwrap().ends_with("0 proved, 0 refuted, 3 unknown\n"));
}
