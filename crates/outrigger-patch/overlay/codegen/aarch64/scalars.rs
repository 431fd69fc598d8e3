//! Lowers the scalar idioms and the branches that `scalar` has matched, for aarch64.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use super::AArch64Backend;
use super::inst::{
    ALUOp, BranchTarget, Cond, CondBrKind, Imm12, Inst as MInst, NZCV, OperandSize, UImm5, writable_zero_reg,
};
use super::lower::lower_condcode;
use super::outrigger::Extra;
use crate::ir::condcodes::{CondCode, IntCC};
use crate::ir::{Inst, InstructionData, Opcode, Value, types};
use crate::machinst::{InstOutput, Lower, MachLabel, Reg, ValueRegs};
use crate::outrigger::aarch64::encode::{Ternary, flags_failing};
use crate::outrigger::analysis::pattern;
use crate::outrigger::scalar::{Comparison, Idiom, Test};

fn read(ctx: &mut Lower<MInst>, value: Value) -> Reg {
    ctx.put_value_in_regs(value).regs()[0]
}

fn size(ctx: &Lower<MInst>, value: Value) -> OperandSize {
    OperandSize::from_ty(ctx.value_ty(value))
}

fn compare(ctx: &mut Lower<MInst>, [a, b]: [Value; 2]) {
    let (alu_op, size, rd, rn) = (ALUOp::SubS, size(ctx, a), writable_zero_reg(), read(ctx, a));
    let inst = match pattern::unsigned(ctx.dfg(), b).and_then(Imm12::maybe_from_u64) {
        Some(imm12) => MInst::AluRRImm12 { alu_op, size, rd, rn, imm12 },
        None => MInst::AluRRR { alu_op, size, rd, rn, rm: read(ctx, b) },
    };
    ctx.emit(inst);
}

/// Leaves the flags so that `second`'s condition holds only if both comparisons do.
fn compare_both(ctx: &mut Lower<MInst>, [first, second]: [Comparison; 2]) -> IntCC {
    compare(ctx, first.operands);
    let ([a, b], [n, z, c, v]) = (second.operands, flags_failing(second.condition));
    let (size, rn, nzcv, cond) = (size(ctx, a), read(ctx, a), NZCV::new(n, z, c, v), lower_condcode(first.condition));
    let inst = match pattern::unsigned(ctx.dfg(), b).and_then(|bits| UImm5::maybe_from_u8(bits.try_into().ok()?)) {
        Some(imm) => MInst::CCmpImm { size, rn, imm, nzcv, cond },
        None => MInst::CCmp { size, rn, rm: read(ctx, b), nzcv, cond },
    };
    ctx.emit(inst);
    second.condition
}

pub fn lower(ctx: &mut Lower<MInst>, inst: Inst) -> Option<InstOutput> {
    let (operation, sources) = if let Some((factor, source, lane)) =
        ctx.outrigger_scalars(|scalars| scalars.product_by_element(inst))
    {
        (Ternary::MultiplyByElement { is_double: ctx.value_ty(factor) == types::F64X2, lane }, [factor, source])
    } else if let Idiom::Count { total, subtracts: false, comparison } =
        ctx.outrigger_scalars(|scalars| scalars.idiom(inst))?
    {
        compare(ctx, comparison.operands);
        (Ternary::Increment { is_wide: ctx.value_ty(total) == types::I64, condition: comparison.condition }, [total; 2])
    } else {
        return None;
    };
    let (sources, result) = (sources.map(|source| read(ctx, source)), ctx.alloc_tmp(ctx.output_ty(inst, 0)).regs()[0]);
    ctx.emit(MInst::Outrigger { extra: Extra::Ternary { operation, result, sources } });
    Some(InstOutput::from_elem(ValueRegs::one(result.to_reg()), 1))
}

pub fn lower_branch(
    ctx: &mut Lower<MInst>,
    backend: &AArch64Backend,
    branch: Inst,
    targets: &[MachLabel],
) -> Option<()> {
    if let InstructionData::BranchTable { arg, .. } = *ctx.data(branch) {
        return super::outrigger_tables::lower(ctx, backend, arg, targets);
    }
    let &[taken, not_taken] = targets else { return None };
    ctx.outrigger_branch(branch, |ctx, test| {
        let cond = match test {
            Test::Both(comparisons) => lower_condcode(compare_both(ctx, comparisons)),
            Test::Either(comparisons) => {
                let neither = comparisons.map(|one| Comparison { condition: one.condition.complement(), ..one });
                lower_condcode(compare_both(ctx, neither).complement())
            }
            Test::Overflow { operation, operands: [a, b], .. } => {
                let (alu_op, cond) = match ctx.data(operation).opcode() {
                    Opcode::UaddOverflow => (ALUOp::AddS, Cond::Hs),
                    Opcode::SaddOverflow => (ALUOp::AddS, Cond::Vs),
                    Opcode::UsubOverflow => (ALUOp::SubS, Cond::Lo),
                    _ => (ALUOp::SubS, Cond::Vs),
                };
                let (size, rd, rn, rm) =
                    (size(ctx, a), ctx.alloc_tmp(types::I64).regs()[0], read(ctx, a), read(ctx, b));
                ctx.emit(MInst::AluRRR { alu_op, size, rd, rn, rm });
                ctx.outrigger_lower_early(operation, rd.to_reg());
                cond
            }
            Test::Memory { .. } => return None,
        };
        let [taken, not_taken] = [taken, not_taken].map(BranchTarget::Label);
        ctx.emit(MInst::CondBr { taken, not_taken, kind: CondBrKind::Cond(cond) });
        Some(())
    })
}
