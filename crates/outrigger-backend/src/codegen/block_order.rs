//! The order in which blocks are lowered.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Function;
use cranelift_codegen::machinst::BlockLoweringOrder;

use super::series;
use crate::hints::{BlockHints, Hints};

pub(super) fn of(
    func: &Function,
    domtree: &DominatorTree,
    hints: &Hints,
    chaos: &mut ControlPlane,
) -> BlockLoweringOrder {
    if !hints.changes_emission() {
        return series::lowering_order(func, domtree, chaos);
    }
    assert!(is_valid(&hints.blocks, domtree), "the hinted order of blocks does not fit {}", func.name);
    // Cranelift reads nothing of the tree but its postorder.
    let mut order = DominatorTree::new();
    order.postorder = hints.blocks.iter().rev().map(|hint| hint.block).collect();
    order.valid = true;
    series::lowering_order(func, &order, chaos)
}

/// Whether every reachable block comes once, and after its dominator. Lowering needs no more than that.
pub(super) fn is_valid(blocks: &BlockHints, domtree: &DominatorTree) -> bool {
    let mut seen = EntitySet::new();
    for hint in blocks.iter() {
        let follows_dominator = domtree.idom(hint.block).is_none_or(|above| seen.contains(above));
        if !domtree.is_reachable(hint.block) || !follows_dominator || !seen.insert(hint.block) {
            return false;
        }
    }
    blocks.iter().len() == domtree.cfg_postorder().len()
}
