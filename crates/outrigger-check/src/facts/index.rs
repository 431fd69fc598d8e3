//! Finds the relations that hold in a block and mention a value. Most functions need none, so it is made on first use.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::edges::Outcome;
use super::sums::Sums;
use super::{Facts, Relation, RelationKind};
use crate::code::{BlockId, Node, Value};
use crate::machine::{Arithmetic, Operator, mask};

/// Of the relations that hold and mention a value, this many are looked at, from the nearest.
const MAX_SCANNED: usize = 128;

/// A guard follows the branch that decides it within this many blocks.
const MAX_DISTANCE: usize = 24;

/// The Spectre guards that repeat a branch above them, each with what it then chooses.
pub(super) type Decided = HashMap<Value, Value>;

#[derive(Default)]
pub(crate) struct FactIndex {
    decided: OnceCell<Decided>,
    /// They are in the dominator tree's order.
    by_value: OnceCell<HashMap<Value, Vec<Entry>>>,
}

struct Entry {
    /// It holds in all that this dominates.
    block: BlockId,
    relation: Relation,
    /// The nearest earlier entry that holds there too.
    above: Option<usize>,
}

/// The entries that hold in `block`, from the nearest, of those up to `last` in the dominator tree's order.
fn holding<'a>(
    facts: &'a Facts,
    entries: &'a [Entry],
    last: Option<usize>,
    block: BlockId,
) -> impl Iterator<Item = usize> {
    let chain = std::iter::successors(last, |&index| entries[index].above);
    let affordable = chain.take_while(|_| facts.subject.budget.spend(1).is_ok());
    affordable.filter(move |&index| facts.code.dominators.dominates(entries[index].block, block))
}

impl FactIndex {
    pub(super) fn sums<'a>(&'a self, facts: &'a Facts<'a>) -> Sums<'a> {
        Sums { facts, decided: Some(self.decided.get_or_init(|| decided(facts))) }
    }

    pub(super) fn holding<'a>(
        &'a self,
        facts: &'a Facts<'a>,
        value: Value,
        block: BlockId,
    ) -> impl Iterator<Item = Relation> {
        let dominators = &facts.code.dominators;
        let all = self.by_value.get_or_init(|| by_value(self.sums(facts))).get(&value).map_or(&[][..], Vec::as_slice);
        let earlier = all.partition_point(|own| dominators.position(own.block) <= dominators.position(block));
        holding(facts, all, earlier.checked_sub(1), block).take(MAX_SCANNED).map(|index| all[index].relation)
    }
}

fn by_value(sums: Sums) -> HashMap<Value, Vec<Entry>> {
    let (facts, mut by_value) = (sums.facts, HashMap::<Value, Vec<_>>::default());
    for &block in facts.code.dominators.order.iter().filter(|&&block| !facts.code.graph.only_traps(block)) {
        for relation in facts.on_entering(block).into_iter().flat_map(|outcome| facts.implied_by(outcome).relations) {
            for value in sums.mentioned(relation) {
                let entries = by_value.entry(value).or_default();
                let above = holding(facts, entries, entries.len().checked_sub(1), block).next();
                entries.push(Entry { block, relation, above });
            }
        }
    }
    by_value
}

fn decided(facts: &Facts) -> Decided {
    let (mut decided, newest_used) = (Decided::default(), newest_used(facts));
    for value in 0..facts.code.ssa.nodes.len() as Value {
        let Some((chosen, keeps)) = facts.guard(value) else { continue };
        let mut needed = facts.implied_by(keeps);
        needed
            .relations
            .retain(|needed| !says_no_carry(facts, *needed, |bits, addends| are_small(facts, bits, addends)));
        let above = facts.branches_above(facts.block_of(value)).take(MAX_DISTANCE).map(|(_, outcome)| outcome);
        for outcome in checks_below(facts, &newest_used, value).into_iter().chain(above) {
            for known in outcome.into_iter().flat_map(|outcome| facts.implied_by(outcome).relations) {
                let is_known = |bits, [a, b]: [Value; 2]| {
                    let no_carry =
                        |left, right| Relation { kind: RelationKind::Carries, holds: false, left, right, bits };
                    known == no_carry(a, b) || known == no_carry(b, a)
                };
                needed.relations.retain(|needed| *needed != known && !says_no_carry(facts, *needed, is_known));
            }
            if needed.is_exact && needed.relations.is_empty() {
                decided.insert(value, chosen);
                break;
            }
        }
    }
    decided
}

/// A scheduler may put a guard just ahead of its check, or of both checks of a copy. Nothing then uses it until those are
/// passed.
fn checks_below(facts: &Facts, newest_used: &[Value], guard: Value) -> [Option<Outcome>; 2] {
    let check_ending = |block: BlockId, limit: Value| {
        let last = facts.past_island(block);
        facts.unless_trapped(last).filter(|_| newest_used[block as usize].max(newest_used[last as usize]) < limit)
    };
    let first = check_ending(facts.block_of(guard), guard);
    // What the first check shows may be said of the guard, so no proof at all may come before the second.
    let next = first.map(|(next, _)| next).filter(|&next| facts.code.graph.predecessors.of(next).len() == 1);
    let second = next.and_then(|next| check_ending(next, 1));
    [first, second].map(|check| check.map(|(_, outcome)| outcome))
}

/// By block, the newest value that a proof for one of its accesses or calls may start from.
fn newest_used(facts: &Facts) -> Vec<Value> {
    let mut newest = vec![0; facts.code.graph.blocks.len()];
    for access in &facts.code.ssa.accesses {
        newest[access.block as usize] = access.base.max(newest[access.block as usize]);
    }
    for call in &facts.code.ssa.calls {
        newest[call.block as usize] = call.arguments.into_iter().fold(newest[call.block as usize], Value::max);
    }
    newest
}

/// Whether `needed` is that a sum is no less than its operand, and the sum of those operands `cannot_carry`.
fn says_no_carry(facts: &Facts, needed: Relation, cannot_carry: impl Fn(u8, [Value; 2]) -> bool) -> bool {
    let Node::Binary(Arithmetic { operator: Operator::Add, bits }, a, b) = facts.node(needed.left) else {
        return false;
    };
    (needed.kind, needed.holds, needed.bits) == (RelationKind::Below, false, bits)
        && [a, b].contains(&needed.right)
        && cannot_carry(bits, [a, b])
}

/// Whether their ranges rule a carry out. The branch on it may then be gone, while a guard still tests it.
fn are_small(facts: &Facts, bits: u8, addends: [Value; 2]) -> bool {
    let [a, b] = addends.map(|addend| facts.shape(addend).as_number().max);
    a.checked_add(b).is_some_and(|sum| sum <= mask(bits))
}
