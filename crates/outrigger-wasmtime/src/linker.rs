//! Finishes an artifact's text: leads calls to private entries, writes the copies of tables, and says what it all means.
//!
//! A copy follows the last function. Each entry has a tag in its lower half, and in its upper half how far its function's
//! private entry lies before the copy. Nulls pad it to a power of two.

use std::collections::{BTreeMap, HashMap};

use outrigger::Linkage;
use outrigger::cranelift_codegen::TextSectionBuilder;
use outrigger::cranelift_codegen::binemit::Reloc;
use outrigger::cranelift_codegen::ir::UserExternalName;
use outrigger_check::claims::{self, Claims};
use wasmtime_environ::error::{Result, bail, ensure};
use wasmtime_environ::object::SectionKind;
use wasmtime_environ::object::write::{Object, StandardSegment};
use wasmtime_environ::{FuncKey, FunctionLoc};

use crate::describe;
use crate::hook::Hook;

const ENTRY_BYTES: usize = 8;

/// The offset of the word with which aarch64's veneer finds its target, counted from that word.
const VENEER_WORD: u32 = 16;

/// The opcodes. The byte before the displacement of a `lea` is never one of them.
const X86_CALL_AND_JUMP: [u8; 2] = [0xe8, 0xe9];

struct Table<'a> {
    address: u32,
    slots: &'a [(u32, Option<UserExternalName>)],
}

pub struct Linker<'a> {
    /// With its module and its start. Only those that were compiled for linking.
    functions: Vec<(u32, u32, &'a Linkage)>,
    /// The start and the private entry of each private function.
    entries: HashMap<UserExternalName, (u32, u32)>,
    /// By module.
    tables: BTreeMap<u32, Table<'a>>,
    has_short_ranges: bool,
}

impl<'a> Linker<'a> {
    /// Makes room for the tables, once every function is in `text`.
    pub fn new(
        hook: &Hook,
        placed: impl Iterator<Item = (FuncKey, FunctionLoc, &'a Linkage)>,
        text: &mut dyn TextSectionBuilder,
    ) -> Self {
        let has_short_ranges = hook.outrigger.as_ref().is_some_and(|outrigger| outrigger.handles_short_ranges());
        let mut this =
            Self { functions: Vec::new(), entries: HashMap::new(), tables: BTreeMap::new(), has_short_ranges };
        for (key, FunctionLoc { start, .. }, linkage) in placed.filter(|_| hook.outrigger.is_some()) {
            let FuncKey::DefinedWasmFunction(module, _) = key else { continue };
            this.functions.push((module.as_u32(), start, linkage));
            if linkage.convention.is_some() {
                this.entries.insert(describe::name(key), (start, start + linkage.private_entry));
            }
            if let Some(slots) = &linkage.table {
                this.tables.entry(module.as_u32()).or_insert_with(|| {
                    let nulls = vec![0; ENTRY_BYTES * slots.len().next_power_of_two()];
                    let address = text.append(false, &nulls, ENTRY_BYTES as u32, &mut Default::default());
                    Table { address: address as u32, slots }
                });
            }
        }
        this
    }

    pub fn link(&self, text: &mut [u8]) -> Result<()> {
        ensure!(self.tables.is_empty() || i32::try_from(text.len()).is_ok(), "outrigger: the code takes over 2 GiB");
        for &(module, start, linkage) in &self.functions {
            for (offset, kind, callee, skipped) in &linkage.calls {
                let (callee_start, entry) = self.entries[callee];
                lead_to_private_entry(text, start + offset, *kind, (callee_start, entry + skipped))?;
            }
            for &(offset, kind) in &linkage.table_references {
                give_address(text, start + offset, kind, self.tables[&module].address)?;
            }
        }
        for &Table { address, slots } in self.tables.values() {
            for ((tag, function), at) in slots.iter().zip((address..).step_by(ENTRY_BYTES)) {
                change_word(text, at, |_| *tag);
                change_word(text, at + 4, |_| function.as_ref().map_or(0, |name| address - self.entries[name].1));
            }
        }
        Ok(())
    }

    /// Adds the section from which the checker learns what to prove. Wasmtime ignores it.
    pub fn describe(&self, object: &mut Object<'static>) {
        let mut claims = Claims { has_short_ranges: self.has_short_ranges, ..Claims::default() };
        for &(_, start, linkage) in &self.functions {
            if let Some(convention) = linkage.convention {
                claims.functions.push(claims::Function {
                    start,
                    private_entry: convention.has_public_entry.then_some(linkage.private_entry),
                    is_given_base: linkage.passes_base,
                    stack_allowance: convention.stack_allowance,
                    // The checker follows no float register.
                    clobbers: convention.clobbers.map(|clobbers| clobbers as u32),
                });
            }
        }
        for table in self.tables.values() {
            claims
                .tables
                .push(claims::Table { address: table.address, entries: table.slots.len().next_power_of_two() as u32 });
        }
        if claims != Claims::default() {
            let segment = object.segment_name(StandardSegment::Data).to_vec();
            let section = object.add_section(segment, claims::SECTION.into(), SectionKind::ReadOnlyData);
            object.append_section_data(section, &claims.to_bytes(), 1);
        }
    }
}

fn word(text: &[u8], at: u32) -> u32 {
    u32::from_le_bytes(*text[at as usize..].first_chunk().expect("a relocation is inside its function"))
}

fn change_word(text: &mut [u8], at: u32, change: impl FnOnce(u32) -> u32) {
    let changed = change(word(text, at));
    text[at as usize..][..4].copy_from_slice(&changed.to_le_bytes());
}

/// Wasmtime has led the relocation at `at` to `start`. Unless it is a call's, it makes a reference, which must stay so.
fn lead_to_private_entry(text: &mut [u8], at: u32, kind: Reloc, (start, entry): (u32, u32)) -> Result<()> {
    let further = |distance: u32| distance.wrapping_add(entry - start);
    match kind {
        // Cranelift 0.138 has the same kind for a `lea`.
        Reloc::X86CallPCRel4 if X86_CALL_AND_JUMP.contains(&text[at as usize - 1]) => change_word(text, at, further),
        Reloc::X86CallPCRel4 | Reloc::X86PCRel4 | Reloc::Aarch64AdrPrelPgHi21 | Reloc::Aarch64AddAbsLo12Nc => {}
        Reloc::Arm64Call => {
            const WORDS: u32 = (1 << 26) - 1;
            let target_of = |call: u32| at.wrapping_add_signed((call << 6).cast_signed() >> 4);
            let call = word(text, at);
            if target_of(call) == start {
                change_word(text, at, |_| call & !WORDS | entry.wrapping_sub(at) >> 2 & WORDS);
                ensure!(target_of(word(text, at)) == entry, "outrigger: a call is just out of its callee's reach");
            } else {
                let last = target_of(call) + VENEER_WORD;
                ensure!(
                    last.wrapping_add(word(text, last)) == start,
                    "outrigger: a call goes through an unknown veneer"
                );
                change_word(text, last, further);
            }
        }
        _ => bail!("outrigger: a call has the relocation {kind:?}"),
    }
    Ok(())
}

/// The runtime maps the text at the start of a page.
fn give_address(text: &mut [u8], at: u32, kind: Reloc, address: u32) -> Result<()> {
    match kind {
        Reloc::X86CallPCRel4 | Reloc::X86PCRel4 => change_word(text, at, |_| address - (at + 4)),
        Reloc::Aarch64AdrPrelPgHi21 => {
            let pages = (address >> 12) - (at >> 12);
            change_word(text, at, |adrp| adrp | (pages & 3) << 29 | pages >> 2 << 5);
        }
        Reloc::Aarch64AddAbsLo12Nc => change_word(text, at, |add| add | (address & 0xfff) << 10),
        _ => bail!("outrigger: a table's address has the relocation {kind:?}"),
    }
    Ok(())
}
