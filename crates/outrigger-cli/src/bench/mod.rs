//! `outrigger bench`: off against on.

mod chart;
mod jit;
mod kernels;
mod race;
mod table;
mod wasm;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outrigger::Spec;
use outrigger_patch::write_whole;

use self::table::Row;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// WASI commands. One that prints `ns=N` on standard error is timed by that, any other from start to exit
    files: Vec<PathBuf>,

    /// What to compare with `off`
    #[arg(long, value_name = "SPEC", default_value = "on")]
    passes: Spec,

    /// Time spent on each program, which runs at least 15 times [default: 6 for a file, 1 for a kernel]
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,

    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    /// Also write the speed-ups as a chart
    #[arg(long, value_name = "OUT.svg")]
    chart: Option<PathBuf>,

    #[command(flatten)]
    wasm: wasm::Options,
}

impl Bench {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let mut rows = Vec::new();
        let count = if self.files.is_empty() { kernels::KERNELS.len() } else { self.files.len() };
        let progress = terminal::progress("Timing", count);
        progress.tick();
        let mut add = |row: Row| -> io::Result<()> {
            if !self.json {
                let header = if rows.is_empty() { table::HEADER } else { "" };
                progress.suspend(|| writeln!(io::stdout(), "{header}{row}"))?;
            }
            progress.inc(1);
            rows.push(row);
            Ok(())
        };
        if self.files.is_empty() {
            ensure!(self.wasm.arguments.is_empty(), "arguments after `--` are for a WASI command, and none was given");
            for kernel in kernels::KERNELS {
                add(jit::measure(kernel, &self.passes, self.seconds.unwrap_or(Duration::from_secs(1)))
                    .context(kernel.name)?)?;
            }
        } else {
            for file in &self.files {
                ensure!(
                    file.metadata().with_context(|| format!("cannot read {}", file.display()))?.is_file(),
                    "{} is not a file",
                    file.display()
                );
            }
            let wasmtime = wasm::Wasmtime::find(&self.wasm)?;
            for file in &self.files {
                let row = wasmtime.measure(file, &self.passes, self.seconds.unwrap_or(Duration::from_secs(6)));
                add(row.with_context(|| file.display().to_string())?)?;
            }
        }
        drop(progress);
        let ending = if self.json { format!("{:#}", table::json(&self.passes, &rows)) } else { table::summary(&rows) };
        writeln!(io::stdout(), "{ending}")?;
        if let Some(path) = &self.chart {
            write_whole(path, chart::svg(&rows).as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
