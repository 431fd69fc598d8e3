//! The blocks that are worth a pass's time. The others are most of an ordinary program, and gain nothing measurable.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::Block;
use cranelift_codegen::loop_analysis::Loop;

use super::flow::Flow;
use super::frequency::{CALLS, Frequencies};
use super::index::Index;
use super::measured::Measured;

/// In a function with no more blocks than this, any that is not cold is hot.
const FEW_BLOCKS: usize = 8;

/// Elsewhere a block is hot if it has this many instructions, or if it runs this often for one call in a loop of at most
/// this many blocks.
const LONG_BLOCK: u32 = 32;
const MIN_FREQUENCY: f32 = 2.0;
const TIGHT_LOOP: u32 = 4;

/// Analyses cover the whole function, so they pay only if hot blocks have one instruction in this many.
const MAX_DILUTION: u32 = 8;

/// With a profile, a hot block must also have this share of the program's work. Blocks with the second share between them
/// pay for the analyses however much else there is.
const MIN_SHARE: f32 = 1e-4;
const AMPLE_SHARE: f32 = 0.02;

/// Empty if there is too little that is hot. In code that `is_optimised` already, a small function that calls is only glue.
pub(crate) fn hot_blocks(
    flow: &Flow,
    index: &Index,
    frequencies: &Frequencies,
    cold: &EntitySet<Block>,
    measured: &Measured,
    is_optimised: bool,
) -> EntitySet<Block> {
    let blocks = flow.domtree.cfg_postorder();
    let warm = || blocks.iter().copied().filter(|&block| !cold.contains(block));
    let mut sizes = SecondaryMap::<Loop, u32>::new();
    for each in warm().filter_map(|block| flow.loops.innermost_loop(block)) {
        sizes[each] += 1;
    }
    let is_glue = || is_optimised && warm().any(|block| index.blocks[block].kinds.meets(&CALLS));
    let is_small = warm().nth(FEW_BLOCKS).is_none() && !is_glue();
    let (mut hot, mut lengths, mut hot_share) = (EntitySet::new(), [0, 0], 0.0);
    for block in warm() {
        let is_in_tight_loop = || flow.loops.innermost_loop(block).is_some_and(|each| sizes[each] <= TIGHT_LOOP);
        let length = index.blocks[block].length;
        let is_hot = is_small || length >= LONG_BLOCK || (frequencies.of(block) >= MIN_FREQUENCY && is_in_tight_loop());
        let share = measured.share(frequencies.of(block) * length as f32);
        let is_hot = is_hot && share.is_none_or(|share| share >= MIN_SHARE);
        hot_share += share.filter(|_| is_hot).unwrap_or(0.0);
        if is_hot {
            hot.insert(block);
        }
        lengths[usize::from(is_hot)] += length;
    }
    if lengths[1] * MAX_DILUTION >= lengths[0] + lengths[1] || hot_share >= AMPLE_SHARE {
        hot
    } else {
        EntitySet::new()
    }
}
