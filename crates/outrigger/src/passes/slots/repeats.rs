//! Removes the read-only loads and the checks that repeat earlier ones, which shows only once their slots are promoted.
//!
//! ```text
//! v1 = load readonly base + v0           v1 = load readonly base + v0
//! trapnz v1 >> 30                        trapnz v1 >> 30
//! v2 = load readonly base + v0           v2 = v1
//! trapnz v2 >> 30
//! ```
//!
//! Wasmtime keeps a GC reference in a slot, and loads it for each use. So to Cranelift's optimiser no two uses are alike.
//!
//! Safe because: the earlier one dominates, has equal operands, and has not trapped.
//! Pays when: always. Cheap arithmetic is only numbered, since sharing it would lengthen live ranges.

use std::collections::HashMap;

use cranelift_codegen::ir::Inst;

use super::REPEATED_AFTER_PROMOTION;
use crate::analysis::effects::Effect;
use crate::analysis::numbering::{Key, Numbers};
use crate::edit::{self, Editor};

pub(super) fn run(cx: &mut Editor) {
    if !cx.has_promoted_slots {
        return;
    }
    for (inst, earlier) in find(cx) {
        let gain = cx.target.cpu.issue_slot();
        cx.rewrite(inst, REPEATED_AFTER_PROMOTION, gain, |func| match func.dfg.inst_results(earlier) {
            &[value] => edit::alias(func, inst, value),
            _ => func.layout.remove_inst(inst),
        });
    }
}

/// Each repeat, with the instruction that it repeats.
fn find(cx: &Editor) -> Vec<(Inst, Inst)> {
    let (func, domtree, mut repeats) = (cx.func(), &cx.flow.domtree, Vec::new());
    // The latest instruction with each key that is no repeat.
    let (mut numbers, mut latest) = (Numbers::default(), HashMap::<Key, Inst>::new());
    for inst in domtree.cfg_rpo().flat_map(|&block| func.layout.block_insts(block)) {
        let is_arithmetic = match Effect::of(func, inst) {
            Effect::Pure => true,
            Effect::Load(load) if load.flags.readonly() => load.flags.can_move(),
            Effect::Trap => false,
            _ => continue,
        };
        let Some(key) = numbers.key(&func.dfg, inst) else { continue };
        let earlier = latest.entry(key).or_insert(inst);
        if *earlier != inst && (is_arithmetic || domtree.dominates(*earlier, inst, &func.layout)) {
            numbers.equate(&func.dfg, inst, *earlier);
            repeats.extend((!is_arithmetic).then_some((inst, *earlier)));
        } else {
            *earlier = inst;
        }
    }
    repeats
}
