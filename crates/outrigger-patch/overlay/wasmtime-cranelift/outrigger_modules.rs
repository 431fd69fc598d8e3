//! Shows Outrigger the module round each function.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use outrigger::ModuleInfo;
use wasmparser::{BinaryReader, FuncToValidate, FunctionBody, ValidatorId, ValidatorResources, WasmModuleResources};
use wasmtime_environ::{CompileError, FuncKey, FunctionBodyData, ModuleTranslation, StaticModuleIndex, Tunables};

/// How many modules are kept. One that has been dropped is only read again.
const MAX_MODULES: usize = 8;

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(Key, Arc<ModuleInfo>)>>);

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
        let mut modules = self.0.lock().unwrap();
        if let Some((_, known)) = modules.iter().find(|(other, _)| *other == key) {
            return known.clone();
        }
        let known = Arc::new(crate::outrigger_describe::module(translation, tunables));
        modules.truncate(MAX_MODULES - 1);
        modules.push_front((key, known.clone()));
        known
    }
}
