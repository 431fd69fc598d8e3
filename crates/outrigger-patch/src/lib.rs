//! Patches Cranelift and Wasmtime, from the crates.io sources plus a few edits and overlay files.
//!
//! This crate serves the `outrigger` command, and is not a stable interface.

mod cargo;
mod crates;
mod error;
mod install;
mod manifest;
mod project;
mod transaction;
mod tree;
mod wasmtime;
mod whole;

pub use crate::error::Error;
pub use crate::install::{Step, install_wasmtime};
pub use crate::project::{Patched, patch_project, unpatch_project};
pub use crate::wasmtime::{Flavour, Release, write_sources};
pub use crate::whole::write_whole;
