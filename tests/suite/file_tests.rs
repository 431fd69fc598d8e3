//! Runs the `.clif` files in `tests/PASS/`. Every function is compiled for both targets and executed on both, with
//! the passes off and on. The comments after a function say what else must hold:
//!
//! | Comment | Meaning |
//! |---|---|
//! | `; passes: SPEC` | The SPEC, in place of the folder's pass alone |
//! | `; fires: RULE...` | These rewrites are made |
//! | `; refuses: RULE...` | These refusals are made and, unless `fires` is given too, no rewrite is |
//! | `; unchanged` | No rewrite is made |
//! | `; check:`, `; not:`... | filecheck directives on the optimised CLIF |
//! | `; emits: MNEMONIC...` | The machine code has these; `ldp_q` is an `ldp` of Q registers |
//! | `; only: TARGET` | The five above hold only for that target |
//! | `; instructions: X64 AARCH64` | With `on`, the machine code has at most this many; `-` for any |
//! | `; features: FLAG...` | More ISA flags for x86_64. On a CPU that lacks them the function is not executed |
//! | `; pointers: N` | The first N parameters are addresses, which may overlap |
//! | `; slide: upper` or `both` | They also cross the end of memory, or both ends, a byte at a time |
//!
//! Without the backend tier, the functions in `tests/backend/` are only executed. So are those in `tests/miscompiles/`,
//! with every pass, under `stress` and without it; `; from:` names the reports that each guards against.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_codegen::settings::{self, Configurable};
use outrigger::{Outrigger, Report};
use outrigger_exec::{ClifFile, MEMORY_SIZE, Machine, Runner};
use outrigger_testkit::generate::{Case, Input, edgy_value};
use outrigger_testkit::machine_code::{AVX2, Listing, isa_with};
use outrigger_testkit::oracle::Oracle;

use crate::{can_execute, has_backend};

pub(crate) fn files(pass: &str) -> Vec<PathBuf> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(pass)).unwrap();
    let mut files: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The text from one `function` line to the next.
struct Comments<'a>(&'a str);

impl<'a> Comments<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix("; ")?.strip_prefix(key)?.trim_start_matches(':').trim()))
    }

    fn words(&self, key: &str) -> Vec<&'a str> {
        self.get(key).unwrap_or("").split_whitespace().collect()
    }

    /// For x86_64 and for aarch64.
    fn instruction_limits(&self) -> Result<[Option<usize>; 2]> {
        let limit = |word: &str| (word != "-").then(|| word.parse()).transpose().context("a limit is a number or `-`");
        match self.words("instructions")[..] {
            [] if self.get("instructions").is_none() => Ok([None; 2]),
            [x64, aarch64] => Ok([limit(x64)?, limit(aarch64)?]),
            _ => bail!("`instructions` takes two limits"),
        }
    }

    /// A mistyped directive would check nothing.
    fn check_spelling(&self) -> Result<()> {
        const KEYS: &str = "passes fires refuses check not nextln sameln unordered regex emits only instructions features \
            pointers slide from run";
        let keys = self.0.lines().filter_map(|line| Some(line.strip_prefix("; ")?.split_once(':')?.0));
        for key in keys.filter(|key| key.bytes().all(|byte| byte.is_ascii_lowercase())) {
            ensure!(KEYS.split(' ').any(|known| known == key), "there is no directive `{key}`");
        }
        ensure!(matches!(self.get("only"), None | Some("x86_64" | "aarch64")), "`only` takes a target");
        ensure!(matches!(self.get("slide"), None | Some("upper" | "both")), "`slide` takes `upper` or `both`");
        self.instruction_limits().map(drop)
    }
}

fn check_folder(pass: &str, default_spec: &str) -> Result<()> {
    let mut failures = Vec::new();
    if pass == "backend" {
        crate::can_check_backend();
    }
    for machine in Machine::both() {
        let (mut oracle, mut runner) = (Oracle::start(machine.clone())?, Runner::start(machine.clone())?);
        for path in files(pass) {
            let text = fs::read_to_string(&path)?;
            if text.contains("enable_licm") && settings::builder().enable("enable_licm").is_err() {
                crate::skip(format_args!("{}, since this Cranelift has no `enable_licm`", path.display()));
                continue;
            }
            let file = ClifFile::read(&path)?;
            ensure!(!text.starts_with("function "), "{} must open with a comment", file.name);
            for (function, comments) in file.functions.iter().zip(text.split("\nfunction ").skip(1)) {
                let result = check_function(
                    &mut oracle,
                    &machine,
                    [pass, default_spec],
                    &file,
                    &function.func,
                    &Comments(comments),
                );
                failures.extend(
                    result.err().map(|error| format!("{}:{} on {machine}: {error:#}", file.name, function.line)),
                );
            }
            failures.extend(runner.run(&file, &"on".parse()?)?);
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

fn check_function(
    oracle: &mut Oracle,
    machine: &Machine,
    [pass, default_spec]: [&str; 2],
    file: &ClifFile,
    func: &Function,
    comments: &Comments,
) -> Result<()> {
    comments.check_spelling()?;
    let written = file.isa(machine)?;
    let opt_level = format!("opt_level={}", written.flags().opt_level());
    let licm = format!("enable_licm={}", !file.header.iter().any(|line| line.contains("enable_licm=false")));
    let features = if machine.is_x64() { [AVX2, &comments.words("features")].concat() } else { vec!["has_dotprod"] };
    let nans = format!("enable_nan_canonicalization={}", written.flags().enable_nan_canonicalization());
    let isa = isa_with(machine, &[&opt_level, &licm, &nans], &features);
    let is_its_target = comments.get("only").is_none_or(|only| only == machine.to_string());
    let spec = comments.get("passes").filter(|spec| is_its_target || !spec.contains("cpu=")).unwrap_or(default_spec);
    let spec = format!("{spec}+verify{}", if spec.contains("cpu=") { "" } else { "+cpu=generic" });

    let mut ctx = Context::for_function(func.clone());
    let report = Outrigger::new(isa.clone(), spec.parse()?)?.optimize_with_report(&mut ctx)?;
    let has_its_tier = pass != "backend" || has_backend();
    if has_its_tier && comments.get("from").is_none() && is_its_target {
        check_report(comments, &report).with_context(|| format!("\n{}{report}", ctx.func))?;
        let checker = filecheck::CheckerBuilder::new().text(comments.0)?.finish();
        let (holds, explanation) = checker.explain(&ctx.func.to_string(), filecheck::NO_VARIABLES)?;
        ensure!(holds, "{explanation}");
        for mnemonic in comments.words("emits") {
            let listing = Listing::of(func, &isa, &spec)?;
            ensure!(listing.count(&mnemonic.replace('_', " ")) > 0, "no {mnemonic}:\n{listing}");
        }
    }
    if let Some(limit) = comments.instruction_limits()?[usize::from(!machine.is_x64())].filter(|_| has_its_tier) {
        let listing = Listing::of(func, &isa, &format!("on+{spec}"))?;
        ensure!(listing.0.len() <= limit, "more than {limit} instructions:\n{listing}");
    }

    if !can_execute(machine, &isa)? {
        return Ok(());
    }

    // A function may call those before it in the file.
    let callees = file
        .functions
        .iter()
        .map(|other| &other.func)
        .filter(|other| func.to_string().contains(&format!("= {}", other.name)));
    let functions: Vec<Function> = [func].into_iter().chain(callees).cloned().collect();
    let inputs = inputs(func, comments, oracle.memory())?;
    let traps = oracle.traps;
    oracle.check(&Case { isa, spec: spec.parse()?, functions, inputs, seed: 0 })?;
    ensure!(comments.get("slide").is_none() || oracle.traps > traps, "sliding never trapped");
    Ok(())
}

fn check_report(comments: &Comments, report: &Report) -> Result<()> {
    let rules = |rewrites: bool| -> BTreeSet<&str> {
        report
            .remarks()
            .iter()
            .filter(|remark| remark.gain().is_some() == rewrites)
            .map(|remark| remark.rule())
            .collect()
    };
    let (fires, refuses) = (comments.words("fires"), comments.words("refuses"));
    ensure!(
        !fires.is_empty() || !refuses.is_empty() || comments.get("unchanged").is_some(),
        "the test expects nothing"
    );
    ensure!(fires.iter().all(|rule| rules(true).contains(rule)), "expected the rewrites {fires:?}");
    ensure!(refuses.iter().all(|rule| rules(false).contains(rule)), "expected the refusals {refuses:?}");
    ensure!(!fires.is_empty() || rules(true).is_empty(), "expected no rewrite");
    Ok(())
}

fn inputs(func: &Function, comments: &Comments, memory: u64) -> Result<Vec<Input>> {
    const MIDDLE: i64 = 1024;
    let pointers: usize = comments.get("pointers").map_or(Ok(0), str::parse)?;
    let mut places: Vec<[i64; 2]> =
        [0, 1, -1, 3, 8, -8, 16, 512].repeat(2).into_iter().map(|apart| [MIDDLE, MIDDLE + apart]).collect();
    let lower = (-34..2).filter(|_| comments.get("slide") == Some("both"));
    let upper = (MEMORY_SIZE as i64 - 34..MEMORY_SIZE as i64 + 2).filter(|_| comments.get("slide").is_some());
    places.extend(lower.chain(upper).flat_map(|edge| [[edge, MIDDLE], [MIDDLE, edge]].into_iter().take(pointers)));
    let mut random = fastrand::Rng::with_seed(1);
    let inputs = places.into_iter().map(|place| {
        let arguments = func.signature.params.iter().enumerate().map(|(index, param)| match index < pointers {
            true => DataValue::I64(memory as i64 + place[index % 2]),
            false => edgy_value(&mut random, param.value_type),
        });
        Input::new(arguments.collect(), random.u64(..))
    });
    Ok(inputs.collect())
}

macro_rules! folders {
    ($($pass:ident)*) => {
        const PASSES: &[&str] = &[$(stringify!($pass)),*];
        $(
            #[test]
            fn $pass() -> Result<()> {
                check_folder(stringify!($pass), stringify!($pass))
            }
        )*
    };
}

folders!(chains order halves counters shuffles pairs memory reductions backend wide idioms loops slots layout branches calls vectorise);

#[test]
fn a_mistyped_directive_is_an_error() {
    for text in ["; instructions: 4 x", "; instructions: 4", "; instruction: 4 4", "; only: arm", "; slide: lower"] {
        assert!(Comments(text).check_spelling().is_err(), "{text}");
    }
}

#[test]
fn miscompiles() -> Result<()> {
    ["on", "on+stress"].into_iter().try_for_each(|spec| check_folder("miscompiles", spec))
}

#[test]
fn every_rewrite_and_every_refusal_has_an_example() {
    let texts: Vec<String> =
        PASSES.iter().copied().flat_map(files).map(|path| fs::read_to_string(path).unwrap()).collect();
    let expectations = texts
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.strip_prefix("; fires:").or(line.strip_prefix("; refuses:")));
    // These are tested with broken passes, a huge function and value labels, by bisection, and under Wasmtime.
    let elsewhere = [
        "broken-pass",
        "too-large",
        "debugged",
        "withheld",
        "unguarded",
        "table-call",
        "private-convention",
        "share-bounds-check",
        "passed-bounds-check",
        "small-index",
        "known-subtype",
    ];
    // These need a module or a profile: see `modules.rs` and `profiles.rs`.
    let in_modules = [
        "inline-call",
        "inline-product",
        "direct-call",
        "stale-profile",
        "branch-to-select",
        "dominant-case",
        "plain-call",
        "known-global",
        "reload-pointer",
        "cold-function",
    ];
    let tested: BTreeSet<&str> =
        expectations.flat_map(str::split_whitespace).chain(elsewhere).chain(in_modules).collect();
    assert_eq!(tested, outrigger_testkit::rules::all().collect());
}
