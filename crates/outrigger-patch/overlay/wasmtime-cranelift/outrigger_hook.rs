//! Runs Outrigger between Cranelift's optimiser and its lowering.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::collections::BTreeSet;
use std::sync::Mutex;

use cranelift_codegen::Context;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::print_errors::pretty_error;
use outrigger::{Outrigger, Spec};
use wasmtime_environ::error::Result;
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

#[derive(Default)]
pub(crate) struct Hook(Option<(Outrigger, OwnedTargetIsa)>, pub(crate) crate::outrigger_routines::Modules);

impl Hook {
    pub(crate) fn new(isa: &OwnedTargetIsa, setting: &Setting) -> Result<Self> {
        let Some(spec) = &setting.0 else { return Ok(Self::default()) };
        let outrigger = Outrigger::new(isa.clone(), spec.clone())?;
        let twin = outrigger.isa();
        Ok(Self(Some((outrigger, twin)), Default::default()))
    }

    pub(crate) fn outrigger(&self) -> Option<&Outrigger> {
        self.0.as_ref().map(|(outrigger, _)| outrigger)
    }

    /// Optimises the function, and gives the ISA that must compile it.
    pub(crate) fn prepare<'a>(
        &'a self,
        context: &mut Context,
        isa: &'a dyn TargetIsa,
    ) -> Result<&'a dyn TargetIsa, CompileError> {
        let Some((outrigger, twin)) = &self.0 else { return Ok(isa) };
        match outrigger.optimize(context) {
            Ok(()) => Ok(&**twin),
            Err(outrigger::Error::Codegen(error)) => Err(CompileError::Codegen(pretty_error(&context.func, error))),
            Err(error) => Err(CompileError::Codegen(error.to_string())),
        }
    }

    /// Adds our fingerprint to the ISA's flags, which key the compilation cache. The flag is false because an
    /// unmodified Wasmtime loads an artifact with any false flag, known to it or not.
    pub(crate) fn mark(
        &self,
        mut flags: Vec<(&'static str, FlagValue<'static>)>,
    ) -> Vec<(&'static str, FlagValue<'static>)> {
        if let Some((outrigger, _)) = &self.0 {
            flags.push((intern(format!("outrigger_{:016x}", outrigger.fingerprint())), FlagValue::Bool(false)));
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
