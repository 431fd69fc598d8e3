//! Adds the counters to a module. All that is new goes at the end of its section, so no index changes.

use anyhow::{Result, ensure};
use outrigger::profile::SECTION;
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, DataCountSection, DataSection, Encode, ExportKind, ExportSection, Function,
    FunctionSection, InstructionSink, MemArg, MemorySection, MemoryType, SectionId, TypeSection, ValType,
};
use wasmtime_environ::wasmparser::{BinaryReader, Data, Export, FunctionBody, Validator};

use super::flow::{self, BUCKETS, Probe};
use super::{COUNTERS, HEADER_BYTES, identity};
use crate::binary::FEATURES;
use crate::sections::Sections;

/// A function that gives the address of the header's last two fields, for a component to lift.
pub(super) const LIST: &str = "outrigger-counters-list";

/// What the probes refer to.
#[derive(Clone, Copy)]
struct Added {
    memory: u32,
    count_target: u32,
}

impl Added {
    fn at(self, offset: u64) -> MemArg {
        MemArg { offset, align: 3, memory_index: self.memory }
    }
}

pub(super) fn module(bytes: &[u8]) -> Result<Vec<u8>> {
    let (original, mut module) = (Sections::of(bytes)?, Sections::of(bytes)?);
    let exports = original.entries::<Export>(SectionId::Export)?;
    ensure!(exports.iter().all(|export| export.name != COUNTERS), "it has counters already; give the original");
    let (types, counters) = (Validator::new_with_features(FEATURES).validate_all(bytes)?, flow::plan(&original)?);
    let (types, bodies) = (types.as_ref(), original.entries::<FunctionBody>(SectionId::Code)?);
    let added = Added { memory: types.memory_count(), count_target: types.function_count() };

    let mut code = CodeSection::new();
    for ((body, probes), index) in
        bodies.iter().zip(&counters.probes).zip(types.function_count() - bodies.len() as u32..)
    {
        let params = types[types.core_function_at(index)].unwrap_func().params().len();
        code.raw(&with_probes(body, params as u32, probes, added)?);
    }
    let mut list = Function::new([]);
    list.instructions().i32_const(HEADER_BYTES as i32 - 8).end();
    module.set(code.function(&count_target(added)).function(&list))?;
    let (mut signatures, first_type) = (TypeSection::new(), types.core_type_count_in_module());
    signatures.ty().function([ValType::I32; 2], [ValType::I32]);
    signatures.ty().function([], [ValType::I32]);
    module.extend(&signatures)?;
    module.extend(FunctionSection::new().function(first_type).function(first_type + 1))?;

    let pages = counters.bytes().div_ceil(1 << 16) as u64;
    let memory =
        MemoryType { minimum: pages, maximum: Some(pages), memory64: false, shared: false, page_size_log2: None };
    module.extend(MemorySection::new().memory(memory))?;
    module.extend(ExportSection::new().export(COUNTERS, ExportKind::Memory, added.memory).export(
        LIST,
        ExportKind::Func,
        added.count_target + 1,
    ))?;
    let header = [&identity(&original)[..], &[0; 4], &u32::try_from(counters.bytes())?.to_le_bytes()].concat();
    module.extend(DataSection::new().active(added.memory, &ConstExpr::i32_const(0), header))?;
    module.set(&DataCountSection { count: original.entries::<Data>(SectionId::Data)?.len() as u32 + 1 })?;
    // These speak of offsets in the code.
    module.remove_custom(|name| name == SECTION || name.starts_with("metadata.code.") || name.starts_with(".debug_"));
    Ok(module.finish())
}

/// The body gets two more locals, for a table's index and its counter's address.
fn with_probes(body: &FunctionBody, params: u32, probes: &[(usize, Probe, u64)], added: Added) -> Result<Vec<u8>> {
    let (bytes, mut copy) = (body.as_bytes(), Vec::new());
    let declared = body.get_locals_reader()?.into_iter().map(|group| Ok(group?.0)).sum::<Result<u32>>()?;
    let (mut reader, index, address) = (BinaryReader::new(bytes, 0), params + declared, params + declared + 1);
    (reader.read_var_u32()? + 1).encode(&mut copy);
    let mut copied = probes[0].0;
    copy.extend(&bytes[reader.current_position()..copied]);
    2u32.encode(&mut copy);
    ValType::I32.encode(&mut copy);
    for &(position, probe, first) in probes {
        copy.extend(&bytes[std::mem::replace(&mut copied, position)..position]);
        let mut code = InstructionSink::new(&mut copy);
        match probe {
            Probe::Count => code.i32_const(0).i32_const(0),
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
