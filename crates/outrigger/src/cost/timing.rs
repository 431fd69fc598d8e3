//! From a CLIF instruction to its column of the cost table.

use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Type, types};

use super::{Accumulator, Cpu, Cycles, Timing, Unit};
use crate::analysis::lowering::renamed_operand;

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
            [] => 0.0,
            _ if matches!(opcode, Opcode::Iconst | Opcode::Iconcat | Opcode::Isplit)
                || renamed_operand(dfg, inst).is_some() =>
            {
                0.0
            }
            [result, ..] => self.timing(opcode, dfg.value_type(*result)).latency,
        }
    }

    /// The latency from the accumulator, where that is not an addition's.
    pub(crate) fn forwarding(&self, accumulator: Accumulator) -> Option<Cycles> {
        match accumulator {
            Accumulator::Plain => None,
            Accumulator::Product => Some(self.vector_forwarding[0]),
            Accumulator::Other => Some(self.vector_forwarding[1]),
        }
    }

    /// The share of a cycle that one more instruction takes from the front end.
    pub(crate) fn issue_slot(&self) -> Cycles {
        1.0 / f64::from(self.issue_width)
    }
}
