//! Has one Wasmtime with the flag, `fuzz/wasm-host`, run each module off and on.

use std::io::{BufRead, BufReader, Write, stderr};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_wasm::{Binary, Metering, Translator};

use super::WasmCase;
use crate::bounds;
use crate::rules::{self, Counts};

const VARIABLE: &str = "OUTRIGGER_WASM_HOST";

#[derive(Default)]
pub(crate) struct WasmOracle {
    host: Option<(Child, BufReader<ChildStdout>)>,
    pub rules: Counts,
}

impl WasmOracle {
    /// Gives the number of functions that were compared, or `None` if Wasmtime dies on the module by itself.
    pub(crate) fn check(&mut self, case: &WasmCase) -> Result<Option<u64>> {
        // This comes first, since nothing would stop the other process if it never ended.
        let compared = self.compile_here(case)?;
        let (mut child, mut replies) = self.host.take().map_or_else(start, Ok)?;
        let requests = child.stdin.as_mut().expect("stdin is piped");
        let header = format!("{} {} {}\n", case.wasm.len(), case.spec, case.settings);
        requests.write_all(&[header.as_bytes(), &case.wasm].concat())?;
        let mut reply = || (&mut replies).lines().next().transpose();
        let verdict = match reply()? {
            Some(line) if line == "ran" => reply()?,
            None => {
                // Past a test harness, which would show it only if the test failed.
                writeln!(stderr(), "1 module skipped: Wasmtime ended with {} with Outrigger off", child.wait()?)?;
                return Ok(None);
            }
            refusal => refusal,
        };
        let Some(verdict) = verdict else { bail!("Wasmtime ended with {} with Outrigger on", child.wait()?) };
        self.host = Some((child, replies));
        ensure!(verdict == "same", "{verdict}");
        Ok(Some(compared))
    }

    /// Wasmtime is another process, so this is what counts the rewrites, bounds the work and shows a fuzzer what it has
    /// covered.
    fn compile_here(&mut self, case: &WasmCase) -> Result<u64> {
        let binary = Binary::parse(Path::new("case.wasm"), &case.wasm)?;
        let metering = Metering { fuel: case.settings.contains("fuel"), epochs: case.settings.contains("epochs") };
        let isa = Machine::host().isa(outrigger_wasm::flags(false, metering)?)?;
        let spec = format!("{}+linear-memory", case.spec.replace("+verify", ""));
        let outrigger = Outrigger::new(isa.clone(), spec.parse()?)?;
        let translator = Translator::new(&binary, &*isa, metering)?;
        let compared = case.functions.unwrap_or(translator.functions.len());
        for index in 0..compared {
            let (func, off) = bounds::measure(|| translator.translate(index));
            let mut ctx = Context::for_function(func?);
            let (report, on) = bounds::measure(|| {
                translator.prepare(index, &outrigger, &mut ctx)?;
                anyhow::Ok(outrigger.optimize_with_report(&mut ctx)?)
            });
            on.check_against(off)?;
            let report = report?;
            rules::ensure_no_fallback(&report)?;
            rules::count(&mut self.rules, &report);
        }
        Ok(compared as u64)
    }
}

fn start() -> Result<(Child, BufReader<ChildStdout>)> {
    let program = std::env::var_os(VARIABLE).with_context(|| format!("{VARIABLE} is not set: use `cargo xtask`"))?;
    let mut command = Command::new(&program);
    command.env("RAYON_NUM_THREADS", "1").env("RUST_BACKTRACE", "0").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
    Ok((child, replies))
}

impl Drop for WasmOracle {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.host.iter_mut().for_each(|(child, _)| _ = child.wait());
    }
}
