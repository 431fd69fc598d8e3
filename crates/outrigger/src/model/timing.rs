//! From a CLIF instruction to its column of the cost table.

use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Type, Value, types};
use outrigger_ir::pattern;

use super::{Accumulating, Cpu, Cycles, Timing, Unit};

impl Cpu {
    /// The cost of `opcode` giving a `ty`.
    pub(crate) fn timing(&self, opcode: Opcode, ty: Type) -> Timing {
        use Opcode::*;
        let scalar = ty.is_int();
        // Where Cranelift needs several instructions, `steps` of them are in series.
        let (unit, steps) = match opcode {
            _ if opcode.can_load() => (if scalar { Unit::Load } else { Unit::VectorLoad }, 1),
            Imul | Umulhi | Smulhi if scalar => (Unit::IntMul, 1 + u8::from(ty == types::I128)),
            Imul if ty.lane_bits() == 32 => (Unit::VectorMul32, 1),
            Imul if ty.lane_bits() == 64 => (Unit::VectorMul16, 2),
            Imul | SqmulRoundSat | X86Pmulhrsw | X86Pmaddubsw => (Unit::VectorMul16, 1),
            Udiv | Sdiv | Urem | Srem | Fdiv | Sqrt | Call | CallIndirect => (Unit::Divide, 1),
            Fadd | Fsub | Fcmp | FcvtFromSint | FcvtFromUint | Fpromote | Fdemote => (Unit::FloatAdd, 1),
            Fmin | Fmax | FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => (Unit::FloatAdd, 2),
            Fmul => (Unit::FloatMul, 1),
            Fma => (Unit::Fma, 1),
            Extractlane | Insertlane | Splat | ScalarToVector | VhighBits | VanyTrue | VallTrue => (Unit::Transfer, 1),
            Clz | Ctz | Popcnt if scalar => (Unit::IntMul, 1),
            Smin | Smax | Umin | Umax | Select | Iabs if scalar => (Unit::IntAlu, 2),
            _ if scalar => (Unit::IntAlu, 1 + u8::from(ty == types::I128)),
            _ => (Unit::VectorAlu, 1),
        };
        let Timing { latency, per_cycle } = self.timings[unit as usize];
        Timing { latency: latency * f64::from(steps), per_cycle: per_cycle / f64::from(steps) }
    }

    /// Cycles from an instruction's operands to its results.
    pub(crate) fn latency(&self, dfg: &DataFlowGraph, inst: Inst) -> Cycles {
        let opcode = dfg.insts[inst].opcode();
        match dfg.inst_results(inst) {
            [] => Cycles::ZERO,
            _ if matches!(opcode, Opcode::Iconst | Opcode::Iconcat | Opcode::Isplit)
                || renamed_operand(dfg, inst).is_some() =>
            {
                Cycles::ZERO
            }
            [result, ..] => self.timing(opcode, dfg.value_type(*result)).latency,
        }
    }

    /// The latency from the accumulator, where that is not an addition's.
    pub(crate) fn forwarding(&self, accumulator: Accumulating) -> Option<Cycles> {
        match accumulator {
            Accumulating::Plain => None,
            Accumulating::Product => Some(self.vector_forwarding[0]),
            Accumulating::Other => Some(self.vector_forwarding[1]),
        }
    }

    /// The share of a cycle that one more instruction takes from the front end.
    pub(crate) fn issue_slot(&self) -> Cycles {
        Cycles(1.0 / f64::from(self.issue_width))
    }
}

/// The operand whose register `inst`'s result shares, for the casts that need no instruction.
pub(crate) fn renamed_operand(dfg: &DataFlowGraph, inst: Inst) -> Option<Value> {
    match dfg.insts[inst] {
        InstructionData::Unary { opcode: Opcode::Ireduce, arg } => Some(arg),
        InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
            (dfg.value_type(arg).is_int() == dfg.value_type(dfg.first_result(inst)).is_int()).then_some(arg)
        }
        // Without the backend tier this takes an instruction, but still no second register.
        InstructionData::Unary { opcode: Opcode::ScalarToVector, arg } => {
            (dfg.value_type(arg).is_float() && pattern::opcode(dfg, arg) == Some(Opcode::Load)).then_some(arg)
        }
        _ => None,
    }
}
