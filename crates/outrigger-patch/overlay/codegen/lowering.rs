//! What the backend tier keeps while a function is lowered, and its way in to `Lower`'s private parts.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;
use core::cell::RefCell;

use super::Lower;
use crate::entity::SecondaryMap;
use crate::ir::{Function, Inst, Value};
use crate::machinst::{InstOutput, Reg, VCodeInst};
use crate::outrigger::analysis::uses::Uses;
use crate::outrigger::carry::{Limb, MAX_DISTANCE};
use crate::outrigger::hints::Hints;
use crate::outrigger::matcher::Matcher;

/// The name of a rewrite or of a refusal.
pub type Remark = (Inst, Result<&'static str, &'static str>);

pub struct State<'func> {
    uses: Uses,
    pub hints: Hints,
    /// Where the last machine instruction of each lowered instruction is. VCode is built backwards, so it comes first.
    last_machine_inst: SecondaryMap<Inst, Option<u32>>,
    /// The limbs that were lowered.
    limbs: Vec<Inst>,
    pub remarks: Option<&'func RefCell<Vec<Remark>>>,
}

impl State<'_> {
    /// `None` for a function that has not asked for the tier.
    pub fn new(func: &Function) -> Option<Self> {
        let hints = Hints::switches_of(func);
        (hints.selects || hints.limbs).then(|| Self {
            hints,
            uses: Uses::compute(func),
            last_machine_inst: SecondaryMap::new(),
            limbs: Vec::new(),
            remarks: None,
        })
    }
}

impl<I: VCodeInst> Lower<'_, I> {
    pub fn outrigger_matcher(&self) -> Option<Matcher<'_>> {
        Some(Matcher { func: self.f, uses: &self.outrigger.as_ref().filter(|state| state.hints.selects)?.uses })
    }

    /// Notes that `inst` is about to be lowered.
    pub fn outrigger_begin(&mut self, inst: Inst) {
        if let Some(state) = &mut self.outrigger {
            state.last_machine_inst[inst] = Some(self.vcode.vcode.insts.len() as u32);
        }
    }

    /// The last machine instruction of one that was lowered to at least one.
    pub fn outrigger_machine_inst(&self, inst: Inst) -> Option<&I> {
        self.vcode.vcode.insts.get(self.outrigger.as_ref()?.last_machine_inst[inst]? as usize)
    }

    /// Replaces that instruction in place, since stack maps and debug information are keyed by index.
    pub fn outrigger_replace(&mut self, inst: Inst, replacement: I) {
        let index = self.outrigger.as_ref().and_then(|state| state.last_machine_inst[inst]);
        self.vcode.vcode.insts[index.expect("the instruction was lowered") as usize] = replacement;
    }

    /// Once the function is lowered, the register of a value that something has read from one.
    pub fn outrigger_register(&self, value: Value) -> Option<Reg> {
        self.value_regs[value].only_reg().filter(|_| self.value_lowered_uses[value] > 0)
    }

    /// The limb that `inst` is. The caller must end its lowering with the restore, the operation and the save.
    pub fn outrigger_limb(&mut self, inst: Inst) -> Option<Limb> {
        let limb = Limb::at(&self.f.dfg, inst)?;
        self.outrigger.as_mut()?.limbs.push(inst);
        Some(limb)
    }

    /// Leaves carries in the flags. A restore takes `restore_length` instructions, and `nothing` emits no code.
    pub fn outrigger_keep_flags(
        &mut self,
        restore_length: usize,
        nothing: I,
        is_save: fn(&I) -> bool,
        keeps_flags: fn(&I) -> bool,
    ) {
        let Some(state) = self.outrigger.as_ref().filter(|state| state.hints.selects) else { return };
        let (matcher, insts) = (Matcher { func: self.f, uses: &state.uses }, &mut self.vcode.vcode.insts);
        for &inst in &state.limbs {
            let source = Limb::at(&self.f.dfg, inst).and_then(|limb| limb.source(matcher, inst));
            let index = |inst| state.last_machine_inst[inst].map(|index| index as usize);
            let (Some(save), Some(last)) = (source.and_then(index), index(inst)) else { continue };
            let restore = last + 2..last + 2 + restore_length;
            let between = &insts[restore.end..save];
            if is_save(&insts[save]) && between.len() <= MAX_DISTANCE && between.iter().all(keeps_flags) {
                restore.chain([save]).for_each(|index| insts[index] = nothing.clone());
            }
        }
    }

    /// The lowering of a `scalar_to_vector` that takes no instruction.
    pub fn outrigger_loaded_lane(&mut self, inst: Inst) -> Option<InstOutput> {
        let &[result] = self.f.dfg.inst_results(inst) else { return None };
        let scalar = self.outrigger_matcher()?.loaded_lane(result)?;
        Some(InstOutput::from_elem(self.put_value_in_regs(scalar), 1))
    }
}
