//! Every amount of fuel, from none to enough.

use anyhow::Result;
use outrigger_testkit::fuzz::Fuzzer;

/// Wide products, a leaf, an indirect call, a short fill and a vectorised map, each with something to show in memory.
const PROGRAM: &str = r#"(memory (export "memory") 1) (table 1 1 funcref) (elem (i32.const 0) $leaf)
  (func $leaf (param i32) (i32.store (local.get 0) (i32.add (i32.load (local.get 0)) (i32.const 1))))
  (func (export "all") (local $at i32)
    (loop
      (call 2 (i32.const 512) (local.get $at) (i64.load (i32.const 528))) drop drop
      (call $leaf (i32.const 600))
      (call_indirect (param i32) (i32.const 604) (i32.shr_u (local.get $at) (i32.const 16)))
      (memory.fill (i32.const 700) (local.get $at) (i32.const 24))
      (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 16))))
    (loop
      (i32.store (local.get $at) (i32.mul (i32.load (local.get $at)) (i32.const 3)))
      (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 4))) (i32.const 128)))))"#;

#[test]
#[ignore = "needs Wasmtime"]
fn a_program_stops_with_the_same_memory_off_and_on() -> Result<()> {
    let module = include_str!("routine.wat")
        .replace("(memory 1)", PROGRAM)
        .replace("(export \"f\")", "")
        .replace("(export \"peek\")", "");
    let mut fuzzer = Fuzzer::default();
    for fuel in 0..1000 {
        fuzzer.replay("sweep", &format!(";; --passes on\n;; settings fuel={fuel}\n{module}"))?;
    }
    assert!(
        ["inline-product", "inline-call", "direct-call", "inline-fill", "vectorise-loop"]
            .iter()
            .all(|rule| fuzzer.rules().contains_key(rule)),
        "{:?}",
        fuzzer.rules()
    );
    let wasmtime = crate::Wasmtime::patched();
    let run =
        |fuel| wasmtime.output(&["run", "--invoke=all", fuel], &wasmtime.write("all.wat", &module)).status.success();
    assert_eq!(["-Wfuel=500", "-Wfuel=999"].map(run), [false, true], "the sweep ends with enough");
    Ok(())
}
