//! Patches Cranelift and Wasmtime, from the crates.io sources plus a few edits and overlay files.
//!
//! This crate serves the `outrigger` command, and is not a stable interface.

mod c_api;
mod cargo;
mod command;
mod compiler;
mod crates;
mod error;
mod install;
mod libraries;
mod manifest;
mod mirrored;
mod project;
mod series;
mod transaction;
mod tree;
mod visibility;
mod wasmtime;
mod whole;

pub use crate::c_api::install_c_api;
pub use crate::compiler::{compiler, compiler_path};
pub use crate::crates::review;
pub use crate::error::Error;
pub use crate::install::{Build, Step, install_wasmtime};
pub use crate::mirrored::Difference;
pub use crate::project::{Patched, patch_project, unpatch_project};
pub use crate::series::{Release, SERIES, Series};
pub use crate::wasmtime::{Flavour, write_sources};
pub use crate::whole::write_whole;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
