//! `outrigger profile`: a training run, and the module with its profile inside.

mod component;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result, anyhow, bail, ensure};
use outrigger_exec::read_input;
use outrigger_wasm::Binary;
use outrigger_wasm::profile::{self, Merged, Recording, World};

use self::component::Training;
use crate::output::Output;
use crate::terminal;
use crate::wasmtime::{self, Finished, Streams, Wasmtime};

const ANY_WASMTIME: &str = "any Wasmtime will do; name one with --wasmtime";

#[derive(clap::Args)]
pub(crate) struct Profile {
    /// A module or a component. A `wasi:http` one is served until Ctrl-C. If it has a profile, this adds to it
    file: PathBuf,

    /// The module to write. `-` is standard output
    #[arg(short, value_name = "OUT.wasm")]
    output: PathBuf,

    /// Run nothing: write a copy that counts, for a host of your own to run
    #[arg(long, conflicts_with = "merge")]
    instrument: bool,

    /// Run nothing: take the counts from these files, which such a host has saved
    #[arg(long, value_name = "COUNTERS", num_args = 1..)]
    merge: Vec<PathBuf>,

    /// The status that a good run exits with, such as a solver's 20
    #[arg(long, value_name = "N", default_value = "0", conflicts_with_all = ["instrument", "merge"])]
    exit_status: u8,

    /// The loopback port for a `wasi:http` component [default: any that is free]
    #[arg(long, value_name = "N", conflicts_with_all = ["instrument", "merge"])]
    port: Option<u16>,

    #[command(flatten)]
    wasmtime: wasmtime::Options,
}

impl Profile {
    pub(crate) fn execute(mut self) -> Result<ExitCode> {
        let runs = !self.instrument && self.merge.is_empty();
        ensure!(
            runs || !self.wasmtime.is_given(),
            "--instrument and --merge run nothing, so they take no options for a run"
        );
        let bytes = read_input(&self.file)?;
        let binary = Binary::parse(&self.file, &bytes)?;
        // A binary may get its profile in place, since it loses nothing.
        let precious = (self.instrument || bytes != binary.bytes).then_some(&self.file);
        let arguments = self.wasmtime.arguments.iter().map(PathBuf::from);
        let output = Output::new(&self.output, self.merge.iter().chain(precious).cloned().chain(arguments))?;
        if self.instrument {
            let counting = profile::instrument(&binary)?;
            output.write(&counting)?;
            let exports = Vec::from_iter(profile::counter_exports(&counting)?.iter().map(|name| format!("`{name}`")));
            let what = if binary.is_component() {
                format!(
                    "call its exports {}, and save the bytes that each gives in a file of its own",
                    exports.join(", ")
                )
            } else {
                format!("save the bytes of the memory that it exports as {}", exports.join(", "))
            };
            eprintln!("Wrote {}. After it has run, {what}, for --merge.", self.output.display());
            eprintln!(
                "Each module has one more memory. So with the pooling allocator, raise `max_memories_per_module` by one, \
                and the totals of memories to match."
            );
            return Ok(ExitCode::SUCCESS);
        }
        // Its limits leave no room for the counters' memory, and the counts are the same without it.
        self.wasmtime.add_argument("-Opooling-allocator=n");
        let saved =
            self.merge.iter().map(|path| Ok(Recording { name: path.display().to_string(), bytes: read_input(path)? }));
        let recordings =
            if runs { self.record(&binary, output.is_standard_output())? } else { saved.collect::<Result<_>>()? };
        let Merged { bytes, functions, functions_that_ran, section_bytes, warnings } =
            profile::merge(&binary, &recordings)?;
        warnings.iter().for_each(terminal::warn);
        output.write(&bytes)?;
        eprintln!(
            "Wrote {}: {functions_that_ran} of {functions} functions have run. The profile takes {section_bytes} bytes, {:.1}% of the module.",
            self.output.display(),
            100.0 * section_bytes as f64 / binary.bytes.len() as f64
        );
        Ok(ExitCode::SUCCESS)
    }

    fn record(&self, binary: &Binary, diverts_output: bool) -> Result<Vec<Recording>> {
        let world = binary.is_component().then(|| World::of(binary)).transpose()?;
        let (name, wasmtime) = (&binary.name, &Wasmtime::new(&self.wasmtime)?);
        ensure!(
            self.port.is_none() || world == Some(World::Http),
            "--port is for a `wasi:http` component, and {name} is none"
        );
        ensure!(
            world.is_none() || self.wasmtime.invoke.is_empty(),
            "--invoke is for modules, and {name} is a component"
        );
        let training = Training { file: &self.file, binary, wasmtime, diverts_output };
        match world {
            Some(World::Command) => training.run_command(self.exit_status),
            Some(World::Http) => training.serve(self.port.unwrap_or(0)),
            None => Ok(vec![self.record_module(&training)?]),
        }
    }

    fn record_module(&self, &Training { binary, wasmtime, diverts_output, .. }: &Training) -> Result<Recording> {
        let name = &binary.name;
        // The original goes first, so that a message lists only its own exports.
        self.wasmtime.harness(&binary.bytes).context(name.clone())?;
        let harness = self.wasmtime.harness(&profile::instrument(binary)?)?;
        let program = wasmtime.write("counting.wasm", &harness.program)?;
        let finished = wasmtime.run(&self.file, &program, Some((&harness, 1)), Streams::Shown { diverts_output });
        let Finished { status, report, advice, .. } = finished.context(ANY_WASMTIME)?;
        let outcome = harness.outcome(&report);
        if status.code() != Some(self.exit_status.into()) || (outcome.is_none() && !status.success()) {
            return Err(bad_status(name, status, outcome.is_some(), &advice));
        }
        let Some(outcome) = outcome else {
            bail!("{name} closed its standard error, which carries the counts, so nothing was written")
        };
        let mut shown: Box<dyn Write> = if diverts_output { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        outcome.results.iter().try_for_each(|result| writeln!(shown, "{result}"))?;
        Ok(Recording { name: "the run's report".into(), bytes: outcome.counters })
    }
}

/// A program that `has_reported` has ended by itself, and not by a trap.
fn bad_status(name: &str, status: ExitStatus, has_reported: bool, advice: &str) -> anyhow::Error {
    let message = format!("the run of {name} ended with {status}, so nothing was written");
    match status.code() {
        Some(code) if has_reported => anyhow!("{message}. If that is a good run, give `--exit-status {code}`"),
        _ => anyhow!("{message}{advice}"),
    }
}
