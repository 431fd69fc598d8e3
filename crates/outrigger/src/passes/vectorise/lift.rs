//! Turns a loop's usual path into a graph, and gives each idiom one spelling.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Endianness, Function, Inst, InstructionData, Opcode, Value, types};
use smallvec::SmallVec;

use super::bitmaps::Bitmap;
use super::graph::{Graph, Id, Op, Range, View};
use super::model::Counted;
use crate::analysis::loop_path::Step;
use crate::analysis::uses::Uses;
use crate::analysis::{bits, pattern};
use crate::edit::Editor;
use crate::model::target::Target;

/// One turn of a loop.
pub(super) struct Turn {
    pub graph: Graph,
    /// By position, the next value of each parameter of the header that is no counter.
    pub next: Vec<(usize, Id)>,
    /// In order, with what each stores.
    pub stores: Vec<(Inst, Id)>,
    /// A bit for each parameter of the header that an access or a trap depends on.
    pub observed: u32,
    /// Each of `Counted::checked_sums`, and whether it is signed.
    pub checked_sums: Vec<(Id, bool)>,
    /// The loads that not every turn makes.
    pub filtered: Vec<(Inst, Id)>,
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
    pub(super) fn of(cx: &Editor, counted: &Counted) -> Self {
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
            lifter.nodes.insert(param, lifter.graph.node(Op::Carried(index), &[]));
        }
        let (mut stores, mut observed, mut checked_sums) = (Vec::new(), 0, Vec::new());
        for &step in &path.steps {
            match step {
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
                        operands.push(lifter.filter(inst));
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
        let next = carried.into_iter().map(|(index, param)| (index, lifter.merge(path.end(), param))).collect();
        Self { graph: lifter.graph, next, stores, observed, checked_sums, filtered: lifter.filtered }
    }

    pub(super) fn is_filtered(&self, load: Inst) -> bool {
        self.filtered.iter().any(|own| own.0 == load)
    }
}

impl Lifter<'_> {
    fn is_leaf(&self, value: Value) -> bool {
        self.counted.evolution.is_invariant(value) || self.counted.evolution.affine(self.func, value).is_some()
    }

    /// The width of a scalar that fits a lane.
    fn bits(&self, value: Value) -> Option<u32> {
        let ty = self.func.dfg.value_type(value);
        matches!(ty, types::I8 | types::I16 | types::I32 | types::I64 | types::F32 | types::F64).then_some(ty.bits())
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
                    Some((bits, condition_bits)) => this.select((tested, condition_bits), [a, b], bits),
                    None => this.graph.node(Op::Opaque(param), &[tested, a, b]),
                }
            },
        )
    }

    /// -1 in the turns that come to `inst`, and 0 in the others.
    fn filter(&mut self, inst: Inst) -> Id {
        let (func, counted, [yes, no]) = (self.func, self.counted, [-1, 0].map(|mask| self.graph.constant(mask)));
        let block = func.layout.inst_block(inst).expect("it is in a block");
        counted.path.reaches((func, self), block, [yes, no], |this, condition, a, b| {
            let tested = this.value(condition);
            let Some(bits) = this.bits(condition) else { return this.graph.node(Op::Opaque(condition), &[tested]) };
            let mask = this.mask_of(tested).unwrap_or_else(|| this.compare(IntCC::NotEqual, [tested, no], bits));
            if [a, b] == [yes, no] { mask } else { this.graph.node(Op::Select, &[mask, a, b]) }
        })
    }

    fn operation(&mut self, inst: Inst, operands: &[Id]) -> Option<Id> {
        use Opcode::*;
        let (dfg, data) = (&self.func.dfg, self.func.dfg.insts[inst]);
        let (result, opcode) = (dfg.first_result(inst), data.opcode());
        let (bits, ty) = (self.bits(result)?, dfg.value_type(result));
        let operand_bits =
            SmallVec::<[u32; 3]>::from_iter(dfg.inst_args(inst).iter().map_while(|&value| self.bits(value)));
        if operand_bits.len() < dfg.inst_args(inst).len() {
            return None;
        }
        let is_signed = matches!(opcode, Sextend | Sshr | Smin | Smax | Iabs | Sload8 | Sload16 | Sload32);
        let graph = &mut self.graph;
        let exact = |graph: &mut Graph, index: usize| {
            graph.exact(operands[index], View { bits: operand_bits[index], is_signed })
        };
        let amount = |graph: &Graph| Some(graph.as_constant(operands[1])?.rem_euclid(bits.into()) as u32);
        let (op, operands): (Op, SmallVec<[Id; 3]>) = match opcode {
            _ if opcode.can_load() => {
                let place = *self
                    .counted
                    .places
                    .get(&inst)
                    .filter(|place| place.flags.explicit_endianness() != Some(Endianness::Big))?;
                let load =
                    graph.node(if operands.is_empty() { Op::Load(place) } else { Op::FilteredLoad(place) }, operands);
                self.filtered.extend(operands.first().map(|_| (inst, load)));
                return Some(graph.exact(load, View { bits: 8 * place.bytes, is_signed }));
            }
            Band if let Some(bitmap) = Bitmap::tested_by(self.func, self.counted, self.uses, inst) => {
                let mask = graph.node(Op::Bit(bitmap.clone()), &[]);
                return Some(self.flag(mask));
            }
            Ireduce | Bitcast => return Some(operands[0]),
            Uextend | Sextend => return Some(exact(graph, 0)),
            Iadd => (Op::Add, operands.into()),
            Isub => (Op::Sub, operands.into()),
            Imul => (Op::Mul, operands.into()),
            Ineg => (Op::Sub, [graph.constant(0), operands[0]][..].into()),
            Bnot => (Op::Xor, [graph.constant(-1), operands[0]][..].into()),
            Band => (Op::And, operands.into()),
            Bor => (Op::Or, operands.into()),
            Bxor => (Op::Xor, operands.into()),
            Ishl => (Op::Shl(amount(graph)?), operands[..1].into()),
            Ushr | Sshr => (Op::Shr(amount(graph)?), [exact(graph, 0)][..].into()),
            Smin | Umin => (Op::Min, [exact(graph, 0), exact(graph, 1)][..].into()),
            Smax | Umax => (Op::Max, [exact(graph, 0), exact(graph, 1)][..].into()),
            Iabs => return Some(self.absolute(operands[0], bits)),
            Select => return Some(self.select((operands[0], operand_bits[0]), [operands[1], operands[2]], bits)),
            Icmp | Fcmp => {
                let mask = match data {
                    InstructionData::FloatCompare { cond, args, .. } => {
                        use cranelift_codegen::ir::condcodes::FloatCC::*;
                        let is_plain = matches!(
                            cond,
                            Equal | NotEqual | LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual
                        );
                        is_plain.then(|| graph.node(Op::FloatCompare(cond, dfg.value_type(args[0])), operands))?
                    }
                    _ => self.compare(data.cond_code()?, [operands[0], operands[1]], operand_bits[0]),
                };
                return Some(self.flag(mask));
            }
            Fadd | Fsub | Fmul | Fdiv | Sqrt | Fneg | Fabs | Fmin | Fmax | Ceil | Floor | Trunc | Nearest => {
                (Op::Float(opcode, ty), operands.into())
            }
            Fma if self.target.fma => (Op::Float(opcode, ty), operands.into()),
            FcvtFromSint if (operand_bits[0], bits) == (32, 32) => (Op::Float(opcode, ty), operands.into()),
            _ => return None,
        };
        Some(self.idiom(&op, &operands, bits).unwrap_or_else(|| self.graph.node(op, &operands)))
    }

    fn idiom(&mut self, op: &Op, operands: &[Id], bits: u32) -> Option<Id> {
        let (graph, &[a, b]) = (&self.graph, operands) else { return None };
        let orders = [(a, b), (b, a)];
        let is_sign = |sign: Id, of: Id| {
            graph.operands(sign, &Op::Shr(bits - 1)).is_some_and(|[x]| {
                graph.bare(x, bits) == graph.bare(of, bits) && graph[x].range.fits(View { bits, is_signed: true })
            })
        };
        let beside_sign = |node: Id, op: &Op, sign: Id| {
            let [x, y] = graph.operands(node, op)?;
            [(x, y), (y, x)].into_iter().find(|&(x, other)| other == sign && is_sign(sign, x)).map(|pair| pair.0)
        };
        let absolute = match op {
            Op::Sub => beside_sign(a, &Op::Xor, b),
            Op::Xor => orders.into_iter().find_map(|(sum, sign)| beside_sign(sum, &Op::Add, sign)),
            Op::Max if graph[a].range.union(graph[b].range).0 < 0 => {
                orders.into_iter().find(|&(x, y)| self.is_negation(x, y, bits)).map(|pair| pair.0)
            }
            _ => None,
        };
        if let Some(of) = absolute {
            return Some(self.absolute(of, bits));
        }
        if let (Op::And | Op::Or | Op::Xor, Some((a, b))) = (op, self.mask_of(a).zip(self.mask_of(b))) {
            let mask = self.graph.node(op.clone(), &[a, b]);
            return Some(self.flag(mask));
        }
        let (value, bits) = orders.into_iter().filter(|_| *op == Op::And).find_map(|(value, mask)| {
            Some((value, [8, 16, 32].into_iter().find(|bits| graph.as_constant(mask) == Some((1 << bits) - 1))?))
        })?;
        Some(self.graph.exact(value, View { bits, is_signed: false }))
    }

    /// Whether `negated` is `0 - value`, or the same difference the other way round.
    fn is_negation(&self, value: Id, negated: Id, bits: u32) -> bool {
        let graph = &self.graph;
        let difference = |id| {
            graph
                .operands(graph.bare(id, bits), &Op::Sub)
                .map(|sides: [Id; 2]| sides.map(|side| graph.bare(side, bits)))
        };
        difference(negated).is_some_and(|[a, b]| {
            (graph.as_constant(a) == Some(0) && b == graph.bare(value, bits)) || difference(value) == Some([b, a])
        })
    }

    fn absolute(&mut self, value: Id, bits: u32) -> Id {
        let (value, zero) = (self.graph.exact(value, View { bits, is_signed: true }), self.graph.constant(0));
        let has_common_view =
            |sides: &[Id; 2]| self.graph[sides[0]].range.union(self.graph[sides[1]].range).view().is_some();
        let sides = self.graph.operands(value, &Op::Sub).filter(has_common_view).unwrap_or([value, zero]);
        self.graph.node(Op::Distance, &sides)
    }

    fn compare(&mut self, condition: IntCC, sides: [Id; 2], bits: u32) -> Id {
        use IntCC::*;
        // A flag's comparison with zero is its mask, or the opposite.
        if let (Equal | NotEqual, Some(mask), Some(0)) =
            (condition, self.mask_of(sides[0]), self.graph.as_constant(sides[1]))
        {
            let all = self.graph.constant(-1);
            return if condition == Equal { self.graph.node(Op::Xor, &[mask, all]) } else { mask };
        }
        let is_signed = match condition {
            Equal | NotEqual => {
                !sides.iter().all(|&side| {
                    self.graph.as_constant(side).is_some()
                        || self.graph[side].range.fits(View { bits, is_signed: false })
                }) || sides.iter().all(|&side| self.graph[side].range.fits(View { bits, is_signed: true }))
            }
            _ => condition != condition.unsigned(),
        };
        let [a, b] = sides.map(|side| self.graph.exact(side, View { bits, is_signed }));
        match condition.unsigned() {
            Equal | NotEqual => self.graph.node(Op::Compare(condition), &[a, b]),
            UnsignedLessThan => self.graph.node(Op::Compare(SignedLessThan), &[a, b]),
            UnsignedGreaterThan => self.graph.node(Op::Compare(SignedLessThan), &[b, a]),
            UnsignedLessThanOrEqual => self.graph.node(Op::Compare(SignedLessThanOrEqual), &[a, b]),
            _ => self.graph.node(Op::Compare(SignedLessThanOrEqual), &[b, a]),
        }
    }

    /// 1 where `mask` is -1.
    fn flag(&mut self, mask: Id) -> Id {
        let zero = self.graph.constant(0);
        self.graph.node(Op::Sub, &[zero, mask])
    }

    fn mask_of(&self, flag: Id) -> Option<Id> {
        let [zero, mask] = self.graph.operands(flag, &Op::Sub)?;
        (self.graph.as_constant(zero) == Some(0) && self.graph[mask].range == Range(-1, 0)).then_some(mask)
    }

    fn select(&mut self, (condition, condition_bits): (Id, u32), [mut a, mut b]: [Id; 2], bits: u32) -> Id {
        let zero = self.graph.constant(0);
        let mut mask =
            self.mask_of(condition).unwrap_or_else(|| self.compare(IntCC::NotEqual, [condition, zero], condition_bits));
        // Both targets need a second instruction to negate a comparison.
        match (&self.graph[mask].op, &self.graph[mask].operands[..]) {
            (Op::Compare(IntCC::NotEqual), &[x, y]) => {
                (mask, a, b) = (self.graph.node(Op::Compare(IntCC::Equal), &[x, y]), b, a)
            }
            (Op::Compare(IntCC::SignedLessThanOrEqual), &[x, y]) => {
                (mask, a, b) = (self.graph.node(Op::Compare(IntCC::SignedLessThan), &[y, x]), b, a)
            }
            _ => {}
        }
        if let Some([less, more]) = self.graph.operands(mask, &Op::Compare(IntCC::SignedLessThan)) {
            let graph = &self.graph;
            let is_same = |x: Id, y: Id| match graph.as_constant(x).zip(graph.as_constant(y)) {
                Some((x, y)) => (x - y) % (1 << bits) == 0,
                None => graph.bare(x, bits) == graph.bare(y, bits),
            };
            let is_difference = |id: Id| {
                graph
                    .operands(graph.bare(id, bits), &Op::Sub)
                    .is_some_and(|[x, y]| is_same(x, more) && is_same(y, less))
            };
            let is_gap = is_difference(a) || (less == zero && is_same(a, more));
            let op = match () {
                () if is_same(a, less) && is_same(b, more) => Some(Op::Min),
                () if is_same(a, more) && is_same(b, less) => Some(Op::Max),
                () if is_gap && (self.is_negation(a, b, bits) || self.is_negation(b, a, bits)) => Some(Op::Distance),
                () => None,
            };
            let tested = if less == zero { more } else { less };
            match op {
                Some(Op::Distance)
                    if [less, more].contains(&zero) && graph[tested].range.fits(View { bits, is_signed: true }) =>
                {
                    return self.absolute(tested, bits);
                }
                Some(op) => return self.graph.node(op, &[less, more]),
                None => {}
            }
        }
        self.graph.node(Op::Select, &[mask, a, b])
    }
}
