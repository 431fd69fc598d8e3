//! What x86_64 has no instruction for in lanes of 64 bits, spelt with those that it has.
//!
//! ```text
//! x * y, where y < 2^32          low(x) * low(y) + (low(x >> 32) * low(y) << 32)
//! ```

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value, types};

use super::graph::{Id, View};
use super::lanewise::shift;
use super::vectors::{Group, Vectors};

/// The most instructions that `product_by_words` adds to the CLIF, besides one multiplication.
pub(super) const PRODUCT_LENGTH: usize = 15;

const WORD: View = View { bits: 32, is_signed: false };

impl Group<'_, '_> {
    /// Whether both factors are widened alike, which Cranelift multiplies in one instruction.
    pub(super) fn are_widened_alike(&self, factors: &[Id]) -> bool {
        let is_signed = |factor: Id| self.shared.graph[factor].range.0 < 0;
        factors.iter().all(|&factor| self.shared.home(factor) <= 32) && is_signed(factors[0]) == is_signed(factors[1])
    }

    /// From the partial products that can be other than zero.
    pub(super) fn product_by_words(&mut self, factors: [Id; 2]) -> Vectors {
        let is_square = factors[0] == factors[1];
        let is_long = factors.map(|factor| !self.shared.graph[factor].range.fits(WORD));
        let [lefts, rights] = [0, 1].map(|index| {
            // A mask that only clears the high half is not needed, if the rest is as wide.
            let (graph, factor) = (self.shared.graph, factors[index]);
            let bare = graph.bare(factor, 32);
            self.node(if !is_long[index] && self.shared.home(factor) == 64 { bare } else { factor }, 64)
        });
        let mut products = Vectors::new();
        for (left, right) in lefts.into_iter().zip(rights) {
            let low_left = self.low_words(left);
            let low_right = if is_square { low_left } else { self.low_words(right) };
            let mut crossed = None;
            for (is_needed, whole, other) in
                [(is_long[0], left, low_right), (is_long[1] && !is_square, right, low_left)]
            {
                if is_needed {
                    let high = shift(&mut self.at(), Opcode::Ushr, whole, 32);
                    let high = self.low_words(high);
                    let product = self.at().ins().imul(high, other);
                    crossed = Some(crossed.map_or(product, |first| self.at().ins().iadd(first, product)));
                }
            }
            let at = &mut self.at();
            let mut product = at.ins().imul(low_left, low_right);
            if let Some(crossed) = crossed {
                let raised = shift(at, Opcode::Ishl, crossed, 32 + u32::from(is_square));
                product = at.ins().iadd(product, raised);
            }
            products.push(product);
        }
        products
    }

    /// The backend tier's `pmuludq` takes these shifts in. It would not see a constant mask in a 256-bit loop.
    fn low_words(&mut self, value: Value) -> Value {
        [Opcode::Ishl, Opcode::Ushr].into_iter().fold(value, |value, opcode| {
            let shifted = shift(&mut self.at(), opcode, value, 32);
            self.shared.fused.insert(self.func.dfg.value_def(shifted).unwrap_inst());
            shifted
        })
    }

    /// A logical shift, whose result is then extended from where the sign has landed.
    pub(super) fn long_signed_shift(&mut self, id: Id, by: u32) -> Vectors {
        let sign = self.shared.constant(self.func, 64, |_| 1 << (63 - by));
        self.each(&[id], types::I64X2, |at, values| {
            let shifted = shift(at, Opcode::Ushr, values[0], by);
            let flipped = at.ins().bxor(shifted, sign);
            at.ins().isub(flipped, sign)
        })
    }

    /// `iabs` has no 256-bit form.
    pub(super) fn long_magnitude(&mut self, id: Id) -> Vectors {
        let zero = self.shared.constant(self.func, 64, |_| 0);
        self.each(&[id], types::I64X2, |at, values| {
            let signs = at.ins().icmp(IntCC::SignedLessThan, values[0], zero);
            let flipped = at.ins().bxor(values[0], signs);
            at.ins().isub(flipped, signs)
        })
    }
}
