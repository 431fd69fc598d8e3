//! Turns a CLIF file's functions into an object file, or defines them in any other `Module`.

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::UserExternalName;
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use outrigger::{ModuleInfo, Outrigger};
use outrigger_exec::{ClifFile, declare_references, describe_failure, symbol};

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
