//! What a profile changes, and what becomes of one that is stale or damaged.

use std::path::Path;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use outrigger::profile::{self, Counts, Site};
use outrigger::{BranchCounts, ModuleInfo, Outrigger};
use outrigger_exec::{ClifFile, Machine};
use outrigger_testkit::generate::{Case, Input};
use outrigger_testkit::machine_code::{isa_with, reference_isa};
use outrigger_testkit::oracle::Oracle;
use outrigger_wasm::{Binary, Translator};

use crate::modules::rules;
use crate::{can_check_backend, function};

/// As the first release with profiles wrote it. It must never be written again.
const VERSION_1: &[u8] = include_bytes!("../profiles/version-1.wasm");

const GUIDED: [&str; 4] = ["direct-call", "inline-call", "branch-to-select", "dominant-case"];

/// The profile is the module's last section.
fn section_start() -> usize {
    VERSION_1.windows(profile::SECTION.len()).rposition(|name| name == profile::SECTION.as_bytes()).unwrap()
        + profile::SECTION.len()
}

fn guided(module: &[u8], spec: &str) -> Result<usize> {
    let rules = rules(module, spec, Default::default())?;
    Ok(GUIDED.iter().filter(|rule| rules.contains(rule)).count())
}

#[test]
fn version_1_is_read_whole() {
    let functions = profile::read(&VERSION_1[section_start()..]).unwrap();
    let mut calls = Vec::from_iter(functions.values().map(|counts| counts.calls));
    calls.sort_unstable();
    assert_eq!(calls, [0, 1, 390, 99_610]);
    let sites = Vec::from_iter(functions.values().flat_map(|counts| &counts.sites).map(|site| &site.1));
    assert!(
        sites.contains(&&Site::Branch([99_999, 1])) && sites.contains(&&Site::Table(vec![(1, 1562), (2, 98_438)])),
        "{sites:?}"
    );
    assert!(sites.iter().any(|site| matches!(site, Site::Targets(100_000, slots) if slots[0].0 == 0)), "{sites:?}");
    assert_eq!(outrigger_wasm::profile::encode(&functions), &VERSION_1[section_start()..]);
}

#[test]
fn a_profile_guides_the_passes_unless_the_spec_leaves_it_out() -> Result<()> {
    assert_eq!([guided(VERSION_1, "on")?, guided(VERSION_1, "no-profile")?], [GUIDED.len(), 0]);
    Ok(())
}

#[test]
fn a_function_that_has_changed_is_reported_and_compiled_as_without_a_profile() -> Result<()> {
    let mut changed = VERSION_1.to_vec();
    // `i32.const 12345`
    changed[VERSION_1.windows(4).position(|bytes| bytes == [0x41, 0xb9, 0xe0, 0]).unwrap() + 1] += 1;
    assert!(rules(&changed, "on", Default::default())?.contains(&"stale-profile"));
    assert_eq!(guided(&changed, "on")?, 0);
    Ok(())
}

#[test]
fn an_unknown_version_is_ignored_and_no_damage_breaks_compiling() -> Result<()> {
    let mut later = VERSION_1.to_vec();
    later[section_start()] = 2;
    assert!(profile::read(&later[section_start()..]).unwrap_err().contains("version 2"));
    assert_eq!(guided(&later, "on")?, 0);
    for (position, byte) in (section_start()..VERSION_1.len()).zip([0, 0x7f, 0xff].repeat(99)) {
        let mut damaged = VERSION_1.to_vec();
        damaged[position] = byte;
        assert!(!rules(&damaged, "on", Default::default())?.contains(&"broken-pass"));
    }
    Ok(())
}

/// `module`, which has no end yet, with one more custom section.
fn with_section(module: &str, name: &str, bytes: &[u8]) -> String {
    format!(
        "{module} (@custom \"{name}\" \"{}\"))",
        String::from_iter(bytes.iter().map(|byte| format!("\\{byte:02x}")))
    )
}

#[test]
fn a_function_that_never_ran_skips_the_passes() -> Result<()> {
    let module = "(module (memory 1) (func (param i32) (result i32)
        (i32.or (i32.load8_u (local.get 0)) (i32.shl (i32.load8_u offset=1 (local.get 0)) (i32.const 8))))";
    let binary = Binary::parse(Path::new("f.wat"), format!("{module})").as_bytes())?.bytes;
    let body = ModuleInfo::from_wasm(&binary, 0, Default::default()).body_range(&Default::default()).unwrap();
    for calls in [0, 1] {
        let functions = [(profile::hash(&binary[body.clone()]), Counts { calls, work: 8 * calls, sites: Vec::new() })];
        let text = with_section(module, profile::SECTION, &outrigger_wasm::profile::encode(&functions.into()));
        assert_eq!(rules(text.as_bytes(), "on", Default::default())?.contains(&"merge-loads"), calls > 0);
    }
    Ok(())
}

#[test]
fn another_toolchains_call_targets_and_frequencies_are_followed() -> Result<()> {
    let callee = format!("(func (param i32) (result i32) (local.get 0) {})", "i32.load ".repeat(20)).repeat(3);
    // Each section has one function with one hint, which is for the call at this offset.
    for (call, name, hint, rule) in [
        (
            "(call_indirect (param i32) (result i32) (local.get 0) (local.get 0))",
            "call_targets",
            &[5, 2, 2, 90][..],
            "direct-call",
        ),
        ("(call 1 (local.get 0))", "instr_freq", &[3, 1, 32 + 10], "inline-call"),
    ] {
        let module =
            format!("(module (memory 1) (table funcref (elem 1 2 3)) (func (param i32) (result i32) {call}) {callee}");
        let text = with_section(&module, &format!("metadata.code.{name}"), &[&[1, 0, 1], hint].concat());
        for (spec, is_followed) in [("on", true), ("no-profile", false)] {
            assert_eq!(
                rules(text.as_bytes(), spec, Default::default())?.contains(&rule),
                is_followed,
                "{name}, {spec}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_branch_hint_is_written_and_changes_the_layout() -> Result<()> {
    let hints = b"metadata.code.branch_hint\x01\x00\x01";
    let start = VERSION_1.windows(hints.len()).position(|bytes| bytes == hints).unwrap() + hints.len();
    assert_eq!(VERSION_1[start + 1..][..2], [1, 1], "the loop's branch is likely");
    let code = |hint: u8, spec: &str| -> Result<Vec<u8>> {
        let text = format!(
            "(module (memory 1) (func (param i32) (local.get 0) (@metadata.code.branch_hint \"\\0{hint}\")
                if (i32.store (i32.const 0) (local.get 0)) else (i32.store8 (local.get 0) (i32.const 1)) end))"
        );
        let binary = Binary::parse(Path::new("f.wat"), text.as_bytes())?;
        let isa = Machine::both()[0].isa(outrigger_wasm::flags(true, Default::default())?)?;
        let (translator, outrigger) =
            (Translator::new(&binary, &*isa, Default::default())?, Outrigger::new(isa, spec.parse()?)?);
        let mut ctx = Context::for_function(translator.translate(0)?);
        translator.prepare(0, &outrigger, &mut ctx)?;
        Ok(outrigger.compile(&mut ctx)?.code_buffer().into())
    };
    if can_check_backend() {
        assert!(code(0, "on")? != code(1, "on")? && code(0, "no-profile")? == code(1, "no-profile")?);
    }
    Ok(())
}

#[test]
fn a_loop_that_was_counted_as_short_is_not_vectorised() -> Result<()> {
    let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("vectorise/loops.clif"))?;
    for (machine, turns) in Machine::both().iter().flat_map(|machine| [(machine, 3), (machine, 300)]) {
        let (mut func, mut counts) = (file.functions[0].func.clone(), BranchCounts::new(100));
        counts.set(
            func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).nth(1).unwrap(),
            [100 * turns, 100],
        );
        counts.attach(&mut func);
        let report = Outrigger::new(reference_isa(machine), "vectorise+profile".parse()?)?
            .optimize_with_report(&mut Context::for_function(func))?;
        let expected = if turns == 3 { "short-loop" } else { "vectorise-loop" };
        assert!(report.remarks().iter().any(|remark| remark.rule() == expected), "{report}");
    }
    Ok(())
}

#[test]
fn a_jits_counts_choose_between_a_branch_and_a_select_and_put_a_case_before_its_table() -> Result<()> {
    let func = function(
        "function %f(i32, i32) -> i32 {
        block0(v0: i32, v1: i32):\nbrif v1, block1, block2(v1)\nblock1:\nv2 = iadd v0, v1\njump block2(v2)
        block2(v3: i32):\nbr_table v0, block3(v3), [block3(v0), block4(v1), block5(v0), block4(v3), block5(v3), block3(v1)]
        block3(v4: i32):\nreturn v4\nblock4(v5: i32):\nv6 = ineg v5\nreturn v6\nblock5(v7: i32):\nv8 = bnot v7\nreturn v8\n}",
    );
    let branches = Vec::from_iter(func.layout.blocks().filter_map(|block| func.layout.last_inst(block)));
    for (machine, is_guided) in
        Machine::both().into_iter().flat_map(|machine| [(machine.clone(), true), (machine, false)])
    {
        let (mut func, mut counts) = (func.clone(), BranchCounts::new(1000));
        counts.set(branches[0], if is_guided { [450, 550] } else { [10, 990] });
        counts.set(branches[2], if is_guided { [5, 5, 970, 5, 5, 5, 5] } else { [140; 7] });
        counts.attach(&mut func);
        let inputs =
            (0..16).map(|case| Input::new(vec![DataValue::I32(case / 2), DataValue::I32(case % 2 * 9)], 0)).collect();
        let (isa, mut oracle) = (isa_with(&machine, &["opt_level=speed"], &[]), Oracle::start(machine)?);
        oracle.check(&Case { isa, spec: "on+verify".parse()?, functions: vec![func], inputs, seed: 0 })?;
        assert_eq!(["branch-to-select", "dominant-case"].map(|rule| oracle.rules.contains_key(rule)), [is_guided; 2]);
    }
    Ok(())
}

#[test]
fn a_false_profile_cannot_make_empty_blocks_free_to_inline() -> Result<()> {
    const CALLS: u32 = 4000;
    let (callee, caller) =
        ([&[0][..], &[0x02, 0x40, 0x0b].repeat(1000), &[0x0b]], [&[0][..], &[0x10, 0].repeat(CALLS as usize), &[0x0b]]);
    let counts = |sites| Counts { calls: 100, work: 1, sites };
    let sites = Vec::from_iter((0..CALLS).map(|call| (1 + 2 * call, Site::Runs(100))));
    let functions =
        [(profile::hash(&callee.concat()), counts(Vec::new())), (profile::hash(&caller.concat()), counts(sites))];
    let text = format!("(module (func {}) (func {})", "block end ".repeat(1000), "call 0 ".repeat(CALLS as usize));
    let module = with_section(&text, profile::SECTION, &outrigger_wasm::profile::encode(&functions.into()));

    let (binary, isa) = (Binary::parse(Path::new("f.wat"), module.as_bytes())?, reference_isa(&Machine::host()));
    let translator = Translator::new(&binary, &*isa, Default::default())?;
    let mut ctx = Context::for_function(translator.translate(1)?);
    translator.prepare(1, &Outrigger::new(isa, "on".parse()?)?, &mut ctx)?;
    assert!((2000..20_000).contains(&ctx.func.dfg.num_blocks()), "{}", ctx.func.dfg.num_blocks());
    Ok(())
}
