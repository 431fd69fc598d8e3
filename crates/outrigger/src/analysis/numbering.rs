//! Value numbering, for the few instructions that the passes leave alike after Cranelift's optimiser has run.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Type, Value};
use cranelift_codegen::packed_option::PackedOption;

/// Two instructions that have the same key do the same.
pub(crate) type Key = (InstructionData, Type);

/// By value, an equal one that stands for it.
#[derive(Default)]
pub(crate) struct Numbers(SecondaryMap<Value, PackedOption<Value>>);

impl Numbers {
    pub(crate) fn of(&self, value: Value) -> Value {
        self.0[value].expand().unwrap_or(value)
    }

    /// `None` for an instruction with several results, or of a rarer format.
    pub(crate) fn key(&self, dfg: &DataFlowGraph, inst: Inst) -> Option<Key> {
        use InstructionData::*;
        let mut data = dfg.insts[inst];
        match &mut data {
            _ if dfg.inst_results(inst).len() > 1 => return None,
            UnaryImm { .. } => {}
            Unary { arg, .. } | Load { arg, .. } | CondTrap { arg, .. } => *arg = self.of(*arg),
            Binary { args, .. } | IntCompare { args, .. } | IntAddTrap { args, .. } => {
                *args = args.map(|arg| self.of(arg))
            }
            _ => return None,
        }
        Some((data, dfg.ctrl_typevar(inst)))
    }

    /// Lets the result of `earlier` stand for that of `inst`.
    pub(crate) fn equate(&mut self, dfg: &DataFlowGraph, inst: Inst, earlier: Inst) {
        if let (&[own], &[other]) = (dfg.inst_results(inst), dfg.inst_results(earlier)) {
            self.0[own] = other.into();
        }
    }
}
