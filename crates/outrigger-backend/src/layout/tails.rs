//! Tail duplication: gives an interpreter's handlers their own copies of the dispatch, and hot paths their own return.
//!
//! ```text
//! dispatch: fetch; jmp *table         dispatch: fetch; jmp *table
//! add: ...; jmp dispatch              add: ...; fetch; jmp *table
//! ```
//!
//! Safe because: registers have been allocated, so a copy does just what the jump would have led to.
//! Pays when: the jump is hot. It is saved, and the predictor can tell the handlers apart.

use super::{End, Graph};

/// Caps the instructions and the blocks of a copy.
const MAX_DISPATCH: u32 = 20;
const MAX_RETURN: u32 = 2;
const MAX_BLOCKS: usize = 4;

/// A table is a dispatch if it has this many targets, and runs this often for one call.
const MIN_HANDLERS: usize = 8;
const MIN_TURNS: f32 = 2.0;

/// The share of its runs that a jump must bring, to a dispatch and to a return.
const MIN_SHARE_OF_DISPATCH: f32 = 0.001;
const MIN_SHARE_OF_RETURN: f32 = 0.25;

/// Caps the copies in one function. Each copy of a dispatch takes time for every entry of its table.
const MAX_COPIES: usize = 1024;

/// Copies may add one instruction for this many, and some for a small function.
const GROWTH: u32 = 4;
const FREE_GROWTH: u32 = 256;

/// The blocks that a jump to `first` runs, up to one that does not end in a jump.
pub fn tail(graph: &Graph, first: u32) -> impl Iterator<Item = u32> + Clone {
    std::iter::successors(Some(first), |&block| graph.jump_target(block))
}

/// Marks the blocks that end in a copy of their target's `tail`.
pub fn choose(graph: &Graph, copies: &mut [bool]) {
    let mut jumps: Vec<(u32, u32, u32)> = Vec::new();
    // A jump that is alone in the unlikely arm of a branch costs nothing: the branch goes straight there.
    let mut is_bypassed = vec![false; copies.len()];
    for block in graph.blocks() {
        for &arm in graph.successors(block).iter().filter(|_| graph[block].end != End::Jump) {
            let is_unlikely = graph[block].end != End::Branch || 2.0 * graph[arm].frequency <= graph[block].frequency;
            is_bypassed[arm as usize] = graph[arm].length == 0 && is_unlikely;
        }
        let Some(target) = graph.jump_target(block).filter(|_| !is_bypassed[block as usize]) else { continue };
        let blocks = tail(graph, target).take(MAX_BLOCKS);
        let (length, last) = blocks.clone().fold((0, target), |(length, _), each| (length + graph[each].length, each));
        let share = graph[block].frequency / graph[last].frequency;
        let pays = match graph[last].end {
            End::Table => {
                let is_dispatch = graph.successors(last).len() >= MIN_HANDLERS && graph[last].frequency >= MIN_TURNS;
                is_dispatch && length <= MAX_DISPATCH && share >= MIN_SHARE_OF_DISPATCH
            }
            End::Return => length <= MAX_RETURN && share >= MIN_SHARE_OF_RETURN,
            _ => false,
        };
        if pays && !graph[block].is_cold && !copies[block as usize] && blocks.clone().all(|each| !graph[each].calls) {
            jumps.push((block, target, length + 4));
        }
    }
    jumps.sort_unstable_by_key(|&(block, ..)| (!graph[block].frequency.to_bits(), block));
    let mut budget = FREE_GROWTH + graph.blocks().map(|block| graph[block].length).sum::<u32>() / GROWTH;
    // The hottest jump to each block falls through to the original.
    let mut is_reached = vec![false; copies.len()];
    for (block, target, length) in jumps.into_iter().take(MAX_COPIES) {
        if std::mem::replace(&mut is_reached[target as usize], true) && length <= budget {
            (copies[block as usize], budget) = (true, budget - length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::sketch;

    fn interpreter(dispatch_length: u32) -> usize {
        let handlers: Vec<u32> = (2..10).collect();
        let mut blocks = vec![(1.0, 1, &[1][..]), (64.0, dispatch_length, &handlers[..])];
        blocks.extend([(9.0, 3, &[1][..]); 7].into_iter().chain([(1.0, 1, &[][..])]));
        let mut copies = [false; 10];
        choose(&sketch(&blocks), &mut copies);
        copies.into_iter().filter(|&copies| copies).count()
    }

    #[test]
    fn every_jump_but_one_gets_a_copy_of_a_short_dispatch() {
        assert_eq!([interpreter(6), interpreter(40)], [7, 0]);
    }

    #[test]
    fn an_endless_loop_is_not_followed_for_ever() {
        let mut copies = [false; 3];
        choose(&sketch(&[(1.0, 0, &[1]), (64.0, 0, &[2]), (64.0, 0, &[1])]), &mut copies);
        assert_eq!(copies, [false; 3]);
    }
}
