//! `explain`, as text and as JSON.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Folder, PRODUCT};

pub(crate) const MODULE: &str = r#"(module
  (memory 1)
  (func $idle)
  (func $two_bytes (param i32) (result i32)
    (i32.or (i32.load8_u (local.get 0)) (i32.shl (i32.load8_u offset=1 (local.get 0)) (i32.const 8))))
  (func (export "product") (param i64 i64 i64 i64) (result i64)
    (i64.mul (i64.mul (i64.mul (local.get 0) (local.get 1)) (local.get 2)) (local.get 3)))
  (func $floats (param f32 f32 f32 f32) (result f32)
    (f32.add (f32.add (f32.add (local.get 0) (local.get 1)) (local.get 2)) (local.get 3))))
"#;

fn findings(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.succeeds(&format!("explain --json {arguments}"))).unwrap()
}

fn names(findings: &Value) -> Vec<&str> {
    findings["functions"].as_array().unwrap().iter().map(|function| function["name"].as_str().unwrap()).collect()
}

#[test]
fn the_summary_comes_first_and_the_largest_gain_on_top() {
    let folder = Folder::with(MODULE);
    let text = folder.succeeds("explain FILE --target x86_64");
    assert!(text.starts_with("in put.clif: 2 rewritten and 1 refused, which changes 2 of 4 functions\n"), "{text}");
    assert!(text.contains("strict-float: reassociating floats") && !text.contains('\x1b'), "{text}");
    let findings = findings(&folder, "FILE --target x86_64");
    assert_eq!(names(&findings), ["product", "two_bytes", "floats", "idle"]);
    let remark = &findings["functions"][1]["remarks"][0];
    assert_eq!(remark["rule"], "merge-loads");
    assert_eq!(
        wat::parse_str(MODULE).unwrap()[remark["srcloc"].as_u64().unwrap() as usize],
        0x72,
        "the offset is that of `i32.or`"
    );
}

#[test]
fn filters_choose_functions_and_passes() {
    let folder = Folder::with(MODULE);
    assert_eq!(names(&findings(&folder, "FILE --function two --function idle")), ["two_bytes", "idle"]);
    let rules = findings(&folder, "FILE --pass memory --target aarch64")["rules"].clone();
    assert_eq!((rules.as_array().unwrap().len(), &rules[0]["rule"]), (1, &json!("merge-loads")));
    assert!(folder.succeeds("explain FILE --top 1").contains("Functions not shown: 2."));
    assert!(folder.fails("explain FILE --function absent").contains("no function's name contains `absent`"));
    assert!(folder.fails("explain FILE --pass memroy").contains("did you mean `memory`?"));
    assert!(folder.fails("explain FILE --pass stress").contains("not the name of a pass"));
}

#[test]
fn a_function_with_more_results_than_registers_and_an_empty_name_is_explained() {
    let (types, values) = ("i32 v128 ".repeat(12), "i32.const 1 v128.const i64x2 2 3 ".repeat(12));
    let folder = Folder::with(format!("(module (func (export \"\") (result {types}) {values}))"));
    for target in ["x86_64", "aarch64"] {
        assert_eq!(names(&findings(&folder, &format!("FILE --target {target}"))), ["function 0"]);
        folder.succeeds(&format!("explain FILE --target {target} --html out.html"));
    }
}

#[test]
fn function_references_are_explained() {
    let module = "(module (table 1 funcref) (func $f (export \"f\") (table.set (i32.const 0) (ref.func $f))))";
    assert_eq!(names(&findings(&Folder::with(module), "FILE")), ["f"]);
}

#[test]
fn only_mangled_names_are_demangled() {
    let folder = Folder::with("(module (func $d) (func $_Z3addii) (func $_start))");
    assert_eq!(names(&findings(&folder, "FILE")), ["d", "add(int, int)", "_start"]);
}

#[test]
fn clif_is_explained_by_line() {
    assert!(Folder::with(PRODUCT).succeeds("explain FILE").contains("%product, at line 5\n"));
}

#[test]
fn files_as_people_save_them_give_the_same_rules() {
    let component = format!("(component (core {0} (core {0})", &MODULE[1..]);
    let saved = [
        MODULE.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{MODULE}").into_bytes(),
        format!(";; a comment\n{}", MODULE.replace(' ', "\t").replace('\n', "  \n")).into_bytes(),
        wat::parse_str(MODULE).unwrap(),
    ];
    let clean = findings(&Folder::with(MODULE), "FILE")["rules"].clone();
    for bytes in saved {
        let folder = Folder::with(&bytes);
        fs::write(folder.path().join("A.WAT"), &bytes).unwrap();
        assert_eq!([&findings(&folder, "FILE")["rules"], &findings(&folder, "A.WAT")["rules"]], [&clean; 2]);
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
        command.env("XDG_CACHE_HOME", folder.path());
        let piped = command
            .args(["explain", "--json", "-"])
            .stdin(fs::File::open(folder.path().join("A.WAT")).unwrap())
            .output()
            .unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&piped.stdout).unwrap()["rules"], clean);
    }
    assert_eq!(names(&findings(&Folder::with(component), "FILE"))[..2], ["product", "product"]);
}

#[test]
fn bad_modules_name_the_file_the_place_and_the_cause() {
    let binary = wat::parse_str(MODULE).unwrap();
    let cases = [
        (MODULE.replace("i32.shl", "i32.shift").into_bytes(), "in put.clif:5:"),
        (MODULE.replace("f32.add", "f64.add").into_bytes(), "in put.clif is not valid WebAssembly: type mismatch"),
        (binary[..40].to_vec(), "in put.clif is not valid WebAssembly: unexpected end"),
    ];
    for (bytes, expected) in cases {
        let folder = Folder::with(bytes);
        let printed = folder.fails("explain FILE --html out.html");
        assert!(printed.contains(expected) && folder.entries() == 1, "{printed}");
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let text = Folder::with(MODULE.replace("product", r"a\1b[2J\0ab")).succeeds("explain FILE");
    assert!(text.contains(r"a\u{1b}[2J\nb, at offset"), "{text}");
}

#[test]
fn timings_name_only_the_rows_that_had_candidates() {
    let text = Folder::with(MODULE).succeeds("explain FILE --timings");
    let has = |row| text.lines().any(|line| line.split(' ').next() == Some(row));
    let last_row = if outrigger::tiers().contains(&"backend") { "backend" } else { "cranelift-lower" };
    assert!(
        ["cranelift-optimise", "join-blocks", "schedule", last_row].into_iter().all(has) && !has("fold-shuffles"),
        "{text}"
    );
}

#[test]
fn a_function_is_chosen_by_its_whole_name_or_its_index_before_a_part_of_a_name() {
    let folder = Folder::with("(module (import \"a\" \"b\" (func)) (func $sum) (func $checksum) (func))");
    for (text, expected) in
        [("sum", &["sum"][..]), ("su", &["sum", "checksum"]), ("3", &["function 3"]), ("function-2", &["checksum"])]
    {
        assert_eq!(names(&findings(&folder, &format!("FILE --function {text}"))), expected);
    }
}

#[test]
fn the_verdict_names_the_gain_and_what_blocks_more_and_repeats_are_folded() {
    let sum = "(loop (local.set 2 (i32.add (local.get 2) (i32.load (local.get 0))))
        (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 4))) (local.get 1))))";
    let folder = Folder::with(format!(
        "(module (memory 1) (func $sums (param i32 i32 i32) (result i32) {} (local.get 2)))",
        sum.repeat(3)
    ));
    let text = folder.succeeds("explain FILE --target aarch64 --fuel");
    assert!(text.lines().nth(2).unwrap().contains("Known: in sums, loops over arrays are vectorised"), "{text}");
    assert!(text.contains("this loop's turns (and 2 more)") && text.contains("there is no profile"), "{text}");
    assert_eq!(text.contains("lacks the backend tier"), !folder.succeeds("--version").contains("backend"));
    assert!(folder.succeeds("explain FILE --epochs").contains("Known: in sums, loops over arrays are vectorised"));
    let rotations = sum.replacen("i32.add", "i32.rotl", 1);
    let blocked = Folder::with(format!(
        "(module (memory 1) (func $mix (param i32 i32 i32) (result i32) {rotations} (local.get 2)))"
    ));
    assert!(
        blocked
            .succeeds("explain FILE")
            .contains("What blocks more, most of all in mix: a value that the loop carries")
    );
    assert!(Folder::with(PRODUCT).fails("explain FILE --fuel").contains("are for WebAssembly"));
}

#[test]
fn a_profile_ranks_functions_by_their_share_and_shades_the_page() {
    let folder = Folder::with(include_bytes!("../../../../tests/profiles/version-1.wasm"));
    let findings = findings(&folder, "FILE");
    assert_eq!(names(&findings), ["run", "common", "rare", "never"]);
    assert!(findings["functions"][0]["share"].as_f64() > Some(0.8) && findings["functions"][1]["calls"] == 99_610);
    assert!(folder.succeeds("explain FILE").contains("The work is in run (9"));
    assert!(folder.succeeds("explain FILE --html -").contains("--heat: 1.00"));
}

#[test]
fn without_a_profile_the_verdict_names_no_function_of_a_large_module() {
    let sum = "(param i32 i32 i32) (result i32) (loop (local.set 2 (i32.add (local.get 2) (i32.load (local.get 0))))
        (br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 4))) (local.get 1)))) (local.get 2)";
    let text = Folder::with(format!("(module (memory 1) (func {sum}) (func) (func) (func))")).succeeds("explain FILE");
    assert!(
        text.contains("Known: in 1 of 4 functions, loops") && text.contains("Not known: which code is hot"),
        "{text}"
    );
    assert!(text.contains("function 0, at offset") && !text.contains("as function"), "{text}");
}
