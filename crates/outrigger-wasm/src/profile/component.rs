//! A component cannot export a memory. So for each instance of its own modules it gets a function that lists the bytes.

use anyhow::{Result, ensure};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, ComponentAliasSection, ComponentExportKind,
    ComponentExportSection, ComponentSectionId, ComponentTypeSection, ComponentValType, ExportKind, PrimitiveValType,
};
use wasmtime_environ::wasmparser::types::TypesRef;
use wasmtime_environ::wasmparser::{
    BinaryReader, ComponentExportSectionReader, Instance, InstanceSectionReader, Validator,
};

use super::COUNTERS;
use super::instrument::LIST;
use crate::binary::FEATURES;
use crate::sections::Sections;

/// The indices of each instance of the component's own modules, and of that module.
pub(super) fn module_instances(component: &Sections, types: TypesRef) -> Result<Vec<(u32, u32)>> {
    let of_kind = |id| component.list.iter().filter(move |section| section.0 == id as u8);
    ensure!(
        types.module_count() as usize == of_kind(ComponentSectionId::CoreModule).count(),
        "a component that imports or exports a core module cannot be profiled"
    );
    let (mut instances, mut index) = (Vec::new(), 0);
    for (_, contents) in of_kind(ComponentSectionId::CoreInstance) {
        for instance in InstanceSectionReader::new(BinaryReader::new(contents, 0))? {
            if let Instance::Instantiate { module_index, .. } = instance? {
                instances.push((index, module_index));
            }
            index += 1;
        }
    }
    ensure!(!instances.is_empty(), "its code is all in nested components; profile those before they are composed");
    Ok(instances)
}

pub(super) fn export_counters(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut component = Sections::of(bytes)?;
    let types = Validator::new_with_features(FEATURES).validate_all(bytes)?;
    let types = types.as_ref();
    let instances = module_instances(&component, types)?;

    let (mut signatures, list) = (ComponentTypeSection::new(), types.component_type_count());
    signatures.defined_type().list(PrimitiveValType::U8);
    signatures.function().params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(list)));
    let (mut aliases, mut lifts, mut exports) =
        (ComponentAliasSection::new(), CanonicalFunctionSection::new(), ComponentExportSection::new());
    for ((instance, _), count) in instances.into_iter().zip(0..) {
        aliases.alias(Alias::CoreInstanceExport { instance, kind: ExportKind::Func, name: LIST });
        aliases.alias(Alias::CoreInstanceExport { instance, kind: ExportKind::Memory, name: COUNTERS });
        lifts.lift(types.function_count() + count, list + 1, [CanonicalOption::Memory(types.memory_count() + count)]);
        exports.export(
            &*format!("{COUNTERS}-n{count}"),
            ComponentExportKind::Func,
            types.component_function_count() + count,
            None,
        );
    }
    let mut more = wasm_encoder::Component::new();
    more.section(&signatures).section(&aliases).section(&lifts).section(&exports);
    let more = more.finish();
    component.list.extend(Sections::of(&more)?.list);
    Ok(component.finish())
}

/// `export_counters` puts them in the last section.
pub(super) fn counter_exports(counting: &[u8]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if let Some((_, contents)) = Sections::of(counting)?.list.last() {
        for export in ComponentExportSectionReader::new(BinaryReader::new(contents, 0))? {
            names.push(export?.name.name.to_owned());
        }
    }
    Ok(names)
}
