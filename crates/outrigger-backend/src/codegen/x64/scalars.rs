//! Lowers the scalar idioms and the branches that `scalar` has matched, for x64.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value, types};
use cranelift_codegen::isa::x64::args::{Amode, CC, Gpr, SyntheticAmode, WritableGpr, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, PairedGpr};
use cranelift_codegen::isa::x64::lower::isle::generated_code as terms;
use cranelift_codegen::machinst::isle::IsleContext;
use cranelift_codegen::machinst::{InstOutput, MachLabel, ValueRegs};
use outrigger_ir::flags::are_known;
use outrigger_ir::pattern;

use super::{Isa, MInst, asm};
use crate::codegen::lowering::{Lowering, output};
use crate::codegen::target::{Encoding, MachineInst};
use crate::scalar::{Comparison, Idiom, Memory, Operand, Test};

/// Builds the instruction of this name, or of the first or the second name as a condition holds.
macro_rules! make {
    ($name:ident($($operand:expr),*)) => { AsmInst::from(asm::inst::$name::new($($operand),*)) };
    ($condition:expr => $first:ident | $second:ident $operands:tt) => {
        if $condition { make!($first $operands) } else { make!($second $operands) }
    };
}
pub(super) use make;

fn read(ctx: &mut Lowering<Isa>, value: Value) -> Gpr {
    Gpr::unwrap_new(ctx.read(value))
}

fn fresh(ctx: &mut Lowering<Isa>) -> WritableGpr {
    ctx.fresh(types::I64).map(Gpr::unwrap_new)
}

fn is_wide(ctx: &Lowering<Isa>, value: Value) -> bool {
    ctx.value_ty(value) == types::I64
}

fn immediate(ctx: &Lowering<Isa>, value: Value) -> Option<i32> {
    i32::try_from(pattern::signed(ctx.dfg(), value)?).ok()
}

fn address(ctx: &mut Lowering<Isa>, memory: Memory) -> SyntheticAmode {
    let isle = &mut IsleContext { lower_ctx: &mut *ctx.lower, backend: ctx.isa };
    terms::constructor_to_amode(isle, memory.flags, memory.pointer, memory.offset.into())
}

/// Gives what has been emitted for this instruction the source location of `load`, at which it may trap.
pub(super) fn take_load(ctx: &mut Lowering<Isa>, load: Inst) {
    let location = ctx.srcloc(load);
    ctx.lower.sink_inst(load);
    ctx.lower.finish_ir_inst(location);
}

fn compare_immediate(is_wide: bool, operand: asm::GprMem<Gpr, Gpr>, bits: i32) -> AsmInst {
    match i8::try_from(bits) {
        Ok(byte) => make!(is_wide => cmpq_mi_sxb | cmpl_mi_sxb(operand, byte)),
        Err(_) if is_wide => make!(cmpq_mi(operand, bits)),
        Err(_) => make!(cmpl_mi(operand, bits as u32)),
    }
}

/// Adds or subtracts the carry of an unsigned comparison.
fn count(
    ctx: &mut Lowering<Isa>,
    total: Value,
    subtracts: bool,
    comparison: Comparison,
) -> Option<(AsmInst, WritableGpr)> {
    let Comparison { condition, operands: [a, b] } = comparison;
    let (condition, a, b) = match condition {
        IntCC::UnsignedLessThan | IntCC::UnsignedGreaterThanOrEqual => (condition, a, b),
        IntCC::UnsignedGreaterThan | IntCC::UnsignedLessThanOrEqual => (condition.swap_args(), b, a),
        _ => return None,
    };
    let (left, is_on_carry) = (read(ctx, a), condition == IntCC::UnsignedLessThan);
    let inst = match immediate(ctx, b) {
        Some(bits) => compare_immediate(is_wide(ctx, a), asm::GprMem::Gpr(left), bits),
        None => make!(is_wide(ctx, a) => cmpq_rm | cmpl_rm(left, read(ctx, b))),
    };
    ctx.emit(MInst::External { inst });
    let (write, bias) = (fresh(ctx), if is_on_carry { 0i8 } else { -1 });
    let total_register = asm::GprMem::Gpr(PairedGpr { read: read(ctx, total), write });
    Some(match is_on_carry != subtracts {
        true => (make!(is_wide(ctx, total) => adcq_mi_sxb | adcl_mi_sxb(total_register, bias)), write),
        false => (make!(is_wide(ctx, total) => sbbq_mi_sxb | sbbl_mi_sxb(total_register, bias)), write),
    })
}

fn update(ctx: &mut Lowering<Isa>, at: SyntheticAmode, is_byte: bool, opcode: Opcode, operand: Value) -> AsmInst {
    macro_rules! with {
        ($immediate:ident $byte:ident $word:ident) => {
            match pattern::signed(ctx.dfg(), operand) {
                Some(bits) if is_byte => make!($immediate(at, bits as u8)),
                _ => make!(is_byte => $byte | $word(at, read(ctx, operand))),
            }
        };
    }
    match opcode {
        Opcode::Iadd => with!(addb_mi addb_mr addw_mr),
        Opcode::Isub => with!(subb_mi subb_mr subw_mr),
        Opcode::Band => with!(andb_mi andb_mr andw_mr),
        Opcode::Bor => with!(orb_mi orb_mr orw_mr),
        _ => with!(xorb_mi xorb_mr xorw_mr),
    }
}

/// Also gives the load, which the caller must take.
pub(super) fn broadcast_load(ctx: &mut Lowering<Isa>, splat: Inst, encoding: Encoding) -> Option<(Inst, InstOutput)> {
    let (load, memory) = ctx.scalars(|scalars| scalars.splatted_load(splat))?;
    if !ctx.isa.x64_flags.has_avx() || (memory.bytes < 4 && !ctx.isa.x64_flags.has_avx2()) {
        return None;
    }
    let (at, result) = (address(ctx, memory), ctx.fresh(types::I8X16).map(Xmm::unwrap_new));
    let inst = match memory.bytes {
        1 => make!(vpbroadcastb_a(result, at)),
        2 => make!(vpbroadcastw_a(result, at)),
        4 => make!(vbroadcastss_a_m(result, at)),
        _ => make!(encoding == Encoding::Wide => vpbroadcastq_a | vmovddup_a(result, at)),
    };
    ctx.emit(MInst::External { inst });
    Some((load, output(result.to_reg().to_reg())))
}

fn must_reach_memory(ctx: &Lowering<Isa>, inst: Inst) -> bool {
    match *ctx.data(inst) {
        InstructionData::Load { flags, .. } => !are_known(ctx.dfg().mem_flags[flags]),
        data => data.opcode() == Opcode::AtomicLoad,
    }
}

pub(super) fn lower(ctx: &mut Lowering<Isa>, inst: Inst) -> Option<InstOutput> {
    if must_reach_memory(ctx, inst) {
        // It becomes a plain `mov`. This has no code, and keeps the peepholes from forwarding a store to it.
        ctx.emit(MInst::nothing());
    }
    let Some(idiom) = ctx.scalars(|scalars| scalars.idiom(inst)) else {
        let (load, result) = broadcast_load(ctx, inst, Encoding::Usual)?;
        take_load(ctx, load);
        return Some(result);
    };
    let defining = |ctx: &mut Lowering<Isa>, make: &dyn Fn(WritableGpr) -> AsmInst| {
        let result = fresh(ctx);
        (make(result), Some(result))
    };
    let (inst, result) = match idiom {
        // Unlike `xor`, this can be made again anywhere. A peephole turns it into that where the flags are dead.
        Idiom::Zero => defining(ctx, &|result| make!(movl_oi(result, 0u32))),
        Idiom::Displace(value, by) => {
            let (is_wide, sum) = (is_wide(ctx, value), Amode::imm_reg(by, read(ctx, value).to_reg()));
            defining(ctx, &|result| make!(is_wide => leaq_rm | leal_rm(result, sum.clone())))
        }
        // Unlike `shr`, `rorx` needs no copy of its operand. The mask clears the bits that come round.
        Idiom::Field { value, shift, mask } => {
            if !ctx.isa.x64_flags.has_bmi2() {
                return None;
            }
            let (source, rotated) = (read(ctx, value), fresh(ctx));
            let inst = make!(is_wide(ctx, value) => rorxq_rmi | rorxl_rmi(rotated, source, shift));
            ctx.emit(MInst::External { inst });
            defining(ctx, &|write| match (rotated.to_reg(), mask) {
                (read, 0xff | 0xffff) => make!(mask == 0xff => movzbl_rm | movzwl_rm(write, read)),
                (read, ..0x80) => make!(andl_mi_sxb(asm::GprMem::Gpr(PairedGpr { read, write }), mask as i8)),
                (read, _) => make!(andl_mi(asm::GprMem::Gpr(PairedGpr { read, write }), mask)),
            })
        }
        Idiom::Mask(value, bytes) => {
            let source = read(ctx, value);
            defining(ctx, &|result| match bytes {
                4 => make!(movl_rm(result, source)),
                _ => make!(bytes == 1 => movzbl_rm | movzwl_rm(result, source)),
            })
        }
        Idiom::SignedLoad(memory) => {
            let at = address(ctx, memory);
            defining(ctx, &|result| make!(memory.bytes == 1 => movsbl_rm | movswl_rm(result, at.clone())))
        }
        Idiom::StoreConstant(memory, bits) => match (address(ctx, memory), memory.bytes) {
            (at, 1) => (make!(movb_mi(at, bits as u8)), None),
            (at, 2) => (make!(movw_mi(at, bits as u16)), None),
            (at, _) => (make!(movl_mi(at, bits as u32)), None),
        },
        Idiom::Update { load, memory, opcode, operand } => {
            let at = address(ctx, memory);
            let inst = update(ctx, at, memory.bytes == 1, opcode, operand);
            ctx.emit(MInst::External { inst });
            take_load(ctx, load);
            return Some(InstOutput::new());
        }
        Idiom::Count { total, subtracts, comparison } => {
            count(ctx, total, subtracts, comparison).map(|(inst, sum)| (inst, Some(sum)))?
        }
    };
    ctx.emit(MInst::External { inst });
    Some(result.map(|result| ValueRegs::one(result.to_reg().to_reg())).into_iter().collect())
}

pub(super) fn lower_branch(ctx: &mut Lowering<Isa>, branch: Inst, targets: &[MachLabel]) -> Option<()> {
    if let InstructionData::BranchTable { arg, .. } = *ctx.data(branch) {
        return unclamped_table(ctx, arg, targets);
    }
    let &[taken, not_taken] = targets else { return None };
    ctx.branch(branch, |ctx, test| {
        let (inst, cc, load) = match test {
            Test::Memory { load, memory, condition, operand, masks } => {
                let (at, is_wide) = (address(ctx, memory), memory.bytes == 8);
                let inst = match operand {
                    Operand::Register(value) => make!(is_wide => cmpq_mr | cmpl_mr(at, read(ctx, value))),
                    Operand::Immediate(bits) if memory.bytes == 1 => make!(masks => testb_mi | cmpb_mi(at, bits as u8)),
                    Operand::Immediate(bits) if masks && is_wide => make!(testq_mi(at, bits)),
                    Operand::Immediate(bits) if masks => make!(testl_mi(at, bits as u32)),
                    Operand::Immediate(bits) => compare_immediate(is_wide, at.into(), bits),
                };
                (inst, CC::from_intcc(condition), Some(load))
            }
            Test::Overflow { operation, operands: [a, b], load } => {
                let (opcode, sum) = (ctx.data(operation).opcode(), PairedGpr { read: read(ctx, a), write: fresh(ctx) });
                let other: asm::GprMem<Gpr, Gpr> = match load {
                    Some((_, memory)) => address(ctx, memory).into(),
                    None => read(ctx, b).into(),
                };
                ctx.lower_early(operation, sum.write.to_reg().to_reg());
                let inst = match opcode {
                    Opcode::UaddOverflow | Opcode::SaddOverflow => {
                        make!(is_wide(ctx, a) => addq_rm | addl_rm(sum, other))
                    }
                    _ => make!(is_wide(ctx, a) => subq_rm | subl_rm(sum, other)),
                };
                let cc = if matches!(opcode, Opcode::UaddOverflow | Opcode::UsubOverflow) { CC::B } else { CC::O };
                (inst, cc, load.map(|(load, _)| load))
            }
            Test::Both(_) | Test::Either(_) => return None,
        };
        ctx.emit(MInst::External { inst });
        ctx.emit(MInst::JmpCond { cc, taken, not_taken });
        if let Some(load) = load {
            take_load(ctx, load);
        }
        Some(())
    })
}

fn unclamped_table(ctx: &mut Lowering<Isa>, index: Value, targets: &[MachLabel]) -> Option<()> {
    let entries = ctx.unclamped_table(index, targets)?;
    let (extended, [tmp1, tmp2]) = (fresh(ctx), [(); 2].map(|()| ctx.fresh(types::I64)));
    let inst = make!(movl_rm(extended, read(ctx, index)));
    ctx.emit(MInst::External { inst });
    let idx = extended.to_reg().to_reg();
    ctx.emit(MInst::JmpTableSeq { idx, tmp1, tmp2, default_target: targets[0], targets: Box::new(entries) });
    Some(())
}
