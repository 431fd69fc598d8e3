//! `outrigger bench`: off against on.

mod chart;
mod clif;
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

use self::table::Row;
use crate::output::Output;
use crate::source::Source;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// Modules, or CLIF files with run lines. A program that prints `ns=N` on standard error is timed by that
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

    /// Also write the speed-ups as a chart. `-` is standard output, in place of the table
    #[arg(long, value_name = "OUT.svg")]
    chart: Option<PathBuf>,

    #[command(flatten)]
    wasm: wasm::Options,
}

impl Bench {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let chart = self.chart.as_deref().map(|path| Output::new(path, &self.files)).transpose()?;
        let is_quiet = chart.as_ref().is_some_and(Output::is_standard_output);
        ensure!(!(is_quiet && self.json), "--json and --chart cannot both go to standard output");
        let sources = self.files.iter().map(|file| Source::read(file)).collect::<Result<Vec<_>>>()?;
        let has_wasm = sources.iter().any(|source| matches!(source, Source::Wasm(_)));
        ensure!(
            has_wasm || !self.wasm.wasmtime.is_given(),
            "arguments after `--`, and options such as --invoke, are for a module, and none was given"
        );
        let harnesses = sources.iter().map(|source| match source {
            Source::Wasm(binary) if binary.is_component() => {
                ensure!(
                    self.wasm.wasmtime.invoke.is_empty(),
                    "{} is a component, and --invoke takes a core module",
                    binary.name
                );
                Ok(None)
            }
            Source::Wasm(binary) => self.wasm.wasmtime.harness(&binary.bytes).map(Some).context(binary.name.clone()),
            Source::Clif(_) => Ok(None),
        });
        let (harnesses, track) =
            (harnesses.collect::<Result<Vec<_>>>()?, has_wasm.then(|| wasm::Track::new(&self.wasm)).transpose()?);

        let progress =
            terminal::progress("Timing", if sources.is_empty() { kernels::all().count() } else { sources.len() });
        progress.tick();
        let mut rows = Vec::new();
        let mut add = |row: Row| -> Result<()> {
            if !self.json && !is_quiet {
                let header = if rows.is_empty() { table::HEADER } else { "" };
                progress.suspend(|| writeln!(io::stdout(), "{header}{row}"))?;
            }
            rows.push(row);
            Ok(())
        };
        let [short, long] = [1, 6].map(|default| self.seconds.unwrap_or(Duration::from_secs(default)));
        for kernel in kernels::all().filter(|_| sources.is_empty()) {
            add(jit::measure(kernel, &self.passes, short).context(kernel.name)?)?;
            progress.inc(1);
        }
        for ((file, source), harness) in self.files.iter().zip(&sources).zip(&harnesses) {
            match (source, &track) {
                (Source::Wasm(binary), Some(track)) => add(track
                    .measure(file, binary, harness.as_ref(), &self.passes, long)
                    .context(binary.name.clone())?)?,
                (Source::Clif(file), _) => clif::measure(file, &self.passes, short, &mut add)?,
                (Source::Wasm(_), None) => unreachable!("a module has a Wasmtime"),
            }
            progress.inc(1);
        }
        drop(progress);
        if !is_quiet {
            let ending =
                if self.json { format!("{:#}", table::json(&self.passes, &rows)) } else { table::summary(&rows) };
            writeln!(io::stdout(), "{ending}")?;
        }
        chart.map_or(Ok(()), |chart| chart.write(chart::svg(&rows).as_bytes()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
