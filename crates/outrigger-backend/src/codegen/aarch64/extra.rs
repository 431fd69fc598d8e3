//! The aarch64 instructions that Cranelift lacks, as it sees them.

use cranelift_codegen::doors::ExternalInst;
use cranelift_codegen::ir::TrapCode;
use cranelift_codegen::machinst::{MachBuffer, OperandVisitorImpl, Reg, Writable};

use super::MInst;
use crate::aarch64::encode::{Pair, Ternary, Vector};
use crate::codegen::regalloc2::{OperandConstraint, OperandKind, OperandPos};

#[derive(Clone, Copy, Debug)]
pub(super) enum Extra {
    Vector { vector: Vector, result: Writable<Reg>, accumulator: Reg, sources: [Reg; 2] },
    Pair { pair: Pair, data: [Writable<Reg>; 2], base: Reg, trap: Option<TrapCode> },
    Ternary { operation: Ternary, result: Writable<Reg>, sources: [Reg; 2] },
}

impl From<Extra> for MInst {
    fn from(extra: Extra) -> Self {
        Self::External { inst: Box::new(extra) }
    }
}

impl Extra {
    fn registers(&self) -> [Reg; 3] {
        match *self {
            Self::Vector { vector, result, sources, .. } => {
                [result.to_reg(), sources[0], sources[vector.operation.sources() - 1]]
            }
            Self::Pair { data: [low, high], base, .. } => [low.to_reg(), high.to_reg(), base],
            Self::Ternary { result, sources: [a, b], .. } => [result.to_reg(), a, b],
        }
    }
}

impl ExternalInst<MInst> for Extra {
    fn boxed(&self) -> Box<dyn ExternalInst<MInst>> {
        Box::new(*self)
    }

    fn visit_operands(&mut self, mut visitor: &mut dyn FnMut(&mut Reg, OperandConstraint, OperandKind, OperandPos)) {
        match self {
            Self::Vector { vector, result, accumulator, sources } => {
                if vector.operation.accumulates() {
                    visitor.reg_reuse_def(result, 1);
                    visitor.reg_use(accumulator);
                } else {
                    visitor.reg_def(result);
                }
                for source in &mut sources[..vector.operation.sources()] {
                    visitor.reg_use(source);
                }
            }
            Self::Ternary { result, sources, .. } => {
                visitor.reg_def(result);
                for source in sources {
                    visitor.reg_use(source);
                }
            }
            Self::Pair { pair, data, base, .. } => {
                visitor.reg_use(base);
                for register in data {
                    if pair.stores() { visitor.reg_use(register.reg_mut()) } else { visitor.reg_def(register) }
                }
            }
        }
    }

    fn emit(&self, sink: &mut MachBuffer<MInst>) {
        let number = |register: Reg| register.to_real_reg().expect("registers are allocated").hw_enc() & 31;
        let numbers = self.registers().map(|register| u32::from(number(register)));
        match *self {
            Self::Vector { vector, .. } => sink.put4(vector.word(numbers)),
            Self::Ternary { operation, .. } => sink.put4(operation.word(numbers)),
            Self::Pair { pair, trap, .. } => {
                if let Some(code) = trap {
                    sink.add_trap(code);
                }
                sink.put4(pair.word(numbers));
            }
        }
    }

    fn text(&self) -> String {
        let names = self.registers().map(|register| match register.to_real_reg() {
            Some(real) => (real.hw_enc() & 31).to_string(),
            None => format!("%{register:?}"),
        });
        let names = names.each_ref().map(String::as_str);
        match self {
            Self::Vector { vector, .. } => vector.text(names),
            Self::Pair { pair, .. } => pair.text(names),
            Self::Ternary { operation, .. } => operation.text(names),
        }
    }
}
