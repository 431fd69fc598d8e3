//! Compiles functions as an embedder with a `Module` does, all the way to an object file with its unwind tables.

use anyhow::{Result, ensure};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserFuncName};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use object::Object;
use outrigger::{Outrigger, Report};
use outrigger_exec::{declare_references, symbol, without_panicking};

/// Each function is renamed to the number by which the others call it. The first is defined last, so that the others
/// can be inlined in it, or tell it what they clobber.
pub(crate) fn compile(outrigger: &Outrigger, functions: &[Function]) -> Result<Vec<(Context, Report)>> {
    let mut builder = ObjectBuilder::new(outrigger.isa(), "case", default_libcall_names())?;
    builder.unwind_info(true);
    let mut module = outrigger.wrap(ObjectModule::new(builder))?;
    let mut declared = Vec::new();
    for func in functions {
        let linkage = if declared.is_empty() { Linkage::Export } else { Linkage::Local };
        declared.push((module.declare_function(&symbol(&func.name.to_string()), linkage, &func.signature)?, func));
    }
    declared.rotate_left(1);
    let mut compiled = Vec::new();
    for (id, func) in declared {
        let mut ctx = Context::for_function(func.clone());
        ctx.func.name = UserFuncName::user(0, id.as_u32());
        declare_references(&mut module, &mut ctx.func)?;
        let report = module.define_function_with_report(id, &mut ctx)?;
        compiled.push((ctx, report));
    }
    compiled.rotate_right(1);
    let bytes = without_panicking(|| module.into_inner().finish().emit())??;
    let has_tables = object::File::parse(&*bytes)?.section_by_name(".eh_frame").is_some();
    ensure!(has_tables || !outrigger.isa().flags().unwind_info(), "the object file has no unwind tables");
    Ok(compiled)
}
