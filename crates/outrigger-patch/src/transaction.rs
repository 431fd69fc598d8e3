//! Puts a project's files back unless a change to them is completed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Error;
use crate::tree::Tree;

/// Runs `change`, which may write `files` and `folder`. If it fails, or `interrupted` has been set, they are restored.
pub(crate) fn run<T>(
    files: [PathBuf; 2],
    folder: &Path,
    interrupted: &AtomicBool,
    change: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let read = |path: &Path| path.exists().then(|| fs::read(path).map_err(Error::io("read", path))).transpose();
    let (contents, tree) =
        ([read(&files[0])?, read(&files[1])?], folder.exists().then(|| Tree::read(folder)).transpose()?);
    let error = match change() {
        _ if interrupted.load(Ordering::Relaxed) => Error::Interrupted,
        Ok(result) => return Ok(result),
        Err(error) => error,
    };
    for (path, before) in files.iter().zip(contents) {
        match before {
            _ if read(path)? == before => {}
            Some(bytes) => crate::write_whole(path, &bytes).map_err(Error::io("restore", path))?,
            None => fs::remove_file(path).map_err(Error::io("remove", path))?,
        }
    }
    match tree {
        Some(tree) => tree.mirror(folder)?,
        None if folder.exists() => fs::remove_dir_all(folder).map_err(Error::io("remove", folder))?,
        None => {}
    }
    Err(error)
}
