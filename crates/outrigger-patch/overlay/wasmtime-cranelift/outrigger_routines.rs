//! Shows Outrigger what only the whole module knows: the routines that a function calls, and its memories' sizes.

#![cfg_attr(clippy, deny(warnings, clippy::all))]

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, FuncRef, Function};
use outrigger::Outrigger;
use wasmparser::{
    BinaryReader, FuncToValidate, FunctionBody, Operator, Parser, Payload, ValidatorId, ValidatorResources,
    WasmModuleResources,
};
use wasmtime_environ::{
    CompileError, DefinedFuncIndex, FuncKey, FunctionBodyData, IndexType, Inlining, ModuleTranslation,
    StaticModuleIndex, Tunables,
};

/// No longer body is looked at. `__multi3` takes about 120 bytes.
const MAX_BODY_BYTES: usize = 1024;

/// How many modules' routines are kept. One that has been dropped is only searched again.
const MAX_MODULES: usize = 8;

/// The bodies that may be routines, each with its CLIF once that has been asked for.
type Candidates = BTreeMap<DefinedFuncIndex, (Range<usize>, OnceLock<Option<Function>>)>;

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

#[derive(Default)]
pub(crate) struct Modules(Mutex<VecDeque<(Key, Arc<Candidates>)>>);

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
        let Some(outrigger) = hook.outrigger.as_ref().filter(|outrigger| outrigger.inlines_routines()) else {
            return Ok(());
        };
        let (module, tunables) = (&self.translation.module, self.tunables);
        // Wasmtime's own inlining may bring in code that uses another module's memories.
        if tunables.inlining == Inlining::No && module.memories.values().all(|memory| memory.idx_type == IndexType::I32)
        {
            outrigger.promise_memory32(&mut context.func);
        }
        // Each of these can tell that a call was made.
        if tunables.consume_fuel || tunables.epoch_interruption || tunables.debug_native || tunables.debug_guest {
            return Ok(());
        }
        let (func, mut candidates) = (&context.func, None);
        let callees: Vec<(FuncRef, DefinedFuncIndex)> = func
            .dfg
            .ext_funcs
            .iter()
            .filter_map(|(callee, data)| Some((callee, self.defined(func, &data.name)?)))
            .collect();
        let candidates = (!callees.is_empty()).then(|| &**candidates.insert(hook.modules.candidates(self.translation)));
        let routines = callees.into_iter().filter_map(|(callee, index)| {
            let (range, routine) = candidates?.get(&index)?;
            Some((callee, routine.get_or_init(|| self.routine(outrigger, index, range, &translate)).as_ref()?))
        });
        match &routines.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            routines => {
                outrigger.inline_routines(context, routines).map_err(|error| CompileError::Codegen(error.to_string()))
            }
        }
    }

    /// The function of this module that `name` stands for.
    fn defined(&self, caller: &Function, name: &ExternalName) -> Option<DefinedFuncIndex> {
        let ExternalName::User(name) = name else { return None };
        let name = &caller.params.user_named_funcs()[*name];
        match FuncKey::from_raw_parts(name.namespace, name.index) {
            FuncKey::DefinedWasmFunction(module, index) if module == self.translation.module_index() => Some(index),
            _ => None,
        }
    }

    /// A body that is not valid gives `None` here, and its error when its own turn comes.
    fn routine(
        &self,
        outrigger: &Outrigger,
        defined: DefinedFuncIndex,
        range: &Range<usize>,
        translate: impl Fn(FuncKey, FunctionBodyData<'_>) -> Option<Function>,
    ) -> Option<Function> {
        let index = self.translation.module.func_index(defined).as_u32();
        let ty = self.validator.resources.type_index_of_function(index)?;
        let start = usize::try_from(self.translation.wasm_module_offset).ok()?;
        let bytes = self.translation.wasm.get(range.start - start..range.end - start)?;
        let body = FunctionBody::new(BinaryReader::new_features(bytes, range.start, self.validator.features));
        let input = FunctionBodyData { body, validator: FuncToValidate { index, ty, ..copy(&self.validator) } };
        outrigger.routine(translate(FuncKey::DefinedWasmFunction(self.translation.module_index(), defined), input)?)
    }
}

impl Modules {
    fn candidates(&self, translation: &ModuleTranslation) -> Arc<Candidates> {
        let key = (translation.get_types().as_ref().id(), translation.module_index());
        let mut modules = self.0.lock().unwrap();
        if let Some((_, candidates)) = modules.iter().find(|(known, _)| *known == key) {
            return candidates.clone();
        }
        let payloads = Parser::new(translation.wasm_module_offset).parse_all(translation.wasm).map_while(Result::ok);
        let module = payloads.take_while(|payload| !matches!(payload, Payload::End(_)));
        let bodies =
            module.filter_map(|payload| if let Payload::CodeSectionEntry(body) = payload { Some(body) } else { None });
        let found = bodies.zip(0..).filter(|(body, _)| may_be_routine(body));
        let candidates: Arc<Candidates> = Arc::new(
            found.map(|(body, index)| (DefinedFuncIndex::from_u32(index), (body.range(), OnceLock::new()))).collect(),
        );
        modules.truncate(MAX_MODULES - 1);
        modules.push_front((key, candidates.clone()));
        candidates
    }
}

/// A quick test, to spare translating the rest. Since it passes only leaves, translating one asks for no other.
fn may_be_routine(body: &FunctionBody) -> bool {
    let (true, Ok(operators)) = (body.range().len() <= MAX_BODY_BYTES, body.get_operators_reader()) else {
        return false;
    };
    let mut products = 0;
    for operator in operators {
        match operator {
            Ok(Operator::I64Mul) => products += 1,
            Ok(Operator::Call { .. } | Operator::ReturnCall { .. } | Operator::Loop { .. }) | Err(_) => return false,
            Ok(_) => {}
        }
    }
    products >= 2
}
