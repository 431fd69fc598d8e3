//! Which of the x86_64 instructions that Cranelift lacks computes a CLIF instruction with the ones that feed it.
//!
//! ```text
//! v3 = bxor v0, v1
//! v4 = band v3, v2        vpternlogd $0x28, %xmm2, %xmm1, %xmm0
//! ```
//!
//! Safe because: each idiom is the instruction's definition, and is chosen only if the ISA's flags promise it. Only a
//! whole 128-bit load can become a memory operand.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode, Value, ValueDef, types};
use outrigger_ir::pattern;
use smallvec::{SmallVec, smallvec};

use crate::matcher::{Matcher, Operands};
use crate::rules::Rewrite;

/// Caps the operations that one `vpternlog` is searched for in.
const MAX_LOGIC: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub sse41: bool,
    pub avx2: bool,
    /// AVX-512F, with VL for 128-bit registers.
    pub avx512: bool,
    /// The same. A wide loop has only this part of it.
    pub masks: bool,
    /// AVX-VNNI, or AVX-512 VNNI with VL.
    pub vnni: bool,
}

#[derive(Clone, Copy)]
pub enum Selected {
    /// `psadbw`, where `None` is zero.
    ByteSums(Value, Option<Value>),
    /// `vpdpwssd`: the accumulator and the factors.
    Dot([Value; 3]),
    /// `pmulhw` or `pmulhuw`, or two `pmuldq` or `pmuludq` whose results are blended.
    HighHalves(Operands),
    /// `pmuludq`, of the low halves of the lanes.
    LowProducts([Value; 2]),
    /// `vpsllvd` or its kin, of the first by the second, which is first taken modulo the lanes' width.
    ShiftLanes(Opcode, [Value; 2]),
    /// `vpternlogd`, which overwrites the first.
    Logic([Value; 3], u8),
    /// `vprold`.
    Rotate32(Value, u8),
    /// `vprolq`.
    Rotate64(Value, u8),
    /// A comparison of two vectors into a mask register, and an operation under that mask.
    Masked(IntCC, [Value; 2], UnderMask),
}

#[derive(Clone, Copy)]
pub enum UnderMask {
    /// The first takes the second where the comparison holds.
    Add([Value; 2]),
    /// The first where it holds, and otherwise the second, or zero.
    Blend(Value, Option<Value>),
}

impl Selected {
    pub fn sources(&self) -> SmallVec<[Value; 3]> {
        match *self {
            Self::ByteSums(a, b) => std::iter::once(a).chain(b).collect(),
            Self::HighHalves((operands, _)) | Self::LowProducts(operands) | Self::ShiftLanes(_, operands) => {
                operands.into_iter().collect()
            }
            Self::Dot(sources) | Self::Logic(sources, _) => sources.into(),
            Self::Rotate32(source, _) | Self::Rotate64(source, _) => smallvec![source],
            Self::Masked(_, [a, b], UnderMask::Add([sum, term])) => smallvec![sum, a, b, term],
            Self::Masked(_, [a, b], UnderMask::Blend(chosen, other)) => {
                [a, b, chosen].into_iter().chain(other).collect()
            }
        }
    }

    pub fn rewrite(&self) -> Rewrite {
        match self {
            Self::ByteSums(..) => Rewrite::SumLanes,
            Self::Dot(_) => Rewrite::Accumulate,
            Self::HighHalves(_) => Rewrite::HighHalves,
            Self::LowProducts(_) => Rewrite::LowProducts,
            Self::ShiftLanes(..) => Rewrite::ShiftLanes,
            Self::Logic(..) => Rewrite::TernaryLogic,
            Self::Rotate32(..) | Self::Rotate64(..) => Rewrite::Rotate,
            Self::Masked(..) => Rewrite::MaskRegister,
        }
    }
}

pub fn select(m: Matcher, features: Features, inst: Inst) -> Option<Selected> {
    use Opcode::*;
    let &[result] = m.dfg().inst_results(inst) else { return None };
    match m.dfg().insts[inst].opcode() {
        _ if !pattern::is_vector(m.ty(result)) => None,
        Bitselect
            if features.avx2
                && let Some(found) = shift_lanes(m, result) =>
        {
            Some(found)
        }
        Iadd | Band | Bitselect
            if features.masks
                && let Some(found) = masked(m, inst, result) =>
        {
            Some(found)
        }
        Ushr => byte_sums(m, result),
        Imul if m.ty(result) == types::I64X2 => {
            let [a, b] = m.operands(result, Imul)?.map(|factor| low_halves(m, factor));
            Some(Selected::LowProducts([a?, b?]))
        }
        Shuffle if features.sse41 => high_halves(m, inst).map(Selected::HighHalves),
        Iadd => rotate(m, features, result).or_else(|| dot(m, features, inst, result)),
        Band | Bor | Bxor | Bnot | Bitselect if features.avx512 => {
            rotate(m, features, result).or_else(|| logic(m, features, inst, result))
        }
        _ => None,
    }
}

/// The sums of each eight bytes: those of each four, with the two in each 64-bit lane added at its top and moved down.
fn byte_sums(m: Matcher, value: Value) -> Option<Selected> {
    let by_32 = |value, opcode| m.shift(value, opcode).filter(|&(_, amount)| amount == 32).map(|(source, _)| source);
    let [a, b] = m.operands(by_32(value, Opcode::Ushr).filter(|_| m.ty(value) == types::I64X2)?, Opcode::Iadd)?;
    let is_raised = |raised, source| by_32(raised, Opcode::Ishl).is_some_and(|same| m.same(same, source));
    let words = pattern::uncast(m.dfg(), [(a, b), (b, a)].into_iter().find(|&(a, b)| is_raised(a, b))?.1);
    let unsigned_pairs = |value| m.pair_sums(value).filter(|&(_, signed)| !signed).map(|(source, _)| source);
    let bytes = unsigned_pairs(unsigned_pairs(words).filter(|_| m.ty(words) == types::I32X4)?)?;
    Some(match m.difference(bytes) {
        Some(([a, b], false)) => Selected::ByteSums(a, Some(b)),
        _ => Selected::ByteSums(bytes, None),
    })
}

/// A vector with the same low halves as `value`, if the high halves of that one's 64-bit lanes are zero.
fn low_halves(m: Matcher, value: Value) -> Option<Value> {
    const MASK: [u8; 16] = 0xffff_ffff_0000_0000_ffff_ffff_u128.to_le_bytes();
    if let Some((shifted, by)) = m.shift(value, Opcode::Ushr) {
        let whole = m.shift(shifted, Opcode::Ishl).filter(|&(_, up)| up == 32 && by == 32);
        return (by >= 32).then_some(whole.map_or(value, |(whole, _)| whole));
    }
    let [a, b] = pattern::operands(m.dfg(), pattern::uncast(m.dfg(), value), Opcode::Band)?;
    let is_mask = |mask| pattern::vector_constant(m.dfg(), mask) == Some(MASK);
    [(a, b), (b, a)].into_iter().find(|&(_, mask)| is_mask(mask)).map(|(whole, _)| whole)
}

/// CLIF shifts all lanes alike. So a shift by each lane's own amount has a stage for each bit of that, from the lowest:
/// `x = amount & 1 << bit ? x << (1 << bit) : x`.
fn shift_lanes(m: Matcher, value: Value) -> Option<Selected> {
    let bits = Some(m.ty(value)).filter(|ty| matches!(*ty, types::I32X4 | types::I64X2))?.lane_bits();
    let (mut rest, mut found) = (value, None);
    for bit in (0..bits.ilog2()).rev() {
        let [is_set, shifted, unshifted] = m.operands(rest, Opcode::Bitselect)?;
        let opcode = pattern::opcode(m.dfg(), shifted)
            .filter(|own| matches!(own, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr))?;
        let (on_top, spread) = m.shift(is_set, Opcode::Sshr)?;
        let ((amounts, raised), (source, by)) = (m.shift(on_top, Opcode::Ishl)?, m.shift(shifted, opcode)?);
        let is_stage = [spread, raised, by] == [bits - 1, bits - 1 - bit, 1 << bit] && m.same(source, unshifted);
        let first = *found.get_or_insert((opcode, amounts));
        if !is_stage || opcode != first.0 || !m.same(amounts, first.1) {
            return None;
        }
        rest = unshifted;
    }
    let (opcode, amounts) = found.filter(|own| (own.0, bits) != (Opcode::Sshr, 64))?;
    Some(Selected::ShiftLanes(opcode, [rest, amounts]))
}

/// The factors of the long products whose high halves `shuffle` gathers.
fn high_halves(m: Matcher, shuffle: Inst) -> Option<Operands> {
    let products = [0, 1].map(|index| pattern::uncast(m.dfg(), m.dfg().inst_args(shuffle)[index]));
    let (factors, signed) = m.both_products(products)?;
    let size = m.ty(factors[0]).lane_type().bytes() as usize;
    let high_bytes = std::array::from_fn(|byte| (byte + byte / size * size + size) as u8);
    (size > 1 && pattern::shuffle_mask(m.dfg(), shuffle) == Some(high_bytes)).then_some((factors, signed))
}

fn dot(m: Matcher, features: Features, inst: Inst, sum: Value) -> Option<Selected> {
    let [left, right] = m.operands(sum, Opcode::Iadd)?;
    // Cranelift makes `vpdpbusd` of such a tree.
    if m.quad_sums(left).is_some() {
        return None;
    }
    [(left, right), (right, left)].into_iter().find_map(|(accumulator, value)| {
        let [a, b] = term(m, features, inst, value)?;
        // No core forwards this accumulator, so a loop that carried it would wait for the whole multiplication.
        let is_carried = matches!(m.dfg().value_def(pattern::uncast(m.dfg(), accumulator)),
            ValueDef::Param(block, _) if Some(block) != m.func.layout.entry_block());
        (!is_carried).then_some(Selected::Dot([accumulator, a, b]))
    })
}

/// The factors of `value`, if `user` can compute it while adding it.
pub fn term(m: Matcher, features: Features, user: Inst, value: Value) -> Option<[Value; 2]> {
    let products = m.operands(value, Opcode::IaddPairwise).filter(|_| features.vnni && m.ty(value) == types::I32X4)?;
    m.both_products(products).filter(|&(_, signed)| signed && m.is_private(value, user)).map(|(factors, _)| factors)
}

fn masked(m: Matcher, inst: Inst, result: Value) -> Option<Selected> {
    let dfg = m.dfg();
    // Narrower lanes need AVX-512BW, for which Cranelift has no flag.
    let comparison = |mask: Value| {
        let source = Some(pattern::uncast(dfg, mask)).filter(|_| m.is_private(mask, inst))?;
        let operands = pattern::operands::<2>(dfg, source, Opcode::Icmp)?;
        let code = dfg.insts[pattern::def(dfg, source)?].cond_code()?;
        matches!(m.ty(source), types::I32X4 | types::I64X2).then_some((code, operands))
    };
    let conjunction = |value: Value| {
        let [a, b] = pattern::operands(dfg, pattern::uncast(dfg, value), Opcode::Band)?;
        [(a, b), (b, a)].into_iter().find_map(|(mask, other)| Some((comparison(mask)?, other)))
    };
    let ((code, compared), operation) = match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
        (Opcode::Iadd, &[a, b]) => [(a, b), (b, a)].into_iter().find_map(|(sum, term)| {
            let (comparison, term) = conjunction(term).filter(|_| m.is_private(term, inst))?;
            (m.ty(comparison.1[0]) == m.ty(result)).then_some((comparison, UnderMask::Add([sum, term])))
        })?,
        (Opcode::Bitselect, &[mask, chosen, other]) => (comparison(mask)?, UnderMask::Blend(chosen, Some(other))),
        _ => conjunction(result).map(|(comparison, chosen)| (comparison, UnderMask::Blend(chosen, None)))?,
    };
    // Without a mask register, these comparisons are one instruction too.
    let is_short = matches!(code, IntCC::Equal | IntCC::SignedGreaterThan | IntCC::SignedLessThan);
    (!is_short || matches!(operation, UnderMask::Add(_))).then_some(Selected::Masked(code, compared, operation))
}

fn rotate(m: Matcher, features: Features, value: Value) -> Option<Selected> {
    let (raised, [high, low], amount) = m.funnel(value).filter(|_| features.avx512)?;
    match m.ty(raised) {
        _ if !m.same(high, low) => None,
        types::I32X4 => Some(Selected::Rotate32(high, amount as u8)),
        types::I64X2 => Some(Selected::Rotate64(high, amount as u8)),
        _ => None,
    }
}

/// A tree of bitwise operations on at most three vectors.
fn logic(m: Matcher, features: Features, inst: Inst, root: Value) -> Option<Selected> {
    use Opcode::*;
    let dfg = m.dfg();
    let operands =
        |value| dfg.inst_args(dfg.value_def(value).unwrap_inst()).iter().map(|&arg| pattern::uncast(dfg, arg));
    let is_logic = |value| match pattern::opcode(dfg, value) {
        Some(Band | Bor | Bxor | Bnot) => rotate(m, features, value).is_none(),
        // Cranelift makes `minps` and `maxps` of these.
        Some(Bitselect) => operands(value).next().and_then(|mask| pattern::opcode(dfg, mask)) != Some(Fcmp),
        _ => false,
    };
    let (mut inner, mut frontier): (SmallVec<[Value; MAX_LOGIC]>, SmallVec<[Value; 6]>) =
        (smallvec![], smallvec![root]);
    // The tree may widen past three leaves on the way, as a majority does.
    let mut best = None;
    while inner.len() < MAX_LOGIC {
        let opened = |&leaf: &Value| {
            let mut wider: SmallVec<[Value; 6]> = frontier.iter().copied().filter(|&other| other != leaf).collect();
            for operand in operands(leaf) {
                if !wider.contains(&operand) {
                    wider.push(operand);
                }
            }
            (!wider.iter().any(|value| inner.contains(value))).then_some((leaf, wider))
        };
        let candidates = frontier.iter().filter(|&&leaf| is_logic(leaf) && (leaf == root || m.is_private(leaf, inst)));
        let Some((leaf, wider)) = candidates.filter_map(opened).min_by_key(|(_, wider)| wider.len()) else { break };
        inner.push(leaf);
        frontier = wider;
        if frontier.len() <= 3 {
            best = Some((inner.len(), frontier.clone()));
        }
    }
    let (length, mut leaves) = best?;
    inner.truncate(length);
    let opcodes: SmallVec<[Opcode; MAX_LOGIC]> =
        inner.iter().filter_map(|&value| pattern::opcode(dfg, value)).collect();
    if leaves.len() < 2 || matches!(opcodes[..], [Band | Bor | Bxor] | [Band, Bnot]) {
        return None;
    }
    // What is overwritten had better die here, and only the last can be in memory.
    leaves.sort_by_key(|&leaf| (pattern::opcode(dfg, leaf) == Some(Load), !m.is_private(leaf, inst)));
    let sources = [leaves[0], leaves[leaves.len() - 2], leaves[leaves.len() - 1]];
    let mut tables: SmallVec<[(Value, u8); 8]> = sources.into_iter().zip([0xf0, 0xcc, 0xaa]).collect();
    // An operation was opened after its users, so in reverse it is evaluated before them.
    for &value in inner.iter().rev() {
        let table = |operand| tables.iter().find(|(known, _)| *known == operand).map(|&(_, table)| table);
        let inputs: SmallVec<[u8; 3]> = operands(value).map(table).collect::<Option<_>>()?;
        let output = match (pattern::opcode(dfg, value)?, &inputs[..]) {
            (Band, [a, b]) => a & b,
            (Bor, [a, b]) => a | b,
            (Bxor, [a, b]) => a ^ b,
            (Bnot, [a]) => !a,
            (Bitselect, [mask, a, b]) => mask & a | !mask & b,
            _ => return None,
        };
        tables.push((value, output));
    }
    Some(Selected::Logic(sources, tables.last()?.1))
}
