//! The route from an embedder's function to machine code: `ctx.optimize(isa)`, our passes, and lowering.
//!
//! The e-graph discards any order it is given, so the passes run after it. `run` has the steps, and `route` the ISAs.

mod linking;
#[cfg(feature = "module")]
mod module;
mod prepare;
mod route;
mod run;
#[cfg(test)]
mod tests;
#[cfg(feature = "module")]
mod wrapper;

use std::fmt;
use std::hash::Hasher;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CodegenError, CodegenResult, CompiledCode, Context};
use outrigger_backend::Holder;

pub use self::linking::{Link, Linkage};
pub use self::prepare::{ModuleInfo, Translating};
use self::route::Routes;
pub use self::run::Request;
#[cfg(feature = "module")]
pub use self::wrapper::OptimizingModule;
use super::pipeline::PIPELINE;
use crate::model::target::Target;
use crate::{Error, Report, Spec};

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
            Some(target) => Some(Active { routes: Routes::new(&isa, target.backend.is_some())?, target }),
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

    /// Whether Wasmtime is to check its artifacts. On a target that has no checker, only `check` itself asks for that.
    #[doc(hidden)]
    pub fn checks_artifacts(&self) -> bool {
        self.spec.options.check || (self.spec.options.verify && self.active.is_some())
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
        let build = (crate::SOURCE_HASH, outrigger_backend::TIER_HASH, crate::tiers());
        hasher.write(format!("{build:?} {} {cpu}", self.spec).as_bytes());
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
        self.compile_by(ctx, Request::default(), lower)??;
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
        self.compile_by(ctx, Request::reporting(&mut report), lower)??;
        Ok(report)
    }

    /// Optimises `ctx.func` and stops, for embedders that lower it themselves. Compile the same context with
    /// [`isa`](Self::isa). When off, this leaves the function as it is.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// outrigger.optimize(&mut ctx)?;
    /// assert!(ctx.compile(&*outrigger.isa(), &mut Default::default()).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn optimize(&self, ctx: &mut Context) -> Result<(), Error> {
        self.optimize_into(ctx, Request::default())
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
        self.optimize_into(ctx, Request::reporting(&mut report))?;
        Ok(report)
    }

    /// As [`optimize`](Self::optimize). For Outrigger's own tools. Not a stable interface.
    #[doc(hidden)]
    pub fn optimize_into(&self, ctx: &mut Context, request: Request) -> Result<(), Error> {
        self.run_table(PIPELINE, Holder::Embedder, ctx, request, |_, _| Ok(()))?
    }

    /// Optimises `ctx.func`, and has `lower` compile it with the ISA that it is given. For the Wasmtime flag and
    /// Outrigger's own tools. Not a stable interface.
    #[doc(hidden)]
    pub fn compile_by<T, E>(
        &self,
        ctx: &mut Context,
        request: Request,
        lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        self.run_table(PIPELINE, Holder::Outrigger, ctx, request, lower)
    }

    fn public_isa(&self) -> &OwnedTargetIsa {
        self.active.as_ref().map_or(&self.isa, |active| &active.routes.of(Holder::Embedder).lowering)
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
