//! The scalar idioms that have a shorter lowering than Cranelift's, on one target or both.
//!
//! ```text
//! v2 = uload8.i32 v1+4
//! v3 = icmp eq v2, 9
//! brif v3, block1, block2          cmpb $9, 4(%rdi); je block1
//! ```
//!
//! Safe because: a load is taken in only where Cranelift's lowering says that it may be: it has one user, and nothing
//! with an effect lies between them.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    Endianness, Function, Inst, InstructionData, MemFlagsData, Opcode, Type, Value, ValueDef, types,
};
use outrigger_ir::effects::{is_removable, narrow_width};
use outrigger_ir::flags::are_known;
use outrigger_ir::{bits, pattern};

/// Caps the instructions between an operation that can overflow and the branch on that.
const MAX_BETWEEN: usize = 8;

/// Caps the entries that are added to a table so that its index needs no clamp.
const MAX_PADDING: u64 = 128;

/// A wider mask may round a count, which the checker of artifacts follows only through a shift.
const MAX_FIELD_BITS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Scalars<'a> {
    pub func: &'a Function,
    /// Whether the instruction being lowered is the value's only user, and may take in the instruction that makes it.
    pub is_private: &'a dyn Fn(Value) -> bool,
}

/// A little-endian load or store.
#[derive(Clone, Copy, PartialEq)]
pub struct Memory {
    pub flags: MemFlagsData,
    pub pointer: Value,
    pub offset: i32,
    pub bytes: u32,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Value),
    Immediate(i32),
}

/// Of 32 or 64 bits.
#[derive(Clone, Copy)]
pub struct Comparison {
    pub condition: IntCC,
    pub operands: [Value; 2],
}

#[derive(Clone, Copy)]
pub enum Idiom {
    Zero,
    Displace(Value, i32),
    /// The low 1, 2 or 4 bytes.
    Mask(Value, u32),
    /// A few bits of a value that lives on: `(value >> shift) & mask`.
    Field {
        value: Value,
        shift: u8,
        mask: u32,
    },
    /// Into 32 bits.
    SignedLoad(Memory),
    StoreConstant(Memory, i32),
    /// Of one or two bytes.
    Update {
        load: Inst,
        memory: Memory,
        opcode: Opcode,
        operand: Value,
    },
    /// Adds one, or subtracts it, if the comparison holds.
    Count {
        total: Value,
        subtracts: bool,
        comparison: Comparison,
    },
}

/// What a `brif` tests.
#[derive(Clone, Copy)]
pub enum Test {
    /// Memory against an operand or, with `masks`, their common bits against zero.
    Memory {
        load: Inst,
        memory: Memory,
        condition: IntCC,
        operand: Operand,
        masks: bool,
    },
    /// The flag of a 32- or 64-bit addition or subtraction, which can wait until the branch.
    Overflow {
        operation: Inst,
        operands: [Value; 2],
        /// Of the second operand, if the operation may take that in.
        load: Option<(Inst, Memory)>,
    },
    Both([Comparison; 2]),
    Either([Comparison; 2]),
}

fn is_word(ty: Type) -> bool {
    matches!(ty, types::I32 | types::I64)
}

impl Scalars<'_> {
    pub fn idiom(self, inst: Inst) -> Option<Idiom> {
        use Opcode::*;
        let dfg = &self.func.dfg;
        let small = |value| i32::try_from(pattern::signed(dfg, value)?).ok();
        let ty = || dfg.value_type(dfg.first_result(inst));
        match dfg.insts[inst] {
            InstructionData::UnaryImm { opcode: Iconst, imm } if imm.bits() == 0 => Some(Idiom::Zero),
            InstructionData::Binary { opcode: Band, args: [value, mask] } if is_word(ty()) => {
                if let Some(field) = self.field(value, mask) {
                    return Some(field);
                }
                let bytes = [0xff, 0xffff, 0xffff_ffff]
                    .map(Some)
                    .iter()
                    .position(|&low| low == pattern::unsigned(dfg, mask))?;
                Some(Idiom::Mask(value, 1 << bytes))
            }
            InstructionData::Binary { opcode: opcode @ (Iadd | Isub), args: [a, b] } if is_word(ty()) => {
                let subtracts = opcode == Isub;
                if let Some(negated) = small(b).filter(|_| subtracts).and_then(i32::checked_neg) {
                    return Some(Idiom::Displace(a, negated));
                }
                [(a, b), (b, a)].into_iter().take(if subtracts { 1 } else { 2 }).find_map(|(total, flag)| {
                    Some(Idiom::Count { total, subtracts, comparison: self.comparison(flag)? })
                })
            }
            InstructionData::Load { opcode: Sload8 | Sload16, .. } if ty() == types::I32 => {
                self.memory(inst).map(Idiom::SignedLoad)
            }
            InstructionData::Store { opcode: Istore8 | Istore16 | Istore32, args: [data, _], .. } => {
                let memory = self.memory(inst)?;
                pattern::signed(dfg, data)
                    .map(|bits| Idiom::StoreConstant(memory, bits as i32))
                    .or_else(|| self.update(memory, data))
            }
            _ => None,
        }
    }

    fn field(self, shifted: Value, mask: Value) -> Option<Idiom> {
        let dfg = &self.func.dfg;
        let ((value, shift), mask) = (pattern::shift(dfg, shifted, Opcode::Ushr)?, pattern::unsigned(dfg, mask)?);
        let width = u64::BITS - mask.leading_zeros();
        let is_field = width <= MAX_FIELD_BITS && shift + width <= dfg.value_type(value).bits();
        let is_copied = (self.is_private)(shifted) && !(self.is_private)(value);
        (is_field && is_copied).then_some(Idiom::Field { value, shift: shift as u8, mask: mask as u32 })
    }

    fn update(self, memory: Memory, data: Value) -> Option<Idiom> {
        use Opcode::*;
        let dfg = &self.func.dfg;
        let InstructionData::Binary { opcode: opcode @ (Iadd | Isub | Band | Bor | Bxor), args: [a, b] } =
            dfg.insts[pattern::def(dfg, data)?]
        else {
            return None;
        };
        [(a, b), (b, a)].into_iter().take(if opcode == Isub { 1 } else { 2 }).find_map(|(loaded, operand)| {
            let (load, read) = self.load(loaded).filter(|_| (self.is_private)(data) && memory.bytes <= 2)?;
            (read == memory).then_some(Idiom::Update { load, memory, opcode, operand })
        })
    }

    /// Of a 32- or 64-bit integer, or of a part of one.
    fn memory(self, inst: Inst) -> Option<Memory> {
        self.access(inst).filter(|&(_, ty)| is_word(ty)).map(|(memory, _)| memory)
    }

    fn access(self, inst: Inst) -> Option<(Memory, Type)> {
        let dfg = &self.func.dfg;
        let (flags, pointer, offset, value) = match dfg.insts[inst] {
            InstructionData::Load { arg, flags, offset, .. } => (flags, arg, offset, dfg.first_result(inst)),
            InstructionData::Store { args: [data, pointer], flags, offset, .. } => (flags, pointer, offset, data),
            _ => return None,
        };
        let (flags, ty) = (dfg.mem_flags[flags], dfg.value_type(value));
        let bytes = narrow_width(dfg.insts[inst].opcode()).unwrap_or(ty.bytes());
        let is_little = flags.explicit_endianness() != Some(Endianness::Big);
        (is_little && are_known(flags)).then_some((Memory { flags, pointer, offset: offset.into(), bytes }, ty))
    }

    /// The load of the lane that `splat` repeats.
    pub fn splatted_load(self, splat: Inst) -> Option<(Inst, Memory)> {
        let dfg = &self.func.dfg;
        let InstructionData::Unary { opcode: Opcode::Splat, arg } = dfg.insts[splat] else { return None };
        let load = pattern::def(dfg, arg)
            .filter(|&load| dfg.insts[load].opcode() == Opcode::Load && (self.is_private)(arg))?;
        Some((load, self.access(load).filter(|_| pattern::is_vector(dfg.ctrl_typevar(splat)))?.0))
    }

    /// The load that gives `value`, if its user may take it in.
    fn load(self, value: Value) -> Option<(Inst, Memory)> {
        let load = pattern::def(&self.func.dfg, value)?;
        Some((load, self.memory(load).filter(|_| (self.is_private)(value))?))
    }

    /// The comparison that gives `flag`, if nothing else needs it.
    fn comparison(self, flag: Value) -> Option<Comparison> {
        let dfg = &self.func.dfg;
        let (condition, operands) = pattern::comparison(dfg, flag)?;
        (is_word(dfg.value_type(operands[0])) && (self.is_private)(flag)).then_some(Comparison { condition, operands })
    }

    pub fn test(self, branch: Inst) -> Option<Test> {
        let dfg = &self.func.dfg;
        let InstructionData::Brif { arg, .. } = dfg.insts[branch] else { return None };
        if !(self.is_private)(arg) {
            return self.overflow(branch, arg);
        }
        let flag = pattern::operands(dfg, arg, Opcode::Uextend).map_or(arg, |[narrow]| narrow);
        let joined = |opcode| {
            let [a, b] = pattern::operands(dfg, flag, opcode).filter(|_| (self.is_private)(flag))?;
            Some([self.comparison(a)?, self.comparison(b)?])
        };
        let in_memory = || match self.comparison(arg) {
            Some(Comparison { condition, operands: [a, b] }) => match pattern::unsigned(dfg, b) {
                Some(0) if matches!(condition, IntCC::Equal | IntCC::NotEqual) => self.against_zero(condition, a),
                _ => self.against(condition, a, b).or_else(|| self.against(condition.swap_args(), b, a)),
            },
            None => self.against_zero(IntCC::NotEqual, arg),
        };
        let either = || joined(Opcode::Bor).map(Test::Either);
        in_memory()
            .or_else(|| joined(Opcode::Band).map(Test::Both))
            .or_else(either)
            .or_else(|| self.overflow(branch, arg))
    }

    fn against(self, condition: IntCC, loaded: Value, other: Value) -> Option<Test> {
        let (dfg, (load, memory)) = (&self.func.dfg, self.load(loaded)?);
        let constant = pattern::signed(dfg, other).and_then(|bits| i32::try_from(bits).ok());
        let (condition, operand) = match (dfg.insts[load].opcode(), constant) {
            (Opcode::Load, _) => (condition, constant.map_or(Operand::Register(other), Operand::Immediate)),
            // Neither side is negative, so a signed comparison is an unsigned one.
            (Opcode::Uload8, Some(byte @ 0..=255)) => (condition.unsigned(), Operand::Immediate(byte)),
            _ => return None,
        };
        Some(Test::Memory { load, memory, condition, operand, masks: false })
    }

    fn against_zero(self, condition: IntCC, value: Value) -> Option<Test> {
        let dfg = &self.func.dfg;
        let masked = pattern::operands(dfg, value, Opcode::Band).filter(|_| (self.is_private)(value));
        let (loaded, bits) = match masked {
            Some([loaded, mask]) => (loaded, i32::try_from(pattern::signed(dfg, mask)?).ok()?),
            None => (value, 0),
        };
        let (load, memory) = self.load(loaded)?;
        let is_whole = dfg.insts[load].opcode() == Opcode::Load || (memory.bytes == 1 && (0..=255).contains(&bits));
        is_whole.then_some(Test::Memory {
            load,
            memory,
            condition,
            operand: Operand::Immediate(bits),
            masks: masked.is_some(),
        })
    }

    /// The caller must check that nothing else reads the flag.
    fn overflow(self, branch: Inst, condition: Value) -> Option<Test> {
        use Opcode::*;
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let flag = pattern::operands(dfg, condition, Uextend).map_or(condition, |[narrow]| narrow);
        let ValueDef::Result(inst, 1) = dfg.value_def(flag) else { return None };
        let (opcode, result) = (dfg.insts[inst].opcode(), dfg.first_result(inst));
        let can_wait = |&other: &Inst| is_removable(dfg, other) && !dfg.inst_args(other).contains(&result);
        let earlier = std::iter::successors(layout.prev_inst(branch), |&other| layout.prev_inst(other));
        let is_near = earlier.take(MAX_BETWEEN).take_while(can_wait).any(|other| other == inst);
        let is_sum = matches!(opcode, UaddOverflow | SaddOverflow | UsubOverflow | SsubOverflow);
        if !(is_sum && is_near && is_word(dfg.value_type(result))) {
            return None;
        }
        let whole_load = |value| self.load(value).filter(|&(load, _)| dfg.insts[load].opcode() == Load);
        let &[mut a, mut b] = dfg.inst_args(inst) else { return None };
        if matches!(opcode, UaddOverflow | SaddOverflow) && whole_load(b).is_none() && whole_load(a).is_some() {
            (a, b) = (b, a);
        }
        Some(Test::Overflow { operation: inst, operands: [a, b], load: whole_load(b) })
    }

    /// How many entries a table needs for every index that it can be given, if that is few more than it has. Known bits
    /// come from data and not from branches, so they hold under speculation too.
    pub fn unclamped_entries(self, index: Value, entries: usize) -> Option<usize> {
        let needed = 1u64 << bits::width_by_masks(&self.func.dfg, index);
        (needed <= entries as u64 + MAX_PADDING.min(entries as u64)).then_some(entries.max(needed as usize))
    }

    /// For a product of float vectors, the factor, and the value and the lane that the other factor repeats.
    pub fn product_by_element(self, inst: Inst) -> Option<(Value, Value, u8)> {
        let dfg = &self.func.dfg;
        let InstructionData::Binary { opcode: Opcode::Fmul, args: [a, b] } = dfg.insts[inst] else { return None };
        let ty = Some(dfg.value_type(a)).filter(|&ty| matches!(ty, types::F32X4 | types::F64X2))?;
        let size = ty.lane_bits() as u8 / 8;
        [(a, b), (b, a)].into_iter().find_map(|(factor, repeated)| {
            let maker = pattern::def(dfg, pattern::uncast(dfg, repeated))?;
            let &source = dfg.inst_args(maker).first()?;
            if let Some((vector, lane)) = pattern::repeated_lane(dfg, maker, size) {
                return Some((factor, vector, lane));
            }
            if dfg.insts[maker].opcode() != Opcode::Splat || dfg.value_type(source).bits() != ty.lane_bits() {
                return None;
            }
            match pattern::def(dfg, source).map(|inst| dfg.insts[inst]) {
                Some(InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm }) => Some((factor, arg, imm)),
                _ => dfg.value_type(source).is_float().then_some((factor, source, 0)),
            }
        })
    }
}
