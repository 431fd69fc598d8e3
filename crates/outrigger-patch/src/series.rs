//! The series of Wasmtime and Cranelift that the patches fit, and their releases.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Debug, PartialEq, Eq)]
pub struct Series {
    /// Wasmtime's major version.
    pub wasmtime: u32,
    /// Cranelift's minor version. A release of both has the same patch number.
    pub cranelift: u32,
    /// The minor version of Rust that upstream asks for.
    pub rust: u32,
    /// The number in the versions of `wasmparser` and its kin.
    pub wasm_tools: u32,
    /// The newest patch release that is tested.
    tested: u32,
    /// The newest that was published, as far as this build knows.
    latest: u32,
}

/// What upstream supports: its long-term series, which is the default, and its newest two.
pub static SERIES: [Series; outrigger_build::WASMTIME.len()] = [
    Series { wasmtime: 48, cranelift: 135, rust: 95, wasm_tools: 254, tested: 11, latest: 12 },
    Series { wasmtime: 51, cranelift: 138, rust: 97, wasm_tools: 263, tested: 2, latest: 2 },
    Series { wasmtime: 52, cranelift: 139, rust: 98, wasm_tools: 264, tested: 1, latest: 1 },
];

impl Series {
    pub(crate) fn of_wasmtime(version: &str) -> Option<&'static Self> {
        SERIES.iter().find(|series| version.starts_with(&format!("{}.0.", series.wasmtime)))
    }

    pub(crate) fn of_cranelift(version: &str) -> Option<&'static Self> {
        SERIES.iter().find(|series| version.starts_with(&format!("0.{}.", series.cranelift)))
    }

    pub const fn tested(&'static self) -> Release {
        Release { series: self, patch: self.tested }
    }

    pub const fn latest(&'static self) -> Release {
        Release { series: self, patch: self.latest }
    }
}

/// As in "48, 51 or 52".
pub(crate) fn list(name: impl Fn(&Series) -> String) -> String {
    let names: Vec<String> = SERIES.iter().map(name).collect();
    let (last, others) = names.split_last().expect("there is a series");
    format!("{} or {last}", others.join(", "))
}

/// A release of Wasmtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub series: &'static Series,
    pub patch: u32,
}

impl Release {
    pub const DEFAULT: Self = SERIES[0].tested();

    /// The patch releases that may have stored `settings` in an artifact, if it names this release or its series. Those
    /// that added the setting `enable_licm` also added a field to each module's description.
    pub fn with_the_same_format(self, settings: &[u8]) -> RangeInclusive<u32> {
        const SETTING: &[u8] = b"\x0benable_licm";
        let has_setting = settings.windows(SETTING.len()).any(|bytes| bytes == SETTING);
        match (self.series.wasmtime, has_setting) {
            (48, false) => 0..=10,
            (48, true) => 11..=u32::MAX,
            (51, false) => 0..=0,
            (51, true) => 1..=u32::MAX,
            _ => self.patch..=self.patch,
        }
    }

    /// Whether the checker that is linked into this program reads the release's artifacts.
    pub fn has_the_linked_format(self) -> bool {
        self.series == Self::DEFAULT.series && self.patch >= Self::DEFAULT.patch
    }

    /// Whether an instance's context has padding after an odd number of exception tags.
    pub fn aligns_after_tags(self) -> bool {
        (self.series.wasmtime, self.patch) >= (48, 7)
    }

    pub(crate) fn cranelift(self) -> String {
        format!("0.{}.{}", self.series.cranelift, self.patch)
    }

    /// The x64 assembler that it is built with. The default release is tested with a later one than its own.
    pub(crate) fn assembler(self) -> String {
        if self == Self::DEFAULT { self.series.latest() } else { self }.cranelift()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.0.{}", self.series.wasmtime, self.patch)
    }
}

/// A series alone, such as `51`, means its newest tested release.
impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('v');
        if let Some(series) = SERIES.iter().find(|series| series.wasmtime.to_string() == text) {
            return Ok(series.tested());
        }
        match (Series::of_wasmtime(text), text.splitn(3, '.').nth(2).map(str::parse)) {
            (Some(series), Some(Ok(patch))) => Ok(Self { series, patch }),
            _ => {
                let supported = list(|series| format!("{}.0.N", series.wasmtime));
                Err(format!("Outrigger fits Wasmtime {supported}, such as {}", Self::DEFAULT))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_are_those_that_the_tasks_test() {
        let expected =
            outrigger_build::WASMTIME.map(|wasmtime| (wasmtime, wasmtime + outrigger_build::CRANELIFT_AHEAD_BY));
        assert_eq!(SERIES.each_ref().map(|series| (series.wasmtime, series.cranelift)), expected);
    }

    #[test]
    fn a_release_is_named_in_full_or_by_its_series() {
        for (text, release, cranelift) in [("v48.0.3", "48.0.3", "0.135.3"), ("52", "52.0.1", "0.139.1")] {
            let parsed: Release = text.parse().unwrap();
            assert_eq!((parsed.to_string().as_str(), parsed.cranelift().as_str()), (release, cranelift));
        }
        for text in ["49.0.0", "48.1.0", "48.0.x", "48.0.1.2", ""] {
            assert!(text.parse::<Release>().unwrap_err().contains("48.0.N, 51.0.N or 52.0.N"), "{text}");
        }
    }
}
