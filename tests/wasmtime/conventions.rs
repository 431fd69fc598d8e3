//! Private conventions: what they save, and all that a runtime does with their frames.

use std::process::Command;
use std::{env, fs};

use outrigger_exec::Machine;
use outrigger_testkit::fuzz::Target;
use outrigger_testkit::machine_code::{Listing, reference_isa};
use outrigger_testkit::wasm::command_of_calls;

use crate::code::function;
use crate::corpus::NO_COMPONENTS;
use crate::{AARCH64, ON, Wasmtime, X64};

const OFF: &str = "-Ccranelift-outrigger=off";
const PROPOSALS: &str = "-Wgc,function-references,exceptions";

/// Every function keeps its frame.
const NOT_INLINED: &str = "-Ccranelift-outrigger=on+verify+no-inline";

/// `run` calls `$entered` through the table, that calls `$middle`, and that `$leaf`. Each keeps eight arguments and an object
/// across its call. By its mode, the leaf returns, traps, throws, collects, or starts all over again.
const CHAIN: &str = r#"(module $chain
  (import "peer" "next" (func $next (param i32) (result i32)))
  (memory (export "memory") 1) (global $sum (export "sum") (mut i64) (i64.const 0))
  (tag $thrown) (type $box (struct (field i64))) (type $bytes (array (mut i8)))
  (type $wide (func (param i32 i64 i64 i64 i64 i64 i64 i64 i64) (result i64)))
  (table 3 3 funcref) (elem (i32.const 0) $entered $entered $run)
  (func $leaf (type $wide) (local $left i32)
    (block (block (block (block (block (block (br_table 0 1 2 3 4 5 (local.get 0)))
      (return (i64.add (local.get 8) (i64.load (i32.const 0)))))
      (return (i64.load (i32.const 65535))))
      (throw $thrown))
      (local.set $left (i32.const 3000))
      (loop (drop (array.new $bytes (i32.const -1) (i32.const 4000)))
        (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
      (return (local.get 7)))
      (return (call $run (local.get 0) (i32.const 0))))
    (i64.extend_i32_u (call $next (i32.const 0))))
  (func $middle (type $wide) (local $object (ref null $box))
    (local.set $object (struct.new $box (i64.const 100)))
    (i64.add (call $leaf ARGUMENTS) (struct.get $box 0 (local.get $object))) SUM)
  (func $entered (export "entered") (type $wide)
    (block (result i64) (block (try_table (catch $thrown 0) (br 2 (call $middle ARGUMENTS)))) (i64.const 1000)) SUM)
  (func $run (export "run") (param $mode i32) (param $slot i32) (result i64)
    (global.set $sum (i64.add (global.get $sum)
      (call_indirect (type $wide) (local.get $mode) CONSTANTS (local.get $slot))))
    (global.get $sum))
  (func (export "by_reference") (result i64) (call_ref $wide (i32.const 0) CONSTANTS (ref.func $entered)))
  (func (export "next") (param i32) (result i32)
    (i64.store (i32.const 0) (i64.const 5)) (i32.wrap_i64 (call $run (local.get 0) (i32.const 1)))))"#;

const CONSTANTS: &str =
    "(i64.const 1) (i64.const 2) (i64.const 3) (i64.const 4) (i64.const 5) (i64.const 6) (i64.const 7) (i64.const 8)";

fn chain() -> String {
    let arguments = String::from_iter((0..9).map(|index| format!("(local.get {index}) ")));
    let sum = String::from_iter((1..9).map(|index| format!("(i64.add (local.get {index})) ")));
    CHAIN.replace("ARGUMENTS", &arguments).replace("SUM", &sum).replace("CONSTANTS", CONSTANTS)
}

#[test]
#[ignore = "needs Wasmtime"]
fn traps_exceptions_collections_and_overflow_pass_through_private_frames_and_between_instances() {
    let definition = chain().replace("(module $chain", "(module definition $chain");
    let script = format!(
        r#"(module (func (export "next") (param i32) (result i32) (i32.const 9))) (register "peer") {definition}
        (module instance $first $chain) (register "peer" $first) (module instance $second $chain)
        (assert_return (invoke "run" (i32.const 0) (i32.const 0)) (i64.const 180))
        (assert_return (invoke "entered" (i32.const 0) {CONSTANTS}) (i64.const 180))
        (assert_return (invoke "by_reference") (i64.const 180))
        (assert_trap (invoke "run" (i32.const 1) (i32.const 1)) "out of bounds memory access")
        (assert_trap (invoke "run" (i32.const 0) (i32.const 2)) "indirect call type mismatch")
        (assert_trap (invoke "run" (i32.const 0) (i32.const 3)) "undefined element")
        (assert_return (invoke "run" (i32.const 2) (i32.const 0)) (i64.const 1216))
        (assert_return (invoke "run" (i32.const 3) (i32.const 0)) (i64.const 1395))
        (assert_exhaustion (invoke "run" (i32.const 4) (i32.const 0)) "call stack exhausted")
        (assert_return (invoke "run" (i32.const 5) (i32.const 0)) (i64.const 1752))
        (assert_return (get $first "sum") (i64.const 185))
        (assert_return (invoke "entered" (i32.const 0) {CONSTANTS}) (i64.const 180))"#
    );
    let wasmtime = Wasmtime::patched();
    let script = wasmtime.write("chain.wast", &script);
    for spec in [OFF, ON, NOT_INLINED] {
        for setting in
            ["-Ccollector=drc", "-Ccollector=copying", "-Osignals-based-traps=n", "--async=false", "--async=true"]
        {
            wasmtime.succeeds(&["wast", PROPOSALS, setting, spec], &script);
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_callee_may_refer_to_its_caller() {
    let script = r#"(module (elem declare func $caller)
        (func $callee (result funcref) (ref.func $caller))
        (func $caller (result i32) (ref.is_null (call $callee)))
        (func (export "f") (result i32) (call $caller)))
        (assert_return (invoke "f") (i32.const 0))"#;
    let wasmtime = Wasmtime::patched();
    wasmtime.succeeds(&["wast", NOT_INLINED], &wasmtime.write("f.wast", script));
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_tail_call_keeps_its_convention_with_a_vector_argument_and_through_a_table_that_grows() {
    for growth in ["", "(drop (table.grow (ref.null func) (i32.const 1)))"] {
        let script = format!(
            r#"(module (table 1 funcref) (elem (i32.const 0) $lane)
            (func $lane (param v128) (result i32) (i32x4.extract_lane 0 (local.get 0)))
            (func $jump (param i32) (result i32)
              (return_call_indirect (param v128) (result i32) (i32x4.splat (local.get 0)) (local.get 0)))
            (func (export "f") (param i32) (result i32) {growth}
              (i32.add (call $jump (local.get 0)) (call $lane (v128.const i32x4 5 0 0 0)))))
            (assert_return (invoke "f" (i32.const 0)) (i32.const 5))"#
        );
        let wasmtime = Wasmtime::patched();
        wasmtime.succeeds(&["wast", NOT_INLINED], &wasmtime.write("f.wast", &script));
    }
}

/// Runs `chain` until its leaf traps, and gives what was printed, with the process's number.
fn trap(wasmtime: &Wasmtime, options: &[&str]) -> (String, u32) {
    let mut command = Command::new(&wasmtime.program);
    command.args(["run", "-Ccache=n", PROPOSALS, "-Wunknown-imports-trap", "--invoke=run"]).args(options);
    command.arg(wasmtime.write("chain.wat", &chain())).args(["1", "0"]).current_dir(&wasmtime.folder);
    let child = command.env("RUST_BACKTRACE", "0").stderr(std::process::Stdio::piped()).spawn().unwrap();
    let process = child.id();
    (String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap(), process)
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_backtrace_and_a_core_dump_are_as_without_outrigger() {
    let wasmtime = Wasmtime::patched();
    let [off, on] = [OFF, NOT_INLINED].map(|spec| {
        let (errors, _) = trap(&wasmtime, &[spec, "-Dcoredump=core"]);
        (errors, fs::read(wasmtime.folder.path().join("core")).unwrap())
    });
    assert!(
        ["leaf", "middle", "entered", "run"].iter().all(|name| off.0.contains(&format!("chain!{name}"))),
        "{}",
        off.0
    );
    assert_eq!(on.0, off.0);
    assert!(on.1 == off.1, "the core dumps differ");
}

/// `perf` takes its names from this map, and its callers from the frame pointers, as a backtrace does.
#[test]
#[ignore = "needs Wasmtime"]
fn the_map_for_perf_covers_both_entries_of_each_function() {
    let wasmtime = Wasmtime::patched();
    let path = format!("/tmp/perf-{}.map", trap(&wasmtime, &[NOT_INLINED, "--profile=perfmap"]).1);
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    let artifact = wasmtime.compile(&[NOT_INLINED, PROPOSALS], &wasmtime.write("chain.wat", &chain()));
    for (name, index) in ["leaf", "middle", "entered", "run"].into_iter().zip(1..) {
        let line = map.lines().find(|line| line.ends_with(name)).unwrap_or_else(|| panic!("no {name} in {map}"));
        let length = usize::from_str_radix(line.split(' ').nth(1).unwrap().trim_start_matches("0x"), 16).unwrap();
        assert_eq!(length, function(&artifact, index).len(), "{line}");
    }
}

/// For x86_64 and aarch64, with the frame record.
fn listings(spec: &str, module: &str, index: u32) -> [Listing; 2] {
    let wasmtime = Wasmtime::patched();
    Machine::both().map(|machine| {
        let options = [spec, PROPOSALS, if machine.is_x64() { X64 } else { AARCH64 }];
        let code = function(&wasmtime.compile(&options, &wasmtime.write("f.wat", module)), index);
        Listing::decode(&code, &reference_isa(&machine)).unwrap()
    })
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_private_function_is_given_its_base_and_its_arguments_and_checks_no_stack() {
    let module = r#"(module (memory 1)
      (func $leaf (param i32 i32 i32 i32 i32 i32) (result i32) (i32.load (local.get 5)))
      (func $middle (param i32) (result i32) (i32.add (local.get 0)
        (call $leaf (local.get 0) (local.get 0) (local.get 0) (local.get 0) (local.get 0) (local.get 0))))
      (func (export "f") (param i32) (result i32) (call $middle (local.get 0))))"#;
    for listing in listings(NOT_INLINED, module, 0) {
        assert_eq!(listing.0.len(), 1, "{listing}");
    }
    let checks = |spec, index| listings(spec, module, index).map(|listing| listing.count("cmp"));
    assert_eq!([checks(NOT_INLINED, 1), checks(NOT_INLINED, 2)], [[0; 2], [1; 2]]);
    assert_eq!(checks(&format!("{NOT_INLINED}+no-conventions"), 1), [1; 2]);
    for listing in listings(NOT_INLINED, module, 1) {
        assert_eq!(listing.spills() + listing.count("push") + listing.count("st"), 0, "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn only_a_table_that_nothing_can_change_is_copied() {
    let is_copied = |spec: &str, table: &str, more: &str| {
        let module = format!(
            "(module (table {table} 8 8 funcref) (elem (i32.const 0) 1 2 3 4 5 1 2) {more}
              (func (export \"f\") (param i32) (call_indirect (local.get 0))) (func) (func) (func) (func) (func))"
        );
        let wasmtime = Wasmtime::patched();
        let mut command = Command::new(&wasmtime.program);
        command.args(["compile", "-Ccache=n", spec]).arg(wasmtime.write("f.wat", &module));
        assert!(command.current_dir(&wasmtime.folder).env("OUTRIGGER_REPORT", "report").status().unwrap().success());
        fs::read_to_string(wasmtime.folder.path().join("report")).unwrap().contains("table-call")
    };
    assert!(is_copied(ON, "", "") && !is_copied(&format!("{ON}+no-conventions"), "", ""));
    assert!(!is_copied(ON, "(export \"table\")", "") && !is_copied(ON, "(import \"a\" \"b\")", ""));
    for write in [
        "(table.set (i32.const 1) (ref.null func))",
        "(table.fill (i32.const 1) (ref.null func) (i32.const 1))",
        "(table.copy (i32.const 1) (i32.const 2) (i32.const 1))",
        "(table.init 0 (i32.const 1) (i32.const 0) (i32.const 0))",
    ] {
        assert!(!is_copied(ON, "", &format!("(func {write})")), "{write}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_handler_of_a_threaded_interpreter_has_no_check_and_no_spill() {
    let handler = "(func (param i32 i64) (result i64) (return_call_indirect (param i32 i64) (result i64)
      (i32.add (local.get 0) (i32.const 1)) (local.get 1) (i32.and (i32.load8_u (local.get 0)) (i32.const 7))))";
    let module = format!("(module (memory 1) (table funcref (elem 0 1 2 3 4 5 6 7)) {})", handler.repeat(8));
    for listing in listings(ON, &module, 0) {
        assert_eq!(listing.count("cmp") + listing.spills(), 0, "{listing}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_tail_call_leaves_its_frame_record_to_its_callee_and_a_handler_saves_only_on_its_slow_path() {
    let module = r#"(module (import "a" "b" (func $slow)) (memory 1)
      (func $handler (export "f") (param i32 i64) (result i64)
        (if (i32.load (local.get 0)) (then (return_call $next (local.get 0) (local.get 1))))
        (call $slow) (return_call $next (local.get 0) (i64.const 0)))
      (func $next (param i32 i64) (result i64) (i64.load (local.get 0))))"#;
    let wasmtime = Wasmtime::patched();
    let code = |options: &[&str]| function(&wasmtime.compile(options, &wasmtime.write("f.wat", module)), 1);
    let (x64, pop_rbp_and_jump) = (code(&[ON, X64]), [0x5d, 0xe9]);
    let position = |code: &[u8], wanted: &[u8]| code.windows(wanted.len()).position(|own| own == wanted);
    assert_eq!(position(&x64, &pop_rbp_and_jump), None);
    assert!(position(&code(&[&format!("{ON}+no-frames"), X64]), &pop_rbp_and_jump).is_some());
    // The fast path's jump comes before the stack check's `cmp r10, rsp`.
    assert!(position(&x64, &[0xe9]).unwrap() < position(&x64, &[0x4c, 0x3b, 0xd4]).unwrap());

    let pop_record = 0xa8c1_7bfd_u32.to_le_bytes();
    assert_eq!(position(&code(&[ON, AARCH64]), &pop_record), None);
    for option in ["-Ccranelift-use_bti", "-Ccranelift-sign_return_address"] {
        assert!(position(&code(&[ON, AARCH64, option]), &pop_record).is_some(), "{option}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn generated_call_graphs_print_the_same_for_aarch64_under_qemu() {
    const BTI: &str = "-Ccranelift-use_bti";
    const SETTINGS: [&[&str]; 7] = [
        &[ON],
        &[NOT_INLINED],
        // The checker expects no veneer in so little code.
        &["-Ccranelift-outrigger=no-inline", "-Ccranelift-wasmtime_linkopt_force_jump_veneer=true"],
        &[NOT_INLINED, "-Ccranelift-sign_return_address"],
        &[NOT_INLINED, BTI],
        &["-Ccranelift-outrigger=on+verify+no-regalloc"],
        &["-Ccranelift-outrigger=on+verify+stress", "-Ccranelift-probestack_size_log2=5"],
    ];
    let (wasmtime, runner) = (Wasmtime::patched(), env::var_os("OUTRIGGER_ARM_RUNNER").expect("use `cargo xtask`"));
    let count = env::var("OUTRIGGER_CALL_GRAPHS").map_or(90, |count| count.parse().unwrap());
    for (seed, settings) in (0..count).zip(SETTINGS.iter().cycle()) {
        let text = command_of_calls(&Target::WasmCalls.seed(seed));
        // Cranelift's own indirect tail calls and handlers fault under BTI.
        let lacks_landing_pads = text.contains("return_call_") || text.contains("(throw ");
        let settings = if settings.contains(&BTI) && lacks_landing_pads { &SETTINGS[1] } else { settings };
        let module = wasmtime.write("f.wat", &text);
        wasmtime.compile(&[*settings, &[AARCH64, NO_COMPONENTS]].concat(), &module);
        let artifact = wasmtime.folder.path().join("out.cwasm");
        let output = Command::new("qemu-aarch64").arg(&runner).arg(artifact).output().unwrap();
        assert!(output.status.success(), "seed {seed}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(output.stdout, wasmtime.succeeds(&["run"], &module), "seed {seed}");
    }
}
