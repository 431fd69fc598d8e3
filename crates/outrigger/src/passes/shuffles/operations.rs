//! Moves shuffles through lane-wise operations, in either direction, when that removes one.

use cranelift_codegen::ir::{Inst, Opcode, Value};

use super::demand::{is_bitwise, is_lanewise};
use super::one_step::from_one;
use super::recipe::{Move, Recipe};
use super::search::{Offer, Plan, Search};
use super::{SHUFFLE_THROUGH_OPERATION, SINK_SHUFFLE};
use crate::analysis::bytes::{self, Byte, ByteSet, Bytes};
use crate::analysis::pattern;
use crate::analysis::trace::Cone;
use crate::model::shuffle::Cost;

impl Search<'_, '_> {
    /// `shuffle(op(a, b), op(c, d))` as `op(shuffle(a, c), shuffle(b, d))`, whose shuffles may then fold.
    pub(super) fn through_operation(&self, cone: &Cone, operations: u32) -> Option<Offer> {
        let (tracer, dfg) = (self.tracer, self.tracer.dfg);
        let sources = cone.sources();
        let owned = sources.iter().map(|&source| pattern::def(dfg, source).filter(|_| cone.owns(tracer, source)));
        let insts: Vec<Inst> =
            owned.collect::<Option<_>>().filter(|insts: &Vec<Inst>| (1..=2).contains(&insts.len()))?;
        let (opcode, ty) = (dfg.insts[insts[0]].opcode(), dfg.value_type(sources[0]));
        let operand = |inst: Inst, index: usize| dfg.resolve_aliases(dfg.inst_args(inst)[index]);
        let is_alike = |(&inst, &source): (&Inst, &Value)| {
            dfg.insts[inst].opcode() == opcode && dfg.value_type(source) == ty && !self.is_fused(inst)
        };
        let is_movable = is_lanewise(opcode) && bytes::is_vector(ty) && insts.iter().zip(&sources).all(is_alike);
        let lanes = whole_lanes(&cone.bytes, if is_bitwise(opcode) { 1 } else { ty.lane_type().bytes() as usize })
            .filter(|_| is_movable)?;

        let cost = self.costs.operation(opcode, ty);
        let mut gain = self.freed(cone) + insts.iter().map(|&inst| self.price(inst)).sum::<Cost>() - cost;
        let mut operands = Vec::new();
        for index in 0..dfg.inst_args(insts[0]).len() {
            let first = operand(insts[0], index);
            if !dfg.value_type(first).is_vector() {
                operands.push(insts.iter().all(|&inst| operand(inst, index) == first).then(|| Recipe::source(first))?);
                continue;
            }
            let moved = lanes.map(|byte| match byte {
                Byte::Of(source, at) => Byte::Of(operand(dfg.value_def(source).unwrap_inst(), index), at),
                other => other,
            });
            let operand_cone = Cone::new(tracer, moved, insts.iter().map(|&inst| operand(inst, index)));
            let offer = self.best(operand_cone, ty, operations, &mut false)?;
            gain += offer.gain;
            operands.push(offer.recipe);
        }
        let recipe = Recipe::new(Move::Operation(opcode, ty), cost, operands);
        Some(Offer { recipe, gain, depth: u32::MAX, sources: sources.len(), rewrite: Some(SHUFFLE_THROUGH_OPERATION) })
    }

    /// `op(shuffle(a), shuffle(b))` with one mask as `shuffle(op(a, b))`.
    pub(super) fn sink(&self, root: Value, wanted: ByteSet) -> Option<Plan> {
        let (tracer, dfg) = (self.tracer, self.tracer.dfg);
        let (inst, ty) = (pattern::def(dfg, root)?, dfg.value_type(root));
        let opcode = dfg.insts[inst].opcode();
        let operands =
            pattern::operands::<2>(dfg, root, opcode).filter(|_| is_lanewise(opcode) && !self.is_fused(inst))?;
        let size = if is_bitwise(opcode) { 1 } else { ty.lane_type().bytes() as usize };
        let traced = operands.map(|operand| {
            let mut cone = Cone::new(tracer, whole_lanes(&bytes::whole(operand, wanted), size)?, [operand]);
            let is_owned_shuffle = |cone: &Cone, source| {
                cone.owns(tracer, source) && pattern::opcode(dfg, source) == Some(Opcode::Shuffle)
            };
            let is_permutation =
                cone.advance(tracer, is_owned_shuffle) && whole_lanes(&cone.bytes, size) == Some(cone.bytes);
            let [source] = *cone.sources().as_slice() else { return None };
            let moves = cone.bytes.map(|byte| if let Byte::Of(_, index) = byte { Some(index) } else { None });
            is_permutation.then(|| (source, moves, self.freed(&cone)))
        });
        let [Some((a, moves, a_freed)), Some((b, b_moves, b_freed))] = traced else { return None };
        let operation = Recipe::new(Move::Operation(opcode, ty), 0, vec![Recipe::source(a), Recipe::source(b)]);
        let recipe = (moves == b_moves).then(|| from_one(self.costs, &moves, operation))?;
        Some(Plan { gain: a_freed + b_freed - recipe.cost, recipe, rewrite: SINK_SHUFFLE, was_cut_short: false })
    }

    /// A widening multiply is one instruction only with its widenings right before it.
    fn is_fused(&self, inst: Inst) -> bool {
        let dfg = self.tracer.dfg;
        dfg.insts[inst].opcode() == Opcode::Imul && pattern::reads_widened(dfg, inst)
    }
}

/// `bytes` with every lane that is partly wanted filled out, if they move whole lanes of `size` bytes.
fn whole_lanes(bytes: &Bytes, size: usize) -> Option<Bytes> {
    let mut filled = *bytes;
    for lane in filled.chunks_mut(size) {
        let Some((within, &first)) = lane.iter().enumerate().find(|(_, byte)| **byte != Byte::Any) else { continue };
        let Byte::Of(source, index) = first else { return None };
        let start = Some(usize::from(index)).filter(|index| index % size == within)? - within;
        for (byte, index) in lane.iter_mut().zip(start as u8..) {
            if *byte != Byte::Any && *byte != Byte::Of(source, index) {
                return None;
            }
            *byte = Byte::Of(source, index);
        }
    }
    Some(filled)
}
