//! What hosts gain that set timeouts, check bounds explicitly, or run memory64 and GC programs. `generated.rs` executes it.

use crate::{AARCH64, ON, Wasmtime, X64, remarks_and_warnings};

const AVX2: &str = "-Ccranelift-has_sse3,cranelift-has_ssse3,cranelift-has_sse41,cranelift-has_sse42,cranelift-has_avx,cranelift-has_avx2";
const EXPLICIT_CHECKS: &str = "-Omemory-reservation=0,memory-guard-size=0";

/// How often `rule` is remarked on, which is the same for both targets. The checker must confirm every function.
fn count(rule: &str, module: &str, setting: &str) -> usize {
    let counts = [X64, AARCH64].map(|target| {
        let features = if target == X64 { AVX2 } else { "-Ccranelift-has_dotprod" };
        let (remarks, warnings) = remarks_and_warnings(ON, &[target, features, setting], module);
        assert_eq!(warnings, "", "{setting}");
        remarks.matches(&format!(" {rule}:")).count()
    });
    assert_eq!(counts[0], counts[1], "{setting}");
    counts[0]
}

fn sum(ty: &str, pages: u32) -> String {
    format!(
        "(module (memory {ty} {pages}) (func (export \"f\") (param $at {ty}) (param $end {ty}) (result i32) (local $sum i32)
  (loop (local.set $sum (i32.add (local.get $sum) (i32.load (local.get $at))))
    (br_if 0 ({ty}.ne (local.tee $at ({ty}.add (local.get $at) ({ty}.const 4))) (local.get $end))))
  (local.get $sum)))"
    )
}

#[test]
#[ignore = "needs Wasmtime"]
fn loops_are_vectorised_under_each_setting() {
    for (ty, setting) in [
        ("i32", "-Wepoch-interruption"),
        ("i32", EXPLICIT_CHECKS),
        ("i32", "-Omemory-guard-size=65536"),
        ("i32", "-Osignals-based-traps=n"),
        ("i64", "-Wmemory64"),
    ] {
        assert_eq!(count("vectorise-loop", &sum(ty, 1), setting), 1, "{setting}");
    }
}

/// The clamp would subtract a turn's bytes from a length that may be less.
#[test]
#[ignore = "needs Wasmtime"]
fn a_memory_that_may_be_empty_is_not_clamped() {
    assert_eq!(count("vectorise-loop", &sum("i32", 0), EXPLICIT_CHECKS), 0);
}

/// The loop would go on for 2^32 bytes, and so past the end of the memory.
#[test]
#[ignore = "needs Wasmtime"]
fn a_timeout_stops_a_vector_loop() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("f.wat", &sum("i32", 65535));
    let output = std::process::Command::new(&wasmtime.program)
        .args(["run", ON, "-Ccache=n", "-Wtimeout=5ms", "--invoke=f"])
        .args([module.to_str().unwrap(), "0", "0"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("wasm trap: interrupt"), "{output:?}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn neighbouring_loads_share_a_bounds_check_unless_a_store_is_between() {
    let remarks = |between: &str| {
        let module = format!(
            "(module (memory 1) (global $seen (export \"seen\") (mut i32) (i32.const 0)) (func (export \"f\") (param i32) (result i32)
  (i32.load (local.get 0)) {between} (i32.load offset=4 (local.get 0)) i32.mul))"
        );
        ["share-bounds-check", "trap-order"].map(|rule| count(rule, &module, EXPLICIT_CHECKS))
    };
    assert_eq!([remarks(""), remarks("(global.set $seen (local.get 0))")], [[1, 0], [0, 1]]);
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_index_that_has_passed_a_check_as_strict_needs_no_other_even_after_a_call() {
    let passed = |first: &str, second: u32, setting: &str| {
        let module = format!(
            "(module (import \"a\" \"b\" (func $grow)) (memory (export \"m\") 1) (func (export \"f\") (param i32 i32)
  {first} (call $grow) (i32.store offset={second} (local.get 0) (i32.const 1))))"
        );
        count("passed-bounds-check", &module, setting)
    };
    let store = "(i32.store offset=40 (local.get 0) (i32.const 2))";
    for setting in [EXPLICIT_CHECKS, "-Osignals-based-traps=n"] {
        assert_eq!([0, 40, 41].map(|second| passed(store, second, setting)), [1, 1, 0], "{setting}");
        assert_eq!(passed(&format!("(if (local.get 1) (then {store}))"), 0, setting), 0, "{setting}");
    }
    // Guard pages catch the rest.
    assert_eq!(passed(store, 4000, "-Omemory-reservation=0"), 1);
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_index_that_cannot_leave_the_first_pages_needs_no_check() {
    let is_small = |offset: u32| {
        let module = format!(
            "(module (memory 1) (func (export \"f\") (param i32) (result i32)
  (i32.load offset={offset} (i32.and (local.get 0) (i32.const 255)))))"
        );
        count("small-index", &module, EXPLICIT_CHECKS) == 1
    };
    assert_eq!([65536 - 255 - 4, 65536 - 255 - 3].map(is_small), [true, false]);
    // Without their checks, the checker could confirm neither this count nor the guards of this copy.
    let zeros = "(module (memory 1) (func (export \"f\") (param i32) (result i32) (i32.load (i32.ctz (local.get 0)))))";
    assert_eq!(count("small-index", zeros, EXPLICIT_CHECKS), 0);
    let copy = "(module (memory 1) (func (export \"f\") (param i32 i32)
  (loop (memory.copy (i32.const 0) (local.get 0) (i32.and (local.get 1) (i32.const 511)))
    (br_if 0 (local.tee 1 (i32.sub (local.get 1) (i32.const 1)))))))";
    assert_eq!(count("small-index", copy, EXPLICIT_CHECKS), 0);
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_load_leaves_a_loop_only_if_its_callee_cannot_change_it() {
    let is_hoisted = |loaded: &str, callee: &str, setting: &str| {
        let module = format!(
            "(module (type $box (struct)) (import \"a\" \"b\" (func $host)) (memory 1)
  (global $g (mut i32) (i32.const 0)) (global $other (mut i32) (i32.const 0))
  (func $callee (export \"callee\") (param i32) {callee} {})
  (func (export \"f\") (param $count i32)
    (loop (call $callee {loaded}) (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))",
            String::from_iter((0..60).map(|offset| format!("(drop (i32.load offset={offset} (local.get 0)))")))
        );
        count("hoist-load", &module, setting) + count("peel-loop", &module, setting) > 0
    };
    let (global, word, store) =
        ("(global.get $g)", "(i32.load (i32.const 8))", "(i32.store (local.get 0) (local.get 0))");
    assert!(is_hoisted(global, "(global.set $other (local.get 0))", "-Wgc") && is_hoisted(word, "", "-Wgc"));
    assert!(!is_hoisted(global, "(global.set $g (local.get 0))", "-Wgc") && !is_hoisted(word, store, "-Wgc"));
    assert!(!is_hoisted(global, "(call $host)", "-Wgc") && !is_hoisted(global, "", "-Wepoch-interruption"));
    assert!(!is_hoisted(global, "(drop (struct.new_default $box))", "-Wgc"));
    let size = "(memory.size)";
    assert!(is_hoisted(size, store, "-Wgc") && !is_hoisted(size, "(drop (memory.grow (local.get 0)))", "-Wgc"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn the_loop_over_a_gc_array_is_vectorised() {
    let module = "(module (type $words (array (mut i32)))
(func (export \"f\") (param $array (ref null $words)) (param $count i32) (result i32) (local $at i32) (local $sum i32)
  (loop (local.set $sum (i32.add (local.get $sum) (array.get $words (local.get $array) (local.get $at))))
    (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $count))))
  (local.get $sum)))";
    assert_eq!(["from-array-start", "peel-loop", "vectorise-loop"].map(|rule| count(rule, module, "-Wgc")), [1; 3]);
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_cast_compares_with_each_declared_subtype_first() {
    let rewrites = |subtypes: usize| {
        let types = "(type (sub $shape (struct)))".repeat(subtypes);
        let module = format!(
            "(module (rec (type $shape (sub (struct))) {types})
(func (export \"f\") (param anyref) (result i32) (ref.test (ref $shape) (local.get 0))))"
        );
        count("known-subtype", &module, "-Wgc")
    };
    // Of very many, none is tried.
    assert_eq!([0, 3, 100].map(rewrites), [0, 1, 0]);
}

/// The checker does not follow `bsf`, so it could not confirm the table without its clamp.
#[test]
#[ignore = "needs Wasmtime"]
fn a_table_that_is_indexed_by_a_count_of_bits_is_confirmed() {
    let module = format!(
        "(module (func (export \"f\") (param i32) (result i32)
  (block (block (block (br_table {} 2 (i32.ctz (local.get 0)))) (return (i32.const 7))) (return (i32.const 9))) (i32.const 1)))",
        "0 1 2 1 ".repeat(16)
    );
    assert_eq!(count("table-to-compares", &module, "-Wgc"), 0);
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_negated_index_is_not_called_unsafe() {
    let module = "(module (memory i64 1 1) (func (export \"f\") (param i64) (result i32)
  (i32.load (i64.sub (i64.const 0) (local.get 0)))))";
    let (_, warnings) = remarks_and_warnings(ON, &[X64], module);
    assert!(warnings.contains("an index that is subtracted"), "{warnings}");
}

/// The first load always traps, so Cranelift drops the check of the last.
#[test]
#[ignore = "needs Wasmtime"]
fn code_far_behind_a_check_that_must_fail_is_not_called_unsafe() {
    let outside = |index: i64| format!("(drop (i32.load (i64.const {index})))");
    let branches =
        String::from_iter((0..40).map(|case| format!("(br_if 0 (i32.eq (local.get 0) (i32.const {})))", case * 77)));
    let module = format!(
        "(module (memory i64 1 2) (func (export \"f\") (param i32) {} {branches} {}))",
        outside(-1 << 36),
        outside(-1 << 35)
    );
    assert_eq!(count("small-index", &module, "-Ccranelift-enable_heap_access_spectre_mitigation=false"), 0);
}

/// The check and the access each mask the index, with an entry of their own in the constant pool.
#[test]
#[ignore = "needs Wasmtime"]
fn an_index_that_is_masked_twice_is_not_called_unsafe() {
    let module = r#"(module (memory i64 1) (func (export "f") (param i64) (result i64)
      (i64.load16_u offset=18580 (i64.and (local.get 0) (i64.const 0xffffffffff)))))"#;
    assert_eq!(remarks_and_warnings(ON, &[X64, "-Osignals-based-traps=n"], module).1, "");
}

/// The sum of the source and the length cannot carry, so no branch tests that. The Spectre guards still do.
#[test]
#[ignore = "needs Wasmtime"]
fn a_copy_from_a_small_64_bit_index_is_not_called_unsafe() {
    let module = r#"(module (memory i64 0 1) (memory 0 2) (func (export "f") (param i32 i32 i32)
      (memory.copy 1 0 (local.get 0) (i64.extend_i32_u (local.get 1)) (i32.clz (local.get 2)))))"#;
    for target in [AARCH64, X64] {
        assert_eq!(remarks_and_warnings(&format!("{ON}+stress"), &[target], module).1, "");
    }
}

/// Each handler has its own copy of the dispatch, so the limit reaches it through a phi with a dozen operands.
#[test]
#[ignore = "needs Wasmtime"]
fn an_interpreter_shares_one_limit_for_its_checks() {
    let handler = |factor: u32| {
        format!(
            ") (i32.store (local.get $at) (local.tee $state (i32.mul (local.get $state) (i32.const {factor}))))
            (br_if $next (local.tee $turns (i32.sub (local.get $turns) (i32.const 1)))) (br $done)"
        )
    };
    let module = format!(
        "(module (memory 1) (func (export \"f\") (param $at i32) (param $state i32) (local $turns i32)
          (loop $again (local.set $turns (i32.const 10))
            (block $done (loop $next {} (br_table 0 1 2 3 4 5 6 7 8 9 10 11 (i32.shr_u (local.get $state) (i32.const 28))) {}))
            (br_if $again (local.tee $at (i32.shr_u (local.get $at) (i32.const 1)))))))",
        "(block ".repeat(12),
        String::from_iter((1_000_001..).step_by(2).take(12).map(handler))
    );
    let settings =
        [X64, "-Omemory-reservation=0,memory-guard-size=0", "-Ccranelift-enable_heap_access_spectre_mitigation=false"];
    let (remarks, warnings) = remarks_and_warnings(&format!("{ON}+stress"), &settings, &module);
    assert_eq!((remarks.contains("hoist-load"), warnings.as_str()), (true, ""));
}

/// Peeling leaves the checks before the loop, where eight weaker ones follow that of the first store.
#[test]
#[ignore = "needs Wasmtime"]
fn a_check_is_found_behind_many_weaker_ones() {
    let store = |offset: u32| format!("(i32.store8 offset={offset} (local.get 0) (local.get 1))");
    let module = format!(
        "(module (memory 1) (memory 1) (func (export \"f\") (param i32 i32)
          (loop {} (br_if 0 (local.tee 1 (i32.shr_u (local.get 1) (i32.const 1)))))))",
        String::from_iter([22].into_iter().chain(0..8).map(store))
    );
    let (remarks, warnings) = remarks_and_warnings(&format!("{ON}+stress"), &[X64, "-Osignals-based-traps=n"], &module);
    assert_eq!((remarks.contains("peel-loop"), warnings.as_str()), (true, ""));
}

/// The sum is checked, and may have wrapped. Its constant then goes into the address.
#[test]
#[ignore = "needs Wasmtime"]
fn a_constant_may_move_from_a_64_bit_index_to_its_address() {
    for (offset, addend, has_guards) in [(7013, 19, true), (7013, 19, false), (0, -8, true), (8, 16, false)] {
        let module = format!(
            "(module (memory i64 1) (func (export \"f\") (param i64) (result i64)
              (i64.load offset={offset} (i64.add (local.get 0) (i64.const {addend})))))"
        );
        let guards = format!("-Ccranelift-enable_heap_access_spectre_mitigation={has_guards}");
        for target in [X64, AARCH64] {
            assert_eq!(remarks_and_warnings(ON, &[target, &guards], &module).1, "", "{module}");
        }
    }
}

/// The reference is in a slot until `slots` promotes it, so Cranelift loads the length for `array.len` and for `array.get`.
#[test]
#[ignore = "needs Wasmtime"]
fn the_length_of_a_gc_array_is_loaded_once() {
    let module = r#"(module (type $list (array (mut anyref))) (type $shape (sub (struct (field i32))))
      (func (export "f") (param $list (ref null $list)) (result i32) (local $index i32) (local $sum i32)
        (loop
          (if (i32.ge_u (local.get $index) (array.len (local.get $list))) (then (return (local.get $sum))))
          (local.set $sum (i32.add (local.get $sum) (ref.test (ref $shape) (array.get $list (local.get $list) (local.get $index)))))
          (local.set $index (i32.add (local.get $index) (i32.const 1)))
          (br 0))
        (unreachable)))"#;
    assert!(count("repeat-of-promoted", module, "-Wgc,function-references") > 0);
}
