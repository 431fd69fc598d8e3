//! The passes in the order they run, and the one wrapper that runs them.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use cranelift_codegen::Context;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::loop_analysis::LoopAnalysis;
use outrigger_backend::hints::Hints;

use super::checks::Skeleton;
use super::hand_over;
use crate::analysis::flow::Flow;
use crate::analysis::measured::Measured;
use crate::edit::{Editor, Pass, Setting};
use crate::model::notes::Notes;
use crate::model::options::Options;
use crate::model::report::Stopwatch;
use crate::model::rules::Refusal;
use crate::model::target::Target;
use crate::passes::*;
use crate::{Error, Report, Spec};

pub(crate) const PIPELINE: &[Pass] = &[
    // First, so that the others see the values that were in slots.
    slots::PASS,
    nans::PASS,
    // Before any pass moves or removes the checks that it reads.
    gc_arrays::PASS,
    slots::REPEATS,
    branches::JOINS,
    branches::PASS,
    branches::SELECTS,
    bulk::PASS,
    bounds_checks::NEIGHBOURS,
    loops::fields::PASS,
    loops::invariants::PASS,
    // While loops are as they were written. The later passes then work on what it makes.
    vectorise::PASS,
    // After the vectoriser, which reads each access's own check.
    bounds_checks::PASSED,
    loops::rotation::PASS,
    // The other passes work within a block, so first what the e-graph has parted is brought together.
    order::hoist::PASS,
    // Before any pass that would take a product's shifts and masks for something else.
    wide::SHIFTS,
    wide::PRODUCTS,
    wide::HALVES,
    wide::CARRIES,
    // After the wide products, which forward their own stores.
    memory::repeats::PASS,
    // Before the shuffles, which would rewrite a pair of blends one at a time.
    pairs::PASS,
    // Before the shuffles, which would respell their widenings.
    reductions::steps::PASS,
    reductions::byte_products::PASS,
    // Before the shuffles and the chains, which would take apart the trees that assemble loaded bytes.
    memory::MERGE,
    // After the merges, which make whole values of loaded bytes, and before the shuffles, which improve its own.
    vectorise::straight::PASS,
    shuffles::PASS,
    // After the shuffles, which would take its idioms apart.
    reductions::PASS,
    // After the reductions, which look for whole vectors.
    memory::split_loads::PASS,
    idioms::PASS,
    divisions::PASS,
    bitmasks::PASS,
    halves::PASS,
    counters::PASS,
    loops::pointers::PASS,
    backend::PASS,
    // Before the order, which counts the registers that they take.
    loops::constants::PASS,
    order::fold_loads::PASS,
    // Chains are judged by when their terms arrive and by the registers that are free, so they need a good order.
    order::PASS,
    chains::PASS,
    // After the chains, which add what a loop carries last.
    loops::accumulators::PASS,
    // Only the blocks that have changed since are looked at again.
    order::PASS,
    loops::steps::PASS,
    // Whether x64 has a register to spare for a mask is known only in the final order.
    shuffles::masks::PASS,
    memory::PAIR_AND_ANCHOR,
    alignment::PASS,
    // After every pass that would take the new loads for repeats.
    shared_counter::PASS,
    // No instruction of its loops may change after it.
    revectorise::PASS,
    // The rest change no instruction. They tell Cranelift how to lower the function.
    layout::PASS,
    hand_over::REGALLOC,
    hand_over::FRAMES,
    hand_over::PEEPHOLE,
    hand_over::SELECTION,
];

/// For a function that may be inlined, and meets the other passes in its callers.
pub(crate) const ROUTINE: &[Pass] = &[wide::PRODUCTS];

/// The passes as a SPEC names them, in the order that they first run.
pub(crate) static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut words = calls::WORDS.to_vec();
    for pass in PIPELINE {
        if !pass.word.is_empty() && !words.contains(&pass.word) {
            words.push(pass.word);
        }
    }
    words
});

/// For Outrigger's own tests. Not a stable interface.
pub fn rewrite_names() -> impl Iterator<Item = &'static str> {
    let names = PIPELINE.iter().flat_map(|pass| pass.rewrites).chain(calls::REWRITES).map(|rewrite| rewrite.name);
    names.collect::<std::collections::BTreeSet<_>>().into_iter()
}

/// For Outrigger's own tests. Not a stable interface.
pub fn refusal_names() -> impl Iterator<Item = &'static str> {
    const LISTS: &[&[Refusal]] = &[
        outrigger_ir::refusal::REFUSALS,
        crate::model::refusals::REFUSALS,
        crate::analysis::loop_path::REFUSALS,
        calls::REFUSALS,
        chains::REFUSALS,
        order::REFUSALS,
        pairs::REFUSALS,
        slots::REFUSALS,
        vectorise::refusals::REFUSALS,
        wide::REFUSALS,
    ];
    LISTS.iter().copied().flatten().map(|refusal| refusal.name())
}

/// Turns a panic into a description of it.
pub(super) fn catching<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(format!("it panicked: {}", text.unwrap_or("no message")))
    })
}

/// One run of a table of passes.
pub(crate) struct Job<'a> {
    pub table: &'a [Pass],
    pub isa: &'a dyn TargetIsa,
    pub target: &'a Target,
    pub spec: &'a Spec,
    pub notes: &'a Notes,
    /// The function's size before Cranelift's optimiser.
    pub source_insts: usize,
    /// How many rewrites may be made.
    pub steps: u32,
    pub before_edit: &'a dyn Fn(&Function),
}

impl Job<'_> {
    /// Runs the passes on a function that `Context::optimize` has just left. After an error it is of no use.
    pub(crate) fn run(&self, ctx: &mut Context, report: Option<&mut Report>) -> Result<Hints, Error> {
        let mut pass = "pipeline";
        catching(|| self.run_passes(ctx, report, &mut pass)).map_err(|problem| Error::BrokenPass { pass, problem })
    }

    fn run_passes(
        &self,
        ctx: &mut Context,
        report: Option<&mut Report>,
        running: &mut &'static str,
    ) -> Result<Hints, String> {
        let Self { isa, spec, target, notes, source_insts, steps, before_edit, .. } = *self;
        let mut stopwatch = Stopwatch::start(report.as_deref());
        let options = &Options { memory32: spec.options.memory32 || notes.memory32, ..spec.options };
        // A branch may move to another block.
        let measured =
            if spec.runs("profile") { Measured::from_blocks(&notes.counts, &ctx.func) } else { Measured::default() };
        if straighten::run(&mut ctx.func, &mut ctx.cfg, before_edit) {
            ctx.compute_domtree();
        }
        let flow = Flow::with_loops(
            &ctx.func,
            mem::replace(&mut ctx.cfg, ControlFlowGraph::new()),
            mem::replace(&mut ctx.domtree, DominatorTree::new()),
            mem::replace(&mut ctx.loop_analysis, LoopAnalysis::new()),
        );
        let runs = &|word: &str| spec.runs(word);
        let setting = Setting { target, options, runs, source_insts, steps, notes, before_edit };
        let mut cx = Editor::new(&mut ctx.func, flow, measured, setting, report);
        let mut end_row = |cx: &Editor, stage, row| {
            cx.with_report(|report| {
                report.end_stage(stage, cx.func(), |block| cx.frequencies().of(block));
                stopwatch.lap(Some(report), row);
            });
        };
        end_row(&cx, "cranelift", "join-blocks");
        calls::report(&cx, &notes.events);
        let mut verified = options.verify.then(|| (cx.revision(), Skeleton::of(cx.func())));
        for pass in self.table {
            if !cx.has_candidates(pass) || !(pass.word.is_empty() || spec.runs(pass.word)) {
                continue;
            }
            let word = if pass.word.is_empty() { "pipeline" } else { pass.word };
            (cx.word, *running) = (word, word);
            let graphs = cx.graphs;
            (pass.run)(&mut cx);
            cx.tidy();
            if let Some((_, before)) = verified.take_if(|(revision, _)| *revision != cx.revision()) {
                cranelift_codegen::verify_function(cx.func(), isa).map_err(|errors| errors.to_string())?;
                // The skeleton is of one control-flow graph.
                if cx.graphs == graphs {
                    before.check(cx.func())?;
                }
                verified = Some((cx.revision(), Skeleton::of(cx.func())));
            }
            end_row(&cx, if pass.word.is_empty() { "cranelift" } else { word }, pass.name);
        }
        let (flow, mut hints) = cx.finish();
        hints.small_limits = options.small_limits && hints.changes_emission();
        if hints.peepholes {
            hints.ignore_second_argument = notes.ignore_second_argument.clone();
        }
        (ctx.cfg, ctx.domtree, ctx.loop_analysis) = (flow.cfg, flow.domtree, flow.loops);
        Ok(hints)
    }
}
