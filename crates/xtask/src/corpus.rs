//! Builds the benchmark programs, and races them.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::commands::{cargo_in, outrigger, root, run, target_dir};
use crate::{backend, packages};

pub(crate) fn build(out: &Path, names: &[String], option: Option<&str>) -> Result<()> {
    packages::ensure(packages::FOR_CORPUS)?;
    run(Command::new("python3").arg(root().join("corpus/build.py")).arg(out).args(names).args(option))
}

pub(crate) fn table(wasmtime: &Path, options: &[OsString]) -> Result<()> {
    let corpus = target_dir().join("corpus");
    let has_llvm = options.iter().any(|option| option == "--llvm");
    packages::ensure(if has_llvm { packages::FOR_PEERS } else { &[] })?;
    build(&corpus, &["all".into()], has_llvm.then_some("--native"))?;
    run(Command::new("python3")
        .arg(root().join("corpus/table.py"))
        .arg(outrigger()?)
        .arg(wasmtime)
        .arg(corpus)
        .args(options))
}

pub(crate) fn applications(wasmtime: &Path, options: &[OsString]) -> Result<()> {
    let script = root().join("corpus/applications.py");
    run(Command::new("python3").arg(script).arg(wasmtime).arg(target_dir().join("corpus/applications")).args(options))
}

pub(crate) fn loops(wasmtime: &Path) -> Result<()> {
    let corpus = target_dir().join("corpus");
    // For the Rust toolchain that it brings.
    build(&corpus, &["sha1".into()], None)?;
    backend::install(&corpus)?;
    let with_both_tiers = corpus.join("bin/outrigger");
    run(Command::new("python3").arg(root().join("corpus/loops.py")).arg(with_both_tiers).arg(wasmtime).arg(corpus))
}

pub(crate) fn reductions(options: &[OsString]) -> Result<()> {
    let corpus = target_dir().join("corpus");
    packages::ensure(packages::FOR_CORPUS)?;
    backend::install(&corpus)?;
    let (script, with_both_tiers) = (root().join("corpus/reductions.py"), corpus.join("bin/outrigger"));
    run(Command::new("python3").arg(script).arg(with_both_tiers).arg(corpus.join("reductions")).args(options))
}

pub(crate) fn counts(wasmtime: &Path, arguments: &[OsString]) -> Result<()> {
    let corpus = target_dir().join("corpus");
    packages::ensure(packages::FOR_TESTS)?;
    build(&corpus, &["lz4".into()], Some("--runner"))?;
    run(cargo_in(&root().join("corpus/runner"), "build").arg("--target-dir").arg(corpus.join("obj/runner")))?;
    std::fs::copy(corpus.join("obj/runner/debug/runner"), corpus.join("x86_64-runner-48"))?;
    run(Command::new("python3").arg(root().join("corpus/counts.py")).arg(wasmtime).arg(corpus).args(arguments))
}
