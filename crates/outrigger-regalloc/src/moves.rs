//! Moves between registers and webs' slots, and how to put simultaneous ones in order.

use smallvec::SmallVec;

use crate::registers::{Mask, Reg, bit, lowest};
use crate::webs::Web;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Register(Reg),
    Slot(Web),
    /// Holds a value while a cycle of moves is broken.
    Spare,
    /// Holds a register that was borrowed for a move from memory to memory.
    Borrowed,
    /// An operand that is not allocated.
    Fixed,
}

/// A web is stored either at each definition or wherever it leaves its last register. That is decided last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    Always,
    StoredOnEviction,
    StoredAtDefinition,
}

#[derive(Clone, Copy)]
pub(crate) struct Move {
    /// It comes just before this instruction.
    pub inst: u32,
    pub from: Place,
    pub to: Place,
    pub when: When,
    pub is_float: bool,
}

fn register(place: Place) -> Mask {
    if let Place::Register(register) = place { bit(register) } else { 0 }
}

/// Has `emit` do `moves`, which are of one class and write each place at most once, as if all at the same time.
/// `kept` is the registers that hold something afterwards, and `usable` those that may serve as temporaries.
pub(crate) fn sequence(moves: &mut [(Place, Place)], kept: Mask, usable: Mask, mut emit: impl FnMut(Place, Place)) {
    if let [(from, to)] = *moves
        && register(from) | register(to) != 0
    {
        return emit(from, to);
    }
    // Sorted by source, the readers of a place are neighbours. Each group counts those that are still to come.
    moves.sort_unstable();
    let moves = &*moves;
    let group = |place: Place| {
        Some(moves.partition_point(|one| one.0 < place))
            .filter(|&first| moves.get(first).is_some_and(|one| one.0 == place))
    };
    let mut readers: SmallVec<[u32; 16]> = smallvec::smallvec![0; moves.len()];
    let mut writers: SmallVec<[Option<usize>; 16]> = smallvec::smallvec![None; moves.len()];
    let mut ready: SmallVec<[usize; 16]> = SmallVec::new();
    let (mut unread, mut unwritten) = (0, 0);
    for (index, &(from, to)) in moves.iter().enumerate() {
        readers[group(from).expect("it reads that")] += 1;
        (unread, unwritten) = (unread | register(from), unwritten | register(to));
        match group(to) {
            Some(first) => writers[first] = Some(index),
            None => ready.push(index),
        }
    }
    // Stores go first, while there are registers to pass through.
    ready.sort_unstable_by_key(|&index| register(moves[index].1) == 0);
    // The group whose value has been set aside to break a cycle, and where.
    let (mut aside, mut next_cycle): (Option<(usize, Place)>, usize) = (None, 0);
    loop {
        let spare = usable & !unread & (!kept | unwritten);
        let (from, to) = if let Some(index) = ready.pop() {
            let (first, to) = (group(moves[index].0).expect("it reads that"), moves[index].1);
            let from = aside.filter(|aside| aside.0 == first).map_or(moves[index].0, |aside| aside.1);
            readers[first] -= 1;
            if readers[first] == 0 {
                unread &= !register(from);
                ready.extend(writers[first].take());
            }
            unwritten &= !register(to);
            (from, to)
        } else if let Some(first) = (next_cycle..moves.len()).find(|&first| writers[first].is_some()) {
            let place = if spare & !kept != 0 { Place::Register(lowest(spare & !kept)) } else { Place::Spare };
            (aside, next_cycle) = (Some((first, place)), first);
            unread = unread & !register(moves[first].0) | register(place);
            ready.extend(writers[first].take());
            (moves[first].0, place)
        } else {
            return;
        };
        if register(from) | register(to) != 0 {
            emit(from, to);
        } else if spare != 0 {
            for (a, b) in [(from, Place::Register(lowest(spare))), (Place::Register(lowest(spare)), to)] {
                emit(a, b);
            }
        } else {
            let borrowed = Place::Register(lowest(usable));
            let steps = [(borrowed, Place::Borrowed), (from, borrowed), (borrowed, to), (Place::Borrowed, borrowed)];
            for (from, to) in steps {
                emit(from, to);
            }
        }
    }
}
