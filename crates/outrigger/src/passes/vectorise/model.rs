//! A counted loop as both of its rewrites see it: its streams of accesses, and what limits its usual turns.

use std::collections::{BTreeMap, HashMap, HashSet};

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Function, Inst, MemFlagsData, Opcode, Value};

use super::bitmaps::Bitmap;
use super::carried::Liveness;
use super::poll::Poll;
use super::refusals::POLLS;
use super::{divisions, overflow, sandbox};
use crate::analysis::effects::Effect;
use crate::analysis::evolution::Evolution;
use crate::analysis::linear::{Linear, Term};
use crate::analysis::loop_path::{IRREGULAR_LOOP, UNCOUNTED};
use crate::analysis::loop_path::{LoopPath, Step};
use crate::analysis::loops::InnerLoop;
use crate::analysis::pattern;
use crate::edit::Editor;
use crate::model::refusals::SPECTRE_GUARD;
use crate::model::rules::Refusal;

/// Cap the bytes that an address moves in a turn, and those between two accesses of a stream.
const MAX_STRIDE: u64 = 1 << 12;
const MAX_SPREAD: u64 = 1 << 16;

/// The instructions that any core could run in the time of one division.
const DIVISION_SIZE: f64 = 10.0;

/// Bounds the turns that the new loop may take over.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Limit {
    /// There are none unless this comparison holds in the first turn.
    pub first: Option<(IntCC, [Linear; 2])>,
    /// There are at most this distance, as an unsigned number, over this step.
    pub distance: Option<(Linear, u64)>,
}

impl Limit {
    /// The turns in which `left` and `right` surely compare as `condition` says.
    pub(super) fn of(evolution: &Evolution, condition: IntCC, sides: [Linear; 2]) -> Option<Self> {
        use IntCC::*;
        let [left, right] = &sides;
        let (steps, bits) = ([evolution.step(left)?, evolution.step(right)?], left.bits);
        let gap = right.clone().plus(-1, left);
        let distance = match (condition, steps) {
            (_, [0, 0]) => None,
            (Equal, _) => return None,
            (NotEqual, _) => {
                let closing = evolution.step(&gap).filter(|&step| step != 0)?;
                return Some(Self {
                    first: None,
                    distance: Some((gap.times(-closing.signum()), closing.unsigned_abs())),
                });
            }
            (_, [0, _]) => return Self::of(evolution, condition.swap_args(), [right.clone(), left.clone()]),
            (_, [step, 0]) => {
                let is_below = matches!(condition.unsigned(), UnsignedLessThan | UnsignedLessThanOrEqual);
                let least = if condition == condition.unsigned() { 0 } else { 1 << (bits - 1) };
                // A value that moves away from its bound keeps to it until it wraps.
                let room = match (is_below, step > 0) {
                    (true, true) | (false, false) => gap.times(step.signum()),
                    (true, false) => left.clone().offset(least),
                    (false, true) => left.times(-1).offset(least).offset(-1),
                };
                Some((room, step.unsigned_abs()))
            }
            _ => return None,
        };
        Some(Self { first: Some((condition, sides)), distance })
    }
}

/// Addresses that are a constant apart.
pub(super) struct Stream {
    /// The lowest in the first turn.
    pub start: Linear,
    pub step: i64,
    /// From there to the end of the last access.
    pub extent: i64,
    /// The base of the memory, if the new loop must keep an index from it in bounds under speculation too.
    pub clamped_from: Option<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StreamAccess {
    pub stream: usize,
    pub offset: i64,
    pub bytes: u32,
    /// Without `aligned`.
    pub flags: MemFlagsData,
}

pub(super) struct Counted<'a> {
    pub inner: &'a InnerLoop,
    pub path: LoopPath,
    pub evolution: Evolution,
    /// The first is that of the test which most likely ends the loop, and has a distance.
    pub limits: Vec<Limit>,
    /// The branch that the first limit is of.
    pub counting_test: Option<Inst>,
    /// The conditional traps that no limit decides.
    pub checks: Vec<Inst>,
    /// The additions whose overflow ends in a trap.
    pub checked_sums: Vec<Inst>,
    pub poll: Option<Poll>,
    pub streams: Vec<Stream>,
    /// Of the module's only memory.
    pub memory_length: Option<Term>,
    /// Of the accesses whose addresses move by a constant.
    pub places: HashMap<Inst, StreamAccess>,
    pub bitmaps: BTreeMap<Inst, Bitmap>,
    /// The loads that nothing reads and that cannot trap.
    needless: HashSet<Inst>,
}

impl<'a> Counted<'a> {
    pub(super) fn of(cx: &Editor, inner: &'a InnerLoop, is_live: &Liveness) -> Result<Self, Refusal> {
        let func = cx.func();
        if func
            .block_successors(func.layout.inst_block(inner.entry).expect("it is in a block"))
            .filter(|&to| to == inner.header)
            .count()
            > 1
        {
            return Err(IRREGULAR_LOOP);
        }
        let path = LoopPath::of(func, &cx.flow, inner, |block| cx.is_cold(block))?;
        let evolution = Evolution::of(func, inner, &path, cx.runtime.memory_fields);
        let is_needless = |&inst: &Inst| {
            let cannot_trap = matches!(Effect::of(func, inst), Effect::Load(access) if access.trap.is_none());
            // A wasm toolchain leaves no dead phis, and finding them takes a walk of the function.
            let is_dead =
                |loaded: Value| cx.index.uses.count(loaded) == 0 || (!cx.options.linear_memory && !is_live(loaded));
            cannot_trap && is_dead(func.dfg.first_result(inst))
        };
        let needless = path.computations().filter(is_needless).collect();
        let checked_sums =
            path.computations().filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::UaddOverflowTrap);
        let checked_sums = checked_sums.collect();
        let (limits, checks, poll, streams, places, bitmaps) = Default::default();
        let mut this = Self {
            inner,
            path,
            evolution,
            limits,
            counting_test: None,
            checks,
            checked_sums,
            poll,
            streams,
            memory_length: None,
            places,
            bitmaps,
            needless,
        };
        for &step in &this.path.steps {
            let Step::Test { inst, condition, holds } = step else { continue };
            let condition = this.path.resolve(condition);
            let way_out =
                pattern::edges(&func.dfg, inst).get(usize::from(holds)).map(|edge| edge.block(&func.dfg.value_lists));
            match this.limit(func, condition, holds) {
                Some(limit) if limit.distance.is_some() && way_out.is_some_and(|block| !cx.is_cold(block)) => {
                    this.limits.insert(0, limit);
                    this.counting_test = Some(inst);
                }
                Some(limit) => this.limits.push(limit),
                None if let Some(sum) = overflow::checked_sum(func, condition, holds, way_out) => {
                    this.checked_sums.push(sum)
                }
                None if way_out.is_none() => this.checks.push(inst),
                None if let (None, Some(poll)) = (&this.poll, Poll::of(cx, &this, condition, holds)) => {
                    this.poll = Some(poll)
                }
                None if this.polls(func) => return Err(POLLS),
                None => return Err(UNCOUNTED),
            }
        }
        if this.counting_test.is_none() {
            return Err(UNCOUNTED);
        }
        for &condition in &this.evolution.guards {
            this.limits.push(this.limit(func, condition, false).ok_or(SPECTRE_GUARD)?);
        }
        this.find_streams(func);
        sandbox::keep_inside(cx, &mut this)?;
        Ok(this)
    }

    fn limit(&self, func: &Function, condition: Value, holds: bool) -> Option<Limit> {
        let form = |value| self.evolution.form(func, self.path.resolve(value));
        let compared =
            pattern::comparison(&func.dfg, condition).and_then(|(code, [a, b])| Some((code, [form(a)?, form(b)?])));
        let (code, sides) = compared.or_else(|| {
            let value = form(condition)?;
            let zero = Linear::constant(0, value.bits);
            Some((IntCC::NotEqual, [value, zero]))
        })?;
        Limit::of(&self.evolution, if holds { code } else { code.complement() }, sides)
    }

    /// Whether a turn loads from a fixed address, at which it might find something new.
    pub(super) fn polls(&self, func: &Function) -> bool {
        self.accesses(func).any(|inst| {
            func.dfg.insts[inst].opcode().can_load() && self.address(func, inst).is_some_and(|(_, step)| step == 0)
        })
    }

    /// In order, without the poll, and the loads that are needless or give the same in every turn.
    pub(super) fn accesses(&self, func: &Function) -> impl Iterator<Item = Inst> {
        let is_fixed =
            |&result: &Value| self.evolution.is_invariant(result) || self.evolution.form(func, result).is_some();
        self.path.computations().filter(move |&inst| {
            func.dfg.insts[inst].load_store_offset().is_some()
                && !func.dfg.inst_results(inst).iter().any(is_fixed)
                && !self.needless.contains(&inst)
                && self.poll.as_ref().is_none_or(|poll| poll.load != inst)
        })
    }

    pub(super) fn address(&self, func: &Function, access: Inst) -> Option<(Linear, i64)> {
        let (form, step) = self.evolution.affine(func, self.path.resolve(*func.dfg.inst_args(access).last()?))?;
        (form.bits == 64).then_some((form.offset(func.dfg.insts[access].load_store_offset()?.into()), step))
    }

    fn find_streams(&mut self, func: &Function) {
        for inst in Vec::from_iter(self.accesses(func)) {
            let (Effect::Load(access) | Effect::Store(access)) = Effect::of(func, inst) else { continue };
            let Some((start, step)) =
                self.address(func, inst).filter(|(_, step)| (1..=MAX_STRIDE).contains(&step.unsigned_abs()))
            else {
                if let Some(bitmap) = Bitmap::of(func, self, inst) {
                    self.bitmaps.insert(inst, bitmap);
                }
                continue;
            };
            let distance = |stream: &Stream| {
                start.distance_from(&stream.start).filter(|distance| distance.unsigned_abs() <= MAX_SPREAD)
            };
            let found = self.streams.iter().enumerate().find_map(|(index, stream)| Some((index, distance(stream)?)));
            let (stream, offset) = found.unwrap_or((self.streams.len(), 0));
            if found.is_none() {
                self.streams.push(Stream { start, step, extent: 0, clamped_from: None });
            }
            self.places.insert(
                inst,
                StreamAccess {
                    stream,
                    offset,
                    bytes: access.bytes,
                    flags: outrigger_ir::flags::unaligned(access.flags),
                },
            );
        }
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let mut own = Vec::from_iter(self.places.values_mut().filter(|place| place.stream == index));
            let lowest = own.iter().map(|place| place.offset).min().unwrap_or(0);
            for place in own.iter_mut() {
                place.offset -= lowest;
                stream.extent = stream.extent.max(place.offset + i64::from(place.bytes));
            }
            stream.start = stream.start.clone().offset(lowest);
        }
    }

    /// The address of `place` in the first turn.
    pub(super) fn start_of(&self, place: StreamAccess) -> Linear {
        self.streams[place.stream].start.clone().offset(place.offset)
    }

    /// How many induction variables a turn needs for the addresses that are in no stream, as a bounds check's are.
    /// Unrolling computes each of them again for every turn.
    pub(super) fn counters_in_addresses(&self, func: &Function) -> usize {
        let mut needed = HashSet::new();
        for access in self.accesses(func).filter(|access| !self.places.contains_key(access)) {
            if let Some(&pointer) = func.dfg.inst_args(access).last() {
                needed.insert(self.path.resolve(pointer));
            }
        }
        let is_counter = |value: Value| self.evolution.affine(func, value).is_some_and(|(_, step)| step != 0);
        for inst in Vec::from_iter(self.path.computations()).into_iter().rev() {
            let is_needed = func.dfg.inst_results(inst).iter().any(|&it| needed.contains(&it) && !is_counter(it));
            if is_needed && !self.places.contains_key(&inst) {
                needed.extend(func.dfg.inst_args(inst).iter().map(|&operand| self.path.resolve(operand)));
            }
        }
        needed.into_iter().filter(|&value| is_counter(value)).count()
    }

    /// About how many machine instructions a turn takes, and how many of them only count and address.
    pub(super) fn scalar_size(&self, func: &Function) -> (f64, f64) {
        let (mut all, mut overhead, mut in_addresses) = (0.0, 0.0, HashSet::new());
        for access in self.accesses(func).filter(|access| !self.places.contains_key(access)) {
            let Some(&pointer) = func.dfg.inst_args(access).last() else { continue };
            if let Some(addends) = pattern::operands::<2>(&func.dfg, pointer, Opcode::Iadd) {
                let scaled =
                    addends.into_iter().filter(|&addend| pattern::shift(&func.dfg, addend, Opcode::Ishl).is_some());
                in_addresses.extend(scaled.flat_map(|scaled| [scaled, pointer]));
            }
        }
        for &step in &self.path.steps {
            let (size, is_overhead) = match step {
                Step::Test { inst, .. } => (1.0, !self.checks.contains(&inst)),
                Step::Merge { .. } => (1.0, false),
                Step::Compute { inst, .. } => match func.dfg.inst_results(inst) {
                    [result] if self.evolution.is_invariant(*result) => continue,
                    // Addresses take in much of this.
                    [result] if self.evolution.affine(func, *result).is_some() => (0.6, true),
                    // A table's base and its scaled index are one address.
                    [result] if in_addresses.contains(result) => continue,
                    _ if divisions::is_division(func.dfg.insts[inst].opcode()) => (DIVISION_SIZE, false),
                    _ if matches!(
                        func.dfg.insts[inst].opcode(),
                        Opcode::Icmp | Opcode::Ireduce | Opcode::Uextend | Opcode::Sextend
                    ) =>
                    {
                        (0.5, false)
                    }
                    _ => (1.0, false),
                },
            };
            all += size;
            overhead += if is_overhead { size } else { 0.0 };
        }
        (all, overhead)
    }
}
