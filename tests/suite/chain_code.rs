//! The machine code of long chains: its length, its spills and its estimated speed.

use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use outrigger_exec::Machine;
use outrigger_testkit::generate::{Case, Input};
use outrigger_testkit::llvm::estimate;
use outrigger_testkit::machine_code::{Listing, reference_isa};
use outrigger_testkit::oracle::Oracle;

use crate::function;

#[derive(Clone, Copy, Debug)]
enum Term {
    Loaded,
    Product,
    AbsoluteDifference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Nesting {
    /// Each term is loaded and then taken, as the second operand or as the first.
    Left,
    LeftCommuted,
    /// Every term is loaded first, and the last is taken first.
    Right,
}

/// `v0 op term op term...`, with loads from `v1` that can trap, as in wasm.
fn chain(ty: &str, operation: &str, terms: usize, term: Term, nesting: Nesting) -> Function {
    let mut text = format!("function %chain({ty}, i64) -> {ty} system_v {{\nblock0(v0: {ty}, v1: i64):\n");
    let (mut links, mut sum) = (String::new(), 0);
    for index in 0..terms {
        let (v, offset) = (10 * (index + 1), 16 * index);
        let (a, b) =
            (format!("v{} = load.{ty} v1+{offset}", v + 1), format!("v{} = load.{ty} v1+{}", v + 2, 1024 + offset));
        let both = format!("v{}, v{}", v + 1, v + 2);
        match term {
            Term::Loaded => writeln!(text, "v{v} = load.{ty} v1+{offset}"),
            Term::Product => writeln!(text, "{a}\n{b}\nv{v} = imul {both}"),
            Term::AbsoluteDifference => {
                writeln!(text, "{a}\n{b}\nv{0} = umax {both}\nv{1} = umin {both}\nv{v} = isub v{0}, v{1}", v + 3, v + 4)
            }
        }
        .unwrap();
        let taken = if nesting == Nesting::Right { 10 * (terms - index) } else { v };
        let [left, right] = if nesting == Nesting::Left { [sum, taken] } else { [taken, sum] };
        sum = v + 5;
        writeln!(
            if nesting == Nesting::Right { &mut links } else { &mut text },
            "v{sum} = {operation} v{left}, v{right}"
        )
        .unwrap();
    }
    function(&format!("{text}{links}return v{sum}\n}}"))
}

/// `v0 op` 32 terms that are all in registers.
fn register_chain(ty: &str, operation: &str) -> Function {
    let params = (0..5).map(|index| format!("v{index}: {ty}")).collect::<Vec<_>>().join(", ");
    let links: String = (0..32)
        .map(|index| {
            format!("v{} = {operation} v{}, v{}\n", 10 + index, if index == 0 { 0 } else { 9 + index }, 1 + index % 4)
        })
        .collect();
    function(&format!(
        "function %chain({}) -> {ty} system_v {{\nblock0({params}):\n{links}return v41\n}}",
        [ty; 5].join(", ")
    ))
}

#[test]
fn chains_of_forty_loaded_terms_spill_nothing() -> Result<()> {
    let kinds = [
        ("i64", "iadd", Term::Loaded),
        ("i32", "bxor", Term::Loaded),
        ("i64", "imul", Term::Loaded),
        ("i64", "iadd", Term::Product),
        ("i32x4", "iadd", Term::Loaded),
        ("i32x4", "imul", Term::Loaded),
        ("i16x8", "smax", Term::Loaded),
        ("i32x4", "iadd", Term::Product),
        ("i8x16", "iadd", Term::AbsoluteDifference),
    ];
    let mut spilled_without = 0;
    for machine in Machine::both() {
        for (ty, operation, term) in kinds {
            for nesting in [Nesting::Left, Nesting::LeftCommuted, Nesting::Right] {
                let func = chain(ty, operation, 40, term, nesting);
                let [off, on] = ["off", "on"].map(|spec| Listing::of(&func, &reference_isa(&machine), spec));
                let on = on?;
                spilled_without += usize::from(off?.spills() > 0);
                assert_eq!(on.spills(), 0, "{ty} {operation} {term:?} {nesting:?} on {machine}:\n{on}");
            }
        }
    }
    assert!(spilled_without >= 36, "Cranelift alone spilled only {spilled_without} of these");
    Ok(())
}

#[test]
fn loads_fold_into_the_chain_on_x86_64() -> Result<()> {
    let isa = reference_isa(&"x86_64".parse()?);
    for nesting in [Nesting::Left, Nesting::LeftCommuted] {
        let sum = Listing::of(&chain("i64", "iadd", 16, Term::Loaded, nesting), &isa, "on")?;
        assert!(sum.0.len() <= 20, "{sum}");
        let products = Listing::of(&chain("i32x4", "iadd", 16, Term::Product, nesting), &isa, "on")?;
        assert!(products.0.len() <= 48, "{products}");
    }
    Ok(())
}

#[test]
fn scalar_multiply_adds_stay_fused_on_aarch64() -> Result<()> {
    let listing = Listing::of(
        &chain("i64", "iadd", 16, Term::Product, Nesting::Left),
        &reference_isa(&"aarch64".parse()?),
        "on",
    )?;
    // Only an accumulator's first term is a plain product.
    assert_eq!(listing.count("madd") + listing.count("mul"), 16, "{listing}");
    assert_eq!(listing.count("mul"), listing.count("add"), "{listing}");
    assert!(listing.count("madd") >= 12, "{listing}");
    Ok(())
}

#[test]
fn llvm_mca_expects_latency_bound_chains_to_run_twice_as_fast() -> Result<()> {
    for (machine, cpu) in Machine::both().iter().zip(["skylake", "neoverse-v2"]) {
        for (ty, operation) in [("i32x4", "iadd"), ("i32x4", "imul"), ("i64", "imul")] {
            let mut functions = vec![register_chain(ty, operation)];
            // With loaded terms Skylake's vector sum is bound by its two load ports, at exactly half the serial time.
            functions.extend(
                (operation == "imul" || !machine.is_x64())
                    .then(|| chain(ty, operation, 32, Term::Loaded, Nesting::Left)),
            );
            for func in functions {
                let listings =
                    ["off", "on+cpu=generic"].map(|spec| Listing::of(&func, &reference_isa(machine), spec).unwrap());
                let [off, on] = estimate(machine, cpu, 1, &listings)?[..] else { unreachable!() };
                assert!(off.latency >= 2.0 * on.latency, "{ty} {operation} on {cpu}: {off:?} {on:?}\n{}", listings[1]);
            }
        }
    }
    Ok(())
}

/// LLVM's own join loop drops accumulators at widths past three.
#[test]
fn every_width_and_depth_gives_the_same_sum() -> Result<()> {
    for machine in Machine::both() {
        let mut oracle = Oracle::start(machine.clone())?;
        let inputs = vec![Input::new(vec![DataValue::V128([3; 16]), DataValue::I64(oracle.memory() as i64)], 1)];
        let widths = (0..=17).chain([u32::MAX]).map(|width| format!("max-width={width}"));
        for option in widths.chain([0, 1, 2, 9, u32::MAX].map(|depth| format!("min-depth={depth}"))) {
            for (terms, stress) in [(2, ""), (7, "+stress"), (16, "+stress"), (33, "")] {
                let functions = vec![chain("i32x4", "imul", terms, Term::Loaded, Nesting::Left)];
                let spec = format!("{option}{stress}+verify").parse()?;
                oracle.check(&Case {
                    isa: reference_isa(&machine),
                    spec,
                    functions,
                    inputs: inputs.clone(),
                    seed: 0,
                })?;
            }
        }
        assert!(oracle.rules["split-chain"] > 40 && oracle.rules["short-chain"] > 0, "{:?}", oracle.rules);
    }
    Ok(())
}

#[test]
fn max_width_bounds_the_parallelism() -> Result<()> {
    let machine: Machine = "aarch64".parse()?;
    let func = register_chain("i32x4", "imul");
    let listings =
        [1, 2, 4].map(|width| Listing::of(&func, &reference_isa(&machine), &format!("max-width={width}")).unwrap());
    let latencies: Vec<f64> =
        estimate(&machine, "neoverse-v2", 1, &listings)?.iter().map(|estimate| estimate.latency).collect();
    // Each multiply takes four cycles, so `width` accumulators need at least 32 * 4 / width.
    for (latency, least) in latencies.iter().zip([128.0, 64.0, 32.0]) {
        assert!((least..least * 1.5 + 8.0).contains(latency), "{latencies:?}");
    }
    Ok(())
}
