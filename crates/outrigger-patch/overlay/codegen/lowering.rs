//! What the backend tier keeps while a function is lowered, and its way in to `Lower`'s private parts.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::vec::Vec;
use core::cell::RefCell;

use super::{InputSourceInst, Lower, ValueUseState};
use crate::entity::SecondaryMap;
use crate::ir::{Function, Inst, InstructionData, Value};
use crate::machinst::{CallArgList, InstOutput, MachLabel, Reg, VCodeInst, ValueRegs};
use crate::outrigger::analysis::uses::Uses;
use crate::outrigger::carry::{Limb, MAX_DISTANCE};
use crate::outrigger::hints::{Hints, unread_parameters};
use crate::outrigger::matcher::Matcher;
use crate::outrigger::scalar::{Memory, Scalars, Test};

/// The name of a rewrite or of a refusal.
pub type Remark = (Inst, Result<&'static str, &'static str>);

pub struct State<'func> {
    uses: Uses,
    pub hints: Hints,
    unread_parameters: &'func [u8],
    /// Where the last machine instruction of each lowered instruction is. VCode is built backwards, so it comes first.
    last_machine_inst: SecondaryMap<Inst, Option<u32>>,
    /// The limbs that were lowered.
    limbs: Vec<Inst>,
    /// An operation that was lowered with the branch on its flag, and its result.
    lowered_early: Option<(Inst, Reg)>,
    pub remarks: Option<&'func RefCell<Vec<Remark>>>,
}

impl<'func> State<'func> {
    /// `None` for a function that has not asked for the tier.
    pub fn new(func: &'func Function) -> Option<Self> {
        let hints = Hints::switches_of(func);
        (hints.selects || hints.limbs || hints.changes_emission()).then(|| Self {
            uses: if hints.selects { Uses::compute(func) } else { Uses::default() },
            unread_parameters: if hints.peepholes { unread_parameters(func) } else { &[] },
            hints,
            lowered_early: None,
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

    /// Asks the scalar matchers, if the function wants them.
    pub fn outrigger_scalars<T>(&self, ask: impl FnOnce(Scalars) -> Option<T>) -> Option<T> {
        self.outrigger.as_ref().filter(|state| state.hints.peepholes)?;
        let is_private =
            |value| matches!(self.get_value_as_source_or_const(value).inst, InputSourceInst::UniqueUse(..));
        ask(Scalars { func: self.f, is_private: &is_private })
    }

    /// Has `lower` lower a `brif` by what it tests, if it can. Cranelift lets no branch take in a load, and this does.
    pub fn outrigger_branch(&mut self, branch: Inst, lower: impl FnOnce(&mut Self, Test) -> Option<()>) -> Option<()> {
        let before = self.cur_scan_entry_color.replace(self.side_effect_inst_entry_colors[branch]);
        let test = self.outrigger_scalars(|scalars| scalars.test(branch)).filter(|test| match *test {
            Test::Overflow { operation, .. } => {
                self.value_ir_uses[self.f.dfg.inst_results(operation)[1]] == ValueUseState::Once
            }
            _ => true,
        });
        let lowered = test.and_then(|test| lower(self, test));
        self.cur_scan_entry_color = before;
        lowered
    }

    /// Leaves out the second of a call's argument registers, if it repeats the first and the callee never reads it.
    pub fn outrigger_needed_arguments(&self, mut arguments: CallArgList) -> CallArgList {
        if let Some((state, call)) = self.outrigger.as_ref().zip(self.cur_inst)
            && let InstructionData::Call { func_ref, .. } = self.f.dfg.insts[call]
            && state.unread_parameters.get(func_ref.as_u32() as usize) == Some(&1)
            && matches!(&arguments[..], [first, second, ..] if first.vreg == second.vreg)
        {
            arguments.remove(1);
        }
        arguments
    }

    /// A table that has room for any `index`, without the default at its end. That comes first in `targets`.
    pub fn outrigger_unclamped_table(&self, index: Value, targets: &[MachLabel]) -> Option<Vec<MachLabel>> {
        let count = self.outrigger_scalars(|scalars| scalars.unclamped_entries(index, targets.len()))?;
        Some(targets[1..].iter().copied().chain(core::iter::repeat(targets[0])).take(count - 1).collect())
    }

    /// The load that `splat` may take in. Cranelift allows that only if the splat has one user, since each user might
    /// take in the splat too. By now they have all been lowered, and so it is known whether any did.
    pub fn outrigger_splatted_load(&self, splat: Inst) -> Option<(Inst, Memory)> {
        let (load, memory) = self.outrigger_scalars(|scalars| scalars.splatted_load(splat))?;
        let (loaded, colour) = (self.f.dfg.first_result(load), self.side_effect_inst_entry_colors[load].get());
        let is_adjacent = colour != 0 && colour + 1 == self.cur_scan_entry_color?.get();
        let is_private = self.outrigger_matcher()?.uses.count(loaded) == 1 && self.value_lowered_uses[loaded] == 0;
        (is_adjacent && is_private).then_some((load, memory))
    }

    /// Gives what has been emitted for this instruction the source location of `load`, at which it may trap.
    pub fn outrigger_take_load(&mut self, load: Inst) {
        self.sink_inst(load);
        self.finish_ir_inst(self.srcloc(load));
    }

    pub fn outrigger_lower_early(&mut self, inst: Inst, result: Reg) {
        self.outrigger.iter_mut().for_each(|state| state.lowered_early = Some((inst, result)));
    }

    pub fn outrigger_lowered_early(&mut self, inst: Inst) -> Option<InstOutput> {
        let (_, result) = self.outrigger.as_mut()?.lowered_early.take_if(|early| early.0 == inst)?;
        Some([ValueRegs::one(result), ValueRegs::invalid()].into())
    }

    /// Notes that `inst` is about to be lowered.
    pub fn outrigger_begin(&mut self, inst: Inst) {
        if let Some(state) = self.outrigger.as_mut().filter(|state| state.hints.selects) {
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
