//! Compiles a module or a component to an artifact that an unmodified Wasmtime loads.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use outrigger_exec::read_input;
use outrigger_patch::Release;
use outrigger_wasm::Binary;

use super::compiler::{Compiled, Compiler, Settings};
use super::host::Host;
use crate::build_options::BuildOptions;
use crate::output::Output;
use crate::{Codegen, terminal};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "For WebAssembly")]
pub(super) struct Options {
    /// Anything that the host has compiled, even an empty module. Its release, target, CPU features and settings are copied
    #[arg(long, value_name = "HOST.cwasm", conflicts_with_all = ["target", "wasmtime_arg"])]
    like: Option<PathBuf>,

    /// The host's release of Wasmtime. 48, 51 or 52 alone is the newest of those that is tested [default: that of --like,
    /// or else 48]
    #[arg(long, value_name = "X.0.N")]
    release: Option<Release>,

    /// An option of `wasmtime compile`, as in `--wasmtime-arg=-Wepoch-interruption`
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    wasmtime_arg: Vec<OsString>,

    #[command(flatten)]
    build: BuildOptions,
}

impl Options {
    pub(super) fn is_given(&self) -> bool {
        self.like.is_some() || self.release.is_some() || !self.wasmtime_arg.is_empty()
    }

    pub(super) fn compile(&self, file: &Path, binary: &Binary, codegen: &Codegen, path: &Path) -> Result<()> {
        let output = Output::new(path, [file].into_iter().chain(self.like.as_deref()))?;
        ensure!(
            file != "-" || self.like.as_deref() != Some(file),
            "the module and --like cannot both be standard input"
        );
        let read_host = |path: &Path| Host::of_artifact(&path.display().to_string(), &read_input(path)?);
        let host = self.like.as_deref().map(read_host).transpose()?;
        let mut arguments = self.wasmtime_arg.clone();
        if let Some(machine) = &codegen.target {
            arguments.push(format!("--target={}", machine.triple()).into());
        }
        let (release, settings) = match &host {
            Some(host) => (host.release(self.release, binary.defines_odd_number_of_tags())?, Settings::Like(host)),
            None => (self.release.unwrap_or(Release::DEFAULT), Settings::Arguments(&arguments)),
        };

        let compiler = Compiler::for_release(release, &self.build)?;
        let progress = terminal::spinner("Compiling");
        let compiled = compiler.compile(&binary.bytes, &codegen.passes, settings);
        drop(progress);
        let Compiled { artifact, target, warnings } = compiled.with_context(|| match &self.like {
            Some(like) => format!("cannot compile {} like {}", binary.name, like.display()),
            None => format!("cannot compile {}", binary.name),
        })?;
        warnings.iter().for_each(terminal::warn);
        output.write(&artifact)?;

        eprintln!("Wrote {} for Wasmtime {release} on {target}", path.display());
        let latest = release.series.latest();
        if release.patch < latest.patch {
            terminal::warn(format_args!("a host on {release} or earlier lacks the fixes of {latest}"));
        }
        Ok(())
    }
}
