//! Shows Outrigger what only the whole module knows: the routines that a function calls, and its memories' sizes.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use outrigger::WasmModule;
use wasmparser::{
    BinaryReader, FuncToValidate, FunctionBody, Operator, Parser, Payload, ValidatorId, ValidatorResources,
    WasmModuleResources,
};
use wasmtime_environ::{
    CompileError, DefinedFuncIndex, FuncKey, FunctionBodyData, IndexType, Inlining, ModuleTranslation,
    StaticModuleIndex, Tunables,
};

/// How many modules' routines are kept. One that has been dropped is only searched again.
const MAX_MODULES: usize = 8;

struct Known {
    module: WasmModule,
    /// The bodies that may be routines.
    candidates: BTreeMap<DefinedFuncIndex, Range<usize>>,
}

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(Key, Arc<Known>)>>);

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
        let prepared = outrigger.prepare(context, &known.module, |name| self.callee(name, &known, &translate));
        prepared.map_err(|error| CompileError::Codegen(error.to_string()))
    }

    /// A body that is not valid gives `None` here, and its error when its own turn comes.
    fn callee(
        &self,
        name: &UserExternalName,
        known: &Known,
        translate: impl Fn(FuncKey, FunctionBodyData<'_>) -> Option<Function>,
    ) -> Option<Function> {
        let key = FuncKey::from_raw_parts(name.namespace, name.index);
        let FuncKey::DefinedWasmFunction(module, defined) = key else { return None };
        let range = known.candidates.get(&defined).filter(|_| module == self.translation.module_index())?;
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
    fn known(&self, translation: &ModuleTranslation, tunables: &Tunables) -> Arc<Known> {
        let key = (translation.get_types().as_ref().id(), translation.module_index());
        let mut modules = self.0.lock().unwrap();
        if let Some((_, known)) = modules.iter().find(|(other, _)| *other == key) {
            return known.clone();
        }
        let payloads = Parser::new(translation.wasm_module_offset).parse_all(translation.wasm).map_while(Result::ok);
        let module = payloads.take_while(|payload| !matches!(payload, Payload::End(_)));
        let bodies =
            module.filter_map(|payload| if let Payload::CodeSectionEntry(body) = payload { Some(body) } else { None });
        // Each of these can tell that a call was made.
        let sees_calls =
            tunables.consume_fuel || tunables.epoch_interruption || tunables.debug_native || tunables.debug_guest;
        let found = bodies.zip(0..).take_while(|_| !sees_calls).filter(|(body, _)| may_be_routine(body));
        // Wasmtime's own inlining may bring in code that uses another module's memories.
        let memory32 = tunables.inlining == Inlining::No
            && translation.module.memories.values().all(|memory| memory.idx_type == IndexType::I32);
        let known = Arc::new(Known {
            module: WasmModule::default().with_memory32(memory32),
            candidates: found.map(|(body, index)| (DefinedFuncIndex::from_u32(index), body.range())).collect(),
        });
        modules.truncate(MAX_MODULES - 1);
        modules.push_front((key, known.clone()));
        known
    }
}

/// A quick test, to spare translating the rest. Since it passes only leaves, translating one asks for no other.
fn may_be_routine(body: &FunctionBody) -> bool {
    let (true, Ok(operators)) = (WasmModule::may_inline(body.as_bytes()), body.get_operators_reader()) else {
        return false;
    };
    operators.into_iter().all(|operator| {
        !matches!(operator, Ok(Operator::Call { .. } | Operator::ReturnCall { .. } | Operator::Loop { .. }) | Err(_))
    })
}
