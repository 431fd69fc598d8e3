//! Reads an artifact into plain tables, so that nothing later depends on its being well formed.

mod builtins;
mod imports;
mod instance;
mod layout;
mod linkage;
mod records;
mod regions;
mod settings;
mod types;

use std::fmt;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use wasmtime_environ::component::ComponentArtifacts;
use wasmtime_environ::{
    Abi, BuiltinFunctionIndex, CompiledFunctionsTable, CompiledModuleInfo, FuncKey, ModuleStartup, ModuleTypes,
    StaticModuleIndex, obj,
};

pub(crate) use self::builtins::Builtin;
pub(crate) use self::instance::{Content, Field, FuncField, Instance, Structure};
pub(crate) use self::layout::is_early_release;
pub(crate) use self::linkage::{CallTable, Terms};
pub(crate) use self::records::Records;
pub(crate) use self::regions::{References, Region, RegionId, RegionKind};
pub(crate) use self::settings::Settings;
pub(crate) use self::types::{FuncType, Location, Signature, TypeId, Types};
use crate::claims::{self, Claims};

/// Offsets in the text section are kept in 32 bits, with room to spare.
const MAX_TEXT_BYTES: usize = 1 << 31;

/// Why an artifact could not be checked at all. It completes a sentence that starts with the file's name.
#[derive(Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

fn damaged(part: &str) -> Error {
    Error(format!("is cut short or damaged, or not of Wasmtime {}: its {part} cannot be read", crate::RELEASE))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Body,
    /// It falls through to the body.
    PublicEntry,
    /// The trampoline of `memory.copy` or `memory.fill`, if that does short ranges itself.
    Routine(Builtin),
}

/// A piece of code that is checked by itself.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub start: u32,
    pub end: u32,
    pub module: usize,
    /// In its module, with the imports first. `None` for the code that initialises an instance.
    pub index: Option<u32>,
    pub ty: TypeId,
    pub part: Part,
    pub terms: Terms,
    /// Whether a reference or an export can lead to its start.
    pub is_entered_by_outsiders: bool,
}

pub struct Artifact<'a> {
    pub(crate) target: String,
    pub(crate) text: &'a [u8],
    /// The constants of 52's `separate_constant_pool`, and where they are from the text's start. The file is mapped as it is.
    constant_pool: (i128, &'a [u8]),
    pub(crate) settings: Settings,
    pub(crate) records: Records,
    pub(crate) types: Types,
    /// By module.
    pub(crate) instances: Vec<Instance>,
    /// In order of address.
    pub(crate) functions: Vec<Function>,
    /// What a routine's arguments point to.
    pub(crate) routine_instance: Instance,
    /// In order of address.
    pub(crate) call_tables: Vec<CallTable>,
    /// By the address of its trampoline.
    pub(crate) builtins: HashMap<u32, Builtin>,
    /// By module and function.
    names: HashMap<(usize, u32), &'a [u8]>,
}

struct Elf<'a>(ElfFile64<'a, Endianness>);

impl<'a> Elf<'a> {
    /// Empty if there is none. With two, it would be open which of them the runtime takes.
    fn section(&self, name: &str) -> Result<&'a [u8], Error> {
        let mut sections = self.0.sections().filter(|section| section.name() == Ok(name));
        match (sections.next(), sections.next()) {
            (None, _) => Ok(&[]),
            (Some(only), None) if only.relocations().next().is_none() => only.data().map_err(|_| damaged(name)),
            _ => Err(damaged(name)),
        }
    }
}

impl<'a> Artifact<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        // Wasmtime's types trust their own format, and panic where its indices do not agree.
        panic::catch_unwind(AssertUnwindSafe(|| Self::parse(bytes))).unwrap_or_else(|_| Err(damaged("description")))
    }

    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let elf = Elf(ElfFile64::parse(bytes).map_err(|_| damaged("header"))?);
        let (settings, target) = Settings::read(elf.section(obj::ELF_WASM_ENGINE)?)?;
        let info = elf.section(obj::ELF_WASMTIME_INFO)?;
        if elf.0.elf_header().e_flags.get(elf.0.endian()) & layout::COMPONENT_FLAG != 0 {
            let Ok((component, [])) = postcard::take_from_bytes::<ComponentArtifacts>(info) else {
                return Err(damaged("description"));
            };
            let modules = Vec::from_iter(component.static_modules.values());
            let mut this =
                Self::new(&elf, settings, target, &modules, &component.table, component.types.module_types())?;
            imports::resolve(&component.info.component, &modules, &mut this.instances);
            return Ok(this);
        }
        type Description = (CompiledModuleInfo, CompiledFunctionsTable, ModuleTypes);
        let Ok(((module, table, types), [])) = postcard::take_from_bytes::<Description>(info) else {
            return Err(damaged("description"));
        };
        Self::new(&elf, settings, target, &[&module], &table, &types)
    }

    fn new(
        elf: &Elf<'a>,
        settings: Settings,
        target: String,
        modules: &[&CompiledModuleInfo],
        table: &CompiledFunctionsTable,
        types: &ModuleTypes,
    ) -> Result<Self, Error> {
        let (text, name_data) = (elf.section(".text")?, elf.section(obj::ELF_NAME_DATA)?);
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error("has over 2 GiB of code, which is more than can be checked".into()));
        }
        let (mut functions, mut instances, mut names) = (Vec::new(), Vec::new(), HashMap::default());
        let claims = Claims::from_bytes(elf.section(claims::SECTION)?).ok_or_else(|| damaged("conventions"))?;
        let (convention, terms) = (settings.target.convention(), Terms::public(settings.target.convention()));
        for (position, CompiledModuleInfo { module, func_names, .. }) in modules.iter().enumerate() {
            let own = StaticModuleIndex::from_u32(position as u32);
            if module.module_index != own {
                return Err(damaged("description"));
            }
            let mut add = |key, index, ty: wasmtime_environ::EngineOrModuleTypeIndex, is_entered_by_outsiders| {
                let place = table.func_loc(key).ok_or_else(|| damaged("table of functions"))?;
                let (start, end) = (place.start, place.start.saturating_add(place.length));
                let (module, ty, part) = (position, types::id(ty), Part::Body);
                functions.push(Function { start, end, module, index, ty, part, terms, is_entered_by_outsiders });
                Ok(())
            };
            for (index, function) in module.functions.iter() {
                if let Some(defined) = module.defined_func_index(index) {
                    let key = FuncKey::DefinedWasmFunction(own, defined);
                    add(key, Some(index.as_u32()), function.signature, function.is_escaping())?;
                }
            }
            if let ModuleStartup::Always(ty) | ModuleStartup::IfMemoriesNeedInit(ty) = module.startup {
                add(FuncKey::ModuleStartup(Abi::Wasm, own), None, ty, true)?;
            }
            instances.push(Instance::new(module, table, &settings).ok_or_else(|| damaged("description"))?);
            for name in func_names.iter() {
                if let Some(bytes) = name_data.get(name.offset as usize..name.offset as usize + name.len as usize) {
                    names.insert((position, name.idx.as_u32()), bytes);
                }
            }
        }
        let mut builtins = HashMap::default();
        for index in (0..BuiltinFunctionIndex::len()).map(BuiltinFunctionIndex::from_u32) {
            let Some(place) = table.func_loc(FuncKey::WasmToBuiltinTrampoline(index)) else { continue };
            let (builtin, start, end) =
                (Builtin::named(index.name()), place.start, place.start.saturating_add(place.length));
            builtins.insert(start, builtin);
            if claims.has_short_ranges && matches!(builtin, Builtin::Copy | Builtin::Fill) {
                let (part, is_entered_by_outsiders) = (Part::Routine(builtin), false);
                functions.push(Function {
                    start,
                    end,
                    module: 0,
                    index: None,
                    ty: 0,
                    part,
                    terms,
                    is_entered_by_outsiders,
                });
            }
        }
        functions.sort_by_key(|function| function.start);
        let are_apart = functions.windows(2).all(|pair| pair[0].end <= pair[1].start);
        if !are_apart || functions.last().is_some_and(|last| last.end as usize > text.len()) {
            return Err(damaged("table of functions"));
        }
        let functions = linkage::apply(&claims, functions, convention).ok_or_else(|| damaged("conventions"))?;

        let (records, types) = (Records::read(elf)?, Types::new(types, convention));
        let (routine_instance, call_tables) = (Instance::of_routine(), Vec::new());
        let pool = elf.section(".wasmtime.constants")?;
        let pool_start = pool.as_ptr().addr() as i128 - text.as_ptr().addr() as i128;
        let mut this = Self {
            target,
            text,
            constant_pool: (pool_start, pool),
            settings,
            records,
            types,
            instances,
            functions,
            routine_instance,
            call_tables,
            builtins,
            names,
        };
        for &claim in &claims.tables {
            let is_in_order = this.call_tables.last().is_none_or(|last| last.address + last.bytes <= claim.address);
            let table =
                CallTable::read(claim, text, |entry| this.function_at(entry), convention).filter(|_| is_in_order);
            this.call_tables.push(table.ok_or_else(|| damaged("conventions"))?);
        }
        Ok(this)
    }

    /// The bytes at these offsets from the text's start, if all are in the text or in the constant pool.
    pub(crate) fn constants(&self, range: Range<i128>) -> Option<&[u8]> {
        for (start, section) in [(0, self.text), self.constant_pool] {
            if start <= range.start && range.end <= start + section.len() as i128 {
                return section.get((range.start - start) as usize..(range.end - start) as usize);
            }
        }
        None
    }

    /// The number that a load of at most eight bytes reads there.
    pub(crate) fn constant_at(&self, address: i128, bytes: u8) -> Option<u64> {
        let mut word = [0; 8];
        word.get_mut(..bytes.into())?.copy_from_slice(self.constants(address..address + i128::from(bytes))?);
        Some(u64::from_le_bytes(word))
    }

    pub(crate) fn call_table_at(&self, address: u64) -> Option<&CallTable> {
        let position = self.call_tables.binary_search_by_key(&address, |table| table.address.into()).ok()?;
        Some(&self.call_tables[position])
    }

    pub(crate) fn function_around(&self, address: u32) -> Option<&Function> {
        let function = self.functions.get(self.functions.partition_point(|function| function.end <= address))?;
        (function.start <= address).then_some(function)
    }

    pub(crate) fn function_at(&self, entry: u32) -> Option<&Function> {
        self.function_around(entry)
            .filter(|function| function.start == entry && !matches!(function.part, Part::Routine(_)))
    }

    /// As in the artifact's symbols.
    pub(crate) fn name(&self, function: &Function) -> String {
        const MAX_NAME_BYTES: usize = 200;
        if let Part::Routine(builtin) = function.part {
            return format!("wasmtime_builtin_memory_{}", if builtin == Builtin::Copy { "copy" } else { "fill" });
        }
        let Some(index) = function.index else { return format!("wasm[{}]::startup", function.module) };
        let mut name = format!("wasm[{}]::function[{index}]", function.module);
        if let Some(own) = self.names.get(&(function.module, index)) {
            name = name + "::" + &String::from_utf8_lossy(&own[..own.len().min(MAX_NAME_BYTES)]);
        }
        name
    }
}
