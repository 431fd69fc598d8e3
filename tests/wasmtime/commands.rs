//! `outrigger profile` and `outrigger bench`, run as a user would run them.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use outrigger::profile::{self, SECTION, Site};

use crate::{ON, Wasmtime, corpus_modules};

const SAMPLE: &str = include_str!("../profiles/sample.wat");

/// Prints the time if `NOISY` is 1, and then does `END`.
const COMMAND: &str = r#"(module
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $time (param i32 i64 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\08\00\00\00\00\00\00\00\00\00\00\00the end\n")
  (func (export "_start")
    (if (i32.const NOISY) (then (drop (call $time (i32.const 0) (i64.const 1) (i32.const 16)))))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    END))"#;

fn command(noisy: u8, end: &str) -> String {
    COMMAND.replace("NOISY", &noisy.to_string()).replace("END", end)
}

impl Wasmtime {
    fn outrigger(&self, arguments: &str) -> Output {
        self.outrigger_command(arguments).output().unwrap()
    }

    pub(crate) fn outrigger_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap().parent().unwrap().with_file_name("outrigger"));
        let runs = !["explain", "check", "--instrument", "--merge"].iter().any(|word| arguments.contains(word));
        command.args(arguments.split(' ')).args(runs.then(|| format!("--wasmtime={}", self.program.display())));
        command.current_dir(&self.folder).env("XDG_CACHE_HOME", self.folder.path());
        command
    }

    pub(crate) fn prints(&self, arguments: &str) -> String {
        let output = self.outrigger(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub(crate) fn refuses(&self, arguments: &str, cause: &str) {
        let output = self.outrigger(arguments);
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_export_is_profiled_as_the_stored_sample_was_and_a_second_run_adds_to_it() {
    let wasmtime = Wasmtime::patched();
    wasmtime.write("sample.wat", SAMPLE);
    wasmtime.prints("profile sample.wat -o tuned.wasm --invoke run(100000)");
    assert!(
        fs::read(wasmtime.folder.path().join("tuned.wasm")).unwrap() == include_bytes!("../profiles/version-1.wasm")
    );
    wasmtime.prints("profile tuned.wasm -o tuned.wasm --invoke run(256) --wasmtime-arg=-Opooling-allocator");
    assert!(wasmtime.prints("explain tuned.wasm --function common").contains("in 99865 calls"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_components_saved_counters_are_merged_and_those_of_other_code_refused() {
    let wasmtime = Wasmtime::patched();
    let component =
        "(component (core module $m (func $work (drop (i32.const 1))) (func $start (call $work) (call $work))
        (start $start)) (core instance (instantiate $m)))";
    wasmtime.write("plugin.wat", component);
    wasmtime.prints("profile plugin.wat --instrument -o counting.wasm");
    let list = wasmtime.succeeds(&["run", "--invoke=outrigger-counters-n0()"], "counting.wasm".as_ref());
    let list = String::from_utf8(list).unwrap();
    let counters = Vec::from_iter(list.trim_matches(['[', ']', '\n']).split(", ").map(|byte| byte.parse().unwrap()));
    for (name, length) in [("monday", counters.len()), ("tuesday", counters.len()), ("cut", 25)] {
        fs::write::<_, &[u8]>(wasmtime.folder.path().join(name), &counters[..length]).unwrap();
    }
    wasmtime.prints("profile plugin.wat --merge monday tuesday -o tuned.wasm");
    let explained = wasmtime.prints("explain tuned.wasm --function work");
    assert!(explained.contains("in 4 calls"), "{explained}");
    wasmtime.write("other.wat", &component.replace("const 1", "const 2"));
    wasmtime.refuses("profile other.wat --merge monday -o tuned.wasm", "monday was recorded from other code");
    wasmtime.refuses("profile plugin.wat --merge cut -o tuned.wasm", "cut is cut short");
    wasmtime.refuses("profile plugin.wat --merge other.wat -o tuned.wasm", "other.wat does not hold counters");
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_profile_of_an_unknown_version_gives_one_warning() {
    let wasmtime = Wasmtime::patched();
    let module = wasmtime.write("later.wat", r#"(module (func) (func) (func) (@custom "outrigger.profile" "\02"))"#);
    let output = wasmtime.output(&["compile", ON], &module);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).matches("version 2").count() == 1,
        "{output:?}"
    );
}

#[test]
#[ignore = "needs Wasmtime"]
fn counts_survive_an_exit_and_a_run_that_fails_writes_nothing() {
    let wasmtime = Wasmtime::patched();
    for (end, cause) in [("(call $exit (i32.const 3))", "nothing was written"), ("unreachable", "unreachable")] {
        wasmtime.write("fails.wat", &command(0, end));
        wasmtime.refuses("profile fails.wat -o tuned.wasm", cause);
        assert!(!wasmtime.folder.path().join("tuned.wasm").exists());
    }
    wasmtime.write("exits.wat", &command(0, "(call $exit (i32.const 0))"));
    assert_eq!(wasmtime.prints("profile exits.wat -o tuned.wasm"), "the end\n");
    assert!(wasmtime.prints("explain tuned.wasm").contains("100.0% of the work, in 1 calls"));
}

#[test]
#[ignore = "needs Wasmtime"]
fn real_programs_print_the_same_while_they_train_and_afterwards() {
    let wasmtime = Wasmtime::patched();
    let mut modules = corpus_modules();
    modules.retain(|module| {
        ["lz4", "zstd", "sqlite", "x25519_51"].iter().any(|name| module.file_stem().unwrap() == *name)
    });
    assert_eq!(modules.len(), 4);
    for module in &modules {
        let expected = wasmtime.succeeds(&["run"], module);
        fs::copy(module, wasmtime.folder.path().join("app.wasm")).unwrap();
        assert_eq!(wasmtime.prints("profile app.wasm -o tuned.wasm").as_bytes(), expected);
        // Without `branches`, SQLite has a prologue that could come late and has no code.
        for flag in [ON, "-Ccranelift-outrigger=on+no-branches"] {
            assert_eq!(wasmtime.succeeds(&["run", flag], &wasmtime.folder.path().join("tuned.wasm")), expected);
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_function_with_no_room_for_more_locals_is_counted_like_any_other() {
    let wasmtime = Wasmtime::patched();
    let [few, most] = [1, 49_999].map(|locals| {
        let module = format!(
            "(module (func (export \"f\") (param i32) (local{})
              (loop (block (block (br_table 0 1 0 1 (local.get 0))))
                (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))",
            " i32".repeat(locals)
        );
        wasmtime.write("locals.wat", &module);
        wasmtime.prints("profile locals.wat -o tuned.wasm --invoke f(9)");
        let tuned = fs::read(wasmtime.folder.path().join("tuned.wasm")).unwrap();
        let name = tuned.windows(SECTION.len()).rposition(|name| name == SECTION.as_bytes()).unwrap();
        let counts = profile::read(&tuned[name + SECTION.len()..]).unwrap().pop_first().unwrap().1;
        Vec::from_iter(counts.sites.into_iter().map(|(_, site)| site))
    });
    assert!(few.contains(&Site::Table(vec![(1, 1), (2, 1), (3, 7)])), "{few:?}");
    assert_eq!(few, most);
}

#[test]
#[ignore = "needs Wasmtime"]
fn bench_times_an_export_after_its_set_up_with_stubs_and_fuel() {
    let wasmtime = Wasmtime::patched();
    wasmtime.write("library.wat", &SAMPLE.replace("(memory", "(import \"env\" \"log\" (func (param i32))) (memory"));
    wasmtime.refuses("bench library.wat --stub-imports", "run");
    wasmtime.refuses("bench library.wat --invoke run(9)", "--stub-imports");
    let table = wasmtime.prints("bench library.wat --seconds 0 --stub-imports --invoke run(99) --invoke run($1) --wasmtime-arg=-Wfuel=100000000000");
    assert!(table.contains("\nlibrary "), "{table}");
    wasmtime.refuses("bench library.wat --stub-imports --invoke run(9) --set has_nothing=true", "has_nothing");
}

#[test]
#[ignore = "needs Wasmtime"]
fn bench_blames_nobody_for_output_that_varies_and_ends_a_run_that_does_not() {
    let wasmtime = Wasmtime::patched();
    wasmtime.write("clock.wat", &command(1, ""));
    assert!(wasmtime.prints("bench clock.wat --seconds 0").contains("output varies by itself"));
    wasmtime.write("endless.wat", &command(0, "(loop (br 0))"));
    wasmtime.refuses("bench endless.wat --timeout 1", "--timeout");
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_status_other_than_zero_is_timed_and_is_profiled_if_it_is_named() {
    let wasmtime = Wasmtime::patched();
    wasmtime.write("solver.wat", &command(0, "(call $exit (i32.const 20))"));
    assert!(wasmtime.prints("bench solver.wat --seconds 0").contains("solver"));
    wasmtime.refuses("profile solver.wat -o tuned.wasm", "give `--exit-status 20`");
    wasmtime.refuses("profile solver.wat -o tuned.wasm --exit-status 10", "nothing was written");
    assert_eq!(wasmtime.prints("profile solver.wat -o tuned.wasm --exit-status 20"), "the end\n");
    // Wasmtime's own status for a trap is no exit of the program's.
    wasmtime.write("traps.wat", &command(0, "unreachable"));
    wasmtime.refuses("bench traps.wat --seconds 0", "unreachable");
    wasmtime.refuses("profile traps.wat -o tuned.wasm --exit-status 134", "nothing was written");
}

/// It traps unless its input has 300,000 bytes.
const FILTER: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\00\10\00\00")
  (func (export "_start") (local $total i32)
    (loop
      (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
      (local.set $total (i32.add (local.get $total) (i32.load (i32.const 8))))
      (br_if 0 (i32.load (i32.const 8))))
    (if (i32.ne (local.get $total) (i32.const 300000)) (then unreachable))))"#;

#[test]
#[ignore = "needs Wasmtime"]
fn bench_gives_every_run_the_same_input_and_does_not_wait_for_input_that_nobody_reads() {
    let wasmtime = Wasmtime::patched();
    let start =
        |arguments| wasmtime.outrigger_command(arguments).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    wasmtime.write("filter.wat", FILTER);
    wasmtime.refuses("bench filter.wat --seconds 0", "unreachable");
    let mut bench = start("bench filter.wat filter.wat --seconds 0");
    bench.stdin.take().unwrap().write_all(&vec![7; 300_000]).unwrap();
    assert!(bench.wait().unwrap().success());

    wasmtime.write("deaf.wat", &command(0, ""));
    let mut bench = start("bench deaf.wat --seconds 0");
    let _open_pipe = bench.stdin.take();
    assert!(bench.wait().unwrap().success());
}
