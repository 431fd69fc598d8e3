//! What the branches and checks that dominate a place have shown, and whether that decides another condition.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, DataFlowGraph, Opcode, Value};

use super::pattern;

/// Caps the facts that are tried on one condition.
const MAX_FACTS: usize = 10;

/// The integers from `first` to `first + span`, which may wrap round at `mask`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    first: u64,
    span: u64,
    mask: u64,
}

impl Interval {
    /// The values that compare with `constant` as `code` says. `None` if that is all or none.
    fn of(code: IntCC, constant: u64, bits: u32) -> Option<Self> {
        use IntCC::*;
        let mask = u64::MAX >> (64 - bits);
        let least = if code.unsigned() == code { 0 } else { mask / 2 + 1 };
        let below = constant.wrapping_sub(least) & mask;
        let up_to = |span: Option<u64>| span.filter(|&span| span < mask).map(|span| Self { first: least, span, mask });
        match code {
            Equal => Some(Self { first: constant, span: 0, mask }),
            UnsignedLessThan | SignedLessThan => up_to(below.checked_sub(1)),
            UnsignedLessThanOrEqual | SignedLessThanOrEqual => up_to(Some(below)),
            _ => Self::of(code.complement(), constant, bits).map(Self::complement),
        }
    }

    fn complement(self) -> Self {
        Self {
            first: self.first.wrapping_add(self.span).wrapping_add(1) & self.mask,
            span: self.mask - self.span - 1,
            ..self
        }
    }

    fn contains(self, other: Self) -> bool {
        let start = other.first.wrapping_sub(self.first) & self.mask;
        start <= self.span && other.span <= self.span - start
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    Within(Value, Interval),
    /// One bit for each way in which two integers can stand: equal, or less or greater as signed and as unsigned.
    Related([Value; 2], u8),
}

fn ways(code: IntCC) -> u8 {
    match code {
        IntCC::Equal => 0b00001,
        IntCC::SignedLessThan => 0b00110,
        IntCC::SignedGreaterThan => 0b11000,
        IntCC::UnsignedLessThan => 0b01010,
        IntCC::UnsignedGreaterThan => 0b10100,
        _ => 0b11111 ^ ways(code.complement()),
    }
}

impl Condition {
    /// That `value` is not zero.
    pub(crate) fn of(dfg: &DataFlowGraph, value: Value) -> Option<Self> {
        let is_small = |value| dfg.value_type(value).is_int() && dfg.value_type(value).bits() <= 64;
        let (code, left, constant) = match pattern::comparison(dfg, value).filter(|(_, [left, _])| is_small(*left)) {
            Some((code, [left, right])) => match pattern::unsigned(dfg, right) {
                Some(constant) => (code, left, constant),
                None => return Some(Self::between(code, left, right)),
            },
            None => (IntCC::NotEqual, Some(value).filter(|&value| is_small(value))?, 0),
        };
        let mut interval = Interval::of(code, constant, dfg.value_type(left).bits())?;
        let added = pattern::operands(dfg, left, Opcode::Iadd)
            .and_then(|[inner, step]| Some((inner, pattern::unsigned(dfg, step)?)));
        let (inner, step) = added.unwrap_or((left, 0));
        interval.first = interval.first.wrapping_sub(step) & interval.mask;
        Some(Self::Within(inner, interval))
    }

    pub(crate) fn between(code: IntCC, left: Value, right: Value) -> Self {
        if left <= right {
            Self::Related([left, right], ways(code))
        } else {
            Self::Related([right, left], ways(code.swap_args()))
        }
    }

    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Within(value, interval) => Self::Within(value, interval.complement()),
            Self::Related(values, ways) => Self::Related(values, ways ^ 0b11111),
        }
    }

    /// The same of other values. `None` if one has no other.
    pub(crate) fn map(self, other: impl Fn(Value) -> Option<Value>) -> Option<Self> {
        Some(match self {
            Self::Within(value, interval) => Self::Within(other(value)?, interval),
            // If that leaves them out of order, no fact will match.
            Self::Related([left, right], ways) => Self::Related([other(left)?, other(right)?], ways),
        })
    }

    /// Whether it holds, if it is about a constant.
    pub(crate) fn evaluate(self, dfg: &DataFlowGraph) -> Option<bool> {
        let Self::Within(value, interval) = self else { return None };
        Some(interval.contains(Interval { first: pattern::unsigned(dfg, value)?, span: 0, ..interval }))
    }

    fn implies(self, other: Self) -> bool {
        match (self, other) {
            (Self::Within(a, known), Self::Within(b, wanted)) => a == b && wanted.contains(known),
            (Self::Related(a, known), Self::Related(b, wanted)) => a == b && known & !wanted == 0,
            _ => false,
        }
    }

    /// Whether `other` holds where this does, if that follows.
    pub(crate) fn decides(self, other: Self) -> Option<bool> {
        self.implies(other).then_some(true).or_else(|| self.implies(other.negated()).then_some(false))
    }
}

/// For each block that has been visited, the latest fact at its end. Each fact leads to the one before it.
#[derive(Default)]
pub(crate) struct Facts {
    facts: Vec<(Condition, Option<u32>)>,
    latest: SecondaryMap<Block, Option<u32>>,
}

impl Facts {
    pub(crate) fn inherit(&mut self, block: Block, dominator: Block) {
        self.latest[block] = self.latest[dominator];
    }

    pub(crate) fn learn(&mut self, block: Block, fact: Condition) {
        self.facts.push((fact, self.latest[block].replace(self.facts.len() as u32)));
    }

    pub(crate) fn decide(&self, block: Block, condition: Condition) -> Option<bool> {
        let known = std::iter::successors(self.latest[block], |&index| self.facts[index as usize].1);
        known.take(MAX_FACTS).find_map(|index| self.facts[index as usize].0.decides(condition))
    }
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;

    use super::*;

    fn holds(code: IntCC, a: u8, b: u8) -> bool {
        let way = if a == b { 0 } else { 1 + u8::from(a > b) + 2 * u8::from(a as i8 > b as i8) };
        let (a, b) = if code.unsigned() == code {
            (i16::from(a), i16::from(b))
        } else {
            (i16::from(a as i8), i16::from(b as i8))
        };
        let expected = match code.unsigned() {
            IntCC::Equal => a == b,
            IntCC::NotEqual => a != b,
            IntCC::UnsignedLessThan => a < b,
            IntCC::UnsignedLessThanOrEqual => a <= b,
            IntCC::UnsignedGreaterThan => a > b,
            _ => a >= b,
        };
        assert_eq!(ways(code) >> way & 1 == 1, expected);
        expected
    }

    #[test]
    fn one_comparison_decides_another_exactly_when_every_byte_agrees() {
        let constants = [0, 1, 2, 126, 127, 128, 129, 254, 255];
        let tests = || IntCC::all().iter().flat_map(|&code| constants.map(|constant| (code, constant)));
        let condition = |(code, constant): (IntCC, u8)| {
            Some(Condition::Within(Value::new(0), Interval::of(code, constant.into(), 8)?))
        };
        for (known, wanted) in tests().flat_map(|known| tests().map(move |wanted| (known, wanted))) {
            let Some((fact, question)) = condition(known).zip(condition(wanted)) else { continue };
            let mut answers =
                (0..=255).filter(|&byte| holds(known.0, byte, known.1)).map(|byte| holds(wanted.0, byte, wanted.1));
            let first = answers.next().unwrap();
            assert_eq!(
                fact.decides(question),
                answers.all(|answer| answer == first).then_some(first),
                "{known:?} {wanted:?}"
            );
        }
    }
}
