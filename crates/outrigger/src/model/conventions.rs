//! Decides how each function of a module is called, from the call graph alone.
//!
//! So callers and callees agree whatever happens to either later, and on any number of threads. The backend tier's
//! `calls` says what a private convention is.

use outrigger_backend::calls::{Convention, MAX_RESULTS, REGISTER_FLOATS, REGISTER_INTEGERS};

use super::call_graph::{CallGraph, Node};

/// The frame that a function may have without a check of its own, and the most that one check reserves for such frames.
const UNCHECKED_FRAME_BYTES: u32 = 192;
const MAX_ALLOWANCE: u32 = 8 * UNCHECKED_FRAME_BYTES;

/// Caps the depth of the calls below a function that is compiled before its callers.
const MAX_EARLY_HEIGHT: u32 = 2;

/// What the plan needs besides the graph.
pub(crate) struct Setting<'a> {
    /// Whether anything but the module's own calls can enter a function.
    pub escapes: &'a dyn Fn(u32) -> bool,
    /// Whether a function's code may be kept until it is asked for.
    pub can_be_early: &'a dyn Fn(u32) -> bool,
    /// Whether calls through the table can do without the runtime's references.
    pub has_own_table: bool,
    /// Whether the stack is checked by the prologue, and not by the function's own code.
    pub prologue_checks_stack: bool,
}

/// By node.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// `None` for Wasmtime's own. A class has one if calls through the table may use it.
    pub conventions: Vec<Option<Convention>>,
    /// For a function that is compiled before its callers, the depth of the calls below it. All of those are known.
    pub early_heights: Vec<Option<u32>>,
}

impl Plan {
    pub(crate) fn new(graph: &CallGraph, setting: &Setting) -> Self {
        let (is_private, is_in_tail_call) = choose_private(graph, setting);
        let count = graph.nodes.len();
        let mut this = Self { conventions: vec![None; count], early_heights: vec![None; count] };
        for &index in graph.postorder.iter().filter(|&&index| is_private[index as usize]) {
            let (node, at) = (graph.node(index), index as usize);
            let has_public_entry = at >= graph.functions || (setting.escapes)(index);
            let has_usual_entry = has_public_entry || is_in_tail_call[at] || node.closes_cycle;
            let mut stack_allowance = 0;
            if setting.prologue_checks_stack && !has_usual_entry {
                let callees = node.callees.iter().filter_map(|&callee| this.conventions[callee as usize]);
                let needed = UNCHECKED_FRAME_BYTES + callees.map(|callee| callee.stack_allowance).max().unwrap_or(0);
                stack_allowance = if needed <= MAX_ALLOWANCE { needed } else { 0 };
            }
            this.conventions[at] = Some(Convention { has_public_entry, stack_allowance, clobbers: None });

            if at < graph.functions && !node.has_unknown_call && !is_in_tail_call[at] && (setting.can_be_early)(index) {
                let above = |height: u32, &callee: &u32| Some(height.max(this.early_heights[callee as usize]? + 1));
                this.early_heights[at] =
                    node.callees.iter().try_fold(0, above).filter(|&height| height <= MAX_EARLY_HEIGHT);
            }
        }
        this
    }
}

/// By node, whether it is private, and whether it makes or takes a tail call.
fn choose_private(graph: &CallGraph, setting: &Setting) -> (Vec<bool>, Vec<bool>) {
    let neighbours = tail_neighbours(graph);
    let is_in_tail_call = Vec::from_iter(neighbours.iter().map(|others| !others.is_empty()));
    let is_class = |index: usize| index >= graph.functions;

    // A function that only outsiders call would pay for a public entry, and gain nothing.
    let mut is_called = is_in_tail_call.clone();
    for (index, node) in graph.nodes.iter().enumerate() {
        if !is_class(index) || (node.call_sites > 0 && setting.has_own_table && !node.has_unknown_call) {
            for &callee in &node.callees {
                is_called[callee as usize] = true;
            }
        }
    }
    let mut is_private = Vec::with_capacity(graph.nodes.len());
    for (index, node) in graph.nodes.iter().enumerate() {
        let is_known =
            !is_class(index) || (setting.has_own_table && !node.has_unknown_call && !node.callees.is_empty());
        is_private.push(is_called[index] && is_known && fits(node, is_in_tail_call[index]));
    }

    // A tail call returns for its caller, so the two have the same convention.
    let mut pending = Vec::from_iter((0..graph.nodes.len()).filter(|&index| !is_private[index]));
    while let Some(public) = pending.pop() {
        for &other in &neighbours[public] {
            if std::mem::take(&mut is_private[other as usize]) {
                pending.push(other as usize);
            }
        }
    }
    for class in graph.functions..graph.nodes.len() {
        is_private[class] &= graph.nodes[class].callees.iter().all(|&member| is_private[member as usize]);
    }
    (is_private, is_in_tail_call)
}

/// A tail call that moves arguments on the stack needs a register that a private convention has filled.
fn fits(node: &Node, is_in_tail_call: bool) -> bool {
    let has_no_stack_arguments = node.arity.integers <= REGISTER_INTEGERS && node.arity.floats <= REGISTER_FLOATS;
    node.arity.results <= MAX_RESULTS && !node.has_unknown_tail_call && (has_no_stack_arguments || !is_in_tail_call)
}

/// By node, those that it is joined to by a tail call, either way.
fn tail_neighbours(graph: &CallGraph) -> Vec<Vec<u32>> {
    let mut neighbours = vec![Vec::new(); graph.nodes.len()];
    for (node, index) in graph.nodes.iter().zip(0..) {
        // The functions come first, so by now a class knows whether any of them makes a tail call to it.
        let is_tail_called_class = index as usize >= graph.functions && !neighbours[index as usize].is_empty();
        for &callee in if is_tail_called_class { &node.callees } else { &node.tail_callees } {
            neighbours[index as usize].push(callee);
            neighbours[callee as usize].push(index);
        }
    }
    neighbours
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::call_graph::sketch::{TAIL, UNKNOWN, nodes};

    /// Only the first function escapes.
    fn plan(nodes: Vec<Node>, functions: usize) -> Plan {
        let (escapes, can_be_early) = (&|index| index == 0, &|_| true);
        let setting = Setting { escapes, can_be_early, has_own_table: true, prologue_checks_stack: true };
        Plan::new(&CallGraph::new(nodes, functions), &setting)
    }

    fn private(plan: &Plan) -> Vec<bool> {
        plan.conventions.iter().map(Option::is_some).collect()
    }

    #[test]
    fn a_function_that_nothing_in_the_module_calls_stays_public() {
        assert_eq!(private(&plan(nodes(&[&[1], &[]]), 2)), [false, true]);
    }

    #[test]
    fn one_check_covers_the_calls_below_it_until_they_recurse() {
        let plan = plan(nodes(&[&[1], &[2, 4], &[3], &[2, 4], &[UNKNOWN]]), 5);
        let frames = plan.conventions[1..].iter().map(|own| own.unwrap().stack_allowance / UNCHECKED_FRAME_BYTES);
        assert_eq!(Vec::from_iter(frames), [2, 0, 2, 1]);
    }

    #[test]
    fn a_tail_call_out_of_the_module_keeps_all_that_lead_to_it_public() {
        let plan = plan(nodes(&[&[1, 3], &[TAIL + 2], &[TAIL + UNKNOWN], &[TAIL + 4], &[]]), 5);
        assert_eq!(private(&plan), [false, false, false, true, true]);
    }

    #[test]
    fn so_does_one_with_arguments_on_the_stack() {
        let mut nodes = nodes(&[&[1, 3], &[TAIL + 2], &[], &[]]);
        (nodes[2].arity.integers, nodes[3].arity.integers) = (REGISTER_INTEGERS + 1, REGISTER_INTEGERS + 1);
        assert_eq!(private(&plan(nodes, 4)), [false, false, false, true]);
    }

    #[test]
    fn a_class_is_private_only_if_all_its_functions_are() {
        let plan = plan(nodes(&[&[3, 4, 5], &[], &[TAIL + UNKNOWN], &[1], &[1, 2], &[1, UNKNOWN]]), 3);
        assert_eq!(private(&plan), [false, true, false, true, false, false]);
    }

    #[test]
    fn only_a_function_whose_callees_are_all_known_is_compiled_early() {
        let plan = plan(nodes(&[&[1, 2, 3], &[], &[UNKNOWN], &[3]]), 4);
        assert_eq!(plan.early_heights, [None, Some(0), None, None]);
    }
}
