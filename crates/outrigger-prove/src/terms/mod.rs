//! Bit-vector terms, each made once and simplified as it is made. A condition is a vector of one bit.

mod multiply;
mod pieces;
mod script;

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term(usize);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    Exact,
    /// A product is any function that commutes.
    Commuting,
    /// A product is a sum of products of 32-bit limbs, of which only the range is known, and the solver is asked about
    /// whole numbers. What holds then holds exactly, and carries are far easier for it than as gates.
    Numbers,
    /// A byte has two bits. This is evidence, and no proof.
    Narrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl,
    Lshr,
    Ashr,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Constant(u128),
    /// Of the function with this number.
    Call(usize, Vec<Term>),
    Binary(Binary, [Term; 2]),
    Not(Term),
    Equal([Term; 2]),
    /// Unsigned.
    Less([Term; 2]),
    Select([Term; 3]),
    /// From this bit up.
    Piece(Term, u32),
    /// The low part, and the high.
    Joined([Term; 2]),
    /// Of one bit.
    Copies(Term),
}

pub(crate) struct Terms {
    pub precision: Precision,
    /// Whether some operation is known only to be a function, so that a difference may not be real.
    pub is_loose: bool,
    /// Each with its width.
    nodes: Vec<(Node, u32)>,
    known: HashMap<(Node, u32), Term>,
    /// Numbers for functions, by their meaning and the widths of their operands and result.
    functions: HashMap<(String, Vec<u32>, u32), usize>,
}

pub(crate) fn ones(bits: u32) -> u128 {
    u128::MAX >> 128u32.saturating_sub(bits)
}

impl Terms {
    pub(crate) fn new(precision: Precision) -> Self {
        let (nodes, known, functions) = Default::default();
        Self { precision, is_loose: precision != Precision::Exact, nodes, known, functions }
    }

    pub(crate) fn byte_bits(&self) -> u32 {
        if self.precision == Precision::Narrow { 2 } else { 8 }
    }

    pub(crate) fn count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn bits(&self, term: Term) -> u32 {
        self.nodes[term.0].1
    }

    fn node(&self, term: Term) -> &Node {
        &self.nodes[term.0].0
    }

    pub(crate) fn constant_of(&self, term: Term) -> Option<u128> {
        if let Node::Constant(value) = *self.node(term) { Some(value) } else { None }
    }

    fn base_and_offset(&self, term: Term) -> (Term, u128) {
        match *self.node(term) {
            Node::Binary(Binary::Add, [base, offset]) => {
                self.constant_of(offset).map_or((term, 0), |offset| (base, offset))
            }
            _ => (term, 0),
        }
    }

    fn make(&mut self, bits: u32, node: Node) -> Term {
        *self.known.entry((node, bits)).or_insert_with_key(|key| {
            self.nodes.push(key.clone());
            Term(self.nodes.len() - 1)
        })
    }

    pub(crate) fn constant(&mut self, bits: u32, value: u128) -> Term {
        self.make(bits, Node::Constant(value & ones(bits)))
    }

    pub(crate) fn like(&mut self, other: Term, value: u128) -> Term {
        self.constant(self.bits(other), value)
    }

    /// Any function of `operands`, and the same one wherever `meaning` is the same.
    pub(crate) fn function(&mut self, meaning: &str, operands: &[Term], bits: u32) -> Term {
        let (widths, next) = (operands.iter().map(|&operand| self.bits(operand)).collect(), self.functions.len());
        let number = *self.functions.entry((meaning.into(), widths, bits)).or_insert(next);
        self.make(bits, Node::Call(number, operands.into()))
    }

    pub(crate) fn binary(&mut self, operation: Binary, a: Term, b: Term) -> Term {
        use Binary::*;
        let bits = self.bits(a);
        match (operation, self.constant_of(a), self.constant_of(b)) {
            (Add, _, Some(offset)) => self.offset(a, offset),
            (Add, Some(offset), _) => self.offset(b, offset),
            (Sub, _, Some(offset)) => self.offset(a, offset.wrapping_neg()),
            (And, _, Some(mask)) => self.mask(a, mask),
            (And, Some(mask), _) => self.mask(b, mask),
            (Or | Xor | Shl | Lshr | Ashr, _, Some(0)) => a,
            (Or | Xor, Some(0), _) => b,
            (Or | Xor, ..) if self.may_set(a) & self.may_set(b) == 0 => self.overlay(a, b),
            (Lshr | Ashr, _, Some(by)) if by < bits.into() => {
                let kept = self.extract(a, by as u32, bits - by as u32);
                self.resize(operation == Ashr, kept, bits)
            }
            (Shl, _, Some(by)) if by < bits.into() => {
                let parts = [self.constant(by as u32, 0), self.extract(a, 0, bits - by as u32)];
                self.concat(&parts)
            }
            (Add | Mul | And | Or | Xor, ..) => self.make(bits, Node::Binary(operation, [a.min(b), a.max(b)])),
            _ => self.make(bits, Node::Binary(operation, [a, b])),
        }
    }

    pub(crate) fn offset(&mut self, term: Term, offset: u128) -> Term {
        if let Some(value) = self.constant_of(term) {
            return self.like(term, value.wrapping_add(offset));
        }
        let (base, earlier) = self.base_and_offset(term);
        let total = self.like(term, earlier.wrapping_add(offset));
        if self.constant_of(total) == Some(0) {
            base
        } else {
            self.make(self.bits(term), Node::Binary(Binary::Add, [base, total]))
        }
    }

    pub(crate) fn not(&mut self, term: Term) -> Term {
        match self.constant_of(term) {
            Some(value) => self.like(term, !value),
            None => self.make(self.bits(term), Node::Not(term)),
        }
    }

    pub(crate) fn equal(&mut self, a: Term, b: Term) -> Term {
        match (self.constant_of(a).zip(self.constant_of(b)), self.base_and_offset(a), self.base_and_offset(b)) {
            (Some((a, b)), ..) => self.constant(1, (a == b).into()),
            (_, a, b) if a.0 == b.0 => self.constant(1, (a.1 == b.1).into()),
            _ => self.make(1, Node::Equal([a, b])),
        }
    }

    pub(crate) fn differ(&mut self, a: Term, b: Term) -> Term {
        let equal = self.equal(a, b);
        self.not(equal)
    }

    pub(crate) fn is_nonzero(&mut self, term: Term) -> Term {
        let zero = self.like(term, 0);
        self.differ(term, zero)
    }

    pub(crate) fn less(&mut self, signed: bool, a: Term, b: Term) -> Term {
        let [a, b] = [a, b].map(|term| if signed { self.flip_sign(term) } else { term });
        match self.constant_of(a).zip(self.constant_of(b)) {
            Some((a, b)) => self.constant(1, (a < b).into()),
            None => self.make(1, Node::Less([a, b])),
        }
    }

    fn flip_sign(&mut self, term: Term) -> Term {
        let top = self.bits(term) - 1;
        let (rest, sign) = (self.extract(term, 0, top), self.extract(term, top, 1));
        let flipped = self.not(sign);
        self.concat(&[rest, flipped])
    }

    pub(crate) fn select(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        match self.constant_of(condition) {
            Some(0) => otherwise,
            None if then != otherwise => self.make(self.bits(then), Node::Select([condition, then, otherwise])),
            _ => then,
        }
    }

    /// The smaller, then the larger.
    pub(crate) fn sorted(&mut self, signed: bool, a: Term, b: Term) -> [Term; 2] {
        let (a, b) = (a.min(b), a.max(b));
        let is_less = self.less(signed, a, b);
        [self.select(is_less, a, b), self.select(is_less, b, a)]
    }
}
