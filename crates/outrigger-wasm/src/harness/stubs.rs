//! A module that stands in for a program's unknown imports. It exports each by its number.

use anyhow::{Result, bail};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ConstExpr, ExportKind, ExportSection, Function, FunctionSection, GlobalSection, Instruction,
    MemorySection, Module, RawSection, SectionId, TableSection, TagSection, ValType,
};
use wasmtime_environ::wasmparser::types::TypesRef;
use wasmtime_environ::wasmparser::{self, Import, TypeRef};

use crate::sections::Sections;

/// What a stubbed function does.
#[derive(Clone, Copy, PartialEq)]
pub enum Stub {
    GivesZeros,
    Traps,
}

/// `None` for a type that has none.
fn zero(ty: wasmparser::ValType) -> Option<Instruction<'static>> {
    Some(match RoundtripReencoder.val_type(ty).ok()? {
        ValType::I32 => Instruction::I32Const(0),
        ValType::I64 => Instruction::I64Const(0),
        ValType::F32 => Instruction::F32Const(0.0.into()),
        ValType::F64 => Instruction::F64Const(0.0.into()),
        ValType::V128 => Instruction::V128Const(0),
        ValType::Ref(reference) => Instruction::RefNull(reference.nullable.then_some(reference.heap_type)?),
    })
}

pub(super) fn module(program: &Sections, types: TypesRef, imports: &[Import], stub: Stub) -> Result<Vec<u8>> {
    let (mut functions, mut tables, mut memories, mut tags) =
        (FunctionSection::new(), TableSection::new(), MemorySection::new(), TagSection::new());
    let (mut globals, mut exports, mut code, copy) =
        (GlobalSection::new(), ExportSection::new(), CodeSection::new(), &mut RoundtripReencoder);
    for (number, import) in imports.iter().enumerate() {
        let (kind, count) = match import.ty {
            TypeRef::Func(ty) | TypeRef::FuncExact(ty) => {
                let results = types[types.core_type_at_in_module(ty)].unwrap_func().results().iter();
                let zeros =
                    results.map(|&ty| zero(ty)).collect::<Option<Vec<_>>>().filter(|_| stub == Stub::GivesZeros);
                let mut body = Function::new([]);
                zeros.unwrap_or(vec![Instruction::Unreachable]).iter().for_each(|each| _ = body.instruction(each));
                code.function(body.instruction(&Instruction::End));
                (ExportKind::Func, functions.function(ty).len())
            }
            TypeRef::Table(ty) => (ExportKind::Table, tables.table(copy.table_type(ty)?).len()),
            TypeRef::Memory(ty) => (ExportKind::Memory, memories.memory(copy.memory_type(ty)?).len()),
            TypeRef::Tag(ty) => (ExportKind::Tag, tags.tag(copy.tag_type(ty)?).len()),
            TypeRef::Global(ty) => match zero(ty.content_type) {
                Some(zero) => {
                    (ExportKind::Global, globals.global(copy.global_type(ty)?, &ConstExpr::extended([zero])).len())
                }
                None => bail!(
                    "the import `{}` cannot be stubbed: its type has no default value",
                    import.name.escape_debug()
                ),
            },
        };
        exports.export(&number.to_string(), kind, count - 1);
    }
    let mut module = Module::new();
    module.section(&RawSection { id: SectionId::Type as u8, data: program.get(SectionId::Type).unwrap_or(&[0]) });
    module.section(&functions).section(&tables).section(&memories);
    // Even an empty one needs the exceptions proposal.
    if !tags.is_empty() {
        module.section(&tags);
    }
    module.section(&globals).section(&exports).section(&code);
    Ok(module.finish())
}
