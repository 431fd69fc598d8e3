//! Reads what a WebAssembly binary says of its functions. The embedder validates it; here a fault only ends the reading.

mod balance;
mod cold;
mod graph;
mod hints;
pub mod profile;
mod scan;
mod tables;
mod types;

use outrigger_ir::warning::warn;
use wasmparser::{
    CustomSectionReader, ElementItems, Export, ExternalKind, FunctionBody, Parser, Payload, Result, TypeRef,
};

use self::scan::{Scan, Target};
use self::tables::Tables;
use self::types::Types;
use super::module::{Body, Profile, Site, Wasm};

/// A longer body is never taken for a routine. `__multi3` takes about 120 bytes.
const MAX_ROUTINE_BYTES: usize = 1024;

#[derive(Default)]
struct Sections<'a> {
    bodies: Vec<FunctionBody<'a>>,
    custom: Vec<CustomSectionReader<'a>>,
    imported_functions: u32,
    /// Of all the functions, imports first.
    function_types: Vec<u32>,
    start_function: Option<u32>,
    /// Those that are exported, that start the module, or that a segment lists.
    named_functions: Vec<u32>,
    has_memory64: bool,
    types: Types,
    tables: Tables,
}

impl<'a> Sections<'a> {
    fn read(&mut self, binary: &'a [u8], offset: usize) -> Result<()> {
        for payload in Parser::new(offset as u64).parse_all(binary) {
            let payload = payload?;
            self.tables.read(&payload)?;
            match payload {
                Payload::TypeSection(types) => self.types.read(types)?,
                Payload::FunctionSection(types) => {
                    for ty in types {
                        self.function_types.push(ty?);
                    }
                }
                Payload::StartSection { func, .. } => {
                    self.start_function = Some(func);
                    self.named_functions.push(func);
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        if let Export { kind: ExternalKind::Func, index, .. } = export? {
                            self.named_functions.push(index);
                        }
                    }
                }
                Payload::ElementSection(segments) => {
                    for segment in segments {
                        if let ElementItems::Functions(functions) = segment?.items {
                            self.named_functions.extend(functions.into_iter().map_while(Result::ok));
                        }
                    }
                }
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        match import?.ty {
                            TypeRef::Func(ty) | TypeRef::FuncExact(ty) => {
                                self.imported_functions += 1;
                                self.function_types.push(ty);
                            }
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
    let Ok(scans) = sections.bodies.iter().map(Scan::of).collect::<Result<Vec<Scan>>>() else { return Wasm::default() };
    if scans.iter().any(|scan| scan.writes_table) {
        sections.tables.give_up();
    }
    let Sections { ref bodies, ref custom, imported_functions, ref tables, .. } = sections;
    let all_slots = tables.all_slots().filter(|_| !scans.iter().any(|scan| scan.grows_table));
    let (graph, table) = graph::build(&sections, &scans, all_slots.as_deref());
    let mut wasm = Wasm {
        bodies: bodies.iter().zip(&scans).map(|(code, scan)| describe(&sections, code, scan)).collect(),
        imported_functions,
        start_body: sections.start_function.and_then(|function| function.checked_sub(imported_functions)),
        has_memory32: !sections.has_memory64,
        has_continuations: sections.types.has_continuations,
        graph,
        table: table.into(),
        ..Wasm::default()
    };
    for (body, is_cold) in wasm.bodies.iter_mut().zip(cold::find(&sections, &scans, &wasm.graph)) {
        body.is_cold = is_cold;
    }
    let slots = tables.constant_slots(imported_functions, &sections.function_types);
    let ours = custom.iter().rfind(|section| section.name() == profile::SECTION);
    match ours.map(|section| profile::read(section.data())) {
        Some(Ok(functions)) => {
            for (body, code) in wasm.bodies.iter_mut().zip(bodies) {
                let counts = functions.get(&profile::hash(code.as_bytes()));
                // Copies of a body share their counts, and each takes only the sites that it has room for.
                body.profile =
                    counts.map_or(Profile::Stale, |counts| Profile::Counted(counts.within(body.range.len())));
            }
            wasm.work = functions.values().map(|counts| counts.work as f32).sum();
            forget_unreached_neighbours(&mut wasm);
        }
        unusable => {
            if let Some(Err(problem)) = unusable {
                warn(format_args!("the module's profile is ignored: {problem}"));
            }
            for section in custom {
                if let Err(problem) = hints::read(section, imported_functions, &slots, &mut wasm.bodies) {
                    warn(format_args!("the rest of the section `{}` is ignored: {problem}", section.name()));
                }
            }
            wasm.bodies.iter_mut().for_each(hints::sort);
        }
    }
    slots.find_likely_callees(&scans, &mut wasm.bodies);
    wasm.code_bytes = wasm.bodies.iter().map(|body| body.range.len()).sum();
    wasm.profiled_callers = wasm.bodies.iter().filter(|body| has_counted_call(body)).count();
    wasm
}

/// What a hot function may call, but did not in the training, is compiled as it would be with no profile.
fn forget_unreached_neighbours(wasm: &mut Wasm) {
    let (graph, mut near) = (&wasm.graph, vec![false; wasm.graph.nodes.len()]);
    let mut pending = Vec::from_iter((0..wasm.bodies.len()).filter(|&index| wasm.is_hot(&wasm.bodies[index])));
    while let Some(caller) = pending.pop() {
        for &callee in graph.nodes[caller].callees.iter().chain(&graph.nodes[caller].tail_callees) {
            // A node past the functions stands for those of one type in the table.
            if !std::mem::replace(&mut near[callee as usize], true) && callee as usize >= graph.functions {
                pending.push(callee as usize);
            }
        }
    }
    for (body, is_near) in wasm.bodies.iter_mut().zip(near) {
        if is_near && matches!(&body.profile, Profile::Counted(counts) if counts.calls == 0) {
            body.profile = Profile::Absent;
        }
    }
}

fn has_counted_call(body: &Body) -> bool {
    let (Profile::Counted(counts) | Profile::Hinted(counts)) = &body.profile else { return false };
    counts.sites.iter().any(|(_, site)| matches!(site, Site::Runs(_) | Site::Targets(..)))
}

fn describe(sections: &Sections, code: &FunctionBody, scan: &Scan) -> Body {
    let (range, is_leaf, mut table_calls) = (code.range(), scan.calls.is_empty(), Vec::new());
    for call in &scan.calls {
        if let Target::Table(ty) = call.target
            && let Some(class) = sections.types.get(ty).class
        {
            table_calls.push((call.offset, sections.bodies.len() as u32 + class));
        }
    }
    Body {
        warm_bytes: range.len() - scan.dead_end_bytes as usize,
        may_be_routine: is_leaf && !scan.has_loop && scan.wide_products >= 2 && range.len() <= MAX_ROUTINE_BYTES,
        can_return: scan.can_return,
        table_calls,
        range,
        ..Body::default()
    }
}
