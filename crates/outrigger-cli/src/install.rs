//! `outrigger install-wasmtime`.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use outrigger_patch::{Build, Flavour, Release, Step, install_wasmtime};

#[derive(clap::Args)]
pub(crate) struct InstallWasmtime {
    /// The command goes in DIR/bin
    #[arg(long, value_name = "DIR")]
    root: PathBuf,

    /// The release of Wasmtime, or its series: 48, 51 or 52. An artifact loads in a host of the same series [default: the
    /// newest of 48 that is tested]
    #[arg(long, value_name = "X.0.N", default_value_t = Release::DEFAULT, hide_default_value = true)]
    release: Release,

    /// Where to build. About 2 GB stay there, to make the next build quicker [default: outrigger/wasmtime in the
    /// user's cache folder]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,

    /// Build the same release without the flag, to compare against
    #[arg(long)]
    unmodified: bool,

    /// Build with an older Rust than the release asks for
    #[arg(long)]
    ignore_rust_version: bool,
}

impl InstallWasmtime {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let cache =
            || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
        let build_dir = self.build_dir.or_else(|| Some(cache()?.join("outrigger/wasmtime")));
        let build_dir = build_dir.context("there is no home folder to build in: name a folder with --build-dir")?;
        let flavour = if self.unmodified { Flavour::Unmodified } else { Flavour::Patched };
        let build = Build { folder: &build_dir, release: self.release, ignores_rust_version: self.ignore_rust_version };
        let installed = install_wasmtime(&self.root, build, flavour, |step| match step {
            Step::Wait => eprintln!("Waiting for another build in {}", build_dir.display()),
            Step::Fetch => eprintln!("[1/3] Fetching and patching Wasmtime's sources"),
            Step::Build => eprintln!(
                "[2/3] Building in {}; the first time takes about 25 minutes on two cores",
                build_dir.display()
            ),
            Step::Install => eprintln!("[3/3] Checking and installing"),
        })?;
        println!("Installed {}", installed.display());
        Ok(ExitCode::SUCCESS)
    }
}
