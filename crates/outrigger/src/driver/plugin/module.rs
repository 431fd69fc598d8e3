//! The route for embedders that use `cranelift-module`.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_module::{FuncId, Module};
use outrigger_backend::Holder;

use super::route::Routes;
use super::{Outrigger, Request};
use crate::driver::pipeline::PIPELINE;
use crate::{Error, Report};

impl Outrigger {
    /// Optimises and defines a function, in place of `module.define_function(id, ctx)`.
    ///
    /// The module must be built on [`isa`](Self::isa), of this value or of another made from the same ISA.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    /// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
    /// outrigger.define_function(&mut module, id, &mut ctx)?;
    /// module.finalize_definitions()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn define_function<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context) -> Result<(), Error>
    where
        M: Module + ?Sized,
    {
        self.define(module, id, ctx, Request::default(), &mut ControlPlane::default())
    }

    /// As [`define_function`](Self::define_function), and says what the passes did.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    /// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
    /// let report = outrigger.define_function_with_report(&mut module, id, &mut ctx)?;
    /// assert!(!report.remarks().is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn define_function_with_report<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context) -> Result<Report, Error>
    where
        M: Module + ?Sized,
    {
        let mut report = Report::default();
        self.define(module, id, ctx, Request::reporting(&mut report), &mut ControlPlane::default())?;
        Ok(report)
    }

    pub(super) fn define<M: Module + ?Sized>(
        &self,
        module: &mut M,
        id: FuncId,
        ctx: &mut Context,
        request: Request,
        control_plane: &mut ControlPlane,
    ) -> Result<(), Error> {
        if let Some(isa) = self.optimizer_missing_from(module.isa())? {
            ctx.optimize(&*isa, control_plane)?;
        }
        let define = |ctx: &mut Context, _: &dyn TargetIsa| {
            module.define_function_with_control_plane(id, ctx, control_plane).map_err(Box::new)
        };
        self.run_table(PIPELINE, Holder::Embedder, ctx, request, define)?.map_err(Error::Module)
    }

    /// Checks that this can serve a module on `theirs`. `off` may serve one that was built for `on`, whose ISA no longer
    /// optimises, and then this gives the ISA that does.
    pub(super) fn optimizer_missing_from(&self, theirs: &dyn TargetIsa) -> Result<Option<OwnedTargetIsa>, Error> {
        let Some(difference) = first_difference(theirs, &**self.public_isa()) else { return Ok(None) };
        if self.active.is_none() {
            let route = Routes::new(&self.isa, false)?.of(Holder::Embedder).clone();
            if first_difference(theirs, &*route.lowering).is_none() {
                return Ok(Some(route.optimizing));
            }
        }
        Err(Error::ForeignModule { difference })
    }
}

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
