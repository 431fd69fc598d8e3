//! A test of a word that another thread changes, as Wasmtime's check of the epoch is.
//!
//! A new loop makes it before it starts and once in each of its own turns, and leaves the rest to the original when it fails.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, Opcode, Type, Value};
use outrigger_ir::refusal::MAY_ALIAS;

use super::model::Counted;
use crate::analysis::effects::Effect;
use crate::analysis::linear::Linear;
use crate::analysis::loop_path::Step;
use crate::analysis::pattern;
use crate::edit::Editor;

/// The contract lets one poll serve for this many turns.
pub(super) const MAX_UNPOLLED_TURNS: i64 = 256;

pub(super) struct Poll {
    pub load: Inst,
    ty: Type,
    flags: MemFlagsData,
    /// The turn goes on if the word compares so with the second of `operands`. The first is its address.
    passes: IntCC,
    pub operands: [Linear; 2],
}

impl Poll {
    /// The test that lets a turn go on if `condition` is as `holds` says.
    pub(super) fn of(cx: &Editor, counted: &Counted, condition: Value, holds: bool) -> Option<Self> {
        let (func, dfg) = (cx.func(), &cx.func().dfg);
        let (code, [word, other]) = match pattern::comparison(dfg, condition) {
            Some((code, [a, b]))
                if pattern::opcode(dfg, a) == Some(Opcode::Load) && !counted.evolution.is_invariant(a) =>
            {
                (code, [Some(a), Some(b)])
            }
            Some((code, [a, b])) => (code.swap_args(), [Some(b), Some(a)]),
            None => (IntCC::NotEqual, [Some(condition), None]),
        };
        let load = pattern::def(dfg, word?).filter(|&inst| dfg.insts[inst].opcode() == Opcode::Load)?;
        let (ty, Effect::Load(access)) = (dfg.ctrl_typevar(load), Effect::of(func, load)) else { return None };
        let fixed = |(form, step): (Linear, i64)| (step == 0).then_some(form);
        let bound = match other {
            Some(other) => fixed(counted.evolution.affine(func, counted.path.resolve(other))?)?,
            None => Linear::constant(0, Linear::of_value(func, word?)?.bits),
        };
        let may_write_it = |inst: Inst| Effect::of(func, inst).hazard(&Effect::Load(access)) == Some(MAY_ALIAS);
        let is_in_every_turn = counted
            .path
            .steps
            .iter()
            .any(|&step| matches!(step, Step::Compute { inst, is_conditional: false } if inst == load));
        // Cold code may read the word again, but no other step of the turn does.
        let readers = counted
            .path
            .computations()
            .filter(|&inst| dfg.inst_args(inst).iter().any(|&it| Some(counted.path.resolve(it)) == word));
        let is_only_tested = readers.count() == usize::from(other.is_some())
            && !dfg.block_params(counted.inner.header).iter().enumerate().any(|(index, _)| {
                counted.path.arguments(func, counted.path.end(), index).iter().any(|&it| Some(it) == word)
            });
        let operands = [fixed(counted.address(func, load)?)?, bound];
        let is_poll = access.trap.is_none()
            && is_in_every_turn
            && is_only_tested
            && !counted.path.computations().any(may_write_it);
        let passes = if holds { code } else { code.complement() };
        is_poll.then_some(Self { load, ty, flags: access.flags, passes, operands })
    }

    /// Whether the loop may go on.
    pub(super) fn emit(&self, at: &mut FuncCursor, [address, bound]: [Value; 2]) -> Value {
        let word = at.ins().load(self.ty, self.flags, address, 0);
        at.ins().icmp(self.passes, word, bound)
    }
}
