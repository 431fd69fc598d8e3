//! Builds Wasmtime, and runs the tests that need it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::commands::{cargo, outrigger, run, target_dir};
use crate::{corpus, packages};

const VARIABLE: &str = "OUTRIGGER_WASMTIME";

/// Wasmtime itself is built in the user's cache folder, which outlives the checkout.
pub(crate) fn install(outrigger: &Path, name: &str, options: &[&OsStr]) -> Result<PathBuf> {
    let folder = target_dir().join(name);
    run(Command::new(outrigger).args(["install-wasmtime", "--root"]).arg(&folder).args(options))?;
    Ok(folder.join("bin/wasmtime"))
}

/// The one that `OUTRIGGER_WASMTIME` names, or else a lightly optimised build.
pub(crate) fn for_tests() -> Result<PathBuf> {
    match env::var_os(VARIABLE) {
        Some(path) => Ok(std::path::absolute(path)?),
        None => install(&outrigger()?, "wasmtime", &["--build-dir".as_ref(), quick_build_dir()?.as_os_str()]),
    }
}

pub(crate) fn test(patched: &Path, unmodified: Option<&Path>, corpora: &[PathBuf]) -> Result<()> {
    packages::ensure(packages::FOR_TESTS)?;
    // Some tests run the command.
    outrigger()?;
    let mut tests = cargo("test");
    tests.args(["--test", "wasmtime", "--", "--ignored"]).env(VARIABLE, patched);
    match unmodified {
        Some(unmodified) => tests.env("UNMODIFIED_WASMTIME", unmodified),
        None => tests.args(["--skip", "unmodified::"]),
    };
    let own = target_dir().join("corpus");
    corpus::build(&own, &[], Some("--runner"))?;
    match own.join("aarch64-runner") {
        runner if runner.exists() => _ = tests.env("OUTRIGGER_ARM_RUNNER", runner),
        _ => {
            eprintln!("Skipping the corpus under qemu: its runner needs micromamba");
            tests.args(["--skip", "under_qemu"]);
        }
    }
    let folders =
        corpora.iter().map(std::path::absolute).chain([Ok(own.join("wasm"))]).collect::<Result<Vec<_>, _>>()?;
    run(tests.env("OUTRIGGER_CORPORA", env::join_paths(folders)?))
}

/// A folder in which cargo optimises only the compiler, and that lightly. It builds Wasmtime in half the time.
fn quick_build_dir() -> Result<PathBuf> {
    // With assertions, Cranelift's build script splits its huge generated functions, which then compile sooner.
    const PROFILE: &str = "opt-level = 0\nlto = 'off'\nbuild-override.debug-assertions = true\n";
    const OPTIMISED: [&str; 7] = [
        "cranelift-codegen",
        "cranelift-entity",
        "cranelift-frontend",
        "outrigger-backend-in-wasmtime",
        "outrigger-in-wasmtime",
        "regalloc2",
        "wasmparser",
    ];
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
    let folder = cache.unwrap_or_else(target_dir).join("outrigger/wasmtime-for-tests");
    let packages = OPTIMISED.map(|name| format!("package.{name}.opt-level = 1\n")).concat();
    fs::create_dir_all(folder.join(".cargo"))?;
    fs::write(folder.join(".cargo/config.toml"), format!("[profile.release]\n{PROFILE}{packages}"))?;
    Ok(folder)
}
