//! `outrigger compile`: an artifact for Wasmtime, an object file, or a disassembly.

mod artifact;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, describe_failure};

use crate::compiler::HostOptions;
use crate::output::Output;
use crate::source::Source;
use crate::{Codegen, disassembly, object_file};

#[derive(clap::Args)]
pub(crate) struct Compile {
    /// A module, a component or a CLIF file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// The artifact, or for CLIF an object file that exports each function under its name without the `%`. `-` is
    /// standard output
    #[arg(short, value_name = "OUT")]
    output: Option<PathBuf>,

    #[command(flatten)]
    host: HostOptions,
}

impl Compile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let file = match Source::read(&self.file)? {
            Source::Clif(file) => file,
            Source::Wasm(binary) => {
                let output = self.output.context("name the artifact to write, as in `-o app.cwasm`")?;
                artifact::compile(&self.file, &binary, &self.codegen, &self.host, &output)?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        self.host.refuse_for_clif(&file.name)?;
        let outrigger = Outrigger::new(file.isa(&self.codegen.machine())?, self.codegen.passes)?;
        match &self.output {
            Some(path) => Output::new(path, [&self.file])?.write(&object_file::build(&file, &outrigger)?)?,
            None => io::stdout().write_all(listing(&file, &outrigger)?.as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn listing(file: &ClifFile, outrigger: &Outrigger) -> Result<String> {
    let isa = outrigger.isa();
    let functions = file.functions.iter().map(|function| {
        file.attempt(function, || {
            let compile =
                |ctx: &mut Context| outrigger.compile(ctx).map(drop).map_err(|error| describe_failure(error, &*isa));
            let text = disassembly::of(&mut Context::for_function(function.func.clone()), &*isa, compile)?;
            Ok(format!("{}:\n{text}", function.func.name))
        })
    });
    Ok(functions.collect::<Result<Vec<_>>>()?.join("\n"))
}
