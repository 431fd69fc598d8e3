//! Development tasks: `cargo xtask TASK`.

mod accesses;
mod backend;
mod commands;
mod corpus;
mod fuzz;
mod hosts;
mod packages;
mod readme;
mod release;
mod series;
mod wasmtime;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::commands::{WORKSPACE, cargo, run, target_dir};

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
        /// The patch release of Cranelift to build on
        #[arg(long, value_enum, default_value = "locked")]
        upstream: backend::Upstream,
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Test the library on Cranelift 0.136 to 0.139, with the backend tier where it has one
    TestSeries {
        /// Only this minor version, such as 138
        minor: Option<u32>,
    },
    /// Build the outrigger command with the backend tier
    BuildBackend {
        /// The command goes in DIR/bin
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
    },
    /// Run clippy on the backend tier, which is compiled only on a patched Cranelift
    LintBackend,
    /// List the upstream code that a maintainer must read before a release of Wasmtime is accepted
    CheckUpstream {
        release: String,
        /// Record that code as reviewed. Run the tests on the release before committing that
        #[arg(long)]
        accept: bool,
    },
    /// Print the kernels' instructions and estimated cycles, as Cranelift, Outrigger and LLVM compile them
    Kernels,
    /// Build the benchmark corpus from registry packages
    Corpus {
        /// The programs to build, or `ordinary` for those twelve [default: all that are quick to build]
        names: Vec<String>,
        /// Gets wasm/NAME.wasm [default: target/corpus]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Also build native/NAME
        #[arg(long)]
        native: bool,
    },
    /// Build a lightly optimised Wasmtime with the flag, and test it on the corpus and on small modules
    TestWasmtime {
        /// A later series than the default: 51 or 52
        #[arg(long)]
        series: Option<String>,
        #[command(flatten)]
        corpora: Corpora,
    },
    /// Run what `outrigger compile` makes in PyPI's `wasmtime`, and under qemu. It builds a compiler for each series
    TestHosts {
        /// Only this series: 48 or 51
        series: Option<String>,
    },
    /// Build Wasmtime's C library with the flag, lightly optimised, and use it from PyPI's `wasmtime`
    TestCApi,
    /// Run the README's commands as they are written
    TestReadme {
        /// An unmodified Wasmtime of the default release
        wasmtime: PathBuf,
    },
    /// Install the command from its packages and from git, and check that both write the same patched sources
    TestInstalls,
    /// As `test-installs` and `test-wasmtime` but fully optimised, with the Wasmtime example, an unmodified Wasmtime,
    /// `test-backend` on the oldest and the newest Cranelift, every later series, `test-hosts`, `test-c-api` and
    /// `test-readme`
    ReleaseCheck(Corpora),
    /// Run the fuzz targets, and count how often each rewrite and each refusal fires
    Fuzz(fuzz::Fuzz),
    /// Race the corpus off, on, with a profile, under fuel and epochs, and under V8 and Wasmer
    Table {
        /// A Wasmtime with the flag
        wasmtime: PathBuf,
        /// For corpus/table.py, such as `--seconds 2`
        #[arg(last = true)]
        options: Vec<OsString>,
    },
    /// Race large applications from PyPI, off and on
    Applications {
        /// A Wasmtime with the flag
        wasmtime: PathBuf,
        /// For corpus/applications.py, such as `--only python`
        #[arg(last = true)]
        options: Vec<OsString>,
    },
    /// Race loops over arrays: in a JIT, as wasm without SIMD, and against clang
    Loops { wasmtime: PathBuf },
    /// Race many reductions, as a JIT would write them, against clang
    Reductions {
        /// For corpus/reductions.py, such as `--only sum`
        #[arg(last = true)]
        options: Vec<OsString>,
    },
    /// Count the instructions, copies, spills, reloads, saves and taken jumps that modules execute, on both targets
    Counts {
        /// A Wasmtime with the flag
        wasmtime: PathBuf,
        /// Modules, and options for corpus/counts.py such as `--hottest 5`
        #[arg(required = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Time the compilation of functions of up to a million instructions, off and on
    Scaling {
        /// Only the shapes whose names contain this
        filter: Option<String>,
    },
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

fn main() -> Result<ExitCode> {
    fuzz::wrap_rustc().unwrap_or_else(|| execute(Task::parse()).map(|()| ExitCode::SUCCESS))
}

fn execute(task: Task) -> Result<()> {
    match task {
        Task::Test { filter } => {
            packages::ensure(packages::FOR_TESTS)?;
            run(cargo("test").args(filter))
        }
        Task::TestBackend { upstream, filter } => backend::test(upstream, filter),
        Task::TestSeries { minor: Some(minor) } => series::test_library(minor),
        Task::TestSeries { minor: None } => series::later().try_for_each(series::test_library),
        Task::BuildBackend { root } => backend::install(&root),
        Task::LintBackend => backend::lint(),
        Task::CheckUpstream { release, accept } => {
            run(cargo("build").arg("--example=upstream"))?;
            run(Command::new(target_dir().join("debug/examples/upstream"))
                .arg(release)
                .args(accept.then_some("--accept")))
        }
        Task::Kernels => {
            packages::ensure(packages::FOR_TESTS)?;
            let workspace = backend::workspace()?;
            run(backend::cargo_with_tier(&workspace, "build").args(WORKSPACE).arg("--examples"))?;
            run(&mut Command::new(workspace.join("target/debug/examples/kernels")))
        }
        Task::Corpus { names, out, native } => {
            corpus::build(&out.unwrap_or(target_dir().join("corpus")), &names, native.then_some("--native"))
        }
        Task::TestWasmtime { series: Some(series), corpora } => series::test_wasmtime(&series, &corpora.also),
        Task::TestWasmtime { series: None, corpora } => wasmtime::test(&wasmtime::for_tests()?, None, &corpora.also),
        Task::TestHosts { series } => hosts::test(&commands::outrigger()?, series.as_deref()),
        Task::TestCApi => hosts::test_c_api(&commands::outrigger()?),
        Task::TestReadme { wasmtime } => readme::run_commands(tempfile::tempdir()?.path(), &wasmtime),
        Task::TestInstalls => release::compare_routes(tempfile::tempdir()?.path(), true).map(drop),
        Task::ReleaseCheck(corpora) => release::check(tempfile::tempdir()?.path(), &corpora.also),
        Task::Fuzz(fuzz) => fuzz.execute(),
        Task::Table { wasmtime, options } => corpus::table(&wasmtime, &options),
        Task::Applications { wasmtime, options } => corpus::applications(&wasmtime, &options),
        Task::Reductions { options } => corpus::reductions(&options),
        Task::Loops { wasmtime } => corpus::loops(&wasmtime),
        Task::Counts { wasmtime, arguments } => corpus::counts(&wasmtime, &arguments),
        Task::Scaling { filter } => run(commands::cargo_in(commands::root(), "run")
            .args(["--release", "--package=outrigger-cli", "--example=scaling"])
            .args(filter)),
        Task::Accesses { wasmtime, modules } => accesses::print_table(&wasmtime, &modules),
        Task::ShuffleTrees { count } => {
            packages::ensure(packages::FOR_TESTS)?;
            run(cargo("build").arg("--examples"))?;
            run(Command::new(target_dir().join("debug/examples/shuffle_trees")).arg(count.to_string()))
        }
    }
}
