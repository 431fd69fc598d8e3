//! Lowers and encodes the operations under an AVX-512 mask.
//!
//! Cranelift's allocator and its assembler know no mask registers. So each mask lives in `k1`, from a comparison to the
//! instruction after it, and only moves can come between them. An AVX instruction with the same operands stands for
//! each of the two until it is emitted.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::isa::x64::args::{Gpr, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, PairedXmm};

use super::scalars::make;
use super::select::emit_vector;
use super::{Isa, MInst, asm};
use crate::codegen::lowering::Lowering;
use crate::codegen::target::{Encoding, MaskOperation, Masked};
use crate::wide_loops::Role;
use crate::x64::UnderMask;

pub(super) fn lower(
    ctx: &mut Lowering<Isa>,
    role: Role,
    (code, compared): (IntCC, [Value; 2]),
    operation: UnderMask,
) -> Xmm {
    let (has_quadwords, is_wide) = (ctx.value_ty(compared[0]).lane_bits() == 64, role == Role::Wide);
    let (first, second) = match operation {
        UnderMask::Add([sum, term]) => (sum, term),
        UnderMask::Blend(chosen, other) => (other.unwrap_or(chosen), chosen),
    };
    let [a, b, first, second] = [compared[0], compared[1], first, second].map(|value| Xmm::unwrap_new(ctx.read(value)));
    ctx.emit(MInst::External { inst: make!(vptest_rm(a, b)) });
    let (result, operation) = match operation {
        UnderMask::Add(_) => {
            let sum = emit_vector(ctx, |write| make!(vfmadd231ps_a(PairedXmm { read: first, write }, second, second)));
            (sum, MaskOperation::Add)
        }
        UnderMask::Blend(_, other) => {
            let blend = emit_vector(ctx, |blend| make!(vpavgb_b(blend, first, second)));
            (blend, MaskOperation::Blend { zeroes: other.is_none() })
        }
    };
    let last = ctx.ir_insts.len() - 1;
    for (index, operation) in [(last - 1, MaskOperation::Compare(code)), (last, operation)] {
        ctx.set_encoding(index, Encoding::Masked(Masked { operation, has_quadwords, is_wide }));
    }
    result
}

/// The bytes and the text of what `inst` stands for.
pub(super) fn encode(inst: &MInst, masked: Masked) -> (Vec<u8>, String) {
    use asm::{AsReg, Inst::*};
    let register = |operand: asm::XmmMem<Xmm, Gpr>| match operand {
        asm::XmmMem::Xmm(register) => register.enc(),
        asm::XmmMem::Mem(_) => unreachable!("no spill slot is folded into these"),
    };
    let MInst::External { inst } = inst else { unreachable!("`lower` made it") };
    let registers = match inst {
        vptest_rm(compare) => [MASK, compare.xmm1.enc(), register(compare.xmm_m128)],
        vfmadd231ps_a(add) => [add.xmm1.enc(), add.xmm1.enc(), add.xmm2.enc()],
        vpavgb_b(blend) => [blend.xmm1.enc(), blend.xmm2.enc(), register(blend.xmm_m128)],
        other => unreachable!("{other} stands for nothing"),
    };
    evex(masked, registers)
}

/// The number of the mask register.
const MASK: u8 = 1;

/// The registers are the destination and the two sources. None is above 15.
fn evex(Masked { operation, has_quadwords, is_wide }: Masked, [to, first, second]: [u8; 3]) -> (Vec<u8>, String) {
    let (map, opcode, name) = match operation {
        MaskOperation::Compare(code) if code == code.unsigned() => (3, 0x1e, "vpcmpu"),
        MaskOperation::Compare(_) => (3, 0x1f, "vpcmp"),
        MaskOperation::Add => (1, if has_quadwords { 0xd4 } else { 0xfe }, "vpadd"),
        MaskOperation::Blend { .. } => (2, 0x64, "vpblendm"),
    };
    let zeroes = operation == MaskOperation::Blend { zeroes: true };
    let mask = if matches!(operation, MaskOperation::Compare(_)) { 0 } else { MASK };
    // The bits that extend a register's number are inverted.
    let mut bytes = vec![
        0x62,
        (!to & 8) << 4 | 0x40 | (!second & 8) << 2 | 0x10 | map,
        u8::from(has_quadwords) << 7 | (!first & 15) << 3 | 0x05,
        u8::from(zeroes) << 7 | u8::from(is_wide) << 5 | 0x08 | mask,
        opcode,
        0xc0 | (to & 7) << 3 | second & 7,
    ];
    let (lanes, size) = (if has_quadwords { 'q' } else { 'd' }, if is_wide { 'y' } else { 'x' });
    let sources = format!("%{size}mm{second}, %{size}mm{first}");
    let MaskOperation::Compare(code) = operation else {
        return (
            bytes,
            format!("{name}{lanes} {sources}, %{size}mm{to}{{%k{MASK}}}{}", if zeroes { "{z}" } else { "" }),
        );
    };
    let predicate = match code.unsigned() {
        IntCC::Equal => 0,
        IntCC::UnsignedLessThan => 1,
        IntCC::UnsignedLessThanOrEqual => 2,
        IntCC::NotEqual => 4,
        IntCC::UnsignedGreaterThanOrEqual => 5,
        _ => 6,
    };
    bytes.push(predicate);
    (bytes, format!("{name}{lanes} ${predicate}, {sources}, %k{MASK}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are `llvm-mc`'s for the text.
    #[test]
    fn encodings() {
        let check = |operation, [has_quadwords, is_wide]: [bool; 2], registers, text: &str, bytes: &[u8]| {
            assert_eq!(evex(Masked { operation, has_quadwords, is_wide }, registers), (bytes.into(), text.into()));
        };
        check(
            MaskOperation::Compare(IntCC::UnsignedLessThan),
            [false, true],
            [MASK, 9, 2],
            "vpcmpud $1, %ymm2, %ymm9, %k1",
            &[0x62, 0xf3, 0x35, 0x28, 0x1e, 0xca, 0x01],
        );
        check(
            MaskOperation::Compare(IntCC::SignedGreaterThanOrEqual),
            [true, false],
            [MASK, 3, 12],
            "vpcmpq $5, %xmm12, %xmm3, %k1",
            &[0x62, 0xd3, 0xe5, 0x08, 0x1f, 0xcc, 0x05],
        );
        check(
            MaskOperation::Add,
            [true, true],
            [10, 10, 1],
            "vpaddq %ymm1, %ymm10, %ymm10{%k1}",
            &[0x62, 0x71, 0xad, 0x29, 0xd4, 0xd1],
        );
        check(
            MaskOperation::Blend { zeroes: true },
            [false, false],
            [0, 15, 15],
            "vpblendmd %xmm15, %xmm15, %xmm0{%k1}{z}",
            &[0x62, 0xd2, 0x05, 0x89, 0x64, 0xc7],
        );
    }
}
