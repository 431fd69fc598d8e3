//! x64's peepholes after allocation: flags that are set already are reused, stores forwarded and encodings shortened.
//!
//! ```text
//! cmp esi, edx; ja trap; mov eax, 0; cmp esi, edx; cmova ...      cmp esi, edx; ja trap; mov eax, 0; cmova ...
//! lea ecx, [rcx - 1]; test ecx, ecx; jne loop                     add ecx, -1; jne loop
//! ```
//!
//! Safe because: an instruction that is not listed here is taken to read and write the flags and every register.

use cranelift_codegen::isa::x64::args::{CC, Gpr, WritableGpr, WritableXmm, Xmm};
use cranelift_codegen::isa::x64::external::{AsmInst, CraneliftRegisters, PairedGpr, PairedXmm};

use super::asm::Inst::*;
use super::operands::is_one_of;
use super::scalars::make;
use super::{MInst, asm};
use crate::codegen::target::{MachineInst, Placed};

#[derive(Clone, Copy, PartialEq)]
enum Flags {
    Ignores,
    Reads,
    /// It reads none, and no later instruction reads those from before it.
    Writes,
    Unknown,
}

fn flags(inst: &MInst) -> Flags {
    let inst = match inst {
        MInst::External { inst } => inst,
        MInst::Args { .. } => return Flags::Ignores,
        MInst::TrapIf { .. } | MInst::JmpCond { .. } => return Flags::Reads,
        MInst::CallKnown { .. } | MInst::CallUnknown { .. } | MInst::JmpKnown { .. } => return Flags::Writes,
        _ => return Flags::Unknown,
    };
    if is_one_of!(inst: movq_mr movq_rm movl_mr movl_rm movw_mr movb_mr movl_oi movabsq_oi movq_mi_sxl movl_mi movw_mi movb_mi
        movzbl_rm movzwl_rm movsbl_rm movswl_rm movsbq_rm movswq_rm movslq_rm leal_rm leaq_rm popq_o)
    {
        Flags::Ignores
    } else if is_one_of!(inst: cmoval_rm cmovael_rm cmovbl_rm cmovbel_rm cmovel_rm cmovgl_rm cmovgel_rm cmovll_rm cmovlel_rm cmovnel_rm
        cmovaq_rm cmovaeq_rm cmovbq_rm cmovbeq_rm cmoveq_rm cmovgq_rm cmovgeq_rm cmovlq_rm cmovleq_rm cmovneq_rm
        seta_m setae_m setb_m setbe_m sete_m setg_m setge_m setl_m setle_m setne_m)
    {
        Flags::Reads
    } else if result_in_flags(inst).is_some()
        || is_one_of!(inst: cmpl_rm cmpq_rm cmpl_mr cmpq_mr cmpl_mi cmpq_mi cmpl_mi_sxb cmpq_mi_sxb cmpb_mi testl_mr testq_mr testb_mr
            testl_mi testq_mi testb_mi retq_zo retq_i)
    {
        Flags::Writes
    } else {
        Flags::Unknown
    }
}

/// What the flags are known to hold.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    /// A comparison, or a test of common bits, of this many bytes.
    Compared { is_test: bool, bytes: u8, left: Gpr, right: Result<Gpr, i32> },
    /// The zero flag says whether this many bytes of the register are zero.
    Result(Gpr, u8),
}

fn register<R: asm::AsReg + Copy>(operand: &asm::GprMem<R, Gpr>) -> Option<R> {
    if let asm::GprMem::Gpr(register) = operand { Some(*register) } else { None }
}

fn comparison(inst: &AsmInst) -> Option<Known> {
    let (is_test, bytes, left, right) = match inst {
        cmpl_rm(inst) => (false, 4, *inst.r32.as_ref(), Ok(register(&inst.rm32)?)),
        cmpq_rm(inst) => (false, 8, *inst.r64.as_ref(), Ok(register(&inst.rm64)?)),
        cmpl_mi(inst) => (false, 4, register(&inst.rm32)?, Err(inst.imm32.value() as i32)),
        cmpq_mi(inst) => (false, 8, register(&inst.rm64)?, Err(inst.imm32.value())),
        cmpl_mi_sxb(inst) => (false, 4, register(&inst.rm32)?, Err(inst.imm8.value().into())),
        cmpq_mi_sxb(inst) => (false, 8, register(&inst.rm64)?, Err(inst.imm8.value().into())),
        testl_mr(inst) => (true, 4, register(&inst.rm32)?, Ok(*inst.r32.as_ref())),
        testq_mr(inst) => (true, 8, register(&inst.rm64)?, Ok(*inst.r64.as_ref())),
        testl_mi(inst) => (true, 4, register(&inst.rm32)?, Err(inst.imm32.value() as i32)),
        _ => return None,
    };
    Some(Known::Compared { is_test, bytes, left, right })
}

fn result_in_flags(inst: &AsmInst) -> Option<Known> {
    macro_rules! forms {
        ($bytes:literal $first:ident: $($by_register:ident)*; $second:ident: $($by_immediate:ident)*) => {
            match inst {
                $($by_register(inst) => Some(Known::Result(inst.$first.as_ref().write.to_reg(), $bytes)),)*
                $($by_immediate(inst) => register(&inst.$second).map(|both| Known::Result(both.write.to_reg(), $bytes)),)*
                _ => None,
            }
        };
    }
    forms!(4 r32: addl_rm subl_rm andl_rm orl_rm xorl_rm; rm32: addl_mi addl_mi_sxb subl_mi subl_mi_sxb andl_mi andl_mi_sxb)
        .or_else(|| forms!(8 r64: addq_rm subq_rm andq_rm orq_rm xorq_rm; rm64: addq_mi_sxl addq_mi_sxb subq_mi_sxl subq_mi_sxb andq_mi_sxl andq_mi_sxb))
}

/// The addition that a `lea` into one of its own operands is emitted as, whatever we do, with its shortest immediate.
fn as_addition(write: WritableGpr, address: &asm::Amode<Gpr>, is_wide: bool) -> Option<AsmInst> {
    let both = PairedGpr { read: write.to_reg(), write };
    match *address {
        asm::Amode::ImmReg { base, simm32, .. } if base == both.read && simm32.offset.is_none() => {
            let (bits, both) = (simm32.simm32.value(), asm::GprMem::Gpr(both));
            Some(match i8::try_from(bits) {
                Ok(byte) => make!(is_wide => addq_mi_sxb | addl_mi_sxb(both, byte)),
                Err(_) if is_wide => make!(addq_mi_sxl(both, bits)),
                Err(_) => make!(addl_mi(both, bits as u32)),
            })
        }
        asm::Amode::ImmRegRegShift { base, index, scale: asm::Scale::One, simm32, .. } if simm32.value() == 0 => {
            let (_, other) =
                [(base, *index.as_ref()), (*index.as_ref(), base)].into_iter().find(|pair| pair.0 == both.read)?;
            Some(make!(is_wide => addq_rm | addl_rm(both, other)))
        }
        _ => None,
    }
}

fn shorter(inst: &AsmInst) -> Option<AsmInst> {
    match inst {
        leal_rm(inst) => as_addition(*inst.r32.as_ref(), &inst.m32, false),
        leaq_rm(inst) => as_addition(*inst.r64.as_ref(), &inst.m64, true),
        movzbq_rm(inst) => Some(make!(movzbl_rm(*inst.r64.as_ref(), inst.rm8))),
        movzwq_rm(inst) => Some(make!(movzwl_rm(*inst.r64.as_ref(), inst.rm16))),
        _ => None,
    }
}

/// A copy in place of a load of what `store` has just written, as a handler and its copy of the dispatch do to the program
/// counter. The load could not have trapped where the store did not.
fn forwarded(store: &MInst, load: &MInst) -> Option<AsmInst> {
    let (MInst::External { inst: store }, MInst::External { inst: load }) = (store, load) else { return None };
    let (places, copy) = match (store, load) {
        (movl_mr(store), movl_rm(load)) => {
            ((store.rm32, load.rm32), make!(movl_rm(*load.r32.as_ref(), *store.r32.as_ref())))
        }
        (movq_mr(store), movq_rm(load)) => {
            ((store.rm64, load.rm64), make!(movq_rm(*load.r64.as_ref(), *store.r64.as_ref())))
        }
        _ => return None,
    };
    matches!(places, (asm::GprMem::Mem(written), asm::GprMem::Mem(read)) if written == read).then_some(copy)
}

pub(super) fn run(code: &mut [Placed<MInst>]) {
    forward_stores(code);
    reuse_flags(code);
    zero_with_xor(code);
}

fn forward_stores(code: &mut [Placed<MInst>]) {
    for index in 1..code.len() {
        if let Some(inst) = forwarded(&code[index - 1].inst, &code[index].inst) {
            code[index].inst = MInst::External { inst };
        }
    }
}

/// Also shortens encodings, since that turns a `lea` into an `add`, which sets the flags.
fn reuse_flags(code: &mut [Placed<MInst>]) {
    let mut known = None;
    for index in 0..code.len() {
        let tests_for_zero = code.get(index + 1).is_some_and(|next| {
            matches!(next.inst, MInst::JmpCond { cc: CC::Z | CC::NZ, .. } | MInst::TrapIf { cc: CC::Z | CC::NZ, .. })
        });
        let placed = &mut code[index].inst;
        if let MInst::External { inst } = placed {
            if let Some(short) = shorter(inst) {
                *inst = short;
            }
            if let Some(compared @ Known::Compared { is_test, bytes, left, right }) = comparison(inst) {
                let is_of_result =
                    is_test && right == Ok(left) && tests_for_zero && known == Some(Known::Result(left, bytes));
                if is_of_result || known == Some(compared) {
                    *placed = MInst::nothing();
                } else {
                    known = Some(compared);
                }
                continue;
            }
        }
        let result = if let MInst::External { inst } = placed { result_in_flags(inst) } else { None };
        if result.is_some() || known.is_none() || matches!(flags(placed), Flags::Writes | Flags::Unknown) {
            known = result;
        } else if let MInst::External { inst } = placed {
            let mut survivor = Survivor(known);
            inst.visit(&mut survivor);
            known = survivor.0;
        }
    }
}

fn zero_with_xor(code: &mut [Placed<MInst>]) {
    let is_zero = |placed: &Placed<MInst>| matches!(&placed.inst, MInst::External { inst: movl_oi(constant) } if constant.imm32.value() == 0);
    let Some(first) = code.iter().position(is_zero) else { return };
    let mut are_flags_live = false;
    for placed in code[first..].iter_mut().rev() {
        if let MInst::External { inst } = &mut placed.inst
            && let movl_oi(constant) = inst
            && constant.imm32.value() == 0
            && !are_flags_live
        {
            let register = *constant.r32.as_ref();
            *inst = make!(xorl_rm(PairedGpr::from(register), register.to_reg()));
        }
        are_flags_live = match flags(&placed.inst) {
            Flags::Ignores => are_flags_live,
            Flags::Writes => false,
            Flags::Reads | Flags::Unknown => true,
        };
    }
}

/// Forgets what is known once one of its registers is written.
struct Survivor(Option<Known>);

impl Survivor {
    fn write(&mut self, written: WritableGpr) {
        self.0.take_if(|known| match *known {
            Known::Compared { left, right, .. } => left == written.to_reg() || right == Ok(written.to_reg()),
            Known::Result(register, _) => register == written.to_reg(),
        });
    }
}

impl asm::RegisterVisitor<CraneliftRegisters> for Survivor {
    fn read_write_gpr(&mut self, both: &mut PairedGpr) {
        self.write(both.write);
    }

    fn write_gpr(&mut self, written: &mut WritableGpr) {
        self.write(*written);
    }

    fn fixed_read_write_gpr(&mut self, both: &mut PairedGpr, _: u8) {
        self.write(both.write);
    }

    fn fixed_write_gpr(&mut self, written: &mut WritableGpr, _: u8) {
        self.write(*written);
    }

    fn read_gpr(&mut self, _: &mut Gpr) {}
    fn fixed_read_gpr(&mut self, _: &mut Gpr, _: u8) {}
    fn read_xmm(&mut self, _: &mut Xmm) {}
    fn read_write_xmm(&mut self, _: &mut PairedXmm) {}
    fn write_xmm(&mut self, _: &mut WritableXmm) {}
    fn fixed_read_xmm(&mut self, _: &mut Xmm, _: u8) {}
    fn fixed_read_write_xmm(&mut self, _: &mut PairedXmm, _: u8) {}
    fn fixed_write_xmm(&mut self, _: &mut WritableXmm, _: u8) {}
}
