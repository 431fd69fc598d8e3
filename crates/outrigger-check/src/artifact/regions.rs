//! What code may index: memories, tables, the GC heap and segments.

use wasmtime_environ::{IndexType, Memory, MemoryKind, MemoryTunables, Table, WasmRefType};

use super::Settings;
use super::types::FuncType;
use crate::machine::{GC_GENERATION, GENERATION, Register};

/// No address space has room for more.
const MAX_BYTES: u64 = 1 << 57;

/// An element segment holds each reference in this many bytes.
const ELEMENT_BYTES: u64 = 16;

pub(crate) type RegionId = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RegionKind {
    Memory,
    GcHeap,
    Table,
    Data,
    /// The code that initialises an instance fills in this many.
    Elements(u64),
}

pub(crate) struct Region {
    pub kind: RegionKind,
    /// The bytes for each unit of its length.
    pub scale: u64,
    pub min_length: u64,
    pub max_length: u64,
    /// This many bytes after its end are sure to fault.
    pub guard_bytes: u64,
    /// And this many before its start, though the runtime takes no such fault for a trap.
    pub guard_bytes_before: u64,
    /// Whatever its length, this many bytes from its start are either its own or sure to fault.
    pub reserved_bytes: u64,
    pub has_64_bit_indices: bool,
    /// If it can move, the generation that an address in it is good for.
    pub generation: Option<Register>,
    pub needs_spectre_guard: bool,
    /// If its elements are function references.
    pub references: Option<References>,
}

#[derive(Clone, Copy)]
pub(crate) struct References {
    pub ty: FuncType,
    pub may_be_null: bool,
    /// Whether the lowest bit of an entry says that it is initialised.
    pub are_tagged: bool,
}

impl Region {
    fn plain(kind: RegionKind, scale: u64, max_length: u64, needs_spectre_guard: bool) -> Self {
        Self {
            kind,
            scale,
            min_length: 0,
            max_length: max_length.min(MAX_BYTES / scale),
            guard_bytes: 0,
            guard_bytes_before: 0,
            reserved_bytes: 0,
            has_64_bit_indices: false,
            generation: None,
            needs_spectre_guard,
            references: None,
        }
    }

    pub(super) fn memory(memory: &Memory, settings: &Settings) -> Self {
        Self::heap(RegionKind::Memory, memory, MemoryKind::LinearMemory, GENERATION, settings)
    }

    pub(super) fn gc_heap(settings: &Settings) -> Self {
        Self::heap(
            RegionKind::GcHeap,
            &settings.tunables.gc_heap_memory_type(),
            MemoryKind::GcHeap,
            GC_GENERATION,
            settings,
        )
    }

    fn heap(
        kind: RegionKind,
        memory: &Memory,
        tuned_as: MemoryKind,
        generation: Register,
        settings: &Settings,
    ) -> Self {
        let tunables = MemoryTunables::new(&settings.tunables, tuned_as);
        let mut this = Self::plain(kind, 1, memory.maximum_byte_size().unwrap_or(u64::MAX), settings.guards_memories);
        this.min_length = memory.minimum_byte_size().unwrap_or(u64::MAX).min(this.max_length);
        this.has_64_bit_indices = memory.idx_type == IndexType::I64;
        let may_move = memory.memory_may_move(&tunables);
        this.generation = may_move.then_some(generation);
        // A memory whose pages are single bytes need not end where a page of the host's does.
        if settings.catches_faults() && memory.page_size_log2 == Memory::DEFAULT_PAGE_SIZE_LOG2 {
            let (reservation, guard) = (tunables.reservation().min(MAX_BYTES), tunables.guard_size().min(MAX_BYTES));
            let covers_every_index = memory.idx_type == IndexType::I32 && reservation + guard >= 1 << 32;
            let reserved = if covers_every_index || !may_move { reservation } else { 0 };
            (this.guard_bytes, this.reserved_bytes) = (guard, reserved.max(this.min_length) + guard);
            this.guard_bytes_before = if settings.tunables.guard_before_linear_memory { guard } else { 0 };
        }
        this
    }

    pub(super) fn table(table: &Table, settings: &Settings) -> Self {
        let references = References::of(table.ref_type, settings.tunables.table_lazy_init);
        let most = if table.idx_type == IndexType::I32 { u32::MAX.into() } else { u64::MAX };
        let scale = if references.is_some() { 8 } else { 4 };
        let mut this = Self::plain(RegionKind::Table, scale, table.limits.max.unwrap_or(most), settings.guards_tables);
        this.min_length = table.limits.min.min(this.max_length);
        this.generation = (table.limits.max != Some(table.limits.min)).then_some(GENERATION);
        Self { references, ..this }
    }

    /// Some bytes that a caller has checked.
    pub(super) fn argument() -> Self {
        Self::plain(RegionKind::Memory, 1, u64::MAX, false)
    }

    pub(super) fn data(settings: &Settings) -> Self {
        Self::plain(RegionKind::Data, 1, u32::MAX.into(), settings.guards_memories)
    }

    /// Dropping the segment frees it.
    pub(super) fn elements(ty: WasmRefType, count: u64, settings: &Settings) -> Self {
        let count = count.min(MAX_BYTES / ELEMENT_BYTES);
        let this = Self::plain(RegionKind::Elements(count), ELEMENT_BYTES, count, settings.guards_tables);
        Self { generation: Some(GENERATION), references: References::of(ty, false), ..this }
    }
}

impl References {
    fn of(ty: WasmRefType, are_tagged: bool) -> Option<Self> {
        Some(Self { ty: FuncType::of(ty.heap_type)?, may_be_null: ty.nullable, are_tagged })
    }
}
