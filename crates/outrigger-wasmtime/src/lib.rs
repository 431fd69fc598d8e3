//! What Wasmtime's compiler calls under the `outrigger` setting. Not a stable interface.
//!
//! `Compiler::compile_function` translates a function and gives it to a `Caller`, which inlines and compiles it while it
//! can still be translated again. `Hook::finish` hands that code over, and compiles whatever came by another way.
//! `Linker` then finishes the text that Wasmtime has laid out.

mod caller;
mod check;
pub mod describe;
mod hook;
mod linker;
mod modules;

pub use outrigger::Linkage;

pub use crate::caller::{Caller, Translated, take_context};
pub use crate::check::check_if_asked;
pub use crate::hook::{Hook, Progress, REMARKS_VARIABLE, Setting};
pub use crate::linker::Linker;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
