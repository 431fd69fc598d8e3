//! The options of every command that builds some of Wasmtime.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub(crate) struct BuildOptions {
    /// Where to build. Up to 2 GB stay there, to make the next run quicker [default: under `outrigger` in the user's
    /// cache folder]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,

    /// Build with an older Rust than the release of Wasmtime asks for
    #[arg(long)]
    pub ignore_rust_version: bool,
}

impl BuildOptions {
    /// `name` is that of the default folder.
    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        if let Some(folder) = &self.build_dir {
            return Ok(folder.clone());
        }
        let cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
        Ok(cache
            .context("there is no home folder to build in: name a folder with --build-dir")?
            .join("outrigger")
            .join(name))
    }
}
