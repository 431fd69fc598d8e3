//! A value that a loop sets under a condition, and otherwise keeps: whether anything matched, or where the last match was.
//!
//! ```text
//! if a[i] == x: found = 1          any = any | (a[i] == x)
//! if a[i] == x: at = i             key = max(key, a[i] == x ? turn + 1 : 0)
//! ```

use std::collections::HashMap;

use cranelift_codegen::ir::{InstBuilder, Type, Value, types};

use super::graph::{Graph, Id, Op, Range};
use super::prefix::Prefix;
use super::recurrence::{Purpose, Reduction};
use super::{positions, scalars};
use crate::analysis::linear::Linear;
use crate::edit;

/// As wide as the distances that `positions::limit` allows.
const KEY: Type = types::I32;

/// What the parameter is set to.
#[derive(Clone)]
pub(super) enum Choice {
    Constant(i128),
    Invariant(Value),
    /// The earliest that a turn may record, and what a turn adds to it. A key is 1 more than the distance from the first.
    Counter(Linear, i64),
}

/// The reduction of keys for the parameter at `index`, if `next` only chooses between that and one `Choice`.
pub(super) fn reduction(graph: &mut Graph, (index, next): (usize, Id), ty: Type) -> Option<Reduction> {
    let own = Some(1 << index).filter(|&own| graph[next].carried == own)?;
    // By link: the same with keys, and the greatest offset that it has recorded.
    let (mut keyed, mut first) = (HashMap::<Id, (Id, i64)>::new(), None);
    for id in Vec::from_iter(graph.reach([next]).into_iter().filter(|&id| graph[id].carried == own)) {
        let link = match (&graph[id].op, &graph[id].operands[..]) {
            (Op::Carried(_), _) => (id, 0),
            (Op::Wrap(view), [whole]) if view.bits >= ty.bits() => *keyed.get(whole)?,
            (Op::Select, &[mask, a, b]) if graph[mask].carried == 0 => {
                let (kept, latest) = *keyed.get(&a).or(keyed.get(&b))?;
                let mut arms = [a, b].map(|arm| keyed.get(&arm).copied());
                for (arm, chosen) in arms.iter_mut().zip([a, b]).filter(|own| own.0.is_none()) {
                    let chosen = graph.bare(chosen, ty.bits());
                    let (op, key, offset) =
                        key(graph, chosen, *first.get_or_insert(chosen)).filter(|own| own.2 >= latest)?;
                    *arm = Some((graph.node(op, &[kept, key]), offset));
                }
                let [a, b] = [arms[0]?, arms[1]?];
                (graph.node(Op::Select, &[mask, a.0, b.0]), a.1.max(b.1))
            }
            _ => return None,
        };
        keyed.insert(id, link);
    }
    let choice = match graph[first?].op.clone() {
        Op::Constant(number) => Choice::Constant(number),
        Op::Invariant(value) => Choice::Invariant(value),
        Op::Counter(form, step) => Choice::Counter(form, step),
        _ => return None,
    };
    Some(Reduction { purpose: Purpose::Choice(choice), ..Reduction::of(graph, index, keyed[&next].0, KEY)? })
}

/// How the key for `chosen` is joined, that key, and how far `chosen` is past the `first` that a turn may record.
fn key(graph: &mut Graph, chosen: Id, first: Id) -> Option<(Op, Id, i64)> {
    if !matches!(graph[first].op, Op::Counter(..)) {
        return (chosen == first).then(|| (Op::Or, graph.constant(-1), 0));
    }
    let (offset, stride) = positions::distance_within_turn(graph, first, chosen)?;
    let key = graph.node(Op::Counter(Linear::constant(offset + 1, KEY.bits()), stride), &[]);
    graph.nodes[key].range = Range::unsigned(KEY.bits());
    Some((Op::Max, key, offset))
}

impl Choice {
    /// In the first turn.
    pub(super) fn first(&self, prefix: &mut Prefix, ty: Type) -> Value {
        let value = match self {
            &Self::Constant(number) => edit::constant(&mut prefix.at(), types::I64, number as u64),
            &Self::Invariant(value) => prefix.value(value),
            Self::Counter(form, _) => prefix.form(form),
        };
        edit::convert(&mut prefix.at(), ty, value)
    }

    /// What the parameter comes to, from the joined keys.
    pub(super) fn decode(&self, prefix: &mut Prefix, key: Value, [first, start]: [Value; 2]) -> Value {
        let chosen = match self {
            Self::Counter(_, step) => {
                let distance = scalars::offset(&mut prefix.at(), key, -1);
                prefix.advance((first, step.signum()), distance)
            }
            _ => first,
        };
        prefix.at().ins().select(key, chosen, start)
    }
}
