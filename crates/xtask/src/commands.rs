//! Runs cargo and other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Every task builds this selection, since another would turn on other features and build Cranelift again.
pub(crate) const WORKSPACE: [&str; 3] = ["--workspace", "--exclude", "outrigger-fuzz"];

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in crates/")
}

pub(crate) fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub(crate) fn cargo(subcommand: &str) -> Command {
    let mut command = cargo_in(root(), subcommand);
    command.args(WORKSPACE);
    command
}

pub(crate) fn cargo_in(folder: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand).current_dir(folder);
    command
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

/// The checkout's own command, freshly built.
pub(crate) fn outrigger() -> Result<PathBuf> {
    run(cargo("build").arg("--bins"))?;
    Ok(target_dir().join("debug/outrigger"))
}
