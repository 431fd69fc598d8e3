//! Float constants and saturating conversions, with AVX.
//!
//! ```text
//! mov eax, bits; vmovd xmm1, eax                    vmovups xmm1, [constant]
//! cvttsd2si; cmp; jno done; ...ten more...          vcmpordsd; vandpd; vminsd; vcvttsd2si
//! ```
//!
//! Safe because: every 32-bit integer is a double. `minsd` and `maxsd` give their second operand for a NaN, and `cvttsd2si`
//! gives the least integer for whatever is below that.

use cranelift_codegen::ir::{Inst, Opcode, types};
use cranelift_codegen::isa::x64::args::{Gpr, SyntheticAmode, Xmm};
use cranelift_codegen::isa::x64::external::AsmInst;
use cranelift_codegen::machinst::{InstOutput, VCodeConstantData};
use outrigger_ir::pattern;

use super::scalars::make;
use super::select::emit_vector;
use super::{Isa, MInst, asm};
use crate::codegen::lowering::{Lowering, output};

/// The immediate of `cmpsd` that holds unless an operand is a NaN.
const ORDERED: u8 = 7;

/// A whole vector, so that the allocator can load it again, or make it an operand.
fn in_pool(ctx: &mut Lowering<Isa>, bits: u64) -> SyntheticAmode {
    let data = VCodeConstantData::Generated(u128::from(bits).to_le_bytes().as_slice().into());
    SyntheticAmode::ConstantOffset(ctx.lower.use_constant(data))
}

pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    use Opcode::*;
    let opcode = ctx.data(inst).opcode();
    if !matches!(opcode, F32const | F64const | FcvtToSintSat | FcvtToUintSat)
        || !ctx.hints.peepholes
        || !ctx.isa.x64_flags.has_avx()
    {
        return None;
    }
    if let Some(bits) = pattern::float_bits(ctx.dfg(), ctx.dfg().first_result(inst)) {
        let constant = (bits != 0).then(|| in_pool(ctx, bits))?;
        return Some(output(emit_vector(ctx, |result| make!(vmovups_a(result, constant))).to_reg()));
    }
    let operand = ctx.dfg().inst_args(inst)[0];
    if ctx.output_ty(inst, 0) != types::I32 || !matches!(ctx.value_ty(operand), types::F32 | types::F64) {
        return None;
    }
    let mut number = Xmm::unwrap_new(ctx.read(operand));
    if ctx.value_ty(operand) == types::F32 {
        number = emit_vector(ctx, |double| make!(vcvtss2sd_b(double, number, number)));
    }
    let (not_nan, most) = if opcode == FcvtToSintSat {
        let is_number = emit_vector(ctx, |mask| make!(vcmpsd_b(mask, number, number, ORDERED)));
        (emit_vector(ctx, |masked| make!(vandpd_b(masked, number, is_number))), f64::from(i32::MAX))
    } else {
        let zero = in_pool(ctx, 0);
        (emit_vector(ctx, |raised| make!(vmaxsd_b(raised, number, zero))), f64::from(u32::MAX))
    };
    let most = in_pool(ctx, most.to_bits());
    let clamped = emit_vector(ctx, |clamped| make!(vminsd_b(clamped, not_nan, most)));
    let result = ctx.fresh(types::I32).map(Gpr::unwrap_new);
    ctx.emit(MInst::External { inst: make!(opcode == FcvtToSintSat => vcvttsd2si_a | vcvttsd2si_aq(result, clamped)) });
    Some(output(result.to_reg().to_reg()))
}
