//! The word `check`, and the settings under which a pass must hold back for its code to be safe.

use crate::{AARCH64, ON, Wasmtime, X64, remarks_and_warnings};

/// `STEP` says whether the sum goes up or down.
const LOOPS: &str = r#"(module (memory PAGES) (table 10 funcref)
  (func (export "sum") (param $at i32) (param $count i32) (result i32) (local $sum i32)
    (loop $next
      (local.set $sum (i32.add (local.get $sum) (i32.load (local.get $at))))
      (local.set $at (i32.STEP (local.get $at) (i32.const 12)))
      (br_if $next (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (local.get $sum))
  (func (export "clear") (param i32 i32) (table.fill (local.get 0) (ref.null func) (local.get 1))))"#;

#[test]
#[ignore = "needs Wasmtime"]
fn a_new_loop_needs_guard_regions_or_a_clamp() {
    for target in [AARCH64, X64] {
        // A clamp needs a memory that has room for a turn.
        for (setting, step, pages, is_unrolled) in [
            ("-Oopt-level=2", "add", 0, true),
            ("-Oopt-level=2", "sub", 0, false),
            ("-Oopt-level=2", "sub", 1, true),
            ("-Oguard-before-linear-memory=n", "add", 0, false),
            ("-Omemory-guard-size=65536", "add", 0, false),
            ("-Omemory-guard-size=65536", "add", 1, true),
        ] {
            let module = LOOPS.replace("STEP", step).replace("PAGES", &pages.to_string());
            let (remarks, warnings) = remarks_and_warnings(&format!("{ON}+stress"), &[target, setting], &module);
            // The loop over the table is always refused.
            let refusals = 1 + usize::from(!is_unrolled);
            assert_eq!(
                (remarks.matches("unguarded").count(), warnings.as_str()),
                (refusals, ""),
                "{setting}: {remarks}"
            );
            assert_eq!(remarks.contains("unroll-loop"), is_unrolled, "{setting}: {remarks}");
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn check_and_verify_say_what_they_cannot_decide() {
    // Without signals, a frame of many pages is probed before the limit is checked, until Wasmtime 52.
    let each = |text: &dyn Fn(u32) -> String| String::from_iter((0..1500).map(text));
    let module = format!(
        "(module (import \"a\" \"b\" (func $get (result i64))) (func (result i64) {} {}))",
        each(&|_| "call $get ".into()),
        each(&|index| if index == 0 { "" } else { "i64.rotl " }.into()),
    );
    let is_undecided = Wasmtime::patched().series() < 52;
    for (spec, is_checked) in [("on", false), ("check", is_undecided), ("verify", is_undecided)] {
        let (_, warnings) =
            remarks_and_warnings(&format!("-Ccranelift-outrigger={spec}"), &["-Osignals-based-traps=n"], &module);
        assert_eq!(
            warnings.contains("1 of 1 functions may leave the sandbox. The first is undecided"),
            is_checked,
            "{warnings}"
        );
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn adapters_are_safe_unless_they_are_inlined_into_other_modules() {
    for target in [AARCH64, X64] {
        let warnings = |inlining| {
            remarks_and_warnings(ON, &[target, "-Wcomponent-model-async", inlining], include_str!("composed.wat")).1
        };
        assert_eq!(warnings("-Cinlining=n"), "");
        assert!(warnings("-Cinlining=y").contains("code of another module has been inlined"));
    }
}

/// The first has its guards scheduled ahead of both checks of a copy, and the second masks its index after testing it.
#[test]
#[ignore = "needs Wasmtime"]
fn a_check_is_found_wherever_it_is_scheduled() {
    let module = r#"(module (memory 1) (table 1 1 funcref)
      (func (export "copy") (param i32 i32) (memory.copy (i32.const 1) (local.get 0) (i32.and (local.get 1) (i32.const 511))))
      (func (export "call") (param i32) (call_indirect (i32.and (local.get 0) (i32.const 1)))))"#;
    for target in [AARCH64, X64] {
        for signals in ["-Osignals-based-traps=y", "-Osignals-based-traps=n"] {
            assert_eq!(remarks_and_warnings(&format!("{ON}+stress"), &[target, signals], module).1, "");
        }
    }
}

/// Under fuel, the path that calls the routine and the one that multiplies each guard the fill's address.
#[test]
#[ignore = "needs Wasmtime"]
fn guards_that_meet_after_a_call_on_one_path_are_not_taken_for_unsafe() {
    let routine = include_str!("../routine.wat").trim_end().strip_suffix(')').unwrap();
    let module = format!(
        "{routine} (func (export \"g\") (param $p i32) (param $x i64) (result i64)
           (call $routine (i32.add (local.get $p) (i32.const 24)) (local.get $x) (local.get $x))
           (i64.load offset=24 (local.get $p))
           (memory.fill (local.get $p) (i32.const 1) (i32.const 16))))"
    );
    for target in [AARCH64, X64] {
        let settings = [target, "-Wfuel=1", "-Omemory-reservation=0,memory-guard-size=0"];
        let (_, warnings) = remarks_and_warnings(ON, &settings, &module);
        assert!(warnings.contains("undecided") && warnings.contains("guards on several paths"), "{warnings}");
    }
}
