//! Recipes that put scalars into a vector, or take one out.

use cranelift_codegen::ir::{DataFlowGraph, Opcode, Type, Value};

use super::one_step::vector_type;
use super::recipe::{Move, Recipe, better};
use super::synthesis::{Effort, synthesise};
use crate::analysis::bytes::{self, Byte, Bytes};
use crate::model::shuffle::{Cost, INSTRUCTION, ShuffleCosts};

/// A recipe for a vector whose bytes may come from scalars as well as from vectors.
pub(super) fn vector(
    dfg: &DataFlowGraph,
    costs: &ShuffleCosts,
    bytes: &Bytes,
    effort: Effort,
    limit: Cost,
) -> Option<Recipe> {
    let is_scalar = |byte: &Byte| byte.source().is_some_and(|source| !dfg.value_type(source).is_vector());
    if !bytes.iter().any(is_scalar) {
        return synthesise(costs, bytes, effort, limit);
    }
    let by_lanes = |size: usize| {
        let (mut rest, mut inserted) = (*bytes, Vec::new());
        for (lane, held) in rest.chunks_mut(size).enumerate().filter(|(_, held)| held.iter().any(is_scalar)) {
            inserted.push((lane as u8, low_bytes_of(dfg, held).filter(|&scalar| !dfg.value_type(scalar).is_vector())?));
            held.fill(Byte::Any);
        }
        insert(dfg, costs, &rest, size, &inserted, limit)
    };
    [8, 4, 2, 1].into_iter().map(by_lanes).fold(None, better).filter(|recipe| recipe.cost <= limit)
}

/// The value whose low bytes these are, and that can be narrowed to them at no cost.
fn low_bytes_of(dfg: &DataFlowGraph, bytes: &[Byte]) -> Option<Value> {
    let source = bytes.iter().find_map(|byte| byte.source())?;
    let (ty, size) = (dfg.value_type(source), bytes.len() as u32);
    let in_order = bytes.iter().zip(0..).all(|(&byte, index)| byte == Byte::Any || byte == Byte::Of(source, index));
    let narrows = if ty.is_int() { ty.bytes() >= size } else { ty.bytes() == size && size >= 4 };
    (in_order && narrows).then_some(source)
}

/// Inserts scalars into lanes of `size` bytes, over the cheapest start that gives the `rest`.
fn insert(
    dfg: &DataFlowGraph,
    costs: &ShuffleCosts,
    rest: &Bytes,
    size: usize,
    inserted: &[(u8, Value)],
    limit: Cost,
) -> Option<Recipe> {
    let type_for = |scalar| {
        let ty: Type = dfg.value_type(scalar);
        if ty.is_int() { vector_type(size) } else { ty.by(16 / size as u32).expect("a float lane is 4 or 8 bytes") }
    };
    let complete = |start: Recipe, holds: &dyn Fn(u8, Value) -> bool| {
        inserted.iter().filter(|&&(lane, scalar)| !holds(lane, scalar)).fold(start, |vector, &(lane, scalar)| {
            let cost = costs.operation(Opcode::Insertlane, type_for(scalar));
            Recipe::new(Move::Insert(type_for(scalar), lane), cost, vec![vector, Recipe::source(scalar)])
        })
    };
    let (first_lane, first) = inserted[0];
    let from_first = |opcode| {
        Recipe::new(
            Move::FromScalar(opcode, type_for(first)),
            costs.operation(opcode, type_for(first)),
            vec![Recipe::source(first)],
        )
    };
    let over_vector =
        synthesise(costs, rest, Effort::Direct, limit - INSTRUCTION).map(|start| complete(start, &|_, _| false));
    let over_splat =
        (*rest == [Byte::Any; 16]).then(|| complete(from_first(Opcode::Splat), &|_, scalar| scalar == first));
    let is_clear = first_lane == 0 && size >= 4 && rest.iter().all(|&byte| byte == Byte::Any || byte == Byte::ZERO);
    let over_zeros = is_clear.then(|| complete(from_first(Opcode::ScalarToVector), &|lane, _| lane == 0));
    [over_zeros, over_splat, over_vector].into_iter().fold(None, better)
}

/// A recipe for a scalar of type `ty`: a constant, another scalar, or one lane of one vector.
pub(super) fn scalar(dfg: &DataFlowGraph, costs: &ShuffleCosts, bytes: &Bytes, ty: Type) -> Option<Recipe> {
    let size = ty.bytes() as usize;
    let (source, start) = match (&bytes::sources(bytes)[..], bytes[0]) {
        ([], _) if ty.is_int() => {
            let constant = |byte: &Byte| if let Byte::Const(bits) = *byte { u64::from(bits) } else { 0 };
            return Some(Recipe::leaf(
                Move::Integer(ty, bytes[..size].iter().rfold(0, |bits, byte| bits << 8 | constant(byte))),
                0,
            ));
        }
        ([_], Byte::Of(source, start)) => (source, start),
        _ => return None,
    };
    if !dfg.value_type(source).is_vector() {
        let crossing = if dfg.value_type(source).is_int() == ty.is_int() { 0 } else { INSTRUCTION };
        return low_bytes_of(dfg, &bytes[..size]).map(|scalar| Recipe::leaf(Move::Source(scalar), crossing));
    }
    let is_lane = usize::from(start) % size == 0
        && bytes[..size].iter().zip(start..).all(|(&byte, index)| byte == Byte::Of(source, index));
    let (lane, vector) = (start / size as u8, ty.by(16 / size as u32)?);
    let cost = if ty.is_float() && lane == 0 { 0 } else { costs.operation(Opcode::Extractlane, ty) };
    is_lane.then(|| Recipe::new(Move::Extract(vector, lane), cost, vec![Recipe::source(source)]))
}
