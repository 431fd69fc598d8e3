//! Wasmtime's compiler with Outrigger and no runtime, which `outrigger compile` builds and runs.
//!
//! It reads a module or a component on standard input, and writes the artifact on standard output. With `--check` it
//! reads an artifact of its release, and writes the checker's report.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use wasmtime::{CodeBuilder, CodeHint, Config, Engine, Metadata, ModuleVersionStrategy, Result, WasmFeatures, ensure};
use wasmtime_cli_flags::CommonOptions;

#[derive(Parser)]
#[command(name = "--wasmtime-arg")]
struct Arguments {
    #[arg(long, hide = true, default_value = "on")]
    spec: String,

    #[arg(long, hide = true)]
    check: bool,

    /// The settings that a host has stored in an artifact
    #[arg(long, hide = true)]
    settings: Option<PathBuf>,

    /// And the version that it stored with them
    #[arg(long, hide = true, default_value = "")]
    host_version: String,

    #[command(flatten)]
    options: CommonOptions,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let output = if arguments.check { check(&input)? } else { compile(arguments, &input)? };
    io::stdout().write_all(&output)?;
    Ok(io::stdout().flush()?)
}

fn check(artifact: &[u8]) -> Result<Vec<u8>> {
    // A panic in reading is the artifact's fault, and comes back as an error.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let artifact = outrigger_check::Artifact::read(artifact);
    std::panic::set_hook(report_panic);
    Ok(artifact?.check().to_bytes())
}

fn compile(mut arguments: Arguments, wasm: &[u8]) -> Result<Vec<u8>> {
    let mut config = arguments.options.config(None)?;
    set(&mut config, "outrigger", &arguments.spec);
    let engine = match &arguments.settings {
        Some(path) => {
            config.module_version(ModuleVersionStrategy::Custom(arguments.host_version))?;
            engine_like(config, &std::fs::read(path)?)?
        }
        None => Engine::new(&config)?,
    };
    describe(&Metadata::new(&engine)?);

    let mut code = CodeBuilder::new(&engine);
    code.wasm_binary(wasm, None)?;
    match code.hint() {
        Some(CodeHint::Component) => code.compile_component_serialized(),
        _ => code.compile_module_serialized(),
    }
}

fn set(config: &mut Config, name: &str, value: &str) {
    // SAFETY: nothing is run here, and a host refuses an artifact whose settings do not suit it.
    unsafe { config.cranelift_flag_set(name, value) };
}

fn engine_like(mut config: Config, settings: &[u8]) -> Result<Engine> {
    let Ok((host, [])) = postcard::take_from_bytes::<Metadata>(settings) else {
        wasmtime::bail!("the host's settings are damaged, or are not those of this series of Wasmtime");
    };
    ensure!(!host.tunables.winch_callable, "the host compiles with Winch, and Outrigger works only with Cranelift");
    ensure!(!host.tunables.debug_guest, "the host debugs its guests, which needs artifacts of its own making");
    ensure!(!host.target.starts_with("pulley"), "the host interprets with Pulley, for which Outrigger has nothing");
    config.target(&host.target)?;
    for (name, value) in host.shared_flags.iter().chain(host.isa_flags.iter()) {
        // That is the fingerprint in an artifact of our own.
        if !name.starts_with("outrigger_") {
            set(&mut config, name, &value.to_string());
        }
    }
    Engine::with_tunables(config, host.tunables, WasmFeatures::from_bits_retain(host.features))
}

/// A line for the target, and one for each setting that takes some of the gain away.
fn describe(settings: &Metadata) {
    let mut target = settings.target.to_string();
    for (is_on, name) in [(settings.tunables.consume_fuel, "fuel"), (settings.tunables.epoch_interruption, "epochs")] {
        if is_on {
            target += &format!(", with {name}");
        }
    }
    eprintln!("target: {target}");

    let has =
        |name: &str, value: &str| settings.shared_flags.iter().any(|own| own.0 == name && own.1.to_string() == value);
    if settings.tunables.debug_native {
        eprintln!("note: debug information is on, so no call is inlined and no loop is vectorised");
    }
    if has("opt_level", "none") {
        eprintln!("warning: opt-level is 0, so Cranelift's own optimiser does not run");
    }
}
