//! Small matchers on a value's definition. They see through aliases, which passes leave behind as they go.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockCall, DataFlowGraph, Endianness, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};

#[inline]
pub fn def(dfg: &DataFlowGraph, value: Value) -> Option<Inst> {
    dfg.value_def(value).inst()
}

/// The block that defines `value`.
pub fn home(func: &Function, value: Value) -> Option<Block> {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, _) => Some(block),
        def => func.layout.inst_block(def.inst()?),
    }
}

#[inline]
pub fn opcode(dfg: &DataFlowGraph, value: Value) -> Option<Opcode> {
    def(dfg, value).map(|inst| dfg.insts[inst].opcode())
}

/// The operands of `value`'s definition, if that is an `opcode`.
pub fn operands<const N: usize>(dfg: &DataFlowGraph, value: Value, opcode: Opcode) -> Option<[Value; N]> {
    let data = &dfg.insts[def(dfg, value)?];
    let args = Some(data).filter(|data| data.opcode() == opcode)?.arguments(&dfg.value_lists);
    <[Value; N]>::try_from(args).ok().map(|args| args.map(|arg| dfg.resolve_aliases(arg)))
}

/// The edges of a branch. Any other instruction has none.
#[inline]
pub fn edges(dfg: &DataFlowGraph, inst: Inst) -> &[BlockCall] {
    dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

/// `DataFlowGraph::inst_values`, at a third of its cost for the many instructions that are not branches.
#[inline]
pub fn for_each_operand(dfg: &DataFlowGraph, inst: Inst, visit: impl FnMut(Value)) {
    let data = &dfg.insts[inst];
    if data.opcode().is_branch() {
        dfg.inst_values(inst).for_each(visit);
    } else {
        data.arguments(&dfg.value_lists).iter().copied().for_each(visit);
    }
}

/// The bits of an `iconst`, zero-extended.
#[inline]
pub fn unsigned(dfg: &DataFlowGraph, value: Value) -> Option<u64> {
    signed(dfg, value).map(|bits| bits as u64 & u64::MAX >> (64 - dfg.value_type(value).bits()))
}

/// The bits of an `iconst`, sign-extended.
#[inline]
pub fn signed(dfg: &DataFlowGraph, value: Value) -> Option<i64> {
    match dfg.insts[def(dfg, value)?] {
        InstructionData::UnaryImm { opcode: Opcode::Iconst, imm } => {
            let unused = 64 - dfg.value_type(value).bits();
            Some(imm.bits() << unused >> unused)
        }
        _ => None,
    }
}

/// The bits of an `f32const` or an `f64const`.
pub fn float_bits(dfg: &DataFlowGraph, value: Value) -> Option<u64> {
    match dfg.insts[def(dfg, value)?] {
        InstructionData::UnaryIeee32 { imm, .. } => Some(imm.bits().into()),
        InstructionData::UnaryIeee64 { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}

/// Of two addends, the other one and the constant, if one is a constant that an address can hold.
pub fn displaced(dfg: &DataFlowGraph, [a, b]: [Value; 2]) -> Option<(Value, i32)> {
    let small = |value| i32::try_from(signed(dfg, value)?).ok();
    small(b).map(|constant| (a, constant)).or_else(|| Some((b, small(a)?)))
}

/// The operand and the amount of a shift or rotate by a constant, which CLIF takes modulo the lane's width.
pub fn shift(dfg: &DataFlowGraph, value: Value, opcode: Opcode) -> Option<(Value, u32)> {
    let [operand, amount] = operands(dfg, value, opcode)?;
    Some((operand, (unsigned(dfg, amount)? % u64::from(dfg.value_type(value).lane_bits())) as u32))
}

/// The integer comparison that a branch on `condition` tests.
pub fn comparison(dfg: &DataFlowGraph, condition: Value) -> Option<(IntCC, [Value; 2])> {
    let flag = operands(dfg, condition, Opcode::Uextend).map_or(condition, |[narrow]| narrow);
    let InstructionData::IntCompare { cond, args, .. } = dfg.insts[def(dfg, flag)?] else { return None };
    Some((cond, args.map(|arg| dfg.resolve_aliases(arg))))
}

pub fn is_widening(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SwidenLow | Opcode::SwidenHigh | Opcode::UwidenLow | Opcode::UwidenHigh)
}

/// Whether each operand of `inst` is half of a vector, widened. Lowering may take those widenings in.
pub fn reads_widened(dfg: &DataFlowGraph, inst: Inst) -> bool {
    dfg.inst_args(inst).iter().all(|&operand| opcode(dfg, operand).is_some_and(is_widening))
}

/// Integer operations whose operands may be exchanged.
pub fn is_commutative(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax | UaddSat | SaddSat | AvgRound)
}

pub fn is_vector(ty: Type) -> bool {
    ty.is_vector() && ty.bits() == 128 && ty.lane_bits() <= 64
}

/// The bytes of a 128-bit `vconst`.
pub fn vector_constant(dfg: &DataFlowGraph, value: Value) -> Option<[u8; 16]> {
    match dfg.insts[def(dfg, uncast(dfg, value))?] {
        InstructionData::UnaryConst { opcode: Opcode::Vconst, constant_handle } => {
            dfg.constants.get(constant_handle).as_slice().try_into().ok()
        }
        _ => None,
    }
}

pub fn shuffle_mask(dfg: &DataFlowGraph, inst: Inst) -> Option<[u8; 16]> {
    let InstructionData::Shuffle { imm, .. } = dfg.insts[inst] else { return None };
    dfg.immediates[imm].as_slice().try_into().ok()
}

/// The vector and the lane of `bytes` bytes with which a shuffle fills its result.
pub fn repeated_lane(dfg: &DataFlowGraph, inst: Inst, bytes: u8) -> Option<(Value, u8)> {
    let mask = shuffle_mask(dfg, inst)?;
    let is_one_lane = mask[0] % bytes == 0 && (0..16).all(|byte| mask[usize::from(byte)] == mask[0] + byte % bytes);
    is_one_lane.then(|| (dfg.inst_args(inst)[usize::from(mask[0] / 16)], mask[0] % 16 / bytes))
}

/// The operand of a cast from one 128-bit vector to another that leaves every byte in place.
pub fn cast_operand(dfg: &DataFlowGraph, value: Value) -> Option<Value> {
    let InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, flags } = dfg.insts[def(dfg, value)?] else {
        return None;
    };
    let keeps_bytes = dfg.mem_flags[flags].explicit_endianness() != Some(Endianness::Big);
    (keeps_bytes && is_vector(dfg.value_type(arg)) && is_vector(dfg.value_type(value)))
        .then(|| dfg.resolve_aliases(arg))
}

/// `value` before any such casts.
pub fn uncast(dfg: &DataFlowGraph, value: Value) -> Value {
    /// Caps the casts in a row that are seen through.
    const MAX_CASTS: usize = 8;
    let casts = std::iter::successors(Some(dfg.resolve_aliases(value)), |&value| cast_operand(dfg, value));
    casts.take(MAX_CASTS + 1).last().expect("the sequence starts with the value")
}
