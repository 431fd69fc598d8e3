//! Finds where a component takes its modules' imported functions from. Code calls those of a known module directly, and
//! passes one import's context to another of the same instance.

use foldhash::HashMap;
use wasmtime_environ::component::{Component, CoreDef, Export, ExportItem, GlobalInitializer, InstantiateModule};
use wasmtime_environ::{CompiledModuleInfo, EntityIndex, Initializer};

use super::Instance;

/// Whose context an imported function takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// The instantiation with this number, which is of this module.
    Instance { number: usize, module: usize },
    /// The component's own, for a trampoline or an intrinsic.
    Component,
}

struct Instantiation {
    module: usize,
    /// For each function that it imports.
    origins: Vec<Option<Origin>>,
}

pub(super) fn resolve(component: &Component, modules: &[&CompiledModuleInfo], instances: &mut [Instance]) {
    // `None` for a module that the host supplies.
    let mut made: Vec<Option<Instantiation>> = Vec::new();
    for initializer in &component.initializers {
        let GlobalInitializer::InstantiateModule(instantiation, ..) = initializer else { continue };
        let InstantiateModule::Static(module, arguments) = instantiation else {
            made.push(None);
            continue;
        };
        let (module, mut origins) = (module.as_u32() as usize, Vec::new());
        for (initializer, argument) in modules[module].module.initializers.iter().zip(arguments.iter()) {
            if let Initializer::Import { index: EntityIndex::Function(_), .. } = initializer {
                origins.push(origin(argument, &made, modules));
            }
        }
        made.push(Some(Instantiation { module, origins }));
    }

    let mut by_module = Vec::from_iter(modules.iter().map(|_| Some(Vec::new())));
    for Instantiation { module, origins } in made.iter().flatten() {
        by_module[*module].get_or_insert_default().push(&origins[..]);
    }
    // The host may instantiate a module that is exported with anything.
    for export in component.export_items.values() {
        if let Export::ModuleStatic { index, .. } = export {
            by_module[index.as_u32() as usize] = None;
        }
    }
    for ((instance, info), instantiations) in instances.iter_mut().zip(modules).zip(by_module) {
        if let Some(instantiations) = instantiations {
            note_origins(instance, info.module.num_imported_funcs, &instantiations);
        }
    }
}

/// Keeps what holds in every instantiation of a module.
fn note_origins(instance: &mut Instance, imports: usize, instantiations: &[&[Option<Origin>]]) {
    let mut first_with = HashMap::default();
    for (index, function) in instance.functions.iter_mut().take(imports).enumerate() {
        let origins: Option<Vec<Origin>> = instantiations.iter().map(|origins| *origins.get(index)?).collect();
        let Some(origins) = origins else { continue };
        let module_of =
            |origin: &Origin| if let Origin::Instance { module, .. } = *origin { Some(module) } else { None };
        let first = origins.first().and_then(module_of);
        function.defined_in = first.filter(|_| origins.iter().all(|origin| module_of(origin) == first));
        function.shares_context_with = *first_with.entry(origins).or_insert(index as u32);
    }
}

fn origin(argument: &CoreDef, made: &[Option<Instantiation>], modules: &[&CompiledModuleInfo]) -> Option<Origin> {
    let export = match argument {
        CoreDef::Export(export) => export,
        CoreDef::Trampoline(_) | CoreDef::UnsafeIntrinsic(_) => return Some(Origin::Component),
        _ => return None,
    };
    let ExportItem::Index(EntityIndex::Function(function)) = export.item else { return None };
    let number = export.instance.as_u32() as usize;
    let Instantiation { module, origins } = made.get(number)?.as_ref()?;
    if modules[*module].module.is_imported_function(function) {
        *origins.get(function.as_u32() as usize)?
    } else {
        Some(Origin::Instance { number, module: *module })
    }
}
