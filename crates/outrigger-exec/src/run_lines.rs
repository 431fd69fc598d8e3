//! Executes the `; run:` lines of CLIF files.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use cranelift_codegen::data_value::DisplayDataValues;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_reader::RunCommand;
use outrigger::{Outrigger, Spec};

use crate::{ClifFile, ClifFunction, Host, Machine, Outcome, Program, RunLine};

/// Counts of run lines. A line passes if it holds for every `target` line that can run here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

pub struct Runner {
    machine: Machine,
    host: Host,
    pub tally: Tally,
}

impl Runner {
    pub fn start(machine: Machine) -> Result<Self> {
        Ok(Self { host: Host::start(&machine)?, machine, tally: Tally::default() })
    }

    /// Adds the file's run lines to the tally, and gives a message for each failure, skip and `; print:` line.
    pub fn run(&mut self, file: &ClifFile, spec: &Spec) -> Result<Vec<String>> {
        let checks = |function: &ClifFunction| -> Vec<usize> {
            function
                .run_lines
                .iter()
                .filter(|run| matches!(run.command, RunCommand::Run(..)))
                .map(|run| run.line)
                .collect()
        };
        let lines: Vec<usize> = file.functions.iter().flat_map(checks).collect();
        let (mut messages, mut failed, mut ran) = (Vec::new(), Vec::new(), false);
        let isas = file.isas(&self.machine)?;
        if isas.is_empty() {
            messages.push(format!("{}: skipped: it does not list the target {}", file.name, self.machine));
        }
        for isa in isas {
            if let Some(feature) = self.machine.missing_feature(&*isa)? {
                messages.push(format!("{}: skipped a `target` line: this CPU lacks `{feature}`", file.name));
                continue;
            }
            ran = true;
            if file.functions.iter().all(|function| function.run_lines.is_empty()) {
                break;
            }
            if let Err(error) = self.run_on(isa, file, spec, &mut messages, &mut failed) {
                messages.push(format!("{error:#}"));
                failed.extend(&lines);
            }
        }
        failed.sort_unstable();
        failed.dedup();
        self.tally.failed += failed.len();
        *(if ran { &mut self.tally.passed } else { &mut self.tally.skipped }) +=
            lines.len().saturating_sub(failed.len());
        Ok(messages)
    }

    fn run_on(
        &mut self,
        isa: OwnedTargetIsa,
        file: &ClifFile,
        spec: &Spec,
        messages: &mut Vec<String>,
        failed: &mut Vec<usize>,
    ) -> Result<()> {
        let mut program = Program::new(Outrigger::new(isa, spec.clone())?);
        for function in &file.functions {
            file.attempt(function, || {
                program.add(&function.func)?;
                if function.run_lines.is_empty() { Ok(()) } else { program.export(&function.func) }
            })?;
        }
        self.host.load(&program).with_context(|| file.name.clone())?;
        for function in &file.functions {
            for run_line @ RunLine { line, .. } in &function.run_lines {
                match self.check(&program, function, run_line) {
                    Ok(printed) => messages.extend(printed),
                    Err(error) => {
                        messages.push(format!("{}:{line}: {error:#}", file.name));
                        failed.push(*line);
                    }
                }
                if self.host.has_ended() {
                    self.host = Host::start(&self.machine)?;
                    self.host.load(&program)?;
                }
            }
        }
        Ok(())
    }

    /// As in Cranelift's own runner, a line calls the function that it follows, whichever name it gives.
    fn check(&mut self, program: &Program, function: &ClifFunction, run_line: &RunLine) -> Result<Option<String>> {
        let (command, invocation) = (&run_line.command, run_line.invocation());
        let results = match self.host.call(program, &function.func.name.to_string(), &invocation.args, &mut [])? {
            Outcome::Returned(results) => results,
            Outcome::Trapped(code) => return Err(anyhow!("{invocation} trapped with {code}")),
        };
        match command {
            RunCommand::Print(_) => Ok(Some(format!("{invocation} -> {}", DisplayDataValues(&results)))),
            RunCommand::Run(..) => command.run(|_, _| Ok(results)).map(|()| None).map_err(|failure| anyhow!(failure)),
        }
    }
}
