//! Lowers the vector instructions that `x64::select` has chosen, and the instructions that take a carry.

use cranelift_codegen::ir::{Inst, Opcode, Value, types};
use cranelift_codegen::isa::x64::args::{CC, RegMemImm, SyntheticAmode, WritableXmm, Xmm};
use cranelift_codegen::isa::x64::external::AsmInst;
use cranelift_codegen::isa::x64::inst::regs;
use cranelift_codegen::isa::x64::lower::isle::generated_code::{self as terms, Context as _, MultiReg, ProduceFlagsOp};
use cranelift_codegen::machinst::isle::IsleContext;
use cranelift_codegen::machinst::{InstOutput, VCodeConstantData, ValueRegs};
use outrigger_ir::pattern;

use super::operands::is_one_of;
use super::scalars::make;
use super::{Isa, MInst, asm, masks};
use crate::carry::Limb;
use crate::codegen::lowering::{Lowering, output};
use crate::wide_loops::Role;
use crate::x64::{Features, Selected, select};

/// Cranelift's terms put operands in registers or in memory.
type Isle<'a, 'func> = IsleContext<'a, 'func, MInst, Isa>;

/// `None` leaves the instruction to Cranelift's own rules.
pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    if let Some(limb) = ctx.limb(inst) {
        return Some(lower_limb(&mut IsleContext { lower_ctx: ctx.lower, backend: ctx.isa }, limb));
    }
    let (matcher, flags, role) = (ctx.matcher()?, &ctx.isa.x64_flags, ctx.role(inst));
    let has_vex_vnni = flags.has_avx() && flags.has_avx_vnni();
    let features = Features {
        sse41: flags.has_sse41(),
        avx2: flags.has_avx() && flags.has_avx2(),
        avx512: flags.has_avx512f() && flags.has_avx512vl(),
        masks: ctx.state.takes_encodings && flags.has_avx512f() && (flags.has_avx512vl() || role == Role::Wide),
        vnni: has_vex_vnni || (flags.has_avx512vnni() && flags.has_avx512vl()),
    };
    let Some(selected) = select(matcher, features, inst) else { return ctx.loaded_lane(inst) };
    if let Selected::Masked(code, compared, operation) = selected {
        return Some(output(masks::lower(ctx, role, (code, compared), operation).to_reg()));
    }
    if let Selected::ShiftLanes(opcode, operands) = selected {
        return Some(output(shift_lanes(ctx, opcode, operands).to_reg()));
    }
    let isle = &mut IsleContext { lower_ctx: &mut *ctx.lower, backend: ctx.isa };
    Some(output(lower_vector(isle, selected, has_vex_vnni).to_reg()))
}

/// Emits an instruction whose result is in a new vector register.
pub(super) fn emit_vector(ctx: &mut Lowering<Isa>, make: impl FnOnce(WritableXmm) -> AsmInst) -> Xmm {
    let result = ctx.fresh(types::I8X16).map(Xmm::unwrap_new);
    ctx.emit(MInst::External { inst: make(result) });
    result.to_reg()
}

fn lower_vector(isle: &mut Isle, selected: Selected, has_vex_vnni: bool) -> Xmm {
    let register = |isle: &mut Isle, value: Value| terms::constructor_put_in_xmm(isle, value);
    let operand = |isle: &mut Isle, value: Value| isle.put_in_xmm_mem_128(value);
    match selected {
        Selected::ByteSums(a, Some(b)) => {
            let (a, b) = (register(isle, a), operand(isle, b));
            terms::constructor_x64_psadbw_a_or_avx(isle, a, &b)
        }
        Selected::ByteSums(a, None) => {
            let (zero, a) = (terms::constructor_xmm_zero(isle, types::I8X16), operand(isle, a));
            terms::constructor_x64_psadbw_a_or_avx(isle, zero, &a)
        }
        Selected::Dot([sum, a, b]) => {
            let (sum, a, b) = (register(isle, sum), register(isle, a), operand(isle, b));
            if has_vex_vnni {
                terms::constructor_x64_vpdpwssd_a(isle, sum, a, &b)
            } else {
                terms::constructor_x64_vpdpwssd_b(isle, sum, a, &b)
            }
        }
        Selected::HighHalves(([a, b], signed)) if isle.lower_ctx.value_ty(a) == types::I16X8 => {
            let multiply = if signed { terms::constructor_x64_pmulhw } else { terms::constructor_x64_pmulhuw };
            let (a, b) = (register(isle, a), operand(isle, b));
            multiply(isle, a, &b)
        }
        Selected::HighHalves((factors, signed)) => high_words(isle, factors, signed),
        Selected::LowProducts([a, b]) => {
            let (a, b) = (register(isle, a), register(isle, b));
            let b = isle.xmm_to_xmm_mem_128(b);
            terms::constructor_x64_pmuludq(isle, a, &b)
        }
        Selected::Logic([a, b, c], table) => {
            let (a, b, c) = (register(isle, a), register(isle, b), operand(isle, c));
            terms::constructor_x64_vpternlogd_a(isle, a, b, &c, table)
        }
        Selected::Masked(..) | Selected::ShiftLanes(..) => unreachable!("Cranelift has no term for it"),
        Selected::Rotate32(a, amount) => {
            let a = operand(isle, a);
            terms::constructor_x64_vprold_a(isle, &a, amount)
        }
        Selected::Rotate64(a, amount) => {
            let a = operand(isle, a);
            terms::constructor_x64_vprolq_a(isle, &a, amount)
        }
    }
}

fn shift_lanes(ctx: &mut Lowering<Isa>, opcode: Opcode, operands: [Value; 2]) -> Xmm {
    let (is_long, [source, amounts]) =
        (ctx.value_ty(operands[0]) == types::I64X2, operands.map(|own| Xmm::unwrap_new(ctx.read(own))));
    let low_bits = if is_long { 63u64.to_le_bytes().repeat(2) } else { 31u32.to_le_bytes().repeat(4) };
    let low_bits =
        SyntheticAmode::ConstantOffset(ctx.lower.use_constant(VCodeConstantData::Generated(low_bits.into())));
    let amounts = emit_vector(ctx, |result| make!(vpand_b(result, amounts, low_bits)));
    emit_vector(ctx, |result| match opcode {
        Opcode::Ishl => make!(is_long => vpsllvq_a | vpsllvd_a(result, source, amounts)),
        Opcode::Ushr => make!(is_long => vpsrlvq_a | vpsrlvd_a(result, source, amounts)),
        _ => make!(vpsravd_a(result, source, amounts)),
    })
}

/// x64 multiplies only the even lanes of 32 bits, so the odd ones are moved there.
fn high_words(isle: &mut Isle, factors: [Value; 2], signed: bool) -> Xmm {
    const ODD_LANES: u8 = 0b11_11_01_01;
    const HIGH_WORDS: u8 = 0b1100_1100;
    let multiply = if signed { terms::constructor_x64_pmuldq } else { terms::constructor_x64_pmuludq };
    let moved_down = |isle: &mut Isle, vector: Xmm| {
        let operand = isle.xmm_to_xmm_mem_128(vector);
        terms::constructor_x64_pshufd(isle, &operand, ODD_LANES)
    };
    let evens = factors.map(|factor| terms::constructor_put_in_xmm(isle, factor));
    let odds = [0, 1].map(|index| match pattern::vector_constant(isle.lower_ctx.dfg(), factors[index]) {
        Some(bytes) if bytes[4..] == bytes[..12] => evens[index],
        _ => moved_down(isle, evens[index]),
    });
    let [even, odd] = [evens, odds].map(|[a, b]| {
        let b = isle.xmm_to_xmm_mem_128(b);
        multiply(isle, a, &b)
    });
    let (even, odd) = (moved_down(isle, even), isle.xmm_to_xmm_mem_128(odd));
    terms::constructor_x64_pblendw(isle, even, &odd, HIGH_WORDS)
}

/// The operands come first, so that the last three instructions are the restore, the operation and the save.
fn lower_limb(isle: &mut Isle, Limb { subtracts, operands: [a, b], carry }: Limb) -> InstOutput {
    let a = terms::constructor_put_in_gpr(isle, a);
    let b = terms::constructor_put_in_gpr_mem_imm(isle, b);
    let carry = terms::constructor_put_in_gpr(isle, carry);
    let all_ones = isle.gpr_mem_imm_new(&RegMemImm::Imm { simm32: u32::MAX });
    let restore = terms::constructor_x64_produce_flags(isle, &ProduceFlagsOp::Add, types::I8, carry, &all_ones);
    let operation = if subtracts {
        terms::constructor_x64_sbb_raw(isle, types::I64, a, &b)
    } else {
        terms::constructor_x64_adc_raw(isle, types::I64, a, &b)
    };
    let operation = terms::constructor_asm_chain_flags(isle, &operation);
    let save = terms::constructor_x64_setcc_paired(isle, &CC::B);
    let MultiReg::Three { b: sum, c: saved, .. } =
        terms::constructor_with_flags_chained(isle, &restore, &operation, &save)
    else {
        unreachable!("each of the three instructions has a result")
    };
    [sum, saved].map(ValueRegs::one).into()
}

pub(super) fn keep_carries_in_flags(ctx: &mut Lowering<Isa>) {
    use asm::Inst::*;
    // Not `lea`, which may be emitted as `add`.
    let keeps_flags = |inst: &MInst| match inst {
        MInst::External { inst } => {
            is_one_of!(inst: movq_rm movq_mr movl_rm movl_mr movl_oi movabsq_oi movq_mi_sxl mulxq_rvm)
        }
        _ => false,
    };
    let is_save = |inst: &MInst| matches!(inst, MInst::External { inst: setb_m(_) });
    ctx.keep_flags(1, MInst::DummyUse { reg: regs::rsp() }, is_save, keeps_flags);
}
