//! An optimisation plugin for Cranelift, for aarch64 and x86_64.
//!
//! Outrigger runs after Cranelift's own optimiser and before its lowering. One line adopts it:
//!
//! ```
//! # use cranelift_codegen::Context;
//! # use cranelift_jit::{JITBuilder, JITModule};
//! # use cranelift_module::{Linkage, Module, default_libcall_names};
//! # use outrigger::Outrigger;
//! # let text = "function %f(i64) -> i64 system_v {\nblock0(v0: i64):\nreturn v0\n}";
//! # let mut ctx = Context::for_function(cranelift_reader::parse_functions(text)?.remove(0));
//! # let builder = JITBuilder::new(default_libcall_names())?;
//! let mut module = Outrigger::for_host("on".parse()?)?.wrap(JITModule::new(builder))?;
//! # let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
//! # module.define_function(id, &mut ctx)?;
//! # assert!(ctx.compiled_code().is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A function gives the same results, the same trap code and the same memory after a trap as with Cranelift alone.
//! [`Spec`] chooses the passes and their options, and a [`Report`] says what they did.

#![warn(missing_docs)]

mod analysis;
mod driver;
mod edit;
mod model;
mod passes;

pub use cranelift_codegen;
#[doc(hidden)]
pub use outrigger_backend::calls::BaseAddress;

pub use crate::driver::counts::BranchCounts;
pub use crate::driver::error::Error;
#[doc(hidden)]
pub use crate::driver::label::{label, wasm_label};
#[doc(hidden)]
pub use crate::driver::pipeline::{refusal_names, rewrite_names};
#[cfg(feature = "module")]
pub use crate::driver::plugin::OptimizingModule;
#[doc(hidden)]
pub use crate::driver::plugin::{Link, Linkage, Request, Translating};
pub use crate::driver::plugin::{ModuleInfo, Outrigger};
pub use crate::driver::spec::{Spec, SpecError};
#[doc(hidden)]
pub use crate::model::module::{Linking, Runtime, Sandbox};
#[doc(hidden)]
pub use crate::model::notes::Notes;
#[doc(hidden)]
pub use crate::model::report::Stage;
pub use crate::model::report::{Remark, Report};
pub use crate::model::tier::tiers;
#[cfg(feature = "wasm")]
#[doc(hidden)]
pub use crate::model::wasm::profile;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
