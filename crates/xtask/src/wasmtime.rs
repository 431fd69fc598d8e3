//! Builds Wasmtime, and runs the tests that need it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::commands::{cargo, cargo_in, outrigger, root, run, target_dir};
use crate::{corpus, packages};

const VARIABLE: &str = "OUTRIGGER_WASMTIME";
pub(crate) const HOST_VARIABLE: &str = "OUTRIGGER_WASM_HOST";

/// Wasmtime itself is built in the user's cache folder, which outlives the checkout.
fn install(outrigger: &Path, name: &str, options: &[&OsStr]) -> Result<PathBuf> {
    let folder = target_dir().join(name);
    run(Command::new(outrigger).args(["install-wasmtime", "--root"]).arg(&folder).args(options))?;
    Ok(folder.join("bin/wasmtime"))
}

/// The one that `OUTRIGGER_WASMTIME` names, or else a lightly optimised build.
pub(crate) fn for_tests() -> Result<PathBuf> {
    named_or_quick("wasmtime-for-tests", &[])
}

pub(crate) fn named_or_quick(name: &str, options: &[&OsStr]) -> Result<PathBuf> {
    match env::var_os(VARIABLE) {
        Some(path) => Ok(std::path::absolute(path)?),
        None => install_quickly(&outrigger()?, name, options),
    }
}

pub(crate) fn install_quickly(outrigger: &Path, name: &str, options: &[&OsStr]) -> Result<PathBuf> {
    install(outrigger, name, &[options, &["--build-dir".as_ref(), quick_build_dir()?.as_os_str()]].concat())
}

/// `fuzz/wasm-host`, which `OUTRIGGER_WASM_HOST` may name. Otherwise it is one more program of the lightly
/// optimised build, and so costs only its linking.
pub(crate) fn wasm_host() -> Result<PathBuf> {
    if let Some(path) = env::var_os(HOST_VARIABLE) {
        return Ok(std::path::absolute(path)?);
    }
    let build_dir = install_quickly(&outrigger()?, "wasmtime-for-tests", &[]).and_then(|_| quick_build_dir())?;
    let (project, target) = (build_dir.join("patched"), build_dir.join("target"));
    let manifest = fs::read_to_string(project.join("Cargo.toml"))?;
    let program = format!("\n[[bin]]\nname = 'wasm-host'\npath = {:?}\n", root().join("fuzz/wasm-host/src/main.rs"));
    fs::write(project.join("Cargo.toml"), manifest.clone() + &program)?;
    let mut build = cargo_in(&project, "build");
    let built = run(build.args(["--release", "--features=all-arch", "--bin=wasm-host", "--target-dir"]).arg(&target));
    fs::write(project.join("Cargo.toml"), manifest)?;
    built.map(|()| target.join("release/wasm-host"))
}

/// Builds the project's own corpus, and gives its folder and `others` as `OUTRIGGER_CORPORA` lists them.
pub(crate) fn corpora(others: &[PathBuf], option: Option<&str>) -> Result<OsString> {
    let own = target_dir().join("corpus");
    corpus::build(&own, &[], option)?;
    let folders = others.iter().map(std::path::absolute).chain([Ok(own.join("wasm"))]);
    Ok(env::join_paths(folders.collect::<Result<Vec<_>, _>>()?)?)
}

pub(crate) fn test(patched: &Path, unmodified: Option<&Path>, also: &[PathBuf]) -> Result<()> {
    packages::ensure(packages::FOR_TESTS)?;
    // Some tests run the command.
    outrigger()?;
    let mut tests = cargo("test");
    tests.args(["--test", "wasmtime", "--", "--ignored"]).env(VARIABLE, patched).env(HOST_VARIABLE, wasm_host()?);
    match unmodified {
        Some(unmodified) => tests.env("UNMODIFIED_WASMTIME", unmodified),
        None => {
            eprintln!("Skipping the comparison with an unmodified Wasmtime: `cargo xtask release-check` makes it");
            tests.args(["--skip", "unmodified::"])
        }
    };
    run_with_corpora(&mut tests, also, "48")
}

/// The tests that need `fuzz/wasm-host` are left out, since that is written for the default series.
pub(crate) fn test_later_series(patched: &Path, series: &str, also: &[PathBuf]) -> Result<()> {
    packages::ensure(packages::FOR_TESTS)?;
    eprintln!("Skipping the generated modules, the sweep of fuel, and the comparison with an unmodified Wasmtime");
    let mut tests = cargo("test");
    tests.args(["--test", "wasmtime", "--", "--ignored", "--skip=generated::", "--skip=fuel::", "--skip=unmodified::"]);
    run_with_corpora(tests.env(VARIABLE, patched), also, series)
}

fn run_with_corpora(tests: &mut Command, also: &[PathBuf], series: &str) -> Result<()> {
    tests.env("OUTRIGGER_CORPORA", corpora(also, Some(&format!("--runner={series}")))?);
    match target_dir().join(format!("corpus/aarch64-runner-{series}")) {
        runner if runner.exists() => _ = tests.env("OUTRIGGER_ARM_RUNNER", runner),
        _ => {
            eprintln!("Skipping the corpus under qemu: its runner needs micromamba");
            tests.args(["--skip", "under_qemu"]);
        }
    }
    run(tests)
}

/// A folder in which cargo optimises only the compiler, and that lightly. It builds Wasmtime in half the time.
pub(crate) fn quick_build_dir() -> Result<PathBuf> {
    // With assertions, Cranelift's build script splits its huge generated functions, which then compile sooner.
    const PROFILE: &str = "opt-level = 0\nlto = 'off'\nbuild-override.debug-assertions = true\n";
    const OPTIMISED: [&str; 11] = [
        "cranelift-codegen",
        "cranelift-entity",
        "cranelift-frontend",
        "iced-x86",
        "outrigger-backend-in-wasmtime",
        "outrigger-check-in-wasmtime",
        "outrigger-in-wasmtime",
        "outrigger-ir-in-wasmtime",
        "outrigger-regalloc-in-wasmtime",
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
