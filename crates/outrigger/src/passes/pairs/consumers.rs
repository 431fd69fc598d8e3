//! The pairs of operands that can be exchanged without changing a result.

use std::collections::HashSet;

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef};

use super::exchange::NanLanes;
use super::origin::{MAX_CONVERSIONS, strip_conversion};
use crate::analysis::bytes::uncast;
use crate::analysis::chain::{self, Chain, Links};
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::Editor;

/// Caps the terms of a chain that each is tried with, among those that could come from the same place.
const MAX_PARTNERS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub inst: Inst,
    pub index: usize,
}

impl Operand {
    pub(super) fn value(self, func: &Function) -> Value {
        func.dfg.inst_args(self.inst)[self.index]
    }
}

pub(super) struct Consumer {
    pub operands: [Operand; 2],
    /// The smallest pieces in which the two may be exchanged.
    pub unit_bits: u32,
    /// The lanes in which a NaN in either operand gives the same result, but for its payload, as a NaN in both.
    pub nan_lanes: NanLanes,
}

impl Consumer {
    /// For operands of `opcode`, which must commute.
    fn new(opcode: Opcode, ty: Type, operands: [Operand; 2]) -> Self {
        use Opcode::*;
        // A sum too depends only on how many ones each column holds.
        let is_bitwise = matches!(opcode, Band | Bor | Bxor | Iadd);
        let nan_lanes = if ty.lane_type().is_float() && !is_bitwise { NanLanes::Of(ty) } else { NanLanes::None };
        Self { operands, unit_bits: if is_bitwise { 1 } else { ty.lane_bits() }, nan_lanes }
    }
}

pub(super) const COMMUTING: Kinds = {
    use Opcode::*;
    let flagged = Kinds::any(&[Icmp, Fcmp, UaddOverflow, SaddOverflow, UmulOverflow, SmulOverflow, UaddOverflowTrap]);
    chain::LINKS.or(flagged).or(Kinds::any(&[Umulhi, Smulhi, SqmulRoundSat, X86Pmulhrsw, UaddSat, SaddSat, AvgRound]))
};

/// Whether the first two operands may be exchanged, changing at most a NaN's payload.
fn commutes(data: InstructionData) -> bool {
    use Opcode::*;
    match data.opcode() {
        Umulhi | Smulhi | SqmulRoundSat | X86Pmulhrsw | Fadd | Fmul | Fmin | Fmax | Fma => true,
        UaddOverflow | SaddOverflow | UmulOverflow | SmulOverflow | UaddOverflowTrap => true,
        Icmp => data.cond_code().is_some_and(|code| code == code.swap_args()),
        Fcmp => data.fp_cond_code().is_some_and(|code| code == code.swap_args()),
        opcode => pattern::is_commutative(opcode),
    }
}

/// The instructions whose own operands could be a pair, by the look of them, and whether any chain could hold one.
pub(super) fn direct(cx: &Editor) -> (Vec<Consumer>, bool) {
    let (func, dfg) = (cx.func(), &cx.func().dfg);
    let (mut consumers, mut links, mut may_have_chains) = (Vec::new(), HashSet::new(), false);
    let blocks = cx.flow.domtree.cfg_rpo().filter(|&&block| cx.offers(block, &COMMUTING));
    for inst in blocks.flat_map(|&block| func.layout.block_insts(block)) {
        let (data, operands) = (dfg.insts[inst], [0, 1].map(|index| Operand { inst, index }));
        if !commutes(data) && chain::family(dfg, inst).is_none() {
            continue;
        }
        let [left, right] = operands.map(|operand| kinship(dfg, operand.value(func)));
        let ty = dfg.value_type(operands[0].value(func));
        if left.is_some() && left == right && commutes(data) && !ty.is_dynamic_vector() {
            consumers.push(Consumer::new(data.opcode(), ty, operands));
        }
        // Two links of one operation in one block, each with a term of the same kin.
        for kin in [left, right].into_iter().flatten() {
            let link = chain::family(dfg, inst).map(|family| (family, kin, func.layout.inst_block(inst)));
            may_have_chains |= link.is_some_and(|link| !links.insert(link));
        }
    }
    (consumers, may_have_chains)
}

pub(super) fn in_chains(cx: &Editor) -> Vec<Consumer> {
    let (func, users) = (cx.func(), cx.candidates(&chain::LINKS));
    let links =
        Links::find(func, &cx.uses(), &users, |user, _| cx.options.fast_math || !chain::is_float(&func.dfg, user));
    let mut consumers = Vec::new();
    let insts = cx.flow.domtree.cfg_rpo().flat_map(|&block| func.layout.block_insts(block));
    for chain in insts.filter_map(|root| links.chain_at(func, root)) {
        add_from_chain(&func.dfg, &chain, &mut consumers);
    }
    consumers
}

/// Two terms with one sign can be exchanged wherever they are in a chain.
fn add_from_chain(dfg: &DataFlowGraph, chain: &Chain, consumers: &mut Vec<Consumer>) {
    let terms = chain.terms.iter().filter_map(|leaf| {
        let chain::Operand::Value(value) = leaf.operand else { return None };
        Some(((kinship(dfg, value)?, leaf.negated), Operand { inst: leaf.link, index: leaf.index }))
    });
    let mut terms: Vec<_> = terms.collect();
    terms.sort_by_key(|(kin, _)| *kin);
    for (position, &(kin, first)) in terms.iter().enumerate() {
        let partners = terms[position + 1..].iter().take(MAX_PARTNERS).take_while(|(other, _)| *other == kin);
        for &(_, second) in partners.filter(|(_, second)| second.inst != first.inst) {
            consumers.push(Consumer::new(chain.opcode, chain.ty, [first, second]));
        }
    }
}

/// Something that both halves of any pair share: their block if they are parameters, or else the lesser of the two
/// values that they are made from. `None` for a value that cannot be a half.
fn kinship(dfg: &DataFlowGraph, value: Value) -> Option<(bool, u32)> {
    use Opcode::*;
    let value = std::iter::successors(Some(value), |&value| Some(strip_conversion(dfg, value)?.1))
        .take(MAX_CONVERSIONS + 1)
        .last()?;
    match dfg.value_def(value) {
        ValueDef::Param(block, _) => (dfg.num_block_params(block) > 1).then_some((true, block.as_u32())),
        ValueDef::Result(inst, _) => match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
            (Select | SelectSpectreGuard | Bitselect | Blendv, &[_, a, b])
            | (Smin | Smax | Umin | Umax | Fmin | Fmax | Shuffle, &[a, b]) => {
                Some((false, uncast(dfg, a).min(uncast(dfg, b)).as_u32()))
            }
            _ => None,
        },
        ValueDef::Union(..) => None,
    }
}
