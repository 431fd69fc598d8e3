//! Real programs.

use crate::{AARCH64, ON, Wasmtime, corpus_modules};

#[test]
#[ignore = "needs Wasmtime"]
fn every_module_prints_the_same_with_the_flag_on() {
    let wasmtime = Wasmtime::patched();
    for module in corpus_modules() {
        let expected = wasmtime.succeeds(&["run"], &module);
        assert!(!expected.is_empty());
        let explicit_checks = ["run", "-Ccranelift-outrigger=on+stress", "-Osignals-based-traps=n", "-Oopt-level=0"];
        for arguments in [&["run", ON][..], &explicit_checks] {
            assert_eq!(wasmtime.succeeds(arguments, &module), expected, "{arguments:?} {}", module.display());
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn every_module_compiles_for_aarch64_alike_with_one_thread_or_many() {
    let wasmtime = Wasmtime::patched();
    for module in corpus_modules() {
        let serial = wasmtime.compile(&["-Ccranelift-outrigger=on", AARCH64, "-Cparallel-compilation=n"], &module);
        assert!(wasmtime.compile(&["-Ccranelift-outrigger=on", AARCH64], &module) == serial, "{}", module.display());
        wasmtime.compile(&[ON, AARCH64], &module);
    }
}
