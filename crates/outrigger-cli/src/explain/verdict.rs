//! The few lines that say whether Outrigger will help: what kind of gain to expect, where, and what blocks more.

use super::findings::{Explained, Findings};
use crate::terminal::plain;

const MAX_NAMED: usize = 3;
const MAX_NAME: usize = 40;

/// The kinds of gain that dwarf the others when they are where the time goes, the rules that show each, and what to say.
const KINDS: [(&[&str], &str); 3] = [
    (&["inline-product", "wide-product"], "128-bit multiplications become single instructions"),
    (&["vectorise-loop"], "loops over arrays are vectorised"),
    (
        &["join-steps", "regroup-sum", "sink-reduction", "fold-shuffles"],
        "SIMD shuffles and horizontal sums get shorter",
    ),
];

/// With a profile, the share of the work from which such a kind is worth naming.
const MIN_SHARE: f64 = 0.1;

/// There is nothing for a user to do about these.
const SETTLED: [&str; 7] = ["no-gain", "cold", "short-chain", "short-loop", "fused", "order-is-best", "withheld"];

pub(super) fn lines(findings: &Findings, is_wasm: bool) -> Vec<String> {
    let functions = &findings.functions;
    let mut lines = if findings.has_profile { by_profile(functions) } else { without_profile(functions, is_wasm) };
    let blocking = findings
        .rules
        .iter()
        .filter(|total| total.gain.is_none() && total.weight > 0.0 && !SETTLED.contains(&total.rule));
    for total in blocking.take(2) {
        let weight = |function: &&Explained| {
            function
                .remarks
                .iter()
                .filter(|remark| remark.rule == total.rule)
                .map(|remark| function.runs(remark))
                .sum::<f64>()
        };
        let place = functions.iter().max_by(|a, b| weight(a).total_cmp(&weight(b))).map(short).unwrap_or_default();
        let place = if findings.has_profile || functions.len() <= MAX_NAMED {
            format!(", most of all in {place}")
        } else {
            String::new()
        };
        lines.push(format!("What blocks more{place}: {} ({}).", total.text, total.rule));
    }
    for setting in &findings.origin.costly_settings {
        lines.push(format!("A setting costs gain: {setting}."));
    }
    if !findings.origin.tiers.contains(&"backend") {
        let advice = if is_wasm {
            "`--release 48` or `--like` lists them, after building a compiler once"
        } else {
            "`outrigger compile` and the Wasmtime flag have it"
        };
        lines.push(format!("This command lacks the backend tier, so its rewrites are not listed. {advice}."));
    }
    lines
}

const GENERAL: &str = "register allocation, block layout and instruction selection, which need the backend tier";

fn having<'a, 'b>(functions: &'a [Explained<'b>], rules: &[&str]) -> Vec<&'a Explained<'b>> {
    functions.iter().filter(|function| function.remarks.iter().any(|remark| rules.contains(&remark.rule))).collect()
}

fn by_profile(functions: &[Explained]) -> Vec<String> {
    let mut lines = Vec::new();
    for (rules, text) in KINDS {
        let mut having = having(functions, rules);
        having.retain(|function| function.share() > 0.0);
        let share: f64 = having.iter().map(|function| function.share()).sum();
        if share >= MIN_SHARE {
            lines.push(format!(
                "Expect a large gain in {:.0}% of the work: {text}, in {}.",
                100.0 * share,
                named(&having)
            ));
        }
    }
    lines.push(format!(
        "{} a modest gain from {GENERAL}.",
        if lines.is_empty() { "Expect only" } else { "Elsewhere expect" }
    ));
    let hottest = functions.iter().take(MAX_NAMED).filter(|function| function.share() > 0.0);
    let hottest =
        Vec::from_iter(hottest.map(|function| format!("{} ({:.0}%)", short(function), 100.0 * function.share())));
    if !hottest.is_empty() {
        lines.push(format!("The work is in {}.", hottest.join(", ")));
    }
    lines
}

/// Most of a large module never runs, so its functions are counted and not named.
fn without_profile(functions: &[Explained], is_wasm: bool) -> Vec<String> {
    let mut lines = vec![format!("Known: all code gets {GENERAL}.")];
    for (rules, text) in KINDS {
        let having = having(functions, rules);
        if having.is_empty() {
            continue;
        }
        let place = if functions.len() <= MAX_NAMED {
            named(&having)
        } else {
            format!("{} of {} functions", having.len(), functions.len())
        };
        lines.push(format!("Known: in {place}, {text}. That is a large gain only if the time goes there."));
    }
    if is_wasm {
        lines.push(
            "Not known: which code is hot, since there is no profile. To find out, run `outrigger profile` and explain its \
            result. `outrigger bench` measures the gain."
                .into(),
        );
    }
    lines
}

fn short(function: &Explained) -> String {
    let name = plain(&function.name.shown);
    name.char_indices().nth(MAX_NAME).map_or(name.to_string(), |(end, _)| format!("{}...", &name[..end]))
}

fn named(functions: &[&Explained]) -> String {
    let names = Vec::from_iter(functions.iter().take(MAX_NAMED).map(|function| short(function))).join(", ");
    functions.len().checked_sub(MAX_NAMED + 1).map_or(names.clone(), |more| format!("{names} and {} more", more + 1))
}
