//! Comparisons with the same release built without the flag. `cargo xtask release-check` runs them.

use object::{Object, ObjectSection};

use crate::{AARCH64, ON, Wasmtime, corpus_modules};

fn code(artifact: &[u8]) -> &[u8] {
    object::File::parse(artifact).unwrap().section_by_name(".text").unwrap().data().unwrap()
}

fn both() -> (Wasmtime, Wasmtime) {
    (Wasmtime::patched(), Wasmtime::named_by("UNMODIFIED_WASMTIME"))
}

#[test]
#[ignore = "needs Wasmtime"]
fn with_the_flag_off_artifacts_are_byte_identical() {
    let (patched, unmodified) = both();
    for module in corpus_modules() {
        for target in [&[][..], &[AARCH64]] {
            let expected = unmodified.compile(target, &module);
            assert!(patched.compile(target, &module) == expected, "{}", module.display());
            assert!(patched.compile(&[target, &["-Ccranelift-outrigger=off"]].concat(), &module) == expected);
        }
    }
}

#[test]
#[ignore = "needs Wasmtime"]
fn artifacts_made_with_the_flag_on_load_and_run() {
    let (patched, unmodified) = both();
    for module in corpus_modules() {
        // Other sections differ whatever the code is, since one holds the fingerprint.
        assert!(code(&patched.compile(&[ON], &module)) != code(&unmodified.compile(&[], &module)));
        let printed = unmodified.succeeds(&["run", "--allow-precompiled"], &patched.folder.path().join("out.cwasm"));
        assert_eq!(printed, unmodified.succeeds(&["run"], &module), "{}", module.display());
    }
}
