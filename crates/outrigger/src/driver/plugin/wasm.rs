//! The route for embedders that compile a WebAssembly module, and can show Outrigger more than one function.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, FuncRef, Function, UserExternalName};
use outrigger_backend::hints;

use super::Outrigger;
use crate::Error;
use crate::driver::pipeline::{Job, ROUTINE};
use crate::passes::routines;

/// A callee as it should be inlined, once that has been asked for.
type Routine = Arc<OnceLock<Option<Function>>>;

/// What is known of one WebAssembly module, for [`Outrigger::prepare`]. The threads that compile the module share
/// it, and must all use it with the same [`Outrigger`].
///
/// ```
#[doc = include_str!("../../example.txt")]
/// let module = outrigger::WasmModule::default().with_memory32(true);
/// outrigger.prepare(&mut ctx, &module, |_callee| None)?;
/// assert!(outrigger.compile(&mut ctx).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct WasmModule {
    memory32: bool,
    routines: Mutex<HashMap<UserExternalName, Routine>>,
}

impl WasmModule {
    /// Makes the promise of the SPEC word `memory32` for this module alone.
    ///
    /// ```
    /// let module = outrigger::WasmModule::default().with_memory32(true);
    /// ```
    pub fn with_memory32(self, memory32: bool) -> Self {
        Self { memory32, ..self }
    }

    /// Whether a function with this body is worth translating for [`Outrigger::prepare`].
    ///
    /// ```
    /// assert!(!outrigger::WasmModule::may_inline(&[0x00, 0x0b]));
    /// ```
    pub fn may_inline(body: &[u8]) -> bool {
        /// `__multi3` takes about 120.
        const MAX_BYTES: usize = 1024;
        const I64_MUL: u8 = 0x7e;
        body.len() <= MAX_BYTES && body.iter().filter(|&&byte| byte == I64_MUL).count() >= 2
    }
}

impl Outrigger {
    /// Applies what only the whole module knows to a function that has just been translated. Compile it afterwards.
    ///
    /// `translate` gives the CLIF of a callee that may be inlined, or `None`. It is asked once for each callee in the
    /// module. If it calls `prepare` in turn, it must give `None` for any function that makes calls.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// outrigger.prepare(&mut ctx, &outrigger::WasmModule::default(), |_callee| None)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prepare(
        &self,
        ctx: &mut Context,
        module: &WasmModule,
        translate: impl Fn(&UserExternalName) -> Option<Function>,
    ) -> Result<(), Error> {
        if self.active.is_none() || !self.spec.runs("wide") || self.spec.steps_for(&ctx.func.name).is_none() {
            return Ok(());
        }
        if module.memory32 {
            hints::promise_memory32(&mut ctx.func);
        }
        let callees = ctx.func.dfg.ext_funcs.iter().filter_map(|(callee, data)| {
            let ExternalName::User(name) = data.name else { return None };
            let name = &ctx.func.params.user_named_funcs()[name];
            let routine =
                module.routines.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default().clone();
            routine.get_or_init(|| self.routine(translate(name)?)).is_some().then_some((callee, routine))
        });
        let callees: Vec<(FuncRef, Routine)> = callees.collect();
        if !callees.is_empty() {
            let bodies = callees.iter().filter_map(|(callee, routine)| Some((*callee, routine.get()?.as_ref()?)));
            routines::inline(ctx, &Vec::from_iter(bodies))?;
        }
        Ok(())
    }

    /// `func` as it should be inlined, if it should be.
    fn routine(&self, func: Function) -> Option<Function> {
        let (isa, (_, target), source_insts) = (&*self.isa, self.active.as_ref()?, func.dfg.num_insts());
        let mut ctx = Context::for_function(func);
        ctx.optimize(isa, &mut ControlPlane::default()).ok()?;
        Job { table: ROUTINE, isa, target, spec: &self.spec, source_insts, steps: u32::MAX }
            .run(&mut ctx, None)
            .ok()?;
        routines::is_routine(&ctx.func).then_some(ctx.func)
    }
}
