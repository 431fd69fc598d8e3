//! What is live into each block, with the distance to its next use, after Braun and Hack.
//!
//! An unlikely edge counts as long, so a value that only cold code needs is the first to be evicted. An argument is live
//! only if its parameter is.

use std::ops::Range;

use regalloc2::{Block, Function};

use crate::api::Declined;
use crate::program::{Live, NONE, Origin, Program, arguments, is_join};
use crate::table::Table;

/// Caps the entries that all the sweeps write: this many for each instruction, and this many besides. On such functions
/// regalloc2 takes more time and memory still, so the cap is high.
const ENTRIES_PER_INST: usize = 256;
const FREE_ENTRIES: usize = 1 << 25;
const SMALL_ENTRIES: usize = 512;

/// After this many sweeps only the sets matter, and no longer the distances.
const REFINING_SWEEPS: usize = 2;

/// What an edge that is taken half the time adds to a distance.
const EVEN_EDGE: f32 = 8.0;
const MAX_DISTANCE: u32 = 1 << 24;

pub(crate) struct Liveness {
    entries: Table<Live>,
    blocks: Table<Range<u32>>,
}

/// A set of live values that keeps the nearest use of each.
pub(crate) struct LiveSet {
    pub entries: Table<Live>,
    /// Stale for a value that is not in the set, so each lookup checks what it finds.
    positions: Table<u32>,
}

impl LiveSet {
    pub(crate) fn new(program: &Program) -> Self {
        Self { entries: Table::default(), positions: Table::filled(NONE, program.values.len()) }
    }

    #[inline]
    fn entry(&mut self, value: u32) -> &mut Live {
        let position = &mut self.positions[value as usize];
        if self.entries.get(*position as usize).is_none_or(|entry| entry.value != value) {
            *position = self.entries.len() as u32;
            self.entries.push(Live { value, distance: MAX_DISTANCE, chance: 0.0 });
        }
        &mut self.entries[*position as usize]
    }
}

impl Liveness {
    pub(crate) fn compute(code: &impl Function, program: &Program, small_limits: bool) -> Result<Self, Declined> {
        let count = program.blocks.len();
        let mut this = Self { entries: Table::default(), blocks: Table::filled(0..0, count) };
        let (mut set, mut is_due) = (LiveSet::new(program), Table::filled(true, count));
        let mut budget = if small_limits { SMALL_ENTRIES } else { FREE_ENTRIES + ENTRIES_PER_INST * code.num_insts() };
        for sweep in 0.. {
            let mut goes_on = false;
            budget = budget.checked_sub(count / 16).ok_or(Declined::TooLive)?;
            for block in (0..count).rev().map(Block::new) {
                if !std::mem::take(&mut is_due[block.index()]) {
                    continue;
                }
                this.live_out(code, program, block, &mut set);
                budget = budget.checked_sub(set.entries.len()).ok_or(Declined::TooLive)?;
                if this.update(program, block, &mut set, sweep < REFINING_SWEEPS) {
                    for &predecessor in code.block_preds(block) {
                        is_due[predecessor.index()] = true;
                        goes_on |= predecessor >= block;
                    }
                }
            }
            if !goes_on {
                break;
            }
        }
        Ok(this)
    }

    /// Takes `set` from the block's end to its start. Gives whether its predecessors should look again.
    fn update(&mut self, program: &Program, block: Block, set: &mut LiveSet, refines: bool) -> bool {
        let facts = &program.blocks[block.index()];
        for entry in set.entries.iter_mut() {
            entry.distance = (entry.distance + facts.insts.len() as u32).min(MAX_DISTANCE);
            entry.chance = if facts.has_call { 0.0 } else { entry.chance };
        }
        for &used in &program.exposed[facts.exposed.start as usize..facts.exposed.end as usize] {
            *set.entry(used.value) = used;
        }
        set.entries.retain(|entry| {
            let facts = program.facts(entry.value);
            facts.block as usize != block.index() || matches!(facts.origin, Origin::Phi(_))
        });
        let range = &mut self.blocks[block.index()];
        if range.len() != set.entries.len() {
            *range = self.entries.len() as u32..(self.entries.len() + set.entries.len()) as u32;
            self.entries.extend_from_slice(&set.entries);
            return true;
        }
        let old = &mut self.entries[range.start as usize..range.end as usize];
        let total = |entries: &[Live]| entries.iter().map(|entry| u64::from(entry.distance)).sum::<u64>();
        let is_nearer = refines && total(&set.entries) < total(old);
        old.copy_from_slice(&set.entries);
        is_nearer
    }

    /// This includes the block's own phis, if they are used.
    pub(crate) fn live_in(&self, block: Block) -> &[Live] {
        let range = &self.blocks[block.index()];
        &self.entries[range.start as usize..range.end as usize]
    }

    /// Fills `set`, with distances from the block's end.
    pub(crate) fn live_out(&self, code: &impl Function, program: &Program, block: Block, set: &mut LiveSet) {
        set.entries.clear();
        let (successors, frequency) = (code.block_succs(block), program.blocks[block.index()].frequency);
        for &successor in successors {
            let likelihood = match successors {
                [_] => 1.0,
                _ => (program.blocks[successor.index()].frequency / frequency).min(1.0),
            };
            let penalty = (EVEN_EDGE * (1.0 / likelihood - 1.0)).min(1e5) as u32;
            let has_phis = is_join(code, successor) && !code.block_params(successor).is_empty();
            if set.entries.is_empty() && !has_phis {
                // Nothing can come twice.
                set.entries.extend(self.live_in(successor).iter().map(|live| Live {
                    value: live.value,
                    distance: (live.distance + penalty).min(MAX_DISTANCE),
                    chance: (likelihood * live.chance).min(1.0),
                }));
                for (entry, position) in set.entries.iter().zip(0..) {
                    set.positions[entry.value as usize] = position;
                }
                continue;
            }
            let passed = if has_phis { arguments(code, block) } else { &[] };
            for live in self.live_in(successor) {
                let entry =
                    set.entry(if has_phis { program.source(live.value, successor, passed) } else { live.value });
                entry.distance = entry.distance.min(live.distance + penalty);
                entry.chance = (entry.chance + likelihood * live.chance).min(1.0);
            }
        }
    }
}
