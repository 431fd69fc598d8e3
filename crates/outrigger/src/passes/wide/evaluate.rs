//! Gives the values that depend on partial products as polynomials, and reads finished products out of those.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Value, types};
use smallvec::SmallVec;

use super::factors::{Factor, Field, Halves, masked};
use super::flags::carrying_sum;
use super::polynomial::{Algebra, Atom, Meaning, Number, Polynomial};
use crate::analysis::pattern;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Field(Field),
    Constant(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Addend {
    Plain(Operand),
    /// `imul`, `umulhi` or `smulhi`.
    Product(Opcode, [Operand; 2]),
}

impl Addend {
    /// The factors, if this is a high half or if it is a low half.
    pub(super) fn factors(&self, high: bool) -> Option<[Operand; 2]> {
        match *self {
            Self::Product(opcode, factors) if (opcode != Opcode::Imul) == high => Some(factors),
            _ => None,
        }
    }
}

/// Each term with whether it is subtracted.
pub(super) type Sum = SmallVec<[(Addend, bool); 4]>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// On the way to a product.
    Partial,
    /// Only a correction for signs can make more of it.
    Finished,
    /// A word times the sign of another.
    Correction,
}

pub(super) struct Evaluator<'a> {
    dfg: &'a DataFlowGraph,
    halves: Halves,
    algebra: Algebra,
    /// Equal to the value, modulo its type's size.
    numbers: SecondaryMap<Value, Option<Box<(Number, Stage)>>>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(dfg: &'a DataFlowGraph, halves: Halves) -> Self {
        Self { dfg, halves, algebra: Algebra::default(), numbers: SecondaryMap::new() }
    }

    /// Operands must be evaluated before their users. Gives `inst` as a sum, if it finishes a product.
    pub(super) fn evaluate(&mut self, inst: Inst) -> Option<Sum> {
        let &[value] = self.dfg.inst_results(inst) else { return None };
        let ty = Some(self.dfg.value_type(value)).filter(|ty| ty.is_int() && ty.bits() <= 64)?;
        if let Some(seed) = self.seed(value) {
            self.numbers[value] = Some(seed.into());
            return None;
        }
        let has = |stage| self.dfg.inst_args(inst).iter().any(|&arg| self.stage(arg) == Some(stage));
        let (is_partial, is_correction, is_finished) =
            (has(Stage::Partial), has(Stage::Correction), has(Stage::Finished));
        let is_sum = matches!(self.dfg.insts[inst].opcode(), Opcode::Iadd | Opcode::Isub);
        if !(is_partial || is_sum && (is_correction || is_finished)) {
            return None;
        }
        let number = self.compute(inst, value, is_partial)?;
        let sum = self.read_sum(&number.polynomial).filter(|_| ty == types::I64);
        // With a constant factor, the partial products of its low 32 bits already form a product. That is not finished:
        // those of its high 32 bits are still to be added.
        let is_whole = |(term, _): &(Addend, bool)| !matches!(term, Addend::Product(_, [_, Operand::Constant(bits)]) if bits >> 32 == 0);
        let stage = match &sum {
            Some(sum) if sum.iter().all(is_whole) => Stage::Finished,
            _ if is_partial => Stage::Partial,
            _ => Stage::Correction,
        };
        self.numbers[value] = Some((number, stage).into());
        sum.filter(|_| is_partial || is_correction)
    }

    fn stage(&self, value: Value) -> Option<Stage> {
        self.numbers[value].as_ref().map(|known| known.1)
    }

    /// A value that is given without regard to what its operands are made of.
    fn seed(&mut self, value: Value) -> Option<(Number, Stage)> {
        let dfg = self.dfg;
        if dfg.value_type(value) != types::I64 {
            return None;
        } else if let Some([a, b]) = self.halves.factors(dfg, value) {
            return Some((self.factor(a)?.times(&self.factor(b)?)?, Stage::Partial));
        } else if let Some([a, b]) = pattern::operands(dfg, value, Opcode::Umulhi) {
            let (a, b) = (self.opaque(a), self.opaque(b));
            return Some((self.algebra.high_product(&a, &b)?, Stage::Finished));
        }
        let (signed, other, factor) = sign_times(dfg, value)?;
        let (signed, other) = (self.opaque(signed), self.opaque(other));
        Some((self.algebra.floor(&signed, 63)?.times(&other)?.times(&Number::constant(factor))?, Stage::Correction))
    }

    fn factor(&mut self, factor: Factor) -> Option<Number> {
        let word = match factor {
            Factor::Constant(constant) => return Some(Number::constant(constant.into())),
            Factor::Low(word) | Factor::High(word) | Factor::SignedHigh(word) | Factor::Whole(word) => {
                self.algebra.field(word)
            }
        };
        match factor {
            Factor::Low(_) => self.algebra.unsigned(&word, 32),
            Factor::High(_) => self.algebra.floor(&word, 32),
            Factor::SignedHigh(_) => self.algebra.signed(&word, 64).and_then(|signed| self.algebra.floor(&signed, 32)),
            _ => Some(word),
        }
    }

    fn opaque(&mut self, value: Value) -> Number {
        match pattern::unsigned(self.dfg, value) {
            Some(bits) => Number::constant(bits.into()),
            None => self.algebra.field(Field::of(self.dfg, value)),
        }
    }

    /// To a product that is under way, a finished one is only an addend.
    fn number(&mut self, value: Value, for_partial: bool) -> Number {
        match self.numbers[value].as_deref() {
            Some((number, stage)) if *stage == Stage::Partial || !for_partial => number.clone(),
            _ => self.opaque(value),
        }
    }

    fn unsigned(&mut self, value: Value) -> Option<Number> {
        let number = self.number(value, true);
        self.algebra.unsigned(&number, self.dfg.value_type(value).bits())
    }

    fn compute(&mut self, inst: Inst, value: Value, is_partial: bool) -> Option<Number> {
        use Opcode::*;
        let dfg = self.dfg;
        let (opcode, args, bits) = (dfg.insts[inst].opcode(), dfg.inst_args(inst), dfg.value_type(value).bits());
        let amount = || pattern::shift(dfg, value, opcode).map(|(_, amount)| amount);
        let scaled = |number: &Number, amount: u32| Number::constant(0).plus(number, 1 << amount);
        match opcode {
            _ if args.iter().any(|&arg| !dfg.value_type(arg).is_int() || dfg.value_type(arg).bits() > 64) => None,
            Iadd | Isub => self
                .number(args[0], is_partial)
                .plus(&self.number(args[1], is_partial), if opcode == Iadd { 1 } else { -1 }),
            Ireduce => Some(self.number(args[0], true)),
            Uextend => self.unsigned(args[0]),
            Ishl => scaled(&self.number(args[0], true), amount()?),
            Ushr => self.unsigned(args[0]).and_then(|number| self.algebra.floor(&number, amount()?)),
            Sshr => {
                let number = self.number(args[0], true);
                self.algebra.signed(&number, bits).and_then(|signed| self.algebra.floor(&signed, amount()?))
            }
            Band => {
                let (operand, mask) = masked(dfg, value)?;
                let (start, width) = (mask.trailing_zeros(), mask.count_ones());
                let number =
                    (mask != 0 && start + width + mask.leading_zeros() == 64).then(|| self.number(operand, true))?;
                let moved = self.algebra.floor(&number, start)?;
                scaled(&self.algebra.unsigned(&moved, width)?, start)
            }
            Bor | Bxor => {
                let (a, b) = (self.unsigned(args[0])?, self.unsigned(args[1])?);
                let is_below = |low: &Number, high: &Number| low.max >> high.polynomial.trailing_zeros().min(64) == 0;
                (is_below(&a, &b) || is_below(&b, &a)).then(|| a.plus(&b, 1))?
            }
            Icmp => {
                let [a, b] = carrying_sum(dfg, value)?.1;
                let sum = self.unsigned(a)?.plus(&self.unsigned(b)?, 1)?;
                self.algebra.floor(&sum, 64)
            }
            Select => {
                let condition = self.unsigned(args[0]).filter(|condition| condition.max <= 1)?;
                let (chosen, other) = (self.number(args[1], true), self.number(args[2], true));
                let &[([Atom::ONE, Atom::ONE], step)] = chosen.plus(&other, -1)?.polynomial.terms() else {
                    return None;
                };
                other.plus(&condition, step)
            }
            _ => None,
        }
    }

    /// `None` unless the polynomial, modulo 2^64, is some halves of products and some plain addends.
    fn read_sum(&mut self, polynomial: &Polynomial) -> Option<Sum> {
        let (mut rest, mut sum) = (polynomial.divide(64).1, Sum::new());
        let sign = |coefficient: i128| {
            [(1, false), (u64::MAX.into(), true)].into_iter().find(|one| one.0 == coefficient).map(|one| one.1)
        };
        let highs: SmallVec<[_; 2]> =
            rest.terms().iter().filter_map(|&term| Some((term, self.high_factors(term.0)?))).collect();
        for ((atoms, coefficient), factors) in highs {
            rest = rest.plus(&Polynomial::term(atoms, coefficient), -1)?;
            let as_signed =
                rest.clone().plus(&self.corrections(factors)?, if sign(coefficient)? { -1 } else { 1 })?.divide(64).1;
            let is_signed = as_signed.terms().len() < rest.terms().len();
            rest = if is_signed { as_signed } else { rest };
            sum.push((
                Addend::Product(if is_signed { Opcode::Smulhi } else { Opcode::Umulhi }, factors),
                sign(coefficient)?,
            ));
        }
        for &(atoms, coefficient) in rest.terms() {
            let constant = Operand::Constant(coefficient as u64);
            sum.push(match (atoms, sign(coefficient)) {
                ([Atom::ONE, Atom::ONE], _) => (Addend::Plain(constant), false),
                ([Atom::ONE, only], Some(negated)) => (Addend::Plain(self.operand(only)?), negated),
                ([Atom::ONE, only], None) => (Addend::Product(Opcode::Imul, [self.operand(only)?, constant]), false),
                ([a, b], negated) => (Addend::Product(Opcode::Imul, [self.operand(a)?, self.operand(b)?]), negated?),
            });
        }
        sum.iter().any(|(term, _)| matches!(term, Addend::Product(..))).then_some(sum)
    }

    fn operand(&self, atom: Atom) -> Option<Operand> {
        if let Meaning::Field(field) = self.algebra.meaning(atom)? { Some(Operand::Field(*field)) } else { None }
    }

    /// The factors whose product's high half this is.
    fn high_factors(&self, atoms: [Atom; 2]) -> Option<[Operand; 2]> {
        let ([Atom::ONE, _], Meaning::Floor(dividend, bits)) = (atoms, self.algebra.meaning(atoms[1])?) else {
            return None;
        };
        match *dividend.terms() {
            [([Atom::ONE, word], factor)] => {
                let constant = (factor << 64u32.checked_sub(*bits)?) as u64;
                // A shift, or a step on the way to a product.
                (constant as u32 != 0 && factor > 1).then_some([self.operand(word)?, Operand::Constant(constant)])
            }
            [([a, b], 1)] if *bits == 64 => Some([self.operand(a)?, self.operand(b)?]),
            _ => None,
        }
    }

    /// By how much the unsigned high half exceeds the signed one: each factor times the other's sign.
    fn corrections(&mut self, factors: [Operand; 2]) -> Option<Polynomial> {
        let [a, b] = factors.map(|factor| match factor {
            Operand::Field(field) => self.algebra.field(field),
            Operand::Constant(bits) => Number::constant(bits.into()),
        });
        Some(self.algebra.floor(&a, 63)?.times(&b)?.plus(&self.algebra.floor(&b, 63)?.times(&a)?, 1)?.polynomial)
    }
}

/// `(x, y, n)` if `value` is `n * y` where `x` is negative, and zero elsewhere.
fn sign_times(dfg: &DataFlowGraph, value: Value) -> Option<(Value, Value, i128)> {
    use Opcode::*;
    if let Some([condition, other, zero]) = pattern::operands(dfg, value, Select) {
        let InstructionData::IntCompare { cond: IntCC::SignedLessThan, args: [signed, limit], .. } =
            dfg.insts[pattern::def(dfg, condition)?]
        else {
            return None;
        };
        let are_zero = [zero, limit].iter().all(|&value| pattern::signed(dfg, value) == Some(0));
        return (are_zero && dfg.value_type(signed) == types::I64).then_some((signed, other, 1));
    }
    [(Imul, Sshr, -1), (Imul, Ushr, 1), (Band, Sshr, 1)].into_iter().find_map(|(opcode, shift, factor)| {
        let [a, b] = pattern::operands(dfg, value, opcode)?;
        let sign = |sign| pattern::shift(dfg, sign, shift).filter(|&(_, amount)| amount == 63);
        sign(a).map(|(signed, _)| (signed, b, factor)).or(sign(b).map(|(signed, _)| (signed, a, factor)))
    })
}
