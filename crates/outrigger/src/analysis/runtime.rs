//! What the passes are told of Wasmtime's runtime. It travels in the function, as the hints for the backend tier do.

use cranelift_codegen::ir::{ExternalName, FuncRef, Function, UserExternalName};
use outrigger_backend::hints::{attach_bytes, attached_bytes};

use crate::model::module::Runtime;

const TAG: [u8; 4] = *b"wasm";
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub(crate) struct Fields {
    /// These take the context, and then the arguments of `memmove` and `memset`.
    memory_copy: Option<u32>,
    memory_fill: Option<u32>,
    /// As in `Runtime`.
    pub memory: Option<[i32; 2]>,
}

impl Fields {
    pub(crate) fn attach(func: &mut Function, runtime: &Runtime) {
        let number = |name: &Option<UserExternalName>| {
            let mut names = func.params.user_named_funcs().iter();
            names.find(|(_, own)| Some(*own) == name.as_ref()).map_or(NONE, |(number, _)| number.as_u32())
        };
        let [base, length] = runtime.memory_fields.map_or([NONE; 2], |fields| fields.map(|field| field as u32));
        let words = [number(&runtime.memory_copy), number(&runtime.memory_fill), base, length];
        attach_bytes(func, TAG, words.map(u32::to_le_bytes).as_flattened());
    }

    pub(crate) fn of(func: &Function) -> Self {
        let Ok(words) = <[_; 4]>::try_from(attached_bytes(func, TAG).unwrap_or_default().as_chunks().0) else {
            return Self::default();
        };
        let [memory_copy, memory_fill, base, length] =
            words.map(|word| Some(u32::from_le_bytes(word)).filter(|&word| word != NONE));
        Self { memory_copy, memory_fill, memory: base.zip(length).map(|(base, length)| [base as i32, length as i32]) }
    }

    /// Whether `callee` copies memory, or else fills it, if it does either.
    pub(crate) fn copies(&self, func: &Function, callee: FuncRef) -> Option<bool> {
        let ExternalName::User(name) = func.dfg.ext_funcs[callee].name else { return None };
        [self.memory_fill, self.memory_copy]
            .iter()
            .position(|&own| own == Some(name.as_u32()))
            .map(|position| position == 1)
    }
}
