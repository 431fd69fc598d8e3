//! Makes before a wide loop what Cranelift's rules would make in each of its turns: constants, and the counts of shifts.
//!
//! ```text
//!                                           vmovdqu ymm7, [ones]
//! loop: vpmaddwd ymm0, ymm0, [ones]   loop: vpmaddwd ymm0, ymm0, ymm7
//! ```
//!
//! Most cores load only two vectors in a cycle. If registers run out, the allocator makes a constant a memory operand again.

use cranelift_codegen::ir::{Block, Inst, Opcode, types};
use cranelift_codegen::isa::x64::args::{Gpr, SyntheticAmode, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, PairedGpr};
use cranelift_codegen::machinst::{MachLabel, VCodeConstantData};
use outrigger_ir::pattern;

use super::scalars::make;
use super::select::emit_vector;
use super::{Isa, MInst, asm};
use crate::codegen::lowering::Lowering;
use crate::codegen::target::Encoding;
use crate::wide_loops::Invariant;

/// The loop that a wide instruction is in. The others are in a loop's entry or its exit, which end in jumps.
pub(super) fn loop_of(ctx: &Lowering<Isa>, inst: Inst) -> Option<Block> {
    let block = ctx.f.layout.inst_block(inst)?;
    (ctx.data(ctx.f.layout.last_inst(block)?).opcode() == Opcode::Brif).then_some(block)
}

pub(super) fn register(ctx: &mut Lowering<Isa>, body: Block, invariant: Invariant) -> Xmm {
    let known = ctx.state.invariants.iter().find(|own| (own.0, own.1) == (body, invariant)).map(|own| own.2);
    let register = known.unwrap_or_else(|| {
        let fresh = ctx.fresh(types::I8X16);
        ctx.state.invariants.push((body, invariant, fresh));
        fresh
    });
    Xmm::unwrap_new(register.to_reg())
}

/// Lowers `inst` if it is a shift whose amount is no constant, and is the same in every turn.
pub(super) fn shift(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<Xmm> {
    use Opcode::*;
    let (opcode, &[shifted, amount]) = (ctx.data(inst).opcode(), ctx.dfg().inst_args(inst)) else { return None };
    let (body, bits) = (loop_of(ctx, inst)?, ctx.value_ty(shifted).lane_bits());
    let has_instruction = matches!((opcode, bits), (Ishl | Ushr, 16..) | (Sshr, 16 | 32));
    if !has_instruction || pattern::unsigned(ctx.dfg(), amount).is_some() || pattern::home(ctx.f, amount) == Some(body)
    {
        return None;
    }
    let (source, count) =
        (Xmm::unwrap_new(ctx.read(shifted)), register(ctx, body, Invariant::ShiftCount(amount, bits)));
    Some(emit_vector(ctx, |result| match (opcode, bits) {
        (Sshr, _) => make!(bits == 16 => vpsraw_c | vpsrad_c(result, source, count)),
        (_, 16) => make!(opcode == Ishl => vpsllw_c | vpsrlw_c(result, source, count)),
        (_, 32) => make!(opcode == Ishl => vpslld_c | vpsrld_c(result, source, count)),
        _ => make!(opcode == Ishl => vpsllq_c | vpsrlq_c(result, source, count)),
    }))
}

/// Lowers the jump into a loop, which has been lowered by now.
pub(super) fn enter(ctx: &mut Lowering<Isa>, jump: Inst, target: MachLabel) {
    let body = pattern::edges(ctx.dfg(), jump)[0].block(&ctx.dfg().value_lists);
    let mut loads = Vec::new();
    for (_, invariant, register) in Vec::from_iter(ctx.state.invariants.extract_if(.., |own| own.0 == body)) {
        let register = register.map(Xmm::unwrap_new);
        let inst = match invariant {
            Invariant::Constant(half) => {
                let constant = ctx.lower.use_constant(VCodeConstantData::Generated(half.repeat(2).into()));
                loads.push(ctx.ir_insts.len());
                make!(vmovdqu_a(register, SyntheticAmode::ConstantOffset(constant)))
            }
            Invariant::ShiftCount(amount, bits) => {
                let count = PairedGpr {
                    read: Gpr::unwrap_new(ctx.read(amount)),
                    write: ctx.fresh(types::I64).map(Gpr::unwrap_new),
                };
                ctx.emit(MInst::External { inst: make!(andl_mi_sxb(asm::GprMem::Gpr(count), bits as i8 - 1)) });
                make!(vmovd_a(register, count.write.to_reg()))
            }
        };
        ctx.emit(MInst::External { inst });
    }
    ctx.emit(MInst::JmpKnown { dst: target });
    for index in loads {
        ctx.set_encoding(index, Encoding::Wide);
    }
}
