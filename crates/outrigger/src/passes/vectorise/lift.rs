//! Turns a loop's usual path into a graph.

use std::collections::HashMap;

use cranelift_codegen::ir::{Endianness, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

use super::bitmaps::Bitmap;
use super::cells::Cell;
use super::delays::{self, Delay};
use super::divisions;
use super::graph::{Graph, Id, Op, Range, View};
use super::model::Counted;
use super::operations::{is_signed, lane_bits};
use crate::analysis::loop_path::Step;
use crate::analysis::uses::Uses;
use crate::analysis::{bits, pattern};
use crate::edit::Editor;
use crate::model::target::Target;

const MAX_DELAYS: usize = 4;

/// One turn of a loop.
pub(super) struct Turn {
    pub graph: Graph,
    /// By position, the next value of each parameter of the header that is no counter.
    pub next: Vec<(usize, Id)>,
    pub delays: Vec<Delay>,
    /// With what it holds at the end. Its stores are not among the others.
    pub cell: Option<(Cell, Id)>,
    /// In order, with what each stores.
    pub stores: Vec<(Inst, Id)>,
    /// A bit for each parameter of the header that an access or a trap depends on.
    pub observed: u32,
    /// Each of `Counted::checked_sums`, and whether it is signed.
    pub checked_sums: Vec<(Id, bool)>,
    /// The loads that not every turn makes.
    pub filtered: Vec<(Inst, Id)>,
    /// The conditional loads of an element that every turn loads, there or elsewhere.
    pub in_all_arms: Vec<Inst>,
}

struct Lifter<'a> {
    func: &'a Function,
    target: &'a Target,
    uses: &'a Uses,
    counted: &'a Counted<'a>,
    graph: Graph,
    nodes: HashMap<Value, Id>,
    filtered: Vec<(Inst, Id)>,
}

impl Turn {
    /// A parameter whose next value depends on none is a delay if the turn reads it. The turn is then lifted again, since
    /// the range of that value may make what follows from the parameter narrower.
    pub(super) fn of(cx: &Editor, counted: &Counted) -> Self {
        let mut ranges = Vec::new();
        loop {
            let (mut this, known) = (Self::with_delays(cx, counted, &ranges), ranges.len());
            let results = this
                .next
                .iter()
                .map(|own| own.1)
                .chain(this.stores.iter().map(|store| store.1))
                .chain(this.cell.iter().map(|cell| cell.1));
            let read = results.fold(0, |all, id| all | this.graph[id].carried);
            for &(index, next) in &this.next {
                if this.graph[next].carried == 0 && read >> index & 1 == 1 && ranges.len() < MAX_DELAYS {
                    ranges.extend(
                        delays::range(cx.func(), counted, &mut this.graph, (index, next)).map(|range| (index, range)),
                    );
                }
            }
            if ranges.len() == known {
                return this;
            }
        }
    }

    fn with_delays(cx: &Editor, counted: &Counted, ranges: &[(usize, Range)]) -> Self {
        let (func, dfg, path) = (cx.func(), &cx.func().dfg, &counted.path);
        let mut lifter = Lifter {
            func,
            target: cx.target,
            uses: &cx.index.uses,
            counted,
            graph: Graph::default(),
            nodes: HashMap::new(),
            filtered: Vec::new(),
        };
        let mut carried = Vec::from_iter(dfg.block_params(counted.inner.header).iter().copied().enumerate());
        carried.retain(|&(_, param)| counted.evolution.counter(param).is_none());
        for &(index, param) in &carried {
            let range = ranges.iter().find(|own| own.0 == index).map(|own| own.1);
            let id = lifter.graph.node(if range.is_some() { Op::Previous(index) } else { Op::Carried(index) }, &[]);
            lifter.graph.nodes[id].range = range.unwrap_or(lifter.graph[id].range);
            lifter.nodes.insert(param, id);
        }
        let (mut stores, mut observed, mut checked_sums, mut in_all_arms) = (Vec::new(), 0, Vec::new(), Vec::new());
        let mut cell = Cell::of(func, counted).map(|cell| (lifter.graph.node(Op::Carried(cell.index), &[]), cell));
        for &step in &path.steps {
            match step {
                Step::Compute { inst, .. }
                    if let Some((held, own)) = cell.as_mut().filter(|own| own.1.accesses.contains(&inst)) =>
                {
                    match *dfg.inst_results(inst) {
                        [loaded] => {
                            let view = View { bits: own.ty.bits(), is_signed: is_signed(dfg.insts[inst].opcode()) };
                            let is_extended = dfg.value_type(loaded).bits() > view.bits;
                            lifter
                                .nodes
                                .insert(loaded, if is_extended { lifter.graph.exact(*held, view) } else { *held });
                        }
                        _ => *held = lifter.value(dfg.inst_args(inst)[0]),
                    }
                }
                Step::Merge { param, position } if !lifter.is_leaf(param) => {
                    let merged = lifter.merge(position, param);
                    lifter.nodes.insert(param, merged);
                }
                Step::Test { inst, .. } if !counted.checks.contains(&inst) => {}
                Step::Merge { .. } => {}
                Step::Compute { inst, .. } | Step::Test { inst, .. } => {
                    let (opcode, results) = (dfg.insts[inst].opcode(), dfg.inst_results(inst));
                    if counted.checked_sums.contains(&inst) {
                        let operands = [0, 1].map(|index| lifter.value(dfg.inst_args(inst)[index]));
                        let sum = lifter.graph.node(Op::Add, &operands);
                        lifter.nodes.insert(results[0], sum);
                        if let Some(&flag) = results.get(1) {
                            lifter.nodes.insert(flag, lifter.graph.node(Op::Opaque(flag), &operands));
                        }
                        checked_sums.push((sum, opcode == Opcode::SaddOverflow));
                        continue;
                    } else if results.iter().any(|&result| lifter.is_leaf(result)) {
                        continue;
                    }
                    let has_place = counted.places.contains_key(&inst);
                    let read = dfg
                        .inst_args(inst)
                        .split_last()
                        .filter(|_| has_place)
                        .map_or(dfg.inst_args(inst), |(_, data)| data);
                    let mut operands = SmallVec::<[Id; 3]>::from_iter(read.iter().map(|&value| lifter.value(value)));
                    if has_place && opcode.can_load() && matches!(step, Step::Compute { is_conditional: true, .. }) {
                        match lifter.filter(inst) {
                            Some(filter) => operands.push(filter),
                            None => in_all_arms.push(inst),
                        }
                    }
                    if opcode.can_load() || opcode.can_store() || opcode.can_trap() {
                        observed = operands.iter().fold(observed, |all, &id| all | lifter.graph[id].carried);
                    }
                    if let Some(&data) = operands.first().filter(|_| opcode.can_store()) {
                        stores.push((inst, data));
                    }
                    for &result in results {
                        let lifted = if results.len() == 1 { lifter.operation(inst, &operands) } else { None };
                        let id = lifted.unwrap_or_else(|| lifter.graph.node(Op::Opaque(result), &operands));
                        lifter.nodes.insert(result, id);
                    }
                }
            }
        }
        let (mut next, mut delays) = (Vec::new(), Vec::new());
        for (index, param) in carried {
            let (node, value) = (lifter.nodes[&param], lifter.merge(path.end(), param));
            next.push((index, value));
            if lifter.graph[node].op == Op::Previous(index) {
                let view = View { bits: dfg.value_type(param).bits(), is_signed: lifter.graph[node].range.0 < 0 };
                delays.push(Delay { index, node, source: lifter.graph.exact(value, view) });
            }
        }
        Self {
            graph: lifter.graph,
            next,
            delays,
            cell: cell.map(|(held, cell)| (cell, held)),
            stores,
            observed,
            checked_sums,
            filtered: lifter.filtered,
            in_all_arms,
        }
    }

    pub(super) fn is_filtered(&self, load: Inst) -> bool {
        self.filtered.iter().any(|own| own.0 == load)
    }
}

impl Lifter<'_> {
    fn is_leaf(&self, value: Value) -> bool {
        self.counted.evolution.is_invariant(value) || self.counted.evolution.affine(self.func, value).is_some()
    }

    fn bits(&self, value: Value) -> Option<u32> {
        lane_bits(&self.func.dfg, value)
    }

    fn value(&mut self, value: Value) -> Id {
        let (func, value) = (self.func, self.counted.path.resolve(value));
        if let Some(&id) = self.nodes.get(&value) {
            return id;
        }
        let id = match (self.bits(value), pattern::signed(&func.dfg, value), self.counted.evolution.affine(func, value))
        {
            (Some(_), Some(constant), _) => self.graph.constant(constant.into()),
            (Some(width), ..) if self.counted.evolution.is_invariant(value) => {
                let id = self.graph.node(Op::Invariant(value), &[]);
                self.graph.nodes[id].range = Range::unsigned(bits::width(&func.dfg, value).min(width));
                let narrow =
                    pattern::operands(&func.dfg, value, Opcode::Sextend).and_then(|[narrow]| self.bits(narrow));
                narrow.map_or(id, |bits| self.graph.exact(id, View { bits, is_signed: true }))
            }
            (Some(_), _, Some((form, step))) => self.graph.node(Op::Counter(form, step), &[]),
            _ => self.graph.node(Op::Opaque(value), &[]),
        };
        self.nodes.insert(value, id);
        id
    }

    fn merge(&mut self, position: usize, param: Value) -> Id {
        let (func, counted, bits) = (self.func, self.counted, self.bits(param));
        counted.path.merge(
            (func, self),
            (position, func.dfg.value_def(param).num()),
            Self::value,
            |this, condition, a, b| {
                let tested = this.value(condition);
                match bits.zip(this.bits(condition)) {
                    Some((bits, condition_bits)) => this.graph.select((tested, condition_bits), [a, b], bits),
                    None => this.graph.node(Op::Opaque(param), &[tested, a, b]),
                }
            },
        )
    }

    /// -1 in the turns that come to `load`, and 0 in the others. It needs none if those load its element elsewhere.
    fn filter(&mut self, load: Inst) -> Option<Id> {
        let (func, counted, [yes, no]) = (self.func, self.counted, [-1, 0].map(|mask| self.graph.constant(mask)));
        let is_alike = |inst: &Inst| {
            func.dfg.insts[*inst].opcode().can_load() && counted.places.get(inst) == counted.places.get(&load)
        };
        let blocks = Vec::from_iter(
            counted.path.computations().filter(is_alike).filter_map(|inst| func.layout.inst_block(inst)),
        );
        if counted.path.reaches((func, &mut ()), &blocks, [true, false], |(), _, a, b| a && b) {
            return None;
        }
        let own = [func.layout.inst_block(load).expect("it is in a block")];
        let filter = counted.path.reaches((func, self), &own, [yes, no], |this, condition, a, b| {
            let tested = this.value(condition);
            let Some(bits) = this.bits(condition) else { return this.graph.node(Op::Opaque(condition), &[tested]) };
            let mask = this.graph.mask_where_not_zero(tested, bits);
            if [a, b] == [yes, no] { mask } else { this.graph.node(Op::Select, &[mask, a, b]) }
        });
        Some(filter)
    }

    fn operation(&mut self, inst: Inst, operands: &[Id]) -> Option<Id> {
        let (dfg, graph) = (&self.func.dfg, &mut self.graph);
        let opcode = dfg.insts[inst].opcode();
        lane_bits(dfg, dfg.first_result(inst))?;
        if opcode.can_load() {
            let place = *self.counted.places.get(&inst)?;
            if place.flags.explicit_endianness() == Some(Endianness::Big) {
                return None;
            }
            let load =
                graph.node(if operands.is_empty() { Op::Load(place) } else { Op::FilteredLoad(place) }, operands);
            self.filtered.extend(operands.first().map(|_| (inst, load)));
            return Some(graph.exact(load, View { bits: 8 * place.bytes, is_signed: is_signed(opcode) }));
        } else if opcode == Opcode::Band
            && let Some(bitmap) = Bitmap::tested_by(self.func, self.counted, self.uses, inst)
        {
            let mask = graph.node(Op::Bit(bitmap.clone()), &[]);
            return Some(graph.flag(mask));
        }
        let bits = lane_bits(dfg, dfg.first_result(inst))?;
        let cheaper = match (opcode, operands) {
            (Opcode::Imul, &[a, b]) => graph.cheaper_product([a, b], bits),
            (Opcode::Isub, &[a, b]) => graph.remainder([a, b], bits),
            _ if let Some(divisor) = divisions::constant_divisor(dfg, inst).filter(|_| bits <= 16) => {
                Some(graph.divided(opcode, bits, operands[0], divisor))
            }
            _ => None,
        };
        cheaper
            .or_else(|| graph.operation(dfg, self.target, inst, operands))
            .or_else(|| graph.bit_operation(opcode, bits, operands))
    }
}
