//! Terms in SMT-LIB: as bit-vectors, or as whole numbers.

use std::collections::HashSet;
use std::fmt::{self, Write};

use super::{Binary, Node, Precision, Term, Terms, ones};

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl Node {
    fn operands(&self) -> &[Term] {
        match self {
            Self::Constant(_) => &[],
            Self::Call(_, operands) => operands,
            Self::Binary(_, pair) | Self::Equal(pair) | Self::Less(pair) | Self::Joined(pair) => pair,
            Self::Not(only) | Self::Piece(only, _) | Self::Copies(only) => std::slice::from_ref(only),
            Self::Select(three) => three,
        }
    }
}

fn call(name: &str, operands: &[Term]) -> String {
    let arguments: String = operands.iter().map(|operand| format!(" {operand}")).collect();
    if operands.is_empty() { name.into() } else { format!("({name}{arguments})") }
}

fn power(bits: u32) -> String {
    if bits < 128 { (1u128 << bits).to_string() } else { format!("(* {} {})", 1u128 << 64, 1u128 << (bits - 64)) }
}

impl Terms {
    /// Asks whether `condition` can hold, and then for the value of each of `shown`, a line each.
    pub(crate) fn script(&self, condition: Term, shown: &[Term]) -> String {
        let mut is_needed = vec![false; self.nodes.len()];
        for term in shown.iter().chain([&condition]) {
            is_needed[term.0] = true;
        }
        for (index, (node, _)) in self.nodes.iter().enumerate().rev() {
            if is_needed[index] {
                for operand in node.operands().iter() {
                    is_needed[operand.0] = true;
                }
            }
        }
        let needed: Vec<Term> = (0..self.nodes.len()).filter(|&index| is_needed[index]).map(Term).collect();
        match self.precision {
            Precision::Numbers => self.about_numbers(&needed, condition),
            _ => self.about_bits(&needed, condition, shown),
        }
    }

    fn declarations(&self, sort: fn(u32) -> String) -> String {
        let mut functions: Vec<_> =
            self.functions.iter().map(|((_, widths, bits), number)| (number, widths, bits)).collect();
        functions.sort();
        let declare = |(number, widths, &bits): (_, &Vec<u32>, _)| {
            format!(
                "(declare-fun f{number} ({}) {})\n",
                widths.iter().copied().map(sort).collect::<Vec<_>>().join(" "),
                sort(bits)
            )
        };
        functions.into_iter().map(declare).collect()
    }

    fn about_bits(&self, needed: &[Term], condition: Term, shown: &[Term]) -> String {
        let (mut script, mut body) =
            (self.declarations(|bits| format!("(_ BitVec {bits})")), format!("(= {condition} #b1)"));
        for (index, &term) in shown.iter().enumerate() {
            _ = writeln!(script, "(declare-const shown{index} (_ BitVec {}))", self.bits(term));
            _ = write!(body, " (= shown{index} {term})");
        }
        // Nested `let`s, since z3 expands `define-fun` anew at every use.
        let lets: String = needed.iter().map(|&term| format!("(let (({term} {}))\n", self.as_bits(term))).collect();
        _ = writeln!(script, "(assert {lets}(and {body}){})", ")".repeat(needed.len()));
        script += "(check-sat-using (then simplify solve-eqs (if is-qfbv qfbv smt)))\n";
        (0..shown.len()).fold(script, |script, index| script + &format!("(eval shown{index} :completion true)\n"))
    }

    fn as_bits(&self, term: Term) -> String {
        let bits = self.bits(term);
        match self.node(term) {
            Node::Constant(value) => format!("(_ bv{value} {bits})"),
            Node::Call(number, operands) => call(&format!("f{number}"), operands),
            Node::Binary(operation, operands) => call(&format!("bv{operation:?}").to_lowercase(), operands),
            Node::Not(a) => format!("(bvnot {a})"),
            Node::Equal([a, b]) => format!("(ite (= {a} {b}) #b1 #b0)"),
            Node::Less([a, b]) => format!("(ite (bvult {a} {b}) #b1 #b0)"),
            Node::Select([condition, a, b]) => format!("(ite (= {condition} #b1) {a} {b})"),
            Node::Piece(whole, low) => format!("((_ extract {} {low}) {whole})", low + bits - 1),
            Node::Joined([low, high]) => format!("(concat {high} {low})"),
            Node::Copies(bit) => format!("((_ repeat {bits}) {bit})"),
        }
    }

    fn about_numbers(&self, needed: &[Term], condition: Term) -> String {
        // The older of z3's two solvers for arithmetic keeps to its limit.
        let mut script = String::from("(set-option :smt.arith.solver 2)\n") + &self.declarations(|_| "Int".into());
        let mut cuts = HashSet::new();
        for &term in needed {
            if let Node::Piece(whole, low) = *self.node(term) {
                // `t/k` is `t` without its low `k` bits. z3 does far better with these than with `div` and `mod`.
                for cut in [low, low + self.bits(term)].into_iter().filter(|&cut| cuts.insert((whole, cut))) {
                    let rest = format!("(- {whole} (* {} {whole}/{cut}))", power(cut));
                    _ = writeln!(
                        script,
                        "(declare-const {whole}/{cut} Int) (assert (and (<= 0 {rest}) (< {rest} {})))",
                        power(cut)
                    );
                }
            }
            let limit = power(self.bits(term));
            _ = writeln!(script, "(declare-const {term} Int) (assert (and (<= 0 {term}) (< {term} {limit})))");
            _ = writeln!(
                script,
                "{}",
                self.as_number(term).map_or(String::new(), |number| format!("(assert (= {term} {number}))"))
            );
        }
        script + &format!("(assert (= {condition} 1))\n(check-sat)\n")
    }

    /// `None` leaves the term free, which can only hide a proof.
    fn as_number(&self, term: Term) -> Option<String> {
        let (bits, limit) = (self.bits(term), power(self.bits(term)));
        Some(match self.node(term) {
            Node::Constant(value) => value.to_string(),
            Node::Call(number, operands) => call(&format!("f{number}"), operands),
            Node::Binary(Binary::Add, [a, b]) => format!("(- (+ {a} {b}) (ite (< (+ {a} {b}) {limit}) 0 {limit}))"),
            Node::Binary(Binary::Sub, [a, b]) => format!("(+ (- {a} {b}) (ite (< {a} {b}) {limit} 0))"),
            Node::Binary(operation, [a, b]) => {
                let if_bits = match operation {
                    Binary::And => format!("(ite (= (+ {a} {b}) 2) 1 0)"),
                    Binary::Or => format!("(ite (= (+ {a} {b}) 0) 0 1)"),
                    Binary::Xor => format!("(ite (= {a} {b}) 0 1)"),
                    _ => return None,
                };
                (self.may_set(*a) | self.may_set(*b) == 1).then_some(if_bits)?
            }
            Node::Not(a) => format!("(- {limit} 1 {a})"),
            Node::Equal([a, b]) => format!("(ite (= {a} {b}) 1 0)"),
            Node::Less([a, b]) => format!("(ite (< {a} {b}) 1 0)"),
            Node::Select([condition, a, b]) => format!("(ite (= {condition} 1) {a} {b})"),
            Node::Piece(whole, low) => format!("(- {whole}/{low} (* {limit} {whole}/{}))", low + bits),
            Node::Joined([low, high]) => format!("(+ {low} (* {} {high}))", power(self.bits(*low))),
            Node::Copies(bit) => format!("(* {} {bit})", ones(bits)),
        })
    }
}
