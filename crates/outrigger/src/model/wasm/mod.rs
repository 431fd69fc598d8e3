//! Reads what a WebAssembly binary says of its functions. The embedder validates it; here a fault only ends the reading.

mod hints;
pub mod profile;
mod tables;

use outrigger_ir::warning::warn;
use wasmparser::{CustomSectionReader, FunctionBody, Operator, Parser, Payload, Result, TypeRef};

use self::tables::Tables;
use super::module::{Body, Profile, Site, Wasm};

/// A longer body is not read to see whether it is a leaf. `__multi3` takes about 120 bytes.
const MAX_LEAF_BYTES: usize = 1024;

#[derive(Default)]
struct Sections<'a> {
    bodies: Vec<FunctionBody<'a>>,
    custom: Vec<CustomSectionReader<'a>>,
    imported_functions: u32,
    has_memory64: bool,
    tables: Tables,
}

impl<'a> Sections<'a> {
    fn read(&mut self, binary: &'a [u8], offset: usize) -> Result<()> {
        for payload in Parser::new(offset as u64).parse_all(binary) {
            let payload = payload?;
            self.tables.read(&payload)?;
            match payload {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Func(_) | TypeRef::FuncExact(_) => self.imported_functions += 1,
                            TypeRef::Memory(memory) => self.has_memory64 |= memory.memory64,
                            TypeRef::Table(_) => self.tables.give_up(),
                            _ => {}
                        }
                    }
                }
                Payload::MemorySection(memories) => {
                    for memory in memories {
                        self.has_memory64 |= memory?.memory64;
                    }
                }
                Payload::CodeSectionEntry(body) => self.bodies.push(body),
                Payload::CustomSection(section) => self.custom.push(section),
                Payload::End(_) => break,
                _ => {}
            }
        }
        Ok(())
    }
}

/// `offset` is the source location of the binary's first byte.
pub(crate) fn read(binary: &[u8], offset: usize) -> Wasm {
    let mut sections = Sections::default();
    if sections.read(binary, offset).is_err() {
        return Wasm::default();
    }
    let Sections { bodies, custom, imported_functions, has_memory64, tables } = sections;
    let mut wasm = Wasm {
        bodies: bodies.iter().map(describe).collect(),
        imported_functions,
        has_memory32: !has_memory64,
        ..Wasm::default()
    };
    let slots = tables.constant_slots(imported_functions);
    let ours = custom.iter().rfind(|section| section.name() == profile::SECTION);
    match ours.map(|section| profile::read(section.data())) {
        Some(Ok(functions)) => {
            for (body, code) in wasm.bodies.iter_mut().zip(&bodies) {
                let counts = functions.get(&profile::hash(code.as_bytes()));
                // Copies of a body share their counts, and each takes only the sites that it has room for.
                body.profile =
                    counts.map_or(Profile::Stale, |counts| Profile::Counted(counts.within(body.range.len())));
            }
            wasm.work = functions.values().map(|counts| counts.work as f32).sum();
        }
        unusable => {
            if let Some(Err(problem)) = unusable {
                warn(format_args!("the module's profile is ignored: {problem}"));
            }
            for section in &custom {
                if let Err(problem) = hints::read(section, imported_functions, &slots, &mut wasm.bodies) {
                    warn(format_args!("the rest of the section `{}` is ignored: {problem}", section.name()));
                }
            }
            wasm.bodies.iter_mut().for_each(hints::sort);
        }
    }
    slots.find_likely_callees(&bodies, &mut wasm.bodies);
    wasm.code_bytes = wasm.bodies.iter().map(|body| body.range.len()).sum();
    wasm.profiled_callers = wasm.bodies.iter().filter(|body| has_counted_call(body)).count();
    wasm
}

fn has_counted_call(body: &Body) -> bool {
    let (Profile::Counted(counts) | Profile::Hinted(counts)) = &body.profile else { return false };
    counts.sites.iter().any(|(_, site)| matches!(site, Site::Runs(_) | Site::Targets(..)))
}

fn describe(code: &FunctionBody) -> Body {
    let mut body = Body { range: code.range(), ..Body::default() };
    let (true, Ok(operators)) = (body.range.len() <= MAX_LEAF_BYTES, code.get_operators_reader()) else { return body };
    let (mut products, mut loops) = (0, false);
    for operator in operators {
        match operator {
            Ok(Operator::I64Mul) => products += 1,
            Ok(Operator::Loop { .. }) => loops = true,
            Ok(Operator::Call { .. } | Operator::CallIndirect { .. } | Operator::CallRef { .. }) | Err(_) => {
                return body;
            }
            Ok(_) => {}
        }
    }
    (body.is_leaf, body.may_be_routine) = (true, products >= 2 && !loops);
    body
}
