//! `outrigger patch`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use outrigger_patch::{Patched, patch_project, unpatch_project};
use signal_hook::consts::TERM_SIGNALS;

#[derive(clap::Args)]
pub(crate) struct Patch {
    /// The project's folder or manifest. Its whole workspace is patched
    #[arg(value_name = "CARGO_PROJECT", default_value = ".")]
    project: PathBuf,

    /// Remove the patched crates and their lines in the manifest
    #[arg(long)]
    undo: bool,
}

impl Patch {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        // A signal must not end the command between two of its writes.
        let interrupted = Arc::new(AtomicBool::new(false));
        TERM_SIGNALS
            .iter()
            .try_for_each(|&signal| signal_hook::flag::register(signal, interrupted.clone()).map(drop))?;
        let Patched { manifest, crates } =
            if self.undo { unpatch_project } else { patch_project }(&self.project, &interrupted)?;
        let (mut out, verb) = (io::stdout(), if self.undo { "Restored" } else { "Patched" });
        if crates.is_empty() {
            writeln!(out, "{} is not patched", manifest.display())?;
        }
        for (name, version) in crates {
            writeln!(out, "{verb} {name} {version} in {}", manifest.display())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
