//! The findings for a terminal.

use std::io::{self, Write};

use super::findings::{Explained, Findings, Total, rounded};
use super::remarks::Remark;
use crate::terminal::{DOUBTFUL, GOOD, HEADING, plain};

/// Unless functions were asked for by name: the rewrites and the refusals of the file, and of each function.
const MAX_RULES: [usize; 2] = [6, 2];

pub(super) fn write(
    out: &mut impl Write,
    findings: &Findings,
    verdict: &[String],
    top: usize,
    in_full: bool,
) -> io::Result<()> {
    writeln!(out, "{HEADING}{}: {}{HEADING:#}", plain(&findings.file), findings.headline())?;
    verdict.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    writeln!(out, "\n{}\n{}", findings.settings(), findings.about_weights())?;
    if !findings.rules.is_empty() {
        writeln!(out, "\n{HEADING}   weight   count  pass        rule{HEADING:#}")?;
    }
    let [file_limit, function_limit] = MAX_RULES.map(|limit| if in_full { usize::MAX } else { limit });
    for total in weightiest(&findings.rules, |total| total, file_limit) {
        writeln!(
            out,
            "{} {:7}  {:11} {}",
            weight(total.weight, total.gain),
            total.count,
            total.pass,
            rule(total.rule, total.text, total.gain)
        )?;
    }
    let remarked = findings
        .functions
        .iter()
        .filter(|function| in_full || !function.remarks.is_empty() || function.share() >= 0.01);
    for function in remarked.clone().take(top) {
        let share =
            function.heat.map(|(calls, share)| format!(": {:.1}% of the work, in {calls} calls", 100.0 * share));
        writeln!(
            out,
            "\n{HEADING}{}{HEADING:#}, at {}{}",
            plain(&function.name.shown),
            function.name.place,
            share.unwrap_or_default()
        )?;
        if function.remarks.is_empty() {
            writeln!(out, "  No pass found anything to consider.")?;
        } else if in_full {
            function.remarks.iter().try_for_each(|remark| line(out, function, remark, None))?;
        } else {
            weightiest(&function.folded(), |folded| &folded.1, function_limit)
                .try_for_each(|(remark, total)| line(out, function, remark, Some(total)))?;
        }
    }
    match remarked.count().saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(out, "\nFunctions not shown: {more}. See --top, --function and --json."),
    }
}

/// The first few rewrites, and as many refusals.
fn weightiest<'a, T>(items: &[T], total: impl Fn(&T) -> &Total<'a>, limit: usize) -> impl Iterator<Item = &T> {
    let (rewrites, refusals) = items.split_at(items.partition_point(|item| total(item).gain.is_some()));
    rewrites.iter().take(limit).chain(refusals.iter().take(limit))
}

/// With a `total`, it stands for all of its rule's remarks.
fn line(out: &mut impl Write, function: &Explained, remark: &Remark, total: Option<&Total>) -> io::Result<()> {
    let weight = weight(total.map_or(function.weight(remark), |total| total.weight), remark.gain);
    let others = total
        .filter(|total| total.count > 1)
        .map(|total| format!(" (and {} more)", total.count - 1))
        .unwrap_or_default();
    writeln!(
        out,
        "{weight} {:>7}  {:11} {}{others}",
        remark.place(),
        remark.pass,
        rule(remark.rule, remark.text, remark.gain)
    )
}

fn rule(name: &str, text: &str, gain: Option<f64>) -> String {
    format!("{}{name}: {text}", if gain.is_none() { "refused " } else { "" })
}

fn weight(weight: f64, gain: Option<f64>) -> String {
    let style = if gain.is_some() { GOOD } else { DOUBTFUL };
    format!("{style}{:>9}{style:#}", rounded(weight))
}
