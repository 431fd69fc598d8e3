//! Writes a file whole or not at all.

use std::io::{self, Write};
use std::path::Path;

/// A file is replaced in one step, so a failure leaves the old one. A device or a link is written in place.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return std::fs::write(path, bytes);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut staged = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    staged.write_all(bytes)?;
    path.metadata().map_or(Ok(()), |old| staged.as_file().set_permissions(old.permissions()))?;
    staged.persist(path)?;
    Ok(())
}
