//! Development tasks: `cargo xtask TASK`.

mod accesses;
mod backend;
mod packages;

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Every task builds this selection, since another would turn on other features and build Cranelift again.
const WORKSPACE: [&str; 3] = ["--workspace", "--exclude", "outrigger-fuzz"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test that needs no Wasmtime, first installing any system package that is missing
    Test {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the file tests, the oracle and the other end-to-end tests with the backend tier in
    TestBackend {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Build the outrigger command with the backend tier
    BuildBackend {
        /// The command goes in DIR/bin
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
    },
    /// Run clippy on the files that are added to Cranelift and Wasmtime
    LintOverlay,
    /// Print the kernels' instructions and estimated cycles, as Cranelift, Outrigger and LLVM compile them
    Kernels,
    /// Build the benchmark corpus from registry packages
    Corpus {
        /// The programs to build [default: all]
        names: Vec<String>,
        /// Gets wasm/NAME.wasm [default: target/corpus]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Also build native/NAME
        #[arg(long)]
        native: bool,
    },
    /// Build a lightly optimised Wasmtime with the flag, and test it on the corpus and on small modules
    TestWasmtime(Corpora),
    /// As `test-wasmtime` but fully optimised, and compare with a second, unmodified build of Wasmtime
    ReleaseCheck(Corpora),
    /// Count the loads and stores that the memory pass removes from modules, on both targets
    Accesses {
        /// A Wasmtime with the flag
        wasmtime: PathBuf,
        #[arg(required = true)]
        modules: Vec<PathBuf>,
    },
    /// Price random shuffle trees under llvm-mca, as Cranelift, Outrigger and LLVM compile them
    ShuffleTrees {
        #[arg(default_value = "3000")]
        count: usize,
    },
}

#[derive(clap::Args)]
struct Corpora {
    /// Folders of WASI commands to run, besides the project's own corpus
    #[arg(long, value_name = "DIR")]
    also: Vec<PathBuf>,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { filter } => {
            packages::ensure(packages::FOR_TESTS)?;
            run(cargo("test").args(filter))
        }
        Task::TestBackend { filter } => {
            packages::ensure(packages::FOR_TESTS)?;
            let mut tests = backend::cargo_with_tier(&backend::workspace()?, "test");
            run(tests
                .args(WORKSPACE)
                .args(["--test", "suite", "--test", "commands"])
                .args(filter)
                .env("OUTRIGGER_TIERS", "backend"))
        }
        Task::BuildBackend { root } => backend::install(&root),
        Task::LintOverlay => backend::lint_overlay(),
        Task::Kernels => {
            packages::ensure(packages::FOR_TESTS)?;
            let workspace = backend::workspace()?;
            run(backend::cargo_with_tier(&workspace, "build").args(WORKSPACE).arg("--examples"))?;
            run(&mut Command::new(workspace.join("target/debug/examples/kernels")))
        }
        Task::Corpus { names, out, native } => {
            corpus(&out.unwrap_or(target_dir().join("corpus")), &names, native.then_some("--native"))
        }
        Task::TestWasmtime(corpora) => test_wasmtime(&corpora, false),
        Task::ReleaseCheck(corpora) => test_wasmtime(&corpora, true),
        Task::Accesses { wasmtime, modules } => accesses::print_table(&wasmtime, &modules),
        Task::ShuffleTrees { count } => {
            packages::ensure(packages::FOR_TESTS)?;
            run(cargo("build").arg("--examples"))?;
            run(Command::new(target_dir().join("debug/examples/shuffle_trees")).arg(count.to_string()))
        }
    }
}

fn corpus(out: &Path, names: &[String], option: Option<&str>) -> Result<()> {
    packages::ensure(packages::FOR_CORPUS)?;
    run(Command::new("python3").arg(root().join("corpus/build.py")).arg(out).args(names).args(option))
}

fn test_wasmtime(corpora: &Corpora, with_unmodified: bool) -> Result<()> {
    packages::ensure(packages::FOR_TESTS)?;
    run(cargo("build").arg("--bins"))?;
    // Wasmtime itself is built in the user's cache folder, which outlives the checkout.
    let install = |name: &str, options: &[&OsStr]| -> Result<PathBuf> {
        let folder = target_dir().join(name);
        run(Command::new(target_dir().join("debug/outrigger"))
            .args(["install-wasmtime", "--root"])
            .arg(&folder)
            .args(options))?;
        Ok(folder.join("bin/wasmtime"))
    };
    let quick = quick_build_dir()?;
    let options = if with_unmodified { vec![] } else { vec!["--build-dir".as_ref(), quick.as_os_str()] };
    let mut tests = cargo("test");
    tests.args(["--test", "wasmtime", "--", "--ignored"]).env("OUTRIGGER_WASMTIME", install("wasmtime", &options)?);
    match with_unmodified {
        true => tests.env("UNMODIFIED_WASMTIME", install("wasmtime-unmodified", &["--unmodified".as_ref()])?),
        false => tests.args(["--skip", "unmodified::"]),
    };
    let own = target_dir().join("corpus");
    corpus(&own, &[], Some("--runner"))?;
    match own.join("aarch64-runner") {
        runner if runner.exists() => _ = tests.env("OUTRIGGER_ARM_RUNNER", runner),
        _ => {
            eprintln!("Skipping the corpus under qemu: its runner needs micromamba");
            tests.args(["--skip", "under_qemu"]);
        }
    }
    let folders =
        corpora.also.iter().map(std::path::absolute).chain([Ok(own.join("wasm"))]).collect::<Result<Vec<_>, _>>()?;
    run(tests.env("OUTRIGGER_CORPORA", env::join_paths(folders)?))
}

/// A folder in which cargo optimises only the compiler, and that lightly. It builds Wasmtime in half the time.
fn quick_build_dir() -> Result<PathBuf> {
    const OPTIMISED: [&str; 7] = [
        "cranelift-codegen",
        "cranelift-entity",
        "cranelift-frontend",
        "outrigger-backend-in-wasmtime",
        "outrigger-in-wasmtime",
        "regalloc2",
        "wasmparser",
    ];
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
    let folder = cache.unwrap_or_else(target_dir).join("outrigger/wasmtime-for-tests");
    let packages = OPTIMISED.map(|name| format!("package.{name}.opt-level = 1\n")).concat();
    fs::create_dir_all(folder.join(".cargo"))?;
    fs::write(folder.join(".cargo/config.toml"), format!("[profile.release]\nopt-level = 0\n{packages}"))?;
    Ok(folder)
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in crates/")
}

fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn cargo(subcommand: &str) -> Command {
    let mut command = cargo_in(root(), subcommand);
    command.args(WORKSPACE);
    command
}

fn cargo_in(folder: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand).current_dir(folder);
    command
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}
