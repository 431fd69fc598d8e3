//! Runs Outrigger between Cranelift's optimiser and its lowering.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::sync::Mutex;

use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::print_errors::pretty_error;
use cranelift_codegen::{CompiledCode, Context};
use outrigger::{Outrigger, Report, Spec};
use wasmtime_environ::error::{Result, format_err};
use wasmtime_environ::{CompileError, FlagValue};

/// The `outrigger` setting. The default is off.
#[derive(Default)]
pub(crate) struct Setting(Option<Spec>);

impl Setting {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.parse::<Spec>()?.is_off() {
            return Ok(Self(None));
        }
        // Every access that can trap as out of bounds is to a wasm memory, which is writable from start to end.
        Ok(Self(Some(format!("{text}+linear-memory").parse()?)))
    }
}

/// Names a file to which every function's remarks are appended.
const REPORT_VARIABLE: &str = "OUTRIGGER_REPORT";

#[derive(Default)]
pub(crate) struct Hook {
    pub(crate) outrigger: Option<Outrigger>,
    pub(crate) modules: crate::outrigger_modules::Modules,
    report: Option<(OsString, Mutex<File>)>,
}

impl Hook {
    pub(crate) fn new(isa: &OwnedTargetIsa, setting: &Setting) -> Result<Self> {
        let Some(spec) = &setting.0 else { return Ok(Self::default()) };
        let mut hook = Self { outrigger: Some(Outrigger::new(isa.clone(), spec.clone())?), ..Self::default() };
        if let Some(path) = std::env::var_os(REPORT_VARIABLE) {
            let file = File::options().create(true).append(true).open(&path);
            let file = file.map_err(|error| format_err!("{REPORT_VARIABLE}: {}: {error}", path.display()))?;
            hook.report = Some((path, Mutex::new(file)));
        }
        Ok(hook)
    }

    /// Optimises the function, and has `lower` compile it.
    pub(crate) fn compile(
        &self,
        context: &mut Context,
        isa: &dyn TargetIsa,
        mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<CompiledCode, CompileError>,
    ) -> Result<CompiledCode, CompileError> {
        let Some(outrigger) = &self.outrigger else { return lower(context, isa) };
        let mut report = self.report.as_ref().map(|_| Report::default());
        let lowered = outrigger.compile_by(context, report.as_mut(), lower).map_err(|error| match error {
            outrigger::Error::Codegen(error) => CompileError::Codegen(pretty_error(&context.func, error)),
            error => CompileError::Codegen(format!("{}: {error}", outrigger::label(&context.func))),
        })?;
        if let Some(((path, file), report)) = self.report.as_ref().zip(report) {
            let written = file.lock().unwrap().write_all(report.log(&outrigger::label(&context.func)).as_bytes());
            written.map_err(|error| CompileError::Codegen(format!("{}: {error}", path.display())))?;
        }
        // A block that the passes emptied can leave a range that runs backwards, on which the DWARF writer panics.
        let mut code = lowered?;
        code.value_labels_ranges.values_mut().for_each(|ranges| ranges.retain(|range| range.start < range.end));
        Ok(code)
    }

    /// Adds our fingerprint to the ISA's flags, which key the compilation cache. The flag is false because an
    /// unmodified Wasmtime loads an artifact with any false flag, known to it or not.
    pub(crate) fn mark(
        &self,
        mut flags: Vec<(&'static str, FlagValue<'static>)>,
    ) -> Vec<(&'static str, FlagValue<'static>)> {
        if let Some(outrigger) = &self.outrigger {
            let mut hasher = DefaultHasher::new();
            let glue = [
                include_str!("outrigger_hook.rs"),
                include_str!("outrigger_modules.rs"),
                include_str!("outrigger_describe.rs"),
            ];
            // Code from the cache would leave a new report empty.
            (outrigger.fingerprint(), glue, self.report.as_ref().map(|(path, _)| path)).hash(&mut hasher);
            flags.push((intern(format!("outrigger_{:016x}", hasher.finish())), FlagValue::Bool(false)));
        }
        flags
    }
}

/// Flag names must be `'static`. Each is leaked once, however many engines use it.
fn intern(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap();
    let known = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
    names.insert(known);
    known
}
