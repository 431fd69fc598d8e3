//! Modules that once gave a wrong result, a false trap or a crash.

use std::path::Path;

use crate::{ON, Wasmtime};

const NO_AVX: &str = "-Ccranelift-has-avx=false,cranelift-has-avx2=false,cranelift-has-fma=false";

fn call(file: &str, settings: &[&str], arguments: &[&str]) -> String {
    let (wasmtime, file) = (Wasmtime::patched(), Path::new(env!("CARGO_MANIFEST_DIR")).join("faults").join(file));
    let mut command = std::process::Command::new(&wasmtime.program);
    let output = command.args(["run", "-Ccache=n", ON, "--invoke=f"]).args(settings).arg(file).args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_byte_that_is_known_to_be_zero_stays_so() {
    assert_eq!(call("known-zero-lane.wat", &[], &["0", "0"]), "1020");
}

#[test]
#[ignore = "needs Wasmtime"]
fn no_unaligned_load_folds_into_a_legacy_instruction() {
    let x64: &[&str] = if cfg!(target_arch = "x86_64") { &[NO_AVX] } else { &[] };
    let unguarded = ["-Wwide-arithmetic", "-Ccranelift-enable-heap-access-spectre-mitigation=false"];
    assert_eq!(call("dropped-store-aligned.wat", &[x64, &unguarded].concat(), &["64", "1", "32", "3"]), "9");
    assert_eq!(call("sse-compare.wat", x64, &["8", "0"]), "3");
}

#[test]
#[ignore = "needs Wasmtime"]
fn lanes_that_a_debugger_could_show_are_not_regrouped() {
    let joins_steps = |settings: &[&str]| {
        let wasmtime = Wasmtime::patched();
        let module = wasmtime.write("lanes.wat", include_str!("../faults/debug-lanes.wat"));
        let mut command = std::process::Command::new(&wasmtime.program);
        command.args(["compile", "-Ccache=n", ON]).args(settings).arg(module).current_dir(&wasmtime.folder);
        assert!(command.env("OUTRIGGER_REPORT", "report").status().unwrap().success());
        std::fs::read_to_string(wasmtime.folder.path().join("report")).unwrap().contains("join-steps")
    };
    assert_eq!([joins_steps(&[]), joins_steps(&["-Ddebug-info"])], [true, false]);
}
