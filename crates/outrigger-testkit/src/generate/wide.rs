//! Wide products, carry chains and results returned through memory, in many spellings and now and then with one fault.

use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};

use super::writer::Writer;

const LOW: u64 = 0xffff_ffff;

/// One in this many masks, shifts and comparisons is wrong.
const FAULT_ODDS: usize = 48;

impl Writer<'_, '_, '_> {
    pub(super) fn wide_arithmetic(&mut self) -> Value {
        let mut results = match self.choices.below(8) {
            0..=2 => self.wide_product().into(),
            3 | 4 => self.wide_sum().into(),
            5 | 6 => self.limbs(),
            _ => {
                let (opcode, value, amount) =
                    (self.choices.pick(&[Ishl, Ushr, Sshr]), self.value(I128), self.choices.below(130));
                vec![self.shift(opcode, value, amount)]
            }
        };
        self.choices.permute(&mut results);
        let last = results.pop().expect("there is a result");
        for result in results {
            self.publish(result);
        }
        last
    }

    /// Often an edge value, picked at run time so that it is not folded. Now and then it is cut from a wider one.
    fn word(&mut self) -> Value {
        let value = self.value(I64);
        match self.choices.below(8) {
            0..=2 => {
                let edge = self.choices.pick(&[0, 1, LOW, LOW + 1, LOW + 2, 1 << 63, u64::MAX, u64::MAX, !LOW]);
                let (edge, condition) = (self.constant(I64, edge), self.condition());
                self.builder.ins().select(condition, edge, value)
            }
            3 => self.with(Band, value, (1 << 44) - 1),
            4 => self.shift(Ushr, value, 13),
            _ => value,
        }
    }

    fn with(&mut self, opcode: Opcode, value: Value, bits: u64) -> Value {
        let constant = self.constant(I64, bits);
        self.binary(opcode, value, constant)
    }

    fn by_32(&mut self, opcode: Opcode, value: Value) -> Value {
        let amount = if self.choices.one_in(FAULT_ODDS) { self.choices.pick(&[31, 33]) } else { 32 };
        self.shift(opcode, value, amount)
    }

    fn low_half(&mut self, value: Value) -> Value {
        if self.choices.one_in(3) {
            let narrow = self.resize(I32, value);
            return self.resize(I64, narrow);
        }
        let mask =
            if self.choices.one_in(FAULT_ODDS) { self.choices.pick(&[LOW >> 1, LOW << 1 | 1, LOW - 1]) } else { LOW };
        self.with(Band, value, mask)
    }

    fn less(&mut self, a: Value, b: Value) -> Value {
        use IntCC::*;
        let code = if self.choices.one_in(FAULT_ODDS) {
            self.choices.pick(&[UnsignedLessThanOrEqual, SignedLessThan])
        } else {
            UnsignedLessThan
        };
        if self.choices.one_in(4) {
            self.builder.ins().icmp(code.swap_args(), b, a)
        } else {
            self.builder.ins().icmp(code, a, b)
        }
    }

    /// In any order, and now and then without one of them.
    fn total(&mut self, terms: &[Value]) -> Value {
        let mut terms = terms.to_vec();
        self.choices.permute(&mut terms);
        let skipped = usize::from(terms.len() > 1 && self.choices.one_in(FAULT_ODDS));
        terms.into_iter().skip(skipped).reduce(|sum, term| self.either_order(Iadd, sum, term)).expect("there is a term")
    }

    /// The sum or the difference, and the carry or the borrow as an `i8`.
    fn with_carry(&mut self, subtracts: bool, a: Value, b: Value) -> [Value; 2] {
        let result = if subtracts { self.binary(Isub, a, b) } else { self.either_order(Iadd, a, b) };
        let (less, more) = match (subtracts, self.choices.below(8)) {
            (true, 0..=5) => (a, b),
            (true, _) => (a, result),
            (false, 0..=3) => (result, a),
            (false, 4..=6) => (result, b),
            (false, _) => (self.unary(Bnot, a), b),
        };
        [result, self.less(less, more)]
    }

    /// The low half and the high half.
    fn wide_product(&mut self) -> [Value; 2] {
        let x = self.word();
        let y = if self.choices.one_in(8) { x } else { self.word() };
        let spelling = self.choices.below(5);
        let down = if spelling == 4 { Sshr } else { Ushr };
        let ([xl, yl], [xh, yh]) = ([x, y].map(|word| self.low_half(word)), [x, y].map(|word| self.by_32(down, word)));
        let [ll, mut lh, mut hl, hh] =
            [(xl, yl), (xl, yh), (xh, yl), (xh, yh)].map(|(a, b)| self.either_order(Imul, a, b));
        if self.choices.one_in(2) {
            (lh, hl) = (hl, lh);
        }
        let carried = self.by_32(Ushr, ll);
        let (middle, mut terms) = match spelling {
            // compiler-rt, Go, and with signs Hacker's Delight.
            0 | 4 => {
                let first = self.total(&[hl, carried]);
                let kept = self.low_half(first);
                let second = self.total(&[lh, kept]);
                (second, vec![hh, self.by_32(down, first), self.by_32(down, second)])
            }
            // xxHash.
            1 => {
                let kept = self.low_half(hl);
                let cross = self.total(&[carried, kept, lh]);
                (cross, vec![hh, self.by_32(Ushr, hl), self.by_32(Ushr, cross)])
            }
            // By columns.
            2 => {
                let kept = [self.low_half(hl), self.low_half(lh), carried];
                let column = self.total(&kept);
                (column, vec![hh, self.by_32(Ushr, hl), self.by_32(Ushr, lh), self.by_32(Ushr, column)])
            }
            // With comparisons for the carries.
            _ => {
                let [cross, first] = self.with_carry(false, lh, hl);
                let raised = self.by_32(Ishl, cross);
                let second = self.with_carry(false, ll, raised)[1];
                let [first, second] = [first, second].map(|flag| self.resize(I64, flag));
                (self.total(&[cross, carried]), vec![hh, self.by_32(Ushr, cross), self.by_32(Ishl, first), second])
            }
        };
        if self.choices.one_in(3) {
            // The rest of `__multi3`, with signs or with any high halves.
            for (factor, other) in [(x, y), (y, x)] {
                let high = if self.choices.one_in(4) { self.word() } else { self.shift(Sshr, other, 63) };
                terms.push(self.either_order(Imul, factor, high));
            }
        }
        let (raised, kept, join) = (self.by_32(Ishl, middle), self.low_half(ll), self.choices.pick(&[Bor, Iadd, Bxor]));
        let low = if self.choices.one_in(3) { self.binary(Imul, x, y) } else { self.either_order(join, raised, kept) };
        [low, self.total(&terms)]
    }

    /// A sum of 128-bit terms, in halves.
    fn wide_sum(&mut self) -> [Value; 2] {
        let mut terms: Vec<[Value; 2]> = (0..2 + self.choices.below(4))
            .map(|_| {
                let (a, b) = (self.word(), self.word());
                if self.choices.one_in(3) { [a, b] } else { [self.binary(Imul, a, b), self.binary(Umulhi, a, b)] }
            })
            .collect();
        if self.choices.one_in(2) {
            terms = self.through_a_frame(&terms);
        }
        let sum = terms.into_iter().reduce(|[low, high], [term_low, term_high]| {
            let subtracts = self.choices.one_in(4);
            let ([low, flag], opcode) =
                (self.with_carry(subtracts, low, term_low), if subtracts { Isub } else { Iadd });
            let high = if self.choices.one_in(4) { high } else { self.binary(opcode, high, term_high) };
            if self.choices.one_in(12) {
                self.publish(low);
            }
            let (carry, opcode) = match self.choices.one_in(6) {
                true => (self.builder.ins().bmask(I64, flag), if subtracts { Iadd } else { Isub }),
                false => (self.resize(I64, flag), opcode),
            };
            [low, self.binary(opcode, high, carry)]
        });
        sum.expect("there is a term")
    }

    /// An addition or a subtraction of several limbs.
    fn limbs(&mut self) -> Vec<Value> {
        let (subtracts, mut results) = (self.choices.one_in(2), Vec::new());
        let (a, b) = (self.word(), self.word());
        let [first, flag] = self.with_carry(subtracts, a, b);
        results.push(first);
        let mut carry = self.resize(I64, flag);
        for _ in 0..1 + self.choices.below(5) {
            if self.choices.one_in(16) {
                carry = self.word();
            }
            let mut terms = [self.word(), self.word(), carry];
            self.choices.permute(&mut terms[usize::from(subtracts)..]);
            let [partial, one] = self.with_carry(subtracts, terms[0], terms[1]);
            let [result, other] = self.with_carry(subtracts, partial, terms[2]);
            let flag = match self.choices.below(4) {
                0 => {
                    let (is_equal, is_less) =
                        (self.builder.ins().icmp(IntCC::Equal, result, terms[0]), self.less(result, terms[0]));
                    let carry_in = self.resize(I8, carry);
                    self.builder.ins().select(is_equal, carry_in, is_less)
                }
                spelling => {
                    let ty = self.choices.pick(&[I8, I32, I64]);
                    let [one, other] = [one, other].map(|flag| self.resize(ty, flag));
                    self.either_order(if spelling == 1 { Iadd } else { Bor }, one, other)
                }
            };
            carry = self.resize(I64, flag);
            if self.choices.one_in(2) { self.publish(result) } else { results.push(result) }
        }
        results.push(carry);
        results
    }
}
