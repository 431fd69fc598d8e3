//! Recognises Wasmtime's explicit bounds checks.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, TrapCode, Value};

use crate::analysis::pattern;
use crate::edit::{Editor, control_flow};
use crate::model::notes::MemoryField;

/// A branch to a trap, a conditional trap, or a Spectre guard whose null makes its access fault. It fails if
/// `index + bytes > length`. Guard pages catch what an access touches beyond `bytes`.
#[derive(Clone, Copy)]
pub(super) struct Check {
    /// The branch, the trap, or the access whose guard it is.
    pub inst: Inst,
    pub guard: Option<Inst>,
    pub index: Value,
    pub length: Value,
    pub bytes: u64,
}

impl Check {
    pub(super) fn at(cx: &Editor, inst: Inst) -> Option<Self> {
        let (func, dfg) = (cx.func(), &cx.func().dfg);
        let (condition, guard) = match dfg.insts[inst] {
            InstructionData::CondTrap { opcode: Opcode::Trapnz, arg, code: TrapCode::HEAP_OUT_OF_BOUNDS } => {
                (arg, None)
            }
            InstructionData::Brif { arg, blocks: [failed, _], .. }
                if only_traps(func, failed.block(&dfg.value_lists)) =>
            {
                (arg, None)
            }
            InstructionData::Load { arg: pointer, .. } | InstructionData::Store { args: [_, pointer], .. } => {
                let [condition, null, _] = pattern::operands(dfg, pointer, Opcode::SelectSpectreGuard)?;
                (condition, Some(pattern::def(dfg, pointer).filter(|_| pattern::unsigned(dfg, null) == Some(0))?))
            }
            _ => return None,
        };
        let (code, [index, bound]) = pattern::comparison(dfg, condition)?;
        let (length, bytes) = match (code, pattern::operands(dfg, bound, Opcode::Isub)) {
            (IntCC::UnsignedGreaterThan, Some([length, bytes])) => (length, pattern::unsigned(dfg, bytes)?),
            (IntCC::UnsignedGreaterThan, None) => (bound, 0),
            (IntCC::UnsignedGreaterThanOrEqual, None) => (bound, 1),
            _ => return None,
        };
        // Otherwise the subtraction could wrap.
        let is_length = cx.runtime.memory_field(func, length) == Some(MemoryField::Length)
            && bytes <= cx.runtime.sandbox?.min_memory_bytes.into();
        is_length.then_some(Self { inst, guard, index, length, bytes })
    }

    /// For one that is no guard.
    pub(super) fn remove(&self, func: &mut Function) {
        if func.dfg.insts[self.inst].opcode() == Opcode::Brif {
            control_flow::fold(func, self.inst, 1);
        } else {
            func.layout.remove_inst(self.inst);
        }
    }
}

/// Without signals, a trap is a few calls.
fn only_traps(func: &Function, block: Block) -> bool {
    let ends_in_trap = func.layout.last_inst(block).is_some_and(|last| func.dfg.insts[last].opcode() == Opcode::Trap);
    ends_in_trap && func.layout.is_cold(block) && func.dfg.num_block_params(block) == 0
}
