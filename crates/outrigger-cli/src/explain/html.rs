//! The findings as one page that needs no other file. Every text from the input goes through `text`.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::isa::TargetIsa;
use html_escape::encode_text as text;
use outrigger::Report;
use outrigger_exec::describe_failure;
use rayon::prelude::*;

use super::findings::{ABOUT_GAINS, Explained, Findings, place};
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
        <h1>{0}</h1>\n<p>{1}; {2}.<br>{ABOUT_GAINS} Click a value to mark its uses, and a column's title to fold it.\n",
        text(&title),
        findings.headline(),
        text(&findings.settings()),
    );
    page += "<table><tr><th>Gain<th>Rewrites<th>Function\n";
    for function in shown {
        let name = plain(&function.name.shown);
        writeln!(
            page,
            "<tr><td>{:.1}<td>{}<td><a href=\"#f{}\">{}</a>",
            function.gain(),
            function.rewrites(),
            function.index,
            text(&name)
        )?;
    }
    page += "</table>\n<table><tr><th>Gain<th>Count<th>Pass<th>Rule<th>\n";
    for total in &findings.rules {
        writeln!(
            page,
            "<tr><td>{}<td>{}<td>{}<td>{}<td>{}",
            gain(total.gain),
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

fn gain(gain: Option<f64>) -> String {
    gain.map_or("refused".into(), |gain| format!("{gain:.1}"))
}

fn section(functions: &Functions, function: &Explained, shows: &impl Fn(&str) -> bool) -> Result<String> {
    let mut report = Report::with_stages();
    let (mut on, twin) = functions.optimize(function.index, &mut report)?;
    let name = plain(&function.name.shown);
    let mut html =
        format!("<section id=\"f{}\"><h2>{}</h2>\n<p>At {}\n", function.index, text(&name), function.name.place);
    writeln!(html, "<details><summary>Remarks: {}</summary><table>", function.remarks.len())?;
    for remark in function.remarks.iter().take(MAX_REMARKS) {
        let (gain, subject) = (gain(remark.gain()), remark.subject());
        writeln!(
            html,
            "<tr><td>{gain}<td>{}<td>{subject}<td>{}<td>{}<td>{}",
            place(remark),
            remark.pass(),
            remark.rule(),
            text(remark.text())
        )?;
    }
    html += "</table></details>\n";
    html.extend(chains(&report).filter(|_| shows("chains")).take(MAX_CHAINS));

    html += "<div class=\"columns\">\n";
    let mut earlier = None;
    for stage in report.stages() {
        let clif = stage.func.display().to_string();
        if earlier.is_none() || shows(stage.pass) {
            html += &column(&format!("after {}", stage.pass), &clif, earlier.as_deref());
        }
        earlier = Some(clif);
    }
    html += "</div>\n<div class=\"columns\">\n";
    html +=
        &column("machine code, off", &machine_code(&mut functions.original(function.index)?, &*functions.isa)?, None);
    html += &column("machine code, on", &machine_code(&mut on, &*twin)?, None);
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

/// Lines that `earlier` lacks are marked.
fn column(title: &str, listing: &str, earlier: Option<&str>) -> String {
    let earlier: Option<HashSet<&str>> = earlier.map(|earlier| earlier.lines().collect());
    let lines = listing.lines().take(MAX_LINES).map(|line| {
        let shown = text(&line.split("  ").filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")).into_owned();
        let indent = if line.starts_with([' ', '@']) && !shown.starts_with("block") { "  " } else { "" };
        match earlier.as_ref().is_some_and(|earlier| !earlier.contains(line)) {
            true => format!("<ins>{indent}{shown}</ins>\n"),
            false => format!("{indent}{shown}\n"),
        }
    });
    let rest = listing.lines().count().checked_sub(MAX_LINES + 1).map(|more| format!("Lines not shown: {}", more + 1));
    format!("<details open><summary>{title}</summary><pre>{}</pre></details>\n", lines.chain(rest).collect::<String>())
}
