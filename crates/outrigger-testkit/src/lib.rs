//! Program generators and oracles, shared by the tests and the fuzz targets.

pub mod bounds;
mod corpora;
pub mod fuzz;
pub mod generate;
mod interpreter;
pub mod kernels;
pub mod llvm;
pub mod machine_code;
mod object_file;
pub mod oracle;
pub mod rules;
pub mod shuffle_trees;
mod trace;
pub mod wasm;
