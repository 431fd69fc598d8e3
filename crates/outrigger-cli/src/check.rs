//! `outrigger check`: the verdict on an artifact's machine code.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use outrigger_check::{Artifact, Finding, Report, Verdict};
use outrigger_exec::{read_input, without_panicking};
use outrigger_patch::Release;
use serde_json::{Value, json};

use crate::build_options::BuildOptions;
use crate::compiler::{Compiler, Host, Tags};
use crate::terminal::{self, BAD, DOUBTFUL, GOOD};

/// Status 2 is for wrong arguments.
const UNDECIDED_STATUS: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Check {
    /// A module or a component that Wasmtime has compiled, with Outrigger or without, or `-` for standard input
    file: PathBuf,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// The release of Wasmtime that is to load it [default: the one that it names]
    #[arg(long, value_name = "X.0.N")]
    release: Option<Release>,

    #[command(flatten)]
    build: BuildOptions,
}

impl Check {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (name, bytes) = (self.file.display().to_string(), read_input(&self.file)?);
        let release = Host::of_artifact(&name, &bytes)?.release(self.release, Tags::MayBeOdd)?;
        let report = report(&name, &bytes, release, &self.build)?;
        let mut out = anstream::stdout().lock();
        if self.json {
            writeln!(out, "{:#}", to_json(&report, release))?;
        } else {
            for finding in &report.findings {
                writeln!(out, "{finding}")?;
            }
            writeln!(out, "{name}, for Wasmtime {release} on {}: {}", report.target, summary(&report))?;
        }
        Ok(match report.verdict() {
            Verdict::Safe => ExitCode::SUCCESS,
            Verdict::Undecided => UNDECIDED_STATUS.into(),
            Verdict::Unsafe => ExitCode::FAILURE,
        })
    }
}

/// Each release has its own format and layouts, so another than the default needs its compiler built.
pub(crate) fn report(name: &str, artifact: &[u8], release: Release, build: &BuildOptions) -> Result<Report> {
    let compiler = (!release.has_the_linked_format()).then(|| Compiler::for_release(release, build)).transpose()?;
    let _progress = terminal::spinner("Checking");
    let report = match compiler {
        Some(compiler) => compiler.check(artifact),
        None => without_panicking(|| Artifact::read(artifact))?.map(|artifact| artifact.check()).map_err(Into::into),
    };
    report.map_err(|error| anyhow!("{name} {error}"))
}

fn summary(report: &Report) -> String {
    let mut parts = Vec::new();
    for (verdict, style) in [(Verdict::Safe, GOOD), (Verdict::Undecided, DOUBTFUL), (Verdict::Unsafe, BAD)] {
        if verdict == Verdict::Safe || report.count(verdict) > 0 {
            parts.push(format!("{} {style}{verdict}{style:#}", report.count(verdict)));
        }
    }
    format!("{} function{}, {}", report.functions, if report.functions == 1 { "" } else { "s" }, parts.join(", "))
}

fn to_json(report: &Report, release: Release) -> Value {
    let finding = |Finding { verdict, function, address, instruction, reason }: &Finding| {
        json!({
            "verdict": verdict.to_string(),
            "function": function,
            "address": address,
            "instruction": instruction,
            "reason": reason,
        })
    };
    json!({
        "verdict": report.verdict().to_string(),
        "release": release.to_string(),
        "target": report.target,
        "functions": report.functions,
        "safe": report.count(Verdict::Safe),
        "undecided": report.count(Verdict::Undecided),
        "unsafe": report.count(Verdict::Unsafe),
        "findings": Vec::from_iter(report.findings.iter().map(finding)),
    })
}
