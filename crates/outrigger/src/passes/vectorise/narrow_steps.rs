//! Finds the vector loops that sum four bytes a step, as clang's do. Unrolled, with addresses that no longer wrap, their
//! steps are neighbours, which the pass `reductions` joins.

use cranelift_codegen::ir::{Function, Opcode};

use super::model::Counted;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;

/// What a loop of steps has, and a loop of whole vectors has not.
pub(super) const NARROW_LOADS: Kinds = Kinds::vectors(&[Opcode::ScalarToVector]);

/// Of each array, for a turn of the unrolled loop.
const BYTES: i64 = 32;

/// Caps the instructions of a step.
const MAX_SIZE: f64 = 20.0;

/// All that bytes, their differences and their products are summed with.
const OPERATIONS: Kinds = {
    use Opcode::*;
    NARROW_LOADS.or(Kinds::vectors(&[
        Bitcast, UwidenLow, SwidenLow, Iadd, Isub, Imul, Umin, Umax, Smin, Smax, UsubSat, Bor, Vconst,
    ]))
};

#[derive(Clone, Copy)]
pub(super) struct NarrowSteps {
    /// In one turn.
    pub steps: i64,
}

impl NarrowSteps {
    pub(super) fn of(func: &Function, counted: &Counted) -> Option<Self> {
        let (dfg, stride) = (&func.dfg, counted.streams.first()?.step);
        let is_step = |inst| match dfg.insts[inst].opcode() {
            Opcode::ScalarToVector => {
                let load = pattern::def(dfg, counted.path.resolve(dfg.inst_args(inst)[0]));
                load.and_then(|load| counted.places.get(&load)).is_some_and(|place| place.bytes == 4)
            }
            opcode => !opcode.can_store() && (!Kinds::VECTORS.has(dfg, inst) || OPERATIONS.has(dfg, inst)),
        };
        let count = |kinds: Kinds| counted.path.computations().filter(|&inst| kinds.has(dfg, inst)).count() as i64;
        let (steps, loads) = (stride / 4, count(NARROW_LOADS));
        let is_contiguous = counted.streams.iter().all(|stream| stream.step == stride)
            && matches!(stride, 4 | 8 | 16 | 32)
            && loads == steps * counted.streams.len() as i64;
        let sums = dfg.block_params(counted.inner.header).iter().any(|&param| dfg.value_type(param).is_vector());
        let is_plain = !counted.path.has_choices && counted.scalar_size(func).0 <= MAX_SIZE * steps as f64;
        let widens = count(Kinds::vectors(&[Opcode::UwidenLow, Opcode::SwidenLow])) >= 2 * steps;
        (is_contiguous && sums && is_plain && widens && counted.path.computations().all(is_step))
            .then_some(Self { steps })
    }

    pub(super) fn unrolling(self) -> i64 {
        BYTES / (4 * self.steps)
    }

    /// The instructions that a turn saves: three in four of its loads, widenings and additions.
    pub(super) fn saved(self) -> f64 {
        3.0 * self.steps as f64
    }
}
