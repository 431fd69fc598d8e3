//! `outrigger opt`: optimised CLIF, as a file that the other commands can read again.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, describe_failure};

use crate::Codegen;

#[derive(clap::Args)]
pub(crate) struct Opt {
    /// A CLIF file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// List each function's rewrites and refusals, as comments
    #[arg(long)]
    report: bool,
}

impl Opt {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let file = ClifFile::read(&self.file)?;
        let isa = file.isa(&self.codegen.machine())?;
        let outrigger = Outrigger::new(isa.clone(), self.codegen.passes)?;
        let mut sections: Vec<String> =
            Vec::from_iter((!file.header.is_empty()).then(|| file.header.join("\n") + "\n"));
        for function in &file.functions {
            let mut ctx = Context::for_function(function.func.clone());
            let report = file.attempt(function, || {
                let report =
                    outrigger.optimize_with_report(&mut ctx).map_err(|error| describe_failure(error, &*isa))?;
                // What `Context::compile` does before lowering. When Outrigger is off, this is the e-graph.
                ctx.optimize(&*outrigger.isa(), &mut Default::default())
                    .map_err(|error| describe_failure(error.into(), &*isa))?;
                Ok(report)
            })?;
            let remarks = report.to_string();
            let remarks = remarks.lines().filter(|_| self.report).map(|line| format!("; {line}\n"));
            let run_lines = function.run_lines.iter().map(|run_line| format!("{}\n", run_line.text));
            sections.push([ctx.func.display().to_string()].into_iter().chain(remarks).chain(run_lines).collect());
        }
        io::stdout().write_all(sections.join("\n").as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
