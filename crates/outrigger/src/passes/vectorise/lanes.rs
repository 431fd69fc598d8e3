//! Plans a vector loop: rolls an unrolled turn up again, and finds the tests under which its elements may go side by side.

use std::collections::HashMap;

use cranelift_codegen::ir::{Endianness, Function, Inst, Opcode, TrapCode};
use outrigger_ir::refusal::UNLIKE_FLAGS;

use super::carried::{self, Liveness};
use super::cells::Cell;
use super::choices::Choice;
use super::delays::{self, Delay};
use super::graph::{Graph, Id, Op};
use super::lift::Turn;
use super::model::{Counted, Limit, StreamAccess};
use super::positions::Position;
use super::recurrence::{Purpose, Reduction};
use super::refusals::{CHECKED, CONDITIONAL_ACCESS, NO_VECTOR_FORM, POLLS, RECURRENCE, STORE_MAY_TRAP, STRIDED};
use super::shapes::Shapes;
use super::{divisions, fields, filters, positions, sandbox};
use crate::analysis::effects::Effect;
use crate::analysis::loop_path::LARGE_LOOP;
use crate::analysis::loop_path::Step;
use crate::edit::Editor;
use crate::model::refusals::{SPECTRE_GUARD, STRICT_FLOAT};
use crate::model::rules::Refusal;

/// Cap the elements of one turn, and the nodes of one element.
const MAX_ELEMENTS: i64 = 32;
const MAX_NODES: usize = 96;

/// The work on the first element of a turn, which is the same for the others.
pub(super) struct Lanes {
    pub reductions: Vec<Reduction>,
    /// What each element adds to each reduction, besides its terms.
    pub constant_terms: Vec<i64>,
    pub stores: Vec<(Inst, Id)>,
    pub delays: Vec<Delay>,
    /// With the position of the reduction that it is to hold.
    pub cell: Option<(Cell, usize)>,
    /// All that those need, in order.
    pub nodes: Vec<Id>,
    /// The elements that a turn of the original takes from each stream.
    pub elements: i64,
    /// The width of the narrowest access. No lane is narrower.
    pub narrowest: u32,
    /// 1, or -1 if the loop goes down all its arrays.
    pub direction: i64,
    /// Whether some stream has structures, with one element in each.
    pub has_fields: bool,
    has_bitmaps: bool,
    /// How many groups have all their loads done before any of their stores: two if they are to become one of 256 bits.
    pub together: i64,
    /// Loads that nothing reads. They may still trap.
    pub idle_loads: Vec<Id>,
    /// Whether the original must make one whole turn afterwards, to set a parameter that holds a last value.
    pub leaves_a_turn: bool,
    /// Besides the loop's own.
    pub limits: Vec<Limit>,
}

impl Lanes {
    pub(super) fn plan(cx: &Editor, counted: &Counted, turn: &mut Turn, live: &Liveness) -> Result<Self, Refusal> {
        let accesses = accesses(cx.func(), counted, turn)?;
        let (mut reductions, leaves_a_turn) = carried::reductions(cx, counted, turn, live)?;
        let cell = turn
            .cell
            .is_some()
            .then(|| carried::accumulating_cell(turn, &mut reductions).ok_or(RECURRENCE))
            .transpose()?;
        let step = |place: &StreamAccess| counted.streams[place.stream].step;
        let mut stored = turn.stores.iter().map(|store| step(&counted.places[&store.0]).signum());
        let direction = stored.next().or(accesses.iter().map(|access| step(&access.1).signum()).max()).unwrap_or(1);
        // Only whole loads can go down in a loop that goes up.
        let can_oppose = direction > 0 && turn.filtered.is_empty() && stored.all(|own| own > 0);
        let per_turn = |place: &StreamAccess| {
            let (distance, bytes) =
                (if can_oppose { step(place).abs() } else { direction * step(place) }, i64::from(place.bytes));
            Some(distance / bytes).filter(|count| distance % bytes == 0 && (1..=MAX_ELEMENTS).contains(count))
        };
        let narrowest = accesses.iter().map(|access| 8 * access.1.bytes).min();
        let narrowest = narrowest.or(reductions.iter().map(|it| it.ty.bits().max(32)).min()).ok_or(STRIDED)?;
        let (stores, nodes, idle_loads, limits) = Default::default();
        let mut this = Self {
            reductions,
            constant_terms: Vec::new(),
            stores,
            delays: turn.delays.clone(),
            cell,
            nodes,
            elements: 1,
            narrowest,
            direction,
            has_fields: false,
            has_bitmaps: !counted.bitmaps.is_empty(),
            together: 1,
            idle_loads,
            leaves_a_turn,
            limits,
        };
        let all = turn.graph.reach(this.roots().chain(turn.stores.iter().map(|store| store.1)));
        this.check_forms(cx, &turn.graph, &all)?;

        let elements = accesses.first().map_or(Some(1), |access| per_turn(&access.1));
        let elements = elements.filter(|&count| accesses.iter().all(|access| per_turn(&access.1) == Some(count)));
        if let Err(refusal) = elements.ok_or(STRIDED).and_then(|elements| this.roll_up(counted, turn, elements)) {
            let mut counts = fields::UNROLLINGS.into_iter().filter(|&count| direction > 0 && Some(count) != elements);
            counts
                .find(|&count| {
                    fields::are_whole(cx.func(), counted, &accesses, count)
                        && this.roll_up(counted, turn, count).is_ok()
                })
                .ok_or(refusal)?;
            this.has_fields = true;
        }
        // The spare slot is outside a sandbox.
        let can_filter =
            cx.runtime.sandbox.is_none() && this.elements == 1 && !this.has_fields && this.stores.is_empty();
        let is_gathered =
            |&(load, id): &(Inst, Id)| counted.places[&load].bytes >= filters::MIN_BYTES && all.contains(&id);
        if !turn.filtered.iter().all(|load| can_filter && is_gathered(load)) {
            return Err(CONDITIONAL_ACCESS);
        }
        this.keep_idle_loads((cx.func(), counted), turn, &accesses, &all)?;
        this.constant_terms =
            this.reductions.iter_mut().map(|reduction| reduction.count_opposites(&mut turn.graph)).collect();
        let graph = &turn.graph;
        this.nodes = graph.reach(this.roots().chain(this.idle_loads.iter().copied()));
        let bitmaps = || {
            this.nodes.iter().filter_map(|&id| if let Op::Bit(bitmap) = &graph[id].op { Some(bitmap) } else { None })
        };
        if this.nodes.len() > MAX_NODES {
            return Err(LARGE_LOOP);
        } else if counted
            .bitmaps
            .values()
            .any(|bitmap| this.elements > 1 || direction < 0 || !bitmaps().any(|own| own == bitmap))
        {
            return Err(STRIDED);
        }
        this.limits.extend(this.reductions.iter().filter_map(|reduction| match &reduction.purpose {
            Purpose::Position(Position { recorded: (_, step), .. }) | Purpose::Choice(Choice::Counter(_, step)) => {
                Some(positions::limit(*step))
            }
            _ => None,
        }));
        this.keep_traps(cx, counted, &accesses, !turn.checked_sums.is_empty())?;
        let can_widen = cx.can_pair_vectors() && turn.filtered.is_empty();
        this.together = if can_widen { 2 } else { 1 };
        if this.together == 1 || this.keep_order(cx.func(), counted, graph, &accesses).is_err() {
            this.together = 1;
            this.keep_order(cx.func(), counted, graph, &accesses)?;
        }
        Ok(this)
    }

    fn roots(&self) -> impl Iterator<Item = Id> {
        self.reductions
            .iter()
            .flat_map(|it| &it.terms)
            .map(|term| term.0)
            .chain(self.stores.iter().map(|store| store.1))
            .chain(self.delays.iter().flat_map(|delay| [delay.node, delay.source]))
    }

    fn check_forms(&self, cx: &Editor, graph: &Graph, all: &[Id]) -> Result<(), Refusal> {
        let has_vector_form = |&id: &Id| match graph[id].op {
            Op::Opaque(_) | Op::Carried(_) => false,
            Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits() >= self.narrowest,
            _ => true,
        };
        let mut floats = self.reductions.iter().filter(|it| matches!(it.op, Op::Float(..)));
        let is_strict = floats.clone().any(|it| !it.is_float_extreme()) && !cx.options.fast_math;
        if !all.iter().all(has_vector_form) || floats.any(|it| it.ty.bits() < self.narrowest) {
            return Err(NO_VECTOR_FORM);
        }
        if self.direction < 0 && !self.delays.is_empty() {
            return Err(RECURRENCE);
        }
        if is_strict { Err(STRICT_FLOAT) } else { Ok(()) }
    }

    /// Changes nothing if it refuses.
    fn roll_up(&mut self, counted: &Counted, turn: &mut Turn, elements: i64) -> Result<(), Refusal> {
        let (graph, mut delays, mut undelayed) = (&mut turn.graph, self.delays.clone(), HashMap::new());
        if elements > 1 && !delays.is_empty() {
            // A store could change an element between its two loads.
            let is_dense =
                |place: &StreamAccess| counted.streams[place.stream].step == elements * i64::from(place.bytes);
            let is_plain = turn.stores.is_empty() && counted.places.values().all(is_dense);
            for id in self.reductions.iter().flat_map(|reduction| &reduction.terms).map(|term| term.0) {
                undelayed.insert(
                    id,
                    delays::undelayed(graph, &delays, id, elements).filter(|_| is_plain).ok_or(RECURRENCE)?,
                );
            }
        }
        let (mut shapes, mut terms) = (Shapes::new(graph, counted, elements, self.direction), Vec::new());
        for reduction in &self.reductions {
            let describe = |&(id, is_negated): &(Id, bool)| (*undelayed.get(&id).unwrap_or(&id), None, is_negated);
            terms.push(shapes.roll_up(&reduction.terms, describe)?);
        }
        let stores = shapes.roll_up(&turn.stores, |&(inst, id)| (id, Some(counted.places[&inst]), false))?;
        if elements > 1 && !delays.is_empty() {
            let read = graph.reach(terms.iter().flatten().map(|term| term.0));
            for delay in &mut delays {
                delay.source =
                    delay.rolled_up(graph, elements).filter(|_| read.contains(&delay.node)).ok_or(RECURRENCE)?;
            }
        }
        for (reduction, terms) in self.reductions.iter_mut().zip(terms) {
            reduction.terms = terms;
        }
        (self.stores, self.delays, self.elements) = (stores, delays, elements);
        Ok(())
    }

    /// `all` is what the turn needs, before it is rolled up.
    fn keep_idle_loads(
        &mut self,
        (func, counted): (&Function, &Counted),
        turn: &mut Turn,
        accesses: &[(Inst, StreamAccess)],
        all: &[Id],
    ) -> Result<(), Refusal> {
        let mut idle = Vec::new();
        for &(inst, place) in accesses.iter().filter(|access| access.1.flags.trap_code().is_some()) {
            let is_in_every_turn = func.dfg.insts[inst].opcode().can_load() && !turn.is_filtered(inst);
            let load = is_in_every_turn.then(|| turn.graph.node(Op::Load(place), &[]));
            idle.extend(load.filter(|load| !all.contains(load) && !idle.contains(load)));
        }
        let mut shapes = Shapes::new(&turn.graph, counted, self.elements, self.direction);
        self.idle_loads = shapes.roll_up(&idle, |&id| (id, None, false))?;
        Ok(())
    }

    /// The elements in the narrowest lanes of one vector.
    pub(super) fn width(&self) -> i64 {
        (128 / self.narrowest).into()
    }

    /// The fewest turns of the original that fill whole vectors, and whole bytes of a bitmap: a power of two.
    pub(super) fn turns(&self) -> i64 {
        let of_vectors = self.width() >> self.elements.trailing_zeros().min(self.width().ilog2());
        if self.has_bitmaps { of_vectors.max(8) } else { of_vectors }
    }

    /// The groups in so many turns.
    pub(super) fn groups(&self) -> i64 {
        self.turns() * self.elements / self.width()
    }

    /// Whether the groups go in twos, in a loop that is unrolled so often. Fields need the pass `shuffles`.
    pub(super) fn has_twins(&self, unrolling: i64) -> bool {
        self.together == 2 && !self.has_fields && unrolling * self.groups() % 2 == 0
    }

    /// A loop that only loads traps with the same code whichever load faults. One that stores, or that has a trap of its own
    /// to take first, must not fault at all.
    fn keep_traps(
        &mut self,
        cx: &Editor,
        counted: &Counted,
        accesses: &[(Inst, StreamAccess)],
        has_checks: bool,
    ) -> Result<(), Refusal> {
        let mut flags =
            accesses.iter().map(|access| access.1.flags).chain(counted.bitmaps.values().map(|bitmap| bitmap.flags));
        let (code, stores) =
            (flags.next().and_then(|first| first.trap_code()), !self.stores.is_empty() || self.cell.is_some());
        if flags.any(|flags| flags.trap_code() != code) {
            return Err(UNLIKE_FLAGS);
        } else if has_checks && stores {
            return Err(CHECKED);
        } else if code.is_none() || (!stores && !has_checks) {
            return Ok(());
        }
        let refusal = if has_checks { CHECKED } else { STORE_MAY_TRAP };
        for stream in &counted.streams {
            if code == Some(TrapCode::HEAP_OUT_OF_BOUNDS) {
                self.limits.extend(sandbox::within_memory(cx, counted, stream).ok_or(refusal)?);
            } else if cx.runtime.sandbox.is_none() || !sandbox::is_in_gc_heap(cx.func(), counted, stream) {
                // Only a corrupt GC heap faults.
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Whether a stream goes down in a loop that goes up.
    pub(super) fn is_opposed(&self, counted: &Counted, place: StreamAccess) -> bool {
        counted.streams[place.stream].step.signum() != self.direction
    }

    /// Whether a stream has structures.
    pub(super) fn is_parted(&self, counted: &Counted, place: StreamAccess) -> bool {
        self.has_fields && counted.streams[place.stream].step != self.elements * i64::from(place.bytes)
    }
}

/// In order, if a vector loop can make them all and nothing else in the loop has an effect.
fn accesses(func: &Function, counted: &Counted, turn: &Turn) -> Result<Vec<(Inst, StreamAccess)>, Refusal> {
    let is_of_cell = |inst: &Inst| turn.cell.as_ref().is_some_and(|cell| cell.0.accesses.contains(inst));
    let all = Vec::from_iter(counted.accesses(func).filter(|inst| !is_of_cell(inst)));
    for &step in &counted.path.steps {
        match step {
            Step::Compute { inst, .. } if func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard => {
                counted.evolution.form(func, func.dfg.first_result(inst)).ok_or(SPECTRE_GUARD)?;
            }
            Step::Compute { inst, is_conditional: false } if counted.checked_sums.contains(&inst) => {}
            Step::Compute { inst, is_conditional: true }
                if all.contains(&inst) && !turn.is_filtered(inst) && !turn.in_all_arms.contains(&inst) =>
            {
                return Err(CONDITIONAL_ACCESS);
            }
            Step::Compute { inst, .. } if divisions::constant_divisor(&func.dfg, inst).is_some() => {}
            Step::Compute { inst, .. } if matches!(Effect::of(func, inst), Effect::Trap) => {
                return Err(CHECKED);
            }
            Step::Test { inst, .. } if counted.checks.contains(&inst) => return Err(CHECKED),
            _ => {}
        }
    }
    let placed = all.into_iter().filter(|inst| !counted.bitmaps.contains_key(inst)).map(|inst| {
        let place = *counted.places.get(&inst).ok_or(if counted.polls(func) { POLLS } else { STRIDED })?;
        let data = func.dfg.inst_results(inst).first().unwrap_or(&func.dfg.inst_args(inst)[0]);
        let is_plain = !func.dfg.value_type(*data).is_vector()
            && place.bytes <= 8
            && place.flags.explicit_endianness() != Some(Endianness::Big);
        if is_plain { Ok((inst, place)) } else { Err(NO_VECTOR_FORM) }
    });
    placed.collect()
}
