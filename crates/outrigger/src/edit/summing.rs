//! The spellings in CLIF of the instructions that sum a vector's lanes, which lowering or the backend tier recognises.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Opcode, Value, types};

use crate::edit;
use crate::model::shuffle;

/// Makes a vector whose lanes have the same sum as those of the one before.
#[derive(Clone, Copy)]
pub(crate) enum Summing {
    Widen {
        signed: bool,
        high: bool,
    },
    PairSums {
        signed: bool,
    },
    /// `psadbw`.
    ByteSums,
    /// With the products of the high halves: `pmaddwd`.
    Dot16(Value),
    /// The same for bytes: `udot` or `sdot`.
    Dot8(Value, bool),
}

pub(crate) fn emit_step(at: &mut FuncCursor, step: Summing, vector: Value) -> Value {
    match step {
        Summing::Widen { signed, high } => {
            use Opcode::*;
            let opcode = [[UwidenLow, UwidenHigh], [SwidenLow, SwidenHigh]][usize::from(signed)][usize::from(high)];
            edit::operation(at, opcode, &[vector])
        }
        Summing::PairSums { signed } => {
            let [low, high] = [false, true].map(|high| emit_step(at, Summing::Widen { signed, high }, vector));
            at.ins().iadd_pairwise(low, high)
        }
        Summing::ByteSums => {
            let words = (0..2).fold(vector, |narrow, _| emit_step(at, Summing::PairSums { signed: false }, narrow));
            let (both, by) = (edit::convert(at, types::I64X2, words), edit::constant(at, types::I32, 32));
            let raised = at.ins().ishl(both, by);
            let sums = at.ins().iadd(both, raised);
            at.ins().ushr(sums, by)
        }
        Summing::Dot16(high) => at.ins().iadd_pairwise(vector, high),
        Summing::Dot8(high, signed) => {
            let [low, high] = [vector, high].map(|products| emit_step(at, Summing::PairSums { signed }, products));
            at.ins().iadd_pairwise(low, high)
        }
    }
}

/// A vector whose first lane joins the first `count` lanes of `vector`.
pub(crate) fn join_lanes(at: &mut FuncCursor, opcode: Opcode, vector: Value, count: u32) -> Value {
    let ty = at.func.dfg.value_type(vector);
    (0..count.ilog2()).rev().fold(vector, |total, power| {
        let mask = shuffle::lanes(1, |byte| (byte + ((ty.lane_type().bytes() as usize) << power)) % 16);
        let (bytes, mask) = (edit::convert(at, types::I8X16, total), at.func.dfg.immediates.push(mask[..].into()));
        let moved = at.ins().shuffle(bytes, bytes, mask);
        let moved = edit::convert(at, ty, moved);
        edit::operation(at, opcode, &[total, moved])
    })
}
