//! Our lines in a user's `Cargo.toml`. They are spliced into its text, so every other byte stays as it was written.

use std::fs;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use toml_edit::{Document, Item, Key};

use crate::Error;

/// Holds the patched crates, beside the manifest.
pub(crate) const FOLDER: &str = "outrigger-patches";

pub(crate) struct Manifest {
    pub path: PathBuf,
    document: Document<String>,
}

/// Cargo takes the registry's name or its URL, and of two tables for it reads only one.
fn is_crates_io(name: &str) -> bool {
    name == "crates-io" || name.trim_end_matches('/').trim_end_matches(".git").ends_with("/rust-lang/crates.io-index")
}

impl Manifest {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(path, fs::read_to_string(path).map_err(Error::io("read", path))?)
    }

    fn parse(path: &Path, text: String) -> Result<Self, Error> {
        let invalid = |error| Error::Project { path: path.into(), problem: format!("is not valid: {error}") };
        Ok(Self { path: path.into(), document: Document::parse(text).map_err(invalid)? })
    }

    pub(crate) fn text(&self) -> &str {
        self.document.raw()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().expect("a file is in a folder")
    }

    pub(crate) fn version(&self) -> Option<String> {
        Some(self.document.get("package")?.get("version")?.as_str()?.into())
    }

    pub(crate) fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Project { path: self.path.clone(), problem: problem.into() }
    }

    fn tables(&self) -> impl Iterator<Item = (&str, &Item)> {
        let registries = self.document.get("patch").and_then(Item::as_table_like);
        registries.into_iter().flat_map(|table| table.iter()).filter(|(name, _)| is_crates_io(name))
    }

    fn patch(&self, name: &str) -> Option<(&Key, &Item)> {
        self.tables().find_map(|(_, table)| table.as_table_like()?.get_key_value(name))
    }

    pub(crate) fn has_patch(&self, name: &str) -> bool {
        let Some(path) = self.patch(name).and_then(|(_, patch)| patch.get("path")?.as_str()) else { return false };
        let [given, ours] = [path, &format!("{FOLDER}/{name}")].map(|path| self.folder().join(path));
        let parts = |path: &Path| PathBuf::from_iter(path.components().filter(|part| *part != Component::CurDir));
        parts(&given) == parts(&ours)
            || given.canonicalize().is_ok_and(|given| ours.canonicalize().is_ok_and(|ours| ours == given))
    }

    /// Says what to change, where cargo's own message would come only after our edit.
    pub(crate) fn check_patchable(&self) -> Result<(), Error> {
        let listed = |key| {
            let list = self.document.get("workspace").and_then(|workspace| workspace.get(key)?.as_array());
            list.into_iter()
                .flatten()
                .filter_map(|path| Some(path.as_str()?.trim_start_matches("./").trim_end_matches('/')))
        };
        if self.document.contains_key("replace") {
            Err(self.refuse("has a `[replace]` table, beside which cargo allows no `[patch]`; move its entries to `[patch.crates-io]`"))
        } else if listed("members").any(|pattern| pattern.starts_with('*'))
            && !listed("exclude").any(|path| path == FOLDER)
        {
            Err(self.refuse(format!("has a pattern in `members` that would take in our folder; add `exclude = [\"{FOLDER}\"]` to `[workspace]`")))
        } else {
            Ok(())
        }
    }

    pub(crate) fn add_patch(&mut self, name: &str) -> Result<(), Error> {
        match self.patch(name) {
            Some(_) if self.has_patch(name) => return Ok(()),
            Some(_) => return Err(self.refuse(format!("patches {name} already, and a crate can have only one patch"))),
            None => {}
        }
        let (mut text, table, path) =
            (self.text().to_owned(), self.tables().last(), format!("path = \"{FOLDER}/{name}\""));
        match table.and_then(|(_, table)| table.as_inline_table()) {
            Some(inline) => {
                let comma = if inline.is_empty() { "" } else { "," };
                text.insert_str(
                    inline.span().expect("it was parsed").start + 1,
                    &format!("{name} = {{ {path} }}{comma}"),
                );
            }
            None => {
                let ending = if 2 * text.matches("\r\n").count() > text.matches('\n').count() { "\r\n" } else { "\n" };
                let lines = format!(
                    "{ending}[patch.{}.{name}]{ending}{path}",
                    Key::new(table.map_or("crates-io", |table| table.0))
                );
                text += &if text.ends_with('\n') { lines + ending } else { ending.to_owned() + &lines };
            }
        }
        *self = Self::parse(&self.path, text)
            .map_err(|_| self.refuse("has a `patch` that cannot be added to; write it as a table"))?;
        Ok(())
    }

    /// Whether it was there. Comments stay, and so does a header that other entries could share.
    pub(crate) fn remove_patch(&mut self, name: &str) -> Result<bool, Error> {
        let Some((key, entry)) = self.patch(name).filter(|_| self.has_patch(name)) else { return Ok(false) };
        let (path_key, path) = entry.as_table_like().and_then(|table| table.get_key_value("path")).expect("it is ours");
        let [key, path_key, path] = [key.span(), path_key.span(), path.span()].map(|span| span.expect("it was parsed"));
        let mut text = self.text().to_owned();
        match entry.as_table().filter(|table| !table.is_dotted()) {
            Some(_) => {
                cut(&mut text, path_key.start..path.end);
                let start = text[..key.start].rfind('[').expect("a header has brackets");
                let end = key.end + text[key.end..].find(']').expect("a header has brackets") + 1;
                // With the empty line that we put above it.
                if let Some(above) = cut(&mut text, start..end) {
                    cut(&mut text, above..above);
                }
            }
            None => {
                let end = entry.span().map_or(path.end, |span| span.end.max(path.end));
                let line = text[..key.start].rfind('\n').map_or(0, |position| position + 1);
                let is_inline = text[line..key.start].contains('{');
                let comma =
                    text[end..].trim_start_matches(' ').strip_prefix(',').map_or(end, |rest| text.len() - rest.len());
                let before =
                    text[..key.start].trim_end().strip_suffix(',').filter(|_| comma == end).map_or(key.start, str::len);
                cut(&mut text, if is_inline { before..comma } else { line..end });
            }
        }
        let unusual =
            || self.refuse(format!("names our patch of {name} in an unusual way; remove that entry, and undo again"));
        *self = Self::parse(&self.path, text).ok().filter(|rest| rest.patch(name).is_none()).ok_or_else(unusual)?;
        Ok(true)
    }
}

/// Removes `range`, and its line if nothing else is on that. It then gives a position on the line above, if that is empty.
fn cut(text: &mut String, range: Range<usize>) -> Option<usize> {
    text.replace_range(range.clone(), "");
    let start = text[..range.start].rfind('\n').map_or(0, |position| position + 1);
    let end = text[range.start..].find('\n').map(|position| range.start + position + 1);
    if !text[start..end.unwrap_or(text.len())].trim().is_empty() {
        return None;
    }
    let above = text[..start].strip_suffix('\n').map_or(start, |rest| rest.strip_suffix('\r').unwrap_or(rest).len());
    text.replace_range(end.map_or(above..text.len(), |end| start..end), "");
    text[..above].ends_with('\n').then_some(above)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "# Mine\n[package]\nname   =  'x'\t# odd spacing\n\n[dependencies]\n";

    fn parse(text: &str) -> Manifest {
        Manifest::parse(Path::new("Cargo.toml"), text.into()).unwrap()
    }

    #[test]
    fn a_patch_is_added_once_and_removed_without_trace() {
        let tails = [
            "",
            "log = '0.4'",
            "\n\n# The end\n",
            "[patch.crates-io]\n",
            "# Above\n[patch.crates-io] # On\n# Under\nlog = { path = \"../log\" } # why\n",
            "[patch.other]\nlog.path = 'log'\n",
            "[patch.'https://github.com/rust-lang/crates.io-index']\nlog.path = 'log'\n",
            "[patch]\ncrates-io = { log = { path = 'log' } }\n",
            "[patch]\ncrates-io = {}\n",
            "[patch]\ncrates-io.log.path = 'log'\n",
        ];
        for clean in tails.map(|tail| format!("{PLAIN}{tail}")) {
            for text in
                [clean.replace('\n', "\r\n"), clean.replacen('\n', "\r\n", 1), format!("\u{feff}{clean}"), clean]
            {
                let mut manifest = parse(&text);
                for name in ["a", "b"] {
                    manifest.add_patch(name).unwrap();
                }
                let once = manifest.text().to_owned();
                assert!(manifest.has_patch("a") && manifest.tables().count() == 1, "{once}");
                assert!(text.matches('\r').count() > 1 || once.matches('\r').count() <= 1, "{once:?}");
                manifest.add_patch("a").unwrap();
                assert_eq!(manifest.text(), once);
                assert_eq!(["a", "log", "b"].map(|name| manifest.remove_patch(name).unwrap()), [true, false, true]);
                assert_eq!(manifest.text(), text);
            }
        }
    }

    #[test]
    fn a_patch_is_removed_as_the_first_release_or_the_user_wrote_it() {
        let entries = [
            ("[patch.crates-io]\na = { path = \"outrigger-patches/a\" }\n", "[patch.crates-io]\n"),
            (
                "[patch.crates-io]\n# Fast\na.path = './outrigger-patches/a/' # Ours\n",
                "[patch.crates-io]\n# Fast\n # Ours\n",
            ),
            ("[patch.crates-io.a] # Fast\npath = 'outrigger-patches/a'\n", " # Fast\n"),
        ];
        for (entry, rest) in entries {
            let mut manifest = parse(&format!("{PLAIN}{entry}"));
            assert!(manifest.remove_patch("a").unwrap());
            assert_eq!(manifest.text(), format!("{PLAIN}{rest}"));
        }
    }

    #[test]
    fn the_users_own_patch_is_never_replaced() {
        let error = parse("[patch.crates-io]\na = { path = 'mine' }").add_patch("a").unwrap_err();
        assert_eq!(error.to_string(), "Cargo.toml patches a already, and a crate can have only one patch");
    }
}
