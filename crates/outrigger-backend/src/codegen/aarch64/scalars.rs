//! Lowers the scalar idioms and the branches that `scalar` has matched, for aarch64.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value, types};
use cranelift_codegen::isa::aarch64::inst::{
    ALUOp, BranchTarget, Cond, CondBrKind, Imm12, NZCV, OperandSize, UImm5, writable_zero_reg,
};
use cranelift_codegen::isa::aarch64::lower::lower_condcode;
use cranelift_codegen::machinst::{InstOutput, MachLabel};
use outrigger_ir::pattern;

use super::extra::Extra;
use super::{Isa, MInst};
use crate::aarch64::encode::{Ternary, flags_failing};
use crate::codegen::lowering::{Lowering, output};
use crate::scalar::{Comparison, Idiom, Test};

fn size(ctx: &Lowering<Isa>, value: Value) -> OperandSize {
    OperandSize::from_ty(ctx.value_ty(value))
}

fn compare(ctx: &mut Lowering<Isa>, [a, b]: [Value; 2]) {
    let (alu_op, size, rd, rn) = (ALUOp::SubS, size(ctx, a), writable_zero_reg(), ctx.read(a));
    let inst = match pattern::unsigned(ctx.dfg(), b).and_then(Imm12::maybe_from_u64) {
        Some(imm12) => MInst::AluRRImm12 { alu_op, size, rd, rn, imm12 },
        None => MInst::AluRRR { alu_op, size, rd, rn, rm: ctx.read(b) },
    };
    ctx.emit(inst);
}

/// Leaves the flags so that `second`'s condition holds only if both comparisons do.
fn compare_both(ctx: &mut Lowering<Isa>, [first, second]: [Comparison; 2]) -> IntCC {
    compare(ctx, first.operands);
    let ([a, b], [n, z, c, v]) = (second.operands, flags_failing(second.condition));
    let (size, rn, nzcv, cond) = (size(ctx, a), ctx.read(a), NZCV::new(n, z, c, v), lower_condcode(first.condition));
    let inst = match pattern::unsigned(ctx.dfg(), b).and_then(|bits| UImm5::maybe_from_u8(bits.try_into().ok()?)) {
        Some(imm) => MInst::CCmpImm { size, rn, imm, nzcv, cond },
        None => MInst::CCmp { size, rn, rm: ctx.read(b), nzcv, cond },
    };
    ctx.emit(inst);
    second.condition
}

pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    let (operation, sources) = if let Some((factor, source, lane)) =
        ctx.scalars(|scalars| scalars.product_by_element(inst))
    {
        (Ternary::MultiplyByElement { is_double: ctx.value_ty(factor) == types::F64X2, lane }, [factor, source])
    } else if let Idiom::Count { total, subtracts: false, comparison } = ctx.scalars(|scalars| scalars.idiom(inst))? {
        compare(ctx, comparison.operands);
        (Ternary::Increment { is_wide: ctx.value_ty(total) == types::I64, condition: comparison.condition }, [total; 2])
    } else {
        return None;
    };
    let (sources, result) = (sources.map(|source| ctx.read(source)), ctx.fresh(ctx.output_ty(inst, 0)));
    ctx.emit(Extra::Ternary { operation, result, sources }.into());
    Some(output(result.to_reg()))
}

pub(super) fn lower_branch(ctx: &mut Lowering<Isa>, branch: Inst, targets: &[MachLabel]) -> Option<()> {
    if let InstructionData::BranchTable { arg, .. } = *ctx.data(branch) {
        return super::tables::lower(ctx, arg, targets);
    }
    let &[taken, not_taken] = targets else { return None };
    ctx.branch(branch, |ctx, test| {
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
                let (size, rd, rn, rm) = (size(ctx, a), ctx.fresh(types::I64), ctx.read(a), ctx.read(b));
                ctx.emit(MInst::AluRRR { alu_op, size, rd, rn, rm });
                ctx.lower_early(operation, rd.to_reg());
                cond
            }
            Test::Memory { .. } => return None,
        };
        let [taken, not_taken] = [taken, not_taken].map(BranchTarget::Label);
        ctx.emit(MInst::CondBr { taken, not_taken, kind: CondBrKind::Cond(cond) });
        Some(())
    })
}
