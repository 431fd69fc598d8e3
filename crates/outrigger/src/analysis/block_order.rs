//! An order for lowering and allocation: a block follows its forward predecessors, a loop is in one piece, and the
//! likeliest successor comes first.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::loop_analysis::Loop;
use smallvec::SmallVec;

use super::flow::Flow;
use super::frequency::Frequencies;

pub(crate) fn loops_together(func: &Function, flow: &Flow, frequencies: &Frequencies) -> Vec<Block> {
    let loops = &flow.loops;
    // By block: its position in reverse postorder, and how many forward edges it still waits for.
    let mut state = SecondaryMap::<Block, (u32, u32)>::with_capacity(func.dfg.num_blocks());
    for (&block, position) in flow.domtree.cfg_rpo().zip(1..) {
        state[block].0 = position;
        for &(target, _) in frequencies.edges(block) {
            state[target].1 += u32::from(state[target].0 == 0);
        }
    }
    let (mut outside, mut inside) =
        (Vec::from_iter(func.layout.entry_block()), SecondaryMap::<Loop, Vec<Block>>::new());
    let (mut order, mut current) = (Vec::with_capacity(flow.domtree.cfg_postorder().len()), None);
    loop {
        let Some(block) = current.map_or(&mut outside, |each| &mut inside[each]).pop() else {
            let Some(finished) = current else { return order };
            current = loops.loop_parent(finished);
            continue;
        };
        order.push(block);
        current = loops.innermost_loop(block);
        let mut edges = SmallVec::<[(Block, f32); 4]>::from_slice(frequencies.edges(block));
        edges.sort_by(|a, b| a.1.total_cmp(&b.1));
        for (target, _) in edges {
            if state[target].0 > state[block].0 {
                state[target].1 -= 1;
                if state[target].1 == 0 {
                    let home =
                        loops.is_loop_header(target).map_or(loops.innermost_loop(target), |own| loops.loop_parent(own));
                    home.map_or(&mut outside, |each| &mut inside[each]).push(target);
                }
            }
        }
    }
}
