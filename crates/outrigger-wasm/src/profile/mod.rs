//! Records a profile: `instrument` adds counters to a module, and `merge` turns their values into its profile.
//!
//! The counters are in a memory of their own, which starts with a header: `MAGIC`, a hash of the module's code, a zero
//! and the length of it all. Each field has 8 bytes but for the last two, which have 4, as a component's list needs.

mod component;
mod flow;
mod instrument;
mod reporting;
mod section;

use std::hash::Hasher;

use anyhow::{Context, Result, ensure};
use wasm_encoder::{ComponentSectionId, SectionId};
use wasmtime_environ::wasmparser::Parser;

use self::instrument::Hook;
pub use self::reporting::{Totals, World, with_reports};
pub use self::section::encode;
use crate::Binary;
use crate::sections::Sections;

/// The export of the counters' memory. A component's functions that give the same bytes have names that start with it.
pub const COUNTERS: &str = "outrigger-counters";

const MAGIC: &[u8; 8] = b"counts/1";
const HEADER_BYTES: usize = 24;

/// What a host saved, and its name for messages.
pub struct Recording {
    pub name: String,
    pub bytes: Vec<u8>,
}

pub struct Merged {
    pub bytes: Vec<u8>,
    pub functions: usize,
    pub functions_that_ran: usize,
    pub section_bytes: usize,
    /// What became of a profile that the module had, if it could not be added to.
    pub warnings: Vec<String>,
}

fn identity(module: &Sections) -> [u8; 16] {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(module.get(SectionId::Code).unwrap_or_default());
    [*MAGIC, hasher.finish().to_le_bytes()].as_flattened().try_into().expect("there are 16 bytes")
}

fn header(module: &Sections, counters: &flow::Counters) -> Result<Vec<u8>> {
    Ok([&identity(module)[..], &[0; 4], &u32::try_from(counters.bytes())?.to_le_bytes()].concat())
}

/// Changes the module, or each module at the top level of the component.
fn change_modules(binary: &Binary, mut change: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    if !binary.is_component() {
        return change(&binary.bytes);
    }
    let mut component = Sections::of(&binary.bytes)?;
    for (_, module) in component.list.iter_mut().filter(|section| section.0 == ComponentSectionId::CoreModule as u8) {
        *module = change(module)?.into();
    }
    Ok(component.finish())
}

/// A copy that counts, and does all else as the original does.
pub fn instrument(binary: &Binary) -> Result<Vec<u8>> {
    let counting = change_modules(binary, |module| instrument::module(module, Hook::None))
        .with_context(|| format!("cannot instrument {}", binary.name))?;
    if binary.is_component() {
        component::export_counters(&counting).context(binary.name.clone())
    } else {
        Ok(counting)
    }
}

/// The exports of an instrumented module or component that give its counters.
pub fn counter_exports(counting: &[u8]) -> Result<Vec<String>> {
    if Parser::is_component(counting) { component::counter_exports(counting) } else { Ok(vec![COUNTERS.into()]) }
}

/// The original, with the recordings added to its profile.
pub fn merge(binary: &Binary, recordings: &[Recording]) -> Result<Merged> {
    let mut merged =
        Merged { bytes: Vec::new(), functions: 0, functions_that_ran: 0, section_bytes: 0, warnings: Vec::new() };
    let mut is_used = vec![false; recordings.len()];
    for Recording { name, bytes } in recordings {
        ensure!(
            bytes.starts_with(MAGIC),
            "{name} does not hold counters: save the bytes of the export `{COUNTERS}` in it"
        );
    }
    merged.bytes = change_modules(binary, |bytes| {
        let (mut module, mut profile) = (Sections::of(bytes)?, None);
        let (identity, needed) = (identity(&module), flow::plan(&module)?.bytes());
        for (recording, is_used) in
            recordings.iter().zip(&mut is_used).filter(|(recording, _)| recording.bytes.starts_with(&identity))
        {
            let Recording { name, bytes } = recording;
            let counters = bytes
                .get(HEADER_BYTES..needed)
                .with_context(|| format!("{name} is cut short: it has {} bytes of {needed}", bytes.len()))?;
            let profile = profile.get_or_insert_with(|| section::existing(&module, &mut merged.warnings));
            section::add(
                profile,
                flow::solve(&module, &Vec::from_iter(counters.as_chunks().0.iter().copied().map(u64::from_le_bytes)))?,
            );
            *is_used = true;
        }
        let Some(profile) = profile else { return Ok(bytes.to_vec()) };
        section::write(&mut module, &profile, &mut merged)?;
        Ok(module.finish())
    })?;
    let unused = recordings.iter().zip(is_used).find(|(_, is_used)| !is_used);
    unused.map_or(Ok(merged), |(recording, _)| {
        anyhow::bail!("{} was recorded from other code than {}", recording.name, binary.name)
    })
}
