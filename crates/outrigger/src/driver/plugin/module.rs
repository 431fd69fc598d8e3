//! The route for embedders that use `cranelift-module`.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{FuncId, Module};

use super::{Outrigger, twin};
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
        self.define(module, id, ctx, None)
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
        self.define(module, id, ctx, Some(&mut report))?;
        Ok(report)
    }

    fn define<M>(&self, module: &mut M, id: FuncId, ctx: &mut Context, report: Option<&mut Report>) -> Result<(), Error>
    where
        M: Module + ?Sized,
    {
        match first_difference(module.isa(), &**self.lowering_isa()) {
            None => {}
            // `off` may serve a module that was built for `on`, whose ISA no longer optimises.
            Some(_) if self.spec.is_off() && first_difference(module.isa(), &*twin(&*self.isa)?).is_none() => {
                ctx.optimize(&*self.isa, &mut ControlPlane::default())?;
            }
            Some(difference) => return Err(Error::ForeignModule { difference }),
        }
        self.compile_by(ctx, report, |ctx, _| module.define_function(id, ctx).map_err(Box::new))?.map_err(Error::Module)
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
