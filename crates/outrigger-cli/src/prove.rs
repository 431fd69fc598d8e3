//! `outrigger prove`: has z3 compare each function before and after each pass.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use outrigger::Outrigger;
use outrigger_exec::ClifFile;
use outrigger_prove::{Solver, Step, Verdict};

use crate::Codegen;
use crate::terminal::{self, BAD, DOUBTFUL, GOOD};

/// Clap takes 2 for a wrong command line.
const SOME_UNKNOWN: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Prove {
    /// A CLIF file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// Only the functions whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    function: String,

    /// The solver's limit for each question, in millions of its steps
    #[arg(long, value_name = "N", default_value_t = Solver::default().effort, value_parser = clap::value_parser!(u32).range(1..=4000))]
    effort: u32,

    /// The solver
    #[arg(long, value_name = "PATH", default_value = "z3")]
    z3: PathBuf,
}

impl Prove {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let file = ClifFile::read(&self.file)?;
        let outrigger = Outrigger::new(file.isa(&self.codegen.machine())?, self.codegen.passes)?;
        let solver = Solver { program: self.z3, effort: self.effort };
        let wanted: Vec<_> =
            file.functions.iter().filter(|function| function.func.name.to_string().contains(&self.function)).collect();
        anyhow::ensure!(!wanted.is_empty(), "{}: no function's name contains `{}`", file.name, self.function);
        let (mut out, progress) = (anstream::stdout(), terminal::progress("Proving", wanted.len()));
        let [mut proved, mut refuted, mut unknown] = [0; 3];
        for function in progress.wrap_iter(wanted.into_iter()) {
            let (steps, name) =
                (file.attempt(function, || solver.prove_passes(&outrigger, &function.func))?, &function.func.name);
            if steps.is_empty() {
                progress.suspend(|| writeln!(out, "{name}: unchanged"))?;
            }
            for Step { pass, rewrites, verdict } in steps {
                let (count, style) = match verdict {
                    Verdict::Proved => (&mut proved, GOOD),
                    Verdict::Refuted(_) => (&mut refuted, BAD),
                    Verdict::Unknown(_) => (&mut unknown, DOUBTFUL),
                };
                *count += 1;
                progress
                    .suspend(|| writeln!(out, "{name}: {pass} ({}): {style}{verdict}{style:#}", rewrites.join(", ")))?;
            }
        }
        drop(progress);
        writeln!(out, "{proved} proved, {refuted} refuted, {unknown} unknown")?;
        Ok(match (refuted, unknown) {
            (0, 0) => ExitCode::SUCCESS,
            (0, _) => ExitCode::from(SOME_UNKNOWN),
            _ => ExitCode::FAILURE,
        })
    }
}
