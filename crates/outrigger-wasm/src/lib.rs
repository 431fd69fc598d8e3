//! Translates WebAssembly to the CLIF that Wasmtime gives Outrigger, with Wasmtime's own translator and its default
//! settings. It serves the `outrigger` command and the test kit, and is not a stable interface.

mod binary;
mod capture;
mod translate;

pub use crate::binary::{Binary, FunctionName, is_wasm};
pub use crate::translate::{Translator, flags};
