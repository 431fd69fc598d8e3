//! Computes a graph's nodes for one group of elements, each in the narrowest lanes that its range allows.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, SourceLoc, Type, Value};
use smallvec::{SmallVec, smallvec};

use super::graph::{Graph, Id, Op, Range, View};
use super::lanes::Lanes;
use super::lanewise::{self, shift, vector};
use super::model::{Counted, StreamAccess};
use super::scalars::integer;
use super::vector_loop::VectorLoop;
use crate::analysis::effects::is_removable;
use crate::analysis::pattern;
use crate::edit;
use crate::model::selection::Backend;
use crate::model::target::Target;

/// The lanes of a group's elements, in order.
pub(super) type Vectors = SmallVec<[Value; 4]>;

/// What all groups share.
pub(super) struct Shared<'a> {
    pub target: &'a Target,
    pub counted: &'a Counted<'a>,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
    /// By node, the widest lanes that it is made from. Its range may ask for wider ones.
    pub sources: HashMap<Id, u32>,
    /// The scalars of the invariant nodes, and where each bitmap starts.
    pub invariants: HashMap<Id, Value>,
    pub srclocs: HashMap<StreamAccess, SourceLoc>,
    /// What does not change goes before this.
    pub setup: Inst,
    constants: HashMap<(Type, [u8; 16]), Value>,
    splats: HashMap<(Id, u32), Value>,
    /// By the loop, the counter and the width of the lanes.
    counter_splats: HashMap<(Block, Id, u32), Value>,
    hoisted: Vec<Inst>,
    /// The parts of one machine instruction, which must stay together.
    pub fused: EntitySet<Inst>,
    /// For each delay, the last vector of its source so far.
    pub carries: Vec<Value>,
    pub spare: Option<Value>,
    /// By the loop, the bitmap, the word of the turn, and the width of the lanes.
    pub bitmap_splats: HashMap<(Block, Value, i64, u32), Value>,
}

impl<'a> Shared<'a> {
    pub(super) fn new(&VectorLoop { target, counted, graph, lanes }: &VectorLoop<'a>, setup: Inst) -> Self {
        let (sources, invariants, srclocs, constants, splats, counter_splats, hoisted, bitmap_splats) =
            Default::default();
        let mut this = Self {
            target,
            counted,
            graph,
            lanes,
            sources,
            invariants,
            srclocs,
            setup,
            constants,
            splats,
            counter_splats,
            hoisted,
            fused: EntitySet::new(),
            carries: Vec::new(),
            spare: None,
            bitmap_splats,
        };
        for &id in &lanes.nodes {
            let operands = graph[id].operands.iter();
            let widest = operands.map(|operand| this.sources[operand]).fold(lanes.narrowest, u32::max);
            let source = match &graph[id].op {
                Op::Load(place) | Op::FilteredLoad(place) => 8 * place.bytes,
                Op::Previous(_) => widest.max(bits_for(graph[id].range)),
                Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits(),
                &Op::ShlBy(bits) | &Op::ShrBy(bits) | &Op::SwapBytes(bits) => {
                    this.sources[&graph[id].operands[0]].max(bits)
                }
                _ if let Some(high) = graph.high_half(id).filter(|high| widest <= high.view.bits) => high.view.bits,
                op if op.needs_whole_operands() => widest.max(bits_for(graph.joint_range(&graph[id].operands))),
                _ => widest,
            };
            this.sources.insert(id, source);
        }
        this
    }

    /// The lanes in which a node is computed unless narrower ones are asked for. Wider ones are extended from these.
    pub(super) fn home(&self, id: Id) -> u32 {
        self.sources[&id].max(bits_for(self.graph[id].range))
    }

    pub(super) fn constant(&mut self, func: &mut Function, bits: u32, lane: impl Fn(usize) -> i128) -> Value {
        let size = bits as usize / 8;
        let bytes: [u8; 16] = std::array::from_fn(|byte| lane(byte / size).to_le_bytes()[byte % size]);
        *self.constants.entry((vector(bits), bytes)).or_insert_with(|| {
            let handle = func.dfg.constants.insert(bytes[..].into());
            edit::cursor(func, self.setup, self.setup).ins().vconst(vector(bits), handle)
        })
    }

    /// Moves out of the loop what is the same in every turn, of the instructions numbered from `first_new`.
    pub(super) fn hoist_invariants(&mut self, func: &mut Function, body: Block, first_new: usize) {
        for inst in edit::insts_since(func, first_new) {
            for index in 0..func.dfg.inst_args(inst).len() {
                func.dfg.inst_args_mut(inst)[index] = func.dfg.resolve_aliases(func.dfg.inst_args(inst)[index]);
            }
            let dfg = &func.dfg;
            let is_invariant = dfg.inst_args(inst).iter().all(|&operand| pattern::home(func, operand) != Some(body));
            // A widening may be part of a multiplication.
            let is_fused = self.fused.contains(inst) || pattern::is_widening(dfg.insts[inst].opcode());
            if func.layout.inst_block(inst) != Some(body) || !is_invariant || !is_removable(dfg, inst) || is_fused {
                continue;
            }
            let describe = |own: Inst| (dfg.insts[own], dfg.ctrl_typevar(own));
            match self.hoisted.iter().find(|&&own| describe(own) == describe(inst)) {
                Some(&twin) => edit::alias(func, inst, func.dfg.first_result(twin)),
                None => {
                    func.layout.remove_inst(inst);
                    func.layout.insert_inst(inst, self.setup);
                    self.hoisted.push(inst);
                }
            }
        }
    }
}

pub(super) fn bits_for(range: Range) -> u32 {
    range.view().map_or(64, |view| view.bits)
}

/// One vector's worth of the narrowest elements.
pub(super) struct Group<'a, 'b> {
    pub func: &'b mut Function,
    pub shared: &'b mut Shared<'a>,
    pub block: Block,
    pub srcloc: SourceLoc,
    /// Where each stream is, and each counter among the nodes, at the first element of the new loop's turn.
    pub pointers: &'b [Value],
    pub counters: &'b HashMap<Id, Value>,
    /// How many elements this group starts above that one. It is negative in a loop that goes down.
    pub first: i64,
    /// Which it is, of two groups that are to become one of 256 bits.
    pub twin: Option<i64>,
    pub turn_elements: i64,
    /// By stream, the structures that have been loaded.
    pub structures: HashMap<usize, Vec<Value>>,
    pub made: HashMap<(Id, u32), Vectors>,
}

impl Group<'_, '_> {
    pub(super) fn at(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.func).at_bottom(self.block).with_srcloc(self.srcloc)
    }

    /// Lanes of this type that are congruent to the node. The recursion is as deep as the nodes are many, which is capped.
    pub(super) fn typed(&mut self, id: Id, ty: Type) -> Vectors {
        let key = (id, ty.lane_bits());
        if !self.made.contains_key(&key) {
            let vectors = self.compute(id, ty);
            self.made.insert(key, vectors);
        }
        self.made[&key].clone().into_iter().map(|value| edit::convert(&mut self.at(), ty, value)).collect()
    }

    pub(super) fn node(&mut self, id: Id, bits: u32) -> Vectors {
        self.typed(id, vector(bits))
    }

    pub(super) fn each(
        &mut self,
        operands: &[Id],
        ty: Type,
        emit: impl Fn(&mut FuncCursor, &[Value]) -> Value,
    ) -> Vectors {
        let all = SmallVec::<[Vectors; 3]>::from_iter(operands.iter().map(|&operand| self.typed(operand, ty)));
        (0..all[0].len())
            .map(|index| emit(&mut self.at(), &Vectors::from_iter(all.iter().map(|own| own[index]))))
            .collect()
    }

    fn compute(&mut self, id: Id, wanted: Type) -> Vectors {
        use Opcode::*;
        let (graph, bits, source) = (self.shared.graph, wanted.lane_bits(), self.shared.sources[&id]);
        let (node, count, ty) = (&graph[id], (bits / self.shared.lanes.narrowest) as usize, vector(bits));
        let operands = &node.operands[..];
        let plain = |this: &mut Self, operands: &[Id], bits, is_signed| {
            let ty = lanewise::operand_type(&node.op, bits);
            this.each(operands, ty, |at, values| lanewise::emit(at, &node.op, is_signed, values))
        };
        // For the operations that need their operands whole, in lanes of `source` bits.
        let is_signed =
            !operands.is_empty() && graph.joint_range(operands).fits(View { bits: source, is_signed: true });
        let is_long_on_x64 = source == 64 && self.shared.target.machine.needs_x64_patterns;
        let (vectors, have) = match node.op {
            Op::Constant(number) => return smallvec![self.shared.constant(self.func, bits, |_| number); count],
            Op::Invariant(_) => return smallvec![self.splat(id, bits); count],
            Op::Counter(_, step) => {
                return self.counter(
                    id,
                    (step / self.shared.lanes.elements).wrapping_mul(self.shared.lanes.direction),
                    bits,
                );
            }
            Op::Bit(ref bitmap) => return bitmap.masks(self, [self.shared.invariants[&id], self.counters[&id]], bits),
            // These are as cheap in any lanes as their widening would be.
            Op::Xor if operands.iter().any(|&operand| matches!(graph[operand].op, Op::Bit(_))) => {
                return plain(self, operands, bits, false);
            }
            _ if bits > self.shared.home(id) => return self.widened(id, bits),
            Op::Load(place) => {
                let (ty, count) =
                    (if bits == source { wanted } else { vector(source) }, source / self.shared.lanes.narrowest);
                (self.load(place, ty, count as usize), source)
            }
            Op::Previous(_) if bits < source => (self.node(id, source), source),
            Op::Previous(_) => return self.delayed(id, bits),
            Op::FilteredLoad(place) => (self.filtered_load(place, operands[0]), source),
            Op::Add | Op::Sub | Op::And | Op::Or | Op::Xor | Op::Shl(_) => return plain(self, operands, bits, false),
            Op::Mul
                if bits == 32
                    && let Some(products) = self.long_product(id) =>
            {
                return products;
            }
            // In any other loop a later pass could respell the parts, and each would become a whole product.
            Op::Mul if bits == 64 && self.twin.is_some() && !self.are_widened_alike(operands) => {
                return self.product_by_words([operands[0], operands[1]]);
            }
            // x86_64 cannot multiply bytes.
            Op::Mul => (plain(self, operands, bits.max(16), false), bits.max(16)),
            Op::Wrap(view) if bits <= view.bits => return self.typed(operands[0], wanted),
            Op::Wrap(View { bits: kept, is_signed: true }) => {
                return self.each(operands, ty, |at, values| {
                    [Ishl, Sshr].into_iter().fold(values[0], |value, opcode| shift(at, opcode, value, bits - kept))
                });
            }
            Op::Wrap(view) => {
                let mask = self.shared.constant(self.func, bits, |_| Range::of(view).1);
                return self.each(operands, ty, |at, values| lanewise::binary(at, Band, [values[0], mask]));
            }
            Op::Select if graph.as_constant(operands[2]) == Some(0) => {
                return self.each(&operands[..2], ty, |at, values| lanewise::binary(at, Band, [values[0], values[1]]));
            }
            Op::Select if graph.as_constant(operands[1]) == Some(0) => {
                return self.each(&[operands[0], operands[2]], ty, |at, values| {
                    let others = at.ins().bnot(values[0]);
                    at.ins().band(values[1], others)
                });
            }
            Op::Select => return plain(self, operands, bits, false),
            Op::Shr(_) if let Some(high) = graph.high_half(id).filter(|high| high.view.bits == source) => {
                (self.high_half(high), source)
            }
            Op::ShlBy(word) => (self.shifted(Ishl, operands, word, vector(bits.max(word))), bits.max(word)),
            Op::ShrBy(word) => {
                let opcode = if node.range.0 < 0 { Sshr } else { Ushr };
                (self.shifted(opcode, operands, word, vector(source)), source)
            }
            Op::Popcount => (self.popcounts(operands[0], source), source),
            Op::SwapBytes(word) => (self.swapped_bytes(operands[0], word, vector(source)), source),
            Op::Shr(by @ 1..63) if is_long_on_x64 && graph[operands[0]].range.0 < 0 => {
                (self.long_signed_shift(operands[0], by), source)
            }
            Op::Shr(_) => (plain(self, operands, source, graph[operands[0]].range.0 < 0), source),
            Op::Distance if is_signed && let Some(other) = graph.beside_zero(id) => {
                let is_paired = is_long_on_x64 && self.twin.is_some();
                (if is_paired { self.long_magnitude(other) } else { plain(self, &[other], source, true) }, source)
            }
            Op::Compare(condition @ IntCC::SignedLessThan) if !is_signed && self.compares_only_signed(source) => {
                let sign = self.shared.constant(self.func, source, |_| 1 << (source - 1));
                let masks = self.each(operands, vector(source), |at, values| {
                    let [a, b] = [0, 1].map(|index| lanewise::binary(at, Bxor, [values[index], sign]));
                    at.ins().icmp(condition, a, b)
                });
                (masks, source)
            }
            // Lowering would make the mask in every turn.
            Op::Float(Fabs, _) if self.twin.is_some() => {
                let mask = self.shared.constant(self.func, source, |_| (1 << (source - 1)) - 1);
                (self.each(operands, vector(source), |at, values| at.ins().band(values[0], mask)), source)
            }
            Op::Min | Op::Max | Op::Distance | Op::Compare(_) | Op::FloatCompare(..) | Op::Float(..) => {
                (plain(self, operands, source, is_signed), source)
            }
            Op::Carried(_) | Op::Opaque(_) => unreachable!("the plan has no such node"),
        };
        self.narrowed(vectors, node.range, have, bits)
    }

    /// If so, flipping the signs ourselves lets an invariant's be flipped before the loop.
    fn compares_only_signed(&self, bits: u32) -> bool {
        let target = self.shared.target;
        let has_masks = bits >= 32 && matches!(target.backend, Some(Backend::X64(features)) if features.masks);
        target.machine.needs_x64_patterns && !has_masks
    }

    fn splat(&mut self, id: Id, bits: u32) -> Value {
        let Shared { setup, splats, invariants, .. } = &mut *self.shared;
        *splats.entry((id, bits)).or_insert_with(|| {
            let at = &mut edit::cursor(self.func, *setup, *setup);
            let lane = edit::convert(at, integer(bits), invariants[&id]);
            at.ins().splat(vector(bits), lane)
        })
    }

    fn counter(&mut self, id: Id, step: i64, bits: u32) -> Vectors {
        let (first, per_vector, scalar, key) =
            (self.first, i64::from(128 / bits), self.counters[&id], (self.block, id, bits));
        if !self.shared.counter_splats.contains_key(&key) {
            let lane = edit::convert(&mut self.at(), integer(bits), scalar);
            let starts = self.at().ins().splat(vector(bits), lane);
            self.shared.counter_splats.insert(key, starts);
        }
        let starts = self.shared.counter_splats[&key];
        let vectors = (0..i64::from(bits / self.shared.lanes.narrowest)).map(|index| {
            let element = |lane: usize| i128::from(first + index * per_vector + lane as i64);
            let steps = self.shared.constant(self.func, bits, |lane| element(lane) * i128::from(step));
            self.at().ins().iadd(starts, steps)
        });
        vectors.collect()
    }
}
