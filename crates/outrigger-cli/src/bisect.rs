//! `outrigger bisect`: finds the one rewrite that turns a good run into a bad one.
//!
//! Every function's rewrites stand in one list, by the function's name and then in order. `stop-after` cuts that list
//! short, and the search is for the first cut that is bad.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use outrigger::Report;

use crate::source::Source;
use crate::{Codegen, terminal};

const PLACEHOLDER: &str = "{}";

#[derive(clap::Args)]
pub(crate) struct Bisect {
    /// The wasm, wat or CLIF file that the command runs
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// Succeeds if the run is good. It gets a SPEC in place of each `{}`, and in OUTRIGGER_SPEC
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// A function's name and a step, and the lines of the log for it.
type Steps = BTreeMap<(String, u32), Vec<String>>;

impl Bisect {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (source, spec) = (Source::read(&self.file)?, &self.codegen.passes);
        ensure!(!spec.is_off(), "`--passes off` leaves nothing to search");
        ensure!(self.is_good("off", None)?, "the command fails even with Outrigger off");
        let folder = tempfile::tempdir()?;
        let log = folder.path().join("report");
        ensure!(
            !self.is_good(&spec.to_string(), Some(&log))?,
            "the command succeeds with `{spec}` too. It must fail then, and take its SPEC from `{PLACEHOLDER}` or OUTRIGGER_SPEC"
        );
        // A real run's own log has the rewrites that its settings and its tiers gave.
        let steps = match (fs::read_to_string(&log), &source) {
            (Ok(log), _) => parse(&log),
            (Err(_), Source::Clif(_)) => parse(&self.log(&source)?),
            (Err(_), Source::Wasm(_)) => Steps::new(),
        };
        let steps = Vec::from_iter(steps);
        ensure!(
            !steps.is_empty(),
            "the command compiled nothing with the flag; it needs a Wasmtime from `outrigger install-wasmtime`"
        );
        let cut = |count: usize| match count.checked_sub(1).map(|last| &steps[last].0) {
            Some((function, step)) => format!("{spec}+stop-after={function}@{step}"),
            None => format!("{spec}+stop-after=@0"),
        };
        ensure!(self.is_good(&cut(0), None)?, "the command fails even with no rewrite made, under `{}`", cut(0));

        let progress = terminal::progress("Bisecting", steps.len().next_power_of_two().ilog2() as usize);
        let (mut good, mut bad) = (0, steps.len());
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            *(if self.is_good(&cut(middle), None)? { &mut good } else { &mut bad }) = middle;
            progress.inc(1);
        }
        drop(progress);
        ensure!(!self.is_good(&cut(bad), None)?, "the command does not fail every time, under `{}`", cut(bad));

        let ((function, step), remarks) = &steps[bad - 1];
        let name = source.names()?.into_iter().find(|name| name.label == *function);
        let name = name.map_or(format!("{function}, which is not in the file"), |name| {
            format!("{}, at {}", terminal::plain(&name.shown), name.place)
        });
        let mut out = io::stdout().lock();
        writeln!(out, "function: {name}")?;
        remarks.iter().try_for_each(|remark| writeln!(out, "step {step}: {remark}"))?;
        writeln!(out, "good: {}\nbad:  {}", cut(good), cut(bad))?;
        Ok(ExitCode::SUCCESS)
    }

    fn log(&self, source: &Source) -> Result<String> {
        let functions = source.functions(&self.codegen, Default::default())?;
        let logs = functions.names.iter().enumerate().map(|(index, name)| {
            let mut report = Report::default();
            functions.attempt(index, || functions.optimize(index, &mut report))?;
            Ok(report.log(&name.label))
        });
        logs.collect()
    }

    fn is_good(&self, spec: &str, log: Option<&Path>) -> Result<bool> {
        let fill = |word: &OsString| word.to_str().map_or(word.clone(), |word| word.replace(PLACEHOLDER, spec).into());
        let mut command = Command::new(&self.command[0]);
        command.args(self.command[1..].iter().map(fill)).env("OUTRIGGER_SPEC", spec);
        command.envs(log.map(|log| ("OUTRIGGER_REPORT", log)));
        let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        Ok(status.with_context(|| format!("cannot run {}", self.command[0].display()))?.success())
    }
}

fn parse(log: &str) -> Steps {
    let mut steps = Steps::new();
    for line in log.lines().filter(|line| !line.contains(": refused ")) {
        let &[function, step, srcloc, remark] = &line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let Ok(step) = step.parse() else { continue };
        let remark =
            if srcloc == "@-" { remark.into() } else { format!("{remark}, at 0x{}", srcloc.trim_start_matches('@')) };
        let remarks = steps.entry((function.into(), step)).or_default();
        if !remarks.contains(&remark) {
            remarks.push(remark);
        }
    }
    steps
}
