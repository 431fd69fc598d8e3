//! The passes in the order they run, and the one wrapper that runs them.

mod alignment;
mod checks;
mod context;
mod straighten;

use std::panic::{self, AssertUnwindSafe};

use cranelift_codegen::Context;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::OptLevel;

use self::checks::Skeleton;
pub(crate) use self::context::Cx;
use self::straighten::straighten;
use crate::analysis::census::Census;
use crate::analysis::selection::Backend;
use crate::target::Target;
use crate::{Error, Report, Spec, passes};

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
    pub name: &'static str,
    pub run: fn(&mut Function, &mut Cx),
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
    // Before the shuffles, which would respell its widenings.
    Pass { name: "reductions", run: passes::reductions::steps::run },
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

/// One run of a table of passes.
pub(crate) struct Job<'a> {
    pub table: &'a [Pass],
    pub isa: &'a dyn TargetIsa,
    pub target: &'a Target,
    pub spec: &'a Spec,
    /// The function's size before Cranelift's optimiser.
    pub source_insts: usize,
    /// How many rewrites may be made.
    pub steps: u32,
}

impl Job<'_> {
    /// Runs the passes on a function that `Context::optimize` has just left. After an error it is of no use.
    pub(crate) fn run(&self, ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error> {
        let mut pass = "pipeline";
        panic::catch_unwind(AssertUnwindSafe(|| self.run_passes(ctx, report, &mut pass)))
            .unwrap_or_else(|payload| {
                let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
                Err(format!("it panicked: {}", text.unwrap_or("no message")))
            })
            .map_err(|problem| Error::BrokenPass { pass, problem })
    }

    fn run_passes(
        &self,
        ctx: &mut Context,
        mut report: Option<&mut Report>,
        running: &mut &'static str,
    ) -> Result<(), String> {
        let Self { isa, spec, source_insts, .. } = *self;
        if straighten(&mut ctx.func, &ctx.cfg) {
            ctx.flowgraph();
        }
        ctx.compute_loop_analysis();
        let (census, mut target) = (Census::of(&ctx.func), self.target.clone());
        // On x64 the backend tier has nothing for other functions, and would only cost them time.
        target.backend.take_if(|backend| matches!(backend, Backend::X64(_)) && !census.vectors && !census.carries);
        let Context { func, cfg, domtree, loop_analysis: loops, .. } = ctx;
        let mut cx = Cx {
            target: &target,
            spec,
            census,
            cfg,
            domtree,
            loops,
            source_insts,
            plugin_insts: func.dfg.num_insts(),
            ordered: EntitySet::new(),
            lowering: None,
            // Without the e-graph, nothing has removed the embedder's dead code.
            is_untidy: isa.flags().opt_level() == OptLevel::None,
            pass: "",
            report: report.as_deref_mut(),
            steps_left: self.steps,
        };
        cx.tidy(func);
        cx.report.iter_mut().for_each(|report| report.end_stage("cranelift", func));
        for pass in self.table.iter().filter(|pass| spec.runs(pass.name)) {
            (cx.pass, *running) = (pass.name, pass.name);
            let before = spec.verifies().then(|| func.clone());
            (pass.run)(func, &mut cx);
            cx.tidy(func);
            if let Some(before) = before.filter(|before| before != func) {
                cranelift_codegen::verify_function(func, isa).map_err(|errors| errors.to_string())?;
                Skeleton::of(&before).check(func)?;
            }
            cx.report.iter_mut().for_each(|report| report.end_stage(pass.name, func));
        }
        if census.vectors {
            alignment::protect(func, &target);
        }
        if let Some(report) = report {
            passes::backend::foretell(ctx, isa, &target, report);
        }
        Ok(())
    }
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
