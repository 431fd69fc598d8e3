//! Arrays of small structures, such as pixels and complex numbers. Their fields are parted after loading, and joined
//! before storing.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Value, types};

use super::model::{Counted, StreamAccess};
use crate::edit;

const MAX_FIELDS: i64 = 4;

/// How many structures a turn may take, in the order to try.
pub(super) const UNROLLINGS: [i64; 3] = [4, 2, 1];

/// Whether each stream has so many structures a turn, which are loaded whole if at all, and then stored whole if at all.
pub(super) fn are_whole(func: &Function, counted: &Counted, accesses: &[(Inst, StreamAccess)], count: i64) -> bool {
    counted.streams.iter().enumerate().all(|(index, stream)| {
        let own = Vec::from_iter(accesses.iter().filter(|access| access.1.stream == index));
        let Some(&&(_, first)) = own.first() else { return true };
        let (size, stores) = (i64::from(first.bytes), |inst: Inst| func.dfg.insts[inst].opcode().can_store());
        let is_field =
            |place: StreamAccess| place.offset % size == 0 && StreamAccess { offset: first.offset, ..place } == first;
        let covers = |kind: bool| {
            let mut offsets =
                Vec::from_iter(own.iter().filter(|access| stores(access.0) == kind).map(|access| access.1.offset));
            offsets.sort_unstable();
            if !kind {
                offsets.dedup();
            }
            offsets.is_empty() || offsets.into_iter().eq((0..stream.step).step_by(size as usize))
        };
        let is_structure = (2..=MAX_FIELDS).contains(&(stream.step / (count * size)))
            && stream.step % (count * size) == 0
            && own.iter().all(|access| is_field(access.1))
            && own.is_sorted_by_key(|access| stores(access.0))
            && covers(false)
            && covers(true);
        is_structure || own.iter().all(|access| count * i64::from(access.1.bytes) == stream.step)
    })
}

/// One field of the structures in `whole`, which has as many vectors as they have fields.
pub(super) fn part(at: &mut FuncCursor, whole: &[Value], field: usize, size: usize) -> Value {
    gather(at, whole, |byte| (byte / size * whole.len() + field) * size + byte % size)
}

/// The vector at `index` of the structures with these fields.
pub(super) fn join(at: &mut FuncCursor, fields: &[Value], index: usize, size: usize) -> Value {
    gather(at, fields, |byte| {
        let position = (16 * index + byte) / size;
        16 * (position % fields.len()) + position / fields.len() * size + byte % size
    })
}

/// `source` gives each byte's position among those of all the vectors.
fn gather(at: &mut FuncCursor, vectors: &[Value], source: impl Fn(usize) -> usize) -> Value {
    let mut gathered = edit::convert(at, types::I8X16, vectors[0]);
    for (index, &next) in vectors.iter().enumerate().skip(1) {
        let mask: [u8; 16] = std::array::from_fn(|byte| match source(byte) {
            from if from / 16 == index => 16 + from % 16,
            from if index == 1 => from % 16,
            _ => byte,
        } as u8);
        let (mask, next) = (at.func.dfg.immediates.push(mask[..].into()), edit::convert(at, types::I8X16, next));
        gathered = at.ins().shuffle(gathered, next, mask);
    }
    gathered
}
