//! A module or a component, read from either format, and the names of its functions.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime_environ::wasmparser::{Encoding, Parser, Payload, Validator, WasmFeatures};
use wasmtime_environ::{
    FuncKey, ModuleEnvironment, ModuleTranslation, ModuleTypesBuilder, StaticModuleIndex, Tunables,
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Custom descriptors would give every `ref.func` an exact type, which Wasmtime cannot translate.
pub(crate) const FEATURES: WasmFeatures = WasmFeatures::all().difference(WasmFeatures::CUSTOM_DESCRIPTORS);

pub struct Binary {
    /// For messages.
    pub name: String,
    pub bytes: Vec<u8>,
    modules: Vec<Range<usize>>,
}

pub struct FunctionName {
    /// From the name section or an export, or else `function N`.
    pub name: String,
    /// In its module, counting the imports first.
    pub index: u32,
    /// As `stop-after` and the flag's report know it.
    pub label: String,
    /// Where its body starts in the binary.
    pub offset: usize,
    pub(crate) key: FuncKey,
}

pub(crate) struct Module<'data> {
    pub translation: ModuleTranslation<'data>,
    pub types: ModuleTypesBuilder,
}

/// Whether a file is meant as WebAssembly, by its extension or by how it starts.
pub fn is_wasm(path: &Path, bytes: &[u8]) -> bool {
    path.extension().is_some_and(|extension| ["wasm", "wat"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
        || wat::Detect::from_bytes(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).is_wasm()
}

impl Binary {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (name, bytes) = (path.display().to_string(), bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes));
        ensure!(!bytes.is_empty(), "{name} is empty");
        let bytes = match bytes.starts_with(b"\0asm") {
            true => bytes.to_vec(),
            false => {
                let text =
                    str::from_utf8(bytes).with_context(|| format!("{name} is neither a wasm binary nor UTF-8 text"))?;
                wat::Parser::new().parse_str(Some(path), text)?
            }
        };
        let validated = Validator::new_with_features(FEATURES).validate_all(&bytes).map(drop);
        validated.with_context(|| format!("{name} is not valid WebAssembly"))?;
        let modules = Parser::new(0).parse_all(&bytes).map_while(Result::ok).filter_map(|payload| match payload {
            Payload::Version { encoding: Encoding::Module, range, .. } if range.start == 0 => Some(0..bytes.len()),
            Payload::ModuleSection { unchecked_range, .. } => Some(unchecked_range),
            _ => None,
        });
        Ok(Self { name, modules: modules.collect(), bytes })
    }

    pub fn is_component(&self) -> bool {
        Parser::is_component(&self.bytes)
    }

    /// Whether any of its modules does.
    pub fn defines_odd_number_of_tags(&self) -> bool {
        let mut payloads = Parser::new(0).parse_all(&self.bytes);
        payloads.any(|payload| matches!(payload, Ok(Payload::TagSection(tags)) if tags.count() % 2 == 1))
    }

    pub fn function_names(&self) -> Result<Vec<FunctionName>> {
        Ok(self.modules(&Tunables::default_u64())?.iter().flat_map(Module::function_names).collect())
    }

    pub(crate) fn modules(&self, tunables: &Tunables) -> Result<Vec<Module<'_>>> {
        let modules = self.modules.iter().zip(0..).map(|(range, index)| {
            let mut validator = Validator::new_with_features(FEATURES);
            let mut types = ModuleTypesBuilder::new(&validator);
            let environment =
                ModuleEnvironment::new(tunables, &mut validator, &mut types, StaticModuleIndex::from_u32(index));
            let translation = environment.translate(Parser::new(range.start as u64), &self.bytes[range.clone()]);
            let mut translation = translation.map_err(|error| anyhow!("{}: {error:#}", self.name))?;
            // As Wasmtime's translator of components does. Source locations are offsets in the whole binary.
            translation.wasm_module_offset = range.start as u64;
            Ok(Module { translation, types })
        });
        modules.collect()
    }
}

impl Module<'_> {
    pub(crate) fn function_names(&self) -> Vec<FunctionName> {
        let (translation, module) = (&self.translation, &self.translation.module);
        let exports = module.exports.iter().filter_map(|(name, entity)| match entity {
            wasmtime_environ::EntityIndex::Function(index) => Some((*index, &module.strings[*name])),
            _ => None,
        });
        let mut names: std::collections::HashMap<_, &str> = exports.collect();
        names.extend(&translation.debuginfo.name_section.func_names);
        let functions = translation.function_body_inputs.iter().map(|(defined, input)| {
            let (index, key) =
                (module.func_index(defined), FuncKey::DefinedWasmFunction(translation.module_index(), defined));
            let mut name = String::new();
            match names.get(&index).filter(|name| !name.is_empty()) {
                // The demangler would read a name such as `f` as C++'s code for a type.
                Some(plain) if !plain.starts_with('_') => name = plain.to_string(),
                Some(mangled) => _ = wasmtime_environ::demangle_function_name(&mut name, mangled),
                None => name = format!("function {}", index.as_u32()),
            }
            let label = outrigger::wasm_label(key.into_raw_parts().0, index.as_u32());
            FunctionName { name, index: index.as_u32(), label, offset: input.body.range().start, key }
        });
        functions.collect()
    }
}
