//! The runtime's functions that compiled code calls, by what they trust their caller for.

use crate::machine::{GC_GENERATION, GENERATION, Registers, bit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    /// These two take addresses, and check nothing.
    Copy,
    Fill,
    ElementsBase,
    ElementsLength,
    RefFunc,
    TableEntry,
    InternFuncRef,
    InternedFuncRef,
    IsSubtype,
    /// It gives an object of the size that it is asked for, or traps.
    NewObject,
    /// It needs no more stack than an overflow leaves.
    Trap,
    /// The rest take only numbers, and differ in what they can move.
    Plain,
    Allocates,
    Grows,
    Unknown,
}

impl Builtin {
    pub(super) fn named(name: &str) -> Self {
        const PLAIN: [&str; 9] = [
            "memory_atomic_",
            "ceil_",
            "floor_",
            "trunc_",
            "nearest_",
            "i8x16_",
            "fma_",
            "get_instance_id",
            "drop_gc_ref",
        ];
        match name {
            "memory_copy" => Self::Copy,
            "memory_fill" => Self::Fill,
            "passive_elem_segment_base" => Self::ElementsBase,
            "passive_elem_segment_len" => Self::ElementsLength,
            "ref_func" => Self::RefFunc,
            "table_get_lazy_init_func_ref" => Self::TableEntry,
            "intern_func_ref_for_gc_heap" => Self::InternFuncRef,
            "get_interned_func_ref" => Self::InternedFuncRef,
            "is_subtype" => Self::IsSubtype,
            "trap" | "raise" | "stack_overflow" => Self::Trap,
            "gc_alloc_raw" => Self::NewObject,
            "grow_gc_heap" | "throw_ref" => Self::Allocates,
            // It collects, and never grows the heap.
            "force_gc" => Self::Plain,
            // The last two call the host, which may do anything.
            "memory_grow" | "table_grow" | "passive_elem_segment_drop" | "out_of_gas" | "new_epoch" => Self::Grows,
            _ if PLAIN.iter().any(|start| name.starts_with(start)) => Self::Plain,
            _ => Self::Unknown,
        }
    }

    /// The generations that a call ends.
    pub(crate) fn moves(self) -> Registers {
        match self {
            Self::NewObject | Self::Allocates => bit(GC_GENERATION),
            Self::Grows | Self::Unknown => bit(GENERATION) | bit(GC_GENERATION),
            _ => 0,
        }
    }
}
