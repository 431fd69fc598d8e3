//! Adds up counts, and writes them as our section and as the standard branch hints.

use std::collections::BTreeMap;

use anyhow::Result;
use outrigger::profile::{self, Counts, Functions, SECTION, Site, VERSION};
use wasm_encoder::{BranchHint, BranchHints, CustomSection, Encode, SectionId};
use wasmtime_environ::wasmparser::{BinaryReader, BranchHintSectionReader, FunctionBody, TypeRef};

use super::Merged;
use crate::sections::Sections;

const BRANCH_HINTS: &str = "metadata.code.branch_hint";

/// An engine takes the other way of a hinted branch for cold. So the branch must have gone the usual way this many times
/// for each of the other, and this many more.
const HINTED_ODDS: u64 = 1000;

pub(super) fn existing(module: &Sections, warnings: &mut Vec<String>) -> Functions {
    let read = module.custom(SECTION).map(profile::read).transpose();
    read.inspect_err(|problem| warnings.push(format!("the module's profile is replaced: {problem}")))
        .ok()
        .flatten()
        .unwrap_or_default()
}

pub(super) fn add(profile: &mut Functions, recorded: Vec<(u32, Counts)>) {
    let add_pairs = |own: &mut Vec<(u32, u64)>, more: Vec<(u32, u64)>| {
        let mut sums = BTreeMap::<u32, u64>::new();
        for (key, count) in own.drain(..).chain(more) {
            add_to(sums.entry(key).or_default(), count);
        }
        own.extend(sums);
    };
    for (hash, more) in recorded {
        let own = profile.entry(hash).or_default();
        add_to(&mut own.calls, more.calls);
        add_to(&mut own.work, more.work);
        let mut sites = BTreeMap::from_iter(own.sites.drain(..));
        for (offset, site) in more.sites {
            match (sites.get_mut(&offset), site) {
                (Some(Site::Branch(own)), Site::Branch(more)) => {
                    for (own, more) in own.iter_mut().zip(more) {
                        add_to(own, more);
                    }
                }
                (Some(Site::Table(own)), Site::Table(more)) => add_pairs(own, more),
                (Some(Site::Targets(runs, own)), Site::Targets(more_runs, more)) => {
                    add_to(runs, more_runs);
                    add_pairs(own, more);
                }
                (Some(Site::Runs(own)), Site::Runs(more)) => add_to(own, more),
                (_, site) => _ = sites.insert(offset, site),
            }
        }
        own.sites.extend(sites);
    }
}

fn add_to(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Only the counts of the bodies that the module now has are kept.
pub(super) fn write(module: &mut Sections, profile: &Functions, merged: &mut Merged) -> Result<()> {
    let hashes = Vec::from_iter(
        module.entries::<FunctionBody>(SectionId::Code)?.iter().map(|body| profile::hash(body.as_bytes())),
    );
    let data = encode(&hashes.iter().map(|hash| (*hash, profile[hash].clone())).collect());
    merged.functions += hashes.len();
    merged.functions_that_ran += hashes.iter().filter(|hash| profile[hash].calls > 0).count();
    merged.section_bytes += data.len();
    // Hints go before the code, which would put a source map's offsets out.
    if module.custom("sourceMappingURL").is_none() {
        let hints = branch_hints(module, hashes.iter().map(|hash| &profile[hash]))?;
        module.remove_custom(|name| name == BRANCH_HINTS);
        if !hints.is_empty() {
            module.insert(module.position(SectionId::Code as u8), &hints)?;
        }
    }
    module.remove_custom(|name| name == SECTION);
    module.push(&CustomSection { name: SECTION.into(), data: data.into() })
}

/// The module's own hints stay for the branches that never ran.
fn branch_hints<'a>(module: &Sections, bodies: impl Iterator<Item = &'a Counts>) -> Result<BranchHints> {
    let mut hints = BTreeMap::<u32, BTreeMap<u32, bool>>::new();
    let theirs = module
        .custom(BRANCH_HINTS)
        .and_then(|section| BranchHintSectionReader::new(BinaryReader::new(section, 0)).ok());
    for function in theirs.into_iter().flatten().map_while(Result::ok) {
        hints.insert(
            function.func,
            function.hints.into_iter().map_while(Result::ok).map(|hint| (hint.func_offset, hint.taken)).collect(),
        );
    }
    let imported = module.imports()?.iter().filter(|import| matches!(import.ty, TypeRef::Func(_))).count();
    for (counts, function) in bodies.zip(imported as u32..) {
        for &(offset, ref site) in &counts.sites {
            let (&Site::Branch([taken, other]), own) = (site, hints.entry(function).or_default()) else { continue };
            own.remove(&offset);
            if taken.max(other) / HINTED_ODDS > taken.min(other) {
                own.insert(offset, taken > other);
            }
        }
    }
    let mut section = BranchHints::new();
    for (function, own) in hints.into_iter().filter(|(_, own)| !own.is_empty()) {
        section.function_hints(
            function,
            own.into_iter()
                .map(|(offset, taken)| BranchHint { branch_func_offset: offset, branch_hint_value: taken.into() }),
        );
    }
    Ok(section)
}

pub fn encode(profile: &Functions) -> Vec<u8> {
    let mut bytes = Vec::new();
    let put = |bytes: &mut Vec<u8>, numbers: &[u64]| numbers.iter().for_each(|number| number.encode(bytes));
    put(&mut bytes, &[VERSION.into(), profile.len() as u64]);
    for (hash, Counts { calls, work, sites }) in profile {
        bytes.extend(hash.to_le_bytes());
        put(&mut bytes, &[*calls, *work, sites.len() as u64][..if *calls == 0 { 1 } else { 3 }]);
        let mut previous = 0;
        for (offset, site) in sites.iter().filter(|_| *calls > 0) {
            let list = |pairs: &[(u32, u64)]| {
                Vec::from_iter(
                    [pairs.len() as u64].into_iter().chain(pairs.iter().flat_map(|&(key, count)| [key.into(), count])),
                )
            };
            let (kind, numbers) = match site {
                &Site::Branch([taken, 0]) => (1, vec![taken]),
                &Site::Branch([0, other]) => (2, vec![other]),
                Site::Branch(ways) => (0, ways.to_vec()),
                Site::Table(used) => (3, list(used)),
                Site::Targets(runs, slots) => (4, [vec![*runs], list(slots)].concat()),
                &Site::Runs(runs) => (5, vec![runs]),
            };
            put(&mut bytes, &[u64::from(offset - std::mem::replace(&mut previous, *offset)) << 3 | kind]);
            put(&mut bytes, &numbers);
        }
    }
    bytes
}
