//! Runs what `outrigger compile` makes in hosts that know nothing of Outrigger.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::commands::{root, run, target_dir};
use crate::corpus;

/// PyPI's oldest release that is supported, and its newest.
const ON_PYPI: [&str; 2] = ["48.0.0", "51.0.0"];

/// Its `run` sums the squares up to its argument.
const COMPONENT: &str = r#"(component
  (core module $code
    (func (export "run") (param $n i32) (result i32) (local $sum i32)
      (loop
        (local.set $sum (i32.add (local.get $sum) (i32.mul (local.get $n) (local.get $n))))
        (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
      (local.get $sum)))
  (core instance $instance (instantiate $code))
  (func (export "run") (param "n" u32) (result u32) (canon lift (core func $instance "run"))))"#;
const SUM_OF_1000_SQUARES: &[u8] = b"333833500\n";

/// `series` picks one of PyPI's releases.
pub(crate) fn test(outrigger: &Path, series: Option<&str>) -> Result<()> {
    let (scratch, corpus) = (tempfile::tempdir()?, target_dir().join("corpus"));
    let (scratch, quickjs) = (scratch.path(), corpus.join("wasm/quickjs.wasm"));
    corpus::build(&corpus, &["quickjs".into()], Some("--runner"))?;
    fs::write(scratch.join("empty.wasm"), b"\0asm\x01\0\0\0")?;
    fs::write(scratch.join("component.wat"), COMPONENT)?;
    let compile = |module: &Path, options: &[&str]| {
        let mut command = Command::new(outrigger);
        command.args(["compile", "--ignore-rust-version", "-o", "out.cwasm"]).arg(module).args(options);
        run(command.current_dir(scratch))
    };

    let mut expected = None;
    for release in ON_PYPI.into_iter().filter(|release| series.is_none_or(|series| release.starts_with(series))) {
        let site = scratch.join(release);
        let package = format!("wasmtime=={release}");
        run(Command::new("python3").args(["-m", "pip", "install", "--quiet", &package, "--target"]).arg(&site))?;
        for mode in ["plain", "fuel", "epochs"] {
            let host = |action: &str, file: &Path| {
                let mut command = Command::new("python3");
                command.arg(root().join("corpus/stock_host.py")).arg(&site).args([mode, action]).arg(file);
                printed_by(command.current_dir(scratch)).with_context(|| format!("{package}, {mode}, {action}"))
            };
            if expected.is_none() {
                fs::write(scratch.join("own.cwasm"), host("compile", &quickjs)?)?;
                expected = Some(host("command", "own.cwasm".as_ref())?);
            }
            fs::write(scratch.join("host.cwasm"), host("compile", "empty.wasm".as_ref())?)?;
            compile(&quickjs, &["--like=host.cwasm"])?;
            ensure!(Some(host("command", "out.cwasm".as_ref())?) == expected, "QuickJS differs in {package}, {mode}");
            compile("component.wat".as_ref(), &["--like=host.cwasm"])?;
            ensure!(
                host("component", "out.cwasm".as_ref())? == SUM_OF_1000_SQUARES,
                "a wrong sum in {package}, {mode}"
            );
        }
    }
    let expected = expected.with_context(|| format!("PyPI is tested at {ON_PYPI:?}"))?;

    let runner = corpus.join("aarch64-runner-48");
    if !runner.exists() {
        eprintln!("Skipping the artifact for aarch64: its runner needs micromamba");
        return Ok(());
    }
    compile(&quickjs, &["--target=aarch64", "--wasmtime-arg=-Wcomponent-model=n,concurrency-support=n"])?;
    let printed = printed_by(Command::new("qemu-aarch64").arg(runner).arg(scratch.join("out.cwasm")))?;
    ensure!(printed == expected, "QuickJS differs on aarch64");
    Ok(())
}

fn printed_by(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success() && !output.stdout.is_empty(), "{command:?} ended with {}", output.status);
    Ok(output.stdout)
}
