//! Builds Wasmtime with the Outrigger flag, from the crates.io sources plus a few edits and overlay files.
//!
//! This crate serves the `outrigger` command, and is not a stable interface.

mod cargo;
mod error;
mod hook;
mod install;
mod tree;
mod wasmtime;

pub use crate::error::Error;
pub use crate::install::{Step, install_wasmtime};
pub use crate::wasmtime::{Flavour, write_sources};
