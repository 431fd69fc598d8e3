//! aarch64. An instruction that is not listed here is unknown.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand as Field, SIMDSizeCode, ShiftStyle, SizeCode};

use super::{
    Callee, Comparison, Condition, Convention, FIRST_SAVED_VECTOR, Flow, Lifter, Op, Operand, Operator, Ops, Register,
    mask,
};
use crate::report::{Checked, Problem, broken, require, undecided};

const LINK: Register = 30;
const SP: Register = 31;
const ZERO: Operand = Operand::Immediate(0);

pub(super) static CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: 29,
    record_code: &[0xfd, 0x7b, 0xbf, 0xa9, 0xfd, 0x03, 0x00, 0x91],
    link: Some(LINK),
    arguments: &[2, 3, 4, 5, 6, 7],
    results: &[2, 3, 4, 5, 6, 7],
    result_area: Some(8),
    // x0 to x15, and x19 to x28.
    allocatable: 0xffff | 0x3ff << 19,
    // x19 to x29, and v8 to v15.
    preserved: 0x7ff << 19 | 0xff << FIRST_SAVED_VECTOR,
    private_context: 15,
    private_base: 14,
    private_arguments: &[8, 10, 11, 12, 13, 9],
};

/// `sub x16, x16, #step` comes before these: `str wzr, [sp, x16]`, `cmn x16, x17`, and `b.gt` back to it.
const PROBE_LOOP: [u32; 3] = [0xb830_6bff, 0xab11_021f, 0x54ff_ffac];

fn unknown() -> Problem {
    undecided("the checker does not know this instruction")
}

pub(super) struct Aarch64<'a> {
    pub text: &'a [u8],
    pub features: &'a [String],
}

/// One instruction on its way to operations.
struct Lifting<'a> {
    fields: [Field; 4],
    address: i64,
    features: &'a [String],
    ops: &'a mut Ops,
}

impl Aarch64<'_> {
    fn word(&self, address: u32) -> Option<u32> {
        let bytes = self.text.get(address as usize..)?.first_chunk()?;
        address.is_multiple_of(4).then(|| u32::from_le_bytes(*bytes))
    }

    fn decode(&self, address: u32) -> Option<Instruction> {
        InstDecoder::default().decode(&mut U8Reader::new(&self.word(address)?.to_le_bytes())).ok()
    }

    fn lift_probe_loop(&self, address: u32, first: &Instruction, ops: &mut Ops) -> Option<u32> {
        let (Opcode::SUB, [Field::RegisterOrSP(SizeCode::X, 16), Field::RegisterOrSP(SizeCode::X, 16), step, _]) =
            (first.opcode, first.operands)
        else {
            return None;
        };
        if [4, 8, 12].map(|after| self.word(address + after)) != PROBE_LOOP.map(Some) {
            return None;
        }
        // It goes down from x16 to minus x17.
        let step = u32::try_from(immediate(step)?).ok()?;
        let start = ops.binary(Operator::Subtract, 64, ZERO, 16);
        ops.push(Op::Probe { bytes: start, step, must_meet_exactly: false });
        ops.push(Op::Probe { bytes: 17, step, must_meet_exactly: false });
        ops.push(Op::Unknown { to: 16, bits: 64 });
        ops.spoil_flags();
        Some(16)
    }
}

impl Lifter for Aarch64<'_> {
    fn lift(&mut self, address: u32, ops: &mut Ops) -> Checked<(u32, Flow)> {
        let instruction = self.decode(address).ok_or(undecided("the bytes are no instruction"))?;
        if let Some(length) = self.lift_probe_loop(address, &instruction, ops) {
            return Ok((length, Flow::Next));
        }
        let mut lifting =
            Lifting { fields: instruction.operands, address: address.into(), features: self.features, ops };
        // The encoding's top level keeps the kinds apart, where one opcode may be of several.
        let (word, opcode) = (self.word(address).unwrap_or_default(), instruction.opcode);
        match word >> 25 & 0b1111 {
            0b0000 if opcode == Opcode::UDF => return Ok((4, Flow::Trap)),
            0b1010 | 0b1011 => return Ok((4, lifting.control(opcode, word)?)),
            0b1000 | 0b1001 | 0b0101 | 0b1101 => lifting.integer(opcode)?,
            0b0111 | 0b1111 => lifting.vector(opcode)?,
            0b0100 | 0b0110 | 0b1100 | 0b1110 => lifting.access(opcode)?,
            _ => return Err(unknown()),
        }
        Ok((4, Flow::Next))
    }

    fn disassemble(&mut self, address: u32) -> String {
        self.decode(address).map_or("(bad)".into(), |instruction| instruction.to_string())
    }
}

fn immediate(field: Field) -> Option<u64> {
    match field {
        Field::Immediate(value) => Some(value.into()),
        Field::Imm64(value) => Some(value),
        Field::Imm16(value) => Some(value.into()),
        Field::ImmShift(value, shift) => Some(u64::from(value) << shift),
        _ => None,
    }
}

fn width(size: SizeCode) -> u8 {
    if size == SizeCode::W { 32 } else { 64 }
}

fn vector_bytes(size: SIMDSizeCode) -> u8 {
    match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    }
}

fn general(number: u16) -> Operand {
    if number == 31 { ZERO } else { (number as Register).into() }
}

fn saved_vector(number: u16) -> Option<Register> {
    (8..16).contains(&number).then(|| FIRST_SAVED_VECTOR + number as Register - 8)
}

/// The codes come in pairs of a condition and its opposite. The last pair means "always".
fn condition(code: u8) -> Checked<(Condition, bool)> {
    use Condition::*;
    const PAIRS: [(Condition, bool); 7] = [
        (Equal, true),
        (Below, false),
        (Negative, true),
        (Overflow, true),
        (BelowOrEqual, false),
        (Less, false),
        (LessOrEqual, false),
    ];
    let (condition, holds) = PAIRS.get(usize::from(code / 2)).ok_or_else(unknown)?;
    Ok((*condition, *holds == code.is_multiple_of(2)))
}

impl Lifting<'_> {
    fn needs(&self, feature: &str) -> Checked {
        let is_promised = self.features.iter().any(|own| own == feature);
        require(is_promised, "the instruction needs a CPU feature that the artifact does not ask for")
    }

    /// The width of the first field, if that is a general register.
    fn bits(&self) -> Checked<u8> {
        match self.fields[0] {
            Field::Register(size, _) | Field::RegisterOrSP(size, _) => Ok(width(size)),
            _ => Err(unknown()),
        }
    }

    fn number(&self, index: usize) -> Checked<u64> {
        immediate(self.fields[index]).ok_or_else(unknown)
    }

    fn target(&self, index: usize) -> Checked<i64> {
        if let Field::PCOffset(offset) = self.fields[index] { Ok(self.address + offset) } else { Err(unknown()) }
    }

    fn shifted(&mut self, from: Operand, style: ShiftStyle, amount: u8, bits: u8) -> Operand {
        use ShiftStyle::*;
        let by = Operand::Immediate(amount.into());
        let extension = match style {
            LSR => return self.ops.binary(Operator::ShiftRight, bits, from, by).into(),
            ASR | ROR => return self.ops.value(|to| Op::Unknown { to, bits }).into(),
            LSL | UXTX | SXTX => None,
            UXTB | SXTB => Some(8),
            UXTH | SXTH => Some(16),
            UXTW | SXTW => Some(32),
        };
        let is_signed = matches!(style, SXTB | SXTH | SXTW);
        let from = extension.map_or(from, |bits| self.ops.value(|to| Op::Extend { to, from, bits, is_signed }).into());
        if amount == 0 { from } else { self.ops.binary(Operator::ShiftLeft, bits, from, by).into() }
    }

    fn read(&mut self, index: usize) -> Checked<Operand> {
        Ok(match self.fields[index] {
            Field::Register(_, number) => general(number),
            Field::RegisterOrSP(_, number) => (number as Register).into(),
            // The decoder shows `uxtw` as a shift of the narrow register.
            Field::RegShift(ShiftStyle::LSL, amount, SizeCode::W, number) if self.bits()? == 64 => {
                self.shifted(general(number), ShiftStyle::UXTW, amount, 64)
            }
            Field::RegShift(style, amount, _, number) => self.shifted(general(number), style, amount, self.bits()?),
            _ => self.ops.constant(self.number(index)?),
        })
    }

    /// The register that a field names, if it is one that is followed.
    fn destination(&self, index: usize) -> Checked<Option<Register>> {
        Ok(match self.fields[index] {
            Field::Register(_, 31) => None,
            Field::Register(_, number) | Field::RegisterOrSP(_, number) => Some(number as Register),
            Field::SIMDRegister(_, number)
            | Field::SIMDRegisterElements(_, number, _)
            | Field::SIMDRegisterElementsLane(_, number, ..)
            | Field::SIMDRegisterGroup(_, number, _, 1)
            | Field::SIMDRegisterGroupLane(number, _, 1, _) => saved_vector(number),
            _ => return Err(unknown()),
        })
    }

    /// Writes the first field.
    fn set(&mut self, op: impl FnOnce(Register) -> Op) -> Checked {
        if let Some(to) = self.destination(0)? {
            self.ops.push(op(to));
        }
        Ok(())
    }

    fn set_low_bits(&mut self, from: Operand) -> Checked {
        let bits = self.bits()?;
        self.set(|to| if bits == 64 { Op::Copy { to, from } } else { Op::Extend { to, from, bits, is_signed: false } })
    }

    fn spoil(&mut self, index: usize) -> Checked {
        let bits = if matches!(self.fields[index], Field::Register(SizeCode::W, _)) { 32 } else { 64 };
        if let Some(to) = self.destination(index)? {
            self.ops.push(Op::Unknown { to, bits });
        }
        Ok(())
    }

    fn condition(&mut self, index: usize) -> Checked<Register> {
        let Field::ConditionCode(code) = self.fields[index] else { return Err(unknown()) };
        Ok(self.ops.condition(condition(code)?))
    }

    fn control(&mut self, opcode: Opcode, word: u32) -> Checked<Flow> {
        use Opcode::*;
        let is_hint = word & 0xffff_f01f == 0xd503_201f;
        let register = |this: &mut Self| match this.read(0)? {
            Operand::Register(register) => Ok(register),
            Operand::Immediate(_) => Err(broken("the jump is to address zero")),
        };
        Ok(match opcode {
            B => Flow::Jump(self.target(0)?),
            Bcc(code) => Flow::Branch(self.ops.condition(condition(code)?), self.target(0)?),
            // These leave the flags alone.
            CBZ | CBNZ | TBZ | TBNZ => {
                let (value, is_of_bit) = (self.read(0)?, matches!(opcode, TBZ | TBNZ));
                let tested = if is_of_bit { 1 << (self.number(1)? % 64) } else { mask(self.bits()?) };
                // As the `and` with the same mask has it, if there is one.
                let (bits, tested) = (if is_of_bit && tested <= mask(32) { 32 } else { 64 }, self.ops.constant(tested));
                let flags = self.ops.value(|to| Op::Copy { to, from: super::FLAGS.into() });
                self.ops.push(Op::Compare { comparison: Comparison::And, bits, left: value, right: tested });
                let condition = self.ops.condition((Condition::Equal, matches!(opcode, CBZ | TBZ)));
                self.ops.push(Op::Copy { to: super::FLAGS, from: flags.into() });
                Flow::Branch(condition, self.target(1 + usize::from(is_of_bit))?)
            }
            BR => Flow::JumpTo(register(self)?),
            RET => Flow::Return(register(self)?),
            RETAA | RETAB => self.needs("has_pauth").map(|()| Flow::Return(LINK))?,
            BL | BLR => {
                let callee =
                    if opcode == BL { Callee::Direct(self.target(0)?) } else { Callee::Indirect(register(self)?) };
                self.ops.push(Op::Call { callee, return_address: self.address as u32 + 4 });
                Flow::Next
            }
            // `nop`, `csdb`, those that sign and authenticate the return address, and `bti`.
            _ if is_hint && matches!(word >> 5 & 0x7f, 0 | 20 | 24..=32 | 34 | 36 | 38) => Flow::Next,
            DMB(_) => Flow::Next,
            BRK => Flow::Trap,
            SVC | HVC | SMC | HLT | MSR | MRS | SYS(_) | SYSL(_) | ERET => {
                return Err(broken("the instruction is for the operating system"));
            }
            _ => return Err(unknown()),
        })
    }

    fn integer(&mut self, opcode: Opcode) -> Checked {
        use Opcode::*;
        let bits = self.bits()?;
        let (operator, comparison) = match opcode {
            ORR if matches!(self.fields[1], Field::Register(_, 31)) => {
                let from = self.read(2)?;
                return self.set_low_bits(from);
            }
            ADD => (Operator::Add, None),
            SUB => (Operator::Subtract, None),
            AND => (Operator::And, None),
            ORR => (Operator::Or, None),
            EOR => (Operator::Xor, None),
            LSLV => (Operator::ShiftLeft, None),
            LSRV => (Operator::ShiftRight, None),
            ADDS => (Operator::Add, Some(Comparison::Add { below_is_carry: false })),
            SUBS => (Operator::Subtract, Some(Comparison::Subtract)),
            ANDS => (Operator::And, Some(Comparison::And)),
            _ => return self.other_integer(opcode, bits),
        };
        let (left, right) = (self.read(1)?, self.read(2)?);
        if let Some(comparison) = comparison {
            self.ops.push(Op::Compare { comparison, bits, left, right });
        }
        self.set(|to| Op::binary(to, operator, bits, left, right))
    }

    fn other_integer(&mut self, opcode: Opcode, bits: u8) -> Checked {
        use Opcode::*;
        match opcode {
            MOVZ | MOVN => {
                let value = if opcode == MOVZ { self.number(1)? } else { !self.number(1)? } & mask(bits);
                self.set(|to| Op::Constant { to, value })
            }
            MOVK => {
                let Field::ImmShift(_, shift) = self.fields[1] else { return Err(unknown()) };
                let (old, others, new) = (self.read(0)?, self.ops.constant(!(0xffff << shift)), self.read(1)?);
                let kept = self.ops.binary(Operator::And, bits, old, others);
                self.set(|to| Op::binary(to, Operator::Or, bits, kept, new))
            }
            ADR | ADRP => {
                // The runtime maps the text section at the start of a page.
                let address = self.target(1)? & if opcode == ADRP { !0xfff } else { !0 };
                self.set(|to| Op::CodeAddress { to, address })
            }
            UBFM | SBFM => self.bit_field(opcode == SBFM, bits),
            MADD | MSUB | UMADDL => {
                let style = if opcode == UMADDL { ShiftStyle::UXTW } else { ShiftStyle::LSL };
                let (left, right, addend) = (self.read(1)?, self.read(2)?, self.read(3)?);
                let (left, right) = (self.shifted(left, style, 0, bits), self.shifted(right, style, 0, bits));
                let product = self.ops.binary(Operator::Multiply, bits, left, right);
                self.set(|to| {
                    Op::binary(
                        to,
                        if opcode == MSUB { Operator::Subtract } else { Operator::Add },
                        bits,
                        addend,
                        product,
                    )
                })
            }
            UMULH => {
                let (left, right) = (self.read(1)?, self.read(2)?);
                self.set(|to| Op::binary(to, Operator::MultiplyHigh, bits, left, right))
            }
            CSEL | CSINC => {
                let (then, mut otherwise, condition) = (self.read(1)?, self.read(2)?, self.condition(3)?);
                if opcode == CSINC {
                    otherwise = self.ops.binary(Operator::Add, bits, otherwise, Operand::Immediate(1)).into();
                }
                let chosen = self.ops.value(|to| Op::Select { to, condition, then, otherwise });
                self.set_low_bits(chosen.into())
            }
            CCMP | CCMN => {
                let comparison =
                    if opcode == CCMP { Comparison::Subtract } else { Comparison::Add { below_is_carry: false } };
                let (left, right, condition) = (self.read(0)?, self.read(1)?, self.condition(3)?);
                self.ops.push(Op::Compare { comparison, bits, left, right });
                self.ops.push(Op::KeepFlagsIf { condition, nzcv: self.number(2)? as u8 });
                Ok(())
            }
            ADCS | SBCS | BICS => {
                self.ops.spoil_flags();
                self.spoil(0)
            }
            ADC | SBC | BIC | ORN | EON | BFM | EXTR | CSINV | CSNEG | RBIT | REV | REV16 | REV32 | CLZ | CLS
            | SMADDL | SMSUBL | UMSUBL | SMULH | UDIV | SDIV | ASRV | RORV => self.spoil(0),
            _ => Err(unknown()),
        }
    }

    /// Takes the bits up to `top`, and rotates them right.
    fn bit_field(&mut self, is_signed: bool, bits: u8) -> Checked {
        let (from, rotation, top) = (self.read(1)?, self.number(2)? as u8, self.number(3)? as u8);
        if rotation >= bits || top >= bits || (is_signed && rotation != 0) {
            return self.spoil(0);
        }
        let is_left_shift = top < rotation;
        let loses_the_rest = top + 1 == if is_left_shift { rotation } else { bits };
        let field = if loses_the_rest {
            from
        } else {
            self.ops.value(|to| Op::Extend { to, from, bits: top + 1, is_signed }).into()
        };
        let (operator, amount) =
            if is_left_shift { (Operator::ShiftLeft, bits - rotation) } else { (Operator::ShiftRight, rotation) };
        if amount == 0 {
            return self.set_low_bits(field);
        }
        self.set(|to| Op::binary(to, operator, bits, field, Operand::Immediate(amount.into())))
    }

    fn vector(&mut self, opcode: Opcode) -> Checked {
        use Opcode::*;
        match opcode {
            FMOV | FABS | FNEG | FSQRT | FADD | FSUB | FMUL | FDIV | FMIN | FMAX | FMADD | FMSUB | FNMADD | FNMSUB
            | FMLA | FMLS | FADDP | FCSEL | FCMP | FCCMP | FCMEQ | FCMGT | FCMGE | FCMLT | FCMLE | FRINTN | FRINTP
            | FRINTM | FRINTZ | SCVTF | UCVTF | FCVTZS | FCVTZU => {
                let is_half = |field: &Field| {
                    matches!(
                        field,
                        Field::SIMDRegister(SIMDSizeCode::H, _) | Field::SIMDRegisterElements(_, _, SIMDSizeCode::H)
                    )
                };
                if self.fields.iter().any(is_half) {
                    self.needs("has_fp16")?;
                }
            }
            SDOT | UDOT => self.needs("has_dotprod")?,
            FCVT | FCVTL | FCVTL2 | FCVTN | FCVTN2 | MOVI | MVNI | DUP | INS | UMOV | SMOV | EXT | TBL | TBX | ZIP1
            | ZIP2 | UZP1 | UZP2 | TRN1 | TRN2 | REV16 | REV32 | REV64 | AND | ORR | EOR | BIC | ORN | NOT | BSL
            | BIT | BIF | CNT | ADD | SUB | MUL | MLA | MLS | NEG | ABS | SQADD | UQADD | SQSUB | UQSUB | URHADD
            | SQRDMULH | SMIN | SMAX | UMIN | UMAX | CMEQ | CMGT | CMGE | CMHI | CMHS | CMLT | CMLE | CMTST | SHL
            | SSHL | USHL | SSHR | USHR | SSRA | USRA | SLI | SRI | SHLL | SHLL2 | SSHLL | SSHLL2 | USHLL | USHLL2
            | XTN | XTN2 | SQXTN | SQXTN2 | UQXTN | UQXTN2 | SQXTUN | SQXTUN2 | SHRN | SHRN2 | ADDP | UMAXP | ADDV
            | UMINV | UMAXV | UADDLV | SADDLV | UADDLP | SADDLP | UADALP | SADALP | UABD | SABD | UABA | SABA
            | UABDL | UABDL2 | SABDL | SABDL2 | UABAL | UABAL2 | SABAL | SABAL2 | UADDL | UADDL2 | SADDL | SADDL2
            | UADDW | UADDW2 | SADDW | SADDW2 | USUBL | USUBL2 | SSUBL | SSUBL2 | USUBW | USUBW2 | SSUBW | SSUBW2
            | UMULL | UMULL2 | SMULL | SMULL2 | UMLAL | UMLAL2 | SMLAL | SMLAL2 | UMLSL | UMLSL2 | SMLSL | SMLSL2 => {}
            _ => return Err(unknown()),
        }
        if matches!(opcode, FCMP | FCCMP) {
            self.ops.spoil_flags();
            return Ok(());
        }
        self.spoil(0)
    }

    /// Gives the address, and what is added to its register afterwards.
    fn memory(&mut self, index: usize) -> Checked<(Register, i32, i32)> {
        let (base, offset, after) = match self.fields[index] {
            Field::RegPreIndex(base, offset, false) => return Ok((base as Register, offset, 0)),
            Field::PCOffset(offset) => {
                return Ok((self.ops.value(|to| Op::CodeAddress { to, address: self.address + offset }), 0, 0));
            }
            Field::RegRegOffset(base, index, _, style, amount) => {
                let index = self.shifted(general(index), style, amount, 64);
                return Ok((self.ops.binary(Operator::Add, 64, base as Register, index), 0, 0));
            }
            Field::RegPostIndex(base, 0) => return Ok((base as Register, 0, 0)),
            Field::RegPreIndex(base, before, true) => (base, before, 0),
            Field::RegPostIndex(base, after) => (base, 0, after),
            _ => return Err(unknown()),
        };
        // What happens if such a base is also transferred is unpredictable.
        if base != 31
            && self.fields[..index].iter().any(|field| matches!(field, Field::Register(_, own) if *own == base))
        {
            return Err(unknown());
        }
        let base = base as Register;
        if offset != 0 {
            self.ops.push(Op::binary(base, Operator::Add, 64, base, Operand::Immediate(offset)));
        }
        Ok((base, 0, after))
    }

    /// The bytes that the register in a field takes.
    fn bytes(&self, index: usize) -> Checked<u8> {
        match self.fields[index] {
            Field::Register(size, _) => Ok(width(size) / 8),
            Field::SIMDRegister(size, _)
            | Field::SIMDRegisterGroup(size, _, _, 1)
            | Field::SIMDRegisterGroupLane(_, size, 1, _) => Ok(vector_bytes(size)),
            _ => Err(unknown()),
        }
    }

    /// Whether a transfer of the field's register carries exactly the value that is followed.
    fn is_whole(&self, index: usize) -> bool {
        matches!(self.fields[index], Field::Register(..) | Field::SIMDRegister(SIMDSizeCode::D, _))
    }

    fn access(&mut self, opcode: Opcode) -> Checked {
        use Opcode::*;
        let bytes = match opcode {
            LDRB | LDURB | LDRSB | LDURSB | LDARB | LDAXRB | STRB | STURB | STLRB | STLXRB | SWPB(_) | CASB(_)
            | LDADDB(_) | LDCLRB(_) | LDEORB(_) | LDSETB(_) => 1,
            LDRH | LDURH | LDRSH | LDURSH | LDARH | LDAXRH | STRH | STURH | STLRH | STLXRH | SWPH(_) | CASH(_)
            | LDADDH(_) | LDCLRH(_) | LDEORH(_) | LDSETH(_) => 2,
            LDRSW | LDURSW | LDPSW => 4,
            STLXR => self.bytes(1)?,
            LD1R => match self.fields[0] {
                Field::SIMDRegisterGroup(_, _, lane, 1) => vector_bytes(lane),
                _ => return Err(unknown()),
            },
            _ => self.bytes(0)?,
        };
        match opcode {
            LDR | LDUR | LDRB | LDURB | LDRH | LDURH | LDAR | LDARB | LDARH | LDAXR | LDAXRB | LDAXRH | LD1 | LD1R => {
                self.load(1, bytes, false)
            }
            LDRSB | LDURSB | LDRSH | LDURSH | LDRSW | LDURSW => self.load(1, bytes, true),
            LDP | LDPSW => self.load(2, bytes, opcode == LDPSW),
            STR | STUR | STRB | STURB | STRH | STURH | STLR | STLRB | STLRH | ST1 => self.store(1, bytes),
            STP => self.store(2, bytes),
            STLXR | STLXRB | STLXRH => self.atomic(0, bytes),
            CAS(_) | CASB(_) | CASH(_) => self.needs("has_lse").and_then(|()| self.atomic(0, bytes)),
            SWP(_) | SWPB(_) | SWPH(_) | LDADD(_) | LDADDB(_) | LDADDH(_) | LDCLR(_) | LDCLRB(_) | LDCLRH(_)
            | LDEOR(_) | LDEORB(_) | LDEORH(_) | LDSET(_) | LDSETB(_) | LDSETH(_) => {
                self.needs("has_lse").and_then(|()| self.atomic(1, bytes))
            }
            _ => Err(unknown()),
        }
    }

    fn write_back(&mut self, base: Register, after: i32) {
        if after != 0 {
            self.ops.push(Op::binary(base, Operator::Add, 64, base, Operand::Immediate(after)));
        }
    }

    /// Loads the registers in the first `count` fields, one of which may be the base.
    fn load(&mut self, count: usize, bytes: u8, is_signed: bool) -> Checked {
        let (base, offset, after) = self.memory(count)?;
        let mut values = [0; 2];
        for (index, value) in values[..count].iter_mut().enumerate() {
            let offset = offset + index as i32 * i32::from(bytes);
            *value = self.ops.value(|to| Op::Load { to: Some(to), base, offset, bytes });
        }
        if count == 2 && self.fields[0] == self.fields[1] {
            return Err(unknown());
        }
        for (index, &value) in values[..count].iter().enumerate() {
            let Some(to) = self.destination(index)? else { continue };
            let from = value.into();
            self.ops.push(match self.fields[index] {
                _ if !self.is_whole(index) => Op::Unknown { to, bits: 64 },
                Field::Register(SizeCode::W, _) if is_signed => Op::Unknown { to, bits: 32 },
                _ if is_signed => Op::Extend { to, from, bits: 8 * bytes, is_signed },
                _ => Op::Copy { to, from },
            });
        }
        self.write_back(base, after);
        Ok(())
    }

    fn store(&mut self, count: usize, bytes: u8) -> Checked {
        let (base, offset, after) = self.memory(count)?;
        for index in 0..count {
            let value = match self.fields[index] {
                Field::Register(_, number) => Some(general(number)),
                _ => self.destination(index)?.filter(|_| self.is_whole(index)).map(Operand::from),
            };
            self.ops.push(Op::Store { value, base, offset: offset + index as i32 * i32::from(bytes), bytes });
        }
        self.write_back(base, after);
        Ok(())
    }

    /// It has two registers and an address, and writes the register in the field `result`.
    fn atomic(&mut self, result: usize, bytes: u8) -> Checked {
        let (base, offset, _) = self.memory(2)?;
        self.ops.push(Op::Store { value: None, base, offset, bytes });
        self.spoil(result)
    }
}
