//! Races a module under a Wasmtime that has the flag.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, SymbolKind};
use outrigger::Spec;
use outrigger_wasm::Binary;
use outrigger_wasm::harness::Harness;

use super::race::{Contender, Run, race, repeats_for, time_both};
use super::table::Row;
use crate::terminal;
use crate::wasmtime::{self, Streams, Wasmtime};

const COMPILE_ROUNDS: usize = 3;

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
}

pub(super) struct Track<'a> {
    wasmtime: Wasmtime<'a>,
    options: &'a Options,
}

/// A hash of standard output, a digest of memory, and the results.
type Output = (u64, u64, Vec<String>);

impl<'a> Track<'a> {
    /// Tries the flag and each setting alone, so that a message can name the one at fault.
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        const ADVICE: &str =
            "build one with `outrigger install-wasmtime --root DIR`, and pass `--wasmtime DIR/bin/wasmtime`";
        let this = Self { wasmtime: Wasmtime::new(&options.wasmtime)?, options };
        let empty = this.wasmtime.write("empty.wat", "(module)")?;
        this.compile_with(["-Ccranelift-outrigger=on"], &empty, Contender::On)
            .with_context(|| format!("found no Wasmtime with the Outrigger flag; {ADVICE}"))?;
        for setting in &options.set {
            let tried = this.compile_with([format!("-Ccranelift-{setting}")], &empty, Contender::On);
            tried.with_context(|| format!("Wasmtime does not accept `--set {setting}`"))?;
        }
        this.compile_with(options.wasmtime.settings(), &empty, Contender::On)
            .context("Wasmtime does not accept a --wasmtime-arg")?;
        Ok(this)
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
        let module = self.wasmtime.write("program.wasm", harness.map_or(&binary.bytes, |harness| &harness.program))?;
        self.compile(&module, Contender::Control, spec)?;
        let compile_seconds = time_both(COMPILE_ROUNDS, |contender| self.compile(&module, contender, spec))?;
        let run = |contender, repeats| self.run(file, harness.map(|harness| (harness, repeats)), contender);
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

    fn compile(&self, module: &Path, contender: Contender, spec: &Spec) -> Result<()> {
        let flag = (contender == Contender::On).then(|| format!("outrigger={spec}"));
        let own = self.options.set.iter().chain(&flag).map(|setting| format!("-Ccranelift-{setting}").into());
        self.compile_with(self.options.wasmtime.settings().cloned().chain(own), module, contender)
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

    fn run(&self, file: &Path, harness: Option<(&Harness, u32)>, contender: Contender) -> Result<Run<Output>> {
        // Where a file's pages lie in memory can slow its code by a third for as long as it is cached, so each run gets a
        // new copy.
        let copy = self.wasmtime.write("running.cwasm", self.artifact(contender)?)?;
        let setting = || format!("with Outrigger {}", if contender == Contender::On { "on" } else { "off" });
        let finished =
            self.wasmtime.run(file, &copy, harness, Streams::Hidden(self.options.timeout)).with_context(setting)?;
        ensure!(
            finished.status.success(),
            "{}: it ended with {}\n{}{}",
            setting(),
            finished.status,
            finished.last_words,
            finished.advice
        );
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
