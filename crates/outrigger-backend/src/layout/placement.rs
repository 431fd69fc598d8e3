//! Chooses the order in which blocks are emitted, after Pettis and Hansen, and the loops to align.
//!
//! It runs after register allocation, which decides whether a split edge has any code. One that has none is not emitted:
//! its label is bound where it leads.

use super::frames::Frame;
use super::{End, Graph};

/// A loop is aligned if it runs this often for one call, and this much more often than it is entered from above.
const MIN_ALIGNED_FREQUENCY: f32 = 8.0;
const MIN_ALIGNED_TURNS: f32 = 4.0;

/// A jump that falls through is not executed at all, where a branch only is not taken.
const JUMP_WORTH: f32 = 2.0;

/// A block that runs less often than this for one call goes after the others.
const RARE: f32 = 1e-3;

#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    /// The blocks that have code.
    pub order: Vec<u32>,
    /// For each block, itself or the one that an empty block leads to.
    pub destinations: Vec<u32>,
    pub is_aligned: Vec<bool>,
}

/// `frames` is empty if the frame is made at the entry. A block that `copies` its tail goes nowhere.
pub fn place(graph: &Graph, frames: &[Frame], copies: &[bool]) -> Placement {
    let (blocks, node) = (graph.blocks(), |block: u32| &graph[block]);
    let frame = |block: u32| frames.get(block as usize).copied().unwrap_or(Frame::Present);
    let successors = |block: u32| if copies[block as usize] { &[] } else { graph.successors(block) }.iter().copied();
    let is_empty = |block: u32| {
        node(block).length == 0
            && node(block).end == End::Jump
            && !copies[block as usize]
            && frame(block) != Frame::Opens
    };
    let mut destinations: Vec<u32> = blocks.clone().collect();
    for block in blocks.clone().skip(1).rev().filter(|&block| is_empty(block)) {
        // A cycle of empty blocks must keep one.
        let target = successors(block).next().filter(|&target| target > block || !is_empty(target));
        destinations[block as usize] = target.map_or(block, |target| destinations[target as usize]);
    }
    let kept = || blocks.clone().filter(|&block| destinations[block as usize] == block);
    let is_cold = |block: u32| block != 0 && (node(block).is_cold || node(block).frequency < RARE);
    let section = |block: u32| if frame(block).is_absent() { 0 } else { 1 + u8::from(is_cold(block)) };

    // Each edge out of a block that is kept, with how often it is taken.
    let edges_of = |from: u32| {
        let (is_jump, destinations) = (successors(from).len() == 1, &destinations);
        successors(from).map(move |to| (node(if is_jump { from } else { to }).frequency, destinations[to as usize]))
    };
    let mut links: Vec<(f32, u32, u32)> = Vec::with_capacity(blocks.len());
    for from in kept().filter(|&from| successors(from).len() <= 2) {
        let worth = if successors(from).len() == 1 { JUMP_WORTH } else { 1.0 };
        let possible = edges_of(from).filter(|&(_, to)| to != 0 && section(from) == section(to));
        // A branch back to a header is as good where it is. A jump back is saved by rotating the loop.
        links.extend(
            possible.filter(|&(_, to)| to > from || worth > 1.0).map(|(weight, to)| (weight * worth, from, to)),
        );
    }
    links.sort_unstable_by_key(|&(weight, from, to)| (!weight.to_bits(), to.wrapping_sub(from), from));

    // The two ends of a chain name each other, so that no link closes one on itself.
    let (mut next, mut is_head) = (vec![None; blocks.len()], vec![true; blocks.len()]);
    let mut other_end: Vec<u32> = blocks.clone().collect();
    for &(_, from, to) in &links {
        let (head, tail) = (other_end[from as usize], other_end[to as usize]);
        if next[from as usize].is_none() && is_head[to as usize] && head != to {
            (next[from as usize], is_head[to as usize]) = (Some(to), false);
            (other_end[head as usize], other_end[tail as usize]) = (tail, head);
        }
    }
    let chain = |head: u32| std::iter::successors(Some(head), |&block| next[block as usize]);
    let mut heads: Vec<u32> = kept().filter(|&block| is_head[block as usize]).collect();
    heads.sort_by_cached_key(|&head| (section(head), chain(head).min()));
    let order: Vec<u32> = heads.into_iter().flat_map(chain).collect();

    // By block, how often something at or after it branches to it.
    let (mut looping, mut is_placed) = (vec![0.0; blocks.len()], vec![false; blocks.len()]);
    for &from in &order {
        is_placed[from as usize] = true;
        for (weight, to) in edges_of(from).filter(|&(_, to)| is_placed[to as usize]) {
            looping[to as usize] += weight;
        }
    }
    let is_aligned = blocks.clone().zip(looping).map(|(block, back): (u32, f32)| {
        !is_cold(block) && back >= MIN_ALIGNED_FREQUENCY.max(MIN_ALIGNED_TURNS * (node(block).frequency - back))
    });
    Placement { order, is_aligned: is_aligned.collect(), destinations }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(blocks: &[(f32, u32, &[u32])]) -> Placement {
        place(&crate::layout::sketch(blocks), &[], &vec![false; blocks.len()])
    }

    #[test]
    fn blocks_without_a_frame_come_first() {
        let graph = crate::layout::sketch(&[(1.0, 1, &[1, 2]), (0.7, 99, &[]), (0.3, 1, &[])]);
        assert_eq!(place(&graph, &[Frame::Absent, Frame::Opens, Frame::Absent], &[false; 3]).order, [0, 2, 1]);
    }

    #[test]
    fn the_likely_arm_falls_through_to_the_join() {
        let diamond = [(1.0, 1, &[1, 2][..]), (0.1, 1, &[3]), (0.9, 1, &[3]), (1.0, 1, &[])];
        assert_eq!(placed(&diamond).order, [0, 2, 3, 1]);
    }

    #[test]
    fn a_hot_loop_is_aligned_and_its_empty_back_edge_is_dropped() {
        let placement = placed(&[(1.0, 1, &[1]), (13.0, 1, &[2, 3]), (12.0, 0, &[1]), (1.0, 1, &[])]);
        assert_eq!((placement.order, placement.destinations), (vec![0, 1, 3], vec![0, 1, 1, 3]));
        assert_eq!(placement.is_aligned, [false, true, false, false]);
    }

    #[test]
    fn a_loop_with_moves_on_its_back_edge_is_rotated() {
        let placement = placed(&[(1.0, 1, &[1]), (13.0, 1, &[2, 3]), (12.0, 1, &[1]), (1.0, 1, &[])]);
        assert_eq!((placement.order, placement.is_aligned), (vec![0, 2, 1, 3], vec![false, false, true, false]));
    }

    #[test]
    fn an_endless_loop_of_empty_blocks_keeps_one() {
        let placement = placed(&[(1.0, 0, &[1]), (64.0, 0, &[2]), (64.0, 0, &[1])]);
        assert_eq!((placement.order, placement.destinations), (vec![0, 2], vec![0, 2, 2]));
    }
}
