//! Links that Cranelift lowers together with their exact operands. A chain stops at them, so they stay as they are.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstructionData, Opcode, Value};
use outrigger_backend::matcher::Matcher;

use crate::analysis::lowering::is_read_modify_write;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::model::target::Target;
use outrigger_backend::rules::Rewrite;

/// The values that become addressing modes: pointers, and the sums that they add a constant to.
pub(super) fn addresses(func: &Function) -> EntitySet<Value> {
    let dfg = &func.dfg;
    let mut addresses = EntitySet::new();
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        if let InstructionData::Load { arg: pointer, .. } | InstructionData::Store { args: [_, pointer], .. } =
            dfg.insts[inst]
        {
            addresses.insert(pointer);
            if let Some(addends) = pattern::operands::<2>(dfg, pointer, Opcode::Iadd)
                && addends.iter().any(|&addend| pattern::signed(dfg, addend).is_some())
            {
                addresses.extend(addends);
            }
        }
    }
    addresses
}

pub(super) fn is_fused(
    func: &Function,
    target: &Target,
    uses: &Uses,
    addresses: &EntitySet<Value>,
    link: Inst,
) -> bool {
    let dfg = &func.dfg;
    let InstructionData::Binary { opcode, args: [left, right] } = dfg.insts[link] else { return false };
    let result = dfg.first_result(link);
    let either_way = |test: fn(&DataFlowGraph, Value, Value) -> bool| test(dfg, left, right) || test(dfg, right, left);
    let (matcher, own) = (Matcher { func, uses }, target.backend);
    let has_own_dot = || own.is_some_and(|backend| backend.fuse(matcher, link, left, false).is_some());
    let selected = own.and_then(|backend| backend.select(matcher, link));
    if matches!(selected, Some((Rewrite::AbsoluteDifference | Rewrite::Rotate, _))) {
        return true;
    }
    let fused_with_operands = match opcode {
        Opcode::Iadd => addresses.contains(result) || (is_dot_product(dfg, left) && !has_own_dot()),
        Opcode::Bor => either_way(is_funnel_shift),
        Opcode::Band | Opcode::Bxor => target.bmi1 && either_way(is_lowest_bit_trick),
        Opcode::Imul => [left, right].iter().all(|&factor| pattern::opcode(dfg, factor).is_some_and(is_extension)),
        _ => false,
    };
    fused_with_operands || (target.machine.has_memory_operands && is_read_modify_write(dfg, uses, link))
}

/// The tree that `sdot`, `usdot` and `vpdpbusd` add to an accumulator, which must be the second operand.
fn is_dot_product(dfg: &DataFlowGraph, term: Value) -> bool {
    let widened_products = || {
        let [quarter, _] = pattern::operands(dfg, term, Opcode::IaddPairwise)?;
        let [widened, _] = pattern::operands(dfg, quarter, Opcode::IaddPairwise)?;
        pattern::operands::<1>(dfg, widened, Opcode::SwidenLow)
    };
    widened_products().is_some_and(|[products]| pattern::opcode(dfg, products) == Some(Opcode::Imul))
}

/// `high << n | low >> (width - n)`: `extr`, `shld` or a rotate.
fn is_funnel_shift(dfg: &DataFlowGraph, high: Value, low: Value) -> bool {
    let amounts = pattern::shift(dfg, high, Opcode::Ishl).zip(pattern::shift(dfg, low, Opcode::Ushr));
    amounts.is_some_and(|((_, up), (_, down))| up + down == dfg.value_type(high).lane_bits())
}

/// `x` with `x - 1` or `-x`: `blsr`, `blsmsk` or `blsi`.
fn is_lowest_bit_trick(dfg: &DataFlowGraph, x: Value, other: Value) -> bool {
    let steps = |opcode, by| {
        pattern::operands(dfg, other, opcode)
            .is_some_and(|[from, step]| from == x && pattern::signed(dfg, step) == Some(by))
    };
    steps(Opcode::Isub, 1) || steps(Opcode::Iadd, -1) || pattern::operands(dfg, other, Opcode::Ineg) == Some([x])
}

/// Factors that make a product a widening multiply.
fn is_extension(opcode: Opcode) -> bool {
    pattern::is_widening(opcode) || matches!(opcode, Opcode::Uextend | Opcode::Sextend)
}
