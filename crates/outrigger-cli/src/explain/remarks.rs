//! Remarks as text, since they may come from the compiler of another release.

use std::collections::HashMap;

use anyhow::{Context, Result};

/// A line of `Report::table`.
#[derive(Clone)]
pub(super) struct Remark<'a> {
    pub pass: &'a str,
    pub rule: &'a str,
    pub text: &'a str,
    /// The cycles saved each time its code runs. `None` for a refusal.
    pub gain: Option<f64>,
    /// How often its code runs for one call.
    pub frequency: f64,
    pub srcloc: Option<u32>,
    pub subject: &'a str,
}

impl<'a> Remark<'a> {
    /// By the labels of their functions.
    pub(super) fn read_table(table: &'a str) -> Result<HashMap<&'a str, Vec<Self>>> {
        let mut remarks: HashMap<&str, Vec<Self>> = HashMap::new();
        for line in table.lines() {
            let (label, remark) = Self::read(line).with_context(|| format!("cannot read the remark `{line}`"))?;
            remarks.entry(label).or_default().push(remark);
        }
        Ok(remarks)
    }

    fn read(line: &'a str) -> Option<(&'a str, Self)> {
        let [label, pass, rule, text, gain, frequency, srcloc, subject] =
            Vec::from_iter(line.split('\t')).try_into().ok()?;
        let (gain, frequency, srcloc) = (gain.parse().ok(), frequency.parse().ok()?, srcloc.parse().ok());
        Some((label, Self { pass, rule, text, gain, frequency, srcloc, subject }))
    }

    pub(super) fn is_of_whole_function(&self) -> bool {
        self.subject == "function"
    }

    /// A wasm offset or a source location, or else the CLIF value concerned.
    pub(super) fn place(&self) -> String {
        self.srcloc.map_or(self.subject.into(), |srcloc| format!("{srcloc:#x}"))
    }
}
