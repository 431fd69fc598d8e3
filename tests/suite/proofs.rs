//! Proves the file tests' rewrites with z3, and tests the prover itself against the machine.

use std::collections::BTreeSet;

use anyhow::Result;
use cranelift_codegen::data_value::DataValue;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, Machine, Outcome};
use outrigger_prove::{Solver, Verdict};
use outrigger_testkit::generate::{Input, edgy_value};
use outrigger_testkit::machine_code::{isa_with, reference_isa};
use outrigger_testkit::oracle::Oracle;

use crate::file_tests::files;
use crate::function;

/// Nothing may be refuted, and each of `rewrites` must be proved at least once.
fn prove_folders(passes: &[&str], rewrites: &str) -> Result<()> {
    let (mut proved, mut count, mut unknown) = (BTreeSet::new(), 0, 0);
    for (pass, machine) in passes.iter().flat_map(|pass| Machine::both().map(|machine| (pass, machine))) {
        for path in files(pass) {
            let file = ClifFile::read(&path)?;
            let level = format!("opt_level={}", file.isa(&machine)?.flags().opt_level());
            let isa =
                machine.isa_like(&*reference_isa(&machine), isa_with(&machine, &[&level], &[]).flags().clone())?;
            let outrigger = Outrigger::new(isa, format!("{pass}+backend+cpu=generic").parse()?)?;
            for function in &file.functions {
                for step in (Solver { effort: 2, ..Solver::default() }).prove_passes(&outrigger, &function.func)? {
                    let place = format!("{}:{} on {machine}: {}", file.name, function.line, step.verdict);
                    match step.verdict {
                        Verdict::Proved => _ = (count += 1, proved.extend(step.rewrites)),
                        Verdict::Unknown(_) => _ = (unknown += 1, println!("{place}")),
                        Verdict::Refuted(_) => panic!("{place}"),
                    }
                }
            }
        }
    }
    println!("{passes:?}: {count} proved, {unknown} unknown");
    rewrites.split(' ').for_each(|rewrite| assert!(proved.contains(rewrite), "{rewrite} was never proved"));
    Ok(())
}

#[test]
fn chains_and_pairs() -> Result<()> {
    prove_folders(&["chains", "pairs"], "split-chain reorder-chain fold-pair pair-of-params pair-in-chain")
}

#[test]
fn shuffles() -> Result<()> {
    prove_folders(
        &["shuffles"],
        "fold-shuffles remove-shuffle extract-from-source shuffle-through-operation sink-shuffle share-mask",
    )
}

#[test]
fn reductions() -> Result<()> {
    prove_folders(&["reductions"], "regroup-sum sink-reduction join-steps")
}

#[test]
fn wide_arithmetic() -> Result<()> {
    prove_folders(&["wide"], "wide-product join-halves wide-sum wide-shift")
}

#[test]
fn the_other_passes() -> Result<()> {
    let passes = ["order", "halves", "counters", "memory", "idioms", "loops", "slots"];
    prove_folders(
        &passes,
        "reorder-block reuse-wide use-next-count merge-loads merge-pieces absolute split-accumulator promote-slot",
    )
}

fn verdict(signature: &str, before: &str, after: &str) -> Result<Verdict> {
    let [before, after] =
        [before, after].map(|body| function(&format!("function %f{signature} {{\n{}\n}}", body.replace("; ", "\n"))));
    Solver::default().prove(&before, &after)
}

#[test]
fn a_wrong_rewrite_is_refuted_with_its_input() -> Result<()> {
    let body = |limit| format!("block0(v0: i32):; v1 = iconst.i32 {limit}; v2 = icmp ult v0, v1; return v2");
    assert_eq!(verdict("(i32) -> i8", &body(0x1234), &body(0x1235))?, Verdict::Refuted("v0 = 0x00001234".into()));

    let stores = |first, second| format!("block0(v0: i64, v1: i64):; store {first}; store {second}; return");
    let swapped = verdict("(i64, i64)", &stores("v0, v1", "v1, v0"), &stores("v1, v0", "v0, v1"))?;
    assert!(matches!(swapped, Verdict::Refuted(_)), "{swapped}");

    let checks = |code| format!("block0(v0: i64):; trapz v0, user{code}; return");
    assert!(matches!(verdict("(i64)", &checks(1), &checks(2))?, Verdict::Refuted(_)));
    Ok(())
}

#[test]
fn a_late_difference_is_unknown_and_no_proof() -> Result<()> {
    let counts = |odd_one_out| {
        format!(
            "block0(v0: i32):; v1 = iconst.i32 0; jump block1(v1); block1(v2: i32):; v3 = iconst.i32 1; v4 = iadd v2, v3; \
            v5 = icmp ult v4, v0; brif v5, block1(v4), block2; block2:; v6 = iconst.i32 {odd_one_out}; v7 = icmp eq v4, v6; return v7"
        )
    };
    assert_eq!(verdict("(i32) -> i8", &counts(1000), &counts(1000))?, Verdict::Proved);
    assert!(matches!(verdict("(i32) -> i8", &counts(1000), &counts(1001))?, Verdict::Unknown(_)));
    assert!(matches!(verdict("(i32) -> i8", &counts(3), &counts(1001))?, Verdict::Refuted(_)));
    Ok(())
}

#[test]
fn a_dropped_carry_is_not_proved() -> Result<()> {
    let high = |kind| format!("block0(v0: i64, v1: i64):; v2 = {kind}mulhi v0, v1; return v2");
    assert_ne!(verdict("(i64, i64) -> i64", &high('u'), &high('s'))?, Verdict::Proved);
    let halves = "block0(v0: i64, v1: i64):; v3 = iconst.i32 32; v4 = ushr v0, v3; v5 = ushr v1, v3; v2 = imul v4, v5; return v2";
    assert_ne!(verdict("(i64, i64) -> i64", &high('u'), halves)?, Verdict::Proved);
    Ok(())
}

/// Each operation, on constants, is proved to give what the machine gives.
#[test]
fn the_model_agrees_with_the_machine() -> Result<()> {
    let scalars = "iadd|isub|imul|umulhi|smulhi|band|bor|bxor|ishl|ushr|sshr|rotl|rotr|umin|smax|icmp slt|icmp uge|icmp sgt|icmp ule";
    let vectors = "iadd|imul|uadd_sat|sadd_sat|usub_sat|ssub_sat|avg_round|smin|umax|icmp sle|icmp ne|iadd_pairwise|snarrow|unarrow";
    let binary = |ty, names: &'static str| names.split('|').map(move |name| (ty, format!("{name} v0, v1")));
    let others = [
        ("i16x8", "iabs v0|ineg v0|swiden_low v0|uwiden_high v0|swiden_high v0|extractlane v0, 5|bitselect v0, v1, v1"),
        ("i8x16", "swizzle v0, v1|shuffle v0, v1, [0 31 2 17 4 5 20 7 8 9 1 11 12 13 14 16]"),
        (
            "i32",
            "bswap v0|sextend.i64 v0|ireduce.i8 v0|splat.i32x4 v0|scalar_to_vector.i32x4 v0|select v0, v1, v0|bmask.i64 v0",
        ),
    ];
    let others = others.into_iter().flat_map(|(ty, texts)| texts.split('|').map(move |text| (ty, text.to_string())));
    let machine: Machine = "aarch64".parse()?;
    let (mut oracle, mut random) = (Oracle::start(machine.clone())?, fastrand::Rng::with_seed(1));
    let constant = |name: &str, ty: cranelift_codegen::ir::Type, value: &DataValue| {
        let mut bytes = [0; 16];
        value.write_to_slice_le(&mut bytes);
        format!(
            "{name} = {}const.{ty} {:#02$x}",
            if ty.is_vector() { 'v' } else { 'i' },
            u128::from_le_bytes(bytes),
            2 + 2 * ty.bytes() as usize
        )
    };
    for (ty, text) in binary("i32", scalars).chain(binary("i16x8", vectors)).chain(others) {
        let body = format!("block0(v0: {ty}, v1: {ty}):\nv2 = {text}\nreturn v2");
        let mut func = function(&format!("function %f({ty}, {ty}) system_v {{\n{body}\n}}"));
        let [from, to] = [0, 2].map(|number| func.dfg.value_type(cranelift_codegen::ir::Value::from_u32(number)));
        func.signature.returns.push(cranelift_codegen::ir::AbiParam::new(to));
        for _ in 0..3 {
            let arguments = [(); 2].map(|()| edgy_value(&mut random, from));
            let input = Input::new(arguments.to_vec(), 0);
            let (ran, _) = oracle.run(&reference_isa(&machine), &"off".parse()?, &[func.clone()], &[input])?;
            let Outcome::Returned(results) = &ran[0].outcome else { panic!("`{text}` trapped") };
            let computed = format!(
                "block0:; {}; {}; v2 = {text}; return v2",
                constant("v0", from, &arguments[0]),
                constant("v1", from, &arguments[1])
            );
            let known = format!("block0:; {}; return v2", constant("v2", to, &results[0]));
            assert_eq!(
                verdict(&format!("() -> {to}"), &computed, &known)?,
                Verdict::Proved,
                "{computed} against {known}"
            );
        }
    }
    Ok(())
}
