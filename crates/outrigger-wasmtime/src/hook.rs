//! Runs Outrigger between Cranelift's optimiser and its lowering.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::sync::Mutex;

use outrigger::cranelift_codegen::ir::Function;
use outrigger::cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use outrigger::cranelift_codegen::print_errors::pretty_error;
use outrigger::cranelift_codegen::{CompiledCode, Context};
use outrigger::{Link, Linkage, Notes, Outrigger, Report, Request, Spec};
use wasmtime_environ::error::{Result, format_err};
use wasmtime_environ::{BuiltinFunctionIndex, CompileError, FlagValue, FuncKey};

use crate::caller::Lower;
use crate::describe::{self, Compilation};
use crate::modules::Modules;

/// The `outrigger` setting. The default is off.
#[derive(Default)]
pub struct Setting(Option<Spec>);

impl Setting {
    pub fn parse(text: &str) -> Result<Self> {
        if text.parse::<Spec>()?.is_off() {
            return Ok(Self(None));
        }
        // Every access that can trap as out of bounds is to a wasm memory, which is writable from start to end.
        Ok(Self(Some(format!("{text}+linear-memory").parse()?)))
    }
}

/// Names a file to which every function's remarks are appended.
const REPORT_VARIABLE: &str = "OUTRIGGER_REPORT";

/// The same for `outrigger explain`, in a format that is no stable interface.
pub const REMARKS_VARIABLE: &str = "OUTRIGGER_REMARKS";

struct ReportFile {
    variable: &'static str,
    path: OsString,
    file: Mutex<File>,
}

/// How far a function has come when Wasmtime asks for its code.
#[derive(Default)]
pub enum Progress {
    /// A trampoline, or any function with the setting off. No pass touches it, since the checker believes trampolines.
    #[default]
    Built,
    /// Wasmtime's own inlining was still to run.
    Prepared(Box<Notes>),
    Compiled(Box<Result<Compiled, CompileError>>),
}

pub struct Compiled {
    code: CompiledCode,
    pub(crate) linkage: Linkage,
    /// For the report's file, which gets them once, when the code is handed over.
    remarks: String,
}

impl Progress {
    pub fn take_linkage(&mut self) -> Linkage {
        let Self::Compiled(compiled) = self else { return Linkage::default() };
        compiled.as_mut().as_mut().map(|compiled| std::mem::take(&mut compiled.linkage)).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Hook {
    pub(crate) outrigger: Option<Outrigger>,
    pub(crate) modules: Modules,
    report: Option<ReportFile>,
}

impl Hook {
    pub fn new(isa: &OwnedTargetIsa, setting: &Setting, caches_functions: bool) -> Result<Self> {
        let Some(spec) = &setting.0 else { return Ok(Self::default()) };
        let outrigger = Outrigger::new(isa.clone(), spec.clone())?;
        let compilation = match outrigger.has_private_conventions() {
            false => Compilation::ByFunction,
            true if caches_functions => Compilation::LinkedFromCache,
            true => Compilation::Linked,
        };
        let mut hook = Self { outrigger: Some(outrigger), modules: Modules::new(compilation), report: None };
        for variable in [REPORT_VARIABLE, REMARKS_VARIABLE] {
            let Some(path) = std::env::var_os(variable) else { continue };
            let file = File::options().create(true).append(true).open(&path);
            let file = file.map_err(|error| format_err!("{variable}: {}: {error}", path.display()))?;
            hook.report = Some(ReportFile { variable, path, file: Mutex::new(file) });
        }
        Ok(hook)
    }

    /// `lower` is Wasmtime's way to compile a function.
    pub fn finish(
        &self,
        progress: Progress,
        context: &mut Context,
        isa: &dyn TargetIsa,
        mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<CompiledCode, CompileError>,
    ) -> Result<CompiledCode, CompileError> {
        let Some(outrigger) = &self.outrigger else { return lower(context, isa) };
        let compiled = match progress {
            Progress::Built => {
                for (key, copies) in bulk_routines() {
                    if context.func.name.get_user() == Some(&describe::name(key)) {
                        outrigger.handle_short_ranges(&mut context.func, copies);
                    }
                }
                return outrigger.compile_trampoline(context, |context| lower(context, isa));
            }
            Progress::Prepared(notes) => self.compile(outrigger, context, &notes, None, None, &mut lower)?,
            Progress::Compiled(compiled) => (*compiled)?,
        };
        if let Some(ReportFile { path, file, .. }) = &self.report {
            let written = file.lock().unwrap().write_all(compiled.remarks.as_bytes());
            written.map_err(|error| CompileError::Codegen(format!("{}: {error}", path.display())))?;
        }
        Ok(compiled.code)
    }

    pub(crate) fn compile(
        &self,
        outrigger: &Outrigger,
        context: &mut Context,
        notes: &Notes,
        rebuild: Option<&dyn Fn() -> Function>,
        mut link: Option<Link>,
        lower: Lower,
    ) -> Result<Compiled, CompileError> {
        let mut report = self.report.as_ref().map(|_| Report::default());
        let request =
            Request { notes: Some(notes), report: report.as_mut(), rebuild, link: link.as_mut(), clobbers: None };
        let mut code = outrigger.compile_by(context, request, lower).map_err(|error| match error {
            outrigger::Error::Codegen(error) => CompileError::Codegen(pretty_error(&context.func, error)),
            error => CompileError::Codegen(format!("{}: {error}", outrigger::label(&context.func, notes))),
        })??;
        let mut remarks = String::new();
        if let (Some(ReportFile { variable, .. }), Some(report)) = (&self.report, report) {
            let label = outrigger::label(&context.func, notes);
            remarks = if *variable == REPORT_VARIABLE { report.log(&label) } else { report.table(&label) };
        }
        // A block that the passes emptied can leave a range that runs backwards, on which the DWARF writer panics.
        for ranges in code.value_labels_ranges.values_mut() {
            ranges.retain(|range| range.start < range.end);
        }
        let linkage = link.map(|link| link.finish(&context.func, &mut code)).unwrap_or_default();
        Ok(Compiled { code, linkage, remarks })
    }

    /// Adds our fingerprint to the ISA's flags, which key the compilation cache. The flag is false because an
    /// unmodified Wasmtime loads an artifact with any false flag, known to it or not.
    pub fn mark(&self, mut flags: Vec<(&'static str, FlagValue<'static>)>) -> Vec<(&'static str, FlagValue<'static>)> {
        if let Some(outrigger) = &self.outrigger {
            let mut hasher = DefaultHasher::new();
            // Code from the cache would leave a new report empty.
            (
                outrigger.fingerprint(),
                crate::SOURCE_HASH,
                outrigger_check::SOURCE_HASH,
                self.report.as_ref().map(|report| &report.path),
            )
                .hash(&mut hasher);
            flags.push((intern(format!("outrigger_{:016x}", hasher.finish())), FlagValue::Bool(false)));
            if outrigger.checks_artifacts() {
                flags.push((crate::check::FLAG, FlagValue::Bool(false)));
            }
        }
        flags
    }
}

/// The trampolines to which Outrigger adds code of its own, and whether each copies or fills.
fn bulk_routines() -> [(FuncKey, bool); 2] {
    let builtins = [(BuiltinFunctionIndex::memory_copy(), true), (BuiltinFunctionIndex::memory_fill(), false)];
    builtins.map(|(builtin, copies)| (FuncKey::WasmToBuiltinTrampoline(builtin), copies))
}

/// Flag names must be `'static`. Each is leaked once, however many engines use it.
fn intern(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap();
    let known = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
    names.insert(known);
    known
}
