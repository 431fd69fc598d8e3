//! Decides how far back to trace a root's bytes, by pricing a recipe at each step.

use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Type, Value};

use super::recipe::{Move, Recipe};
use super::scalars;
use super::synthesis::{Effort, MAX_SOURCES};
use super::{EXTRACT_FROM_SOURCE, FOLD_SHUFFLES, REMOVE_SHUFFLE};
use crate::analysis::bytes::{self, ByteSet};
use crate::analysis::effects::is_removable;
use crate::analysis::pattern;
use crate::analysis::trace::{Cone, Tracer};
use crate::edit::Editor;
use crate::model::rules::Rewrite;
use crate::model::shuffle::{Cost, ShuffleCosts};

/// Caps the dying instructions that one search traces through. A taller tower is folded a stretch at a time.
const MAX_OWNED_STEPS: usize = 48;

/// Caps the steps through instructions that have other users, from each source.
const MAX_SHARED_STEPS: usize = 3;

/// Caps the lane-wise operations, one inside another, that a shuffle is moved through.
const MAX_OPERATIONS: u32 = 2;

pub(super) struct Plan {
    pub recipe: Recipe,
    pub rewrite: Rewrite,
    pub gain: Cost,
    /// Whether `MAX_OWNED_STEPS` ended the search.
    pub was_cut_short: bool,
}

pub(super) struct Search<'a, 'func> {
    pub tracer: Tracer<'a>,
    pub costs: &'a ShuffleCosts<'a>,
    pub func: &'a Function,
    pub cx: &'a Editor<'func>,
    pub block: Block,
    pub root: Inst,
    /// A quick search takes only the recipe that lets the most die, and only in its plainest form.
    pub is_thorough: bool,
}

/// A way to get the wanted bytes.
pub(super) struct Offer {
    pub recipe: Recipe,
    /// The cost of what dies, less the recipe's.
    pub gain: Cost,
    /// From the values that no byte is moved to make.
    pub depth: u32,
    pub sources: usize,
    /// For a recipe that does more than move bytes.
    pub rewrite: Option<Rewrite>,
}

impl Search<'_, '_> {
    /// `None` if the root neither moves bytes nor has operands that do.
    pub(super) fn plan(&self, wanted: ByteSet) -> Option<Plan> {
        let root = self.tracer.dfg.first_result(self.root);
        let (dfg, ty) = (self.tracer.dfg, self.tracer.dfg.value_type(root));
        let Some(cone) = Cone::of(self.tracer, root, wanted) else { return self.sink(root, wanted) };
        let (first_sources, mut was_cut_short) = (cone.sources().len(), false);
        let offer = self.best(cone, ty, MAX_OPERATIONS, &mut was_cut_short)?;
        // At the same cost, a shallower recipe is still better, unless it keeps more values alive.
        let is_shallower = offer.depth < self.tracer.facts.depth(root) && offer.sources <= first_sources;
        let gain = offer.gain + Cost::from(offer.gain == 0 && is_shallower);
        let rewrite = offer.rewrite.unwrap_or(match offer.recipe.step {
            _ if !ty.is_vector() => EXTRACT_FROM_SOURCE,
            Move::Source(_) => REMOVE_SHUFFLE,
            _ => FOLD_SHUFFLES,
        });
        // A lone mask, shift or splat is as good as it was written, and needs no remark.
        let is_notable = gain > 0 || self.cx.options.stress || pattern::opcode(dfg, root) == Some(Opcode::Shuffle);
        is_notable.then_some(Plan { recipe: offer.recipe, rewrite, gain, was_cut_short })
    }

    pub(super) fn best(&self, mut cone: Cone, ty: Type, operations: u32, was_cut_short: &mut bool) -> Option<Offer> {
        let tracer = self.tracer;
        let mut best = None;
        // A thorough search is dear, so it is made only where the most has died and few sources remain.
        let mut deepest = None;
        for step in 0.. {
            if self.is_thorough {
                self.consider(&cone, ty, Effort::Direct, &mut best);
            }
            if cone.sources().len() <= MAX_SOURCES {
                deepest = Some(cone.clone());
            }
            *was_cut_short = step == MAX_OWNED_STEPS;
            if *was_cut_short
                || !cone.advance(tracer, |cone, source| cone.owns(tracer, source) && self.may_expand(source))
            {
                break;
            }
        }
        if let Some(deepest) = deepest {
            self.consider(&deepest, ty, if self.is_thorough { Effort::TwoLevels } else { Effort::Direct }, &mut best);
        }
        if operations > 0 && ty.is_vector() {
            keep_better(&mut best, self.through_operation(&cone, operations - 1));
            keep_better(&mut best, self.high_products(&cone));
        }
        let shared = cone.sources().into_iter().filter(|&source| self.is_thorough && self.may_expand(source));
        for source in shared.take(MAX_SOURCES) {
            let mut shared = cone.clone();
            let mut is_open = shared.expand(tracer, source);
            for _ in 0..MAX_SHARED_STEPS {
                if is_open {
                    self.consider(&shared, ty, Effort::Direct, &mut best);
                    is_open = shared.advance(tracer, |_, source| self.may_expand(source));
                }
            }
        }
        best
    }

    /// Scalars are traced only on their way back to a vector's lane or to a constant.
    fn may_expand(&self, source: Value) -> bool {
        let dfg = self.tracer.dfg;
        let converted = |&value: &Value| {
            [Opcode::Ireduce, Opcode::Uextend, Opcode::Sextend, Opcode::Bitcast]
                .into_iter()
                .find_map(|opcode| pattern::operands(dfg, value, opcode))
                .map(|[from]| from)
        };
        let is_start = |value| matches!(pattern::opcode(dfg, value), Some(Opcode::Extractlane | Opcode::Iconst));
        dfg.value_type(source).is_vector() || std::iter::successors(Some(source), converted).take(3).any(is_start)
    }

    /// What dies outside the root's loop ran less often than the recipe will, and so counts for nothing.
    pub(super) fn price(&self, inst: Inst) -> Cost {
        let (dfg, loops) = (self.tracer.dfg, &self.cx.flow.loops);
        let is_near = self
            .func
            .layout
            .inst_block(inst)
            .is_some_and(|block| loops.innermost_loop(block) == loops.innermost_loop(self.block));
        let is_temporary = |value| pattern::def(dfg, value).is_some() && self.tracer.uses.count(value) == 1;
        if is_near && is_removable(dfg, inst) { self.costs.instruction(dfg, inst, is_temporary) } else { 0 }
    }

    pub(super) fn freed(&self, cone: &Cone) -> Cost {
        // An input that no byte comes from only breaks a tie, since lowering may not have emitted it anyway.
        let drops_an_input = cone.dropped(self.tracer).any(|inst| self.price(inst) > 0);
        cone.dying.iter().map(|&inst| self.price(inst)).sum::<Cost>() + Cost::from(drops_an_input)
    }

    /// Fewer instructions are no gain if more of them queue for the shuffle port. Other operations count for a little,
    /// so that two shifts and an `or` may still become one shuffle.
    fn freed_port_time(&self, cone: &Cone) -> i32 {
        let dfg = self.tracer.dfg;
        let time = |inst: Inst| {
            let (mask, args) = (bytes::shuffle_mask(dfg, inst), dfg.inst_args(inst));
            let mask = mask.as_ref().map(|mask| (mask, dfg.resolve_aliases(args[0]) == dfg.resolve_aliases(args[1])));
            self.costs.port_time(dfg.insts[inst].opcode(), mask).max(1)
        };
        cone.dying.iter().copied().filter(|&inst| self.price(inst) > 0).map(time).sum()
    }

    fn consider(&self, cone: &Cone, ty: Type, effort: Effort, best: &mut Option<Offer>) {
        let (dfg, freed) = (self.tracer.dfg, self.freed(cone));
        // With nothing to beat yet, any recipe is of interest: an operand's may pay for itself elsewhere.
        let limit = best.as_ref().map_or(Cost::MAX / 2, |best| freed - best.gain);
        let recipe = match ty.is_vector() {
            true => scalars::vector(dfg, self.costs, &cone.bytes, effort, limit),
            false => scalars::scalar(dfg, self.costs, &cone.bytes, ty),
        };
        // An operand's recipe is not held to this, since it frees less than the root's does.
        let is_root = cone.dying.first().is_some_and(|&first| first == self.root);
        let recipe = recipe.filter(|recipe| !is_root || recipe.port_time(self.costs) <= self.freed_port_time(cone));
        let sources = cone.sources();
        let below = sources.iter().map(|&source| self.tracer.facts.depth(source)).max().unwrap_or(0);
        let offer = |recipe: Recipe| Offer {
            gain: freed - recipe.cost,
            depth: below + recipe.depth,
            sources: sources.len(),
            recipe,
            rewrite: None,
        };
        keep_better(best, recipe.map(offer));
    }
}

fn keep_better(best: &mut Option<Offer>, other: Option<Offer>) {
    *best = best.take().into_iter().chain(other).min_by_key(|offer| (-offer.gain, offer.sources, offer.depth));
}
