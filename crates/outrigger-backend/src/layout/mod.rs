//! Decides how machine code is laid out: which blocks have a frame, which are copied, their order, and the length of
//! each jump.

pub mod frames;
pub mod placement;
pub mod relaxation;
pub mod tails;

use std::ops::{Index, Range};

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Jump,
    /// With two targets, of which either may follow it.
    Branch,
    Table,
    Return,
    /// A trap, a tail call or a `try_call`.
    Other,
}

/// A block of machine code.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// How often it runs for one call.
    pub frequency: f32,
    pub is_cold: bool,
    /// Its instructions, without a final jump.
    pub length: u32,
    pub end: End,
    pub calls: bool,
    /// It calls, or touches the stack or a register that the prologue saves or needs.
    pub needs_frame: bool,
}

/// Critical edges have been split, the entry is first, and a block comes after its dominators.
#[derive(Default)]
pub struct Graph {
    blocks: Vec<(Summary, Range<u32>)>,
    successors: Vec<u32>,
}

impl Graph {
    pub fn push(&mut self, summary: Summary, successors: impl Iterator<Item = u32>) {
        let start = self.successors.len() as u32;
        self.successors.extend(successors);
        self.blocks.push((summary, start..self.successors.len() as u32));
    }

    pub fn blocks(&self) -> Range<u32> {
        0..self.blocks.len() as u32
    }

    pub fn successors(&self, block: u32) -> &[u32] {
        let range = &self.blocks[block as usize].1;
        &self.successors[range.start as usize..range.end as usize]
    }

    /// Where `block` goes, if it ends in a jump.
    pub fn jump_target(&self, block: u32) -> Option<u32> {
        self.successors(block).first().copied().filter(|_| self[block].end == End::Jump)
    }
}

impl Index<u32> for Graph {
    type Output = Summary;

    fn index(&self, block: u32) -> &Summary {
        &self.blocks[block as usize].0
    }
}

/// Each block is its frequency, its length and its successors. A length of 99 stands for a call.
#[cfg(test)]
fn sketch(blocks: &[(f32, u32, &[u32])]) -> Graph {
    let mut graph = Graph::default();
    for &(frequency, length, successors) in blocks {
        let (end, calls) = ([End::Return, End::Jump, End::Branch, End::Table][successors.len().min(3)], length == 99);
        let summary = Summary { frequency, is_cold: false, length, end, calls, needs_frame: calls };
        graph.push(summary, successors.iter().copied());
    }
    graph
}
