//! `outrigger install-wasmtime`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use outrigger_patch::{Build, Flavour, Release, Step, install_c_api, install_wasmtime};

use crate::build_options::BuildOptions;

#[derive(clap::Args)]
pub(crate) struct InstallWasmtime {
    /// The command goes in DIR/bin
    #[arg(long, value_name = "DIR")]
    root: PathBuf,

    /// The release of Wasmtime, or its series: 48, 51 or 52. Its artifacts are for hosts of the same release [default: the
    /// newest of 48 that is tested]
    #[arg(long, value_name = "X.0.N", default_value_t = Release::DEFAULT, hide_default_value = true)]
    release: Release,

    /// Build the C library in place of the command, for hosts in Python, Go, .NET or C. It goes in DIR/lib and DIR/include
    #[arg(long)]
    c_api: bool,

    /// Build the same release without the flag, to compare against
    #[arg(long)]
    unmodified: bool,

    #[command(flatten)]
    build: BuildOptions,
}

impl InstallWasmtime {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let build_dir = self.build.folder("wasmtime")?;
        let flavour = if self.unmodified { Flavour::Unmodified } else { Flavour::Patched };
        let build =
            Build { folder: &build_dir, release: self.release, ignores_rust_version: self.build.ignore_rust_version };
        let show = |step| match step {
            Step::Wait => eprintln!("Waiting for another build in {}", build_dir.display()),
            Step::Fetch => eprintln!("[1/3] Fetching and patching Wasmtime's sources"),
            Step::Build => eprintln!(
                "[2/3] Building in {}; the first time takes about 25 minutes on two cores",
                build_dir.display()
            ),
            Step::Install => eprintln!("[3/3] Installing"),
        };
        let installed = if self.c_api {
            install_c_api(&self.root, build, flavour, show)?
        } else {
            vec![install_wasmtime(&self.root, build, flavour, show)?]
        };
        for file in installed {
            println!("Installed {}", file.display());
        }
        Ok(ExitCode::SUCCESS)
    }
}
