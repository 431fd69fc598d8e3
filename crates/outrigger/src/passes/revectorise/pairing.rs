//! Chooses pairs as superword-level parallelism does: from a seed, such as two accumulators, up through their operands.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{Hash, Hasher};

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, DataFlowGraph, Endianness, Function, Inst, InstructionData, Opcode, Value, ValueDef, types,
};
use outrigger_backend::matcher::{Half, Matcher};
use outrigger_ir::flags::unaligned;

use super::schedule::Dependences;
use crate::analysis::effects::Effect;
use crate::analysis::loops::InnerLoop;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;

/// Caps the seeds that are tried, and the partners that are tried for one accumulator or store.
const MAX_SEEDS: usize = 32;
const MAX_PARTNERS: usize = 4;

/// How far up two operands are compared, to tell which way round they match.
const LOOKAHEAD: u32 = 3;

/// In instructions. A move between halves takes three cycles, on one port.
const CROSSING: f64 = 1.5;

/// A loop of one block, as the search reads it.
pub(super) struct Body<'a> {
    pub func: &'a Function,
    block: Block,
    /// Without the branch.
    pub insts: Vec<Inst>,
    latch: Inst,
    uses: &'a Uses,
    pub cannot_fault: &'a EntitySet<Inst>,
    /// Equal for two results that are computed alike, whatever they load.
    shapes: HashMap<Value, u64>,
    /// The values that code after the loop reads.
    live_out: HashSet<Value>,
}

#[derive(Clone, Default)]
pub(super) struct Pairing {
    pub values: Vec<[Value; 2]>,
    pub stores: Vec<[Inst; 2]>,
    /// The high instructions whose two operands must change places.
    pub commuted: Vec<Inst>,
    /// Whether the vectoriser made the halves alike, with their operands in the same order.
    keeps_order: bool,
    /// By value, the pair that it is in.
    pairs: HashMap<Value, [Value; 2]>,
}

#[derive(Clone, Copy)]
enum Seed {
    Values([Value; 2]),
    Stores([Inst; 2]),
}

/// Whether Cranelift lowers `inst` to instructions that treat the halves of a 256-bit register alike.
fn has_wide_form(dfg: &DataFlowGraph, inst: Inst) -> bool {
    use Opcode::*;
    let &[result] = dfg.inst_results(inst) else { return false };
    let ty = dfg.value_type(result);
    match dfg.insts[inst].opcode() {
        _ if !pattern::is_vector(ty) => false,
        Ishl | Ushr | Sshr => ty != types::I8X16 || pattern::unsigned(dfg, dfg.inst_args(inst)[1]).is_some(),
        FcvtFromSint => ty == types::F32X4,
        FcvtToSintSat => ty == types::I32X4,
        Popcnt => ty == types::I8X16,
        Iabs | UaddSat | SaddSat | UsubSat | SsubSat | AvgRound | IaddPairwise | Snarrow | Unarrow => {
            dfg.ctrl_typevar(inst).lane_bits() < 64 && ty.lane_bits() < 64
        }
        Load | Uload8x8 | Sload8x8 | Uload16x4 | Sload16x4 | Uload32x2 | Sload32x2 | Splat => true,
        Iadd | Isub | Ineg | Imul | Smin | Smax | Umin | Umax | SqmulRoundSat | Icmp => true,
        Band | Bor | Bxor | Bnot | Bitselect | Shuffle | Swizzle | X86Pshufb | X86Pmaddubsw => true,
        UwidenLow | UwidenHigh | SwidenLow | SwidenHigh => true,
        Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fneg | Fabs | Fmin | Fmax | Fcmp => true,
        _ => false,
    }
}

fn commutes(opcode: Opcode) -> bool {
    pattern::is_commutative(opcode) || matches!(opcode, Opcode::Fadd | Opcode::Fmul)
}

impl<'a> Body<'a> {
    pub(super) fn new(
        func: &'a Function,
        inner: &InnerLoop,
        uses: &'a Uses,
        cannot_fault: &'a EntitySet<Inst>,
    ) -> Self {
        let (dfg, block, latch) = (&func.dfg, inner.header, inner.latches[0]);
        let insts = Vec::from_iter(func.layout.block_insts(block).filter(|&inst| inst != latch));
        let (shapes, live_out) = Default::default();
        let mut this = Self { func, block, insts, latch, uses, cannot_fault, shapes, live_out };
        let mut inside = HashMap::<Value, u32>::new();
        for &inst in &this.insts {
            let (mut hasher, mut operands) = (fnv::FnvHasher::default(), 0u64);
            for &operand in dfg.inst_args(inst) {
                *inside.entry(operand).or_default() += 1;
                operands = operands.wrapping_add(this.shape(operand));
            }
            if has_wide_form(dfg, inst) {
                let opcode = match dfg.insts[inst].opcode() {
                    Opcode::UwidenHigh => Opcode::UwidenLow,
                    Opcode::SwidenHigh => Opcode::SwidenLow,
                    other => other,
                };
                (opcode, dfg.ctrl_typevar(inst), operands).hash(&mut hasher);
                this.shapes.insert(dfg.first_result(inst), hasher.finish());
            }
        }
        for &param in dfg.block_params(block) {
            *inside.entry(this.passed_back(param)).or_default() += 1;
        }
        let defined = this.insts.iter().flat_map(|&inst| dfg.inst_results(inst)).chain(dfg.block_params(block));
        for &value in defined.filter(|&value| uses.count(*value) > inside.get(value).copied().unwrap_or(0)) {
            this.live_out.insert(pattern::uncast(dfg, value));
        }
        this
    }

    /// About its machine instructions.
    pub(super) fn size(&self) -> f64 {
        use Opcode::*;
        let is_free = |&inst: &Inst| matches!(self.func.dfg.insts[inst].opcode(), Bitcast | Iconst | Uextend | Ireduce);
        self.insts.iter().filter(|inst| !is_free(inst)).count() as f64
    }

    /// Or a cast of one.
    pub(super) fn is_load(&self, inst: Inst) -> bool {
        let dfg = &self.func.dfg;
        dfg.inst_results(inst)
            .first()
            .and_then(|&result| pattern::opcode(dfg, self.uncast(result)))
            .is_some_and(Opcode::can_load)
    }

    fn uncast(&self, value: Value) -> Value {
        pattern::uncast(&self.func.dfg, value)
    }

    fn shape(&self, value: Value) -> u64 {
        self.shapes.get(&self.uncast(value)).copied().unwrap_or(0)
    }

    fn is_inside(&self, value: Value) -> bool {
        pattern::home(self.func, value) == Some(self.block)
    }

    fn passed_back(&self, param: Value) -> Value {
        let (dfg, lists) = (&self.func.dfg, &self.func.dfg.value_lists);
        let edge = pattern::edges(dfg, self.latch).iter().find(|edge| edge.block(lists) == self.block);
        let argument = edge.and_then(|edge| edge.args(lists).nth(dfg.value_def(param).num())?.as_value());
        argument.expect("a `brif` passes values")
    }

    /// How many bytes after the first access the second starts, and its size, if they are alike in all else.
    fn distance(&self, pair: [Inst; 2]) -> Option<(i64, i64)> {
        let [Effect::Load(low) | Effect::Store(low), Effect::Load(high) | Effect::Store(high)] =
            pair.map(|inst| Effect::of(self.func, inst))
        else {
            return None;
        };
        let is_alike = low.address.base == high.address.base
            && unaligned(low.flags) == unaligned(high.flags)
            && low.flags.explicit_endianness() != Some(Endianness::Big);
        is_alike.then(|| (high.address.offset - low.address.offset, low.bytes.into()))
    }

    fn are_adjacent(&self, pair: [Inst; 2]) -> bool {
        self.distance(pair).is_some_and(|(distance, bytes)| distance == bytes)
    }

    /// The vector whose low lanes and high lanes the two widen. One instruction spreads it over 256 bits.
    fn spread(&self, pair: [Value; 2]) -> Option<Value> {
        let matcher = Matcher { func: self.func, uses: self.uses };
        let ((narrow, low), (other, high)) = (matcher.widening(pair[0])?, matcher.widening(pair[1])?);
        (matcher.same(narrow, other) && !low.high && high == Half { high: true, ..low }).then(|| self.uncast(narrow))
    }

    /// Whether the two can be the halves of one value.
    fn are_alike(&self, [low, high]: [Value; 2]) -> bool {
        let dfg = &self.func.dfg;
        if !self.is_inside(low) || !self.is_inside(high) || dfg.value_type(low) != dfg.value_type(high) {
            return false;
        }
        match (dfg.value_def(low), dfg.value_def(high)) {
            // A phi that only passes a value on may be removed before lowering.
            (ValueDef::Param(..), ValueDef::Param(..)) => {
                let is_computed = |param| self.shape(self.passed_back(param)) != 0;
                low != high && is_computed(low) && is_computed(high)
            }
            (ValueDef::Result(first, _), ValueDef::Result(second, _)) => {
                let [data, other] = [first, second].map(|inst| dfg.insts[inst]);
                let is_same = |(&a, &b): (&Value, &Value)| {
                    let constants = [a, b].map(|value| pattern::unsigned(dfg, value));
                    dfg.value_type(a).is_vector() || a == b || (constants[0].is_some() && constants[0] == constants[1])
                };
                match data.opcode() {
                    _ if self.spread([low, high]).is_some() => true,
                    opcode if opcode != other.opcode() || !has_wide_form(dfg, first) => false,
                    opcode if opcode.can_load() => self.are_adjacent([first, second]),
                    opcode => {
                        (low == high) == (opcode == Opcode::Splat)
                            && dfg.inst_args(first).iter().zip(dfg.inst_args(second)).all(is_same)
                            && (data.cond_code(), data.fp_cond_code()) == (other.cond_code(), other.fp_cond_code())
                            && pattern::shuffle_mask(dfg, first) == pattern::shuffle_mask(dfg, second)
                    }
                }
            }
            _ => false,
        }
    }

    /// The vectors that a pair reads, side by side. Those of two parameters are what the loop passes back.
    fn operands(&self, pair: [Value; 2], is_commuted: bool) -> Vec<[Value; 2]> {
        let dfg = &self.func.dfg;
        let [Some(low), Some(high)] = pair.map(|value| pattern::def(dfg, value)) else {
            return vec![pair.map(|param| self.uncast(self.passed_back(param)))];
        };
        if self.spread(pair).is_some() {
            return Vec::new();
        }
        let mut others = dfg.inst_args(high).to_vec();
        if is_commuted {
            others.reverse();
        }
        let vectors = dfg.inst_args(low).iter().zip(others).filter(|pair| dfg.value_type(*pair.0).is_vector());
        vectors.map(|(&a, b)| [self.uncast(a), self.uncast(b)]).collect()
    }

    fn seeds(&self) -> Vec<Vec<Seed>> {
        let dfg = &self.func.dfg;
        let mut seeds = Vec::new();
        let params = dfg.block_params(self.block).iter().copied().filter(|&param| dfg.value_type(param).is_vector());
        for low in params.clone() {
            let shape = |param: Value| self.shape(self.passed_back(param));
            // The nearest come first, on either side.
            let mut partners = Vec::from_iter(params.clone().filter(|&high| high != low && shape(high) == shape(low)));
            let position = |param: Value| dfg.value_def(param).num();
            partners.sort_by_key(|&high| position(high).abs_diff(position(low)));
            let both_ways = partners.into_iter().flat_map(|other| [[low, other], [other, low]]);
            seeds.push(both_ways.take(4 * MAX_PARTNERS).map(Seed::Values).collect());
        }
        let is_vector_store = |&inst: &Inst| match dfg.insts[inst] {
            InstructionData::Store { opcode: Opcode::Store, args: [data, _], .. } => dfg.value_type(data).is_vector(),
            _ => false,
        };
        let stores = Vec::from_iter(self.insts.iter().copied().filter(is_vector_store));
        for &low in &stores {
            let mut partners = BTreeMap::new();
            for &high in &stores {
                partners.extend(self.distance([low, high]).filter(|own| own.0 > 0).map(|own| (own.0, high)));
            }
            seeds.push(partners.into_values().take(MAX_PARTNERS).map(|high| Seed::Stores([low, high])).collect());
        }
        // The two sides of a sum.
        for &inst in self.insts.iter().rev() {
            // Those of a pairwise addition are mostly part of one instruction.
            if let InstructionData::Binary { opcode, args } = dfg.insts[inst]
                && opcode != Opcode::IaddPairwise
                && let [a, b] = args.map(|operand| self.uncast(operand))
                && self.shape(a) != 0
                && self.shape(a) == self.shape(b)
            {
                seeds.push(vec![Seed::Values([a, b]), Seed::Values([b, a])]);
            }
        }
        seeds
    }
}

impl Pairing {
    /// With an order of the block in which each pair are neighbours. With `takes_all`, a pair need not save anything.
    pub(super) fn best(body: &Body, is_twinned: bool, takes_all: bool) -> Option<(Self, Vec<Inst>)> {
        let (mut best, mut order, mut saved) = (Self::default(), None, 0.0);
        let (dependences, mut tries) = (std::cell::LazyCell::new(|| Dependences::of(body)), 0..MAX_SEEDS);
        if let Some(twins) = is_twinned.then(|| Self::of_accumulators(body)).filter(|own| !own.values.is_empty())
            && let Some(found) = dependences.order(body, &twins)
        {
            saved = twins.savings(body).0;
            (best, order) = (twins.clone(), Some((twins, found, saved)));
        }
        for alternatives in body.seeds() {
            let mut grown = Vec::from_iter(alternatives.into_iter().filter_map(|seed| best.with(body, seed)));
            if grown.is_empty() {
                continue;
            } else if tries.next().is_none() {
                break;
            }
            let mut priced = Vec::from_iter(grown.drain(..).map(|pairing| (pairing.savings(body).0, pairing)));
            priced.sort_by(|a, b| b.0.total_cmp(&a.0));
            // A pair that saves nothing yet may share its operands with later ones.
            for (own, pairing) in priced.into_iter().filter(|own| takes_all || own.0 > saved - 2.0 * CROSSING).take(2) {
                if let Some(found) = dependences.order(body, &pairing) {
                    (best, saved) = (pairing, own);
                    if takes_all || order.as_ref().is_none_or(|(_, _, most)| own > *most) {
                        order = Some((best.clone(), found, own));
                    }
                    break;
                }
            }
        }
        order.map(|(pairing, order, _)| (pairing, order))
    }

    /// Each accumulator with its neighbour. They share loads, so one pair alone may save nothing.
    fn of_accumulators(body: &Body) -> Self {
        let (dfg, mut this) = (&body.func.dfg, Self { keeps_order: true, ..Self::default() });
        let params = dfg.block_params(body.block).iter().copied().filter(|&param| dfg.value_type(param).is_vector());
        for &pair in Vec::from_iter(params).as_chunks().0 {
            let is_paired = |own: &Self| {
                own.pairs.get(&body.uncast(body.passed_back(pair[0]))).map(|next| next[1])
                    == Some(body.uncast(body.passed_back(pair[1])))
            };
            this = this.with(body, Seed::Values(pair)).filter(is_paired).unwrap_or(this);
        }
        this
    }

    /// Takes in the neighbours in `exit` that do the same to the halves of pairs.
    pub(super) fn add_joins(&mut self, func: &Function, exit: Block) {
        let dfg = &func.dfg;
        for neighbours in Vec::from_iter(func.layout.block_insts(exit)).windows(2) {
            let [InstructionData::Binary { opcode, args: low }, InstructionData::Binary { opcode: other, args: high }] =
                [dfg.insts[neighbours[0]], dfg.insts[neighbours[1]]]
            else {
                continue;
            };
            let pair = [0, 1].map(|index| dfg.first_result(neighbours[index]));
            let reads_pairs =
                [0, 1].iter().all(|&index| self.pairs.get(&low[index]) == Some(&[low[index], high[index]]));
            if opcode == other && reads_pairs && has_wide_form(dfg, neighbours[0]) {
                self.values.push(pair);
                self.pairs.extend(pair.map(|value| (value, pair)));
            }
        }
    }

    /// Whether pairing the two, and what they are computed from, saves more than splitting them again costs.
    pub(super) fn pays_alone(body: &Body, pair: [Value; 2]) -> bool {
        let pair = pair.map(|value| body.uncast(value));
        body.shape(pair[0]) == body.shape(pair[1])
            && Self::default().with(body, Seed::Values(pair)).is_some_and(|own| own.savings(body).0 > 0.0)
    }

    /// These pairs and those that grow from `seed`, if there are any.
    fn with(&self, body: &Body, seed: Seed) -> Option<Self> {
        let dfg = &body.func.dfg;
        let root = match seed {
            Seed::Values(pair) => pair,
            Seed::Stores(pair) => pair.map(|store| body.uncast(dfg.inst_args(store)[0])),
        };
        let cannot_fault =
            |store: Inst| dfg.insts[store].memflags_trap_code(dfg).is_none() || body.cannot_fault.contains(store);
        let stores = match seed {
            Seed::Stores(pair) if self.stores.iter().flatten().any(|store| pair.contains(store)) => return None,
            Seed::Stores(pair) if body.are_adjacent(pair) && pair.into_iter().all(cannot_fault) => Some(pair),
            _ => None,
        };
        if stores.is_none() && !self.can_add(body, root) {
            return None;
        }
        let (mut this, mut pending) = (self.clone(), vec![root]);
        this.stores.extend(stores);
        while let Some(pair) = pending.pop() {
            if this.can_add(body, pair) {
                this.values.push(pair);
                this.pairs.extend(pair.map(|value| (value, pair)));
                let is_commuted = !this.keeps_order && this.likeness(body, pair, LOOKAHEAD).1;
                this.commuted.extend(pattern::def(dfg, pair[1]).filter(|_| is_commuted));
                pending.extend(body.operands(pair, is_commuted));
            }
        }
        Some(this)
    }

    fn can_add(&self, body: &Body, pair: [Value; 2]) -> bool {
        pair.iter().all(|value| !self.pairs.contains_key(value)) && body.are_alike(pair)
    }

    /// How much the two have in common, and whether that is with the second's operands the other way round.
    fn likeness(&self, body: &Body, pair: [Value; 2], depth: u32) -> (u32, bool) {
        if depth < LOOKAHEAD && (self.pairs.get(&pair[0]) == Some(&pair) || pair[0] == pair[1]) {
            return (4, false);
        } else if !body.are_alike(pair) {
            return (u32::from(body.shape(pair[0]) == body.shape(pair[1])), false);
        }
        let opcode = pattern::opcode(&body.func.dfg, pair[0]);
        if depth == 0 || opcode.is_none_or(Opcode::can_load) || body.spread(pair).is_some() {
            return (4, false);
        }
        let total = |is_commuted: bool| -> u32 {
            body.operands(pair, is_commuted).into_iter().map(|own| self.likeness(body, own, depth - 1).0).sum()
        };
        let (straight, crossed) = (total(false), if opcode.is_some_and(commutes) { total(true) } else { 0 });
        (2 + straight.max(crossed), crossed > straight)
    }

    /// The instructions that a turn saves, and those that are added round the loop.
    pub(super) fn savings(&self, body: &Body) -> (f64, f64) {
        let dfg = &body.func.dfg;
        let (mut saved, mut setup, mut read) = (self.stores.len() as f64, CROSSING, HashSet::new());
        let mut wide: HashSet<Inst> = self.stores.iter().flatten().copied().collect();
        // What is read on its own, or packed with another partner, must be split off.
        let mut alone = Vec::new();
        read.extend(self.stores.iter().map(|pair| pair.map(|store| body.uncast(dfg.inst_args(store)[0]))));
        for &pair in &self.values {
            let high = pattern::def(dfg, pair[1]);
            wide.extend(pair.iter().filter_map(|&value| pattern::def(dfg, value)));
            read.extend(body.operands(pair, high.is_some_and(|inst| self.commuted.contains(&inst))));
            let spread = body.spread(pair);
            alone.extend(spread);
            match high.map(|inst| dfg.insts[inst].opcode()) {
                None => setup += CROSSING,
                Some(_) if spread.is_some() => saved += 1.5,
                // Most are part of another instruction. The others are dearer in 256 bits.
                Some(opcode) if pattern::is_widening(opcode) || opcode == Opcode::Splat => {}
                Some(_) => saved += 1.0,
            }
            setup += if body.live_out.contains(&pair[1]) { CROSSING } else { 0.0 };
        }

        for pair in read.into_iter().filter(|pair| self.pairs.get(&pair[0]) != Some(pair)) {
            let is_loaded = pattern::opcode(dfg, pair[1]) == Some(Opcode::Load) && body.uses.count(pair[1]) == 1;
            let is_half = |index: usize| self.pairs.get(&pair[index]).is_some_and(|own| own[1 - index] == pair[index]);
            match () {
                // One instruction takes a high half and a low one from where they are.
                () if is_half(0) && is_half(1) => {
                    saved -= CROSSING;
                    continue;
                }
                () if !pair.iter().any(|&half| body.is_inside(half)) => setup += 1.0,
                () if is_loaded => saved -= 0.5,
                // The loop would wait for it in every turn.
                () if pair.iter().any(|&half| body.is_inside(half) && pattern::def(dfg, half).is_none()) => {
                    saved -= 3.0 * CROSSING
                }
                () => saved -= CROSSING,
            }
            alone.extend(pair);
        }
        for &inst in body.insts.iter().filter(|&inst| !wide.contains(inst)) {
            if dfg.inst_results(inst).iter().all(|&result| body.uncast(result) == result) {
                alone.extend(dfg.inst_args(inst).iter().map(|&operand| body.uncast(operand)));
            }
        }
        let unpaired = dfg.block_params(body.block).iter().filter(|param| !self.pairs.contains_key(param));
        alone.extend(unpaired.map(|&param| body.uncast(body.passed_back(param))));
        alone.retain(|value| self.pairs.get(value).is_some_and(|pair| pair[0] != *value));
        alone.sort_unstable();
        alone.dedup();
        (saved - CROSSING * alone.len() as f64, setup)
    }
}
