//! The operations on bits that only a loop repays: counts, rotations, byte swaps and shifts by what is no constant.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Opcode, Type, Value, types};

use super::graph::{Graph, Id, Op, View};
use super::lanewise::{self, vector};
use super::vectors::{Group, Vectors};
use crate::edit::summing::{Summing, emit_step};
use crate::edit::{self, operation};
use crate::model::shuffle;

impl Graph {
    /// As `operation`, for an instruction on integers of `bits`.
    pub(super) fn bit_operation(&mut self, opcode: Opcode, bits: u32, operands: &[Id]) -> Option<Id> {
        use Opcode::*;
        let whole = |graph: &mut Graph, id: Id| graph.exact(id, View { bits, is_signed: opcode == Sshr });
        Some(match (opcode, operands) {
            (Popcnt, &[word]) => {
                let word = whole(self, word);
                self.node(Op::Popcount, &[word])
            }
            (Clz, &[word]) => {
                // Every bit below the highest is set.
                let mut smeared = whole(self, word);
                for power in 0..self[smeared].range.view()?.bits.ilog2() {
                    let lowered = self.node(Op::Shr(1 << power), &[smeared]);
                    smeared = self.node(Op::Or, &[smeared, lowered]);
                }
                let (all, used) = (self.constant(bits.into()), self.node(Op::Popcount, &[smeared]));
                self.node(Op::Sub, &[all, used])
            }
            (Ctz, &[word]) => {
                let minus_one = self.constant(-1);
                let [less, others] = [Op::Add, Op::Xor].map(|op| self.node(op, &[word, minus_one]));
                let trailing = self.node(Op::And, &[less, others]);
                let trailing = whole(self, trailing);
                self.node(Op::Popcount, &[trailing])
            }
            (Bswap, &[word]) => {
                let word = whole(self, word);
                self.node(Op::SwapBytes(bits), &[word])
            }
            (Rotl | Rotr, &[word, amount]) => {
                let by = self.as_constant(amount)?;
                let (up, word) =
                    ((if opcode == Rotl { by } else { -by }).rem_euclid(bits.into()) as u32, whole(self, word));
                let parts = [Op::Shl(up), Op::Shr(bits - up)].map(|op| self.node(op, &[word]));
                self.node(Op::Or, &parts)
            }
            (Ishl | Ushr | Sshr, &[word, amount]) => {
                let amount = match self.bare(amount, 8) {
                    fixed if matches!(self[fixed].op, Op::Invariant(_)) => fixed,
                    // Each lane takes its amount modulo its own width.
                    varying if bits >= 32 => self
                        .with_constant(varying, &Op::And)
                        .filter(|own| own.1 == i128::from(bits - 1))
                        .map_or(varying, |own| own.0),
                    _ => return None,
                };
                let (op, word) =
                    if opcode == Ishl { (Op::ShlBy(bits), word) } else { (Op::ShrBy(bits), whole(self, word)) };
                self.node(op, &[word, amount])
            }
            _ => return None,
        })
    }
}

impl Group<'_, '_> {
    /// How many bits each byte of the node has set, in lanes of `bits`.
    pub(super) fn byte_popcounts(&mut self, id: Id, bits: u32) -> Vectors {
        self.each(&[id], vector(bits), |at, values| {
            let bytes = edit::convert(at, types::I8X16, values[0]);
            at.ins().popcnt(bytes)
        })
    }

    pub(super) fn popcounts(&mut self, id: Id, bits: u32) -> Vectors {
        let steps: &[Summing] = match bits {
            8 => &[],
            16 => &[Summing::PairSums { signed: false }],
            32 => &[Summing::PairSums { signed: false }, Summing::PairSums { signed: true }],
            _ => &[Summing::ByteSums],
        };
        let (counts, at) = (self.byte_popcounts(id, bits), &mut self.at());
        counts.into_iter().map(|bytes| steps.iter().fold(bytes, |sums, &step| emit_step(at, step, sums))).collect()
    }

    /// Reverses the low `word_bits` of each lane. The rest are zero.
    pub(super) fn swapped_bytes(&mut self, id: Id, word_bits: u32, ty: Type) -> Vectors {
        let (word, lane) = (word_bits as usize / 8, ty.lane_type().bytes() as usize);
        let mask = shuffle::lanes(1, |byte| if byte % lane < word { byte ^ (word - 1) } else { byte });
        self.each(&[id], ty, |at, values| lanewise::shuffled(at, [values[0]; 2], mask, ty))
    }

    /// The lanes may be wider than the word, whose width the amount is taken modulo.
    pub(super) fn shifted(&mut self, opcode: Opcode, operands: &[Id], word_bits: u32, ty: Type) -> Vectors {
        let (sources, low_bits) = (self.typed(operands[0], ty), word_bits - 1);
        if let Op::Invariant(_) = self.shared.graph[operands[1]].op {
            let (amount, at) = (self.shared.invariants[&operands[1]], &mut self.at());
            let (amount, mask) =
                (edit::convert(at, types::I32, amount), edit::constant(at, types::I32, low_bits.into()));
            let amount = at.ins().band(amount, mask);
            return sources.into_iter().map(|source| operation(at, opcode, &[source, amount])).collect();
        }
        let mask = self.shared.constant(self.func, ty.lane_bits(), |_| low_bits.into());
        let amounts = self.each(&operands[1..], ty, |at, values| {
            if word_bits < ty.lane_bits() { at.ins().band(values[0], mask) } else { values[0] }
        });
        let first_new = self.func.dfg.num_insts();
        let shifted = sources
            .into_iter()
            .zip(amounts)
            .map(|operands| shift_lanes(&mut self.at(), opcode, operands.into()))
            .collect();
        self.shared.fused.extend(edit::insts_since(self.func, first_new));
        shifted
    }
}

/// The spelling that the backend tier makes one instruction of, with AVX2. Without that it never pays.
fn shift_lanes(at: &mut FuncCursor, opcode: Opcode, [source, amounts]: [Value; 2]) -> Value {
    let top = at.func.dfg.value_type(source).lane_bits() - 1;
    (0..top.count_ones()).fold(source, |unshifted, bit| {
        let on_top = lanewise::shift(at, Opcode::Ishl, amounts, top - bit);
        let (is_set, shifted) =
            (lanewise::shift(at, Opcode::Sshr, on_top, top), lanewise::shift(at, opcode, unshifted, 1 << bit));
        at.ins().bitselect(is_set, shifted, unshifted)
    })
}
