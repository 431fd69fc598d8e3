//! The functions of a CLIF, wasm or wat file, each as it reaches Outrigger.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::isa::OwnedTargetIsa;
use outrigger::{Outrigger, Report, Request};
use outrigger_exec::{ClifFile, describe_failure, read_input, without_panicking};
use outrigger_wasm::{Binary, Metering, Translator};

use crate::Codegen;

pub(crate) enum Source {
    Clif(ClifFile),
    Wasm(Binary),
}

pub(crate) struct Name {
    pub shown: String,
    /// As `stop-after` knows it.
    pub label: String,
    /// In its wasm module.
    pub index: Option<u32>,
    /// A line of the file, or an offset in the binary.
    pub place: String,
}

pub(crate) struct Functions<'a> {
    pub names: Vec<Name>,
    /// Cranelift's own.
    pub isa: OwnedTargetIsa,
    outrigger: Outrigger,
    file: &'a str,
    bodies: Bodies<'a>,
}

enum Bodies<'a> {
    Clif(&'a ClifFile),
    Wasm(Translator<'a>),
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = read_input(path)?;
        Ok(match outrigger_wasm::is_wasm(path, &bytes) {
            true => Self::Wasm(Binary::parse(path, &bytes)?),
            false => Self::Clif(ClifFile::from_bytes(&path.display().to_string(), &bytes)?),
        })
    }

    pub(crate) fn names(&self) -> Result<Vec<Name>> {
        Ok(match self {
            Self::Clif(file) => Vec::from_iter(file.functions.iter().map(|function| {
                let name = function.func.name.to_string();
                Name { shown: name.clone(), label: name, index: None, place: format!("line {}", function.line) }
            })),
            Self::Wasm(binary) => Vec::from_iter(binary.function_names()?.into_iter().map(|function| Name {
                // One with no name is shown by its index already.
                place: if function.name == format!("function {}", function.index) {
                    format!("offset {:#x}", function.offset)
                } else {
                    format!("offset {:#x}, as function {}", function.offset, function.index)
                },
                shown: function.name,
                label: function.label,
                index: Some(function.index),
            })),
        })
    }

    pub(crate) fn functions(&self, codegen: &Codegen, metering: Metering) -> Result<Functions<'_>> {
        let (machine, mut spec) = (codegen.machine(), codegen.passes.clone());
        let (isa, file, bodies) = match self {
            Self::Clif(file) => (file.isa(&machine)?, &file.name, Bodies::Clif(file)),
            Self::Wasm(binary) => {
                if !spec.is_off() {
                    spec = format!("{spec}+linear-memory").parse()?;
                }
                let isa = machine.isa(outrigger_wasm::flags(false, metering)?)?;
                (isa.clone(), &binary.name, Bodies::Wasm(Translator::new(binary, &*isa, metering)?))
            }
        };
        Ok(Functions { names: self.names()?, outrigger: Outrigger::new(isa.clone(), spec)?, isa, file, bodies })
    }
}

impl Functions<'_> {
    /// The function as Cranelift alone would get it.
    pub(crate) fn original(&self, index: usize) -> Result<Context> {
        Ok(Context::for_function(match &self.bodies {
            Bodies::Clif(file) => file.functions[index].func.clone(),
            Bodies::Wasm(translator) => translator.translate(index)?,
        }))
    }

    /// How often the profile's runs called the function, and its share of the instructions that they executed.
    pub(crate) fn heat(&self, index: usize) -> Option<(u64, f64)> {
        if let Bodies::Wasm(translator) = &self.bodies { translator.heat(index) } else { None }
    }

    /// Runs the passes, and gives the context together with the ISA that would lower it.
    pub(crate) fn optimize(&self, index: usize, report: &mut Report) -> Result<(Context, OwnedTargetIsa)> {
        let mut ctx = self.original(index)?;
        let start = Instant::now();
        let notes = match &self.bodies {
            Bodies::Wasm(translator) => Some(translator.prepare_notes(index, &self.outrigger, &mut ctx)?),
            Bodies::Clif(_) => None,
        };
        if notes.is_some() {
            report.add_timing("prepare", start.elapsed());
        }
        let request = Request { notes: notes.as_ref(), ..Request::reporting(report) };
        self.outrigger.optimize_into(&mut ctx, request).map_err(|error| describe_failure(error, &*self.isa))?;
        Ok((ctx, self.outrigger.isa()))
    }

    /// Names the file, the place and the function if `work` fails.
    pub(crate) fn attempt<T>(&self, index: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Name { shown, place, .. } = &self.names[index];
        let context = || format!("{}, {place}: cannot compile {}", self.file, crate::terminal::plain(shown));
        without_panicking(work).and_then(|result| result).with_context(context)
    }
}
