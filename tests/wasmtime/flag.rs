//! The flag itself: its spellings, its errors, the cache, fuel and exceptions.

use std::fs;
use std::path::Path;

use crate::{ON, Wasmtime};

const COUNTING: &str = r#"(module
  (memory 1)
  (func (export "_start") (local $i i32) (local $sum i64)
    (loop
      (local.set $sum (i64.add (i64.add (i64.add (local.get $sum)
        (i64.load (local.get $i))) (i64.load offset=8 (local.get $i))) (i64.load offset=16 (local.get $i))))
      (i64.store (local.get $i) (local.get $sum))
      (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 8))) (i32.const 80))))))"#;

fn cached_modules(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .map(|path| if path.is_dir() { cached_modules(&path) } else { usize::from(path.extension().is_none()) })
        .sum()
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_cache_keeps_off_and_each_spec_apart() {
    let wasmtime = Wasmtime::patched();
    let (module, cache) = (wasmtime.write("counting.wat", COUNTING), wasmtime.folder.path().join("cache"));
    wasmtime.write("cache.toml", &format!("[cache]\ndirectory = {cache:?}\n"));
    for (spec, entries) in [("off", 1), ("on", 2), ("off", 2), ("on", 2), ("on+max-width=2", 3)] {
        wasmtime.succeeds(&["run", "-Ccache-config=cache.toml", &format!("-Ccranelift-outrigger={spec}")], &module);
        assert_eq!(cached_modules(&cache.join("modules")), entries, "after {spec}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_bare_flag_is_on_and_a_misspelt_one_lists_the_words() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("counting.wat", COUNTING);
    let on = wasmtime.compile(&["-Ccranelift-outrigger=on"], &module);
    assert!(wasmtime.compile(&["-Ccranelift-outrigger"], &module) == on && wasmtime.compile(&[], &module) != on);
    let output = wasmtime.output(&["run", "-Ccranelift-outrigger=on+chians"], &module);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("`chians`") && message.contains("on, off, "), "{message}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_run_needs_exactly_the_same_fuel() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("counting.wat", COUNTING);
    let least_fuel = |flag| {
        let amounts: Vec<u32> = (0..1000).collect();
        amounts.partition_point(|fuel| {
            !wasmtime.output(&["run", flag, &format!("-Wfuel={fuel}")], &module).status.success()
        })
    };
    let off = least_fuel("-Ccranelift-outrigger=off");
    assert!((100..1000).contains(&off), "{off}");
    assert_eq!(least_fuel(ON), off);
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_handler_sees_the_stores_and_the_sums_made_before_the_throw() {
    let script = r#"(module
      (memory 1)
      (tag $thrown (param i64))
      (func $throw (param i64) (throw $thrown (local.get 0)))
      (func (export "f") (param i64 i64 i64 i64) (result i64)
        (block (result i64)
          (try_table (catch $thrown 0)
            (i32.store8 offset=1 (i32.const 0) (i32.const 2))
            (i32.store8 (i32.const 0) (i32.const 1))
            (call $throw (i64.mul (i64.mul (i64.mul (local.get 0) (local.get 1)) (local.get 2)) (local.get 3))))
          (unreachable))
        (i64.add (i64.load (i32.const 0)))))
    (assert_return (invoke "f" (i64.const 2) (i64.const 3) (i64.const 5) (i64.const 7)) (i64.const 723))"#;
    let wasmtime = Wasmtime::patched();
    wasmtime.succeeds(&["wast", "-Wexceptions", ON], &wasmtime.write("throw.wast", script));
}

#[test]
#[ignore = "needs Wasmtime"]
fn bisect_names_the_function_and_the_rewrite() {
    let wasmtime = Wasmtime::patched();
    let sum = "(param f32 f32 f32 f32) (result f32)
        (f32.add (f32.add (f32.add (local.get 0) (local.get 1)) (local.get 2)) (local.get 3))";
    let module = wasmtime.write(
        "sums.wat",
        &format!(
            "(module (func $harmless {sum}) (func $culprit {sum}) (func (export \"_start\")
              (if (f32.ne (call $culprit (f32.const 1) (f32.const 1e30) (f32.const -1e30) (f32.const 1)) (f32.const 1)) (then unreachable))))"
        ),
    );
    let outrigger = std::env::current_exe().unwrap().parent().unwrap().with_file_name("outrigger");
    let mut command = std::process::Command::new(outrigger);
    command.arg("bisect").arg(&module).args(["--passes", "fast-math+no-inline", "--"]).arg(&wasmtime.program);
    let output = command.args(["run", "-Ccache=n", "-Ccranelift-outrigger={}"]).arg(&module).output().unwrap();
    let found = String::from_utf8_lossy(&output.stdout);
    assert!(found.starts_with("function: culprit, at offset") && found.contains("step 1: chains:"), "{output:?}");
    assert!(found.contains("as function 1\n") && found.contains("stop-after=function-1@1"), "{found}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn debug_information_is_written_when_jumps_before_the_return_are_removed() {
    const BRANCHES: &str = r#"(module
      (func (export "joined") (param f32 f32) (result f32)
        (if (result f32) (f32.lt (local.get 0) (local.get 1)) (then (local.get 0)) (else (local.get 1))))
      (func (export "direct") (param f32 f32) (result f32)
        (if (f32.lt (local.get 0) (local.get 1)) (then (br 1 (local.get 0))) (else (br 1 (local.get 1)))) unreachable)
      (func (export "mirrored") (param f32 f32) (result f32)
        (if (f32.gt (local.get 0) (local.get 1)) (then (br 1 (local.get 1))) (else (br 1 (local.get 0)))) unreachable))"#;
    let wasmtime = Wasmtime::patched();
    let artifact = wasmtime.compile(&["-Ddebug-info", ON], &wasmtime.write("branches.wat", BRANCHES));
    assert!(artifact.windows(11).any(|name| name == b".debug_info"));
}

/// From Wasmtime 52, references to constants can be kept apart from the buffer's other records.
#[test]
#[ignore = "needs Wasmtime"]
fn constants_in_a_pool_of_their_own_are_found_after_jumps_are_shortened() {
    const SCRIPT: &str = r#"(module (func (export "f") (param i32 v128) (result v128)
        (loop (local.set 1 (i32x4.add (local.get 1) (local.get 1)))
          (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))
        (i32x4.mul (local.get 1) (v128.const i32x4 3 5 7 11))))
      (assert_return (invoke "f" (i32.const 2) (v128.const i32x4 1 2 3 4)) (v128.const i32x4 12 40 84 176))"#;
    const SEPARATE: &str = "-Ccranelift-separate_constant_pool=true";
    let wasmtime = Wasmtime::patched();
    let script = wasmtime.write("pool.wast", SCRIPT);
    let has_setting = wasmtime.output(&["wast", SEPARATE], &script).status.success();
    assert_eq!(has_setting, wasmtime.series() >= 52);
    wasmtime.succeeds(&[&["wast", ON][..], if has_setting { &[SEPARATE] } else { &[] }].concat(), &script);
}
