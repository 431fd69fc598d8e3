//! What a pass is given: the function to read, its analyses, and the only way to change it.
//!
//! A pass plans with a `&Function`, which it cannot edit. It puts the plan's gain to `accept`, and only the token that
//! comes back opens the function, to a closure that can no longer refuse or ask about costs. So legality never depends on
//! a cost, and `stress` can take every legal rewrite.

use std::cell::{Cell, OnceCell, RefCell};
use std::hash::Hasher;
use std::rc::Rc;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst};

use outrigger_backend::hints::Hints;

use super::Known;
use super::tidy::tidy;
use crate::analysis::block_order::loops_together;
use crate::analysis::bytes::ByteFacts;
use crate::analysis::flow::Flow;
use crate::analysis::frequency::{Frequencies, cold_blocks};
use crate::analysis::hot_blocks::hot_blocks;
use crate::analysis::incoming::Incoming;
use crate::analysis::index::{Index, Kinds};
use crate::analysis::loops::InnerLoop;
use crate::analysis::lowering::Lowering;
use crate::analysis::measured::Measured;
use crate::analysis::traps::StoreRules;
use crate::analysis::uses::Uses;
use crate::model::Cycles;
use crate::model::notes::{Notes, RuntimeNotes};
use crate::model::options::Options;
use crate::model::refusals::{COLD, DEBUGGED, NO_GAIN, WITHHELD};
use crate::model::report::{Outcome, Report};
use crate::model::rules::{Refusal, Rewrite, Spoils};
use crate::model::target::Target;

/// A row of the pipeline.
pub(crate) struct Pass {
    pub name: &'static str,
    /// The word of a SPEC that it belongs to. With none, it always runs.
    pub word: &'static str,
    /// It is skipped unless its scope has one of these.
    pub needs: Kinds,
    pub scope: Scope,
    pub run: fn(&mut Editor),
    pub rewrites: &'static [Rewrite],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    HotBlocks,
    /// The whole function, unless a profile says that it never ran.
    UsedFunction,
    Function,
}

/// What stays the same while one function is optimised.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
    /// Whether the SPEC has a word.
    pub runs: &'a dyn Fn(&str) -> bool,
    /// Instructions numbered below this are the embedder's, and their numbers give the order it wrote them in.
    pub source_insts: usize,
    /// How many rewrites `stop-after` allows.
    pub steps: u32,
    pub notes: &'a Notes,
    /// Is shown the function before each change, so that it can keep a copy to fall back on.
    pub before_edit: &'a dyn Fn(&Function),
}

/// The token that permits one rewrite.
#[must_use]
pub(crate) struct Accepted {
    spoils: Spoils,
    block: Option<Block>,
}

/// An analysis describes the function as the last `tidy` left it. A pass may hold on to one while it edits.
pub(crate) struct Editor<'a> {
    func: &'a mut Function,
    pub target: &'a Target,
    pub options: &'a Options,
    pub runs: &'a dyn Fn(&str) -> bool,
    pub runtime: RuntimeNotes,
    pub notes: &'a Notes,
    pub source_insts: usize,
    /// Instructions numbered from here on are ours.
    pub plugin_insts: usize,
    /// The word of the pass that is running.
    pub word: &'static str,
    pub flow: Rc<Flow>,
    pub index: Rc<Index>,
    /// What the backend tier will be told.
    pub hints: Hints,
    /// A pass that makes a branch says here how it went.
    pub measured: Measured,
    /// Blocks to move out of line with all that they dominate, so that the short path round them falls through.
    pub detours: EntitySet<Block>,
    /// The bodies of loops that are entered only to make a good many turns, or one long one.
    pub long_loops: EntitySet<Block>,
    /// The blocks of our vector loops in which each two groups are alike, with neighbouring accumulators. They count as
    /// not hot, so that no pass makes the two differ before `revectorise` makes them one.
    pub twinned: EntitySet<Block>,
    /// Accesses that have a trap code, and that earlier tests keep in bounds.
    pub cannot_fault: EntitySet<Inst>,
    /// Whether some values were in stack slots when Cranelift's optimiser ran, so that it could not compare them.
    pub has_promoted_slots: bool,
    cold: EntitySet<Block>,
    hot: EntitySet<Block>,
    hot_kinds: Kinds,
    frequencies: Rc<Frequencies>,
    inner_loops: OnceCell<Rc<[InnerLoop]>>,
    incoming: OnceCell<Rc<Incoming>>,
    lowering: OnceCell<Rc<Lowering>>,
    /// The worst change since the last `tidy`, and the blocks that changed within themselves.
    spoilt: Option<Spoils>,
    changed: Vec<Block>,
    /// Blocks whose instructions are the same as when a pass last settled them.
    settled: EntitySet<Block>,
    /// Counts the changes.
    revision: u64,
    /// Counts the control-flow graphs that the function has had.
    pub graphs: u32,
    steps_left: Cell<u32>,
    report: RefCell<Option<&'a mut Report>>,
    before_edit: &'a dyn Fn(&Function),
}

impl<'a> Editor<'a> {
    pub(crate) fn new(
        func: &'a mut Function,
        flow: Flow,
        measured: Measured,
        setting: Setting<'a>,
        report: Option<&'a mut Report>,
    ) -> Self {
        let Setting { target, options, runs, source_insts, steps, notes, before_edit } = setting;
        let mut this = Self {
            target,
            options,
            runs,
            runtime: notes.runtime,
            notes,
            source_insts,
            plugin_insts: func.dfg.num_insts(),
            word: "",
            index: Rc::default(),
            detours: EntitySet::new(),
            long_loops: EntitySet::new(),
            twinned: EntitySet::new(),
            cannot_fault: EntitySet::new(),
            has_promoted_slots: false,
            cold: EntitySet::new(),
            hot: EntitySet::new(),
            hot_kinds: Kinds::default(),
            flow: Rc::new(flow),
            measured,
            func,
            hints: Hints::default(),
            frequencies: Rc::default(),
            inner_loops: OnceCell::new(),
            incoming: OnceCell::new(),
            lowering: OnceCell::new(),
            spoilt: Some(Spoils::Values),
            changed: Vec::new(),
            settled: EntitySet::new(),
            revision: 0,
            graphs: 0,
            steps_left: Cell::new(steps),
            report: RefCell::new(report),
            before_edit,
        };
        this.tidy();
        this
    }

    pub(crate) fn func(&self) -> &Function {
        self.func
    }

    pub(crate) fn uses(&self) -> Rc<Uses> {
        self.index.uses.clone()
    }

    pub(crate) fn frequencies(&self) -> Rc<Frequencies> {
        self.frequencies.clone()
    }

    pub(crate) fn incoming(&self) -> Rc<Incoming> {
        self.incoming.get_or_init(|| Incoming::compute(self.func).into()).clone()
    }

    pub(crate) fn inner_loops(&self) -> Rc<[InnerLoop]> {
        self.inner_loops.get_or_init(|| InnerLoop::all(self.func, &self.flow).into()).clone()
    }

    pub(crate) fn lowering(&self) -> Rc<Lowering> {
        let (uses, is_analysed) = (&self.index.uses, |block| self.is_analysed(block));
        let compute = || Lowering::compute(self.func, &self.flow.domtree, self.target, uses, is_analysed).into();
        self.lowering.get_or_init(compute).clone()
    }

    /// The pass's own copy, which it keeps up to date.
    pub(crate) fn known(&self) -> Known {
        let blocks = self.flow.domtree.cfg_rpo().copied().filter(|&block| self.is_analysed(block));
        Known { uses: Uses::clone(&self.index.uses), facts: ByteFacts::compute(self.func, blocks) }
    }

    /// Whether the costly analyses cover `block`. Vectors are few, and what is made of them often lies outside their loop.
    fn is_analysed(&self, block: Block) -> bool {
        self.hot.contains(block) || self.index.blocks[block].kinds.meets(&Kinds::VECTORS)
    }

    pub(crate) fn is_cold(&self, block: Block) -> bool {
        self.cold.contains(block)
    }

    /// Whether `block` has any of `kinds`, and is worth a pass's time.
    pub(crate) fn offers(&self, block: Block, kinds: &Kinds) -> bool {
        self.hot.contains(block) && self.index.blocks[block].kinds.meets(kinds)
    }

    pub(crate) fn has_candidates(&self, pass: &Pass) -> bool {
        match pass.scope {
            Scope::HotBlocks => pass.needs.meets(&self.hot_kinds),
            Scope::UsedFunction if self.measured.never_ran() => false,
            Scope::UsedFunction | Scope::Function => pass.needs.meets(&self.index.kinds),
        }
    }

    /// The instructions of these kinds in such blocks, in layout order.
    pub(crate) fn candidates(&self, kinds: &Kinds) -> Vec<Inst> {
        let blocks = self.func.layout.blocks().filter(|&block| self.offers(block, kinds));
        blocks
            .flat_map(|block| self.func.layout.block_insts(block))
            .filter(|&inst| kinds.has(&self.func.dfg, inst))
            .collect()
    }

    /// Whether `block` has changed since this was last asked of it.
    pub(crate) fn settle(&mut self, block: Block) -> bool {
        self.settled.insert(block)
    }

    /// Whether `revectorise` will run, and may do two vector operations as one.
    pub(crate) fn can_pair_vectors(&self) -> bool {
        self.target.has_wide_vectors() && (self.runs)("revectorise")
    }

    pub(crate) fn store_rules(&self) -> StoreRules {
        let Options { linear_memory, relaxed_traps, .. } = *self.options;
        StoreRules { linear_memory, relaxed_traps, may_tear: self.target.machine.stores_tear }
    }

    /// Whether costs decide on rewrites. Under `stress` and `chaos` they do not.
    pub(crate) fn is_priced(&self) -> bool {
        !self.options.stress && self.options.chaos == 0
    }

    /// Decides on a legal rewrite of `at` that saves `gain` each time it runs, and records the decision. The gain is
    /// weighed by how often that is, so in cold code there is none.
    pub(crate) fn accept(&self, at: Inst, rewrite: Rewrite, gain: Cycles) -> Option<Accepted> {
        let block = self.func.layout.inst_block(at);
        let is_priced = self.is_priced();
        let refusal = match self.options.chaos {
            _ if is_priced && gain <= Cycles::ZERO => NO_GAIN,
            _ if is_priced && block.is_some_and(|block| self.is_cold(block)) => COLD,
            seed if (seed != 0 && is_heads(seed, at)) || !self.take_step() => WITHHELD,
            _ => {
                self.note(at, Outcome::Rewrote(rewrite, gain));
                return Some(Accepted { spoils: rewrite.spoils, block });
            }
        };
        self.refuse(at, refusal);
        None
    }

    pub(crate) fn apply<T>(
        &mut self,
        Accepted { spoils, block }: Accepted,
        edit: impl FnOnce(&mut Function) -> T,
    ) -> T {
        if let Some(block) = block
            && spoils == Spoils::Block
            && self.changed.last() != Some(&block)
        {
            self.changed.push(block);
        }
        self.spoilt = self.spoilt.max(Some(spoils));
        self.revision += 1;
        (self.before_edit)(self.func);
        edit(self.func)
    }

    /// `accept` and `apply`.
    pub(crate) fn rewrite<T>(
        &mut self,
        at: Inst,
        rewrite: Rewrite,
        gain: Cycles,
        edit: impl FnOnce(&mut Function) -> T,
    ) -> Option<T> {
        self.accept(at, rewrite, gain).map(|accepted| self.apply(accepted, edit))
    }

    /// A change that is no matter of profit: it prepares for rewrites, completes them or keeps them safe.
    pub(crate) fn maintain<T>(&mut self, spoils: Spoils, edit: impl FnOnce(&mut Function) -> T) -> T {
        self.apply(Accepted { spoils, block: None }, edit)
    }

    /// Decides on a way to lay out or lower the whole function, whose gain cannot be told beforehand.
    pub(crate) fn decide_for_function(&self, rewrite: Rewrite) -> bool {
        let first = self.func.layout.entry_block().and_then(|entry| self.func.layout.last_inst(entry));
        let outcome = match self.options.chaos {
            _ if !self.func.debug_tags.is_empty() => Outcome::Refused(DEBUGGED),
            seed if seed != 0 && first.is_some_and(|at| is_heads(seed ^ rewrite.name.len() as u32, at)) => {
                Outcome::Refused(WITHHELD)
            }
            _ if self.take_step() => Outcome::Rewrote(rewrite, Cycles::ZERO),
            _ => Outcome::Refused(WITHHELD),
        };
        self.with_report(|report| report.add_for_function(self.func, self.word, outcome));
        matches!(outcome, Outcome::Rewrote(..))
    }

    /// Gives the backend tier the blocks in the order to lower them, with their frequencies.
    pub(crate) fn hint_frequencies(&mut self) {
        if self.hints.blocks.is_empty() {
            let frequencies = self.frequencies();
            for block in loops_together(self.func, &self.flow, &frequencies) {
                self.hints.blocks.push(
                    block,
                    frequencies.of(block),
                    frequencies.edges(block).iter().map(|edge| edge.1),
                );
            }
        }
    }

    pub(crate) fn refuse(&self, at: Inst, refusal: Refusal) {
        self.note(at, Outcome::Refused(refusal));
    }

    /// Counts one change that bisection can tell from the others, if there may be another.
    pub(crate) fn take_step(&self) -> bool {
        let Some(left) = self.steps_left.get().checked_sub(1) else { return false };
        self.steps_left.set(left);
        self.with_report(|report| report.steps += 1);
        true
    }

    pub(crate) fn with_report(&self, write: impl FnOnce(&mut Report)) {
        if let Some(report) = self.report.borrow_mut().as_deref_mut() {
            write(report);
        }
    }

    /// A report of timings takes no remarks, since finding them would be timed too.
    pub(crate) fn with_remarks(&self, write: impl FnOnce(&mut Report)) {
        if let Some(report) = self.report.borrow_mut().as_deref_mut()
            && report.timings.is_none()
        {
            write(report);
        }
    }

    pub(crate) fn note(&self, at: Inst, outcome: Outcome) {
        let frequency = || self.func.layout.inst_block(at).map_or(1.0, |block| self.frequencies().of(block));
        self.with_remarks(|report| report.add(self.func, self.word, at, outcome, frequency()));
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// Resolves aliases, removes dead code and drops the analyses that are spoilt. It costs nothing if none is.
    pub(crate) fn tidy(&mut self) {
        let Some(spoilt) = self.spoilt.take().filter(|&spoilt| spoilt > Spoils::Order) else { return };
        if spoilt == Spoils::ControlFlow {
            // The old tables are filled again, unless a pass still reads them.
            match Rc::get_mut(&mut self.flow) {
                Some(flow) => super::control_flow::refresh(self.func, flow),
                None => self.flow = Rc::new(super::control_flow::remove_unreachable(self.func)),
            }
            self.inner_loops.take();
            self.graphs += 1;
        }
        let is_new_graph = spoilt == Spoils::ControlFlow || self.index.blocks.is_empty();
        // Another embedder may load only to touch a device, or a page that it protects.
        let drops_loads = self.runtime.sandbox.is_some() && (self.runs)("memory");
        self.index = Rc::new(tidy(self.func, &self.flow.domtree, drops_loads));
        if is_new_graph {
            self.cold = cold_blocks(self.func, &self.flow);
            self.frequencies =
                Frequencies::estimate(self.func, &self.flow, &self.index, &self.cold, &self.measured).into();
            // Only wasm has this promise, and wasm comes from an optimising compiler.
            let is_optimised = self.options.linear_memory;
            self.hot = hot_blocks(&self.flow, &self.index, &self.frequencies, &self.cold, &self.measured, is_optimised);
            for block in self.twinned.iter() {
                self.hot.remove(block);
            }
            if self.options.stress || self.options.chaos != 0 {
                self.hot.extend(self.func.layout.blocks());
            }
        }
        self.hot_kinds = self.hot.iter().fold(Kinds::default(), |all, block| all.or(self.index.blocks[block].kinds));
        if spoilt >= Spoils::Values {
            (self.incoming, self.lowering) = Default::default();
        }
        for block in self.changed.drain(..) {
            if let Some(lowering) = self.lowering.get_mut() {
                Rc::make_mut(lowering).refresh(self.func, self.target, block);
            }
            self.settled.remove(block);
        }
    }

    /// What Cranelift is given with the function.
    pub(crate) fn finish(self) -> (Flow, Hints) {
        (Rc::into_inner(self.flow).expect("no pass is running"), self.hints)
    }
}

fn is_heads(seed: u32, at: Inst) -> bool {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&[seed, at.as_u32()].map(u32::to_le_bytes).concat());
    hasher.finish().count_ones().is_multiple_of(2)
}
