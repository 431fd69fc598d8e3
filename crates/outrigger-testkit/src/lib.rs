//! Program generators and oracles, shared by the tests and the fuzz targets.

pub mod generate;
pub mod kernels;
pub mod llvm;
pub mod machine_code;
pub mod oracle;
pub mod rules;
pub mod shuffle_trees;
mod trace;
