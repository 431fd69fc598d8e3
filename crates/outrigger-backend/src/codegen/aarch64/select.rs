//! Lowers the vector instructions that `aarch64::select` has chosen, and the instructions that take a carry.

use cranelift_codegen::ir::{Inst, Opcode, types};
use cranelift_codegen::isa::aarch64::inst::{
    ALUOp, ASIMDMovModImm, Cond, Imm12, OperandSize, ScalarSize, VectorSize, writable_zero_reg, zero_reg,
};
use cranelift_codegen::machinst::{InstOutput, ValueRegs};

use super::extra::Extra;
use super::{Isa, MInst};
use crate::aarch64::select::{Features, Selected, select};
use crate::carry::Limb;
use crate::codegen::lowering::{Lowering, output};
use crate::codegen::series::is_extension;

/// `None` leaves the instruction to Cranelift's own rules.
pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    if let Some(limb) = ctx.limb(inst) {
        return Some(lower_limb(ctx, limb));
    }
    let features = Features { dotprod: ctx.isa.isa_flags.has_dotprod() };
    let Some(Selected { vector, accumulator, sources }) = select(ctx.matcher()?, features, inst) else {
        return ctx.loaded_lane(inst);
    };
    let sources = sources.map(|source| ctx.read(source));
    let accumulator = match accumulator {
        Some(value) => ctx.read(value),
        None if vector.operation.accumulates() => {
            let (rd, imm) = (ctx.fresh(types::I8X16), ASIMDMovModImm::zero(ScalarSize::Size8));
            ctx.emit(MInst::VecDupImm { rd, imm, invert: false, size: VectorSize::Size8x16 });
            rd.to_reg()
        }
        // It is never read.
        None => sources[0],
    };
    let mut result = ctx.fresh(types::I8X16);
    ctx.emit(Extra::Vector { vector, result, accumulator, sources }.into());
    let ty = ctx.output_ty(inst, 0);
    if ty.is_int() {
        let (rd, rn, idx) = (ctx.fresh(ty), result.to_reg(), 0);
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
    Some(output(result.to_reg()))
}

fn lower_limb(ctx: &mut Lowering<Isa>, Limb { subtracts, operands, carry }: Limb) -> InstOutput {
    let [rn, rm, carry] = [operands[0], operands[1], carry].map(|value| ctx.read(value));
    let [clean, rd, saved] = [(); 3].map(|()| ctx.fresh(types::I64));
    let (size, discarded) = (OperandSize::Size64, writable_zero_reg());
    ctx.emit(super::zero_extend(clean, carry, 8));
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
        MInst::MovWide { .. } | MInst::MovK { .. } | MInst::Nop0 | MInst::External { .. } => true,
        _ => is_extension(inst),
    }
}

pub(super) fn keep_carries_in_flags(ctx: &mut Lowering<Isa>) {
    ctx.keep_flags(2, MInst::Nop0, |inst| matches!(inst, MInst::CSet { .. }), keeps_flags);
}
