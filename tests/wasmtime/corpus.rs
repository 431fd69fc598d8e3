//! Real programs.

use std::env;
use std::process::Command;

use crate::{AARCH64, ON, Wasmtime, corpus_modules};

/// The runner has none of these.
pub(crate) const NO_COMPONENTS: &str = "-Wcomponent-model=n,component-model-map=n,concurrency-support=n";

#[test]
#[ignore = "needs Wasmtime"]
fn every_module_prints_the_same_with_the_flag_on() {
    let wasmtime = Wasmtime::patched();
    for module in corpus_modules() {
        let expected = wasmtime.succeeds(&["run"], &module);
        assert!(!expected.is_empty());
        let explicit_checks =
            ["run", "-Ccranelift-outrigger=on+stress+verify", "-Osignals-based-traps=n", "-Oopt-level=0"];
        for arguments in [&["run", ON][..], &explicit_checks] {
            assert_eq!(wasmtime.succeeds(arguments, &module), expected, "{arguments:?} {}", module.display());
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn modules_of_up_to_half_a_megabyte_compile_alike_with_one_thread_or_many() {
    let wasmtime = Wasmtime::patched();
    for module in corpus_modules().into_iter().filter(|module| module.metadata().unwrap().len() <= 1 << 19) {
        for options in [&["-Ccranelift-outrigger=on+check"][..], &["-Ccranelift-outrigger=on+check", AARCH64]] {
            let serial = wasmtime.compile(&[options, &["-Cparallel-compilation=n"]].concat(), &module);
            assert!(wasmtime.compile(options, &module) == serial, "{}", module.display());
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn every_module_prints_the_same_for_aarch64_under_qemu() {
    let (wasmtime, runner) = (Wasmtime::patched(), env::var_os("OUTRIGGER_ARM_RUNNER").expect("use `cargo xtask`"));
    for module in corpus_modules() {
        wasmtime.compile(&[ON, AARCH64, "-Ccranelift-has_dotprod", NO_COMPONENTS], &module);
        let output =
            Command::new("qemu-aarch64").arg(&runner).arg(wasmtime.folder.path().join("out.cwasm")).output().unwrap();
        assert!(output.status.success(), "{}: {}", module.display(), String::from_utf8_lossy(&output.stderr));
        assert_eq!(output.stdout, wasmtime.succeeds(&["run"], &module), "{}", module.display());
    }
}
