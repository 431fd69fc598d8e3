//! Joins the backend tier to the aarch64 backend: one machine instruction that carries all of ours, and its making.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::RefCell;

use super::inst::{
    ALUOp, ASIMDMovModImm, Cond, EmitInfo, Imm12, Inst as MInst, OperandSize, ScalarSize, VectorSize,
    writable_zero_reg, zero_reg,
};
use super::{AArch64Backend, abi, settings};
use crate::dominator_tree::DominatorTree;
use crate::ir::{Function, Inst, Opcode, TrapCode, Value, types};
use crate::isa::TargetIsa;
use crate::machinst::outrigger_lowering::Remark;
use crate::machinst::{
    BlockLoweringOrder, InstOutput, Lower, MachBuffer, OperandVisitor, OperandVisitorImpl, Reg, SigSet, ValueRegs,
    Writable,
};
use crate::outrigger::aarch64::encode::{Pair, Ternary, Vector, Width};
use crate::outrigger::aarch64::pairing::{self, Lowered, Plan};
use crate::outrigger::aarch64::select::{Features, Selected, select};
use crate::outrigger::analysis::traps::StoreRules;
use crate::outrigger::carry::Limb;
use crate::outrigger::hints::Hints;
use crate::outrigger::rules::{Refusal, Rewrite};
use crate::settings::Configurable;

#[derive(Clone, Copy, Debug)]
pub enum Extra {
    Vector { vector: Vector, result: Writable<Reg>, accumulator: Reg, sources: [Reg; 2] },
    Pair { pair: Pair, data: [Writable<Reg>; 2], base: Reg, trap: Option<TrapCode> },
    Ternary { operation: Ternary, result: Writable<Reg>, sources: [Reg; 2] },
}

impl Extra {
    pub fn visit_operands(&mut self, visitor: &mut impl OperandVisitor) {
        match self {
            Self::Vector { vector, result, accumulator, sources } => {
                if vector.operation.accumulates() {
                    visitor.reg_reuse_def(result, 1);
                    visitor.reg_use(accumulator);
                } else {
                    visitor.reg_def(result);
                }
                sources.iter_mut().take(vector.operation.sources()).for_each(|source| visitor.reg_use(source));
            }
            Self::Ternary { result, sources, .. } => {
                visitor.reg_def(result);
                sources.iter_mut().for_each(|source| visitor.reg_use(source));
            }
            Self::Pair { pair, data, base, .. } => {
                visitor.reg_use(base);
                for register in data {
                    if pair.stores() { visitor.reg_use(register.reg_mut()) } else { visitor.reg_def(register) }
                }
            }
        }
    }

    fn registers(&self) -> [Reg; 3] {
        match *self {
            Self::Vector { vector, result, sources, .. } => {
                [result.to_reg(), sources[0], sources[vector.operation.sources() - 1]]
            }
            Self::Pair { data: [low, high], base, .. } => [low.to_reg(), high.to_reg(), base],
            Self::Ternary { result, sources: [a, b], .. } => [result.to_reg(), a, b],
        }
    }

    pub fn emit(&self, sink: &mut MachBuffer<MInst>) {
        let number = |register: Reg| register.to_real_reg().expect("registers are allocated").hw_enc() & 31;
        let numbers = self.registers().map(|register| u32::from(number(register)));
        match *self {
            Self::Vector { vector, .. } => sink.put4(vector.word(numbers)),
            Self::Ternary { operation, .. } => sink.put4(operation.word(numbers)),
            Self::Pair { pair, trap, .. } => {
                trap.into_iter().for_each(|code| sink.add_trap(code));
                sink.put4(pair.word(numbers));
            }
        }
    }

    pub fn text(&self) -> String {
        let names = self.registers().map(|register| match register.to_real_reg() {
            Some(real) => (real.hw_enc() & 31).to_string(),
            None => alloc::format!("%{register:?}"),
        });
        let names = names.each_ref().map(String::as_str);
        match self {
            Self::Vector { vector, .. } => vector.text(names),
            Self::Pair { pair, .. } => pair.text(names),
            Self::Ternary { operation, .. } => operation.text(names),
        }
    }
}

/// `None` leaves the instruction to Cranelift's own rules.
pub fn lower(ctx: &mut Lower<MInst>, backend: &AArch64Backend, inst: Inst) -> Option<InstOutput> {
    ctx.outrigger_begin(inst);
    if let Some(output) = ctx.outrigger_lowered_early(inst).or_else(|| super::outrigger_scalars::lower(ctx, inst)) {
        return Some(output);
    }
    if let Some(limb) = ctx.outrigger_limb(inst) {
        return Some(lower_limb(ctx, limb));
    }
    let features = Features { dotprod: backend.isa_flags.has_dotprod() };
    let Some(Selected { vector, accumulator, sources }) = select(ctx.outrigger_matcher()?, features, inst) else {
        return ctx.outrigger_loaded_lane(inst);
    };
    let fresh = |ctx: &mut Lower<MInst>, ty| ctx.alloc_tmp(ty).regs()[0];
    let sources = sources.map(|source| ctx.put_value_in_regs(source).regs()[0]);
    let accumulator = match accumulator {
        Some(value) => ctx.put_value_in_regs(value).regs()[0],
        None if vector.operation.accumulates() => {
            let (rd, imm) = (fresh(ctx, types::I8X16), ASIMDMovModImm::zero(ScalarSize::Size8));
            ctx.emit(MInst::VecDupImm { rd, imm, invert: false, size: VectorSize::Size8x16 });
            rd.to_reg()
        }
        // It is never read.
        None => sources[0],
    };
    let mut result = fresh(ctx, types::I8X16);
    ctx.emit(MInst::Outrigger { extra: Extra::Vector { vector, result, accumulator, sources } });
    let ty = ctx.output_ty(inst, 0);
    if ty.is_int() {
        let (rd, rn, idx) = (fresh(ctx, ty), result.to_reg(), 0);
        let size = [ScalarSize::Size8, ScalarSize::Size16, ScalarSize::Size32][vector.sum_bytes().ilog2() as usize];
        ctx.emit(match ctx.data(inst).opcode() {
            Opcode::Sextend => {
                let (size, scalar_size) = (VectorSize::from_lane_size(size, true), OperandSize::from_ty(ty));
                MInst::MovFromVecSigned { rd, rn, idx, size, scalar_size }
            }
            _ => MInst::MovFromVec { rd, rn, idx, size },
        });
        result = rd;
    }
    Some(InstOutput::from_elem(ValueRegs::one(result.to_reg()), 1))
}

fn lower_limb(ctx: &mut Lower<MInst>, Limb { subtracts, operands, carry }: Limb) -> InstOutput {
    let [rn, rm, carry] = [operands[0], operands[1], carry].map(|value| ctx.put_value_in_regs(value).regs()[0]);
    let [clean, rd, saved] = [(); 3].map(|()| ctx.alloc_tmp(types::I64).regs()[0]);
    let (size, discarded) = (OperandSize::Size64, writable_zero_reg());
    ctx.emit(MInst::Extend { rd: clean, rn: carry, signed: false, from_bits: 8, to_bits: 64 });
    let (restore, alu_op, cond) = if subtracts {
        let restore = MInst::AluRRR { alu_op: ALUOp::SubS, size, rd: discarded, rn: zero_reg(), rm: clean.to_reg() };
        (restore, ALUOp::SbcS, Cond::Lo)
    } else {
        let imm12 = Imm12::maybe_from_u64(1).expect("1 fits");
        (
            MInst::AluRRImm12 { alu_op: ALUOp::SubS, size, rd: discarded, rn: clean.to_reg(), imm12 },
            ALUOp::AdcS,
            Cond::Hs,
        )
    };
    ctx.emit(restore);
    ctx.emit(MInst::AluRRR { alu_op, size, rd, rn, rm });
    ctx.emit(MInst::CSet { rd: saved, cond });
    [rd, saved].map(|register| ValueRegs::one(register.to_reg())).into()
}

fn keeps_flags(inst: &MInst) -> bool {
    use ALUOp::*;
    match inst {
        MInst::AluRRR { alu_op, .. } | MInst::AluRRImm12 { alu_op, .. } | MInst::AluRRRExtend { alu_op, .. } => {
            matches!(alu_op, Add | Sub | And | Orr | Eor | UMulH)
        }
        MInst::ULoad64 { .. } | MInst::Store64 { .. } | MInst::ULoad32 { .. } | MInst::AluRRRR { .. } => true,
        MInst::MovWide { .. } | MInst::MovK { .. } | MInst::Extend { .. } | MInst::Nop0 | MInst::Outrigger { .. } => {
            true
        }
        _ => false,
    }
}

/// The passes over VCode.
pub fn after_lowering(ctx: &mut Lower<MInst>) {
    pair_accesses(ctx);
    ctx.outrigger_keep_flags(2, MInst::Nop0, |inst| matches!(inst, MInst::CSet { .. }), keeps_flags);
}

/// The register that a plain load or store moves.
fn moved(ctx: &Lower<MInst>, access: Inst) -> Option<(Width, Writable<Reg>)> {
    let stored = Writable::from_reg;
    Some(match *ctx.outrigger_machine_inst(access)? {
        MInst::ULoad32 { rd, .. } => (Width::W, rd),
        MInst::ULoad64 { rd, .. } => (Width::X, rd),
        MInst::FpuLoad32 { rd, .. } => (Width::S, rd),
        MInst::FpuLoad64 { rd, .. } => (Width::D, rd),
        MInst::FpuLoad128 { rd, .. } => (Width::Q, rd),
        MInst::Store32 { rd, .. } => (Width::W, stored(rd)),
        MInst::Store64 { rd, .. } => (Width::X, stored(rd)),
        MInst::FpuStore32 { rd, .. } => (Width::S, stored(rd)),
        MInst::FpuStore64 { rd, .. } => (Width::D, stored(rd)),
        MInst::FpuStore128 { rd, .. } => (Width::Q, stored(rd)),
        _ => return None,
    })
}

impl Lowered for Lower<'_, MInst> {
    fn width(&self, access: Inst) -> Option<Width> {
        moved(self, access).map(|(width, _)| width)
    }

    fn has_register(&self, pointer: Value) -> bool {
        self.outrigger_register(pointer).is_some()
    }
}

fn pair_accesses(ctx: &mut Lower<MInst>) {
    let func = ctx.f;
    let Some(state) = ctx.outrigger.as_ref().filter(|state| state.hints.pairs) else { return };
    let remarks = state.remarks;
    let Hints { linear_memory, relaxed_traps, .. } = state.hints;
    for (first, plan) in pairing::plan(func, ctx, StoreRules { linear_memory, relaxed_traps, may_tear: true }) {
        let outcome = plan.map(|Plan { pair, base, members, place }| {
            let data = members.map(|member| moved(ctx, member).expect("a member has a width").1);
            let base = ctx.outrigger_register(base).expect("the base has a register");
            let trap = ctx.memflags(place).and_then(|flags| flags.trap_code());
            members.into_iter().for_each(|member| ctx.outrigger_replace(member, MInst::Nop0));
            ctx.outrigger_replace(place, MInst::Outrigger { extra: Extra::Pair { pair, data, base, trap } });
            if pair.stores() { Rewrite::PairStores } else { Rewrite::PairLoads }
        });
        if let Some(remarks) = remarks {
            remarks.borrow_mut().push((first, outcome.map(Rewrite::name).map_err(Refusal::name)));
        }
    }
}

/// `None` if the function cannot be lowered, which compiling it will report.
pub fn remarks(func: &Function, domtree: &DominatorTree, isa: &dyn TargetIsa) -> Option<Vec<Remark>> {
    let (flags, mut builder) = (isa.flags(), settings::builder());
    isa.isa_flags().iter().try_for_each(|flag| builder.set(flag.name, &flag.value_string())).ok()?;
    let backend =
        AArch64Backend::new_with_flags(isa.triple().clone(), flags.clone(), settings::Flags::new(flags, &builder));
    let sigs = SigSet::new::<abi::AArch64MachineDeps>(func, flags).ok()?;
    let callee = abi::AArch64Callee::new(func, &backend, &backend.isa_flags, &sigs).ok()?;
    let info = EmitInfo::new(flags.clone(), backend.isa_flags.clone());
    let order = BlockLoweringOrder::new(func, domtree, &mut Default::default());
    let remarks = RefCell::default();
    let mut lower = Lower::new(func, callee, info, order, sigs, flags.clone()).ok()?;
    lower.outrigger.as_mut()?.remarks = Some(&remarks);
    lower.lower(&backend, &mut Default::default()).ok()?;
    Some(remarks.into_inner())
}
