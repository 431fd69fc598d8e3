//! Where values meet: a phi goes on the iterated dominance frontier of each variable's definitions, as in Cytron and others.
//!
//! A variable is a register, or a slot of 8 bytes in the frame. A register gets a phi only where it is live.

use std::ops::Range;

use super::graph::{BlockId, Exit, Graph};
use super::lists::Lists;
use super::{Called, Dominators, Frames, Subject};
use crate::artifact::Location;
use crate::machine::{Op, REGISTER_COUNT, Registers, bit, members};
use crate::report::Checked;

/// The registers, and then the slots.
pub(super) type Variable = u32;

const NONE: u32 = u32::MAX;

pub(super) struct Variables {
    /// The offsets of the slots that are ever read, in order.
    slots: Vec<i32>,
    /// By call: the registers that it reads, and those that it overwrites.
    pub calls: Vec<(Registers, Registers)>,
    /// By operation, whether nothing reads its result.
    pub is_dead: Vec<bool>,
    /// By block.
    pub phis: Lists,
}

/// What an operation or a block does to the registers.
#[derive(Clone, Copy, Default)]
struct Effect {
    reads: Registers,
    writes: Registers,
}

impl Variables {
    pub(super) fn find(subject: Subject, graph: &Graph, frames: &Frames, dominators: &Dominators) -> Checked<Self> {
        let mut slots = Vec::new();
        for (_, op) in &graph.ops {
            if let Op::ReadFrame { offset, .. } = *op
                && offset % 8 == 0
            {
                slots.push(offset);
            }
        }
        slots.sort_unstable();
        slots.dedup();

        let (convention, generations) = (subject.artifact.settings.target.convention(), subject.instance.generations);
        let (arguments, mut calls) = (convention.argument_registers(), Vec::with_capacity(frames.calls.len()));
        for site in &frames.calls {
            // A callee that never returns may claim to preserve even the registers of its results.
            let results = site.signature.map_or(0, |signature| signature.all_results);
            let clobbered = !(site.terms.preserved | site.terms.homes(convention) | generations) | results;
            calls.push(match (site.called, site.signature) {
                (Called::Builtin(builtin), _) => (arguments | generations, clobbered | builtin.moves()),
                (Called::Indirect(target), _) => (arguments | bit(target), clobbered | generations),
                (Called::Function(_), signature) => {
                    let is_simple = signature.is_some_and(|own| {
                        own.result_area.is_none()
                            && own.references.iter().all(|(place, _)| matches!(place, Location::Stack(_)))
                    });
                    let read = match signature {
                        Some(own) if is_simple => {
                            bit(own.callee_context) | own.narrow_arguments | site.terms.homes(convention)
                        }
                        _ => arguments,
                    };
                    (read, clobbered | generations)
                }
            });
        }
        let mut this =
            Self { slots, calls, is_dead: vec![false; graph.ops.len()], phis: Lists::new(0, [].into_iter()) };
        let live_in = this.liveness(subject, graph, dominators)?;
        this.place_phis(subject, graph, dominators, &live_in)?;
        Ok(this)
    }

    pub(super) fn count(&self) -> usize {
        REGISTER_COUNT + self.slots.len()
    }

    pub(super) fn slot(&self, offset: i32) -> Option<Variable> {
        self.slots.binary_search(&offset).ok().map(|index| (REGISTER_COUNT + index) as Variable)
    }

    /// Those that have any of these bytes.
    pub(super) fn slots_in(&self, offset: i32, bytes: u32) -> Range<Variable> {
        let first = self.slots.partition_point(|&slot| slot + 8 <= offset);
        let count = self.slots[first..].iter().take_while(|&&slot| slot < offset + bytes as i32).count();
        (REGISTER_COUNT + first) as Variable..(REGISTER_COUNT + first + count) as Variable
    }

    fn effect(&self, op: &Op, generations: Registers) -> Effect {
        let (written, reads) = op.registers();
        let writes = written.map_or(0, bit);
        match *op {
            Op::CallSite(index) => Effect { reads: self.calls[index as usize].0, writes: self.calls[index as usize].1 },
            Op::Unwind { .. } => Effect { reads, writes: !0 },
            Op::Load { .. } | Op::Store { .. } => Effect { reads: reads | generations, writes },
            _ => Effect { reads, writes },
        }
    }

    /// Gives the registers that are live into each block, and marks the operations that are dead.
    fn liveness(&mut self, subject: Subject, graph: &Graph, dominators: &Dominators) -> Checked<Vec<Registers>> {
        let (count, generations) = (graph.blocks.len(), subject.instance.generations);
        let read_by_exit = |block: BlockId| match graph.block(block).exit {
            Exit::Branch(register) | Exit::Table { target: register, .. } => bit(register),
            _ => 0,
        };
        let (mut live_in, mut writes) = (vec![0; count], vec![0; count]);
        for block in 0..count {
            live_in[block] = read_by_exit(block as BlockId);
            for (_, op) in graph.ops_of(block as BlockId).iter().rev() {
                let effect = self.effect(op, generations);
                live_in[block] = live_in[block] & !effect.writes | effect.reads;
                writes[block] |= effect.writes;
            }
        }
        let live_out = |block: BlockId, live_in: &[Registers]| {
            graph.successors.of(block).iter().fold(0, |live, &successor| live | live_in[successor as usize])
        };
        let (mut pending, mut is_pending) = (dominators.order.clone(), vec![true; count]);
        while let Some(block) = pending.pop() {
            let own = block as usize;
            is_pending[own] = false;
            subject.budget.spend(graph.successors.of(block).len())?;
            let added = live_out(block, &live_in) & !writes[own] & !live_in[own];
            if added != 0 {
                live_in[own] |= added;
                let predecessors = graph.predecessors.of(block).iter();
                pending.extend(predecessors.filter(|&&from| !std::mem::replace(&mut is_pending[from as usize], true)));
            }
        }

        for block in 0..count as BlockId {
            let mut live = live_out(block, &live_in) | read_by_exit(block);
            for index in graph.block(block).ops.clone().rev() {
                let op = &graph.ops[index as usize].1;
                let effect = self.effect(op, generations);
                let has_effect =
                    matches!(op, Op::Load { .. } | Op::CallSite(_) | Op::Unwind { .. }) || effect.writes == 0;
                if has_effect || effect.writes & live != 0 {
                    live = live & !effect.writes | effect.reads;
                } else {
                    self.is_dead[index as usize] = true;
                }
            }
        }
        Ok(live_in)
    }

    fn place_phis(
        &mut self,
        subject: Subject,
        graph: &Graph,
        dominators: &Dominators,
        live_in: &[Registers],
    ) -> Checked {
        let count = graph.blocks.len();
        let (mut frontier, mut last_join) = (Vec::new(), vec![NONE; count]);
        let mut live_at_joins = 0;
        for join in 0..count as BlockId {
            let predecessors = graph.predecessors.of(join);
            if predecessors.len() < 2 || graph.only_traps(join) {
                continue;
            }
            live_at_joins |= live_in[join as usize];
            for &predecessor in predecessors {
                let mut block = predecessor;
                while block != dominators.parent(join)
                    && std::mem::replace(&mut last_join[block as usize], join) != join
                {
                    subject.budget.spend(1)?;
                    frontier.push((block, join));
                    block = dominators.parent(block);
                }
            }
        }
        let frontiers = Lists::new(count, frontier.iter().copied());

        let mut definitions = Vec::new();
        for block in (0..count as BlockId).filter(|&block| !frontiers.of(block).is_empty()) {
            let mut written = 0;
            for (_, op) in graph.ops_of(block) {
                written |= self.effect(op, 0).writes;
                if let Op::WriteFrame { offset, bytes, .. } = *op {
                    let slots = self.slots_in(offset, bytes);
                    subject.budget.spend(slots.len())?;
                    definitions.extend(slots.map(|slot| (slot, block)));
                }
            }
            definitions.extend(members(written & live_at_joins).map(|register| (register.into(), block)));
        }
        let definitions = Lists::new(self.count(), definitions.iter().copied());

        let (mut phis, mut last_variable, mut pending) = (Vec::new(), vec![NONE; count], Vec::new());
        for variable in 0..self.count() as Variable {
            pending.extend_from_slice(definitions.of(variable));
            while let Some(block) = pending.pop() {
                subject.budget.spend(frontiers.of(block).len())?;
                for &join in frontiers.of(block) {
                    if std::mem::replace(&mut last_variable[join as usize], variable) == variable {
                        continue;
                    }
                    if variable as usize >= REGISTER_COUNT || live_in[join as usize] >> variable & 1 != 0 {
                        phis.push((join, variable));
                    }
                    pending.push(join);
                }
            }
        }
        self.phis = Lists::new(count, phis.iter().copied());
        Ok(())
    }
}
