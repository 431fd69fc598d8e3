//! The bodies of the fuzz targets, and what a campaign needs round them.

pub mod allocation;
mod fallback;
mod parsers;
mod reduce;
pub mod tally;
mod true_profile;

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::str::FromStr;
use std::sync::Once;

use anyhow::{Context, Result, anyhow, ensure};
use outrigger_exec::Machine;

pub use self::reduce::reduce;
use crate::generate::{Case, Options};
use crate::machine_code::has_feature;
use crate::oracle::{Oracle, Route};
use crate::rules::{self, Counts};
use crate::wasm::{WasmCase, WasmOracle};
use crate::{bounds, interpreter};

/// No generator needs more choices. Shorter seeds give smaller functions.
const MAX_BYTES: usize = 2048;

/// The costlier checks each take one case in this many, by its seed.
const TRACED: u64 = 8;
const FALLING_BACK: u64 = 31;
const TRULY_PROFILED: u64 = 9;
const COMPARED_BY_PASS: u64 = 61;

/// So does the route through a `Module`, which costs little more than the other.
const IN_A_MODULE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// CLIF with `on` against `off`, natively and in Cranelift's interpreter.
    Clif,
    /// Natively, with any passes, CPU, limits and verdicts on profit.
    Options,
    /// The same for aarch64, which is under qemu on any other host.
    Aarch64,
    /// The same on both targets, with the backend tier.
    Backend,
    WasmSmith,
    WasmPatterns,
    /// Whole call graphs.
    WasmCalls,
    /// Functions of the corpus, mutated.
    WasmMutants,
    /// Arbitrary graphs and operands for the register allocator, put to both checkers.
    Regalloc,
    Spec,
    RunLines,
}

const NAMES: [(&str, Target); 11] = [
    ("clif", Target::Clif),
    ("options", Target::Options),
    ("aarch64", Target::Aarch64),
    ("backend", Target::Backend),
    ("wasm_smith", Target::WasmSmith),
    ("wasm_patterns", Target::WasmPatterns),
    ("wasm_calls", Target::WasmCalls),
    ("wasm_mutants", Target::WasmMutants),
    ("regalloc", Target::Regalloc),
    ("spec", Target::Spec),
    ("run_lines", Target::RunLines),
];

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        NAMES
            .iter()
            .find(|known| known.0 == name)
            .map(|known| known.1)
            .ok_or_else(|| anyhow!("there is no target `{name}`"))
    }
}

impl Target {
    /// An input for the seed corpus.
    pub fn seed(self, number: u64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(number);
        match self {
            Self::Spec => parsers::spec_seed(&mut random),
            Self::RunLines => parsers::run_line_seed(&mut random),
            Self::WasmCalls => std::iter::repeat_with(|| random.u8(..)).take(MAX_BYTES).collect(),
            _ => std::iter::repeat_with(|| random.u8(..)).take(MAX_BYTES >> (number % 5)).collect(),
        }
    }
}

enum Trial {
    /// With whether the interpreter is asked too.
    Clif(Case, bool),
    Wasm(WasmCase),
}

/// Runs trials, and keeps the processes that they need.
#[derive(Default)]
pub struct Fuzzer {
    pub oracles: Vec<Oracle>,
    /// How many cases the interpreter could check.
    pub interpreted: u64,
    /// How many functions have been compared, off and on.
    pub functions: u64,
    /// How many modules could not be, because Wasmtime itself died on them.
    pub skipped: u64,
    wasm: WasmOracle,
}

impl Fuzzer {
    pub fn check(&mut self, target: Target, bytes: &[u8]) -> Result<()> {
        match target {
            Target::Regalloc => allocation::check(bytes).map(|()| self.functions += 1),
            Target::Spec => parsers::check_spec(bytes),
            Target::RunLines => parsers::check_run_line(bytes),
            _ => self
                .trials(target, bytes)?
                .iter()
                .try_for_each(|trial| self.run(trial).with_context(|| trial.to_string())),
        }
    }

    pub fn check_seeds(&mut self, target: Target, mut seeds: std::ops::Range<u64>) -> Result<()> {
        seeds.try_for_each(|seed| {
            self.check(target, &target.seed(seed)).with_context(|| format!("seed {seed} of {target:?}"))
        })
    }

    /// Runs a file that `reduce` wrote.
    pub fn replay(&mut self, name: &str, text: &str) -> Result<()> {
        if text.starts_with(";;") {
            return self.run(&Trial::Wasm(WasmCase::parse(text)?));
        }
        let target = text.lines().find_map(|line| line.strip_prefix("target ")?.split(' ').next());
        let machine: Machine = target.with_context(|| format!("{name} has no `target` line"))?.parse()?;
        let case = Case::parse(name, text, &machine, self.oracle(&machine)?.memory())?;
        let is_exact = case.is_exact();
        self.run(&Trial::Clif(case, is_exact))
    }

    pub fn rules(&self) -> Counts {
        let mut rules = self.wasm.rules.clone();
        for (rule, count) in self.oracles.iter().flat_map(|oracle| &oracle.rules) {
            *rules.entry(rule).or_default() += count;
        }
        rules
    }

    fn oracle(&mut self, machine: &Machine) -> Result<&mut Oracle> {
        let architecture = machine.triple().architecture;
        self.oracles.retain_mut(|oracle| !oracle.has_ended());
        let known = self.oracles.iter().position(|oracle| oracle.machine().triple().architecture == architecture);
        let index = known.unwrap_or(self.oracles.len());
        self.oracles.extend(known.is_none().then(|| Oracle::start(machine.clone())).transpose()?);
        Ok(&mut self.oracles[index])
    }

    fn trials(&mut self, target: Target, bytes: &[u8]) -> Result<Vec<Trial>> {
        let (machines, options) = match target {
            Target::Clif => (vec![Machine::host()], Options::Plain),
            Target::Options => (vec![Machine::host()], Options::Random),
            Target::Aarch64 => (vec!["aarch64".parse()?], Options::Random),
            Target::Backend => (Machine::both().into(), Options::Backend),
            Target::WasmSmith => return Ok(Vec::from_iter(WasmCase::from_smith(bytes).map(Trial::Wasm))),
            Target::WasmPatterns => return Ok(vec![Trial::Wasm(WasmCase::of_patterns(bytes)?)]),
            Target::WasmCalls => return Ok(vec![Trial::Wasm(WasmCase::of_calls(bytes)?)]),
            Target::WasmMutants => return Ok(vec![Trial::Wasm(WasmCase::of_mutants(bytes)?)]),
            Target::Regalloc | Target::Spec | Target::RunLines => return Ok(Vec::new()),
        };
        let cases =
            machines.iter().map(|machine| Case::generate(bytes, options, machine, self.oracle(machine)?.memory()));
        cases.map(|case| Ok(Trial::Clif(case?, target == Target::Clif))).collect()
    }

    fn run(&mut self, trial: &Trial) -> Result<()> {
        bounds::watch(trial, || match trial {
            Trial::Wasm(case) => {
                let compared = self.wasm.check(case)?;
                self.functions += compared.unwrap_or(0);
                self.skipped += u64::from(compared.is_none());
                Ok(())
            }
            Trial::Clif(case, interprets) => self.run_clif(case, *interprets),
        })
    }

    fn run_clif(&mut self, case: &Case, interprets: bool) -> Result<()> {
        let oracle = self.oracle(&case.isa.triple().architecture.to_string().parse()?)?;
        // The seed's low bits also choose a false profile, and what is traced.
        let (seed, mut case) = (case.seed, Cow::Borrowed(case));
        if seed % TRULY_PROFILED == 2 {
            true_profile::attach(oracle, case.to_mut())?;
        }
        // Cranelift cannot write the unwind tables of code that is signed with the B key.
        let has_tables = !has_feature(&*case.isa, "sign_return_address_with_bkey");
        let route = if (seed >> 8) % IN_A_MODULE == 1 && has_tables { Route::Module } else { Route::Context };
        oracle.compare(&case, route, seed % TRACED == 0)?;
        if seed % COMPARED_BY_PASS == 1 && outrigger::tiers().contains(&"backend") {
            rules::count_requests(&mut oracle.rules, &case)?;
        }
        let is_interpreted = interprets && seed % TRACED == 1 && interpreter::check(oracle, &case)?;
        self.interpreted += u64::from(is_interpreted);
        self.functions += 1;
        if seed % FALLING_BACK == 1 {
            fallback::check(&case).context("in the fallback")?;
        }
        Ok(())
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Clif(case, _) => case.fmt(f),
            Self::Wasm(case) => case.fmt(f),
        }
    }
}

/// What a libFuzzer target calls. It panics on a finding.
pub fn run(target: Target, bytes: &[u8]) {
    // libFuzzer's hook aborts, even on the panics in Cranelift that are caught and become messages.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let abort = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !outrigger_exec::is_catching_panics() {
                abort(panic)
            }
        }));
    });
    thread_local!(static FUZZER: RefCell<Fuzzer> = RefCell::default());
    let checked = FUZZER.with_borrow_mut(|fuzzer| {
        ensure!(
            target != Target::Backend || outrigger::tiers().contains(&"backend"),
            "this target needs the backend tier: use `cargo xtask fuzz`, or first run `outrigger patch`"
        );
        fuzzer.check(target, bytes).and_then(|()| tally::record(target, fuzzer))
    });
    checked.unwrap_or_else(|error| panic!("{error:?}"));
}
