//! Traps, backtraces, exceptions, stack maps and stack overflow, each through a frame that is shrink-wrapped.

use crate::code::first_function;
use crate::{AARCH64, ON, Wasmtime};

/// `$wrapped` leaves early or traps with no frame. Otherwise it keeps eight words and an object across a call.
const MODULE: &str = r#"(module
  (memory 1) (data (i32.const 0) "\01") (data (i32.const 56) "\02")
  (tag $thrown) (type $box (struct (field i64))) (type $bytes (array (mut i8)))
  (func $wrapped (param $mode i32) (param $address i32) (result i64) (local $object (ref null $box))
    (if (i32.lt_u (local.get $mode) (i32.const 1)) (then (return (i64.load (local.get $address)))))
    (local.set $object (struct.new $box (i64.const 100)))
    WORDS
    (call $inner (local.get $mode))
    i64.add i64.add i64.add i64.add i64.add i64.add i64.add
    (i64.add (struct.get $box 0 (local.get $object))))
  (func $inner (param $mode i32) (local $left i32)
    (block (block (block (block (br_table 0 0 1 2 3 (local.get $mode)))
      (local.set $left (i32.const 3000))
      (loop (drop (array.new $bytes (i32.const -1) (i32.const 4000)))
        (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
      return)
      (throw $thrown))
      (drop (call $wrapped (local.get $mode) (i32.const 0))))
    unreachable)
  (func $outer (export "f") (param i32 i32) (result i64)
    WORDS
    (block (result i64)
      (block (try_table (catch $thrown 0) (br 2 (call $wrapped (local.get 0) (local.get 1)))))
      (i64.const 1000))
    i64.add i64.add i64.add i64.add i64.add i64.add i64.add i64.add))"#;

const PROPOSALS: &str = "-Wgc,function-references,exceptions";

fn module() -> String {
    MODULE.replace("WORDS", &String::from_iter((0..8).map(|word| format!("(i64.load (i32.const {}))", 8 * word))))
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_frame_is_made_after_the_first_branch() {
    let wasmtime = Wasmtime::patched();
    let artifact = wasmtime.compile(&[ON, AARCH64, PROPOSALS], &wasmtime.write("frames.wat", &module()));
    let code = first_function(&artifact);
    let position = |word: u32| code.as_chunks().0.iter().position(|&own| own == word.to_le_bytes());
    // `ret`, and the stack check's `cmp sp, x16`.
    let [early_exit, stack_check] = [0xd65f_03c0, 0xeb30_63ff].map(position);
    assert!(early_exit.is_some() && early_exit < stack_check, "{early_exit:?} {stack_check:?}");
}

fn script() -> String {
    let assertions = r#"
      (assert_return (invoke "f" (i32.const 0) (i32.const 56)) (i64.const 5))
      (assert_return (invoke "f" (i32.const 1) (i32.const 0)) (i64.const 106))
      (assert_return (invoke "f" (i32.const 2) (i32.const 0)) (i64.const 1003))
      (assert_exhaustion (invoke "f" (i32.const 3) (i32.const 0)) "call stack exhausted")"#;
    module() + assertions
}

#[test]
#[ignore = "needs Wasmtime"]
fn results_survive_a_collection_and_a_throw_and_the_stack_still_overflows() {
    let wasmtime = Wasmtime::patched();
    for collector in ["-Ccollector=drc", "-Ccollector=copying"] {
        wasmtime.succeeds(&["wast", PROPOSALS, collector, ON], &wasmtime.write("frames.wast", &script()));
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_trap_has_the_same_backtrace_before_the_frame_is_made_and_after() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("frames.wat", &module());
    for (arguments, frames) in [(["0", "65535"], 2), (["4", "0"], 3)] {
        let [off, on] = ["-Ccranelift-outrigger=off", ON].map(|flag| {
            let mut command = std::process::Command::new(&wasmtime.program);
            let output = command
                .args(["run", "-Ccache=n", PROPOSALS, flag, "--invoke=f"])
                .arg(&module)
                .args(arguments)
                .output()
                .unwrap();
            Vec::from_iter(
                String::from_utf8(output.stderr)
                    .unwrap()
                    .lines()
                    .filter(|line| line.contains(" - <unknown>!") || line.contains("wasm trap"))
                    .map(String::from),
            )
        });
        assert!(off.len() == frames + 1 && on == off, "{off:?} {on:?}");
    }
}

/// From Wasmtime 52, the stack check then comes before the frame pointer is set up.
#[test]
#[ignore = "needs Wasmtime"]
fn the_same_holds_without_signals() {
    let wasmtime = Wasmtime::patched();
    wasmtime.succeeds(&["wast", PROPOSALS, "-Osignals-based-traps=n", ON], &wasmtime.write("frames.wast", &script()));
}
