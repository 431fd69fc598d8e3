//! A tree of additions and subtractions as a list of terms.

use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Value};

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
