//! Finds the functions that run only on the way to a trap or a throw, such as those that prepare a panic's message.
//!
//! A program may do all its work on such a path, as in `exit(serve())`. So a function that loops or recurses is never cold, and
//! nor is what that calls.

use super::Sections;
use super::scan::{Scan, Target};
use crate::model::call_graph::CallGraph;

/// By body.
pub(super) fn find(sections: &Sections, scans: &[Scan], graph: &CallGraph) -> Vec<bool> {
    let body_of = |function: u32| function.checked_sub(sections.imported_functions).map(|body| body as usize);
    let mut pending = Vec::from_iter(sections.named_functions.iter().copied().filter_map(body_of));
    for (body, (scan, node)) in scans.iter().zip(&graph.nodes).enumerate() {
        if scan.has_loop || node.closes_cycle || node.call_sites == 0 {
            pending.push(body);
        }
    }
    let mut is_cold = vec![true; scans.len()];
    while let Some(warm) = pending.pop() {
        if is_cold.get(warm) != Some(&true) {
            continue;
        }
        is_cold[warm] = false;
        for call in &scans[warm].calls {
            // A function that cannot return has no other kind of path.
            let is_usual = !call.is_in_dead_end || !scans[warm].can_return;
            if is_usual && let Target::Function(callee) = call.target {
                pending.extend(body_of(callee));
            }
        }
    }
    is_cold
}
