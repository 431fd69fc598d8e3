//! Inputs that once gave a wrong result or a wild jump, or never finished compiling.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, Machine, Outcome, Runner};
use outrigger_testkit::bounds;
use outrigger_testkit::fuzz::Fuzzer;
use outrigger_testkit::generate::Input;
use outrigger_testkit::machine_code::{Listing, isa_with, reference_isa};
use outrigger_testkit::oracle::Oracle;
use outrigger_wasm::{Binary, Metering, Translator};

use crate::modules::rules;
use crate::{can_check_backend, function};

#[test]
fn run_lines_hold() -> Result<()> {
    for machine in Machine::both() {
        let mut runner = Runner::start(machine)?;
        for name in ["cancelled-extension.clif", "guarded-length.clif"] {
            let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("faults").join(name))?;
            for spec in ["off", "on+verify", "on+stress+verify"] {
                assert_eq!(runner.run(&file, &spec.parse()?)?, [""; 0], "{spec}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_loop_with_a_cancelled_extension_is_still_vectorised() -> Result<()> {
    let module = include_bytes!("../faults/cancelled-extension-trap.wat");
    assert!(rules(module, "on+stress", Metering::default())?.contains(&"vectorise-loop"));
    Ok(())
}

#[test]
fn threading_that_leaves_a_block_unreachable_ends() -> Result<()> {
    for module in [include_str!("../faults/threaded-loops-hang.wat"), include_str!("../faults/threaded-loops-spin.wat")]
    {
        assert!(
            bounds::watch(&module, || rules(module.as_bytes(), "on", Metering::default()))?.contains(&"thread-jump")
        );
    }
    Ok(())
}

#[test]
fn a_loop_of_guarded_accesses_is_not_unrolled() -> Result<()> {
    let module = include_bytes!("../faults/short-guarded-loop.wat");
    assert!(rules(module, "on+stress", Metering::default())?.contains(&"unroll-loop"));
    assert!(!rules(module, "on+cpu=generic+linear-memory", Metering::default())?.contains(&"unroll-loop"));
    Ok(())
}

/// A table whose entries multiply the index, and whose default adds 99 to it. The last entry has `filler` instructions.
fn table(entries: usize, filler: usize) -> String {
    let targets = Vec::from_iter((1..entries).map(|entry| format!("block{}", entry.min(7))));
    let mut text = format!(
        "function %pick(i32) -> i32 system_v {{\nblock0(v0: i32):\nbr_table v0, block9, [{}, block8]\n",
        targets.join(", ")
    );
    for case in 1..8 {
        _ = writeln!(
            text,
            "block{case}:\nv{case} = iconst.i32 {}\nv1{case} = imul v0, v{case}\nreturn v1{case}",
            10 * case
        );
    }
    text += "block8:\nv99 = popcnt v0\nv100 = clz v0\n";
    for value in 100..100 + filler {
        _ = writeln!(text, "v{} = {} v{value}, v{}", value + 1, ["rotl", "imul", "bxor"][value % 3], value - 1);
    }
    text + &format!("return v{}\nblock9:\nv9 = iconst.i32 99\nv19 = iadd v0, v9\nreturn v19\n}}", 100 + filler)
}

#[test]
fn a_tables_default_is_reached_in_a_huge_function_and_under_any_setting() -> Result<()> {
    let variants: [(usize, usize, &[&str], &[&str]); 6] = [
        (8, 66_000, &[], &[]),
        (70_000, 0, &[], &[]),
        (8, 0, &["machine_code_cfg_info=true"], &[]),
        (8, 0, &["bb_padding_log2_minus_one=2"], &[]),
        (8, 0, &[], &["use_bti"]),
        (8, 0, &[], &["use_bti", "sign_return_address", "sign_return_address_all", "use_csdb"]),
    ];
    let machine: Machine = "aarch64".parse()?;
    let mut oracle = Oracle::start(machine.clone())?;
    for (entries, filler, settings, features) in variants {
        let isa = isa_with(&machine, &[&["opt_level=speed", "enable_verifier=false"], settings].concat(), features);
        let (indices, expected) = ([2, entries as i32, -1], [60, entries as i32 + 99, 98]);
        let inputs = indices.map(|index| Input::new(vec![DataValue::I32(index)], 0));
        let (behaviours, _) = oracle.run(&isa, &"on".parse()?, &[function(&table(entries, filler))], &inputs)?;
        for (behaviour, expected) in behaviours.iter().zip(expected) {
            let is_right =
                matches!(&behaviour.outcome, Outcome::Returned(got) if got[..] == [DataValue::I32(expected)]);
            assert!(is_right, "{entries} {filler} {settings:?} {features:?}: {:?}", behaviour.outcome);
        }
    }
    Ok(())
}

#[test]
fn a_table_is_in_reach_when_few_instructions_make_over_a_mebibyte() -> Result<()> {
    let module = format!(
        "(module (import \"\" \"\" (func $many (result{})))
        (func (param i32) (result i32) (block (block (block (block (block (block (br_table 0 1 2 3 4 5 (local.get 0)))
        {} {} (i32.const 0)))",
        " i64".repeat(1000),
        [3, 5, 7, 11, 13].map(|factor| format!("(return (i32.mul (local.get 0) (i32.const {factor}))))")).concat(),
        "(block (call $many) (br 0))".repeat(150)
    );
    let binary = Binary::parse(Path::new("f.wat"), module.as_bytes())?;
    let isa = "aarch64".parse::<Machine>()?.isa(outrigger_wasm::flags(false, Metering::default())?)?;
    let mut ctx = Context::for_function(Translator::new(&binary, &*isa, Metering::default())?.translate(0)?);
    let report = Outrigger::new(isa, "on".parse()?)?.compile_with_report(&mut ctx)?;
    assert!(report.remarks().iter().all(|remark| remark.rule() != "broken-pass"), "{report}");
    assert!(ctx.compiled_code().unwrap().code_buffer().len() > 1 << 20);
    Ok(())
}

#[test]
fn a_dispatch_that_is_out_of_its_tables_reach_gets_another_table() -> Result<()> {
    let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("backend/tables.clif"))?;
    let machine: Machine = "aarch64".parse()?;
    if can_check_backend() {
        let tables = |spec: &str| -> Result<usize> {
            let mut ctx = Context::for_function(file.functions[0].func.clone());
            ctx.set_disasm(true);
            let listing =
                Outrigger::new(reference_isa(&machine), spec.parse()?)?.compile(&mut ctx)?.vcode.clone().unwrap();
            let labels =
                listing.lines().filter(|line| line.contains("label_address")).filter_map(|line| line.split(',').nth(1));
            Ok(std::collections::BTreeSet::from_iter(labels).len())
        };
        assert_eq!(tables("on")?, 1);
        assert!(tables("on+small-limits")? > 1);
        assert_eq!(Runner::start(machine)?.run(&file, &"on+small-limits+verify".parse()?)?, [""; 0]);
    }
    Ok(())
}

#[test]
fn an_atomic_load_stays_after_a_store_to_its_address() -> Result<()> {
    let func = function(
        "function %f(i64, i64) -> i64 {\nblock0(v0: i64, v1: i64):\nstore v1, v0\nv2 = atomic_load.i64 v0\nreturn v2\n}",
    );
    let listing = Listing::of(&func, &reference_isa(&"x86_64".parse()?), "on")?;
    assert_eq!(listing.0, ["movq %rsi, (%rdi)", "movq (%rdi), %rax"]);
    Ok(())
}

#[test]
fn a_branch_on_overflow_keeps_its_memory_operand() -> Result<()> {
    for (operation, expected) in [
        ("sadd_overflow v1, v2", "addq (%rdi)"),
        ("uadd_overflow v2, v1", "addq (%rdi)"),
        ("ssub_overflow v1, v2", "subq (%rdi)"),
    ] {
        let func = function(&format!(
            "function %f(i64, i64) -> i64 {{\nblock0(v0: i64, v1: i64):\nv2 = load.i64 v0\nv3, v4 = {operation}
            brif v4, block1, block2\nblock1 cold:\nreturn v1\nblock2:\nreturn v3\n}}"
        ));
        let listing = Listing::of(&func, &reference_isa(&"x86_64".parse()?), "on")?;
        if can_check_backend() {
            assert_eq!((listing.count(expected), listing.count("set")), (1, 0), "{listing}");
        }
    }
    Ok(())
}

#[test]
fn the_tracer_goes_by_the_rewrites_of_the_code_that_it_traces() -> Result<()> {
    Fuzzer::default().replay("late-canonical-nans.clif", include_str!("../faults/late-canonical-nans.clif"))
}

#[test]
fn a_field_is_not_read_for_a_loop_that_is_skipped() -> Result<()> {
    let mut fuzzer = Fuzzer::default();
    fuzzer.replay("field-of-a-skipped-loop.clif", include_str!("../faults/field-of-a-skipped-loop.clif"))?;
    assert_eq!(fuzzer.rules().get("carry-field"), Some(&1));
    Ok(())
}
