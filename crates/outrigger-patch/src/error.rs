use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{what} failed{}{output}", if output.is_empty() { "" } else { ":\n" })]
    Command { what: &'static str, output: String },

    #[error("Outrigger does not fit {package}: {file} {problem}")]
    Misfit { package: String, file: String, problem: String },

    #[error(
        "{package} has changed code that Outrigger relies on, and has not been tested with it: {}. \
        Use an earlier release of it, or a later Outrigger",
        items.join(", ")
    )]
    Unreviewed { package: String, items: Vec<String> },

    #[error(
        "Wasmtime {release} asks for Rust 1.{needed}, and this is {found}. Update Rust, choose an earlier `--release`, \
        or try `--ignore-rust-version`"
    )]
    OldRust { release: String, needed: u32, found: String },

    #[error(
        "Wasmtime {release} has not published the sources of its C library. Choose 48 or 51 with `--release`, or give \
        the host artifacts from `outrigger compile`"
    )]
    NoCApi { release: String },

    #[error("interrupted; every file is as it was")]
    Interrupted,

    #[error("{} {problem}", path.display())]
    Project { path: PathBuf, problem: String },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}
