//! A file that a command writes.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use outrigger_patch::write_whole;

pub(crate) struct Output<'a>(&'a Path);

impl<'a> Output<'a> {
    /// Fails now, and not after the work, if `path` is one of the inputs or has no folder.
    pub(crate) fn new(path: &'a Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let is_same =
            |input: &Path| path != "-" && path.is_file() && same_file::is_same_file(path, input).unwrap_or(false);
        if let Some(input) = inputs.into_iter().find(|input| is_same(input.as_ref())) {
            bail!(
                "{} is the input {}, and would be lost; name another output",
                path.display(),
                input.as_ref().display()
            );
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "cannot write {}: there is no folder {}", path.display(), folder.display());
        ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
        Ok(Self(path))
    }

    pub(crate) fn is_standard_output(&self) -> bool {
        self.0 == "-"
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        match self.is_standard_output() {
            true => Ok(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())?),
            false => write_whole(self.0, bytes).with_context(|| format!("cannot write {}", self.0.display())),
        }
    }
}
