//! A valid module or component as a list of sections, so that some can change while the rest keep their bytes.

use std::borrow::Cow;

use anyhow::Result;
use wasm_encoder::{Encode, Section, SectionId};
use wasmtime_environ::wasmparser::{BinaryReader, FromReader, Import, Imports};

const HEADER_BYTES: usize = 8;

/// A module's sections must come in this order.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount, Code, Data]
};

pub(crate) struct Sections<'a> {
    header: &'a [u8],
    pub list: Vec<(u8, Cow<'a, [u8]>)>,
}

fn custom_name(contents: &[u8]) -> &str {
    BinaryReader::new(contents, 0).read_unlimited_string().unwrap_or_default()
}

/// The id and the contents, without their size.
fn parts(section: &impl Section) -> Result<(u8, Vec<u8>)> {
    let mut bytes = Vec::new();
    section.encode(&mut bytes);
    let mut reader = BinaryReader::new(&bytes, 0);
    reader.read_var_u32()?;
    Ok((section.id(), bytes[reader.current_position()..].to_vec()))
}

impl<'a> Sections<'a> {
    pub(crate) fn of(binary: &'a [u8]) -> Result<Self> {
        let mut reader = BinaryReader::new(binary, 0);
        let (header, mut list) = (reader.read_bytes(HEADER_BYTES)?, Vec::new());
        while !reader.eof() {
            let (id, size) = (reader.read_u8()?, reader.read_var_u32()?);
            list.push((id, reader.read_bytes(size as usize)?.into()));
        }
        Ok(Self { header, list })
    }

    pub(crate) fn get(&self, id: SectionId) -> Option<&[u8]> {
        self.list.iter().find(|section| section.0 == id as u8).map(|section| &*section.1)
    }

    /// The entries of a module's section.
    pub(crate) fn entries<'own, T: FromReader<'own>>(&'own self, id: SectionId) -> Result<Vec<T>> {
        let mut reader = BinaryReader::new(self.get(id).unwrap_or(&[0]), 0);
        (0..reader.read_var_u32()?).map(|_| Ok(reader.read()?)).collect()
    }

    pub(crate) fn imports(&self) -> Result<Vec<Import<'_>>> {
        self.entries::<Imports>(SectionId::Import)?.into_iter().flatten().map(|import| Ok(import?.1)).collect()
    }

    pub(crate) fn custom(&self, name: &str) -> Option<&[u8]> {
        let (_, contents) = self.list.iter().rfind(|(id, contents)| *id == 0 && custom_name(contents) == name)?;
        let mut reader = BinaryReader::new(contents, 0);
        reader.skip_string().ok().map(|()| &contents[reader.current_position()..])
    }

    pub(crate) fn remove_custom(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.list.retain(|(id, contents)| *id != 0 || !is_unwanted(custom_name(contents)));
    }

    /// Where a module's section with this id is, or would go.
    pub(crate) fn position(&self, id: u8) -> usize {
        let rank = |id: u8| ORDER.iter().position(|&own| own as u8 == id);
        let after_earlier = || self.list.iter().rposition(|section| section.0 != 0).map_or(0, |last| last + 1);
        self.list.iter().position(|section| rank(section.0) >= rank(id)).unwrap_or_else(after_earlier)
    }

    pub(crate) fn insert(&mut self, position: usize, section: &impl Section) -> Result<()> {
        parts(section).map(|(id, contents)| self.list.insert(position, (id, contents.into())))
    }

    pub(crate) fn push(&mut self, section: &impl Section) -> Result<()> {
        self.insert(self.list.len(), section)
    }

    /// Puts `section` in a module, in place of any with its id.
    pub(crate) fn set(&mut self, section: &impl Section) -> Result<()> {
        self.list.retain(|other| other.0 != section.id());
        self.insert(self.position(section.id()), section)
    }

    /// Adds the entries of `section` after those that the module has.
    pub(crate) fn extend(&mut self, section: &impl Section) -> Result<()> {
        let Some((_, own)) = self.list.iter_mut().find(|other| other.0 == section.id()) else {
            return self.set(section);
        };
        let (_, more) = parts(section)?;
        let [mut first, mut second] = [&**own, &more].map(|contents| BinaryReader::new(contents, 0));
        let mut joined = Vec::new();
        (first.read_var_u32()? + second.read_var_u32()?).encode(&mut joined);
        joined.extend(own[first.current_position()..].iter().chain(&more[second.current_position()..]));
        *own = joined.into();
        Ok(())
    }

    pub(crate) fn finish(&self) -> Vec<u8> {
        let mut binary = self.header.to_vec();
        for (id, contents) in &self.list {
            binary.push(*id);
            contents[..].encode(&mut binary);
        }
        binary
    }
}
