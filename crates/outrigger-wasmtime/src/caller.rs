//! Shows Outrigger the module round a function that has just been translated.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use outrigger::cranelift_codegen::ir::{Function, UserExternalName};
use outrigger::cranelift_codegen::isa::TargetIsa;
use outrigger::cranelift_codegen::{CompiledCode, Context};
use outrigger::{Link, Notes, Outrigger, Translating};
use wasmtime_environ::wasmparser::{BinaryReader, FuncToValidate, FunctionBody, WasmModuleResources};
use wasmtime_environ::{
    CompileError, CompiledFunctionBody, FuncKey, FunctionBodyData, Inlining, ModuleTranslation, Tunables,
};

use crate::describe;
use crate::hook::{Compiled, Hook, Progress};
use crate::modules::{Early, Known};

/// Gives the CLIF of any function of the module, or `None` if its body is not valid.
type Translate<'a> = &'a dyn Fn(FuncKey, FunctionBodyData<'_>) -> Option<Translated>;

/// Wasmtime's way to compile a function.
pub(crate) type Lower<'a> = &'a mut dyn FnMut(&mut Context, &dyn TargetIsa) -> Result<CompiledCode, CompileError>;

thread_local! {
    /// Their tables serve again. Only small functions are compiled in them.
    static CONTEXTS: RefCell<Vec<Context>> = const { RefCell::new(Vec::new()) };
}

pub struct Caller<'a, 'data> {
    hook: &'a Hook,
    outrigger: &'a Outrigger,
    translation: &'a ModuleTranslation<'data>,
    tunables: &'a Tunables,
    known: Arc<Known>,
    name: UserExternalName,
    input: FunctionBodyData<'a>,
    translate: Translate<'a>,
}

pub struct Translated {
    pub func: Function,
    pub needs_gc_heap: bool,
}

/// The context in what `compile_function` has returned. Its type differs between releases, and is that of the pool's.
pub fn take_context<T: 'static>(_pool: &Mutex<Vec<T>>, body: &mut CompiledFunctionBody) -> T {
    let context = body.code.downcast_mut::<Option<T>>().expect("Wasmtime returns a context of the type that it pools");
    context.take().expect("the function has not been compiled")
}

fn copy<'a>(FunctionBodyData { body, validator }: &FunctionBodyData<'a>) -> FunctionBodyData<'a> {
    let validator = FuncToValidate { resources: validator.resources.clone(), ..*validator };
    FunctionBodyData { body: body.clone(), validator }
}

impl<'a, 'data> Caller<'a, 'data> {
    /// `None` if the function is to be left to Wasmtime.
    pub fn new(
        hook: &'a Hook,
        translation: &'a ModuleTranslation<'data>,
        tunables: &'a Tunables,
        key: FuncKey,
        input: &FunctionBodyData<'a>,
        translate: Translate<'a>,
    ) -> Option<Self> {
        let outrigger = hook.outrigger.as_ref().filter(|_| !Translating::is_under_way())?;
        let (known, name) = (hook.modules.known(translation, tunables), describe::name(key));
        Some(Self { hook, outrigger, translation, tunables, known, name, input: copy(input), translate })
    }

    /// The function and its code, if it is compiled before its callers or one of those has had it translated.
    pub fn take_early(&self, lower: Lower) -> Option<(Translated, Progress)> {
        let done = if self.known.info.early_height(&self.name).is_some() {
            let early = self.known.early(&self.name);
            early.get_or_init(|| self.compile_early(&self.name, lower)).done.lock().unwrap().take()
        } else if self.tunables.inlining == Inlining::No {
            self.compile_apart(&self.name, self.known.take_translation(&self.name)?, false, lower)
        } else {
            None
        };
        done.map(|(translated, compiled)| (translated, Progress::Compiled(Box::new(Ok(compiled)))))
    }

    /// `context` has the function, as Wasmtime has translated it.
    pub fn compile(self, context: &mut Context, lower: Lower) -> Result<Progress, CompileError> {
        self.known.keep_for_callers(&self.name, &context.func);
        let notes = self.prepare(&self.name, context)?;
        Ok(if self.tunables.inlining == Inlining::No {
            Progress::Compiled(Box::new(self.compile_prepared(&self.name, context, &notes, false, lower)))
        } else {
            Progress::Prepared(Box::new(notes))
        })
    }

    fn prepare(&self, name: &UserExternalName, context: &mut Context) -> Result<Notes, CompileError> {
        let rebuild = || self.translate_again(name);
        // A body that is not valid gives `None` here, and its error when its own turn comes. The runtime makes a GC heap
        // for the whole module if any of its functions needs one.
        let callee = |name: &UserExternalName| self.known.callee(name, || self.translate(name));
        let notes = self.outrigger.prepare_notes(context, &self.known.info, Some(&rebuild), callee);
        notes.map_err(|error| CompileError::Codegen(error.to_string()))
    }

    /// The plan caps the depth of the calls below an early function, and so that of this recursion.
    fn compile_prepared(
        &self,
        name: &UserExternalName,
        context: &mut Context,
        notes: &Notes,
        is_early: bool,
        lower: Lower,
    ) -> Result<Compiled, CompileError> {
        let (mut clobbers, own_height) = (HashMap::new(), self.known.info.early_height(name).unwrap_or(u32::MAX));
        for callee in context.func.params.user_named_funcs().values() {
            // From Wasmtime 51 a `ref.func` names a function too, which may be waiting for this one.
            if self.known.info.early_height(callee).is_some_and(|height| height < own_height) {
                let early = self.known.early(callee);
                clobbers.insert(callee.clone(), early.get_or_init(|| self.compile_early(callee, lower)).clobbers);
            }
        }
        let clobbers_of = |callee: &UserExternalName| clobbers.get(callee).copied().flatten();
        let (link, rebuild) = (Link::new(&self.known.info, &clobbers_of, is_early), || self.translate_again(name));
        self.hook.compile(self.outrigger, context, notes, Some(&rebuild), link, lower)
    }

    fn compile_early(&self, name: &UserExternalName, lower: Lower) -> Early {
        let translate = || self.translate(name).inspect(|new| self.known.keep_for_callers(name, &new.func));
        let Some(translated) = self.known.take_translation(name).or_else(translate) else { return Early::default() };
        let done = self.compile_apart(name, translated, true, lower);
        let clobbers = done.as_ref().and_then(|(_, compiled)| compiled.linkage.convention?.clobbers);
        Early { clobbers, done: Mutex::new(done) }
    }

    /// In a context that is not Wasmtime's. If that fails, Wasmtime compiles the function again and reports the error.
    fn compile_apart(
        &self,
        name: &UserExternalName,
        Translated { func, needs_gc_heap }: Translated,
        is_early: bool,
        lower: Lower,
    ) -> Option<(Translated, Compiled)> {
        let mut context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap_or_else(Context::new);
        context.func = func;
        let notes = self.prepare(name, &mut context).ok()?;
        let compiled = self.compile_prepared(name, &mut context, &notes, is_early, lower).ok()?;
        let func = std::mem::replace(&mut context.func, Function::new());
        context.clear();
        CONTEXTS.with_borrow_mut(|spare| spare.push(context));
        Some((Translated { func, needs_gc_heap }, compiled))
    }

    fn translate_again(&self, name: &UserExternalName) -> Function {
        self.translate(name).expect("it has been translated before").func
    }

    fn translate(&self, name: &UserExternalName) -> Option<Translated> {
        let key = FuncKey::from_raw_parts(name.namespace, name.index);
        let input = if *name == self.name { copy(&self.input) } else { self.input_of(name, key)? };
        let _until_done = Translating::start();
        (self.translate)(key, input)
    }

    fn input_of(&self, name: &UserExternalName, key: FuncKey) -> Option<FunctionBodyData<'a>> {
        let (range, FuncKey::DefinedWasmFunction(_, defined)) = (self.known.info.body_range(name)?, key) else {
            return None;
        };
        let (index, validator) = (self.translation.module.func_index(defined).as_u32(), copy(&self.input).validator);
        let ty = validator.resources.type_index_of_function(index)?;
        let start = usize::try_from(self.translation.wasm_module_offset).ok()?;
        let bytes = self.translation.wasm.get(range.start - start..range.end - start)?;
        let body = FunctionBody::new(BinaryReader::new_features(bytes, range.start as _, validator.features));
        Some(FunctionBodyData { body, validator: FuncToValidate { index, ty, ..validator } })
    }
}
