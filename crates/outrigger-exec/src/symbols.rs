//! Gives the names in CLIF text a place in a `Module`.

use anyhow::Result;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_module::{FuncOrDataId, Linkage, Module};

/// `%sum` is `sum`, and `u0:3` is `u0_3`.
pub fn symbol(clif_name: &str) -> String {
    clif_name.trim_start_matches('%').replace(':', "_")
}

/// A module knows functions and data by its own numbers, so each name in the text is replaced by one of those.
pub fn declare_references(module: &mut impl Module, func: &mut Function) -> Result<()> {
    let params = func.params.clone();
    let written = |name: &ExternalName| {
        matches!(name, ExternalName::User(_) | ExternalName::TestCase(_))
            .then(|| symbol(&name.display(Some(&params)).to_string()))
    };
    let numbered = |func: &mut Function, id| {
        let (namespace, index) = match id {
            FuncOrDataId::Func(id) => (0, id.as_u32()),
            FuncOrDataId::Data(id) => (1, id.as_u32()),
        };
        ExternalName::user(func.declare_imported_user_function(UserExternalName { namespace, index }))
    };
    for callee in func.dfg.ext_funcs.keys() {
        let Some(name) = written(&func.dfg.ext_funcs[callee].name) else { continue };
        let signature = &func.dfg.signatures[func.dfg.ext_funcs[callee].signature];
        let id = match module.get_name(&name) {
            Some(id) => id,
            None => FuncOrDataId::Func(module.declare_function(&name, Linkage::Import, signature)?),
        };
        func.dfg.ext_funcs[callee].name = numbered(func, id);
    }
    for global in func.global_values.keys() {
        let GlobalValueData::Symbol { ref name, offset, colocated, tls } = func.global_values[global] else { continue };
        let Some(name) = written(name) else { continue };
        let id = match module.get_name(&name) {
            Some(id) => id,
            None => FuncOrDataId::Data(module.declare_data(&name, Linkage::Import, true, tls)?),
        };
        func.global_values[global] = GlobalValueData::Symbol { name: numbered(func, id), offset, colocated, tls };
    }
    Ok(())
}
