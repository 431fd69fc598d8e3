//! Functions that people wrote, mutated and inlined among the generated code.
//!
//! They come from the project's file tests, and from the `.clif` files in the folders that `OUTRIGGER_CORPORA` lists,
//! such as Cranelift's run tests.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use cranelift_codegen::Context;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::{ArgumentPurpose, FuncRef, Function, Inst, InstBuilder, InstructionData, Type, Value};
use outrigger_exec::{ClifFile, without_panicking};

use super::writer::Writer;
use crate::corpora;

const DONOR: &str = "donor";

static DONORS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests");
    let own = corpora::entries(&tests).into_iter().filter(|path| path.is_dir());
    let files = corpora::files(own, "clif").into_iter().filter_map(|path| ClifFile::read(&path).ok());
    files.flat_map(|file| file.functions).map(|function| function.func).filter(is_self_contained).collect()
});

fn insts(func: &Function) -> impl Iterator<Item = Inst> + '_ {
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block))
}

fn types(func: &Function) -> impl Iterator<Item = Type> + '_ {
    func.dfg.values().map(|value| func.dfg.value_type(value))
}

/// Whether it ends whatever its arguments, and reads nothing else.
fn is_self_contained(func: &Function) -> bool {
    let is_plain = |inst: Inst| {
        let opcode = func.dfg.insts[inst].opcode();
        let reads_machine =
            matches!(opcode, GetFramePointer | GetStackPointer | GetReturnAddress | StackAddr | FuncAddr);
        !(opcode.is_call() || opcode.can_load() || opcode.can_store() || opcode.other_side_effects() || reads_machine)
    };
    let mut passed = EntitySet::new();
    let goes_forward = |block| passed.insert(block) && func.block_successors(block).all(|next| !passed.contains(next));
    let is_usual = |ty: Type| ty.is_int() || matches!((ty.lane_bits(), ty.bits()), (32, 32) | (64, 64) | (..=64, 128));
    insts(func).all(is_plain)
        && insts(func).count() < 200
        && func.layout.blocks().all(goes_forward)
        && types(func).all(|ty| is_usual(ty) && !(ty.lane_type().is_float() && ty.lane_bits() < 32))
        && func.global_values.is_empty()
        && func.signature.params.iter().all(|param| param.purpose == ArgumentPurpose::Normal)
}

impl Writer<'_, '_, '_> {
    pub(super) fn real_function(&mut self) {
        let Some(mut donor) = DONORS.get(self.choices.below(DONORS.len())).cloned() else { return };
        for _ in 0..self.choices.below(4) {
            self.mutate(&mut donor);
        }
        // Cranelift lowers some operations only for some types and CPUs.
        let compiles = || Context::for_function(donor.clone()).compile(self.isa, &mut Default::default()).is_ok();
        let has_floats = types(&donor).any(|ty| ty.lane_type().is_float());
        if (has_floats && !self.has_exact_floats) || !without_panicking(compiles).unwrap_or(false) {
            return;
        }
        let passed: Vec<Value> = donor.signature.params.iter().map(|param| self.value(param.value_type)).collect();
        let callee = self.declare(DONOR, donor);
        let call = self.builder.ins().call(callee, &passed);
        for result in self.builder.inst_results(call).to_vec() {
            self.values.push(result);
            self.publish(result);
        }
    }

    /// Changes an operation, a constant or an operand, and keeps the types.
    fn mutate(&mut self, func: &mut Function) {
        const ALIKE: [&[Opcode]; 3] = [&[Iadd, Isub, Band, Bor, Bxor], &[Ishl, Ushr, Sshr], &[Umin, Umax, Smin, Smax]];
        let inst = self.choices.pick(&Vec::from_iter(insts(func)));
        let (block, ty) = (func.layout.inst_block(inst).expect("it is in a block"), func.dfg.ctrl_typevar(inst));
        match &mut func.stencil.dfg.insts[inst] {
            InstructionData::Binary { opcode, .. } if ty.lane_type().is_int() && self.choices.one_in(2) => {
                *opcode =
                    ALIKE.iter().find(|group| group.contains(opcode)).map_or(*opcode, |group| self.choices.pick(group));
            }
            InstructionData::UnaryImm { imm, .. } => {
                *imm = (imm.bits() ^ 1 << self.choices.below(ty.bits() as usize)).into()
            }
            _ => {
                let (dfg, count) = (&func.dfg, func.dfg.inst_args(inst).len());
                let index = self.choices.below(count);
                let Some(&old) = dfg.inst_args(inst).get(index) else { return };
                let earlier = func.layout.block_insts(block).take_while(|&other| other != inst);
                let values =
                    earlier.flat_map(|other| dfg.inst_results(other)).chain(dfg.block_params(block)).chain([&old]);
                let alike: Vec<Value> =
                    values.copied().filter(|&new| dfg.value_type(new) == dfg.value_type(old)).collect();
                func.dfg.inst_args_mut(inst)[index] = self.choices.pick(&alike);
            }
        }
    }
}

struct Donors<'a>(&'a [Function]);

impl Inline for Donors<'_> {
    fn inline(&mut self, caller: &Function, _: Inst, _: Opcode, callee: FuncRef, _: &[Value]) -> InlineCommand<'_> {
        let name = caller.dfg.ext_funcs[callee].name.display(None).to_string();
        match self.0.iter().find(|donor| donor.name.to_string() == name) {
            Some(donor) => InlineCommand::Inline { callee: Cow::Borrowed(donor), visit_callee: false },
            None => InlineCommand::KeepCall,
        }
    }
}

/// `func` with the donors among `callees` inlined, and then the other callees.
pub(super) fn inline_donors(func: Function, callees: Vec<Function>) -> Vec<Function> {
    let (donors, others): (Vec<_>, Vec<_>) =
        callees.into_iter().partition(|callee| callee.name.to_string().contains(DONOR));
    let mut ctx = Context::for_function(func);
    if !donors.is_empty() {
        ctx.inline(Donors(&donors)).expect("a donor can be inlined");
    }
    [ctx.func].into_iter().chain(others).collect()
}
