//! Races a module under a `wasmtime` command. If that lacks the flag, it runs what our own compiler makes for it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, SymbolKind};
use outrigger::Spec;
use outrigger_wasm::Binary;
use outrigger_wasm::harness::Harness;

use super::race::{Contender, Run, race, repeats_for, time_both};
use super::table::Row;
use crate::build_options::BuildOptions;
use crate::compiler::{Compiler, Host, Settings, Tags};
use crate::terminal;
use crate::wasmtime::{self, Finished, Input, Streams, Wasmtime};

const COMPILE_ROUNDS: usize = 3;

const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

#[derive(clap::Args)]
pub(super) struct Options {
    /// A Cranelift setting for both sides, such as `has_avx512f=false`
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,

    /// How long one run may take
    #[arg(long, value_name = "S", value_parser = super::seconds, default_value = "120")]
    pub timeout: Duration,

    #[command(flatten)]
    pub wasmtime: wasmtime::Options,

    #[command(flatten)]
    build: BuildOptions,
}

pub(super) struct Track<'a> {
    wasmtime: Wasmtime<'a>,
    options: &'a Options,
    input: Input,
    /// For a Wasmtime without the flag. It compiles both sides.
    compiler: Option<(Compiler, Settings)>,
}

/// Wasmtime takes the file, and our own compiler the bytes.
#[derive(Clone, Copy)]
struct Module<'a> {
    path: &'a Path,
    bytes: &'a [u8],
}

/// A hash of standard output, a digest of memory, and the results.
type Output = (u64, u64, Vec<String>);

impl<'a> Track<'a> {
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        let input = Input::new().context("cannot make a temporary file")?;
        let mut this = Self { wasmtime: Wasmtime::new(&options.wasmtime)?, options, input, compiler: None };
        let empty = Module { path: &this.wasmtime.write("empty.wasm", EMPTY_MODULE)?, bytes: EMPTY_MODULE };
        let on = "on".parse()?;
        if this.compile(empty, Contender::On, &on).is_ok() {
            return Ok(this);
        }
        if let Err(error) = this.compile(empty, Contender::Off, &on) {
            this.blame_a_setting(empty.path)?;
            return Err(error.context("Wasmtime does not accept a --wasmtime-arg"));
        }
        let name = this.wasmtime.program.display().to_string();
        let host = Host::of_artifact(&format!("what {name} compiles"), &this.artifact(Contender::Off)?)?;
        // It prints `wasmtime 48.0.11`, perhaps with more after that.
        let version = this.wasmtime.command("--version").output()?.stdout;
        let named = String::from_utf8_lossy(&version).split_whitespace().nth(1).and_then(|word| word.parse().ok());
        let compiler = Compiler::for_release(host.release(named, Tags::MayBeOdd)?, &options.build)?;
        this.compiler = Some((compiler, Settings::Like(host)));
        Ok(this)
    }

    /// Fails if Wasmtime does with no setting, or with one of `--set` alone.
    fn blame_a_setting(&self, empty: &Path) -> Result<()> {
        self.compile_with([""; 0], empty, Contender::On).context(
            "found no Wasmtime; name one with --wasmtime, or build one with `outrigger install-wasmtime --root DIR`",
        )?;
        for setting in &self.options.set {
            let tried = self.compile_with([format!("-Ccranelift-{setting}")], empty, Contender::On);
            tried.with_context(|| format!("Wasmtime does not accept `--set {setting}`"))?;
        }
        Ok(())
    }

    pub(super) fn measure(
        &self,
        file: &Path,
        binary: &Binary,
        harness: Option<&Harness>,
        spec: &Spec,
        duration: Duration,
    ) -> Result<Row> {
        if harness.is_none() {
            terminal::warn(format_args!(
                "{} is a component, so unless it prints `ns=N` its time includes Wasmtime's start",
                binary.name
            ));
        }
        let bytes = harness.map_or(&binary.bytes, |harness| &harness.program);
        let module = Module { path: &self.wasmtime.write("program.wasm", bytes)?, bytes };
        self.compile(module, Contender::Control, spec)?;
        let compile_seconds = time_both(COMPILE_ROUNDS, |contender| self.compile(module, contender, spec))?;
        let status = self.run_once(file, harness.map(|harness| (harness, 1)), Contender::Off, true)?.status;
        let run = |contender, repeats| self.run(file, harness.map(|harness| (harness, repeats)), contender, status);
        let repeats = if harness.is_some_and(|harness| !harness.is_command) {
            repeats_for(|repeats| run(Contender::Off, repeats))?
        } else {
            1
        };
        let standing = race(duration, |contender| run(contender, repeats))?.per_repeat(repeats);
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Row {
            name,
            standing,
            compile_seconds,
            code_bytes: [self.code_bytes(Contender::Off)?, self.code_bytes(Contender::On)?],
        })
    }

    fn artifact(&self, contender: Contender) -> Result<Vec<u8>> {
        Ok(fs::read(self.wasmtime.path(&format!("{}.cwasm", contender as usize)))?)
    }

    fn compile(&self, module: Module, contender: Contender, spec: &Spec) -> Result<()> {
        if let Some((compiler, settings)) = &self.compiler {
            let spec = if contender == Contender::On { spec } else { &"off".parse()? };
            let compiled = compiler.compile(module.bytes, spec, settings)?;
            return self.wasmtime.write(&format!("{}.cwasm", contender as usize), compiled.artifact).map(drop);
        }
        let flag = (contender == Contender::On).then(|| format!("outrigger={spec}"));
        let own = self.options.set.iter().chain(&flag).map(|setting| format!("-Ccranelift-{setting}").into());
        self.compile_with(self.options.wasmtime.settings().cloned().chain(own), module.path, contender)
    }

    fn compile_with(
        &self,
        settings: impl IntoIterator<Item = impl AsRef<OsStr>>,
        module: &Path,
        contender: Contender,
    ) -> Result<()> {
        let (mut command, program) = (self.wasmtime.command("compile"), self.wasmtime.program.display());
        command.args(settings).arg("-o").arg(self.wasmtime.path(&format!("{}.cwasm", contender as usize))).arg(module);
        let output = command.output().with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} ended with {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    /// Fails unless the program has ended by itself, with whatever status.
    fn run_once(
        &self,
        file: &Path,
        harness: Option<(&Harness, u32)>,
        contender: Contender,
        is_first: bool,
    ) -> Result<Finished> {
        // Where a file's pages lie in memory can slow its code by a third for as long as it is cached, so each run gets a
        // new copy.
        let copy = self.wasmtime.write("running.cwasm", self.artifact(contender)?)?;
        let streams = Streams::Hidden { limit: self.options.timeout, input: &self.input, is_first };
        let finished = self.wasmtime.run(file, &copy, harness, streams).context(side(contender))?;
        let Finished { status, report, last_words, advice, .. } = &finished;
        let has_exited = match harness {
            Some((harness, _)) => harness.outcome(report).is_some(),
            // A component can only fail with 1, and so does Wasmtime, which then says why.
            None => status.code() == Some(1) && !last_words.lines().any(|line| line.starts_with("Error: ")),
        };
        ensure!(status.success() || has_exited, "{}: it ended with {status}\n{last_words}{advice}", side(contender));
        Ok(finished)
    }

    fn run(
        &self,
        file: &Path,
        harness: Option<(&Harness, u32)>,
        contender: Contender,
        first_status: ExitStatus,
    ) -> Result<Run<Output>> {
        let finished = self.run_once(file, harness, contender, false)?;
        let (status, side) = (finished.status, side(contender));
        ensure!(status == first_status, "{side}: it ended with {status}, but its first run with {first_status}");
        let outcome = harness.and_then(|(harness, _)| harness.outcome(&finished.report));
        let nanoseconds = finished.stated_nanoseconds.or(outcome.as_ref().map(|outcome| outcome.nanoseconds));
        let (digest, results) = outcome.map(|outcome| (outcome.digest, outcome.results)).unwrap_or_default();
        Ok(Run {
            seconds: nanoseconds.map_or(finished.elapsed, Duration::from_nanos).as_secs_f64(),
            output: (finished.output_hash, digest, results),
        })
    }

    /// The functions' own sizes, since the text section is padded to whole pages.
    fn code_bytes(&self, contender: Contender) -> Result<u64> {
        let bytes = self.artifact(contender)?;
        let artifact = object::File::parse(&*bytes)?;
        ensure!(artifact.section_by_name(".text").is_some(), "the compiled module has no code");
        Ok(artifact.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).map(|symbol| symbol.size()).sum())
    }
}

fn side(contender: Contender) -> &'static str {
    if contender == Contender::On { "with Outrigger on" } else { "with Outrigger off" }
}
