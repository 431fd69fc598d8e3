//! Tells Outrigger what Wasmtime's CLIF means. The flag and `explain` both go by this.

use outrigger::cranelift_codegen::ir::UserExternalName;
use outrigger::{ModuleInfo, Runtime, Stepping};
use wasmtime_environ::{
    BuiltinFunctionIndex, DefinedFuncIndex, DefinedMemoryIndex, FuncKey, Inlining, Module, ModuleTranslation, PtrSize,
    Tunables, VMOffsets,
};

pub fn name(key: FuncKey) -> UserExternalName {
    let (namespace, index) = key.into_raw_parts();
    UserExternalName { namespace, index }
}

pub fn module(translation: &ModuleTranslation, tunables: &Tunables) -> ModuleInfo {
    let (module, builtin) = (&translation.module, |index| Some(name(FuncKey::WasmToBuiltinTrampoline(index))));
    let has_one_own_memory =
        module.num_imported_memories == 0 && module.memories.values().map(|memory| memory.shared).eq([false]);
    let memory_fields = has_one_own_memory.then(|| base_and_length_offsets(module));
    let first = name(FuncKey::DefinedWasmFunction(translation.module_index(), DefinedFuncIndex::from_u32(0)));
    let start = usize::try_from(translation.wasm_module_offset).expect("the module is in memory");
    // Without lazy entries, tables are copied and filled by the same routines, and must be written in whole entries.
    let writes_only_bytes = tunables.table_lazy_init || module.tables.is_empty();
    ModuleInfo::from_wasm(translation.wasm, start, first).with_runtime(Runtime {
        is_debugged: tunables.debug_native || tunables.debug_guest,
        mixes_modules: tunables.inlining != Inlining::No,
        ignores_caller: true,
        out_of_gas: builtin(BuiltinFunctionIndex::out_of_gas()).filter(|_| tunables.consume_fuel),
        new_epoch: builtin(BuiltinFunctionIndex::new_epoch()).filter(|_| tunables.epoch_interruption),
        memory_copy: builtin(BuiltinFunctionIndex::memory_copy()).filter(|_| writes_only_bytes),
        memory_fill: builtin(BuiltinFunctionIndex::memory_fill()).filter(|_| writes_only_bytes),
        lazy_table_entry: builtin(BuiltinFunctionIndex::table_get_lazy_init_func_ref()),
        memory_fields,
        stepping: stepping(tunables),
    })
}

fn stepping(tunables: &Tunables) -> Stepping {
    /// Hundreds of turns of the widest loop.
    const MIN_GUARD_BYTES: u64 = 1 << 20;
    let is_guarded = tunables.guard_before_linear_memory && tunables.memory_guard_size >= MIN_GUARD_BYTES;
    if is_guarded { Stepping::InMemories } else { Stepping::Nowhere }
}

/// Where the context keeps those of the module's first memory.
fn base_and_length_offsets(module: &Module) -> [i32; 2] {
    let (offsets, first) = (VMOffsets::new(8u8, module), module.owned_memory_index(DefinedMemoryIndex::from_u32(0)));
    #[cfg(not(cranelift_138))]
    let definition = offsets.vmctx_vmmemory_definition(first);
    #[cfg(cranelift_138)]
    let definition = offsets.owned_memories().at(first);
    let fields = offsets.ptr.vm_memory_definition();
    [fields.base(), fields.current_length()].map(|field| (definition + u32::from(field)).cast_signed())
}
