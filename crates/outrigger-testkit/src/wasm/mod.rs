//! Generated WebAssembly, and the oracle that runs it under a Wasmtime with the flag.

mod arrays;
mod call_graphs;
mod casts;
mod mutants;
mod oracle;
mod patterns;
mod profiles;
mod simd_loops;
mod state_machines;
mod transforms;

use std::fmt;

use anyhow::{Context as _, Result};
use arbitrary::Unstructured;
use outrigger_exec::Machine;

pub(crate) use self::oracle::WasmOracle;
use crate::generate::Choices;

/// Each takes away the instructions of one more generation of x86_64, down to SSE2.
const OLDER_CPUS: [&str; 4] = [
    "has_avx512f=false has_avx512vl=false has_avx512dq=false has_avx512bitalg=false has_avx512vbmi=false has_avx512vnni=false",
    "has_avx=false has_avx2=false has_fma=false has_bmi1=false has_bmi2=false",
    "has_sse42=false has_sse41=false has_popcnt=false has_lzcnt=false",
    "has_ssse3=false has_sse3=false",
];

pub struct WasmCase {
    spec: String,
    /// Words for `fuzz/wasm-host`.
    settings: String,
    wasm: Vec<u8>,
    /// How many of the first functions are worth counting, if the others only serve them.
    functions: Option<usize>,
}

/// Wasmtime's settings under which the passes see other code.
fn settings(choices: &mut Choices) -> String {
    let fuel = format!("fuel={}", choices.pick(&[1 << 30, 3, 20, 50, 200]) + choices.below(50));
    let unusual = [
        (5, "explicit-checks"),
        (8, "no-signals"),
        (8, "unoptimised"),
        (12, "inlining"),
        (4, choices.pick(&["epochs", "epochs=far"])),
        (10, "thin-guards"),
        (6, &fuel),
        (3, "enable_heap_access_spectre_mitigation=false"),
        (8, "enable_table_access_spectre_mitigation=false"),
        (2, "unwind-info"),
        (4, choices.pick(&["probestack_size_log2=4", "probestack_size_log2=5", "probestack_size_log2=7"])),
        (12, "machine_code_cfg_info=true"),
        (8, "async"),
    ];
    let mut words: Vec<&str> =
        unusual.into_iter().filter(|&(odds, _)| choices.one_in(odds)).map(|(_, word)| word).collect();
    words.extend(&OLDER_CPUS[..if Machine::host().is_x64() { choices.pick(&[0, 1, 1, 2, 2, 3, 4]) } else { 0 }]);
    words.join(" ")
}

/// A WASI command with a whole call graph. It never traps, and prints a hash of what it has computed.
pub fn command_of_calls(bytes: &[u8]) -> String {
    call_graphs::module(Choices(&mut Unstructured::new(bytes)), call_graphs::Host::Wasi)
}

impl WasmCase {
    fn generate(
        bytes: &[u8],
        functions: Option<usize>,
        module: impl FnOnce(Choices) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let mut choices = Choices(&mut Unstructured::new(bytes));
        let spec = [vec!["on+verify".into()], choices.exact_options()].concat().join("+");
        let (settings, profile) = (settings(&mut choices), choices.one_in(2).then(|| choices.bits()));
        // Without inlining, the checks of the epoch must be exactly as many, and a backtrace has every frame.
        let odds = if settings.contains("epochs") { 2 } else { 6 };
        let spec = if choices.one_in(odds) { spec + "+no-inline+no-wide" } else { spec };
        let mut wasm = module(choices)?;
        profile.map_or(Ok(()), |seed| profiles::append(&mut wasm, seed))?;
        Ok(Self { spec, settings, wasm, functions })
    }

    pub fn of_patterns(bytes: &[u8]) -> Result<Self> {
        Self::generate(bytes, Some(patterns::FUNCTIONS), |choices| Ok(wat::parse_str(patterns::module(choices))?))
    }

    pub fn of_calls(bytes: &[u8]) -> Result<Self> {
        let module = |choices: Choices| Ok(wat::parse_str(call_graphs::module(choices, call_graphs::Host::Fuzzer))?);
        Self::generate(bytes, None, module)
    }

    pub fn of_mutants(bytes: &[u8]) -> Result<Self> {
        Self::generate(bytes, Some(mutants::FUNCTIONS), mutants::module)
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
            min_funcs: 2,
            max_funcs: 6,
            min_memories: 1,
            max_memories: 2,
            max_memory32_bytes: 1 << 17,
            max_memory64_bytes: 1 << 17,
            memory_max_size_required: true,
            max_tables: 0,
            max_data_segments: 0,
            max_instructions: 200,
            exceptions_enabled: false,
            gc_enabled: false,
            reference_types_enabled: false,
            threads_enabled: false,
            ..Default::default()
        };
        Self::generate(bytes, None, |choices| {
            let mut module = wasm_smith::Module::new(config, choices.0)?;
            module.ensure_termination(2000)?;
            Ok(module.to_bytes())
        })
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.splitn(3, '\n');
        let mut comment =
            |key| lines.next().and_then(|line| line.strip_prefix(key)).map(|rest| rest.trim().into()).context(key);
        let (spec, settings) = (comment(";; --passes")?, comment(";; settings")?);
        Ok(Self { spec, settings, wasm: wat::parse_str(lines.next().context("there is no module")?)?, functions: None })
    }
}

impl fmt::Display for WasmCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let wat = wasmprinter::print_bytes(&self.wasm).map_err(|_| fmt::Error)?;
        write!(f, ";; --passes {}\n;; settings {}\n{wat}", self.spec, self.settings)
    }
}
