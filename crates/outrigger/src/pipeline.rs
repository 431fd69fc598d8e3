//! The passes in the order they run, and the one wrapper that runs them.

use cranelift_codegen::Context;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::loop_analysis::LoopAnalysis;
use cranelift_codegen::settings::OptLevel;

use crate::analysis::census::Census;
use crate::analysis::lowering::Lowering;
use crate::analysis::selection::Backend;
use crate::analysis::traps::StoreRules;
use crate::cost::Cycles;
use crate::report::{Outcome, Refusal, Rewrite};
use crate::straighten::straighten;
use crate::target::Target;
use crate::{Error, Report, Spec, edit, passes};

/// The names that a SPEC may use.
pub(crate) const PASS_NAMES: [&str; 13] = [
    "chains",
    "order",
    "halves",
    "counters",
    "shuffles",
    "pairs",
    "memory",
    "reductions",
    "backend",
    "wide",
    "idioms",
    "loops",
    "slots",
];

pub(crate) struct Pass {
    name: &'static str,
    run: fn(&mut Function, &mut Cx),
}

pub(crate) const PIPELINE: &[Pass] = &[
    // First, so that the others see the values that were in slots.
    Pass { name: "slots", run: passes::slots::run },
    // The other passes work within a block, so first what the e-graph has parted is brought together.
    Pass { name: "order", run: passes::order::hoist::run },
    // Before any pass that would take a product's shifts and masks for something else.
    Pass { name: "wide", run: passes::wide::run },
    // Before the shuffles, which would rewrite a pair of blends one at a time.
    Pass { name: "pairs", run: passes::pairs::run },
    // Before the shuffles and the chains, which would take apart the trees that assemble loaded bytes.
    Pass { name: "memory", run: passes::memory::merge },
    Pass { name: "shuffles", run: passes::shuffles::run },
    // After the shuffles, which would take its idioms apart.
    Pass { name: "reductions", run: passes::reductions::run },
    Pass { name: "idioms", run: passes::idioms::run },
    Pass { name: "halves", run: passes::halves::run },
    Pass { name: "counters", run: passes::counters::run },
    Pass { name: "loops", run: passes::loops::pointers::run },
    Pass { name: "backend", run: passes::backend::load_vectors },
    // Chains are judged by when their terms arrive and by the registers that are free, so they need a good order.
    Pass { name: "order", run: passes::order::run },
    Pass { name: "chains", run: passes::chains::run },
    // After the chains, which add what a loop carries last.
    Pass { name: "loops", run: passes::loops::accumulators::run },
    // Only the blocks whose chains changed are looked at again.
    Pass { name: "order", run: passes::order::run },
    Pass { name: "loops", run: passes::loops::steps::run },
    // Whether x64 has a register to spare for a mask is known only in the final order.
    Pass { name: "shuffles", run: passes::shuffles::masks::run },
    Pass { name: "memory", run: passes::memory::pair_and_anchor },
    Pass { name: "backend", run: passes::backend::mark },
];

/// For a function that may be inlined, and meets the other passes in its callers.
pub(crate) const ROUTINE: &[Pass] = &[Pass { name: "wide", run: passes::wide::find_products }];

/// What every pass is given. No pass changes the control-flow graph, so its analyses hold throughout.
pub(crate) struct Cx<'a> {
    pub target: &'a Target,
    pub spec: &'a Spec,
    pub census: Census,
    pub cfg: &'a ControlFlowGraph,
    pub domtree: &'a DominatorTree,
    pub loops: &'a LoopAnalysis,
    /// Instructions numbered below this are the embedder's, and their numbers give the order it wrote them in.
    pub source_insts: usize,
    /// Instructions numbered from here on are ours.
    pub plugin_insts: usize,
    /// Blocks that have not changed since the ordering pass saw them.
    pub ordered: EntitySet<Block>,
    /// The ordering pass's forecast. From there on, a pass that changes what a block computes refreshes it.
    pub lowering: Option<Lowering>,
    /// Whether there may be aliases or dead code, which would count as users.
    pub is_untidy: bool,
    pass: &'static str,
    report: Option<&'a mut Report>,
}

impl Cx<'_> {
    /// Decides on a legal rewrite of `at`, and records the decision. A pass applies it if and only if this is true.
    pub(crate) fn accept(&mut self, func: &Function, at: Inst, rewrite: Rewrite, gain: Cycles) -> bool {
        let accepted = gain > 0.0 || self.spec.stress;
        self.is_untidy |= accepted;
        self.note(func, at, if accepted { Outcome::Rewrote(rewrite, gain) } else { Outcome::Refused(Refusal::NoGain) });
        accepted
    }

    pub(crate) fn refuse(&mut self, func: &Function, at: Inst, refusal: Refusal) {
        self.note(func, at, Outcome::Refused(refusal));
    }

    pub(crate) fn store_rules(&self) -> StoreRules {
        let Spec { linear_memory, relaxed_traps, .. } = *self.spec;
        StoreRules { linear_memory, relaxed_traps, may_tear: !self.target.is_x64() }
    }

    /// Resolves aliases and removes dead code, if a rewrite may have left any.
    pub(crate) fn tidy(&mut self, func: &mut Function) {
        if std::mem::take(&mut self.is_untidy) {
            edit::remove_dead_code(func, self.domtree);
        }
    }

    /// The forecast of lowering, which the caller hands back for later passes.
    pub(crate) fn take_lowering(&mut self, func: &Function) -> Lowering {
        self.lowering.take().unwrap_or_else(|| Lowering::compute(func, self.domtree, self.target))
    }

    fn note(&mut self, func: &Function, at: Inst, outcome: Outcome) {
        if let Some(report) = &mut self.report {
            report.add(func, self.pass, at, outcome);
        }
    }
}

/// Runs the passes on a function that `Context::optimize` has just left.
pub(crate) fn run(
    table: &[Pass],
    ctx: &mut Context,
    isa: &dyn TargetIsa,
    target: &Target,
    spec: &Spec,
    source_insts: usize,
    mut report: Option<&mut Report>,
) -> Result<(), Error> {
    if straighten(&mut ctx.func, &ctx.cfg) {
        ctx.flowgraph();
    }
    ctx.compute_loop_analysis();
    let (census, mut target) = (Census::of(&ctx.func), target.clone());
    // On x64 the backend tier has nothing for other functions, and would only cost them time.
    target.backend.take_if(|backend| matches!(backend, Backend::X64(_)) && !census.vectors && !census.carries);
    let target = &target;
    let Context { func, cfg, domtree, loop_analysis: loops, .. } = ctx;
    let (plugin_insts, ordered) = (func.dfg.num_insts(), EntitySet::new());
    // Without the e-graph, nothing has removed the embedder's dead code.
    let is_untidy = isa.flags().opt_level() == OptLevel::None;
    let mut cx = Cx {
        target,
        spec,
        census,
        cfg,
        domtree,
        loops,
        source_insts,
        plugin_insts,
        ordered,
        lowering: None,
        is_untidy,
        pass: "",
        report: report.as_deref_mut(),
    };
    cx.tidy(func);
    for pass in table.iter().filter(|pass| spec.runs(pass.name)) {
        cx.pass = pass.name;
        (pass.run)(func, &mut cx);
        cx.tidy(func);
        if spec.verifies() {
            cranelift_codegen::verify_function(func, isa)
                .map_err(|errors| Error::BrokenPass { pass: pass.name, problem: errors.to_string() })?;
        }
    }
    if let Some(report) = report {
        passes::backend::foretell(ctx, isa, target, report);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_can_name_exactly_the_passes_that_run() {
        assert!(PIPELINE.iter().all(|pass| PASS_NAMES.contains(&pass.name)));
        assert!(PASS_NAMES.iter().all(|name| PIPELINE.iter().any(|pass| pass.name == *name)));
    }
}
