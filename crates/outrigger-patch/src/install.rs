//! Builds the `wasmtime` command and puts it in place, whole or not at all.

use std::env::consts::EXE_SUFFIX;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use cargo_metadata::Message;

use crate::series::Release;
use crate::wasmtime::{Flavour, write_sources};
use crate::{Error, cargo};

/// What `install_wasmtime`, `install_c_api` or `compiler` is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Another installation is using the build folder.
    Wait,
    Fetch,
    /// Cargo shows its own progress on standard error.
    Build,
    Install,
}

/// What to build, and where.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    /// It keeps what makes the next build quicker.
    pub folder: &'a Path,
    pub release: Release,
    /// Builds with an older Rust than upstream asks for, which often works.
    pub ignores_rust_version: bool,
}

impl Build<'_> {
    /// Fails now, where cargo would only after fetching, and with a list of fifty crates.
    pub(crate) fn check_rust(&self) -> Result<(), Error> {
        let text = cargo::output("asking for Rust's version", cargo::command().arg("--version"))?;
        let text = String::from_utf8_lossy(&text);
        let found = text.split_whitespace().nth(1).unwrap_or_default();
        let (minor, needed) =
            (found.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()), self.release.series.rust);
        if !self.ignores_rust_version && minor.is_some_and(|minor| minor < needed) {
            return Err(Error::OldRust { release: self.release.to_string(), needed, found: found.into() });
        }
        Ok(())
    }
}

/// Makes `folder`, and keeps other builds out of it until the file is dropped.
pub(crate) fn lock(folder: &Path, on: &mut impl FnMut(Step)) -> Result<(PathBuf, File), Error> {
    let folder = path::absolute(folder).map_err(Error::io("find", folder))?;
    fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
    let path = folder.join("lock");
    let lock = File::create(&path).map_err(Error::io("create", &path))?;
    if lock.try_lock().is_err() {
        on(Step::Wait);
        lock.lock().map_err(Error::io("lock", &path))?;
    }
    Ok((folder, lock))
}

/// Builds `root/bin/wasmtime`, and gives its path.
pub fn install_wasmtime(
    root: &Path,
    what: Build,
    flavour: Flavour,
    mut on: impl FnMut(Step),
) -> Result<PathBuf, Error> {
    let bin = root.join("bin");
    check_writable(&bin)?;
    what.check_rust()?;
    let (build_dir, _lock) = lock(what.folder, &mut on)?;

    on(Step::Fetch);
    let project = write_sources(&build_dir, what.release, flavour)?;
    on(Step::Build);
    // `all-arch` lets the command compile for aarch64 on x86_64, and the other way round.
    let built = build("building Wasmtime", &project, &["--features=all-arch", "--bin=wasmtime"], what)?.remove(0);
    on(Step::Install);
    if flavour == Flavour::Patched {
        try_the_flag(&built, &build_dir)?;
    }
    let installed = bin.join(format!("wasmtime{EXE_SUFFIX}"));
    move_into_place(&built, &installed)?;
    Ok(installed)
}

/// Copies a file, which appears in one step or not at all.
pub(crate) fn move_into_place(built: &Path, to: &Path) -> Result<(), Error> {
    let folder = to.parent().expect("it is in a folder");
    let staged = folder.join(format!(".outrigger-{}", std::process::id()));
    let moved =
        fs::create_dir_all(folder).and_then(|()| fs::copy(built, &staged)).and_then(|_| fs::rename(&staged, to));
    moved.inspect_err(|_| _ = fs::remove_file(&staged)).map_err(Error::io("write", to))
}

/// Fails now, and not after a long build, if `folder` could not be made or written. It leaves nothing behind.
pub(crate) fn check_writable(folder: &Path) -> Result<(), Error> {
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let probe = nearest.join(format!(".outrigger-{}", std::process::id()));
    File::create(&probe).and_then(|_| fs::remove_file(&probe)).map_err(Error::io("install into", folder))
}

/// Builds the project's one program or library, in a folder `target` beside the project, and gives its files.
pub(crate) fn build(task: &'static str, project: &Path, options: &[&str], what: Build) -> Result<Vec<PathBuf>, Error> {
    let mut command = cargo::command();
    command.args(["build", "--release", "--message-format=json-render-diagnostics"]).args(options);
    command.args(what.ignores_rust_version.then_some("--ignore-rust-version"));
    command.arg("--target-dir").arg(project.with_file_name("target"));
    let messages = cargo::output(task, command.current_dir(project).stderr(std::process::Stdio::inherit()))?;
    let mut files = Vec::new();
    for message in Message::parse_stream(&messages[..]) {
        // The project's own comes last.
        if let Ok(Message::CompilerArtifact(artifact)) = message {
            files = artifact.executable.map_or(artifact.filenames, |program| vec![program]);
        }
    }
    if files.is_empty() {
        return Err(Error::Command { what: task, output: "cargo named nothing that it built".into() });
    }
    Ok(files.into_iter().map(PathBuf::from).collect())
}

fn try_the_flag(wasmtime: &Path, scratch: &Path) -> Result<(), Error> {
    let module = scratch.join("check.wat");
    fs::write(&module, r#"(module (func (export "_start")))"#).map_err(Error::io("write", &module))?;
    let arguments = ["run", "-C", "cache=n", "-C", "cranelift-outrigger=on"];
    cargo::output("trying the new Wasmtime", Command::new(wasmtime).args(arguments).arg(module)).map(drop)
}
