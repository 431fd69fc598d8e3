//! What `verify` checks besides Cranelift's verifier: the parts of a function that no pass may change.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, TrapCode};
use smallvec::SmallVec;

use crate::analysis::effects::{Effect, is_constant_memory};

/// The instructions up to a fixed point: a call, an atomic, a fence, a branch or an explicit trap.
struct Stretch {
    end: Inst,
    block: Block,
    successors: SmallVec<[Block; 2]>,
    trap_codes: SmallVec<[TrapCode; 2]>,
    stores: bool,
}

pub(super) struct Skeleton {
    stretches: Vec<Stretch>,
    /// The end of each access's stretch.
    ends: SecondaryMap<Inst, Option<Inst>>,
    /// The accesses, each block's from the last to the first.
    accesses: Vec<Inst>,
}

impl Skeleton {
    pub(super) fn of(func: &Function) -> Self {
        let mut this = Self { stretches: Vec::new(), ends: SecondaryMap::new(), accesses: Vec::new() };
        for block in func.layout.blocks() {
            for inst in func.layout.block_insts(block).rev() {
                match (Effect::of(func, inst), this.stretches.last_mut()) {
                    (Effect::Barrier | Effect::Trap, _) => {
                        let edges =
                            func.dfg.insts[inst].branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables);
                        let successors = edges.iter().map(|edge| edge.block(&func.dfg.value_lists)).collect();
                        this.stretches.push(Stretch {
                            end: inst,
                            block,
                            successors,
                            trap_codes: SmallVec::new(),
                            stores: false,
                        });
                    }
                    (Effect::Load(access), _) if is_constant_memory(access.flags) => {}
                    (effect @ (Effect::Load(access) | Effect::Store(access)), Some(stretch)) => {
                        stretch.stores |= matches!(effect, Effect::Store(_));
                        let is_new = |code: &TrapCode| !stretch.trap_codes.contains(code);
                        let code = access.trap.filter(is_new);
                        stretch.trap_codes.extend(code);
                        this.ends[inst] = Some(stretch.end);
                        this.accesses.push(inst);
                    }
                    _ => {}
                }
            }
        }
        this
    }

    /// Compares this with the function as a pass has left it.
    pub(super) fn check(&self, func: &Function) -> Result<(), String> {
        let after = Self::of(func);
        if self.stretches.len() != after.stretches.len() {
            return Err("a call, an atomic, a branch or a trap was added or removed".into());
        }
        for (old, new) in self.stretches.iter().zip(&after.stretches) {
            let problem = if (old.end, old.block, &old.successors) != (new.end, new.block, &new.successors) {
                "has moved, or goes elsewhere"
            } else if !new.trap_codes.iter().all(|code| old.trap_codes.contains(code)) {
                "follows a new kind of trap"
            } else if new.stores && !old.stores {
                "follows a store where there was none"
            } else {
                continue;
            };
            return Err(format!("`{}` in {} {problem}", func.dfg.display_inst(new.end), new.block));
        }
        match after.ends.iter().find(|&(inst, end)| self.ends[inst].zip(*end).is_some_and(|(old, new)| old != new)) {
            Some((inst, _)) => {
                Err(format!("`{}` has passed a call, an atomic, a branch or a trap", func.dfg.display_inst(inst)))
            }
            None => self.check_trap_order(func, &after),
        }
    }

    /// An access that can trap keeps its side of every store, and stays ahead of every load that it may guard.
    fn check_trap_order(&self, func: &Function, after: &Self) -> Result<(), String> {
        // Larger for what came earlier.
        let mut rank = SecondaryMap::<Inst, Option<usize>>::new();
        for (index, &inst) in self.accesses.iter().enumerate() {
            rank[inst] = Some(index);
        }
        for stretch in after.accesses.chunk_by(|&a, &b| after.ends[a] == after.ends[b]) {
            // Of the accesses that now come later, the trapping one and the store that used to be first.
            let (mut trapping, mut store) = (None, None);
            for &inst in stretch.iter().filter(|&&inst| rank[inst].is_some()) {
                let (data, own) = (func.dfg.insts[inst], rank[inst]);
                let (flags, stores) =
                    (data.memflags_data(&func.dfg).expect("an access has flags"), data.opcode().can_store());
                let is_guarded = stores || (flags.notrap() && !flags.can_move());
                if (is_guarded && trapping > own) || (!flags.notrap() && store > own) {
                    return Err(format!("`{}` has changed places with a trap", func.dfg.display_inst(inst)));
                }
                trapping = trapping.max(own.filter(|_| !flags.notrap()));
                store = store.max(own.filter(|_| stores));
            }
        }
        Ok(())
    }
}
