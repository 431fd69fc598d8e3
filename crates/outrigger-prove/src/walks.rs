//! Two ways through a function's blocks, each of which gives a condition for two functions to differ.

use std::collections::BTreeMap;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};

use crate::execute::{self, Event, Executor, Kind, Unsupported};
use crate::memory::Memory;
use crate::terms::{Binary, Term, Terms};

pub(crate) const MAX_TURNS: usize = 16;

/// Caps the loads that are shown of an input.
const MAX_SHOWN_LOADS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Walk {
    /// By induction: from the same parameters and memory, each block goes to the same place with the same again. This
    /// holds for any number of turns, but a difference may be at parameters that never occur.
    EachBlock,
    /// From the entry, for a bounded number of turns.
    Unrolled,
}

pub(crate) struct Query {
    pub differs: Term,
    /// Whether a run can go on past the bound.
    pub unfinished: Term,
    pub inputs: Vec<(String, Term)>,
}

/// What can be seen of a run.
#[derive(Default)]
struct Trace {
    /// For `EachBlock`, where each block may go, which must agree outright.
    kinds: Vec<Kind>,
    seen: Vec<Term>,
    unfinished: Vec<Term>,
}

pub(crate) fn has_barrier(func: &Function) -> bool {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).any(|inst| execute::is_barrier(func, inst))
}

impl Walk {
    pub(crate) fn compare(self, terms: &mut Terms, before: &Function, after: &Function) -> Result<Query, Unsupported> {
        let walk = if self == Self::EachBlock { each_block } else { unrolled };
        let mut executor = Executor::new(terms, before);
        let old = walk(&mut executor)?;
        let Executor { promises, loads, .. } = executor;
        let new = walk(&mut Executor::new(terms, after))?;
        let widths = |trace: &Trace| trace.seen.iter().map(|&term| terms.bits(term)).collect::<Vec<_>>();
        if old.kinds != new.kinds || widths(&old) != widths(&new) {
            return Err("the blocks do not correspond".into());
        }
        let differences = old.seen.iter().zip(&new.seen).map(|(&old, &new)| terms.differ(old, new)).collect();
        let (differs, unfinished) = (any(terms, differences), any(terms, [old.unfinished, new.unfinished].concat()));
        let finished = terms.not(unfinished);
        let differs =
            promises.into_iter().chain([finished]).fold(differs, |all, also| terms.binary(Binary::And, all, also));

        let entry = before.layout.entry_block().ok_or("the function has no body")?;
        let names = before.dfg.block_params(entry).iter().map(|param| format!(", {param} = "));
        let mut inputs: Vec<(String, Term)> = names.zip(parameters(terms, before, entry)).collect();
        for [address, value] in loads.into_iter().take(MAX_SHOWN_LOADS) {
            inputs.extend([(", [".into(), address), ("] = ".into(), value)]);
        }
        Ok(Query { differs, unfinished, inputs })
    }
}

fn any(terms: &mut Terms, conditions: Vec<Term>) -> Term {
    let never = terms.constant(1, 0);
    conditions.into_iter().fold(never, |any, condition| terms.binary(Binary::Or, any, condition))
}

fn parameters(terms: &mut Terms, func: &Function, block: Block) -> Vec<Term> {
    let name = if func.layout.entry_block() == Some(block) { "entry".into() } else { block.to_string() };
    let params = func.dfg.block_params(block).iter().enumerate();
    params
        .map(|(index, &param)| {
            terms.function(&format!("{name} parameter {index}"), &[], terms.width(func.dfg.value_type(param)))
        })
        .collect()
}

fn reverse_postorder(func: &Function) -> Vec<Block> {
    DominatorTree::with_function(func, &ControlFlowGraph::with_function(func)).cfg_rpo().copied().collect()
}

fn each_block(executor: &mut Executor) -> Result<Trace, Unsupported> {
    let (func, mut trace) = (executor.func, Trace::default());
    for block in reverse_postorder(func) {
        // The solver chooses one block, and only its promises count.
        let (chosen, this) =
            (executor.terms.function("block", &[], 32), executor.terms.constant(32, block.as_u32().into()));
        let (guard, params) = (executor.terms.equal(chosen, this), parameters(executor.terms, func, block));
        executor.memory = Memory::named(block.to_string());
        trace.kinds.push(Kind::Jump(block));
        for Event { kind, guard, values } in executor.block(block, guard, &params)? {
            trace.kinds.push(kind);
            trace.seen.push(guard);
            for value in values {
                let zero = executor.terms.like(value, 0);
                trace.seen.push(executor.terms.select(guard, value, zero));
            }
        }
        for space in func.sized_stack_slots.keys().map(Some).chain([None]) {
            let byte = executor.memory.probe(executor.terms, space);
            let zero = executor.terms.like(byte, 0);
            trace.seen.push(executor.terms.select(guard, byte, zero));
        }
    }
    Ok(trace)
}

fn unrolled(executor: &mut Executor) -> Result<Trace, Unsupported> {
    let (func, mut trace) = (executor.func, Trace::default());
    let (order, mut places) = (reverse_postorder(func), SecondaryMap::new());
    for (place, &block) in order.iter().enumerate() {
        places[block] = place;
    }
    let values = parameters(executor.terms, func, order[0]);
    let start = Event { kind: Kind::Jump(order[0]), guard: executor.terms.constant(1, 1), values };
    // By turn and then by place, which is an order that every run follows.
    let mut arrivals = BTreeMap::from([((0, 0), vec![start])]);
    let returns =
        func.signature.returns.iter().map(|result| executor.terms.width(result.value_type)).collect::<Vec<_>>();
    // A name for the trap, and then the results.
    trace.seen = [32].into_iter().chain(returns).map(|bits| executor.terms.constant(bits, 0)).collect();
    while let Some(((turn, place), edges)) = arrivals.pop_first() {
        let mut params = edges[0].values.clone();
        for edge in edges[1..].iter() {
            overlay(executor.terms, edge.guard, &edge.values, &mut params);
        }
        let guard = any(executor.terms, edges.iter().map(|edge| edge.guard).collect());
        for event in executor.block(order[place], guard, &params)? {
            match &event.kind {
                _ if executor.terms.constant_of(event.guard) == Some(0) => {}
                &Kind::Jump(target) => match turn + usize::from(places[target] <= place) {
                    MAX_TURNS => trace.unfinished.push(event.guard),
                    turn => arrivals.entry((turn, places[target])).or_default().push(event),
                },
                Kind::Return => overlay(executor.terms, event.guard, &event.values, &mut trace.seen[1..]),
                Kind::Trap(name) => {
                    let code = executor.terms.function(name, &event.values, 32);
                    overlay(executor.terms, event.guard, &[code], &mut trace.seen[..1]);
                }
                Kind::Barrier(_) => {
                    return Err("it could not be shown a block at a time, and it has calls or atomics".into());
                }
            }
        }
    }
    trace.seen.push(executor.memory.probe(executor.terms, None));
    Ok(trace)
}

fn overlay(terms: &mut Terms, guard: Term, values: &[Term], onto: &mut [Term]) {
    for (old, &new) in onto.iter_mut().zip(values) {
        *old = terms.select(guard, new, *old);
    }
}
