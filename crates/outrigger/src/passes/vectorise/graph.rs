//! What a turn computes, as operations on unbounded integers with known ranges.
//!
//! A node is congruent to its CLIF value modulo that value's width. Extensions and reductions therefore vanish, and
//! `Wrap` appears only where an operation needs the exact value and the range does not show that it has it. So a node can
//! be computed in whatever lanes its range and its users allow. A float is its bits.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value};
use smallvec::SmallVec;

use super::bitmaps::Bitmap;
use super::model::StreamAccess;
use crate::analysis::linear::Linear;

/// A position in the graph. Operands come before their users.
pub(super) type Id = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Constant(i128),
    /// The bits of a value that no turn changes.
    Invariant(Value),
    /// A value that each turn changes by this step.
    Counter(Linear, i64),
    /// Its bytes, as an unsigned number.
    Load(StreamAccess),
    /// The same if its operand is -1. If that is 0 it reads nothing, and its value is not used.
    FilteredLoad(StreamAccess),
    /// -1 if the turn's bit is set, or else 0.
    Bit(Bitmap),
    /// A parameter of the header, by position.
    Carried(usize),
    /// One that a `Delay` gives.
    Previous(usize),
    /// What has no vector form.
    Opaque(Value),
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl(u32),
    Shr(u32),
    /// A shift in a word of this width, by the low bits of the second operand.
    ShlBy(u32),
    ShrBy(u32),
    Popcount,
    /// Of a word of this width.
    SwapBytes(u32),
    /// The low bits, as a signed or unsigned number.
    Wrap(View),
    Min,
    Max,
    /// The absolute difference.
    Distance,
    /// These give -1 or 0. The conditions are the signed ones.
    Compare(IntCC),
    FloatCompare(FloatCC, Type),
    /// By a comparison's result.
    Select,
    Float(Opcode, Type),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub bits: u32,
    pub is_signed: bool,
}

/// Inclusive.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Range(pub i128, pub i128);

impl Range {
    /// Stands for every range that 64 bits cannot hold.
    const ANY: Self = Self(-1 << 100, 1 << 100);

    pub(super) fn of(View { bits, is_signed }: View) -> Self {
        if is_signed { Self(-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { Self(0, (1 << bits) - 1) }
    }

    pub(super) fn unsigned(bits: u32) -> Self {
        Self::of(View { bits, is_signed: false })
    }

    pub(super) fn fits(self, view: View) -> bool {
        self.union(Self::of(view)) == Self::of(view)
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The narrowest lane that holds it, signed only if it must be.
    pub(super) fn view(self) -> Option<View> {
        [8, 16, 32, 64].into_iter().map(|bits| View { bits, is_signed: self.0 < 0 }).find(|&view| self.fits(view))
    }

    fn of_result(op: &Op, operands: &[Self]) -> Self {
        let covering = |top: i128| (top.unsigned_abs() + 1).next_power_of_two() as i128;
        let range = match (op, operands) {
            (&Op::Constant(number), _) => Self(number, number),
            (Op::Load(place) | Op::FilteredLoad(place), _) => Self::unsigned(8 * place.bytes.min(8)),
            (&Op::Wrap(view), _) => Self::of(view),
            (Op::Compare(_) | Op::FloatCompare(..) | Op::Bit(_), _) => Self(-1, 0),
            (Op::Float(_, ty), _) => Self::unsigned(ty.bits()),
            (&Op::SwapBytes(bits), _) => Self::unsigned(bits),
            (Op::ShrBy(_), &[a, _]) => a.union(Self(0, 0)),
            (Op::And, &[a, b]) if a.0 >= 0 || b.0 >= 0 => {
                Self(0, [a, b].iter().filter(|side| side.0 >= 0).map(|side| side.1).min().unwrap_or(0))
            }
            _ if operands.contains(&Self::ANY) => Self::ANY,
            (Op::Add, &[a, b]) => Self(a.0 + b.0, a.1 + b.1),
            (Op::Sub, &[a, b]) => Self(a.0 - b.1, a.1 - b.0),
            (Op::Mul, &[a, b]) => {
                let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
                corners.into_iter().fold(Self(corners[0], corners[0]), |all, corner| all.union(Self(corner, corner)))
            }
            (Op::And | Op::Or | Op::Xor, &[a, b]) => {
                let Self(low, high) = a.union(b);
                let size = covering(high.max(!low).max(0));
                Self(if low < 0 { -size } else { 0 }, size - 1)
            }
            (&Op::Shl(by), &[a]) => Self(a.0.saturating_mul(1 << by), a.1.saturating_mul(1 << by)),
            (&Op::Shr(by), &[a]) => Self(a.0 >> by, a.1 >> by),
            (Op::Popcount, &[a]) => Self(0, covering(a.1).ilog2().into()),
            (Op::Min, &[a, b]) => Self(a.0.min(b.0), a.1.min(b.1)),
            (Op::Max, &[a, b]) => Self(a.0.max(b.0), a.1.max(b.1)),
            (Op::Distance, &[a, b]) => Self(0, (a.1 - b.0).max(b.1 - a.0)),
            (Op::Select, &[_, a, b]) => a.union(b),
            _ => Self::ANY,
        };
        if range.view().is_some() { range } else { Self::ANY }
    }
}

pub(super) struct Node {
    pub op: Op,
    pub operands: SmallVec<[Id; 3]>,
    pub range: Range,
    /// A bit for each parameter of the header that it depends on, counters aside.
    pub carried: u32,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    known: HashMap<(Op, SmallVec<[Id; 3]>), Id>,
}

impl std::ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    /// Equal nodes are one.
    pub(super) fn node(&mut self, op: Op, operands: &[Id]) -> Id {
        let mut operands = SmallVec::from(operands);
        if op.is_commutative() {
            operands.sort_unstable();
        }
        *self.known.entry((op.clone(), operands.clone())).or_insert_with(|| {
            let ranges = SmallVec::<[Range; 3]>::from_iter(operands.iter().map(|&id| self.nodes[id].range));
            let own = if let Op::Carried(index) = op { 1 << index } else { 0 };
            let carried = operands.iter().fold(own, |all, &id| all | self.nodes[id].carried);
            let mut range = Range::of_result(&op, &ranges);
            if let (Op::Sub, &[from, taken]) = (&op, &operands[..])
                && self.nodes[from].op == Op::Max
                && self.nodes[from].operands.contains(&taken)
                && range != Range::ANY
            {
                range.0 = range.0.max(0);
            }
            self.nodes.push(Node { range, op, operands, carried });
            self.nodes.len() - 1
        })
    }

    pub(super) fn constant(&mut self, number: i128) -> Id {
        self.node(Op::Constant(number), &[])
    }

    pub(super) fn as_constant(&self, id: Id) -> Option<i128> {
        if let Op::Constant(number) = self[id].op { Some(number) } else { None }
    }

    pub(super) fn operands<const N: usize>(&self, id: Id, op: &Op) -> Option<[Id; N]> {
        self[id].operands[..].try_into().ok().filter(|_| self[id].op == *op)
    }

    /// The operands of a commutative `op`, if one is a constant.
    pub(super) fn with_constant(&self, id: Id, op: &Op) -> Option<(Id, i128)> {
        let [a, b] = self.operands(id, op)?;
        [(a, b), (b, a)].into_iter().find_map(|(other, constant)| Some((other, self.as_constant(constant)?)))
    }

    /// The other operand of a node that has two, if one is zero.
    pub(super) fn beside_zero(&self, id: Id) -> Option<Id> {
        match self[id].operands[..] {
            [zero, other] | [other, zero] if self.as_constant(zero) == Some(0) => Some(other),
            _ => None,
        }
    }

    pub(super) fn joint_range(&self, ids: &[Id]) -> Range {
        ids.iter().map(|&id| self[id].range).reduce(Range::union).expect("there is a node")
    }

    /// The node whose value is `id`'s in that view.
    pub(super) fn exact(&mut self, id: Id, view: View) -> Id {
        let (bare, Range(least, _)) = (self.bare(id, view.bits), Range::of(view));
        match (self.as_constant(bare), [id, bare].into_iter().find(|&id| self[id].range.fits(view))) {
            (Some(number), _) => self.constant((number - least).rem_euclid(1 << view.bits) + least),
            (_, Some(id)) => id,
            _ => self.node(Op::Wrap(view), &[bare]),
        }
    }

    /// `id` without a wrap that leaves its low `bits` alone.
    pub(super) fn bare(&self, id: Id, bits: u32) -> Id {
        match self[id].op {
            Op::Wrap(view) if view.bits >= bits => self[id].operands[0],
            _ => id,
        }
    }

    /// `root` with `leaf` in place of each node that has no operands.
    pub(super) fn rebuilt(&mut self, root: Id, mut leaf: impl FnMut(&mut Self, Id) -> Option<Id>) -> Option<Id> {
        let mut copies = HashMap::new();
        for id in self.reach([root]) {
            let operands = SmallVec::<[Id; 3]>::from_iter(self[id].operands.iter().map(|operand| copies[operand]));
            copies.insert(
                id,
                if operands.is_empty() { leaf(self, id)? } else { self.node(self[id].op.clone(), &operands) },
            );
        }
        copies.remove(&root)
    }

    /// `roots` and all that they are made from, in order.
    pub(super) fn reach(&self, roots: impl IntoIterator<Item = Id>) -> Vec<Id> {
        let (mut reached, mut pending) = (std::collections::BTreeSet::new(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(&self[id].operands);
            }
        }
        reached.into_iter().collect()
    }
}

impl Op {
    /// Whether the low bits of its result depend on the high bits of its integer operands.
    pub(super) fn needs_whole_operands(&self) -> bool {
        matches!(self, Op::Compare(_) | Op::Min | Op::Max | Op::Distance | Op::Shr(_) | Op::Popcount)
    }

    pub(super) fn is_commutative(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Add | Mul
                | And
                | Or
                | Xor
                | Min
                | Max
                | Distance
                | Compare(IntCC::Equal | IntCC::NotEqual)
                | Float(Opcode::Fadd | Opcode::Fmul, _)
        )
    }
}
