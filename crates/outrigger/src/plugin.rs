//! The route from an embedder's function to machine code: `ctx.optimize(isa)`, our passes, `ctx.compile(twin)`.
//!
//! The e-graph discards any order it is given, so the passes run after it. The twin is the embedder's ISA with the
//! e-graph switched off, so that it does not run again.

use std::fmt;
use std::hash::Hasher;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CodegenResult, CompiledCode, Context};
#[cfg(feature = "module")]
use cranelift_module::{FuncId, Module};
use outrigger_backend::marks::Mark;

use crate::passes::wide::routines;
use crate::stable_hash::StableHasher;
use crate::target::Target;
use crate::{Error, Report, Spec, pipeline, tier};

/// An ISA and a [`Spec`], ready to compile functions. It holds no mutable state, so threads can share one.
#[derive(Clone)]
pub struct Outrigger {
    isa: OwnedTargetIsa,
    spec: Spec,
    /// The twin and what the passes know of the target. `None` when off, or for a target that has no passes.
    active: Option<(OwnedTargetIsa, Target)>,
}

impl Outrigger {
    /// Prepares to compile for `isa`. Targets other than aarch64 and x86_64 compile exactly as without Outrigger.
    pub fn new(isa: OwnedTargetIsa, spec: Spec) -> Result<Self, Error> {
        let target = if spec.is_off() { None } else { Target::new(&*isa, &spec)? };
        let active = match target {
            Some(target) => Some((twin(&*isa)?, target)),
            None => None,
        };
        Ok(Self { isa, spec, active })
    }

    /// The ISA to build a `Module` on, or to pass to `Context::compile` after [`optimize`](Self::optimize).
    pub fn isa(&self) -> OwnedTargetIsa {
        self.lowering_isa().clone()
    }

    /// A stable hash of this build of Outrigger, its tiers, the SPEC and the CPU it resolved to, for the key of a code cache.
    /// It does not cover the ISA, which such a key holds already.
    pub fn fingerprint(&self) -> u64 {
        let cpu = self.active.as_ref().map_or("", |(_, target)| target.cpu.name);
        let mut hasher = StableHasher::default();
        hasher.write(format!("{} {} {cpu} {:?}", env!("OUTRIGGER_SOURCE_HASH"), self.spec, tier::BACKEND).as_bytes());
        outrigger_backend::SOURCES.iter().for_each(|(_, text)| hasher.write(text.as_bytes()));
        hasher.finish()
    }

    /// Optimises and compiles `ctx.func`, in place of `ctx.compile(isa, ..)`.
    pub fn compile<'a>(&self, ctx: &'a mut Context) -> Result<&'a CompiledCode, Error> {
        self.run_passes(ctx, None)?;
        self.lower(ctx)
    }

    /// As [`compile`](Self::compile), and says what the passes did. The code is in `ctx.compiled_code()`.
    pub fn compile_with_report(&self, ctx: &mut Context) -> Result<Report, Error> {
        let report = self.optimize_with_report(ctx)?;
        self.lower(ctx)?;
        Ok(report)
    }

    /// Optimises `ctx.func` and stops, for embedders that lower it themselves. Compile the result with
    /// [`isa`](Self::isa). When off, this leaves the function as it is.
    pub fn optimize(&self, ctx: &mut Context) -> Result<(), Error> {
        self.run_passes(ctx, None)
    }

    /// As [`optimize`](Self::optimize), and says what the passes did.
    pub fn optimize_with_report(&self, ctx: &mut Context) -> Result<Report, Error> {
        let mut report = Report::default();
        self.run_passes(ctx, Some(&mut report))?;
        Ok(report)
    }

    fn run_passes(&self, ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error> {
        self.run_table(pipeline::PIPELINE, ctx, report)
    }

    fn run_table(&self, table: &[pipeline::Pass], ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error> {
        let Some((_, target)) = &self.active else { return Ok(()) };
        let source_insts = ctx.func.dfg.num_insts();
        ctx.optimize(&*self.isa, &mut ControlPlane::default())?;
        pipeline::run(table, ctx, &*self.isa, target, &self.spec, source_insts, report)
    }

    fn lower<'a>(&self, ctx: &'a mut Context) -> Result<&'a CompiledCode, Error> {
        ctx.compile(&**self.lowering_isa(), &mut ControlPlane::default()).map_err(|error| error.inner.into())
    }

    fn lowering_isa(&self) -> &OwnedTargetIsa {
        self.active.as_ref().map_or(&self.isa, |(twin, _)| twin)
    }
}

/// For the Wasmtime flag, which can see a whole module. Not a stable interface.
#[doc(hidden)]
impl Outrigger {
    pub fn inlines_routines(&self) -> bool {
        self.active.is_some() && self.spec.runs("wide")
    }

    /// `func` as it should be inlined, if it should be.
    pub fn routine(&self, func: Function) -> Option<Function> {
        let mut ctx = Context::for_function(func);
        self.run_table(pipeline::ROUTINE, &mut ctx, None).ok()?;
        routines::is_routine(&ctx.func).then_some(ctx.func)
    }

    /// Inlines what [`routine`](Self::routine) gave, for callees in ascending order.
    pub fn inline_routines(&self, ctx: &mut Context, callees: &[(FuncRef, &Function)]) -> Result<(), Error> {
        Ok(routines::inline(ctx, callees)?)
    }

    /// Makes the promise of `memory32` for this function alone.
    pub fn promise_memory32(&self, func: &mut Function) {
        Mark::Memory32.set(func);
    }
}

#[cfg(feature = "module")]
impl Outrigger {
    /// Optimises and defines a function, in place of `module.define_function(id, ctx)`.
    ///
    /// The module must be built on [`isa`](Self::isa), of this value or of another made from the same ISA.
    pub fn define_function<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context) -> Result<(), Error>
    where
        M: Module + ?Sized,
    {
        self.define(module, id, ctx, None)
    }

    /// As [`define_function`](Self::define_function), and says what the passes did.
    pub fn define_function_with_report<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context) -> Result<Report, Error>
    where
        M: Module + ?Sized,
    {
        let mut report = Report::default();
        self.define(module, id, ctx, Some(&mut report))?;
        Ok(report)
    }

    fn define<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error>
    where
        M: Module + ?Sized,
    {
        match first_difference(module.isa(), &**self.lowering_isa()) {
            None => self.run_passes(ctx, report)?,
            // `off` may serve a module that was built for `on`, whose ISA no longer optimises.
            Some(_) if self.spec.is_off() && first_difference(module.isa(), &*twin(&*self.isa)?).is_none() => {
                ctx.optimize(&*self.isa, &mut ControlPlane::default())?;
            }
            Some(difference) => return Err(Error::ForeignModule { difference }),
        }
        module.define_function(id, ctx).map_err(|error| Error::Module(Box::new(error)))
    }
}

impl fmt::Debug for Outrigger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Outrigger").field("triple", self.isa.triple()).field("spec", &self.spec).finish_non_exhaustive()
    }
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

#[cfg(feature = "module")]
fn first_difference(theirs: &dyn TargetIsa, ours: &dyn TargetIsa) -> Option<String> {
    if std::ptr::addr_eq(theirs, ours) {
        return None;
    }
    if theirs.triple() != ours.triple() {
        return Some(format!("its target is {}, not {}", theirs.triple(), ours.triple()));
    }
    let all = |isa: &dyn TargetIsa| isa.flags().iter().chain(isa.isa_flags()).collect::<Vec<_>>();
    let (theirs, ours) = all(theirs).into_iter().zip(all(ours)).find(|(a, b)| a.value_string() != b.value_string())?;
    Some(format!("its `{}` is {}, not {}", theirs.name, theirs.value_string(), ours.value_string()))
}
