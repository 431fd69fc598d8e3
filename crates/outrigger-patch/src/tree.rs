//! A crate's files in memory. Every edit is made here first, so one that does not fit writes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::DocumentMut;

use crate::{Error, visibility};

/// Replaces the only occurrence of `find` in `file`. In `replace`, `$0` stands for what was found.
pub(crate) struct Edit {
    pub file: &'static str,
    pub find: &'static str,
    pub replace: &'static str,
}

pub(crate) struct Tree {
    /// Name and version, for messages.
    package: String,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Tree {
    pub(crate) fn new(package: &str) -> Self {
        Self { package: package.into(), files: BTreeMap::new() }
    }

    /// Reads a crate that cargo has unpacked, whose folder is named after its package and version.
    pub(crate) fn read(root: &Path) -> Result<Self, Error> {
        let mut tree = Self::new(&root.file_name().unwrap_or_default().to_string_lossy());
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let listed = root.join(&folder);
            for entry in fs::read_dir(&listed).map_err(Error::io("list", &listed))? {
                let entry = entry.map_err(Error::io("list", &listed))?;
                let (path, relative) = (entry.path(), folder.join(entry.file_name()));
                if path.is_dir() {
                    folders.push(relative);
                } else {
                    tree.add(relative, fs::read(&path).map_err(Error::io("read", &path))?);
                }
            }
        }
        Ok(tree)
    }

    pub(crate) fn add(&mut self, file: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.files.insert(file.into(), contents.into());
    }

    /// The files under `folder` that have one of these extensions.
    pub(crate) fn folder(&self, folder: &str, extensions: &[&str]) -> Self {
        let mut part = Self::new(&self.package);
        for (file, contents) in &self.files {
            if let Ok(relative) = file.strip_prefix(folder)
                && file.extension().is_some_and(|own| extensions.iter().any(|wanted| own == *wanted))
            {
                part.add(relative, contents.clone());
            }
        }
        part
    }

    pub(crate) fn edit(&mut self, edit: &Edit) -> Result<(), Error> {
        let text = self.text(edit.file)?;
        match text.matches(edit.find).count() {
            1 => self.add(edit.file, text.replace(edit.find, &edit.replace.replace("$0", edit.find))),
            count => return Err(self.misfit(edit.file, format!("has `{}` {count} times, not once", edit.find.trim()))),
        }
        Ok(())
    }

    pub(crate) fn make_public(&mut self, file: &str) -> Result<(), Error> {
        let opened = visibility::make_public(&self.text(file)?).map_err(self.invalid(file))?;
        self.add(file, opened);
        Ok(())
    }

    pub(crate) fn package(&self) -> &str {
        &self.package
    }

    /// For `map_err`.
    pub(crate) fn invalid(&self, file: &str) -> impl FnOnce(syn::Error) -> Error {
        move |error| self.misfit(file, format!("is not Rust at line {}: {error}", error.span().start().line))
    }

    pub(crate) fn edit_manifest(&mut self, edit: impl FnOnce(&mut DocumentMut)) -> Result<(), Error> {
        self.edit_toml("Cargo.toml", edit)
    }

    pub(crate) fn edit_toml(&mut self, file: &str, edit: impl FnOnce(&mut DocumentMut)) -> Result<(), Error> {
        let mut document =
            self.text(file)?.parse().map_err(|error| self.misfit(file, format!("is not TOML: {error}")))?;
        edit(&mut document);
        self.add(file, document.to_string());
        Ok(())
    }

    /// Leaves files that are already right untouched, so that cargo does not build them again.
    pub(crate) fn write(&self, root: &Path) -> Result<(), Error> {
        for (file, contents) in &self.files {
            let path = root.join(file);
            if fs::read(&path).is_ok_and(|present| present == *contents) {
                continue;
            }
            let folder = path.parent().unwrap_or(root);
            fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
            fs::write(&path, contents).map_err(Error::io("write", &path))?;
        }
        Ok(())
    }

    /// As `write`, and removes what an earlier version left in `root`.
    pub(crate) fn mirror(&self, root: &Path) -> Result<(), Error> {
        self.write(root)?;
        let present = Self::read(root)?;
        let mut stale = present.files.keys().filter(|file| !self.files.contains_key(*file)).map(|file| root.join(file));
        stale.try_for_each(|path| fs::remove_file(&path).map_err(Error::io("remove", &path)))
    }

    pub(crate) fn text(&self, file: &str) -> Result<String, Error> {
        let contents = self.files.get(Path::new(file)).ok_or_else(|| self.misfit(file, "is missing".into()))?;
        Ok(String::from_utf8_lossy(contents).into_owned())
    }

    fn misfit(&self, file: &str, problem: String) -> Error {
        Error::Misfit { package: self.package.clone(), file: file.into(), problem }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Tree {
        let mut tree = Tree::new("sample-1.2.3");
        tree.add("src/lib.rs", "one two two");
        tree
    }

    #[test]
    fn an_edit_keeps_what_it_found() {
        let mut tree = sample();
        tree.edit(&Edit { file: "src/lib.rs", find: "one", replace: "$0 more" }).unwrap();
        assert_eq!(tree.text("src/lib.rs").unwrap(), "one more two two");
    }

    #[test]
    fn an_edit_that_does_not_fit_names_the_file_and_the_version() {
        let problem = |file, find| sample().edit(&Edit { file, find, replace: "" }).unwrap_err().to_string();
        assert_eq!(
            problem("src/lib.rs", "two"),
            "Outrigger does not fit sample-1.2.3: src/lib.rs has `two` 2 times, not once"
        );
        assert!(problem("src/lib.rs", "three").contains("0 times"));
        assert!(problem("src/gone.rs", "one").ends_with("src/gone.rs is missing"));
    }

    #[test]
    fn mirroring_keeps_unchanged_files_and_drops_stale_ones() {
        let root = tempfile::tempdir().unwrap();
        let (kept, stale) = (root.path().join("src/lib.rs"), root.path().join("src/old.rs"));
        sample().write(root.path()).unwrap();
        fs::File::options().write(true).open(&kept).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::write(&stale, "").unwrap();
        sample().mirror(root.path()).unwrap();
        assert_eq!(kept.metadata().unwrap().modified().unwrap(), std::time::UNIX_EPOCH);
        assert!(!stale.exists());
    }
}
