//! Tests the other series of Cranelift and Wasmtime than the default.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::backend::cargo_with_tier;
use crate::commands::{outrigger, root, run, target_dir};
use crate::wasmtime;

/// The minor versions of Cranelift after the default.
pub(crate) fn later() -> impl Iterator<Item = u32> {
    outrigger_build::SERIES.skip(1)
}

/// The series of Wasmtime that the backend tier supports on that Cranelift.
pub(crate) fn wasmtime_on(minor: u32) -> Option<u32> {
    outrigger_build::WASMTIME.into_iter().find(|wasmtime| wasmtime + outrigger_build::CRANELIFT_AHEAD_BY == minor)
}

/// Builds `tests/suite/series.rs` as an embedder of that series would, with the backend tier if there is one for it.
pub(crate) fn test_library(minor: u32) -> Result<()> {
    let (folder, library) =
        (target_dir().join(format!("series-{minor}")), root().join(format!("series/{minor}/outrigger")));
    let mut manifest = format!(
        "[package]\nname = 'embedder'\nedition = '2024'\n[workspace]\n[profile.dev]\ndebug = false\n\
        [[test]]\nname = 'series'\npath = {:?}\n[dependencies]\n\
        outrigger = {{ package = 'outrigger-cranelift-{minor}', path = {library:?} }}\n\
        cranelift-codegen = {{ version = '0.{minor}', features = ['x86', 'arm64'] }}\n",
        root().join("tests/suite/series.rs")
    );
    for name in ["frontend", "jit", "module"] {
        manifest += &format!("cranelift-{name} = '0.{minor}'\n");
    }
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    if wasmtime_on(minor).is_some() {
        run(Command::new(outrigger()?).arg("patch").arg(&folder))?;
    }
    run(cargo_with_tier(&folder, "test").arg("--ignore-rust-version"))
}

/// Builds that series of Wasmtime, and runs the tests that need one.
pub(crate) fn test_wasmtime(series: &str, corpora: &[PathBuf]) -> Result<()> {
    let options = ["--release", series, "--ignore-rust-version"].map(AsRef::as_ref);
    let patched = wasmtime::named_or_quick(&format!("wasmtime-{series}"), &options)?;
    wasmtime::test_later_series(&patched, series, corpora)
}
