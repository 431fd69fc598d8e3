//! What giving a chain another shape does to the number of live values.

use std::ops::Range;

use super::shape::{PricedTerm, Shape};
use crate::analysis::block_graph::{BlockGraph, NodeId};
use crate::analysis::chain::{Chain, Item};
use crate::analysis::pressure::{Pressure, live_counts};
use crate::model::target::Target;
use crate::model::{Cycles, RegClass, register_count};

/// A store and a reload.
const SPILLED_VALUE_COST: Cycles = Cycles(1.0);

pub(super) struct Registers<'a> {
    graph: &'a BlockGraph,
    target: &'a Target,
    /// By `RegClass`.
    pressure: [Pressure; 2],
}

impl<'a> Registers<'a> {
    pub(super) fn new(graph: &'a BlockGraph, target: &'a Target) -> Self {
        Self { graph, target, pressure: RegClass::ALL.map(|class| Pressure::new(&live_counts(graph, class))) }
    }

    /// Whether the block has more live values than registers somewhere along the chain.
    pub(super) fn is_crowded(&self, chain: &Chain, terms: &[PricedTerm], present: &Shape) -> bool {
        let start = terms.iter().filter(|term| !term.is_constant).map(|term| term.slot).min().unwrap_or(0);
        self.excess(chain, start..present.merges.last().map_or(start, |root| root.slot)) > 0
    }

    /// The cycles of spilling that `new` saves. `None` if it adds a live value where no register is free.
    pub(super) fn relief(&self, chain: &Chain, terms: &[PricedTerm], old: &Shape, new: &Shape) -> Option<Cycles> {
        let (mut worst_before, mut worst_after) = (0, 0);
        for (range, change) in self.changes(chain, terms, old, new) {
            let excess = self.excess(chain, range);
            if change > 0 && excess + change > 0 {
                return None;
            }
            worst_before = worst_before.max(excess);
            worst_after = worst_after.max(excess + change);
        }
        Some(f64::from(worst_before - worst_after) * SPILLED_VALUE_COST)
    }

    pub(super) fn update(&mut self, chain: &Chain, terms: &[PricedTerm], old: &Shape, new: &Shape) {
        for (range, change) in self.changes(chain, terms, old, new) {
            self.pressure[RegClass::of(chain.ty) as usize].add(range, change);
        }
    }

    /// The most live values in `range`, less the registers that there are.
    fn excess(&self, chain: &Chain, range: Range<NodeId>) -> i32 {
        let class = RegClass::of(chain.ty);
        self.pressure[class as usize].peak(range) - self.target.registers(class) as i32
    }

    /// The stretches of the block in which the number of live values changes, and by how much.
    fn changes(&self, chain: &Chain, terms: &[PricedTerm], old: &Shape, new: &Shape) -> Vec<(Range<NodeId>, i32)> {
        let width = register_count(chain.ty) as i32;
        let mut steps: Vec<(NodeId, i32)> = Vec::with_capacity(8 * terms.len());
        for (shape, step) in [(old, -width), (new, width)] {
            for merge in &shape.merges {
                let starts = merge.operands.map(|operand| match operand {
                    Item::Partial(partial) => Some(shape.merges[partial as usize].slot),
                    Item::Term(term) => self.waits_from(&terms[term as usize]),
                });
                for start in starts.into_iter().flatten().filter(|&start| start < merge.slot) {
                    steps.extend([(start, step), (merge.slot, -step)]);
                }
            }
        }
        steps.sort_unstable();
        let mut change = 0;
        let stretches = steps.windows(2).map(|pair| {
            change += pair[0].1;
            (pair[0].0..pair[1].0, change)
        });
        stretches.filter(|(range, change)| !range.is_empty() && *change != 0).collect()
    }

    /// The slot from which only this chain keeps a term's register filled.
    fn waits_from(&self, term: &PricedTerm) -> Option<NodeId> {
        match term.reg.map(|reg| self.graph.reg(reg)) {
            _ if term.is_constant => None,
            Some(reg) if reg.live_out => None,
            Some(reg) if reg.readers > 1 => reg.last_reader,
            _ => Some(term.slot),
        }
    }
}
