//! What an instruction does to integers, addresses and control, as a few simple operations.
//!
//! Floats and vectors are not followed: an instruction on them only makes its accesses, and spoils what else it writes.

mod aarch64;
mod operation;
mod x64;

pub(crate) use self::operation::{Arithmetic, Callee, Comparison, Condition, Op, Operand, Operator, Role, mask};
use crate::report::Checked;

/// A general-purpose register by its number, or one of those below.
pub(crate) type Register = u8;

/// A set of registers.
pub(crate) type Registers = u64;

pub(crate) const FLAGS: Register = 32;

/// For values within one instruction.
const SCRATCH: std::ops::Range<Register> = 33..41;

/// The low halves of aarch64's `v8` to `v15`, which a callee preserves, follow this one.
const FIRST_SAVED_VECTOR: Register = 41;

/// These change whenever a memory or a table, or the GC heap, may have moved.
pub(crate) const GENERATION: Register = 49;
pub(crate) const GC_GENERATION: Register = 50;

/// For what is read from the frame only to be checked.
pub(crate) const CHECKED: Register = 51;

pub(crate) const REGISTER_COUNT: usize = 52;

pub(crate) const fn bit(register: Register) -> Registers {
    1 << register
}

pub(crate) fn members(mut registers: Registers) -> impl Iterator<Item = Register> {
    std::iter::from_fn(move || {
        let lowest = (registers != 0).then(|| registers.trailing_zeros() as Register)?;
        registers &= registers - 1;
        Some(lowest)
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    X64,
    Aarch64,
}

/// Cranelift's `tail` convention, which Wasmtime uses on every system, and what Outrigger changes in it.
pub(crate) struct Convention {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// The code that pushes the frame record and points the frame pointer at it.
    pub record_code: &'static [u8],
    /// Without one, a call pushes the return address.
    pub link: Option<Register>,
    pub arguments: &'static [Register],
    pub results: &'static [Register],
    /// Without one, the address of the results' area is a first argument.
    pub result_area: Option<Register>,
    /// The general-purpose registers that hold values from one call to the next.
    pub allocatable: Registers,
    /// With the frame pointer.
    pub preserved: Registers,
    /// Where a private convention has the context and a memory's base, and the arguments that it takes off the stack.
    pub private_context: Register,
    pub private_base: Register,
    pub private_arguments: &'static [Register],
}

impl Convention {
    /// From the stack pointer at a function's entry.
    pub(crate) fn first_stack_argument(&self) -> i64 {
        if self.link.is_some() { 0 } else { 8 }
    }

    pub(crate) fn argument_registers(&self) -> Registers {
        let private = [self.private_context, self.private_base];
        let all = self.arguments.iter().chain(&self.result_area).chain(&private).chain(self.private_arguments);
        all.fold(0, |all, &register| all | bit(register))
    }
}

/// Where control goes after an instruction. A call is an operation, since control comes back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Flow {
    Next,
    Jump(i64),
    /// Taken if the register is not zero.
    Branch(Register, i64),
    JumpTo(Register),
    Return(Register),
    Trap,
}

/// Decodes one function. Addresses are offsets in the text section.
pub(crate) trait Lifter {
    /// Appends the operations of the instruction at `address`, and gives its length.
    fn lift(&mut self, address: u32, ops: &mut Ops) -> Checked<(u32, Flow)>;

    fn disassemble(&mut self, address: u32) -> String;
}

impl Target {
    pub(crate) fn convention(self) -> &'static Convention {
        match self {
            Self::X64 => &x64::CONVENTION,
            Self::Aarch64 => &aarch64::CONVENTION,
        }
    }

    /// `text` ends where the function does.
    pub(crate) fn lifter<'a>(self, text: &'a [u8], features: &'a [String]) -> Box<dyn Lifter + 'a> {
        match self {
            Self::X64 => Box::new(x64::X64::new(text, features)),
            Self::Aarch64 => Box::new(aarch64::Aarch64 { text, features }),
        }
    }
}

/// Operations, each with the address of its instruction.
pub(crate) struct Ops {
    pub list: Vec<(u32, Op)>,
    address: u32,
    scratch_in_use: u8,
}

impl Ops {
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self { list: Vec::with_capacity(count), address: 0, scratch_in_use: 0 }
    }

    pub(crate) fn start_instruction(&mut self, address: u32) {
        (self.address, self.scratch_in_use) = (address, 0);
    }

    pub(crate) fn push(&mut self, op: Op) {
        self.list.push((self.address, op));
    }

    /// Appends the operation that `op` makes for a new scratch register, and gives that register.
    fn value(&mut self, op: impl FnOnce(Register) -> Op) -> Register {
        let to = SCRATCH.start + self.scratch_in_use;
        assert!(SCRATCH.contains(&to), "no instruction needs more");
        self.scratch_in_use += 1;
        self.push(op(to));
        to
    }

    fn constant(&mut self, value: u64) -> Operand {
        match i32::try_from(value as i64) {
            Ok(small) => Operand::Immediate(small),
            Err(_) => self.value(|to| Op::Constant { to, value }).into(),
        }
    }

    fn binary(
        &mut self,
        operator: Operator,
        bits: u8,
        left: impl Into<Operand>,
        right: impl Into<Operand>,
    ) -> Register {
        self.value(|to| Op::binary(to, operator, bits, left, right))
    }

    fn condition(&mut self, (condition, holds): (Condition, bool)) -> Register {
        self.value(|to| Op::Test { to, condition, holds })
    }

    fn spoil_flags(&mut self) {
        self.push(Op::Unknown { to: FLAGS, bits: 64 });
    }
}
