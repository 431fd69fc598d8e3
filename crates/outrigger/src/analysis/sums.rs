//! A tree of additions and subtractions as a list of terms.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Value};
use outrigger_backend::matcher::Matcher;

use super::pattern;

/// Caps the terms of one tree of additions that are looked at together.
const MAX_TERMS: usize = 64;

/// The terms of `whole` from left to right, each with whether it is subtracted.
///
/// `link` gives the addition, subtraction or negation that a value should be taken apart at, if any. It is asked until
/// there are `limit` terms.
pub(crate) fn terms(
    dfg: &DataFlowGraph,
    whole: Value,
    limit: usize,
    mut link: impl FnMut(Value) -> Option<Inst>,
) -> Vec<(Value, bool)> {
    let (mut terms, mut pending) = (Vec::new(), vec![(whole, false)]);
    while let Some((value, negated)) = pending.pop() {
        let Some(link) = (terms.len() + pending.len() < limit).then(|| link(value)).flatten() else {
            terms.push((value, negated));
            continue;
        };
        let operand = |index: usize| dfg.resolve_aliases(dfg.inst_args(link)[index]);
        match dfg.insts[link].opcode() {
            Opcode::Ineg => pending.push((operand(0), !negated)),
            opcode => pending.extend([(operand(1), negated ^ (opcode == Opcode::Isub)), (operand(0), negated)]),
        }
    }
    terms
}

/// The terms of the tree of vector additions under `root`, from left to right.
pub(crate) fn vector_terms(matcher: Matcher, root: Inst, seen: &mut EntitySet<Inst>) -> Vec<Value> {
    let (dfg, whole) = (matcher.dfg(), matcher.dfg().first_result(root));
    let link = |value| {
        let is_link = value == whole
            || (matcher.operands::<2>(value, Opcode::Iadd).is_some() && is_private(matcher, value, root));
        pattern::def(dfg, pattern::uncast(dfg, value)).filter(|_| is_link).inspect(|&link| _ = seen.insert(link))
    };
    terms(dfg, whole, MAX_TERMS, link).into_iter().map(|(term, _)| term).collect()
}

/// Whether only `user`'s tree reads `value`, or any of the casts that it came through.
pub(crate) fn is_private(matcher: Matcher, value: Value, user: Inst) -> bool {
    let source = pattern::uncast(matcher.dfg(), value);
    let casts = std::iter::successors(Some(value), |&value| pattern::cast_operand(matcher.dfg(), value));
    matcher.is_private(value, user)
        && casts.take_while(|&cast| cast != source).all(|cast| matcher.uses.count(cast) == 1)
}
