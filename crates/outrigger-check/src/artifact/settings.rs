//! The settings that an artifact was compiled with. A runtime loads it only if its own agree.

use serde::Deserialize;
use wasmtime_environ::{FlagValue, Tunables};

use super::{Error, damaged};
use crate::machine::Target;

pub(crate) struct Settings {
    pub target: Target,
    pub tunables: Tunables,
    pub guards_memories: bool,
    pub guards_tables: bool,
    /// The CPU features that are promised, as in `has_avx2`.
    pub features: Vec<String>,
}

/// As Wasmtime stores it, after a zero and its version.
#[derive(Deserialize)]
struct Stored<'a> {
    target: &'a str,
    #[serde(borrow)]
    shared_flags: Vec<(&'a str, FlagValue<'a>)>,
    #[serde(borrow)]
    isa_flags: Vec<(&'a str, FlagValue<'a>)>,
    tunables: Tunables,
    _proposals: u64,
}

impl Settings {
    /// Also gives the target's triple.
    pub(super) fn read(section: &[u8]) -> Result<(Self, String), Error> {
        let [0, version_length, rest @ ..] = section else { return Err(Error("is no Wasmtime artifact".into())) };
        let stored = rest.get(usize::from(*version_length)..).map(postcard::take_from_bytes::<Stored>);
        let Some(Ok((Stored { target: triple, shared_flags, isa_flags, tunables, .. }, []))) = stored else {
            return Err(damaged("settings"));
        };
        let target = match triple.split('-').next() {
            Some("x86_64" | "x86_64h") => Target::X64,
            Some("aarch64" | "arm64") => Target::Aarch64,
            _ => return Err(Error(format!("is for {triple:?}, and only x86_64 and aarch64 can be checked"))),
        };
        if tunables.winch_callable {
            return Err(Error("was compiled by Winch, and only Cranelift's conventions can be checked".into()));
        }
        let is_on =
            |name: &str| shared_flags.iter().any(|flag| flag.0 == name && matches!(flag.1, FlagValue::Bool(true)));
        let promised = isa_flags.iter().filter(|flag| matches!(flag.1, FlagValue::Bool(true)));
        // A guard makes an access fault, so without signals Wasmtime has none.
        let settings = Self {
            target,
            guards_memories: tunables.signals_based_traps && is_on("enable_heap_access_spectre_mitigation"),
            guards_tables: tunables.signals_based_traps && is_on("enable_table_access_spectre_mitigation"),
            features: promised.map(|flag| flag.0.to_owned()).collect(),
            tunables,
        };
        Ok((settings, triple.escape_debug().to_string()))
    }

    pub(crate) fn catches_faults(&self) -> bool {
        self.tunables.signals_based_traps
    }
}
