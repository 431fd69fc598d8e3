//! What the Wasmtime flag and the command need beyond the public interface.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function};
use cranelift_codegen::isa::TargetIsa;
use outrigger_backend::marks::Mark;

use super::Outrigger;
use crate::passes::wide::routines;
use crate::pipeline::{self, Job};
use crate::{Error, Report};

/// For the Wasmtime flag, which can see a whole module, and for Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
impl Outrigger {
    /// Optimises `ctx.func`, and has `lower` compile it with the ISA that it is given.
    pub fn compile_by<T, E>(
        &self,
        ctx: &mut Context,
        report: Option<&mut Report>,
        lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        self.run_table(pipeline::PIPELINE, ctx, report, lower)
    }

    pub fn inlines_routines(&self) -> bool {
        self.active.is_some() && self.spec.runs("wide")
    }

    /// `func` as it should be inlined, if it should be.
    pub fn routine(&self, func: Function) -> Option<Function> {
        let (isa, (_, target), source_insts) = (&*self.isa, self.active.as_ref()?, func.dfg.num_insts());
        let mut ctx = Context::for_function(func);
        ctx.optimize(isa, &mut ControlPlane::default()).ok()?;
        let job = Job { table: pipeline::ROUTINE, isa, target, spec: &self.spec, source_insts, steps: u32::MAX };
        job.run(&mut ctx, None).ok()?;
        routines::is_routine(&ctx.func).then_some(ctx.func)
    }

    /// Inlines what [`routine`](Self::routine) gave, for callees in ascending order.
    pub fn inline_routines(&self, ctx: &mut Context, callees: &[(FuncRef, &Function)]) -> Result<(), Error> {
        if self.spec.steps_for(&ctx.func.name).is_some() {
            routines::inline(ctx, callees)?;
        }
        Ok(())
    }

    /// Makes the promise of `memory32` for this function alone.
    pub fn promise_memory32(&self, func: &mut Function) {
        Mark::Memory32.set(func);
    }
}
