//! The findings for a terminal.

use std::io::{self, Write};

use super::findings::{ABOUT_GAINS, Findings, place};
use crate::terminal::{DOUBTFUL, GOOD, HEADING, plain};

/// Of a function that was not asked for by name.
const MAX_REMARKS: usize = 12;

pub(super) fn write(out: &mut impl Write, findings: &Findings, top: usize, in_full: bool) -> io::Result<()> {
    writeln!(out, "{HEADING}{}: {}{HEADING:#}", plain(&findings.file), findings.headline())?;
    writeln!(out, "{}\n{ABOUT_GAINS}", findings.settings())?;
    let remarked = findings.functions.iter().filter(|function| in_full || !function.remarks.is_empty());
    let shown: Vec<_> = remarked.clone().take(top).collect();
    if shown.len() > 1 {
        writeln!(out, "\n{HEADING}     gain  rewrites  function{HEADING:#}")?;
        for function in &shown {
            writeln!(out, "{:9.1} {:9}  {}", function.gain(), function.rewrites(), plain(&function.name.shown))?;
        }
    }
    if !findings.rules.is_empty() {
        writeln!(out, "\n{HEADING}     gain     count  pass        rule{HEADING:#}")?;
    }
    for total in &findings.rules {
        writeln!(out, "{} {:9}  {:11} {}: {}", gain(total.gain), total.count, total.pass, total.rule, total.text)?;
    }
    for function in &shown {
        writeln!(out, "\n{HEADING}{}{HEADING:#}, at {}", plain(&function.name.shown), function.name.place)?;
        let limit = if in_full { usize::MAX } else { MAX_REMARKS };
        for remark in function.remarks.iter().take(limit) {
            writeln!(
                out,
                "{} {:>9}  {:11} {}: {}",
                gain(remark.gain()),
                place(remark),
                remark.pass(),
                remark.rule(),
                remark.text()
            )?;
        }
        match function.remarks.len() {
            0 => writeln!(out, "  No pass found anything to consider.")?,
            count if count > limit => writeln!(out, "  and {} more, which --function shows", count - limit)?,
            _ => {}
        }
    }
    match remarked.count() - shown.len() {
        0 => Ok(()),
        more => writeln!(out, "\nFunctions not shown: {more}. See --top, --function and --json."),
    }
}

fn gain(gain: Option<f64>) -> String {
    gain.map_or(format!("{DOUBTFUL}  refused{DOUBTFUL:#}"), |gain| format!("{GOOD}{gain:9.1}{GOOD:#}"))
}
