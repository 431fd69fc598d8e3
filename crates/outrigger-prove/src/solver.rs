//! Asks z3 whether a condition can hold.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::terms::{Term, Terms};

pub struct Solver {
    pub program: PathBuf,
    /// For each question, in millions of z3's own steps, so that an answer does not depend on the clock.
    pub effort: u32,
}

impl Default for Solver {
    fn default() -> Self {
        Self { program: "z3".into(), effort: 5 }
    }
}

#[derive(PartialEq)]
pub(crate) enum Answer {
    Never,
    With(String),
    GaveUp,
}

impl Solver {
    /// `inputs` are shown if it can, each after its label.
    pub(crate) fn satisfy(&self, terms: &Terms, condition: Term, inputs: &[(String, Term)]) -> Result<Answer> {
        if terms.constant_of(condition) == Some(0) {
            return Ok(Answer::Never);
        }
        let shown: Vec<Term> = inputs.iter().map(|input| input.1).collect();
        let mut script = tempfile::tempfile()?;
        script.write_all(terms.script(condition, &shown).as_bytes())?;
        script.rewind()?;
        let limit = format!("rlimit={}", self.effort.saturating_mul(1_000_000));
        let output = Command::new(&self.program).args(["-in", "-smt2", &limit]).stdin(script).output();
        let output = output.with_context(|| format!("cannot run {}; install z3", self.program.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines = text.lines();
        Ok(match lines.next().unwrap_or_default() {
            "unsat" => Answer::Never,
            "sat" if inputs.is_empty() => Answer::With("any input".into()),
            "sat" => {
                let values =
                    inputs.iter().zip(lines).map(|((label, _), value)| label.clone() + &value.replace('#', "0"));
                Answer::With(values.collect::<String>().trim_start_matches(", ").into())
            }
            line if line == "unknown" || line.contains("resource limit") || line.contains("canceled") => Answer::GaveUp,
            line => bail!("{} ended with {} and said `{line}`", self.program.display(), output.status),
        })
    }
}
