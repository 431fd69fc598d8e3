//! Runs the cached compiler of a release, which has both tiers.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outrigger::Spec;
use outrigger_patch::{Build, Release, Step};

use super::host::Host;
use crate::build_options::BuildOptions;

pub(crate) struct Compiler {
    program: PathBuf,
}

#[derive(Clone, Copy)]
pub(crate) enum Settings<'a> {
    Like(&'a Host),
    /// Those of `wasmtime compile`.
    Arguments(&'a [OsString]),
}

pub(crate) struct Compiled {
    pub artifact: Vec<u8>,
    /// The triple, and whether it counts fuel or polls the epoch.
    pub target: String,
    pub warnings: Vec<String>,
}

impl Compiler {
    /// Builds it on its first use.
    pub(crate) fn for_release(release: Release, options: &BuildOptions) -> Result<Self> {
        let folder = options.folder("compiler")?;
        let build = Build { folder: &folder, release, ignores_rust_version: options.ignore_rust_version };
        let program = outrigger_patch::compiler(build, |step| match step {
            Step::Wait => eprintln!("Waiting for another build in {}", folder.display()),
            Step::Fetch => eprintln!("Building a compiler for Wasmtime {release}, once. It takes some minutes"),
            Step::Build | Step::Install => {}
        })?;
        Ok(Self { program })
    }

    pub(crate) fn compile(&self, wasm: &[u8], spec: &Spec, settings: Settings) -> Result<Compiled> {
        const SCRATCH: &str = "cannot write a temporary file";
        let mut input = tempfile::tempfile().context(SCRATCH)?;
        input.write_all(wasm).and_then(|()| input.rewind()).context(SCRATCH)?;
        let mut stored = tempfile::NamedTempFile::new().context(SCRATCH)?;
        let mut command = Command::new(&self.program);
        command.arg(format!("--spec={spec}")).stdin(input);
        match settings {
            Settings::Like(host) => {
                stored.write_all(&host.settings).context(SCRATCH)?;
                command.arg("--settings").arg(stored.path()).arg(format!("--host-version={}", host.version))
            }
            Settings::Arguments(arguments) => command.args(arguments),
        };
        let output = command.output().with_context(|| format!("cannot run {}", self.program.display()))?;

        let (mut target, mut warnings) = (String::new(), Vec::new());
        for line in String::from_utf8_lossy(&output.stderr).lines() {
            match line.strip_prefix("target: ") {
                Some(text) => target = text.into(),
                None => warnings.push(line.trim_start_matches("warning: ").trim_start_matches("error: ").to_owned()),
            }
        }
        ensure!(output.status.code().is_some(), "the compiler ended with {}", output.status);
        // `--help` and `-W help` succeed with text in place of an artifact.
        let is_artifact = output.status.success() && output.stdout.starts_with(&object::elf::ELFMAG);
        ensure!(is_artifact, "{}{}", warnings.join("\n").trim(), String::from_utf8_lossy(&output.stdout));
        Ok(Compiled { artifact: output.stdout, target, warnings })
    }
}
