//! Affine forms: the one way to say how a value depends on a loop's counters.

use cranelift_codegen::ir::{Function, Opcode, Value};
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Term {
    /// An invariant, or a parameter of the header.
    Value(Value),
    /// By position in `Evolution::extensions`.
    Extended(usize),
    /// The field of Wasmtime's context at this offset: the memory's base or its length, which only a call can change.
    Field(i32),
}

/// A sum of multiples of terms and a constant, modulo 2 to the `bits`. No term is narrower.
///
/// A form with an `Extended` term holds only while that extension does not wrap. So the term stays when its factor
/// becomes zero, and whoever uses the form still has to guard it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Linear {
    pub terms: SmallVec<[(Term, i64); 2]>,
    pub constant: i64,
    pub bits: u32,
}

impl Linear {
    pub(crate) fn constant(constant: i64, bits: u32) -> Self {
        Self { terms: smallvec![], constant, bits }.normalised()
    }

    pub(crate) fn term(term: Term, bits: u32) -> Self {
        Self { terms: smallvec![(term, 1)], constant: 0, bits }
    }

    /// `value` as its own only term, if it is an integer of up to 64 bits.
    pub(crate) fn of_value(func: &Function, value: Value) -> Option<Self> {
        let ty = func.dfg.value_type(value);
        (ty.is_int() && ty.bits() <= 64).then(|| Self::term(Term::Value(value), ty.bits()))
    }

    /// The result of an operation that keeps forms affine. `operand` gives the form at an index.
    pub(crate) fn of_operation(
        opcode: Opcode,
        bits: u32,
        mut operand: impl FnMut(usize) -> Option<Self>,
    ) -> Option<Self> {
        Some(match opcode {
            Opcode::Iadd => operand(0)?.plus(1, &operand(1)?),
            Opcode::Isub => operand(0)?.plus(-1, &operand(1)?),
            Opcode::Ineg => operand(0)?.times(-1),
            Opcode::Bnot => operand(0)?.times(-1).offset(-1),
            Opcode::Imul => {
                let (left, right) = (operand(0)?, operand(1)?);
                match right.as_constant() {
                    Some(factor) => left.times(factor),
                    None => right.times(left.as_constant()?),
                }
            }
            Opcode::Ishl => operand(0)?.times(1 << operand(1)?.as_constant()?.rem_euclid(bits.into())),
            Opcode::Ireduce => Self { bits, ..operand(0)? }.normalised(),
            _ => return None,
        })
    }

    fn normalised(mut self) -> Self {
        for term in self.terms.iter_mut() {
            term.1 = wrapped(term.1, self.bits);
        }
        self.terms.retain(|&mut (term, factor)| factor != 0 || matches!(term, Term::Extended(_)));
        self.terms.sort_unstable();
        Self { constant: wrapped(self.constant, self.bits), ..self }
    }

    /// `self + factor * other`.
    pub(crate) fn plus(mut self, factor: i64, other: &Self) -> Self {
        for &(term, times) in &other.terms {
            match self.terms.iter_mut().find(|own| own.0 == term) {
                Some(own) => own.1 = own.1.wrapping_add(times.wrapping_mul(factor)),
                None => self.terms.push((term, times.wrapping_mul(factor))),
            }
        }
        self.offset(other.constant.wrapping_mul(factor))
    }

    pub(crate) fn offset(self, by: i64) -> Self {
        Self { constant: self.constant.wrapping_add(by), ..self }.normalised()
    }

    pub(crate) fn times(&self, factor: i64) -> Self {
        Self::constant(0, self.bits).plus(factor, self)
    }

    pub(crate) fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// `self - other`, if the two have the same terms. It holds wherever either of them does.
    pub(crate) fn distance_from(&self, other: &Self) -> Option<i64> {
        (self.terms == other.terms).then(|| wrapped(self.constant.wrapping_sub(other.constant), self.bits))
    }
}

pub(super) fn wrapped(number: i64, bits: u32) -> i64 {
    number << (64 - bits) >> (64 - bits)
}
