//! Translates WebAssembly to the CLIF that Wasmtime gives Outrigger, records its profile, and drives it for timing.
//! It serves the `outrigger` command and the test kit, and is not a stable interface.

mod binary;
mod capture;
pub mod harness;
pub mod profile;
mod sections;
mod translate;

pub use outrigger_wasmtime::REMARKS_VARIABLE;

pub use crate::binary::{Binary, FunctionName, is_wasm};
pub use crate::translate::{Metering, Translator, flags};
