//! Generated WebAssembly, and the oracle that runs it under a Wasmtime with the flag.

mod driver;
mod patterns;

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, anyhow, ensure};
use arbitrary::Unstructured;
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_wasm::{Binary, Translator};

use crate::generate::Choices;
use crate::rules::{self, Counts};

/// Wasmtime's settings under which the passes see other code.
const SETTINGS: [&str; 8] = [
    "",
    "",
    "",
    "-Omemory-reservation=0 -Omemory-guard-size=0",
    "-Osignals-based-traps=n",
    "-Oopt-level=0",
    "-Wfuel=100000000",
    "-Cinlining=y",
];

pub struct WasmCase {
    spec: String,
    settings: String,
    wat: String,
}

impl WasmCase {
    fn generate(bytes: &[u8], module: impl FnOnce(Choices) -> Result<String>) -> Result<Self> {
        let mut choices = Choices(&mut Unstructured::new(bytes));
        let spec = [vec!["on+verify".into()], choices.exact_options()].concat().join("+");
        Ok(Self { spec, settings: choices.pick(&SETTINGS).into(), wat: module(choices)? })
    }

    pub fn of_patterns(bytes: &[u8]) -> Result<Self> {
        Self::generate(bytes, |choices| Ok(patterns::module(choices)))
    }

    /// An error means only that `wasm-smith` could make nothing of the bytes.
    pub fn from_smith(bytes: &[u8]) -> Result<Self> {
        use wasm_smith::InstructionKind::*;
        let config = wasm_smith::Config {
            allowed_instructions: wasm_smith::InstructionKinds::new(&[
                Numeric, Vector, Parametric, Variable, Memory, Control,
            ]),
            allow_start_export: false,
            export_everything: true,
            max_imports: 0,
            min_types: 1,
            min_funcs: 1,
            max_funcs: 6,
            min_memories: 1,
            max_memories: 2,
            max_memory32_bytes: 1 << 18,
            max_memory64_bytes: 1 << 18,
            memory_max_size_required: true,
            max_tables: 0,
            max_data_segments: 0,
            max_instructions: 400,
            exceptions_enabled: false,
            gc_enabled: false,
            reference_types_enabled: false,
            threads_enabled: false,
            ..Default::default()
        };
        Self::generate(bytes, |choices| {
            let mut module = wasm_smith::Module::new(config, choices.0)?;
            module.ensure_termination(2000)?;
            wasmprinter::print_bytes(module.to_bytes())
        })
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.splitn(3, '\n');
        let mut comment =
            |key| lines.next().and_then(|line| line.strip_prefix(key)).map(|rest| rest.trim().into()).context(key);
        let (spec, settings) = (comment(";; --passes")?, comment(";; settings")?);
        Ok(Self { spec, settings, wat: lines.next().context("there is no module")?.into() })
    }

    /// Compares what the exports return, the memories and globals after each call, and the first trap.
    pub fn check(&self, counts: &mut Counts) -> Result<()> {
        let script = tempfile::Builder::new().suffix(".wast").tempfile()?;
        std::fs::write(&script, driver::script(&self.wat)?)?;
        let (off, on) = (self.run(script.path(), "off")?, self.run(script.path(), &self.spec)?);
        match off.lines().zip(on.lines()).enumerate().find(|(_, (off, on))| off != on) {
            Some((line, (off, on))) => {
                Err(anyhow!("in line {line} of the output, off gives `{off}`, and on gives `{on}`"))
            }
            None => self.compile_here(counts),
        }
    }

    fn run(&self, script: &Path, spec: &str) -> Result<String> {
        let program =
            std::env::var_os("OUTRIGGER_WASMTIME").context("OUTRIGGER_WASMTIME must name a Wasmtime with the flag")?;
        let mut command = Command::new(program);
        command.args([
            "wast",
            "-Ccache=n,parallel-compilation=n",
            "-Wnan-canonicalization,wide-arithmetic,custom-page-sizes",
        ]);
        command.args(self.settings.split_whitespace()).arg(format!("-Ccranelift-outrigger={spec}"));
        let output = command.arg(script).env("RUST_BACKTRACE", "0").output()?;
        let (printed, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let trap = errors.split_once("wasm trap: ").and_then(|(_, rest)| rest.lines().next());
        ensure!(
            printed.contains(driver::END) && (output.status.success() || trap.is_some()),
            "with `{spec}`: {}\n{errors}",
            output.status
        );
        Ok(format!("{printed}trap: {trap:?}"))
    }

    /// Wasmtime is another process, so this is what counts the rewrites and shows a fuzzer what it has covered.
    fn compile_here(&self, counts: &mut Counts) -> Result<()> {
        let binary = Binary::parse(Path::new("case.wat"), self.wat.as_bytes())?;
        let isa = Machine::host().isa(outrigger_wasm::flags(true)?)?;
        let outrigger = Outrigger::new(isa.clone(), format!("{}+linear-memory", self.spec).parse()?)?;
        let translator = Translator::new(&binary, &*isa)?;
        (0..translator.functions.len()).try_for_each(|index| {
            let mut ctx = Context::for_function(translator.translate(index)?);
            translator.prepare(index, &outrigger, &mut ctx)?;
            rules::count(counts, &outrigger.optimize_with_report(&mut ctx)?);
            Ok(())
        })
    }
}

impl fmt::Display for WasmCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ";; --passes {}\n;; settings {}\n{}", self.spec, self.settings, self.wat)
    }
}
