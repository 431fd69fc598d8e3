//! The route from an embedder's function to machine code: `ctx.optimize(isa)`, our passes, `ctx.compile(twin)`.
//!
//! The e-graph discards any order it is given, so the passes run after it. The twin is the embedder's ISA with the
//! e-graph switched off, so that it does not run again.

#[cfg(feature = "module")]
mod module;
mod prepare;
#[cfg(test)]
mod tests;

use std::fmt;
use std::hash::Hasher;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CodegenError, CodegenResult, CompiledCode, Context};

pub use self::prepare::ModuleInfo;
use super::pipeline::{Job, PIPELINE};
use crate::edit::Pass;
use crate::model::rules::Refusal;
use crate::model::target::Target;
use crate::model::tier;
use crate::{Error, Report, Spec};
use outrigger_backend::warning::warn;

/// A function with more instructions is compiled without the passes.
const MAX_INSTS: usize = 1 << 20;

/// An ISA and a [`Spec`], ready to compile functions. It holds no mutable state, so threads can share one.
///
/// ```
#[doc = include_str!("../../example.txt")]
/// let outrigger = Outrigger::new(isa, "on".parse()?)?;
/// std::thread::scope(|scope| scope.spawn(|| outrigger.compile(&mut ctx).is_ok()).join().unwrap());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Outrigger {
    isa: OwnedTargetIsa,
    spec: Spec,
    /// The twin and what the passes know of the target. `None` when off, or for a target that has no passes.
    active: Option<(OwnedTargetIsa, Target)>,
}

impl Outrigger {
    /// Prepares to compile for `isa`. Targets other than aarch64 and x86_64 compile exactly as without Outrigger.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let outrigger = Outrigger::new(isa, "on+fast-math".parse()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(isa: OwnedTargetIsa, spec: Spec) -> Result<Self, Error> {
        let target = if spec.is_off() {
            None
        } else {
            Target::new(&*isa, spec.cpu, spec.runs("backend"))
                .map_err(|cpu| Error::ForeignCpu { cpu, architecture: isa.triple().architecture.to_string() })?
        };
        let active = match target {
            Some(target) => Some((twin(&*isa)?, target)),
            None => None,
        };
        Ok(Self { isa, spec, active })
    }

    /// Prepares to compile for this machine with the settings of `JITBuilder::new`, for a JIT that has no ISA to hand.
    /// Those include `opt_level=none`.
    ///
    /// ```
    /// # use cranelift_jit::{JITBuilder, JITModule};
    /// let outrigger = outrigger::Outrigger::for_host("on".parse()?)?;
    /// let module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), cranelift_module::default_libcall_names()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_host(spec: Spec) -> Result<Self, Error> {
        let builder = cranelift_native::builder().map_err(|problem| CodegenError::Unsupported(problem.into()))?;
        Self::new(builder.finish(settings::Flags::new(settings::builder()))?, spec)
    }

    /// The ISA to build a `Module` on, or to pass to `Context::compile` after [`optimize`](Self::optimize).
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn isa(&self) -> OwnedTargetIsa {
        self.lowering_isa().clone()
    }

    /// A stable hash of this build of Outrigger, its tiers, the SPEC and the CPU it resolved to, for the key of a code cache.
    /// It does not cover the ISA, which such a key holds already.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let other = Outrigger::new(isa, "on+no-order".parse()?)?;
    /// assert_ne!(outrigger.fingerprint(), other.fingerprint());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fingerprint(&self) -> u64 {
        let cpu = self.active.as_ref().map_or("", |(_, target)| target.cpu.name);
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(format!("{} {} {cpu} {:?}", env!("OUTRIGGER_SOURCE_HASH"), self.spec, tier::BACKEND).as_bytes());
        outrigger_backend::SOURCES.iter().for_each(|(_, text)| hasher.write(text.as_bytes()));
        hasher.finish()
    }

    /// Optimises and compiles `ctx.func`, in place of `ctx.compile(isa, ..)`.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let code = outrigger.compile(&mut ctx)?;
    /// assert!(!code.code_buffer().is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile<'a>(&self, ctx: &'a mut Context) -> Result<&'a CompiledCode, Error> {
        self.compile_by(ctx, None, lower)??;
        Ok(ctx.compiled_code().expect("the function has just been compiled"))
    }

    /// As [`compile`](Self::compile), and says what the passes did. The code is in `ctx.compiled_code()`.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// println!("{report}");
    /// assert!(ctx.compiled_code().is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile_with_report(&self, ctx: &mut Context) -> Result<Report, Error> {
        let mut report = Report::default();
        self.compile_by(ctx, Some(&mut report), lower)??;
        Ok(report)
    }

    /// Optimises `ctx.func` and stops, for embedders that lower it themselves. Compile the result with
    /// [`isa`](Self::isa). When off, this leaves the function as it is.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// outrigger.optimize(&mut ctx)?;
    /// assert!(ctx.compile(&*outrigger.isa(), &mut Default::default()).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn optimize(&self, ctx: &mut Context) -> Result<(), Error> {
        self.compile_by(ctx, None, |_, _| Ok(()))?
    }

    /// As [`optimize`](Self::optimize), and says what the passes did.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let report = outrigger.optimize_with_report(&mut ctx)?;
    /// assert!(!report.remarks().is_empty() && ctx.compiled_code().is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn optimize_with_report(&self, ctx: &mut Context) -> Result<Report, Error> {
        let mut report = Report::default();
        self.compile_by(ctx, Some(&mut report), |_, _| Ok::<_, Error>(()))??;
        Ok(report)
    }

    /// Optimises `ctx.func`, and has `lower` compile it with the ISA that it is given. For the Wasmtime flag and
    /// Outrigger's own tools. Not a stable interface.
    #[doc(hidden)]
    pub fn compile_by<T, E>(
        &self,
        ctx: &mut Context,
        report: Option<&mut Report>,
        lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        self.run_table(PIPELINE, ctx, report, lower)
    }

    /// If a pass fails, or `lower` fails on what the passes made, the function is lowered as Cranelift alone leaves it.
    fn run_table<T, E>(
        &self,
        table: &[Pass],
        ctx: &mut Context,
        mut report: Option<&mut Report>,
        mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        let Some((twin, target)) = &self.active else { return Ok(lower(ctx, &*self.isa)) };
        let (isa, spec, source_insts) = (&*self.isa, &self.spec, ctx.func.dfg.num_insts());
        let steps = match spec.steps_for(&ctx.func) {
            None => Err(Refusal::Withheld),
            Some(_) if source_insts > MAX_INSTS => Err(Refusal::TooLarge),
            Some(steps) => Ok(steps),
        };
        let (pass, refusal, problem) = match steps {
            Err(refusal) => ("pipeline", refusal, None),
            Ok(steps) => {
                let mut clock = report.as_ref().is_some_and(|report| report.timings.is_some()).then(Instant::now);
                let spare = (!spec.options.verify).then(|| ctx.func.clone());
                report.iter_mut().for_each(|report| report.time("spare-copy", &mut clock));
                ctx.optimize(isa, &mut ControlPlane::default())?;
                report.iter_mut().for_each(|report| report.time("cranelift-optimise", &mut clock));
                let passed = Job { table, isa, target, spec, source_insts, steps }.run(ctx, report.as_deref_mut());
                let Some(spare) = spare else { return passed.map(|()| lower(ctx, &**twin)) };
                let (pass, problem) =
                    match passed.map(|()| panic::catch_unwind(AssertUnwindSafe(|| lower(ctx, &**twin)))) {
                        Ok(Ok(Ok(lowered))) => return Ok(Ok(lowered)),
                        Err(Error::BrokenPass { pass, problem }) => (pass, problem),
                        _ => ("pipeline", "Cranelift could not lower what it made".into()),
                    };
                // The analyses are those of the broken function, and Cranelift's verifier would read them.
                let want_disasm = ctx.want_disasm;
                *ctx = Context::for_function(spare);
                ctx.set_disasm(want_disasm);
                (pass, Refusal::BrokenPass, Some(problem))
            }
        };
        report.into_iter().for_each(|report| report.give_up(&ctx.func, pass, refusal));
        ctx.optimize(isa, &mut ControlPlane::default())?;
        let lowered = lower(ctx, &**twin);
        // If Cranelift fails by itself too, the fault was not ours, and the embedder gets its error.
        if let Some(problem) = problem.filter(|_| lowered.is_ok()) {
            let error = Error::BrokenPass { pass, problem };
            warn(format_args!(
                "{} was compiled without Outrigger; please report this. {error}",
                super::label::label(&ctx.func)
            ));
        }
        Ok(lowered)
    }

    fn lowering_isa(&self) -> &OwnedTargetIsa {
        self.active.as_ref().map_or(&self.isa, |(twin, _)| twin)
    }
}

impl fmt::Debug for Outrigger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Outrigger").field("triple", self.isa.triple()).field("spec", &self.spec).finish_non_exhaustive()
    }
}

fn lower(ctx: &mut Context, isa: &dyn TargetIsa) -> CodegenResult<()> {
    ctx.compile(isa, &mut ControlPlane::default()).map(drop).map_err(|error| error.inner)
}

/// `isa` with the steps that `Context::optimize` has already taken switched off.
fn twin(isa: &dyn TargetIsa) -> CodegenResult<OwnedTargetIsa> {
    let mut flags = settings::builder();
    let copied = isa.flags().iter().map(|flag| (flag.name, flag.value_string()));
    let overridden = [("opt_level", "none".into()), ("enable_nan_canonicalization", "false".into())];
    for (name, value) in copied.chain(overridden) {
        flags.set(name, &value).expect("Cranelift accepts the settings that it lists");
    }
    isa::Builder::from_target_isa(isa).finish(settings::Flags::new(flags))
}
