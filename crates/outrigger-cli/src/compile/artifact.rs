//! Compiles a module or a component to an artifact that an unmodified Wasmtime loads.

use std::path::Path;

use anyhow::{Context, Result, bail};
use outrigger_check::{Report, Verdict};
use outrigger_wasm::Binary;

use crate::compiler::{Compiled, Compiler, HostOptions};
use crate::output::Output;
use crate::{Codegen, check, terminal};

pub(super) fn compile(file: &Path, binary: &Binary, codegen: &Codegen, host: &HostOptions, path: &Path) -> Result<()> {
    let output = Output::new(path, [file].into_iter().chain(host.like.as_deref()))?;
    let (release, settings) = host.choose(file, binary, codegen.target.as_ref())?;
    let compiler = Compiler::for_release(release, &host.build)?;
    let progress = terminal::spinner("Compiling");
    let compiled = compiler.compile(&binary.bytes, &codegen.passes, &settings);
    drop(progress);
    let Compiled { artifact, target, warnings, .. } = compiled.with_context(|| host.cannot_compile(binary))?;
    warnings.iter().for_each(terminal::warn);
    let report = check::report("the artifact", &artifact, release, &host.build)?;
    refuse_if_unsafe(&report).with_context(|| format!("{} is not written", path.display()))?;
    output.write(&artifact)?;

    eprintln!("Wrote {} for Wasmtime {release} on {target}", path.display());
    match report.count(Verdict::Undecided) {
        0 => eprintln!("Checked: every function keeps to its sandbox"),
        count => terminal::warn(format_args!(
            "the checker cannot decide whether {count} of {} functions keep to their sandbox; `outrigger check` lists them",
            report.functions
        )),
    }
    let latest = release.series.latest();
    if release.patch < latest.patch {
        terminal::warn(format_args!("a host on {release} or earlier lacks the fixes of {latest}"));
    }
    Ok(())
}

fn refuse_if_unsafe(report: &Report) -> Result<()> {
    let Some(first) = report.with(Verdict::Unsafe).next() else { return Ok(()) };
    bail!(
        "{} of {} functions may leave the sandbox. That is a fault of the compiler's or the checker's, so please report it. \
        The first is {first}",
        report.count(Verdict::Unsafe),
        report.functions
    )
}
