//! `outrigger explain`: what was rewritten, what was refused, and why.

mod findings;
mod html;
mod json;
mod text;
mod timings;
mod tree;
mod verdict;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use outrigger::{Report, Spec};
use outrigger_wasm::Metering;
use rayon::prelude::*;

use self::findings::{Explained, Findings};
use crate::output::Output;
use crate::source::{Name, Source};
use crate::{Codegen, terminal};

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// A CLIF, wasm or wat file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// Only the function with this name or index or, if there is none, those whose names contain it; with all their remarks
    #[arg(long, value_name = "TEXT")]
    function: Vec<String>,

    /// Only this pass's remarks. Every pass of the SPEC still runs
    #[arg(long, value_name = "NAME", value_parser = pass)]
    pass: Vec<String>,

    /// As Wasmtime compiles a module when it counts fuel
    #[arg(long)]
    fuel: bool,

    /// As Wasmtime compiles a module when it can be interrupted by epochs
    #[arg(long)]
    epochs: bool,

    /// How many functions to show in detail, by their share of a profile or else by their gain. JSON has all of them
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
        let (source, file) = (Source::read(&self.file)?, self.file.display().to_string());
        let page = self.html.as_deref().map(|path| Output::new(path, [&self.file])).transpose()?;
        let is_wasm = matches!(source, Source::Wasm(_));
        ensure!(is_wasm || !(self.fuel || self.epochs), "{file} is CLIF, and --fuel and --epochs are for WebAssembly");
        let functions = source.functions(&self.codegen, Metering { fuel: self.fuel, epochs: self.epochs })?;
        let wanted = self.wanted(&functions.names);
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
            Ok(Explained {
                index,
                name: &functions.names[index],
                remarks: remarks.cloned().collect(),
                heat: functions.heat(index),
            })
        });
        // Collected twice, so that the error is the first in the file whichever thread meets one.
        let explained = explained.collect::<Vec<Result<_>>>().into_iter().collect::<Result<_>>()?;
        drop(progress);
        let findings = Findings::new(file, &self.codegen, explained);

        let verdict = verdict::lines(&findings, is_wasm);
        if let Some(page) = page {
            page.write(html::page(&findings, &verdict, &functions, self.top, |pass| self.shows(pass))?.as_bytes())?;
        } else if self.json {
            writeln!(std::io::stdout(), "{:#}", json::of(&findings, &verdict))?;
        } else {
            text::write(&mut anstream::stdout().lock(), &findings, &verdict, self.top, !self.function.is_empty())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn wanted(&self, names: &[Name]) -> Vec<usize> {
        let is_whole = |name: &Name, text: &str| {
            [&*name.shown, name.shown.trim_start_matches('%'), &name.label].contains(&text)
                || name.index.is_some_and(|index| text.parse() == Ok(index))
        };
        let texts =
            Vec::from_iter(self.function.iter().map(|text| (text, names.iter().any(|name| is_whole(name, text)))));
        let is_wanted = |name: &Name| {
            texts
                .iter()
                .any(|&(text, has_whole)| if has_whole { is_whole(name, text) } else { name.shown.contains(text) })
        };
        (0..names.len()).filter(|&index| texts.is_empty() || is_wanted(&names[index])).collect()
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
