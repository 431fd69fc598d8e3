//! The findings as one page that needs no other file. Every text from the input goes through `text`.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::Block;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::isa::TargetIsa;
use html_escape::encode_text as text;
use outrigger::Report;
use outrigger_exec::describe_failure;
use rayon::prelude::*;

use super::findings::{Explained, Findings, rounded};
use super::tree;
use crate::disassembly;
use crate::source::Functions;
use crate::terminal::plain;

/// These keep the page one that a browser can open.
const MAX_LINES: usize = 4000;
const MAX_REMARKS: usize = 200;
const MAX_CHAINS: usize = 12;

pub(super) fn page(
    findings: &Findings,
    verdict: &[String],
    functions: &Functions,
    top: usize,
    shows: impl Fn(&str) -> bool + Sync,
) -> Result<String> {
    let shown = &findings.functions[..top.min(findings.functions.len())];
    let (title, style, script) = (plain(&findings.file), include_str!("page.css"), include_str!("page.js"));
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
        <meta name=\"viewport\" content=\"width=device-width\">\n<title>{0}: Outrigger</title>\n<style>{style}</style>\n\
        <h1>{0}</h1>\n<p>{1}; {2}.\n<ul>{3}</ul>\n<p>{4} The redder a block, the more often it runs. Click a value to mark its uses, and a column's title to fold it.\n",
        text(&title),
        findings.headline(),
        text(&findings.settings()),
        String::from_iter(verdict.iter().map(|line| format!("<li>{}", text(line)))),
        findings.about_weights(),
    );
    page += "<table><tr><th>Weight<th>Rewrites<th>Function<th>Share of the work\n";
    for function in shown {
        let name = plain(&function.name.shown);
        writeln!(
            page,
            "<tr><td>{}<td>{}<td><a href=\"#f{}\">{}</a><td>{}",
            rounded(function.saved()),
            function.rewrites(),
            function.index,
            text(&name),
            function.heat.map(|heat| format!("{:.1}%", 100.0 * heat.1)).unwrap_or_default()
        )?;
    }
    page += "</table>\n<table><tr><th>Weight<th>Count<th>Pass<th>Rule<th>\n";
    for total in &findings.rules {
        writeln!(
            page,
            "<tr><td>{}<td>{}<td>{}<td>{}<td>{}",
            weight(total.weight, total.gain),
            total.count,
            total.pass,
            total.rule,
            text(total.text)
        )?;
    }
    page += "</table>\n";
    let sections =
        shown.par_iter().map(|function| functions.attempt(function.index, || section(functions, function, &shows)));
    page.extend(sections.collect::<Result<Vec<_>>>()?);
    Ok(page + "<script>" + script + "</script>\n</html>\n")
}

fn weight(weight: f64, gain: Option<f64>) -> String {
    rounded(weight) + if gain.is_none() { " refused" } else { "" }
}

fn section(functions: &Functions, function: &Explained, shows: &impl Fn(&str) -> bool) -> Result<String> {
    let mut report = Report::with_stages();
    let (mut on, twin) = functions.optimize(function.index, &mut report)?;
    let name = plain(&function.name.shown);
    let mut html =
        format!("<section id=\"f{}\"><h2>{}</h2>\n<p>At {}\n", function.index, text(&name), function.name.place);
    writeln!(html, "<details><summary>Remarks: {}</summary><table>", function.remarks.len())?;
    for remark in function.remarks.iter().take(MAX_REMARKS) {
        let (gain, subject) = (weight(function.weight(remark), remark.gain), remark.subject);
        writeln!(
            html,
            "<tr><td>{gain}<td>{}<td>{subject}<td>{}<td>{}<td>{}",
            remark.place(),
            remark.pass,
            remark.rule,
            text(remark.text)
        )?;
    }
    html += "</table></details>\n";
    html.extend(chains(&report).filter(|_| shows("chains")).take(MAX_CHAINS));

    html += "<div class=\"columns\">\n";
    let mut earlier = None;
    for stage in report.stages() {
        let clif = stage.func.display().to_string();
        if earlier.is_none() || shows(stage.pass) {
            html += &column(&format!("after {}", stage.pass), &clif, earlier.as_deref(), &stage.frequencies);
        }
        earlier = Some(clif);
    }
    html += "</div>\n<div class=\"columns\">\n";
    html += &column(
        "machine code, off",
        &machine_code(&mut functions.original(function.index)?, &*functions.isa)?,
        None,
        &[],
    );
    html += &column("machine code, on", &machine_code(&mut on, &*twin)?, None, &[]);
    Ok(html + "</div></section>\n")
}

fn machine_code(ctx: &mut Context, isa: &dyn TargetIsa) -> Result<String> {
    disassembly::of(ctx, isa, |ctx| {
        ctx.compile(isa, &mut Default::default()).map(drop).map_err(|error| describe_failure(error.inner.into(), isa))
    })
}

fn chains(report: &Report) -> impl Iterator<Item = String> {
    report.stages().windows(2).filter(|stages| stages[1].pass == "chains").flat_map(|stages| {
        let mut remarks: Vec<_> =
            report.remarks()[stages[1].remarks.clone()].iter().filter(|remark| remark.gain().is_some()).collect();
        remarks.sort_by(|a, b| b.gain().partial_cmp(&a.gain()).unwrap_or(std::cmp::Ordering::Equal));
        remarks.into_iter().filter_map(|remark| {
            let AnyEntity::Value(root) = remark.subject() else { return None };
            let (before, after) =
                (tree::picture(&stages[0].func, root, "before")?, tree::picture(&stages[1].func, root, "after")?);
            Some(format!("<figure><figcaption>{}</figcaption>{before}{after}</figure>\n", text(&remark.to_string())))
        })
    })
}

/// Lines that `earlier` lacks are marked, and blocks that run more than once in a call are shaded.
fn column(title: &str, listing: &str, earlier: Option<&str>, frequencies: &[(Block, f32)]) -> String {
    let hottest = frequencies.iter().map(|block| block.1).fold(2.0, f32::max);
    let heats: HashMap<String, f32> =
        frequencies.iter().map(|(block, frequency)| (block.to_string(), frequency.log(hottest))).collect();
    let mut heat = 0.0;
    let earlier: Option<HashSet<&str>> = earlier.map(|earlier| earlier.lines().collect());
    let lines = listing.lines().take(MAX_LINES).map(|line| {
        let shown = text(&line.split("  ").filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")).into_owned();
        let indent = if line.starts_with([' ', '@']) && !shown.starts_with("block") { "  " } else { "" };
        let is_new = earlier.as_ref().is_some_and(|earlier| !earlier.contains(line));
        let marked = if is_new { format!("<ins>{indent}{shown}</ins>") } else { format!("{indent}{shown}") };
        heat = shown.split(['(', ':', ' ']).next().and_then(|word| heats.get(word)).copied().unwrap_or(heat);
        if heat > 0.0 {
            format!("<span class=\"hot\" style=\"--heat: {heat:.2}\">{marked}</span>\n")
        } else {
            marked + "\n"
        }
    });
    let rest = listing.lines().count().checked_sub(MAX_LINES + 1).map(|more| format!("Lines not shown: {}", more + 1));
    format!("<details open><summary>{title}</summary><pre>{}</pre></details>\n", lines.chain(rest).collect::<String>())
}
