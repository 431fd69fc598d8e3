//! Our lines in a user's `Cargo.toml`. Everything else in the file stays as it was written.

use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, value};

use crate::Error;

/// Holds the patched crates, beside the manifest.
pub(crate) const FOLDER: &str = "outrigger-patches";

pub(crate) struct Manifest {
    pub path: PathBuf,
    written: String,
    document: DocumentMut,
}

impl Manifest {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(path, fs::read_to_string(path).map_err(Error::io("read", path))?)
    }

    fn parse(path: &Path, written: String) -> Result<Self, Error> {
        let invalid = |error| Error::Project { path: path.into(), problem: format!("is not valid: {error}") };
        Ok(Self { path: path.into(), document: written.parse().map_err(invalid)?, written })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().expect("a file is in a folder")
    }

    pub(crate) fn version(&self) -> Option<String> {
        Some(self.document.get("package")?.get("version")?.as_str()?.into())
    }

    fn patch(&self, name: &str) -> Option<&Item> {
        self.document.get("patch")?.get("crates-io")?.get(name)
    }

    pub(crate) fn has_patch(&self, name: &str) -> bool {
        self.patch(name).and_then(|patch| patch.get("path")?.as_str()) == Some(&format!("{FOLDER}/{name}"))
    }

    pub(crate) fn add_patch(&mut self, name: &str) -> Result<(), Error> {
        let refuse = |problem| Error::Project { path: self.path.clone(), problem };
        match self.patch(name) {
            Some(_) if self.has_patch(name) => return Ok(()),
            Some(_) => return Err(refuse(format!("patches {name} already, and a crate can have only one patch"))),
            None => {}
        }
        let patches = section(self.document.as_table_mut(), "patch").and_then(|patch| section(patch, "crates-io"));
        let patches = patches.ok_or_else(|| refuse("has a `patch` that is not a table".into()))?;
        patches.insert(name, value(InlineTable::from_iter([("path", format!("{FOLDER}/{name}"))])));
        Ok(())
    }

    /// Whether it was there. A header goes with its last entry, unless the user has written a comment above it.
    pub(crate) fn remove_patch(&mut self, name: &str) -> bool {
        let was_there = self.has_patch(name);
        if was_there {
            let patches = &mut self.document["patch"]["crates-io"];
            patches.as_table_like_mut().map(|patches| patches.remove(name));
            if let Some(table) = patches.as_table_mut() {
                let above = table.decor().prefix().and_then(|prefix| prefix.as_str());
                table.set_implicit(!above.is_some_and(|text| text.contains('#')));
            }
        }
        was_there
    }

    /// The parser drops a byte-order mark, and carriage returns.
    fn text(&self) -> String {
        let mark = if self.written.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        let ending = if self.written.contains("\r\n") { "\r\n" } else { "\n" };
        mark.to_owned() + &self.document.to_string().replace("\r\n", "\n").replace('\n', ending)
    }

    pub(crate) fn save(&self) -> Result<(), Error> {
        if self.text() == Self::parse(&self.path, self.written.clone())?.text() {
            return Ok(());
        }
        crate::write_whole(&self.path, self.text().as_bytes()).map_err(Error::io("write", &self.path))
    }
}

/// A new table gets a header only once it has entries of its own.
fn section<'a>(parent: &'a mut dyn TableLike, name: &str) -> Option<&'a mut dyn TableLike> {
    let mut empty = Table::new();
    empty.set_implicit(true);
    parent.entry(name).or_insert(empty.into()).as_table_like_mut()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Manifest {
        Manifest::parse(Path::new("Cargo.toml"), text.into()).unwrap()
    }

    #[test]
    fn a_patch_is_added_once_and_removed_without_trace() {
        let plain = "# Mine\n[package]\nname   =  'x'\t# odd spacing\n\n[dependencies]\n";
        let others = format!("[patch.crates-io]\nlog = {{ path = \"../log\" }} # why\n\n{plain}");
        let registry = format!("{plain}\n[patch.other]\nlog.path = 'log'\n");
        for text in [plain, &others, &registry, &others.replace('\n', "\r\n"), &format!("\u{feff}{plain}")] {
            let mut manifest = parse(text);
            manifest.add_patch("a").unwrap();
            let once = manifest.text();
            let line = "a = { path = \"outrigger-patches/a\" }";
            assert!(once.contains(line) && text.lines().all(|line| once.contains(line)), "{once}");
            let mut manifest = parse(&once);
            manifest.add_patch("a").unwrap();
            assert_eq!(manifest.text(), once);
            assert!(manifest.remove_patch("a") && !manifest.remove_patch("log"));
            assert_eq!(manifest.text(), text);
        }
    }

    #[test]
    fn the_users_own_patch_is_never_replaced() {
        let error = parse("[patch.crates-io]\na = { path = 'mine' }").add_patch("a").unwrap_err();
        assert_eq!(error.to_string(), "Cargo.toml patches a already, and a crate can have only one patch");
    }
}
