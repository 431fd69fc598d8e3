//! The route for embedders that can show Outrigger more than one function of a module.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Function, UserExternalName};
use outrigger_ir::warning::warn;

use super::Outrigger;
use super::linking::TableCopy;
use super::run::Rebuild;
use crate::Error;
use crate::driver::envelope;
use crate::driver::label::label;
use crate::driver::pipeline::{Job, ROUTINE, catching};
use crate::model::module::{Facts, Runtime, name_of};
use crate::model::notes::{Event, EventKind, Notes, RuntimeNotes};
use crate::model::options::Options;
use crate::passes::calls::{self, Callee, Callees, Caller};

/// A callee as it would be inlined, once that has been asked for.
type Slot = Arc<OnceLock<Option<Arc<Callee>>>>;

/// What is known of one module, for [`Outrigger::prepare`]. The threads that compile the module share it. A JIT takes
/// the default, which learns which callees are not worth asking for again. No code is inlined from its memory.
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
    pub(super) facts: Facts,
    /// Our copy of the table, once a function has used it.
    pub(super) table: OnceLock<TableCopy>,
    callees: Mutex<HashMap<UserExternalName, Slot>>,
    /// Whether its maker uses it for one compilation under one SPEC, so that `callees` are sure to be this module's.
    is_tied: bool,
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
    /// The result serves one compilation of one module, with one `Outrigger`.
    pub fn with_runtime(mut self, runtime: Runtime) -> Self {
        self.facts.runtime = runtime;
        self.facts.plan_conventions();
        self.is_tied = true;
        self
    }

    pub fn body_range(&self, name: &UserExternalName) -> Option<std::ops::Range<usize>> {
        Some(self.facts.wasm.as_ref()?.body(name)?.range.clone())
    }

    /// Whether a caller is still likely to ask for a function.
    pub fn is_likely_to_be_inlined(&self, name: &UserExternalName) -> bool {
        let is_small = self.facts.wasm.as_ref().is_some_and(|wasm| calls::is_small_callee(wasm, name));
        is_small && !self.callees.lock().unwrap_or_else(PoisonError::into_inner).contains_key(name)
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

/// Marks this thread as translating a function for Outrigger, until it is dropped. Not a stable interface.
#[doc(hidden)]
pub struct Translating {
    was_translating: bool,
}

impl Translating {
    pub fn start() -> Self {
        Self { was_translating: IS_TRANSLATING.replace(true) }
    }

    pub fn is_under_way() -> bool {
        IS_TRANSLATING.get()
    }
}

impl Drop for Translating {
    fn drop(&mut self) {
        IS_TRANSLATING.set(self.was_translating);
    }
}

impl Outrigger {
    /// Inlines calls in a function that has just been built, and applies its module's profile. Compile it afterwards.
    ///
    /// `translate` gives the CLIF of a callee, as it was built, or `None` if that must stay a call. It is asked at most
    /// once for each callee of this function. If it calls `prepare` in turn, that does nothing.
    ///
    /// A callee's own SPEC is not known here. So it is not inlined if this one's `fast-math`, `contract` or
    /// `relaxed-traps` could change what it does.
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
        let notes = self.prepare_notes(ctx, module, None, translate)?;
        envelope::put(&mut ctx.func, &notes);
        Ok(())
    }

    /// As [`prepare`](Self::prepare), and gives what the passes must be told. For the Wasmtime flag and Outrigger's own
    /// tools. Not a stable interface.
    #[doc(hidden)]
    pub fn prepare_notes(
        &self,
        ctx: &mut Context,
        module: &ModuleInfo,
        rebuild: Rebuild,
        translate: impl Fn(&UserExternalName) -> Option<Function>,
    ) -> Result<Notes, Error> {
        let facts = &module.facts;
        let build = |name: &UserExternalName| {
            let _until_done = Translating::start();
            self.callee(translate(name)?, facts)
        };
        let options = &self.spec.options;
        let strict = Options { fast_math: false, contract: false, relaxed_traps: false, ..*options };
        let built_here = RefCell::new(HashMap::new());
        let build_once = |name: &UserExternalName| -> Option<Arc<Callee>> {
            built_here.borrow_mut().entry(name.clone()).or_insert_with(|| build(name)).clone()
        };
        self.prepare_with(ctx, facts, rebuild, &|name, fits| {
            let slot = module.slot(name);
            if module.is_tied {
                return slot.get_or_init(|| build(name)).clone().filter(|callee| fits(callee));
            }
            // What is remembered may be of another module, so it can only rule a callee out.
            let is_usable = |callee: &Arc<Callee>| fits(callee) && callee.means_the_same(&strict, options);
            slot.get_or_init(|| build_once(name)).clone().filter(is_usable)?;
            build_once(name).filter(is_usable)
        })
    }

    /// If a rewrite fails, the function is left as it was built.
    pub(super) fn prepare_with(
        &self,
        ctx: &mut Context,
        facts: &Facts,
        rebuild: Rebuild,
        callees: Callees,
    ) -> Result<Notes, Error> {
        let mut notes = envelope::read(&ctx.func);
        let Some(active) = self.active.as_ref().filter(|_| !IS_TRANSLATING.get()) else { return Ok(notes) };
        notes.wasm_index = facts.wasm.as_ref().and_then(|wasm| wasm.index(ctx.func.name.get_user()?));
        if self.steps_for(&ctx.func, &notes).is_err() {
            if facts.plan.is_some() {
                notes.table_calls = calls::prepare_for_conventions(&mut ctx.func, facts);
            }
            return Ok(notes);
        }
        if facts.wasm.is_none() {
            ctx.verify_if(&*self.isa)?;
        }
        let (runs, original) = (&|word: &str| self.spec.runs(word), OnceCell::new());
        let keep_original = |func: &Function| {
            if rebuild.is_none() {
                original.get_or_init(|| func.clone());
            }
        };
        let has_allocator = active.target.backend.is_some() && runs("regalloc");
        let rewritten = catching(|| {
            let mut caller = Caller::new(&mut ctx.func, facts, &notes.counts, runs, &keep_original);
            calls::inline(ctx, &mut caller, callees, has_allocator).map_err(|error| error.to_string())?;
            calls::globals::run(&mut ctx.func, &mut caller);
            Ok(caller)
        });
        match rewritten {
            Ok(caller) => caller.finish(&ctx.func, &mut notes),
            Err(problem) => {
                let error = Error::BrokenPass { pass: "inline", problem };
                if self.spec.options.verify {
                    return Err(error);
                }
                if let Some(original) = rebuild.map(|rebuild| rebuild()).or(original.get().cloned()) {
                    ctx.func = original;
                }
                if facts.plan.is_some() {
                    notes.table_calls = calls::prepare_for_conventions(&mut ctx.func, facts);
                }
                notes.events = vec![Event { kind: EventKind::Failed, srcloc: Default::default(), callee: None }];
                let function = label(&ctx.func, &notes);
                warn(format_args!("{function} was compiled without inlining; please report this. {error}"));
            }
        }
        add_promises(&mut notes, &ctx.func, facts);
        Ok(notes)
    }

    /// `None` if it cannot be inlined.
    pub(super) fn callee(&self, mut body: Function, facts: &Facts) -> Option<Arc<Callee>> {
        if facts.wasm.is_none() {
            cranelift_codegen::verify_function(&body, &*self.isa).ok()?;
        }
        let counts = envelope::take(&mut body).counts;
        Callee::new(body, facts, &counts, &|word| self.spec.runs(word), |body| self.find_products(body)).map(Arc::new)
    }

    fn find_products(&self, func: Function) -> Option<Function> {
        let (isa, target, source_insts) = (&*self.isa, &self.active.as_ref()?.target, func.dfg.num_insts());
        let mut ctx = Context::for_function(func);
        ctx.optimize(isa, &mut ControlPlane::default()).ok()?;
        let (spec, notes) = (&self.spec, &Notes::default());
        let job = Job { table: ROUTINE, isa, target, spec, notes, source_insts, steps: u32::MAX, before_edit: &|_| {} };
        job.run(&mut ctx, None).ok()?;
        Some(ctx.func)
    }
}

impl ModuleInfo {
    fn slot(&self, name: &UserExternalName) -> Slot {
        self.callees.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default().clone()
    }
}

/// Tells the passes what holds for every function of a wasm module.
fn add_promises(notes: &mut Notes, func: &Function, Facts { wasm, runtime, .. }: &Facts) {
    notes.runtime.sandbox = runtime.sandbox;
    let Some(wasm) = wasm.as_ref().filter(|_| !runtime.mixes_modules) else { return };
    let names = func.params.user_named_funcs();
    let reference = |name: &Option<UserExternalName>| names.keys().find(|&own| Some(&names[own]) == name.as_ref());
    notes.memory32 = wasm.has_memory32;
    notes.runtime = RuntimeNotes {
        memory_copy: reference(&runtime.memory_copy),
        memory_fill: reference(&runtime.memory_fill),
        subtype_test: reference(&runtime.subtype_test),
        memory_fields: runtime.memory_fields,
        globals: runtime.globals,
        ..notes.runtime
    };
    // The host may run at any check of fuel or of the epoch.
    let is_metered = runtime.out_of_gas.is_some() || runtime.new_epoch.is_some();
    for callee in func.dfg.ext_funcs.keys() {
        let Some(position) = name_of(func, callee).and_then(|name| wasm.position(name)) else { continue };
        if runtime.ignores_caller {
            notes.ignore_second_argument.insert(callee);
        }
        if !is_metered && !runtime.is_debugged {
            notes.callee_effects[callee] = Some(wasm.graph.node(position).effects);
        }
    }
}
