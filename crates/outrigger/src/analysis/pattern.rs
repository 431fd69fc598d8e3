//! Small matchers on a value's definition. They see through aliases, which passes leave behind as they go.

use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstructionData, Opcode, Value, ValueDef};

pub(crate) fn def(dfg: &DataFlowGraph, value: Value) -> Option<Inst> {
    dfg.value_def(value).inst()
}

/// The block that defines `value`.
pub(crate) fn home(func: &Function, value: Value) -> Option<Block> {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, _) => Some(block),
        def => func.layout.inst_block(def.inst()?),
    }
}

pub(crate) fn opcode(dfg: &DataFlowGraph, value: Value) -> Option<Opcode> {
    def(dfg, value).map(|inst| dfg.insts[inst].opcode())
}

/// The operands of `value`'s definition, if that is an `opcode`.
pub(crate) fn operands<const N: usize>(dfg: &DataFlowGraph, value: Value, opcode: Opcode) -> Option<[Value; N]> {
    let data = &dfg.insts[def(dfg, value)?];
    let args = Some(data).filter(|data| data.opcode() == opcode)?.arguments(&dfg.value_lists);
    <[Value; N]>::try_from(args).ok().map(|args| args.map(|arg| dfg.resolve_aliases(arg)))
}

/// `DataFlowGraph::inst_values`, at a third of its cost for the many instructions that are not branches.
#[inline]
pub(crate) fn for_each_operand(dfg: &DataFlowGraph, inst: Inst, visit: impl FnMut(Value)) {
    let data = &dfg.insts[inst];
    if data.opcode().is_branch() {
        dfg.inst_values(inst).for_each(visit);
    } else {
        data.arguments(&dfg.value_lists).iter().copied().for_each(visit);
    }
}

/// The bits of an `iconst`, zero-extended.
pub(crate) fn unsigned(dfg: &DataFlowGraph, value: Value) -> Option<u64> {
    signed(dfg, value).map(|bits| bits as u64 & u64::MAX >> (64 - dfg.value_type(value).bits()))
}

/// The bits of an `iconst`, sign-extended.
pub(crate) fn signed(dfg: &DataFlowGraph, value: Value) -> Option<i64> {
    match dfg.insts[def(dfg, value)?] {
        InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => {
            let unused = 64 - dfg.value_type(value).bits();
            Some(imm.bits() << unused >> unused)
        }
        _ => None,
    }
}

/// The operand and the amount of a shift or rotate by a constant, which CLIF takes modulo the lane's width.
pub(crate) fn shift(dfg: &DataFlowGraph, value: Value, opcode: Opcode) -> Option<(Value, u32)> {
    let [operand, amount] = operands(dfg, value, opcode)?;
    Some((operand, (unsigned(dfg, amount)? % u64::from(dfg.value_type(value).lane_bits())) as u32))
}

pub(crate) fn is_widening(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SwidenLow | Opcode::SwidenHigh | Opcode::UwidenLow | Opcode::UwidenHigh)
}

/// Integer operations whose operands may be exchanged.
pub(crate) fn is_commutative(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax | UaddSat | SaddSat | AvgRound)
}
