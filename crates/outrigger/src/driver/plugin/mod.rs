//! The route from an embedder's function to machine code: `ctx.optimize(isa)`, our passes, `ctx.compile(twin)`.
//!
//! The e-graph discards any order it is given, so the passes run after it. `route` has the two ISAs.

#[cfg(feature = "module")]
mod module;
mod prepare;
mod route;
#[cfg(test)]
mod tests;
#[cfg(feature = "module")]
mod wrapper;

use std::fmt;
use std::hash::Hasher;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Function, MemFlags};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CodegenError, CodegenResult, CompiledCode, Context};

pub use self::prepare::ModuleInfo;
use self::route::{Lowerer, Routes};
#[cfg(feature = "module")]
pub use self::wrapper::OptimizingModule;
use super::pipeline::{Job, PIPELINE};
use crate::edit::Pass;
use crate::model::rules::Refusal;
use crate::model::target::Target;
use crate::model::tier;
use crate::{Error, Report, Spec};
use outrigger_backend::warning::warn;

/// A function with more instructions is compiled without the passes. The second limit is that of `small-limits`.
const MAX_INSTS: usize = 1 << 20;
const SMALL_MAX_INSTS: usize = 1 << 11;

/// So is one with more kinds of memory access. Cranelift numbers them in 16 bits, and the passes make new ones.
const MAX_MEM_FLAGS: u32 = 1 << 14;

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
    /// `None` when off, or for a target that has no passes.
    active: Option<Active>,
}

#[derive(Clone)]
struct Active {
    target: Target,
    routes: Routes,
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
            Some(target) => Some(Active { target, routes: Routes::new(&isa)? }),
            None => None,
        };
        Ok(Self { isa, spec, active })
    }

    /// Prepares to compile for this machine with `opt_level=speed`, for a JIT that has no ISA to hand. The other
    /// settings are those of `JITBuilder::new`.
    ///
    /// ```
    /// # use cranelift_jit::{JITBuilder, JITModule};
    /// let outrigger = outrigger::Outrigger::for_host("on".parse()?)?;
    /// let module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), cranelift_module::default_libcall_names()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_host(spec: Spec) -> Result<Self, Error> {
        let builder = cranelift_native::builder().map_err(|problem| CodegenError::Unsupported(problem.into()))?;
        let mut flags = settings::builder();
        flags.set("opt_level", "speed").expect("every release has this setting");
        Self::new(builder.finish(settings::Flags::new(flags))?, spec)
    }

    /// The ISA to build a `Module` on, or to pass to `Context::compile` after [`optimize`](Self::optimize). A function
    /// that is compiled with it directly is not optimised, but computes the same as with the embedder's own ISA.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn isa(&self) -> OwnedTargetIsa {
        self.public_isa().clone()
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
        let cpu = self.active.as_ref().map_or("", |active| active.target.cpu.name);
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
        self.optimize_into(ctx, None)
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
        self.optimize_into(ctx, Some(&mut report))?;
        Ok(report)
    }

    /// With a report that asks for stages or timings. For Outrigger's own tools. Not a stable interface.
    #[doc(hidden)]
    pub fn optimize_into(&self, ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error> {
        self.run_table(PIPELINE, Lowerer::Embedder, ctx, report, |_, _| Ok(()))?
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
        self.run_table(PIPELINE, Lowerer::Outrigger, ctx, report, lower)
    }

    /// If a pass fails, or `lower` fails on what the passes made, the function is lowered as Cranelift alone leaves it.
    fn run_table<T, E>(
        &self,
        table: &[Pass],
        lowerer: Lowerer,
        ctx: &mut Context,
        mut report: Option<&mut Report>,
        mut lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        let Some(Active { target, routes }) = &self.active else { return Ok(lower(ctx, &*self.isa)) };
        let (route, spec, source_insts) = (routes.of(lowerer), &self.spec, ctx.func.dfg.num_insts());
        let (isa, twin) = (&*route.optimizing, &route.lowering);
        let (pass, refusal, problem) = match self.steps_for(&ctx.func) {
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

    /// How many rewrites `func` may have, or why it gets none.
    fn steps_for(&self, func: &Function) -> Result<u32, Refusal> {
        let steps = self.spec.steps_for(func).ok_or(Refusal::Withheld)?;
        let max_insts = if self.spec.options.small_limits { SMALL_MAX_INSTS } else { MAX_INSTS };
        if func.dfg.num_insts() > max_insts || func.dfg.mem_flags.is_valid(MemFlags::from_u32(MAX_MEM_FLAGS)) {
            return Err(Refusal::TooLarge);
        }
        Ok(steps)
    }

    fn public_isa(&self) -> &OwnedTargetIsa {
        self.active.as_ref().map_or(&self.isa, |active| &active.routes.of(Lowerer::Embedder).lowering)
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
