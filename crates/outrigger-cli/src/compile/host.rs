//! What an artifact says of the Wasmtime that made it.

use std::ops::RangeInclusive;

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
    pub(crate) fn release(&self, named: Option<Release>, has_odd_tags: bool) -> Result<Release> {
        let Self { name, version, .. } = self;
        let stated = match (version.parse::<Release>(), named) {
            (Ok(stated), _) => stated,
            (Err(_), Some(named)) if version.parse::<u32>().is_err() => named,
            (Err(fits), _) if version.starts_with(char::is_numeric) => {
                bail!("{name} is from Wasmtime {version}, and {fits}")
            }
            (Err(_), _) => bail!("{name} has the host's own version, {version:?}, so give --release"),
        };
        let (series, patches) = (stated.series, self.possible_patches(stated));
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
        // 48.0.7 aligned the fields that follow the tags in an instance's context.
        ensure!(
            !(has_odd_tags && series.wasmtime == 48 && first.patch < 7),
            "{name} is from Wasmtime {span}, and those lay out this module's exception tags in two ways. \
            Name the host's release with --release"
        );
        Ok(Release { series, patch: series.tested().patch.clamp(first.patch, last.patch) })
    }

    /// The releases that added the setting `enable_licm` also added a field to each module's description.
    fn possible_patches(&self, stated: Release) -> RangeInclusive<u32> {
        const SETTING: &[u8] = b"\x0benable_licm";
        let has_setting = self.settings.windows(SETTING.len()).any(|bytes| bytes == SETTING);
        match (stated.series.wasmtime, has_setting) {
            (48, false) => 0..=10,
            (48, true) => 11..=u32::MAX,
            (51, false) => 0..=0,
            (51, true) => 1..=u32::MAX,
            _ => stated.patch..=stated.patch,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(version: &str, settings: &[u8], named: &str, has_odd_tags: bool) -> String {
        let host = Host { name: "host".into(), version: version.into(), settings: settings.into() };
        host.release(named.parse().ok(), has_odd_tags).map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    #[test]
    fn the_release_has_the_hosts_format() {
        let (early, late) = (&b"\x09opt_level"[..], &b"\x09opt_level\x01\x0benable_licm"[..]);
        let cases = [
            ("48", early, "", false, "48.0.10"),
            ("48", early, "48.0.3", true, "48.0.3"),
            ("48", late, "", true, "48.0.11"),
            ("51", early, "", true, "51.0.0"),
            ("51", late, "", false, "51.0.2"),
            ("52.0.0", late, "", false, "52.0.0"),
            ("1.2.3", late, "52.0.1", false, "52.0.1"),
            ("48", early, "", true, "Name the host's release with --release"),
            ("48", early, "48", false, "48.0.0 to 48.0.10, which cannot use an artifact of 48.0.11"),
            ("48", late, "48.0.0", false, "48.0.11 or later, which cannot use an artifact of 48.0.0"),
            ("nightly", late, "51.0.0", false, "51.0.1 or later, which cannot use an artifact of 51.0.0"),
            ("52.0.0", late, "52", false, "52.0.0, which cannot use an artifact of 52.0.1"),
        ];
        for (version, settings, named, has_odd_tags, expected) in cases {
            let found = release(version, settings, named, has_odd_tags);
            assert!(found.ends_with(expected), "{version} as {named}: {found}");
        }
    }
}
