//! Makes a value usable at an earlier place in its block.

use cranelift_codegen::ir::{Function, Inst, Value};
use smallvec::SmallVec;

use crate::analysis::effects::Effect;
use crate::analysis::pattern;

/// The instructions from `place` on that `value` is computed by, in order.
pub(crate) struct Missing(SmallVec<[Inst; 8]>);

impl Missing {
    pub(crate) fn find(func: &Function, value: Value, place: Inst) -> Self {
        Self::within(func, value, place, |_, _| true).expect("nothing ends the search")
    }

    /// `None` if they cannot move there: they include `place` itself, an effect, or more than `limit`.
    pub(crate) fn movable(func: &Function, value: Value, place: Inst, limit: usize) -> Option<Self> {
        Self::within(func, value, place, |inst, count| {
            inst != place && count < limit && matches!(Effect::of(func, inst), Effect::Pure)
        })
    }

    fn within(func: &Function, value: Value, place: Inst, may_take: impl Fn(Inst, usize) -> bool) -> Option<Self> {
        let is_late = |&def: &Inst| {
            func.layout.inst_block(def) == func.layout.inst_block(place) && func.layout.pp_cmp(def, place).is_ge()
        };
        let late = |&value: &Value| pattern::def(&func.dfg, value).filter(is_late);
        let (mut missing, mut opened): (SmallVec<[Inst; 8]>, _) = (late(&value).into_iter().collect(), 0);
        while let Some(&inst) = missing.get(opened) {
            if !may_take(inst, opened) {
                return None;
            }
            for def in func.dfg.inst_args(inst).iter().filter_map(late) {
                if !missing.contains(&def) {
                    missing.push(def);
                }
            }
            opened += 1;
        }
        missing.sort_by(|&a, &b| func.layout.pp_cmp(a, b));
        Some(Self(missing))
    }

    pub(crate) fn move_before(self, func: &mut Function, place: Inst) {
        for inst in self.0 {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, place);
        }
    }

    /// Gives the copy of the value, or `None` if nothing was missing.
    pub(crate) fn copy_before(self, func: &mut Function, place: Inst) -> Option<Value> {
        let mut copies: SmallVec<[(Value, Value); 8]> = SmallVec::new();
        for def in self.0 {
            let copy = func.dfg.clone_inst(def);
            func.dfg.map_inst_values(copy, |used| {
                copies.iter().find(|(old, _)| *old == used).map_or(used, |(_, new)| *new)
            });
            func.layout.insert_inst(copy, place);
            func.srclocs[copy] = func.srclocs[def];
            copies.push((func.dfg.first_result(def), func.dfg.first_result(copy)));
        }
        copies.last().map(|&(_, copy)| copy)
    }
}
