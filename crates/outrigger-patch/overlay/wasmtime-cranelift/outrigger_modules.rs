//! Shows Outrigger the module round each function.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use outrigger::ModuleInfo;
use wasmparser::{BinaryReader, FuncToValidate, FunctionBody, ValidatorId, ValidatorResources, WasmModuleResources};
use wasmtime_environ::{CompileError, FuncKey, FunctionBodyData, ModuleTranslation, StaticModuleIndex, Tunables};

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

/// The first thread that needs a module reads it.
type Shared = OnceLock<Arc<ModuleInfo>>;

/// The modules that some thread is working on. Nothing tells us when a compilation ends, so the threads own them.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<Key, Weak<Shared>>>);

thread_local! {
    /// The module of this thread's latest function. Wasmtime hands out functions in runs, module by module.
    static LATEST: RefCell<Option<(Key, Arc<Shared>)>> = const { RefCell::new(None) };
}

/// A function that has just been translated.
pub(crate) struct Caller<'a, 'data> {
    pub translation: &'a ModuleTranslation<'data>,
    pub tunables: &'a Tunables,
    pub validator: FuncToValidate<ValidatorResources>,
}

pub(crate) fn copy(validator: &FuncToValidate<ValidatorResources>) -> FuncToValidate<ValidatorResources> {
    FuncToValidate { resources: validator.resources.clone(), ..*validator }
}

impl Caller<'_, '_> {
    /// `translate` gives the CLIF of another function of the module.
    pub(crate) fn prepare(
        &self,
        hook: &crate::outrigger_hook::Hook,
        context: &mut Context,
        translate: impl Fn(FuncKey, FunctionBodyData<'_>) -> Option<Function>,
    ) -> Result<(), CompileError> {
        let Some(outrigger) = &hook.outrigger else { return Ok(()) };
        let known = hook.modules.known(self.translation, self.tunables);
        let prepared = outrigger.prepare(context, &known, |name| self.callee(name, &known, &translate));
        prepared.map_err(|error| CompileError::Codegen(error.to_string()))
    }

    /// A body that is not valid gives `None` here, and its error when its own turn comes.
    fn callee(
        &self,
        name: &UserExternalName,
        known: &ModuleInfo,
        translate: impl Fn(FuncKey, FunctionBodyData<'_>) -> Option<Function>,
    ) -> Option<Function> {
        let (range, key) = (known.body_range(name)?, FuncKey::from_raw_parts(name.namespace, name.index));
        let FuncKey::DefinedWasmFunction(_, defined) = key else { return None };
        let index = self.translation.module.func_index(defined).as_u32();
        let ty = self.validator.resources.type_index_of_function(index)?;
        let start = usize::try_from(self.translation.wasm_module_offset).ok()?;
        let bytes = self.translation.wasm.get(range.start - start..range.end - start)?;
        let body = FunctionBody::new(BinaryReader::new_features(bytes, range.start, self.validator.features));
        let input = FunctionBodyData { body, validator: FuncToValidate { index, ty, ..copy(&self.validator) } };
        translate(key, input)
    }
}

impl Modules {
    fn known(&self, translation: &ModuleTranslation, tunables: &Tunables) -> Arc<ModuleInfo> {
        let key = (translation.get_types().as_ref().id(), translation.module_index());
        let shared = LATEST.with_borrow_mut(|latest| {
            latest.take_if(|(other, _)| *other != key);
            latest.get_or_insert_with(|| (key, self.shared(key))).1.clone()
        });
        let read = || {
            log::debug!(target: "outrigger", "reading module {}", key.1.as_u32());
            Arc::new(crate::outrigger_describe::module(translation, tunables))
        };
        shared.get_or_init(read).clone()
    }

    fn shared(&self, key: Key) -> Arc<Shared> {
        let mut modules = self.0.lock().unwrap();
        modules.retain(|_, module| module.strong_count() > 0);
        let shared = modules.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        modules.insert(key, Arc::downgrade(&shared));
        shared
    }
}
