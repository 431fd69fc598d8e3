//! Finds real code for the generators to mutate.

use std::path::{Path, PathBuf};
use std::{env, fs};

pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files with `extension` in `folders`, and in those that `OUTRIGGER_CORPORA` lists.
pub(crate) fn files(folders: impl IntoIterator<Item = PathBuf>, extension: &str) -> Vec<PathBuf> {
    let listed: Vec<PathBuf> = env::var_os("OUTRIGGER_CORPORA").iter().flat_map(env::split_paths).collect();
    let paths = folders.into_iter().chain(listed).flat_map(|folder| entries(&folder));
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}
