//! Products that are wider than their factors, and the divisions by constants that Cranelift has made into such products.
//!
//! ```text
//! x * 0x8080_8081 >> 39, where x < 65,026          high_half.i16x8(x, 0x8081) >> 7
//! ```

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value};

use super::graph::{Graph, Id, Op, Range, View};
use super::lanewise::{self, vector};
use super::vectors::{Group, Vectors};
use crate::edit::summing::{Summing, emit_step};
use crate::model::selection::Backend;
use crate::model::shuffle;

/// A product shifted right by at least its factors' width.
pub(super) struct HighHalf {
    factors: [Id; 2],
    pub view: View,
    /// What is left of the shift.
    further: u32,
}

impl Graph {
    /// The factors of a product, and the lanes that hold both, if the product needs wider ones.
    fn long_product(&self, id: Id) -> Option<([Id; 2], View)> {
        let factors = self.operands(id, &Op::Mul)?;
        let range = self.joint_range(&factors);
        let view =
            [16, 32].map(|bits| View { bits, is_signed: range.0 < 0 }).into_iter().find(|&view| range.fits(view))?;
        (!self[id].range.fits(view)).then_some((factors, view))
    }

    pub(super) fn high_half(&self, id: Id) -> Option<HighHalf> {
        let Op::Shr(by) = self[id].op else { return None };
        let (factors, view) = self.long_product(self[id].operands[0])?;
        Some(HighHalf { factors, view, further: by.checked_sub(view.bits)? })
    }

    /// A product with a flag as a choice, and a long square of a difference as that of a distance, which has no sign.
    pub(super) fn cheaper_product(&mut self, [a, b]: [Id; 2], bits: u32) -> Option<Id> {
        if self[a].carried | self[b].carried != 0 {
            return None;
        }
        if let Some((flag, other)) = [(a, b), (b, a)].into_iter().find(|own| self[own.0].range == Range(0, 1)) {
            let zero = self.constant(0);
            let mask = self.mask_of(flag).unwrap_or_else(|| self.node(Op::Sub, &[zero, flag]));
            return Some(self.select_by_mask(mask, [other, zero], bits));
        }
        let sides: [Id; 2] = self.operands(a, &Op::Sub).filter(|_| a == b && bits == 64)?;
        self.joint_range(&sides).view().filter(|view| matches!(view.bits, 16 | 32))?;
        let distance = self.node(Op::Distance, &sides);
        Some(self.node(Op::Mul, &[distance, distance]))
    }

    /// `id` must be exact.
    pub(super) fn shifted_right(&mut self, id: Id, by: u32) -> Id {
        let Range(least, most) = self[id].range;
        if least >> by == most >> by {
            return self.constant(least >> by);
        }
        let (id, by) = match self[id].op {
            Op::Shr(first) if self.high_half(id).is_some() && first + by < 64 => (self[id].operands[0], first + by),
            // The sign of a narrow number, which corrects a quotient.
            Op::Wrap(View { bits, is_signed: false })
                if by == bits - 1 && self.is_short(self[id].operands[0], bits) =>
            {
                let sides = [self[id].operands[0], self.constant(0)];
                let is_negative = self.node(Op::Compare(IntCC::SignedLessThan), &sides);
                return self.flag(is_negative);
            }
            _ => (id, by),
        };
        let (id, by) = self.narrow_quotient(id, by).unwrap_or((id, by));
        self.node(Op::Shr(by), &[id])
    }

    fn is_short(&self, id: Id, bits: u32) -> bool {
        self[id].range.fits(View { bits: bits / 2, is_signed: true })
    }

    /// A product of 16-bit factors and a shift, which give the same quotient as these.
    fn narrow_quotient(&mut self, product: Id, by: u32) -> Option<(Id, u32)> {
        let (dividend, magic) = self.with_constant(product, &Op::Mul)?;
        let (range, view) = (self[dividend].range, View { bits: 16, is_signed: self[dividend].range.0 < 0 });
        if !range.fits(view) || magic <= Range::of(view).1 {
            return None;
        }
        let ceiling = |shift: u32, by: i128| ((1 << shift) + by - 1) / by;
        let (divisor, largest) = (ceiling(by, magic), range.1.max(-range.0));
        // Granlund and Montgomery's bound on the error. All that keep to it round alike, on either side of zero.
        let divides = |magic: i128, shift: u32| {
            let error = magic * divisor - (1 << shift);
            error > 0 && error * largest < 1 << shift
        };
        let candidates = (16..32).map(|shift| (ceiling(shift, divisor), shift));
        let (narrow, shift) =
            candidates.take_while(|own| own.0 <= Range::of(view).1).find(|own| divides(own.0, own.1))?;
        let narrow = Some(narrow).filter(|_| divides(magic, by)).map(|narrow| self.constant(narrow))?;
        Some((self.node(Op::Mul, &[dividend, narrow]), shift))
    }

    /// `high + x` as one product, if `high` is the high half of `x` times a negative constant. That is how a signed
    /// division adds a constant's top bit back.
    pub(super) fn with_top_bit(&mut self, high: Id, x: Id) -> Option<Id> {
        let Op::Shr(by) = self[high].op else { return None };
        let (factor, magic) = self.with_constant(self[high].operands[0], &Op::Mul)?;
        let whole = magic + (1 << by);
        let is_narrow = self[x].range.fits(View { bits: 32, is_signed: false }) || self.is_short(x, 32);
        if factor != x || !is_narrow || magic >= 0 || !(1..1 << 32).contains(&whole) {
            return None;
        }
        let whole = self.constant(whole);
        let product = self.node(Op::Mul, &[x, whole]);
        Some(self.node(Op::Shr(by), &[product]))
    }
}

impl Group<'_, '_> {
    /// In the factors' lanes.
    pub(super) fn high_half(&mut self, HighHalf { factors, view, further }: HighHalf) -> Vectors {
        self.each(&factors, vector(view.bits), |at, values| {
            let high = high_halves(at, values, view);
            lanewise::shift(at, if view.is_signed { Opcode::Sshr } else { Opcode::Ushr }, high, further)
        })
    }

    /// In lanes of 32 bits, if its low halves and its high halves take one instruction each.
    pub(super) fn long_product(&mut self, id: Id) -> Option<Vectors> {
        let (factors, view) = self.shared.graph.long_product(id)?;
        let are_narrow = view.bits == 16 && factors.iter().all(|&factor| self.shared.home(factor) <= 16);
        if !are_narrow || !matches!(self.shared.target.backend, Some(Backend::X64(_))) {
            return None;
        }
        let low = self.each(&factors, vector(16), |at, values| at.ins().imul(values[0], values[1]));
        let high = self.each(&factors, vector(16), |at, values| high_halves(at, values, view));
        Some(
            low.into_iter().zip(high).flat_map(|halves| lanewise::interleaved(&mut self.at(), halves.into())).collect(),
        )
    }
}

/// This spelling is `pmulhw` or its kin with the backend tier, and the best there is on aarch64.
fn high_halves(at: &mut FuncCursor, factors: &[Value], View { bits, is_signed: signed }: View) -> Value {
    let products = [false, true].map(|high| {
        let [a, b] = [0, 1].map(|index| emit_step(at, Summing::Widen { signed, high }, factors[index]));
        at.ins().imul(a, b)
    });
    lanewise::shuffled(at, products, shuffle::lanes(bits as usize / 8, |lane| 2 * lane + 1), vector(bits))
}
