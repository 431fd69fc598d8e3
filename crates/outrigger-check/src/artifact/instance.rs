//! The fields of the runtime's structures that a module's code may touch. Any that is not listed here is forbidden.

use foldhash::HashMap;
use wasmtime_environ::{
    Collector, CompiledFunctionsTable, FuncKey, Global, Module, NUM_COMPONENT_CONTEXT_SLOTS, PtrSize, WasmValType,
};

use super::Settings;
use super::layout::{Context, MAKES_OWN_REFERENCES, POINTER, is_early_release};
use super::regions::{Region, RegionId};
use super::types::{self, FuncType, TypeId};
use crate::machine::{Registers, bit};

/// Something that has fields at fixed offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Structure {
    Context,
    Store,
    Epoch,
    Collector,
    TypeIds,
    /// The base and the length of a memory or a table.
    Definition(RegionId),
    Global(u32),
    /// The caller's room for the results that fit no register.
    Results,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FuncField {
    HostEntry,
    Code,
    Type,
    Context,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Content {
    Number,
    Pointer(Structure),
    Base(RegionId),
    Length(RegionId),
    FuncRef(FuncType),
    /// Of the reference to the function with this index.
    Function(u32, FuncField),
    /// The context of an instance that this one imports from.
    OtherContext,
    StackLimit,
    /// Of a GC heap that may not have been made.
    MissingHeap,
    /// The component model's current thread.
    Thread,
    TypeId(TypeId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub offset: u32,
    pub bytes: u32,
    pub content: Content,
    pub writers: Writers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Writers {
    Runtime,
    Startup,
    Any,
}

pub(crate) struct FunctionInfo {
    pub ty: TypeId,
    /// The addresses of its code and of the host's entry to it, unless it is imported.
    pub code: Option<u32>,
    pub host_entry: Option<u32>,
    /// For an import that every instantiation takes from the same module of a component.
    pub defined_in: Option<usize>,
    /// The first import that always has the same context, or else the function's own index.
    pub shares_context_with: u32,
}

#[derive(Default)]
pub(crate) struct Instance {
    /// Memories come first, then tables, and then the rest. `None` for a table of continuations.
    regions: Vec<Option<Region>>,
    first_table: usize,
    first_elements: usize,
    pub functions: Vec<FunctionInfo>,
    /// Sorted by offset.
    fields: HashMap<Structure, Vec<Field>>,
    /// By its offset in the context, the function whose reference is there.
    pub references: HashMap<u32, u32>,
    /// Those of the regions that can move.
    pub generations: Registers,
}

impl Field {
    /// An entry of the array of types.
    pub(crate) fn type_id(ty: TypeId) -> Self {
        Self { offset: 4 * ty, bytes: 4, content: Content::TypeId(ty), writers: Writers::Runtime }
    }

    pub(crate) fn results(bytes: u32) -> Self {
        Self { offset: 0, bytes, content: Content::Number, writers: Writers::Any }
    }

    pub(crate) fn may_be_written(&self, is_startup: bool) -> bool {
        self.writers == Writers::Any || (is_startup && self.writers == Writers::Startup)
    }
}

impl FuncField {
    /// With their offsets and sizes.
    pub(crate) fn all() -> [(Self, u32, u32); 4] {
        let at = POINTER.vm_func_ref();
        let fields = [
            (Self::HostEntry, at.array_call(), 8),
            (Self::Code, at.wasm_call(), 8),
            (Self::Type, at.type_index(), 4),
            (Self::Context, at.vmctx(), 8),
        ];
        fields.map(|(field, offset, bytes)| (field, offset.into(), bytes))
    }
}

impl Instance {
    /// `None` if the module's counts do not agree.
    pub(super) fn new(module: &Module, table: &CompiledFunctionsTable, settings: &Settings) -> Option<Self> {
        let counts = [
            (module.num_imported_funcs.max(module.num_escaped_funcs), module.functions.len()),
            (module.num_imported_memories, module.memories.len()),
            (module.num_imported_tables, module.tables.len()),
            (module.num_imported_globals, module.globals.len()),
            (module.num_imported_tags, module.tags.len()),
        ];
        if counts.iter().any(|(part, all)| part > all) {
            return None;
        }
        let (mut this, context) = (Self::default(), Context::of(module));
        this.add_memories(module, &context, settings);
        this.add_tables(module, &context, settings);
        this.add_segments(module, &context, settings);
        this.add_functions(module, &context, table);
        this.add_globals_and_tags(module, &context);
        this.add_store(module, &context, settings);
        for fields in this.fields.values_mut() {
            fields.sort_by_key(|field| field.offset);
        }
        for generation in this.regions.iter().flatten().filter_map(|region| region.generation) {
            this.generations |= bit(generation);
        }
        Some(this)
    }

    /// Its two regions are a routine's destination and its source.
    pub(super) fn of_routine() -> Self {
        Self { regions: vec![Some(Region::argument()), Some(Region::argument())], ..Self::default() }
    }

    /// The first memory, if a pointer to it stays good across any call.
    pub(crate) fn fixed_memory(&self) -> Option<RegionId> {
        let first = self.regions[..self.first_table].first()?.as_ref()?;
        first.generation.is_none().then_some(0)
    }

    fn add(&mut self, to: Structure, offset: impl Into<u32>, bytes: u32, content: Content, writers: Writers) {
        self.fields.entry(to).or_default().push(Field { offset: offset.into(), bytes, content, writers });
    }

    fn add_pointer(&mut self, offset: u32, to: Structure) {
        self.add(Structure::Context, offset, 8, Content::Pointer(to), Writers::Runtime);
    }

    fn add_region(&mut self, region: Option<Region>) -> RegionId {
        self.regions.push(region);
        (self.regions.len() - 1) as RegionId
    }

    /// Memories and tables are defined alike.
    fn add_definition(&mut self, to: Structure, start: u32, region: RegionId) {
        let at = POINTER.vm_memory_definition();
        self.add(to, start + u32::from(at.base()), 8, Content::Base(region), Writers::Runtime);
        self.add(to, start + u32::from(at.current_length()), 8, Content::Length(region), Writers::Runtime);
    }

    /// Memories, tables and tags are imported alike.
    fn add_import(&mut self, start: u32, region: Option<RegionId>) {
        let at = POINTER.vm_memory_import();
        if let Some(region) = region {
            self.add_pointer(start + u32::from(at.from()), Structure::Definition(region));
        }
        self.add(Structure::Context, start + u32::from(at.vmctx()), 8, Content::OtherContext, Writers::Runtime);
        self.add(Structure::Context, start + u32::from(at.index()), 4, Content::Number, Writers::Runtime);
    }

    fn add_memories(&mut self, module: &Module, context: &Context, settings: &Settings) {
        let mut owned = 0..;
        for (index, memory) in module.memories.iter() {
            let region = self.add_region(Some(Region::memory(memory, settings)));
            self.add_definition(Structure::Definition(region), 0, region);
            let Some(defined) = module.defined_memory_index(index) else {
                self.add_import(context.imported_memory(index), Some(region));
                continue;
            };
            self.add_pointer(context.memory_pointer(defined), Structure::Definition(region));
            if !memory.shared {
                let own = wasmtime_environ::OwnedMemoryIndex::from_u32(owned.next().unwrap_or_default());
                self.add_definition(Structure::Context, context.owned_memory(own), region);
            }
        }
    }

    fn add_tables(&mut self, module: &Module, context: &Context, settings: &Settings) {
        self.first_table = self.regions.len();
        for (index, table) in module.tables.iter() {
            if types::is_continuation(table.ref_type.heap_type) {
                self.add_region(None);
                continue;
            }
            let region = self.add_region(Some(Region::table(table, settings)));
            if let Some(defined) = module.defined_table_index(index) {
                self.add_definition(Structure::Context, context.table(defined), region);
            } else {
                self.add_import(context.imported_table(index), Some(region));
                self.add_definition(Structure::Definition(region), 0, region);
            }
        }
    }

    fn add_segments(&mut self, module: &Module, context: &Context, settings: &Settings) {
        self.first_elements = self.regions.len();
        for &(ty, count) in module.passive_elements.values() {
            self.add_region(Some(Region::elements(ty, count, settings)));
        }
        for index in module.runtime_data.keys() {
            let region = self.add_region(Some(Region::data(settings)));
            self.add(Structure::Context, context.data_base(index), 8, Content::Base(region), Writers::Runtime);
            self.add(Structure::Context, context.data_length(index), 4, Content::Length(region), Writers::Any);
        }
    }

    fn add_functions(&mut self, module: &Module, context: &Context, table: &CompiledFunctionsTable) {
        for (index, function) in module.functions.iter() {
            let defined = module.defined_func_index(index);
            let start_of = |key: fn(_, _) -> FuncKey| Some(table.func_loc(key(module.module_index, defined?))?.start);
            self.functions.push(FunctionInfo {
                ty: types::id(function.signature),
                code: start_of(FuncKey::DefinedWasmFunction),
                host_entry: start_of(FuncKey::ArrayToWasmTrampoline),
                defined_in: None,
                shares_context_with: index.as_u32(),
            });
            let (start, writers) = match defined {
                None => (context.imported_function(index), Writers::Runtime),
                Some(_) if MAKES_OWN_REFERENCES && function.is_escaping() => {
                    (context.func_ref(function.func_ref), Writers::Any)
                }
                Some(_) => continue,
            };
            for (field, offset, bytes) in FuncField::all() {
                self.add(Structure::Context, start + offset, bytes, Content::Function(index.as_u32(), field), writers);
            }
            if MAKES_OWN_REFERENCES {
                self.references.insert(start, index.as_u32());
            }
        }
    }

    fn add_globals_and_tags(&mut self, module: &Module, context: &Context) {
        for (index, &Global { wasm_ty, mutability }) in module.globals.iter() {
            let (bytes, content) = match wasm_ty {
                WasmValType::I32 | WasmValType::F32 => (4, Content::Number),
                WasmValType::I64 | WasmValType::F64 => (8, Content::Number),
                WasmValType::V128 => (16, Content::Number),
                WasmValType::Ref(ty) if types::is_continuation(ty.heap_type) => continue,
                WasmValType::Ref(ty) => {
                    FuncType::of(ty.heap_type).map_or((4, Content::Number), |ty| (8, Content::FuncRef(ty)))
                }
            };
            if let Some(defined) = module.defined_global_index(index) {
                let writers = if mutability { Writers::Any } else { Writers::Startup };
                self.add(Structure::Context, context.global(defined), bytes, content, writers);
            } else {
                let (global, from) = (Structure::Global(index.as_u32()), POINTER.vm_global_import().from());
                self.add_pointer(context.imported_global(index) + u32::from(from), global);
                self.add(global, 0u32, bytes, content, if mutability { Writers::Any } else { Writers::Runtime });
            }
        }
        for index in module.tags.keys().take(module.num_imported_tags) {
            self.add_import(context.imported_tag(index), None);
        }
    }

    fn add_store(&mut self, module: &Module, context: &Context, settings: &Settings) {
        let (store, at, tunables) = (Structure::Store, POINTER.vm_store_context(), &settings.tunables);
        self.add_pointer(context.store(), store);
        self.add_pointer(context.type_ids(), Structure::TypeIds);
        self.add(store, at.stack_limit(), 8, Content::StackLimit, Writers::Runtime);
        if tunables.consume_fuel {
            self.add(store, at.fuel_consumed(), 8, Content::Number, Writers::Any);
        }
        if tunables.epoch_interruption {
            self.add_pointer(context.epoch(), Structure::Epoch);
            self.add(Structure::Epoch, 0u32, 8, Content::Number, Writers::Runtime);
            self.add(store, at.epoch_deadline(), 8, Content::Number, Writers::Runtime);
        }
        if tunables.concurrency_support {
            self.add(store, at.current_thread(), 8, Content::Thread, Writers::Any);
            self.add(
                store,
                at.component_context(),
                4 * NUM_COMPONENT_CONTEXT_SLOTS as u32,
                Content::Number,
                Writers::Any,
            );
        }
        if !module.needs_gc_heap && is_early_release() {
            self.add(store, at.gc_heap(), 16, Content::MissingHeap, Writers::Runtime);
        }
        // Only then has the runtime made the heap.
        if let Some(collector) = tunables.collector.filter(|_| module.needs_gc_heap) {
            let heap = self.add_region(Some(Region::gc_heap(settings)));
            self.add_definition(store, at.gc_heap().into(), heap);
            self.add_pointer(context.collector(), Structure::Collector);
            let words = if collector == Collector::DeferredReferenceCounting { 3 } else { 1 };
            self.add(Structure::Collector, 0u32, 4 * words, Content::Number, Writers::Any);
            if collector == Collector::Copying {
                // The end of the space that it allocates from.
                self.add(Structure::Collector, 4u32, 4, Content::Length(heap), Writers::Runtime);
            }
        }
    }

    /// The field that has the byte at `offset`.
    pub(crate) fn field(&self, of: Structure, offset: u32) -> Option<Field> {
        let fields = self.fields.get(&of)?;
        let field = fields[..fields.partition_point(|field| field.offset <= offset)].last()?;
        (offset - field.offset < field.bytes).then_some(*field)
    }

    pub(crate) fn region(&self, id: RegionId) -> &Region {
        self.regions[id as usize].as_ref().expect("only a region that is there gets an id")
    }

    pub(crate) fn table(&self, index: u64) -> Option<RegionId> {
        let id = self.first_table
            + usize::try_from(index).ok().filter(|&own| own < self.first_elements - self.first_table)?;
        self.regions[id].is_some().then_some(id as RegionId)
    }

    pub(crate) fn elements(&self, index: u64) -> Option<RegionId> {
        let id = self.first_elements.checked_add(usize::try_from(index).ok()?)?;
        matches!(self.regions.get(id)?.as_ref()?.kind, super::RegionKind::Elements(_)).then_some(id as RegionId)
    }
}
