//! `outrigger run`: executes the `; run:` lines of CLIF files.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use outrigger_exec::{ClifFile, Runner};

use crate::Codegen;

#[derive(clap::Args)]
pub(crate) struct Run {
    /// CLIF files, or `-` for standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    codegen: Codegen,
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let mut runner = Runner::start(self.codegen.machine())?;
        let mut out = io::stdout().lock();
        for path in &self.files {
            match ClifFile::read(path).and_then(|file| runner.run(&file, &self.codegen.passes)) {
                Ok(messages) => messages.iter().try_for_each(|message| writeln!(out, "{message}"))?,
                Err(error) => {
                    // Its run lines cannot be counted, so the file counts as one.
                    eprintln!("error: {error:#}");
                    runner.tally.failed += 1;
                }
            }
        }
        writeln!(out, "{}", runner.tally)?;
        Ok(if runner.tally.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
