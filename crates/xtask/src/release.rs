//! Installs the command as users do, outside the checkout, and tries it there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::backend::{self, Upstream};
use crate::commands::{cargo_in, root, run, target_dir};
use crate::{hosts, readme, series, wasmtime};

/// The crates that the command is made of, the command last.
const CRATES: [&str; 12] = [
    "outrigger-build",
    "outrigger-regalloc",
    "outrigger-ir",
    "outrigger-backend",
    "outrigger",
    "outrigger-check",
    "outrigger-wasmtime",
    "outrigger-exec",
    "outrigger-patch",
    "outrigger-prove",
    "outrigger-wasm",
    "outrigger-cli",
];

/// No optimisation takes least time. Cranelift then needs assertions on, to keep its stack frames small.
const QUICK: [&str; 2] = ["--config=profile.release.opt-level=0", "--config=profile.release.debug-assertions=true"];

/// Installs from `cargo package`'s output and from git, and checks that both write the same patched sources.
/// The git route takes the last commit.
pub(crate) fn compare_routes(scratch: &Path, is_quick: bool) -> Result<[PathBuf; 2]> {
    let install = |route: &str| {
        let mut command = cargo_in(scratch, "install");
        command.args(QUICK.iter().filter(|_| is_quick)).arg("--root").arg(scratch.join(route));
        command.arg("--target-dir").arg(target_dir().join("installs"));
        command
    };
    let mut package = cargo_in(root(), "package");
    run(package
        .args(["--no-verify", "--allow-dirty", "--quiet"])
        .args(CRATES.map(|name| format!("--package={name}"))))?;
    let mut from_packages = install("packages");
    for name in CRATES {
        let folder = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        // With new times, or cargo would take an earlier build of the same version for this one.
        run(Command::new("tar")
            .arg("-xmf")
            .arg(target_dir().join(format!("package/{folder}.crate")))
            .current_dir(scratch))?;
        match name {
            "outrigger-cli" => from_packages.args(["--path", &folder]),
            _ => from_packages.arg(format!("--config=patch.crates-io.{name}.path={:?}", scratch.join(folder))),
        };
    }
    run(from_packages.arg("--locked"))?;
    // Cargo would take the build of an earlier commit for this one's.
    let mut clean = cargo_in(root(), "clean");
    clean.args(["--release", "--target-dir"]).arg(target_dir().join("installs"));
    run(clean.args(CRATES.map(|name| format!("--package={name}"))))?;
    run(install("git").args(["--locked", "--git", &git_url(), "outrigger-cli"]))?;

    let commands = ["packages", "git"].map(|route| scratch.join(route).join("bin/outrigger"));
    for (command, project) in commands.iter().zip(["patched-by-packages", "patched-by-git"]) {
        copy_embedding(&scratch.join(project))?;
        run(Command::new(command).arg("patch").arg(scratch.join(project)))?;
        fs::write(scratch.join("sum.wat"), "(module (func (export \"f\") (param i64) (result i64) local.get 0))")?;
        run(Command::new(command).args(["explain", "sum.wat"]).current_dir(scratch))?;
    }
    let same = run(Command::new("diff").args(["-rq", "patched-by-packages", "patched-by-git"]).current_dir(scratch));
    same.context("the two routes write different sources; the git route sees only what is committed")?;
    Ok(commands)
}

fn git_url() -> String {
    format!("file://{}", root().display())
}

fn copy_embedding(to: &Path) -> Result<()> {
    fs::create_dir_all(to.join("src"))?;
    for file in ["Cargo.toml", "Cargo.lock", "dot.wat", "src/main.rs"] {
        fs::copy(root().join("examples/wasmtime-embedding").join(file), to.join(file))?;
    }
    Ok(())
}

pub(crate) fn check(scratch: &Path, corpora: &[PathBuf]) -> Result<()> {
    // That an edit fits a release says nothing of the code that it then gives.
    for upstream in [Upstream::Oldest, Upstream::Newest] {
        backend::test(upstream, None)?;
    }
    for cranelift in series::later() {
        series::test_library(cranelift)?;
        if let Some(wasmtime) = series::wasmtime_on(cranelift) {
            series::test_wasmtime(&wasmtime.to_string(), corpora)?;
        }
    }
    let commands = compare_routes(scratch, false)?;
    for command in &commands {
        run(Command::new(command).args(["bench", "--seconds", "0"]).current_dir(scratch))?;
    }
    let prints = |project: &str, arguments: &[&str], expected: &str| -> Result<()> {
        let mut command = cargo_in(&scratch.join(project), "run");
        let output = command
            .args(arguments)
            .env("CARGO_TARGET_DIR", target_dir().join("installs"))
            .stderr(std::process::Stdio::inherit())
            .output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success() && printed.contains(expected), "{project} printed {printed:?}");
        Ok(())
    };
    for (step, module) in [(&["--instrument"][..], "counting.wasm"), (&["--merge", "run.counts"], "tuned.wasm")] {
        run(Command::new(&commands[1])
            .args(["profile", "dot.wat", "-o", module])
            .args(step)
            .current_dir(scratch.join("patched-by-git")))?;
        prints("patched-by-git", &[module], "the dot product is 1496")?;
    }

    let manifest =
        format!("[package]\nname = 'user'\nedition = '2024'\n[dependencies]\noutrigger.git = {:?}\n", git_url());
    fs::create_dir_all(scratch.join("user/src"))?;
    fs::write(scratch.join("user/Cargo.toml"), manifest)?;
    fs::write(scratch.join("user/src/main.rs"), "fn main() { println!(\"{:?}\", outrigger::tiers()) }")?;
    prints("user", &[], "clif")?;

    hosts::test(&commands[0], None)?;
    hosts::test_c_api(&commands[0])?;
    let unmodified = wasmtime::install_quickly(&commands[1], "wasmtime-unmodified", &["--unmodified".as_ref()])?;
    let home = scratch.join("home");
    readme::run_commands(&home, &unmodified)?;
    wasmtime::test(&home.join(".local/bin/wasmtime"), Some(&unmodified), corpora)
}
