//! Divisions by constants. Cranelift makes products of the wider ones, which are recognised here, and leaves the narrow ones.
//!
//! ```text
//! x - (x * 0xaaaa_aaab >> 33) * 3 == 0          x * inverse(3) <= 0x5555_5555, modulo 2^32
//! ```

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode};

use super::graph::{Graph, Id, Op, Range, View};
use crate::analysis::pattern;

/// The shifts and sums round the product, in the longest spelling of a quotient.
const MAX_DEPTH: u32 = 3;

/// `dividend * magic >> shift`, on unbounded integers.
#[derive(Clone, Copy)]
struct Scaled {
    dividend: Id,
    magic: i128,
    shift: u32,
}

impl Scaled {
    /// If so, its value is between zero and the dividend.
    fn is_fraction(self) -> bool {
        (1..=1 << self.shift).contains(&self.magic)
    }
}

pub(super) fn is_division(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem)
}

/// The divisor, if `inst` divides by a constant above 1, and so cannot trap.
pub(super) fn constant_divisor(dfg: &DataFlowGraph, inst: Inst) -> Option<i128> {
    if !is_division(dfg.insts[inst].opcode()) {
        return None;
    }
    pattern::signed(dfg, dfg.inst_args(inst)[1]).map(i128::from).filter(|&divisor| divisor > 1)
}

impl Graph {
    /// The quotient or the remainder of at most 16 bits that `opcode` gives.
    pub(super) fn divided(&mut self, opcode: Opcode, bits: u32, dividend: Id, divisor: i128) -> Id {
        let dividend = self.exact(dividend, View { bits, is_signed: matches!(opcode, Opcode::Sdiv | Opcode::Srem) });
        let (magic, zero) = (self.constant((1 << 32) / divisor + 1), self.constant(0));
        let product = self.node(Op::Mul, &[dividend, magic]);
        let mut quotient = self.shifted_right(product, 32);
        if self[dividend].range.0 < 0 {
            let is_negative = self.node(Op::Compare(IntCC::SignedLessThan), &[dividend, zero]);
            let correction = self.flag(is_negative);
            quotient = self.node(Op::Add, &[quotient, correction]);
        }
        if matches!(opcode, Opcode::Udiv | Opcode::Sdiv) { quotient } else { self.rest(dividend, quotient, divisor) }
    }

    /// The difference of `operands`, with its true range, if it is a remainder.
    pub(super) fn remainder(&mut self, operands: [Id; 2], bits: u32) -> Option<Id> {
        let (dividend, quotient, divisor) = self.division(operands, bits)?;
        let quotient = self.exact(quotient, View { bits, is_signed: self[dividend].range.0 < 0 });
        Some(self.rest(dividend, quotient, divisor))
    }

    /// Both nodes must be exact.
    fn rest(&mut self, dividend: Id, quotient: Id, divisor: i128) -> Id {
        let factor = self.constant(divisor);
        let multiple = self.node(Op::Mul, &[quotient, factor]);
        let rest = self.node(Op::Sub, &[dividend, multiple]);
        self.nodes[rest].range = Range(if self[dividend].range.0 < 0 { 1 - divisor } else { 0 }, divisor - 1);
        rest
    }

    /// The mask of `Equal` or `NotEqual`, if that compares a remainder with zero.
    pub(super) fn divisibility(&mut self, condition: IntCC, sides: [Id; 2], bits: u32) -> Option<Id> {
        let operands = match self.as_constant(sides[1]) {
            Some(0) => self.operands(self.bare(sides[0], bits), &Op::Sub)?,
            _ => sides,
        };
        let (dividend, divisor) = match self.division(operands, bits) {
            Some((dividend, _, divisor)) => (dividend, divisor),
            None => (operands[0], self.power_rounded_to(operands, bits)?),
        };
        let (power, odd) = (1 << divisor.trailing_zeros(), divisor >> divisor.trailing_zeros());
        let of_power = (power > 1).then(|| {
            let [low_bits, zero] = [power - 1, 0].map(|number| self.constant(number));
            let low = self.node(Op::And, &[dividend, low_bits]);
            self.node(Op::Compare(condition), &[low, zero])
        });
        let of_odd = (odd > 1).then(|| self.is_multiple_of_odd(condition, dividend, odd));
        match of_power.zip(of_odd) {
            Some((a, b)) => Some(self.node(if condition == IntCC::Equal { Op::And } else { Op::Or }, &[a, b])),
            None => of_power.or(of_odd),
        }
    }

    /// A product with the inverse of `odd` permutes the residues, and takes each multiple to its quotient. The quotients
    /// are then moved to the bottom of the signed numbers.
    fn is_multiple_of_odd(&mut self, condition: IntCC, dividend: Id, odd: i128) -> Id {
        let Range(least, most) = self[dividend].range;
        let bits = if most - least < 1 << 16 { 16 } else { 32 };
        // Each step of Newton's doubles the correct bits, from three.
        let inverse = (0..4).fold(odd, |inverse, _| (inverse * (2 - odd * inverse)).rem_euclid(1 << bits));
        let (first, last, bottom) = (-(-least).div_euclid(odd), most.div_euclid(odd), -1 << (bits - 1));
        let [inverse, offset, top, above] =
            [inverse, bottom - first, bottom + last - first, bottom + last - first + 1].map(|own| self.constant(own));
        if last < first {
            return self.constant(if condition == IntCC::Equal { 0 } else { -1 });
        }
        let product = self.node(Op::Mul, &[dividend, inverse]);
        let moved = self.node(Op::Add, &[product, offset]);
        let moved = self.exact(moved, View { bits, is_signed: true });
        let sides = if condition == IntCC::Equal { [moved, above] } else { [top, moved] };
        self.node(Op::Compare(IntCC::SignedLessThan), &sides)
    }

    /// The power of two, if `rounded` is a multiple of it that is less than that from `value`.
    fn power_rounded_to(&self, [value, rounded]: [Id; 2], bits: u32) -> Option<i128> {
        let (sum, mask) = self.with_constant(self.bare(rounded, bits), &Op::And)?;
        let power = Some(-mask).filter(|power| (2..1 << bits).contains(power) && power.count_ones() == 1)?;
        let [a, b] = self.operands(self.bare(sum, bits), &Op::Add)?;
        let is_biased = |own: Id, bias: Id| {
            self.bare(own, bits) == self.bare(value, bits) && self[bias].range.0 >= 0 && self[bias].range.1 < power
        };
        (is_biased(a, b) || is_biased(b, a)).then_some(power)
    }

    /// The exact dividend, the quotient and the divisor, if `multiple` is the last two's product and `value` the first.
    fn division(&self, [value, multiple]: [Id; 2], bits: u32) -> Option<(Id, Id, i128)> {
        let (quotient, divisor) = self.with_constant(self.bare(multiple, bits), &Op::Mul).filter(|_| bits <= 32)?;
        let scaled = self.rounded_to_zero(quotient, bits).filter(|_| (2..1 << bits).contains(&divisor))?;
        let (Scaled { dividend, magic, shift }, range) = (scaled, self[scaled.dividend].range);
        // Granlund and Montgomery's bound. Below zero the product must also fall short of an exact quotient.
        let error = magic * divisor - (1 << shift);
        let is_exact = error >= i128::from(range.0 < 0)
            && error.saturating_mul(range.1) < 1 << shift
            && error.saturating_mul(-range.0) <= 1 << shift;
        let fits = range.fits(View { bits, is_signed: range.0 < 0 });
        let is_its_own = self.bare(dividend, bits) == self.bare(value, bits);
        (scaled.is_fraction() && is_exact && fits && is_its_own).then_some((dividend, quotient, divisor))
    }

    /// What `id` is congruent to, but for 1 that it adds where the dividend is negative.
    fn rounded_to_zero(&self, id: Id, bits: u32) -> Option<Scaled> {
        if let Some(scaled) = self.scaled(id, bits, MAX_DEPTH) {
            return Some(scaled).filter(|_| self[scaled.dividend].range.0 >= 0);
        }
        let [a, b] = self.operands(self.bare(id, bits), &Op::Add)?;
        [(a, b), (b, a)].into_iter().find_map(|(floor, sign)| {
            let (scaled, signed) = (self.scaled(floor, bits, MAX_DEPTH)?, self.top_bit_of(sign, bits)?);
            let is_its_sign = [floor, scaled.dividend].iter().any(|&own| self.bare(own, bits) == signed);
            (is_its_sign && self[scaled.dividend].range.fits(View { bits, is_signed: true })).then_some(scaled)
        })
    }

    /// The bare node of which `flag` is the top bit.
    fn top_bit_of(&self, flag: Id, bits: u32) -> Option<Id> {
        let (whole, is_signed) = match self.operands(flag, &Op::Shr(bits - 1)) {
            Some([whole]) => (whole, false),
            None => {
                let [whole, zero] = self.operands(self.mask_of(flag)?, &Op::Compare(IntCC::SignedLessThan))?;
                (Some(whole).filter(|_| self.as_constant(zero) == Some(0))?, true)
            }
        };
        self[whole].range.fits(View { bits, is_signed }).then(|| self.bare(whole, bits))
    }

    /// What `id` is congruent to in its low `bits`.
    fn scaled(&self, id: Id, bits: u32, depth: u32) -> Option<Scaled> {
        let id = self.bare(id, bits);
        let inner = |operand: Id| self.scaled(operand, bits, depth.checked_sub(1)?);
        // Whether `node` is the one number between zero and the dividend that it is congruent to.
        let is_exact = |node: Id, scaled: Scaled| {
            let Range(least, most) = self.joint_range(&[node, scaled.dividend]).union(Range(0, 0));
            scaled.is_fraction() && most - least < 1 << bits
        };
        let found = match (&self[id].op, &self[id].operands[..]) {
            (&Op::Shr(shift), &[operand]) => match self.with_constant(operand, &Op::Mul) {
                Some((dividend, magic)) => Scaled { dividend, magic, shift },
                None => {
                    let scaled = inner(operand).filter(|&scaled| is_exact(operand, scaled))?;
                    Scaled { shift: scaled.shift + shift, ..scaled }
                }
            },
            // A magic number's top bit is added as `high + x`, or without overflow as `high + (x - high >> 1)`.
            (Op::Add, &[a, b]) => [(a, b), (b, a)].into_iter().find_map(|(high, other)| {
                let scaled = inner(high)?;
                let whole = Scaled { magic: scaled.magic + (1 << scaled.shift), ..scaled };
                if self.bare(other, bits) == self.bare(scaled.dividend, bits) {
                    return Some(whole);
                }
                let [gap] = self.operands(other, &Op::Shr(1))?;
                let sides: [Id; 2] = self.operands(self.bare(gap, bits), &Op::Sub)?;
                let is_gap =
                    sides.map(|side| self.bare(side, bits)) == [scaled.dividend, high].map(|own| self.bare(own, bits));
                (is_gap && is_exact(gap, scaled)).then_some(Scaled { shift: whole.shift + 1, ..whole })
            })?,
            _ => return None,
        };
        Some(found).filter(|found| found.shift <= 64)
    }
}
