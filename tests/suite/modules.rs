//! The rewrites that need the module round a function. `tests/wasmtime/` and the wasm generators execute them.

use std::path::Path;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Opcode;
use outrigger::{ModuleInfo, Outrigger};
use outrigger_exec::{Machine, Outcome};
use outrigger_testkit::generate::Input;
use outrigger_testkit::machine_code::isa_with;
use outrigger_testkit::oracle::Oracle;
use outrigger_wasm::{Binary, Metering, Translator};

use crate::function;

/// The rules of a module's first function, that both targets have.
pub(crate) fn rules(module: &[u8], spec: &str, metering: Metering) -> Result<Vec<&'static str>> {
    let (binary, mut found) = (Binary::parse(Path::new("f.wat"), module)?, Vec::new());
    for machine in Machine::both() {
        let isa = machine.isa(outrigger_wasm::flags(true, metering)?)?;
        let (translator, outrigger) =
            (Translator::new(&binary, &*isa, metering)?, Outrigger::new(isa, format!("{spec}+verify").parse()?)?);
        let mut ctx = Context::for_function(translator.translate(0)?);
        translator.prepare(0, &outrigger, &mut ctx)?;
        found.push(Vec::from_iter(
            outrigger.compile_with_report(&mut ctx)?.remarks().iter().map(|remark| remark.rule()),
        ));
    }
    Ok(found[0].iter().copied().filter(|rule| found[1].contains(rule)).collect())
}

fn has(rule: &str, module: &str, spec: &str) -> bool {
    rules(module.as_bytes(), spec, Metering::default()).unwrap().contains(&rule)
}

#[test]
fn regalloc2_is_not_given_inlined_bodies_in_a_large_caller() {
    let long = "i32.load ".repeat(600);
    let module = format!(
        "(module (memory 1) (func (param i32) (result i32) (call 1 (local.get 0)) {long})
            (func (param i32) (result i32) (i32.load (local.get 0))))"
    );
    assert!(!has("inline-call", &module, "no-regalloc"));
    assert_eq!(has("inline-call", &module, "on"), crate::has_backend());
}

#[test]
fn steps_join_across_the_turns_of_a_loop_as_clang_writes_it() {
    let module = "(module (memory 1) (func (param i32 i32) (result i32) (local v128)
        (loop
            (local.set 2 (i32x4.add (local.get 2)
                (i32x4.extend_low_i16x8_u (i16x8.extend_low_i8x16_u (v128.load32_zero (local.get 0))))))
            (local.set 0 (i32.add (local.get 0) (i32.const 4)))
            (br_if 0 (local.tee 1 (i32.add (local.get 1) (i32.const -4)))))
        (i32.add (i32.add (i32x4.extract_lane 0 (local.get 2)) (i32x4.extract_lane 1 (local.get 2)))
            (i32.add (i32x4.extract_lane 2 (local.get 2)) (i32x4.extract_lane 3 (local.get 2))))))";
    assert!(has("unroll-steps", module, "on+linear-memory") && has("join-steps", module, "on+linear-memory"));
    assert!(!has("unroll-steps", module, "no-reductions"));
}

/// Whether a function that calls `$callee` in these ways has it inlined. Its body is `start` and then so many loads.
fn is_inlined(calls: &str, start: &str, loads: usize, spec: &str) -> bool {
    let module = format!(
        "(module (import \"a\" \"b\" (func $import)) (memory 1) (tag $tag) (func (param i32) (result i32) {calls})
            (func $callee (param i32) (result i32) {start} (local.get 0) {}))",
        "i32.load ".repeat(loads)
    );
    has("inline-call", &module, spec)
}

const ONCE: &str = "(call $callee (local.get 0))";
const TWICE: &str = "(call $callee (call $callee (local.get 0)))";

#[test]
fn without_a_profile_a_callee_is_inlined_by_its_size_its_callers_and_its_arguments() {
    assert!(is_inlined(TWICE, "", 1, "on") && !is_inlined(TWICE, "", 1, "no-inline"));
    assert!(is_inlined(TWICE, "(call $import)", 1, "on"));
    assert!(!is_inlined(TWICE, "", 8, "on") && is_inlined("(call $callee (call $callee (i32.const 8)))", "", 8, "on"));
    assert!(is_inlined(ONCE, "", 16, "on") && !is_inlined(ONCE, "", 40, "on"));
    let in_loop = |calls| format!("(loop (br_if 0 (local.tee 0 {calls}))) (local.get 0)");
    assert!(is_inlined(&in_loop(ONCE), "", 40, "on") && !is_inlined(&in_loop(TWICE), "", 40, "on"));
}

#[test]
fn a_callee_that_cannot_return_keeps_its_frame() {
    assert!(!is_inlined(ONCE, "unreachable", 1, "on") && !is_inlined(ONCE, "(throw $tag)", 1, "on"));
}

#[test]
fn a_fast_path_is_inlined_unless_an_effect_comes_before_its_way_out() {
    let cold = format!("(if (local.get 0) (then {} (throw $tag)))", "(call $import) ".repeat(30));
    assert!(is_inlined(TWICE, &cold, 1, "on"));
    assert!(is_inlined(&format!("(block (try_table (catch_all 0) (return {TWICE}))) (i32.const 0)"), &cold, 1, "on"));
    assert!(!is_inlined(TWICE, &format!("(i32.store (local.get 0) (i32.const 1)) {cold}"), 1, "on"));
}

#[test]
fn a_recursive_function_is_inlined_only_into_itself_and_only_once() -> Result<()> {
    let recursion = "(if (local.get 0) (then (return (call $callee (i32.load (local.get 0))))))";
    assert!(!is_inlined(ONCE, recursion, 1, "on"));
    let module = format!("(module (memory 1) (func $callee (param i32) (result i32) {recursion} (i32.const 1)))");
    let rules = rules(module.as_bytes(), "on", Metering::default())?;
    assert_eq!(rules.iter().filter(|&&rule| rule == "inline-call").count(), 1);
    Ok(())
}

#[test]
fn a_call_keeps_its_handlers_only_if_something_below_it_can_throw() -> Result<()> {
    let module = |body: &str| {
        format!(
            "(module (import \"a\" \"b\" (func $import)) (tag $tag) (table (export \"table\") 1 funcref)
            (func (block (try_table (catch_all 0) (call $middle))))
            (func $middle (call $leaf)) (func $leaf {body}))"
        )
    };
    assert!(has("plain-call", &module("(call $middle)"), "on") && !has("plain-call", &module(""), "no-calls"));
    for body in ["(throw $tag)", "(throw_ref (ref.null exn))", "(call $import)", "(call_indirect (i32.const 0))"] {
        assert!(!has("plain-call", &module(body), "on"), "{body}");
    }
    let under_epochs = rules(module("").as_bytes(), "on", Metering { fuel: false, epochs: true })?;
    assert!(!under_epochs.contains(&"plain-call"));
    Ok(())
}

#[test]
fn a_global_is_known_after_a_call_that_leaves_it_as_it_was() -> Result<()> {
    let framed = |between: &str, freed: u32| {
        format!(
            "(global.set $sp (local.tee $frame (i32.sub (global.get $sp) (i32.const 16)))) {between}
            (global.set $sp (i32.add (local.get $frame) (i32.const {freed})))"
        )
    };
    let module = |body: &str| {
        format!(
            "(module (import \"a\" \"b\" (func $import)) (global $sp (mut i32) (i32.const 0)) (tag $tag)
            (func (param i32) (result i32) (global.set $sp (local.get 0)) (call $callee (local.get 0)) (global.get $sp))
            (func $callee (param i32) (local $frame i32) {body})
            (func $throws (param i32) (local $frame i32) {}))",
            framed("(if (local.get 0) (then (throw $tag)))", 16)
        )
    };
    let is_known = |body: &str| has("known-global", &module(body), "no-inline");
    assert!(is_known("") && is_known(&framed("(if (local.get 0) (then (call $callee (i32.const 0))))", 16)));
    assert!(is_known("(call $throws (local.get 0))"));
    for body in [
        "(call $import)",
        "(block (try_table (catch_all 0) (call $throws (local.get 0))))",
        "(global.set $sp (local.get 0))",
        &framed("", 8),
        &framed("(br_if 0 (local.get 0))", 16),
        &framed("(if (local.get 0) (then (local.set $frame (i32.const 0))))", 16),
    ] {
        assert!(!is_known(body), "{body}");
    }
    let under_fuel = rules(module("").as_bytes(), "no-inline", Metering { fuel: true, epochs: false })?;
    assert!(!under_fuel.contains(&"known-global") && !has("known-global", &module(""), "no-inline+no-calls"));
    Ok(())
}

#[test]
fn a_routine_is_inlined_under_fuel_and_under_epochs_too() -> Result<()> {
    for (fuel, epochs) in [(false, false), (true, false), (false, true), (true, true)] {
        let rules = rules(include_bytes!("../wasmtime/routine.wat"), "on", Metering { fuel, epochs })?;
        assert!(rules.contains(&"inline-product"), "{rules:?}");
    }
    Ok(())
}

#[test]
fn an_indirect_call_is_direct_only_if_nothing_can_change_its_slot() {
    let module = |table: &str, more: &str| {
        format!(
            "(module (table {table} 2 2 funcref) (elem (i32.const 1) $only)
            (func (param i32) (result i32) (call_indirect (param i32) (result i32) (i32.const 7) (local.get 0)))
            (func $only (param i32) (result i32) (local.get 0)) {more})"
        )
    };
    assert!(has("direct-call", &module("", ""), "on") && !has("direct-call", &module("", ""), "no-calls"));
    assert!(!has("direct-call", &module("(export \"table\")", ""), "on"));
    assert!(!has("direct-call", &module("", "(func (table.set (i32.const 1) (ref.null func)))"), "on"));
}

#[test]
fn a_map_is_vectorised_under_fuel_and_under_epochs() -> Result<()> {
    let module = b"(module (memory 1) (func (param i32 i32)
        (loop (i32.store (local.get 0) (i32.mul (i32.load (local.get 0)) (i32.const 3)))
          (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 4))) (local.get 1))))))";
    for (fuel, epochs) in [(false, false), (true, false), (false, true)] {
        let rules = rules(module, "on", Metering { fuel, epochs })?;
        assert!(rules.contains(&"vectorise-loop"), "{rules:?}");
    }
    Ok(())
}

#[test]
fn the_address_of_the_fuel_is_kept_across_no_call() -> Result<()> {
    let module = b"(module (import \"a\" \"b\" (func $import)) (func (call $import) (call $import)))";
    // The deadline of epochs is only loaded.
    for (fuel, epochs) in [(false, false), (true, false), (false, true)] {
        let rules = rules(module, "on", Metering { fuel, epochs })?;
        assert_eq!(rules.contains(&"reload-pointer"), fuel, "{rules:?}");
    }
    Ok(())
}

#[test]
fn a_jit_gets_its_callees_inlined() -> Result<()> {
    let callee = function("function u0:1(i64) -> i64 system_v {\nblock0(v0: i64):\nv1 = imul v0, v0\nreturn v1\n}");
    let caller = "function %f(i64) -> i64 system_v {\nfn0 = colocated u0:1(i64) -> i64 system_v\nblock0(v0: i64):\nv1 = call fn0(v0)\nreturn v1\n}";
    for machine in Machine::both() {
        let (isa, mut ctx) = (isa_with(&machine, &[], &[]), Context::for_function(function(caller)));
        Outrigger::new(isa.clone(), "on".parse()?)?
            .prepare(&mut ctx, &ModuleInfo::default(), |_| Some(callee.clone()))?;
        let func = ctx.func;
        assert!(
            func.layout
                .blocks()
                .flat_map(|block| func.layout.block_insts(block))
                .all(|inst| func.dfg.insts[inst].opcode() != Opcode::Call)
        );
        let behaviours = Oracle::start(machine)?
            .run(&isa, &"on+verify".parse()?, &[func], &[Input::new(vec![DataValue::I64(7)], 0)])?
            .0;
        assert!(matches!(&behaviours[0].outcome, Outcome::Returned(values) if values[..] == [DataValue::I64(49)]));
    }
    Ok(())
}

#[test]
fn a_function_is_cold_only_if_every_path_to_it_ends_in_a_trap() {
    let is_cold = |attribute: &str, body: &str, caller: &str| {
        has("cold-function", &format!("(module (func {attribute} {body}) (func (param i32) {caller}))"), "on")
    };
    let failing = "(if (local.get 0) (then (call 0) unreachable))";
    assert!(is_cold("", "", failing));
    assert!(!is_cold("", "", "(if (local.get 0) (then (call 0)))"));
    assert!(!is_cold("", "", &format!("{failing} (call 0)")));
    // The caller has no other way out.
    assert!(!is_cold("", "", "(call 0) unreachable"));
    assert!(!is_cold("(export \"f\")", "", failing));
    assert!(!is_cold("", "(loop)", failing));
    assert!(!is_cold("", "(call 0)", failing));
}
