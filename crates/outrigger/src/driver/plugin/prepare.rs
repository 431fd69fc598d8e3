//! The route for embedders that can show Outrigger more than one function of a module.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, Function, UserExternalName};
use outrigger_backend::hints;

use super::Outrigger;
use crate::Error;
use crate::analysis::runtime::Fields;
use crate::driver::label;
use crate::driver::pipeline::{Job, ROUTINE};
use crate::model::module::{Facts, Runtime};
use crate::passes::calls::{self, Callee, Caller};

/// A callee as it would be inlined, once that has been asked for.
type Slot = Arc<OnceLock<Option<Arc<Callee>>>>;

/// What is known of one module, for [`Outrigger::prepare`]. The threads that compile the module share it, and must all
/// use it with the same [`Outrigger`]. A JIT takes the default, which knows nothing and remembers its callees.
///
/// ```
#[doc = include_str!("../../example.txt")]
/// let module = outrigger::ModuleInfo::default();
/// outrigger.prepare(&mut ctx, &module, |_callee| None)?;
/// assert!(outrigger.compile(&mut ctx).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct ModuleInfo {
    facts: Facts,
    callees: Mutex<HashMap<UserExternalName, Slot>>,
}

#[cfg(feature = "wasm")]
impl ModuleInfo {
    /// Reads a WebAssembly module's small functions, memories and profile. It needs the feature `wasm`.
    ///
    /// The CLIF's source locations must be offsets in `binary`, with `offset` added. Its first function with a body is
    /// named `first` in CLIF, and the others have the indices after that.
    ///
    /// ```
    /// let module = outrigger::ModuleInfo::from_wasm(b"\0asm\x01\0\0\0", 0, Default::default());
    /// ```
    pub fn from_wasm(binary: &[u8], offset: usize, first: UserExternalName) -> Self {
        let wasm = crate::model::module::Wasm { first, ..crate::model::wasm::read(binary, offset) };
        Self { facts: Facts { wasm: Some(wasm), ..Facts::default() }, ..Self::default() }
    }
}

/// For the Wasmtime flag and Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
impl ModuleInfo {
    pub fn with_runtime(mut self, runtime: Runtime) -> Self {
        self.facts.runtime = runtime;
        self
    }

    pub fn body_range(&self, name: &UserExternalName) -> Option<std::ops::Range<usize>> {
        Some(self.facts.wasm.as_ref()?.body(name)?.range.clone())
    }

    /// How often the profile's runs called a function, and its share of the instructions that they executed.
    pub fn heat(&self, name: &UserExternalName) -> Option<(u64, f64)> {
        let wasm = self.facts.wasm.as_ref()?;
        let crate::model::module::Profile::Counted(counts) = &wasm.body(name)?.profile else { return None };
        Some((counts.calls, counts.work as f64 / f64::from(wasm.work.max(1.0))))
    }
}

thread_local! {
    /// Set while the embedder translates a callee, on the way to which it may call `prepare` again.
    static IS_TRANSLATING: Cell<bool> = const { Cell::new(false) };
}

struct Translating;

impl Drop for Translating {
    fn drop(&mut self) {
        IS_TRANSLATING.set(false);
    }
}

impl Outrigger {
    /// Inlines calls in a function that has just been built, and applies its module's profile. Compile it afterwards.
    ///
    /// `translate` gives the CLIF of a callee, as it was built, or `None` if that must stay a call. It is asked at most
    /// once for each callee in the module. If it calls `prepare` in turn, that does nothing.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// outrigger.prepare(&mut ctx, &outrigger::ModuleInfo::default(), |_callee| None)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prepare(
        &self,
        ctx: &mut Context,
        module: &ModuleInfo,
        translate: impl Fn(&UserExternalName) -> Option<Function>,
    ) -> Result<(), Error> {
        let Some((_, target)) = self.active.as_ref().filter(|_| !IS_TRANSLATING.get()) else { return Ok(()) };
        let (facts, runs) = (&module.facts, &|word: &str| self.spec.runs(word));
        let index = facts.wasm.as_ref().and_then(|wasm| wasm.index(ctx.func.name.get_user()?));
        index.into_iter().for_each(|index| label::attach(&mut ctx.func, index));
        if self.spec.steps_for(&ctx.func).is_none() {
            return Ok(());
        }
        if facts.wasm.is_none() {
            ctx.verify_if(&*self.isa)?;
        }
        let callees = |name: &UserExternalName| {
            let slot =
                module.callees.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default().clone();
            let callee = slot.get_or_init(|| {
                IS_TRANSLATING.set(true);
                let _until_done = Translating;
                let body = translate(name)?;
                let is_valid = facts.wasm.is_some() || cranelift_codegen::verify_function(&body, &*self.isa).is_ok();
                is_valid.then(|| Callee::new(body, facts, runs, |body| self.find_products(body)))?.map(Arc::new)
            });
            callee.clone()
        };
        let mut caller = Caller::new(&mut ctx.func, facts, runs);
        calls::inline(ctx, &mut caller, &callees, target.backend.is_some() && runs("regalloc"))?;
        caller.finish(&mut ctx.func);
        if let Some(wasm) = facts.wasm.as_ref().filter(|_| !facts.runtime.mixes_modules) {
            if wasm.has_memory32 {
                hints::promise_memory32(&mut ctx.func);
            }
            Fields::attach(&mut ctx.func, &facts.runtime);
            if facts.runtime.ignores_caller {
                hints::promise_unread_parameter(&mut ctx.func, |func, callee| match func.dfg.ext_funcs[callee].name {
                    ExternalName::User(name) => wasm.body(&func.params.user_named_funcs()[name]).is_some(),
                    _ => false,
                });
            }
        }
        Ok(())
    }

    fn find_products(&self, func: Function) -> Option<Function> {
        let (isa, (_, target), source_insts) = (&*self.isa, self.active.as_ref()?, func.dfg.num_insts());
        let mut ctx = Context::for_function(func);
        ctx.optimize(isa, &mut ControlPlane::default()).ok()?;
        Job { table: ROUTINE, isa, target, spec: &self.spec, source_insts, steps: u32::MAX }
            .run(&mut ctx, None)
            .ok()?;
        Some(ctx.func)
    }
}
