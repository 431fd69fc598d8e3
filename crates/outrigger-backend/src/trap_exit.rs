//! Clears the upper halves of x64's vector registers where a trap leaves wasm, since a fault in a wide loop skips the
//! loop's own `vzeroupper`. On Intel's cores every later SSE instruction of the host would wait for those halves.
//!
//! Wasmtime resumes after a trap in the exception handler of the trampoline that it entered by. Cranelift alone compiles
//! those, and CLIF has no such instruction, so a fence of the same length holds its place.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{ExceptionTableItem, Function, InstBuilder, Opcode, SourceLoc};

const MFENCE: [u8; 3] = [0x0f, 0xae, 0xf0];
pub(crate) const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];

/// Shows that every fence of a function only holds a place.
pub struct Placeholders(());

/// Puts a fence in each handler. A function that needs a fence of its own is no trampoline of that kind, and is left alone.
pub fn reserve(trampoline: &mut Function) -> Option<Placeholders> {
    let (dfg, layout, mut handlers) = (&trampoline.dfg, &trampoline.layout, Vec::new());
    // By instruction, since `Function::clear` keeps the exception tables of the context's earlier functions.
    for inst in layout.blocks().flat_map(|block| layout.block_insts(block)) {
        if matches!(dfg.insts[inst].opcode(), Opcode::Fence | Opcode::AtomicStore) {
            return None;
        }
        let Some(table) = dfg.insts[inst].exception_table() else { continue };
        for item in dfg.exception_tables[table].items() {
            if let ExceptionTableItem::Default(handler) = item {
                handlers.push(handler.block(&dfg.value_lists));
            }
        }
    }
    for handler in handlers {
        // Nothing else in a trampoline has a source location, so this starts a range, by which it is found.
        FuncCursor::new(trampoline).at_first_insertion_point(handler).with_srcloc(SourceLoc::new(1)).ins().fence();
    }
    Some(Placeholders(()))
}

impl Placeholders {
    pub fn fill(self, code: &mut CompiledCode) {
        for start in Vec::from_iter(code.buffer.get_srclocs_sorted().iter().map(|range| range.start as usize)) {
            if let Some(bytes) = code.buffer.data_mut()[start..].first_chunk_mut().filter(|bytes| **bytes == MFENCE) {
                *bytes = VZEROUPPER;
            }
        }
    }
}
