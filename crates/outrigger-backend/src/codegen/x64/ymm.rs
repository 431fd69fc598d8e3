//! Lowers what `wide_loops` has merged.
//!
//! An AVX2 instruction on 256 bits is its 128-bit form with one bit of its prefix set, and nearly all treat the two halves
//! alike. So Cranelift selects as usual, and the bit is set as the code is emitted. What crosses the halves is lowered here.

use cranelift_codegen::ir::{Block, Inst, Opcode, Type, Value, types};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::x64::args::{Gpr, SyntheticAmode, WritableXmm, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, CraneliftRegisters};
use cranelift_codegen::isa::x64::lower::isle::generated_code::{self as terms, Context as _};
use cranelift_codegen::isa::x64::settings;
use cranelift_codegen::machinst::isle::IsleContext;
use cranelift_codegen::machinst::{InstOutput, LowerBackend, MachLabel, VCodeConstant, VCodeConstantData};
use cranelift_codegen::settings::Configurable;
use outrigger_ir::pattern;

use super::operands::ignore_registers;
use super::scalars::{self, make};
use super::select::{self, emit_vector};
use super::{Isa, MInst, asm, invariants};
use crate::codegen::lowering::{Lowering, output};
use crate::codegen::target::{Encoding, MachineInst};
use crate::wide_loops::{Invariant, Role};

/// The mnemonics, or their beginnings, whose 256-bit form does to each half what the 128-bit form does. A broadcast fills
/// both halves alike.
const BY_HALVES: &[&str] = &[
    "vaddp",
    "vandnp",
    "vandp",
    "vblendvp",
    "vbroadcastss",
    "vcmp",
    "vcvtdq2ps",
    "vcvttps2dq",
    "vdivp",
    "vfmadd",
    "vfmsub",
    "vfnm",
    "vmaxp",
    "vminp",
    "vmovdqu",
    "vmovup",
    "vmulp",
    "vorp",
    "vpabs",
    "vpack",
    "vpadd",
    "vpalignr",
    "vpand",
    "vpavg",
    "vpblendvb",
    "vpblendw",
    "vpbroadcast",
    "vpcmpeq",
    "vpcmpgt",
    "vpdp",
    "vphadd",
    "vpmadd",
    "vpmax",
    "vpmin",
    "vpmul",
    "vpor",
    "vpsadbw",
    "vpshuf",
    "vpsll",
    "vpsra",
    "vpsrl",
    "vpsub",
    "vpunpck",
    "vpxor",
    "vroundp",
    "vshufps",
    "vsqrtp",
    "vsubp",
    "vunpck",
    "vxorp",
];

/// These read twice as many bytes, and so are right only as loads.
const EXTENDING: &[&str] = &["vpmovsx", "vpmovzx"];

/// These put a shift's count, or what is to be broadcast, in a register.
const OF_SCALARS: &[&str] = &["mov", "add", "and", "lea", "vmovd", "vmovq"];

/// `isa` without AVX-512, whose prefix scales displacements by the width. Cranelift's rules all need `has_avx512vl`, so
/// `has_avx512f` is left to say that there are masks.
pub(super) fn without_evex(isa: &Isa) -> Isa {
    let mut builder = crate::codegen::copy_isa_flags(isa, settings::builder());
    for flag in isa.isa_flags().iter().filter(|flag| flag.name.starts_with("has_avx512")) {
        builder.set(flag.name, "false").expect("Cranelift accepts the settings that it lists");
    }
    if isa.x64_flags.has_avx512f() && isa.x64_flags.has_avx512vl() {
        builder.enable("has_avx512f").expect("Cranelift has that setting");
    }
    Isa { triple: isa.triple.clone(), flags: isa.flags.clone(), x64_flags: settings::Flags::new(&isa.flags, &builder) }
}

fn read(ctx: &mut Lowering<Isa>, value: Value) -> Xmm {
    Xmm::unwrap_new(ctx.read(value))
}

pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst, role: Role) -> Option<InstOutput> {
    let operand = |ctx: &Lowering<Isa>, index: usize| ctx.dfg().inst_args(inst)[index];
    let result = match role {
        Role::Low => read(ctx, operand(ctx, 0)),
        Role::High => {
            let wide = read(ctx, operand(ctx, 0));
            emit_vector(ctx, |result| make!(vextracti128_a(result, wide, 1u8)))
        }
        Role::Pack => {
            let (low, high) = (read(ctx, operand(ctx, 0)), operand(ctx, 1));
            let isle = &mut IsleContext { lower_ctx: &mut *ctx.lower, backend: ctx.isa };
            let high = isle.put_in_xmm_mem_128(high);
            terms::constructor_x64_vinserti128_a(isle, low, &high, 1)
        }
        Role::Straddle => {
            let [first, second] = [0, 1].map(|index| read(ctx, operand(ctx, index)));
            emit_vector(ctx, |result| make!(vperm2i128_a(result, first, second, 0x21u8)))
        }
        Role::Spread { signed } => {
            let (ty, narrow) = (ctx.value_ty(operand(ctx, 0)), read(ctx, operand(ctx, 0)));
            let spread = emit_vector(ctx, |result| match ty.lane_bits() {
                8 => make!(signed => vpmovsxbw_a | vpmovzxbw_a(result, narrow)),
                16 => make!(signed => vpmovsxwd_a | vpmovzxwd_a(result, narrow)),
                _ => make!(signed => vpmovsxdq_a | vpmovzxdq_a(result, narrow)),
            });
            ctx.set_encoding(ctx.ir_insts.len() - 1, Encoding::Wide);
            spread
        }
        _ => return lower_wide(ctx, inst),
    };
    Some(output(result.to_reg()))
}

fn lower_wide(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    let opcode = ctx.data(inst).opcode();
    if let Some((load, result)) = scalars::broadcast_load(ctx, inst, Encoding::Wide) {
        widen_emitted(ctx, inst);
        scalars::take_load(ctx, load);
        return Some(result);
    }
    let result = if opcode == Opcode::Splat {
        output(splat(ctx, inst).to_reg())
    } else if pattern::is_widening(opcode) {
        output(widening(ctx, inst).to_reg())
    } else if matches!(opcode, Opcode::Smax | Opcode::Umax) && ctx.dfg().ctrl_typevar(inst).lane_bits() < 64 {
        output(maximum(ctx, inst).to_reg())
    } else if let Some(shifted) = invariants::shift(ctx, inst) {
        output(shifted.to_reg())
    } else {
        select::lower(ctx, inst).or_else(|| ctx.isa.lower(ctx.lower, inst))?
    };
    widen_emitted(ctx, inst);
    Some(result)
}

fn splat(ctx: &mut Lowering<Isa>, inst: Inst) -> Xmm {
    let scalar = ctx.dfg().inst_args(inst)[0];
    let (ty, register) = (ctx.value_ty(scalar), ctx.read(scalar));
    let lane = match Gpr::new(register) {
        Some(gpr) => emit_vector(ctx, |lane| make!(ty == types::I64 => vmovq_a | vmovd_a(lane, gpr))),
        None => Xmm::unwrap_new(register),
    };
    emit_vector(ctx, |result| match ty.bits() {
        8 => make!(vpbroadcastb_a(result, lane)),
        16 => make!(vpbroadcastw_a(result, lane)),
        32 => make!(vpbroadcastd_a(result, lane)),
        _ => make!(vpbroadcastq_a(result, lane)),
    })
}

/// Cranelift's own rule takes no memory operand.
fn maximum(ctx: &mut Lowering<Isa>, inst: Inst) -> Xmm {
    let (is_signed, [a, b]) =
        (ctx.data(inst).opcode() == Opcode::Smax, [0, 1].map(|index| ctx.dfg().inst_args(inst)[index]));
    let (ty, a, isle) =
        (ctx.value_ty(a), read(ctx, a), &mut IsleContext { lower_ctx: &mut *ctx.lower, backend: ctx.isa });
    let b = isle.put_in_xmm_mem_128(b);
    if is_signed {
        terms::constructor_x64_pmaxs(isle, ty, a, &b)
    } else {
        terms::constructor_x64_pmaxu(isle, ty, a, &b)
    }
}

/// Cranelift's `pmovzx` would take all its lanes from the low half. This interleaves each lane with its upper bits.
fn widening(ctx: &mut Lowering<Isa>, inst: Inst) -> Xmm {
    let (opcode, operand) = (ctx.data(inst).opcode(), ctx.dfg().inst_args(inst)[0]);
    let (ty, narrow): (Type, _) = (ctx.value_ty(operand), read(ctx, operand));
    let zero = terms::constructor_xmm_zero(&mut IsleContext { lower_ctx: &mut *ctx.lower, backend: ctx.isa }, ty);
    let upper = match (opcode, ty.lane_bits()) {
        (Opcode::UwidenLow | Opcode::UwidenHigh, _) => zero,
        (_, 8) => emit_vector(ctx, |signs| make!(vpcmpgtb_b(signs, zero, narrow))),
        (_, 16) => emit_vector(ctx, |signs| make!(vpcmpgtw_b(signs, zero, narrow))),
        _ => emit_vector(ctx, |signs| make!(vpcmpgtd_b(signs, zero, narrow))),
    };
    let is_low = matches!(opcode, Opcode::UwidenLow | Opcode::SwidenLow);
    emit_vector(ctx, |result| match ty.lane_bits() {
        8 => make!(is_low => vpunpcklbw_b | vpunpckhbw_b(result, narrow, upper)),
        16 => make!(is_low => vpunpcklwd_b | vpunpckhwd_b(result, narrow, upper)),
        _ => make!(is_low => vpunpckldq_b | vpunpckhdq_b(result, narrow, upper)),
    })
}

/// Marks what has been emitted for `inst`. It panics on what has no 256-bit form, while the function can still be compiled
/// again.
fn widen_emitted(ctx: &mut Lowering<Isa>, inst: Inst) {
    let (opcode, body) = (ctx.data(inst).opcode(), invariants::loop_of(ctx, inst));
    for index in 0..ctx.ir_insts.len() {
        if ctx.has_encoding(index) {
            continue;
        }
        let mut emitted = match &ctx.ir_insts[index] {
            MInst::External { inst } => inst.clone(),
            MInst::XmmUninitializedValue { .. } => continue,
            other => panic!("{opcode} became {other:?}, which has no 256-bit form"),
        };
        let text = emitted.to_string();
        let is_among = |list: &[&str]| list.iter().any(|start| text.starts_with(start));
        if let Some((body, (result, half))) = body.zip(constant_made(ctx, &emitted)) {
            let made_before = invariants::register(ctx, body, Invariant::Constant(half));
            ctx.lower.vregs.set_vreg_alias(result.to_reg().to_reg(), made_before.to_reg());
            ctx.lower.ir_insts[index] = MInst::nothing();
        } else if is_among(BY_HALVES) || (is_among(EXTENDING) && opcode.can_load()) {
            emitted.visit(&mut Doubler { ctx, body });
            ctx.lower.ir_insts[index] = MInst::External { inst: emitted };
            ctx.set_encoding(index, Encoding::Wide);
        } else {
            assert!(is_among(OF_SCALARS) || opcode.can_load() || opcode.can_store(), "`{text}` has no 256-bit form");
        }
    }
}

fn pooled<'a>(ctx: &'a Lowering<Isa>, operand: &asm::XmmMem<Xmm, Gpr>) -> Option<&'a [u8]> {
    let asm::XmmMem::Mem(asm::Amode::RipRelative { target: asm::DeferredTarget::Constant(constant) }) = operand else {
        return None;
    };
    Some(ctx.vcode.vcode.constants.get(VCodeConstant::from_u32(constant.0)).as_slice())
}

/// The result of an instruction that only makes a constant, and that constant.
fn constant_made(ctx: &Lowering<Isa>, inst: &AsmInst) -> Option<(WritableXmm, [u8; 16])> {
    use asm::Inst::*;
    let is_same = |first: &Xmm, second| matches!(second, asm::XmmMem::<Xmm, Gpr>::Xmm(own) if own == *first);
    match inst {
        vmovdqu_a(load) => Some((*load.xmm1.as_ref(), pooled(ctx, &load.xmm_m128)?.try_into().ok()?)),
        vpxor_b(xor) if is_same(xor.xmm2.as_ref(), xor.xmm_m128) => Some((*xor.xmm1.as_ref(), [0; 16])),
        vpcmpeqd_b(equal) if is_same(equal.xmm2.as_ref(), equal.xmm_m128) => Some((*equal.xmm1.as_ref(), [!0; 16])),
        _ => None,
    }
}

/// Gives an instruction each of its vector constants twice over: in a register, if it is in that loop.
struct Doubler<'a, 'b, 'func> {
    ctx: &'a mut Lowering<'b, 'func, Isa>,
    body: Option<Block>,
}

impl asm::RegisterVisitor<CraneliftRegisters> for Doubler<'_, '_, '_> {
    fn read_xmm_mem(&mut self, operand: &mut asm::XmmMem<Xmm, Gpr>) {
        let Some(half) = pooled(self.ctx, operand) else { return };
        *operand = match self.body.zip(half.try_into().ok()) {
            Some((body, half)) => invariants::register(self.ctx, body, Invariant::Constant(half)).into(),
            None => {
                let twice = VCodeConstantData::Generated(half.repeat(2).into());
                SyntheticAmode::ConstantOffset(self.ctx.lower.use_constant(twice)).into()
            }
        };
    }

    ignore_registers!();
}

/// Cranelift moves, spills and reloads with SSE instructions. This gives one the VEX form, if it is of a vector register.
pub(super) fn widen_move(inst: &mut MInst) -> Encoding {
    use asm::Inst::*;
    let MInst::External { inst } = inst else { unreachable!("a move is one instruction") };
    *inst = match inst {
        movdqa_a(copy) => make!(vmovdqa_a(*copy.xmm1.as_ref(), copy.xmm_m128)),
        movdqu_a(reload) => make!(vmovdqu_a(*reload.xmm1.as_ref(), reload.xmm_m128)),
        movdqu_b(spill) => make!(vmovdqu_b(spill.xmm_m128, *spill.xmm1.as_ref())),
        movq_mr(_) | movq_rm(_) => return Encoding::Usual,
        other => panic!("{other} is no known move"),
    };
    Encoding::Wide
}

/// Sets the bit `L` of an instruction's VEX prefix.
pub(super) fn widen_encoding(bytes: &mut [u8]) {
    match bytes {
        [0xc5, last, ..] | [0xc4, _, last, ..] => *last |= 1 << 2,
        _ => panic!("{bytes:x?} has no VEX prefix"),
    }
}

/// Cranelift's assembler cannot describe `vzeroupper`, so an empty instruction holds its place.
pub(super) fn leave(ctx: &mut Lowering<Isa>, target: MachLabel) {
    ctx.emit(MInst::nothing());
    ctx.emit(MInst::JmpKnown { dst: target });
    ctx.set_encoding(0, Encoding::Cleared);
}
