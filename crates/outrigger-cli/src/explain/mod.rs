//! `outrigger explain`: what was rewritten, what was refused, and why.

mod findings;
mod html;
mod json;
mod text;
mod timings;
mod tree;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outrigger::{Report, Spec};
use outrigger_patch::write_whole;
use rayon::prelude::*;

use self::findings::{Explained, Findings};
use crate::source::Source;
use crate::{Codegen, terminal};

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// A CLIF, wasm or wat file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// Only the functions whose names contain this, with all their remarks
    #[arg(long, value_name = "TEXT")]
    function: Vec<String>,

    /// Only this pass's remarks. Every pass of the SPEC still runs
    #[arg(long, value_name = "NAME", value_parser = pass)]
    pass: Vec<String>,

    /// How many functions to show in detail, by their gain. JSON has all of them
    #[arg(long, value_name = "N", default_value = "10")]
    top: usize,

    /// Print JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,

    /// Print how long each row of the pipeline takes, and Cranelift before and after them, in place of the remarks
    #[arg(long, conflicts_with_all = ["json", "html", "pass"])]
    timings: bool,

    /// Write a page with the CLIF after each pass, the machine code off and on, and pictures of the chains
    #[arg(long, value_name = "OUT.html")]
    html: Option<PathBuf>,
}

impl Explain {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let source = Source::read(&self.file)?;
        let functions = source.functions(&self.codegen, Default::default())?;
        let is_wanted = |&index: &usize| {
            self.function.is_empty() || self.function.iter().any(|part| functions.names[index].shown.contains(part))
        };
        let wanted: Vec<usize> = (0..functions.names.len()).filter(is_wanted).collect();
        let file = self.file.display().to_string();
        ensure!(
            self.function.is_empty() || !wanted.is_empty(),
            "{file}: no function's name contains `{}`",
            self.function.join("` or `")
        );

        if self.timings {
            return timings::print(&functions, &wanted).map(|()| ExitCode::SUCCESS);
        }

        let progress = terminal::progress("Compiling", wanted.len());
        let explained = wanted.into_par_iter().map(|index| {
            let mut report = Report::default();
            functions.attempt(index, || functions.optimize(index, &mut report))?;
            progress.inc(1);
            let remarks = report.remarks().iter().filter(|remark| self.shows(remark.pass()));
            Ok(Explained { index, name: &functions.names[index], remarks: remarks.cloned().collect() })
        });
        // Collected twice, so that the error is the first in the file whichever thread meets one.
        let explained = explained.collect::<Vec<Result<_>>>().into_iter().collect::<Result<_>>()?;
        drop(progress);
        let findings = Findings::new(file, &self.codegen, explained);

        let mut out = anstream::stdout().lock();
        if let Some(path) = &self.html {
            let page = html::page(&findings, &functions, self.top, |pass| self.shows(pass))?;
            write_whole(path, page.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        } else if self.json {
            writeln!(std::io::stdout(), "{:#}", json::of(&findings))?;
        } else {
            text::write(&mut out, &findings, self.top, !self.function.is_empty())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn shows(&self, pass: &str) -> bool {
        self.pass.is_empty() || self.pass.iter().any(|wanted| wanted == pass)
    }
}

fn pass(name: &str) -> Result<String> {
    name.parse::<Spec>()?;
    ensure!(!name.contains('+') && format!("no-{name}").parse::<Spec>().is_ok(), "`{name}` is not the name of a pass");
    Ok(name.into())
}
