//! x86_64. The instructions that make addresses are followed exactly, and the decoder says what the rest touch.

use iced_x86::{
    Code, ConditionCode, CpuidFeature, Decoder, DecoderOptions, FlowControl, Formatter, Instruction,
    InstructionInfoFactory, IntelFormatter, Mnemonic, OpAccess, OpKind, Register as Named,
};

use super::{Callee, Comparison, Condition, Convention, Flow, Lifter, Op, Operand, Operator, Ops, Register, bit};
use crate::report::{Checked, broken, require, undecided};

const RAX: Register = 0;
const RDX: Register = 2;
const RSP: Register = 4;

pub(super) static CONVENTION: Convention = Convention {
    stack_pointer: RSP,
    frame_pointer: 5,
    record_code: &[0x55, 0x48, 0x89, 0xe5],
    link: None,
    arguments: &[7, 6, 2, 1, 8, 9],
    results: &[0, 1, 2, 6, 7, 8, 9, 10],
    result_area: None,
    allocatable: 0xffff & !(bit(RSP) | bit(5)),
    preserved: bit(3) | bit(5) | bit(12) | bit(13) | bit(14) | bit(15),
    private_context: 7,
    private_base: 6,
    private_arguments: &[0, 11],
};

const UNKNOWN: &str = "the checker does not know this instruction";

pub(super) struct X64<'a> {
    decoder: Decoder<'a>,
    effects: InstructionInfoFactory,
    features: &'a [String],
    /// The features that have been looked up and found.
    allowed: Vec<CpuidFeature>,
}

/// One instruction on its way to operations.
struct Lifting<'a> {
    instruction: &'a Instruction,
    ops: &'a mut Ops,
    /// Its memory operand, once that has been computed.
    address: Option<(Register, i32)>,
}

impl<'a> X64<'a> {
    pub(super) fn new(text: &'a [u8], features: &'a [String]) -> Self {
        // AMD's cores obey a size prefix on a branch, where Intel's ignore it. Read this way, such a branch is unknown.
        let decoder = Decoder::new(64, text, DecoderOptions::AMD);
        Self { decoder, effects: InstructionInfoFactory::new(), features, allowed: Vec::new() }
    }

    fn decode(&mut self, address: u64) -> Instruction {
        if self.decoder.set_position(address as usize).is_err() {
            return Instruction::default();
        }
        self.decoder.set_ip(address);
        self.decoder.decode()
    }

    fn check_features(&mut self, instruction: &Instruction) -> Checked {
        for feature in instruction.cpuid_features() {
            if self.allowed.contains(feature) {
                continue;
            }
            let flag = match feature {
                CpuidFeature::SSE | CpuidFeature::SSE2 => None,
                CpuidFeature::SSE3 => Some("has_sse3"),
                CpuidFeature::SSSE3 => Some("has_ssse3"),
                CpuidFeature::SSE4_1 => Some("has_sse41"),
                CpuidFeature::SSE4_2 => Some("has_sse42"),
                CpuidFeature::POPCNT => Some("has_popcnt"),
                CpuidFeature::LZCNT => Some("has_lzcnt"),
                CpuidFeature::BMI1 => Some("has_bmi1"),
                CpuidFeature::BMI2 => Some("has_bmi2"),
                CpuidFeature::AVX => Some("has_avx"),
                CpuidFeature::AVX2 => Some("has_avx2"),
                CpuidFeature::FMA => Some("has_fma"),
                CpuidFeature::AVX_VNNI => Some("has_avx_vnni"),
                CpuidFeature::AVX512F => Some("has_avx512f"),
                CpuidFeature::AVX512VL => Some("has_avx512vl"),
                CpuidFeature::AVX512DQ => Some("has_avx512dq"),
                CpuidFeature::AVX512_VBMI => Some("has_avx512vbmi"),
                CpuidFeature::AVX512_BITALG => Some("has_avx512bitalg"),
                CpuidFeature::AVX512_VNNI => Some("has_avx512vnni"),
                _ => return Err(undecided(UNKNOWN)),
            };
            let is_promised = flag.is_none_or(|flag| self.features.iter().any(|own| own == flag));
            require(is_promised, "the instruction needs a CPU feature that the artifact does not ask for")?;
            self.allowed.push(*feature);
        }
        Ok(())
    }

    /// An instruction whose results are not followed.
    fn lift_opaque(&mut self, lifting: &mut Lifting) -> Checked {
        use Mnemonic::*;
        let instruction = lifting.instruction;
        let enters_system =
            matches!(instruction.mnemonic(), Syscall | Sysenter | Int | Int1 | Int3 | Wrfsbase | Wrgsbase | Wrpkru);
        require(!enters_system && !instruction.is_privileged(), "the instruction is for the operating system")?;
        match instruction.mnemonic() {
            // With a register for the bit's number, this reaches beyond a memory operand.
            Bt if instruction.op0_kind() == OpKind::Register || instruction.op1_kind() == OpKind::Immediate8 => {}
            Add | Sub | And | Or | Xor | Adc | Sbb | Neg | Not | Inc | Dec | Imul | Mul | Div | Idiv | Shl | Shr
            | Sar => {}
            Rol | Ror | Shld | Shrd | Bsf | Bsr | Bswap | Cbw | Cwd | Cdq | Cqo | Xchg | Xadd | Cmpxchg => {}
            // These change modes, or touch other bytes than their operand names.
            Ldmxcsr | Vldmxcsr | Maskmovq | Maskmovdqu | Vmaskmovdqu | Vmaskmovps | Vmaskmovpd | Vpmaskmovd
            | Vpmaskmovq | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 => return Err(undecided(UNKNOWN)),
            _ => self.check_features(instruction)?,
        }
        // Under a mask, an access touches only some of the bytes that its operand names.
        let has_memory_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let is_masked_access = has_memory_operand && instruction.op_mask() != Named::None;
        if instruction.flow_control() != FlowControl::Next || is_masked_access {
            return Err(undecided(UNKNOWN));
        }

        let effects = self.effects.info(instruction);
        match effects.used_memory() {
            [] => {}
            [only] if has_memory_operand => {
                let ((base, offset), bytes) = (lifting.address()?, lifting.memory_bytes()?);
                lifting.ops.push(match only.access() {
                    OpAccess::Read => Op::Load { to: None, base, offset, bytes },
                    OpAccess::Write | OpAccess::ReadWrite | OpAccess::ReadCondWrite => {
                        Op::Store { value: None, base, offset, bytes }
                    }
                    _ => return Err(undecided(UNKNOWN)),
                });
            }
            _ => return Err(undecided(UNKNOWN)),
        }
        let is_narrow = match instruction.mnemonic() {
            Cdq => true,
            Cbw | Cwd | Cqo | Cmpxchg | Bsf | Bsr => false,
            _ => lifting.bits(0) == 32,
        };
        for used in effects.used_registers() {
            let register = used.register();
            if register.is_mm() {
                return Err(undecided(UNKNOWN));
            }
            if register.is_gpr() && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                lifting.ops.push(Op::Unknown { to: number(register), bits: if is_narrow { 32 } else { 64 } });
            }
        }
        if instruction.rflags_modified() != 0 {
            lifting.ops.spoil_flags();
        }
        Ok(())
    }

    /// `sub rsp, step; mov [rsp], 0; cmp end, rsp; jne` back to the first. Gives its length.
    fn lift_probe_loop(&mut self, first: &Instruction, ops: &mut Ops) -> Option<u32> {
        if !matches!(first.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32) || first.op0_register() != Named::RSP {
            return None;
        }
        let store = self.decode(first.next_ip());
        let compare = self.decode(store.next_ip());
        let branch = self.decode(compare.next_ip());
        let is_at_top = store.memory_base() == Named::RSP
            && store.memory_index() == Named::None
            && store.memory_displacement64() == 0;
        let is_store =
            store.mnemonic() == Mnemonic::Mov && store.memory_size().size() == 4 && store.op0_kind() == OpKind::Memory;
        let is_compare = compare.mnemonic() == Mnemonic::Cmp
            && compare.op0_register().is_gpr64()
            && compare.op1_register() == Named::RSP;
        let goes_back =
            matches!(branch.code(), Code::Jne_rel8_64 | Code::Jne_rel32_64) && branch.near_branch64() == first.ip();
        if !(is_store && is_at_top && !store.has_segment_prefix() && is_compare && goes_back) {
            return None;
        }
        let (end, step) = (number(compare.op0_register()), u32::try_from(first.immediate(1)).ok()?);
        let bytes = ops.binary(Operator::Subtract, 64, RSP, end);
        ops.push(Op::Probe { bytes, step, must_meet_exactly: true });
        ops.push(Op::Copy { to: RSP, from: end.into() });
        ops.spoil_flags();
        Some((branch.next_ip() - first.ip()) as u32)
    }
}

impl Lifter for X64<'_> {
    fn lift(&mut self, address: u32, ops: &mut Ops) -> Checked<(u32, Flow)> {
        let instruction = &self.decode(address.into());
        if instruction.is_invalid() {
            return Err(undecided("the bytes are no instruction, or run past the function's end"));
        }
        if let Some(length) = self.lift_probe_loop(instruction, ops) {
            return Ok((length, Flow::Next));
        }
        let mut lifting = Lifting { instruction, ops, address: None };
        if let Some(flow) = lifting.lift_control()? {
            return Ok((instruction.len() as u32, flow));
        }
        if !lifting.lift_exactly()? {
            self.lift_opaque(&mut lifting)?;
        } else if instruction.mnemonic() == Mnemonic::Mulx {
            // The others that are followed need no feature.
            self.check_features(instruction)?;
        }
        Ok((instruction.len() as u32, Flow::Next))
    }

    fn disassemble(&mut self, address: u32) -> String {
        let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_space_after_operand_separator(true);
        formatter.format(&self.decode(address.into()), &mut text);
        text
    }
}

fn number(register: Named) -> Register {
    register.full_register().number() as Register
}

fn is_high_byte(register: Named) -> bool {
    matches!(register, Named::AH | Named::BH | Named::CH | Named::DH)
}

fn condition(code: ConditionCode) -> (Condition, bool) {
    use ConditionCode::*;
    let condition = match code {
        e | ne => Condition::Equal,
        b | ae => Condition::Below,
        be | a => Condition::BelowOrEqual,
        l | ge => Condition::Less,
        le | g => Condition::LessOrEqual,
        s | ns => Condition::Negative,
        o | no => Condition::Overflow,
        _ => Condition::Parity,
    };
    (condition, matches!(code, e | b | be | l | le | s | o | p))
}

impl Lifting<'_> {
    /// The width of an operand that is a register or in memory.
    fn bits(&self, operand: u32) -> usize {
        match self.instruction.op_kind(operand) {
            OpKind::Register => 8 * self.instruction.op_register(operand).size(),
            _ => 8 * self.instruction.memory_size().size(),
        }
    }

    fn memory_bytes(&self) -> Checked<u8> {
        u8::try_from(self.instruction.memory_size().size()).ok().filter(|&bytes| bytes > 0).ok_or(undecided(UNKNOWN))
    }

    fn address(&mut self) -> Checked<(Register, i32)> {
        if let Some(known) = self.address {
            return Ok(known);
        }
        let (instruction, ops) = (self.instruction, &mut *self.ops);
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if matches!(instruction.memory_segment(), Named::FS | Named::GS) {
            return Err(broken("the access is to the host thread's own storage"));
        }
        if base == Named::RIP {
            return Ok((
                ops.value(|to| Op::CodeAddress { to, address: instruction.memory_displacement64() as i64 }),
                0,
            ));
        }
        let mut sum = None;
        if index.is_gpr64() {
            let amount = Operand::Immediate(instruction.memory_index_scale().ilog2() as i32);
            let is_scaled = instruction.memory_index_scale() > 1;
            sum = Some(if is_scaled {
                ops.binary(Operator::ShiftLeft, 64, number(index), amount)
            } else {
                number(index)
            });
        }
        if base.is_gpr64() {
            sum = Some(sum.map_or(number(base), |index| ops.binary(Operator::Add, 64, number(base), index)));
        }
        let is_plain = [base, index].iter().all(|&register| register.is_gpr64() || register == Named::None);
        match (sum, i32::try_from(instruction.memory_displacement64() as i64)) {
            (Some(sum), Ok(offset)) if is_plain => Ok(*self.address.insert((sum, offset))),
            _ => Err(undecided("the checker does not know this form of address")),
        }
    }

    fn read(&mut self, operand: u32) -> Checked<Operand> {
        let register = self.instruction.op_register(operand);
        match self.instruction.op_kind(operand) {
            OpKind::Register if is_high_byte(register) => Ok(self.ops.value(|to| Op::Unknown { to, bits: 8 }).into()),
            OpKind::Register if register.is_gpr() => Ok(number(register).into()),
            OpKind::Memory => {
                let ((base, offset), bytes) = (self.address()?, self.memory_bytes()?);
                Ok(self.ops.value(|to| Op::Load { to: Some(to), base, offset, bytes }).into())
            }
            _ => Ok(self.ops.constant(self.instruction.try_immediate(operand).map_err(|_| undecided(UNKNOWN))?)),
        }
    }

    /// To the first operand. `is_extended` says that the value has no bits above that operand's.
    fn write(&mut self, from: Operand, is_extended: bool) -> Checked {
        let register = self.instruction.op0_register();
        let op = match (self.instruction.op0_kind(), self.bits(0) as u8) {
            (OpKind::Memory, _) => {
                let ((base, offset), bytes) = (self.address()?, self.memory_bytes()?);
                Op::Store { value: Some(from), base, offset, bytes }
            }
            _ if !register.is_gpr() => return Err(undecided(UNKNOWN)),
            _ if is_high_byte(register) => Op::Unknown { to: number(register), bits: 64 },
            (_, bits @ ..32) => Op::Partial { to: number(register), from, bits },
            (_, 32) if !is_extended => Op::Extend { to: number(register), from, bits: 32, is_signed: false },
            _ => Op::Copy { to: number(register), from },
        };
        self.ops.push(op);
        Ok(())
    }

    fn move_stack_pointer(&mut self, by: i32) {
        self.ops.push(Op::binary(RSP, Operator::Add, 64, RSP, Operand::Immediate(by)));
    }

    fn top_of_stack(&mut self) -> Register {
        self.ops.value(|to| Op::Load { to: Some(to), base: RSP, offset: 0, bytes: 8 })
    }

    fn target_register(&mut self) -> Checked<Register> {
        let Operand::Register(register) = self.read(0)? else { return Err(undecided(UNKNOWN)) };
        Ok(register)
    }

    fn lift_control(&mut self) -> Checked<Option<Flow>> {
        let instruction = self.instruction;
        let (target, return_address) = (instruction.near_branch64() as i64, instruction.next_ip() as u32);
        Ok(Some(match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Flow::Jump(target),
            Code::Jmp_rm64 => Flow::JumpTo(self.target_register()?),
            Code::Call_rel32_64 => {
                self.ops.push(Op::Call { callee: Callee::Direct(target), return_address });
                Flow::Next
            }
            Code::Call_rm64 => {
                let callee = Callee::Indirect(self.target_register()?);
                self.ops.push(Op::Call { callee, return_address });
                Flow::Next
            }
            Code::Retnq | Code::Retnq_imm16 => {
                let popped = if instruction.code() == Code::Retnq { 0 } else { instruction.immediate16() };
                let target = self.top_of_stack();
                self.move_stack_pointer(8 + i32::from(popped));
                Flow::Return(target)
            }
            Code::Ud2 => Flow::Trap,
            code if code.is_jcc_short_or_near() && instruction.op0_kind() == OpKind::NearBranch64 => {
                Flow::Branch(self.ops.condition(condition(instruction.condition_code())), target)
            }
            _ => return Ok(None),
        }))
    }

    /// Gives false for an instruction that it does not follow.
    fn lift_exactly(&mut self) -> Checked<bool> {
        use Mnemonic::*;
        let instruction = self.instruction;
        let (mnemonic, bits) = (instruction.mnemonic(), self.bits(0).min(64) as u8);
        match mnemonic {
            Nop => {}
            _ if instruction.has_lock_prefix() => return Ok(false),
            Mov => {
                let from = self.read(1)?;
                self.write(from, instruction.op1_kind() == OpKind::Memory)?;
            }
            Movzx | Movsx | Movsxd => {
                let (from, bits, is_signed) = (self.read(1)?, self.bits(1) as u8, mnemonic != Movzx);
                let extended = self.ops.value(|to| Op::Extend { to, from, bits, is_signed });
                self.write(extended.into(), !is_signed)?;
            }
            Cdqe => self.ops.push(Op::Extend { to: RAX, from: RAX.into(), bits: 32, is_signed: true }),
            Lea if bits >= 32 => {
                let (base, offset) = self.address()?;
                let sum = self.ops.binary(Operator::Add, bits, base, Operand::Immediate(offset));
                self.write(sum.into(), true)?;
            }
            Push if instruction.code() == Code::Push_r64 && instruction.op0_register() != Named::RSP => {
                let value = Some(self.read(0)?);
                self.move_stack_pointer(-8);
                self.ops.push(Op::Store { value, base: RSP, offset: 0, bytes: 8 });
            }
            Pop if instruction.code() == Code::Pop_r64 => {
                let value = self.top_of_stack();
                self.move_stack_pointer(8);
                self.write(value.into(), true)?;
            }
            Cmp | Test => {
                let comparison = if mnemonic == Cmp { Comparison::Subtract } else { Comparison::And };
                let (left, right) = (self.read(0)?, self.read(1)?);
                // A register's test against itself sets the flags as its comparison with zero does.
                let is_zero_test = mnemonic == Test
                    && instruction.op1_kind() == OpKind::Register
                    && instruction.op0_register() == instruction.op1_register();
                let (comparison, right) =
                    if is_zero_test { (Comparison::Subtract, Operand::Immediate(0)) } else { (comparison, right) };
                self.ops.push(Op::Compare { comparison, bits, left, right });
            }
            Xor if instruction.op1_kind() == OpKind::Register
                && instruction.op0_register() == instruction.op1_register() =>
            {
                self.ops.spoil_flags();
                self.write(Operand::Immediate(0), true)?;
            }
            Add => self.arithmetic(Operator::Add, 0, Some(Comparison::Add { below_is_carry: true }))?,
            Sub => self.arithmetic(Operator::Subtract, 0, Some(Comparison::Subtract))?,
            And => self.arithmetic(Operator::And, 0, Some(Comparison::And))?,
            Or => self.arithmetic(Operator::Or, 0, None)?,
            Xor => self.arithmetic(Operator::Xor, 0, None)?,
            Imul if instruction.op_count() > 1 => {
                self.arithmetic(Operator::Multiply, instruction.op_count() - 2, None)?
            }
            Shl if bits >= 32 => self.arithmetic(Operator::ShiftLeft, 0, None)?,
            Shr if bits >= 32 => self.arithmetic(Operator::ShiftRight, 0, None)?,
            // These leave the flags alone.
            Shlx | Shrx => {
                let operator = if mnemonic == Shlx { Operator::ShiftLeft } else { Operator::ShiftRight };
                let (value, amount) = (self.read(1)?, self.read(2)?);
                let shifted = self.ops.binary(operator, bits, value, amount);
                self.write(shifted.into(), true)?;
            }
            Mulx if bits == 64 && instruction.op0_register() == instruction.op1_register() => {
                let factor = self.read(2)?;
                let high = self.ops.binary(Operator::MultiplyHigh, bits, RDX, factor);
                self.write(high.into(), true)?;
            }
            Mul if bits == 64 => {
                let factor = self.read(0)?;
                let high = self.ops.binary(Operator::MultiplyHigh, bits, RAX, factor);
                self.ops.push(Op::Copy { to: RDX, from: high.into() });
                self.ops.push(Op::Unknown { to: RAX, bits });
                self.ops.spoil_flags();
            }
            Mul | Div | Idiv if bits == 32 => {
                self.read(0)?;
                self.ops.push(Op::Unknown { to: RAX, bits });
                self.ops.push(Op::Unknown { to: RDX, bits });
                self.ops.spoil_flags();
            }
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp | Setl | Setge
            | Setle | Setg => {
                let value = self.ops.condition(condition(instruction.condition_code()));
                self.write(value.into(), true)?;
            }
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns | Cmovp | Cmovnp
            | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (otherwise, then) = (self.read(0)?, self.read(1)?);
                let condition = self.ops.condition(condition(instruction.condition_code()));
                let chosen = self.ops.value(|to| Op::Select { to, condition, then, otherwise });
                self.write(chosen.into(), false)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// On the operand at `first` and the next. The flags are those of `comparison`, if there is one.
    fn arithmetic(&mut self, operator: Operator, first: u32, comparison: Option<Comparison>) -> Checked {
        let (left, right, bits) = (self.read(first)?, self.read(first + 1)?, self.bits(0) as u8);
        let result = self.ops.binary(operator, bits.max(32), left, right);
        let is_shift = matches!(operator, Operator::ShiftLeft | Operator::ShiftRight);
        let is_by_some = matches!(right, Operand::Immediate(amount) if amount % i32::from(bits) != 0);
        match comparison {
            Some(comparison) => self.ops.push(Op::Compare { comparison, bits, left, right }),
            // Of the flags after `And`, only the one for zero is ever relied on.
            None if operator != Operator::Multiply && (!is_shift || is_by_some) => self.ops.push(Op::Compare {
                comparison: Comparison::And,
                bits,
                left: result.into(),
                right: result.into(),
            }),
            None => self.ops.spoil_flags(),
        }
        self.write(result.into(), true)
    }
}
