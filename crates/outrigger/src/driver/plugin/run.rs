//! Takes one function through Cranelift's optimiser, the passes and lowering, and falls back if one of ours fails.

use std::cell::OnceCell;
use std::panic::{self, AssertUnwindSafe};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, MemFlags, SigRef};
use cranelift_codegen::isa::TargetIsa;
use outrigger_backend::calls::ClobberHints;
use outrigger_backend::hints::Hints;
use outrigger_backend::{Holder, Tier};
use outrigger_ir::warning::warn;

use super::route::Route;
use super::{Link, Outrigger};
use crate::analysis::incoming::has_trivial_phi;
use crate::driver::label::label;
use crate::driver::pipeline::Job;
use crate::driver::{envelope, hand_over};
use crate::edit::Pass;
use crate::model::notes::Notes;
use crate::model::refusals::{BROKEN_PASS, TOO_LARGE, WITHHELD};
use crate::model::report::Stopwatch;
use crate::model::rules::Refusal;
use crate::model::target::Target;
use crate::passes::calls;
use crate::{Error, Report};

/// A function with more instructions is compiled without the passes. The second limit is that of `small-limits`.
pub(super) const MAX_INSTS: usize = 1 << 20;
const SMALL_MAX_INSTS: usize = 1 << 11;

/// So is one with more kinds of memory access. Cranelift numbers them in 16 bits, and the passes make new ones.
const MAX_MEM_FLAGS: u32 = 1 << 14;

/// Builds a function again, as it was before Outrigger saw it.
pub(super) type Rebuild<'a> = Option<&'a dyn Fn() -> Function>;

/// What goes with a function. For the Wasmtime flag and Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
#[derive(Default)]
pub struct Request<'a, 'module> {
    /// `None` for those that the public calls have left with the function.
    pub notes: Option<&'a Notes>,
    pub report: Option<&'a mut Report>,
    /// Without this, the function is copied before its first rewrite, in case one fails.
    pub rebuild: Rebuild<'a>,
    /// With this, there must be a way to rebuild the function.
    pub link: Option<&'a mut Link<'module>>,
    /// Without that, what is known of the callees. It is left with a way to learn the same of this function.
    pub clobbers: Option<&'a mut ClobberHints>,
}

impl<'a> Request<'a, '_> {
    pub fn reporting(report: &'a mut Report) -> Self {
        Self { report: Some(report), ..Self::default() }
    }
}

impl Outrigger {
    /// If a pass fails, or `lower` fails on what the passes made, the function is lowered as Cranelift alone leaves it.
    pub(super) fn run_table<T, E>(
        &self,
        table: &[Pass],
        holder: Holder,
        ctx: &mut Context,
        Request { notes, mut report, rebuild, mut link, clobbers }: Request,
        mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        Tier::withdraw(ctx);
        let Some(active) = &self.active else { return Ok(lower(ctx, &*self.isa)) };
        let (route, spec) = (active.routes.of(holder), &self.spec);
        let notes = match notes {
            Some(notes) => notes,
            None => &envelope::read(&ctx.func),
        };
        let (isa, twin, source_insts) = (&*route.optimizing, &*route.lowering, ctx.func.dfg.num_insts());
        let steps = self.steps_for(&ctx.func, notes);
        let mut stopwatch = Stopwatch::start(report.as_deref());
        ctx.optimize(isa, &mut ControlPlane::default())?;
        let steps = match steps {
            Ok(steps) => steps,
            Err(refusal) => {
                if let Some(report) = report {
                    report.give_up(&ctx.func, "pipeline", refusal);
                }
                return lower_plainly(ctx, route, link, &notes.table_calls, lower);
            }
        };
        stopwatch.lap(report.as_deref_mut(), "cranelift-optimise");

        let spare = OnceCell::new();
        let keep_spare = |func: &Function| {
            if rebuild.is_none() && !spec.options.verify {
                spare.get_or_init(|| func.clone());
            }
        };
        let job =
            Job { table, isa, target: &active.target, spec, notes, source_insts, steps, before_edit: &keep_spare };
        let passed = job.run(ctx, report.as_deref_mut());
        let mut finish = |mut hints: Hints| {
            if let Some(clobbers) = &clobbers {
                hints.clobbers = (**clobbers).clone();
            }
            if let (Some(link), Some(tier)) = (link.as_deref_mut(), &route.tier) {
                link.add_hints(&mut hints, &mut ctx.func, &notes.table_calls, tier)?;
                let is_private = hints.calls.as_ref().is_some_and(|calls| calls.own.is_some());
                if let Some(report) = report.as_deref_mut().filter(|_| is_private) {
                    hand_over::report_convention(&ctx.func, &active.target, report);
                }
            }
            prepare_lowering(ctx, route, &active.target, hints, holder, report.as_deref_mut());
            let lowered = lower(ctx, twin);
            if holder == Holder::Outrigger {
                Tier::withdraw(ctx);
            }
            Ok(lowered)
        };
        if spec.options.verify {
            return passed.and_then(finish);
        }
        let (pass, problem) = match passed.map(|hints| panic::catch_unwind(AssertUnwindSafe(|| finish(hints)))) {
            Ok(Ok(Ok(Ok(lowered)))) => return Ok(Ok(lowered)),
            Err(Error::BrokenPass { pass, problem }) => (pass, problem),
            _ => ("pipeline", "Cranelift could not lower what it made".into()),
        };

        if let Some(clobbers) = clobbers {
            clobbers.own = None;
        }
        // The analyses are those of the broken function, and Cranelift's verifier would read them.
        let broken = std::mem::replace(ctx, Context::new());
        ctx.set_disasm(broken.want_disasm);
        let mut table_calls = EntitySet::new();
        if let Some(rebuild) = rebuild {
            ctx.func = rebuild();
            if let Some(link) = &link {
                table_calls = calls::prepare_for_conventions(&mut ctx.func, link.facts());
            }
            ctx.optimize(isa, &mut ControlPlane::default())?;
        } else {
            ctx.func = spare.into_inner().unwrap_or(broken.func);
        }
        if let Some(report) = report {
            report.give_up(&ctx.func, pass, BROKEN_PASS);
        }
        let lowered = lower_plainly(ctx, route, link, &table_calls, lower)?;
        // If Cranelift fails by itself too, the fault was not ours, and the embedder gets its error.
        if lowered.is_ok() {
            let (function, error) = (label(&ctx.func, notes), Error::BrokenPass { pass, problem });
            warn(format_args!("{function} was compiled without Outrigger; please report this. {error}"));
        }
        Ok(lowered)
    }

    /// How many rewrites `func` may have, or why it gets none.
    pub(super) fn steps_for(&self, func: &Function, notes: &Notes) -> Result<u32, Refusal> {
        let steps = self.spec.steps_for(func, notes).ok_or(WITHHELD)?;
        let max_insts = if self.spec.options.small_limits { SMALL_MAX_INSTS } else { MAX_INSTS };
        if func.dfg.num_insts() > max_insts || func.dfg.mem_flags.is_valid(MemFlags::from_u32(MAX_MEM_FLAGS)) {
            return Err(TOO_LARGE);
        }
        Ok(steps)
    }
}

/// Lowers a function as Cranelift alone would, but for the conventions that the rest of its module relies on.
fn lower_plainly<T, E>(
    ctx: &mut Context,
    route: &Route,
    link: Option<&mut Link>,
    table_calls: &EntitySet<SigRef>,
    mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
) -> Result<Result<T, E>, Error> {
    if let (Some(link), Some(tier)) = (link, &route.tier) {
        let mut hints = Hints::default();
        link.add_hints(&mut hints, &mut ctx.func, table_calls, tier)?;
        tier.hand_over(ctx, hints, Holder::Outrigger);
    }
    let lowered = lower(ctx, &*route.lowering);
    Tier::withdraw(ctx);
    Ok(lowered)
}

/// Gives the function to the backend tier, if there is one. Otherwise `Context::compile` does these steps itself.
fn prepare_lowering(
    ctx: &mut Context,
    route: &Route,
    target: &Target,
    hints: Hints,
    holder: Holder,
    report: Option<&mut Report>,
) {
    let Some(tier) = &route.tier else { return };
    let has_trivial_phi = has_trivial_phi(&ctx.func);
    if has_trivial_phi {
        ctx.remove_constant_phis(&*route.lowering).expect("the passes leave a valid function");
    }
    // The passes leave no alias in an instruction.
    if has_trivial_phi || ctx.func.dfg.values_labels.is_some() {
        ctx.func.dfg.resolve_all_aliases();
    }
    if let Some(report) = report.filter(|report| hints.pairs && report.timings.is_none()) {
        hand_over::report_pairs(tier.remarks(ctx, &hints), &ctx.func, target, report);
    }
    tier.hand_over(ctx, hints, holder);
}
