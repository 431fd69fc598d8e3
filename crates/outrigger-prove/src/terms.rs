//! Bit-vector terms in SMT-LIB, each written once. A condition is a vector of one bit.

use std::collections::HashMap;
use std::fmt::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term(usize);

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    Exact,
    /// A product is a sum of products of 32-bit limbs, of which only a few laws are known.
    Limbs,
    /// A byte has two bits. This is evidence, and no proof.
    Narrow,
}

struct Node {
    text: String,
    operands: Vec<Term>,
    bits: u32,
    constant: Option<u128>,
    /// The term as another plus a constant.
    sum: Option<(Term, u128)>,
}

pub(crate) struct Terms {
    pub precision: Precision,
    /// Whether some operation is known only to be a function, so that a difference may not be real.
    pub is_loose: bool,
    pub has_products: bool,
    nodes: Vec<Node>,
    known: HashMap<String, Term>,
    /// By what each stands for: its number, and its declaration.
    functions: HashMap<String, (usize, String)>,
}

pub(crate) fn ones(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

impl Terms {
    pub(crate) fn new(precision: Precision) -> Self {
        let (nodes, known, functions) = Default::default();
        Self { precision, is_loose: false, has_products: false, nodes, known, functions }
    }

    pub(crate) fn byte_bits(&self) -> u32 {
        if self.precision == Precision::Narrow { 2 } else { 8 }
    }

    pub(crate) fn count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn bits(&self, term: Term) -> u32 {
        self.nodes[term.0].bits
    }

    pub(crate) fn constant_of(&self, term: Term) -> Option<u128> {
        self.nodes[term.0].constant
    }

    pub(crate) fn base_and_offset(&self, term: Term) -> (Term, u128) {
        self.nodes[term.0].sum.unwrap_or((term, 0))
    }

    fn node(&mut self, bits: u32, text: String, operands: &[Term]) -> Term {
        *self.known.entry(text).or_insert_with_key(|text| {
            self.nodes.push(Node { text: text.clone(), operands: operands.into(), bits, constant: None, sum: None });
            Term(self.nodes.len() - 1)
        })
    }

    pub(crate) fn constant(&mut self, bits: u32, value: u128) -> Term {
        let term = self.node(bits, format!("(_ bv{} {bits})", value & ones(bits)), &[]);
        self.nodes[term.0].constant = Some(value & ones(bits));
        term
    }

    pub(crate) fn like(&mut self, other: Term, value: u128) -> Term {
        self.constant(self.bits(other), value)
    }

    /// Any function of `operands`, and the same one wherever `meaning` is the same.
    pub(crate) fn function(&mut self, meaning: &str, operands: &[Term], bits: u32) -> Term {
        let sorts: String = operands.iter().map(|&operand| format!("(_ BitVec {})", self.bits(operand))).collect();
        let (sort, next) = (format!("({sorts}) (_ BitVec {bits})"), self.functions.len());
        let number = self.functions.entry(format!("{meaning} {sort}")).or_insert((next, sort)).0;
        let arguments: String = operands.iter().map(|operand| format!(" {operand}")).collect();
        self.node(bits, if operands.is_empty() { format!("f{number}") } else { format!("(f{number}{arguments})") }, operands)
    }

    /// `name` is SMT-LIB's, without its `bv`.
    pub(crate) fn binary(&mut self, name: &str, a: Term, b: Term) -> Term {
        let bits = self.bits(a);
        match (name, self.constant_of(a), self.constant_of(b)) {
            ("add", Some(a), Some(b)) => self.constant(bits, a.wrapping_add(b)),
            ("add", Some(offset), _) => self.offset(b, offset),
            ("add", _, Some(offset)) => self.offset(a, offset),
            ("sub", _, Some(offset)) => self.offset(a, offset.wrapping_neg()),
            ("and", Some(0), _) | ("or", _, Some(0)) => a,
            ("and", _, Some(0)) | ("or", Some(0), _) => b,
            ("and", Some(all), _) if all == ones(bits) => b,
            ("and", _, Some(all)) if all == ones(bits) => a,
            ("xor", Some(a), Some(b)) => self.constant(bits, a ^ b),
            _ => self.node(bits, format!("(bv{name} {a} {b})"), &[a, b]),
        }
    }

    pub(crate) fn offset(&mut self, term: Term, offset: u128) -> Term {
        if let Some(value) = self.constant_of(term) {
            return self.like(term, value.wrapping_add(offset));
        }
        let (bits, (base, earlier)) = (self.bits(term), self.base_and_offset(term));
        let total = earlier.wrapping_add(offset) & ones(bits);
        if total == 0 {
            return base;
        }
        let sum = self.node(bits, format!("(bvadd {base} (_ bv{total} {bits}))"), &[base]);
        self.nodes[sum.0].sum = Some((base, total));
        sum
    }

    pub(crate) fn not(&mut self, term: Term) -> Term {
        match self.constant_of(term) {
            Some(value) => self.like(term, !value),
            None => self.node(self.bits(term), format!("(bvnot {term})"), &[term]),
        }
    }

    pub(crate) fn equal(&mut self, a: Term, b: Term) -> Term {
        match (self.constant_of(a).zip(self.constant_of(b)), self.base_and_offset(a), self.base_and_offset(b)) {
            (Some((a, b)), ..) => self.constant(1, (a == b).into()),
            (_, a, b) if a.0 == b.0 => self.constant(1, (a.1 == b.1).into()),
            _ => self.node(1, format!("(ite (= {a} {b}) #b1 #b0)"), &[a, b]),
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
        let bias = u128::from(signed) << (self.bits(a) - 1);
        match self.constant_of(a).zip(self.constant_of(b)) {
            Some((a, b)) => self.constant(1, (a ^ bias < b ^ bias).into()),
            None => self.node(1, format!("(ite (bv{}lt {a} {b}) #b1 #b0)", if signed { 's' } else { 'u' }), &[a, b]),
        }
    }

    pub(crate) fn select(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        match self.constant_of(condition) {
            Some(0) => otherwise,
            None if then != otherwise => {
                self.node(self.bits(then), format!("(ite (= {condition} #b1) {then} {otherwise})"), &[condition, then, otherwise])
            }
            _ => then,
        }
    }

    /// The smaller, then the larger.
    pub(crate) fn sorted(&mut self, signed: bool, a: Term, b: Term) -> [Term; 2] {
        let (a, b) = (a.min(b), a.max(b));
        let is_less = self.less(signed, a, b);
        [self.select(is_less, a, b), self.select(is_less, b, a)]
    }

    pub(crate) fn extract(&mut self, mut term: Term, mut low: u32, bits: u32) -> Term {
        while let [high_part, low_part] = self.nodes[term.0].operands[..]
            && self.nodes[term.0].text.starts_with("(concat")
        {
            match self.bits(low_part) {
                split if low + bits <= split => term = low_part,
                split if low >= split => (term, low) = (high_part, low - split),
                _ => break,
            }
        }
        match self.constant_of(term) {
            _ if bits == self.bits(term) => term,
            Some(value) => self.constant(bits, value >> low),
            None => self.node(bits, format!("((_ extract {} {low}) {term})", low + bits - 1), &[term]),
        }
    }

    /// From the lowest part up.
    pub(crate) fn concat(&mut self, parts: &[Term]) -> Term {
        let join = |this: &mut Self, low: Term, high: Term| {
            let bits = this.bits(low) + this.bits(high);
            match this.constant_of(low).zip(this.constant_of(high)) {
                Some((below, above)) if bits <= 128 => this.constant(bits, above << this.bits(low) | below),
                _ => this.node(bits, format!("(concat {high} {low})"), &[high, low]),
            }
        };
        parts[1..].iter().fold(parts[0], |low, &high| join(self, low, high))
    }

    pub(crate) fn split(&mut self, term: Term, bits: u32) -> Vec<Term> {
        (0..self.bits(term) / bits).map(|index| self.extract(term, index * bits, bits)).collect()
    }

    /// Extends or truncates.
    pub(crate) fn resize(&mut self, signed: bool, term: Term, bits: u32) -> Term {
        match bits.saturating_sub(self.bits(term)) {
            0 => self.extract(term, 0, bits),
            more if signed => self.node(bits, format!("((_ sign_extend {more}) {term})"), &[term]),
            more => {
                let zeros = self.constant(more, 0);
                self.concat(&[term, zeros])
            }
        }
    }

    /// Asserts `condition`, and names `shown` as `shown0` and so on.
    pub(crate) fn script(&self, condition: Term, shown: &[Term]) -> String {
        let mut functions: Vec<_> = self.functions.values().collect();
        functions.sort();
        let mut script: String = functions.iter().map(|(number, sort)| format!("(declare-fun f{number} {sort})\n")).collect();
        let mut body = format!("(and (= {condition} #b1)");
        let mut is_needed = vec![false; self.nodes.len()];
        for (index, &term) in shown.iter().enumerate() {
            _ = writeln!(script, "(declare-const shown{index} (_ BitVec {}))", self.bits(term));
            _ = write!(body, " (= shown{index} {term})");
        }
        shown.iter().chain([&condition]).for_each(|term| is_needed[term.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[index] {
                node.operands.iter().for_each(|operand| is_needed[operand.0] = true);
            }
        }
        // Nested `let`s, since z3 expands `define-fun` anew at every use.
        let needed = self.nodes.iter().enumerate().filter(|(index, _)| is_needed[*index]);
        let lets: Vec<String> = needed.map(|(index, node)| format!("(let ((t{index} {}))\n", node.text)).collect();
        format!("{script}(assert {}{body}){})\n", lets.concat(), ")".repeat(lets.len()))
    }
}
