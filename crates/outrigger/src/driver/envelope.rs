//! Keeps a function's `Notes` between two public calls, `BranchCounts::attach` or `prepare` and the one that compiles.
//!
//! Those share nothing but the function, and unmodified Cranelift has no place in it for a plugin's data. So the notes
//! wait in the constant pool, as an entry that is too long for any instruction to use. No other route needs this.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, ConstantPool, FuncRef, Function, SourceLoc, UserExternalNameRef};

use crate::model::call_graph::Effects;
use crate::model::module::Sandbox;
use crate::model::notes::{BlockCounts, Event, EventKind, Notes, Runs, RuntimeNotes};

const TAG: &[u8; 20] = b"notes for outrigger ";

/// Stands for `None`. As a float it is a NaN.
const NONE: u32 = u32::MAX;

/// Replaces any that the function had.
pub(super) fn put(func: &mut Function, notes: &Notes) {
    take(func);
    let words = encode(notes);
    if words != encode(&Notes::default()) {
        func.dfg.constants.insert(TAG.iter().copied().chain(words.into_iter().flat_map(u32::to_le_bytes)).collect());
    }
}

/// The default if the function has none.
pub(super) fn read(func: &Function) -> Notes {
    let Some(bytes) = find(func) else { return Notes::default() };
    decode(&mut bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))).unwrap_or_default()
}

/// Inlining copies a callee's pool, and the caller would take its notes for its own.
pub(super) fn take(func: &mut Function) -> Notes {
    let notes = read(func);
    if find(func).is_some() {
        // The other entries keep their numbers, and no two may be equal.
        for (&number, data) in std::mem::replace(&mut func.dfg.constants, ConstantPool::new()).iter() {
            let blank = || [number.as_u32().to_le_bytes(); 5].as_flattened().into();
            func.dfg.constants.set(number, if data.as_slice().starts_with(TAG) { blank() } else { data.clone() });
        }
    }
    notes
}

fn find(func: &Function) -> Option<&[u8]> {
    func.dfg.constants.iter().find_map(|(_, data)| data.as_slice().strip_prefix(TAG))
}

fn encode(notes: &Notes) -> Vec<u32> {
    // No public call makes a table call.
    let Notes { wasm_index, counts, memory32, runtime, ignore_second_argument, callee_effects, events, table_calls: _ } =
        notes;
    let float = |number: Option<f32>| number.map_or(NONE, f32::to_bits);
    let mut words = vec![wasm_index.unwrap_or(NONE), u32::from(*memory32)];
    words.extend(
        runtime
            .sandbox
            .map_or([NONE; 3], |it| [it.guards_memories.into(), it.guards_gc_heap.into(), it.min_memory_bytes]),
    );
    let names = [runtime.memory_copy, runtime.memory_fill, runtime.subtype_test];
    words.extend(names.map(|name| name.map_or(NONE, |name| name.as_u32())));
    words.extend(runtime.memory_fields.map_or([NONE; 2], |fields| fields.map(i32::cast_unsigned)));
    words.extend(runtime.globals.map_or([NONE; 2], |(offset, first)| [offset.cast_unsigned(), first]));
    let known = Vec::from_iter(callee_effects.iter().filter_map(|(callee, effects)| Some((callee, (*effects)?))));
    words.push(known.len() as u32);
    for (callee, Effects { can_throw, writes_memory, grows_memory, changed_globals }) in known {
        words.extend([callee.as_u32(), can_throw.into(), writes_memory.into(), grows_memory.into()]);
        words.extend([changed_globals as u32, (changed_globals >> 32) as u32]);
    }
    words.extend([float(counts.calls), float(counts.program_work), counts.branches.len() as u32]);
    for (block, runs) in &counts.branches {
        words.extend([block.as_u32(), float(runs.total), runs.edges.len() as u32]);
        words.extend(runs.edges.iter().flat_map(|&(target, count)| [target.as_u32(), count.to_bits()]));
    }
    words.push(events.len() as u32);
    for event in events {
        words.extend([event.kind as u32, event.srcloc.bits(), event.callee.map_or(NONE, FuncRef::as_u32)]);
    }
    words.extend(ignore_second_argument.iter().map(FuncRef::as_u32));
    words
}

fn decode(words: &mut impl Iterator<Item = u32>) -> Option<Notes> {
    let optional = |word: u32| (word != NONE).then_some(word);
    let float = |word: u32| optional(word).map(f32::from_bits);
    let name = |word: u32| optional(word).map(|number| UserExternalNameRef::new(number as usize));
    let (wasm_index, memory32) = (optional(words.next()?), words.next()? != 0);
    let (memories, gc_heap, min_memory_bytes) = (optional(words.next()?), words.next()?, words.next()?);
    let sandbox = memories.map(|memories| Sandbox {
        guards_memories: memories != 0,
        guards_gc_heap: gc_heap != 0,
        min_memory_bytes,
    });
    let (memory_copy, memory_fill, subtype_test) = (name(words.next()?), name(words.next()?), name(words.next()?));
    let (base, length) = (optional(words.next()?), optional(words.next()?));
    let memory_fields = base.zip(length).map(|(base, length)| [base, length].map(u32::cast_signed));
    let globals = optional(words.next()?).map(u32::cast_signed).zip(optional(words.next()?));
    let mut callee_effects = SecondaryMap::new();
    for _ in 0..words.next()? {
        let callee = FuncRef::with_number(words.next()?)?;
        let (can_throw, writes_memory, grows_memory) = (words.next()? != 0, words.next()? != 0, words.next()? != 0);
        let changed_globals = u64::from(words.next()?) | u64::from(words.next()?) << 32;
        callee_effects[callee] = Some(Effects { can_throw, writes_memory, grows_memory, changed_globals });
    }
    let mut counts = BlockCounts { calls: float(words.next()?), program_work: float(words.next()?), branches: vec![] };
    for _ in 0..words.next()? {
        let (block, total) = (Block::with_number(words.next()?)?, float(words.next()?));
        let mut runs = Runs { total, ..Runs::default() };
        for _ in 0..words.next()? {
            runs.edges.push((Block::with_number(words.next()?)?, float(words.next()?)?));
        }
        counts.branches.push((block, runs));
    }
    let mut events = Vec::new();
    for _ in 0..words.next()? {
        let kind = *EventKind::ALL.get(words.next()? as usize)?;
        events.push(Event { kind, srcloc: SourceLoc::new(words.next()?), callee: FuncRef::with_number(words.next()?) });
    }
    let runtime = RuntimeNotes { memory_copy, memory_fill, memory_fields, subtype_test, globals, sandbox };
    let mut notes = Notes { wasm_index, counts, memory32, runtime, callee_effects, events, ..Notes::default() };
    notes.ignore_second_argument.extend(words.filter_map(FuncRef::with_number));
    Some(notes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Notes {
        let runs = Runs { total: None, edges: [(Block::new(2), 7.0), (Block::new(3), 1.0)].into() };
        let mut notes = Notes {
            wasm_index: Some(4),
            counts: BlockCounts { calls: Some(8.0), program_work: None, branches: vec![(Block::new(1), runs)] },
            memory32: true,
            runtime: RuntimeNotes {
                memory_fields: Some([56, 64]),
                globals: Some((96, 2)),
                sandbox: Some(Sandbox { guards_memories: false, guards_gc_heap: true, min_memory_bytes: 7 }),
                ..RuntimeNotes::default()
            },
            events: vec![Event { kind: EventKind::Inlined, srcloc: SourceLoc::new(9), callee: Some(FuncRef::new(1)) }],
            ..Notes::default()
        };
        notes.ignore_second_argument.insert(FuncRef::new(5));
        notes.callee_effects[FuncRef::new(2)] = Some(Effects { changed_globals: 5 << 40, ..Effects::UNKNOWN });
        notes
    }

    #[test]
    fn notes_come_back_as_they_were_put() {
        let mut func = Function::new();
        put(&mut func, &sample());
        assert_eq!(format!("{:?}", read(&func)), format!("{:?}", sample()));
    }

    #[test]
    fn taking_them_leaves_the_other_constants_where_they_were() {
        let mut func = Function::new();
        put(&mut func, &sample());
        let vector = func.dfg.constants.insert([1; 16][..].into());
        put(&mut func, &sample());
        assert_eq!(take(&mut func).wasm_index, Some(4));
        assert_eq!(read(&func).wasm_index, None);
        assert_eq!(func.dfg.constants.get(vector).as_slice(), [1; 16]);
    }
}
