//! Values as sums of other values. Machine arithmetic wraps, so a sum is either known to be exact, or comes with its width.

use smallvec::SmallVec;

use super::index::Decided;
use super::linear::{Atom, Linear, Part};
use super::loops::Induction;
use super::{Facts, Kind, Relation, Shape};
use crate::artifact::{Builtin, RegionId, RegionKind};
use crate::code::{BlockId, Called, JUNK, Node, Value};
use crate::machine::{Arithmetic, Operator, mask};

/// How many operations are looked through at once.
const EXPANSION: u32 = 6;

/// A longer sum is one unknown, wherever it is met. Two expansions that reach it at different depths then agree.
const MAX_TERMS_LOOKED_THROUGH: u8 = 4;

fn term_counts(facts: &Facts) -> Vec<u8> {
    let mut counts: Vec<u8> = Vec::with_capacity(facts.code.ssa.nodes.len());
    for node in &facts.code.ssa.nodes {
        let count =
            |value: Value| if counts[value as usize] > MAX_TERMS_LOOKED_THROUGH { 1 } else { counts[value as usize] };
        counts.push(match *node {
            Node::Constant(_) => 0,
            Node::Binary(Arithmetic { operator: Operator::Add | Operator::Subtract, .. }, left, right) => {
                count(left) + count(right)
            }
            Node::Extend { from, .. } => count(from),
            _ => 1,
        });
    }
    counts
}

#[derive(Clone, Copy)]
pub(crate) struct Sums<'a> {
    pub(super) facts: &'a Facts<'a>,
    /// `None` to trust no branch, as speculation does not.
    pub(super) decided: Option<&'a Decided>,
}

impl Sums<'_> {
    pub(super) fn bounds_of(self, value: Value, bits: u8) -> (u64, u64) {
        let shape = self.facts.shape(value);
        let is_offset = bits == 64 && matches!(shape.kind, Kind::Region { .. });
        let range = if is_offset { shape.range } else { shape.as_number().low_bits(bits) };
        (range.min, range.max)
    }

    /// A sum that equals the low bits of a number, or the offset of a pointer into a region.
    pub(crate) fn of(self, value: Value, bits: u8) -> Linear {
        self.expand(value, bits, EXPANSION)
    }

    /// What a guard surely chooses.
    pub(super) fn chosen(self, value: Value) -> Option<Value> {
        self.decided?.get(&value).copied()
    }

    fn expand(self, value: Value, bits: u8, depth: u32) -> Linear {
        let ((min, max), shape) = (self.bounds_of(value, bits), self.facts.shape(value));
        if min == max && !shape.may_be_null {
            return Linear::constant(min);
        }
        match self.facts.node(value) {
            _ if depth == 0 => {}
            Node::Extend { from, bits: own, is_signed }
                if !is_signed || bits <= own || shape.as_number().max < 1 << (own - 1) =>
            {
                return self.expand(from, bits.min(own), depth - 1);
            }
            Node::Partial { from, bits: valid } if bits <= valid => return self.expand(from, bits, depth - 1),
            Node::Select { .. } if let Some(chosen) = self.chosen(value) => return self.expand(chosen, bits, depth),
            _ => {}
        }
        let atom = Atom { value, part: Part::Bits(if shape.as_number().max <= mask(bits) { 64 } else { bits }) };
        let terms = self.facts.term_counts.get_or_init(|| term_counts(self.facts))[value as usize];
        match self.arithmetic(atom, depth) {
            _ if terms > MAX_TERMS_LOOKED_THROUGH && shape.kind.is_number() => atom.into(),
            Some((sum, bits))
                if self.range(&sum, None).is_some_and(|(min, max)| min >= 0 && max <= mask(bits).into()) =>
            {
                sum
            }
            _ => atom.into(),
        }
    }

    /// A sum that the atom equals modulo two to some number of bits, and that number. The atom has no more bits.
    fn arithmetic(self, Atom { value, part }: Atom, depth: u32) -> Option<(Linear, u8)> {
        let facts = self.facts;
        let (Part::Bits(wanted), Node::Binary(Arithmetic { operator, bits }, left, right), 1..) =
            (part, facts.node(value), depth)
        else {
            return None;
        };
        let bits = bits.min(wanted);
        let is_offset = bits == 64 && matches!(facts.shape(value).kind, Kind::Region { .. });
        if !is_offset && ![left, right].iter().all(|&operand| facts.shape(operand).kind.is_number()) {
            return None;
        }
        // A large constant is more likely to be meant as a negative one.
        let signed = |constant: u64| (constant << (64 - bits)).cast_signed() >> (64 - bits);
        let constant = |own: Value| match *facts.shape(own) {
            Shape { kind: Kind::Region { .. }, range, may_be_null: false } => range.constant(),
            shape => shape.as_number().constant(),
        };
        // A pointer may go below its region on the way, and only the whole sum has to be exact.
        let through_subtraction = |own: Value| {
            let Node::Binary(Arithmetic { operator: Operator::Subtract, bits: 64 }, ..) = facts.node(own) else {
                return None;
            };
            let (sum, _) = self
                .arithmetic(Atom { value: own, part }, depth - 1)
                .filter(|_| is_offset && !facts.shape(own).kind.is_number())?;
            Some(sum)
        };
        let operand = |own| match constant(own) {
            Some(constant) => Linear::constant(signed(constant)),
            None => through_subtraction(own).unwrap_or_else(|| self.expand(own, bits, depth - 1)),
        };
        let sum = match (constant(left), operator, constant(right)) {
            (_, Operator::Add, _) => operand(left).add(1, &operand(right)),
            (Some(constant), Operator::Subtract, _) => Linear::constant(constant & mask(bits)).minus(&operand(right)),
            (_, Operator::Subtract, _) => operand(left).minus(&operand(right)),
            (_, Operator::Multiply, Some(factor)) => operand(left).times(signed(factor)),
            (Some(factor), Operator::Multiply, _) => operand(right).times(signed(factor)),
            (_, Operator::ShiftLeft, Some(amount @ ..32)) => operand(left).times(1 << amount),
            _ => None,
        };
        Some((sum?, bits))
    }

    /// As `arithmetic`, for anything that has such a sum.
    pub(super) fn definition(self, atom: Atom) -> Option<(Linear, u8)> {
        if let Some(found) = self.arithmetic(atom, EXPANSION) {
            return Some(found);
        }
        match (atom.part, self.facts.shape(atom.value).kind) {
            (Part::Bits(64), kind @ Kind::Region { .. }) => {
                let Some(Induction { header, start, step, .. }) = self.facts.induction(atom.value) else {
                    let (index, bits) = self.facts.index_beside(atom.value)?;
                    return Some((self.of(index, bits), 64));
                };
                let start = start.filter(|&start| self.facts.shape(start).kind == kind)?;
                Some((self.of(start, 64).add(step, &self.turns(header).into())?, 64))
            }
            (Part::Bits(bits @ ..64), kind) if kind.is_number() => Some((self.of(atom.value, 64), bits)),
            _ => None,
        }
    }

    /// If the atom is a right shift by a constant: what is shifted, and what that divides it by.
    pub(super) fn quotient(self, atom: Atom) -> Option<(Linear, i64)> {
        let (Part::Bits(64), Node::Binary(Arithmetic { operator: Operator::ShiftRight, bits }, whole, amount)) =
            (atom.part, self.facts.node(atom.value))
        else {
            return None;
        };
        let amount = self.facts.code.ssa.constant(amount).filter(|&amount| amount < u64::from(bits - 1))?;
        self.facts.shape(whole).kind.is_number().then(|| (self.of(whole, bits), 1 << amount))
    }

    /// As `quotient`, for a product with a reciprocal. It may be less than the true quotient.
    pub(super) fn low_quotient(self, atom: Atom) -> Option<(Linear, i64)> {
        let Node::Binary(Arithmetic { operator: Operator::MultiplyHigh, bits: 64 }, left, right) =
            self.facts.node(atom.value)
        else {
            return None;
        };
        let by_constant = |whole: Value, reciprocal: Value| {
            let divisor = u64::MAX.checked_div(self.facts.shape(reciprocal).as_number().constant()?)?;
            let is_plain = atom.part == Part::Bits(64) && self.facts.shape(whole).kind.is_number();
            Some((self.of(whole, 64), i64::try_from(divisor).ok().filter(|_| is_plain)?))
        };
        by_constant(left, right).or_else(|| by_constant(right, left))
    }

    pub(crate) fn is_from_an_opaque_instruction(self, pointer: Value) -> bool {
        let facts = self.facts;
        let unguarded = facts.guard(facts.without_constant(pointer).0).map_or(pointer, |(inner, _)| inner);
        let mut pending = vec![(unguarded, EXPANSION)];
        while let Some((value, depth)) = pending.pop() {
            match facts.node(value) {
                Node::Unknown { bits: ..64 } => return true,
                Node::Extend { from, .. } if depth > 0 => pending.push((from, depth - 1)),
                Node::Binary(_, left, right) if depth > 0 => pending.extend([(left, depth - 1), (right, depth - 1)]),
                _ => {}
            }
        }
        false
    }

    /// If the atom is an object that the runtime has just allocated, its size.
    pub(super) fn size_of_new_object(self, atom: Atom) -> Option<Linear> {
        let (facts, code) = (self.facts, self.facts.code);
        let (Part::Bits(32), Node::Returned { call, register }) = (atom.part, facts.node(atom.value)) else {
            return None;
        };
        let call = &code.ssa.calls[call as usize];
        let [.., size] = facts.builtin_arguments(call);
        let is_object = matches!(code.frames.calls[call.site as usize].called, Called::Builtin(Builtin::NewObject))
            && register == facts.subject.artifact.settings.target.convention().results[0]
            && facts.shape(size).kind.is_number();
        is_object.then(|| self.of(size, 32))
    }

    pub(super) fn atom_range(self, atom: Atom, region: Option<RegionId>) -> Option<(u64, u64)> {
        Some(match atom.part {
            Part::Bits(bits) => self.bounds_of(atom.value, bits),
            Part::Turns(_) => (0, u64::MAX),
            Part::RegionLength => {
                let region = self.facts.subject.instance.region(region?);
                match region.kind {
                    RegionKind::Elements(count) if self.facts.subject.function.index.is_none() => (count, count),
                    _ => (region.min_length, region.max_length),
                }
            }
        })
    }

    pub(super) fn range(self, sum: &Linear, region: Option<RegionId>) -> Option<(i128, i128)> {
        let (mut min, mut max) = (sum.constant, sum.constant);
        for &(atom, times) in &sum.terms {
            let ((least, most), times) = (self.atom_range(atom, region)?, i128::from(times));
            let (low, high) = if times > 0 { (least, most) } else { (most, least) };
            (min, max) = (min.checked_add(times * i128::from(low))?, max.checked_add(times * i128::from(high))?);
        }
        Some((min, max))
    }

    /// A difference that is found to be at most `max` has not wrapped, if it would then be larger. That is how one
    /// comparison tests both ends of a range.
    pub(super) fn unwrapped(self, wrapped: &Linear, max: u64) -> Option<Linear> {
        let (0, &[(atom, 1)]) = (wrapped.constant, &wrapped.terms[..]) else { return None };
        let (sum, bits) = self.arithmetic(atom, EXPANSION)?;
        let ((least, most), top) = (self.range(&sum, None)?, i128::from(mask(bits)));
        (most <= top && top + least >= max.into()).then_some(sum)
    }

    /// `sum` with one of the values that a select or a phi may be. An offset stands only for an offset.
    pub(super) fn choose(self, sum: &Linear, atom: Atom, bits: u8, choice: Value) -> Option<Linear> {
        let (own, other) = (self.facts.shape(atom.value).kind, self.facts.shape(choice).kind);
        let is_alike = match (own, other) {
            (Kind::Region { region, .. }, Kind::Region { region: other, .. }) => region == other && bits == 64,
            _ => own.is_number() && other.is_number(),
        };
        sum.replace(atom, &self.of(choice, bits)).filter(|_| is_alike && choice != JUNK)
    }

    pub(super) fn turns(self, header: BlockId) -> Atom {
        Atom { value: self.facts.code.ssa.first_values[header as usize], part: Part::Turns(header) }
    }

    /// A sum that a value's bits equal modulo 2^64, with the induction variables of a loop in terms of its turns.
    pub(super) fn in_turns(self, value: Value, header: BlockId) -> Option<Linear> {
        self.expand_in_turns(value, header, EXPANSION + 2)
    }

    fn expand_in_turns(self, value: Value, header: BlockId, depth: u32) -> Option<Linear> {
        let (facts, operand) = (self.facts, |own| self.expand_in_turns(own, header, depth - 1));
        let constant = |own| facts.code.ssa.constant(own).map(u64::cast_signed);
        match facts.node(value) {
            Node::Constant(own) => Some(Linear::constant(own.cast_signed())),
            _ if depth == 0 => None,
            Node::Binary(Arithmetic { operator, bits: 64 }, left, right) => {
                match (constant(left), operator, constant(right)) {
                    (_, Operator::Add, _) => operand(left)?.add(1, &operand(right)?),
                    (_, Operator::Subtract, _) => operand(left)?.minus(&operand(right)?),
                    (_, Operator::Multiply, Some(factor)) => operand(left)?.times(factor),
                    (Some(factor), Operator::Multiply, _) => operand(right)?.times(factor),
                    (_, Operator::ShiftLeft, Some(amount @ 0..32)) => operand(left)?.times(1 << amount),
                    _ => Some(self.of(value, 64)),
                }
            }
            _ => match facts.induction(value).filter(|induction| induction.header == header) {
                Some(Induction { start, step, .. }) => operand(start?)?.add(step, &self.turns(header).into()),
                None if facts.shape(value).kind.is_number() => Some(self.of(value, 64)),
                // A pointer has to cancel.
                None => Some(Atom { value, part: Part::Bits(64) }.into()),
            },
        }
    }

    /// The values that a relation says something of.
    pub(super) fn mentioned(self, relation: Relation) -> SmallVec<[Value; 8]> {
        let mut values = SmallVec::new();
        for (atom, _) in [relation.left, relation.right].into_iter().flat_map(|side| self.of(side, relation.bits).terms)
        {
            values.push(atom.value);
            let inner = self.definition(atom).map(|own| own.0).or_else(|| Some(self.quotient(atom)?.0));
            values.extend(inner.into_iter().flat_map(|sum| sum.terms).map(|(own, _)| own.value));
        }
        if values.iter().any(|&value| matches!(self.facts.shape(value).kind, Kind::Length { .. })) {
            values.push(Atom::REGION_LENGTH.value);
        }
        values.sort_unstable();
        values.dedup();
        values
    }
}
