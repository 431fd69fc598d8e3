//! What `stop-after` and a report call a function. One of a wasm module goes by its index there, as in a backtrace.

use cranelift_codegen::ir::{Function, UserFuncName};
use outrigger_backend::hints::{attach_bytes, attached_bytes};

const TAG: [u8; 4] = *b"nmbr";

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
pub fn label(func: &Function) -> String {
    match (&func.name, attached_bytes(func, TAG).and_then(|bytes| bytes.try_into().ok()).map(u32::from_le_bytes)) {
        (UserFuncName::User(name), Some(index)) => wasm_label(name.namespace, index),
        (name, _) => name.to_string(),
    }
}

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
pub fn wasm_label(module: u32, index: u32) -> String {
    if module == 0 { format!("function-{index}") } else { format!("function-{index}-of-module-{module}") }
}

pub(super) fn attach(func: &mut Function, index: u32) {
    attach_bytes(func, TAG, &index.to_le_bytes());
}
