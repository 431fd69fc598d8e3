//! The options that say which Wasmtime host to compile for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use outrigger_exec::{Machine, read_input};
use outrigger_patch::Release;
use outrigger_wasm::Binary;

use super::Settings;
use super::host::{Host, Tags};
use crate::build_options::BuildOptions;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "For WebAssembly")]
pub(crate) struct HostOptions {
    /// Anything that the host has compiled, even an empty module. Its release, target, CPU features and settings are copied
    #[arg(long, value_name = "HOST.cwasm", conflicts_with_all = ["target", "wasmtime_arg"])]
    pub like: Option<PathBuf>,

    /// The host's release of Wasmtime. 48, 51 or 52 alone is the newest of those that is tested [default: that of --like,
    /// or else 48]
    #[arg(long, value_name = "X.0.N")]
    release: Option<Release>,

    /// An option of `wasmtime compile`, as in `--wasmtime-arg=-Wepoch-interruption`
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    wasmtime_arg: Vec<OsString>,

    #[command(flatten)]
    pub build: BuildOptions,
}

impl HostOptions {
    pub(crate) fn is_given(&self) -> bool {
        self.like.is_some() || self.release.is_some() || !self.wasmtime_arg.is_empty()
    }

    pub(crate) fn refuse_for_clif(&self, name: &str) -> Result<()> {
        ensure!(!self.is_given(), "--like, --release and --wasmtime-arg are for WebAssembly, and {name} is CLIF");
        Ok(())
    }

    /// What to compile `binary` with, which was read from `file`.
    pub(crate) fn choose(&self, file: &Path, binary: &Binary, target: Option<&Machine>) -> Result<(Release, Settings)> {
        let Some(like) = &self.like else {
            let mut arguments = self.wasmtime_arg.clone();
            if let Some(machine) = target {
                arguments.push(format!("--target={}", machine.triple()).into());
            }
            return Ok((self.release.unwrap_or(Release::DEFAULT), Settings::Arguments(arguments)));
        };
        ensure!(file != "-" || like != file, "the module and --like cannot both be standard input");
        let host = Host::of_artifact(&like.display().to_string(), &read_input(like)?)?;
        let tags = if binary.defines_odd_number_of_tags() { Tags::MayBeOdd } else { Tags::Even };
        Ok((host.release(self.release, tags)?, Settings::Like(host)))
    }

    pub(crate) fn cannot_compile(&self, binary: &Binary) -> String {
        match &self.like {
            Some(like) => format!("cannot compile {} like {}", binary.name, like.display()),
            None => format!("cannot compile {}", binary.name),
        }
    }
}
