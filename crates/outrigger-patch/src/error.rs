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
