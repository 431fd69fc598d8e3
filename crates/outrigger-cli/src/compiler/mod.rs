//! Runs the cached compiler of a release, which has both tiers.

mod host;
mod options;

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, Result, anyhow, ensure};
use outrigger::Spec;
use outrigger_check::Report;
use outrigger_patch::{Build, Release, Step};
use tempfile::NamedTempFile;

pub(crate) use self::host::{Host, Tags};
pub(crate) use self::options::HostOptions;
use crate::build_options::BuildOptions;

const SCRATCH: &str = "cannot write a temporary file";

pub(crate) struct Compiler {
    program: PathBuf,
}

pub(crate) enum Settings {
    Like(Host),
    /// Those of `wasmtime compile`.
    Arguments(Vec<OsString>),
}

#[derive(Default)]
pub(crate) struct Compiled {
    pub artifact: Vec<u8>,
    /// The triple, and whether it counts fuel or polls the epoch.
    pub target: String,
    pub warnings: Vec<String>,
    /// Settings that cost some of the gain, and that a host has its reasons for.
    pub notes: Vec<String>,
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

    pub(crate) fn if_built(release: Release, options: &BuildOptions) -> Option<Self> {
        let program = outrigger_patch::compiler_path(&options.folder("compiler").ok()?, release);
        program.is_file().then_some(Self { program })
    }

    pub(crate) fn compile(&self, wasm: &[u8], spec: &Spec, settings: &Settings) -> Result<Compiled> {
        self.compile_by(Command::new(&self.program), wasm, spec, settings)
    }

    /// Also gives every function's remarks, as `Report::table` writes them.
    pub(crate) fn compile_with_remarks(
        &self,
        wasm: &[u8],
        spec: &Spec,
        settings: &Settings,
    ) -> Result<(Compiled, String)> {
        let (mut command, remarks) = (Command::new(&self.program), NamedTempFile::new().context(SCRATCH)?);
        command.env(outrigger_wasm::REMARKS_VARIABLE, remarks.path());
        let compiled = self.compile_by(command, wasm, spec, settings)?;
        Ok((compiled, std::fs::read_to_string(remarks).context("cannot read the compiler's remarks")?))
    }

    /// An error completes a sentence that starts with the artifact's name.
    pub(crate) fn check(&self, artifact: &[u8]) -> Result<Report> {
        let mut command = Command::new(&self.program);
        command.arg("--check");
        let Output { status, stdout, stderr } =
            self.run(command, artifact).map_err(|error| anyhow!("cannot be checked: {error:#}"))?;
        ensure!(status.success(), "{}", String::from_utf8_lossy(&stderr).trim());
        Report::from_bytes(&stdout).context("cannot be checked: the compiler gave no report")
    }

    fn compile_by(&self, mut command: Command, wasm: &[u8], spec: &Spec, settings: &Settings) -> Result<Compiled> {
        let mut stored = NamedTempFile::new().context(SCRATCH)?;
        command.arg(format!("--spec={spec}"));
        match settings {
            Settings::Like(host) => {
                stored.write_all(&host.settings).context(SCRATCH)?;
                command.arg("--settings").arg(stored.path()).arg(format!("--host-version={}", host.version))
            }
            Settings::Arguments(arguments) => command.args(arguments),
        };
        let Output { status, stdout, stderr } = self.run(command, wasm)?;

        let mut compiled = Compiled { artifact: stdout, ..Compiled::default() };
        for line in String::from_utf8_lossy(&stderr).lines() {
            match line.split_once(": ") {
                Some(("target", text)) => compiled.target = text.into(),
                Some(("note", text)) => compiled.notes.push(text.into()),
                Some(("warning" | "error", text)) => compiled.warnings.push(text.into()),
                _ => compiled.warnings.push(line.into()),
            }
        }
        // `--help` and `-W help` succeed with text in place of an artifact.
        let is_artifact = status.success() && compiled.artifact.starts_with(&object::elf::ELFMAG);
        ensure!(is_artifact, "{}{}", compiled.warnings.join("\n").trim(), String::from_utf8_lossy(&compiled.artifact));
        Ok(compiled)
    }

    fn run(&self, mut command: Command, input: &[u8]) -> Result<Output> {
        let mut file = tempfile::tempfile().context(SCRATCH)?;
        file.write_all(input).and_then(|()| file.rewind()).context(SCRATCH)?;
        let output = command.stdin(file).output().with_context(|| format!("cannot run {}", self.program.display()))?;
        ensure!(output.status.code().is_some(), "the compiler ended with {}", output.status);
        Ok(output)
    }
}
