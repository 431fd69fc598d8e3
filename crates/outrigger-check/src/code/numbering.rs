//! Merges values that are always equal: first phis, by Simpson's optimistic iteration, and then like operations.
//!
//! A bounds check is often made on one copy of an index, and the access with another.

use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::ssa::{JUNK, Node, Ssa, Value};
use super::{BlockId, Dominators, Graph};
use crate::machine::{Arithmetic, Comparison, Operator};
use crate::report::{Budget, Checked};

/// A phi that has not been reached, and may still turn out equal to anything.
const UNREACHED: Value = Value::MAX;

/// Caps the phis that are followed from one.
const MAX_CYCLE: usize = 32;

struct Phi {
    value: Value,
    block: BlockId,
    operands: std::ops::Range<usize>,
    closes_loop: bool,
}

pub(super) fn run(ssa: &mut Ssa, graph: &Graph, dominators: &Dominators, budget: &Budget) -> Checked {
    remove_dead_phis(ssa, graph);
    // Copies of a block each compute the same for a phi, which is redundant once they are merged.
    if merge(ssa, graph, dominators, budget)? {
        merge(ssa, graph, dominators, budget)?;
    }
    Ok(())
}

/// Gives whether an operation that a phi reads has been merged with another.
fn merge(ssa: &mut Ssa, graph: &Graph, dominators: &Dominators, budget: &Budget) -> Checked<bool> {
    let mut numbers = number_phis(ssa, graph, dominators, budget)?;
    let mut known: HashMap<Node, Value> = HashMap::with_capacity_and_hasher(ssa.nodes.len() / 2, Default::default());
    for value in 0..ssa.nodes.len() {
        let number = |input: Value| numbers[input as usize];
        let node = match ssa.nodes[value] {
            Node::Binary(arithmetic @ Arithmetic { operator: Operator::Add, .. }, left, right) => {
                Node::Binary(arithmetic, number(left).min(number(right)), number(left).max(number(right)))
            }
            Node::Binary(arithmetic, left, right) => Node::Binary(arithmetic, number(left), number(right)),
            Node::Extend { from, bits, is_signed } => Node::Extend { from: number(from), bits, is_signed },
            Node::Flags { comparison, bits, left, right } => {
                let (left, right) = (number(left), number(right));
                // A test of a mask says something of the masked value too, where that has been computed.
                let masked = Node::Binary(Arithmetic { operator: Operator::And, bits }, left, right);
                match known.get(&masked).filter(|_| comparison == Comparison::And) {
                    Some(&masked) => Node::Flags { comparison, bits, left: masked, right: masked },
                    None => Node::Flags { comparison, bits, left, right },
                }
            }
            // Each has upper bits of its own.
            Node::Partial { from, bits } => {
                ssa.nodes[value] = Node::Partial { from: number(from), bits };
                continue;
            }
            Node::FlagsIf { condition, flags, nzcv } => {
                Node::FlagsIf { condition: number(condition), flags: number(flags), nzcv }
            }
            Node::Test { flags, condition, holds } => Node::Test { flags: number(flags), condition, holds },
            Node::Select { condition, then, otherwise } => {
                // It keeps its place, since a branch above it may decide it.
                ssa.nodes[value] =
                    Node::Select { condition: number(condition), then: number(then), otherwise: number(otherwise) };
                continue;
            }
            Node::Phi { .. } if numbers[value] != value as Value => {
                (numbers[value], ssa.nodes[value]) = (number(numbers[value]), Node::Unused);
                continue;
            }
            // Each path has set a register by the same flag.
            Node::Phi { block, first } => {
                let operands = &ssa.phi_operands[first as usize..][..graph.predecessors.of(block).len()];
                let is_like_first = |&own: &Value| own < value as Value && ssa.node(own) == ssa.node(operands[0]);
                if matches!(ssa.node(operands[0]), Node::Partial { .. } | Node::Select { .. })
                    && operands.iter().all(is_like_first)
                {
                    ssa.nodes[value] = ssa.node(operands[0]);
                }
                continue;
            }
            _ => continue,
        };
        numbers[value] = *known.entry(node).or_insert(value as Value);
        ssa.nodes[value] = if numbers[value] == value as Value { node } else { Node::Unused };
    }

    let is_merged = |&value: &Value| {
        numbers[value as usize] != value && matches!(ssa.node(numbers[value as usize]), Node::Binary(..))
    };
    let has_merged = ssa.phi_operands.iter().any(is_merged);
    let renumber = |value: &mut Value| *value = numbers[*value as usize];
    ssa.phi_operands.iter_mut().chain(&mut ssa.exits).for_each(renumber);
    for access in &mut ssa.accesses {
        access.generations.0.iter_mut().chain(&mut access.stored).chain([&mut access.base]).for_each(renumber);
    }
    for call in &mut ssa.calls {
        call.generations.0.iter_mut().chain(&mut call.arguments).chain([&mut call.target]).for_each(renumber);
    }
    for requirement in &mut ssa.requirements {
        renumber(&mut requirement.value);
    }
    Ok(has_merged)
}

/// A slot gets its phis whether or not it is live, and a handler that many calls share has thousands of operands in each.
fn remove_dead_phis(ssa: &mut Ssa, graph: &Graph) {
    let mut pending = ssa.exits.clone();
    for node in &ssa.nodes {
        match *node {
            Node::Binary(_, left, right) | Node::Flags { left, right, .. } => pending.extend([left, right]),
            Node::Extend { from, .. } | Node::Partial { from, .. } | Node::Test { flags: from, .. } => {
                pending.push(from)
            }
            Node::FlagsIf { condition, flags, .. } => pending.extend([condition, flags]),
            Node::Select { condition, then, otherwise } => pending.extend([condition, then, otherwise]),
            _ => {}
        }
    }
    for access in &ssa.accesses {
        pending.extend(access.generations.0.into_iter().chain(access.stored).chain([access.base]));
    }
    for call in &ssa.calls {
        pending.extend(call.generations.0.into_iter().chain(call.arguments).chain([call.target]));
    }
    pending.extend(ssa.requirements.iter().map(|requirement| requirement.value));

    let mut is_live = vec![false; ssa.nodes.len()];
    pending.retain(|&value| !std::mem::replace(&mut is_live[value as usize], true));
    while let Some(value) = pending.pop() {
        if let Node::Phi { block, first } = ssa.node(value) {
            let operands = &ssa.phi_operands[first as usize..][..graph.predecessors.of(block).len()];
            pending
                .extend(operands.iter().filter(|&&operand| !std::mem::replace(&mut is_live[operand as usize], true)));
        }
    }
    for (node, is_live) in ssa.nodes.iter_mut().zip(is_live) {
        if !is_live && matches!(node, Node::Phi { .. }) {
            *node = Node::Unused;
        }
    }
}

/// Gives each value itself, or an earlier one that it equals.
fn number_phis(ssa: &Ssa, graph: &Graph, dominators: &Dominators, budget: &Budget) -> Checked<Vec<Value>> {
    let (mut numbers, mut phis) = (Vec::from_iter(0..ssa.nodes.len() as Value), Vec::<Phi>::new());
    for (node, value) in ssa.nodes.iter().zip(0..) {
        if let Node::Phi { block, first } = *node {
            let predecessors = graph.predecessors.of(block);
            let closes_loop = match phis.last() {
                Some(previous) if previous.block == block => previous.closes_loop,
                _ => predecessors.iter().any(|&from| dominators.goes_back(from, block)),
            };
            phis.push(Phi { value, block, operands: first as usize..first as usize + predecessors.len(), closes_loop });
            numbers[value as usize] = UNREACHED;
        }
    }
    let (has_loop, seed) = (phis.iter().any(|phi| phi.closes_loop), RandomState::default());
    // By a hash of its operands, the first phi of the block that has them.
    let mut firsts: HashMap<u64, &Phi> = HashMap::default();
    loop {
        budget.spend(phis.len() + ssa.phi_operands.len() / 4)?;
        let mut has_changed = false;
        firsts.clear();
        for phi in &phis {
            let operands =
                |phi: &Phi| ssa.phi_operands[phi.operands.clone()].iter().map(|&operand| numbers[operand as usize]);
            let mut reached = operands(phi).filter(|&number| number != UNREACHED);
            let first = reached.next().unwrap_or(JUNK);
            let mut number = if first < phi.value && reached.all(|number| number == first) { first } else { phi.value };
            if operands(phi).any(|number| number == JUNK) || number == JUNK {
                number = phi.value;
            } else if number == phi.value {
                let mut hasher = seed.build_hasher();
                hasher.write_u32(phi.block);
                operands(phi).for_each(|number| hasher.write_u32(number));
                let twin = *firsts.entry(hasher.finish()).or_insert(phi);
                if twin.block == phi.block && operands(twin).eq(operands(phi)) {
                    number = twin.value;
                }
            }
            has_changed |= std::mem::replace(&mut numbers[phi.value as usize], number) != number;
        }
        if !has_loop {
            return Ok(numbers);
        } else if !has_changed {
            break;
        }
    }
    for phi in &phis {
        let own = numbers[phi.value as usize];
        numbers[phi.value as usize] = match own == phi.value {
            true => only_source(ssa, graph, &numbers, own, budget)?.unwrap_or(own),
            false => numbers[own as usize],
        };
    }
    Ok(numbers)
}

/// The one earlier value that reaches `phi`, if all else that does is phis which pass that round. The iteration misses such a
/// cycle once it has guessed wrongly what enters it.
fn only_source(ssa: &Ssa, graph: &Graph, numbers: &[Value], phi: Value, budget: &Budget) -> Checked<Option<Value>> {
    let (mut cycle, mut source, mut next) = (SmallVec::<[Value; MAX_CYCLE]>::from_elem(phi, 1), None, 0);
    while let Some(&member) = cycle.get(next) {
        next += 1;
        let Node::Phi { block, first } = ssa.node(member) else { return Ok(None) };
        for &operand in &ssa.phi_operands[first as usize..][..graph.predecessors.of(block).len()] {
            budget.spend(1)?;
            // A later phi may still have the number of one that has just been merged.
            let number = numbers[numbers[operand as usize] as usize];
            if number < phi {
                if number == JUNK || *source.get_or_insert(number) != number {
                    return Ok(None);
                }
            } else if !cycle.contains(&number) {
                if cycle.len() == MAX_CYCLE || !matches!(ssa.node(number), Node::Phi { .. }) {
                    return Ok(None);
                }
                cycle.push(number);
            }
        }
    }
    Ok(source)
}
