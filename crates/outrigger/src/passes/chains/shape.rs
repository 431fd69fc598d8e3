//! The trees that could sum a chain's terms, and how long each would take.

use cranelift_codegen::ir::{Function, Opcode, Value};

use super::timeline::{Ready, Timeline};
use crate::analysis::block_graph::{BlockGraph, NodeId, RegId};
use crate::analysis::chain::{Chain, Item, Leaf, Operand};
use crate::analysis::lowering::{Lowering, absorbed_operands, register_of};
use crate::analysis::pattern;
use crate::edit::Editor;
use crate::model::{Cpu, Cycles};

/// The numbers of accumulators that are tried.
const WIDTHS: [u32; 8] = [1, 2, 3, 4, 6, 8, 12, 16];

/// In a loop, the share of a chain's latency that counts when the loop does not carry it: iterations overlap the rest.
const OVERLAPPED_WEIGHT: f64 = 0.25;

/// With fewer terms, adding a caller's accumulator last does not pay for the instruction that it takes.
const MIN_STEP_TERMS: usize = 8;

/// What pricing needs to know of a term. A slot is the gap before the instruction at that position.
pub(super) struct PricedTerm {
    pub ready: Ready,
    /// The first slot at which a link may take it.
    pub slot: NodeId,
    pub reg: Option<RegId>,
    /// Whether a link can do this term's work as well, as `madd` does a product's or a memory operand a load's.
    absorbable: bool,
    /// The latency from the link's other operand when it does.
    forwarding: Option<Cycles>,
    pub is_constant: bool,
}

pub(super) fn terms(
    func: &Function,
    cx: &Editor,
    chain: &Chain,
    graph: &BlockGraph,
    lowering: &Lowering,
    timeline: &Timeline,
) -> Vec<PricedTerm> {
    let (dfg, cpu) = (&func.dfg, cx.target.cpu);
    // A value with other users is taken no earlier than now, so that the accumulators open no earlier either.
    let slot_after = |value| {
        let reg = graph.reg(graph.reg_id(register_of(dfg, value))?);
        graph
            .node_id(pattern::def(dfg, value)?)
            .filter(|_| reg.readers == 1 && !reg.live_out)
            .map(|defined| defined + 1)
    };
    let slot_after_all =
        |values: &[Value]| values.iter().try_fold(0, |slot: NodeId, &value| Some(slot.max(slot_after(value)?)));
    let terms = chain.terms.iter().map(|leaf| {
        let link = graph.node_id(leaf.link).expect("a chain lies in one block");
        let value = match leaf.operand {
            Operand::Value(value) => value,
            Operand::Product(a, b) => {
                let ready = timeline.ready(a).and(timeline.ready(b)).after(cpu.timing(Opcode::Fmul, chain.ty).latency);
                let (slot, forwarding) = (slot_after_all(&[a, b]).unwrap_or(link), Some(cpu.fma_forwarding));
                return PricedTerm { ready, slot, reg: None, absorbable: true, forwarding, is_constant: false };
            }
        };
        let backend = cx.target.backend.zip(lowering.matcher(func)).filter(|_| chain.opcode == Opcode::Iadd);
        let fused = backend.and_then(|(backend, matcher)| backend.fuse(matcher, leaf.link, value, leaf.negated));
        let absorbed = match &fused {
            Some((_, sources)) => Some(&sources[..]),
            None => absorbed_operands(dfg, cx.target, chain.opcode, chain.ty, value),
        };
        let reg = graph.reg_id(register_of(dfg, value));
        // A constant is written anew wherever it is needed, and an absorbed term moves up with its link.
        let is_constant = pattern::signed(dfg, value).is_some();
        let slot = match absorbed.filter(|_| reg.is_none()) {
            _ if is_constant => Some(0),
            Some(parts) => slot_after_all(parts).filter(|&slot| slot <= link),
            None => slot_after(value),
        };
        let is_product = absorbed.is_some() && pattern::opcode(dfg, value) == Some(Opcode::Imul);
        PricedTerm {
            ready: if is_constant { Ready::default() } else { timeline.ready(value) },
            slot: slot.unwrap_or(link),
            reg,
            absorbable: absorbed.is_some() || lowering.is_foldable_load(dfg, cx.target, value),
            forwarding: match fused {
                Some((accumulator, _)) => cpu.forwarding(accumulator),
                None => is_product.then_some(cpu.madd_forwarding),
            },
            is_constant,
        }
    });
    let mut terms: Vec<PricedTerm> = terms.collect();
    // A function that adds vectors to its argument and returns the sum is a step of its caller's loop.
    let is_sum = |&value: &Value| pattern::def(dfg, pattern::uncast(dfg, value)) == Some(chain.root);
    let last = graph.nodes.last().map(|node| node.inst).filter(|&last| dfg.insts[last].opcode() == Opcode::Return);
    let accumulates = terms.len() >= MIN_STEP_TERMS
        && chain.opcode == Opcode::Iadd
        && chain.ty.is_vector()
        && terms.iter().any(|term| term.forwarding.is_some());
    if accumulates && last.is_some_and(|last| dfg.inst_args(last).iter().any(is_sum)) {
        let is_argument = |leaf: &Leaf| matches!(leaf.operand, Operand::Value(value) if pattern::def(dfg, pattern::uncast(dfg, value)).is_none());
        for (term, _) in terms.iter_mut().zip(&chain.terms).filter(|(_, leaf)| is_argument(leaf)) {
            term.ready.carried = Cycles::ZERO;
        }
    }
    terms
}

#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub operands: [Item; 2],
    pub slot: NodeId,
    ready: Ready,
}

/// A tree over a chain's terms, operands before their users.
pub(super) struct Shape {
    pub merges: Vec<Merge>,
    /// The most accumulators that are open at once.
    pub lanes: u32,
    pub ready: Ready,
    pub cost: Cycles,
}

/// First, a chain's constant is off the critical path. Last, it may fold into the root's user.
#[derive(Clone, Copy, PartialEq)]
enum Constant {
    First,
    Last,
}

#[derive(Clone, Copy)]
pub(super) struct Pricing<'a> {
    pub chain: &'a Chain,
    pub terms: &'a [PricedTerm],
    graph: &'a BlockGraph,
    timeline: &'a Timeline,
    cpu: &'static Cpu,
}

impl<'a> Pricing<'a> {
    pub(super) fn new(
        cx: &Editor,
        chain: &'a Chain,
        terms: &'a [PricedTerm],
        graph: &'a BlockGraph,
        timeline: &'a Timeline,
    ) -> Self {
        Self { chain, terms, graph, timeline, cpu: cx.target.cpu }
    }

    /// The chain as it stands.
    pub(super) fn present(self) -> Shape {
        let mut builder = self.builder();
        for link in &self.chain.links {
            builder.merge_at(link.operands, self.graph.node_id(link.inst).expect("a chain lies in one block"));
        }
        builder.finish(1)
    }

    /// Narrow shapes first. Each width is tried on the terms in program order, which keeps none waiting in a
    /// register, and in the order they are ready.
    pub(super) fn candidates(self, max_width: u32) -> impl Iterator<Item = Shape> {
        let terms = self.terms;
        let mut by_slot: Vec<u32> = (0..terms.len() as u32).collect();
        by_slot.sort_by_key(|&term| terms[term as usize].slot);
        let mut by_readiness = by_slot.clone();
        by_readiness.sort_by(|&a, &b| terms[a as usize].ready.total_cmp(&terms[b as usize].ready));
        let differ = by_slot != by_readiness || terms.iter().any(|term| term.is_constant);
        let mut orders = vec![(by_slot, Constant::Last)];
        if differ {
            orders.push((by_readiness, Constant::First));
        }

        // More accumulators than the units can keep busy gain nothing.
        let timing = self.cpu.timing(self.chain.opcode, self.chain.ty);
        let forwarding = terms.iter().filter_map(|term| term.forwarding).fold(timing.latency, Cycles::max);
        let useful =
            ((forwarding.0 * timing.per_cycle).ceil() as u32).min(terms.len() as u32 / 2).min(max_width).max(1);
        let widths =
            WIDTHS.into_iter().filter(move |&width| width < useful).chain([useful.min(WIDTHS[WIDTHS.len() - 1])]);
        widths.flat_map(move |width| orders.iter().map(|(order, at)| self.deal(order, *at, width)).collect::<Vec<_>>())
    }

    /// Gives each term in turn to an accumulator that is ready for it, or else to a new one, or else to the one that
    /// is ready first. Then joins the accumulators, earliest first.
    fn deal(self, order: &[u32], constant_goes: Constant, width: u32) -> Shape {
        let mut builder = self.builder();
        let latest =
            order.iter().map(|&term| Item::Term(term)).max_by(|&a, &b| builder.ready(a).total_cmp(&builder.ready(b)));
        let carried = latest.filter(|&term| builder.ready(term).is_carried());
        let mut lanes: Vec<Item> = Vec::new();
        let is_constant = |term: &u32| self.terms[*term as usize].is_constant;
        // Constants go together, so that they fold into one.
        let mut constants =
            order.iter().copied().filter(is_constant).map(Item::Term).reduce(|a, b| builder.merge([a, b]));
        lanes.extend(constants.take_if(|_| constant_goes == Constant::First));
        let variables = order.iter().copied().filter(|term| !is_constant(term)).map(Item::Term);
        for term in variables.filter(|&term| Some(term) != carried) {
            let earliest =
                (0..lanes.len()).min_by(|&a, &b| builder.ready(lanes[a]).total_cmp(&builder.ready(lanes[b])));
            let is_bare = |lane: &usize| matches!(lanes[*lane], Item::Term(_));
            let has_room = lanes.len() < width as usize;
            let waiting =
                earliest.filter(|&lane| !has_room || builder.ready(lanes[lane]) <= builder.needs_accumulator(term));
            match (0..lanes.len()).find(is_bare).or(waiting) {
                Some(lane) => lanes[lane] = builder.merge([lanes[lane], term]),
                None => lanes.push(term),
            }
        }
        let opened = lanes.len() as u32;
        lanes.extend(constants.into_iter().chain(carried));
        while lanes.len() > 1 {
            lanes.sort_by(|&a, &b| builder.ready(b).total_cmp(&builder.ready(a)));
            let pair = [lanes.remove(lanes.len() - 2), lanes.remove(lanes.len() - 1)];
            lanes.push(builder.merge(pair));
        }
        builder.finish(opened)
    }

    fn builder(self) -> Builder<'a> {
        let latency = self.cpu.timing(self.chain.opcode, self.chain.ty).latency;
        Builder { pricing: self, latency, merges: Vec::with_capacity(self.terms.len()), saved: 0, constant: None }
    }
}

struct Builder<'a> {
    pricing: Pricing<'a>,
    latency: Cycles,
    merges: Vec<Merge>,
    /// Instructions that merges make needless.
    saved: u32,
    /// The last merge of two constants, which is a constant itself.
    constant: Option<Item>,
}

impl Builder<'_> {
    fn term(&self, item: Item) -> Option<&PricedTerm> {
        if let Item::Term(term) = item { Some(&self.pricing.terms[term as usize]) } else { None }
    }

    fn ready(&self, item: Item) -> Ready {
        match item {
            Item::Term(term) => self.pricing.terms[term as usize].ready,
            Item::Partial(merge) => self.merges[merge as usize].ready,
        }
    }

    fn slot(&self, item: Item) -> NodeId {
        match item {
            Item::Term(term) => self.pricing.terms[term as usize].slot,
            Item::Partial(merge) => self.merges[merge as usize].slot,
        }
    }

    /// The time by which an accumulator must be ready so as not to hold up `term`.
    fn needs_accumulator(&self, term: Item) -> Ready {
        self.ready(term).and(self.pricing.timeline.issued(self.slot(term)))
    }

    fn merge(&mut self, operands: [Item; 2]) -> Item {
        self.merge_at(operands, self.slot(operands[0]).max(self.slot(operands[1])))
    }

    fn merge_at(&mut self, [mut left, mut right]: [Item; 2], slot: NodeId) -> Item {
        let merged = Item::Partial(self.merges.len() as u32);
        let absorbable = |item| self.term(item).is_some_and(|term| term.absorbable);
        // Lowering absorbs the second operand, and of two loads only the later.
        if absorbable(left) && (!absorbable(right) || self.slot(left) > self.slot(right)) {
            (left, right) = (right, left);
        }
        let is_constant = |item| Some(item) == self.constant || self.term(item).is_some_and(|term| term.is_constant);
        let folds = is_constant(left) && is_constant(right);
        // A load folds only into a link that comes before the next load.
        let absorbs =
            absorbable(right) && self.term(right).is_some_and(|term| term.reg.is_none() || term.slot + 2 > slot);
        self.saved += u32::from(folds || absorbs);
        let ready = match self.term(right).and_then(|term| term.forwarding) {
            _ if folds => Ready::default(),
            Some(forwarding) => self.ready(left).after(forwarding).and(self.ready(right)),
            None => self.ready(left).and(self.ready(right)).after(self.latency),
        };
        if folds {
            self.constant = Some(merged);
        }
        let ready = ready.and(self.pricing.timeline.issued(slot).after(self.latency));
        self.merges.push(Merge { operands: [left, right], slot, ready });
        merged
    }

    fn finish(mut self, lanes: u32) -> Shape {
        let root = self.merges.last_mut().expect("a chain has links");
        root.slot = self.pricing.graph.node_id(self.pricing.chain.root).expect("a chain lies in one block");
        let ready = root.ready;
        let latency = if ready.is_carried() { ready.carried + ready.clock * OVERLAPPED_WEIGHT } else { ready.clock };
        let cost = latency - f64::from(self.saved) * 2.0 * self.pricing.cpu.issue_slot();
        Shape { merges: self.merges, lanes, ready, cost }
    }
}
