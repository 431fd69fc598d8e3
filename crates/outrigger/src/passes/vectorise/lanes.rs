//! Plans a vector loop: rolls an unrolled turn up again, and finds the tests under which its elements may go side by side.

use std::collections::{BTreeMap, HashMap};

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Endianness, Function, Inst, Opcode, TrapCode};
use outrigger_ir::refusal::UNLIKE_FLAGS;
use smallvec::SmallVec;

use super::graph::{Graph, Id, Op};
use super::lift::Turn;
use super::model::{Counted, Limit, StreamAccess};
use super::recurrence::Reduction;
use super::refusals::{
    CHECKED, CONDITIONAL_ACCESS, NO_VECTOR_FORM, OVERLAPS, POLLS, RECURRENCE, STORE_MAY_TRAP, STRIDED,
};
use crate::analysis::effects::Effect;
use crate::analysis::linear::{Linear, Term};
use crate::analysis::loop_path::LARGE_LOOP;
use crate::analysis::loop_path::Step;
use crate::edit::Editor;
use crate::model::refusals::{SPECTRE_GUARD, STRICT_FLOAT};
use crate::model::rules::Refusal;

/// Cap the tests for overlap, the elements of one turn, and the nodes of one element.
const MAX_OVERLAP_TESTS: usize = 12;
const MAX_ELEMENTS: i64 = 32;
const MAX_NODES: usize = 96;

/// The work on the first element of a turn, which is the same for the others.
pub(super) struct Lanes {
    pub reductions: Vec<Reduction>,
    pub stores: Vec<(Inst, Id)>,
    /// All that those need, in order.
    pub nodes: Vec<Id>,
    /// The elements that a turn of the original takes from each stream.
    pub elements: i64,
    /// The width of the narrowest access. No lane is narrower.
    pub narrowest: u32,
    /// Besides the loop's own.
    pub limits: Vec<Limit>,
}

impl Lanes {
    pub(super) fn plan(cx: &Editor, counted: &Counted, turn: &mut Turn) -> Result<Self, Refusal> {
        let func = cx.func();
        let accesses = accesses(func, counted)?;
        let per_turn = |place: &StreamAccess| {
            Some(counted.streams[place.stream].step)
                .filter(|step| step % i64::from(place.bytes) == 0)
                .map(|step| step / i64::from(place.bytes))
        };
        let elements =
            accesses.first().and_then(|access| per_turn(&access.1)).filter(|count| (1..=MAX_ELEMENTS).contains(count));
        let elements =
            elements.filter(|_| accesses.iter().all(|access| per_turn(&access.1) == elements)).ok_or(STRIDED)?;
        let params = func.dfg.block_params(counted.inner.header);
        let reductions = turn
            .next
            .iter()
            .map(|&(index, next)| Reduction::of(&mut turn.graph, index, next, func.dfg.value_type(params[index])));
        let mut reductions: Vec<Reduction> =
            reductions.collect::<Option<_>>().filter(|_| turn.observed == 0).ok_or(RECURRENCE)?;
        let (graph, narrowest) = (&turn.graph, accesses.iter().map(|access| 8 * access.1.bytes).fold(64, u32::min));

        let roots = |reductions: &[Reduction], stores: &[(Inst, Id)]| {
            graph.reach(
                reductions.iter().flat_map(|it| &it.terms).map(|term| term.0).chain(stores.iter().map(|store| store.1)),
            )
        };
        let all = roots(&reductions, &turn.stores);
        let has_vector_form = |&id: &Id| match graph[id].op {
            Op::Opaque(_) => false,
            Op::Float(_, ty) | Op::FloatCompare(_, ty) => ty.bits() >= narrowest,
            _ => true,
        };
        // A load that nothing uses may still trap.
        let is_kept = |&(inst, place): &(Inst, StreamAccess)| {
            func.dfg.insts[inst].opcode().can_store() || all.iter().any(|&id| graph[id].op == Op::Load(place))
        };
        let is_float_reduction = |it: &Reduction| matches!(it.op, Op::Float(..));
        if !all.iter().all(has_vector_form)
            || !accesses.iter().all(is_kept)
            || reductions.iter().any(|it| is_float_reduction(it) && it.ty.bits() < narrowest)
        {
            return Err(NO_VECTOR_FORM);
        }
        if !cx.options.fast_math && reductions.iter().any(is_float_reduction) {
            return Err(STRICT_FLOAT);
        }

        let mut shapes = Shapes { graph, elements, known: HashMap::new() };
        for reduction in &mut reductions {
            reduction.terms = shapes.roll_up(&reduction.terms, |&(id, is_negated)| (id, None, is_negated))?;
        }
        let stores = shapes.roll_up(&turn.stores, |&(inst, id)| (id, Some(counted.places[&inst]), false))?;
        let nodes = Some(roots(&reductions, &stores)).filter(|nodes| nodes.len() <= MAX_NODES).ok_or(LARGE_LOOP)?;
        let mut this = Self { reductions, stores, nodes, elements, narrowest, limits: Vec::new() };
        this.keep_traps(cx, counted, &accesses)?;
        this.keep_order(func, counted, graph, &accesses)?;
        Ok(this)
    }

    /// The elements in the narrowest lanes of one vector.
    pub(super) fn width(&self) -> i64 {
        (128 / self.narrowest).into()
    }

    /// The fewest turns of the original that fill whole vectors: a power of two.
    pub(super) fn turns(&self) -> i64 {
        self.width() >> self.elements.trailing_zeros().min(self.width().ilog2())
    }

    /// A loop that only loads traps with the same code whichever load faults. One that stores must not trap at all.
    fn keep_traps(&mut self, cx: &Editor, counted: &Counted, accesses: &[(Inst, StreamAccess)]) -> Result<(), Refusal> {
        let code = accesses[0].1.flags.trap_code();
        if accesses.iter().any(|access| access.1.flags.trap_code() != code) {
            return Err(UNLIKE_FLAGS);
        }
        if code.is_none() || self.stores.is_empty() {
            return Ok(());
        }
        let fields = cx.runtime.memory_fields.filter(|_| code == Some(TrapCode::HEAP_OUT_OF_BOUNDS));
        let [base, length] = fields.ok_or(STORE_MAY_TRAP)?.map(|offset| Linear::term(Term::Field(offset), 64));
        for (index, stream) in counted.streams.iter().enumerate() {
            let ends = accesses
                .iter()
                .filter(|access| access.1.stream == index)
                .map(|access| access.1.offset + i64::from(access.1.bytes));
            let beyond_step = (ends.max().unwrap_or(0) - stream.step).max(0);
            let first = stream.start.clone().plus(-1, &base);
            let past = first.clone().offset(beyond_step);
            let distance = Some((length.clone().plus(-1, &past), stream.step.unsigned_abs()));
            let starts_inside =
                Limit { first: Some((IntCC::UnsignedLessThanOrEqual, [first, length.clone()])), distance: None };
            if beyond_step > 0 {
                self.limits.push(starts_inside);
            }
            self.limits.push(Limit { first: Some((IntCC::UnsignedLessThanOrEqual, [past, length.clone()])), distance });
        }
        Ok(())
    }

    /// The vector loop does a group's loads before its stores, and keeps the groups in order.
    fn keep_order(
        &mut self,
        func: &Function,
        counted: &Counted,
        graph: &Graph,
        accesses: &[(Inst, StreamAccess)],
    ) -> Result<(), Refusal> {
        let loads = self
            .nodes
            .iter()
            .filter_map(|&id| if let Op::Load(place) = graph[id].op { Some((place, true)) } else { None });
        let mut others = Vec::from_iter(loads);
        let mut tests = Vec::new();
        for store in self.stores.iter().map(|store| counted.places[&store.0]) {
            for &(other, is_load) in &others {
                if store.flags.alias_region().zip(other.flags.alias_region()).is_some_and(|(a, b)| a != b) {
                    continue;
                }
                let (stored, accessed) = (counted.start_of(store), counted.start_of(other));
                let (known_distance, ahead) = (stored.distance_from(&accessed), stored.plus(-1, &accessed));
                let bytes = self.turns() * counted.streams[store.stream].step;
                if store.bytes != other.bytes {
                    if known_distance == Some(0) {
                        return Err(OVERLAPS);
                    }
                    // Neither may reach where the other starts.
                    let gaps = [(ahead.times(-1), store), (ahead, other)];
                    tests.extend(gaps.map(|(gap, place)| Limit {
                        first: None,
                        distance: Some((gap, counted.streams[place.stream].step.unsigned_abs())),
                    }));
                    continue;
                }
                let may_be_behind = is_load && self.loads_first(func, accesses, other, store);
                let nearest = if may_be_behind { 1 } else { 1 - bytes };
                let (from_nearest, unsafe_span) = (ahead.offset(-nearest), bytes - nearest);
                match known_distance.map(|distance| distance.wrapping_sub(nearest)) {
                    Some(distance) if (0..unsafe_span).contains(&distance) => return Err(OVERLAPS),
                    Some(_) => {}
                    None => tests.push(Limit {
                        first: Some((
                            IntCC::UnsignedGreaterThanOrEqual,
                            [from_nearest, Linear::constant(unsafe_span, 64)],
                        )),
                        distance: None,
                    }),
                }
            }
            others.push((store, false));
        }
        if tests.len() > MAX_OVERLAP_TESTS {
            return Err(OVERLAPS);
        }
        self.limits.extend(tests);
        Ok(())
    }

    /// Whether the original stores no element before it has loaded that one and all before it.
    fn loads_first(
        &self,
        func: &Function,
        accesses: &[(Inst, StreamAccess)],
        load: StreamAccess,
        store: StreamAccess,
    ) -> bool {
        let element = |first: StreamAccess, (inst, place): (Inst, StreamAccess), stores: bool| {
            let is_alike = StreamAccess { offset: first.offset, ..place } == first
                && func.dfg.insts[inst].opcode().can_store() == stores;
            Some((place.offset - first.offset).div_euclid(first.bytes.into()))
                .filter(|element| is_alike && (0..self.elements).contains(element))
        };
        let mut highest_stored = -1;
        accesses.iter().all(|&access| {
            highest_stored = element(store, access, true).map_or(highest_stored, |stored| stored.max(highest_stored));
            element(load, access, false).is_none_or(|loaded| loaded > highest_stored)
        })
    }
}

/// In order, if a vector loop can make them all and nothing else in the loop has an effect.
fn accesses(func: &Function, counted: &Counted) -> Result<Vec<(Inst, StreamAccess)>, Refusal> {
    let all = Vec::from_iter(counted.accesses(func));
    for &step in &counted.path.steps {
        match step {
            Step::Compute { inst, .. } if func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard => {
                return Err(SPECTRE_GUARD);
            }
            Step::Compute { inst, is_conditional: true } if all.contains(&inst) => {
                return Err(CONDITIONAL_ACCESS);
            }
            Step::Compute { inst, .. } if matches!(Effect::of(func, inst), Effect::Trap) => {
                return Err(CHECKED);
            }
            Step::Test { inst, .. } if counted.checks.contains(&inst) => return Err(CHECKED),
            _ => {}
        }
    }
    let placed = all.into_iter().map(|inst| {
        let place = *counted.places.get(&inst).ok_or(if counted.polls(func) { POLLS } else { STRIDED })?;
        let data = func.dfg.inst_results(inst).first().unwrap_or(&func.dfg.inst_args(inst)[0]);
        let is_plain = !func.dfg.value_type(*data).is_vector()
            && place.bytes <= 8
            && place.flags.explicit_endianness() != Some(Endianness::Big);
        if is_plain { Ok((inst, place)) } else { Err(NO_VECTOR_FORM) }
    });
    placed.collect()
}

/// Numbers the expressions of a turn, so that two are equal if they differ only in which element they work on.
struct Shapes<'a> {
    graph: &'a Graph,
    elements: i64,
    known: HashMap<(Op, SmallVec<[usize; 3]>), usize>,
}

impl Shapes<'_> {
    /// The first of each run of roots that do the same to neighbouring elements. `describe` gives a root's node, the
    /// place that it is stored to, and whether it is subtracted.
    fn roll_up<T: Copy>(
        &mut self,
        roots: &[T],
        describe: impl Fn(&T) -> (Id, Option<StreamAccess>, bool),
    ) -> Result<Vec<T>, Refusal> {
        if self.elements == 1 {
            return Ok(roots.to_vec());
        }
        let mut groups = BTreeMap::<(usize, bool), Vec<(i64, T)>>::new();
        for root in roots {
            let (id, stored, is_negated) = describe(root);
            let (shape, element) = self.shape(id, stored).ok_or(STRIDED)?;
            groups.entry((shape, is_negated)).or_default().push((element, *root));
        }
        let mut firsts = Vec::new();
        for mut group in groups.into_values() {
            group.sort_by_key(|member| member.0);
            while let Some(&(first, root)) = group.first() {
                for element in first..first + self.elements {
                    group.remove(group.iter().position(|member| member.0 == element).ok_or(STRIDED)?);
                }
                firsts.push(root);
            }
        }
        Ok(firsts)
    }

    /// The number of the expression as it would be for element 0, and the element that it is for.
    fn shape(&mut self, root: Id, stored: Option<StreamAccess>) -> Option<(usize, i64)> {
        let (graph, elements, nodes) = (self.graph, self.elements, self.graph.reach([root]));
        let loads = nodes.iter().filter_map(|&id| if let Op::Load(place) = graph[id].op { Some(place) } else { None });
        let anchor = stored.or(loads.min_by_key(|place| (place.stream, place.offset)))?;
        let element = anchor.offset.div_euclid(anchor.bytes.into());
        let moved = |place: StreamAccess| {
            Op::Load(StreamAccess { offset: place.offset - element * i64::from(place.bytes), ..place })
        };
        let mut number = |op: Op, mut operands: SmallVec<[usize; 3]>| {
            if op.is_commutative() {
                operands.sort_unstable();
            }
            let next = self.known.len();
            *self.known.entry((op, operands)).or_insert(next)
        };
        let mut numbers = HashMap::new();
        for id in nodes {
            let op = match graph[id].op.clone() {
                Op::Load(place) => moved(place),
                Op::Counter(_, step) if step % elements != 0 => return None,
                Op::Counter(form, step) => Op::Counter(form.offset((step / elements).wrapping_mul(-element)), step),
                op => op,
            };
            numbers.insert(id, number(op, graph[id].operands.iter().map(|operand| numbers[operand]).collect()));
        }
        Some((stored.map_or(numbers[&root], |place| number(moved(place), [numbers[&root]][..].into())), element))
    }
}
