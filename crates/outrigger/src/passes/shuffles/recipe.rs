//! A small tree of instructions that gives some wanted bytes, and how to write it out.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Type, Value, types};

use crate::edit;
use crate::model::shuffle::{Cost, Mask, ShuffleCosts};

/// An index that gives zero in both `swizzle` and `pshufb`.
pub(super) const ZERO_INDEX: u8 = 0x80;

#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    pub step: Move,
    pub operands: Vec<Recipe>,
    /// With that of its operands.
    pub cost: Cost,
    /// The most instructions in series, from the sources on.
    pub depth: u32,
}

/// Each casts its operands to the types that it needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Move {
    Source(Value),
    Vector([u8; 16]),
    Integer(Type, u64),
    /// With one operand, it is both of the shuffle's.
    Shuffle(Mask),
    /// `swizzle` or `x86_pshufb`.
    Table(Opcode, Mask),
    /// An operation on operands of this type. Scalar operands stay as they are.
    Operation(Opcode, Type),
    /// `pmaddwd`: the sums of neighbouring products of signed 16-bit lanes.
    PairwiseProducts,
    Insert(Type, u8),
    Extract(Type, u8),
    /// `splat` or `scalar_to_vector`.
    FromScalar(Opcode, Type),
}

impl Recipe {
    pub(super) fn source(value: Value) -> Self {
        Self::leaf(Move::Source(value), 0)
    }

    pub(super) fn leaf(step: Move, cost: Cost) -> Self {
        Self { step, operands: Vec::new(), cost, depth: 0 }
    }

    /// `cost` is this step's alone.
    pub(super) fn new(step: Move, cost: Cost, operands: Vec<Self>) -> Self {
        let cost = cost + operands.iter().map(|operand| operand.cost).sum::<Cost>();
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        Self { step, operands, cost, depth }
    }

    /// Lower is better.
    pub(super) fn rank(&self) -> (Cost, u32) {
        (self.cost, self.depth)
    }

    pub(super) fn port_time(&self, costs: &ShuffleCosts) -> i32 {
        let own = match &self.step {
            Move::Source(_) | Move::Vector(_) | Move::Integer(..) | Move::PairwiseProducts => 0,
            Move::Shuffle(mask) => costs.port_time(Opcode::Shuffle, Some((mask, self.operands.len() == 1))),
            Move::Table(opcode, _) | Move::Operation(opcode, _) | Move::FromScalar(opcode, _) => {
                costs.port_time(*opcode, None)
            }
            Move::Insert(..) => costs.port_time(Opcode::Insertlane, None),
            Move::Extract(..) => costs.port_time(Opcode::Extractlane, None),
        };
        own + self.operands.iter().map(|operand| operand.port_time(costs)).sum::<i32>()
    }

    /// Writes the recipe before `root`, and gives its result in the type of `root`'s.
    pub(super) fn emit_for(&self, func: &mut Function, root: Inst) -> Value {
        let ty = func.dfg.value_type(func.dfg.first_result(root));
        let mut at = edit::cursor(func, root, root);
        let value = self.emit(&mut at);
        edit::convert(&mut at, ty, value)
    }

    /// The recursion is as deep as a recipe, which the search bounds, and not as deep as the input.
    fn emit(&self, at: &mut FuncCursor) -> Value {
        let values: Vec<Value> = self.operands.iter().map(|operand| operand.emit(at)).collect();
        let operand = |at: &mut FuncCursor, index: usize, ty| edit::convert(at, ty, values[index]);
        match self.step {
            Move::Source(value) => value,
            Move::Vector(bytes) => edit::vector_constant(at, bytes),
            Move::Integer(ty, bits) => edit::constant(at, ty, bits),
            Move::Shuffle(mask) => {
                let first = operand(at, 0, types::I8X16);
                let second = if values.len() == 1 { first } else { operand(at, 1, types::I8X16) };
                let mask = at.func.dfg.immediates.push(mask[..].into());
                at.ins().shuffle(first, second, mask)
            }
            Move::Table(opcode, mask) => {
                let (table, mask) = (operand(at, 0, types::I8X16), edit::vector_constant(at, mask));
                edit::operation(at, opcode, &[table, mask])
            }
            Move::Operation(opcode, ty) => {
                let cast = |&value: &Value| {
                    if at.func.dfg.value_type(value).is_vector() { edit::convert(at, ty, value) } else { value }
                };
                let operands: Vec<Value> = values.iter().map(cast).collect();
                edit::operation(at, opcode, &operands)
            }
            Move::PairwiseProducts => {
                let factors = [0, 1].map(|index| operand(at, index, types::I16X8));
                let halves = [Opcode::SwidenLow, Opcode::SwidenHigh].map(|widening| {
                    let widened = factors.map(|factor| edit::operation(at, widening, &[factor]));
                    edit::operation(at, Opcode::Imul, &widened)
                });
                edit::operation(at, Opcode::IaddPairwise, &halves)
            }
            Move::Insert(ty, lane) => {
                let (vector, scalar) = (operand(at, 0, ty), operand(at, 1, ty.lane_type()));
                at.ins().insertlane(vector, scalar, lane)
            }
            Move::Extract(ty, lane) => {
                let vector = operand(at, 0, ty);
                at.ins().extractlane(vector, lane)
            }
            Move::FromScalar(opcode, ty) => {
                let scalar = operand(at, 0, ty.lane_type());
                let (inst, dfg) = at.ins().Unary(opcode, ty, scalar);
                dfg.first_result(inst)
            }
        }
    }
}

/// The better of two, and the first of equals.
pub(super) fn better(best: Option<Recipe>, other: Option<Recipe>) -> Option<Recipe> {
    best.into_iter().chain(other).min_by_key(Recipe::rank)
}
