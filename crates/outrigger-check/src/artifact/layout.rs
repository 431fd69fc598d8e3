//! Where the runtime keeps things. This is the only file that differs between series of Wasmtime.

use wasmtime_environ::{
    DefinedGlobalIndex, DefinedMemoryIndex, DefinedTableIndex, FuncIndex, FuncRefIndex, GlobalIndex, MemoryIndex,
    Module, OwnedMemoryIndex, PtrSize, RuntimeDataIndex, TableIndex, TagIndex, VMOffsets,
};

pub(super) const POINTER: u8 = 8;

/// Among the ELF header's flags.
#[cfg(not(cranelift_138))]
pub(super) const COMPONENT_FLAG: u32 = wasmtime_environ::obj::EF_WASMTIME_COMPONENT;
#[cfg(cranelift_138)]
pub(super) const COMPONENT_FLAG: u32 = wasmtime_environ::obj::EF_WASMTIME_COMPONENT.0;

/// Since 51, code makes a function's reference itself, where it used to call the runtime.
pub(super) const MAKES_OWN_REFERENCES: bool = cfg!(cranelift_138);

/// These releases give bulk operations no Spectre guards, and let a cast read a GC heap that its module does not ask for.
pub(crate) fn is_early_release() -> bool {
    let numbers = Vec::from_iter(crate::RELEASE.split('.').map(|number| number.parse().unwrap_or(u32::MAX)));
    matches!(numbers[..], [48, 0, ..11] | [51, 0, 0])
}

/// Offsets in an instance's context.
pub(super) struct Context(VMOffsets<u8>);

macro_rules! offsets {
    ($($name:ident($index:ty): $in_48:ident, $later:ident;)*) => {$(
        pub(super) fn $name(&self, index: $index) -> u32 {
            #[cfg(not(cranelift_138))]
            return self.0.$in_48(index);
            #[cfg(cranelift_138)]
            return self.0.$later().at(index);
        }
    )*};
}

macro_rules! fixed_offsets {
    ($($name:ident: $in_48:ident, $later:ident;)*) => {$(
        pub(super) fn $name(&self) -> u32 {
            #[cfg(not(cranelift_138))]
            return POINTER.$in_48().into();
            #[cfg(cranelift_138)]
            return POINTER.vmctx().$later().into();
        }
    )*};
}

impl Context {
    pub(super) fn of(module: &Module) -> Self {
        Self(VMOffsets::new(POINTER, module))
    }

    fixed_offsets! {
        store: vmctx_store_context, store_context;
        epoch: vmctx_epoch_ptr, epoch_ptr;
        collector: vmctx_gc_heap_data, gc_heap_data;
        type_ids: vmctx_type_ids_array, type_ids;
    }

    offsets! {
        imported_function(FuncIndex): vmctx_vmfunction_import, imported_functions;
        imported_memory(MemoryIndex): vmctx_vmmemory_import, imported_memories;
        imported_table(TableIndex): vmctx_vmtable_import, imported_tables;
        imported_global(GlobalIndex): vmctx_vmglobal_import, imported_globals;
        imported_tag(TagIndex): vmctx_vmtag_import, imported_tags;
        memory_pointer(DefinedMemoryIndex): vmctx_vmmemory_pointer, memories;
        owned_memory(OwnedMemoryIndex): vmctx_vmmemory_definition, owned_memories;
        table(DefinedTableIndex): vmctx_vmtable_definition, tables;
        global(DefinedGlobalIndex): vmctx_vmglobal_definition, globals;
        func_ref(FuncRefIndex): vmctx_func_ref, func_refs;
        data_base(RuntimeDataIndex): vmctx_runtime_data_base, runtime_data_bases;
        data_length(RuntimeDataIndex): vmctx_runtime_data_length, runtime_data_lengths;
    }
}
