//! `outrigger explain`: what was rewritten, what was refused, and why.

mod findings;
mod html;
mod json;
mod remarks;
mod text;
mod timings;
mod tree;
mod verdict;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outrigger::{Report, Spec};
use outrigger_wasm::{Binary, Metering};
use rayon::prelude::*;

use self::findings::{Explained, Findings, Origin};
use self::remarks::Remark;
use crate::compiler::{Compiler, HostOptions, Settings};
use crate::output::Output;
use crate::source::{Functions, Name, Source};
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
    #[arg(long, conflicts_with = "like")]
    fuel: bool,

    /// As Wasmtime compiles a module when it can be interrupted by epochs
    #[arg(long, conflicts_with = "like")]
    epochs: bool,

    /// How many functions to show in detail, by their share of a profile or else by their gain. JSON has all of them
    #[arg(long, value_name = "N", default_value = "10")]
    top: usize,

    /// Print JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,

    /// Print how long each row of the pipeline takes, and Cranelift before and after them, in place of the remarks
    #[arg(long, conflicts_with_all = ["json", "html", "pass", "like", "release", "wasmtime_arg"])]
    timings: bool,

    /// Write a page with the CLIF after each pass, the machine code off and on, and pictures of the chains
    #[arg(long, value_name = "OUT.html", conflicts_with_all = ["like", "release", "wasmtime_arg"])]
    html: Option<PathBuf>,

    #[command(flatten)]
    host: HostOptions,
}

impl Explain {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (source, file) = (Source::read(&self.file)?, self.file.display().to_string());
        let page = self.html.as_deref().map(|path| Output::new(path, [&self.file])).transpose()?;
        let is_wasm = matches!(source, Source::Wasm(_));
        ensure!(is_wasm || !(self.fuel || self.epochs), "{file} is CLIF, and --fuel and --epochs are for WebAssembly");
        if !is_wasm {
            self.host.refuse_for_clif(&file)?;
        }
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

        let from_compiler = match &source {
            Source::Wasm(binary) if page.is_none() => self.ask_compiler(binary)?,
            _ => None,
        };
        let has_labels = from_compiler.is_some();
        let (origin, table) = from_compiler.map_or_else(|| self.run_passes(&functions, &wanted), Ok)?;
        let (mut remarks, mut explained) = (Remark::read_table(&table)?, Vec::new());
        for index in wanted {
            let name = &functions.names[index];
            let label = if has_labels { &name.label } else { &index.to_string() };
            let mut remarks = remarks.remove(label.as_str()).unwrap_or_default();
            remarks.retain(|remark| self.shows(remark.pass));
            explained.push(Explained { index, name, remarks, heat: functions.heat(index) });
        }
        let findings = Findings::new(file, &self.codegen, origin, explained);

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

    /// The remarks of the compiler that `outrigger compile` uses. It is built only if one of its options is given.
    fn ask_compiler(&self, binary: &Binary) -> Result<Option<(Origin, String)>> {
        let (release, mut settings) = self.host.choose(&self.file, binary, self.codegen.target.as_ref())?;
        for (is_on, argument) in [(self.fuel, "-Wfuel=1"), (self.epochs, "-Wepoch-interruption")] {
            if is_on && let Settings::Arguments(arguments) = &mut settings {
                arguments.push(argument.into());
            }
        }
        let compiler = match Compiler::if_built(release, &self.host.build) {
            Some(compiler) => compiler,
            None if self.host.is_given() => Compiler::for_release(release, &self.host.build)?,
            None => return Ok(None),
        };
        let _progress = terminal::spinner("Compiling");
        let compiled = compiler.compile_with_remarks(&binary.bytes, &self.codegen.passes, &settings);
        let (compiled, table) = compiled.with_context(|| self.host.cannot_compile(binary))?;
        let origin = Origin {
            target: compiled.target.split(',').next().unwrap_or_default().into(),
            tiers: vec!["clif", "backend"],
            costly_settings: [compiled.warnings, compiled.notes].concat(),
        };
        Ok(Some((origin, table)))
    }

    /// The remarks of this command's own passes. Functions are labelled by position, since CLIF may repeat a name.
    fn run_passes(&self, functions: &Functions, wanted: &[usize]) -> Result<(Origin, String)> {
        let progress = terminal::progress("Compiling", wanted.len());
        let tables = wanted.par_iter().map(|&index| {
            let mut report = Report::default();
            functions.attempt(index, || functions.optimize(index, &mut report))?;
            progress.inc(1);
            Ok(report.table(&index))
        });
        // Collected twice, so that the error is the first in the file whichever thread meets one.
        let tables = tables.collect::<Vec<Result<_>>>().into_iter().collect::<Result<_>>()?;
        let (target, tiers) = (self.codegen.machine().to_string(), outrigger::tiers().to_vec());
        Ok((Origin { target, tiers, costly_settings: Vec::new() }, tables))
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
