//! Which bytes of each vector are ever read, gathered while walking from users to operands.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode, Value};

use crate::analysis::bytes::{self, Byte, ByteFacts, ByteSet};
use crate::analysis::pattern;

/// Operations whose every result lane depends only on that lane of their vector operands, all of the result's type.
pub(super) fn is_lanewise(opcode: Opcode) -> bool {
    use Opcode::*;
    is_bitwise(opcode)
        || matches!(opcode, Iadd | Isub | Imul | Ineg | Iabs | Smin | Smax | Umin | Umax | AvgRound | Popcnt)
        || matches!(opcode, UaddSat | SaddSat | UsubSat | SsubSat | SqmulRoundSat | Ishl | Ushr | Sshr)
        || matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax | Fneg | Fabs | Sqrt)
}

/// Those that have no lanes at all.
pub(super) fn is_bitwise(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Bnot)
}

pub(super) struct Demand {
    read: SecondaryMap<Value, ByteSet>,
    /// Values that lowering folds into a user, as it does the widenings of a widening multiply.
    fused: EntitySet<Value>,
    /// A debugger may show any byte of a value, and must not show a wrong one.
    is_debugging: bool,
}

impl Demand {
    pub(super) fn new(func: &Function) -> Self {
        let read = SecondaryMap::with_capacity(func.dfg.num_values());
        Self { read, fused: EntitySet::new(), is_debugging: func.dfg.values_labels.is_some() }
    }

    /// Complete once every user of `value` has been passed.
    pub(super) fn of(&self, dfg: &DataFlowGraph, value: Value) -> ByteSet {
        let ty = dfg.value_type(value);
        if bytes::is_vector(ty) && !self.is_debugging { self.read[value] } else { bytes::all_of(ty) }
    }

    pub(super) fn is_fused(&self, value: Value) -> bool {
        self.fused.contains(value)
    }

    pub(super) fn transfer(&mut self, from: Value, to: Value) {
        self.read[to] |= self.read[from];
    }

    pub(super) fn pass_to_operands(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        let opcode = dfg.insts[inst].opcode();
        let vectors = || {
            dfg.inst_values(inst)
                .map(|value| dfg.resolve_aliases(value))
                .filter(|&value| bytes::is_vector(dfg.value_type(value)))
        };
        if vectors().next().is_none() {
            return;
        }
        let may_fuse =
            matches!(opcode, Opcode::Imul | Opcode::IaddPairwise | Opcode::FcvtFromSint | Opcode::FcvtFromUint);
        if may_fuse && pattern::reads_widened(dfg, inst) {
            self.fused.extend(vectors());
        }
        let [result] = *dfg.inst_results(inst) else {
            return vectors().for_each(|value| self.read[value] = ByteSet::MAX);
        };
        let wanted = self.of(dfg, result);
        let is_wanted = |index: &usize| wanted >> index & 1 == 1;
        // Without facts: a byte that is known to be zero must stay demanded, or it might stop being zero.
        let origins = ByteFacts::default().origins(dfg, result);
        if let Some(origins) =
            origins.filter(|origins| (0..16).filter(is_wanted).all(|index| origins[index].source() != Some(result)))
        {
            for index in (0..16).filter(is_wanted) {
                if let Byte::Of(source, byte) = origins[index] {
                    self.read[source] |= 1 << byte;
                }
            }
            return;
        }
        let lane = dfg.value_type(result).lane_type();
        let read = match opcode {
            _ if is_bitwise(opcode) => wanted,
            _ if is_lanewise(opcode) => {
                let lanes = (0..16).step_by(lane.bytes() as usize).map(|start| bytes::all_of(lane) << start);
                lanes.filter(|lane| wanted & lane != 0).sum()
            }
            Opcode::SwidenLow | Opcode::FvpromoteLow => 0x00ff,
            Opcode::SwidenHigh => 0xff00,
            _ => ByteSet::MAX,
        };
        for value in vectors() {
            self.read[value] |= read;
        }
    }
}
