//! What the passes tell the backend tier about one function. With the default, it is compiled as by Cranelift alone.

use std::ops::Range;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, FuncRef};

use crate::calls::{CallHints, ClobberHints};
use crate::wide_loops::WideLoop;

#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// Select our instructions.
    pub selects: bool,
    /// Lower the instructions that take a carry, which the function cannot do without.
    pub limbs: bool,
    /// Pair loads and stores, under the two promises that follow.
    pub pairs: bool,
    pub linear_memory: bool,
    pub relaxed_traps: bool,
    /// Place blocks by their frequencies.
    pub places: bool,
    /// Use our register allocator.
    pub allocates: bool,
    /// The function hardly ever runs, so that allocator takes its quickest way.
    pub is_cold: bool,
    /// Check it with regalloc2's checker too, and panic if it is wrong.
    pub verifies: bool,
    /// Shrink-wrap the frame, and shorten its prologue and epilogue.
    pub wraps_frame: bool,
    /// Select scalar instructions, and run the peepholes before and after allocation.
    pub peepholes: bool,
    /// Shrink the limits that only huge functions meet, for tests.
    pub small_limits: bool,
    /// For x64 with AVX2.
    pub wide_loops: Vec<WideLoop>,
    /// The callees that never read their second parameter.
    pub ignore_second_argument: EntitySet<FuncRef>,
    /// Unlike the rest, these are binding: other functions rely on them.
    pub calls: Option<CallHints>,
    pub clobbers: ClobberHints,
    pub blocks: BlockHints,
}

impl Hints {
    pub fn changes_emission(&self) -> bool {
        self.places || self.allocates || self.wraps_frame || self.peepholes || !self.wide_loops.is_empty()
    }

    pub fn changes_code(&self) -> bool {
        self.selects || self.limbs || self.calls.is_some() || self.changes_emission()
    }
}

/// The blocks in the order to lower them, with how often each runs for one call.
#[derive(Clone, Debug, Default)]
pub struct BlockHints {
    blocks: Vec<(Block, f32, Range<u32>)>,
    /// Of each block's edges, in the order of its branch.
    probabilities: Vec<f32>,
}

pub struct BlockHint<'a> {
    pub block: Block,
    pub frequency: f32,
    probabilities: &'a [f32],
}

impl BlockHint<'_> {
    /// How often the edge at this index in its branch is taken.
    pub fn edge_frequency(&self, index: usize) -> f32 {
        self.frequency * self.probabilities.get(index).unwrap_or(&1.0)
    }
}

impl BlockHints {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn push(&mut self, block: Block, frequency: f32, probabilities: impl Iterator<Item = f32>) {
        let start = self.probabilities.len() as u32;
        self.probabilities.extend(probabilities);
        self.blocks.push((block, frequency, start..self.probabilities.len() as u32));
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = BlockHint<'_>> + ExactSizeIterator {
        self.blocks.iter().map(|(block, frequency, edges)| BlockHint {
            block: *block,
            frequency: *frequency,
            probabilities: &self.probabilities[edges.start as usize..edges.end as usize],
        })
    }
}
