//! Has the trampolines of `memory.copy` and `memory.fill` do short ranges themselves.
//!
//! ```text
//! note the exit from wasm;            if length > 256: note the exit from wasm; call the runtime
//! call the runtime                    if length > 16:  move 2, 4, 8 or 16 vectors, half from each end
//!                                     otherwise:       the same with two words, or three bytes
//! ```
//!
//! Safe because: exactly the same bytes are touched, and every load comes before the first store. The caller has checked the
//! bounds. A mispredicted test of the length strays no further than one in the runtime's `memmove` would.
//! Pays when: most ranges are short. The way through the runtime takes about 80 instructions.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, InstBuilder, MemFlagsData, Type, Value, types};

use crate::edit;

/// The vectors that are moved at each end of a range. The most take all of x86_64's registers.
const VECTORS: [i64; 4] = [1, 2, 4, 8];

struct Range {
    to: Value,
    /// An address or a byte.
    from: Value,
    length: Value,
    copies: bool,
}

/// The trampoline's parameters are a context, and those of `memmove` or `memset`.
pub(crate) fn add_to(func: &mut Function, copies: bool) {
    let entry = func.layout.entry_block().expect("a function has an entry");
    let &[_, to, from, length] = func.dfg.block_params(entry) else { unreachable!("it has the runtime's parameters") };
    let (range, long) = (Range { to, from, length, copies }, func.dfg.make_block());
    let first = func.layout.first_inst(entry).expect("it calls the runtime");
    func.layout.split_block(long, first);
    let mut at = FuncCursor::new(func).at_bottom(entry);

    let vectors = range.branch_if_above(&mut at, 16);
    for (least, ty) in [(8, types::I64), (4, types::I32)] {
        let (words, shorter) = (range.branch_if_above(&mut at, least - 1), at.current_block());
        at.goto_bottom(words);
        range.move_ends(&mut at, ty, 1);
        at.goto_bottom(shorter.expect("the cursor is in a block"));
    }
    let bytes = range.branch_if_above(&mut at, 0);
    at.ins().return_(&[]);
    at.goto_bottom(bytes);
    range.move_bytes(&mut at);

    at.goto_bottom(vectors);
    for pieces in VECTORS {
        let longer = range.branch_if_above(&mut at, 32 * pieces);
        range.move_ends(&mut at, types::I8X16, pieces as i32);
        at.goto_bottom(longer);
    }
    at.ins().jump(long, &[]);
}

impl Range {
    /// Gives the block for longer ranges, and goes on in the one for the others.
    fn branch_if_above(&self, at: &mut FuncCursor, bytes: i64) -> Block {
        let [above, rest] = [(); 2].map(|()| at.func.dfg.make_block());
        at.func.layout.append_block(above);
        at.func.layout.append_block(rest);
        let limit = at.ins().iconst(types::I64, bytes);
        let is_above = at.ins().icmp(IntCC::UnsignedGreaterThan, self.length, limit);
        at.ins().brif(is_above, above, &[], rest, &[]);
        at.goto_bottom(rest);
        above
    }

    /// Moves so many pieces from the start, and as many up to the end.
    fn move_ends(&self, at: &mut FuncCursor, ty: Type, pieces: i32) {
        let size = ty.bytes() as i32;
        let starts = (0..pieces).map(|piece| (None, piece * size));
        let ends = (0..pieces).map(|piece| (Some(self.length), (piece - pieces) * size));
        self.move_all(at, ty, starts.chain(ends).collect());
    }

    /// The first, the middle and the last of one to three.
    fn move_bytes(&self, at: &mut FuncCursor) {
        let one = at.ins().iconst(types::I64, 1);
        let half = at.ins().ushr(self.length, one);
        self.move_all(at, types::I8, vec![(None, 0), (Some(half), 0), (Some(self.length), -1)]);
    }

    /// Each place is a value, if any, and a constant to add to both addresses. Then it returns.
    fn move_all(&self, at: &mut FuncCursor, ty: Type, places: Vec<(Option<Value>, i32)>) {
        let flags = MemFlagsData::new().with_notrap();
        let address =
            |at: &mut FuncCursor, start, index: Option<Value>| index.map_or(start, |index| at.ins().iadd(start, index));
        let filling = (!self.copies).then(|| edit::repeated_byte(at, self.from, ty));
        let mut pieces = Vec::new();
        for &(index, offset) in &places {
            pieces.push(filling.unwrap_or_else(|| {
                let source = address(at, self.from, index);
                at.ins().load(ty, flags, source, offset)
            }));
        }
        for (piece, (index, offset)) in pieces.into_iter().zip(places) {
            let destination = address(at, self.to, index);
            at.ins().store(flags, piece, destination, offset);
        }
        at.ins().return_(&[]);
    }
}
