//! Moves a small computation up a block.

use cranelift_codegen::ir::{Function, Inst, Value};
use smallvec::SmallVec;

use crate::analysis::effects::Effect;
use crate::analysis::pattern;

/// Caps the instructions that move for one value.
const MAX_MOVED: usize = 12;

/// Makes `value`, which some later instruction of the block uses, usable just before `place`. False, with nothing
/// moved, if it needs `place` itself, an effect that follows that, or too much.
pub(super) fn before(func: &mut Function, value: Value, place: Inst) -> bool {
    let later = |value| {
        let def = pattern::def(&func.dfg, value)?;
        (func.layout.inst_block(def) == func.layout.inst_block(place) && func.layout.pp_cmp(def, place).is_ge())
            .then_some(def)
    };
    let mut moving: SmallVec<[Inst; MAX_MOVED]> = later(value).into_iter().collect();
    let mut opened = 0;
    while let Some(&inst) = moving.get(opened) {
        if inst == place || opened == MAX_MOVED || !matches!(Effect::of(func, inst), Effect::Pure) {
            return false;
        }
        for def in func.dfg.inst_args(inst).iter().filter_map(|&operand| later(operand)) {
            moving.extend((!moving.contains(&def)).then_some(def));
        }
        opened += 1;
    }
    moving.sort_by(|&a, &b| func.layout.pp_cmp(a, b));
    for inst in moving {
        func.layout.remove_inst(inst);
        func.layout.insert_inst(inst, place);
    }
    true
}
