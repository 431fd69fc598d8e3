//! The `outrigger` command.

mod bench;
mod compile;
mod install;
mod object_file;
mod opt;
mod patch;
mod run;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use outrigger::Spec;
use outrigger_exec::Machine;

/// Optimises Cranelift IR and WebAssembly with Outrigger.
#[derive(Parser)]
#[command(name = "outrigger", version = version())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a CLIF file after optimisation
    Opt(opt::Opt),
    /// Compile a CLIF file to an object file, or print its disassembly
    Compile(compile::Compile),
    /// Execute the `; run:` lines of CLIF files
    Run(run::Run),
    /// Time WASI commands, or the built-in kernels, with Outrigger off and on
    Bench(bench::Bench),
    /// Build a Wasmtime that has the `-C cranelift-outrigger=SPEC` flag
    InstallWasmtime(install::InstallWasmtime),
    /// Give a Cargo project that embeds Cranelift or Wasmtime the backend tier, and Wasmtime the flag
    Patch(patch::Patch),
}

#[derive(Args)]
struct Codegen {
    /// x86_64, aarch64 or a full triple [default: the host]
    #[arg(long, value_name = "T")]
    target: Option<Machine>,

    /// Words joined by `+`, such as `off`, `chains+order` or `on+max-width=4+cpu=neoverse-v2`
    #[arg(long, value_name = "SPEC", default_value = "on")]
    passes: Spec,
}

impl Codegen {
    fn machine(&self) -> Machine {
        self.target.clone().unwrap_or_else(Machine::host)
    }
}

fn version() -> &'static str {
    format!("{} (tiers: {})", env!("CARGO_PKG_VERSION"), outrigger::tiers().join(", ")).leak()
}

fn main() -> ExitCode {
    // Cranelift panics on some bad input. That is caught and reported with its file and line, so it prints only once.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !outrigger_exec::is_catching_panics() {
            report_panic(panic);
        }
    }));

    let result = match Cli::parse().command {
        Command::Opt(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::InstallWasmtime(command) => command.execute(),
        Command::Patch(command) => command.execute(),
    };
    result.unwrap_or_else(|error| {
        let closed_pipe = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if !closed_pipe {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}
