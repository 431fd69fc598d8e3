//! What an artifact says of the Wasmtime that made it.

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection};
use outrigger_patch::Release;

/// It has a zero, the version with its length before it, and then the settings.
const SECTION: &str = ".wasmtime.engine";

pub(crate) struct Host {
    /// For messages.
    name: String,
    /// Wasmtime's version or its series, unless the host has chosen a text of its own.
    pub version: String,
    /// Their format is the series' own, so only its compiler reads them.
    pub settings: Vec<u8>,
}

/// How many exception tags each module defines.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tags {
    Even,
    MayBeOdd,
}

impl Host {
    pub(crate) fn of_artifact(name: &str, bytes: &[u8]) -> Result<Self> {
        const ADVICE: &str = "give any module that the host has compiled and serialised, even an empty one";
        ensure!(bytes.starts_with(&object::elf::ELFMAG), "{name} is not a Wasmtime artifact: {ADVICE}");
        let damaged = || format!("{name} is cut short or damaged");
        let file = object::File::parse(bytes).with_context(damaged)?;
        let section = file.section_by_name(SECTION);
        let section = section.with_context(|| format!("{name} is native code, but no Wasmtime artifact: {ADVICE}"))?;
        let [0, length, rest @ ..] = section.data().with_context(damaged)? else {
            bail!("{name} has its settings in a format that Outrigger does not know");
        };
        let (version, settings) = rest.split_at_checked(usize::from(*length)).with_context(damaged)?;
        let version = String::from_utf8(version.to_vec()).with_context(damaged)?;
        Ok(Self { name: name.into(), version, settings: settings.to_vec() })
    }

    /// The release to compile with. `named` is the host's own, if the user knows it.
    ///
    /// 48 and 51 store only their series and load any artifact of it, though its format changed between their patch
    /// releases. A host would misread one of the wrong format, so the release is never guessed where that matters.
    pub(crate) fn release(&self, named: Option<Release>, tags: Tags) -> Result<Release> {
        let Self { name, version, .. } = self;
        let stated = match (version.parse::<Release>(), named) {
            (Ok(stated), _) => stated,
            (Err(_), Some(named)) if version.parse::<u32>().is_err() => named,
            (Err(fits), _) if version.starts_with(char::is_numeric) => {
                bail!("{name} is from Wasmtime {version}, and {fits}")
            }
            (Err(_), _) => bail!("{name} has the host's own version, {version:?}, so give --release"),
        };
        let (series, patches) = (stated.series, stated.with_the_same_format(&self.settings));
        let [first, last] = [*patches.start(), *patches.end()].map(|patch| Release { series, patch });
        let span = match last.patch {
            u32::MAX => format!("{first} or later"),
            _ if first == last => first.to_string(),
            _ => format!("{first} to {last}"),
        };
        if let Some(named) = named {
            let fits = named.series == series && patches.contains(&named.patch);
            ensure!(fits, "{name} is from Wasmtime {span}, which cannot use an artifact of {named}");
            return Ok(named);
        }
        ensure!(
            tags == Tags::Even || first.aligns_after_tags() == last.aligns_after_tags(),
            "{name} is from Wasmtime {span}, and those lay out exception tags in two ways. \
            Name the host's release with --release"
        );
        Ok(Release { series, patch: series.tested().patch.clamp(first.patch, last.patch) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(version: &str, settings: &[u8], named: &str, tags: Tags) -> String {
        let host = Host { name: "host".into(), version: version.into(), settings: settings.into() };
        host.release(named.parse().ok(), tags).map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    #[test]
    fn the_release_has_the_hosts_format() {
        let (early, late) = (&b"\x09opt_level"[..], &b"\x09opt_level\x01\x0benable_licm"[..]);
        let cases = [
            ("48", early, "", Tags::Even, "48.0.10"),
            ("48", early, "48.0.3", Tags::MayBeOdd, "48.0.3"),
            ("48", late, "", Tags::MayBeOdd, "48.0.11"),
            ("51", early, "", Tags::MayBeOdd, "51.0.0"),
            ("51", late, "", Tags::Even, "51.0.2"),
            ("52.0.0", late, "", Tags::Even, "52.0.0"),
            ("1.2.3", late, "52.0.1", Tags::Even, "52.0.1"),
            ("48", early, "", Tags::MayBeOdd, "Name the host's release with --release"),
            ("48", early, "48", Tags::Even, "48.0.0 to 48.0.10, which cannot use an artifact of 48.0.11"),
            ("48", late, "48.0.0", Tags::Even, "48.0.11 or later, which cannot use an artifact of 48.0.0"),
            ("nightly", late, "51.0.0", Tags::Even, "51.0.1 or later, which cannot use an artifact of 51.0.0"),
            ("52.0.0", late, "52", Tags::Even, "52.0.0, which cannot use an artifact of 52.0.1"),
        ];
        for (version, settings, named, tags, expected) in cases {
            let found = release(version, settings, named, tags);
            assert!(found.ends_with(expected), "{version} as {named}: {found}");
        }
    }
}
