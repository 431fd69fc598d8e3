//! Puts a region's nodes in lanes, from the leaves up. Like nodes of one depth form packs, each of which is one vector.

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_codegen::ir::Value;
use smallvec::{SmallVec, smallvec};

use super::Planner;
use super::region::Region;
use super::steps::{Place, Step, Steps, VectorId};
use crate::edit::load_group::LoadGroup;
use crate::model::shuffle::{Cost, ShuffleCosts};
use crate::passes::vectorise::graph::{Graph, Id, Op, View};

type Operands = SmallVec<[Id; 3]>;

/// What the members of a pack have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind {
    depth: u32,
    op: Op,
    bits: u32,
    is_signed: bool,
    operand_count: usize,
}

pub(super) struct Packer<'a, 'editor> {
    planner: &'a Planner<'a, 'editor>,
    graph: &'a Graph,
    costs: ShuffleCosts<'a>,
    steps: Steps,
    /// By node: the width of its lane, where that is, and the first of the roots that it goes into.
    widths: Vec<u32>,
    places: Vec<Option<Place>>,
    first_root: Vec<usize>,
    /// By sorted operands, the first member of a pack that had them: its number, and its order of them.
    earlier_users: HashMap<Operands, (usize, Operands)>,
    /// The values that are inserted into lanes.
    scalars: HashSet<Value>,
}

impl<'a, 'editor> Packer<'a, 'editor> {
    /// Packs all that `roots` are made from, so that they can be gathered in lanes of `bits`.
    pub(super) fn new(planner: &'a Planner<'a, 'editor>, region: &'a Region, roots: &[Id], bits: u32) -> Self {
        let graph = &region.graph;
        let mut first_root = vec![usize::MAX; graph.nodes.len()];
        for (position, &root) in roots.iter().enumerate().rev() {
            first_root[root] = position;
        }
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            for &operand in &node.operands {
                first_root[operand] = first_root[operand].min(first_root[id]);
            }
        }
        let mut this = Self {
            planner,
            graph,
            costs: ShuffleCosts::new(planner.cx.target),
            steps: Steps::default(),
            widths: region.lane_widths(roots, bits),
            places: vec![None; graph.nodes.len()],
            first_root,
            earlier_users: HashMap::new(),
            scalars: HashSet::new(),
        };
        this.merge_loads();
        for (kind, members) in this.kinds() {
            this.pack(&kind, members);
        }
        this
    }

    /// Also gives the cost of the scalar code that dies if each of `removed` loses a use.
    pub(super) fn finish(self, removed: &[Value]) -> (Steps, Cost) {
        (self.steps, self.planner.cost_of_dying(removed, |value| self.scalars.contains(&value)))
    }

    fn needed(&self) -> impl Iterator<Item = Id> {
        (0..self.widths.len()).filter(|&id| self.widths[id] > 0)
    }

    fn merge_loads(&mut self) {
        let Planner { cx, sequence, .. } = *self.planner;
        let mut loads = Vec::new();
        for id in self.needed() {
            if let Op::Invariant(value) = self.graph[id].op {
                loads.extend(self.planner.load(value).map(|(position, load)| (*load, position, id)));
            }
        }
        loads.sort_by_key(|(load, ..)| (load.address.base, load.address.offset));
        for mut run in loads.chunk_by(|(low, ..), (high, ..)| low.is_followed_by(high)) {
            let size = run[0].0.bytes as usize;
            while run.len() > 1 && run.len() * size >= 4 {
                let members;
                (members, run) = run.split_at((1 << run.len().ilog2()).min(16 / size));
                let (start, bytes) = (members[0].0.address.offset, members.len() * size);
                let positions = members.iter().map(|member| member.1).collect();
                match LoadGroup::plan(cx.func(), sequence, positions, start..start + bytes as i64) {
                    Some(Ok(group)) => {
                        let vector = self.steps.load(&self.costs, group, bytes);
                        for (lane, &(.., id)) in members.iter().enumerate() {
                            self.places[id] = Some(Place { vector, byte: lane * size });
                        }
                    }
                    Some(Err(reason)) => self.steps.unmerged_loads = Some(reason),
                    None => {}
                }
            }
        }
    }

    /// The nodes of each kind, in the order to pack them.
    fn kinds(&self) -> Vec<(Kind, Vec<(Id, Operands)>)> {
        let (graph, mut depths) = (self.graph, vec![0; self.widths.len()]);
        let (mut kinds, mut positions) = (Vec::<(Kind, Vec<_>)>::new(), HashMap::new());
        for id in self.needed().filter(|&id| !graph[id].operands.is_empty()) {
            let (node, bits) = (&graph[id], self.widths[id]);
            let is_signed = node.op.needs_whole_operands()
                && graph.joint_range(&node.operands).fits(View { bits, is_signed: true });
            let operands: Operands = match graph.beside_zero(id) {
                Some(other) if node.op == Op::Distance && is_signed => smallvec![other],
                _ => node.operands.clone(),
            };
            depths[id] = 1 + operands.iter().map(|&operand| depths[operand]).max().unwrap_or(0);
            let kind = Kind { depth: depths[id], op: node.op.clone(), bits, is_signed, operand_count: operands.len() };
            let position = *positions.entry(kind.clone()).or_insert_with(|| {
                kinds.push((kind, Vec::new()));
                kinds.len() - 1
            });
            kinds[position].1.push((id, operands));
        }
        // A butterfly's sums can take their operands as its differences do, but not the other way round.
        kinds.sort_by_key(|(kind, _)| (kind.depth, kind.op.is_commutative()));
        kinds
    }

    /// Operands that are sorted by this need few shuffles.
    fn rank(&self, id: Id) -> (u8, Option<Place>) {
        match self.graph[id].op {
            _ if self.places[id].is_some() => (0, self.places[id]),
            Op::Constant(_) => (2, None),
            _ => (1, None),
        }
    }

    fn pack(&mut self, kind: &Kind, mut members: Vec<(Id, Operands)>) {
        let sorted = |operands: &Operands| {
            let mut sorted = operands.clone();
            sorted.sort_unstable();
            sorted
        };
        if let Op::Wrap(_) = kind.op {
            // It is the low bytes of its operand's lane, if that has so many.
            members.retain(|(id, operands)| {
                self.places[*id] = self.places[operands[0]].filter(|_| self.widths[operands[0]] >= kind.bits);
                self.places[*id].is_none()
            });
        }
        for (_, operands) in members.iter_mut().filter(|_| kind.op.is_commutative()) {
            match self.earlier_users.get(&sorted(operands)) {
                Some((_, order)) => *operands = order.clone(),
                None => operands.sort_by_key(|&operand| self.rank(operand)),
            }
        }
        members.sort_by_cached_key(|(id, operands)| {
            let earlier = self.earlier_users.get(&sorted(operands)).filter(|_| operands.len() > 1);
            let nearest = operands.iter().map(|&operand| self.rank(operand)).min();
            (earlier.map_or(usize::MAX, |user| user.0), nearest, self.first_root[*id])
        });
        for pack in members.chunks((128 / kind.bits) as usize) {
            let mut vectors = SmallVec::new();
            for index in 0..kind.operand_count {
                vectors.push(self.gather(&Vec::from_iter(pack.iter().map(|member| member.1[index])), kind.bits));
            }
            let vector = match kind.op {
                Op::Wrap(_) => vectors[0],
                _ => self.operation(kind.op.clone(), kind.bits, kind.is_signed, vectors),
            };
            for (lane, (id, operands)) in pack.iter().enumerate() {
                self.places[*id] = Some(Place { vector, byte: lane * kind.bits as usize / 8 });
                let number = self.earlier_users.len();
                self.earlier_users.entry(sorted(operands)).or_insert_with(|| (number, operands.clone()));
            }
        }
    }

    fn operation(&mut self, op: Op, bits: u32, is_signed: bool, operands: SmallVec<[VectorId; 3]>) -> VectorId {
        self.steps.add(&self.costs, Step::Operation { op, bits, is_signed, operands })
    }

    /// A vector whose lanes have the same sum as `terms`. `zero` is that node.
    pub(super) fn add_up(&mut self, terms: &[Id], zero: Id, bits: u32) -> VectorId {
        let (mut terms, lanes) = (terms.to_vec(), (128 / bits) as usize);
        terms.sort_by_key(|&term| self.rank(term));
        terms.resize(terms.len().next_multiple_of(lanes), zero);
        let mut total = self.gather(&terms[..lanes], bits);
        for more in terms[lanes..].chunks(lanes) {
            let more = self.gather(more, bits);
            total = self.operation(Op::Add, bits, false, smallvec![total, more]);
        }
        total
    }

    /// A vector whose first lanes are congruent to `nodes`.
    pub(super) fn gather(&mut self, nodes: &[Id], bits: u32) -> VectorId {
        let (graph, size) = (self.graph, bits as usize / 8);
        let mut places = Vec::from_iter(nodes.iter().map(|&node| self.places[node]));
        self.widen(nodes, &mut places, bits);

        let (mut constants, mut scalars) = ([0; 16], Vec::new());
        for (lane, &node) in nodes.iter().enumerate() {
            match graph[node].op {
                Op::Constant(number) => constants[lane * size..][..size].copy_from_slice(&number.to_le_bytes()[..size]),
                Op::Invariant(value) if places[lane].is_none() => scalars.push((lane, value, graph[node].range.0 < 0)),
                _ => {}
            }
        }
        for (lane, _) in nodes.iter().enumerate().filter(|(_, node)| graph.as_constant(**node).is_some()) {
            let vector = self.steps.add(&self.costs, Step::Constant(constants));
            places[lane] = Some(Place { vector, byte: lane * size });
        }
        self.scalars.extend(scalars.iter().map(|scalar| scalar.1));
        let mut vector = match self.steps.pick(&self.costs, &places, size) {
            Some(picked) => picked,
            None => {
                let (_, value, is_signed) = scalars[0];
                scalars.retain(|scalar| scalar.1 != value);
                self.steps.add(&self.costs, Step::Splat { value, bits, is_signed })
            }
        };
        for (lane, value, is_signed) in scalars {
            vector = self.steps.add(&self.costs, Step::Insert { vector, lane: lane as u8, value, bits, is_signed });
        }
        vector
    }

    /// Gives the nodes that are in narrower lanes a place in one of `bits`.
    fn widen(&mut self, nodes: &[Id], places: &mut [Option<Place>], bits: u32) {
        let has_negative = nodes.iter().any(|&node| self.places[node].is_some() && self.graph[node].range.0 < 0);
        let mut narrow = BTreeMap::<(u32, bool), Vec<Option<Place>>>::new();
        for (lane, &node) in nodes.iter().enumerate() {
            let from = self.widths[node];
            if places[lane].is_some() && from < bits {
                let is_signed = has_negative && self.graph[node].range.fits(View { bits: from, is_signed: true });
                narrow.entry((from, is_signed)).or_insert_with(|| vec![None; nodes.len()])[lane] = places[lane];
            }
        }
        for ((from, is_signed), sources) in narrow {
            let mut vector = self.steps.pick(&self.costs, &sources, from as usize / 8).expect("there is a source");
            for doubling in 0..(bits / from).ilog2() {
                vector = self.steps.add(&self.costs, Step::Widen { vector, from: from << doubling, is_signed });
            }
            for lane in (0..nodes.len()).filter(|&lane| sources[lane].is_some()) {
                places[lane] = Some(Place { vector, byte: lane * bits as usize / 8 });
            }
        }
    }
}
