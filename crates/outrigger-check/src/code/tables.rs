//! Finds a jump table from the instructions before its jump. That is a guess, which `rules::jumps` then has to prove.

use super::Subject;
use crate::machine::{Arithmetic, Comparison, Op, Operand, Operator, REGISTER_COUNT, Register};
use crate::report::{Checked, require};

/// A dispatch has fewer operations, and extends the sign of its entry in the last few.
const WINDOW: usize = 24;
const AFTER_THE_LOAD: usize = 5;

/// Gives the table's address, and as many entries as a clamp allows. That is none if there is no clamp nearby.
pub(super) fn guess(ops: &[(u32, Op)], target: Register) -> Option<(i64, u32)> {
    let last = |count: usize| ops[ops.len().saturating_sub(count)..].iter().map(|&(_, op)| op);
    last(AFTER_THE_LOAD).find(|op| matches!(op, Op::Extend { bits: 32, is_signed: true, .. }))?;
    let sum = last(AFTER_THE_LOAD).rfind(|op| op.registers().0 == Some(target))?;
    match sum {
        // A tail call adds a constant, to go past its callee's frame record.
        Op::Binary { right: Operand::Immediate(_), .. } => return None,
        Op::Binary { arithmetic: Arithmetic { operator: Operator::Add, .. }, .. } | Op::Copy { .. } => {}
        _ => return None,
    }
    let (mut constants, mut table, mut limit, mut entries) = ([None; REGISTER_COUNT], None, None, 0);
    for op in last(WINDOW) {
        let constant = |operand| match operand {
            Operand::Immediate(value) => u32::try_from(value).ok(),
            Operand::Register(register) => constants[usize::from(register)],
        };
        let mut result = None;
        match op {
            Op::CodeAddress { address, .. } => table = Some(address),
            Op::Copy { from, .. } | Op::Extend { from, bits: 32, .. } => result = constant(from),
            Op::Constant { value, .. } => result = u32::try_from(value).ok(),
            Op::Compare { comparison: Comparison::Subtract, right, .. } => limit = constant(right),
            Op::Select { then, otherwise, .. } => {
                // Too many would be taken for code, and a constant here may be from another path. So it errs low.
                let least = [then, otherwise].into_iter().filter_map(constant).min();
                entries = match least.zip(limit) {
                    // A branch has taken the default, and only speculation comes here with more.
                    Some((0, limit)) => limit,
                    Some((default, limit)) => default.min(limit).saturating_add(1),
                    None => 0,
                }
            }
            Op::Binary { arithmetic: Arithmetic { operator: Operator::And | Operator::ShiftRight, .. }, .. } => {
                entries = 0
            }
            _ => {}
        }
        if let (Some(written), _) = op.registers() {
            constants[usize::from(written)] = result;
        }
    }
    Some((table?, entries))
}

/// Each entry is an offset from the table's start. Gives that start, and the targets.
pub(super) fn read(
    Subject { artifact, function, budget, .. }: Subject,
    table: i64,
    entries: u32,
) -> Checked<(u32, Vec<u32>)> {
    let end = table + 4 * i64::from(entries);
    require(
        i64::from(function.start) <= table && end <= i64::from(function.end),
        "the jump table is not in its function",
    )?;
    budget.spend(entries as usize)?;
    let (words, _) = artifact.text[table as usize..end as usize].as_chunks();
    let targets =
        Vec::from_iter(words.iter().map(|&word| (table as u32).wrapping_add_signed(i32::from_le_bytes(word))));
    require(!targets.contains(&function.start), "the jump table leads back to the function's entry")?;
    Ok((table as u32, targets))
}
