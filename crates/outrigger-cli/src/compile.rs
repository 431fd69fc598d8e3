//! `outrigger compile`: an object file, or a disassembly.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, anyhow};
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, describe_failure};
use outrigger_patch::write_whole;

use crate::{Codegen, object_file};

#[derive(clap::Args)]
pub(crate) struct Compile {
    /// A CLIF file, or `-` for standard input
    file: PathBuf,

    #[command(flatten)]
    codegen: Codegen,

    /// Write an object file that exports each function under its name, without the `%`
    #[arg(short, value_name = "OUT.o")]
    output: Option<PathBuf>,
}

impl Compile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let file = ClifFile::read(&self.file)?;
        let outrigger = Outrigger::new(file.isa(&self.codegen.machine())?, self.codegen.passes)?;
        match self.output {
            Some(path) => {
                let object = object_file::build(&file, &outrigger)?;
                write_whole(&path, &object).with_context(|| format!("cannot write {}", path.display()))?;
            }
            None => io::stdout().write_all(disassembly(&file, &outrigger)?.as_bytes())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn disassembly(file: &ClifFile, outrigger: &Outrigger) -> Result<String> {
    let isa = outrigger.isa();
    let mut capstone = isa.to_capstone().ok();
    // Capstone lacks a few instructions, such as AVX-VNNI's, and would stop at the first.
    capstone.iter_mut().try_for_each(|capstone| capstone.set_skipdata(true)).map_err(|error| anyhow!("{error}"))?;
    let functions = file.functions.iter().map(|function| {
        file.attempt(function, || {
            let mut ctx = Context::for_function(function.func.clone());
            ctx.set_disasm(capstone.is_none());
            outrigger.compile(&mut ctx).map_err(|error| describe_failure(error, &*isa))?;
            let code = ctx.compiled_code().context("there is no code")?;
            let text = match &capstone {
                Some(capstone) => code.disassemble(Some(&ctx.func.params), capstone)?,
                None => code.vcode.clone().context("there is no disassembler for the target")?,
            };
            Ok(format!("{}:\n{text}", function.func.name))
        })
    });
    Ok(functions.collect::<Result<Vec<_>>>()?.join("\n"))
}
