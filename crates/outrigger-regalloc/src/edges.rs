//! The moves on each edge into a join, from how its predecessor ends to how the join starts.

use regalloc2::{Block, Function};

use crate::api::Analyses;
use crate::moves::{Move, Place, When};
use crate::program::{NONE, Value, arguments, is_join};
use crate::registers::{Mask, NO_REG, Reg, bit, lowest};
use crate::scan::Decisions;
use crate::table::Table;

/// Moves that have one `inst` happen all at once. They are sorted by it.
pub(crate) fn reconcile(code: &impl Function, analyses: Analyses, decisions: &mut Decisions) -> Table<Move> {
    let Analyses { program, liveness, webs, .. } = analyses;
    let (mut moves, mut spilling) = (Table::<Move>::default(), std::mem::take(&mut decisions.spilling));
    // By value: the join that it is live into, with where it starts there, and where the edge has it.
    let mut starts: Table<(u32, Reg, bool)> = Table::filled((NONE, NO_REG, true), program.values.len());
    let mut ends: Table<(Mask, bool)> = Table::filled((0, true), program.values.len());
    let mut phis: Table<Value> = Table::default();
    for join in (0..program.blocks.len()).map(Block::new).filter(|&block| is_join(code, block)) {
        let stamp = join.index() as u32;
        phis.clear();
        for live in liveness.live_in(join) {
            starts[live.value as usize] = (stamp, NO_REG, true);
            if program.is_phi_of(live.value, join) {
                phis.push(live.value);
            }
        }
        let entry = decisions.at_entry(join);
        for held in entry.iter() {
            starts[held.value as usize] = (stamp, held.register, held.is_stored);
        }
        for &predecessor in code.block_preds(join) {
            let (facts, exit) =
                (&program.blocks[predecessor.index()], decisions.at_exit(predecessor).unwrap_or_default());
            for held in exit.iter() {
                ends[held.value as usize] = (ends[held.value as usize].0 | bit(held.register), held.is_stored)
            }
            // A value that is in no register on either side, and is no phi, stays where it is.
            let entering = entry.iter().map(|held| held.value);
            let leaving = exit.iter().filter(|held| {
                let (start, end) = (starts[held.value as usize], ends[held.value as usize]);
                (start.0, start.1) == (stamp, NO_REG) && lowest(end.0) == held.register
            });
            let others =
                entering.chain(leaving.map(|held| held.value)).filter(|&value| !program.is_phi_of(value, join));
            let passed = if phis.is_empty() { &[] } else { arguments(code, predecessor) };
            for value in others.chain(phis.iter().copied()) {
                let source = program.source(value, join, passed);
                let ((_, register, needs_slot), (held, is_stored)) = (starts[value as usize], ends[source as usize]);
                let (web, source_web) = (webs.of(value), webs.of(source));
                let from = if held == 0 { Place::Slot(source_web) } else { Place::Register(lowest(held)) };
                let mut add = |to, when| {
                    moves.push(Move {
                        inst: facts.insts.end - 1,
                        from,
                        to,
                        when,
                        is_float: program.facts(value).is_float,
                    })
                };
                if register != NO_REG && held & bit(register) == 0 {
                    add(Place::Register(register), When::Always);
                }
                spilling[source_web as usize].has_slot |= held == 0 && (register != NO_REG || web != source_web);
                if web == source_web && needs_slot && !is_stored {
                    spilling[web as usize].on_eviction += facts.frequency;
                    add(Place::Slot(web), When::StoredOnEviction);
                } else if web != source_web {
                    let cost = if facts.is_frameless { f32::INFINITY } else { facts.frequency };
                    spilling[web as usize].at_definition += if needs_slot { 0.0 } else { cost };
                    add(Place::Slot(web), if needs_slot { When::Always } else { When::StoredAtDefinition });
                }
            }
            for held in exit.iter() {
                ends[held.value as usize] = (0, true);
            }
        }
    }
    decisions.spilling = spilling;
    moves.sort_by_key(|one| one.inst);
    moves
}
