//! Runs Cranelift's lowering with our rules before its own, and gives those rules what they need of its state.

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, SigRef, Type, Value, types};
use cranelift_codegen::machinst::{
    InputSourceInst, InstOutput, Lower, LowerBackend, MachLabel, Reg, Sig, VCode, VCodeInst, ValueRegs, ValueUseState,
    Writable,
};
use cranelift_codegen::{CodegenResult, timing};
use outrigger_ir::pattern;
use outrigger_ir::uses::Uses;

use super::emission;
use super::target::{CallParts, Encoding, MachineInst, Target};
use super::{block_order, conventions, series};
use crate::Remark;
use crate::carry::{Limb, MAX_DISTANCE};
use crate::hints::Hints;
use crate::matcher::Matcher;
use crate::scalar::{Scalars, Test};
use crate::wide_loops::{Role, Roles};

const WIDE_BYTES: u32 = 32;

pub(super) struct Lowered<I: VCodeInst> {
    pub vcode: VCode<I>,
    /// The registers that a private convention has extended.
    pub extended: Vec<Reg>,
    /// By instruction. It is empty if all are usual.
    pub encodings: Vec<Encoding>,
    pub remarks: Vec<Remark>,
}

/// `roles` are those of a function that `wide_loops` has merged.
pub(super) fn lower<T: Target>(
    isa: &T,
    (func, roles): (&Function, Option<&Roles>),
    domtree: &DominatorTree,
    hints: &Hints,
    ctrl_plane: &mut ControlPlane,
) -> CodegenResult<Lowered<T::MInst>> {
    let (sigs, abi) = conventions::abi(isa, func, hints.calls.as_ref())?;
    let order = block_order::of(func, domtree, hints, ctrl_plane);
    let mut lower = Lower::new(func, abi, isa.emit_info(), order, sigs, isa.flags().clone())?;
    lower.folds_sunk_addresses = hints.peepholes;
    let _timer = timing::vcode_lower();
    let mut state = State { takes_encodings: emission::is_ours(func, hints, isa.flags()), ..State::default() };
    if let Some(calls) = &hints.calls {
        conventions::add_hidden_uses(&mut lower, calls);
        state.extended = conventions::extended_arguments(&lower, calls);
    }
    let wide = roles.map(|roles| (isa.for_wide_loops().expect("the target has wide loops"), roles));
    let rules = Rules { isa, wide, hints, state: RefCell::new(state) };
    let mut vcode =
        if hints.changes_code() { lower.lower(&rules, ctrl_plane)? } else { lower.lower(isa, ctrl_plane)? };
    let (state, mut encodings) = (rules.state.into_inner(), Vec::new());
    if roles.is_some() {
        // Cranelift sizes the spill slot of a vector register for the largest dynamic type.
        vcode.abi.dynamic_type_sizes.insert(types::I8X16XN, WIDE_BYTES);
    }
    if !state.encodings.is_empty() {
        assert!(state.takes_encodings, "an encoding would be lost");
        encodings.resize(vcode.insts.len(), Encoding::Usual);
        for (backwards, encoding) in state.encodings {
            encodings[vcode.insts.len() - 1 - backwards] = encoding;
        }
    }
    Ok(Lowered { vcode, extended: state.extended, encodings, remarks: state.remarks })
}

struct Rules<'a, T> {
    isa: &'a T,
    wide: Option<(T, &'a Roles)>,
    hints: &'a Hints,
    state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Counted when a rule first asks.
    uses: OnceCell<Uses>,
    /// Where the last machine instruction of each lowered instruction is. VCode is built backwards, so it comes first.
    last_machine_inst: SecondaryMap<Inst, Option<u32>>,
    /// The limbs that were lowered.
    limbs: Vec<Inst>,
    /// An operation that was lowered with the branch on its flag, and its result.
    lowered_early: Option<(Inst, Reg)>,
    pub private_signatures: SecondaryMap<SigRef, Option<Sig>>,
    /// The arguments and the results of calls that arrive with zeros above their 32 bits.
    pub extended: Vec<Reg>,
    /// Whether our emitter will write the function. Cranelift's knows only the usual encodings.
    pub takes_encodings: bool,
    /// With their positions from the end of the function.
    encodings: Vec<(usize, Encoding)>,
    /// By the body of a wide loop, what its entry is to put in which register.
    #[cfg(patched_x64)]
    pub invariants: Vec<(cranelift_codegen::ir::Block, crate::wide_loops::Invariant, Writable<Reg>)>,
    pub remarks: Vec<Remark>,
}

impl<T: Target> Rules<'_, T> {
    fn with<R>(&self, lower: &mut Lower<T::MInst>, work: impl FnOnce(&mut Lowering<T>) -> R) -> R {
        let (roles, state) = (self.wide.as_ref().map(|wide| wide.1), &mut *self.state.borrow_mut());
        work(&mut Lowering { lower, isa: self.isa, hints: self.hints, roles, state })
    }
}

impl<T: Target> LowerBackend for Rules<'_, T> {
    type MInst = T::MInst;

    fn lower(&self, lower: &mut Lower<T::MInst>, inst: Inst) -> Option<InstOutput> {
        self.with(lower, |ctx| {
            if ctx.hints.selects {
                ctx.state.last_machine_inst[inst] = Some(ctx.lower.vcode.vcode.insts.len() as u32);
            }
            if let Some((_, result)) = ctx.state.lowered_early.take_if(|early| early.0 == inst) {
                return Some([ValueRegs::one(result), ValueRegs::invalid()].into());
            }
            if let Some(base) = ctx.known_base(inst) {
                return Some(base);
            }
            ctx.offer_private_loads(inst);
            if let Some((isa, roles)) = &self.wide
                && roles[inst] != Role::Plain
            {
                let (lower, state) = (&mut *ctx.lower, &mut *ctx.state);
                return T::select(&mut Lowering { lower, isa, hints: self.hints, roles: Some(roles), state }, inst);
            }
            let output =
                T::select(ctx, inst).or_else(|| ctx.by_convention(inst, |ctx| ctx.isa.lower(ctx.lower, inst)))?;
            ctx.drop_unread_argument(inst);
            Some(output)
        })
    }

    fn lower_branch(&self, lower: &mut Lower<T::MInst>, branch: Inst, targets: &[MachLabel]) -> Option<()> {
        self.with(lower, |ctx| {
            T::select_branch(ctx, branch, targets)
                .or_else(|| ctx.by_convention(branch, |ctx| ctx.isa.lower_branch(ctx.lower, branch, targets)))
        })
    }

    fn maybe_pinned_reg(&self) -> Option<Reg> {
        self.isa.maybe_pinned_reg()
    }

    fn after_lowering(&self, lower: &mut Lower<T::MInst>) {
        self.with(lower, T::run_passes);
    }
}

/// What a rule of selection is given.
pub(super) struct Lowering<'a, 'func, T: Target> {
    pub lower: &'a mut Lower<'func, T::MInst>,
    pub isa: &'a T,
    pub hints: &'a Hints,
    roles: Option<&'a Roles>,
    pub state: &'a mut State,
}

impl<'func, T: Target> Deref for Lowering<'_, 'func, T> {
    type Target = Lower<'func, T::MInst>;

    fn deref(&self) -> &Self::Target {
        self.lower
    }
}

/// The output of an instruction that has one result.
pub(super) fn output(result: Reg) -> InstOutput {
    InstOutput::from_elem(ValueRegs::one(result), 1)
}

/// Whether the instruction being lowered is the value's only user, and may take in the instruction that makes it.
fn is_private<I: VCodeInst>(lower: &Lower<I>, value: Value) -> bool {
    // Some series let a user take in an instruction that has two results. No rule of ours expects that.
    matches!(lower.get_value_as_source_or_const(value).inst,
        InputSourceInst::UniqueUse(source, _) if lower.num_outputs(source) == 1)
}

/// Whether `load` is one, with few instructions and no step of a phi before `user`. If it read its address only after
/// that, the phi and its next value could not share a register.
fn is_load_near(func: &Function, load: Inst, user: Inst) -> bool {
    const MAX_BETWEEN: usize = 16;
    let is_step = |inst: Inst| match func.dfg.insts[inst] {
        InstructionData::Binary { opcode: Opcode::Iadd | Opcode::Isub, args: [phi, step] } => {
            pattern::def(&func.dfg, phi).is_none() && pattern::unsigned(&func.dfg, step).is_some()
        }
        _ => false,
    };
    let earlier = std::iter::successors(func.layout.prev_inst(user), |&inst| func.layout.prev_inst(inst));
    func.dfg.insts[load].opcode() == Opcode::Load
        && earlier.take(MAX_BETWEEN + 1).take_while(|&inst| !is_step(inst)).any(|inst| inst == load)
}

impl<T: Target> Lowering<'_, '_, T> {
    pub(super) fn emit(&mut self, inst: T::MInst) {
        self.lower.emit(inst);
    }

    /// The register that holds `value`.
    pub(super) fn read(&mut self, value: Value) -> Reg {
        self.lower.put_value_in_regs(value).regs()[0]
    }

    pub(super) fn fresh(&mut self, ty: Type) -> Writable<Reg> {
        self.lower.alloc_tmp(ty).regs()[0]
    }

    #[cfg(patched_x64)]
    pub(super) fn role(&self, inst: Inst) -> Role {
        self.roles.map_or(Role::Plain, |roles| roles[inst])
    }

    /// For one of the machine instructions of what is being lowered, once it has emitted them all.
    #[cfg(patched_x64)]
    pub(super) fn set_encoding(&mut self, index: usize, encoding: Encoding) {
        self.state.encodings.push((self.position_from_end(index), encoding));
    }

    #[cfg(patched_x64)]
    pub(super) fn has_encoding(&self, index: usize) -> bool {
        let mut own = self.state.encodings.iter().rev().take(self.lower.ir_insts.len());
        own.any(|&(position, _)| position == self.position_from_end(index))
    }

    #[cfg(patched_x64)]
    fn position_from_end(&self, index: usize) -> usize {
        self.lower.vcode.vcode.insts.len() + self.lower.ir_insts.len() - 1 - index
    }

    fn uses(&self) -> &Uses {
        uses_of(self.state, self.f)
    }

    /// Lets `user` take in a load that nothing else reads. Cranelift counts all that a shared value is computed from as
    /// shared, since each of its users might take in the whole tree, and a loop's sum is always shared. By now those users
    /// have been lowered, and so it is known whether any did.
    fn offer_private_loads(&mut self, user: Inst) {
        if !self.hints.peepholes {
            return;
        }
        let dfg = &self.lower.f.dfg;
        for &operand in dfg.inst_args(user) {
            if self.lower.value_ir_uses[operand] == ValueUseState::Multiple
                && self.lower.value_lowered_uses[operand] == 0
                && pattern::def(dfg, operand).is_some_and(|load| is_load_near(self.lower.f, load, user))
                && self.uses().count(operand) == 1
            {
                self.lower.value_ir_uses[operand] = ValueUseState::Once;
            }
        }
    }

    /// The matcher of vector instructions, if the function wants those.
    pub(super) fn matcher(&self) -> Option<Matcher<'_>> {
        self.hints.selects.then(|| Matcher { func: self.f, uses: self.uses() })
    }

    /// Asks the scalar matchers, if the function wants them.
    pub(super) fn scalars<R>(&self, ask: impl FnOnce(Scalars) -> Option<R>) -> Option<R> {
        if !self.hints.peepholes {
            return None;
        }
        ask(Scalars { func: self.f, is_private: &|value| is_private(self.lower, value) })
    }

    /// Has `lower` lower a `brif` by what it tests, if it can. Cranelift lets no branch take in a load, and this does.
    pub(super) fn branch(&mut self, branch: Inst, lower: impl FnOnce(&mut Self, Test) -> Option<()>) -> Option<()> {
        let before = self.lower.cur_scan_entry_color.replace(self.lower.side_effect_inst_entry_colors[branch]);
        let test = self.scalars(|scalars| scalars.test(branch)).filter(|test| self.is_only_reader(branch, test));
        let lowered = test.and_then(|test| lower(self, test));
        self.lower.cur_scan_entry_color = before;
        lowered
    }

    /// A flag of overflow that is branched on gets no register, so nothing else may read it or its extension.
    fn is_only_reader(&self, branch: Inst, test: &Test) -> bool {
        let &Test::Overflow { operation, .. } = test else { return true };
        let (flag, condition) = (self.dfg().inst_results(operation)[1], self.dfg().inst_args(branch)[0]);
        series::is_flag_private(self.lower, flag, || self.uses().count(flag).max(self.uses().count(condition)))
    }

    /// Leaves out the second of a call's argument registers, if it repeats the first and the callee never reads it.
    fn drop_unread_argument(&mut self, inst: Inst) {
        if self.hints.peepholes
            && let InstructionData::Call { func_ref, .. } = *self.data(inst)
            && self.hints.ignore_second_argument.contains(func_ref)
            && let Some(CallParts { arguments, .. }) = self.lower.ir_insts.last_mut().and_then(MachineInst::call_parts)
            && matches!(&arguments[..], [first, second, ..] if first.vreg == second.vreg)
        {
            arguments.remove(1);
        }
    }

    /// A table that has room for any `index`, without the default at its end. That comes first in `targets`.
    pub(super) fn unclamped_table(&self, index: Value, targets: &[MachLabel]) -> Option<Vec<MachLabel>> {
        let count = self.scalars(|scalars| scalars.unclamped_entries(index, targets.len()))?;
        let mut entries = targets[1..].to_vec();
        entries.resize(count - 1, targets[0]);
        Some(entries)
    }

    /// Says that `operation` was lowered with the branch on its flag, and where its result is.
    pub(super) fn lower_early(&mut self, operation: Inst, result: Reg) {
        self.state.lowered_early = Some((operation, result));
    }

    /// The limb that `inst` is. The caller must end its lowering with the restore, the operation and the save.
    pub(super) fn limb(&mut self, inst: Inst) -> Option<Limb> {
        let limb = Limb::at(self.dfg(), inst)?;
        self.state.limbs.push(inst);
        Some(limb)
    }

    /// Leaves carries in the flags. A restore takes `restore_length` instructions, and `nothing` emits no code.
    pub(super) fn keep_flags(
        &mut self,
        restore_length: usize,
        nothing: T::MInst,
        is_save: fn(&T::MInst) -> bool,
        keeps_flags: fn(&T::MInst) -> bool,
    ) {
        if !self.hints.selects || self.state.limbs.is_empty() {
            return;
        }
        let (state, func, insts) = (&*self.state, self.lower.f, &mut self.lower.vcode.vcode.insts);
        let matcher = Matcher { func, uses: uses_of(state, func) };
        for &inst in &state.limbs {
            let source = Limb::at(&func.dfg, inst).and_then(|limb| limb.source(matcher, inst));
            let index = |inst| state.last_machine_inst[inst].map(|index| index as usize);
            let (Some(save), Some(last)) = (source.and_then(index), index(inst)) else { continue };
            let restore = last + 2..last + 2 + restore_length;
            let between = &insts[restore.end..save];
            if is_save(&insts[save]) && between.len() <= MAX_DISTANCE && between.iter().all(keeps_flags) {
                insts[restore].fill(nothing.clone());
                insts[save] = nothing.clone();
            }
        }
    }

    /// The lowering of a `scalar_to_vector` that takes no instruction.
    pub(super) fn loaded_lane(&mut self, inst: Inst) -> Option<InstOutput> {
        let &[result] = self.dfg().inst_results(inst) else { return None };
        let scalar = self.matcher()?.loaded_lane(result)?;
        Some(output(self.read(scalar)))
    }

    /// The position in VCode of the last machine instruction of one that was lowered to at least one.
    #[cfg(patched_aarch64)]
    pub(super) fn position_of(&self, inst: Inst) -> Option<usize> {
        self.state.last_machine_inst[inst].map(|position| position as usize)
    }
}

fn uses_of<'a>(state: &'a State, func: &Function) -> &'a Uses {
    state.uses.get_or_init(|| Uses::compute(func))
}
