//! Lowers a function and its calls by the private convention, which `calls` describes.
//!
//! All that other functions rely on is done here, before allocation. So it holds with either allocator and either emitter.

use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Signature, Type, Value, types};
use cranelift_codegen::machinst::{
    ABIArg, ABIArgSlot, ABIMachineSpec, CallArgPair, InstOutput, Lower, MachBuffer, MachInst, RealReg, Reg,
    RetLocation, RetPair, Sig, SigSet, ValueUseState,
};
use cranelift_codegen::{CodegenResult, settings};

use super::lowering::{Lowering, output};
use super::regalloc2::{PReg, PRegSet, RegClass};
use super::series;
use super::target::{Abi, MachineInst, Target};
use crate::calls::{BaseAddress, CallHints, Clobbers, Convention};

/// A target's registers in the private convention.
pub(super) struct PrivateRegisters {
    pub context: PReg,
    pub base: PReg,
    /// For arguments that would be on the stack.
    pub arguments: &'static [PReg],
    /// What a prologue may write without saying so.
    pub scratch: &'static [PReg],
}

/// What a public entry has to do.
pub(super) struct PublicEntry {
    /// Where the context arrives.
    pub context: PReg,
    pub base: Option<BaseAddress>,
    /// The 32-bit arguments that arrive in registers.
    pub narrow: Vec<PReg>,
    /// Where the first words of the stack's arguments go.
    pub unstacked: Vec<(PReg, Type)>,
    /// The bytes that those free.
    pub popped: i32,
}

pub(super) fn mask_of(registers: PRegSet) -> Clobbers {
    let bit = |register: PReg| 1 << (register.hw_enc() + if register.class() == RegClass::Int { 0 } else { 32 });
    registers.into_iter().fold(0, |mask, register| mask | bit(register))
}

fn registers_of(mask: Clobbers) -> PRegSet {
    let register = |bit: usize| PReg::new(bit % 32, if bit < 32 { RegClass::Int } else { RegClass::Float });
    (0..Clobbers::BITS as usize).filter(|bit| mask >> bit & 1 != 0).map(register).collect()
}

/// The registers that a private call leaves as they were, though any other would clobber them.
pub(super) fn homes<I: MachineInst>(calls: &CallHints) -> PRegSet {
    [Some(I::PRIVATE.context), calls.base_address.map(|_| I::PRIVATE.base)].into_iter().flatten().collect()
}

pub(super) fn integers(registers: PRegSet) -> PRegSet {
    registers.into_iter().filter(|register| register.class() == RegClass::Int).collect()
}

/// `usual` are those of a call by the signature's convention.
pub(super) fn clobbers_of_call<I: MachineInst>(calls: &CallHints, callee: Convention, usual: PRegSet) -> PRegSet {
    registers_of(callee.clobbers.unwrap_or(mask_of(usual)) & !mask_of(homes::<I>(calls)))
}

/// Changes `sig`, which is as Cranelift made it.
fn make_private<I: MachineInst>(sigs: &mut SigSet, sig: Sig, base: Option<BaseAddress>) -> PublicEntry {
    let data = &mut sigs.sigs[sig];
    assert!(data.stack_ret_arg.is_none(), "a private function returns all in registers");
    let mut slots = Vec::new();
    for argument in &mut sigs.abi_args[data.rets_end as usize..data.args_end as usize] {
        let ABIArg::Slots { slots: own, .. } = argument else { unreachable!("wasm passes no structure") };
        slots.extend(own);
    }
    let [ABIArgSlot::Reg { reg: first, .. }, ABIArgSlot::Reg { reg: second, .. }, rest @ ..] = &mut slots[..] else {
        unreachable!("the two contexts come first")
    };
    let mut entry = PublicEntry { context: (*first).into(), base, narrow: vec![], unstacked: vec![], popped: 0 };
    (*first, *second) = (I::PRIVATE.context.into(), I::PRIVATE.base.into());

    let on_stack =
        Vec::from_iter(rest.iter().filter(|slot| matches!(slot, ABIArgSlot::Stack { .. })).map(|slot| slot.get_type()));
    let mut moved = on_stack.iter().take(I::PRIVATE.arguments.len()).take_while(|ty| ty.is_int()).count();
    if moved < on_stack.len() {
        moved -= moved % 2;
    }
    entry.popped = 8 * moved.next_multiple_of(2) as i32;
    data.sized_stack_arg_space -= entry.popped as u32;
    let mut free = I::PRIVATE.arguments[..moved].iter();
    for slot in rest {
        match **slot {
            ABIArgSlot::Reg { reg, ty: types::I32, .. } => entry.narrow.push(reg.into()),
            ABIArgSlot::Reg { .. } => {}
            ABIArgSlot::Stack { offset, ty, extension } => match free.next() {
                Some(&register) => {
                    **slot = ABIArgSlot::Reg { reg: register.into(), ty, extension };
                    entry.unstacked.push((register, ty));
                }
                None => **slot = ABIArgSlot::Stack { offset: offset - i64::from(entry.popped), ty, extension },
            },
        }
    }
    entry
}

/// The function's signatures, and how it is entered.
pub(super) fn abi<T: Target>(isa: &T, func: &Function, calls: Option<&CallHints>) -> CodegenResult<(SigSet, Abi<T>)> {
    let mut sigs = SigSet::new::<<T::MInst as MachInst>::ABIMachineSpec>(func, isa.flags())?;
    let mut before = Vec::new();
    if let Some(&CallHints { own: Some(own), base_address, .. }) = calls {
        let sig = sigs.abi_sig_for_signature(&func.signature);
        let entry = make_private::<T::MInst>(&mut sigs, sig, base_address);
        if own.has_public_entry {
            before = isa.public_entry(&entry);
        }
    }
    let mut abi = isa.callee(func, &sigs)?;
    if let Some(calls) = calls {
        abi.prologue.before = before;
        abi.prologue.stack_reserve = calls.stack_reserve();
        abi.prologue.edit = calls.own.map(|_| T::MInst::keep_private_arguments as fn(&mut T::MInst));
    }
    Ok((sigs, abi))
}

/// Where the private entry is in the function's code.
pub(super) fn private_entry<T: Target>(isa: &T, func: &Function, calls: &CallHints) -> CodegenResult<u32> {
    if !calls.own.is_some_and(|own| own.has_public_entry) {
        return Ok(0);
    }
    let mut sigs = SigSet::new::<<T::MInst as MachInst>::ABIMachineSpec>(&Function::new(), isa.flags())?;
    let (_, entry) = private_signature::<T::MInst>(&mut sigs, &func.signature, isa.flags(), calls.base_address)?;
    let (mut text, mut state) = (MachBuffer::new(), Default::default());
    for inst in isa.public_entry(&entry) {
        series::emit_alone(&inst, &mut text, &isa.emit_info(), &mut state);
    }
    Ok(text.cur_offset())
}

fn private_signature<I: MachineInst>(
    sigs: &mut SigSet,
    signature: &Signature,
    flags: &settings::Flags,
    base: Option<BaseAddress>,
) -> CodegenResult<(Sig, PublicEntry)> {
    let data = sigs.from_func_sig::<I::ABIMachineSpec>(signature, flags)?;
    let sig = sigs.sigs.push(data);
    Ok((sig, make_private::<I>(sigs, sig, base)))
}

fn context(func: &Function) -> Value {
    func.dfg.block_params(func.layout.entry_block().expect("a function has an entry"))[0]
}

/// The context and the base have uses that the CLIF does not show.
pub(super) fn add_hidden_uses<I: MachineInst>(lower: &mut Lower<I>, calls: &CallHints) {
    for value in [Some(context(lower.f)), calls.base].into_iter().flatten() {
        lower.value_ir_uses[value] = ValueUseState::Multiple;
    }
}

/// The 32-bit arguments that arrive with zeros above them.
pub(super) fn extended_arguments<I: MachineInst>(lower: &Lower<I>, calls: &CallHints) -> Vec<Reg> {
    let (func, vcode, mut extended) = (lower.f, &lower.vcode.vcode, Vec::new());
    if calls.own.is_some() {
        let params = func.dfg.block_params(func.layout.entry_block().expect("a function has an entry"));
        for (&param, argument) in params.iter().zip(vcode.sigs.args(vcode.abi.sig)) {
            if register_of_narrow(argument).is_some() {
                extended.extend(lower.value_regs[param].only_reg());
            }
        }
    }
    extended
}

fn register_of_narrow(value: &ABIArg) -> Option<RealReg> {
    match value {
        ABIArg::Slots { slots, .. } => match slots[..] {
            [ABIArgSlot::Reg { reg, ty: types::I32, .. }] => Some(reg),
            _ => None,
        },
        _ => None,
    }
}

impl<T: Target> Lowering<'_, '_, T> {
    /// The lowering of a load of the base, in a function that has it already.
    pub(super) fn known_base(&mut self, inst: Inst) -> Option<InstOutput> {
        let calls = self.hints.calls.as_ref()?;
        let base = calls.base?;
        let is_known = calls.base_address?.is_loaded_by(self.f, inst, context(self.f));
        (is_known && self.dfg().first_result(inst) != base).then(|| output(self.read(base)))
    }

    /// Has `lower` lower an instruction, and gives it the private convention if it is such a call or return.
    pub(super) fn by_convention<R>(&mut self, inst: Inst, lower: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        let (Some(calls), opcode) = (&self.hints.calls, self.data(inst).opcode()) else {
            let lowered = lower(self);
            self.narrow_clobbers(inst);
            return lowered;
        };
        let callee = calls.of_call(self.f, inst);
        if opcode.is_call() && opcode.is_return() {
            assert_eq!(callee.is_some(), calls.own.is_some(), "a tail call changes the convention");
        }
        let Some((convention, signature)) = callee else {
            let lowered = lower(self)?;
            if opcode == Opcode::Return && calls.own.is_some() {
                self.return_privately(calls);
            }
            return Some(lowered);
        };

        // Another callee may have the same signature and another convention.
        let (func, flags, sigs) = (self.lower.f, &self.lower.flags, &mut self.lower.vcode.vcode.sigs);
        let private = *self.state.private_signatures[signature].get_or_insert_with(|| {
            let made = private_signature::<T::MInst>(sigs, &func.dfg.signatures[signature], flags, calls.base_address);
            made.expect("Cranelift has accepted this signature").0
        });
        let public = sigs.ir_sig_ref_to_abi_sig[signature].replace(private);
        let lowered = lower(self);
        self.lower.vcode.vcode.sigs.ir_sig_ref_to_abi_sig[signature] = public;
        self.call_privately(inst, calls, convention, private);
        lowered
    }

    /// For a call by the usual convention, to a function that has been compiled already.
    fn narrow_clobbers(&mut self, inst: Inst) {
        if let InstructionData::Call { func_ref, .. } = *self.data(inst)
            && let Some(known) = self.hints.clobbers.of_callees[func_ref]
            && let Some(call) = self.lower.ir_insts.last_mut().and_then(MachineInst::call_parts)
            && let Some((results, clobbers)) = call.effects
            // The call itself moves results from the stack through a register that it takes to be clobbered.
            && results.iter().all(|result| matches!(result.location, RetLocation::Reg(..)))
        {
            *clobbers = *clobbers & registers_of(known);
        }
    }

    fn extend(&mut self, narrow: Reg) -> Reg {
        let wide = self.fresh(types::I64);
        self.emit(<T::MInst as MachInst>::ABIMachineSpec::gen_extend(wide, narrow, false, 32, 64));
        wide.to_reg()
    }

    fn call_privately(&mut self, inst: Inst, calls: &CallHints, convention: Convention, sig: Sig) {
        let mut lowered = self.lower.ir_insts.pop().expect("a call has been lowered");
        let call = lowered.call_parts().expect("the call is the last of its instructions");
        let narrow = Vec::from_iter(self.vcode.vcode.sigs.args(sig).iter().filter_map(register_of_narrow));
        for CallArgPair { vreg, preg } in call.arguments.iter_mut() {
            if preg.to_real_reg().is_some_and(|register| narrow.contains(&register)) {
                *vreg = self.extend(*vreg);
            }
        }
        match calls.base {
            Some(base) => call.arguments[1].vreg = self.read(base),
            None => _ = call.arguments.remove(1),
        }
        // A handler finds no register as it was.
        let has_handlers = self.data(inst).exception_table().is_some();
        if let Some((results, clobbers)) = call.effects.filter(|_| !has_handlers) {
            *clobbers = clobbers_of_call::<T::MInst>(calls, convention, *clobbers);
            for result in results.iter() {
                let RetLocation::Reg(register, _) = result.location else { unreachable!("it has no stack area") };
                clobbers.remove(register.to_real_reg().expect("it is a real register").into());
            }
            for (result, &value) in results.iter().zip(self.lower.f.dfg.inst_results(inst)) {
                if self.value_ty(value) == types::I32 {
                    self.state.extended.push(result.vreg.to_reg());
                }
            }
        }
        self.emit(lowered);
    }

    fn return_privately(&mut self, calls: &CallHints) {
        let mut lowered = self.lower.ir_insts.pop().expect("a return has been lowered");
        let returned = lowered.returned().expect("the return is the last of its instructions");
        let mut results = returned.to_vec();
        for (RetPair { vreg, .. }, result) in results.iter_mut().zip(&self.lower.f.signature.returns) {
            if result.value_type == types::I32 {
                *vreg = self.extend(*vreg);
            }
        }
        let registers = T::MInst::PRIVATE;
        results.push(RetPair { vreg: self.read(context(self.f)), preg: registers.context.into() });
        if let Some(base) = calls.base {
            results.push(RetPair { vreg: self.read(base), preg: registers.base.into() });
        }
        *returned = results.into_iter().collect();
        self.emit(lowered);
    }
}
