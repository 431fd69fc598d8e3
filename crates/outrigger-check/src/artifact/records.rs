//! The tables by which the runtime handles faults, throws exceptions and finds references on the stack.

use foldhash::HashMap;
use wasmtime_environ::{StackMap, iterate_traps, obj};
use wasmtime_unwinder::ExceptionTable;

use super::{Elf, Error, damaged};

/// Where a call's exceptions go.
pub(crate) struct Handlers {
    /// How far below the frame pointer a handler's stack pointer is.
    pub frame_bytes: Option<u32>,
    pub addresses: Vec<u32>,
    /// Where the runtime reads the instance's context, from that stack pointer.
    pub contexts: Vec<u32>,
}

pub(crate) struct Records {
    /// Sorted.
    traps: Vec<u32>,
    /// By return address.
    pub handlers: HashMap<u32, Handlers>,
    /// By return address, the references that the collector may change, as offsets from the frame pointer.
    pub references: HashMap<u32, Vec<i64>>,
}

impl Records {
    pub(super) fn read(elf: &Elf) -> Result<Self, Error> {
        let mut this = Self { traps: Vec::new(), handlers: HashMap::default(), references: HashMap::default() };
        // Entries may share their bytes, so each table is held to a size in proportion to its section.
        let section = elf.section(obj::ELF_WASMTIME_TRAPS)?;
        let traps = iterate_traps(section).ok_or_else(|| damaged("traps"))?;
        this.traps.extend(traps.map(|(address, _)| address).take(section.len() + 1));
        if this.traps.len() > section.len() || !this.traps.is_sorted() {
            return Err(damaged("traps"));
        }

        let section = elf.section(obj::ELF_WASMTIME_EXCEPTIONS)?;
        let (mut room, mut previous) = (section.len(), None);
        for (address, frame_bytes, handlers) in
            ExceptionTable::parse(section).map_err(|_| damaged("handlers"))?.into_iter()
        {
            room = room.checked_sub(handlers.len()).ok_or_else(|| damaged("handlers"))?;
            if previous.replace(address) >= Some(address) {
                return Err(damaged("handlers"));
            }
            if !handlers.is_empty() {
                let addresses = handlers.iter().map(|handler| handler.handler_offset).collect();
                let mut contexts = Vec::from_iter(handlers.iter().filter_map(|handler| handler.context_sp_offset));
                contexts.dedup();
                this.handlers.insert(address, Handlers { frame_bytes, addresses, contexts });
            }
        }

        let section = elf.section(obj::ELF_WASMTIME_STACK_MAP)?;
        let (mut room, mut previous) = (8 * section.len(), None);
        for (address, map) in StackMap::iter(section).into_iter().flatten() {
            let offsets = Vec::from_iter(map.offsets().map(|offset| i64::from(offset) - i64::from(map.frame_size())));
            room = room.checked_sub(offsets.len()).ok_or_else(|| damaged("stack maps"))?;
            if previous.replace(address) >= Some(address) {
                return Err(damaged("stack maps"));
            }
            this.references.insert(address, offsets);
        }
        Ok(this)
    }

    /// The addresses in this range that have a trap record.
    pub(crate) fn traps_in(&self, start: u32, end: u32) -> &[u32] {
        let rest = &self.traps[self.traps.partition_point(|&trap| trap < start)..];
        &rest[..rest.partition_point(|&trap| trap < end)]
    }
}
