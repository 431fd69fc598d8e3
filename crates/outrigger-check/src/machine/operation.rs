//! The operations that instructions are made of. Every register has 64 bits.

use super::{FLAGS, Register, Registers, bit};
use crate::artifact::{FuncType, RegionId};

pub(crate) const fn mask(bits: u8) -> u64 {
    u64::MAX >> (64 - bits)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operand {
    Register(Register),
    /// Extended by its sign.
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl Operand {
    pub(crate) fn registers(self) -> Registers {
        if let Self::Register(register) = self { bit(register) } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    /// The upper half of the unsigned product.
    MultiplyHigh,
    And,
    Or,
    Xor,
    /// The amount of a shift is taken modulo the width.
    ShiftLeft,
    ShiftRight,
}

/// An operator on the low 32 or 64 bits of its operands. The rest of its result is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arithmetic {
    pub operator: Operator,
    pub bits: u8,
}

impl Arithmetic {
    pub(crate) fn apply(self, left: u64, right: u64) -> u64 {
        let (left, amount) = (left & mask(self.bits), right % u64::from(self.bits));
        let result = match self.operator {
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::Multiply => left.wrapping_mul(right),
            Operator::MultiplyHigh => ((u128::from(left) * u128::from(right & mask(self.bits))) >> self.bits) as u64,
            Operator::And => left & right,
            Operator::Or => left | right,
            Operator::Xor => left ^ right,
            Operator::ShiftLeft => left << amount,
            Operator::ShiftRight => left >> amount,
        };
        result & mask(self.bits)
    }
}

/// The operation whose result the flags describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Comparison {
    Subtract,
    And,
    /// After x86_64's addition, `Below` means that it carried. After aarch64's, it means that it did not.
    Add {
        below_is_carry: bool,
    },
}

/// Named for what it means after a subtraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Condition {
    Equal,
    Below,
    BelowOrEqual,
    Less,
    LessOrEqual,
    Negative,
    Overflow,
    Parity,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    Direct(i64),
    Indirect(Register),
}

/// What a function is given, and what it must give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Context,
    /// The start of a region, and its length.
    Base(RegionId),
    Length(RegionId),
    /// A number of 32 bits, with zeros above them.
    Narrow,
    ResultArea,
    ReturnAddress,
    /// What this register held on entry.
    Saved(Register),
    Reference(FuncType),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Copy {
        to: Register,
        from: Operand,
    },
    Constant {
        to: Register,
        value: u64,
    },
    CodeAddress {
        to: Register,
        address: i64,
    },
    /// Any number of this many bits.
    Unknown {
        to: Register,
        bits: u8,
    },
    Binary {
        to: Register,
        arithmetic: Arithmetic,
        left: Operand,
        right: Operand,
    },
    Extend {
        to: Register,
        from: Operand,
        bits: u8,
        is_signed: bool,
    },
    /// The low bits are those of `from`, and the rest may be anything.
    Partial {
        to: Register,
        from: Operand,
        bits: u8,
    },
    Compare {
        comparison: Comparison,
        bits: u8,
        left: Operand,
        right: Operand,
    },
    /// Unless `condition` is not zero, the flags become aarch64's `nzcv`.
    KeepFlagsIf {
        condition: Register,
        nzcv: u8,
    },
    /// 1 if the flags meet the condition as `holds` says, and otherwise 0.
    Test {
        to: Register,
        condition: Condition,
        holds: bool,
    },
    /// Without a branch, so that speculation cannot pass it.
    Select {
        to: Register,
        condition: Register,
        then: Operand,
        otherwise: Operand,
    },
    /// The value is extended with zeros.
    Load {
        to: Option<Register>,
        base: Register,
        offset: i32,
        bytes: u8,
    },
    Store {
        value: Option<Operand>,
        base: Register,
        offset: i32,
        bytes: u8,
    },
    /// A loop that writes to the stack at each `step` below its pointer, until it has gone down by `bytes` or more.
    Probe {
        bytes: Register,
        step: u32,
        must_meet_exactly: bool,
    },
    Call {
        callee: Callee,
        return_address: u32,
    },
    /// The runtime has unwound to a handler of the call with this return address.
    Unwind {
        return_address: u32,
    },

    // `code::frames` makes the rest. Their offsets are from the stack pointer at the function's entry.
    FrameAddress {
        to: Register,
        offset: i32,
    },
    ReadFrame {
        to: Register,
        offset: i32,
        bytes: u8,
    },
    WriteFrame {
        offset: i32,
        bytes: u32,
        value: Option<Operand>,
    },
    /// The register must hold this here.
    Require {
        register: Register,
        role: Role,
    },
    /// An index into the function's calls.
    CallSite(u32),
}

impl Op {
    pub(super) fn binary(
        to: Register,
        operator: Operator,
        bits: u8,
        left: impl Into<Operand>,
        right: impl Into<Operand>,
    ) -> Self {
        Self::Binary { to, arithmetic: Arithmetic { operator, bits }, left: left.into(), right: right.into() }
    }

    /// The register that it writes, and those that it reads. Those of a call depend on the convention.
    pub(crate) fn registers(&self) -> (Option<Register>, Registers) {
        let of_value = |value: Option<Operand>| value.map_or(0, Operand::registers);
        match *self {
            Self::Constant { to, .. }
            | Self::CodeAddress { to, .. }
            | Self::Unknown { to, .. }
            | Self::FrameAddress { to, .. }
            | Self::ReadFrame { to, .. } => (Some(to), 0),
            Self::Copy { to, from } | Self::Extend { to, from, .. } | Self::Partial { to, from, .. } => {
                (Some(to), from.registers())
            }
            Self::Binary { to, left, right, .. } => (Some(to), left.registers() | right.registers()),
            Self::Compare { left, right, .. } => (Some(FLAGS), left.registers() | right.registers()),
            Self::KeepFlagsIf { condition, .. } => (Some(FLAGS), bit(condition) | bit(FLAGS)),
            Self::Test { to, .. } => (Some(to), bit(FLAGS)),
            Self::Select { to, condition, then, otherwise } => {
                (Some(to), bit(condition) | then.registers() | otherwise.registers())
            }
            Self::Load { to, base, .. } => (to, bit(base)),
            Self::Store { value, base, .. } => (None, bit(base) | of_value(value)),
            Self::WriteFrame { value, .. } => (None, of_value(value)),
            Self::Require { register, .. }
            | Self::Probe { bytes: register, .. }
            | Self::Call { callee: Callee::Indirect(register), .. } => (None, bit(register)),
            Self::Call { .. } | Self::Unwind { .. } | Self::CallSite(_) => (None, 0),
        }
    }
}
