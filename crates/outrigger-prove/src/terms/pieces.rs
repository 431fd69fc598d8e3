//! Cuts and joins terms. Bits are traced to where they came from, so that equal pieces are one term.

use super::{Node, Term, Terms, ones};

impl Terms {
    pub(crate) fn extract(&mut self, term: Term, low: u32, bits: u32) -> Term {
        let (mut pending, mut pieces) = (vec![(term, low, bits)], Vec::new());
        while let Some((term, low, bits)) = pending.pop() {
            match *self.node(term) {
                _ if bits == self.bits(term) => pieces.push(term),
                Node::Constant(value) => pieces.push(self.constant(bits, value >> low)),
                Node::Copies(bit) => pieces.push(self.copies(bit, bits)),
                Node::Piece(whole, start) => pending.push((whole, start + low, bits)),
                Node::Joined([below, above]) => {
                    let (split, end) = (self.bits(below), low + bits);
                    if end > split {
                        pending.push((above, low.saturating_sub(split), end - low.max(split)));
                    }
                    if low < split {
                        pending.push((below, low, end.min(split) - low));
                    }
                }
                _ => pieces.push(self.make(bits, Node::Piece(term, low))),
            }
        }
        self.concat(&pieces)
    }

    /// From the lowest part up.
    pub(crate) fn concat(&mut self, parts: &[Term]) -> Term {
        parts[1..].iter().fold(parts[0], |low, &high| {
            let (split, bits) = (self.bits(low), self.bits(low) + self.bits(high));
            match (self.node(low), self.node(high)) {
                (&Node::Constant(below), &Node::Constant(above)) if bits <= 128 => {
                    self.constant(bits, above << split | below)
                }
                (&Node::Piece(whole, start), &Node::Piece(other, next)) if whole == other && start + split == next => {
                    self.extract(whole, start, bits)
                }
                _ => self.make(bits, Node::Joined([low, high])),
            }
        })
    }

    pub(crate) fn split(&mut self, term: Term, bits: u32) -> Vec<Term> {
        (0..self.bits(term) / bits).map(|index| self.extract(term, index * bits, bits)).collect()
    }

    /// Extends or truncates.
    pub(crate) fn resize(&mut self, signed: bool, term: Term, bits: u32) -> Term {
        match bits.saturating_sub(self.bits(term)) {
            0 => self.extract(term, 0, bits),
            more => {
                let top = if signed { self.extract(term, self.bits(term) - 1, 1) } else { self.constant(1, 0) };
                let fill = self.copies(top, more);
                self.concat(&[term, fill])
            }
        }
    }

    fn copies(&mut self, bit: Term, bits: u32) -> Term {
        match self.constant_of(bit) {
            Some(value) => self.constant(bits, value.wrapping_neg()),
            None if bits == 1 => bit,
            None => self.make(bits, Node::Copies(bit)),
        }
    }

    /// The bits of `term` that are not plainly zero.
    pub(super) fn may_set(&self, term: Term) -> u128 {
        let (mut pending, mut set) = (vec![(term, 0)], 0);
        while let Some((term, low)) = pending.pop() {
            match *self.node(term) {
                Node::Constant(value) => set |= value.unbounded_shl(low),
                Node::Joined([below, above]) => pending.extend([(below, low), (above, low + self.bits(below))]),
                _ => set |= ones(self.bits(term)).unbounded_shl(low),
            }
        }
        set
    }

    pub(super) fn mask(&mut self, term: Term, mask: u128) -> Term {
        let zero = self.like(term, 0);
        self.blend(mask, term, zero)
    }

    /// Of two terms that never set the same bit.
    pub(super) fn overlay(&mut self, a: Term, b: Term) -> Term {
        self.blend(self.may_set(a), a, b)
    }

    fn blend(&mut self, mask: u128, set: Term, clear: Term) -> Term {
        let (mut runs, mut low) = (Vec::new(), 0);
        while low < self.bits(set) {
            let (source, ends) = if mask >> low & 1 == 1 { (set, !mask) } else { (clear, mask) };
            let bits = (ends >> low).trailing_zeros().min(self.bits(set) - low);
            runs.push(self.extract(source, low, bits));
            low += bits;
        }
        self.concat(&runs)
    }
}
