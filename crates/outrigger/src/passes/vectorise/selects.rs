//! Finds the minima, maxima, clamps and differences that are spelt as a choice between two values.

use cranelift_codegen::ir::condcodes::IntCC;

use super::graph::{Graph, Id, Op, View};

impl Graph {
    pub(super) fn select(&mut self, (condition, condition_bits): (Id, u32), arms: [Id; 2], bits: u32) -> Id {
        let mask = self.mask_where_not_zero(condition, condition_bits);
        self.select_by_mask(mask, arms, bits)
    }

    /// The result is congruent to the chosen arm in its low `bits`.
    pub(super) fn select_by_mask(&mut self, mut mask: Id, [mut a, mut b]: [Id; 2], bits: u32) -> Id {
        // Both targets need a second instruction to negate a comparison.
        match (&self[mask].op, &self[mask].operands[..]) {
            (Op::Compare(IntCC::NotEqual), &[x, y]) => {
                (mask, a, b) = (self.node(Op::Compare(IntCC::Equal), &[x, y]), b, a)
            }
            (Op::Compare(IntCC::SignedLessThanOrEqual), &[x, y]) => {
                (mask, a, b) = (self.node(Op::Compare(IntCC::SignedLessThan), &[y, x]), b, a)
            }
            _ => {}
        }
        if let Some([less, more]) = self.operands(mask, &Op::Compare(IntCC::SignedLessThan)) {
            // An idiom's arms agree where its sides are equal, so `x < 101` serves as `x < 100`.
            let raised = self.as_constant(less).map(|bound| [self.constant(bound + 1), more]);
            let lowered = self.as_constant(more).map(|bound| [less, self.constant(bound - 1)]);
            for sides in [Some([less, more]), raised, lowered].into_iter().flatten() {
                if self.joint_range(&sides).view().is_some()
                    && let Some(idiom) = self.ordered_choice(sides, [a, b], bits)
                {
                    return idiom;
                }
            }
        }
        match [a, b].map(|arm| self.as_constant(arm)) {
            [Some(-1), Some(0)] => mask,
            [Some(1), Some(0)] => self.flag(mask),
            _ => self.choice_of_flags(mask, [a, b]).unwrap_or_else(|| self.node(Op::Select, &[mask, a, b])),
        }
    }

    /// What `&&` and `||` leave: a choice between a flag and a constant, which is the flag of joined masks.
    fn choice_of_flags(&mut self, mask: Id, [a, b]: [Id; 2]) -> Option<Id> {
        let (other, constant, is_first) = match [a, b].map(|arm| (self.mask_of(arm), self.as_constant(arm))) {
            [(Some(other), _), (_, Some(constant @ 0..=1))] => (other, constant, false),
            [(_, Some(constant @ 0..=1)), (Some(other), _)] => (other, constant, true),
            _ => return None,
        };
        let all = self.constant(-1);
        let own = if is_first == (constant == 1) { mask } else { self.node(Op::Xor, &[mask, all]) };
        let joined = self.node(if constant == 1 { Op::Or } else { Op::And }, &[own, other]);
        Some(self.flag(joined))
    }

    /// The idiom that is `a` if `less < more`, and otherwise `b`.
    fn ordered_choice(&mut self, [less, more]: [Id; 2], [a, b]: [Id; 2], bits: u32) -> Option<Id> {
        for (op, [for_less, for_more]) in [(Op::Min, [a, b]), (Op::Max, [b, a])] {
            let operands = [(for_less, [less, more]), (for_more, [more, less])];
            if let [Some(x), Some(y)] = operands.map(|(arm, sides)| self.side_of_extreme(&op, arm, sides, bits)) {
                return Some(self.node(op, &[x, y]));
            }
        }
        let zero = self.constant(0);
        let is_difference = |id: Id, [from, taken]: [Id; 2]| {
            let subtracts = |[x, y]: [Id; 2]| self.is_same(x, from, bits) && self.is_same(y, taken, bits);
            subtracts([id, zero]) || self.operands(self.bare(id, bits), &Op::Sub).is_some_and(subtracts)
        };
        let (rises, falls) = (is_difference(a, [more, less]), is_difference(b, [less, more]));
        if (rises || falls) && (self.is_negation(a, b, bits) || self.is_negation(b, a, bits)) {
            let tested = if less == zero { more } else { less };
            let is_absolute = [less, more].contains(&zero) && self[tested].range.fits(View { bits, is_signed: true });
            return Some(if is_absolute {
                self.absolute(tested, bits)
            } else {
                self.node(Op::Distance, &[less, more])
            });
        }
        // A subtraction that saturates.
        let taken = if rises && b == zero { less } else { Some(more).filter(|_| falls && a == zero)? };
        let greater = self.node(Op::Max, &[less, more]);
        Some(self.node(Op::Sub, &[greater, taken]))
    }

    /// The operand of the extreme `op` that `arm` gives for `side`: that side, or that side clamped the other way by a
    /// constant which is short of the other side.
    fn side_of_extreme(&self, op: &Op, arm: Id, [side, other]: [Id; 2], bits: u32) -> Option<Id> {
        if self.is_same(arm, side, bits) {
            return Some(side);
        }
        let (arm, is_min) = (self.bare(arm, bits), *op == Op::Min);
        let [x, y] = self.operands(arm, &if is_min { Op::Max } else { Op::Min })?;
        let (_, bound) = [(x, y), (y, x)].into_iter().find(|pair| pair.0 == side)?;
        let (inner, outer) = (self.as_constant(bound)?, self.as_constant(other)?);
        (if is_min { inner <= outer } else { inner >= outer }).then_some(arm)
    }

    fn is_same(&self, x: Id, y: Id, bits: u32) -> bool {
        match self.as_constant(x).zip(self.as_constant(y)) {
            Some((x, y)) => (x - y) % (1 << bits) == 0,
            None => self.bare(x, bits) == self.bare(y, bits),
        }
    }
}
