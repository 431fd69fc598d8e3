//! The comparisons that find the carry of a 64-bit addition, or the borrow of a subtraction.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstructionData, Opcode, Value, ValueDef, types};

use super::Word;
use crate::analysis::bits;
use crate::analysis::pattern;
use crate::edit::Editor;

/// Caps the casts and masks that are taken off a flag, and the edges that it may arrive by.
const MAX_PEELED: usize = 6;
const MAX_EDGES: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Carry {
    /// Its result is the sum or the difference of the operands.
    pub link: Inst,
    pub subtracts: bool,
    pub operands: [Word; 2],
}

fn comparison(dfg: &DataFlowGraph, flag: Value) -> Option<(IntCC, [Value; 2])> {
    let InstructionData::IntCompare { cond, args, .. } = dfg.insts[pattern::def(dfg, flag)?] else { return None };
    let [a, b] = args.map(|arg| dfg.resolve_aliases(arg));
    match cond {
        _ if dfg.value_type(a) != types::I64 => None,
        IntCC::UnsignedGreaterThan => Some((IntCC::UnsignedLessThan, [b, a])),
        cond => Some((cond, [a, b])),
    }
}

/// The high words and the low words of an unsigned `<` on 128 bits, in halves or as the e-graph joins them.
fn two_word_comparison(dfg: &DataFlowGraph, flag: Value) -> Option<([Value; 2], [Value; 2])> {
    let less = |flag| {
        comparison(dfg, peel_flag(dfg, flag)).filter(|found| found.0 == IntCC::UnsignedLessThan).map(|found| found.1)
    };
    if let Some([is_equal, lows, highs]) = pattern::operands(dfg, flag, Opcode::Select) {
        let ((condition, equal), [a, b]) = (comparison(dfg, peel_flag(dfg, is_equal))?, less(highs)?);
        return (condition == IntCC::Equal && (equal == [a, b] || equal == [b, a])).then_some(([a, b], less(lows)?));
    }
    let InstructionData::IntCompare { cond: IntCC::UnsignedLessThan, args, .. } = dfg.insts[pattern::def(dfg, flag)?]
    else {
        return None;
    };
    let [[a_low, a], [b_low, b]] =
        [pattern::operands(dfg, args[0], Opcode::Iconcat)?, pattern::operands(dfg, args[1], Opcode::Iconcat)?];
    Some(([a, b], [a_low, b_low]))
}

/// The addition whose sum `flag` finds to be less than an operand, and its operands.
pub(super) fn carrying_sum(dfg: &DataFlowGraph, flag: Value) -> Option<(Inst, [Value; 2])> {
    let (IntCC::UnsignedLessThan, [sum, other]) = comparison(dfg, flag)? else { return None };
    let operands = pattern::operands(dfg, sum, Opcode::Iadd)?;
    operands
        .iter()
        .any(|&operand| Word::of(dfg, operand) == Word::of(dfg, other))
        .then_some((pattern::def(dfg, sum)?, operands))
}

/// The comparisons of a block that are carries of its additions and subtractions, or sums of two such carries.
pub(super) struct Flags(HashMap<Value, Vec<Carry>>);

impl Flags {
    pub(super) fn of(func: &Function, block: Block) -> Self {
        let (links, results) =
            (Links::of(func, block), func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_results(inst)));
        let carries = |flag| {
            links
                .carry(func, flag)
                .map(|only| vec![only])
                .or_else(|| Carry::both_by_select(&func.dfg, flag).map(Vec::from))
        };
        Self(results.filter_map(|&flag| Some((flag, carries(flag)?))).collect())
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Inst> {
        self.0.values().flatten().map(|carry| carry.link)
    }

    /// `None` too once a link has been rewritten.
    pub(super) fn carries(&self, func: &Function, flag: Value) -> Option<Vec<Carry>> {
        let current = |word| if let Word::Value(value) = word { Word::of(&func.dfg, value) } else { word };
        let carry = |carry: &Carry| {
            func.layout.inst_block(carry.link).map(|_| Carry { operands: carry.operands.map(current), ..*carry })
        };
        self.0.get(&flag)?.iter().map(carry).collect()
    }
}

/// A block's 64-bit additions and subtractions, by whether they subtract and by their operands.
struct Links(HashMap<(bool, [Word; 2]), Inst>);

impl Links {
    fn of(func: &Function, block: Block) -> Self {
        let mut links = HashMap::new();
        for inst in func.layout.block_insts(block) {
            let Some(Carry { subtracts, operands: [a, b], .. }) = Carry::out_of(&func.dfg, inst) else { continue };
            let negated = if let Word::Constant(bits) = b {
                Some((!subtracts, [a, Word::Constant(bits.wrapping_neg())]))
            } else {
                None
            };
            for key in [(subtracts, [a, b])].into_iter().chain((!subtracts).then_some((false, [b, a]))).chain(negated) {
                links.entry(key).or_insert(inst);
            }
        }
        Self(links)
    }

    /// The carry that `flag` is, if the block has the addition or subtraction too.
    fn carry(&self, func: &Function, flag: Value) -> Option<Carry> {
        let dfg = &func.dfg;
        let (condition, [a, b]) = comparison(dfg, flag)?;
        let find =
            |subtracts, operands| Some(Carry { link: *self.0.get(&(subtracts, operands))?, subtracts, operands });
        let own = |value| Carry::out_of(dfg, pattern::def(dfg, value)?);
        match (condition, Word::of(dfg, a), Word::of(dfg, b)) {
            (IntCC::UnsignedLessThan, less, more) => {
                let sum = carrying_sum(dfg, flag).and_then(|(link, _)| Carry::out_of(dfg, link));
                let grown = || own(b).filter(|carry| carry.subtracts && carry.operands[0] == less);
                // `~x < y`
                let complement = || match less {
                    Word::Constant(bits) => find(false, [more, Word::Constant(!bits)]),
                    Word::Value(_) => {
                        find(false, [Word::of(dfg, pattern::operands::<1>(dfg, a, Opcode::Bnot)?[0]), more])
                    }
                };
                sum.or_else(grown).or_else(complement).or_else(|| find(true, [less, more]))
            }
            (IntCC::Equal, _, Word::Constant(0)) => {
                own(a).filter(|carry| !carry.subtracts && carry.operands[1] == Word::Constant(1))
            }
            (IntCC::Equal, word, Word::Constant(u64::MAX)) => find(false, [word, Word::Constant(1)]),
            (IntCC::NotEqual, word, Word::Constant(0)) => find(false, [word, Word::Constant(u64::MAX)]),
            _ => None,
        }
    }
}

impl Carry {
    fn out_of(dfg: &DataFlowGraph, link: Inst) -> Option<Self> {
        let InstructionData::Binary { opcode: opcode @ (Opcode::Iadd | Opcode::Isub), args } = dfg.insts[link] else {
            return None;
        };
        let is_word = dfg.has_results(link) && dfg.value_type(args[0]) == types::I64;
        is_word.then(|| Self { link, subtracts: opcode == Opcode::Isub, operands: args.map(|arg| Word::of(dfg, arg)) })
    }

    /// The two carries of `sum = a + b + c`, if `flag` is `sum == a ? c : sum < a`. That is how LLVM finds the carry
    /// out of a 128-bit addition.
    fn both_by_select(dfg: &DataFlowGraph, flag: Value) -> Option<[Self; 2]> {
        let ([sum, a], lows) = two_word_comparison(dfg, flag)?;
        let second = Self::out_of(dfg, pattern::def(dfg, sum)?)?;
        second.operands.into_iter().find_map(|inner| {
            let Word::Value(inner) = inner else { return None };
            let first = Self::out_of(dfg, pattern::def(dfg, inner)?)?;
            let terms = first.terms_with(dfg, &second).filter(|_| !first.subtracts)?;
            let is_carry_in = |term: &Word| matches!(*term, Word::Value(value) if comparison(dfg, peel_flag(dfg, value)) == Some((IntCC::UnsignedLessThan, lows)));
            let position = terms.iter().position(is_carry_in)?;
            (0..3).any(|other| other != position && terms[other] == Word::Value(a)).then_some([first, second])
        })
    }

    /// The three terms, if `next` goes on from this link's result in the same direction.
    pub(super) fn terms_with(&self, dfg: &DataFlowGraph, next: &Self) -> Option<[Word; 3]> {
        let result = Word::Value(*dfg.inst_results(self.link).first()?);
        let last = match next.operands {
            _ if self.subtracts != next.subtracts => return None,
            [first, last] if first == result => last,
            [last, first] if first == result && !next.subtracts => last,
            _ => return None,
        };
        Some([self.operands[0], self.operands[1], last])
    }
}

/// What `value` was made from by steps that leave a 0 and a 1 as they are, if that is a comparison or a carry.
/// Otherwise `value` itself.
pub(super) fn peel_flag(dfg: &DataFlowGraph, value: Value) -> Value {
    let inner = |&value: &Value| {
        let unary = |value, opcode| pattern::operands::<1>(dfg, value, opcode).map(|[inner]| inner);
        let masked = super::factors::masked(dfg, value).filter(|(_, mask)| mask & 1 == 1).map(|(inner, _)| inner);
        let negated_twice = || unary(unary(value, Opcode::Ineg)?, Opcode::Ineg);
        masked.or(unary(value, Opcode::Uextend)).or(unary(value, Opcode::Ireduce)).or_else(negated_twice)
    };
    let value = dfg.resolve_aliases(value);
    std::iter::successors(Some(value), inner).take(MAX_PEELED + 1).find(|&inner| is_flag(dfg, inner)).unwrap_or(value)
}

fn is_flag(dfg: &DataFlowGraph, value: Value) -> bool {
    use Opcode::*;
    match (dfg.value_def(value), pattern::opcode(dfg, value)) {
        (ValueDef::Result(_, 1), Some(UaddOverflow | UsubOverflow | UaddOverflowCin | UsubOverflowBin)) => true,
        (_, opcode) => opcode == Some(Icmp) && dfg.value_type(value).is_int(),
    }
}

/// Whether `value` is always 0 or 1.
pub(super) fn is_bit(func: &Function, cx: &Editor, value: Value) -> bool {
    let dfg = &func.dfg;
    let is_plain_bit = |value: Value| bits::width(dfg, peel_flag(dfg, value)) <= 1;
    let incoming = cx.incoming();
    let mut edges = incoming.of(dfg, super::factors::Field::of(dfg, value).source);
    is_plain_bit(value)
        || ((1..=MAX_EDGES).contains(&edges.len()) && edges.all(|(_, argument)| argument.is_some_and(is_plain_bit)))
}
