//! Finds the imports that a component always satisfies from one of its own modules. Their code is called directly.

use foldhash::HashMap;
use wasmtime_environ::component::{Component, CoreDef, Export, ExportItem, GlobalInitializer, InstantiateModule};
use wasmtime_environ::{CompiledModuleInfo, EntityIndex};

use super::Instance;

/// For each function that a module imports, the module that defines it, if that is known.
type Origins = Vec<Option<usize>>;

pub(super) fn resolve(component: &Component, modules: &[&CompiledModuleInfo], instances: &mut [Instance]) {
    // For each instantiation in order: its module, and what it imports.
    let mut made: Vec<Option<(usize, Origins)>> = Vec::new();
    let mut agreed: HashMap<usize, Origins> = HashMap::default();
    for initializer in &component.initializers {
        let GlobalInitializer::InstantiateModule(instantiation, ..) = initializer else { continue };
        let InstantiateModule::Static(index, arguments) = instantiation else {
            made.push(None);
            continue;
        };
        let (index, mut origins) = (index.as_u32() as usize, Vec::new());
        for (initializer, argument) in modules[index].module.initializers.iter().zip(arguments.iter()) {
            if let wasmtime_environ::Initializer::Import { index: EntityIndex::Function(_), .. } = initializer {
                origins.push(origin(argument, &made, modules));
            }
        }
        let so_far = agreed.entry(index).or_insert_with(|| origins.clone());
        so_far.truncate(origins.len());
        for (known, origin) in so_far.iter_mut().zip(&origins) {
            known.take_if(|known| Some(*known) != *origin);
        }
        made.push(Some((index, origins)));
    }
    // The host may instantiate a module that is exported with anything.
    for export in component.export_items.values() {
        if let Export::ModuleStatic { index, .. } = export {
            agreed.remove(&(index.as_u32() as usize));
        }
    }
    for (index, origins) in agreed {
        for (function, origin) in instances[index].functions.iter_mut().zip(origins) {
            function.defined_in = origin;
        }
    }
}

fn origin(argument: &CoreDef, made: &[Option<(usize, Origins)>], modules: &[&CompiledModuleInfo]) -> Option<usize> {
    let CoreDef::Export(export) = argument else { return None };
    let ExportItem::Index(EntityIndex::Function(function)) = export.item else { return None };
    let (module, origins) = made.get(export.instance.as_u32() as usize)?.as_ref()?;
    if modules[*module].module.is_imported_function(function) {
        *origins.get(function.as_u32() as usize)?
    } else {
        Some(*module)
    }
}
