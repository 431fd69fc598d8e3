//! The minimum or the maximum of floats, spelt with a comparison.
//!
//! ```text
//! if a[i] > most: most = a[i]          v = maxps(a[i..], v);  ...;  if m = max of v's lanes > most: most = m
//! ```
//!
//! Safe because: floats that compare equal have the same bits unless they are zeros, so only then does their order matter.
//! If the result is a new zero, or if the loop would have taken a NaN, the original loop starts again.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value, types};

use super::graph::{Graph, Id, Op, View};
use super::prefix::Prefix;
use super::recurrence::{Purpose, Reduction};
use crate::edit;

/// A term replaces the extreme if that compares so with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Replaces(FloatCC);

/// The reduction for the parameter at `index` and, if a NaN would replace it, one that looks for those.
pub(super) fn reductions(graph: &mut Graph, (index, next): (usize, Id), ty: Type) -> Option<Vec<Reduction>> {
    let (mut link, mut terms, mut rule) = (next, Vec::new(), None);
    while graph[link].op != Op::Carried(index) {
        let [mask, a, b] = graph.operands(link, &Op::Select)?;
        let (mask, a, b) =
            graph.with_constant(mask, &Op::Xor).filter(|own| own.1 == -1).map_or((mask, a, b), |own| (own.0, b, a));
        let Op::FloatCompare(condition, own) = graph[mask].op else { return None };
        let (term, kept, condition) =
            if graph[a].carried == 0 { (a, b, condition) } else { (b, a, condition.complement()) };
        let replaces = match graph[mask].operands[..] {
            [left, right] if [left, right] == [kept, term] => Replaces(condition),
            [left, right] if [left, right] == [term, kept] => Replaces(condition.swap_args()),
            _ => return None,
        };
        if own != ty || graph[term].carried != 0 || *rule.get_or_insert(replaces) != replaces {
            return None;
        }
        terms.push((term, false));
        link = kept;
    }
    let (replaces, view) = (rule?, View { bits: ty.bits(), is_signed: false });
    let mut all = Vec::new();
    if replaces.takes_nans() {
        let is_nan =
            |&(term, _): &(Id, bool)| (graph.node(Op::FloatCompare(FloatCC::NotEqual, ty), &[term, term]), false);
        all.push(Reduction {
            index,
            ty: ty.as_int(),
            op: Op::Or,
            terms: terms.iter().map(is_nan).collect(),
            view,
            purpose: Purpose::Absence,
        });
    }
    all.push(Reduction {
        index,
        ty,
        op: Op::Float(replaces.opcode()?, ty),
        terms,
        view,
        purpose: Purpose::Compared(replaces),
    });
    Some(all)
}

/// `total` with each lane replaced by `term`'s if that is beyond it. It is `maxps` or `minps`.
pub(super) fn join(at: &mut FuncCursor, opcode: Opcode, [total, term]: [Value; 2]) -> Value {
    let (ty, [less, more]) =
        (at.func.dfg.value_type(total), if opcode == Opcode::Fmax { [total, term] } else { [term, total] });
    let is_beyond = at.ins().fcmp(FloatCC::LessThan, less, more);
    let is_beyond = edit::convert(at, ty, is_beyond);
    at.ins().bitselect(is_beyond, term, total)
}

impl Replaces {
    fn opcode(self) -> Option<Opcode> {
        use FloatCC::*;
        match self.0 {
            LessThan | LessThanOrEqual | UnorderedOrLessThan | UnorderedOrLessThanOrEqual => Some(Opcode::Fmax),
            GreaterThan | GreaterThanOrEqual | UnorderedOrGreaterThan | UnorderedOrGreaterThanOrEqual => {
                Some(Opcode::Fmin)
            }
            _ => None,
        }
    }

    fn takes_nans(self) -> bool {
        use FloatCC::*;
        !matches!(self.0, LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual)
    }

    /// What the parameter comes to, if `best` is the extreme of the terms. None of those is a NaN that it would take.
    pub(super) fn finish(self, prefix: &mut Prefix, start: Value, best: Value) -> Value {
        let at = &mut prefix.at();
        let ty = at.func.dfg.value_type(best).as_int();
        // The original's test, as both targets can make it.
        let (holds, if_so, if_not) = match self.takes_nans() {
            true => (at.ins().fcmp(self.0.complement(), start, best), start, best),
            false => (at.ins().fcmp(self.0, start, best), best, start),
        };
        let result = at.ins().select(holds, if_so, if_not);
        let bits = edit::convert(at, ty, best);
        let (magnitude, zero) = (at.ins().iadd(bits, bits), edit::constant(at, ty, 0));
        let is_not_zero = at.ins().icmp(IntCC::NotEqual, magnitude, zero);
        let yes = edit::constant(at, types::I8, 1);
        let [if_so, if_not] = if self.takes_nans() { [yes, is_not_zero] } else { [is_not_zero, yes] };
        let is_certain = at.ins().select(holds, if_so, if_not);
        prefix.guard(is_certain);
        result
    }
}
