//! A fuzz campaign: every target at once, on the stable toolchain, with the backend tier in.
//!
//! Only Outrigger's own crates are instrumented, so that the fuzzer chases their branches and not Cranelift's. They keep
//! their overflow checks and assertions, though everything is optimised.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, path};

use anyhow::{Context, Result, ensure};

use crate::commands::{root, run};
use crate::{backend, packages, wasmtime};

const TARGETS: [&str; 11] = [
    "clif",
    "options",
    "aarch64",
    "backend",
    "wasm_smith",
    "wasm_patterns",
    "wasm_calls",
    "wasm_mutants",
    "regalloc",
    "spec",
    "run_lines",
];

/// The parsers are small, so they get this share of the time.
const PARSER_SHARE: f64 = 0.05;

/// Set when cargo runs this program in place of rustc.
const WRAPPING: &str = "OUTRIGGER_INSTRUMENT";

#[derive(clap::Args)]
pub(crate) struct Fuzz {
    /// How long the targets run, side by side
    #[arg(long, value_name = "N", default_value = "10")]
    minutes: f64,

    /// Only these targets. Then a rewrite that never fires is no failure
    #[arg(long, value_name = "NAME", value_parser = TARGETS)]
    target: Vec<String>,

    /// Folders of more functions to mutate: wasm programs, or CLIF files such as Cranelift's run tests
    #[arg(long, value_name = "DIR")]
    also: Vec<PathBuf>,

    /// Start from an empty corpus, in place of the seeds and what earlier campaigns kept
    #[arg(long)]
    afresh: bool,

    /// Run a reduced .clif or .wat file again, in place of a campaign
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
}

impl Fuzz {
    pub(crate) fn execute(self) -> Result<()> {
        ensure!((0.01..1e6).contains(&self.minutes), "--minutes must be between 0.01 and a million");
        // Asked for now, since the builds below may replace this program's file.
        let wrapper = env::current_exe()?;
        packages::ensure(packages::FOR_TESTS)?;
        let targets = TARGETS
            .into_iter()
            .filter(|target| self.target.is_empty() || self.target.iter().any(|wanted| wanted == target));
        let targets: Vec<&str> = targets.collect();
        let needs_wasmtime = match &self.replay {
            Some(file) => file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wat")),
            None => targets.iter().any(|target| target.starts_with("wasm")),
        };
        let host = needs_wasmtime.then(wasmtime::wasm_host).transpose()?;
        let corpora = match self.replay.is_none() && targets.contains(&"wasm_mutants") {
            true => wasmtime::corpora(&self.also, None)?,
            false => env::join_paths(self.also.iter().map(path::absolute).collect::<Result<Vec<_>, _>>()?)?,
        };
        let workspace = backend::workspace()?;
        let (built, work) = (workspace.join("target/release"), workspace.join("campaign"));
        let build = || {
            let mut command = backend::cargo_with_tier(&workspace, "build");
            command.args(["--release", "--workspace"]);
            command
        };
        run(build().args(["--example", "campaign"]))?;
        let program = |path: PathBuf| {
            let mut command = Command::new(path);
            command.envs(host.iter().map(|host| (wasmtime::HOST_VARIABLE, host)));
            command.envs((!corpora.is_empty()).then_some(("OUTRIGGER_CORPORA", &corpora)));
            command
        };
        let helper = |step| {
            let mut command = program(built.join("examples/campaign"));
            command.arg(step);
            command
        };
        if let Some(file) = &self.replay {
            return run(helper("replay").arg(path::absolute(file)?));
        }

        let mut build = build();
        build.args(targets.iter().map(|target| format!("--bin={target}")));
        run(build.env("RUSTC_WORKSPACE_WRAPPER", wrapper).env(WRAPPING, "1"))?;
        _ = fs::remove_dir_all(&work);
        fs::create_dir_all(work.join("counts"))?;
        let start = |target: &&str| {
            let [corpus, artifacts] = ["corpus", "artifacts"].map(|kind| root().join("fuzz").join(kind).join(target));
            let corpus = if self.afresh { work.join(target) } else { corpus };
            fs::create_dir_all(&corpus)?;
            if !self.afresh {
                run(helper("seed").arg(target).arg(&corpus))?;
            }
            fs::create_dir_all(&artifacts)?;
            let share = if matches!(*target, "spec" | "run_lines") { PARSER_SHARE } else { 1.0 };
            let mut command = program(built.join(target));
            command.arg(format!("-max_total_time={}", (60.0 * self.minutes * share).ceil()));
            command.args(["-max_len=2048", "-len_control=0", "-timeout=120", "-print_final_stats=1"]);
            command.arg(format!("-artifact_prefix={}/", artifacts.display())).arg(corpus);
            command
                .env("OUTRIGGER_FUZZ_COUNTS", work.join("counts"))
                .env("LLVM_PROFILE_FILE", work.join(format!("{target}.profraw")));
            Ok(command.stderr(File::create(work.join(format!("{target}.log")))?).spawn()?)
        };
        let children = targets.iter().map(start).collect::<Result<Vec<_>>>()?;
        eprintln!("Fuzzing for {} minutes. The logs are in {}", self.minutes, work.display());

        let mut failed = Vec::new();
        for (target, mut child) in targets.iter().zip(children) {
            let is_clean = child.wait()?.success();
            let log = String::from_utf8_lossy(&fs::read(work.join(format!("{target}.log")))?).into_owned();
            let after = |key| log.rsplit_once(key).and_then(|(_, rest)| rest.lines().next()).map(str::trim);
            let executions = after("stat::number_of_executed_units:").unwrap_or("?");
            println!("{target:14} {executions:>10} executions, {}", if is_clean { "nothing found" } else { "FAILED" });
            if !is_clean {
                failed.push((*target, after("Test unit written to").map(String::from)));
            }
        }
        let tallied = run(helper("tally").arg(work.join("counts")));
        for (target, artifact) in &failed {
            let Some(artifact) = artifact else { continue };
            if run(helper("reduce").args([target, artifact.as_str()])).is_err() {
                println!("Replay it with: {} {artifact}", built.join(target).display());
            }
        }
        ensure!(failed.is_empty(), "some targets failed; their logs are in {}", work.display());
        print_coverage(&work, &built, &targets)?;
        if self.target.is_empty() { tallied } else { Ok(()) }
    }
}

fn print_coverage(work: &Path, built: &Path, targets: &[&str]) -> Result<()> {
    let (merged, profiles) =
        (work.join("all.profdata"), targets.iter().map(|target| work.join(format!("{target}.profraw"))));
    run(Command::new("llvm-profdata-22").args(["merge", "-o"]).arg(&merged).args(profiles))?;
    let mut export = Command::new("llvm-cov-22");
    let summary = export
        .args(["export", "--summary-only", "--instr-profile"])
        .arg(merged)
        .arg(built.join(targets[0]))
        .output()?;
    let summary: serde_json::Value = serde_json::from_slice(&summary.stdout).context("llvm-cov gave no summary")?;
    let files = summary["data"][0]["files"].as_array().context("llvm-cov named no files")?;
    let passes = files.iter().filter(|file| file["filename"].as_str().is_some_and(|name| name.contains("src/passes/")));
    let [covered, all] = ["covered", "count"]
        .map(|key| passes.clone().filter_map(|file| file["summary"]["lines"][key].as_u64()).sum::<u64>());
    println!("{covered} of the passes' {all} lines were run");
    Ok(())
}

/// Runs rustc for cargo, if that is why this program was started.
pub(crate) fn wrap_rustc() -> Option<Result<ExitCode>> {
    env::var_os(WRAPPING)?;
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let is = |name: &str| arguments.windows(2).any(|pair| pair[0] == "--crate-name" && pair[1] == name);
    let mut rustc = Command::new(&arguments[0]);
    // A target is compiled so too, since that is what links the code that writes the profile.
    let is_measured = is("outrigger") || TARGETS.into_iter().any(is);
    rustc.args(&arguments[1..]).args(is_measured.then_some("-Cinstrument-coverage"));
    if ["outrigger", "outrigger_backend", "outrigger_ir", "outrigger_regalloc"].into_iter().any(is) {
        let options = ["level=4", "inline-8bit-counters", "pc-table"];
        rustc.args(["-Cpasses=sancov-module", "-Coverflow-checks", "-Cdebug-assertions"]);
        rustc.args(options.map(|option| format!("-Cllvm-args=-sanitizer-coverage-{option}")));
    }
    Some(rustc.status().map(|status| ExitCode::from(u8::from(!status.success()))).map_err(Into::into))
}
