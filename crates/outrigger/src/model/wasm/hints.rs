//! Reads the standard sections of hints that other toolchains write.

use wasmparser::{BinaryReader, CustomSectionReader, Result};

use super::tables::Slots;
use crate::model::module::{Body, Counts, HINTED_CALLS, Profile, Site};

/// The odds that a branch hint is taken to give.
const LIKELY: u64 = 50;

/// `instr_freq` gives a base-2 logarithm with this added, or 0 for never and 127 for always.
const FREQUENCY_BIAS: i32 = 32;
const MAX_LOGARITHM: i32 = 20;

type Hint = fn(&mut BinaryReader, &Slots) -> Result<Site>;

fn branch(hint: &mut BinaryReader, _: &Slots) -> Result<Site> {
    Ok(Site::Branch(if hint.read_u8()? == 0 { [1, LIKELY] } else { [LIKELY, 1] }))
}

fn frequency(hint: &mut BinaryReader, _: &Slots) -> Result<Site> {
    let logarithm = (i32::from(hint.read_u8()?) - FREQUENCY_BIAS).min(MAX_LOGARITHM);
    Ok(Site::Runs((HINTED_CALLS as f32 * 2f32.powi(logarithm)) as u64))
}

/// Pairs of a function and a percentage.
fn targets(hint: &mut BinaryReader, slots: &Slots) -> Result<Site> {
    let mut found = Vec::new();
    while !hint.eof() {
        let (function, percent) = (hint.read_var_u32()?, hint.read_var_u32()?);
        if let Some(slot) = slots.holding(function) {
            found.push((slot, u64::from(percent) * HINTED_CALLS / 100));
        }
    }
    Ok(Site::Targets(HINTED_CALLS, found))
}

pub(super) fn read(section: &CustomSectionReader, imported: u32, slots: &Slots, bodies: &mut [Body]) -> Result<()> {
    let read_hint: Hint = match section.name() {
        "metadata.code.branch_hint" => branch,
        "metadata.code.instr_freq" => frequency,
        "metadata.code.call_targets" => targets,
        _ => return Ok(()),
    };
    let mut reader = BinaryReader::new(section.data(), section.data_offset());
    for _ in 0..reader.read_var_u32()? {
        let mut body = reader.read_var_u32()?.checked_sub(imported).and_then(|index| bodies.get_mut(index as usize));
        for _ in 0..reader.read_var_u32()? {
            let (offset, site) = (reader.read_var_u32()?, read_hint(&mut reader.read_reader()?, slots)?);
            match body.as_deref_mut().map(|body| &mut body.profile) {
                Some(Profile::Hinted(counts)) => counts.sites.push((offset, site)),
                Some(none) => {
                    *none = Profile::Hinted(Counts { calls: HINTED_CALLS, work: 0, sites: vec![(offset, site)] })
                }
                None => {}
            }
        }
    }
    Ok(())
}

pub(super) fn sort(body: &mut Body) {
    if let Profile::Hinted(counts) = &mut body.profile {
        counts.sites.sort_by_key(|site| site.0);
    }
}
