//! Reads the custom section that holds a profile. `docs/profiles.md` gives its format. Not a stable interface.

#![allow(missing_docs, reason = "it is for Outrigger's own tools")]

use std::collections::BTreeMap;
use std::hash::Hasher;

use wasmparser::{BinaryReader, BinaryReaderError};

pub use crate::model::module::{Counts, Site};

pub const SECTION: &str = "outrigger.profile";
pub const VERSION: u32 = 1;

/// By the hash of a body.
pub type Functions = BTreeMap<u32, Counts>;

/// 64-bit FNV-1a, with its halves folded.
pub fn hash(body: &[u8]) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(body);
    (hasher.finish() ^ hasher.finish() >> 32) as u32
}

pub fn read(section: &[u8]) -> Result<Functions, String> {
    let malformed = |error: BinaryReaderError| format!("it is malformed: {error}");
    let mut reader = BinaryReader::new(section, 0);
    match reader.read_var_u32().map_err(malformed)? {
        VERSION => {}
        other => return Err(format!("it has version {other}, and this release reads only {VERSION}")),
    }
    let functions = list(&mut reader, function).map_err(malformed)?;
    match reader.bytes_remaining() {
        0 => Ok(functions.into_iter().collect()),
        extra => Err(format!("it is malformed: {extra} bytes follow its end")),
    }
}

/// Every item takes a byte or more, so a false count runs out of input before it runs out of memory.
fn list<T>(
    reader: &mut BinaryReader,
    mut item: impl FnMut(&mut BinaryReader) -> wasmparser::Result<T>,
) -> wasmparser::Result<Vec<T>> {
    (0..reader.read_var_u32()?).map(|_| item(reader)).collect()
}

fn function(reader: &mut BinaryReader) -> wasmparser::Result<(u32, Counts)> {
    let (hash, calls) = (reader.read_u32()?, reader.read_var_u64()?);
    if calls == 0 {
        return Ok((hash, Counts::default()));
    }
    let (work, mut offset) = (reader.read_var_u64()?, 0u32);
    let pairs = |reader: &mut BinaryReader| list(reader, |reader| Ok((reader.read_var_u32()?, reader.read_var_u64()?)));
    let sites = list(reader, |reader| {
        let head = reader.read_var_u32()?;
        offset = offset.saturating_add(head >> 3);
        let site = match head & 7 {
            0 => Site::Branch([reader.read_var_u64()?, reader.read_var_u64()?]),
            1 => Site::Branch([reader.read_var_u64()?, 0]),
            2 => Site::Branch([0, reader.read_var_u64()?]),
            3 => Site::Table(pairs(reader)?),
            4 => Site::Targets(reader.read_var_u64()?, pairs(reader)?),
            _ => Site::Runs(reader.read_var_u64()?),
        };
        Ok((offset, site))
    })?;
    Ok((hash, Counts { calls, work, sites }))
}

impl Counts {
    /// A copy that is no larger than a body of `bytes` bytes can account for.
    pub(super) fn within(&self, bytes: usize) -> Self {
        let mut room = 4 * bytes;
        let sites = self.sites.iter().take_while(|(_, site)| {
            let pairs = if let Site::Table(pairs) | Site::Targets(_, pairs) = site { pairs.len() } else { 0 };
            room.checked_sub(1 + pairs).inspect(|&left| room = left).is_some()
        });
        Self { sites: sites.cloned().collect(), ..*self }
    }
}
