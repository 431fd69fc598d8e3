//! Builds with the backend tier. The checkout itself stays on unmodified crates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::commands::{WORKSPACE, cargo_in, outrigger, root, run, target_dir};
use crate::packages;

/// Which patch release of Cranelift and Wasmtime to build on.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Upstream {
    Locked,
    Oldest,
    Newest,
}

/// A workspace of links to this one, with its own manifest and lock file, which `outrigger patch` has changed.
pub(crate) fn workspace() -> Result<PathBuf> {
    workspace_on(Upstream::Locked)
}

fn workspace_on(upstream: Upstream) -> Result<PathBuf> {
    let folder = target_dir().join(match upstream {
        Upstream::Locked => "backend",
        Upstream::Oldest => "backend-oldest",
        Upstream::Newest => "backend-newest",
    });
    fs::create_dir_all(&folder)?;
    for name in ["Cargo.toml", "Cargo.lock"] {
        fs::copy(root().join(name), folder.join(name))?;
    }
    for name in ["crates", "examples", "fuzz", "tests"].into_iter().filter(|name| !folder.join(name).exists()) {
        // A link may be left from before the checkout moved.
        _ = fs::remove_file(folder.join(name));
        link(root().join(name), folder.join(name)).with_context(|| format!("cannot link {name}"))?;
    }
    match upstream {
        Upstream::Locked => {}
        Upstream::Oldest => {
            let manifest = fs::read_to_string(folder.join("Cargo.toml"))?;
            let pinned = manifest.replace("\"0.135.0\"", "\"=0.135.0\"").replace("\"48.0.11\"", "\"=48.0.0\"");
            fs::write(folder.join("Cargo.toml"), pinned)?;
            run(cargo_in(&folder, "update").arg("--quiet"))?;
        }
        Upstream::Newest => run(cargo_in(&folder, "update").arg("--quiet"))?,
    }
    patch(&folder)?;
    Ok(folder)
}

/// Runs the end-to-end tests, which execute code for both targets.
pub(crate) fn test(upstream: Upstream, filter: Option<String>) -> Result<()> {
    packages::ensure(packages::FOR_TESTS)?;
    let mut tests = cargo_with_tier(&workspace_on(upstream)?, "test");
    tests.args(WORKSPACE).args(["--lib", "--test", "suite", "--test", "commands"]).args(filter);
    run(tests.env("OUTRIGGER_TIERS", "backend"))
}

#[cfg(unix)]
use std::os::unix::fs::symlink as link;
#[cfg(windows)]
use std::os::windows::fs::symlink_dir as link;

fn patch(project: &Path) -> Result<()> {
    run(Command::new(outrigger()?).arg("patch").arg(project))
}

/// Cargo in that workspace. It builds under its own `target`, so that neither build's programs replace the other's.
pub(crate) fn cargo_with_tier(workspace: &Path, subcommand: &str) -> Command {
    let mut command = cargo_in(workspace, subcommand);
    command.env("CARGO_TARGET_DIR", workspace.join("target"));
    command
}

pub(crate) fn install(into: &Path) -> Result<()> {
    let workspace = workspace()?;
    run(cargo_with_tier(&workspace, "build").args(["--release", "--package", "outrigger-cli"]))?;
    let name = format!("outrigger{}", std::env::consts::EXE_SUFFIX);
    let (staged, installed) = (into.join("bin/.outrigger-new"), into.join("bin").join(&name));
    fs::create_dir_all(into.join("bin"))
        .and_then(|()| fs::copy(workspace.join("target/release").join(name), &staged))
        .and_then(|_| fs::rename(&staged, &installed))
        .with_context(|| format!("cannot write {}", installed.display()))?;
    println!("Installed {}", installed.display());
    Ok(())
}

pub(crate) fn lint() -> Result<()> {
    // Every target, since the tier has code for each.
    let options = ["--package=outrigger-backend", "--all-targets", "--features=cranelift-codegen/all-native-arch"];
    run(cargo_with_tier(&workspace()?, "clippy").args(options).args(["--", "--deny", "warnings"]))
}
