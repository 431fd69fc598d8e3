//! Computes a graph's nodes for one group of elements, each in the narrowest lanes that its range allows.

use std::collections::HashMap;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, SourceLoc, Type, Value, types};
use smallvec::{SmallVec, smallvec};

use super::graph::{Graph, Id, Op, Range, View};
use super::lanes::Lanes;
use super::model::StreamAccess;
use super::prefix::{self, integer};
use crate::edit::summing::{Summing, emit_step};
use crate::edit::{self, operation};
use crate::model::shuffle;
use crate::model::target::Target;

/// The lanes of a group's elements, in order.
pub(super) type Vectors = SmallVec<[Value; 4]>;

pub(super) fn vector(lane_bits: u32) -> Type {
    vector_of(integer(lane_bits))
}

pub(super) fn vector_of(lane: Type) -> Type {
    lane.by(128 / lane.bits()).expect("it is a lane's type")
}

/// What all groups share.
pub(super) struct Shared<'a> {
    pub target: &'a Target,
    pub graph: &'a Graph,
    pub lanes: &'a Lanes,
    /// By node, the widest lanes that it is made from. Its range may ask for wider ones.
    sources: HashMap<Id, u32>,
    /// The scalars of the invariant nodes.
    pub invariants: HashMap<Id, Value>,
    pub srclocs: HashMap<StreamAccess, SourceLoc>,
    /// What does not change goes before this.
    setup: Inst,
    constants: HashMap<(Type, [u8; 16]), Value>,
    splats: HashMap<(Id, u32), Value>,
}

impl<'a> Shared<'a> {
    pub(super) fn new(target: &'a Target, graph: &'a Graph, lanes: &'a Lanes, setup: Inst) -> Self {
        let (sources, invariants, srclocs, constants, splats) = Default::default();
        let mut this = Self { target, graph, lanes, sources, invariants, srclocs, setup, constants, splats };
        for &id in &lanes.nodes {
            let operands = graph[id].operands.iter();
            let widest = operands.clone().map(|operand| this.sources[operand]).fold(lanes.narrowest, u32::max);
            let source = match &graph[id].op {
                Op::Load(place) => 8 * place.bytes,
                Op::Counter(form, _) => widest.max(form.bits),
                Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits(),
                Op::Compare(_) | Op::Min | Op::Max | Op::Distance | Op::Shr(_) => {
                    widest.max(bits_for(this.joint_range(operands.copied())))
                }
                _ => widest,
            };
            this.sources.insert(id, source);
        }
        this
    }

    pub(super) fn joint_range(&self, ids: impl Iterator<Item = Id>) -> Range {
        ids.map(|id| self.graph[id].range).reduce(Range::union).expect("there is a node")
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
    /// How many elements come before this group in that turn.
    pub first: i64,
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

    pub(super) fn store(&mut self, place: StreamAccess, vectors: &[Value]) {
        for (index, &data) in vectors.iter().enumerate() {
            let (pointer, offset) = self.address(place, 16 * index);
            self.at().ins().store(place.flags, data, pointer, offset);
        }
    }

    fn address(&mut self, place: StreamAccess, further: usize) -> (Value, i32) {
        self.srcloc = self.shared.srclocs.get(&place).copied().unwrap_or(self.srcloc);
        (self.pointers[place.stream], (place.offset + self.first * i64::from(place.bytes)) as i32 + further as i32)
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
        let plain = |this: &mut Self, opcode, ty| this.each(operands, ty, |at, values| operation(at, opcode, values));
        // These need their operands whole, in lanes of `source` bits.
        let is_signed =
            || self.shared.joint_range(operands.iter().copied()).fits(View { bits: source, is_signed: true });
        let is_signed = !operands.is_empty() && is_signed();
        let [least, most] = if is_signed { [Smin, Smax] } else { [Umin, Umax] };
        let (vectors, have) = match node.op {
            Op::Constant(number) => return smallvec![self.shared.constant(self.func, bits, |_| number); count],
            Op::Invariant(_) => return smallvec![self.splat(id, bits); count],
            Op::Counter(_, step) => return self.counter(id, step / self.shared.lanes.elements, bits),
            _ if bits > self.shared.home(id) => return self.widened(id, bits),
            Op::Load(place) => {
                let loads = (0..(source / self.shared.lanes.narrowest) as usize).map(|index| {
                    let (pointer, offset) = self.address(place, 16 * index);
                    self.at().ins().load(
                        if bits == source { wanted } else { vector(source) },
                        place.flags,
                        pointer,
                        offset,
                    )
                });
                (loads.collect(), source)
            }
            Op::Add => return plain(self, Iadd, ty),
            Op::Sub => return plain(self, Isub, ty),
            Op::And => return plain(self, Band, ty),
            Op::Or => return plain(self, Bor, ty),
            Op::Xor => return plain(self, Bxor, ty),
            // x86_64 cannot multiply bytes.
            Op::Mul => (plain(self, Imul, vector(bits.max(16))), bits.max(16)),
            Op::Shl(by) => return self.each(operands, ty, |at, values| shift(at, Ishl, values[0], by)),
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
            Op::Select => return plain(self, Bitselect, ty),
            Op::Shr(by) => {
                let opcode = if graph[operands[0]].range.0 < 0 { Sshr } else { Ushr };
                (self.each(operands, vector(source), |at, values| shift(at, opcode, values[0], by)), source)
            }
            Op::Min => (plain(self, least, vector(source)), source),
            Op::Max => (plain(self, most, vector(source)), source),
            Op::Distance
                if is_signed && graph.as_constant(operands[0]).or(graph.as_constant(operands[1])) == Some(0) =>
            {
                let other = operands[usize::from(graph.as_constant(operands[0]) == Some(0))];
                (self.each(&[other], vector(source), |at, values| at.ins().iabs(values[0])), source)
            }
            Op::Distance => {
                let gaps = self.each(operands, vector(source), |at, values| {
                    let extremes = [most, least].map(|opcode| operation(at, opcode, values));
                    operation(at, Isub, &extremes)
                });
                (gaps, source)
            }
            Op::Compare(condition) => {
                let condition: IntCC = if is_signed { condition } else { condition.unsigned() };
                (
                    self.each(operands, vector(source), |at, values| at.ins().icmp(condition, values[0], values[1])),
                    source,
                )
            }
            Op::FloatCompare(condition, lane) => (
                self.each(operands, vector_of(lane), |at, values| at.ins().fcmp(condition, values[0], values[1])),
                source,
            ),
            Op::Float(FcvtFromSint, lane) => (
                self.each(operands, vector(source), |at, values| at.ins().fcvt_from_sint(vector_of(lane), values[0])),
                source,
            ),
            Op::Float(opcode, lane) => (plain(self, opcode, vector_of(lane)), source),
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
        let lane = prefix::offset(at, lane, first.wrapping_mul(step));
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
        let Shared { graph, lanes, target, .. } = *self.shared;
        let signed = graph[id].range.0 < 0;
        // On x86_64 a load extends its operand for nothing, but `pmuludq` is found only under widenings.
        let extends = target.machine.has_memory_operands
            && (bits < 64 || lanes.nodes.iter().all(|&other| graph[other].op != Op::Mul));
        match graph[graph.bare(id, bits / 2)].op {
            Op::Load(place) if extends && 16 * place.bytes == bits && self.shared.home(id) == bits / 2 => {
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

/// As on unbounded integers: a shift by the lane's width or more is not taken modulo that.
fn shift(at: &mut FuncCursor, opcode: Opcode, value: Value, by: u32) -> Value {
    let most = at.func.dfg.value_type(value).lane_bits() - 1;
    [by.min(most), u32::from(by > most)].into_iter().filter(|&by| by > 0).fold(value, |value, by| {
        let amount = edit::constant(at, types::I32, by.into());
        operation(at, opcode, &[value, amount])
    })
}
