//! Takes a group's elements to wider lanes, and to narrower ones.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};

use super::graph::{Id, Op, Range, View};
use super::lanewise::{self, vector};
use super::vectors::{Group, Shared, Vectors};
use crate::edit;
use crate::edit::summing::{Summing, emit_step};
use crate::model::shuffle;

impl Group<'_, '_> {
    /// From lanes half as wide, in which it is exact.
    pub(super) fn widened(&mut self, id: Id, bits: u32) -> Vectors {
        let Shared { graph, lanes, .. } = *self.shared;
        let signed = graph[id].range.0 < 0;
        // Cranelift's own `pmuludq` and `pmuldq` are found only under widenings.
        let multiplies_it = |&user: &Id| {
            graph[user].op == Op::Mul
                && graph[user].operands.contains(&id)
                && self.are_widened_alike(&graph[user].operands)
        };
        let is_factor = bits == 64 && lanes.nodes.iter().any(multiplies_it);
        if let Some(place) = self.extensible_load(id, bits).filter(|_| self.twin.is_none() && !is_factor) {
            return self.extending_loads(place, signed);
        }
        let halves = self.node(id, bits / 2).into_iter().flat_map(|value| match is_factor {
            true => [false, true].map(|high| emit_step(&mut self.at(), Summing::Widen { signed, high }, value)),
            // A mask is its own sign.
            false if self.twin.is_some() && graph[id].range == Range(-1, 0) => {
                lanewise::interleaved(&mut self.at(), [value; 2])
            }
            false => self.halves(value, signed),
        });
        halves.collect()
    }

    /// The low lanes and the high lanes, each twice as wide.
    pub(super) fn halves(&mut self, value: Value, signed: bool) -> [Value; 2] {
        if self.twin.is_none() || !signed {
            return [false, true].map(|high| emit_step(&mut self.at(), Summing::Widen { signed, high }, value));
        }
        // In 256 bits a widening is an interleaving, and so the two can share their signs.
        let bits = self.func.dfg.value_type(value).lane_bits();
        let zero = self.shared.constant(self.func, bits, |_| 0);
        let signs = self.at().ins().icmp(IntCC::SignedLessThan, value, zero);
        lanewise::interleaved(&mut self.at(), [value, signs])
    }

    /// As `node` for each of these, but a twin may get elements of the other, the same ones for all.
    pub(super) fn in_any_order<const N: usize>(&mut self, ids: [Id; N], bits: u32) -> [Vectors; N] {
        let is_signed = ids.map(|id| self.shared.graph[id].range.0 < 0);
        let places = ids.map(|id| self.extensible_load(id, bits));
        // Those with no sign are as cheap to interleave with zeros, and that takes half the loads.
        let pays = self.twin.is_some() && is_signed.contains(&true) && !places.contains(&None);
        std::array::from_fn(|index| match places[index].filter(|_| pays) {
            Some(place) => self.extending_loads(place, is_signed[index]),
            None => self.node(ids[index], bits),
        })
    }

    /// The low `to` bits of lanes that are congruent to something in `range`.
    pub(super) fn narrowed(&mut self, mut vectors: Vectors, mut range: Range, mut bits: u32, to: u32) -> Vectors {
        while bits > to {
            let [is_signed, is_unsigned] =
                [true, false].map(|is_signed| range.fits(View { bits: bits / 2, is_signed }));
            let mask = (bits < 64 && !is_signed && !is_unsigned)
                .then(|| self.shared.constant(self.func, bits, |_| Range::unsigned(bits / 2).1));
            let pairs = vectors.chunks(2).map(|pair| {
                let at = &mut self.at();
                let [low, high] = [pair[0], pair[1]].map(|value| {
                    let value = edit::convert(at, if bits == 64 { types::I8X16 } else { vector(bits) }, value);
                    mask.map_or(value, |mask| at.ins().band(value, mask))
                });
                match bits {
                    64 => {
                        let evens = at.func.dfg.immediates.push(shuffle::lanes(4, |lane| 2 * lane)[..].into());
                        at.ins().shuffle(low, high, evens)
                    }
                    _ if is_signed => at.ins().snarrow(low, high),
                    _ => at.ins().unarrow(low, high),
                }
            });
            (vectors, bits) = (pairs.collect(), bits / 2);
            range = if is_signed || is_unsigned { range } else { Range::unsigned(bits) };
        }
        vectors
    }
}
