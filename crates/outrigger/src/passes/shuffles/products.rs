//! A shuffle that gathers the high halves of eight widened products, which is how wasm spells `pmulhw`.
//!
//! Widening the low four lanes and the high four, and gathering the results, takes x64 five shuffles. Multiplying the
//! even lanes and the odd ones where they stand takes one:
//!
//! ```text
//! even = pmaddwd a, [b0 0 b2 0 b4 0 b6 0]
//! odd  = pmaddwd a, [0 b1 0 b3 0 b5 0 b7]
//! blend (even >> 16), odd
//! ```
//!
//! The backend tier has `pmulhw` itself for the plain spelling.

use cranelift_codegen::ir::{DataFlowGraph, Opcode, Value, types};
use outrigger_backend::matcher::Matcher;

use super::HIGH_PRODUCTS;
use super::recipe::{Move, Recipe};
use super::search::{Offer, Search};
use crate::analysis::bytes::{self, Byte};
use crate::analysis::pattern;
use crate::analysis::trace::Cone;
use crate::model::shuffle::{Cost, INSTRUCTION, lanes};

/// Either a widening and `pmulld`, which is two micro-operations on many cores, or Cranelift's three instructions.
const WIDE_PRODUCT: Cost = 3 * INSTRUCTION;

/// Eight signed 16-bit lanes.
#[derive(Clone, Copy)]
enum Factor {
    Vector(Value),
    Constant([u8; 16]),
}

/// The factor whose low four lanes widen to `low`, and whose high four to `high`.
fn factor(dfg: &DataFlowGraph, low: Value, high: Value) -> Option<Factor> {
    if let Some((low, high)) = bytes::vector_constant(dfg, low).zip(bytes::vector_constant(dfg, high)) {
        let wide = low.as_chunks().0.iter().chain(high.as_chunks().0).map(|&lane| i32::from_le_bytes(lane));
        let narrow: Vec<[u8; 2]> =
            wide.map(|lane| i16::try_from(lane).ok().map(i16::to_le_bytes)).collect::<Option<_>>()?;
        return narrow.as_flattened().try_into().ok().map(Factor::Constant);
    }
    let narrow = |wide, widening| {
        let wide = Some(bytes::uncast(dfg, wide)).filter(|&wide| dfg.value_type(wide) == types::I32X4)?;
        pattern::operands(dfg, wide, widening)
    };
    let ([low], [high]) = (narrow(low, Opcode::SwidenLow)?, narrow(high, Opcode::SwidenHigh)?);
    let vector = bytes::uncast(dfg, low);
    (vector == bytes::uncast(dfg, high) && bytes::is_vector(dfg.value_type(vector))).then_some(Factor::Vector(vector))
}

impl Search<'_, '_> {
    pub(super) fn high_products(&self, cone: &Cone) -> Option<Offer> {
        let (dfg, costs) = (self.tracer.dfg, self.costs);
        let &[low, high] = cone.sources().as_slice() else { return None };
        let is_high_half = |(byte, position): (&Byte, u8)| {
            let expected = Byte::Of(if position < 8 { low } else { high }, position % 8 / 2 * 4 + 2 + position % 2);
            *byte == expected || *byte == Byte::Any
        };
        let is_own_product = |product| dfg.value_type(product) == types::I32X4 && cone.owns(self.tracer, product);
        let matcher = Matcher { func: self.func, uses: self.tracer.uses };
        if !costs.target.sse41
            || costs.target.backend.is_some_and(|backend| backend.select(matcher, self.root).is_some())
            || !is_own_product(low)
            || !is_own_product(high)
            || !cone.bytes.iter().zip(0..).all(is_high_half)
        {
            return None;
        }
        let ([a, b], [c, d]) =
            (pattern::operands(dfg, low, Opcode::Imul)?, pattern::operands(dfg, high, Opcode::Imul)?);
        let pairings = [[a, c, b, d], [a, d, b, c], [b, c, a, d], [b, d, a, c]];
        let (vector, other) =
            pairings.into_iter().find_map(|[a_low, a_high, b_low, b_high]| match factor(dfg, a_low, a_high)? {
                Factor::Vector(vector) => Some((vector, factor(dfg, b_low, b_high)?)),
                Factor::Constant(_) => None,
            })?;

        let constant = |bytes| Recipe::leaf(Move::Vector(bytes), costs.constant(&bytes));
        let [even, odd] = [0, 1].map(|parity| {
            let kept = |all: [u8; 16]| std::array::from_fn(|byte| if byte / 2 % 2 == parity { all[byte] } else { 0 });
            let masked = match other {
                Factor::Constant(bytes) => constant(kept(bytes)),
                Factor::Vector(other) => Recipe::new(
                    Move::Operation(Opcode::Band, types::I8X16),
                    INSTRUCTION,
                    vec![Recipe::source(other), constant(kept([0xff; 16]))],
                ),
            };
            Recipe::new(Move::PairwiseProducts, INSTRUCTION, vec![Recipe::source(vector), masked])
        });
        let sixteen = Recipe::leaf(Move::Integer(types::I32, 16), 0);
        let even = Recipe::new(Move::Operation(Opcode::Ushr, types::I32X4), INSTRUCTION, vec![even, sixteen]);
        let recipe = Recipe::new(Move::Shuffle(lanes(2, |lane| lane + lane % 2 * 8)), INSTRUCTION, vec![even, odd]);
        let is_near = |product| pattern::def(dfg, product).is_some_and(|inst| self.price(inst) > 0);
        let products = if is_near(low) && is_near(high) { 2 * WIDE_PRODUCT } else { 0 };
        let gain = self.freed(cone) + products - recipe.cost;
        Some(Offer { recipe, gain, depth: u32::MAX, sources: 2, rewrite: Some(HIGH_PRODUCTS) })
    }
}
