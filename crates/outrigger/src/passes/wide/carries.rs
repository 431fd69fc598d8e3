//! Turns additions whose carries are found by comparing into additions with carry.
//!
//! ```text
//! lo = iadd a, b
//! c  = icmp ult lo, a                v0 = iadd (iconcat a, ah), (iconcat b, bh)
//! hi = ah + bh + uextend c           lo, hi = isplit v0
//! ```
//!
//! Each sum that has carries among its terms is taken apart. A carry goes back to its own addition, with any two other
//! terms as that one's high halves. Successive additions thus become one chain of `i128`, for the chain pass. With the
//! backend tier, two carries out of `a + b + bit` become one `uadd_overflow_cin`, which extends to any number of limbs.
//! Borrows go likewise.
//!
//! Safe because: the high half of the wide sum is exactly the terms that it replaces, and its low half is the old sum.
//! Pays when: always, since a comparison, its flag's extension and an addition go.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, ValueDef, types,
};

use super::flags::{Carry, Flags, is_bit, peel_flag};
use super::{CARRY_LIMB, WIDE_SUM, Word};
use crate::analysis::effects::Effect;
use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::analysis::sums;
use crate::analysis::uses::Uses;
use crate::edit::available::Missing;
use crate::edit::{self, Editor};

/// Caps the terms of one sum, and those that are tried as a high half when no term is its operand's own.
const MAX_TERMS: usize = 128;
const MAX_TRIED: usize = 4;

/// The instructions that each carry saves, about.
const SAVED: f64 = 3.0;

/// Caps the instructions that move up for one value.
const MAX_MOVED: usize = 12;

const FLAG_READERS: Kinds = Kinds::any(&[Opcode::Uextend, Opcode::Bmask, Opcode::Bor, Opcode::Select]);

/// A sum's terms, each with whether it is subtracted.
#[derive(Default)]
struct Terms {
    plain: Vec<(Value, bool)>,
    carries: Vec<(Carry, bool)>,
}

struct Finder<'a> {
    flags: Flags,
    uses: &'a Uses,
    /// The links whose own carry is wanted. They stay as they are, and their operands are sums of their own.
    carrying: EntitySet<Inst>,
    block: Block,
}

pub(super) fn run(cx: &mut Editor) {
    let func = cx.func();
    // A comparison that only a branch or a `select` reads is as good as a carry flag already.
    let reads_a_flag = |inst| match func.dfg.insts[inst] {
        InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Bmask, arg } => is_word_comparison(func, arg),
        InstructionData::Binary { opcode: Opcode::Bor, args } => is_word_comparison(func, args[0]),
        InstructionData::Ternary { opcode: Opcode::Select, args } => is_word_comparison(func, args[2]),
        _ => false,
    };
    let blocks: Vec<Block> = cx
        .flow
        .domtree
        .cfg_rpo()
        .copied()
        .filter(|&block| cx.offers(block, &FLAG_READERS) && func.layout.block_insts(block).any(reads_a_flag))
        .collect();
    if blocks.is_empty() {
        return;
    }
    let (uses, mut carrying, mut inner) = (cx.uses(), EntitySet::new(), EntitySet::new());
    for block in blocks {
        let (func, flags) = (cx.func(), Flags::of(cx.func(), block));
        carrying.extend(flags.links());
        let finder = Finder { flags, uses: &uses, carrying, block };
        let mut roots = Vec::new();
        for inst in func.layout.block_insts(block).rev() {
            if !inner.contains(inst)
                && !finder.terms(func, cx, inst, |opened| _ = inner.insert(opened)).carries.is_empty()
            {
                roots.push(inst);
            }
        }
        // Each is read again in its turn, when the carry that it takes in has become a flag.
        for root in roots.into_iter().rev() {
            let terms = cx.func().layout.inst_block(root).map(|_| finder.terms(cx.func(), cx, root, drop));
            let Some(plan) = terms.and_then(|terms| plan(cx, root, terms)) else { continue };
            let gain = SAVED * plan.terms.carries.len() as f64 * cx.target.cpu.issue_slot();
            cx.rewrite(root, if plan.takes_a_carry { CARRY_LIMB } else { WIDE_SUM }, gain, |func| {
                apply(func, root, plan)
            });
        }
        carrying = finder.carrying;
    }
}

fn is_word_comparison(func: &Function, value: Value) -> bool {
    pattern::operands::<2>(&func.dfg, value, Opcode::Icmp).is_some_and(|[a, _]| func.dfg.value_type(a) == types::I64)
}

impl Finder<'_> {
    fn terms(&self, func: &Function, cx: &Editor, root: Inst, mut on_open: impl FnMut(Inst)) -> Terms {
        use Opcode::*;
        let (dfg, mut terms) = (&func.dfg, Terms::default());
        let is_sum = matches!(dfg.insts[root].opcode(), Iadd | Isub | Ineg | Uextend | Bmask | Bor | Select);
        let Some(&whole) = dfg
            .inst_results(root)
            .first()
            .filter(|&&whole| is_sum && dfg.value_type(whole).is_int() && dfg.value_type(whole) != types::I128)
        else {
            return terms;
        };
        let own = |value: Value| {
            let is_own = |&inst: &Inst| {
                (inst == root || self.uses.count(value) == 1)
                    && !self.carrying.contains(inst)
                    && func.layout.inst_block(inst) == Some(self.block)
            };
            pattern::def(dfg, value).filter(is_own)
        };
        let is_link = |&inst: &Inst| matches!(dfg.insts[inst].opcode(), Iadd | Isub | Ineg);
        for (value, negated) in
            sums::terms(dfg, whole, MAX_TERMS, |value| own(value).filter(is_link).inspect(|&link| on_open(link)))
        {
            let inst = own(value).filter(|inst| !is_link(inst));
            let mask = pattern::operands::<1>(dfg, value, Bmask).map(|[flag]| flag);
            match inst.map(|inst| (inst, self.carries(func, cx, mask.unwrap_or(value), &mut on_open))) {
                Some((inst, carries)) if !carries.is_empty() => {
                    terms.carries.extend(carries.into_iter().map(|carry| (carry, negated ^ mask.is_some())));
                    on_open(inst);
                }
                _ => terms.plain.push((value, negated)),
            }
        }
        terms
    }

    /// The carries whose sum is `flag`.
    fn carries(&self, func: &Function, cx: &Editor, mut flag: Value, on_open: &mut impl FnMut(Inst)) -> Vec<Carry> {
        let dfg = &func.dfg;
        let mut opened = Vec::new();
        while let Some([narrow]) = pattern::operands(dfg, flag, Opcode::Uextend) {
            flag = narrow;
            opened.extend(pattern::def(dfg, flag));
        }
        let known = |flag| self.flags.carries(func, peel_flag(dfg, flag));
        // At most one of them is set.
        let either = || {
            let [a, b] = pattern::operands(dfg, flag, Opcode::Bor)?.map(known);
            let (&[a], &[b]) = (&a?[..], &b?[..]) else { return None };
            [[a, b], [b, a]].into_iter().find(|[first, second]| limb(func, cx, first, second).is_some()).map(Vec::from)
        };
        let found = known(flag).or_else(either);
        let found =
            found.filter(|carries| carries.iter().all(|carry| func.layout.inst_block(carry.link) == Some(self.block)));
        found.inspect(|_| opened.into_iter().for_each(on_open)).unwrap_or_default()
    }
}

/// The two words and the bit that two links add or subtract between them.
fn limb(func: &Function, cx: &Editor, first: &Carry, second: &Carry) -> Option<([Word; 2], Value)> {
    let [a, b, c] = first.terms_with(&func.dfg, second)?;
    let orders = [([a, b], c), ([a, c], b), ([b, c], a)].into_iter().take(if first.subtracts { 2 } else { 3 });
    orders.into_iter().find_map(|(words, bit)| match bit {
        Word::Value(bit) if is_bit(func, cx, bit) => Some((words, bit)),
        _ => None,
    })
}

struct Plan {
    /// The carries are in the order that their links will have.
    terms: Terms,
    /// The two words and the bit, if two carries are one limb's.
    as_limb: Option<([Word; 2], Value)>,
    takes_a_carry: bool,
}

fn plan(cx: &Editor, root: Inst, mut terms: Terms) -> Option<Plan> {
    let (func, Terms { plain, carries }) = (cx.func(), &mut terms);
    // A link may follow the sum, if only its operands are compared. One that counts twice is left alone.
    let can_precede = |carry: &Carry| {
        carry.link != root && Missing::movable(func, func.dfg.first_result(carry.link), root, MAX_MOVED).is_some()
    };
    carries.sort_by(|a, b| func.layout.pp_cmp(a.0.link, b.0.link));
    let is_ready = carries.iter().all(|(carry, _)| can_precede(carry));
    if carries.is_empty() || !is_ready || carries.windows(2).any(|pair| pair[0].0.link == pair[1].0.link) {
        return None;
    }
    let ty = func.dfg.value_type(func.dfg.first_result(root));
    let has_highs = ty == types::I64 && plain.iter().any(|&(term, _)| pattern::unsigned(&func.dfg, term).is_none());
    let as_limb = match carries[..] {
        [(first, negated), (second, alike)] if negated == alike && !has_highs => limb(func, cx, &first, &second),
        _ => None,
    };
    Some(Plan { terms, as_limb, takes_a_carry: as_limb.is_some() && cx.target.backend.is_some() })
}

fn apply(func: &mut Function, root: Inst, Plan { terms: Terms { mut plain, carries }, as_limb, takes_a_carry }: Plan) {
    for (carry, _) in &carries {
        Missing::find(func, func.dfg.first_result(carry.link), root).move_before(func, root);
    }
    let ty = func.dfg.value_type(func.dfg.first_result(root));
    if let Some((words, bit)) = as_limb.filter(|_| takes_a_carry) {
        plain.push((emit_limb(func, &carries[1].0, words, bit), carries[1].1));
    } else if as_limb.is_some() {
        // As flags, the next limb can still see that its carry is one bit.
        let flags = [0, 1].map(|index| emit_wide(func, &carries[index].0, [None; 2], types::I8));
        plain.push((edit::operation(&mut edit::cursor(func, root, root), Opcode::Bor, &flags), carries[1].1));
    } else {
        for (carry, negated) in carries {
            // A borrow counts against the high half.
            let high_negated = negated ^ carry.subtracts;
            let highs = [(0, high_negated), (1, negated)].map(|(side, negated)| {
                (ty == types::I64)
                    .then(|| take_high(func, &mut plain, carry.link, carry.operands[side], negated))
                    .flatten()
            });
            let high = emit_wide(func, &carry, highs, ty);
            plain.push((high, if highs == [None; 2] { negated } else { high_negated }));
        }
    }
    plain.sort_by_key(|&(_, negated)| negated);
    let mut at = edit::cursor(func, root, root);
    let terms: Vec<(Value, bool)> =
        plain.into_iter().map(|(term, negated)| (edit::convert(&mut at, ty, term), negated)).collect();
    let sum = edit::sum(&mut at, terms);
    edit::alias(func, root, sum);
}

/// Takes a term of this sign that can be had before `link`. The best is the one that was made with `low`.
fn take_high(
    func: &mut Function,
    plain: &mut Vec<(Value, bool)>,
    link: Inst,
    low: Word,
    negated: bool,
) -> Option<Value> {
    let alike = (0..plain.len())
        .filter(|&index| plain[index].1 == negated && func.dfg.value_type(plain[index].0) == types::I64);
    let own = alike.clone().find(|&index| matches!(low, Word::Value(low) if is_high_half(func, low, plain[index].0)));
    // Another product's high half is left for its own low half.
    let free = alike.filter(|&index| !matches!(func.dfg.value_def(plain[index].0), ValueDef::Result(_, 1)));
    let candidates: Vec<usize> = own.into_iter().chain(free.take(MAX_TRIED)).collect();
    let (index, missing) = candidates
        .into_iter()
        .find_map(|index| Some((index, Missing::movable(func, plain[index].0, link, MAX_MOVED)?)))?;
    missing.move_before(func, link);
    Some(plain.remove(index).0)
}

fn is_high_half(func: &Function, low: Value, high: Value) -> bool {
    let high = peel_flag(&func.dfg, high);
    let (Some(one), Some(other)) = (pattern::def(&func.dfg, low), pattern::def(&func.dfg, high)) else { return false };
    match (Effect::of(func, one), Effect::of(func, other)) {
        (Effect::Load(low), Effect::Load(high)) => {
            low.address.base == high.address.base && low.end() == high.address.offset
        }
        _ => one == other && func.dfg.inst_results(one) == [low, high].map(|half| func.dfg.resolve_aliases(half)),
    }
}

fn word(at: &mut FuncCursor, word: Word) -> Value {
    match word {
        Word::Value(value) => at.func.dfg.resolve_aliases(value),
        Word::Constant(bits) => edit::constant(at, types::I64, bits),
    }
}

/// Replaces the link, and gives the high half. With no high operand that is the flag.
fn emit_wide(func: &mut Function, carry: &Carry, highs: [Option<Value>; 2], ty: Type) -> Value {
    let mut at = edit::cursor(func, carry.link, carry.link);
    let lows = carry.operands.map(|operand| word(&mut at, operand));
    let (low, high) = if highs != [None; 2] {
        let mut operands = [0, 1].map(|side| join(&mut at, lows[side], highs[side]));
        // Only the second operand's missing half is free.
        if highs[0].is_none() && !carry.subtracts {
            operands.reverse();
        }
        let wide = edit::operation(&mut at, if carry.subtracts { Opcode::Isub } else { Opcode::Iadd }, &operands);
        at.ins().isplit(wide)
    } else if carry.subtracts {
        at.ins().usub_overflow(lows[0], lows[1])
    } else {
        at.ins().uadd_overflow(lows[0], lows[1])
    };
    let high = edit::convert(&mut at, ty, high);
    edit::alias(func, carry.link, low);
    high
}

fn join(at: &mut FuncCursor, low: Value, high: Option<Value>) -> Value {
    let Some(high) = high else { return at.ins().uextend(types::I128, low) };
    let dfg = &at.func.dfg;
    let split = pattern::operands(dfg, low, Opcode::Isplit).filter(|_| is_high_half(at.func, low, high));
    match split.filter(|&[whole]| matches!(pattern::opcode(dfg, whole), Some(Opcode::Iadd | Opcode::Isub))) {
        Some([whole]) => whole,
        None => at.ins().iconcat(low, high),
    }
}

/// Replaces the second link, and gives the flag.
fn emit_limb(func: &mut Function, second: &Carry, words: [Word; 2], bit: Value) -> Value {
    let bit = peel_flag(&func.dfg, bit);
    let mut at = edit::cursor(func, second.link, second.link);
    let ([a, b], bit) = (words.map(|operand| word(&mut at, operand)), edit::convert(&mut at, types::I8, bit));
    let (sum, flag) =
        if second.subtracts { at.ins().usub_overflow_bin(a, b, bit) } else { at.ins().uadd_overflow_cin(a, b, bit) };
    edit::alias(func, second.link, sum);
    flag
}
