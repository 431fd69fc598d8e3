//! Adds the counters to a module. All that is new goes at the end of its section, so no index changes.

use anyhow::{Context, Result, ensure};
use outrigger::profile::SECTION;
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, DataCountSection, DataSection, Encode, ExportKind, ExportSection, Function,
    FunctionSection, InstructionSink, MemArg, MemorySection, MemoryType, RefType, SectionId, TableSection, TableType,
    TypeSection, ValType,
};
use wasmtime_environ::wasmparser::types::TypesRef;
use wasmtime_environ::wasmparser::{BinaryReader, Data, Export, ExternalKind, FunctionBody, Validator};

use super::flow::{self, BUCKETS, Probe};
use super::{COUNTERS, HEADER_BYTES, header};
use crate::binary::FEATURES;
use crate::sections::Sections;

/// A function that gives the address of the header's last two fields, for a component to lift.
pub(super) const LIST: &str = "outrigger-counters-list";

/// The export of a table, whose one entry is called when a run or a request is over.
pub(super) const HOOK: &str = "outrigger-hook";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hook {
    None,
    Called,
}

/// The most locals that engines allow a function, with its parameters.
const MAX_LOCALS: u32 = 50_000;

/// What the probes refer to.
#[derive(Clone, Copy)]
struct Added {
    memory: u32,
    count_target: u32,
    count_way: u32,
    call_hook: Option<u32>,
}

impl Added {
    fn at(self, offset: u64) -> MemArg {
        MemArg { offset, align: 3, memory_index: self.memory }
    }
}

pub(super) fn module(bytes: &[u8], hook: Hook) -> Result<Vec<u8>> {
    let (original, mut module) = (Sections::of(bytes)?, Sections::of(bytes)?);
    let exports = original.entries::<Export>(SectionId::Export)?;
    ensure!(exports.iter().all(|export| export.name != COUNTERS), "it has counters already; give the original");
    let (types, counters) = (Validator::new_with_features(FEATURES).validate_all(bytes)?, flow::plan(&original)?);
    let (types, bodies) = (types.as_ref(), original.entries::<FunctionBody>(SectionId::Code)?);
    let [count_target_index, count_way_index, list_index, call_hook_index] =
        [0, 1, 2, 3].map(|added| types.function_count() + added);
    let added = Added {
        memory: types.memory_count(),
        count_target: count_target_index,
        count_way: count_way_index,
        call_hook: (hook == Hook::Called).then_some(call_hook_index),
    };

    let mut code = CodeSection::new();
    for ((body, probes), index) in
        bodies.iter().zip(&counters.probes).zip(types.function_count() - bodies.len() as u32..)
    {
        let params = types[types.core_function_at(index)].unwrap_func().params().len();
        code.raw(&with_probes(body, params as u32, probes, added)?);
    }
    let mut list = Function::new([]);
    list.instructions().i32_const(HEADER_BYTES as i32 - 8).end();
    module.set(code.function(&count_target(added)).function(&count_way(added)).function(&list))?;
    let (mut signatures, first_type) = (TypeSection::new(), types.core_type_count_in_module());
    signatures.ty().function([ValType::I32; 2], [ValType::I32]);
    signatures.ty().function([ValType::I32; 3], [ValType::I32]);
    signatures.ty().function([], [ValType::I32]);
    module.extend(&signatures)?;
    module.extend(FunctionSection::new().function(first_type).function(first_type + 1).function(first_type + 2))?;
    if let Some(index) = added.call_hook {
        add_hook(&mut module, &exports, types, index, first_type + 3)?;
    }

    let pages = counters.bytes().div_ceil(1 << 16) as u64;
    let memory =
        MemoryType { minimum: pages, maximum: Some(pages), memory64: false, shared: false, page_size_log2: None };
    module.extend(MemorySection::new().memory(memory))?;
    module.extend(ExportSection::new().export(COUNTERS, ExportKind::Memory, added.memory).export(
        LIST,
        ExportKind::Func,
        list_index,
    ))?;
    let header = header(&original, &counters)?;
    module.extend(DataSection::new().active(added.memory, &ConstExpr::i32_const(0), header))?;
    module.set(&DataCountSection { count: original.entries::<Data>(SectionId::Data)?.len() as u32 + 1 })?;
    // These speak of offsets in the code.
    module.remove_custom(|name| name == SECTION || name.starts_with("metadata.code.") || name.starts_with(".debug_"));
    let counting = module.finish();
    let validated = Validator::new_with_features(FEATURES).validate_all(&counting);
    validated.context("with its counters it would pass a limit of WebAssembly engines")?;
    Ok(counting)
}

/// Adds the function that calls the hook, with this index and type, and wraps the exports that WASI's worlds enter by.
fn add_hook(module: &mut Sections, exports: &[Export], types: TypesRef, call_hook: u32, own_type: u32) -> Result<()> {
    let (mut signatures, mut functions, mut code) = (TypeSection::new(), FunctionSection::new(), CodeSection::new());
    let (mut body, table) = (Function::new([]), types.table_count());
    // It is still empty while start functions run.
    body.instructions().i32_const(0).table_get(table).ref_is_null().br_if(0);
    body.instructions().i32_const(0).call_indirect(table, own_type).end();
    signatures.ty().function([], []);
    functions.function(own_type);
    code.function(&body);

    let mut new_exports = ExportSection::new();
    for &Export { name, kind, mut index } in exports {
        if kind == ExternalKind::Func && is_entry(name) {
            let signature = types[types.core_function_at(index)].unwrap_func();
            let mut wrapper = Function::new([]);
            for param in 0..signature.params().len() as u32 {
                wrapper.instructions().local_get(param);
            }
            wrapper.instructions().call(index).call(call_hook).end();
            index = call_hook + functions.len();
            functions.function(own_type + signatures.len());
            signatures.ty().func_type(&signature.clone().try_into()?);
            code.function(&wrapper);
        }
        new_exports.export(name, kind.into(), index);
    }
    let one_entry =
        TableType { element_type: RefType::FUNCREF, table64: false, minimum: 1, maximum: Some(1), shared: false };
    module.extend(&signatures)?;
    module.extend(&functions)?;
    module.extend(&code)?;
    module.extend(TableSection::new().table(one_entry))?;
    module.set(new_exports.export(HOOK, ExportKind::Table, table))
}

/// By the names that the component tools give. A function that frees a result, `cabi_post_...`, may call no import.
fn is_entry(export: &str) -> bool {
    let function = export.split_once('#').filter(|(interface, _)| interface.starts_with("wasi:"));
    ["run", "handle"].contains(&function.map_or(export, |(_, function)| function))
}

/// If it has room, the body gets two more locals, for a table's index and its counter's address.
fn with_probes(body: &FunctionBody, params: u32, probes: &[(usize, Probe, u64)], added: Added) -> Result<Vec<u8>> {
    let (bytes, mut copy) = (body.as_bytes(), Vec::new());
    let declared = body.get_locals_reader()?.into_iter().map(|group| Ok(group?.0)).sum::<Result<u32>>()?;
    let (mut reader, index, address) = (BinaryReader::new(bytes, 0), params + declared, params + declared + 1);
    let has_room = address < MAX_LOCALS;
    (reader.read_var_u32()? + u32::from(has_room)).encode(&mut copy);
    let mut copied = probes[0].0;
    copy.extend(&bytes[reader.current_position()..copied]);
    if has_room {
        2u32.encode(&mut copy);
        ValType::I32.encode(&mut copy);
    }
    for &(position, probe, first) in probes {
        copy.extend(&bytes[std::mem::replace(&mut copied, position)..position]);
        let mut code = InstructionSink::new(&mut copy);
        match probe {
            Probe::Count => code.i32_const(0).i32_const(0),
            Probe::Table(entries) if !has_room => {
                code.i32_const(entries as i32).i32_const(first as i32).call(added.count_way);
                continue;
            }
            Probe::Table(entries) => {
                code.local_tee(index)
                    .local_get(index)
                    .i32_const(entries as i32)
                    .local_get(index)
                    .i32_const(entries as i32)
                    .i32_lt_u()
                    .select();
                code.i32_const(3).i32_shl().local_tee(address).local_get(address)
            }
            Probe::Exit => {
                if let Some(call_hook) = added.call_hook {
                    code.call(call_hook);
                }
                continue;
            }
            Probe::Targets => {
                code.i32_const(first as i32).call(added.count_target);
                continue;
            }
        };
        code.i64_load(added.at(first)).i64_const(1).i64_add().i64_store(added.at(first));
    }
    copy.extend(&bytes[copied..]);
    Ok(copy)
}

/// Takes a table's index, its number of entries and its first counter's address, and gives the index back.
fn count_way(added: Added) -> Function {
    let ([index, entries, address], counter) = ([0, 1, 2], added.at(0));
    let mut function = Function::new([]);
    let mut code = function.instructions();
    code.local_get(index).local_get(entries).local_get(index).local_get(entries).i32_lt_u().select();
    code.i32_const(3).i32_shl().local_get(address).i32_add().local_tee(address).local_get(address);
    code.i64_load(counter).i64_const(1).i64_add().i64_store(counter);
    code.local_get(index).end();
    function
}

/// Takes a slot and its call's first bucket, and gives the slot back. Each bucket is a majority vote, after Boyer and Moore:
/// its count is never more than its slot's.
fn count_target(added: Added) -> Function {
    let ([slot, bucket], [holder, count]) = ([0, 1], [0, 8].map(|offset| added.at(offset)));
    let mut function = Function::new([]);
    let mut code = function.instructions();
    code.local_get(slot)
        .i32_const(BUCKETS as i32 - 1)
        .i32_and()
        .i32_const(4)
        .i32_shl()
        .local_get(bucket)
        .i32_add()
        .local_tee(bucket);
    code.i64_load(count)
        .i64_eqz()
        .if_(BlockType::Empty)
        .local_get(bucket)
        .local_get(slot)
        .i64_extend_i32_u()
        .i64_store(holder)
        .end();
    code.local_get(bucket).local_get(bucket).i64_load(count).i64_const(1).i64_const(-1);
    code.local_get(bucket)
        .i64_load(holder)
        .local_get(slot)
        .i64_extend_i32_u()
        .i64_eq()
        .select()
        .i64_add()
        .i64_store(count);
    code.local_get(slot).end();
    function
}
