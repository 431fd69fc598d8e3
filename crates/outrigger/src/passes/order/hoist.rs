//! Brings an instruction back up to the block of its operands, when fewer values then live in between.
//!
//! ```text
//! block1:                        block1:
//!     v1 = load p                    v1 = load p
//!     v2 = load p+8                  v2 = load p+8
//!     brif v0, block2, block3        v3 = iadd v1, v2
//! ...                                brif v0, block2, block3
//! block3:                        ...
//!     v3 = iadd v1, v2           block3:
//! ```
//!
//! The e-graph puts a pure instruction at its first use, even past a branch or a whole loop. Nothing is speculated
//! here: the two blocks are in the same loop, and the second runs whenever the first does.

use std::cell::LazyCell;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use cranelift_codegen::packed_option::PackedOption;
use cranelift_codegen::post_dominator_tree::PostDominatorTree;
use smallvec::SmallVec;

use crate::analysis::effects::Effect;
use crate::analysis::flow::Flow;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    HOIST_TO_OPERANDS: Values = "hoist-to-operands", "moved an instruction up to the block in which its operands can die";
}

pub(crate) const PASS: Pass = Pass {
    name: "hoist",
    word: "order",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Brif, Opcode::BrTable, Opcode::Jump, Opcode::TryCall, Opcode::TryCallIndirect]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    if !cx.target.may_hoist {
        return;
    }
    let (uses, flow) = (cx.uses(), cx.flow.clone());
    let post_dominators = LazyCell::new(|| PostDominatorTree::with_cfg(&flow.cfg));
    // For an instruction that ends one value as it makes another, where it would go if a user needed it there.
    let mut could_go: SecondaryMap<Inst, PackedOption<Block>> = SecondaryMap::new();
    for &block in flow.domtree.cfg_rpo() {
        let mut next = cx.func().layout.first_inst(block).filter(|_| cx.offers(block, &Kinds::ALL));
        while let Some(inst) = next {
            next = cx.func().layout.next_inst(inst);
            let Some((home, dying)) = plan(cx.func(), cx, &uses, &could_go, inst, block) else { continue };
            if post_dominators.diverges(home)
                || post_dominators.diverges(block)
                || !post_dominators.block_post_dominates(block, home)
            {
                continue;
            }
            could_go[inst] = home.into();
            if dying > 1 {
                cx.rewrite(inst, HOIST_TO_OPERANDS, cx.target.cpu.issue_slot(), |func| {
                    apply(func, &flow, &could_go, inst, home)
                });
            }
        }
    }
}

fn is_constant(func: &Function, value: Value) -> bool {
    matches!(pattern::opcode(&func.dfg, value), Some(Opcode::Iconst | Opcode::Vconst))
}

/// The earliest block that `inst` could be in, if that is not its own, and how many values die in it.
fn plan(
    func: &Function,
    cx: &Editor,
    uses: &Uses,
    could_go: &SecondaryMap<Inst, PackedOption<Block>>,
    inst: Inst,
    block: Block,
) -> Option<(Block, usize)> {
    let dfg = &func.dfg;
    let operands = || dfg.inst_args(inst).iter().copied().filter(|&operand| !is_constant(func, operand));
    let home_of = |operand| {
        let waiting = pattern::def(dfg, operand).and_then(|def| could_go[def].expand());
        waiting.filter(|_| uses.count(operand) == 1).or(pattern::home(func, operand)).filter(|&home| home != block)
    };
    // Every operand's block dominates this one, so one of any two dominates the other.
    let later = |a: Option<Block>, b: Option<Block>| {
        a.zip(b).map(|(a, b)| if cx.flow.domtree.block_dominates(a, b) { b } else { a })
    };
    let home = operands().map(home_of).reduce(later)??;
    let dying = operands().filter(|&operand| uses.count(operand) == 1).count();
    // Lowering repeats a comparison at its user, wherever it stands.
    let is_comparison = matches!(dfg.insts[inst].opcode(), Opcode::Icmp | Opcode::Fcmp);
    let is_movable =
        dfg.inst_results(inst).len() == 1 && !is_comparison && matches!(Effect::of(func, inst), Effect::Pure);
    (dying > 0 && is_movable && cx.flow.loops.innermost_loop(home) == cx.flow.loops.innermost_loop(block))
        .then_some((home, dying))
}

/// Moves `root` to the end of `home`, after the operands that were waiting to go and copies of its constants.
fn apply(
    func: &mut Function,
    flow: &Flow,
    could_go: &SecondaryMap<Inst, PackedOption<Block>>,
    root: Inst,
    home: Block,
) {
    let mut pending = vec![(root, func.layout.last_inst(home).expect("a block ends in a terminator"))];
    while let Some((inst, user)) = pending.pop() {
        func.layout.remove_inst(inst);
        func.layout.insert_inst(inst, user);
        let operands: SmallVec<[Value; 3]> = func.dfg.inst_args(inst).into();
        for (index, operand) in operands.into_iter().enumerate() {
            let is_below = pattern::home(func, operand).is_some_and(|block| !flow.domtree.block_dominates(block, home));
            let Some(def) = pattern::def(&func.dfg, operand).filter(|_| is_below) else { continue };
            if could_go[def].is_some() {
                pending.push((def, inst));
            } else {
                let copy = func.dfg.clone_inst(def);
                func.layout.insert_inst(copy, inst);
                func.dfg.inst_args_mut(inst)[index] = func.dfg.first_result(copy);
            }
        }
    }
}
