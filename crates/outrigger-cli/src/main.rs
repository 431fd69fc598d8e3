//! The `outrigger` command.

mod bench;
mod bisect;
mod build_options;
mod check;
mod compile;
mod compiler;
mod disassembly;
mod explain;
mod install;
mod object_file;
mod opt;
mod output;
mod patch;
mod profile;
mod prove;
mod run;
mod source;
mod terminal;
mod wasmtime;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use outrigger::Spec;
use outrigger_exec::Machine;

/// Optimises Cranelift IR and WebAssembly with Outrigger.
#[derive(Parser)]
#[command(name = "outrigger", version = version(), after_help = "Examples:
  outrigger compile app.wasm -o app.cwasm
  outrigger check app.cwasm
  outrigger explain app.wasm
  outrigger bench app.wasm
  outrigger profile app.wasm -o app.tuned.wasm -- input.txt
  outrigger install-wasmtime --root ~/.local")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compile WebAssembly to an artifact that an unmodified Wasmtime loads, or CLIF to an object file or a disassembly
    #[command(after_help = "Examples:
  outrigger compile app.wasm --like host.cwasm -o app.cwasm
  outrigger compile app.wasm --release 51 --target aarch64 --wasmtime-arg=-Wepoch-interruption -o app.cwasm
  outrigger compile sum.clif
  outrigger compile sum.clif --target aarch64 -o sum.o")]
    Compile(compile::Compile),
    /// Confirm from an artifact's machine code that each function keeps to its sandbox
    #[command(after_help = "It exits with 0 if all are safe, with 1 if one is unsafe, and with 3 if one is undecided.

Examples:
  outrigger check app.cwasm
  outrigger check app.cwasm --release 48.0.3 --json")]
    Check(check::Check),
    /// Say what is rewritten in a CLIF, wasm or wat file, what is refused, and why
    #[command(after_help = "Examples:
  outrigger explain app.wasm
  outrigger explain app.wasm --function decode --pass memory
  outrigger explain app.wasm --like host.cwasm
  outrigger explain app.wasm --html app.html")]
    Explain(explain::Explain),
    /// Time modules, CLIF files or the built-in kernels, with Outrigger off and on
    #[command(after_help = "Examples:
  outrigger bench
  outrigger bench app.wasm --chart speed.svg -- --app-argument
  outrigger bench lib.wasm --stub-imports --invoke 'malloc(65536)' --invoke 'hash($1, 65536)'
  outrigger bench app.wasm --wasmtime-arg=-Wfuel=100000000000")]
    Bench(bench::Bench),
    /// Run a module or a component, and write it with its profile inside, to optimise by
    #[command(after_help = "Examples:
  outrigger profile app.wasm -o app.tuned.wasm --dir . -- input.txt
  outrigger profile lib.wasm -o lib.tuned.wasm --invoke 'run(1000)'
  outrigger profile service.wasm -o service.tuned.wasm --port 8080
  outrigger profile plugin.wasm --instrument -o counting.wasm
  outrigger profile plugin.wasm --merge monday.counts tuesday.counts -o plugin.tuned.wasm")]
    Profile(profile::Profile),
    /// Build a Wasmtime that has the `-C cranelift-outrigger=SPEC` flag
    #[command(after_help = "Examples:
  outrigger install-wasmtime --root ~/.local
  outrigger install-wasmtime --root wasmtime-c --c-api --release 48.0.0")]
    InstallWasmtime(install::InstallWasmtime),
    /// Give a Cargo project that embeds Cranelift or Wasmtime the backend tier, and Wasmtime the flag
    #[command(after_help = "Examples:
  outrigger patch my-project
  outrigger patch my-project --undo")]
    Patch(patch::Patch),
    /// Print a CLIF file after optimisation
    #[command(after_help = "Examples:
  outrigger opt sum.clif --passes chains+order --report")]
    Opt(opt::Opt),
    /// Execute the `; run:` lines of CLIF files
    #[command(after_help = "Examples:
  outrigger run sum.clif --target aarch64")]
    Run(run::Run),
    /// Prove with z3 that the passes keep what a CLIF file's functions compute
    #[command(after_help = "Examples:
  outrigger prove sum.clif
  outrigger prove sum.clif --passes wide --effort 200")]
    Prove(prove::Prove),
    /// Find the function and the single rewrite that make a command fail
    #[command(after_help = "Examples:
  outrigger bisect app.wasm -- wasmtime run -C cranelift-outrigger={} app.wasm
  outrigger bisect sum.clif -- outrigger run --passes {} sum.clif")]
    Bisect(bisect::Bisect),
    /// Print a shell's completions
    #[command(after_help = "Examples:
  outrigger completions bash > ~/.local/share/bash-completion/completions/outrigger")]
    Completions { shell: clap_complete::Shell },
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

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // Through a buffer, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outrigger", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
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
        Command::Explain(command) => command.execute(),
        Command::Prove(command) => command.execute(),
        Command::Bisect(command) => command.execute(),
        Command::Completions { shell } => completions(shell),
        Command::Opt(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Profile(command) => command.execute(),
        Command::InstallWasmtime(command) => command.execute(),
        Command::Patch(command) => command.execute(),
    };
    result.unwrap_or_else(|error| {
        let closed_pipe = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if !closed_pipe {
            anstream::eprintln!("{0}error:{0:#} {error:#}", terminal::BAD);
        }
        ExitCode::FAILURE
    })
}
