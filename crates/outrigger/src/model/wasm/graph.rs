//! Builds a module's call graph from the scans of its bodies.

use super::scan::{Scan, Target};
use super::{Sections, balance};
use crate::model::call_graph::{CallGraph, Node, global_bit};
use crate::model::module::TableEntry;

/// `slots` has the function in each slot of table 0, if nothing can change that table. Also gives its entries.
pub(super) fn build(
    sections: &Sections,
    scans: &[Scan],
    slots: Option<&[Option<u32>]>,
) -> (CallGraph, Vec<TableEntry>) {
    let (types, imported) = (&sections.types, sections.imported_functions);
    let type_of = |function: u32| sections.function_types.get(function as usize).map(|&ty| types.get(ty));
    let body_of = |function: u32| function.checked_sub(imported).filter(|&body| (body as usize) < scans.len());
    let class_node = |class: u32| scans.len() as u32 + class;

    let mut nodes = Vec::with_capacity(scans.len() + types.count() as usize);
    for ((scan, code), function) in scans.iter().zip(&sections.bodies).zip(imported..) {
        let arity = type_of(function).unwrap_or_default().arity;
        let mut node = Node { arity, effects: scan.effects, ..Node::default() };
        // The later globals share a bit.
        if let Some(global) = scan.first_set_global.filter(|&global| global < u64::BITS - 1)
            && balance::restores(code, global).unwrap_or(false)
        {
            node.effects.changed_globals &= !global_bit(global);
        }
        for call in &scan.calls {
            let callee = match call.target {
                Target::Function(function) => body_of(function),
                Target::Table(ty) if slots.is_some() => types.get(ty).class.map(class_node),
                _ => None,
            };
            node.add_call(callee, call.is_tail);
        }
        nodes.push(node);
    }
    nodes.extend((0..types.count()).map(|ty| Node { arity: types.get(ty).arity, ..Node::default() }));

    let mut entries = Vec::new();
    for &slot in slots.unwrap_or_default() {
        let Some(function) = slot else {
            entries.push(TableEntry::Null);
            continue;
        };
        let class = type_of(function).and_then(|ty| ty.class).map(class_node);
        if let Some(class) = class {
            nodes[class as usize].add_call(body_of(function), false);
            nodes[class as usize].slots += u32::from(body_of(function).is_some());
        }
        entries.push(match (class, body_of(function)) {
            (Some(class), Some(body)) => TableEntry::Function { class, body },
            _ => TableEntry::Other,
        });
    }
    (CallGraph::new(nodes, scans.len()), entries)
}
