//! What an order will cost: its spills under an ideal allocator, and its time on an out-of-order core.

use crate::analysis::block_graph::{BlockGraph, NodeId, RegId};
use crate::model::target::Target;
use crate::model::{Cycles, RegClass};

/// A spill or reload costs more than its issue slot: the real allocator makes more of them than the ideal one.
const SPILL_COST: Cycles = Cycles(0.5);
const MISSED_FOLD_COST: Cycles = Cycles(0.25);
const NEVER: u32 = u32::MAX;

/// The real allocator spills before the last register is full, so of two orders that both fit, the roomier is better.
const SLACK: u32 = 2;

pub(super) fn registers(target: &Target, class: RegClass) -> u32 {
    target.registers(class) - SLACK
}

pub(super) struct Estimate {
    /// Stores and reloads.
    pub spills: u32,
    pub missed_folds: u32,
    pub cycles: Cycles,
}

pub(super) struct Estimator<'a> {
    graph: &'a BlockGraph,
    target: &'a Target,
    /// For each register, the position of its next read.
    next_read: Vec<u32>,
    /// For each read, from the last to the first, the position of the read after it.
    later_reads: Vec<u32>,
    is_resident: Vec<bool>,
    is_stored: Vec<bool>,
    /// By `RegClass`.
    resident: [Vec<RegId>; 2],
    filled: [u32; 2],
    spills: u32,
}

impl<'a> Estimator<'a> {
    pub(super) fn new(graph: &'a BlockGraph, target: &'a Target) -> Self {
        let regs = graph.regs.len();
        let (next_read, is_resident, is_stored) = (vec![NEVER; regs], vec![false; regs], vec![false; regs]);
        let (later_reads, resident) = Default::default();
        Self { graph, target, next_read, later_reads, is_resident, is_stored, resident, filled: [0; 2], spills: 0 }
    }

    pub(super) fn estimate(&mut self, order: &[NodeId]) -> Estimate {
        let (graph, cpu) = (self.graph, self.target.cpu);
        self.enter(order);
        let mut ready = vec![Cycles::ZERO; graph.regs.len()];
        // When each instruction and all before it are finished. The core looks only a window past the unfinished.
        let mut retired: Vec<Cycles> = Vec::with_capacity(order.len());
        let mut issued = Cycles::ZERO;
        for &id in order.iter().filter(|&&id| graph.node(id).emitted) {
            let spills = self.spills;
            self.allocate(id);
            issued += f64::from(1 + self.spills - spills) * cpu.issue_slot();
            issued = issued.max(retired.len().checked_sub(cpu.window).map_or(Cycles::ZERO, |oldest| retired[oldest]));
            let start = graph.reads(id).iter().fold(issued, |start, &reg| start.max(ready[reg as usize]));
            let finish = start + graph.node(id).latency;
            for reg in graph.node(id).defs.clone() {
                ready[reg as usize] = finish;
            }
            retired.push(retired.last().map_or(finish, |last| last.max(finish)));
        }
        let (spills, missed_folds) = (self.spills, missed_folds(graph, order));
        let penalties = f64::from(spills) * SPILL_COST + f64::from(missed_folds) * MISSED_FOLD_COST;
        // The blocks around this one overlap its first and last instructions, so time to issue is what counts.
        Estimate { spills, missed_folds, cycles: issued + penalties }
    }

    /// Finds every next read, and fills the registers with the values that the block needs first.
    fn enter(&mut self, order: &[NodeId]) {
        let graph = self.graph;
        for (index, reg) in graph.regs.iter().enumerate() {
            self.next_read[index] = if reg.live_out { order.len() as u32 } else { NEVER };
            self.is_stored[index] = reg.def.is_none() && reg.live_out;
        }
        for (position, &id) in order.iter().enumerate().rev() {
            for &reg in graph.reads(id).iter().rev() {
                self.later_reads.push(std::mem::replace(&mut self.next_read[reg as usize], position as u32));
            }
        }
        self.is_resident.fill(false);
        self.resident.iter_mut().for_each(Vec::clear);
        (self.filled, self.spills) = ([0; 2], 0);
        for reg in (0..graph.regs.len() as RegId).filter(|&reg| graph.reg(reg).def.is_none()) {
            self.admit(reg);
        }
    }

    fn allocate(&mut self, id: NodeId) {
        let graph = self.graph;
        for &reg in graph.reads(id) {
            if !self.is_resident[reg as usize] {
                self.spills += graph.reg(reg).count;
                self.admit(reg);
            }
        }
        for &reg in graph.reads(id) {
            self.next_read[reg as usize] = self.later_reads.pop().expect("`enter` listed every read");
            if self.next_read[reg as usize] == NEVER && self.is_resident[reg as usize] {
                self.release(reg);
            }
        }
        if graph.node(id).is_call {
            for class in RegClass::ALL {
                self.evict_down_to(class, self.target.callee_saved(class));
            }
        }
        for reg in graph.node(id).defs.clone() {
            if self.next_read[reg as usize] != NEVER {
                self.admit(reg);
            }
        }
    }

    fn admit(&mut self, id: RegId) {
        let reg = self.graph.reg(id);
        self.is_resident[id as usize] = true;
        self.resident[reg.class as usize].push(id);
        self.filled[reg.class as usize] += reg.count;
        self.evict_down_to(reg.class, registers(self.target, reg.class));
    }

    fn release(&mut self, id: RegId) {
        let reg = self.graph.reg(id);
        self.is_resident[id as usize] = false;
        self.resident[reg.class as usize].retain(|&other| other != id);
        self.filled[reg.class as usize] -= reg.count;
    }

    /// Belady's rule: the value whose next read is furthest away goes first.
    fn evict_down_to(&mut self, class: RegClass, limit: u32) {
        while self.filled[class as usize] > limit {
            let residents = self.resident[class as usize].iter().copied();
            let victim = residents.max_by_key(|&reg| self.next_read[reg as usize]).expect("some register is filled");
            if !std::mem::replace(&mut self.is_stored[victim as usize], true) {
                self.spills += self.graph.reg(victim).count;
            }
            self.release(victim);
        }
    }
}

/// How many instructions could take a load as a memory operand, but have another effect between them and it.
pub(super) fn missed_folds(graph: &BlockGraph, order: &[NodeId]) -> u32 {
    let (mut last_effect, mut missed) = (None, 0);
    for &id in order {
        let node = graph.node(id);
        let could_fold = node.emitted && node.foldable != [None, None];
        missed += u32::from(could_fold && !node.foldable.contains(&last_effect.or(Some(id))));
        if node.has_effect {
            last_effect = Some(id);
        }
    }
    missed
}
