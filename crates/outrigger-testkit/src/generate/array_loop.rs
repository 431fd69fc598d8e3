//! Describes a counted loop over arrays, for the CLIF and the wasm generators to spell.

use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::IntCC;

use super::Choices;

/// No loop takes more elements. That is past two turns of the widest unrolled vector loop.
pub(crate) const MAX_ELEMENTS: u64 = 159;

/// All of one integer type.
#[derive(Clone)]
pub(crate) enum Expression {
    /// Of this array, and this many fields ahead.
    Element(usize, usize),
    /// Of this array, as far from its end as the element is from its start.
    Mirrored(usize),
    /// The element's bit in this array, which is read in words of so many bytes.
    Bit(usize, usize),
    Constant(u64),
    Invariant,
    Index,
    /// The statement's own accumulator.
    Carried,
    /// That of the next statement, which has not taken this element yet.
    Following,
    Unary(Opcode, Box<Self>),
    Binary(Opcode, Box<[Self; 2]>),
    /// The low bits, extended as signed or not.
    Wrapped(u32, bool, Box<Self>),
    Flag(IntCC, Box<[Self; 2]>),
    /// Compares the first two, and gives the third or the fourth. It branches if the flag says so.
    Choice(IntCC, bool, Box<[Self; 4]>),
    /// The bits of `a * b - a` in single precision, for two small numbers.
    Float(Box<[Self; 2]>),
}

use Expression::*;

pub(crate) enum Statement {
    Accumulate(Expression),
    /// Adds this, as signed or not, and traps on overflow.
    CheckedSum(bool, Expression),
    /// To an array, a value for each field.
    Store(usize, Vec<Expression>),
    /// Nothing uses it, but its loads may trap.
    Unused(Expression),
    /// Traps unless this is zero.
    Check(Expression),
}

#[derive(Clone, Copy)]
pub(crate) struct Array {
    /// Of one field.
    pub bytes: usize,
    pub fields: usize,
    pub is_signed: bool,
    /// From the first byte of all arrays. They may overlap, and need not be aligned.
    pub offset: usize,
    /// Whether it ends where the memory does, or this many bytes later.
    pub overhang: Option<usize>,
}

impl Array {
    pub(crate) fn stride(&self) -> usize {
        self.bytes * self.fields
    }
}

/// Where the first statement's accumulator is stored each time.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    /// From the start of the first array.
    pub offset: i32,
    pub bytes: usize,
    /// Whether it is also loaded from there.
    pub is_loaded: bool,
}

pub(crate) struct ArrayLoop {
    pub bits: u32,
    pub arrays: [Array; 3],
    pub statements: Vec<Statement>,
    pub cell: Option<Cell>,
    /// How many elements a turn takes, and whether it starts with the last of them.
    pub unrolling: usize,
    pub is_reversed: bool,
    /// Whether the turns go from the arrays' ends to their starts.
    pub descends: bool,
    pub tests_at_top: bool,
    /// Between the index and the count.
    pub goes_on: IntCC,
    /// Whether each turn compares the index with another bound, and traps.
    pub checks_bounds: bool,
}

struct Describer<'a, 'b, 'data> {
    choices: &'a mut Choices<'b, 'data>,
    bits: u32,
    arrays: [Array; 3],
}

fn binary(opcode: Opcode, left: Expression, right: Expression) -> Expression {
    Binary(opcode, Box::new([left, right]))
}

impl ArrayLoop {
    pub(crate) fn new(choices: &mut Choices, widths: &[u32]) -> Self {
        let (bits, may_end_memory) = (choices.pick(widths), choices.one_in(3));
        let (usual, has_structures) = (choices.pick(&[1, 1, 2, 4, 4, 8]), choices.one_in(6));
        let arrays = [0, 1, 2].map(|index| {
            let bytes = if choices.one_in(4) { choices.pick(&[1, 2, 4, 8]) } else { usual }.min(bits as usize / 8);
            let offset = if choices.one_in(3) {
                choices.pick(&[0, 0, 1, 4, 8, 15, 16, 17, 64])
            } else {
                1300 * (index / 2) + 32 * index
            };
            let overhang = (may_end_memory && choices.one_in(2)).then(|| choices.pick(&[0, 0, 1, 40]));
            let fields = if has_structures && choices.one_in(2) { 2 + choices.below(3) } else { 1 };
            Array { bytes, fields, is_signed: choices.one_in(2), offset, overhang }
        });
        let (mut describer, mut statements) = (Describer { choices, bits, arrays }, Vec::new());
        match describer.choices.below(10) {
            9 => statements.extend(describer.position()),
            8 => statements.extend(describer.delays()),
            _ => {}
        }
        for _ in statements.len()..describer.choices.pick(&[1, 1, 1, 2, 3]) {
            statements.push(describer.statement());
        }
        let is_plain = describer.choices.one_in(if has_structures { 2 } else { 3 });
        let cell = choices.one_in(10).then(|| Cell {
            offset: choices.pick(&[-8, -8, -1, 0, 3, 130, 1290]),
            bytes: (bits as usize / 8).min(choices.pick(&[8, 8, 2, 1])),
            is_loaded: choices.one_in(2),
        });
        Self {
            bits,
            arrays,
            statements,
            cell,
            unrolling: if is_plain { 1 } else { choices.pick(&[1, 1, 2, 4, 4, 3, 8]) },
            is_reversed: choices.one_in(4),
            descends: choices.one_in(5),
            tests_at_top: choices.one_in(2),
            goes_on: choices.pick(&[
                IntCC::SignedLessThan,
                IntCC::UnsignedLessThan,
                IntCC::NotEqual,
                IntCC::SignedLessThanOrEqual,
            ]),
            checks_bounds: choices.one_in(6),
        }
    }

    /// Where a loop that descends starts, below its count.
    pub(crate) fn first_step(&self) -> usize {
        if self.goes_on == IntCC::SignedLessThanOrEqual { 0 } else { self.unrolling }
    }

    /// Those of a turn, in the order that it takes them.
    pub(crate) fn elements(&self) -> impl Iterator<Item = usize> {
        (0..self.unrolling).map(|element| if self.is_reversed { self.unrolling - 1 - element } else { element })
    }
}

impl Describer<'_, '_, '_> {
    fn statement(&mut self) -> Statement {
        let depth = self.choices.pick(&[0, 1, 1, 2, 3]);
        let term = self.expression(depth);
        if self.choices.one_in(24) {
            return Statement::Check(self.carry());
        }
        let next = match self.choices.below(24) {
            20 | 21 => {
                let (left, right) = (self.expression(0), self.expression(0));
                let chosen = [self.constant(), Invariant, Index, Index][self.choices.below(4)].clone();
                let arms = if self.choices.one_in(2) { [chosen, Carried] } else { [Carried, chosen] };
                self.choice([left, right, arms[0].clone(), arms[1].clone()])
            }
            22 | 23 => {
                let flag = self.flag(term);
                let own = if self.choices.one_in(2) { binary(Band, Carried, Constant(1)) } else { Carried };
                binary(self.choices.pick(&[Band, Bor, Bxor, Iadd]), own, flag)
            }
            16 => return Statement::Unused(term),
            17 => {
                // Only small terms leave the vector loop's sum standing.
                let (bits, is_signed) = (self.choices.pick(&[8, 16, 64]), self.choices.one_in(2));
                return Statement::CheckedSum(is_signed, Wrapped(bits, is_signed, term.into()));
            }
            18 => {
                let bit = Bit(1, self.choices.pick(&[1, 1, 4, 8]).min(self.bits as usize / 8));
                let operands = [bit, Constant(0), binary(Iadd, Carried, term), Carried];
                Choice(self.choices.pick(&[IntCC::NotEqual, IntCC::Equal]), self.choices.one_in(2), operands.into())
            }
            19 => binary(Iadd, Carried, self.constant()),
            0..4 => {
                let (array, mut fields) = (self.choices.pick(&[2, 2, 2, 0]), vec![term]);
                fields.extend((1..self.arrays[array].fields).map(|_| self.expression(depth)));
                return Statement::Store(array, fields);
            }
            4..9 => binary(self.choices.pick(&[Iadd, Iadd, Iadd, Isub]), Carried, term),
            9 => binary(self.choices.pick(&[Imul, Band, Bor, Bxor]), term, Carried),
            10 | 11 => self.extreme(Carried, term),
            12 => {
                let (bits, is_signed) = (self.choices.pick(&[8, 16, 32]), self.choices.one_in(2));
                let is_alike = !self.choices.one_in(8);
                self.extreme(
                    Wrapped(bits, is_signed, Carried.into()),
                    Wrapped(bits, is_signed == is_alike, term.into()),
                )
            }
            13 => {
                let factor = if self.choices.one_in(3) { Invariant } else { self.constant() };
                binary(self.choices.pick(&[Iadd, Isub, Bxor]), binary(Imul, Carried, factor), term)
            }
            14 => binary(
                Iadd,
                binary(self.choices.pick(&[Iadd, Isub]), binary(Ishl, Carried, Constant(5)), Carried),
                term,
            ),
            _ => {
                let joined = binary(self.choices.pick(&[Iadd, Iadd, Imul, Bxor]), Carried, term);
                Wrapped(self.choices.pick(&[8, 16, 32]), self.choices.one_in(2), joined.into())
            }
        };
        let (left, right) = (self.expression(0), self.expression(0));
        Statement::Accumulate(if self.choices.one_in(5) { self.choice([left, right, next, Carried]) } else { next })
    }

    /// The index of a minimum or a maximum, and then that extreme.
    fn position(&mut self) -> [Statement; 2] {
        let (bits, is_signed) = (self.choices.pick(&[32, 32, 16, 8, 64]), self.choices.one_in(2));
        let [term, own, following] =
            [self.expression(0), Carried, Following].map(|whole| Wrapped(bits, is_signed, whole.into()));
        let (condition, branches) = (self.condition(), self.choices.one_in(2));
        let second = if self.choices.one_in(4) { self.condition() } else { condition };
        [
            Choice(condition, branches, [term.clone(), following, Index, Carried].into()),
            Choice(second, branches, [term.clone(), own.clone(), term, own].into()),
        ]
        .map(Statement::Accumulate)
    }

    /// A sum that reads what the turn before has loaded, or the one before that, and what carries that over.
    fn delays(&mut self) -> Vec<Statement> {
        let depth = self.choices.pick(&[0, 0, 1]);
        let current = self.expression(depth);
        let term = binary(self.choices.pick(&[Isub, Bxor, Umin, Smax]), current.clone(), Following);
        let mut statements = vec![binary(Iadd, Carried, term), Following, current];
        if !self.choices.one_in(4) {
            statements.remove(1);
        }
        statements.into_iter().map(Statement::Accumulate).collect()
    }

    /// Of structures, something that mostly needs every field.
    fn element(&mut self) -> Expression {
        let array = self.choices.pick(&[0, 1, 0, 1, 2]);
        if self.arrays[array].fields == 1 && self.choices.one_in(16) {
            return Mirrored(array);
        }
        let mut whole = Element(array, usize::from(self.choices.one_in(12)));
        for field in 1..self.arrays[array].fields {
            whole = binary(self.choices.pick(&[Isub, Iadd, Bxor, Imul]), whole, Element(array, field));
        }
        whole
    }

    /// An extension of a sum beside the sum of the extensions. They differ only once the narrow sum wraps, which it does
    /// after a few turns or at any time.
    fn carry(&mut self) -> Expression {
        let (bits, is_signed) = (self.choices.pick(&[32, 8, 16]).min(self.bits), self.choices.one_in(2));
        let wrap = 1u64 << (bits - u32::from(is_signed));
        let narrow = match self.choices.below(8) {
            0..3 => binary(Iadd, Index, Constant(wrap - self.choices.below(100) as u64)),
            3 => binary(Isub, Constant(wrap + self.choices.below(100) as u64), Index),
            4 => binary(Iadd, Index, Invariant),
            5 | 6 => Carried,
            _ => Element(0, 0),
        };
        let addend = Constant(self.choices.pick(&[1, 1, 4, 100, u64::MAX]));
        let extension_of_sum = Wrapped(bits, is_signed, binary(Iadd, narrow.clone(), addend.clone()).into());
        let sum_of_extensions = binary(Iadd, Wrapped(bits, is_signed, narrow.into()), addend);
        match self.choices.below(6) {
            0..4 => binary(Isub, sum_of_extensions, extension_of_sum),
            4 => binary(Bxor, sum_of_extensions, extension_of_sum),
            _ => Flag(self.condition(), [sum_of_extensions, extension_of_sum].into()),
        }
    }

    /// Whether a remainder is zero. If it is spelt out, its magic number or its correction may be wrong.
    fn divisibility(&mut self, dividend: Expression) -> Expression {
        let divisor: u64 = self.choices.pick(&[3, 7, 2, 4, 6, 10, 14, 25, 127, 641, -3i64 as u64]);
        let remainder = if self.choices.one_in(2) {
            binary(self.choices.pick(&[Urem, Srem]), dividend, Constant(divisor))
        } else {
            let (shift, is_signed) = (self.choices.pick(&[8, 9, 11, 16, 17, 18]), self.choices.one_in(2));
            let dividend = Wrapped(self.choices.pick(&[8, 8, 16]), is_signed, dividend.into());
            let magic = Constant((1 << shift) / divisor + self.choices.pick(&[1, 1, 0, 2]));
            let mut quotient = binary(Sshr, binary(Imul, dividend.clone(), magic), Constant(shift));
            if is_signed != self.choices.one_in(8) {
                let sign = binary(Ushr, dividend.clone(), Constant((self.bits - 1).into()));
                quotient = binary(Iadd, quotient, sign);
            }
            binary(Isub, dividend, binary(Imul, quotient, Constant(divisor)))
        };
        match self.choices.below(5) {
            0 => remainder,
            _ => Flag(self.choices.pick(&[IntCC::Equal, IntCC::NotEqual]), [remainder, Constant(0)].into()),
        }
    }

    fn flag(&mut self, left: Expression) -> Expression {
        Flag(self.condition(), [left, self.expression(0)].into())
    }

    fn condition(&mut self) -> IntCC {
        self.choices.pick(IntCC::all())
    }

    fn choice(&mut self, operands: [Expression; 4]) -> Expression {
        Choice(self.condition(), self.choices.one_in(2), operands.into())
    }

    fn extreme(&mut self, a: Expression, b: Expression) -> Expression {
        match self.choices.below(3) {
            0 => binary(self.choices.pick(&[Smin, Smax, Umin, Umax]), a, b),
            1 => self.choice([a.clone(), b.clone(), a, b]),
            _ => self.choice([b.clone(), a.clone(), a, b]),
        }
    }

    fn constant(&mut self) -> Expression {
        let edges =
            [0, 1, 3, 31, 127, 128, 255, 256, 0x7fff, 0x8000, 0xffff, u32::MAX.into(), u64::MAX, -128i64 as u64];
        Constant(edges.get(self.choices.below(16)).copied().unwrap_or_else(|| self.choices.bits()))
    }

    fn expression(&mut self, depth: usize) -> Expression {
        let Some(depth) = depth.checked_sub(1) else {
            return match self.choices.below(16) {
                0..11 => self.element(),
                11..14 => self.constant(),
                14 => Invariant,
                _ if self.choices.one_in(2) => Index,
                _ => {
                    let bits = Constant(self.choices.pick(&[1, 3, 4, !1, !4, 0x7fff_fffe]));
                    binary(
                        Ishl,
                        binary(self.choices.pick(&[Bor, Bxor]), Index, bits),
                        Constant(self.choices.pick(&[0, 1])),
                    )
                }
            };
        };
        let [a, b] = [depth, depth / 2].map(|depth| self.expression(depth));
        match self.choices.below(28) {
            23 | 24 => self.divisibility(a),
            25 => {
                let flag = if self.choices.one_in(2) { self.flag(b) } else { binary(Band, b, Constant(1)) };
                binary(Imul, a, flag)
            }
            26 => {
                let (first, second) = (self.flag(b), Constant(self.choices.pick(&[0, 1])));
                let [x, y] = if self.choices.one_in(2) { [first, second] } else { [second, first] };
                let bound = self.expression(0);
                if self.choices.one_in(4) { binary(Isub, self.flag(a), x) } else { self.choice([a, bound, x, y]) }
            }
            27 => {
                let bits = self.choices.pick(&[16, 32, 32, 64]);
                let [a, b] = [a, b].map(|side| Wrapped(bits, self.choices.one_in(2), side.into()));
                let difference = binary(Isub, a.clone(), b.clone());
                if self.choices.one_in(2) { binary(Imul, a, b) } else { binary(Imul, difference.clone(), difference) }
            }
            16 => Unary(self.choices.pick(&[Popcnt, Popcnt, Clz, Ctz, Bswap]), a.into()),
            17 => {
                let amount = [Invariant, self.constant(), b][self.choices.below(3)].clone();
                binary(self.choices.pick(&[Rotl, Rotr, Ishl, Ushr, Sshr]), a, amount)
            }
            18 | 19 => {
                let divisor = self.choices.pick(&[3, 7, 10, 100, 127, 641, 4, 0x7fff, 0x8003, -5i64 as u64]);
                binary(self.choices.pick(&[Udiv, Sdiv, Urem, Srem]), a, Constant(divisor))
            }
            20 => binary(
                self.choices.pick(&[Ushr, Sshr]),
                binary(Imul, a, b),
                Constant(self.choices.pick(&[15, 16, 20, 32])),
            ),
            21 => {
                // A clamp, whose comparison may be off by one.
                let [inner, outer] = [(); 2].map(|()| self.choices.pick(&[0, 100, 255, -100i64 as u64]));
                let (clamped, bound) = (
                    self.extreme(a.clone(), Constant(inner)),
                    outer.wrapping_add(self.choices.pick(&[0, 1, u64::MAX, 2])),
                );
                let arms = if self.choices.one_in(2) { [clamped, Constant(outer)] } else { [Constant(outer), clamped] };
                self.choice([a, Constant(bound), arms[0].clone(), arms[1].clone()])
            }
            22 => self.choice([a.clone(), b.clone(), binary(Isub, a, b), Constant(0)]),
            14 | 15 => binary(self.choices.pick(&[Bxor, Iadd, Bor]), a, self.carry()),
            0..3 => binary(self.choices.pick(&[Iadd, Isub, Band, Bor, Bxor]), a, b),
            3 | 4 => binary(Imul, a, b),
            5 => binary(
                self.choices.pick(&[Ishl, Ushr, Sshr]),
                a,
                Constant(self.choices.pick(&[1, 7, 8, 15, 16, 31, 33, 63])),
            ),
            6 => Wrapped(self.choices.pick(&[8, 16, 32]), self.choices.one_in(2), a.into()),
            7 => Flag(self.condition(), [a, b].into()),
            8 => self.extreme(a, b),
            9 => {
                let [x, y] = [(); 2].map(|()| self.expression(0));
                self.choice([a, b, x, y])
            }
            10 => self.choice([a.clone(), b.clone(), binary(Isub, a.clone(), b.clone()), binary(Isub, b, a)]),
            11 => {
                let difference = if self.choices.one_in(2) { a } else { binary(Isub, a, b) };
                self.choice([
                    difference.clone(),
                    Constant(0),
                    binary(Isub, Constant(0), difference.clone()),
                    difference,
                ])
            }
            12 => {
                let difference = binary(Isub, a, b);
                let sign = binary(
                    self.choices.pick(&[Sshr, Sshr, Ushr]),
                    difference.clone(),
                    Constant((self.bits - 1).into()),
                );
                let [inner, outer] = self.choices.pick(&[[Bxor, Isub], [Iadd, Bxor]]);
                binary(outer, binary(inner, difference, sign.clone()), sign)
            }
            _ if self.bits == 32 => Float([a, b].map(|operand| Wrapped(8, true, operand.into())).into()),
            _ => a,
        }
    }
}
