//! Runs a module under any `wasmtime` command, with calls of our choice, and learns its time and its counters.
//!
//! The program is preloaded with its code unchanged, after `exits` and `stubs`, which serve its imports. The main module
//! is a driver, which makes the calls and then reports on standard error, in lines that start with a token.

mod calls;
mod stubs;

use anyhow::{Context, Result, ensure};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ExportSection, ImportSection, SectionId};
use wasmtime_environ::wasmparser::types::EntityType;
use wasmtime_environ::wasmparser::{Export, Validator};

use self::calls::Call;
pub use self::stubs::Stub;
use crate::binary::FEATURES;
use crate::profile::COUNTERS;
use crate::sections::Sections;

/// The names under which the modules are preloaded.
pub const PROGRAM: &str = "outrigger-program";
pub const EXITS: &str = "outrigger-exits";
pub const STUBS: &str = "outrigger-stubs";

/// Takes the program's `proc_exit` to the driver, which fills the table.
pub const EXITS_MODULE: &str = r#"(module (table (export "table") 1 funcref)
  (func (export "proc_exit") (param i32) (call_indirect (param i32) (local.get 0) (i32.const 0))))"#;

const WASI: [&str; 2] = ["wasi_snapshot_preview1", "wasi_unstable"];
const START: &str = "_start";
const INITIALIZE: &str = "_initialize";

pub struct Harness {
    pub program: Vec<u8>,
    /// `None` if nothing is stubbed.
    pub stubs: Option<Vec<u8>>,
    /// The imports that are not WASI's, as `module.name`.
    pub unknown_imports: Vec<String>,
    /// Whether it runs `_start`, and so takes arguments and runs only once.
    pub is_command: bool,
    calls: Vec<Call>,
    /// An export whose bytes are checked after an invoked call.
    memory: Option<String>,
    has_counters: bool,
}

/// What the driver reports.
pub struct Outcome {
    pub nanoseconds: u64,
    /// Of the exported memory.
    pub digest: u64,
    /// Of the last call.
    pub results: Vec<String>,
    pub counters: Vec<u8>,
}

/// Wasmtime would treat an export with one of these names specially.
fn renamed(export: &str) -> String {
    if [START, INITIALIZE].contains(&export) { format!("outrigger {export}") } else { export.into() }
}

/// As a string of the text format.
fn quoted(name: &str) -> String {
    format!("\"{}\"", String::from_iter(name.bytes().map(|byte| format!("\\{byte:02x}"))))
}

impl Harness {
    /// With no `invoked` call it runs `_start`. The last call takes `arguments` if it has no parentheses.
    pub fn new(bytes: &[u8], invoked: &[String], arguments: &[String], stub: Option<Stub>) -> Result<Self> {
        let (original, mut program) = (Sections::of(bytes)?, Sections::of(bytes)?);
        let types = Validator::new_with_features(FEATURES).validate_all(bytes)?;
        let exports = Vec::from_iter(types.as_ref().core_exports().context("it is not a core module")?);
        let functions = exports.iter().filter_map(|&(name, ty)| {
            if let EntityType::Func(ty) = ty { Some((name, types[ty].unwrap_func())) } else { None }
        });
        let functions = Vec::from_iter(functions);
        let has = |name| functions.iter().any(|function| function.0 == name);
        ensure!(
            !invoked.is_empty() || has(START),
            "it has no `{START}`, so there is nothing to run; name an export with --invoke. {}",
            calls::exported(&functions)
        );
        let mut calls = Vec::new();
        for (text, left) in invoked.iter().zip((0..invoked.len()).rev()) {
            let call = Call::parse(text, if left == 0 { arguments } else { &[] }, &functions, &calls);
            calls.push(call.with_context(|| format!("--invoke {text}"))?);
        }
        if invoked.is_empty() {
            calls.push(Call::parse(START, &[], &functions, &[])?);
        } else if has(INITIALIZE) && calls.iter().all(|call| call.export != INITIALIZE) {
            calls.insert(0, Call { number: 0, ..Call::parse(INITIALIZE, &[], &functions, &[])? });
        }

        let (mut imports, mut unknown) = (ImportSection::new(), Vec::new());
        for import in original.imports()? {
            let (is_wasi, number) = (WASI.contains(&import.module), unknown.len().to_string());
            let (module, name) = match import.name {
                "proc_exit" if is_wasi => (EXITS, import.name),
                _ if !is_wasi && stub.is_some() => (STUBS, &*number),
                name => (import.module, name),
            };
            imports.import(module, name, RoundtripReencoder.entity_type(import.ty)?);
            if !is_wasi {
                unknown.push(import);
            }
        }
        program.set(&imports)?;
        let mut section = ExportSection::new();
        for export in original.entries::<Export>(SectionId::Export)? {
            section.export(&renamed(export.name), RoundtripReencoder.export_kind(export.kind)?, export.index);
        }
        program.set(&section)?;

        let is_plain_memory = |(name, ty): &&(&str, EntityType)| {
            matches!(ty, EntityType::Memory(memory) if !memory.memory64 && !memory.shared && memory.page_size_log2.is_none())
                && *name != COUNTERS
        };
        Ok(Self {
            program: program.finish(),
            stubs: stub
                .filter(|_| !unknown.is_empty())
                .map(|stub| stubs::module(&original, types.as_ref(), &unknown, stub))
                .transpose()?,
            unknown_imports: unknown.iter().map(|import| format!("{}.{}", import.module, import.name)).collect(),
            is_command: calls.last().is_some_and(|call| call.export == START),
            memory: exports.iter().find(is_plain_memory).filter(|_| !invoked.is_empty()).map(|export| export.0.into()),
            has_counters: exports.iter().any(|export| export.0 == COUNTERS),
            calls,
        })
    }

    /// The main module, as text. It times `repeats` runs of the last call. `token` must be letters and digits.
    pub fn driver(&self, token: &str, repeats: u32) -> String {
        let memory = |name: &str, own: &str| format!("(import \"{PROGRAM}\" {} (memory ${own} 0))\n", quoted(name));
        let (last, set_up) = self.calls.split_last().expect("there is a call");
        let (mut imports, mut report) = (String::from_iter(self.calls.iter().map(Call::import)), String::new());
        if let Some(name) = &self.memory {
            imports += &memory(name, "data");
            report += &over_words("data", "(i32.shl (memory.size $data) (i32.const 16))", "$digest");
        }
        report += "(call $put (global.get $digest))\n";
        report.extend(last.result_bits().map(|bits| format!("(call $put {bits})\n")));
        if self.has_counters {
            imports += &memory(COUNTERS, "counters");
            report += &over_words("counters", "(i32.load $counters (i32.const 20))", "$put");
        }
        [
            ("IMPORTS", imports),
            ("RESULTS", self.calls.iter().map(Call::globals).collect()),
            ("TOKEN_BYTES", token.len().to_string()),
            ("TOKEN", token.into()),
            ("REPORT", report),
            ("SET_UP", set_up.iter().map(Call::code).collect()),
            ("TIMED", last.code()),
            ("REPEATS", repeats.to_string()),
        ]
        .iter()
        .fold(include_str!("driver.wat").into(), |text: String, (hole, filling)| {
            text.replace(&format!("@{hole}@"), filling)
        })
    }

    /// `report` is what followed the token on each line.
    pub fn outcome(&self, report: &[u8]) -> Option<Outcome> {
        let words =
            report.as_chunks::<16>().0.iter().map(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let mut words = words.collect::<Option<Vec<u64>>>()?.into_iter();
        let (nanoseconds, digest) = (words.next()?, words.next()?);
        let results = self.calls.last()?.show_results(&mut words)?;
        Some(Outcome { nanoseconds, digest, results, counters: words.flat_map(u64::to_le_bytes).collect() })
    }
}

/// Calls `function` with each 8 bytes of a memory, up to `length`.
fn over_words(memory: &str, length: &str, function: &str) -> String {
    format!(
        "(local.set $at (i32.const 0))
        (block $done (loop $next (br_if $done (i32.ge_u (local.get $at) {length}))
          (call {function} (i64.load ${memory} (local.get $at)))
          (local.set $at (i32.add (local.get $at) (i32.const 8))) (br $next)))\n"
    )
}
