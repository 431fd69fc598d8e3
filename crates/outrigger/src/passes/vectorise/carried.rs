//! Finds what a vector loop can make of each value that the original carries round.

use cranelift_codegen::ir::Value;

use super::cells::Cell;
use super::graph::Id;
use super::lift::Turn;
use super::model::Counted;
use super::recurrence::{Purpose, Reduction};
use super::refusals::{CHECKED, RECURRENCE};
use super::{choices, compared_floats, overflow, positions};
use crate::edit::Editor;
use crate::model::rules::Refusal;

/// The values that some effect of the function depends on. Few loops need to know.
pub(super) type Liveness<'a> = dyn Fn(Value) -> bool + 'a;

/// Also gives `Lanes::leaves_a_turn`. A parameter that gets no reduction keeps its first value through the new loop.
pub(super) fn reductions(
    cx: &Editor,
    counted: &Counted,
    turn: &mut Turn,
    is_live: &Liveness,
) -> Result<(Vec<Reduction>, bool), Refusal> {
    let (dfg, graph) = (&cx.func().dfg, &mut turn.graph);
    let params = dfg.block_params(counted.inner.header);
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for &(index, next) in turn.next.iter().filter(|own| turn.delays.iter().all(|delay| delay.index != own.0)) {
        match Reduction::of(graph, index, next, dfg.value_type(params[index])) {
            Some(_) if turn.next.len() > 1 && !is_live(params[index]) => {}
            Some(reduction) => found.push((reduction, next)),
            None => others.push((index, next)),
        }
    }
    let (extremes, mut more, mut leaves_a_turn) =
        (Vec::from_iter(found.iter().map(|own| (&own.0, own.1))), Vec::new(), false);
    for (index, next) in others {
        if let Some(keys) = positions::reduction(graph, (index, next), &extremes) {
            more.push(keys);
        } else if let Some(keys) = choices::reduction(graph, (index, next), dfg.value_type(params[index])) {
            more.extend(Some(keys).filter(|_| is_live(params[index])));
        } else if let Some(own) = compared_floats::reductions(graph, (index, next), dfg.value_type(params[index]))
            // The original loop may have to start again.
            && turn.stores.is_empty()
            && turn.cell.is_none()
        {
            more.extend(own.into_iter().filter(|_| is_live(params[index])));
        } else if is_live(params[index]) {
            // Cold code could read the stale value before a turn has replaced it.
            if graph[next].carried != 0 || counted.poll.is_some() {
                return Err(RECURRENCE);
            }
            leaves_a_turn = true;
        }
    }
    for &(sum, is_signed) in &turn.checked_sums {
        let &(reduction, _) = extremes.iter().find(|own| own.1 == sum).ok_or(CHECKED)?;
        more.push(overflow::magnitudes(graph, reduction, sum, is_signed).ok_or(CHECKED)?);
    }
    let all = Vec::from_iter(found.into_iter().map(|own| own.0).chain(more));
    if turn.observed == 0 { Ok((all, leaves_a_turn)) } else { Err(RECURRENCE) }
}

/// The cell with the position of its reduction: one of these, or else its own, which is added.
pub(super) fn accumulating_cell(turn: &mut Turn, reductions: &mut Vec<Reduction>) -> Option<(Cell, usize)> {
    let ((cell, held), graph) = (turn.cell.clone().filter(|_| turn.stores.is_empty())?, &mut turn.graph);
    let is_held = |&&(index, next): &&(usize, Id)| {
        graph.bare(next, cell.ty.bits()) == graph.bare(held, cell.ty.bits())
            && reductions
                .iter()
                .any(|it| it.index == index && it.ty.bits() >= cell.ty.bits() && matches!(it.purpose, Purpose::Value))
    };
    if let Some(&(index, _)) = turn.next.iter().find(is_held) {
        return Some((cell, index));
    }
    let index = cell.index;
    reductions.push(Reduction::of(graph, index, held, cell.ty)?);
    Some((cell, index))
}
