//! Computes a graph's nodes for one group of elements, each in the narrowest lanes that its range allows.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, SourceLoc, Type, Value, types};
use smallvec::{SmallVec, smallvec};

use super::graph::{Graph, Id, Op, Range, View};
use super::lanes::Lanes;
use super::lanewise::{self, shift, vector};
use super::model::{Counted, StreamAccess};
use super::scalars::{self, integer};
use super::vector_loop::VectorLoop;
use super::{fields, filters};
use crate::edit::summing::{Summing, emit_step};
use crate::edit::{self, operation};
use crate::model::shuffle;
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
    sources: HashMap<Id, u32>,
    /// The scalars of the invariant nodes, and where each bitmap starts.
    pub invariants: HashMap<Id, Value>,
    pub srclocs: HashMap<StreamAccess, SourceLoc>,
    /// What does not change goes before this.
    setup: Inst,
    constants: HashMap<(Type, [u8; 16]), Value>,
    splats: HashMap<(Id, u32), Value>,
    spare: Option<Value>,
    /// By the loop, the bitmap, the word of the turn, and the width of the lanes.
    pub bitmap_splats: HashMap<(Block, Value, i64, u32), Value>,
}

impl<'a> Shared<'a> {
    pub(super) fn new(&VectorLoop { target, counted, graph, lanes }: &VectorLoop<'a>, setup: Inst) -> Self {
        let (sources, invariants, srclocs, constants, splats, bitmap_splats) = Default::default();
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
            spare: None,
            bitmap_splats,
        };
        for &id in &lanes.nodes {
            let operands = graph[id].operands.iter();
            let widest = operands.map(|operand| this.sources[operand]).fold(lanes.narrowest, u32::max);
            let source = match &graph[id].op {
                Op::Load(place) | Op::FilteredLoad(place) => 8 * place.bytes,
                Op::Counter(form, _) => widest.max(form.bits),
                Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits(),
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

    /// Gives the address of each vector that holds some of these results, and that vector.
    pub(super) fn stores(&mut self, results: &[(StreamAccess, Vectors)]) -> Vec<(StreamAccess, i32, Value)> {
        let (counted, lanes, mut stores) = (self.shared.counted, self.shared.lanes, Vec::new());
        for (place, vectors) in results {
            if !lanes.is_parted(counted, *place) {
                stores.extend(
                    vectors.iter().enumerate().map(|(index, &data)| (*place, self.offset(*place, 16 * index), data)),
                );
            } else if place.offset == 0 {
                let mut own = Vec::from_iter(results.iter().filter(|other| other.0.stream == place.stream));
                own.sort_by_key(|field| field.0.offset);
                for index in 0..vectors.len() * own.len() {
                    let parts = Vec::from_iter(own.iter().map(|field| field.1[index / own.len()]));
                    let data = fields::join(&mut self.at(), &parts, index % own.len(), place.bytes as usize);
                    stores.push((*place, self.offset(*place, 16 * index), data));
                }
            }
        }
        stores
    }

    /// From the stream's pointer.
    fn offset(&self, place: StreamAccess, further: usize) -> i32 {
        let stride = self.shared.counted.streams[place.stream].step.abs() / self.shared.lanes.elements;
        (place.offset + self.first * stride) as i32 + further as i32
    }

    fn address(&mut self, place: StreamAccess, further: usize) -> (Value, i32) {
        self.srcloc = self.shared.srclocs.get(&place).copied().unwrap_or(self.srcloc);
        (self.pointers[place.stream], self.offset(place, further))
    }

    fn load(&mut self, place: StreamAccess, ty: Type, count: usize) -> Vectors {
        let load = |this: &mut Self, place: StreamAccess, ty: Type, index: usize| {
            let (pointer, offset) = this.address(place, 16 * index);
            this.at().ins().load(ty, place.flags, pointer, offset)
        };
        let (counted, size) = (self.shared.counted, place.bytes as usize);
        if !self.shared.lanes.is_parted(counted, place) {
            return (0..count).map(|index| load(self, place, ty, index)).collect();
        }
        let per_structure = counted.streams[place.stream].step as usize / size;
        if !self.structures.contains_key(&place.stream) {
            let whole = (0..count * per_structure)
                .map(|index| load(self, StreamAccess { offset: 0, ..place }, types::I8X16, index));
            let whole = whole.collect();
            self.structures.insert(place.stream, whole);
        }
        let (whole, at) = (self.structures[&place.stream].clone(), &mut self.at());
        let parts = whole.chunks(per_structure).map(|own| {
            let field = fields::part(at, own, place.offset as usize / size, size);
            edit::convert(at, ty, field)
        });
        parts.collect()
    }

    fn filtered_load(&mut self, place: StreamAccess, filter: Id) -> Vectors {
        let (Shared { target, setup, spare, .. }, func) = (&mut *self.shared, &mut *self.func);
        let (target, spare) =
            (*target, *spare.get_or_insert_with(|| filters::spare(&mut edit::cursor(func, *setup, *setup))));
        let mut vectors = Vectors::new();
        for mask in self.node(filter, 8 * place.bytes) {
            let (pointer, offset) = self.address(place, 16 * vectors.len());
            vectors.push(filters::load(&mut self.at(), target, (place.flags, pointer, offset), mask, spare));
        }
        vectors
    }

    fn each(&mut self, operands: &[Id], ty: Type, emit: impl Fn(&mut FuncCursor, &[Value]) -> Value) -> Vectors {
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
            Op::FilteredLoad(place) => (self.filtered_load(place, operands[0]), source),
            Op::Add | Op::Sub | Op::And | Op::Or | Op::Xor | Op::Shl(_) => return plain(self, operands, bits, false),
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
                return self.each(operands, ty, |at, values| at.ins().band(values[0], mask));
            }
            Op::Select if graph.as_constant(operands[2]) == Some(0) => {
                return self.each(&operands[..2], ty, |at, values| operation(at, Band, values));
            }
            Op::Select if graph.as_constant(operands[1]) == Some(0) => {
                return self.each(&[operands[0], operands[2]], ty, |at, values| {
                    let others = at.ins().bnot(values[0]);
                    at.ins().band(values[1], others)
                });
            }
            Op::Select => return plain(self, operands, bits, false),
            Op::Shr(_) => (plain(self, operands, source, graph[operands[0]].range.0 < 0), source),
            Op::Distance if is_signed && let Some(other) = graph.beside_zero(id) => {
                (plain(self, &[other], source, true), source)
            }
            Op::Min | Op::Max | Op::Distance | Op::Compare(_) | Op::FloatCompare(..) | Op::Float(..) => {
                (plain(self, operands, source, is_signed), source)
            }
            Op::Carried(_) | Op::Opaque(_) => unreachable!("the plan has no such node"),
        };
        self.narrowed(vectors, node.range, have, bits)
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
        let (first, per_vector, scalar) = (self.first, i64::from(128 / bits), self.counters[&id]);
        let at = &mut self.at();
        let lane = edit::convert(at, integer(bits), scalar);
        let lane = scalars::offset(at, lane, first.wrapping_mul(step));
        let starts = at.ins().splat(vector(bits), lane);
        let vectors = (0..i64::from(bits / self.shared.lanes.narrowest)).map(|index| {
            let steps = self
                .shared
                .constant(self.func, bits, |lane| i128::from(index * per_vector + lane as i64) * i128::from(step));
            self.at().ins().iadd(starts, steps)
        });
        vectors.collect()
    }

    fn widened(&mut self, id: Id, bits: u32) -> Vectors {
        use Opcode::*;
        let Shared { counted, graph, lanes, target, .. } = *self.shared;
        let signed = graph[id].range.0 < 0;
        // On x86_64 a load extends its operand for nothing, but `pmuludq` is found only under widenings.
        let extends = target.machine.has_memory_operands
            && (bits < 64 || lanes.nodes.iter().all(|&other| graph[other].op != Op::Mul));
        match graph[graph.bare(id, bits / 2)].op {
            Op::Load(place)
                if extends
                    && !lanes.is_parted(counted, place)
                    && 16 * place.bytes == bits
                    && self.shared.home(id) == bits / 2 =>
            {
                let opcode = [[Uload8x8, Uload16x4, Uload32x2], [Sload8x8, Sload16x4, Sload32x2]][usize::from(signed)]
                    [place.bytes.ilog2() as usize];
                let loads = (0..(bits / lanes.narrowest) as usize).map(|index| {
                    let (pointer, offset) = self.address(place, 8 * index);
                    let flags = self.func.dfg.mem_flags.insert(place.flags).expect("a function has room for its flags");
                    let at = &mut self.at();
                    let (load, dfg) = at.ins().Load(opcode, types::I64, flags, offset.into(), pointer);
                    dfg.first_result(load)
                });
                loads.collect()
            }
            _ => {
                let halves = self.node(id, bits / 2).into_iter().flat_map(|value| [(value, false), (value, true)]);
                halves.map(|(value, high)| emit_step(&mut self.at(), Summing::Widen { signed, high }, value)).collect()
            }
        }
    }

    /// The low `to` bits of lanes that are congruent to something in `range`.
    fn narrowed(&mut self, mut vectors: Vectors, mut range: Range, mut bits: u32, to: u32) -> Vectors {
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
