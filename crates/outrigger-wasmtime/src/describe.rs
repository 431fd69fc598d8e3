//! Tells Outrigger what Wasmtime's CLIF means. The flag and `explain` both go by this.

use std::collections::BTreeMap;

use outrigger::cranelift_codegen::ir::UserExternalName;
use outrigger::{BaseAddress, Linking, ModuleInfo, Runtime, Sandbox};
use wasmtime_environ::{
    BuiltinFunctionIndex, DefinedFuncIndex, DefinedGlobalIndex, DefinedMemoryIndex, FuncKey, Inlining, MemoryKind,
    MemoryTunables, Module, ModuleTranslation, PtrSize, Tunables, VMOffsets,
};

pub fn name(key: FuncKey) -> UserExternalName {
    let (namespace, index) = key.into_raw_parts();
    UserExternalName { namespace, index }
}

/// How a module's functions become its code.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Compilation {
    /// Each keeps Wasmtime's convention.
    #[default]
    ByFunction,
    /// Our linker joins them.
    Linked,
    /// Likewise, but some may come from Cranelift's incremental cache.
    LinkedFromCache,
}

pub fn module(translation: &ModuleTranslation, tunables: &Tunables, compilation: Compilation) -> ModuleInfo {
    let (module, builtin) = (&translation.module, |index| Some(name(FuncKey::WasmToBuiltinTrampoline(index))));
    let has_one_own_memory =
        module.num_imported_memories == 0 && module.memories.values().map(|memory| memory.shared).eq([false]);
    let memory_fields = has_one_own_memory.then(|| base_and_length_offsets(module));
    let first = name(FuncKey::DefinedWasmFunction(translation.module_index(), DefinedFuncIndex::from_u32(0)));
    let start = usize::try_from(translation.wasm_module_offset).expect("the module is in memory");
    // Without lazy entries, tables are copied and filled by the same routines, and must be written in whole entries.
    let writes_only_bytes = tunables.table_lazy_init || module.tables.is_empty();
    let (is_debugged, mixes_modules) =
        (tunables.debug_native || tunables.debug_guest, tunables.inlining != Inlining::No);
    // Such a check jumps to the runtime with the function's arguments, which must be where Wasmtime puts them.
    let stack_check_leaves = cfg!(cranelift_139) && !tunables.signals_based_traps;
    let keeps_convention = is_debugged || mixes_modules || tunables.winch_callable || stack_check_leaves;
    let is_linked = compilation != Compilation::ByFunction && !keeps_convention;
    let linking = is_linked.then(|| Linking {
        escapes: module.functions.values().skip(module.num_imported_funcs).map(|own| own.is_escaping()).collect(),
        base: base_address(module, tunables),
        has_signals: tunables.signals_based_traps,
        has_lazy_tables: tunables.table_lazy_init,
        compiles_all: compilation == Compilation::Linked,
    });
    ModuleInfo::from_wasm(translation.wasm, start, first).with_runtime(Runtime {
        is_debugged,
        mixes_modules,
        linking,
        ignores_caller: true,
        out_of_gas: builtin(BuiltinFunctionIndex::out_of_gas()).filter(|_| tunables.consume_fuel),
        new_epoch: builtin(BuiltinFunctionIndex::new_epoch()).filter(|_| tunables.epoch_interruption),
        memory_copy: builtin(BuiltinFunctionIndex::memory_copy()).filter(|_| writes_only_bytes),
        memory_fill: builtin(BuiltinFunctionIndex::memory_fill()).filter(|_| writes_only_bytes),
        lazy_table_entry: builtin(BuiltinFunctionIndex::table_get_lazy_init_func_ref()),
        memory_fields,
        globals: first_global(module),
        sandbox: Some(sandbox(module, tunables)),
        subtype_test: builtin(BuiltinFunctionIndex::is_subtype()),
        subtypes: subtypes(translation),
    })
}

fn sandbox(module: &Module, tunables: &Tunables) -> Sandbox {
    /// Hundreds of turns of the widest loop.
    const MIN_GUARD_BYTES: u64 = 1 << 20;
    let is_guarded = |reservation: u64, guard: u64| {
        let has_guards = tunables.guard_before_linear_memory && guard >= MIN_GUARD_BYTES;
        has_guards && tunables.signals_based_traps && reservation >= 1 << 32
    };
    let min_bytes = module.memories.values().next().and_then(|memory| memory.minimum_byte_size().ok());
    Sandbox {
        guards_memories: is_guarded(tunables.memory_reservation, tunables.memory_guard_size),
        guards_gc_heap: is_guarded(tunables.gc_heap_reservation, tunables.gc_heap_guard_size),
        min_memory_bytes: min_bytes.map_or(0, |bytes| bytes.try_into().unwrap_or(u32::MAX)),
    }
}

/// As in `Runtime::subtypes`.
fn subtypes(translation: &ModuleTranslation) -> Vec<Vec<u32>> {
    const MAX_SUBTYPES: usize = 6;
    let (types, mut lists) = (translation.get_types().as_ref(), BTreeMap::<u32, Vec<u32>>::new());
    let mut positions = BTreeMap::new();
    for (index, ty) in &translation.module.types {
        positions.insert(types.core_type_at_in_module(index.as_u32()), ty.unwrap_module_type_index().as_u32());
    }
    for (&id, &position) in &positions {
        // The validator caps the depth.
        for supertype in std::iter::successors(types.supertype_of(id), |&own| types.supertype_of(own)) {
            lists.entry(positions[&supertype]).or_default().push(position);
        }
    }
    let mut all = vec![Vec::new(); lists.last_key_value().map_or(0, |(&last, _)| last as usize + 1)];
    for (position, mut list) in lists.into_iter().filter(|(_, list)| list.len() <= MAX_SUBTYPES) {
        list.sort_unstable();
        all[position as usize] = list;
    }
    all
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

/// Where Wasmtime's code finds the base of the first memory, if that never moves.
fn base_address(module: &Module, tunables: &Tunables) -> Option<BaseAddress> {
    let (first, memory) = module.memories.iter().next()?;
    if memory.memory_may_move(&MemoryTunables::new(tunables, MemoryKind::LinearMemory)) {
        return None;
    }
    let offsets = VMOffsets::new(8u8, module);
    let pointer = match module.defined_memory_index(first) {
        Some(_) if !memory.shared => {
            return Some(BaseAddress { definition: None, offset: base_and_length_offsets(module)[0] });
        }
        #[cfg(not(cranelift_138))]
        Some(defined) => offsets.vmctx_vmmemory_pointer(defined),
        #[cfg(cranelift_138)]
        Some(defined) => offsets.memories().at(defined),
        #[cfg(not(cranelift_138))]
        None => offsets.vmctx_vmmemory_import(first) + u32::from(offsets.ptr.vm_memory_import().from()),
        #[cfg(cranelift_138)]
        None => offsets.imported_memories().at(first) + u32::from(offsets.ptr.vm_memory_import().from()),
    };
    Some(BaseAddress {
        definition: Some(pointer.cast_signed()),
        offset: offsets.ptr.vm_memory_definition().base().into(),
    })
}

fn first_global(module: &Module) -> Option<(i32, u32)> {
    if module.globals.len() == module.num_imported_globals {
        return None;
    }
    let (offsets, first) = (VMOffsets::new(8u8, module), DefinedGlobalIndex::from_u32(0));
    #[cfg(not(cranelift_138))]
    let offset = offsets.vmctx_vmglobal_definition(first);
    #[cfg(cranelift_138)]
    let offset = offsets.globals().at(first);
    Some((offset.cast_signed(), module.num_imported_globals as u32))
}
