//! Turns a CLIF file's functions into an object file, or defines them in any other `Module`.

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, UserExternalName};
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use outrigger::{ModuleInfo, Outrigger};
use outrigger_exec::{ClifFile, describe_failure};

pub(crate) fn build(file: &ClifFile, outrigger: &Outrigger) -> Result<Vec<u8>> {
    let mut module = ObjectModule::new(ObjectBuilder::new(outrigger.isa(), "outrigger", default_libcall_names())?);
    define_all(&mut module, file, outrigger, false)?;
    Ok(module.finish().emit()?)
}

/// With `inlines`, as a JIT would that shows Outrigger its callees.
pub(crate) fn define_all(
    module: &mut impl Module,
    file: &ClifFile,
    outrigger: &Outrigger,
    inlines: bool,
) -> Result<Vec<FuncId>> {
    let mut ids = Vec::new();
    for function in &file.functions {
        let name = symbol(&function.func.name.to_string());
        ids.push(
            file.attempt(function, || {
                Ok(module.declare_function(&name, Linkage::Export, &function.func.signature)?)
            })?,
        );
    }
    let (mut bodies, known) = (Vec::new(), ModuleInfo::default());
    for function in &file.functions {
        let mut func = function.func.clone();
        file.attempt(function, || declare_references(module, &mut func))?;
        bodies.push(func);
    }
    for ((function, body), &id) in file.functions.iter().zip(&bodies).zip(&ids) {
        file.attempt(function, || {
            let mut ctx = Context::for_function(body.clone());
            if inlines {
                let callee = |name: &UserExternalName| {
                    Some(bodies[ids.iter().position(|id| id.as_u32() == name.index)?].clone())
                };
                outrigger.prepare(&mut ctx, &known, callee)?;
            }
            outrigger.define_function(module, id, &mut ctx).map_err(|error| describe_failure(error, &*outrigger.isa()))
        })?;
    }
    Ok(ids)
}

/// `%sum` is `sum`, and `u0:3` is `u0_3`.
fn symbol(clif_name: &str) -> String {
    clif_name.trim_start_matches('%').replace(':', "_")
}

/// A module knows functions and data by its own numbers, so each name in the text is replaced by one of those.
fn declare_references(module: &mut impl Module, func: &mut Function) -> Result<()> {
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
