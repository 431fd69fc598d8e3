//! Compiles a module or a component to an artifact that an unmodified Wasmtime loads.

use std::path::Path;

use anyhow::{Context, Result};
use outrigger_wasm::Binary;

use crate::compiler::{Compiled, Compiler, HostOptions};
use crate::output::Output;
use crate::{Codegen, terminal};

pub(super) fn compile(file: &Path, binary: &Binary, codegen: &Codegen, host: &HostOptions, path: &Path) -> Result<()> {
    let output = Output::new(path, [file].into_iter().chain(host.like.as_deref()))?;
    let (release, settings) = host.choose(file, binary, codegen.target.as_ref())?;
    let compiler = Compiler::for_release(release, &host.build)?;
    let progress = terminal::spinner("Compiling");
    let compiled = compiler.compile(&binary.bytes, &codegen.passes, &settings);
    drop(progress);
    let Compiled { artifact, target, warnings, .. } = compiled.with_context(|| host.cannot_compile(binary))?;
    warnings.iter().for_each(terminal::warn);
    output.write(&artifact)?;

    eprintln!("Wrote {} for Wasmtime {release} on {target}", path.display());
    let latest = release.series.latest();
    if release.patch < latest.patch {
        terminal::warn(format_args!("a host on {release} or earlier lacks the fixes of {latest}"));
    }
    Ok(())
}
