//! Runs what `outrigger compile` makes in hosts that know nothing of Outrigger.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::commands::{root, run, target_dir};
use crate::{corpus, wasmtime};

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
        let (site, package) = (install_from_pypi(scratch, release)?, format!("wasmtime=={release}"));
        for mode in ["plain", "fuel", "epochs"] {
            let host = |action: &str, file: &Path| {
                let mut command = python_host(&site, [mode, action], file);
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

            let sample = root().join("tests/profiles/version-1.wasm");
            fs::write(scratch.join("own.cwasm"), host("compile", &sample)?)?;
            compile(&sample, &["--like=host.cwasm"])?;
            let [own, ours] = ["own.cwasm", "out.cwasm"].map(|artifact| host("module", artifact.as_ref()));
            ensure!(own? == ours?, "the stored profile's module differs in {package}, {mode}");
            let mut explain = Command::new(outrigger);
            let explained =
                printed_by(explain.args(["explain", "--like=host.cwasm"]).arg(&sample).current_dir(scratch))?;
            let explained = String::from_utf8(explained)?;
            ensure!(
                explained.contains("wrap-frame") && explained.contains("of the work"),
                "explain said:\n{explained}"
            );
            ensure!(explained.contains("epochs are on") == (mode == "epochs"), "explain said:\n{explained}");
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

/// Puts our C library in PyPI's package, as the manual says to.
pub(crate) fn test_c_api(outrigger: &Path) -> Result<()> {
    let (scratch, corpus) = (tempfile::tempdir()?, target_dir().join("corpus"));
    let (scratch, program) = (scratch.path(), corpus.join("wasm/lz4.wasm"));
    corpus::build(&corpus, &["lz4".into()], None)?;
    let site = install_from_pypi(scratch, ON_PYPI[0])?;
    let run_with = |options: &[&str]| -> Result<(Vec<u8>, Vec<u8>)> {
        let artifact = printed_by(python_host(&site, ["plain", "compile"], &program).args(options))?;
        fs::write(scratch.join("out.cwasm"), &artifact)?;
        Ok((artifact, printed_by(&mut python_host(&site, ["plain", "command"], &scratch.join("out.cwasm")))?))
    };
    let (_, expected) = run_with(&[])?;

    let mut install = Command::new(outrigger);
    install.args(["install-wasmtime", "--c-api", "--root"]).arg(scratch);
    run(install.arg("--build-dir").arg(wasmtime::quick_build_dir()?))?;
    let library = site.join(format!("wasmtime/linux-{}/_libwasmtime.so", std::env::consts::ARCH));
    fs::copy(scratch.join("lib/libwasmtime.so"), library)?;
    let (off, on) = (run_with(&[])?, run_with(&["--outrigger=on+verify"])?);
    ensure!(off.0 != on.0, "the flag changes nothing in the C library");
    ensure!(off.1 == expected && on.1 == expected, "a program prints something else with our C library");

    let source = "#include <wasmtime.h>\nint main(void) { wasm_engine_delete(wasm_engine_new()); }\n";
    fs::write(scratch.join("host.c"), source)?;
    run(Command::new("cc")
        .args(["-Iinclude", "host.c", "lib/libwasmtime.a", "-lm", "-o", "host"])
        .current_dir(scratch))?;
    run(&mut Command::new(scratch.join("host")))
}

/// Gives the folder that it is in.
fn install_from_pypi(scratch: &Path, release: &str) -> Result<PathBuf> {
    let (site, package) = (scratch.join(release), format!("wasmtime=={release}"));
    run(Command::new("python3").args(["-m", "pip", "install", "--quiet", &package, "--target"]).arg(&site))?;
    Ok(site)
}

fn python_host(site: &Path, mode_and_action: [&str; 2], file: &Path) -> Command {
    let mut command = Command::new("python3");
    command.arg(root().join("corpus/stock_host.py")).arg(site).args(mode_and_action).arg(file);
    command
}

fn printed_by(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success() && !output.stdout.is_empty(), "{command:?} ended with {}", output.status);
    Ok(output.stdout)
}
