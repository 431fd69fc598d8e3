//! Races a WASI command under a Wasmtime that has the flag.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSymbol, SymbolKind};
use outrigger::Spec;

use super::race::{Contender, Run, race, time_both};
use super::table::Row;

const COMPILE_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub(super) struct Options {
    /// A Wasmtime from `outrigger install-wasmtime` [default: the one beside this command, or else on the PATH]
    #[arg(long, value_name = "PATH")]
    wasmtime: Option<PathBuf>,

    /// A folder that the commands may use, as for `wasmtime run --dir`
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<OsString>,

    /// A Cranelift setting for both sides, such as `has_avx512f=false`
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,

    /// Arguments for the commands
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

pub(super) struct Wasmtime<'a> {
    program: PathBuf,
    options: &'a Options,
    scratch: tempfile::TempDir,
}

impl<'a> Wasmtime<'a> {
    pub(super) fn find(options: &'a Options) -> Result<Self> {
        const ADVICE: &str =
            "build one with `outrigger install-wasmtime --root DIR`, and pass `--wasmtime DIR/bin/wasmtime`";
        let beside = || Some(env::current_exe().ok()?.with_file_name("wasmtime")).filter(|path| path.is_file());
        let program = options.wasmtime.clone().or_else(beside).unwrap_or("wasmtime".into());
        let wasmtime = Self { program, options, scratch: tempfile::tempdir()? };
        let empty = wasmtime.scratch.path().join("empty.wat");
        std::fs::write(&empty, "(module)")?;
        let compiled = wasmtime.compile(&empty, Contender::On, &"on".parse()?);
        compiled.with_context(|| format!("found no Wasmtime with the Outrigger flag; {ADVICE}"))?;
        Ok(wasmtime)
    }

    pub(super) fn measure(&self, module: &Path, spec: &Spec, duration: Duration) -> Result<Row> {
        self.compile(module, Contender::Control, spec)?;
        let compile_seconds = time_both(COMPILE_ROUNDS, |contender| self.compile(module, contender, spec))?;
        let standing = race(duration, |contender| self.run(module, contender))?;
        let name = module.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Row {
            name,
            standing,
            compile_seconds,
            code_bytes: [self.code_bytes(Contender::Off)?, self.code_bytes(Contender::On)?],
        })
    }

    fn artifact(&self, contender: Contender) -> PathBuf {
        self.scratch.path().join(format!("{}.cwasm", contender as usize))
    }

    fn compile(&self, module: &Path, contender: Contender, spec: &Spec) -> Result<()> {
        let flag = (contender == Contender::On).then(|| format!("outrigger={spec}"));
        let mut command = Command::new(&self.program);
        command
            .arg("compile")
            .args(self.options.set.iter().chain(&flag).map(|setting| format!("-Ccranelift-{setting}")));
        self.output(command.arg("-o").arg(self.artifact(contender)).arg("--").arg(module)).map(drop)
    }

    fn run(&self, module: &Path, contender: Contender) -> Result<Run<Vec<u8>>> {
        let mut command = Command::new(&self.program);
        command.args(["run", "--allow-precompiled", "--argv0"]).arg(module.file_name().unwrap_or_default());
        command.args(self.options.dir.iter().flat_map(|dir| ["--dir".as_ref(), dir.as_os_str()]));
        // Where a file's pages lie in memory can slow its code by a third for as long as it is cached, so each run
        // gets a new copy.
        let copy = tempfile::NamedTempFile::new_in(&self.scratch)?;
        std::fs::copy(self.artifact(contender), &copy)?;
        let start = Instant::now();
        let output = self.output(command.arg(copy.path()).args(&self.options.arguments));
        let elapsed = start.elapsed().as_secs_f64();
        let output = output
            .with_context(|| format!("with Outrigger {}", if contender == Contender::On { "on" } else { "off" }))?;
        Ok(Run {
            seconds: reported_seconds(&String::from_utf8_lossy(&output.stderr)).unwrap_or(elapsed),
            output: output.stdout,
        })
    }

    fn output(&self, command: &mut Command) -> Result<Output> {
        let output = command
            .env("RUST_BACKTRACE", "0")
            .output()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        if !output.status.success() {
            bail!(
                "{} ended with {}\n{}",
                self.program.display(),
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(output)
    }

    /// The functions' own sizes, since the text section is padded to whole pages.
    fn code_bytes(&self, contender: Contender) -> Result<u64> {
        let bytes = std::fs::read(self.artifact(contender))?;
        let artifact = object::File::parse(&*bytes)?;
        ensure!(artifact.section_by_name(".text").is_some(), "the compiled module has no code");
        Ok(artifact.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).map(|symbol| symbol.size()).sum())
    }
}

/// The sum of the `ns=N` words, if there are any.
fn reported_seconds(stderr: &str) -> Option<f64> {
    let times = stderr.split_whitespace().filter_map(|word| word.strip_prefix("ns=")?.parse::<u64>().ok());
    times.map(|nanoseconds| nanoseconds as f64 / 1e9).reduce(|sum, seconds| sum + seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_ns_words_count_as_times() {
        assert_eq!(reported_seconds("warming up\r\nns=1500000000\r\ncolumns=80 ns=500000000\n"), Some(2.0));
        assert_eq!(reported_seconds("tokens=12 ns=soon"), None);
    }
}
