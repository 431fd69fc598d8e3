//! What `stop-after` and a report call a function. One of a wasm module goes by its index there, as in a backtrace.

use cranelift_codegen::ir::{Function, UserFuncName};

use crate::model::notes::Notes;

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
pub fn label(func: &Function, notes: &Notes) -> String {
    match (&func.name, notes.wasm_index) {
        (UserFuncName::User(name), Some(index)) => wasm_label(name.namespace, index),
        (name, _) => name.to_string(),
    }
}

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
pub fn wasm_label(module: u32, index: u32) -> String {
    if module == 0 { format!("function-{index}") } else { format!("function-{index}-of-module-{module}") }
}
