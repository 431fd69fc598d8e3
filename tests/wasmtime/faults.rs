//! Modules that once gave a wrong result, a false trap or a crash.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{Listing, reference_isa};

use crate::code::first_function;
use crate::{ON, Wasmtime, X64};

const NO_AVX: &str = "-Ccranelift-has-avx=false,cranelift-has-avx2=false,cranelift-has-fma=false";

fn fault(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("faults").join(file)
}

fn invoke(file: &str, export: &str, settings: &[&str], arguments: &[&str]) -> Output {
    let mut command = Command::new(Wasmtime::patched().program);
    command.args(["run", "-Ccache=n", ON, "--invoke", export]).args(settings).arg(fault(file)).args(arguments);
    command.output().unwrap()
}

fn call(file: &str, settings: &[&str], arguments: &[&str]) -> String {
    let output = invoke(file, "f", settings, arguments);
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
        let mut command = Command::new(&wasmtime.program);
        command.args(["compile", "-Ccache=n", ON]).args(settings).arg(module).current_dir(&wasmtime.folder);
        assert!(command.env("OUTRIGGER_REPORT", "report").status().unwrap().success());
        std::fs::read_to_string(wasmtime.folder.path().join("report")).unwrap().contains("join-steps")
    };
    assert_eq!([joins_steps(&[]), joins_steps(&["-Ddebug-info"])], [true, false]);
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_carry_out_of_32_bits_gives_its_sum_and_its_trap() {
    assert_eq!(invoke("cancelled-extension.wat", "carries", &[], &["-10", "100"]).stdout, b"4294967296\n");
    let checked = invoke("cancelled-extension-trap.wat", "checked", &[], &["-10", "100"]);
    assert!(String::from_utf8_lossy(&checked.stderr).contains("`unreachable` instruction executed"), "{checked:?}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_empty_bulk_operation_does_not_vouch_for_the_byte_at_its_address() {
    for export in ["load", "store"] {
        let at = |address| invoke("empty-fill.wat", export, &["-Osignals-based-traps=n"], &[address]);
        assert!(at("65535").status.success());
        let past = at("65536");
        assert!(String::from_utf8_lossy(&past.stderr).contains("out of bounds memory access"), "{past:?}");
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_stack_probe_overwrites_no_register() {
    for size in 4..=12 {
        let setting = format!("-Ccranelift-probestack_size_log2={size}");
        Wasmtime::patched().succeeds(&["wast", ON, &setting], &fault("probestack.wast"));
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn an_atomic_load_stays() {
    let artifact = Wasmtime::patched().compile(&[ON, "-Wthreads", X64], &fault("atomic-load.wat"));
    let listing =
        Listing::decode(&first_function(&artifact), &reference_isa(&"x86_64".parse::<Machine>().unwrap())).unwrap();
    assert_eq!(listing.count("movl 8("), 1, "{listing}");
}

#[test]
#[ignore = "needs Wasmtime"]
fn inlining_leaves_room_among_cranelifts_memory_flags() {
    let wasmtime = Wasmtime::patched();
    for (read, set) in [(65_400, 200), (16_000, 4000)] {
        let each = |range: std::ops::Range<u32>, text: &dyn Fn(u32) -> String| String::from_iter(range.map(text));
        let module = format!(
            "(module {} {} (func {} {}))",
            each(0..read + set, &|_| "(global (mut i32) (i32.const 0))".into()),
            each(read..read + set, &|global| format!("(func (global.set {global} (i32.const 1)))")),
            each(0..read, &|global| format!("(drop (global.get {global}))")),
            each(0..set, &|setter| format!("call {setter} "))
        );
        wasmtime.compile(&["-Ccranelift-outrigger=on+check"], &wasmtime.write("globals.wat", &module));
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn a_module_is_read_about_once_however_many_are_compiled_at_a_time() {
    const MODULES: usize = 16;
    let small = String::from_iter(
        (0..300).map(|factor| format!("(func (param i32) (result i32) (i32.mul (local.get 0) (i32.const {factor})))")),
    );
    let wasmtime = Wasmtime::patched();
    let component =
        wasmtime.write("many.wat", &format!("(component {})", format!("(core module {small})").repeat(MODULES)));
    let mut command = Command::new(&wasmtime.program);
    command.args(["compile", "-Ccache=n", ON]).arg(component).current_dir(&wasmtime.folder);
    let output = command.env("RAYON_NUM_THREADS", "16").env("WASMTIME_LOG", "outrigger=debug").output().unwrap();
    let reads = String::from_utf8_lossy(&output.stderr).matches("reading module").count();
    assert!(output.status.success() && (MODULES..10 * MODULES).contains(&reads), "{reads}");
}
