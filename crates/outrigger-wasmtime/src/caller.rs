//! Shows Outrigger the module round a function that has just been translated.

use std::sync::Mutex;

use outrigger::cranelift_codegen::ir::{Function, UserExternalName};
use outrigger::cranelift_codegen::isa::TargetIsa;
use outrigger::cranelift_codegen::{CompiledCode, Context};
use outrigger::{ModuleInfo, Outrigger, Translating};
use wasmtime_environ::wasmparser::{BinaryReader, FuncToValidate, FunctionBody, WasmModuleResources};
use wasmtime_environ::{
    CompileError, CompiledFunctionBody, FuncKey, FunctionBodyData, Inlining, ModuleTranslation, Tunables,
};

use crate::hook::{Hook, Progress};

pub struct Caller<'a, 'data> {
    hook: &'a Hook,
    outrigger: &'a Outrigger,
    translation: &'a ModuleTranslation<'data>,
    tunables: &'a Tunables,
    key: FuncKey,
    input: FunctionBodyData<'a>,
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
    ) -> Option<Self> {
        let outrigger = hook.outrigger.as_ref().filter(|_| !Translating::is_under_way())?;
        Some(Self { hook, outrigger, translation, tunables, key, input: copy(input) })
    }

    /// `translate` gives the CLIF of any function of the module, and `lower` is Wasmtime's way to compile one.
    pub fn compile(
        self,
        context: &mut Context,
        translate: impl Fn(FuncKey, FunctionBodyData<'_>) -> Option<Translated>,
        lower: impl FnMut(&mut Context, &dyn TargetIsa) -> Result<CompiledCode, CompileError>,
    ) -> Result<Progress, CompileError> {
        let translate = |key, input| {
            let _until_done = Translating::start();
            translate(key, input)
        };
        let rebuild = || translate(self.key, copy(&self.input)).expect("it has been translated before").func;
        let known = self.hook.modules.known(self.translation, self.tunables);
        // A body that is not valid gives `None` here, and its error when its own turn comes.
        let callee = |name: &UserExternalName| {
            let (key, input) = self.callee(name, &known)?;
            translate(key, input).filter(|callee| !callee.needs_gc_heap).map(|callee| callee.func)
        };
        let notes = self.outrigger.prepare_notes(context, &known, Some(&rebuild), callee);
        let notes = notes.map_err(|error| CompileError::Codegen(error.to_string()))?;
        Ok(if self.tunables.inlining == Inlining::No {
            Progress::Compiled(Box::new(self.hook.compile(self.outrigger, context, &notes, Some(&rebuild), lower)))
        } else {
            Progress::Prepared(notes)
        })
    }

    fn callee(&self, name: &UserExternalName, known: &ModuleInfo) -> Option<(FuncKey, FunctionBodyData<'a>)> {
        let (range, key) = (known.body_range(name)?, FuncKey::from_raw_parts(name.namespace, name.index));
        let FuncKey::DefinedWasmFunction(_, defined) = key else { return None };
        let (index, validator) = (self.translation.module.func_index(defined).as_u32(), copy(&self.input).validator);
        let ty = validator.resources.type_index_of_function(index)?;
        let start = usize::try_from(self.translation.wasm_module_offset).ok()?;
        let bytes = self.translation.wasm.get(range.start - start..range.end - start)?;
        let body = FunctionBody::new(BinaryReader::new_features(bytes, range.start as _, validator.features));
        Some((key, FunctionBodyData { body, validator: FuncToValidate { index, ty, ..validator } }))
    }
}
