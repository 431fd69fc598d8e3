//! `opt`, `compile`, `run`, `bench`, and what all commands share.

use std::fs;
use std::process::{Command, Stdio};

use object::{Object, ObjectSymbol};

use crate::{Folder, PRODUCT};

#[test]
fn opt_prints_a_file_that_still_runs() {
    let folder = Folder::with(PRODUCT);
    let optimised = folder.succeeds("opt FILE --report");
    assert!(optimised.contains("imul v2, v3") && optimised.contains("; chains: v6: split-chain"), "{optimised}");
    assert!(!folder.succeeds("opt FILE --passes off").contains("imul v2, v3"));
    assert_eq!(Folder::with(optimised).succeeds("run FILE --passes off"), "2 passed, 0 failed, 0 skipped\n");
}

#[test]
fn compile_disassembles_or_writes_an_object() {
    let folder = Folder::with(PRODUCT);
    assert!(folder.succeeds("compile FILE --target x86_64").contains("imulq"));
    assert!(folder.succeeds("compile FILE --target aarch64-unknown-linux-gnu").contains("mul x"));
    for (target, architecture) in [("x86_64", object::Architecture::X86_64), ("aarch64", object::Architecture::Aarch64)]
    {
        folder.succeeds(&format!("compile FILE --target {target} -o out.o"));
        let bytes = fs::read(folder.path().join("out.o")).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        assert_eq!(file.architecture(), architecture);
        assert!(
            ["product", "power"]
                .iter()
                .all(|name| file.symbol_by_name(name).is_some_and(|symbol| symbol.is_definition()))
        );
    }
}

#[test]
fn run_counts_lines_on_both_targets() {
    for target in ["x86_64", "aarch64"] {
        let run = format!("run FILE --target {target}");
        assert_eq!(Folder::with(PRODUCT).succeeds(&run), "2 passed, 0 failed, 0 skipped\n");
        let wrong = Folder::with(PRODUCT.replace("== 81", "== 80")).fails(&run);
        assert!(
            wrong.contains("in put.clif:20:") && wrong.ends_with("actual: 81\n1 passed, 1 failed, 0 skipped\n"),
            "{wrong}"
        );
        let unlisted = Folder::with(PRODUCT.replace(&format!("target {target}\n"), "")).succeeds(&run);
        assert!(
            unlisted.contains("does not list the target") && unlisted.ends_with("0 passed, 0 failed, 2 skipped\n"),
            "{unlisted}"
        );
    }
}

#[test]
fn run_survives_traps_and_wild_pointers() {
    let text = "function %f(i64) -> i64 {\nblock0(v0: i64):\nv1 = udiv v0, v0\nreturn v1\n}\n; run: %f(0) == 1\n; run: %f(2) == 1\n\
        function %g(i64) -> i64 {\nblock0(v0: i64):\nv1 = load.i64 notrap v0\nreturn v1\n}\n; run: %g(8) == 0\n";
    let printed = Folder::with(text).fails("run FILE");
    assert!(
        printed.contains(":6: %f(0) trapped with int_divz") && printed.contains(":13: the function got signal"),
        "{printed}"
    );
    assert!(printed.ends_with("1 passed, 2 failed, 0 skipped\n"));
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let saved = [
        PRODUCT.replace('\n', "\r\n"),
        format!("\u{feff}{PRODUCT}"),
        PRODUCT.replace(' ', "\t"),
        PRODUCT.replace('\n', "  \n"),
    ];
    for text in saved {
        assert_eq!(Folder::with(&text).succeeds("run FILE"), "2 passed, 0 failed, 0 skipped\n", "{text:?}");
    }
}

#[test]
fn bad_input_names_the_file_the_line_and_the_cause() {
    let cases = [
        (PRODUCT.replace("imul v4", "imull v4"), "in put.clif:8: Unknown opcode"),
        (PRODUCT.replace("return v6", "return"), "in put.clif:10: arguments of return must match"),
        (PRODUCT.replace("v5", "v4000000000"), "in put.clif:8: `v4000000000` is numbered past the limit"),
        (PRODUCT.replace("== 210", "=="), "in put.clif:12: expected"),
        (PRODUCT.replace("i64", "i128"), "in put.clif:5: cannot compile %product: i128 args"),
        (PRODUCT.replace('\n', "\r"), "in put.clif:1: a line ends in a bare carriage return"),
        (String::new(), "in put.clif: the file holds no function"),
    ];
    for (text, expected) in cases {
        let folder = Folder::with(text);
        for command in ["compile FILE --target x86_64 -o out.o", "run FILE --target x86_64"] {
            let printed = folder.fails(command);
            assert!(printed.contains(expected), "{printed}");
        }
        assert_eq!(folder.entries(), 1, "a failed command left a file behind");
    }
    assert!(Folder::with(b"\0asm\xff").fails("opt FILE").contains("in put.clif is WebAssembly"));
    assert!(Folder::with(b"\xff\xfef\0").fails("opt FILE").contains("in put.clif as CLIF text in UTF-8"));
    assert!(Folder::with("").fails("opt missing.clif").contains("cannot read missing.clif"));
}

#[test]
fn bad_options_list_the_good_ones() {
    let folder = Folder::with(PRODUCT);
    assert!(folder.fails("opt FILE --passes chians").contains("on, off, profile"));
    assert!(folder.fails("opt FILE --target vax").contains("x86_64, aarch64 or a full triple"));
    assert!(folder.fails("opt FILE --target x86_64 --passes cpu=apple-m1").contains("not a CPU of the target"));
}

#[test]
fn bench_runs_the_built_in_kernels_without_wasmtime() {
    let results: serde_json::Value =
        serde_json::from_str(&Folder::with("").succeeds("bench --seconds 0 --json")).unwrap();
    let programs = results["programs"].as_array().unwrap();
    assert!(programs.len() >= 6 && programs.iter().all(|program| program["rounds"] == 15));
    let sum = &programs[0];
    assert_eq!(sum["name"], "sum of 16 loads");
    assert!(sum["code_bytes"]["on"].as_u64() < sum["code_bytes"]["off"].as_u64());
}

#[test]
fn bench_says_how_to_get_a_wasmtime() {
    assert!(
        Folder::with("(module (func (export \"_start\")))")
            .fails("bench FILE --wasmtime ./missing")
            .contains("outrigger install-wasmtime --root")
    );
}

#[test]
fn a_failed_installation_leaves_nothing_in_its_root() {
    let folder = Folder::with("");
    assert!(
        folder.fails("install-wasmtime --root FILE --build-dir build").contains("cannot install into in put.clif/bin")
    );
    assert_eq!(folder.entries(), 1);

    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command
        .args(["install-wasmtime", "--root", "root", "--build-dir", "build"])
        .env("CARGO", "false")
        .current_dir(folder.path());
    let output = command.output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Rust's version failed"));
    assert!(!folder.path().join("root").exists());
}

#[test]
fn bench_writes_a_chart_with_a_bar_for_each_program() {
    let folder = Folder::with("");
    let programs = folder.succeeds("bench --seconds 0 --chart speed.svg").lines().count() - 2;
    assert_eq!(fs::read_to_string(folder.path().join("speed.svg")).unwrap().matches("height=\"15\"").count(), programs);
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let folder = Folder::with("");
    for command in [
        "explain",
        "bench",
        "profile",
        "install-wasmtime",
        "patch",
        "opt",
        "compile",
        "run",
        "prove",
        "bisect",
        "completions",
    ] {
        assert!(folder.succeeds(&format!("{command} --help")).contains(&format!("Examples:\n  outrigger {command}")));
        assert!(folder.succeeds("completions bash").contains(command));
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let folder = Folder::with(PRODUCT);
    for arguments in
        [["explain", "in put.clif"], ["opt", "in put.clif"], ["prove", "in put.clif"], ["completions", "zsh"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
        let output =
            command.args(arguments).current_dir(folder.path()).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(1), &[][..]), "{arguments:?}");
    }
}

#[test]
fn bench_times_the_run_lines_of_a_clif_file_and_needs_some() {
    let table = Folder::with(PRODUCT).succeeds("bench FILE --seconds 0");
    assert!(table.contains("\n%product ") && table.contains("\n%power "), "{table}");
    assert!(Folder::with(PRODUCT.replace("; run", "; ")).fails("bench FILE").contains("nothing to run"));
}

#[test]
fn no_command_writes_over_its_input_and_a_dash_is_standard_output() {
    for (text, command) in [
        (PRODUCT, "compile FILE -o"),
        (PRODUCT, "explain FILE --html"),
        (PRODUCT, "bench FILE --seconds 0 --chart"),
        ("(module (func))", "profile FILE --instrument -o"),
    ] {
        let folder = Folder::with(text);
        assert!(folder.fails(&format!("{command} FILE")).contains("would be lost"));
        let output = folder.outrigger(&format!("{command} -"));
        assert!(output.status.success() && output.stdout.len() > 20 && folder.entries() == 1, "{output:?}");
        assert_eq!(fs::read_to_string(folder.path().join("in put.clif")).unwrap(), text);
    }
}

#[test]
fn only_a_release_of_the_series_can_be_installed() {
    assert!(Folder::with("").fails("install-wasmtime --root root --release 49.0.0").contains("fits Wasmtime 48.0.N"));
}
