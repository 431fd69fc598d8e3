//! Builds the `wasmtime` command and puts it in place, whole or not at all.

use std::env::consts::EXE_SUFFIX;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use cargo_metadata::Message;

use crate::series::Release;
use crate::wasmtime::{Flavour, write_sources};
use crate::{Error, cargo};

/// What `install_wasmtime` is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Another installation is using the build folder.
    Wait,
    Fetch,
    /// Cargo shows its own progress on standard error.
    Build,
    Install,
}

/// Builds `root/bin/wasmtime`, and gives its path. `build_dir` keeps what makes the next build quicker.
pub fn install_wasmtime(
    root: &Path,
    build_dir: &Path,
    release: Release,
    flavour: Flavour,
    mut on: impl FnMut(Step),
) -> Result<PathBuf, Error> {
    let bin = root.join("bin");
    check_writable(&bin)?;
    let build_dir = path::absolute(build_dir).map_err(Error::io("find", build_dir))?;
    fs::create_dir_all(&build_dir).map_err(Error::io("create", &build_dir))?;
    let lock_path = build_dir.join("lock");
    let lock = File::create(&lock_path).map_err(Error::io("create", &lock_path))?;
    if lock.try_lock().is_err() {
        on(Step::Wait);
        lock.lock().map_err(Error::io("lock", &lock_path))?;
    }

    on(Step::Fetch);
    let project = write_sources(&build_dir, release, flavour)?;
    on(Step::Build);
    let built = build(&project, &build_dir.join("target"))?;
    on(Step::Install);
    if flavour == Flavour::Patched {
        try_the_flag(&built, &build_dir)?;
    }
    let installed = bin.join(format!("wasmtime{EXE_SUFFIX}"));
    let staged = bin.join(format!(".wasmtime-{}", std::process::id()));
    let moved =
        fs::create_dir_all(&bin).and_then(|()| fs::copy(&built, &staged)).and_then(|_| fs::rename(&staged, &installed));
    moved.inspect_err(|_| _ = fs::remove_file(&staged)).map_err(Error::io("write", &installed))?;
    Ok(installed)
}

/// Fails now, and not after a long build, if `folder` could not be made or written. It leaves nothing behind.
fn check_writable(folder: &Path) -> Result<(), Error> {
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let probe = nearest.join(format!(".outrigger-{}", std::process::id()));
    File::create(&probe).and_then(|_| fs::remove_file(&probe)).map_err(Error::io("install into", folder))
}

fn build(project: &Path, target_dir: &Path) -> Result<PathBuf, Error> {
    let mut command = cargo::command();
    // `all-arch` lets the command compile for aarch64 on x86_64, and the other way round.
    command.args([
        "build",
        "--release",
        "--features=all-arch",
        "--bin=wasmtime",
        "--message-format=json-render-diagnostics",
    ]);
    command.arg("--target-dir").arg(target_dir).current_dir(project).stderr(std::process::Stdio::inherit());
    const WHAT: &str = "building Wasmtime";
    let messages = cargo::output(WHAT, &mut command)?;
    let executables = Message::parse_stream(&messages[..]).filter_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => artifact.executable.map(PathBuf::from),
        _ => None,
    });
    executables.last().ok_or(Error::Command { what: WHAT, output: "cargo named no executable".into() })
}

fn try_the_flag(wasmtime: &Path, scratch: &Path) -> Result<(), Error> {
    let module = scratch.join("check.wat");
    fs::write(&module, r#"(module (func (export "_start")))"#).map_err(Error::io("write", &module))?;
    let arguments = ["run", "-C", "cache=n", "-C", "cranelift-outrigger=on"];
    cargo::output("trying the new Wasmtime", Command::new(wasmtime).args(arguments).arg(module)).map(drop)
}
