//! Additions and subtractions that take a carry, which CLIF has and Cranelift does not lower.
//!
//! ```text
//! add  %rsi, %rax        add %rsi, %rax
//! setb %cl               mov %rax, (%rdi)
//! mov  %rax, (%rdi)      adc %rdx, %rbx
//! add  $0xff, %cl
//! adc  %rdx, %rbx
//! ```
//!
//! Each is lowered by itself, as on the left: it restores the flag from its operand, and saves its own in a register.
//! A pass over VCode then drops a save together with its only restore, if nothing between them changes the flags. What
//! the register allocator adds never does.

use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Value, ValueDef, types};

use crate::matcher::Matcher;

/// Caps the machine instructions that a carry stays in the flags across.
pub const MAX_DISTANCE: usize = 16;

pub struct Limb {
    pub subtracts: bool,
    pub operands: [Value; 2],
    pub carry: Value,
}

impl Limb {
    pub fn at(dfg: &DataFlowGraph, inst: Inst) -> Option<Self> {
        let subtracts = match dfg.insts[inst].opcode() {
            Opcode::UaddOverflowCin => false,
            Opcode::UsubOverflowBin => true,
            _ => return None,
        };
        let &[a, b, carry] = dfg.inst_args(inst) else { return None };
        (dfg.value_type(a) == types::I64).then_some(Self { subtracts, operands: [a, b], carry })
    }

    /// The instruction of the same block whose flag only `inst`, which is this limb, reads. It must be of the same
    /// kind, since Arm's flag is the opposite of a borrow.
    pub fn source(&self, m: Matcher, inst: Inst) -> Option<Inst> {
        let ValueDef::Result(source, 1) = m.dfg().value_def(self.carry) else { return None };
        let kinds = match self.subtracts {
            false => [Opcode::UaddOverflow, Opcode::UaddOverflowCin],
            true => [Opcode::UsubOverflow, Opcode::UsubOverflowBin],
        };
        let is_alike = kinds.contains(&m.dfg().insts[source].opcode()) && m.dfg().ctrl_typevar(source) == types::I64;
        let is_near = m.func.layout.inst_block(source) == m.func.layout.inst_block(inst);
        (is_alike && is_near && m.uses.count(self.carry) == 1).then_some(source)
    }
}
